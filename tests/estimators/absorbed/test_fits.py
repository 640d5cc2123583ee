"""Fits with absorbed effects, beside fits with dummies and beside fixest."""

import _thread
import json
import signal
import threading
import time
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fastols
from fastols.estimators.absorbed import equations
from fastols.thresholds import THRESHOLDS
from tests.estimators.absorbed.panels import changed, panel, panels, with_dummies
from tests.support import ROOT, assert_close, assert_tables_close, values

FIXEST = json.loads((ROOT / "tests" / "r" / "fixest.json").read_text())
EFFECTS = [["worker"], ["firm:year"], ["firm", "worker"], ["worker", "team"], ["team", "firm:year"]]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(THRESHOLDS, "fewest_block_rows", 16)


@given(
    table=panels,
    effects=st.sampled_from([*EFFECTS, ["year", "worker", "firm"]]),
    weights=st.sampled_from([None, "w"]),
    block=st.sampled_from([16, 2**15]),
)
def test_a_fit_equals_that_with_dummies(table, effects, weights, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(THRESHOLDS, "fewest_block_rows", block)
        fit = fastols.ols(f"y ~ x + z | {' + '.join(effects)}", table, by="g", weights=weights)
        rows = fit.augment()
    for group in fit.glance()["g"].to_pylist():
        own = values(table, "g") == group
        known = with_dummies(table, ["x", "z"], effects, weights, own)
        assume(known.df_resid > 0)
        tidy, glance = fit.filter(g=group).tidy(), fit.filter(g=group).glance()
        assert_close(tidy["estimate"], known.slopes)
        if len(effects) < 3 or glance["df_absorbed"][0].as_py() <= known.df_absorbed:
            assert_close(tidy["std_error"], known.errors)
            for name in ("nobs", "df_absorbed", "df_resid", "rss", "r_squared", "within_r_squared"):
                assert_close(glance[name], [getattr(known, name)], note=name)
        usable = ~np.isnan(known.resid)
        for name in ("fitted", "resid", "leverage")[: 2 + (len(effects) == 1)]:
            assert_close(values(rows, name)[usable], getattr(known, name)[usable], atol=1e-8)


@pytest.mark.parametrize("effects", ["worker", "firm + year"])
def test_every_statistic_is_that_of_the_factors(effects):
    table, factors = panel(nulls=0.02), " + ".join(f"factor({e})" for e in effects.split(" + "))
    ours = fastols.ols(f"y ~ x * z | {effects}", table, weights="w")
    theirs = fastols.ols(f"y ~ {factors} + x * z", table, weights="w")
    assert ours.terms == ["x", "z", "x:z"]
    assert_tables_close(ours.tidy(), theirs.tidy(terms=ours.terms))
    same = ["nobs", "n_dropped", "df_resid", "r_squared", "adj_r_squared", "sigma", "aic", "bic"]
    assert_tables_close(ours.glance().select(same), theirs.glance().select(same))
    assert ours.glance()["df_model"].to_pylist() == [3]
    joint = theirs.wald_test("x", "z", "x:z")
    assert_close(ours.glance()["f_value"], values(joint, "f_value"))
    assert_tables_close(ours.wald_test("x", "z", "x:z"), joint)
    for kind in (1, 2):
        assert_tables_close(ours.anova(kind), theirs.anova(kind)[-4:])
    assert_tables_close(ours.vif().select(["df"]), theirs.vif()[-3:].select(["df"]))


def test_offsets_type_3_scores_and_best_are_those_of_the_factors():
    table, terms = panel(nulls=0.02), "x * C(firm, Sum) + offset(2 * z)"
    ours = fastols.ols(f"y ~ {terms} | worker", table, weights="1 / w")
    theirs = fastols.ols(f"y ~ factor(worker) + {terms}", table, weights="1 / w")
    assert_tables_close(ours.tidy(), theirs.tidy(terms=ours.terms))
    assert_tables_close(ours.anova(3), theirs.anova(3)[1:])
    assert_tables_close(ours.augment(), theirs.augment())
    assert_tables_close(ours.predict(table), theirs.predict(table))
    assert_tables_close(ours.score(table), theirs.score(table))
    formulas = ["y ~ x + z", "y ~ x + z | worker", "y ~ x + z | year"]
    assert fastols.ols(formulas, panel()).best().formulas == [formulas[1]]


def test_pooled_slopes_are_those_beside_free_dummies():
    table = panel(n=1_200, workers=5, groups=12)
    table = changed(table, y=values(table, "y") + values(table, "x") * np.sin(values(table, "g")))
    ours = fastols.ols("y ~ x + z | worker", table, by="g").shrink("x")
    theirs = fastols.ols("y ~ x + z + factor(worker)", table, by="g").shrink("x")
    assert_tables_close(ours.tidy(), theirs.tidy(terms=ours.terms), 1e-5, 1e-8)
    assert_tables_close(ours.predict(table), theirs.predict(table), 1e-5, 1e-6)
    first = ours.filter(g=0).effects()["estimate"][0].as_py()
    assert_close(theirs.filter(g=0).coef()["Intercept"], [first], 1e-5)


def test_vif_is_that_of_the_swept_columns():
    table = panel()
    table = changed(table, z=values(table, "x") + values(table, "z"))
    within = with_dummies(changed(table, y=table["x"]), ["z"], ["worker"]).within_r_squared
    assert_close(fastols.ols("y ~ x + z | worker", table).vif()["vif"], [1 / (1 - within)] * 2)


def test_one_effect_has_exact_influence_and_intervals():
    table = panel(n=150, nulls=0.02)
    ours = fastols.ols("y ~ x + z | worker", table, weights="w")
    theirs = fastols.ols("y ~ x + z + factor(worker)", table, weights="w")
    columns = [*ours.augment().column_names, "dffits", "dfbetas"]
    found = ours.augment(columns)
    assert 1.0 in found["leverage"].to_pylist()
    assert_tables_close(found, theirs.augment(columns).select(found.column_names))
    new = changed(table, x=values(table, "x") * 1.5)
    assert_tables_close(ours.predict(new, "prediction"), theirs.predict(new, "prediction"))


@pytest.mark.parametrize("vcov", ["HC0", "HC2", "HC3"])
def test_one_effect_has_exact_hc_errors_that_pass_over_singletons(vcov):
    table = panel(n=150)
    workers = table["worker"].to_numpy()
    shared = table.filter(np.bincount(workers)[workers] > 1)
    assert len(shared) < len(table)
    theirs = fastols.ols("y ~ x + z + factor(worker)", shared, weights="w", vcov=vcov)
    ours = fastols.ols("y ~ x + z | worker", table, weights="w", vcov=vcov)
    assert_tables_close(ours.tidy(), theirs.tidy(terms=["x", "z"]))


@pytest.mark.parametrize(
    "answer", FIXEST["answers"], ids=lambda one: "{effects}-{vcov}-{weighted}".format(**one)
)
def test_robust_errors_are_fixests(answer, small_blocks):
    formula, weights = f"y ~ x + z | {answer['effects']}", "w" if answer["weighted"] else None
    fit = fastols.ols(formula, pa.table(FIXEST["panel"]), weights=weights, vcov=answer["vcov"])
    for name in ("estimate", "std_error", "p_value"):
        assert_close(fit.tidy()[name], answer[name], rtol=1e-7, note=name)
    assert_close(fit.glance()["df_test"], [answer["df_test"]])


@pytest.mark.parametrize("effects", ["worker", "worker + firm"])
def test_each_model_of_a_call_is_its_own_fit(effects, small_blocks):
    """In one group the workers are nested in the teams, and in the other they are not."""
    table = panel(n=500, groups=2, nulls=0.03)
    table = changed(table, team=np.where(values(table, "g"), values(table, "team"), table["year"]))
    options = {"weights": "w", "vcov": "cluster:team", "subset": "year > 2000"}
    table = changed(table, v=table["y"].take(np.arange(500)[::-1]))
    fit = fastols.ols(f"each(y, v) ~ each(x, z) | {effects}", table, by="g", **options)
    for group, y, x in product(range(2), "yv", "xz"):
        rows = table.filter(values(table, "g") == group)
        alone = fastols.ols(f"{y} ~ {x} | {effects}", rows, **options)
        own = fit.filter(g=group, response=y, predictor=x)
        for method in ("tidy", "glance", "effects", "augment"):
            expected = getattr(alone, method)()
            names = [name for name in expected.column_names if name != "term"]
            assert_tables_close(
                getattr(own, method)().select(names), expected.select(names), 1e-8, 1e-8
            )


def test_lists_of_formulas_and_comparisons():
    table = panel(nulls=0.02)
    formulas = ["y ~ x | worker", "y ~ x + z | worker", "y ~ x | firm + year", "y ~ x"]
    for some in (formulas, formulas[:2]):
        fit = fastols.ols(some, table, vcov="HC1")
        for formula in some:
            expected = fastols.ols(formula, table, vcov="HC1").tidy()
            assert_tables_close(fit.filter(formula=formula).tidy().drop(["formula"]), expected)
    assert fastols.ols(formulas, table).glance()["df_absorbed"].null_count == 1
    assert len(set(fastols.ols(formulas, table).effects()["formula"].to_pylist())) == 3
    ours = fastols.compare(["y ~ 1 | firm + year", "y ~ x + z | year + firm"], table)
    base = "y ~ firm + factor(year)"
    theirs = fastols.compare([base, base + " + x + z"], table)
    same = ["nobs", "r_squared", "aic", "delta_bic", "test_df", "test_f_value", "test_p_value"]
    assert_tables_close(ours.select(same), theirs.select(same))
    with pytest.raises(fastols.DataError, match="different effects"):
        fastols.compare(formulas, table)


def test_factors_transforms_and_the_dot_are_as_beside_an_intercept():
    table = panel(nulls=0.02).select(["y", "x", "firm", "worker"])
    ours = fastols.ols("y ~ scale(x) + firm | worker", table)
    theirs = fastols.ols("y ~ factor(worker) + scale(x) + firm", table)
    assert_tables_close(ours.tidy(), theirs.tidy(terms=ours.terms))
    assert fastols.ols("y ~ . | worker + firm", table).terms == ["x"]


@pytest.mark.parametrize("unit", [1e-150, 1.0, 1e200])
@pytest.mark.parametrize("effects", ["worker", "worker + year"])
def test_what_the_effects_explain_is_null_in_any_units(effects, unit):
    table = panel(n=3_000, workers=400)
    worker, x = values(table, "worker"), values(table, "x")
    fixed = np.exp(np.sin(worker)) + ("year" in effects) * np.sqrt(values(table, "year"))
    columns = {"fixed": fixed, "x": x, "faint": fixed + 1e-7 * values(table, "z"), "sum": fixed + x}
    scaled = changed(table, **{name: own * unit for name, own in columns.items()})
    known = with_dummies(table, ["x", "z"], effects.split(" + ")).slopes / unit
    fit = fastols.ols(f"y ~ fixed + x + faint | {effects}", scaled)
    assert fit.glance()["status"].to_pylist() == ["rank_deficient"]
    assert_close(fit.tidy()["estimate"], [np.nan, known[0], known[1] * 1e7], rtol=1e-6)
    tangled = fastols.ols(f"y ~ x + z + sum | {effects}", scaled)
    assert_close(tangled.tidy()["estimate"], [np.nan, known[1] * unit, np.nan])
    assert fit.predict(scaled)["predicted"].null_count == 0
    moved = changed(scaled, fixed=(fixed + 0.01) * unit)
    assert set(fit.predict(moved)["status"].to_pylist()) == {"not_estimable"}


def test_the_last_of_a_full_set_of_dummies_is_its_baseline():
    table = panel()
    dummies = {f"d{k}": (values(table, "year") % 3 == k) * 1.0 for k in range(3)}
    table = changed(table, **dummies, one=np.ones(len(table)))
    found = fastols.ols("y ~ d0 + d1 + d2 + one | worker", table).tidy()["estimate"]
    assert_close(found, [*with_dummies(table, ["d0", "d1"], ["worker"]).slopes, np.nan, np.nan])


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_a_thin_ring_keeps_its_digits_under_a_large_mean(offset):
    """Each worker has two rows in each of two firms. So the rows' differences give the answer."""
    rng, rows = np.random.default_rng(0), np.arange(80_000)
    worker, firm = rows // 4, (rows + 2) % len(rows) // 4
    x, noise = np.round(rng.normal(size=(2, len(rows))) * 2**20) / 2**20
    x += firm % 1_000
    y = 3 * x + worker % 977 + firm + noise
    signs = np.where(rows % 4 < 2, 1.0, -1.0)  # The ring leaves this direction too.
    swept = [np.append(np.diff(v)[::2], v @ signs * np.sqrt(2 / len(rows))) for v in (x, y)]
    slope = swept[0] @ swept[1] / (swept[0] @ swept[0])
    data = {"x": x + offset, "y": y + offset, "worker": worker, "firm": firm}
    fit = fastols.ols("y ~ x | worker + firm", data)
    assert_close(fit.tidy()["estimate"], [slope], rtol=1e-10)
    assert_close(fit.glance()["rss"], [np.sum((swept[1] - slope * swept[0]) ** 2) / 2], 1e-10)
    assert fit.glance()["df_absorbed"].to_pylist() == [39_999]


def test_a_large_mean_costs_one_effect_nothing():
    table = panel()
    exact = {name: np.round(values(table, name) * 2**16) / 2**16 for name in "xzy"}
    near, far = (
        fastols.ols("y ~ x + z | worker", changed(table, **{k: v + mean for k, v in exact.items()}))
        for mean in (0, 1e9)
    )
    assert_tables_close(far.tidy(), near.tidy(), 1e-11)
    assert_tables_close(far.augment("resid"), near.augment("resid"), 1e-11, 1e-13)


def test_what_does_not_converge_gets_its_status_and_no_numbers(monkeypatch):
    monkeypatch.setattr(equations, "STAGES", (equations.Stage(0, 4),))
    table, rows = panel(n=2_000), np.arange(2_000)
    ring = rows < 1_000
    table = changed(table, g=ring, a=rows // 4, b=np.where(ring, rows % 251, rows % 2))
    with pytest.warns(fastols.FitWarning, match="1 not_converged"):
        fit = fastols.ols("y ~ x | a + b", table, by="g", vcov="HC1")
    assert fit.glance()["status"].to_pylist() == ["ok", "not_converged"]
    failed = fit.filter(status="not_converged")
    numbers = {**failed.tidy().to_pylist()[0], **failed.glance().to_pylist()[0]}
    known = {name for name, value in numbers.items() if value is not None}
    assert known == {"g", "term", "status", "nobs", "n_dropped"}
    assert len(failed.effects()) == 0
    assert failed.augment()["resid"].null_count == 1_000


@pytest.mark.parametrize("seed", range(6))
def test_extreme_weights_give_eight_digits_or_none(seed):
    """Some rows are all but exact. The slope tends to a limit as their weight grows."""
    rng, rows = np.random.default_rng(seed), np.arange(70)
    data = dict(zip("xy", rng.normal(size=(2, 70)), strict=True), a=rows // 5, b=rows % 13)
    heavy = rng.permutation(70) <= 2 * seed
    for weight in (1e6, 1e10, 1e13, 1e16, 1e20):
        data["w"] = np.where(heavy, weight, 1.0)
        (found,) = fastols.ols("y ~ x | a + b", data, weights="w").tidy().to_pylist()
        if found["status"] != "not_converged" or weight <= 1e10:
            dummies = fastols.ols("y ~ x + factor(a) + factor(b)", data, weights="w")
            assert_close(dummies.coef()["x"], [found["estimate"]])


def test_ctrl_c_stops_a_long_solve(monkeypatch):
    def fit(n):
        rows = np.arange(n)
        data = {"y": np.sin(rows**2), "x": np.cos(rows**2), "a": rows // 2, "b": (rows + 1) // 2}
        fastols.ols("y ~ x | a + b", data)

    fit(100)
    monkeypatch.setattr(equations, "STAGES", (equations.Stage(0, 10**9),))  # A step for each link.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    (timer := threading.Timer(0.5, _thread.interrupt_main)).start()
    began = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(400_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - began < 5


@pytest.mark.parametrize("vcov", ["HC1", "cluster:worker", "cluster:firm,year"])
@pytest.mark.parametrize("effects", ["worker", "worker + firm"])
def test_the_refined_route_gives_the_same_answers(effects, vcov, monkeypatch):
    """Nine columns also take two vectors for each level."""
    table, formula = panel(n=900, groups=2, nulls=0.02), f"y ~ poly(x, 4) * z | {effects}"
    direct = fastols.ols(formula, table, by="g", weights="w", vcov=vcov)
    monkeypatch.setattr(THRESHOLDS, "max_cancellation", 0.0)
    refined = fastols.ols(formula, table, by="g", weights="w", vcov=vcov)
    assert refined.tidy() != direct.tidy()
    for method in ("tidy", "glance", "effects", "augment"):
        assert_tables_close(getattr(refined, method)(), getattr(direct, method)(), 1e-8, 1e-8)


@pytest.mark.parametrize("vcov", ["classical", "HC1", "cluster:firm", "cluster:worker"])
@pytest.mark.parametrize("effects", ["worker", "worker + year"])
def test_odd_groups_get_statuses_and_spoil_no_other(effects, vcov):
    table, rows = panel(), np.arange(300)
    group = np.searchsorted([1, 5, 40, 80, 160], rows, "right")
    x, worker = values(table, "x"), values(table, "worker")
    y = np.where(group == 4, 2 * x + np.sqrt(worker), table["y"])
    y[1:5], x[7] = np.nan, np.inf
    table = changed(table, g=group, x=x, y=y, w=np.where(rows == 50, -1.0, 1.0))
    formula, options = f"y ~ x + z | {effects}", {"by": "g", "weights": "w", "vcov": vcov}
    fit = fastols.ols(formula, table, **options)
    assert fit.glance()["status"].to_pylist() == [
        *("saturated", "too_few_rows", "invalid_values", "invalid_values", "perfect_fit", "ok")
    ]
    assert_tables_close(fit.filter(g=5).tidy(), fastols.ols(formula, table[160:], **options).tidy())
    assert_close(fit.augment()["fitted"][:2], [y[0], np.nan])
    few = fastols.ols(formula, table, min_obs=2, **options)
    assert few.glance()["status"][0].as_py() == "too_few_rows"
    for nothing in (fastols.ols(formula, table[:0], **options), fit.filter(g=99)):
        assert len(nothing.tidy()) == len(nothing.effects()) == len(nothing.augment()) == 0
        assert nothing.predict(table)["predicted"].null_count == len(table)


@pytest.mark.parametrize("effects", ["worker", "worker + firm + year"])
def test_results_are_the_same_on_any_threads(effects, small_blocks, monkeypatch):
    monkeypatch.setattr(equations, "_ROWS_A_PIECE", 64)
    table = panel(n=5_000, workers=900, nulls=0.01)
    one, three = (
        fastols.ols(f"y ~ x + z | {effects}", table, vcov="cluster:firm", threads=threads)
        for threads in (1, 3)
    )
    for method in ("tidy", "glance", "effects", "augment"):
        assert getattr(one, method)() == getattr(three, method)()


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_the_anova_of_effects_alone_has_only_residuals(kind):
    table = {"y": [1.0, 3, 4, 6, 8], "firm": list("aabbb")}
    (row,) = fastols.ols("y ~ 1 | firm", table).anova(kind).to_pylist()
    assert (row["term"], row["df"], row["sum_sq"]) == ("Residuals", 3, pytest.approx(2 + 8))
    if kind > 1:
        robust = fastols.ols("y ~ 1 | firm", table, vcov="HC1").anova(kind)
        assert robust["term"].to_pylist() == ["Residuals"]
