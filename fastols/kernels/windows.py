"""The states of sliding windows. Rows are only ever added, so nothing lingers once it has left."""

import math

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.state import (
    DROPPED,
    HIGH,
    INVALID,
    LOG_WEIGHT,
    LOW,
    NOBS,
    SHIFT,
    WEIGHT,
    State,
    add_row,
    clear,
    copy,
    merge,
    merge_moments,
)
from fastols.kernels.tiles import (
    TILE_ROWS,
    WEIGHTS,
    Rows,
    load_weights,
    locate_column,
    n_vectors,
    new_tile,
    read,
)
from fastols.kernels.vectors import as_vectors, first_lanes, load, total


def single_rows(rows: Rows, count: int, like: State) -> State:
    """The state of each row by itself, without the triangle, which would be zero."""
    columns = like.moments.shape[2]
    singles = State.empty(count, columns, like.seen.shape[1], 0)
    load_single_rows(rows, singles, new_tile(columns))
    return singles


@kernel
def load_single_rows(rows: Rows, out: State, tile: Floats) -> None:
    vectors = as_vectors(tile)
    for start in range(0, len(out.counts), TILE_ROWS):
        count = min(TILE_ROWS, len(out.counts) - start)
        load_weights(rows, 0, start, count, vectors, False)
        for j in range(out.moments.shape[2]):
            address = locate_column(rows, 0, j, start, count, tile, j)
            for v in range(n_vectors(count)):
                vectors[j, v] = read(address, v, count)
        for i in range(count):
            clear(out, start + i)
            _describe_row(rows, tile, i, out, start + i)


@routine
def _describe_row(rows: Rows, tile: Floats, i: int, out: State, row: int) -> None:
    weight, counts, moments = tile[WEIGHTS, i], out.counts[row], out.moments[row]
    counts[NOBS], counts[DROPPED] = weight != 0.0, weight == 0.0
    if weight == 0.0:
        return
    finite = weight * 0.0
    for j in range(moments.shape[1]):
        moments[SHIFT, j] = moments[LOW, j] = moments[HIGH, j] = tile[j, i]
        finite += tile[j, i] * 0.0
    for factor in range(len(rows.first_level) - 1):
        finite += _code(rows, factor, row) * 0.0
    if finite != 0.0 or weight < 0.0:
        counts[INVALID] = 1.0  # With no weight, its values reach no window.
        return
    counts[WEIGHT], counts[LOG_WEIGHT] = weight, 0.0 if weight == 1.0 else math.log(weight)
    for factor in range(len(rows.first_level) - 1):
        out.seen[row, rows.first_level[factor] + int(_code(rows, factor, row))] = 1.0


@routine
def _code(rows: Rows, factor: int, row: int) -> float:
    return total(load(rows.addresses[0, factor], row, first_lanes(1)))


@kernel
def slide(
    singles: State,
    starts: Ints,
    stops: Ints,
    common: State,
    out: State,
    running: State,
    gap: Floats,
    factored: bool,
) -> None:
    """Reduce each window [start, stop) of single rows to a state. Neither bound may decrease.

    ``common`` is the one state of further rows that all the windows hold.

    The windows that straddle one pivot are each a suffix of the rows before it plus a prefix of
    those after. A sweep back and a sweep forward give them all, so a row is added about twice,
    however long the window.
    """
    first = 0
    while first < len(starts):
        pivot, last = stops[first], first
        while last + 1 < len(starts) and starts[last + 1] <= pivot:
            last += 1
        copy(running, 0, common, 0)
        row = pivot
        for window in range(last, first - 1, -1):
            while row > starts[window]:
                row -= 1
                add_row(
                    running.triangle[0], gap, merge_moments(running, 0, singles, row, gap), factored
                )
            copy(out, window, running, 0)
        clear(running, 0)
        row = pivot
        for window in range(first, last + 1):
            while row < stops[window]:
                add_row(
                    running.triangle[0], gap, merge_moments(running, 0, singles, row, gap), factored
                )
                row += 1
            merge(out, window, running, 0, gap, factored)
        first = last + 1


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
