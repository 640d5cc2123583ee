"""Cases for the questions that are asked of a fit: means, contrasts, scores and predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

import fastols
from benchmarks.cases.case import Case
from benchmarks.timing import Job
from benchmarks.workloads import SEED, Workload, additive


def with_factor(base: Workload) -> Workload:
    """Adds `f`, of three levels."""
    codes = np.random.default_rng(SEED + 1).integers(3, size=len(base.table))
    table = base.table.append_column("f", pa.array(["a", "b", "c"]).take(codes))
    shape = f"{base.shape}, 3 levels"
    return replace(base, table=table, formula=f"{base.formula} + f", shape=shape)


def ask(method: str) -> Callable:
    return lambda w, data: getattr(fastols.ols(w.formula, data, by=w.by), method)("f")


def score(w: Workload, data: Any) -> Any:
    return fastols.ols(w.formula, data, by=w.by).score(data)


def best(w: Workload, data: Any) -> Any:
    formulas = [additive("y", w.xs[:count]) for count in (1, 2, len(w.xs))]
    return fastols.ols(formulas, data, by=w.by).best().glance()


def with_fit(table: pa.Table) -> tuple[fastols.Fit, pa.Table]:
    """The models and their rows, so that the fit is not timed."""
    return fastols.ols("y ~ .", table, by="g"), table


def predict(_: Workload, data: tuple[fastols.Fit, pa.Table]) -> Any:
    fit, table = data
    return fit.predict(table, columns="predicted")


def polars_join(w: Workload) -> Job:
    """Joins each row to its group's coefficients, and multiplies."""
    slopes = pl.from_arrow(with_fit(w.table)[0].coef(prefix="b_")).drop("status").lazy()
    predicted = sum((pl.col(x) * pl.col(f"b_{x}") for x in w.xs), pl.col("b_Intercept"))
    joined = pl.from_arrow(w.table).lazy().join(slopes, on="g", how="left", maintain_order="left")
    query = joined.select("g", predicted=predicted)
    return Job("Polars", query.collect, lambda frame: frame.with_row_index("row"))


METHODS = [
    ("means", ask("means"), {"extend": with_factor}),
    ("contrasts", ask("contrasts"), {"extend": with_factor}),
    ("score", score, {}),
    ("best", best, {}),
]

CASES = [
    Case("predicted-shuffled", "shuffled", predict, (polars_join,), 3, convert=with_fit),
    *(
        Case(f"{method}-{name}", name, call, **options)
        for method, call, options in METHODS
        for name in ("tiny", "typical", "shuffled")
    ),
]
