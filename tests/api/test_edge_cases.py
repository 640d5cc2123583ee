"""Small inputs that break other regression libraries. Answers are from R or exact arithmetic."""

import numpy as np
import pyarrow as pa
import pytest

import fastols
from tests.support import assert_close, values

X, Y, Z = np.array([[1, 2, 4, 5, 7, 8], [3, 4, 8, 7, 12, 14], [2, 1, 5, 3, 4, 9]], float)
SLOPE = 1.546666667
WARM_UP = [None, None, 1.714285714, 1.142857143, 1.5, 2.357142857]


def fit(formula="y ~ x", *, by=None, weights=None, vcov="classical", **columns):
    return fastols.ols(
        formula, {"x": X, "y": Y, "z": Z} | columns, by=by, weights=weights, vcov=vcov
    )


def statuses(fitted):
    return fitted.glance()["status"].to_pylist()


def test_base_fit():
    assert_close(fit().tidy()["estimate"], [1.04, SLOPE])
    assert_close(fit().tidy()["std_error"], [0.8709126758, 0.1691810339])
    assert_close(fit().glance()["r_squared"], [0.9543262411])


def test_a_degenerate_group_leaves_the_others_alone():
    columns = {"x": np.r_[X, X, 0 * X], "y": np.tile(Y, 3), "z": np.r_[Z, 2 * X, Z]}
    fitted = fit("y ~ x + z", by="g", g=np.repeat([0, 1, 2], 6), **columns)
    expected = [0.9415584416, 1.256029685, 0.3515769944, 1.04, None, None, 2.7, None, 1.325]
    assert_close(fitted.tidy()["estimate"], expected)
    assert statuses(fitted) == ["ok", "rank_deficient", "rank_deficient"]


def test_no_rows_left():
    fitted = fit(by="g", g=[0, 0, 0, 1, 1, 1], y=[3, 4, 8, None, None, None])
    assert fitted.glance()["nobs"].to_pylist() == [3, 0]
    assert statuses(fitted) == ["ok", "too_few_rows"]
    empty = fit(by="g", g=np.empty(0, int), x=X[:0], y=Y[:0])
    for method in ("tidy", "coef", "glance", "cov", "augment", "anova", "vif", "diagnose"):
        table = getattr(empty, method)()
        assert table.num_rows == 0
        assert table.schema == getattr(fitted, method)().schema


def test_no_residual_df():
    fitted = fit(by="g", g=[0, 0, 1], x=[2, 4, 1], y=[5, 11, 1])
    assert_close(fitted.tidy()["estimate"], [-1, 3, None, None])
    assert fitted.tidy()["std_error"].null_count == 4
    assert statuses(fitted) == ["saturated", "too_few_rows"]
    assert fitted.glance().select(["rss", "r_squared", "aic"]).to_pylist()[0] == {
        "rss": 0,
        "r_squared": 1,
        "aic": None,
    }


@pytest.mark.parametrize("x", [[0.1] * 6, [0.3, 0.1 + 0.2] * 3])
def test_a_constant_that_rounds(x):
    assert_close(fit(x=x).tidy()["estimate"], [8, None])
    assert_close(fit(x=x).tidy()["std_error"], [1.770122406, None])
    assert fit(x=x).glance()["r_squared"].to_pylist() == [0]


def test_an_alias_in_the_middle():
    tidy = fit("y ~ x + u + z", u=X + 1).tidy()
    assert_close(tidy["conf_low"], [None, None, None, -0.4172652277])
    assert_close(tidy["conf_high"], [None, None, None, 1.120419217])


@pytest.mark.parametrize("kind", ["f8", "f4", "i8", "i4", "u1"])
@pytest.mark.parametrize("offset", [0, 3, 11])
def test_nulls_in_slices_and_chunks(kind, offset):
    kind = pa.type_for_alias(kind)
    x = pa.array([9] * offset + [1, None, 4, 5, 7, 8], kind)[offset:]
    y = pa.chunked_array([[3], [], [4, 8, 7], [None, 14]], kind)
    fitted = fit(x=x, y=y)
    assert_close(fitted.tidy()["estimate"], [1.16, 1.52])
    assert_close(fitted.augment()["resid"], [0.32, None, 0.76, -1.76, None, 0.68])
    assert_close(fitted.augment()["fitted"][4:5], [11.8])


def test_large_values():
    assert_close(fit(x=1e14 * X).tidy()["estimate"], [1.04, SLOPE * 1e-14])
    milliseconds = 1_800_000_000_000 + 1000 * X.astype(np.int64)
    assert_close(fit(x=milliseconds).tidy()["estimate"], [-2783999998.96, SLOPE / 1000])


def test_weighted_r_squared():
    fitted = fit(y=Y + 500, w=[1, 20, 2, 50, 1, 4], weights="w")
    assert_close(fitted.tidy()["estimate"], [500.9025221, 1.321311475])
    assert_close(fitted.glance()["r_squared"], [0.8696147508])


def test_no_intercept():
    fitted = fit("y ~ 0 + x")
    assert_close(fitted.tidy()["estimate"], [1.72327044])
    assert_close(fitted.glance()["r_squared"], [0.9878161101])
    assert_close(fitted.glance()["adj_r_squared"], [0.9853793321])


def test_a_zero_weight():
    weighted = {"w": [2, 1, 0, 3, 1, 2], "weights": "w"}
    assert fit(**weighted).glance()["nobs"].to_pylist() == [5]
    assert_close(fit(**weighted).tidy()["std_error"], [1.195556772, 0.2232963404])
    assert_close(fit(**weighted, vcov="HC1").tidy()["std_error"], [0.970097681, 0.1829089424])
    row = fit(**weighted).augment().to_pylist()[2]
    assert row["resid"] == pytest.approx(1.139784946)
    assert row["leverage"] is row["cooks_d"] is None


def test_clusters_beside_nulls():
    fitted = fit(x=[None, *X, 3], y=[6, *Y, None], c=list("kabcabca"), vcov=fastols.Cluster("c"))
    tidy = fitted.tidy()
    assert_close(tidy["std_error"], [0.1366260102, 0.10749677])
    half_widths = values(tidy, "conf_high") - values(tidy, "estimate")
    assert_close(half_widths / values(tidy, "std_error"), 4.30265273)  # t on 2 df


@pytest.mark.parametrize("encode", [pa.array, lambda texts: pa.array(texts).dictionary_encode()])
def test_levels_in_new_data(encode):
    fitted = fit("y ~ x + f", f=["mid", "low", "top"] * 2)
    predicted = fitted.predict({"x": [3] * 4, "f": encode(["low", "top", "new", "mid"])})
    assert_close(predicted["predicted"], [5.894736842, 6.789473684, None, 5])


def test_responses_with_their_own_nulls():
    fitted = fit("each(y, y2) ~ x", y2=[40, 31, 35, None, 12, 9])
    assert fitted.glance()["nobs"].to_pylist() == [6, 5]
    tidy = fitted.tidy(terms="x")
    assert_close(tidy["estimate"], [SLOPE, -4.322580645])
    assert_close(
        [values(tidy, name)[1] for name in ("conf_low", "conf_high")], [-7.18254975, -1.462611541]
    )


def test_the_end_of_warm_up():
    assert_close(fastols.rolling("y ~ x", {"x": X, "y": Y}, window=3).coef()["b_x"], WARM_UP)


def test_an_outlier_that_has_left():
    data = {"x": np.r_[1, 2, 3e11, X], "y": np.r_[1, 2, 5, Y]}
    assert_close(fastols.rolling("y ~ x", data, window=3).coef()["b_x"][5:], WARM_UP[2:])
