"""Limits other than a rival's time: reading Parquet, memory, scaling and start-up."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from benchmarks.cases import load
from benchmarks.cases.case import report
from benchmarks.timing import Job, measure, time_fastols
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

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def python(*arguments: object, **environment: str) -> str:
    return subprocess.check_output(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        text=True,
    )


def record(benchmark, label: str, value: float, limit: float, unit: str, **seconds: float) -> None:
    benchmark.extra_info.update(
        label=label, value=value, limit=limit, unit=unit, passed=True, **seconds
    )


def race(benchmark, label: str, ours, baseline, limit: float) -> None:
    """Records the time of `ours` as a multiple of the time of `baseline`."""
    theirs = measure(Job(label, baseline)).seconds
    time_fastols(benchmark, ours)
    seconds = benchmark.stats["median"]
    record(benchmark, label, seconds / theirs, limit, "×", seconds=seconds, baseline=theirs)


def memory(benchmark, *arguments: object) -> int:
    run = partial(python, "-m", "benchmarks.memory", *arguments)
    return int(benchmark.pedantic(run, rounds=1))


def test_parquet(benchmark, scratch):
    workload, path = load("typical"), scratch / "typical.parquet"
    pq.write_table(workload.table, path)
    label = "`typical` report from a Parquet path, over `pq.read_table`"
    race(benchmark, label, partial(report, workload, str(path)), partial(pq.read_table, path), 1.5)


@pytest.mark.parametrize(
    ("name", "suffix"), [("tiny", "parquet"), ("typical", "parquet"), ("text_keys", "csv")]
)
def test_command_line(benchmark, scratch, name, suffix):
    workload, source, target = load(name), scratch / f"rows.{suffix}", scratch / "tidy.parquet"
    (csv.write_csv if suffix == "csv" else pq.write_table)(workload.table, source)
    command = "-m", "fastols", "fit", source, workload.formula, "--by", "g", "-o", target
    label = f"`fastols fit` on a .{suffix} file of {workload.shape}, over a polars-ds script"
    script = partial(python, "-c", POLARS_SCRIPT, source, target)
    race(benchmark, label, partial(python, *command), script, 1)


@linux_only
@pytest.mark.parametrize("name", ["typical", "shuffled"])
def test_extra_memory(benchmark, scratch, name):
    workload, path = load(name), scratch / "table.arrow"
    with pa.ipc.new_file(path, workload.table.schema) as writer:
        writer.write_table(workload.table)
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


@pytest.mark.parametrize(("what", "shape"), [("rows", (5_000, 5_000)), ("groups", (50_000, 500))])
def test_scaling(benchmark, what, shape):
    large, base = balanced(*shape, 4), balanced(5_000, 500, 4)
    report(base, base.table)
    label = f"Report on ten times the {what}, over {base.shape}"
    race(benchmark, label, *(partial(report, w, w.table) for w in (large, base)), 12)


def test_warm_start(benchmark):
    label = "New process, kernels cached: a small fit, over importing Numba, PyArrow and SciPy"
    race(benchmark, label, partial(python, "-c", SMALL_FIT), partial(python, "-c", IMPORTS), 2)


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
