"""Agreement with R's stats, car, sandwich, lmtest and leaps, whose answers are in tests/r."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import fastols
from tests.support import ROOT, assert_close, values

R = json.loads((ROOT / "tests/r/answers.json").read_text())
COVARIANCES = {name: name for name in ("HC0", "HC1", "HC2", "HC3")} | {
    "cluster": fastols.Cluster("band"),
    "newey_west": fastols.NeweyWest(3),
    "ordered": fastols.NeweyWest(2, "time"),
}


def matrix(table, names=None):
    return np.column_stack([values(table, name) for name in names or table.column_names])


def as_r_spells(name):
    name = re.sub(r"\[(?:T\.)?([^\]]*)\]", r"\1", name)
    return "(Intercept)" if name == "Intercept" else name


@pytest.fixture(scope="module")
def data(penguins):
    """Penguins as group 1, interleaved with another group that must leave it alone."""
    banded = penguins.append_column("band", pc.floor(pc.multiply(penguins["bill_depth_mm"], 2)))
    both = banded.take(np.column_stack([np.arange(344), np.arange(344) * 7 % 300]).ravel())
    return both.append_column("g", pa.array([1, 0] * 344))


@pytest.fixture(params=R["fits"], ids=lambda answer: answer["formula"])
def answer(request):
    return request.param


def fit_of(answer, data, **options):
    fit = fastols.ols(answer["formula"], data, by="g", weights=answer["weights"], **options)
    return fit.filter(g=1)


def test_coefficients(answer, data):
    fit = fit_of(answer, data)
    tidy = fit.tidy(level=0.9)
    assert list(map(as_r_spells, tidy["term"].to_pylist())) == answer["names"]
    assert_close(matrix(tidy, tidy.column_names[2:8]), answer["tidy"])
    assert_close(matrix(fit.cov().drop(["g", "term"])), answer["cov"])
    names = ["r_squared", "adj_r_squared", "sigma", "f_value", "log_lik", "aic", "bic"]
    assert_close(matrix(fit.glance(), names)[0], answer["glance"])


def test_row_statistics(answer, data):
    names = ["fitted", "resid", "leverage", "std_resid", "student_resid", "cooks_d", "dffits"]
    table = fit_of(answer, data).augment([*names, "dfbetas"]).take(answer["rows"])
    assert_close(matrix(table.drop(["g"])), answer["augment"], atol=1e-13)


def test_predictions(answer, data):
    new = data.take(2 * np.array(answer["rows"])).to_pandas()
    new["flipper_length_mm"] += 3
    predicted = fit_of(answer, data).predict(new, "prediction")
    assert_close(predicted[["predicted", "lower", "upper", "se_fit"]], answer["predict"])


def test_anova_and_vif(answer, data):
    fit = fit_of(answer, data)
    assert_close(matrix(fit.anova().drop(["g", "term"])), answer["anova1"])
    assert_close(matrix(fit.anova(2), ["sum_sq", "df", "f_value", "p_value"]), answer["anova2"])
    assert_close(fit.vif()["vif"], answer["vif"])


def test_wald_and_diagnose(answer, data):
    fit = fit_of(answer, data)
    test = fit.wald_test(*np.atleast_1d(answer["hypothesis"]).tolist())
    assert_close(matrix(test, ["df", "f_value", "p_value"])[0], answer["wald"])
    assert_close(matrix(fit.diagnose().drop(["g", "max_vif", "flags"]))[0], answer["diagnose"])


@pytest.mark.parametrize("kind", COVARIANCES)
def test_robust_errors(answer, data, kind):
    # R breaks ties of the order by position.
    data = (
        data.append_column("time", [data["year"].to_numpy() * 10_000 + np.arange(len(data))])
        if kind == "ordered"
        else data
    )
    fit, expected = fit_of(answer, data, vcov=COVARIANCES[kind]), answer["robust"][kind]
    assert_close(fit.tidy()["std_error"], expected["errors"])
    assert_close(np.diag(matrix(fit.cov().drop(["g", "term"]))), np.square(expected["errors"]))
    assert_close(fit.glance()["f_value"], [expected["f"]])
    test = fit.wald_test(*np.atleast_1d(answer["hypothesis"]).tolist())
    assert_close(test["f_value"], [expected["wald"]])


@pytest.mark.parametrize("coding", R["codings"], ids=lambda coding: coding["formula"])
def test_factor_coding(coding, penguins):
    names = fastols.ols(coding["formula"], penguins).tidy()["term"].to_pylist()
    assert list(map(as_r_spells, names)) == coding["names"]


def terms_of(formula):
    return {frozenset(term.split(":")) for term in formula.split(" ~ ")[-1].split(" + ")}


@pytest.mark.parametrize("criterion", R["leaps"])
def test_best_subsets(criterion, gapminder):
    formula = (
        "lifeExp ~ year + pop + gdpPercap + log(pop) + log(gdpPercap) + sqrt(gdpPercap)"
        " + sqrt(pop) + sin(year)"
    )
    fit = fastols.select_terms(formula, gapminder, by="continent", criterion=criterion, top=3)
    chosen = fit.filter(continent="Africa").glance()["formula"].to_pylist()
    assert list(map(terms_of, chosen)) == [
        terms_of(" + ".join(one)) for one in R["leaps"][criterion]
    ]


@pytest.mark.parametrize("case", R["steps"])
def test_steps(case, penguins):
    method, criterion = case.split()
    formula = (
        "body_mass_g ~ (species + sex + flipper_length_mm)^2 + island + bill_length_mm"
        " + bill_depth_mm + year"
    )
    glance = fastols.select_terms(formula, penguins, method=method, criterion=criterion).glance()
    assert terms_of(glance["formula"][0].as_py()) == terms_of(" + ".join(R["steps"][case]["terms"]))
    assert_close(glance["aic"], [R["steps"][case]["aic"]])


def test_nested_tests(penguins):
    table = fastols.compare(R["nested"]["formulas"], penguins)
    names = ["df_resid", "rss", "test_df", "test_sum_sq", "test_f_value", "test_p_value"]
    assert_close(matrix(table, names), R["nested"]["table"])


@pytest.mark.parametrize("method", R["adjusted"])
def test_adjusted_p_values(method, gapminder):
    tidy = fastols.ols("lifeExp ~ pop", gapminder, by="continent").tidy(adjust=method)
    assert_close(values(tidy, "p_adjusted")[1::2], R["adjusted"][method])
