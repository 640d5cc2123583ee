"""Reduce runs of rows to states: by cross-products, or by Householder reflections."""

import math

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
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
    merge,
    merge_moments,
)
from fastols.kernels.tiles import (
    TILE_ROWS,
    Rows,
    load_column,
    load_weights,
    mark_levels,
    n_vectors,
    new_tile,
)
from fastols.kernels.vectors import (
    Vector,
    Vectors,
    as_vectors,
    exponent,
    largest,
    magnitude,
    maximum,
    minimum,
    muladd,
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
    for run in range(len(slots)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count, reusable = min(TILE_ROWS, starts[run + 1] - start), 0
            for variant in range(slots.shape[1]):
                slot = slots[run, variant]
                if slot < 0:
                    continue
                first = _load_centred(rows, variant, start, count, reusable, tile, piece)
                _cross_products(as_vectors(tile), n_vectors(count), first, piece.triangle[0])
                if start == starts[run]:
                    clear(state, slot)
                merge(state, slot, piece, 0, row, False)
                reusable = rows.fixed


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
                _load_centred(rows, variant, start, count, 0, tile, piece)
                _reflect_in(state.triangle[slot], as_vectors(tile), n_vectors(count))
                weight = merge_moments(state, slot, piece, 0, row)
                add_row(state.triangle[slot], row, weight, True)


@routine
def _load_centred(
    rows: Rows, variant: int, start: int, count: int, reusable: int, tile: Floats, piece: State
) -> int:
    """Fill a tile with √w·(x − mean), and ``piece`` with all of its state but the triangle.

    The first ``reusable`` columns are kept from the variant before, if it used the same rows.
    Returns how many were kept.
    """
    vectors, counts, size = as_vectors(tile), piece.counts[0], n_vectors(count)
    used, counts[DIGEST], same_rows = load_weights(rows, variant, start, count, vectors[-2])
    counts[NOBS], counts[DROPPED] = used, count - used
    first = reusable if same_rows else 0
    if first == 0:
        _weigh(vectors, size, rows.weight_input >= 0, counts)
        mark_levels(rows, start, count, vectors[-2], piece.seen[0])
    # The heaviest row gives the shifts, so they are never far from the means.
    anchor, heaviest = 0, _heaviest(vectors[-2], size) if rows.weight_input >= 0 else 1.0
    while anchor < count - 1 and tile[-2, anchor] != heaviest:
        anchor += 1
    moments, finite = piece.moments[0], counts[LOG_WEIGHT] * 0.0
    for j in range(len(tile) - 2):
        if j >= first:
            load_column(rows, variant, j, start, count, vectors[j])
            _centre(vectors, j, size, tile[j, anchor] if used else 0.0, counts[WEIGHT], moments)
        finite += moments[OFFSET, j] * 0.0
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
            tile[-1, v] = tile[-2, v]
        counts[WEIGHT], counts[LOG_WEIGHT] = counts[NOBS], 0.0
        return
    weight, mantissas, exponents = splat(0.0), splat(1.0), splat(0.0)
    for v in range(size):
        tile[-1, v] = sqrt(tile[-2, v])
        weight += magnitude(tile[-2, v])
        w = where(tile[-2, v] == 0.0, 1.0, tile[-2, v])
        mantissas *= where(w > 0.0, w * unit(w), np.nan)  # One logarithm serves the whole tile.
        exponents += exponent(w)
    counts[WEIGHT] = total(weight)
    counts[LOG_WEIGHT] = math.log(product(mantissas)) + total(exponents) * math.log(2.0)


@routine
def _centre(tile: Vectors, j: int, size: int, shift: float, weight: float, moments: Floats) -> None:
    moment, low, high = splat(0.0), splat(shift), splat(shift)
    for v in range(size):
        x = where(tile[-2, v] != 0.0, tile[j, v], shift)
        low, high = minimum(x, low), maximum(x, high)
        tile[j, v] = x - shift
        moment = muladd(tile[-2, v], x - shift, moment)
    offset = total(moment) / weight if weight else 0.0
    for v in range(size):
        tile[j, v] = (tile[j, v] - offset) * tile[-1, v]
    moments[SHIFT, j], moments[OFFSET, j] = shift, offset
    moments[LOW, j], moments[HIGH, j] = smallest(low), largest(high)


Four = tuple[Vector, Vector, Vector, Vector]


@routine
def _add_products(sums: Four, xs: Four, y: Vector) -> Four:
    return (
        muladd(xs[0], y, sums[0]),
        muladd(xs[1], y, sums[1]),
        muladd(xs[2], y, sums[2]),
        muladd(xs[3], y, sums[3]),
    )


@routine
def _store_totals(sums: Four, triangle: Floats, i: int, j: int) -> None:
    triangle[i, j] = total(sums[0])
    if i + 1 <= j:
        triangle[i + 1, j] = total(sums[1])
    if i + 2 <= j:
        triangle[i + 2, j] = total(sums[2])
    if i + 3 <= j:
        triangle[i + 3, j] = total(sums[3])


@routine
def _cross_products(tile: Vectors, size: int, first: int, triangle: Floats) -> None:
    """Fill the triangle's columns from ``first`` on, four by four, with the sums in registers."""
    zeros = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
    j, width = first, len(triangle)
    while j < width:
        step = 4 if j + 4 <= width else 1
        for i in range(0, j + step, 4):
            i1, i2, i3 = min(i + 1, width), min(i + 2, width), min(i + 3, width)
            s0 = s1 = s2 = s3 = zeros
            if step == 4:
                for v in range(size):
                    xs = tile[i, v], tile[i1, v], tile[i2, v], tile[i3, v]
                    s0 = _add_products(s0, xs, tile[j, v])
                    s1 = _add_products(s1, xs, tile[j + 1, v])
                    s2 = _add_products(s2, xs, tile[j + 2, v])
                    s3 = _add_products(s3, xs, tile[j + 3, v])
                _store_totals(s3, triangle, i, j + 3)
                for k, sums in ((2, s2), (1, s1)):
                    if i <= j + k:
                        _store_totals(sums, triangle, i, j + k)
            else:
                for v in range(size):
                    xs = tile[i, v], tile[i1, v], tile[i2, v], tile[i3, v]
                    s0 = _add_products(s0, xs, tile[j, v])
            if i <= j:
                _store_totals(s0, triangle, i, j)
        j += step


@routine
def _dot(tile: Vectors, i: int, j: int, size: int) -> float:
    even, odd = splat(0.0), splat(0.0)
    for v in range(size):
        even, odd = odd, muladd(tile[i, v], tile[j, v], even)
    return total(even + odd)


@routine
def _reflect_in(triangle: Floats, tile: Vectors, size: int) -> None:
    """Fold a tile's rows into R, zeroing a column with each reflection. The tile is used up."""
    for j in range(len(triangle)):
        peak = splat(0.0)
        for v in range(size):
            peak = maximum(magnitude(tile[j, v]), peak)
        if largest(peak) == 0.0:
            continue
        scale = unit(maximum(largest(peak), magnitude(triangle[j, j])))  # Squares stay in range.
        for v in range(size):
            tile[j, v] *= scale
        # The reflector is (lead, tile[j]), and sends (diagonal, tile[j]) to (−length, 0).
        diagonal = triangle[j, j] * scale
        length = math.copysign(sqrt(diagonal * diagonal + _dot(tile, j, j, size)), diagonal)
        lead = diagonal + length
        triangle[j, j] = -length / scale
        for k in range(j + 1, len(triangle)):
            along = -(lead * triangle[j, k] + _dot(tile, j, k, size)) / (length * lead)
            triangle[j, k] += along * lead
            for v in range(size):
                tile[k, v] = muladd(along, tile[j, v], tile[k, v])
