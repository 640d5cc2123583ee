"""Reduce runs of rows to states: by cross-products, or by Householder reflections."""

import math

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.products import cross_products, reflect_in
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
)
from fastols.kernels.tiles import (
    ROOTS,
    TILE_ROWS,
    WEIGHTS,
    Rows,
    load_weights,
    locate_column,
    mark_levels,
    n_vectors,
    new_tile,
)
from fastols.kernels.vectors import (
    LANES,
    Vectors,
    as_vectors,
    exponent,
    first_lanes,
    largest,
    load,
    magnitude,
    maximum,
    minimum,
    muladd,
    pick,
    product,
    smallest,
    splat,
    sqrt,
    total,
    unit,
    where,
)


def accumulate(rows: Rows, starts: Ints, slots: Ints, state: State, factored: bool) -> None:
    """Reduce each run of rows, in each variant, to the state in its slot. Skip a slot of -1."""
    columns = state.moments.shape[2]
    reduce = reduce_by_reflections if factored else reduce_by_cross_products
    reduce(rows, starts, slots, state, state.like(1), new_tile(columns), np.empty(columns))


@kernel
def reduce_by_cross_products(
    rows: Rows, starts: Ints, slots: Ints, state: State, piece: State, tile: Floats, row: Floats
) -> None:
    """Each tile becomes a state of its own, in ``piece``, which is merged into the run's."""
    for run in range(len(slots)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count, again = min(TILE_ROWS, starts[run + 1] - start), False
            for variant in range(slots.shape[1]):
                slot = slots[run, variant]
                if slot < 0:
                    continue
                direct = start == starts[run] and slots.shape[1] == 1
                target, place = (state, slot) if direct else (piece, 0)
                first = _load_centred(rows, variant, start, count, again, tile, target, place)
                upcoming = rows.addresses[variant], start + TILE_ROWS
                cross_products(
                    as_vectors(tile), n_vectors(count), first, target.triangle[place], upcoming
                )
                if start > starts[run]:
                    merge(state, slot, piece, 0, row, False)
                elif not direct:
                    copy(state, slot, piece, 0)
                again = True


@kernel
def reduce_by_reflections(
    rows: Rows, starts: Ints, slots: Ints, state: State, piece: State, tile: Floats, row: Floats
) -> None:
    for run in range(len(slots)):
        for variant in range(slots.shape[1]):
            slot = slots[run, variant]
            if slot < 0:
                continue
            clear(state, slot)
            for start in range(starts[run], starts[run + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[run + 1] - start)
                _load_centred(rows, variant, start, count, False, tile, piece, 0)
                reflect_in(state.triangle[slot], as_vectors(tile), n_vectors(count))
                add_row(state.triangle[slot], row, merge_moments(state, slot, piece, 0, row), True)


@routine
def _load_centred(
    rows: Rows,
    variant: int,
    start: int,
    count: int,
    again: bool,
    tile: Floats,
    out: State,
    place: int,
) -> int:
    """Fill a tile with √w·(x − mean), and a state with all but its triangle.

    Returns how many columns were kept from the variant before, which they are if it used the same rows.
    """
    vectors, counts, size = as_vectors(tile), out.counts[place], n_vectors(count)
    used, counts[DIGEST], same_rows = load_weights(rows, variant, start, count, vectors, again)
    counts[NOBS], counts[DROPPED] = used, count - used
    first = rows.fixed_columns if again and same_rows else 0
    if first == 0:
        _weigh(vectors, size, rows.weight_input >= 0, counts)
        counts[LOG_WEIGHT] += mark_levels(rows, start, count, vectors[WEIGHTS], out.seen[place])
    # The heaviest row gives the shifts, so they are never far from the means.
    anchor, heaviest = 0, _heaviest(vectors[WEIGHTS], size) if rows.weight_input >= 0 else 1.0
    while anchor < count - 1 and tile[WEIGHTS, anchor] != heaviest:
        anchor += 1
    moments, finite = out.moments[place], counts[LOG_WEIGHT] * 0.0
    per_weight = 1.0 / counts[WEIGHT] if used else 0.0
    for j in range(first, moments.shape[1]):
        address = locate_column(rows, variant, j, start, count, tile, j)
        shift = pick(load(address, anchor, first_lanes(1)), 0) if used else 0.0
        _measure(address, shift, per_weight, vectors, j, size, moments)
    for j in range(moments.shape[1]):
        offset = moments[OFFSET, j]
        finite += offset * 0.0
        for v in range(size if j >= first else 0):
            vectors[j, v] = (vectors[j, v] - offset) * vectors[ROOTS, v]
    counts[INVALID] = finite != 0.0
    return first


@routine
def _heaviest(weights: Vectors, size: int) -> float:
    heaviest = splat(0.0)
    for v in range(size):
        heaviest = maximum(weights[v], heaviest)
    return largest(heaviest)


@routine
def _weigh(tile: Vectors, size: int, weighted: bool, counts: Floats) -> None:
    """Take the weights' roots, their sum, and the sum of their logarithms (NaN if one is < 0)."""
    if not weighted:
        for v in range(size):
            tile[ROOTS, v] = tile[WEIGHTS, v]
        counts[WEIGHT], counts[LOG_WEIGHT] = counts[NOBS], 0.0
        return
    weight, mantissas, exponents = splat(0.0), splat(1.0), splat(0.0)
    for v in range(size):
        tile[ROOTS, v] = sqrt(tile[WEIGHTS, v])
        weight += magnitude(tile[WEIGHTS, v])
        w = where(tile[WEIGHTS, v] == 0.0, 1.0, tile[WEIGHTS, v])
        mantissas *= where(w > 0.0, w * unit(w), np.nan)  # One logarithm serves the whole tile.
        exponents += exponent(w)
    counts[WEIGHT] = total(weight)
    counts[LOG_WEIGHT] = math.log(product(mantissas)) + total(exponents) * math.log(2.0)


@routine
def _measure(
    address: int, shift: float, per_weight: float, tile: Vectors, j: int, size: int, moments: Floats
) -> None:
    """Copy a column into the tile less its shift, and find its mean and range."""
    even, odd, low, high = splat(0.0), splat(0.0), splat(shift), splat(shift)
    for v in range(size):
        usable = tile[WEIGHTS, v] != 0.0
        x = where(usable, load(address, v * LANES, usable), shift)
        low, high = minimum(x, low), maximum(x, high)
        tile[j, v] = x - shift
        even, odd = odd, muladd(tile[WEIGHTS, v], x - shift, even)
    moments[SHIFT, j], moments[OFFSET, j] = shift, total(even + odd) * per_weight
    moments[LOW, j], moments[HIGH, j] = smallest(low), largest(high)
