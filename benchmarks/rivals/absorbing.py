"""Tools that absorb effects: fereg and fixest, with errors clustered by worker; and NumPy."""

import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.rivals.arrays import CORES
from benchmarks.timing import Job
from benchmarks.workloads import Workload

SAMPLE_GROUPS = 100
# Both stop iterating sooner than fastols does, and count a few parameters otherwise.
RTOL = 1e-5

# Reads the columns from standard input. Prints the seconds, then each group's slopes and errors.
SCRIPT = """
given <- commandArgs(TRUE); rows <- as.integer(given[2]); names <- given[-(1:3)]
input <- file("stdin", "rb")
data <- as.data.frame(sapply(names, function(name) readBin(input, "double", rows), simplify = FALSE))
for (name in intersect(names, c("worker", "firm", "year"))) data[[name]] <- as.integer(data[[name]])
parts <- if (is.null(data$g)) list(data) else split(data, data$g)
fit <- function(part) fixest::feols(
  as.formula(given[1]), part, cluster = ~worker, nthreads = as.integer(given[3]), notes = FALSE
)$coeftable[, 1:2]
invisible(fixest::feols(y ~ x1 | worker, head(data, 1000), notes = FALSE))
seconds <- system.time(tables <- lapply(parts, fit))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, t(do.call(rbind, tables)))))
"""


def _sample(w: Workload) -> tuple[pd.DataFrame, int, float]:
    """The rows, the threads and the scale: a loop runs on one thread, and is credited with all."""
    frame = w.table.to_pandas()
    if not w.by:
        return frame, CORES, 1.0
    return (
        frame[frame["g"] < SAMPLE_GROUPS],
        1,
        max(frame["g"].nunique() / SAMPLE_GROUPS, 1) / CORES,
    )


def _slopes(w: Workload, values: np.ndarray) -> pl.DataFrame:
    """From the estimate and error of each group's slopes in turn."""
    groups = np.arange(len(values)) // len(w.xs)
    keys = {"term": np.resize(w.xs, len(values)), **({"g": groups} if w.by else {})}
    return pl.DataFrame({**keys, "estimate": values[:, 0], "std_error": values[:, 1]})


def fereg_report(w: Workload) -> Job:
    fereg = pytest.importorskip("fereg")
    frame, threads, scale = _sample(w)
    parts = [part for _, part in frame.groupby("g")] if w.by else [frame]

    def fit(part):
        return fereg.feols(w.formula, part, vcov={"CRV1": "worker"}, nthreads=threads, lean=True)

    def answer(tables):
        return _slopes(w, np.vstack([table.to_numpy()[:, :2] for table in tables]))

    return Job("fereg", lambda: [fit(part).tidy() for part in parts], answer, RTOL, scale)


def fereg_effects(w: Workload) -> Job:
    fereg = pytest.importorskip("fereg")
    frame = w.table.to_pandas()
    return Job("fereg", lambda: fereg.feols(w.formula, frame).fixef())


@cache
def fixest_version() -> str | None:
    if not shutil.which("Rscript"):
        return None
    command = ["Rscript", "-e", 'cat(format(packageVersion("fixest")))']
    return subprocess.run(command, capture_output=True, text=True).stdout or None


def fixest_report(w: Workload, checked: bool = True) -> Job:
    """R times its own call, so start-up and I/O are free."""
    if not fixest_version():
        pytest.skip("needs Rscript and the R package fixest")
    frame, threads, scale = _sample(w)
    command = ["Rscript", "-e", SCRIPT, w.formula, str(len(frame)), str(threads), *frame.columns]
    data = frame.to_numpy(float).tobytes("F")

    def run():
        output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return np.array(output.split(), float)

    def answer(output):
        return _slopes(w, output[1:].reshape(-1, 2))

    return Job("fixest", run, answer if checked else None, RTOL, scale, lambda out: float(out[0]))


def numpy_neutralise(w: Workload) -> Job:
    """The normal equations of each date, with its dummies. It is told where the dates start."""
    names, dates = w.names("signal"), len(w.table["g"].unique())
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
    return Job("NumPy", run, answer)
