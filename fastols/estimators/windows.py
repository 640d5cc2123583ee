"""Fit a model to each row's window, a few thousand windows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fastols.estimators.decay import forget_faded, with_decayed_errors
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Ols, least_squares
from fastols.estimators.rowpass import evaluate_rows, row_models
from fastols.estimators.spans import Ordered, Span, clock_of, window_bounds
from fastols.estimators.tolerance import column_tolerance
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.groups.ranks import ranks_of, sortable
from fastols.groups.runs import Runs
from fastols.io.arrays import flags_of, new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loaded, Loader, load_columns
from fastols.states.accuracy import factor
from fastols.states.series import Clock, Series, usable_rows
from fastols.states.states import CrossProducts, Triangles, bytes_a_state
from fastols.thresholds import THRESHOLDS


@dataclass(frozen=True)
class Windows(Ols):
    """Least squares on each row's window. The options are ``rolling``'s."""

    window: Span
    order_by: str | None
    include_current: bool
    halflife: Span | None = None
    step: int = 1
    column_fields, absorbs = ("order_by",), False


def in_window_order(data: Data, table: pa.Table, order_by: str | None) -> Ordered:
    """The rows that get a model, by group and then by ``order_by``."""
    rows = data.rows_in_subset(table)
    if order_by is None:
        return Ordered(Block.of(table, data.by, rows), np.empty(0, np.int64), None)
    field, categories = data.scan.schema.field(order_by), data.scan.categories.get(order_by)
    times = sortable(field, Block.of(table, rows=rows).column(order_by), categories)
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
        block = replace(block, runs=within._replace(order=both.astype(np.int32)))
        sorted_ticks = ticks[both]
    return Ordered(block, sorted_ticks, times)


def _every(step: int, runs: Runs) -> Flags | None:
    """The rows of each run whose number, from 1, is a multiple of ``step``; unless that is all."""
    if step == 1:
        return None
    numbers = np.arange(1, runs.starts[-1] + 1) - runs.spread(runs.starts[:-1])
    return numbers % min(step, len(numbers) + 1) == 0


class Sliding:
    """A table's rows in window order. Each is the place of one window."""

    def __init__(
        self, windows: Windows, model: Model, data: Data, table: pa.Table, min_obs: int
    ) -> None:
        self.windows, self.model, self.min_obs = windows, model, min_obs
        ordered = in_window_order(data, table, windows.order_by)
        block = ordered.block
        self.size, self.positions = block.size, block.positions
        self.starts, self.stops = window_bounds(windows.window, windows.include_current, ordered)
        self.due = _every(windows.step, block.runs)  # The places that get a model, if not all.
        # Tables are made later, from copies that the caller cannot change.
        inputs = Inputs(block, model.design.levels)
        columns = [inputs[value] for value in model.design.inputs]
        if self.positions is None:
            columns = [np.positive(column, out=new_array(len(column))) for column in columns]
        self.columns, self.rows = columns, Loader(model.design).of_arrays(columns)
        self.chunk = max(4, THRESHOLDS.chunk_bytes // bytes_a_state(self.rows.shape))
        self.clock = None
        if halflife := windows.halflife:
            times, per_tick = clock_of(halflife, ordered)
            usable = usable_rows(self.rows, columns)
            self.clock = Clock.of(times, per_tick / halflife.length, usable)
        self.series = self._series(self.rows, self.columns, 1)

    def is_of(self, data: Data, table: pa.Table) -> bool:
        """Whether a table has these rows, in the same places."""
        block = in_window_order(data, table, self.windows.order_by).block
        inputs = Inputs(block, self.model.design.levels)
        pairs = zip(self.model.design.inputs, self.columns, strict=True)
        return np.array_equal(block.positions, self.positions) and all(  # type: ignore[arg-type]
            np.array_equal(inputs[value], column, equal_nan=True) for value, column in pairs
        )

    def _series(self, rows: Loaded, inputs: list[Floats], power: int) -> Series:
        """Some rows under a power of their factors."""
        clock = self.clock and self.clock._replace(rate=self.clock.rate * power)
        return Series(rows, inputs, max(self.chunk // 8, math.isqrt(self.size), 1), clock)

    def visit(
        self, work: Callable[[Ints], None], executor: Executor, wanted: Flags | None = None
    ) -> None:
        """Call ``work`` with the places of each chunk of windows."""
        if self.due is not None:
            wanted = self.due if wanted is None else wanted & self.due

        def run(start: int, stop: int) -> None:
            places = np.arange(start, stop)
            chosen = places if wanted is None else places[wanted[start:stop]]
            for some in self._between_leaps(chosen):
                work(some)

        edges = pairwise([*range(0, self.size, self.chunk), self.size])
        list(executor.map("Sliding", ((b - a, partial(run, a, b)) for a, b in edges), self.size))

    def _between_leaps(self, places: Ints) -> list[Ints]:
        """Cut some places wherever a bound moves by more than a chunk, so that few rows are loaded."""
        if not len(places):
            return []
        bounds = self.starts, self.stops
        if all(bound[places[-1]] - bound[places[0]] <= 2 * self.chunk for bound in bounds):
            return [places]
        moves = np.maximum(*(np.diff(bound[places]) for bound in bounds))
        return np.split(places, np.flatnonzero(moves > self.chunk) + 1)

    def fit(self, places: Ints, errors: bool = True) -> Fitted:
        """The models of some windows, on one thread. Without ``errors``, trust only their estimates."""
        starts, stops = self.starts[places], self.stops[places]

        def by_qr(chosen: Flags, _: Flags) -> Triangles:
            redone = self.series.reduce(starts[chosen], stops[chosen], Triangles)
            if self.clock:  # Cross-products that have faded out of range end up here.
                forget_faded(redone)
            return redone

        products = self.series.reduce(starts, stops, CrossProducts)
        states, solution, _ = factor(
            products,
            self.model,
            column_tolerance(self.model, products, {}),
            threads=1,
            by_qr=by_qr,
            refinable=False,
            min_obs=max(self.min_obs, 1),
        )
        keys = Keys([], len(places))
        family = Family(keys, [self.model], states, solution=solution, pool=lambda: self._pooled)
        fitted = least_squares(family, self.model, self.min_obs, threads=1)
        if not (self.clock and errors):
            return fitted
        squared, *counts = (one.reduce(starts, stops, Triangles) for one in self._companions)
        total, total_squared = (one.weight for one in counts or (states, squared))
        newest = self.clock.of_newest(stops - 1, np.maximum(places, stops - 1))
        return with_decayed_errors(fitted, squared, total, total_squared, newest)

    @cached_property
    def _companions(self) -> list[Series]:
        """The rows under d²; then, if they have weights of their own, only d and d²."""
        squared = self._series(self.rows, self.columns, 2)
        if self.model.design.weights is None:
            return [squared]
        usable = usable_rows(self.rows, self.columns).astype(np.float64)
        return [squared, *(self._series(load_columns([], usable), [usable], k) for k in (1, 2))]

    @cached_property
    def _pooled(self) -> Triangles:
        """The state of all the valid rows."""
        loader = Loader(self.model.design, met_invalid=np.zeros(1, np.bool_))
        return Triangles.of_runs(loader.of_arrays(self.columns), np.array([0, self.size]))

    def own_rows(self, fitted: Fitted, places: Ints) -> dict[str, Floats]:
        """Each window's own row under its model."""
        first = int(places[0]) if len(places) else 0
        offsets = places - first
        models = np.full(offsets.max(initial=-1) + 1, -1)
        models[offsets] = fitted.numbers_with_estimates
        names, starts = ["fitted", "resid"], np.arange(len(models) + 1)
        found, _ = evaluate_rows(
            self.rows.since(first),
            starts,
            models,
            row_models(fitted),
            names,
            self.windows.include_current,
        )
        if offset := self.model.formula.offset:
            offsets_by_row = self.columns[self.model.design.inputs.index(offset)]
            found["fitted"] += offsets_by_row[first : first + len(models)]
        return {name: found[name][offsets] for name in names}
