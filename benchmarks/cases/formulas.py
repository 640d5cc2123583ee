"""The cases that time formula functions."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.interpolate import CubicSpline

from benchmarks.cases.case import Case, report
from benchmarks.rivals.frames import COEFFICIENTS
from benchmarks.timing import Job, loop_scale
from benchmarks.workloads import Workload

SPLINE_DF = 5
_SAMPLED_GROUPS = 20


def spline_report(w: Workload, data: Any) -> Any:
    return report(replace(w, formula=f"y ~ ns(x1, df={SPLINE_DF})"), data)


def plain_report(w: Workload) -> Job:
    """Our own report on as many plain columns as the spline has."""
    return Job("fastols, plain columns", lambda: report(w, w.table))


def scipy_splines(w: Workload) -> Job:
    """A loop over some groups. Its basis is another, so only the intercepts can be compared."""
    g, x, y = (w.table[name].to_numpy() for name in ("g", "x1", "y"))
    keys, starts = np.unique(g, return_index=True)
    edges = np.append(starts, len(g))[: _SAMPLED_GROUPS + 1]

    def run() -> list[float]:
        intercepts = []
        for rows in map(slice, edges[:-1], edges[1:]):
            knots = np.quantile(x[rows], np.linspace(0, 1, SPLINE_DF + 1))
            basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(x[rows])
            intercepts.append(np.linalg.lstsq(basis, y[rows])[0][0])  # The fit at the first knot.
        return intercepts

    def answer(intercepts: list[float]) -> pl.DataFrame:
        own = {"g": keys[: len(intercepts)], "term": "Intercept", "estimate": intercepts}
        return pl.DataFrame(own)

    scale = loop_scale(len(keys) / (len(edges) - 1))
    return Job("SciPy", run, answer, scale=scale, note=COEFFICIENTS)


CASES = [
    # A quarter as fast as the plain columns is four times their time.
    Case("report-splines", "splines", spline_report, (plain_report, scipy_splines), 0.25),
    Case("report-splines-tiny", "tiny", spline_report, (scipy_splines,)),
]
