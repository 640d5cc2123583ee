"""The cases of pooling and of moderated tests."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import fastols
from benchmarks.cases.case import Case, report
from benchmarks.rivals.pooling import SPREAD, limma, lmer, numpy_known
from benchmarks.timing import Job
from benchmarks.workloads import SEED, Workload, additive, numbered


def varying(groups: int, rows: int, responses: int = 1) -> Workload:
    """Each group has its own intercept and slope, for each response."""
    rng = np.random.default_rng(SEED)
    x, g = rng.standard_normal(groups * rows), np.arange(groups).repeat(rows)
    intercept, slope = rng.normal(1, SPREAD, (2, responses, groups)).repeat(rows, axis=2)
    y = intercept + slope * x + rng.standard_normal(slope.shape)
    ys, left = (numbered("y", y), 'each("y*")') if responses > 1 else ({"y": y[0]}, "y")
    shape = f"{groups:,} × {rows:,} × 1" + f", {responses:,} responses" * (responses > 1)
    return Workload(pa.table({"g": g, "x1": x, **ys}), shape, ["x1"], f"{left} ~ x1")


def in_pools(base: Workload, size: int) -> Workload:
    table = base.table.append_column("h", pa.array(base.table["g"].to_numpy() // size))
    return replace(base, table=table, shape=f"{base.shape}, in pools of {size}")


def genes(rows: int, predictors: int, count: int) -> Workload:
    """Responses whose variances differ. `as_matrix` gives them to fastols as one array."""
    rng = np.random.default_rng(SEED)
    x = rng.standard_normal((predictors, rows))
    y = rng.normal(0, 0.1, (count, predictors)) @ x
    y += rng.lognormal(0, 0.3, (count, 1)) * rng.standard_normal(y.shape)
    xs = numbered("x", x)
    shape = f"{rows:,} × {predictors}, {count:,} responses in a 2-D array"
    return Workload(pa.table({**xs, **numbered("y", y)}), shape, list(xs), additive("Y", list(xs)))


def as_matrix(table: pa.Table) -> dict[str, np.ndarray]:
    columns = {name: table[name].to_numpy() for name in table.column_names}
    responses = [columns.pop(name) for name in table.column_names if name.startswith("y")]
    return {"Y": np.column_stack(responses), **columns}


def shrink(w: Workload, data: Any) -> Any:
    fit = fastols.ols(w.formula, data, by=w.by).shrink(within=w.by[1:])
    tidy, _ = fit.tidy(), fit.pools()
    return tidy


def moderated(w: Workload, data: Any) -> Any:
    return fastols.ols(w.formula, data, vcov="moderated").tidy()


def own_report(w: Workload) -> Job:
    return Job("fastols, not pooled", partial(report, w, w.table))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "varying": partial(varying, 20_000, 20),
    "varying_million": partial(varying, 1_000_000, 8),
    "varying_pools": lambda: in_pools(varying(400_000, 8), 4),
    "varying_responses": partial(varying, 200, 20, 1_000),
    "genes": partial(genes, 200, 5, 20_000),
}

CASES = [
    Case("shrink", "varying", shrink, (lmer,), 100),
    # At most ten times the time of the report.
    Case("shrink-million", "varying_million", shrink, (own_report, numpy_known), 0.1),
    Case("moderated", "genes", moderated, (limma,), 3, convert=as_matrix),
    Case("shrink-small-pools", "varying_pools", shrink, (own_report, numpy_known)),
    Case("shrink-responses", "varying_responses", shrink, (partial(lmer, rtol=0.1), own_report)),
]
