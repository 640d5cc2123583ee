"""Tools for penalised and bounded fits. Each is given the same objective as fastols.

None of those in Python standardises, so they are timed against `standardize=False`.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import optimize

from benchmarks.rivals import r
from benchmarks.rivals.arrays import READY_MADE, SORTED, _rows
from benchmarks.timing import Job, loop_scale
from benchmarks.workloads import Workload

PENALTY = 0.05
SAMPLE_CELLS = 600_000

# Reads the columns, then the paths. Says each group's least error.
CV_GLMNET = """
size <- as.numeric(given); groups <- size[1]; n <- size[2]; p <- size[3]
data <- read(groups * n, p + 1); paths <- read(100, groups)
parts <- lapply(seq_len(groups), function(g) data[(g - 1) * n + 1:n, ])
least <- function(g) min(glmnet::cv.glmnet(
  parts[[g]][, 1:p], parts[[g]][, p + 1], alpha = size[4], lambda = paths[, g], foldid = (1:n - 1) %% 10 + 1
)$cvm)
invisible(least(1))
say(system.time(errors <- vapply(seq_len(groups), least, 0))[["elapsed"]], sqrt(errors))
"""


def _stack(w: Workload) -> np.ndarray:
    """(groups, predictors + 1, rows), with the response last. The groups are sorted and of one size."""
    groups = w.table["g"][-1].as_py() + 1
    return _rows(w.table, [*w.xs, "y"]).reshape(len(w.xs) + 1, groups, -1).swapaxes(0, 1)


def _sample(w: Workload, cells: int) -> tuple[np.ndarray, float]:
    """The first groups, and what scales one core's time on them to all cores' on all groups."""
    z = _stack(w)
    some = z[: max(1, cells // z[0].size)]
    return some, loop_scale(len(z) / len(some))


def _slopes(w: Workload) -> Callable[[np.ndarray], pl.DataFrame]:
    return lambda rows: pl.DataFrame(np.array(rows), w.xs, orient="row").with_row_index("g")


def _errors(values: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"cv_rmse": values}).with_row_index("g")


def _paths(z: np.ndarray, l1_ratio: float) -> np.ndarray:
    x, y = z[:, :-1] / z[:, :-1].std(axis=2, keepdims=True), z[:, -1:]
    top = np.abs((x * y).mean(axis=2)).max(axis=1) / max(l1_ratio, 0.001)
    return np.outer(top, np.geomspace(1, 1e-4 if l1_ratio else 1e-7, 100))


def numpy_ridge(w: Workload) -> Job:
    """Normal equations, told in advance that the groups are sorted, centred and of one size."""

    def run():
        z = _stack(w)
        gram = z @ z.mT / z.shape[2]
        ridge = PENALTY / np.sqrt(gram[:, -1:, -1:]) * np.eye(len(w.xs))
        return np.linalg.solve(gram[:, :-1, :-1] + ridge, gram[:, :-1, -1:])[..., 0]

    return Job("NumPy", run, _slopes(w), note=SORTED)


def ds_lasso(w: Workload) -> Job:
    """It stops once no coefficient moves by 1e-5, so only the slopes that are far from 0 are compared."""
    import polars_ds as pds

    frame, fit = pl.from_arrow(w.table), pds.lin_reg(*w.xs, target="y", l1_reg=PENALTY)

    def answer(result):
        return _slopes(w)(result.sort("g")["coeffs"].to_list()).select("g", *w.xs[::2])

    return Job("polars-ds", lambda: frame.group_by("g").agg(fit), answer, rtol=1e-3)


def ds_lasso_unchecked(w: Workload) -> Job:
    return Job(
        "polars-ds", ds_lasso(w).run, note="stops far from the minimum here, and is not checked"
    )


def scipy_nnls(w: Workload) -> Job:
    """It is handed each group's centred matrix ready made."""
    z, scale = _sample(w, 10 * SAMPLE_CELLS)
    problems = [(np.ascontiguousarray(one[:-1].T), one[-1].copy()) for one in z]
    return Job(
        "SciPy",
        lambda: [optimize.nnls(*one)[0] for one in problems],
        _slopes(w),
        scale=scale,
        note=READY_MADE,
    )


def sklearn_lasso_cv(w: Workload, rtol: float) -> Job:
    """It does not standardise each training set, so its errors are only near."""
    from sklearn.linear_model import LassoCV

    z, scale = _sample(w, SAMPLE_CELLS // 8)
    fold = np.arange(z.shape[2]) % 10
    splits = [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in range(10)]
    pairs = [((one[:-1].T / one[:-1].std(axis=1)), one[-1]) for one in z]

    def run():
        fits = (LassoCV(eps=1e-4, cv=splits).fit(x, y) for x, y in pairs)
        return np.sqrt([fit.mse_path_.mean(axis=1).min() for fit in fits])

    return Job("LassoCV", run, _errors, rtol, scale)


def cv_glmnet(w: Workload, l1_ratio: float = 1.0, rtol: float = 1e-3) -> Job:
    """At glmnet's default precision. Row i of a group is in fold i mod 10."""
    z, scale = _sample(w, SAMPLE_CELLS)
    given, data = [len(z), z.shape[2], len(w.xs), l1_ratio], [z.swapaxes(0, 1), _paths(z, l1_ratio)]
    return r.job("glmnet", CV_GLMNET, given, data, _errors, rtol=rtol, scale=scale)
