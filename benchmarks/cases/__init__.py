"""Every timed case, by subject. A module may bring workloads of its own."""

from functools import lru_cache

from benchmarks import workloads
from benchmarks.cases import absorbed, decay, formulas, penalised, pooling, questions, regression

CASES = [
    case
    for module in (regression, decay, absorbed, penalised, pooling, formulas, questions)
    for case in module.CASES
]
WORKLOADS = workloads.WORKLOADS | absorbed.WORKLOADS | penalised.WORKLOADS | pooling.WORKLOADS


@lru_cache(maxsize=1)
def load(name: str) -> workloads.Workload:
    return WORKLOADS[name]()
