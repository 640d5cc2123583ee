"""NumPy written for one shape of problem, and the floor under every tool."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import special

from benchmarks.timing import Job
from benchmarks.workloads import Workload

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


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


def numpy_batched(w: Workload) -> Job:
    """Normal equations, told in advance that the groups are sorted and of one size."""
    groups = len(w.table["g"].unique()) if w.by else 1

    def run():
        z = _rows(w.table, [*w.xs, "y"], ones=True)
        z = z.reshape(len(z), groups, -1).swapaxes(0, 1)
        gram = z @ z.mT
        return np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]

    def answer(estimates):
        frame = pl.DataFrame(estimates, schema=["Intercept", *w.xs], orient="row")
        return frame.with_row_index("g") if w.by else frame

    return Job("NumPy", run, answer)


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
    return Job("NumPy", run, lambda columns: pl.DataFrame({**keys, **columns}))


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

    return Job("NumPy", run, lambda columns: pl.DataFrame({"predictor": candidates, **columns}))
