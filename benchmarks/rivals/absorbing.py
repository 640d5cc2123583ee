"""Tools that absorb effects: fereg and fixest, with clustered errors; and NumPy."""

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.rivals import r
from benchmarks.rivals.arrays import SORTED
from benchmarks.timing import CORES, Job, loop_scale
from benchmarks.workloads import Workload

SAMPLE_GROUPS = 100
# Both stop iterating sooner than fastols does, and count a few parameters otherwise.
RTOL = 1e-5

# Says each group's slopes and errors, clustered by worker.
SCRIPT = """
names <- given[-(1:3)]
data <- setNames(as.data.frame(read(as.integer(given[2]), length(names))), names)
for (name in intersect(names, c("worker", "firm", "year"))) data[[name]] <- as.integer(data[[name]])
parts <- if (is.null(data$g)) list(data) else split(data, data$g)
fit <- function(part) fixest::feols(
  as.formula(given[1]), part, cluster = ~worker, nthreads = as.integer(given[3]), notes = FALSE
)$coeftable[, 1:2]
invisible(fixest::feols(y ~ x1 | worker, head(data, 1000), notes = FALSE))
say(system.time(tables <- lapply(parts, fit))[["elapsed"]], t(do.call(rbind, tables)))
"""


def _sample(w: Workload) -> tuple[pd.DataFrame, int, float | None]:
    """The rows, the threads and the scale: a loop runs on one thread, and is credited with all."""
    frame = w.table.to_pandas()
    if not w.by:
        return frame, CORES, None
    return frame[frame["g"] < SAMPLE_GROUPS], 1, loop_scale(max(w.groups / SAMPLE_GROUPS, 1))


def _slopes(w: Workload, values: np.ndarray) -> pl.DataFrame:
    """From the estimate and error of each group's slopes in turn."""
    groups = np.arange(len(values)) // len(w.xs)
    keys = {"term": np.resize(w.xs, len(values)), **({"g": groups} if w.by else {})}
    return pl.DataFrame({**keys, "estimate": values[:, 0], "std_error": values[:, 1]})


def fereg_report(w: Workload, clusters: str = "worker") -> Job:
    import fereg

    frame, threads, scale = _sample(w)
    parts = [part for _, part in frame.groupby("g")] if w.by else [frame]

    def fit(part):
        return fereg.feols(w.formula, part, vcov={"CRV1": clusters}, nthreads=threads, lean=True)

    def answer(tables):
        return _slopes(w, np.vstack([table.loc[w.xs].to_numpy()[:, :2] for table in tables]))

    return Job("fereg", lambda: [fit(part).tidy() for part in parts], answer, RTOL, scale)


def fereg_effects(w: Workload) -> Job:
    import fereg

    frame = w.table.to_pandas()
    return Job("fereg", lambda: fereg.feols(w.formula, frame).fixef())


def fixest_report(w: Workload, cap: float | None = None) -> Job:
    """With a `cap` it is not expected to finish, so there is no answer to check."""
    frame, threads, scale = _sample(w)
    given = [w.formula, len(frame), threads, *frame.columns]
    answer = None if cap else lambda values: _slopes(w, values.reshape(-1, 2))
    return r.job(
        "fixest", SCRIPT, given, [frame.to_numpy(float).T], answer, rtol=RTOL, scale=scale, cap=cap
    )


def numpy_neutralise(w: Workload) -> Job:
    """The normal equations of each date, with its dummies. It is told where the dates start."""
    names, dates = w.names("signal"), w.groups
    size, industry, weight = (w.table[name].to_numpy() for name in ("size", "industry", "w"))
    columns, dummies = [w.table[name].to_numpy() for name in names], np.eye(industry.max() + 1)

    def run():
        resid = np.array(columns)
        for rows in (slice(*ends) for ends in bounds):
            x = np.column_stack([size[rows], dummies[industry[rows]]])
            weighted = x * weight[rows, None]
            slopes = np.linalg.solve(weighted.T @ x, (resid[:, rows] @ weighted).T)
            resid[:, rows] -= slopes.T @ x.T
        return resid

    def answer(resid):
        found = {f"resid_{name}": values for name, values in zip(names, resid, strict=True)}
        return pl.DataFrame(found).with_row_index("row")

    bounds = (np.arange(dates)[:, None] + [0, 1]) * (len(w.table) // dates)
    return Job("NumPy", run, answer, note=SORTED)
