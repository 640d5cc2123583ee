"""Coefficients under exponential forgetting, against polars-ols' recursive least squares."""

import polars as pl

import fastols
from benchmarks.cases.case import Case
from benchmarks.rivals.frames import COEFFICIENTS
from benchmarks.timing import Job
from benchmarks.workloads import Workload

HALFLIFE = 20


def decayed(w: Workload, data: object) -> object:
    return fastols.rolling(w.formula, data, by=w.by, halflife=HALFLIFE).coef()


def ols_recursive(w: Workload) -> Job:
    """It starts from a prior, so answers are compared once that has faded for 20 half-lives."""
    import polars_ols  # noqa: F401  (registers the least_squares namespace)

    frame = pl.from_arrow(w.table)
    fit = pl.col("y").least_squares.rls(
        *w.xs, half_life=HALFLIFE, add_intercept=True, mode="coefficients"
    )

    def answer(result):
        settled = frame.select(pl.int_range(pl.len()).over(w.by) >= 20 * HALFLIFE).to_series()
        return result.select(b_x1=pl.col("fit").struct["x1"]).with_row_index("row").filter(settled)

    return Job(
        "polars-ols", lambda: frame.select(fit=fit.over(w.by)), answer, rtol=1e-6, note=COEFFICIENTS
    )


CASES = [Case("decay", "rolling", decayed, (ols_recursive,), 10)]
