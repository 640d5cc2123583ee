"""How a call is timed, and how two tools' answers are compared."""

import os
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
BUDGET_SECONDS = 0.8
SLOW_SECONDS = 2.5
KEYS = ("g", "h", "row", "term", "formula", "response", "predictor", "column", "x", "y")


@dataclass(frozen=True)
class Job:
    """One tool's work on one workload. Only `run` is timed.

    `answer` turns its result into a frame with fastols' column names. `scale` is a `loop_scale`.
    `clock` reads the time from the result, for a tool that times itself, and `cap` is the time at
    which it gives up. `note` follows the tool's name, to say where its work differs from ours.
    """

    name: str
    run: Callable[[], Any]
    answer: Callable[[Any], pl.DataFrame] | None = None
    rtol: float = 1e-8
    scale: float | None = None
    clock: Callable[[Any], float] | None = None
    cap: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Measurement:
    name: str
    seconds: float
    rounds: int
    scaled: bool
    capped: bool
    note: str
    answer: pl.DataFrame | None
    rtol: float

    def record(self, target: float | None = None) -> dict:
        keys = "name", "seconds", "rounds", "scaled", "capped", "note"
        return {key: getattr(self, key) for key in keys} | {"target": target}


def loop_scale(whole_over_sample: float) -> float:
    """What turns a loop's time on a sample, on one core, into its time on everything, on all."""
    return whole_over_sample / CORES


def once(job: Job) -> tuple[float, Any]:
    with threadpool_limits(1) if job.scale else nullcontext():  # A loop is credited with the rest.
        start = time.perf_counter()
        result = job.run()
        return job.clock(result) if job.clock else time.perf_counter() - start, result


def rounds_for(seconds: float, budget: float = BUDGET_SECONDS) -> int:
    return int(np.clip(budget / seconds, 3, 500))


def measure(job: Job, budget: float = BUDGET_SECONDS) -> Measurement:
    """The median of warm runs. A slow call runs only once, since warming up is lost in it."""
    if job.name.startswith("fastols"):
        job.run()  # It may compile.
    start = time.perf_counter()
    first, result = once(job)
    pace = time.perf_counter() - start
    answer = job.answer(result) if job.answer else None
    if answer is not None:
        answer = answer.gather_every(1 + len(answer) // 100_000)
    del result
    rounds = rounds_for(pace, budget) if pace < SLOW_SECONDS else 0
    times = [once(job)[0] for _ in range(rounds)] or [first]
    seconds, scaled = statistics.median(times) * (job.scale or 1), job.scale is not None
    capped = first == job.cap
    return Measurement(job.name, seconds, len(times), scaled, capped, job.note, answer, job.rtol)


def time_fastols(benchmark: Any, run: Callable[[], Any]) -> Any:
    """Times `run` under pytest-benchmark, after a call that compiles and one that sets the pace."""
    run()
    pace, _ = once(Job("fastols", run))
    return benchmark.pedantic(run, rounds=rounds_for(pace) if pace < SLOW_SECONDS else 1)


def check(table: Any, rival: Measurement) -> None:
    """Asserts that `table` holds every row of the rival's answer, with the same values."""
    theirs = rival.answer
    ours = pl.from_pandas(table) if isinstance(table, pd.DataFrame) else pl.DataFrame(table)
    if "row" in theirs.columns and "row" not in ours.columns:
        ours = ours.with_row_index("row")
    keys = [name for name in theirs.columns if name in KEYS]
    values = [name for name in theirs.columns if name not in KEYS]
    ours, theirs = (
        frame.select(pl.col(keys).cast(pl.String), pl.col(values)) for frame in (ours, theirs)
    )
    both = theirs.join(ours, on=keys or None, how="inner" if keys else "cross", suffix="_ours")
    assert len(both) == len(theirs) > 0, f"fastols and {rival.name} give different rows"
    for name in values:
        expected = both[name].to_numpy()
        np.testing.assert_allclose(
            both[f"{name}_ours"].to_numpy(),
            expected,
            rtol=rival.rtol,
            atol=rival.rtol * np.nanmean(np.abs(expected)),
            err_msg=f"{name} differs from {rival.name}",
        )
