"""Fold a tile of rows into a triangle: as cross-products, or by Householder reflections."""

import math

from fastols.kernels.compiler import Floats, Ints, routine
from fastols.kernels.vectors import (
    LANES,
    Vector,
    Vectors,
    four_totals,
    largest,
    magnitude,
    maximum,
    muladd,
    pick,
    prefetch,
    splat,
    sqrt,
    total,
    unit,
)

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
def cross_products(
    tile: Vectors, size: int, first: int, triangle: Floats, upcoming: tuple[Ints, int]
) -> None:
    """Fill the triangle's columns from ``first`` on, four by four, with the sums in registers.

    Blocks on the diagonal also write below it. Rows past the last are the tile's spare ones.
    Memory would be idle meanwhile, so each block fetches one input's ``upcoming`` rows.
    """
    zeros = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
    width, (addresses, ahead), block = len(triangle), upcoming, 0
    edge = width - (width - first) % 4
    for j in range(first, edge, 4):
        for i in range(0, j + 4, 4):
            s0 = s1 = s2 = s3 = zeros
            address, block = addresses[min(block, len(addresses) - 1)], block + 1
            for v in range(size):
                prefetch(address, ahead + v * LANES)
                xs = _four(tile, j, v)
                s0, s1 = _add_products(s0, xs, tile[i, v]), _add_products(s1, xs, tile[i + 1, v])
                s2 = _add_products(s2, xs, tile[i + 2, v])
                s3 = _add_products(s3, xs, tile[i + 3, v])
            _store_row(triangle, i, j, s0)
            _store_row(triangle, i + 1, j, s1)
            _store_row(triangle, i + 2, j, s2)
            _store_row(triangle, i + 3, j, s3)
    for j in range(edge, width):
        for i in range(0, j + 1, 4):
            sums = zeros
            address, block = addresses[min(block, len(addresses) - 1)], block + 1
            for v in range(size):
                prefetch(address, ahead + v * LANES)
                sums = _add_products(sums, _four(tile, i, v), tile[j, v])
            totals = four_totals(sums)
            for k in range(4):
                if i + k <= j:
                    triangle[i + k, j] = pick(totals, k)


@routine
def _four(tile: Vectors, j: int, v: int) -> Four:
    return tile[j, v], tile[j + 1, v], tile[j + 2, v], tile[j + 3, v]


@routine
def _store_row(triangle: Floats, i: int, j: int, sums: Four) -> None:
    if i < len(triangle):
        totals = four_totals(sums)
        for k in range(4):
            triangle[i, j + k] = pick(totals, k)


@routine
def _dot(tile: Vectors, i: int, j: int, size: int) -> float:
    even, odd = splat(0.0), splat(0.0)
    for v in range(size):
        even, odd = odd, muladd(tile[i, v], tile[j, v], even)
    return total(even + odd)


@routine
def reflect_in(triangle: Floats, tile: Vectors, size: int) -> None:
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
