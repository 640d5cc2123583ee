"""Shapes that take paths of their own: short runs, wide models, many keys, runs in any order."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from tests.problems import FORMULAS, tables
from tests.support import assert_close, assert_tables_close, values


@pytest.fixture(autouse=True)
def any_short_run_goes_in_a_lane(monkeypatch):
    monkeypatch.setattr("fastols.thresholds.THRESHOLDS.worth_compiling", 1)


def assert_first_rows_close(actual, expected):
    assert_tables_close(actual.slice(0, len(expected)), expected, rtol=1e-5, atol=1e-7)


@given(tables(most_rows=60), st.sampled_from(FORMULAS), st.sampled_from([None, "w"]), st.booleans())
def test_short_runs_in_lanes_equal_groups_taken_singly(table, formula, weights, by_qr):
    """Fewer than eight groups are taken singly, and are checked against statsmodels elsewhere."""
    formula = formula.replace("f", "factor(f, levels=['a', 'b', 'c'])")
    shifted = [table.set_column(0, "g", pa.array(values(table, "g") + 10 * k)) for k in range(9)]
    many = pa.concat_tables(shifted)
    few = fastols.ols(formula, shifted[0], by="g", weights=weights)
    fit = fastols.ols(formula, many.to_reader() if by_qr else many, by="g", weights=weights)
    if not by_qr:
        columns = ["fitted", "resid", "leverage", "student_resid", "dfbetas"]
        robust = (
            fastols.ols(formula, rows, by="g", weights=weights, vcov="HC1")
            for rows in (many, shifted[0])
        )
        assert_first_rows_close(*(one.coef("std_error") for one in robust))
        assert_first_rows_close(fit.augment(columns), few.augment(columns))
        assert_first_rows_close(
            fit.predict(many, "confidence"), few.predict(shifted[0], "confidence")
        )
    for k in (0, 8):
        own = fit.filter(g=[10.0 * k + g for g in range(4)])
        for method in ("glance", "coef"):
            actual, expected = (getattr(one, method)().drop_columns("g") for one in (own, few))
            assert_tables_close(actual, expected, rtol=1e-6, atol=1e-8)


def test_bad_values_stay_in_their_lane():
    rng = np.random.default_rng(0)
    x, y, w = *rng.normal(size=(2, 16, 10)), np.ones((16, 10))
    x[3, 4], w[5], w[7, 2], y[9] = np.inf, -1.0, -1.0, np.nan
    w[11, 6] = 1e14
    data = {"g": np.arange(160) // 10, "x": x.ravel(), "y": y.ravel(), "w": w.ravel()}
    table = fastols.ols("y ~ x", data, by="g", weights="w").coef()
    spoilt = {3: "invalid_values", 5: "invalid_values", 7: "invalid_values", 9: "too_few_rows"}
    for g, row in enumerate(table.to_pylist()):
        if g == 11:  # The line goes through the heavy row.
            dx, dy = x[g] - x[g, 6], y[g] - y[g, 6]
            assert_close(row["x"], dx @ dy / (dx @ dx))
        elif g in spoilt:
            assert (row["status"], row["x"]) == (spoilt[g], None)
        else:
            assert_close(row["x"], np.polyfit(x[g], y[g], 1)[0])


@pytest.mark.parametrize("width", [199, 200, 330])
@pytest.mark.parametrize("intercept", [1, 0])
def test_wide_models(width, intercept):
    rng = np.random.default_rng(width)
    X, y = rng.normal(size=(3, 700, width)) + 1, rng.normal(size=(3, 700))
    X[1, :, 50] = X[1, :, 3] - X[1, :, 7]
    data = {"g": np.arange(2100) // 700, "X": X.reshape(-1, width), "y": y.ravel()}
    fit = fastols.ols(f"y ~ {intercept} + X", data, by="g")
    tidy, leverage = fit.tidy(), values(fit.augment("leverage"), "leverage").reshape(3, -1)
    assert fit.glance()["status"].to_pylist() == ["ok", "rank_deficient", "ok"]
    for g in range(3):
        design = np.column_stack([np.ones((700, intercept)), X[g]])
        kept = np.arange(design.shape[1]) != (50 + intercept if g == 1 else -1)
        q, r = np.linalg.qr(design[:, kept])
        inverse, resid = np.linalg.inv(r), y[g] - q @ (q.T @ y[g])
        errors = np.linalg.norm(inverse, axis=1) * np.sqrt(resid @ resid / (700 - kept.sum()))
        hidden = np.isin(np.flatnonzero(kept) - intercept, [3, 7] if g == 1 else [])
        for name, expected in {"estimate": inverse @ q.T @ y[g], "std_error": errors}.items():
            assert_close(
                values(tidy, name).reshape(3, -1)[g, kept],
                np.where(hidden, np.nan, expected),
                atol=1e-11,
            )
        assert_close(leverage[g], (q * q).sum(axis=1))


def _texts(prefix):
    """Alike but for a byte, or for their length, on each side of the 8 and 16 bytes of a word."""
    stems = [prefix + "a" * n for n in range(20)]
    return [stem + end for stem in stems for end in ("", "\0", "é", *map(str, range(900)))]


KEYS = {
    "text": lambda: pa.array(_texts("")),
    "long text": lambda: pa.array(_texts("customer-number-"), pa.large_string()),
    "sparse integers": lambda: pa.array(np.arange(-9000, 9000) * 2**40 + 7),
    "sparse int32": lambda: pa.array(np.arange(-9000, 9000, dtype=np.int32) * 100_003),
}


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("in_runs", [False, True])
def test_many_keys_in_any_order(kind, in_runs):
    rng, keys = np.random.default_rng(0), KEYS[kind]()
    codes = rng.permutation(len(keys)).repeat(5)
    codes = np.r_[codes, codes[:500]] if in_runs else rng.permutation(codes)
    y = rng.normal(size=len(codes))
    table = pa.table({"g": keys.take(codes), "y": y}).slice(3)
    coef = fastols.ols("y ~ 1", table, by="g").coef()
    means = np.bincount(codes[3:], y[3:]) / np.bincount(codes[3:])
    names, expected = zip(*sorted(zip(keys.to_pylist(), means, strict=True)), strict=True)
    assert coef["g"].to_pylist() == list(names)
    assert_close(coef["Intercept"], expected, atol=1e-12)


def test_runs_in_the_middle_of_scattered_rows():
    rng = np.random.default_rng(0)
    g, y = rng.integers(500, size=100_000), rng.normal(size=100_000)
    g[50_000:50_300] = 7
    coef = fastols.ols("y ~ 1", {"g": g, "y": y}, by="g").coef()
    assert_close(coef["Intercept"], np.bincount(g, y) / np.bincount(g), atol=1e-12)


@pytest.mark.parametrize("kind", [pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int8()])
def test_scattered_rows_of_sliced_columns_with_nulls(kind):
    rng = np.random.default_rng(0)
    g, y = rng.integers(30_000, size=600_011), rng.integers(-99, 99, 600_011)
    missing = rng.random(len(y)) < 0.1
    table = pa.table({"g": g, "y": pa.array(y, mask=missing).cast(kind)}).slice(11)
    g, y, usable = g[11:], y[11:], ~missing[11:]
    for subset, rows in {None: usable, "y > 50": usable & (y > 50)}.items():
        coef = fastols.ols("y ~ 1", table, by="g", subset=subset).coef().drop_null()
        counts = np.bincount(g[rows])
        assert_close(
            coef["Intercept"],
            (np.bincount(g[rows], y[rows]) / np.maximum(counts, 1))[counts > 0],
            atol=1e-12,
        )
