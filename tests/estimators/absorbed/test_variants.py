"""Many responses share a pass over the rows, and each still gets its own answers."""

import numpy as np
import pyarrow as pa
import pytest

import fastols

FORMULA, N_SIGNALS, N_ROWS = 'each("s*") ~ x | industry', 28, 1_800


@pytest.fixture
def columns():
    rng = np.random.default_rng(5)
    signals = rng.standard_normal((N_SIGNALS, N_ROWS))
    signals[::2][rng.random((N_SIGNALS // 2, N_ROWS)) < 0.1] = np.nan
    signals[3, :600] = np.nan  # No model in the first group.
    return {
        "g": np.arange(N_ROWS) // 600,
        "industry": np.where(np.arange(N_ROWS) % 600 < 100, 0, rng.integers(9, size=N_ROWS)),
        "x": rng.standard_normal(N_ROWS),
        "w": rng.lognormal(size=N_ROWS),
        **{f"s{k}": signal for k, signal in enumerate(signals)},
    }


def fit_all(columns, **options):
    return fastols.ols(FORMULA, pa.table(columns), by="g", weights="w", **options)


def test_residuals_and_leverage_equal_those_with_dummies(columns):
    found = fit_all(columns).augment(columns=["resid", "leverage"])
    design = np.column_stack([columns["x"], np.eye(9)[columns["industry"]]])
    for name in (f"s{k}" for k in range(N_SIGNALS)):
        y, expected = columns[name], np.full((2, N_ROWS), np.nan)
        for group in np.unique(columns["g"][~np.isnan(y)]):
            rows = (columns["g"] == group) & ~np.isnan(y)
            roots = np.sqrt(columns["w"][rows])
            q = np.linalg.qr(design[rows] * roots[:, None]).Q
            expected[:, rows] = y[rows] - q @ (q.T @ (y[rows] * roots)) / roots, (q * q).sum(axis=1)
        values = [found[f"{kind}_{name}"].to_numpy() for kind in ("resid", "leverage")]
        np.testing.assert_allclose(values, expected, atol=1e-11)


def test_robust_errors_equal_those_of_separate_fits(columns):
    together = fit_all(columns, vcov="HC3")
    for name in ("s0", "s1", "s26"):
        formula = f"{name} ~ x | industry"
        alone = fastols.ols(formula, pa.table(columns), by="g", weights="w", vcov="HC3")
        found = together.filter(response=name).tidy()["std_error"]
        np.testing.assert_allclose(found, alone.tidy()["std_error"], rtol=1e-11)


def test_threads_change_no_bit(columns):
    one, three = (fit_all(columns, threads=n).augment(columns="resid") for n in (1, 3))
    assert one.equals(three)


@pytest.mark.parametrize("name", ["industry", "x", "s27"])
def test_swapped_values_are_noticed(columns, name):
    fit, rows = fit_all(columns), [0, int(np.argmax(columns["industry"] > 0))]
    columns[name][rows] = columns[name][rows[::-1]]  # The table shares this memory.
    with pytest.raises(fastols.DataError, match="changed"):
        fit.augment(columns="resid")
