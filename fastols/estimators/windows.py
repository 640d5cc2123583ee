"""Fit a model to each row's window, a few thousand windows at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Request
from fastols.estimators.rowpass import evaluate_rows, row_models
from fastols.estimators.spans import Window, month_numbers, window_bounds
from fastols.formula.design import Model
from fastols.groups.ranks import ranks_of
from fastols.io.arrays import canonical, flags_of, new_array
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.state import NOBS, State
from fastols.kernels.threads import ordered_map
from fastols.kernels.tiles import Rows
from fastols.kernels.windows import slide
from fastols.rows.blocks import Block
from fastols.rows.doubles import address_of
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loader
from fastols.rows.progress import Progress
from fastols.states import accuracy
from fastols.states.merge import Totals

_CHUNK_BYTES = 2**23  # Of states, which then stay in the cache from one step to the next.


def in_window_order(request: Request, table: pa.Table, order_by: str | None) -> tuple[Block, Ints]:
    """The rows that get a model, by group and then by ``order_by``; and that column as integers."""
    reading = request.reading
    rows = reading.rows_in_subset(table)
    if order_by is None:
        return Block.of(table, reading.by, rows), np.empty(0, np.int64)
    times = canonical(Block.of(table, rows=rows).column(order_by))
    if times.null_count:
        known = np.flatnonzero(flags_of(times.is_valid()))
        rows, times = known if rows is None else rows[known], times.drop_null()
    block = Block.of(table, reading.by, rows)
    ticks = ranks_of(times, reading.scan.categories.get(order_by))
    _, starts, order = block.runs
    sorted_ticks = ticks if order is None else ticks[order]
    falls = np.flatnonzero(sorted_ticks[1:] < sorted_ticks[:-1]) + 1
    if not np.isin(falls, starts).all():
        by_time = np.argsort(ticks, kind="stable")
        within = Block.of(table, reading.by, by_time if rows is None else rows[by_time]).runs
        both = by_time if within.order is None else by_time[within.order]
        return replace(block, runs=within._replace(order=both.astype(np.int32))), ticks[both]
    return block, sorted_ticks


class Sliding:
    """A table's rows in window order. Each is the place of one window."""

    def __init__(
        self,
        request: Request,
        model: Model,
        table: pa.Table,
        order_by: str | None,
        window: Window,
        include_current: bool,
    ) -> None:
        self.model, self.min_obs, self.threads = model, request.min_obs, request.reading.threads
        self.include_current, self.loader = include_current, Loader(model.design)
        block, ticks = in_window_order(request, table, order_by)
        positions = block.positions
        self.size, self.positions = block.size, positions
        times = (
            None
            if order_by is None or window.unit in ("rows", "all")
            else canonical(block.column(order_by))
        )
        months = None
        if times is not None and window.unit == "mo" and block.size:
            months = month_numbers(block.in_run_order(times))
        kind = None if times is None else times.type
        self.starts, self.stops = window_bounds(
            window, include_current, block.runs.starts, ticks, months, kind
        )
        # Tables are made later, from copies that the caller cannot change.
        inputs = Inputs(block, model.design.levels)
        self.columns = [inputs[value] for value in model.design.inputs]
        if positions is None:
            self.columns = [
                np.positive(column, out=new_array(len(column))) for column in self.columns
            ]
        self.chunk = max(64, _CHUNK_BYTES // self.loader.bytes_a_state)
        self.stride = max(self.chunk // 8, math.isqrt(self.size))
        self.summaries: dict[bool, State] = {}

    def rows_from(self, first: int) -> Rows:
        addresses = np.array([list(map(address_of, self.columns))]) + 8 * first
        return self.loader.template._replace(addresses=addresses)

    def visit(
        self, work: Callable[[Fitted, Ints], None], progress: Progress, wanted: Flags | None = None
    ) -> None:
        """Call ``work`` with the models of each chunk of windows, and their places."""
        leaps = (np.diff(self.starts) > self.chunk) | (np.diff(self.stops) > self.chunk)
        edges = np.union1d([*range(0, self.size, self.chunk), self.size], np.flatnonzero(leaps) + 1)
        chunks = (slice(start, stop) for start, stop in pairwise(edges.tolist()))

        def run(chunk: slice) -> int:
            places = np.arange(chunk.start, chunk.stop)
            if len(places := places if wanted is None else places[wanted[chunk]]):
                work(self.fit(places), places)
            return chunk.stop - chunk.start

        with progress.task("Sliding", self.size) as advance:
            for done in ordered_map(run, chunks, self.threads):
                advance(done)

    def fit(self, places: Ints) -> Fitted:
        """By cross-products, and then by rotations for the windows where those lose digits."""
        state = self._reduce(places, factored=False)
        unsafe, known = accuracy.try_cholesky(self.model, state, threads=1)
        fitted = Fitted.solve(self.model, state, self.min_obs, 1, known=known)
        again = (unsafe | accuracy.rough(fitted.solution)) & (state.counts[:, NOBS] >= self.min_obs)
        if not again.any():
            return fitted
        state.put(again, self._reduce(places[again], factored=True))
        return Fitted.solve(self.model, state, self.min_obs, 1)

    def _reduce(self, places: Ints, factored: bool) -> State:
        state = self.loader.new_state(len(places))
        if not len(places):
            return state
        starts, stops = self.starts[places], self.stops[places]
        # Long windows share most of their rows, and whole strides of those are summarised once.
        first, last = -(-starts[-1] // self.stride), stops[0] // self.stride
        if first < last:
            common = Totals(state.like(1), factored)
            common.add(
                self._summaries(factored).take(slice(first, last)), np.zeros(last - first, np.int64)
            )
            pieces = [(starts[0], first * self.stride), (last * self.stride, stops[-1])]
            shared, stops = common.state, stops - (last - first) * self.stride
        else:
            pieces, shared = [(starts[0], stops[-1])], state.of_no_rows()
        singles = self._single_rows(pieces)
        slide(singles, starts - starts[0], stops - starts[0], shared, state, factored)
        return state

    def _single_rows(self, pieces: list[tuple[int, int]]) -> State:
        """The state of each row of some ranges, and then of no rows. Their triangles would be zero."""
        like, first = self.loader.new_state(0), 0
        size = sum(stop - start for start, stop in pieces)
        singles = State.empty(size + 1, like.moments.shape[2], like.seen.shape[1], 0, new_array)
        singles.put([size], singles.of_no_rows())
        for start, stop in pieces:
            edges = np.arange(stop - start + 1)
            accumulate(self.rows_from(start), edges, first + edges[:-1, None], singles, False)
            first += stop - start
        return singles

    def _summaries(self, factored: bool) -> State:
        if factored not in self.summaries:  # Threads that race here find the same values.
            state = self.loader.new_state(self.size // self.stride)
            edges = np.arange(state.size + 1) * self.stride
            accumulate(
                self.rows_from(0), edges, np.arange(state.size).reshape(-1, 1), state, factored
            )
            self.summaries[factored] = state
        return self.summaries[factored]

    def own_rows(self, fitted: Fitted, places: Ints) -> dict[str, Floats]:
        """Each window's own row under its model."""
        first = int(places[0]) if len(places) else 0
        offsets = places - first
        models = np.full(offsets.max(initial=-1) + 1, -1)
        models[offsets] = np.where(fitted.has_estimates, np.arange(fitted.size), -1)
        names, starts = ["fitted", "resid"], np.arange(len(models) + 1)
        found, _ = evaluate_rows(
            self.rows_from(first), starts, models, row_models(fitted), names, self.include_current
        )
        return {name: found[name][offsets] for name in names}
