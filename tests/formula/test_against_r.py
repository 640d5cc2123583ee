"""Formula functions by group, with weights and nulls, against R on each group's usable rows."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastols
from tests.support import ROOT, assert_close

R = json.loads((ROOT / "tests/r/formulas.json").read_text())
DATA = pa.table(R["data"])
NEW = pa.table(
    {"g": np.repeat(list("pqr"), 5), **{name: 3 * own for name, own in R["new"].items()}}
)


def assert_agrees(fit, formula):
    for table, names in (
        (fit.tidy(), "estimate std_error"),
        (fit.predict(NEW), "predicted se_fit"),
    ):
        for name in names.split():
            expected = np.array(
                [value for one in R["answers"][formula] for value in one[name]], float
            )
            if name == "se_fit":  # R gives an error even where it has no prediction.
                expected[np.isnan(np.array(table["predicted"].to_pylist(), float))] = np.nan
            assert_close(table[name], expected, atol=1e-11, note=name)


@pytest.mark.parametrize("formula", R["answers"])
def test_a_formula_gives_the_answers_of_r_before_and_after_saving(formula, tmp_path):
    fit = fastols.ols(formula, DATA, by="g", weights="w")
    assert_agrees(fit, formula)
    fit.save(tmp_path / "model.parquet")
    assert_agrees(fastols.load(tmp_path / "model.parquet"), formula)


def test_knots_are_learnt_from_a_file(tmp_path):
    pq.write_table(DATA, tmp_path / "rows.parquet", row_group_size=7)
    formula = "y ~ ns(x, df=5)"
    assert_agrees(fastols.ols(formula, tmp_path / "rows.parquet", by="g", weights="w"), formula)


def test_a_list_of_formulas_gives_the_same_answers():
    fit = fastols.ols(list(R["answers"]), DATA, by="g", weights="w")
    for formula in R["answers"]:
        assert_agrees(fit.filter(formula=formula), formula)
