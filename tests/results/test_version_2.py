"""The files of format version 2 in ``saved/`` open whole, and go on working."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import fastols
from fastols import DataError
from tests.saved.make_version_2 import FOLDER, FORMULA, RECIPES, path_of, rows, table
from tests.support import ROOT, assert_close, assert_tables_close, values

NEW = table(150, 210)
OWN_TABLES = {"absorbed": "effects", "pooled": "pools", "lasso": "path", "lasso_cv": "path"}
CANNOT_GROW = {
    "robust": "robust",
    "absorbed": "absorbed|robust",
    "pooled": "pooled",
    "lasso_cv": "cross-validated",
    "splines": "further rows",
}


def saved(name):
    return fastols.load(path_of(name))


def footer_of(name):
    return json.loads(pq.read_metadata(path_of(name)).metadata[b"fastols"])


def assert_same_answers(fit, expected, name):
    """Pooling stops within a tolerance, so its digits are fewer."""
    close = (1e-5, 1e-7) if name == "pooled" else (1e-8, 1e-10)
    penalised = name.startswith("lasso")
    for method in filter(None, ["tidy", "glance", not penalised and "cov", OWN_TABLES.get(name)]):
        assert_tables_close(getattr(fit, method)(), getattr(expected, method)(), *close)
    predictions = [one.predict(NEW, None if penalised else "confidence") for one in (fit, expected)]
    assert_tables_close(*predictions, *close)
    assert predictions[0]["predicted"].null_count == 0


def test_every_file_has_a_recipe_and_is_of_version_2():
    assert set(FOLDER.glob("v2_*")) == set(map(path_of, RECIPES))
    assert {footer_of(name)["version"] for name in RECIPES} == {2}


@pytest.mark.parametrize("name", RECIPES)
def test_a_file_answers_as_a_fresh_fit_does(name, tmp_path):
    fit, fresh = saved(name), RECIPES[name]()
    assert_same_answers(fit, fresh, name)
    fit.save(tmp_path / "again.parquet")
    assert_same_answers(fastols.load(tmp_path / "again.parquet"), fresh, name)


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in CANNOT_GROW])
def test_a_file_takes_new_rows_as_a_fresh_fit_does(name):
    grown = saved(name).with_rows(NEW)
    assert_same_answers(grown, RECIPES[name]().with_rows(NEW), name)
    assert values(grown.glance(), "nobs").sum() > values(saved(name).glance(), "nobs").sum()


@pytest.mark.parametrize("name", CANNOT_GROW)
def test_the_others_say_why_they_take_no_rows(name):
    with pytest.raises(DataError, match=CANNOT_GROW[name]):
        saved(name).with_rows(NEW)


@pytest.mark.parametrize(
    ("name", "stop", "twin"),
    [
        (
            "plain",
            210,
            lambda own: smf.wls(FORMULA, own, own.x > 1.05, weights=own.w[own.x > 1.05]).fit(),
        ),
        ("merged", 210, lambda own: smf.ols(FORMULA, own).fit()),
        ("robust", 150, lambda own: smf.ols(FORMULA, own).fit(cov_type="HC3")),
    ],
)
def test_a_file_agrees_with_statsmodels(name, stop, twin):
    fit = saved(name).with_rows(NEW) if stop > 150 else saved(name)
    for g, own in rows(0, stop).groupby("g"):
        tidy, expected = fit.filter(g=g).tidy(), twin(own)
        assert_close(tidy["estimate"], expected.params[tidy["term"].to_pylist()])
        assert_close(tidy["std_error"], expected.bse[tidy["term"].to_pylist()])


def test_absorbed_effects_predict_as_dummies_do():
    expected = smf.ols("y ~ x + z + C(firm) + C(year)", rows()).fit().predict(rows(150, 210))
    assert_close(saved("absorbed").predict(NEW)["predicted"], expected)


def test_a_decayed_file_fades_further():
    fit, frame = saved("decayed").with_rows(NEW, decay=0.8), rows(0, 210)
    frame["d"] = np.repeat([0.4, 0.8, 1.0], [75, 75, 60])
    for g, own in frame.dropna().groupby("g"):
        twin, tidy = smf.wls(FORMULA, own, weights=own.d).fit(), fit.filter(g=g).tidy()
        x, d = twin.model.exog, own.d.to_numpy()
        inverse, squared = twin.normalized_cov_params, x.T @ (x * d[:, None] ** 2)
        variance = twin.ssr / (d.sum() - np.trace(inverse @ squared))
        errors = np.sqrt(variance * np.diag(inverse @ squared @ inverse.to_numpy()))
        order = twin.params.index.get_indexer(tidy["term"].to_pylist())
        assert_close(tidy["estimate"], twin.params.iloc[order])
        assert_close(tidy["std_error"], errors[order])


def test_a_file_knows_its_batches():
    fit = saved("merged")
    assert fit.with_rows(table(50, 100), batch="monday").glance() == fit.glance()
    with pytest.raises(DataError, match="other rows as the batch 'tuesday'"):
        fit.with_rows(NEW, batch="tuesday")
    for name, held in (("merged", table(0, 50)), ("plain", table()), ("label_keys", table())):
        with pytest.raises(DataError, match="already in the fit"):
            saved(name).with_rows(held)


def test_label_keys_come_back_in_their_own_types():
    glance, given = saved("label_keys").glance(), table()
    for name in ("month", "owner"):
        assert glance[name].type == given[name].type
        assert set(glance[name].to_pylist()) == set(given[name].to_pylist())


@pytest.mark.parametrize("name", RECIPES)
def test_the_format_page_names_all_that_a_file_holds(name):
    page, footer = (ROOT / "docs" / "format.md").read_text("utf-8"), footer_of(name)
    named = set(re.findall(r"`([^`\n]+)`", page))
    columns = [one for one in pq.read_schema(path_of(name)).names if not one.startswith("key_")]
    columns = [re.sub(r"^(counts|statistics|by_coefficient)\..*", r"\1.*", one) for one in columns]
    columns = [re.sub(r"^extras\.squared\..*", "extras.squared.*", one) for one in columns]
    formula, methods = footer["formulas"][0], (footer["estimator"], footer["covariance"])
    fields = [*footer, *footer["designs"][0], *formula, *formula["shared"]]
    options = [one for method in methods for one in (method["kind"], *method)]
    assert {*columns, *fields, *options} <= named
