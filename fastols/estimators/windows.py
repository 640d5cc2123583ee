"""Fit a model to each row's window, a few thousand windows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Ols, least_squares
from fastols.estimators.rowpass import evaluate_rows, row_models
from fastols.estimators.spans import Window, month_numbers, window_bounds
from fastols.estimators.tolerance import column_tolerance
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.groups.ranks import ranks_of, sortable
from fastols.io.arrays import flags_of, new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loader
from fastols.states.accuracy import factor
from fastols.states.states import CrossProducts, States, Triangles, bytes_a_state
from fastols.thresholds import THRESHOLDS

S = TypeVar("S", bound=States)


@dataclass(frozen=True)
class Windows(Ols):
    """Least squares on each row's window. The options are ``rolling``'s."""

    window: Window
    order_by: str | None
    include_current: bool
    column_fields = ("order_by",)


def in_window_order(data: Data, table: pa.Table, order_by: str | None) -> tuple[Block, Ints]:
    """The rows that get a model, by group and then by ``order_by``; and that column as integers."""
    rows = data.rows_in_subset(table)
    if order_by is None:
        return Block.of(table, data.by, rows), np.empty(0, np.int64)
    times = _times(data, Block.of(table, rows=rows), order_by)
    if times.null_count:
        known = np.flatnonzero(flags_of(times.is_valid()))
        rows, times = known if rows is None else rows[known], times.drop_null()
    block = Block.of(table, data.by, rows)
    ticks = ranks_of(times)
    _, starts, order = block.runs
    sorted_ticks = ticks if order is None else ticks[order]
    falls = np.flatnonzero(sorted_ticks[1:] < sorted_ticks[:-1]) + 1
    if not np.isin(falls, starts).all():
        by_time = np.argsort(ticks, kind="stable")
        within = Block.of(table, data.by, by_time if rows is None else rows[by_time]).runs
        both = by_time if within.order is None else by_time[within.order]
        return replace(block, runs=within._replace(order=both.astype(np.int32))), ticks[both]
    return block, sorted_ticks


def _times(data: Data, block: Block, order_by: str) -> pa.Array:
    field, categories = data.scan.schema.field(order_by), data.scan.categories.get(order_by)
    return sortable(field, block.column(order_by), categories)


def _bounds(windows: Windows, data: Data, block: Block, ticks: Ints) -> tuple[Ints, Ints]:
    """Where the window of each of a block's rows starts and stops."""
    window, kind, months = windows.window, None, None
    if windows.order_by is not None and window.unit not in ("rows", "all"):
        times = _times(data, block, windows.order_by)
        kind = times.type
        if window.unit == "mo" and block.size:
            months = month_numbers(block.in_run_order(times))
    return window_bounds(window, windows.include_current, block.runs.starts, ticks, months, kind)


class Sliding:
    """A table's rows in window order. Each is the place of one window."""

    def __init__(
        self, windows: Windows, model: Model, data: Data, table: pa.Table, min_obs: int
    ) -> None:
        self.model, self.min_obs, self.include_current = model, min_obs, windows.include_current
        block, ticks = in_window_order(data, table, windows.order_by)
        self.size, self.positions = block.size, block.positions
        self.starts, self.stops = _bounds(windows, data, block, ticks)
        # Tables are made later, from copies that the caller cannot change.
        inputs = Inputs(block, model.design.levels)
        columns = [inputs[value] for value in model.design.inputs]
        if self.positions is None:
            columns = [np.positive(column, out=new_array(len(column))) for column in columns]
        self.rows = Loader(model.design).of_arrays(columns)
        offset = model.formula.offset
        self.offset = columns[model.design.inputs.index(offset)] if offset else None
        self.chunk = max(4, THRESHOLDS.chunk_bytes // bytes_a_state(self.rows.shape))
        self.stride = max(self.chunk // 8, math.isqrt(self.size), 1)
        self._strides: dict[type[States], States] = {}

    def visit(
        self, work: Callable[[Fitted, Ints], None], executor: Executor, wanted: Flags | None = None
    ) -> None:
        """Call ``work`` with the models of each chunk of windows, and their places."""
        leaps = (np.diff(self.starts) > self.chunk) | (np.diff(self.stops) > self.chunk)
        edges = np.union1d([*range(0, self.size, self.chunk), self.size], np.flatnonzero(leaps) + 1)

        def run(start: int, stop: int) -> None:
            places = np.arange(start, stop)
            if len(places := places if wanted is None else places[wanted[start:stop]]):
                work(self.fit(places), places)

        tasks = ((b - a, partial(run, a, b)) for a, b in pairwise(edges.tolist()))
        list(executor.map("Sliding", tasks, self.size))

    def fit(self, places: Ints) -> Fitted:
        """The models of some windows, on one thread."""
        products = self._reduce(places, CrossProducts)
        states, solution, _ = factor(
            products,
            self.model,
            column_tolerance(self.model, products, {}),
            threads=1,
            by_qr=lambda chosen, _: self._reduce(places[chosen], Triangles),
            refinable=False,
            min_obs=max(self.min_obs, 1),
        )
        keys = Keys([], len(places))
        family = Family(keys, [self.model], states, solution=solution, pool=lambda: self._pooled)
        return least_squares(family, self.model, self.min_obs, threads=1)

    @cached_property
    def _pooled(self) -> Triangles:
        """The state of all the valid rows."""
        loader = Loader(self.model.design, met_invalid=np.zeros(1, np.bool_))
        rows = self.rows._replace(
            packed=loader.template._replace(addresses=self.rows.packed.addresses)
        )
        return Triangles.of_runs(rows, np.array([0, self.size]))

    def _reduce(self, places: Ints, kind: type[S]) -> S:
        states, common = (
            kind.empty(len(places), self.rows.shape),
            kind.of_no_rows(1, self.rows.shape),
        )
        if not len(places):
            return states
        starts, stops = self.starts[places], self.stops[places]
        pieces = [(starts[0], stops[-1])]
        # Long windows share most of their rows, and whole strides of those are reduced once.
        first, last = -(-starts[-1] // self.stride), stops[0] // self.stride
        if first < last:
            common.merge(
                self._of_strides(kind).take(slice(first, last)), np.zeros(last - first, np.int64)
            )
            pieces = [(starts[0], first * self.stride), (last * self.stride, stops[-1])]
            stops = stops - (last - first) * self.stride
        states.slide(self._single_rows(pieces), starts - starts[0], stops - starts[0], common)
        return states

    def _single_rows(self, pieces: list[tuple[int, int]]) -> States:
        """The state of each row of some ranges, and then of no rows. Their triangles would be zero."""
        shape, first = self.rows.shape._replace(width=0), 0
        size = sum(stop - start for start, stop in pieces)
        singles = CrossProducts.empty(size + 1, shape)
        singles.put([size], singles.of_no_rows(1, shape))
        for start, stop in pieces:
            edges = np.arange(stop - start + 1)
            singles.reduce(self.rows.since(start), edges, first + edges[:-1, None])
            first += stop - start
        return singles

    def _of_strides(self, kind: type[S]) -> S:
        if kind not in self._strides:  # Threads that race here find the same values.
            edges = np.arange(self.size // self.stride + 1) * self.stride
            self._strides[kind] = kind.of_runs(self.rows, edges)
        return self._strides[kind]  # type: ignore[return-value]

    def own_rows(self, fitted: Fitted, places: Ints) -> dict[str, Floats]:
        """Each window's own row under its model."""
        first = int(places[0]) if len(places) else 0
        offsets = places - first
        models = np.full(offsets.max(initial=-1) + 1, -1)
        models[offsets] = np.where(fitted.has_estimates, np.arange(fitted.size), -1)
        names, starts = ["fitted", "resid"], np.arange(len(models) + 1)
        found, _ = evaluate_rows(
            self.rows.since(first), starts, models, row_models(fitted), names, self.include_current
        )
        if self.offset is not None:
            found["fitted"] += self.offset[first : first + len(models)]
        return {name: found[name][offsets] for name in names}
