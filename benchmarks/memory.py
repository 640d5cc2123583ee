"""Measures one report's memory in a process that does nothing else. Linux only.

python -m benchmarks.memory peak|extra|rise FORMULA PATH    # prints bytes
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

import fastols


def resident(field: str) -> int:
    """Reads /proc, because `ru_maxrss` starts from the parent process's peak."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def report_bytes(formula: str, data: pa.Table | str) -> int:
    fit = fastols.ols(formula, data, by="g")
    return sum(
        kept.nbytes
        for kept in (*fit._catalogue.parts[0].states.arrays().values(), fit.tidy(), fit.glance())
    )


def peak(formula: str, path: str) -> int:
    """The whole process's peak, fitting from a Parquet file."""
    report_bytes(formula, path)
    return resident("VmHWM")


def above_table(work: Callable[[pa.Table], int], path: str) -> int:
    """The peak's rise above a table already in memory, less the bytes that `work` returns."""
    with pa.OSFile(path) as file:
        table = pa.ipc.open_file(file).read_all()
    work(table.slice(0, 50_000))  # Loads the kernels.
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = resident("VmRSS")
    results = work(table)
    return max(0, resident("VmHWM") - before - results)


def extra(formula: str, path: str) -> int:
    """The rise beyond the state and the result tables."""
    return above_table(partial(report_bytes, formula), path)


def rise(formula: str, path: str) -> int:
    """The rise for one model of all the rows."""
    return above_table(lambda table: fastols.ols(formula, table).tidy().nbytes, path)


if __name__ == "__main__":
    print({"peak": peak, "extra": extra, "rise": rise}[sys.argv[1]](*sys.argv[2:]))
