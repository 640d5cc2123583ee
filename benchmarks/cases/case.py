"""What a case is, and the calls that several share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

import fastols
from benchmarks.timing import Job
from benchmarks.workloads import Workload

Rival = Callable[[Workload], Job]


@dataclass(frozen=True)
class Case:
    """`call` should be `target` times as fast as the first of the `rivals`.

    A tuple of targets gives one to each rival in turn.
    """

    name: str
    workload: str
    call: Callable[[Workload, Any], Any]
    rivals: tuple[Rival, ...] = ()
    target: float | tuple[float, ...] = ()
    extend: Callable[[Workload], Workload] = lambda workload: workload
    convert: Callable[[pa.Table], Any] = lambda table: table

    @property
    def targets(self) -> tuple[float, ...]:
        return self.target if isinstance(self.target, tuple) else (self.target,)


def report(w: Workload, data: Any, **options: Any) -> Any:
    fit = fastols.ols(w.formula, data, by=w.by, **options)
    tidy, _ = fit.tidy(), fit.glance()
    return tidy


def fit_and(method: str, **options: Any) -> Callable:
    return lambda w, data: getattr(fastols.ols(w.formula, data, by=w.by), method)(**options)
