"""Predictions of chosen columns and in the response's units, their scores, and the best formula."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import fastols
from fastols.cli.commands import app
from fastols.estimators.lookup import Lookup
from fastols.thresholds import THRESHOLDS
from tests.support import assert_close, assert_tables_close

pytestmark = pytest.mark.filterwarnings("ignore::fastols.FitWarning")


def sample(seed=0, size=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": rng.integers(5, size=size), "f": rng.choice(list("abc"), size)})
    frame["x"], frame["z"], frame["w"] = rng.uniform(0.5, 3, (3, size))
    noise = rng.normal(0, 0.3, size) / np.sqrt(frame.w)
    return frame.assign(y=np.exp(1 + frame.x / 2 + frame.z * (frame.g % 2) + noise))


def awkward(seed):
    """A group lacks a level, one has a constant column, and new rows have every kind of flaw."""
    old, new = sample(seed), sample(seed + 1)
    old = old[(old.g != 0) | (old.f != "a")].assign(z=lambda d: d.z.where(d.g != 1, 2.0))
    old.loc[old.index[old.g == 2][0], "x"] = np.inf
    flaws = {"g": 9, "f": "d", "x": -1.0, "z": np.nan, "y": np.nan}
    for k, (name, value) in enumerate(flaws.items()):
        new.loc[k::23, name] = value
    new.loc[7::5, "z"] = 2.0
    return old, new


@settings(max_examples=20)
@given(
    st.integers(0, 99),
    st.sampled_from(
        ["y ~ f * x + z", "y ~ 0 + log(x) + z", "each(y, w) ~ x", "y ~ 1", "y ~ poly(x, 2)"]
    ),
    st.sampled_from(["g", ["g", "f"], None]),
    st.booleans(),
)
def test_a_few_columns_are_those_of_the_whole_table(seed, formula, by, search):
    old, new = awkward(seed)
    fitter = fastols.select_terms if search and "each" not in formula else fastols.ols
    fit = fitter(formula, old, by=by)
    whole = fit.predict(new, "confidence")
    for columns in (["predicted"], ["status", "predicted"], ["upper", "resid"], ["extrapolated"]):
        few = fit.predict(new, "confidence", columns=columns)
        assert len(few.columns) == len(fit.by) + len(columns) * (1 + ("each" in formula))
        pd.testing.assert_frame_equal(few, whole[few.columns], check_exact=True)


def test_scattered_rows_are_not_sorted_for_predictions_alone(monkeypatch):
    fit, new = fastols.ols("y ~ x + f", sample(), by="g"), sample(1)
    expected = fit.predict(new).predicted
    monkeypatch.delattr("fastols.results.prediction.Predictor._in_runs")
    assert fit.predict(new, columns="predicted").predicted.equals(expected)


def test_one_dict_of_scalars():
    fit = fastols.ols("y ~ x + f", sample(), by="g")
    one = fit.predict({"g": 3, "x": np.float64(1.5), "f": "b"})
    assert one.equals(fit.predict({"g": [3], "x": [1.5], "f": ["b"]}))
    assert fit.predict({"g": 3, "x": None, "f": "b"})["status"].to_pylist() == ["missing_value"]


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("log(y)", np.exp),
        ("log1p(y)", np.expm1),
        ("log2(y + 3)", lambda v: 2**v - 3),
        ("log10(0.5 + y)", lambda v: 10**v - 0.5),
        ("sqrt(y - 1)", lambda v: v**2 + 1),
    ],
)
def test_the_response_scale_is_the_mean_by_quadrature(left, undo):
    fit, new = fastols.ols(f"{left} ~ x + z", sample(), by="g", weights="w"), sample(1, 30)
    model, own = (fit.predict(new, "prediction", scale=scale) for scale in ("model", "response"))
    sd = fit.glance().sigma.to_numpy()[new.g] / np.sqrt(new.w.to_numpy())
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    mean = undo(model.predicted.to_numpy()[:, None] + sd[:, None] * nodes) @ weights / weights.sum()
    assert_close(own.predicted, mean)
    assert_close(own.resid, new.y - mean)
    assert_close(own.upper, undo(model.upper))
    assert_close(own.lower, undo(model.lower.clip(lower=0 if "sqrt" in left else None)))
    assert (
        fit.predict(new, "confidence", scale="response")[["se_fit", "lower"]].isna().all(axis=None)
    )
    new.loc[:1, "w"] = np.nan, -1
    flawed = fit.predict(new, scale="response", columns=["predicted", "status"])
    assert list(flawed.status[:3]) == ["missing_value", "invalid_values", "ok"]


def test_a_plain_response_is_unchanged():
    fit = fastols.ols("y ~ x", sample(), weights="w")
    new = sample(1).drop(columns="w")
    assert fit.predict(new, scale="response").equals(fit.predict(new))


def naive_scores(rows):
    scored = rows.dropna(subset=["predicted", "y"])
    error, inside = scored.predicted - scored.y, scored.y.between(scored.lower, scored.upper)
    explained = 1 - (error**2).mean() / scored.y.var(ddof=0)
    errors = [np.sqrt((error**2).mean()), error.abs().mean(), error.mean()]
    return [len(scored), len(rows) - len(scored), *errors, explained, inside.mean()]


@settings(max_examples=12)
@given(
    st.integers(0, 99),
    st.sampled_from(["y", "log(y)"]),
    st.sampled_from([None, "w"]),
    st.booleans(),
)
def test_score_sums_up_predict(seed, left, weights, in_order):
    old, new = awkward(seed)
    new = new.sort_values("g") if in_order else new
    formulas = [f"{left} ~ log(x) + z + f", f"{left} ~ scale(z)"]
    fit = fastols.ols(
        formulas, old, by="g", weights=weights, vcov="HC1" if seed % 2 else "classical"
    )
    scores = fit.score(new, scale="response")
    for formula in formulas:
        rows = fit.filter(formula=formula).predict(new, "prediction", keep="y", scale="response")
        expected = [naive_scores(rows[rows.g == g]) for g in range(5)]
        assert_close(scores[scores.formula == formula].iloc[:, 2:], expected)


def test_score_against_statsmodels_on_any_threads_and_blocks(monkeypatch):
    old, new = sample(), sample(1, 3000).assign(y=lambda d: d.y + 1e8)
    old = old.assign(y=old.y + 1e8)
    twin = (
        smf.ols("y ~ x + z", old[old.g == 3]).fit().get_prediction(new[new.g == 3]).summary_frame()
    )
    twin.columns = ["predicted", "", " ", "  ", "lower", "upper"]
    scores = fastols.ols("y ~ x + z", old, by="g", threads=1).score(new)
    assert_close(
        scores.iloc[3, 1:], naive_scores(twin.assign(y=new.y[new.g == 3].to_numpy())), 1e-6
    )
    monkeypatch.setattr(THRESHOLDS, "fewest_block_rows", 300)
    fit = fastols.ols("y ~ x + z", old, by="g", threads=3)
    assert_close(fit.score(new).iloc[:, 1:], scores.iloc[:, 1:], 1e-6)
    with monkeypatch.context() as sorting:
        sorting.setattr(Lookup, "serves", lambda _: False)
        by_sorting = fit.score(new)
    assert fit.score(new).equals(by_sorting)


def test_a_weighted_score_without_weights_lacks_only_coverage():
    fit, new = fastols.ols("y ~ x", sample(), by="g", weights="w"), sample(1)
    scores = fit.score(new.drop(columns="w"))
    assert scores.coverage.isna().all()
    assert scores.rmse.equals(fit.score(new).rmse)


FORMULAS = ["log(y) ~ x", "log(y) ~ x + z", "log(y) ~ x * f + z"]


@pytest.mark.parametrize("criterion", ["bic", "aic", "adj_r_squared"])
def test_best_predicts_and_saves(criterion, tmp_path):
    old, new = sample(), sample(1).assign(g=lambda d: d.g.where(d.index > 0, 9))
    fit = fastols.ols(FORMULAS, old, by="g")
    fit.best(criterion).save(tmp_path / "best.parquet")
    best = fastols.load(tmp_path / "best.parquet")
    predicted = best.predict(new, "prediction")
    assert len(set(best.glance().formula)) > 1 and predicted.status[0] == "unknown_group"
    for g, rows in old.groupby("g"):
        twins = [smf.ols(formula.replace("log", "np.log"), rows).fit() for formula in FORMULAS]
        losses = [-t.rsquared_adj if "adj" in criterion else getattr(t, criterion) for t in twins]
        assert best.glance().formula[g] == FORMULAS[np.argmin(losses)]
        twin = twins[np.argmin(losses)].get_prediction(new[new.g == g]).summary_frame()
        assert_close(predicted[new.g == g].upper, twin.obs_ci_upper)
    assert_close(best.predict(new, columns="predicted").predicted, predicted.predicted, 0)
    assert best.score(new).nobs.sum() == len(new) - 1


def test_best_prefers_a_small_perfect_fit_and_never_a_saturated_one():
    x = np.array([1.0, 2, 4, 1, 2, 3, 5, 7, 1])
    rows = {"g": [0] * 3 + [1] * 5 + [2], "x": x, "y": np.r_[1, 5, 2, 2 * x[3:]]}
    glance = fastols.ols(["y ~ x + I(x^2)", "y ~ x"], rows, by="g").best().glance()
    assert glance["formula"].to_pylist() == ["y ~ x", "y ~ x", "y ~ x + I(x^2)"]
    assert glance["status"].to_pylist() == ["ok", "perfect_fit", "too_few_rows"]


def test_best_refuses_other_rows_and_responses():
    frame = sample()
    frame.loc[0, "x"] = frame.loc[1, "z"] = np.nan
    for formulas in (["y ~ x", "y ~ w"], ["y ~ x", "y ~ z"]):  # The second has equal counts.
        with pytest.raises(fastols.DataError, match="different rows"):
            fastols.ols(formulas, frame).best()
    assert len(fastols.ols(["y ~ x", "y ~ z"], frame, subset="!is.na(x) & !is.na(z)").best()) == 1
    assert len(fastols.ols(["y ~ x", "y ~ log(x) + w"], frame).best()) == 1
    with pytest.raises(fastols.DataError, match="responses differ"):
        fastols.ols(["y ~ w", "log(y) ~ w"], frame).best()


@pytest.mark.parametrize(
    ("formula", "ask", "message"),
    [
        ("log(y / w) ~ x", lambda fit, new: fit.predict(new, scale="response"), "cannot undo"),
        ("y ~ x", lambda fit, new: fit.predict(new, columns="lower"), "needs interval"),
        ("y ~ x", lambda fit, new: fit.predict(new, columns="model"), "must be one of"),
        ("y ~ x", lambda fit, new: fit.predict(new[["x"]], columns="resid"), "needs the response"),
        ("y ~ x", lambda fit, new: fit.score(new[["x"]]), "Add the response"),
        ("y ~ each(x, z)", lambda fit, _: fit.best(), "several models"),
        (["y ~ x", "y ~ z"], lambda fit, new: fit.predict(new), "Choose one"),
    ],
)
def test_refusals(formula, ask, message):
    with pytest.raises(fastols.DataError, match=message):
        ask(fastols.ols(formula, sample()), sample(1))


def test_tables_chooses_the_type_that_comes_out(tmp_path):
    frame, path = sample(), tmp_path / "model.parquet"
    fit = fastols.ols("y ~ x", frame, tables="polars")
    fit.save(path)
    tables = [fit.tidy(), fit.augment(), fit.predict(frame), fastols.load(path).predict({"x": 1})]
    tables.append(fit.with_rows(sample(1)).score(frame))
    tables.append(fastols.compare(["y ~ x"], frame, tables="polars"))
    tables.append(fastols.select_terms("y ~ x", frame, tables="polars").glance())
    tables.append(fastols.rolling("y ~ x", frame, window=9, tables="polars").coef())
    assert all(isinstance(table, pl.DataFrame) for table in tables)
    assert isinstance(fastols.load(path, tables="arrow").predict(frame), pa.Table)
    with pytest.raises(fastols.DataError, match="tables must be"):
        fastols.ols("y ~ x", frame, tables="numpy")


def test_subset_in_corr_describe_and_pairs():
    frame, subset = sample(), "f != 'a' & w > 1"
    rows = frame.query(subset)
    pearson = stats.pearsonr(rows.x, rows.y)
    assert_close(fastols.corr(frame, ["x", "y"], subset=subset)[["r", "p_value"]], [list(pearson)])
    described = fastols.describe(frame, "x", by="g", subset=subset)
    assert_close(described[["nobs", "median"]], rows.groupby("g").x.agg(["count", "median"]))
    texts = [
        text.get_text()
        for axes in fastols.pairs(frame, ["x", "y"], subset=subset).axes
        for text in axes.texts
    ]
    assert any(
        f"{pearson.statistic:.2f}" in text or f"{pearson.statistic:.3f}" in text for text in texts
    )
    assert fastols.describe(frame, "x", by="g", subset="w > 9").empty
    with pytest.raises(fastols.FormulaError):
        fastols.corr(frame, subset="w + 1")


@pytest.mark.parametrize("kind", [np.int8, np.int64, np.uint32])
def test_whole_keys_at_the_ends_of_their_type(kind):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    for first in (low, high - 4):
        old = sample().assign(g=lambda d, first=first: d.g.astype(kind) + kind(first))
        fit = fastols.ols("y ~ x", old[old.g != first + 2], by="g")
        keys = [low, high, low + 5, high - 5, *range(first, first + 5)] * 9
        new = sample(1, len(keys)).assign(g=np.array(keys, kind))
        assert fit.predict(new, columns="predicted").predicted.equals(fit.predict(new).predicted)


def test_the_command_scores_rescales_and_adjusts(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "-o", str(out)])
        assert result.exit_code == 0, result.output
        return pq.read_table(out)

    rows, model, out = (tmp_path / f"{name}.parquet" for name in ("rows", "model", "out"))
    sample().to_parquet(rows)
    fit = fastols.ols("log(y) ~ x + f", rows, by="g")
    fitting = "fit", rows, "log(y) ~ x + f", "--by", "g", "--adjust", "holm"
    assert_tables_close(run(*fitting, "--terms", "f"), fit.tidy(terms="f", adjust="holm"))
    tests = run(*fitting, "--table", "anova", "--type", 3, "--save", model)
    assert_tables_close(tests, fit.anova(3, "holm"))
    for name in ("predict", "score"):
        expected = getattr(fit, name)(rows, scale="response")
        assert_tables_close(run(name, model, rows, "--scale", "response"), expected)


def test_offsets_and_sum_coding():
    old, new = sample(), sample(1)
    fit = fastols.ols("y ~ C(f, Sum) * x + offset(z)", old, by="g")
    twin = fastols.ols("y ~ f * x", old.assign(y=old.y - old.z), by="g")
    predicted = twin.predict(new).predicted + new.z
    assert_close(fit.predict(new, columns="predicted").predicted, predicted)
    assert_close(fit.score(new).rmse, twin.score(new.assign(y=new.y - new.z)).rmse)
    assert_close(fit.anova(3).f_value, twin.anova(3).f_value)
    offsets = old.groupby("g").z.mean().to_numpy().repeat(3)
    assert_close(fit.means("f")["mean"], twin.means("f")["mean"] + offsets)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    "formulas",
    [
        ["y ~ x | f", "y ~ z | f"],
        ["y ~ x | f", "y ~ z"],
        ["y ~ x | f + k", "y ~ z | k"],
        ["y ~ x + offset(w)", "y ~ z"],
        ["y ~ w + offset(x)", "y ~ w + offset(z)"],
        ["each(y, w) ~ x | f", "each(y, w) ~ z + offset(k)"],
    ],
)
def test_best_tells_equal_counts_from_equal_rows(formulas, by):
    frame = sample().assign(k=np.arange(400) % 7)
    frame.loc[:1, ["g", "f"]] = 0, "a"
    frame.loc[0, "x"] = frame.loc[1, "z"] = np.nan
    with pytest.raises(fastols.DataError, match="different rows"):
        fastols.ols(formulas, frame, by=by).best()
    frame.loc[1, "x"] = frame.loc[0, "z"] = np.nan
    fit = fastols.ols(formulas, frame, by=by)
    assert len(fit.best()) == len(fit) // 2


def test_best_compares_absorbed_and_plain_formulas_on_the_same_rows(tmp_path):
    frame = sample().assign(y=lambda d: np.log(d.y.where(d.index != 3)))
    formulas = ["y ~ x + z", "y ~ x + z | g", "y ~ x | f"]
    fit = fastols.ols(formulas, frame, weights="w")
    fit.save(tmp_path / "fit.parquet")
    twins = (
        smf.wls(f, frame, weights=frame.w) for f in ("y ~ x + z", "y ~ x + z + C(g)", "y ~ x + f")
    )
    expected = formulas[np.argmin([twin.fit().bic for twin in twins])]
    for one in (fit, fastols.load(tmp_path / "fit.parquet")):
        assert one.best().formulas == [expected]


@pytest.mark.parametrize(
    ("formula", "twin"), [("y ~ 0 + x", "y ~ 0 + x"), ("y ~ x + offset(o)", "I(y - o) ~ x")]
)
def test_best_adjusted_r_squared_is_about_one_total(formula, twin):
    frame = sample().assign(y=lambda d: 30 + 10 * d.x + 20 * d.z, o=lambda d: d.w - 100 * d.x)
    rival, plain = smf.ols(twin, frame).fit(), smf.ols("y ~ x", frame).fit()
    assert rival.rsquared_adj > plain.rsquared_adj and rival.scale > plain.scale
    assert fastols.ols([formula, "y ~ x"], frame).best("adj_r_squared").formulas == ["y ~ x"]


@pytest.mark.parametrize("effects", ["", " | f"])
@pytest.mark.parametrize("given", [[], ["y"], ["y", "w"]])
@pytest.mark.parametrize("columns", [None, "predicted"])
def test_transformed_responses_with_an_offset_predict_without_them(effects, given, columns):
    old, new = sample(), sample(1)
    fit = fastols.ols("log(each(y, w)) ~ x + offset(z)" + effects, old)
    for name in ("y", "w"):
        twin = smf.ols(f"I(np.log({name}) - z) ~ x" + effects.replace("|", "+"), old).fit()
        own, rows = fit.filter(response=f"log({name})"), new[["x", "z", "f", *given]]
        expected = twin.predict(new) + new.z
        assert_close(own.predict(rows, columns=columns).predicted, expected)
        in_units = own.predict(rows, columns=columns, scale="response").predicted
        assert_close(in_units, np.exp(expected + twin.scale / 2))
    assert not fit.predict(rows, columns=columns).isna().all(axis=None)
