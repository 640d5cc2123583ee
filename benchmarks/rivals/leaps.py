"""R's leaps, in a loop over the groups. R times its own loop, so start-up and I/O are free."""

import shutil
import subprocess
from functools import cache

import numpy as np
import polars as pl
import pytest

from benchmarks.timing import Job
from benchmarks.workloads import Workload

# Reads the columns from standard input. Prints the seconds, then each group's best model by BIC.
SCRIPT = """
size <- as.integer(commandArgs(TRUE)); groups <- size[1]; n <- size[2]; p <- size[3]
input <- file("stdin", "rb")
data <- matrix(readBin(input, "double", groups * n * (p + 1)), ncol = p + 1)
colnames(data) <- paste0("v", 0:p)
parts <- lapply(seq_len(groups), function(g) data[(g - 1) * n + 1:n, ])
best <- function(part) {
  fit <- leaps::regsubsets(part[, -1], part[, 1], nvmax = p)
  rss <- c(fit$nullrss, summary(fit)$rss)
  rss[which.min(n * log(rss) + log(n) * 0:p)]
}
invisible(leaps::regsubsets(parts[[1]][, 2:4], parts[[1]][, 1]))
seconds <- system.time(rss <- vapply(parts, best, 0))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, rss)))
"""


@cache
def leaps_version() -> str | None:
    if not shutil.which("Rscript"):
        return None
    command = ["Rscript", "-e", 'cat(format(packageVersion("leaps")))']
    return subprocess.run(command, capture_output=True, text=True).stdout or None


def leaps(w: Workload) -> Job:
    if not leaps_version():
        pytest.skip("needs Rscript and the R package leaps")
    groups = len(w.table["g"].unique())
    sizes = [str(size) for size in (groups, len(w.table) // groups, len(w.xs))]
    data = b"".join(w.table[name].to_numpy().tobytes() for name in ["y", *w.xs])

    def run():
        command = ["Rscript", "-e", SCRIPT, *sizes]
        output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return np.array(output.split(), float)

    def answer(output):
        return pl.DataFrame({"rss": output[1:]}).with_row_index("g")

    return Job("R leaps", run, answer, clock=lambda output: float(output[0]))
