"""Row tables, tests and robust errors, beyond what the comparison with R covers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats import diagnostic, stattools

import fastols
from tests.problems import FORMULAS, tables
from tests.support import assert_close, assert_tables_close, values

COVARIANCES = ["classical", "HC0", "HC3", fastols.Cluster("f"), fastols.NeweyWest(2, "z")]


def sample(n=30, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "f": np.resize(list("abc"), n),
            "w": rng.random(n) + 0.5,
            "y": x + z * z + noise,
        }
    )


def test_deletion_statistics_against_deleting_the_row():
    frame = sample()
    whole = smf.wls("y ~ x + z", frame, weights=frame.w).fit()
    table = fastols.ols("y ~ x + z", frame, weights="w").augment(
        ["student_resid", "cooks_d", "dffits", "dfbetas"]
    )
    for i, row in frame.iterrows():
        rest = smf.wls("y ~ x + z", frame.drop(i), weights=frame.w.drop(i)).fit()
        moved, x = whole.params - rest.params, np.array([1, row.x, row.z])
        expected = [
            (row.y - x @ rest.params) / np.sqrt(rest.scale / row.w + x @ rest.cov_params() @ x),
            moved @ np.linalg.solve(whole.cov_params(), moved) / 3,
            x @ moved / np.sqrt(rest.scale * x @ whole.normalized_cov_params @ x),
            *(moved / np.sqrt(rest.scale * np.diag(whole.normalized_cov_params))),
        ]
        assert_close(table.loc[i], expected)


def test_a_leverage_of_one_gives_nulls():
    frame = sample().assign(alone=np.arange(30) == 4)
    row = (
        fastols.ols("y ~ x + alone", frame)
        .augment(["resid", "leverage", "std_resid", "cooks_d", "dffits", "dfbetas"])
        .loc[4]
    )
    assert (row.resid, row.leverage) == (0, 1)
    assert row[2:].isna().all()
    assert fastols.ols("y ~ x + alone", frame).diagnose().press.isna().all()
    assert fastols.ols("y ~ x + alone", frame, vcov="HC3").tidy().std_error.isna().all()
    assert list(fastols.ols("y ~ 0 + alone", frame, vcov="HC0").tidy().std_error.isna()) == [
        False,
        True,
    ]


def test_clusters_that_cannot_give_an_error():
    frame = sample().assign(one=1, c=[None, *"pq" * 14, "p"])
    assert fastols.ols("y ~ x", frame, vcov=fastols.Cluster("one")).tidy().std_error.isna().all()
    assert fastols.ols("y ~ f", frame, vcov=fastols.Cluster("f")).tidy().std_error.isna().all()
    glance = fastols.ols("y ~ x + z", frame, vcov=fastols.Cluster("c")).glance()
    assert (glance.nobs[0], glance.n_dropped[0]) == (29, 1)
    assert glance.f_value.isna().all()
    frame["t"] = [None, *range(29)]
    assert fastols.ols("y ~ x", frame, vcov=fastols.NeweyWest(1, "t")).glance().n_dropped[0] == 1


@pytest.mark.parametrize(
    ("vcov", "theirs"),
    [
        ("HC3", {"cov_type": "HC3"}),
        (fastols.NeweyWest(0), {"cov_type": "HC0"}),
        (fastols.NeweyWest(5), {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
        (fastols.Cluster("c"), {"cov_type": "cluster"}),
    ],
)
def test_robust_errors_across_blocks(vcov, theirs):
    frame = sample(100_000).assign(g=np.arange(100_000) % 2, c=np.arange(100_000) % 501)
    own = frame[frame.g == 1]
    twin = smf.ols("y ~ x + z", own).fit(
        **{"cov_kwds": {"groups": own.c} if "Cluster" in str(vcov) else {}} | theirs
    )
    fit = fastols.ols("y ~ x + z", frame, by="g", vcov=vcov).filter(g=1)
    assert_close(fit.tidy().std_error, twin.bse)
    assert_close(fit.predict(own[:5]).se_fit, twin.get_prediction(own[:5]).se_mean)
    with pytest.raises(fastols.DataError, match="type=2"):
        fit.anova()


def test_more_lags_than_rows():
    frame = sample(6)
    twin = smf.ols("y ~ x", frame).fit()
    scores = (
        twin.model.exog * twin.resid.to_numpy()[:, None] @ twin.normalized_cov_params.to_numpy()
    )
    bartlett = 1 - np.abs(np.subtract.outer(range(6), range(6))) / 10
    assert_close(
        fastols.ols("y ~ x", frame, vcov=fastols.NeweyWest(9)).tidy().std_error,
        np.sqrt(np.diag(scores.T @ bartlett @ scores)),
    )


def test_diagnose_across_blocks():
    frame = sample(100_000).assign(g=np.arange(100_000) % 2)
    frame["y"] = (frame.y - frame.z**2).mask(np.arange(100_000) % 7 == 0)
    twin = smf.ols("y ~ x + z", frame[frame.g == 1]).fit()
    found = fastols.ols("y ~ x + z", frame, by="g").diagnose().loc[1]
    expected = [
        stattools.jarque_bera(twin.resid)[1],
        diagnostic.het_breuschpagan(twin.resid, twin.model.exog)[1],
        diagnostic.linear_reset(twin, use_f=True).pvalue,
        stattools.durbin_watson(twin.resid),
    ]
    assert_close(found.iloc[1:5], expected)


def test_flags_and_max_vif():
    frame = sample(200).assign(t=lambda d: d.z + 50, near=lambda d: d.x + d.w / 10)
    flags = fastols.ols(["y ~ x + t + I(t^2) + x:t", "y ~ x + z + near"], frame).diagnose()["flags"]
    assert flags[0] == ""
    assert "max_vif" in flags[1].split(", ")
    assert "reset_p" in fastols.ols("I(exp(x)) ~ x", frame).diagnose()["flags"][0]
    assert fastols.ols("y ~ f", frame).diagnose().reset_p.isna().all()


@given(
    tables(most_rows=14),
    st.sampled_from(FORMULAS),
    st.sampled_from(COVARIANCES),
    st.sampled_from([None, "w"]),
)
def test_every_method_is_defined_for_every_status_and_after_filter(table, formula, vcov, weights):
    fit = fastols.ols(formula, table, by="g", vcov=vcov, weights=weights)
    calls = [
        (name,) for name in ("tidy", "glance", "cov", "vif", "diagnose", "equation", "augment")
    ]
    calls += [("augment", ["dffits", "dfbetas"]), ("predict", table, "prediction")]
    calls += [("anova", kind) for kind in (1, 2, "overall") if vcov == "classical"]
    calls += [("lines", "x"), ("wald_test", "x = 1")] if "x" in formula else []
    failed = fit.filter(status="too_few_rows").glance()["g"].to_pylist()
    for name, *arguments in calls:
        result = getattr(fit, name)(*arguments)
        for column in result.columns:
            if pa.types.is_floating(column.type):
                assert np.isfinite(column.drop_null().to_numpy()).all()
                assert not column.filter(np.isin(result["g"], failed)).drop_null()
        alone = getattr(fit.filter(g=0), name)(*arguments)
        assert_tables_close(
            alone.filter(values(alone, "g") == 0), result.filter(values(result, "g") == 0)
        )
        assert getattr(fit.filter(g=-1), name)(*arguments).schema == result.schema
    assert formula in fit.filter(g=0).summary()


def test_aliased_terms_give_nulls():
    frame = sample().assign(u=lambda d: d.x + 1)
    fit, without = fastols.ols("y ~ x + u + z", frame), fastols.ols("y ~ x + z", frame)
    assert_close(fit.vif().vif, np.insert(without.vif().vif, 1, np.nan))
    assert_close(fit.anova().sum_sq, np.insert(without.anova().sum_sq, 1, np.nan))
    assert list(fit.anova(2).df) == [0, 0, 1, 27]
    assert fit.wald_test("u = 0").iloc[0].isna().all()
    assert fit.cov().u.isna().all()
    assert fit.augment("dfbetas").dfbetas_u.isna().all()
    predicted = fit.predict(pd.DataFrame({"x": [1e4, 1], "u": [1e4 + 1, 2.000001], "z": 0}))
    assert_close(
        predicted.predicted, [without.predict({"x": [1e4], "z": [0]})["predicted"][0].as_py(), None]
    )


def test_a_group_without_the_baseline_is_tested_as_r_would():
    frame = sample(60).assign(g=np.arange(60) // 30).query("g == 0 or f != 'a'")
    grouped, alone = (
        fastols.ols("y ~ x + f", frame, by="g").filter(g=1),
        fastols.ols("y ~ x + f", frame[frame.g == 1]),
    )
    assert_close(grouped.anova(2).f_value, alone.anova(2).f_value)
    assert_close(grouped.vif().vif, alone.vif().vif)
    assert_close(grouped.wald_test("f").f_value, alone.wald_test("f").f_value)
    assert grouped.wald_test("f[T.b] = 0").f_value.isna().all()
    new = pd.DataFrame({"g": 1, "x": 0.5, "f": list("abc")})
    assert_close(grouped.predict(new).se_fit, alone.predict(new).se_fit)


@pytest.mark.parametrize("formula", ["y ~ 0 + h + f + x", "y ~ x * f + h", "y ~ 0 + x * h + f"])
def test_anova_and_vif_do_not_depend_on_an_absent_baseline(formula):
    frame = sample(90).assign(g=np.arange(90) // 45, h=list("pq") * 45).query("g == 0 or f != 'a'")
    grouped, alone = (
        fastols.ols(formula, frame, by="g").filter(g=1),
        fastols.ols(formula, frame[frame.g == 1]),
    )
    assert_close(grouped.anova(2).sum_sq, alone.anova(2).sum_sq)
    assert_close(grouped.vif().vif, alone.vif().vif)
    assert_close(grouped.diagnose().max_vif, alone.diagnose().max_vif)


def test_predict_flags():
    fit = fastols.ols(
        "y ~ I(x^2) + x:z",
        {"g": [1] * 5, "x": [-2, -1, 1, 2, 3], "z": [1, 2, 3, 4, 9], "y": [1, 4, 2, 8, 5]},
        by="g",
    )
    predicted = fit.predict(
        {
            "G": [1.0, 1, 1, 1.5, 1],
            "x": [0, 4, 1, 1, None],
            "z": [2, 2, 0, 2, 2],
            "id": list("abcde"),
        },
        keep="id",
    )
    assert predicted.column_names == ["g", "id", "predicted", "se_fit", "extrapolated", "status"]
    assert predicted["extrapolated"].to_pylist() == [False, True, True, None, None]
    assert predicted["status"].to_pylist() == ["ok", "ok", "ok", "unknown_group", "missing_value"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop(columns="x"), "no column 'x'"),
        (lambda d: d.astype({"x": str}), "'x' holds text"),
        (lambda d: d.assign(x=pd.Timestamp(2024, 1, 1)), "'x' holds dates"),
        (lambda d: d.assign(f=1), "'f' cannot be matched"),
        (lambda d: d.drop(columns="w"), "needs the column 'w'"),
        (lambda d: d.assign(g=[[1]] * 30), "'g' holds objects"),
    ],
)
def test_bad_new_data(change, message):
    frame = sample().assign(g=1)
    with pytest.raises(fastols.DataError, match=message):
        fastols.ols("y ~ x + f", frame, by="g", weights="w").predict(change(frame), "prediction")


@pytest.mark.parametrize("method", ["augment", "diagnose", "summary"])
@pytest.mark.parametrize("name", ["x", "y", "g", "f"])
def test_changed_rows_raise(method, name):
    frame = sample().assign(g=np.arange(30) % 2)
    fit = fastols.ols("y ~ x + f", frame, by="g").filter(g=0)
    frame.loc[[0, 1 if name == "g" else 2], name] = frame.loc[
        [1 if name == "g" else 2, 0], name
    ].to_numpy()
    with pytest.raises(fastols.DataError, match="changed since the fit"):
        getattr(fit, method)()


def test_rows_outside_the_subset_keep_their_place():
    frame = sample()
    table = fastols.ols("y ~ x", frame, subset="z > 0").augment()
    twin = smf.ols("y ~ x", frame[frame.z > 0]).fit()
    assert_close(table.resid, frame.y - twin.predict(frame))
    assert table.leverage.isna().equals(frame.z <= 0)


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_lines(vcov):
    frame = sample()
    twin = smf.ols("y ~ x * f + x:z + np.exp(z)", frame).fit(
        cov_type=vcov.replace("classical", "nonrobust")
    )
    lines = fastols.ols("y ~ x * f + x:z + exp(z)", frame, vcov=vcov).lines("x")
    assert list(lines.f) == ["a", "b", "c"]
    assert_close(
        lines.intercept, twin.predict(pd.DataFrame({"x": 0, "z": frame.z.mean(), "f": list("abc")}))
    )
    slope = twin.t_test(f"x + x:f[T.c] + {frame.z.mean():.17f} * x:z")
    assert_close([lines.slope[2], lines.slope_std_error[2]], [slope.effect.item(), slope.sd.item()])
    logged = fastols.ols("y ~ log(w)", frame)
    assert_close(logged.lines("log(w)").iloc[0, :2], logged.tidy().estimate)
    with pytest.raises(fastols.FormulaError, match="not a straight line"):
        logged.lines("w")


@pytest.mark.parametrize(
    "square", ["z + I(z^2)", "poly(z, 2)", "center(z) + I(center(z)^2)", "z + I(z * z)"]
)
def test_vertex(square):
    frame = sample()
    twin = smf.ols("y ~ z + I(z**2) + x", frame).fit()
    _, b, c, _ = twin.params
    at, gradient = -b / (2 * c), np.array([0, -1 / (2 * c), b / (2 * c**2), 0])
    found = fastols.ols(f"y ~ {square} + x", frame).vertex("z").iloc[0]
    predicted = twin.predict(pd.DataFrame({"z": [at], "x": frame.x.mean()}))[0]
    assert_close(found[:3], [at, np.sqrt(gradient @ twin.cov_params() @ gradient), predicted])
    assert (found.kind, found.in_range) == ("min", True)


def test_equation_and_overall_anova():
    data = {"x": [1, 2, 4, 5, 7, 8], "y": [-3, -4, -8, -7, -12, -14], "c": [1] * 6}
    fit = fastols.ols("y ~ x + c", data)
    assert fit.equation()["equation"].to_pylist() == ["y = -1.04 - 1.547 x"]
    assert fit.anova("overall")["term"].to_pylist() == ["Regression", "Residuals", "Total"]
    assert_close(fit.anova("overall")["sum_sq"], np.array([0.9543262411, 0.0456737589, 1]) * 94)


def test_hypotheses():
    frame = sample()
    fit, twin = (
        fastols.ols("y ~ x * f + I(z^2)", frame),
        smf.ols("y ~ x * f + I(z**2)", frame).fit(),
    )
    found = fit.wald_test("x:f[T.b] / 2 - `I(z^2)` = -f[T.c] + 1").iloc[0]
    expected = twin.t_test("x:f[T.b] / 2 - I(z ** 2) + f[T.c] = 1")
    assert_close(
        [found.estimate, found.std_error, found.p_value],
        [expected.effect.item() - 1, expected.sd.item(), expected.pvalue],
    )
    assert fit.wald_test("x:f", "x:f[T.b]").equals(fit.wald_test("x:f"))
    assert fit.wald_test("x = 0", "x = 1").f_value.isna().all()
    for text, message in {
        "f[T.d] = 0": "no coefficient 'f\\[T.d\\]'",
        "x * x = 1": "linear",
        "1 = 1": "restricts no",
    }.items():
        with pytest.raises(fastols.FormulaError, match=message):
            fit.wald_test(text)


@given(tables())
def test_corr_and_describe(table):
    frame = table.to_pandas()
    for row in fastols.corr(table, ["x", "z", "y"], by="g").to_pylist():
        pair = frame[frame.g == row["g"]][[row["x"], row["y"]]].dropna()
        assert row["nobs"] == len(pair)
        if pair.nunique().min() < 2:
            assert row["r"] is None
        elif len(pair) > 2:
            assert_close(
                [row["r"], row["p_value"]], list(stats.pearsonr(*pair.T.to_numpy())), atol=1e-7
            )
    expected = frame.drop(columns="f").groupby("g").describe().stack(level=0).sort_index()
    found = (
        fastols.describe(frame, by="g")
        .astype({"column": str})
        .set_index(["g", "column"])
        .sort_index()
    )
    assert_close(found.drop(columns="n_missing"), expected, atol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ 0 + f", "y ~ 1", "y ~ f * x"])
@pytest.mark.parametrize("vcov", COVARIANCES)
@pytest.mark.parametrize("n_rows", [0, 30])
def test_a_factor_with_no_usable_rows(formula, vcov, n_rows):
    frame = sample().assign(y=np.nan, g=1)[:n_rows]
    fit = fastols.ols(formula, frame, by="g", vcov=vcov)
    assert list(fit.glance().status) == ["too_few_rows"] * bool(n_rows)
    tables = [fit.tidy(), fit.cov(), fit.vif(), fit.diagnose(), fit.augment(), fit.predict(frame)]
    for table in [*tables, *([fit.wald_test("f")] if "f" in formula else [])]:
        assert table.select_dtypes(float).isna().all(axis=None)


def test_a_float32_level_is_found():
    fit = fastols.ols("y ~ factor(k)", {"k": np.array([0.1, 0.2] * 2, "f4"), "y": [1, 2, 3, 4]})
    assert_close(fit.predict({"k": [0.1]})["predicted"], [2])
