"""Variants share their predictors' cross-products only for as long as they use the same rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols

ROWS, VARIANTS = 1_300, 6


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    gaps=st.lists(st.tuples(st.integers(0, ROWS - 1), st.sets(st.integers(0, VARIANTS - 1)))),
    scanned=st.booleans(),
)
def test_variants_may_part_at_any_tile(gaps, scanned):
    rng = np.random.default_rng(0)
    x, z, w = rng.normal(size=ROWS) + np.arange(ROWS) / 200, *rng.random((2, ROWS))
    each = rng.normal(size=(ROWS, VARIANTS)) + x[:, None]
    for row, variants in gaps[:5]:
        each[row, list(variants)] = np.nan
    formula = "z ~ x + each(E)" if scanned else "E ~ x + z"
    fit = fastols.ols(formula, {"x": x, "z": z, "w": w, "E": each}, weights="w")
    found = fit.tidy()["estimate"].to_numpy().reshape(VARIANTS, 3)
    for own, estimates in zip(each.T, found, strict=True):
        last, y = (own, z) if scanned else (z, own)
        rows = (np.column_stack([np.ones(ROWS), x, last, y]) * np.sqrt(w)[:, None])[own == own]
        expected = np.linalg.lstsq(rows[:, :3], rows[:, 3], rcond=None)[0]
        np.testing.assert_allclose(estimates, expected, rtol=1e-9, atol=1e-12)
