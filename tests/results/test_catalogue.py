"""Narrowing, adjusting, warning, and the reasons for null predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from statsmodels.stats.multitest import multipletests

import fastols
from fastols import DataError, FitWarning, ols
from tests.support import assert_close


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 5)), columns=["y", "x0", "x1", "x2", "x3"])
    return frame.assign(g=np.arange(60) % 3, h=list("ab") * 30)


def test_a_fit_names_what_it_is_of(frame):
    fit = ols(["y ~ x0", "y ~ h + x0"], frame, by="G")
    assert (fit.formulas, fit.by) == (["y ~ x0", "y ~ h + x0"], ["g"])
    assert fit.terms == ["Intercept", "x0", "h[T.b]"]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_filter_takes_a_table_of_keys(frame, table):
    keys = table({"h": ["a", "b", "b", "c"], "g": [0.0, 2.0, 2.0, 1.5], "r_squared": [0.0] * 4})
    glance = ols("y ~ x0", frame, by=["g", "h"]).filter(keys).glance()
    assert glance[["g", "h"]].to_numpy().tolist() == [[0, "a"], [2, "b"]]
    assert len(fastols.rolling("y ~ x0", frame, by=["g", "h"], window=3).filter(keys)) == 20


def test_filter_takes_rows_of_its_own_tables(frame):
    fit = ols(["y ~ x0", "y ~ each(x1, x2)"], frame, by="g")
    worst = fit.glance().nsmallest(4, "r_squared")
    assert sorted(fit.filter(worst).glance().r_squared) == worst.r_squared.tolist()
    with pytest.raises(DataError, match="no key"):
        fit.filter(frame[["y"]])


def test_rolling_refuses_an_unknown_status(frame):
    with pytest.raises(DataError, match="No status is 'okay'"):
        fastols.rolling("y ~ x0", frame, window=5).filter(status="okay")


def test_choosing_a_formula_leaves_every_row(frame):
    fit = ols(["y ~ x0", "y ~ x1"], frame, by="g", subset="g != 1").filter(formula="y ~ x0")
    assert fit.augment().resid.isna().tolist() == (frame.g == 1).tolist()


def test_keys_do_not_change_with_the_frame():
    data = {"g": np.arange(9), "t": np.arange(9), "y": np.arange(9.0) ** 2}
    fits = ols("y ~ 1", data, by="g"), fastols.rolling("y ~ 1", data, order_by="t", window=2)
    data["g"][:] = data["t"][:] = 0
    for fit in fits:
        assert fit.coef()[0].to_pylist() == list(range(9))


def test_formulas_of_a_list_stand_alone(frame):
    glance = ols(["y ~ x0", "y ~ x1:x2"], frame.assign(x1=1e200, x2=1e200 * frame.x2)).glance()
    assert glance.status.tolist() == ["ok", "invalid_values"]
    formulas = [f"y ~ I(x0 + {k})" for k in range(70)]
    assert len(ols([*formulas, formulas[0]], frame)) == 70


@pytest.mark.parametrize(
    ("method", "theirs"), [("bonferroni",) * 2, ("holm",) * 2, ("BH", "fdr_bh")]
)
@pytest.mark.parametrize(
    ("formulas", "by", "families"),
    [
        ("y ~ x0 + x1 + x2", None, [["Intercept"], ["x0", "x1", "x2"]]),
        ("y ~ x0 + x1", "g", [["Intercept"], ["x0"], ["x1"]]),
        ([f"y ~ x0 + x{k}" for k in (1, 2, 3)], "g", [["Intercept"], ["x0"], ["x1", "x2", "x3"]]),
    ],
)
def test_families_of_tests(frame, formulas, by, families, method, theirs):
    tidy = ols(formulas, frame.assign(y=frame.y + frame.x1), by=by).tidy(adjust=method)
    for family in families:
        own = tidy[tidy.term.isin(family)]
        assert_close(own.p_adjusted, multipletests(own.p_value, method=theirs)[1])


def test_a_null_prediction_says_why(frame):
    rows = frame.assign(x0=frame.x0.abs(), h=np.where(frame.g == 1, "a", frame.h))
    rows.loc[frame.g == 2, "x1"] = 5
    fit = ols("y ~ log(x0) + x1 + h", pd.concat([rows, rows[:1].assign(g=3)]), by="g")
    cases = [
        ({}, "ok"),
        ({"x0": None}, "missing_value"),
        ({"h": None}, "missing_value"),
        ({"x0": -1}, "invalid_values"),
        ({"x1": np.inf}, "invalid_values"),
        ({"h": "new"}, "unknown_level"),
        ({"g": 1, "h": "b"}, "unknown_level"),
        ({"g": 2}, "not_estimable"),
        ({"g": 2, "x1": 5}, "rank_deficient"),
        ({"g": 3}, "too_few_rows"),
        ({"g": 4}, "unknown_group"),
    ]
    found = fit.predict(
        pd.DataFrame([{"g": 0, "x0": 1, "x1": 0, "h": "a"} | one for one, _ in cases])
    )
    assert found.status.tolist() == [status for _, status in cases]
    assert found.predicted.notna().tolist() == found.status.isin(["ok", "rank_deficient"]).tolist()


def test_nothing_to_fit_or_to_predict_with_is_a_warning(frame):
    with pytest.warns(FitWarning, match="no rows"):
        ols("y ~ x0", frame, by="g", subset="g > 9")
    with pytest.warns(FitWarning, match="No row has a model"):
        ols("y ~ x0", frame, by="g").predict(frame.assign(g=9))


def test_max_vif_counts_products_that_hold_no_other_term(frame):
    fit = ols("y ~ I(x0 * (x0 > 0)) + I(z * (z > 0))", frame.assign(z=frame.x0 + frame.x1 / 50))
    assert_close(fit.diagnose().max_vif, [fit.vif().vif.max()])
