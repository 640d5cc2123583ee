"""Reduce runs of rows to states: by cross-products, or by Householder reflections."""

import math
from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.products import cross_products, reflect_in
from fastols.kernels.simd.elementary import log
from fastols.kernels.simd.layouts import (
    Count,
    constant,
    fetch,
    fill_zeros,
    maxima,
    minima,
    most,
    n_vectors,
    positions,
    totals,
)
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    anywhere,
    as_vectors,
    by_layout,
    exponent,
    first_lanes,
    lane_numbers,
    load,
    magnitude,
    maximum,
    minimum,
    muladd,
    prefetch,
    product,
    smallest,
    splat,
    sqrt,
    unit,
    where,
)
from fastols.kernels.staging import Stage, new_stage, next_runs, of_runs, split_runs, stage_runs
from fastols.kernels.state import (
    DIGEST,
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
    merge,
    merge_moments,
    scatter_state,
    state_of,
    view_state,
)
from fastols.kernels.tiles import (
    ROOTS,
    TILE_ROWS,
    WEIGHTS,
    Rows,
    load_weights,
    locate_column,
    mark_levels,
    new_tile,
)


class _Buffers(NamedTuple):
    """Scratch space for one long run."""

    piece: State  # Two: for a tile's rows, and for the shared columns of those before it.
    tile: Floats
    row: Floats
    shared: Ints  # How many of each variant's columns are left to the variant before it.


def accumulate(rows: Rows, starts: Ints, slots: Ints, states: State, factored: bool) -> None:
    """Reduce each run of rows, in each variant, to the state in its slot. Skip a slot of -1."""
    columns, (short, long) = states.moments.shape[2], split_runs(starts, states.triangle.shape[1])
    if len(short):
        scratch = states.buffers(across=True), new_stage(rows, columns)
        reduce_short_runs(rows, starts, short, slots, states, factored, *scratch)
    if len(long):
        reduce = reduce_by_reflections if factored else reduce_by_cross_products
        shared = np.empty(slots.shape[1], np.int64)
        buffers = _Buffers(states.like(2), new_tile(columns), np.empty(columns), shared)
        reduce(rows, starts, long, slots, states, buffers)


@kernel
def reduce_by_cross_products(
    rows: Rows, starts: Ints, runs: Ints, slots: Ints, states: State, buffers: _Buffers
) -> None:
    """Reduce long runs to cross-products. Each tile's state is merged into its run's.

    While a variant has used the same rows as the one before, it merges only its own columns. It
    takes over the others when their rows first differ, or at the last tile.
    """
    piece, before = state_of(buffers.piece, 0), state_of(buffers.piece, 1)
    tile, row, shared = buffers.tile, buffers.row, buffers.shared
    for run in runs:
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count, again = min(TILE_ROWS, starts[run + 1] - start), False
            for variant in range(slots.shape[1]):
                if slots[run, variant] < 0:
                    continue
                state = state_of(states, slots[run, variant])
                direct = start == starts[run] and slots.shape[1] == 1
                out = state if direct else piece
                first = _load_centred(rows, variant, start, count, again, tile, out)
                # The next variant's rows are needed first, if there are several.
                ahead = start + (2 * TILE_ROWS if slots.shape[1] == 1 else 0)
                upcoming = rows.addresses[min(variant + 1, slots.shape[1] - 1)], ahead
                cross_products(as_vectors(tile), n_vectors(count), first, out.triangle, upcoming)
                again = True
                if start == starts[run]:
                    shared[variant] = first
                    if not direct:
                        copy(state, piece)
                    continue
                if first == 0 or start + count == starts[run + 1]:
                    _copy_columns(state, before, shared[variant])
                    shared[variant] = 0
                if shared[variant] == 0 and variant + 1 < len(shared):
                    copy(before, state)
                merge(state, piece, row, False, shared[variant])


@routine
def _copy_columns(into: State, other: State, stop: int) -> None:
    """Overwrite the moments and the cross-products of a state's first columns."""
    for j in range(stop):
        for k in range(len(into.moments)):
            into.moments[k, j] = other.moments[k, j]
        for i in range(j + 1):
            into.triangle[i, j] = other.triangle[i, j]


@kernel
def reduce_by_reflections(
    rows: Rows, starts: Ints, runs: Ints, slots: Ints, states: State, buffers: _Buffers
) -> None:
    """Reduce long runs to factored states, folding each tile into the run's R."""
    piece, tile, row = state_of(buffers.piece, 0), buffers.tile, buffers.row
    for run in runs:
        for variant in range(slots.shape[1]):
            if slots[run, variant] < 0:
                continue
            state = state_of(states, slots[run, variant])
            clear(state)
            for start in range(starts[run], starts[run + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[run + 1] - start)
                _load_centred(rows, variant, start, count, False, tile, piece)
                reflect_in(state.triangle, as_vectors(tile), n_vectors(count))
                add_row(state.triangle, row, merge_moments(state, piece, row), True)


@kernel
def reduce_short_runs(
    rows: Rows,
    starts: Ints,
    runs: Ints,
    slots: Ints,
    states: State,
    factored: bool,
    buffers: State,
    stage: Stage,
) -> None:
    """Reduce short runs eight at a time, each in its own lane."""
    out, tile = view_state(buffers, splat(0.0)), as_vectors(stage.tile)
    for variant in range(slots.shape[1]):
        eight, place = next_runs(runs, slots[:, variant], 0)
        while anywhere(eight >= 0.0):
            start, count = stage_runs(rows, variant, starts, eight, stage)
            _load_centred(stage.rows, 0, 0, count, False, stage.tile, out)
            if factored:
                fill_zeros(out.triangle)
                reflect_in(out.triangle, tile, n_vectors(count))
            else:
                upcoming = rows.addresses[variant], most(start + count)
                cross_products(tile, n_vectors(count), 0, out.triangle, upcoming)
            scatter_state(out, states, of_runs(slots[:, variant], eight))
            eight, place = next_runs(runs, slots[:, variant], place)


@routine
def _load_centred(
    rows: Rows, variant: int, start: int, count: Count, again: bool, tile: Floats, out: State
) -> int:
    """Fill a tile with √w·(x − mean), and a state with all but its triangle.

    Returns how many columns were kept from the variant before, which they are if it used the same rows.
    """
    vectors, counts, moments, size = as_vectors(tile), out.counts, out.moments, n_vectors(count)
    used, counts[DIGEST], same_rows = load_weights(rows, variant, start, count, vectors, again)
    counts[NOBS], counts[DROPPED] = used, count - used
    first = rows.fixed_columns if again and same_rows else 0
    if first == 0:
        _weigh(vectors, size, rows.weight_input >= 0, counts)
        counts[LOG_WEIGHT] += mark_levels(rows, start, count, vectors[WEIGHTS], out.seen)
    # The heaviest row gives the shifts, so they are never far from the means.
    anchor = positions(0, count)
    plain = by_layout(count, int(smallest(splat(count))) // LANES, int(smallest(splat(count))))
    if rows.weight_input >= 0 or anywhere(used != count):
        anchor, plain = _heaviest(vectors[WEIGHTS], count), 0
    per_weight = where(used > 0.0, 1.0 / counts[WEIGHT], 0.0)
    for j in range(first, moments.shape[1]):
        address = locate_column(rows, variant, j, start, count, tile, j)
        moments[SHIFT, j] = where(used > 0.0, fetch(address, anchor), 0.0)
        _measure(address, per_weight, vectors, j, plain, size, moments)
    finite = counts[LOG_WEIGHT] * 0.0
    for j in range(moments.shape[1]):
        offset = moments[OFFSET, j]
        finite += offset * 0.0
        for v in range(size if j >= first else 0):
            vectors[j, v] = (vectors[j, v] - offset) * vectors[ROOTS, v]
    counts[INVALID] = where(finite != 0.0, 1.0, 0.0)
    return first


@routine
def _heaviest(weights: Vectors, count: Count) -> Vector:
    """The position of the first row with the largest weight."""
    heaviest, position = splat(0.0), lane_numbers()
    for v in range(n_vectors(count)):
        position = where(weights[v] > heaviest, lane_numbers() + v * LANES, position)
        heaviest = maximum(weights[v], heaviest)
    return minima(where(heaviest == maxima(heaviest, count), position, np.inf), count)


@routine
def _weigh(tile: Vectors, size: int, weighted: bool, counts: Vectors) -> None:
    """Take the weights' roots, their sum, and the sum of their logarithms (NaN if one is < 0)."""
    if not weighted:
        for v in range(size):
            tile[ROOTS, v] = tile[WEIGHTS, v]
        counts[WEIGHT], counts[LOG_WEIGHT] = counts[NOBS], constant(0.0, counts)
        return
    weight, mantissas, exponents = splat(0.0), splat(1.0), splat(0.0)
    for v in range(size):
        tile[ROOTS, v] = sqrt(tile[WEIGHTS, v])
        weight += magnitude(tile[WEIGHTS, v])
        w = where(tile[WEIGHTS, v] == 0.0, 1.0, tile[WEIGHTS, v])
        mantissas *= where(w > 0.0, w * unit(w), np.nan)  # One logarithm serves the whole tile.
        exponents += exponent(w)
    mantissa = by_layout(counts, product(mantissas), mantissas)
    counts[WEIGHT] = totals(weight, counts)
    counts[LOG_WEIGHT] = log(mantissa) + totals(exponents, counts) * math.log(2.0)


@routine
def _measure(
    address: int, per_weight: Vector, tile: Vectors, j: int, plain: int, size: int, moments: Vectors
) -> None:
    """Copy a column into the tile less its shift, and find its mean and range.

    In the first ``plain`` vectors, every row has weight 1.
    """
    shift = low = high = splat(moments[SHIFT, j])
    even = odd = splat(0.0)
    for v in range(plain):
        prefetch(address, TILE_ROWS + v * LANES)
        x = load(address, v * LANES, first_lanes(LANES))
        low, high, tile[j, v] = minimum(x, low), maximum(x, high), x - shift
        even, odd = odd, even + (x - shift)
    for v in range(plain, size):
        usable = tile[WEIGHTS, v] != 0.0
        x = where(usable, load(address, v * LANES, usable), shift)
        low, high, tile[j, v] = minimum(x, low), maximum(x, high), x - shift
        even, odd = odd, muladd(tile[WEIGHTS, v], x - shift, even)
    moments[OFFSET, j] = totals(even + odd, moments) * per_weight
    moments[LOW, j], moments[HIGH, j] = minima(low, moments), maxima(high, moments)
