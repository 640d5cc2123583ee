"""NumPy written for one shape of problem, and the floor under every tool."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import special

from benchmarks.timing import CORES, Job
from benchmarks.workloads import Workload

SORTED = (
    "needs equal, sorted groups with no nulls, and solves normal equations with no test of rank"
)
COMPLETE = "needs columns with no nulls, and makes no test of rank"
READY_MADE = "is handed each model's matrix ready made"


def floor(w: Workload) -> Job:
    """Reads every byte of the table once, on all cores."""
    chunks = [chunk for column in w.table.columns for chunk in column.chunks]
    distinct = {
        b.address: b for chunk in chunks for b in chunk.buffers() if b
    }  # Slices share theirs.
    buffers = [np.frombuffer(buffer, np.uint8) for buffer in distinct.values()]
    if w.table.nbytes < 1 << 20:  # Starting threads would take longer than reading.
        return Job("floor", lambda: [buffer.max() for buffer in buffers])
    if len(buffers) > 100 * CORES:  # So would a call for each of thousands of short columns.
        buffers = [np.concatenate(buffers)]
    shares = list(zip(*(np.array_split(buffer, CORES) for buffer in buffers), strict=True))

    def run():
        with ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(lambda share: [part.max(initial=0) for part in share], shares))

    return Job("floor", run)


def _rows(table: pa.Table, names: list[str], ones: bool = False) -> np.ndarray:
    """The columns as the rows of a matrix, which makes each copy contiguous."""
    matrix = np.empty((ones + len(names), len(table)))
    matrix[: int(ones)] = 1
    for row, column in zip(matrix[int(ones) :], table.select(names).columns, strict=True):
        row[:] = column.to_numpy()
    return matrix


def _inference(estimate: np.ndarray, std_error: np.ndarray, df: int) -> dict[str, np.ndarray]:
    t, margin = estimate / std_error, special.stdtrit(df, 0.975) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "t_value": t,
        "p_value": 2 * special.stdtr(df, -np.abs(t)),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def _gram(w: Workload, names: list[str]) -> np.ndarray:
    """Each group's cross-products of a column of ones and the named ones."""
    z = _rows(w.table, names, ones=True)
    z = z.reshape(len(z), w.groups, -1).swapaxes(0, 1)
    return z @ z.mT


def _by_term(w: Workload, terms: list[str], columns: dict[str, np.ndarray]) -> pl.DataFrame:
    keys = {"g": np.arange(w.groups).repeat(len(terms))} if w.by else {}
    flat = {name: values.ravel() for name, values in columns.items()}
    return pl.DataFrame({**keys, "term": terms * w.groups, **flat})


def numpy_report(w: Workload) -> Job:
    """The numbers of `tidy` and of `glance`."""
    n, p = len(w.table) // w.groups, len(w.xs)
    df = n - p - 1

    def run():
        gram = _gram(w, [*w.xs, "y"])
        inverse, xy, yy = np.linalg.inv(gram[:, :-1, :-1]), gram[:, :-1, -1], gram[:, -1, -1]
        estimate = np.vecdot(inverse, xy[:, None])
        rss, tss = yy - np.vecdot(estimate, xy), yy - xy[:, 0] ** 2 / n
        std_error = np.sqrt(inverse.diagonal(0, 1, 2) * (rss / df)[:, None])
        f, log_lik = (tss / rss - 1) * df / p, -n / 2 * (np.log(2 * np.pi * rss / n) + 1)
        return _inference(estimate, std_error, df), {
            "r_squared": 1 - rss / tss,
            "adj_r_squared": 1 - rss / tss * (n - 1) / df,
            "sigma": np.sqrt(rss / df),
            "f_value": f,
            "f_p_value": special.fdtrc(p, df, f),
            "log_lik": log_lik,
            "aic": 2 * (p + 2) - 2 * log_lik,
            "bic": np.log(n) * (p + 2) - 2 * log_lik,
            "rss": rss,
        }

    def answer(tables):  # A p-value far in the tail magnifies the last digits of its t.
        return _by_term(w, ["Intercept", *w.xs], tables[0]).drop("p_value")

    return Job("NumPy", run, answer, note=SORTED)


def numpy_vif(w: Workload) -> Job:
    def run():
        gram = _gram(w, w.xs)
        centred = gram[:, 1:, 1:] - gram[:, 1:, :1] * gram[:, :1, 1:] / gram[:, :1, :1]
        return {"vif": np.linalg.inv(centred).diagonal(0, 1, 2) * centred.diagonal(0, 1, 2)}

    return Job("NumPy", run, lambda columns: _by_term(w, w.xs, columns), note=SORTED)


def numpy_batched(w: Workload) -> Job:
    """Coefficients alone."""

    def run():
        gram = _gram(w, [*w.xs, "y"])
        return np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]

    def answer(estimates):
        frame = pl.DataFrame(estimates, schema=["Intercept", *w.xs], orient="row")
        return frame.with_row_index("g") if w.by else frame

    return Job("NumPy", run, answer, note=SORTED)


def numpy_responses(w: Workload) -> Job:
    """One QR for all responses. The residual sums of squares are |y|² − |Qᵀy|²."""
    ys, terms = w.names("y"), ["Intercept", *w.xs]
    df = len(w.table) - len(terms)

    def run():
        q, r = np.linalg.qr(_rows(w.table, w.xs, ones=True).T)
        y, inverse = _rows(w.table, ys), np.linalg.inv(r)
        effects = y @ q
        variance = (np.vecdot(y, y) - np.vecdot(effects, effects)) / df
        std_error = np.sqrt(np.outer(variance, np.vecdot(inverse, inverse)))
        return _inference((effects @ inverse.T).ravel(), std_error.ravel(), df)

    keys = {"response": np.repeat(ys, len(terms)), "term": terms * len(ys)}
    return Job("NumPy", run, lambda columns: pl.DataFrame({**keys, **columns}), note=COMPLETE)


def numpy_scan(w: Workload) -> Job:
    """Projects the covariates out of y, and out of each candidate's sum of squares."""
    candidates, df = w.names("s"), len(w.table) - len(w.xs) - 2

    def run():
        q, _ = np.linalg.qr(_rows(w.table, w.xs, ones=True).T)
        s, y = _rows(w.table, candidates), w.table["y"].to_numpy()
        y = y - q @ (y @ q)
        products = s @ np.column_stack([q, y])
        sy, ss = products[:, -1], np.vecdot(s, s) - np.vecdot(products[:, :-1], products[:, :-1])
        return _inference(sy / ss, np.sqrt((y @ y - sy**2 / ss) / df / ss), df)

    return Job(
        "NumPy",
        run,
        lambda columns: pl.DataFrame({"predictor": candidates, **columns}),
        note=COMPLETE,
    )
