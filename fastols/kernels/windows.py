"""The states of sliding windows. Rows are only ever added, so nothing lingers once it has left."""

import math
from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, onward, routine
from fastols.kernels.moves import float64_at
from fastols.kernels.simd.layouts import (
    constant,
    fetch,
    gather,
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
    as_vectors,
    by_layout,
    largest,
    maximum,
    minimum,
    splat,
    sqrt,
    view,
    where,
)
from fastols.kernels.state import (
    DROPPED,
    HIGH,
    INVALID,
    LOG_WEIGHT,
    LOW,
    NOBS,
    OFFSET,
    SHIFT,
    WEIGHT,
    State,
    add_row,
    clear,
    copy,
    gather_state,
    merge,
    scatter_state,
    state_of,
    view_state,
)
from fastols.kernels.tiles import TILE_ROWS, WEIGHTS, Rows, load_weights, locate_column
from fastols.thresholds import THRESHOLDS

# Along a record, which is all that a sweep reads of a row. FADE multiplies the weights of all the
# rows before it. The weight is 0 if the row is not usable, and its logarithm NaN if it is invalid.
# The design's columns start at COLUMNS, and an indicator for each level follows them.
FADE, _WEIGHT, _LOG_WEIGHT, COLUMNS = range(4)


@kernel
def write_records(rows: Rows, first: int, tile: Floats, out: Floats) -> None:
    """Fill in all but the fade, for the rows from ``first`` on."""
    n_columns = len(rows.first_part) - 1
    for done in range(0, len(out), TILE_ROWS):
        start, count = first + done, min(TILE_ROWS, len(out) - done)
        load_weights(rows, 0, start, count, as_vectors(tile), False)
        weights, records = tile[WEIGHTS], out[done:]
        for i in onward(0, count):
            plain = weights[i] == 0.0 or weights[i] == 1.0
            records[i, _WEIGHT] = abs(weights[i])
            records[i, _LOG_WEIGHT] = 0.0 if plain else math.log(weights[i]) + weights[i] * 0.0
        for j in range(n_columns):
            address = locate_column(rows, 0, j, start, count, tile, j)
            for i in onward(0, count):
                value = where(weights[i] != 0.0, float64_at(address, i), 0.0)
                records[i, np.uint64(COLUMNS + j)] = value
                records[i, _LOG_WEIGHT] += value * 0.0
        for factor in range(len(rows.first_level) - 1):
            low, high = rows.first_level[factor], rows.first_level[factor + 1]
            for i in range(count):
                code = where(
                    weights[i] != 0.0, float64_at(rows.addresses[0, factor], start + i), -1
                )
                records[i, _LOG_WEIGHT] += code * 0.0
                for level in range(low, high):
                    records[i, COLUMNS + n_columns + level] = code == level - low


class Sweep(NamedTuple):
    """Windows [start, stop) of some records. Neither bound may decrease.

    If they all hold the record at the last start, they may also hold further rows just before it,
    which are given as a state.
    """

    records: Floats  # At least one.
    bounds: Floats  # (2, windows)
    common: State
    common_fade: float  # What those rows multiply the weights of earlier ones by.
    fading: bool  # Whether any fade is not 1.


class _Scratch(NamedTuple):
    """The buffers of a sweep over windows."""

    record: Vectors
    gap: Vectors
    running: State
    suffixes: State  # One for each window of eight stretches, or else the results themselves.


def slide(windows: Sweep, out: State, factored: bool) -> None:
    """Reduce each window to a state, in which the last row has not faded.

    The windows of a stretch all straddle one pivot, so each is a suffix of the rows before it plus
    a prefix of those after. A sweep back and a sweep forward give them all: a row is added about
    twice, however long the window. Where a stretch's windows only grow, once will do.
    """
    edges = np.empty(windows.bounds.shape[1] + 1)
    n_stretches, longest, growing = find_stretches(windows.bounds, edges)
    n_suffixes = 1 if growing else longest
    across = 2 * n_stretches > LANES
    across &= LANES * n_suffixes * out.bytes_each <= THRESHOLDS.suffix_bytes
    record, gap = new_buffers(across, windows.records.shape[1:], out.moments.shape[2:])
    suffixes = out.buffers(across, n_suffixes) if across else out
    buffers = _Scratch(record, gap, out.buffers(across), suffixes)
    sweep(across, windows, edges[: n_stretches + 1], growing, out, factored, buffers)


@kernel
def find_stretches(bounds: Floats, edges: Floats) -> tuple[int, int, bool]:
    """Write each stretch's first window, and then the end.

    Returns their number, the longest, and whether the windows of each share their start.
    """
    count = longest = first = 0
    starts, stops, growing = bounds[0], bounds[1], True
    for window in range(1, len(starts) + 1):
        if window == len(starts) or starts[window] >= max(stops[first], starts[first] + 1):
            edges[count], edges[count + 1] = first, window
            growing &= starts[window - 1] == starts[first]
            count, longest, first = count + 1, max(longest, window - first), window
    return count, longest, growing


@in_both_layouts
def sweep(
    like: Vector,
    windows: Sweep,
    edges: Floats,
    growing: bool,
    out: State,
    factored: bool,
    buffers: _Scratch,
) -> None:
    """The work of ``slide``, on eight stretches at a time or on one."""
    record, gap = view(buffers.record, like), view(buffers.gap, like)
    running, suffixes = view_state(buffers.running, like), view_state(buffers.suffixes, like)
    starts, stops = address_of(windows.bounds[0]), address_of(windows.bounds[1])
    for k in range(0, len(edges) - 1, n_models(like)):
        stretch = minimum(positions(k, like), len(edges) - 2)
        first, last = fetch(address_of(edges), stretch), fetch(address_of(edges), stretch + 1) - 1
        pivot, steps = fetch(starts, last), int(largest(splat(last - first))) + 1
        base = by_layout(like, lane_index(first, 0), 0)
        gather_state(windows.common, constant(0.0, like), running)
        if not growing:
            row, factor = pivot, constant(windows.common_fade, like)
            for step in range(steps - 1, -1, -1):
                start = fetch(starts, minimum(first + step, last))
                while anywhere(row > start):
                    wanted = row > start
                    row -= where(wanted, 1.0, 0.0)
                    gather(windows.records, where(wanted, row, 0.0), record)
                    _add_record(running, record, wanted, factor, gap, factored)
                    factor *= where(wanted, record[FADE], 1.0)
                copy(state_of(suffixes, base + step), running)
            clear(running)
        row, factor = pivot, constant(1.0, like)
        for step in range(steps):
            window = minimum(first + step, last)
            stop = fetch(stops, window)
            while anywhere(row < stop):
                wanted = row < stop
                gather(windows.records, where(wanted, row, 0.0), record)
                if windows.fading:
                    _fade(running, where(wanted, record[FADE], 1.0), factored)
                    factor *= where(wanted, record[FADE], 1.0)
                _add_record(running, record, wanted, constant(1.0, like), gap, factored)
                row += where(wanted, 1.0, 0.0)
            whole = running
            if not growing:
                whole = state_of(suffixes, base + step)
                if windows.fading:
                    _fade(whole, factor, factored)
                merge(whole, running, gap, factored)
            if growing or n_models(like) > 1:
                scatter_state(whole, out, window)


@routine
def _fade(state: State, factor: Vector, factored: bool) -> None:
    """Multiply the weights of all a state's rows."""
    state.counts[WEIGHT] *= factor
    triangle, factor = state.triangle, sqrt(factor) if factored else factor
    for i in range(len(triangle)):
        for j in onward(i, len(triangle)):
            triangle[i, j] *= factor


@routine
def _add_record(
    state: State, record: Vectors, wanted: Vector, factor: Vector, gap: Vectors, factored: bool
) -> None:
    """``merge`` for one row, where ``wanted``, with its weight times a factor. It keeps no digest."""
    counts, moments = state.counts, state.moments
    usable, log_weight = wanted & (record[_WEIGHT] != 0.0), where(wanted, record[_LOG_WEIGHT], 0.0)
    mine, theirs = counts[WEIGHT], where(wanted, record[_WEIGHT] * factor, 0.0)
    first, heavier = counts[NOBS] == 0.0, mine >= theirs
    counts[NOBS] += where(usable, 1.0, 0.0)
    counts[DROPPED] += where(wanted, where(usable, 0.0, 1.0), 0.0)
    counts[INVALID] += where(log_weight != log_weight, 1.0, 0.0)
    counts[LOG_WEIGHT] += log_weight
    counts[WEIGHT] = mine + theirs
    whole = where(mine + theirs == 0.0, 0.0, 1.0 / (mine + theirs))
    share = where(heavier, theirs, 0.0 - mine) * whole
    for j in onward(0, len(gap)):
        x, shift, offset = record[COLUMNS:][j], moments[SHIFT, j], moments[OFFSET, j]
        gap[j] = where(usable, (x - shift) - offset, 0.0)
        shift, offset = where(heavier, shift, x), where(heavier, offset, 0.0) + share * gap[j]
        mean = shift + offset
        moments[SHIFT, j], moments[OFFSET, j] = mean, offset - (mean - shift)
        low, high = moments[LOW, j], moments[HIGH, j]
        moments[LOW, j] = where(usable & (first | (x < low)), x, low)
        moments[HIGH, j] = where(usable & (first | (x > high)), x, high)
    for level in range(len(state.seen)):
        met = where(wanted, record[COLUMNS + len(gap) + level], 0.0)
        state.seen[level] = maximum(state.seen[level], met)
    add_row(state.triangle, gap, mine * whole * theirs, factored)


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
