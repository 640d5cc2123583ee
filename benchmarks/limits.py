"""Records measures that are held to a limit, and runs those that need a process of their own."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.timing import Job, measure, time_fastols

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def python(*arguments: object, **environment: str) -> str:
    return subprocess.check_output(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        text=True,
    )


def record(
    benchmark,
    label: str,
    value: float,
    limit: float | None,
    unit: str,
    at_least: bool = False,
    **seconds: float,
) -> None:
    entry = {"label": label, "value": value, "limit": limit, "unit": unit, "at_least": at_least}
    benchmark.extra_info.setdefault("limits", []).append(entry | seconds)
    benchmark.extra_info["passed"] = True


def race(
    benchmark,
    label: str,
    ours: Callable,
    baseline: Callable | Job,
    limit: float | None,
    at_least: bool = False,
) -> None:
    """Records the time of `ours` as a multiple of that of another tool's job, or of our own call."""
    theirs = measure(baseline if isinstance(baseline, Job) else Job("fastols", baseline)).seconds
    time_fastols(benchmark, ours)
    seconds = benchmark.stats["median"]
    record(
        benchmark, label, seconds / theirs, limit, "×", at_least, seconds=seconds, baseline=theirs
    )


def memory(benchmark, *arguments: object) -> int:
    run = partial(python, "-m", "benchmarks.memory", *arguments)
    return int(benchmark.pedantic(run, rounds=1))


def arrow_file(table: pa.Table, path: Path) -> Path:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path
