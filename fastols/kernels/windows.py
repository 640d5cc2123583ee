"""The states of sliding windows. Rows are only ever added, so nothing lingers once it has left."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.simd.layouts import (
    constant,
    fetch,
    in_both_layouts,
    lane_index,
    n_models,
    new_buffers,
    positions,
)
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    anywhere,
    by_layout,
    largest,
    minimum,
    splat,
    view,
    where,
)
from fastols.kernels.state import (
    State,
    add_row,
    clear,
    copy,
    gather_state,
    merge,
    merge_moments,
    scatter_state,
    state_of,
    view_state,
)
from fastols.thresholds import THRESHOLDS


class _Scratch(NamedTuple):
    single: State
    running: State
    suffixes: State  # One for each window of eight stretches, or else the results themselves.
    gap: Vectors


def slide(
    singles: State, starts: Ints, stops: Ints, common: State, out: State, factored: bool
) -> None:
    """Reduce each window [start, stop) of single rows to a state. Neither bound may decrease.

    ``singles`` ends with a state of no rows. ``common`` is the one state of any further rows that
    all the windows hold.

    The windows of a stretch all straddle one pivot, so each is a suffix of the rows before it plus
    a prefix of those after. A sweep back and a sweep forward give them all: a row is added about
    twice, however long the window.
    """
    bounds, edges = np.array([starts, stops], np.float64), np.empty(len(starts) + 1)
    n_stretches, longest = find_stretches(bounds, edges)
    across = 2 * n_stretches > LANES and LANES * longest * out.bytes_each <= THRESHOLDS.suffix_bytes
    gap = new_buffers(across, out.moments.shape[2:])[0]
    suffixes = out.buffers(across, longest) if across else out
    buffers = _Scratch(singles.buffers(across), out.buffers(across), suffixes, gap)
    sweep(across, singles, bounds, edges[: n_stretches + 1], common, out, factored, buffers)


@kernel
def find_stretches(bounds: Floats, edges: Floats) -> tuple[int, int]:
    """Write each stretch's first window, and then the end. Returns their number and the longest."""
    count = longest = first = 0
    for window in range(bounds.shape[1] + 1):
        if window == bounds.shape[1] or bounds[0, window] > bounds[1, first]:
            edges[count], edges[count + 1] = first, window
            count, longest, first = count + 1, max(longest, window - first), window
    return count, longest


@in_both_layouts
def sweep(
    like: Vector,
    singles: State,
    bounds: Floats,
    edges: Floats,
    common: State,
    out: State,
    factored: bool,
    buffers: _Scratch,
) -> None:
    running, suffixes = view_state(buffers.running, like), view_state(buffers.suffixes, like)
    scratch = _Scratch(view_state(buffers.single, like), running, suffixes, view(buffers.gap, like))
    starts, stops = address_of(bounds[0]), address_of(bounds[1])
    for k in range(0, len(edges) - 1, n_models(like)):
        stretch = minimum(positions(k, like), len(edges) - 2)
        first, last = fetch(address_of(edges), stretch), fetch(address_of(edges), stretch + 1) - 1
        pivot, steps = fetch(stops, first), int(largest(splat(last - first))) + 1
        base = by_layout(like, lane_index(first, 0), 0)
        gather_state(common, constant(0.0, like), running)
        row = pivot
        for step in range(steps - 1, -1, -1):
            start = fetch(starts, minimum(first + step, last))
            while anywhere(row > start):
                _add_single(singles, row - 1.0, row > start, scratch, factored)
                row -= where(row > start, 1.0, 0.0)
            copy(state_of(suffixes, base + step), running)
        clear(running)
        row = pivot
        for step in range(steps):
            stop = fetch(stops, minimum(first + step, last))
            while anywhere(row < stop):
                _add_single(singles, row, row < stop, scratch, factored)
                row += where(row < stop, 1.0, 0.0)
            window = state_of(suffixes, base + step)
            merge(window, running, scratch.gap, factored)
            if n_models(like) > 1:
                scatter_state(window, out, minimum(first + step, last))


@routine
def _add_single(
    singles: State, row: Vector, wanted: Vector, scratch: _Scratch, factored: bool
) -> None:
    if n_models(row) > 1:
        gather_state(singles, where(wanted, row, len(singles.counts) - 1), scratch.single)
    single = by_layout(row, state_of(singles, max(lane_index(row, 0), 0)), scratch.single)
    weight = merge_moments(scratch.running, single, scratch.gap)
    add_row(scratch.running.triangle, scratch.gap, weight, factored)


@kernel
def first_within(starts: Ints, ticks: Ints, reach: int, out: Ints) -> None:
    """For each row, the first in its run whose ticks are less than ``reach`` below its own.

    The ticks of a run are sorted. With a reach of 0 this is the row after its ties.
    """
    for run in range(len(starts) - 1):
        first = starts[run]
        for row in range(starts[run], starts[run + 1]):
            while (
                first < starts[run + 1]
                and ticks[first] <= ticks[row]
                and np.uint64(ticks[row]) - np.uint64(ticks[first]) >= np.uint64(reach)
            ):
                first += 1
            out[row] = first
