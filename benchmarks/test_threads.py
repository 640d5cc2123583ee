"""What a second thread gains, and two measures that predict what many more would."""

import sys
import threading
import time
from collections import Counter
from functools import partial

import pytest

from benchmarks.cases import load
from benchmarks.cases.case import report
from benchmarks.limits import race, record
from benchmarks.timing import CORES
from fastols.kernels.threads import ordered_map
from fastols.rows.executor import Executor

ROUNDS = 10


def serial_share(run, patch) -> float:
    """The share of the process's CPU time that only the calling thread could have spent.

    That is its own CPU time, less what it spent in jobs that were one of several in their
    `ordered_map`: any thread could have taken those. A map of one job counts as serial.
    """
    caller, maps = threading.get_ident(), []

    def watched(work, tasks, *arguments, **options):
        def timed(task):
            start = time.thread_time()
            result = work(task)
            jobs.append((start, time.thread_time(), threading.get_ident()))
            return result

        maps.append(jobs := [])
        return ordered_map(timed, tasks, *arguments, **options)

    for name, module in list(sys.modules.items()):
        if name.startswith("fastols.") and vars(module).get("ordered_map") is ordered_map:
            patch.setattr(module, "ordered_map", watched)
    own, everyone = time.thread_time(), time.process_time()
    for _ in range(ROUNDS):
        run()
    own, everyone = time.thread_time() - own, time.process_time() - everyone
    counted = 0.0  # Up to here, so that a job within a job is taken off once.
    for start, end, thread in sorted(job for jobs in maps if len(jobs) > 1 for job in jobs):
        if thread == caller and start >= counted:
            own, counted = own - (end - start), end
    return own / everyone


def reduction_jobs(run, patch) -> int:
    """The jobs in the pass that reduces rows to states."""
    counts, plain = Counter(), Executor.map_in_turns

    def counting(self, title, *arguments, **options):
        for result in plain(self, title, *arguments, **options):
            counts[title] += 1
            yield result

    patch.setattr(Executor, "map_in_turns", counting)
    run()
    return counts["Fitting"]


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
@pytest.mark.parametrize("name", ["tiny", "typical", "by_date"])
def test_threads(benchmark, monkeypatch, name):
    workload = load(name)
    one, two = (partial(report, workload, workload.table, threads=count) for count in (1, 2))
    subject = f"`{name.replace('_', '-')}` report"
    race(
        benchmark, f"{subject}: time on one thread, over that on two", one, two, 1.75, at_least=True
    )
    label = f"{subject}: CPU time of the calling thread outside shared jobs, as a share of all"
    record(benchmark, label, 100 * serial_share(two, monkeypatch), 8, "%")
    label = f"{subject}: jobs that the reduction is cut into, given 32 threads"
    record(
        benchmark,
        label,
        reduction_jobs(partial(two, threads=32), monkeypatch),
        32,
        "",
        at_least=True,
    )
