"""Threads for kernels that release the GIL.

Callers split every sum by the data, never by the number of threads, and results come back in
order: the answer is the same to the bit however many threads there are.
"""

from __future__ import annotations  # Or each call would evaluate those of its inner functions.

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Task = TypeVar("Task")
Result = TypeVar("Result")

EVERYTHING = slice(0, sys.maxsize)
_WORTH_THREADS, _LONGEST_PIECE = 4e5, 4e6  # Nanoseconds.

# Starting threads takes as long as fitting thousands of models. A forked child has none of them.
_idle_pools: dict[int, ThreadPoolExecutor] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_pools.clear)


def ordered_map(
    work: Callable[[Task], Result], tasks: Iterable[Task], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """Like ``map``. It draws a task for each thread ahead of the results taken, and ``ahead`` more.

    With more ahead, threads never wait for the caller, and it is woken once for several results.
    """
    tasks, work = iter(tasks), np.errstate(all="ignore")(work)  # NaN stands for null here.
    first = list(islice(tasks, 2))
    if threads == 1 or len(first) < 2:
        yield from map(work, chain(first, tasks))
        return
    pool = _borrow_pool(threads)
    pending: deque[Future[Result]] = deque(_submit(pool, work, task) for task in first)
    del first

    def results(count: int) -> Iterator[Result]:
        pending[count - 1].exception()  # It waits.
        return (pending.popleft().result() for _ in range(count))

    try:
        for task in tasks:
            pending.append(_submit(pool, work, task))
            if len(pending) > threads + ahead:
                yield from results(1 + ahead // 2)
        while pending:
            yield from results(min(len(pending), 1 + ahead // 2))
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    _idle_pools[threads] = pool


def map_all(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """The results of tasks that are all at hand."""
    return list(ordered_map(work, tasks, threads, min(2 * len(tasks), 8 * threads)))


def _submit(pool: ThreadPoolExecutor, work: Callable[..., Result], *task: object) -> Future[Result]:
    """Start a task. Once the main thread has ended, pools take none, so it is then done here."""
    try:
        return pool.submit(work, *task)
    except RuntimeError:
        done: Future[Result] = Future()
        done.set_result(work(*task))
        return done


def interruptibly(work: Callable[[], Result], stop: NDArray[np.bool_]) -> Result:
    """Run long work on another thread, and set the one flag in ``stop`` on Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        try:
            future = _submit(pool, np.errstate(all="ignore")(work))
            while not wait(
                [future], 0.1
            ).done:  # Polars' signal handler would resume one long wait.
                pass
            return future.result()
        finally:
            stop[0] = True


def _borrow_pool(threads: int) -> ThreadPoolExecutor:
    """A pool for one caller alone, so that nested and concurrent calls never wait on each other."""
    return _idle_pools.pop(threads, None) or ThreadPoolExecutor(threads, "fastols")


def over_ranges(work: Callable[[slice], object], count: int, cost: float, threads: int) -> None:
    """Run ``work`` on slices of ``count`` items, each of which takes about ``cost`` nanoseconds."""
    total = count * cost
    if total < _WORTH_THREADS:
        work(EVERYTHING)
        return
    n_pieces = max(2 * math.ceil(math.log2(total / _WORTH_THREADS) + 0.01), total // _LONGEST_PIECE)
    step = math.ceil(count / n_pieces)
    step += -step % 8 if cost < _WORTH_THREADS else 0  # Light items go eight to a vector.
    pieces = [slice(start, min(count, start + step)) for start in range(0, count, step)]
    map_all(work, pieces, threads)
