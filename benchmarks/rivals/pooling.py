"""R's lme4 and limma, and NumPy."""

import numpy as np
import polars as pl

from benchmarks.rivals import r
from benchmarks.timing import Job, loop_scale
from benchmarks.workloads import Workload

SPREAD = 0.5  # The true standard deviation of each coefficient. That of the noise is 1.

LMER = """
size <- as.integer(given); data <- read(size[1], size[2])
g <- factor(data[, 1]); x <- data[, 2]
slopes <- function(y) coef(lme4::lmer(y ~ x + (x | g)))$g$x
invisible(lme4::lmer(Reaction ~ Days + (Days | Subject), lme4::sleepstudy))
say(system.time(found <- apply(data[, -(1:2), drop = FALSE], 2, slopes))[["elapsed"]], found)
"""
LIMMA = """
size <- as.integer(given); data <- read(size[1], size[2])
design <- cbind(1, data[, 1:size[3]]); responses <- t(data[, -(1:size[3])])
moderate <- function(y) limma::eBayes(limma::lmFit(y, design))
invisible(moderate(responses[1:9, ]))
seconds <- median(replicate(3, system.time(moderate(responses))[["elapsed"]]))
say(seconds, moderate(responses)$t[, 2])
"""


def lmer(w: Workload, rtol: float = 0.02) -> Job:
    """It has one residual variance and no log|Σ|, so it is only near."""
    ys = w.names("y")
    sample = ys[:8]
    data = w.table.select(["g", "x1", *sample])

    def answer(output):
        slopes = output.reshape(len(sample), -1)
        response, g = np.indices(slopes.shape).reshape(2, -1)
        keys = {"response": np.array(sample)[response]} if len(ys) > 1 else {}
        return pl.DataFrame({"g": g, **keys, "term": "x1", "estimate": slopes.ravel()})

    scale = loop_scale(len(ys) / len(sample)) if len(ys) > 1 else None
    note = "fits one residual variance for all groups, and gives no errors for their coefficients"
    return r.job("lme4", LMER, data.shape, data.columns, answer, rtol=rtol, scale=scale, note=note)


def limma(w: Workload) -> Job:
    ys = w.names("y")
    data = w.table.select([*w.xs, *ys])

    def answer(output):
        names = [f"Y[{k}]" for k in range(len(ys))]
        return pl.DataFrame({"response": names, "term": w.xs[0], "t_value": output})

    note = "also finds log-odds, but makes no table"
    return r.job(
        "limma", LIMMA, [*data.shape, len(w.xs)], data.columns, answer, rtol=1e-7, note=note
    )


def numpy_known(w: Workload) -> Job:
    """Henderson's equations alone."""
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

    note = "does less: it is told the true variances, which fastols estimates, and gives no errors"
    return Job("NumPy", run, answer, 0.05, note=note)
