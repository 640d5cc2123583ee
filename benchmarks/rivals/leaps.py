"""R's leaps, in a loop over a sample of the groups."""

import polars as pl

from benchmarks.rivals import r
from benchmarks.timing import Job, loop_scale
from benchmarks.workloads import Workload

SAMPLE_GROUPS = 200

# Says the residual sum of squares of each group's best model by BIC.
SCRIPT = """
size <- as.integer(given); groups <- size[1]; n <- size[2]; p <- size[3]
data <- read(groups * n, p + 1)
colnames(data) <- paste0("v", 0:p)
parts <- lapply(seq_len(groups), function(g) data[(g - 1) * n + 1:n, ])
best <- function(part) {
  fit <- leaps::regsubsets(part[, -1], part[, 1], nvmax = p)
  rss <- c(fit$nullrss, summary(fit)$rss)
  rss[which.min(n * log(rss) + log(n) * 0:p)]
}
invisible(leaps::regsubsets(parts[[1]][, 2:4], parts[[1]][, 1]))
say(system.time(rss <- vapply(parts, best, 0))[["elapsed"]], rss)
"""


def leaps(w: Workload) -> Job:
    sample, rows = min(w.groups, SAMPLE_GROUPS), len(w.table) // w.groups
    return r.job(
        "leaps",
        SCRIPT,
        [sample, rows, len(w.xs)],
        [w.table[name][: sample * rows] for name in ["y", *w.xs]],
        lambda rss: pl.DataFrame({"rss": rss}).with_row_index("g"),
        scale=loop_scale(w.groups / sample),
        note="does more: it finds the best model of every size",
    )
