"""Digits: on NIST's certified problems, and on generated ones against mpmath."""

import mpmath
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols
from fastols.inference.distributions import f_tail
from tests import nist
from tests.support import assert_close, needs_reference, values

LINEAR = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{k}" for k in range(1, 6)),
]
ANOVA = ["SiRstv", "AtmWtAg", *(f"SmLs0{k}" for k in range(1, 10))]


@pytest.fixture(params=["default", "qr"])
def path(request, monkeypatch):
    if request.param == "qr":
        monkeypatch.setattr("fastols.thresholds.THRESHOLDS.max_amplification", -1.0)


@needs_reference
@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear(name, path):
    entry = nist.certified("linear", name)
    estimates, errors = nist.linear_digits(entry, nist.read(entry))
    assert estimates >= (7 if name == "Filip" else 11)
    assert errors >= (7 if name == "Filip" else 10)


@needs_reference
@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear_among_many_groups(name, path):
    """Short runs are then reduced eight at a time, with their sums in another order."""
    entry = nist.certified("linear", name)
    rows = nist.read(entry)
    table = pa.concat_tables(rows.append_column("g", pa.repeat(g, len(rows))) for g in range(9))
    tidy = fastols.ols(entry["formula"], table, by="g").filter(g=4).tidy()
    assert nist.digits(values(tidy, "estimate"), entry["estimates"]) >= (
        7 if name == "Filip" else 11
    )
    assert nist.digits(values(tidy, "std_error"), entry["std_errors"]) >= (
        7 if name == "Filip" else 10
    )


@needs_reference
@pytest.mark.parametrize("name", ANOVA)
def test_nist_anova(name, path):
    entry = nist.certified("anova", name)
    assert nist.anova_digits(entry, nist.read(entry)) >= (3.5 if name >= "SmLs07" else 9)


def exact_fit(X, y, weights):
    with mpmath.workdps(120):
        roots = mpmath.diag([mpmath.sqrt(w) for w in weights.tolist()])
        A, b = roots * mpmath.matrix(X.tolist()), roots * mpmath.matrix(y.tolist())
        inverse = (A.T * A) ** -1
        estimates = inverse * (A.T * b)
        variance = mpmath.norm(b - A * estimates) ** 2 / (A.rows - A.cols)
        errors = [mpmath.sqrt(variance * inverse[j, j]) for j in range(A.cols)]
        return np.array(list(estimates), float), np.array(errors, float)


@settings(max_examples=settings().max_examples * 2)
@given(
    st.integers(0, 10**6), st.integers(0, 9), st.integers(-7, 2), st.integers(0, 3), st.booleans()
)
def test_ill_conditioned_problems(seed, log_condition, log_noise, log_offset, intercept):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(12, 40), rng.integers(2, 6)
    left, right = np.linalg.qr(rng.normal(size=(n, p)))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = left * np.logspace(0, -log_condition, p) @ right + 10.0 ** (log_offset - 1) * rng.random(p)
    y = X @ rng.normal(size=p) + 10.0**log_noise * rng.normal(size=n)
    X, weights = X * 10.0 ** rng.integers(-8, 8, p), rng.lognormal(size=n)
    rows = np.tile(np.arange(n), 8 if seed % 2 else 1)  # Eight groups go in the lanes of vectors.
    data = {"X": X[rows], "y": y[rows], "w": weights[rows], "g": np.arange(len(rows)) // n}
    tidy = fastols.ols(f"y ~ {int(intercept)} + X", data, by="g", weights="w").filter(g=0).tidy()
    estimates, errors = exact_fit(np.column_stack([np.ones(n)] * intercept + [X]), y, weights)
    # Refinement gives the estimates ten digits; the errors have those of Householder's R.
    scale = np.maximum(np.abs(estimates), errors)
    assert (np.abs(values(tidy, "estimate") - estimates) / scale).max() < max(
        1e-10, 10.0 ** (2 * (log_condition + log_offset) - 30)
    )
    assert_close(
        tidy["std_error"], errors, rtol=max(1e-10, 10.0 ** (log_condition + log_offset - 14))
    )


def test_refinement_spans_blocks():
    """Wampler's kind: a polynomial plus large residuals that are exactly orthogonal to it."""
    x = np.tile(np.arange(21.0), 8000)
    sixth_difference = np.tile(np.r_[1, -6, 15, -20, 15, -6, 1, np.zeros(14)], 8000)
    data = pa.table({"x": x, "y": np.polyval(np.ones(6), x) + 1e6 * sixth_difference}).sort_by("x")
    assert_close(
        fastols.ols("y ~ poly(x, 5, raw=TRUE)", data).tidy()["estimate"], np.ones(6), rtol=1e-12
    )


@pytest.mark.parametrize("x_scale", [1e-170, 1, 1e170])
@pytest.mark.parametrize("y_scale", [1e-120, 1e120])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_extreme_units(x_scale, y_scale, vcov):
    x, z, y = np.random.default_rng(0).normal(size=(3, 600))
    plain = fastols.ols("y ~ x + z", {"x": x, "z": z, "y": y}, vcov=vcov)
    scaled = fastols.ols("y ~ x + z", {"x": x * x_scale, "z": z, "y": y * y_scale}, vcov=vcov)
    assert_close(
        scaled.tidy()["estimate"], values(plain.tidy(), "estimate") * y_scale / [1, x_scale, 1]
    )
    for method, name in [
        ("tidy", "t_value"),
        ("glance", "f_value"),
        ("augment", "cooks_d"),
        ("vif", "vif"),
    ]:
        assert_close(getattr(scaled, method)()[name], values(getattr(plain, method)(), name))


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_timestamps_a_millisecond_apart(unit):
    ticks = np.arange(200) ** 2 % 1009
    y = 0.5 * ticks + np.random.default_rng(0).normal(size=200)
    times = pa.array(1_800_000_000_000 + ticks, pa.timestamp("ms")).cast(pa.timestamp(unit))
    fit = fastols.ols("y ~ t", {"t": times, "y": y})
    estimates, errors = exact_fit(np.column_stack([np.ones(200), 1.8e12 + ticks]), y, np.ones(200))
    assert_close(fit.tidy()["estimate"], estimates * [1, 86_400_000], rtol=1e-11)
    assert_close(fit.tidy()["std_error"], errors * [1, 86_400_000], rtol=1e-10)
    assert_close(fit.augment()["resid"], y - np.polyval(np.polyfit(ticks, y, 1), ticks), atol=1e-11)


def test_dependencies_that_rounding_hides():
    rng = np.random.default_rng(0)
    start, duration, y = 1.7e9 + 1e6 * rng.random(500), rng.random(500), rng.normal(size=500)
    celsius = rng.normal(15, 8, 500)
    data = {"start": start, "end": start + duration, "duration": duration, "y": y, "c": celsius}
    data["f"] = np.array([float(f"{value:.15g}") for value in celsius * 1.8 + 32])
    data["c32"], data["f32"] = celsius.astype("f4"), data["f"].astype("f4")
    for formula in ("y ~ start + end + duration", "y ~ c + f", "y ~ c32 + f32"):
        fit, n_slopes = fastols.ols(formula, data), formula.count("+") + 1
        assert fit.tidy()["estimate"].to_pylist()[1:] == [None] * n_slopes
        assert fit.glance()["df_model"].to_pylist() == [n_slopes - 1]


@pytest.mark.parametrize("df1", [1, 2, 7, 200, 201])
@pytest.mark.parametrize("df2", [1, 2, 17, 400, 2000, 10_000, 10_001, 10**6])
def test_f_tail(df1, df2):
    f = np.array([0, 1e-12, 0.01, 0.5, 0.99, 1, 1.1, 2, 3.1, 5, 30, 900, 1e9])
    f = f[df1 * f < 1000] if df2 > 2000 else f
    with mpmath.workdps(60):
        points = [df2 / (df2 + df1 * mpmath.mpf(value)) for value in f.tolist()]
        expected = [float(mpmath.betainc(df2 / 2, df1 / 2, 0, x, regularized=True)) for x in points]
    assert_close(
        f_tail(f, df1, np.full(len(f), float(df2)), 1),
        expected,
        rtol=1e-9 if df2 > 10_000 else 2e-11,
        atol=1e-300,
    )


def test_float32_variation_near_its_precision_is_kept():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = {"x": (47.6 + 1e-5 * x).astype("f4"), "y": np.round(1e7 + 2 * noise).astype("f4")}
    widened = {name: column.astype("f8") for name, column in data.items()}
    assert fastols.ols("y ~ x", data).tidy() == fastols.ols("y ~ x", widened).tidy()
