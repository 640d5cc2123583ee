"""Limits other than a rival's time: reading Parquet, memory and start-up."""

from functools import partial

import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from benchmarks.cases import load
from benchmarks.cases.case import report
from benchmarks.limits import arrow_file, linux_only, memory, python, race, record
from benchmarks.timing import Job
from benchmarks.workloads import balanced, shuffled

IMPORTS = "import numba, pyarrow, scipy.special"
SMALL_FIT = """
import fastols, numpy
x, y = numpy.random.default_rng(0).standard_normal((2, 200))
fit = fastols.ols("y ~ x", {"x": x, "y": y})
fit.tidy(), fit.glance()
"""

MESSY_ROWS = """
import fastols, numpy, pyarrow
rng = numpy.random.default_rng(0)
g = rng.zipf(1.3, 30_000).astype(str)
x, y = rng.standard_normal((2, len(g)))
rows = {"g": g, "x": pyarrow.array(x, mask=x > 2), "y": y}
"""
MESSY_FIT = f"""{MESSY_ROWS}
fit = fastols.ols("y ~ x", rows, by="g")
fit.tidy(), fit.glance()
"""
POLARS_SCRIPT = """
import sys, polars as pl, polars_ds as pds
source, target = sys.argv[1:]
rows = pl.scan_csv(source) if source.endswith(".csv") else pl.scan_parquet(source)
xs = [pl.col(name) for name in rows.collect_schema() if name.startswith("x")]
report = pds.lin_reg_report(*xs, target="y", add_bias=True).alias("report")
rows.group_by("g").agg(report).explode("report").unnest("report").collect().write_parquet(target)
"""
READ_LOOP = """
import statistics, sys, timeit, pyarrow.parquet as pq
print(statistics.median(timeit.repeat(lambda: pq.read_table(sys.argv[1]), number=1, repeat=20)[8:]))
"""
# An allocator that never hands pages back, so that a read maps none once the loop is warm.
KEEP_PAGES = {"ARROW_DEFAULT_MEMORY_POOL": "mimalloc", "MIMALLOC_PURGE_DELAY": "-1"}


def test_parquet(benchmark, scratch):
    workload, path = load("typical"), scratch / "typical.parquet"
    pq.write_table(workload.table, path)
    label = "`typical` report from a Parquet path, over `pq.read_table` in a loop that reuses its memory"
    read = Job("PyArrow", partial(python, "-c", READ_LOOP, path, **KEEP_PAGES), clock=float)
    race(benchmark, label, partial(report, workload, str(path)), read, 1.25)


@pytest.mark.parametrize(
    ("name", "suffix"), [("tiny", "parquet"), ("typical", "parquet"), ("text_keys", "csv")]
)
def test_command_line(benchmark, scratch, name, suffix):
    pytest.importorskip("polars_ds")
    workload, source, target = load(name), scratch / f"rows.{suffix}", scratch / "tidy.parquet"
    (csv.write_csv if suffix == "csv" else pq.write_table)(workload.table, source)
    command = "-m", "fastols", "fit", source, workload.formula, "--by", "g", "-o", target
    label = f"`fastols fit` on a .{suffix} file of {workload.shape}, over a polars-ds script"
    script = Job("polars-ds", partial(python, "-c", POLARS_SCRIPT, source, target))
    race(benchmark, label, partial(python, *command), script, 1)


@linux_only
@pytest.mark.parametrize("name", ["typical", "shuffled"])
def test_extra_memory(benchmark, scratch, name):
    workload = load(name)
    path = arrow_file(workload.table, scratch / "table.arrow")
    report(workload, workload.table)  # Compiles here, so that the compiler's memory is not counted.
    share = memory(benchmark, "extra", workload.formula, path) / workload.table.nbytes
    label = f"Extra memory of the `{name}` report, beyond state and results, as a share of the used columns"
    record(benchmark, label, 100 * share, 25, "%")


@linux_only
def test_100_million_rows(benchmark, scratch):
    block, path = shuffled(balanced(10_000, 100, 3)), scratch / "large.parquet"
    with pq.ParquetWriter(path, block.table.schema, use_dictionary=["g"]) as writer:
        for _ in range(100):
            writer.write_table(block.table)
    report(block, block.table)  # Compiles here, as above.
    peak = memory(benchmark, "peak", block.formula, path)
    label = "Peak resident memory: 100 million rows × 3, 10,000 shuffled groups, from Parquet"
    record(benchmark, label, peak / 1e6, 1_000, " MB", seconds=benchmark.stats["median"])


def test_warm_start(benchmark):
    label = "New process, kernels cached: a small fit, over importing Numba, PyArrow and SciPy"
    imports = Job("imports", partial(python, "-c", IMPORTS))
    race(benchmark, label, partial(python, "-c", SMALL_FIT), imports, 2)


@pytest.mark.parametrize(
    ("script", "note"),
    [(SMALL_FIT, "one small model"), (MESSY_FIT, "text keys, nulls and groups of every size")],
    ids=["small", "messy"],
)
def test_cold_start(benchmark, scratch, script, note):
    benchmark.pedantic(partial(python, "-c", script, NUMBA_CACHE_DIR=str(scratch)), rounds=1)
    record(benchmark, f"First fit ever, compiling: {note}", benchmark.stats["median"], 10, " s")


def test_cold_prediction(benchmark, scratch):
    path = str(scratch / "model.parquet")
    python("-c", f"{MESSY_FIT}fit.save({path!r})")
    script = f"{MESSY_ROWS}fastols.load({path!r}).predict(rows, 'prediction')"
    benchmark.pedantic(partial(python, "-c", script, NUMBA_CACHE_DIR=str(scratch)), rounds=1)
    record(benchmark, "First `load` and `predict`, compiling", benchmark.stats["median"], 10, " s")
