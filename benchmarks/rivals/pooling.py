"""R's lme4 and limma, and NumPy. R times its own work, so start-up and I/O are free."""

import os
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.rivals.arrays import CORES
from benchmarks.timing import Job
from benchmarks.workloads import Workload

SPREAD = 0.5  # The true standard deviation of each coefficient. That of the noise is 1.

# Reads a matrix from standard input. The script that follows prints the seconds, then its answers.
READ = """
size <- as.integer(commandArgs(TRUE))
input <- file("stdin", "rb")
data <- matrix(readBin(input, "double", size[1] * size[2]), size[1])
say <- function(...) cat(sprintf("%.17g", c(...)))
"""
LMER = """
g <- factor(data[, 1]); x <- data[, 2]
slopes <- function(y) coef(lme4::lmer(y ~ x + (x | g)))$g$x
invisible(lme4::lmer(Reaction ~ Days + (Days | Subject), lme4::sleepstudy))
say(system.time(found <- apply(data[, -(1:2), drop = FALSE], 2, slopes))[["elapsed"]], found)
"""
LIMMA = """
design <- cbind(1, data[, 1:size[3]]); responses <- t(data[, -(1:size[3])])
moderate <- function(y) limma::eBayes(limma::lmFit(y, design))
invisible(moderate(responses[1:9, ]))
seconds <- median(replicate(3, system.time(moderate(responses))[["elapsed"]]))
say(seconds, moderate(responses)$t[, 2])
"""


def _r_run(package: str, script: str, columns: list, *more: int):
    """A call that runs a script, in the first R on the path that has a package."""
    found = (Path(folder, "Rscript") for folder in os.get_exec_path())
    for rscript in filter(Path.exists, found):
        probe = subprocess.run([rscript, "-e", f"library({package})"], capture_output=True)
        if not probe.returncode:
            break
    else:
        pytest.skip(f"needs Rscript and the R package {package}")
    command = [rscript, "-e", READ + script, *map(str, (len(columns[0]), len(columns), *more))]
    data = b"".join(column.to_numpy().astype(float).tobytes() for column in columns)

    def run():
        output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return np.array(output.split(), float)

    return run


def _seconds(output: np.ndarray) -> float:
    return float(output[0])


def lmer(w: Workload, rtol: float = 0.02) -> Job:
    """It has one residual variance and no log|Σ|, so it is only near. It gives no errors."""
    ys = w.names("y")
    sample = ys[:8]
    run = _r_run("lme4", LMER, [w.table[name] for name in ("g", "x1", *sample)])

    def answer(output):
        slopes = output[1:].reshape(len(sample), -1)
        response, g = np.indices(slopes.shape).reshape(2, -1)
        keys = {"response": np.array(sample)[response]} if len(ys) > 1 else {}
        return pl.DataFrame({"g": g, **keys, "term": "x1", "estimate": slopes.ravel()})

    scale = len(ys) / len(sample) / (CORES if len(ys) > 1 else 1)
    return Job("R lmer", run, answer, rtol, scale, _seconds)


def limma(w: Workload) -> Job:
    """`lmFit` and `eBayes`, which also finds log-odds, but makes no table."""
    ys = w.names("y")
    run = _r_run("limma", LIMMA, [w.table[name] for name in (*w.xs, *ys)], len(w.xs))

    def answer(output):
        names = [f"Y[{k}]" for k in range(len(ys))]
        return pl.DataFrame({"response": names, "term": w.xs[0], "t_value": output[1:]})

    return Job("R limma", run, answer, 1e-7, clock=_seconds)


def numpy_known(w: Workload) -> Job:
    """Henderson's equations alone: it is told the true variances, and gives no errors."""
    keys = w.table.select(w.by).to_pandas().drop_duplicates()
    pool = keys["h"].to_numpy() if "h" in w.by else np.zeros(len(keys), int)
    starts = np.flatnonzero(np.diff(pool, prepend=-1))

    def run():
        x, y = (w.table[name].to_numpy().reshape(len(keys), -1, 1) for name in ("x1", "y"))
        x = np.concatenate([np.ones_like(x), x], axis=2)
        gram, moment = x.mT @ x, x.mT @ y
        weight = np.linalg.inv(np.eye(2) + SPREAD**2 * gram)
        sums = (np.add.reduceat(weight @ one, starts) for one in (gram, moment))
        return weight @ (np.linalg.solve(*sums)[pool] + SPREAD**2 * moment)

    def answer(estimates):
        return pl.from_pandas(keys.assign(term="x1", estimate=estimates[:, 1, 0]))

    return Job("NumPy, given the variances", run, answer, 0.05)
