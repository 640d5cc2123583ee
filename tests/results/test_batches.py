"""The record of batches, and new rows that are invalid."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastols
from fastols import DataError, FitWarning, combine, ols
from tests.support import assert_close

FORMULAS = ["y ~ log(x) + f", ["y ~ x", "y ~ x + z + f"], "each(y, z) ~ x"]


def rows(seed, levels="bd", n=40):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(1, 2, (n, 3)), columns=["x", "z", "y"])
    return frame.assign(g=np.arange(n) % 2, f=rng.choice(list(levels), n))


def nobs(fit):
    return fit.glance().nobs.iloc[0]


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_a_batch_is_known_in_any_order_and_container_after_new_levels(formula, tmp_path):
    first, second = rows(0), rows(1, "abcd")
    ols(formula, first, by="g").with_rows(second).save(tmp_path / "model.parquet")
    fit = fastols.load(tmp_path / "model.parquet")
    for again in (first[::-1], pa.Table.from_pandas(second), first.astype({"g": float})):
        with pytest.raises(DataError, match="already in"):
            fit.with_rows(again)


@pytest.mark.parametrize(
    "change", [{"g": lambda d: 1 - d.g}, {"f": lambda d: d.f[::-1].to_numpy()}]
)
def test_other_keys_or_levels_make_another_batch(change):
    assert nobs(ols("y ~ x + f", rows(0), by="g").with_rows(rows(0).assign(**change))) == 40


def test_a_named_batch_is_safe_to_retry():
    fit = ols("y ~ x", rows(0), by="g").with_rows(rows(1), batch="Monday")
    assert fit.with_rows(rows(1), batch="Monday").tidy().equals(fit.tidy())
    assert nobs(fit.with_rows(rows(1), batch="Tuesday")) == 60
    with pytest.raises(DataError, match="other rows as the batch 'Monday'"):
        fit.with_rows(rows(2), batch="Monday")
    with pytest.raises(DataError, match="already in"):
        fit.with_rows(rows(1))


@pytest.mark.parametrize("by", [None, "g"])
def test_an_empty_batch_may_repeat(by):
    nothing = rows(0)[:0]
    fit = ols("y ~ x", rows(0), by=by)
    assert nobs(fit.with_rows(nothing).with_rows(nothing)) == nobs(fit)


def test_combine_refuses_a_batch_that_two_fits_hold():
    a, b = (ols("y ~ x", rows(seed), by="g") for seed in (0, 1))
    both = a.with_rows(rows(1), "Monday")
    for fits in ([a, a], [both, b], [both, both.filter(g=0)]):
        with pytest.raises(DataError, match="same batch"):
            combine(fits)
    assert combine([both.filter(g=0), both.filter(g=1)]).glance().nobs.tolist() == [40, 40]


def test_combining_does_not_undo_a_filter():
    with pytest.raises(DataError, match="left out"):
        combine([ols("y ~ x", rows(0), by="g").filter(g=0)]).with_rows(rows(1))


@pytest.mark.parametrize("as_reader", [False, True])
@pytest.mark.parametrize("fault", [{"x": 0}, {"x": -1}, {"y": np.inf}, {"z": -1}])
def test_invalid_new_rows_are_dropped_with_a_warning(fault, as_reader):
    formula, new = "y ~ log(x) + factor(f, levels=['b', 'd'])", rows(1)
    new.loc[0, list(fault)] = list(fault.values())
    given = pa.Table.from_pandas(new).to_reader() if as_reader else new
    with pytest.warns(FitWarning, match="n_dropped"):
        fit = ols(formula, rows(0), by="g", weights="z").with_rows(given)
    expected = ols(formula, pd.concat([rows(0), new[1:]]), by="g", weights="z")
    assert_close(fit.tidy().std_error, expected.tidy().std_error)
    assert fit.glance().n_dropped.tolist() == [1, 0]


def test_a_level_that_only_an_invalid_row_has_is_not_added():
    new = rows(1)
    new.loc[0, ["x", "f"]] = 0, "c"
    fit = ols("y ~ log(x) + f", rows(0), by="g").with_rows(new)
    assert fit.terms == ["Intercept", "log(x)", "f[T.d]"]


def test_a_product_that_overflows_destroys_no_model():
    fit, new = ols("y ~ x:z", rows(0), by="g"), rows(1)
    new.loc[0, ["x", "z"]] = 1e200
    with pytest.warns(FitWarning, match="n_dropped"):
        glance = fit.with_rows(new).glance()
    assert glance[["status", "nobs", "n_dropped"]].to_numpy().tolist() == [
        ["ok", 20, 20],
        ["ok", 40, 0],
    ]
