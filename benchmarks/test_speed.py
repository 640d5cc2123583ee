"""Runs each case: the rivals, the floor, fastols, and then the comparison of their answers."""

import warnings
from functools import cache
from itertools import zip_longest

import pytest

from benchmarks.cases import CASES, WORKLOADS, load
from benchmarks.cases.case import Rival
from benchmarks.rivals.arrays import floor
from benchmarks.timing import Measurement, check, measure, time_fastols

# Cases on one workload run together, so that its table is built once.
BY_WORKLOAD = sorted(CASES, key=lambda case: list(WORKLOADS).index(case.workload))


@cache
def measured(rival: Rival, workload: str) -> Measurement | None:
    try:
        return measure(rival(load(workload)))
    except ModuleNotFoundError as error:
        warnings.warn(f"A rival is left out: {error}", stacklevel=1)
        return None


@pytest.mark.parametrize("case", BY_WORKLOAD, ids=lambda case: case.name)
def test_speed(benchmark, case):
    workload = case.extend(load(case.workload))
    rivals = [measured(rival, case.workload) for rival in case.rivals]
    benchmark.extra_info.update(
        case=case.name,
        position=CASES.index(case),
        shape=workload.shape,
        targets=case.targets,
        rivals=[
            rival.record(target) for rival, target in zip_longest(rivals, case.targets) if rival
        ],
        floor=measure(floor(workload), budget=0.15).seconds,
    )
    data = case.convert(workload.table)
    table = time_fastols(benchmark, lambda: case.call(workload, data))
    for rival in rivals:
        if rival and rival.answer is not None:
            check(table, rival)
    benchmark.extra_info["passed"] = True
