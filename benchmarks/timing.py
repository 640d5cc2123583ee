"""How a call is timed, and how two tools' answers are compared."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

BUDGET_SECONDS = 1.2
SLOW_SECONDS = 2.5
KEYS = ("g", "h", "row", "term", "formula", "response", "predictor", "column", "x", "y")


@dataclass(frozen=True)
class Job:
    """One tool's work on one workload. Only `run` is timed.

    `answer` turns its result into a frame with fastols' column names. `scale` is the whole
    workload over the sample that `run` covers. `clock` reads the time from the result, for a tool
    that times itself.
    """

    name: str
    run: Callable[[], Any]
    answer: Callable[[Any], pl.DataFrame] | None = None
    rtol: float = 1e-8
    scale: float = 1.0
    clock: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Measurement:
    name: str
    seconds: float
    rounds: int
    scaled: bool
    answer: pl.DataFrame | None
    rtol: float

    def record(self) -> dict:
        return {key: getattr(self, key) for key in ("name", "seconds", "rounds", "scaled")}


def once(job: Job) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job.run()
    return job.clock(result) if job.clock else time.perf_counter() - start, result


def rounds_for(seconds: float) -> int:
    return int(np.clip(BUDGET_SECONDS / seconds, 3, 500))


def measure(job: Job) -> Measurement:
    """The median of warm runs. A slow call runs only once, since warming up is lost in it."""
    first, result = once(job)
    answer = job.answer(result) if job.answer else None
    if answer is not None:
        answer = answer.gather_every(1 + len(answer) // 100_000)
    del result
    rounds = rounds_for(first) if first < SLOW_SECONDS else 0
    times = [once(job)[0] for _ in range(min(rounds, 3) if job.clock else rounds)] or [first]
    seconds = statistics.median(times) * job.scale
    return Measurement(job.name, seconds, len(times), job.scale != 1, answer, job.rtol)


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
            atol=rival.rtol * np.nanmedian(np.abs(expected)),
            err_msg=f"{name} differs from {rival.name}",
        )
