"""Reading CSV: a large file against Polars' reader, many small files, and memory."""

from functools import partial

import polars as pl
import pytest
from pyarrow import csv

from benchmarks.cases import load
from benchmarks.cases.case import report
from benchmarks.limits import linux_only, memory, race, record
from benchmarks.timing import Job, time_fastols
from benchmarks.workloads import balanced, shuffled
from tests.support import assert_tables_close

N_FILES = 1_000


@pytest.mark.parametrize("prefix", ["", "store "], ids=["digits", "words"])
def test_large_file(benchmark, scratch, prefix):
    """Keys that are all digits are read as integers, so there is a case with words too."""
    workload, path = load("text_keys"), scratch / "rows.csv"
    rows = pl.from_arrow(workload.table).with_columns(g=prefix + pl.col("g"))
    csv.write_csv(rows.to_arrow(), path)
    ours = partial(report, workload, str(path))
    assert_tables_close(ours(), report(workload, csv.read_csv(path)))
    keys = "words" if prefix else "digits"
    label = f"Report from a CSV file of {workload.shape} ({keys}), over `polars.read_csv`"
    race(benchmark, label, ours, Job("Polars", partial(pl.read_csv, path)), 2)


def test_many_small_files(benchmark, scratch):
    workload = balanced(N_FILES, 50, 5)
    for number in range(N_FILES):
        csv.write_csv(workload.table.slice(50 * number, 50), scratch / f"{number:04}.csv")
    ours = partial(report, workload, str(scratch))
    assert_tables_close(ours(), report(workload, workload.table))
    time_fastols(benchmark, ours)
    seconds = benchmark.stats["median"]
    label = f"Report from {N_FILES:,} CSV files of 50 rows, for each file"
    record(benchmark, label, 1e3 * seconds / N_FILES, 3, " ms", seconds=seconds)


@linux_only
def test_20_million_rows(benchmark, scratch):
    block, path = shuffled(balanced(10_000, 100, 3)), scratch / "large.csv"
    with csv.CSVWriter(path, block.table.schema) as writer:
        for _ in range(20):
            writer.write_table(block.table)
    report(block, block.table)  # Compiles here, so that the compiler's memory is not counted.
    peak = memory(benchmark, "peak", block.formula, path)
    label = "Peak resident memory: 20 million rows × 3, 10,000 shuffled groups, from CSV"
    record(benchmark, label, peak / 1e6, 1_000, " MB", seconds=benchmark.stats["median"])
