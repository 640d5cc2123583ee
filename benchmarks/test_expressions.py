"""The cost of a Polars expression, over that of the plain call on the same frame."""

import polars as pl
import pytest
from polars.testing import assert_series_equal

import fastols
import fastols.polars as fp
from benchmarks.cases import load
from benchmarks.limits import race

LIMIT = 1.2


def residuals(w, frame):
    def plain():
        return fastols.ols(w.formula, frame, by=w.by).augment("resid")["resid"]

    return fp.augment(w.formula, "resid", by=w.by), plain


def rolling(w, frame):
    def plain():
        table = fastols.rolling(w.formula, frame, by=w.by, window=60).coef(prefix="")
        return table.select(terms).to_struct()

    terms = ["Intercept", *w.xs]
    return fp.rolling(w.formula, terms, by=w.by, window=60), plain


@pytest.mark.parametrize(("case", "name"), [(residuals, "typical"), (rolling, "rolling")])
def test_expression(benchmark, case, name):
    workload = load(name)
    frame = pl.from_arrow(workload.table)
    expression, plain = case(workload, frame)
    query = frame.lazy().with_columns(found=expression)
    assert_series_equal(query.collect()["found"], plain(), check_names=False, check_exact=True)
    label = f"`{case.__name__}` as an expression in a lazy Polars query, over the plain call"
    race(benchmark, label, query.collect, plain, LIMIT)
