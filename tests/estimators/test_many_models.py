"""each(…), lists of formulas, ``compare`` and ``select_terms``: each equals its separate fit."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from tests.problems import FORMULAS, tables
from tests.support import assert_close, assert_tables_close, values

weightings = st.sampled_from([None, "w"])


def assert_same_models(narrowed, key, separate, methods=("tidy", "glance")):
    for method in methods:
        actual, expected = getattr(narrowed, method)().drop(key), getattr(separate, method)()
        if "term" in expected.column_names:
            actual, expected = actual.drop("term"), expected.drop("term")
        assert_tables_close(actual, expected, rtol=1e-7, atol=1e-8)


@given(
    tables(),
    weightings,
    st.sampled_from(["{} ~ u", "{} ~ 0 + u", "{} ~ poly(u, 2)"]),
    st.sampled_from(["classical", "HC1"]),
)
def test_each_response(table, weights, template, vcov):
    responses, options = ["y", "exp(z)", "x"], {"by": "g", "weights": weights, "vcov": vcov}
    fit = fastols.ols(template.format(f"each({', '.join(responses)})"), table, **options)
    augmented, predicted = fit.augment(), fit.predict(table)
    for response in responses:
        separate = fastols.ols(template.format(response), table, **options)
        assert_same_models(fit.filter(response=response), "response", separate)
        assert_close(augmented[f"resid_{response}"], values(separate.augment(), "resid"), atol=1e-9)
        assert_close(
            predicted[f"se_fit_{response}"], values(separate.predict(table), "se_fit"), atol=1e-9
        )


@given(
    tables(),
    weightings,
    st.sampled_from(["y ~ {} + u", "y ~ u * {}", "y ~ factor(f, levels=['a', 'b', 'c']) + {}"]),
)
def test_each_predictor(table, weights, template):
    fit = fastols.ols(template.format("each(z, x)"), table, by="g", weights=weights)
    assert fit.glance()["predictor"].to_pylist()[:2] == ["z", "x"]
    for predictor in "xz":
        separate, narrowed = (
            fastols.ols(template.format(predictor), table, by="g", weights=weights),
            fit.filter(predictor=predictor),
        )
        assert_same_models(narrowed, "predictor", separate, ("tidy", "glance", "anova", "diagnose"))
        assert_tables_close(narrowed.predict(table), separate.predict(table), 1e-7, 1e-8)


@given(
    tables(),
    weightings,
    st.lists(st.sampled_from([*FORMULAS, "x ~ u"]), min_size=2, max_size=4, unique=True),
)
def test_a_list_of_formulas(table, weights, formulas):
    fit = fastols.ols(formulas, table, by="g", weights=weights)
    assert fit.coef()["formula"].to_pylist()[: len(formulas)] == formulas
    assert fit.coef().column_names[-1] == "status"
    for formula in formulas:
        separate = fastols.ols(formula, table, by="g", weights=weights)
        assert_same_models(fit.filter(formula=formula), "formula", separate)
        assert_tables_close(fit.filter(formula=formula).augment(), separate.augment(), 1e-7, 1e-8)
    with pytest.raises(fastols.DataError, match=r"filter\(formula="):
        fit.augment()


def test_hundreds_of_responses_in_groups():
    rng = np.random.default_rng(0)
    X, Y, g = rng.normal(size=(700, 5)), rng.normal(size=(700, 300)), rng.integers(0, 2, 700)
    Y[rng.integers(0, 700, 90), rng.integers(0, 300, 90)] = np.nan
    Y[:, 200] = X[:, 0] + 1e-5 * Y[:, 200]
    data = {"X": X, "g": g} | {f"gene_{k}": Y[:, k] for k in range(300)}
    estimates = values(fastols.ols('each("gene_*") ~ X', data, by="g").tidy(), "estimate").reshape(
        2, 300, 6
    )
    for group, k in itertools.product(range(2), range(300)):
        rows = (g == group) & ~np.isnan(Y[:, k])
        assert_close(
            estimates[group, k],
            np.linalg.lstsq(np.c_[np.ones(700), X][rows], Y[rows, k])[0],
            atol=1e-13,
        )


def test_both_sides_and_patterns(gapminder):
    fit = fastols.ols(
        'each(lifeExp, pop) ~ each("*e*") + log(gdpPercap)',
        gapminder.drop("country"),
        by="continent",
    )
    assert fit.glance().select(["response", "predictor"]).to_pylist()[:2] == [
        {"response": name, "predictor": "year"} for name in ("lifeExp", "pop")
    ]
    assert fit.tidy(terms=["each"]).num_rows == 10


def test_compare_finds_nesting_by_span(gapminder):
    formulas = [
        "lifeExp ~ center(year)",
        "lifeExp ~ poly(year, 2)",
        "lifeExp ~ pop",
        "lifeExp ~ factor(year)",
    ]
    table = fastols.compare(formulas, gapminder, by="continent").slice(4, 4)
    rss, aic = values(table, "rss"), values(table, "aic")
    assert table["test_df"].to_pylist() == [None, 1, None, None]
    assert_close(table["test_f_value"][1:2], [(rss[0] - rss[1]) / values(table, "sigma")[3] ** 2])
    assert_close(table["delta_aic"], aic - aic.min())


def test_compare_uses_common_rows_and_one_response(penguins):
    assert fastols.compare(["body_mass_g ~ year", "body_mass_g ~ sex"], penguins)[
        "nobs"
    ].to_pylist() == [333, 333]
    with pytest.raises(fastols.FormulaError, match="same response"):
        fastols.compare(["body_mass_g ~ year", "log(body_mass_g) ~ year"], penguins)


TERMS = ["x", "z", "f", "u", "I(x^2)", "z:f"]
NEEDS = {"I(x^2)": {"x"}, "z:f": {"z", "f"}}
FULL = "y ~ " + " + ".join(TERMS)


def ranked_subsets(rows, criterion, weights, force=(), max_terms=6):
    """Every allowed subset, fitted separately, as (score, rank, size) by formula, best first."""
    found = {}
    for size in range(max_terms + 1):
        for terms in itertools.combinations(TERMS, size):
            if set(force) <= set(terms) and all(
                NEEDS.get(term, set()) <= set(terms) for term in terms
            ):
                formula = "y ~ " + (" + ".join(terms) or "1")
                (fit,) = fastols.ols(formula, rows, weights=weights).glance().to_pylist()
                if fit["df_resid"]:
                    score = (
                        -np.inf
                        if fit["rss"] == 0
                        else fit["sigma"]
                        if criterion == "adj_r_squared"
                        else fit[criterion]
                    )
                    found[formula] = (round(score, 7), fit["df_model"], size)
    return dict(sorted(found.items(), key=lambda item: item[1]))


@given(
    tables(25),
    st.sampled_from(["bic", "aic", "adj_r_squared"]),
    weightings,
    st.sampled_from([(), ("u",), ("z:f",)]),
    st.sampled_from([3, 6]),
)
def test_exhaustive_search_equals_brute_force(table, criterion, weights, force, max_terms):
    options = {"criterion": criterion, "weights": weights, "force": force, "max_terms": max_terms}
    complete = table.drop_null()
    complete = complete.filter(values(complete, "w") > 0)
    if len(set(complete["f"].to_pylist())) < 2:
        return
    fit = fastols.select_terms(FULL, complete, by="g", top=3, **options)
    for key in set(complete["g"].to_pylist()):
        expected = ranked_subsets(complete.filter(values(complete, "g") == key), **options)
        chosen = fit.filter(g=key).glance()["formula"].to_pylist()
        assert [expected.get(formula) for formula in chosen] == (
            list(expected.values())[:3] or [None]
        )
        assert len(set(chosen)) == len(chosen)


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward", "both"])
def test_chosen_models_work_like_any_other(penguins, method):
    rows = penguins.drop_null()
    fit = fastols.select_terms("body_mass_g ~ . - island", rows, by="species", method=method)
    assert "ignore" in fit.summary()
    for glance in fit.glance().to_pylist():
        chosen, separate = (
            one.filter(species=glance["species"])
            for one in (fit, fastols.ols(glance["formula"], rows, by="species"))
        )
        for name in ("tidy", "augment", "anova", "vif", "diagnose", "equation"):
            assert_tables_close(getattr(chosen, name)(), getattr(separate, name)())
        assert_tables_close(chosen.anova(2), separate.anova(2))
        assert_tables_close(
            chosen.predict(penguins.drop("year"), "prediction"),
            separate.predict(penguins, "prediction"),
        )
    assert fit.coef()["year"].null_count == 3


@given(tables(25), st.sampled_from(["forward", "backward", "both"]))
def test_steps_end_where_no_single_change_helps(table, method):
    rows = table.drop_null()
    if len(set(rows["f"].to_pylist())) < 2:
        return
    scores = ranked_subsets(rows, "bic", None)
    chosen = fastols.select_terms(FULL, rows, method=method).glance()["formula"][0].as_py()
    terms = {formula: set(formula[4:].split(" + ")) - {"1"} for formula in scores}
    for formula, other in terms.items():
        added, removed = len(other - terms[chosen]), len(terms[chosen] - other)
        if (added, removed) in {
            "forward": [(1, 0)],
            "backward": [(0, 1)],
            "both": [(1, 0), (0, 1)],
        }[method]:
            assert scores[formula] >= scores[chosen]


def test_ties_go_to_the_smaller_model_and_then_the_earlier_term():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 50))
    data = {"x": x, "copy": 3 * x, "z": z, "y": x + noise / 9, "exact": 2 * z}
    assert fastols.select_terms("y ~ z + x + copy", data).glance()["formula"].to_pylist() == [
        "y ~ x"
    ]
    glance = fastols.select_terms("exact ~ 0 + x + z + y", data).glance()
    assert glance.select(["formula", "status"]).to_pylist() == [
        {"formula": "exact ~ 0 + z", "status": "perfect_fit"}
    ]
    free = fastols.select_terms(
        "I(x^2 + y / 9) ~ z + copy + I(copy^2)", data | {"y": noise}, hierarchy=False
    )
    assert free.tidy()["term"].to_pylist() == ["Intercept", "I(copy^2)"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ X", {}, "at most 40 terms"),
        ("y ~ X[0] * f", {"hierarchy": False}, "hierarchy cannot be off"),
        ("y ~ X[0] + f", {"force": "g"}, "Cannot force 'g'"),
        ("y ~ X[0] * f", {"force": "f:X[0]", "max_terms": 2}, "3 terms must stay"),
        ("y ~ 0 + f + I(X[0] > 0)", {}, r"force=\['f'\]"),
        ("y ~ f", {"top": 10**9}, "top may be at most"),
        ("y ~ f", {"criterion": "cp"}, "criterion must be"),
        ("y ~ each(X)", {}, "without each"),
    ],
)
def test_searches_that_are_refused(formula, options, message):
    data = {
        "X": np.random.default_rng(0).normal(size=(60, 41)),
        "y": np.arange(60),
        "f": pa.array(list("ab") * 30),
    }
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.select_terms(formula, data, **options)


@pytest.mark.parametrize("term", ["scale(x)", "center(x)"])
@pytest.mark.parametrize("vcov", ["classical", "HC1"])
@pytest.mark.parametrize("effects", ["", " | k"])
def test_each_with_own_nulls_a_factor_and_a_learnt_transform_reads_its_rows_again(
    term, vcov, effects
):
    rng, row = np.random.default_rng(0), np.arange(60)
    x, a, b = rng.normal(size=(3, 60))
    table = {"x": x, "a": np.where(row % 7, a, np.nan), "b": b, "f": row % 3, "k": row % 4}
    fit = fastols.ols(f"each(a, b) ~ {term} + C(f){effects}", table, vcov=vcov)
    dummies = [np.eye(3)[row % 3], np.eye(4)[row % 4, 1:] * bool(effects)]
    design = np.column_stack([x, *dummies])
    for name in "ab":
        y, used = table[name], ~np.isnan(table[name])
        expected = y - design @ np.linalg.lstsq(design[used], y[used])[0]
        assert_close(fit.filter(response=name).augment("resid")["resid"], expected)
