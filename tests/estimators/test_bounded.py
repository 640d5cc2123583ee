"""``ols`` with bounds: against SciPy, and against the fit with the held coefficients fixed."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import fastols
from fastols.estimators import bounded
from tests.support import assert_close, assert_tables_close, values

LIMITS = [(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (0.3, 0.6), (-0.5, np.inf)]


def problem(seed, n=40, p=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 1
    return x, x @ rng.normal(size=p) + rng.normal(size=n), rng.uniform(0.5, 2, n)


def table(x, y, **more):
    return pa.table({**{f"x{j}": column for j, column in enumerate(x.T)}, "y": y, **more})


@given(
    st.integers(0, 999),
    st.lists(st.sampled_from(LIMITS), min_size=5, max_size=5),
    st.booleans(),
    st.sampled_from(["classical", "HC1", "HC3"]),
)
def test_estimates_equal_scipy_and_errors_those_with_the_held_fixed(seed, limits, intercept, vcov):
    x, y, w = problem(seed)
    first, data = int(not intercept), table(x, y, w=w)
    names, limits = ["Intercept", "x0", "x1", "x2", "x3"][first:], limits[first:]
    bounds = dict(zip(names, limits, strict=True))
    fit = fastols.ols(f"y ~ {int(intercept)} + .", data, weights="w", bounds=bounds, vcov=vcov)
    x, root = sm.add_constant(x)[:, first:], np.sqrt(w)
    best = lsq_linear(x * root[:, None], y * root, np.transpose(limits), "bvls", tol=1e-14)
    tidy, glance, free = fit.tidy(), fit.glance().to_pylist()[0], best.active_mask == 0
    assert_close(tidy["estimate"], best.x, atol=1e-12)
    assert_close(fit.predict(data)["predicted"], x @ best.x, atol=1e-11)
    assert (np.isnan(values(tidy, "std_error")) == ~free).all()
    assert (glance["status"], glance["df_resid"]) == ("ok", 40 - free.sum())
    total = w @ (y - intercept * np.average(y, weights=w)) ** 2
    assert_close([glance["rss"], 1 - glance["r_squared"]], 2 * best.cost / np.array([1, total]))
    if free.any():
        offset = x[:, ~free] @ best.x[~free]
        kind = vcov.replace("classical", "nonrobust")
        fixed = sm.WLS(y - offset, x[:, free], w).fit(cov_type=kind, use_t=True)
        assert_close(values(tidy, "std_error")[free], fixed.bse)
        assert_close(values(tidy, "p_value")[free], fixed.pvalues, 1e-7)
        assert_close(fit.predict(data)["se_fit"], fixed.get_prediction().se_mean)


def test_a_coefficient_held_at_zero_is_as_if_left_out():
    x, y, _ = problem(1)
    data = table(x, y - 9 * x[:, 1])
    for vcov in ("classical", "HC2"):
        fit = fastols.ols("y ~ x0 + x1 + x2", data, bounds={"x1": (0, None)}, vcov=vcov)
        without = fastols.ols("y ~ x0 + x2", data, vcov=vcov)
        assert_tables_close(fit.glance(), without.glance())
        assert_tables_close(fit.augment(), without.augment())
    for call in (fit.vif, fit.diagnose, fit.anova):
        with pytest.raises(fastols.DataError, match="no bounds"):
            call()


def test_a_name_beats_a_term_which_beats_a_pattern():
    x, y, _ = problem(2)
    data = table(x, y, f=np.resize(list("abcd"), 40))
    bounds = {"f[T.b]": (1, 1), "f": (2, 2), "*": (3, 3), "log(x0+9)": (4, 4), "x?": (5, 5)}
    fit = fastols.ols("y ~ log(x0 + 9) + x1 + x2:x3 + f", data, bounds=bounds)
    assert values(fit.tidy(), "estimate")[1:].tolist() == [4, 5, 1, 2, 2, 3]
    assert fit.tidy()["std_error"].null_count == 6
    with pytest.raises(fastols.DataError, match="Did you mean 'x1'"):
        fastols.ols("y ~ x1", data, bounds={"x11": (0, 1)})


def test_groups_lists_scans_merges_and_files_agree(tmp_path):
    x, y, _ = problem(3, n=300)
    data, options = table(x, y, g=np.arange(300) % 3), {"by": "g", "bounds": {"*": (-0.2, 0.5)}}
    fit = fastols.ols("y ~ x0 + x1", data, **options)
    listed = fastols.ols(["y ~ x0 + x1", "y ~ x2 + x3"], data, **options)
    scan = fastols.ols("y ~ x0 + each(x1, x2)", data, **options).filter(predictor="x1")
    merged = fastols.ols("y ~ x0 + x1", data[:100], **options).with_rows(data[100:])
    fit.save(tmp_path / "model.parquet")
    loaded = fastols.load(tmp_path / "model.parquet")
    for other in (listed.filter(formula="y ~ x0 + x1"), scan, merged, loaded):
        for name in ("estimate", "std_error"):
            assert_close(other.tidy()[name], values(fit.tidy(), name))
    assert loaded.predict(data, "confidence") == fit.predict(data, "confidence")


def test_what_the_rows_do_not_identify_stays_null():
    x, y, _ = problem(4)
    x[:, 2], x[:, 3] = 1.0, -x[:, 0]
    data = table(x, y - 9 * x[:, 0] + 9 * x[:, 1])
    fit = fastols.ols("y ~ .", data, bounds={"*": (0, None)})
    assert fit.glance()["status"].to_pylist() == ["rank_deficient"]
    assert np.isnan(values(fit.tidy(), "estimate")).tolist() == [False, True, False, True, True]
    assert_close(fit.augment()["fitted"], values(fastols.ols("y ~ .", data).augment(), "fitted"))


def test_an_exact_fit_is_exact_only_inside_the_box():
    data = {"g": [0] * 4 + [1] * 4 + [2] * 2 + [3], "x": [1, 2, 3, 4] * 2 + [1, 2, 1]}
    data["y"] = [2, 4, 6, 8, 8, 6, 4, 2, 2, 1, 1]
    fit = fastols.ols("y ~ x", data, by="g", bounds={"x": (0, None)})
    assert fit.coef()["status"].to_pylist() == ["perfect_fit", "ok", "ok", "too_few_rows"]
    assert_close(fit.coef()["x"], [2, 0, 0, np.nan])


@pytest.mark.parametrize("degree", [5, 8, 10])
def test_ill_conditioned_columns_reach_the_minimum(degree):
    rng = np.random.default_rng(degree)
    x = np.vander(rng.uniform(1, 3, 80), degree + 1, increasing=True)
    y = x.sum(axis=1) + rng.normal(size=80)
    fit = fastols.ols("y ~ 0 + .", table(x, y), bounds={"*": (0, None)})
    best = lsq_linear(x, y, (0, np.inf), "bvls", tol=1e-15)
    assert_close(fit.glance()["rss"], [2 * best.cost], 1e-6)
    assert (values(fit.tidy(), "estimate") >= 0).all()


def test_a_model_that_does_not_converge_has_no_numbers(monkeypatch):
    monkeypatch.setattr(bounded, "OPTIMAL", -1.0)
    fit = fastols.ols("y ~ x0", table(*problem(5)[:2]), bounds={"x0": (50, None)})
    known = [name for name, value in fit.glance().to_pylist()[0].items() if value is not None]
    assert known == ["status", "nobs", "n_dropped"] and fit.tidy()["estimate"].null_count == 2
