"""Fill the kernel cache, by small exercises that between them use every kernel."""

import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np

from fastols.api.penalised import lasso
from fastols.api.regression import ols, select_terms
from fastols.api.windows import rolling
from fastols.estimators.robust import Cluster
from fastols.kernels.cache import ClaimedError, DiskCache, Team, holding_folder, remove_old_entries
from fastols.machine import default_threads, memory_limit
from fastols.thresholds import THRESHOLDS

_BYTES_A_PROCESS = 2**30
_PAUSE = 0.2  # Seconds, before an exercise that needs another's kernel goes back in the queue.

_x, _z, _y = np.random.default_rng(0).normal(size=(3, 480))
_t = np.arange(len(_y))
_ROWS = {"y": _y, "x": _x, "z": _z, "near_x": _x + 1e-6 * _z, "t": _t, "g": _t % 16 << 32}
_RING = {**_ROWS, "a": _t // 2 + (_t == 1) * len(_t), "b": _t % 239}  # With a singleton.
_WIDE = {"y": _y[:9], "X": np.ones((9, THRESHOLDS.widest_across + 1))}

# A feature with kernels of its own adds a line. The lines run in any order, and in parallel.
EXERCISES: list[Callable[[], object]] = [
    lambda: ols("y ~ x + near_x + t", _ROWS, by="g", vcov=Cluster("t")).glance(),
    lambda: ols("y ~ x + near_x + t", _ROWS, by="g").vif(),
    lambda: ols("y ~ x + near_x + t", _ROWS, by="g").diagnose(),
    lambda: ols("y ~ x + near_x", _ROWS).augment(),
    lambda: ols("y ~ x + near_x", _ROWS).anova(2),
    lambda: ols("y ~ x + near_x", _ROWS).with_rows(_ROWS, "again"),
    lambda: ols("y ~ ns(x, df=2)", _ROWS, vcov="newey-west:1"),
    lambda: ols("y ~ X", _WIDE),
    lambda: ols("y ~ x + z", _RING, by="b"),
    lambda: ols(["y ~ x | a + b", "y ~ x + a | a"], _RING, vcov=Cluster("t")),
    lambda: ols("y ~ x | a", _RING).augment(),
    lambda: ols("y ~ x", _ROWS, by="g").score(_ROWS),
    lambda: select_terms("y ~ x + z", _ROWS, method="exhaustive"),
    lambda: select_terms("y ~ x + z", _ROWS, method="both"),
    lambda: rolling("y ~ x", _ROWS, window="9i", order_by="t", min_obs=5),
    lambda: rolling("y ~ x", _ROWS, window=None, order_by="t", min_obs=5),
    lambda: lasso("y ~ X", {"y": _y[:9], "X": np.ones((9, 2))}),
    lambda: lasso("y ~ X", {"y": _y[:9], "X": np.ones((9, THRESHOLDS.widest_penalised_across))}),
    lambda: ols("y ~ x", _ROWS, by="g").shrink(),
]


def warm_up(portable: bool) -> Path:
    """Compile every kernel, if ``portable`` for other processors too. Returns the cache's folder."""
    print("Compiling the kernels.", file=sys.stderr)  # In lines, since a build's log shows no bar.
    for done, folder in enumerate(_share_out(portable), 1):
        print(f"{done} of {len(EXERCISES)} steps are done.", file=sys.stderr)
        remove_old_entries(folder)
    return folder


def _share_out(portable: bool) -> Iterator[Path]:
    """Run the exercises on all cores. Yields the cache's folder as each is finished."""
    processes = int(min(default_threads(), len(EXERCISES), memory_limit() / _BYTES_A_PROCESS))
    pool = ProcessPoolExecutor(max(processes, 1), multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as claims:
        team = Team(Path(claims), portable)
        try:
            running = {pool.submit(_attempt, k, team): k for k in range(len(EXERCISES))}
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    number = running.pop(future)
                    if folder := future.result():
                        yield folder
                    else:
                        running[pool.submit(_attempt, number, team)] = number
        finally:
            pool.shutdown(cancel_futures=True)


def _attempt(number: int, team: Team) -> Path | None:
    """Run an exercise. Returns the cache's folder, or None if it has to wait for a kernel."""
    DiskCache.team = team
    try:
        with warnings.catch_warnings(action="ignore"):
            EXERCISES[number]()
    except ClaimedError:
        time.sleep(_PAUSE)
        return None
    return holding_folder()
