"""Fold a tile of rows into a triangle: as cross-products, or by Householder reflections."""

from fastols.kernels.compiler import Ints, routine
from fastols.kernels.simd.layouts import maxima, totals
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    anywhere,
    by_layout,
    four_totals,
    magnitude,
    maximum,
    muladd,
    prefetch,
    splat,
    sqrt,
    unit,
    where,
)

_PANEL = 128  # Columns of a tile that stay in the cache while all the later ones pass.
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
    tile: Vectors, size: int, first: int, triangle: Vectors, upcoming: tuple[Ints, int]
) -> None:
    """Fill the triangle's columns from ``first`` on, four by four, with the sums in registers.

    Blocks on the diagonal also write below it. Rows past the last are the tile's spare ones.
    Memory would be idle meanwhile, so each block fetches one input's ``upcoming`` rows.
    """
    zeros = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
    width, (addresses, ahead), block = len(triangle), upcoming, 0
    edge = width - (width - first) % 4 % 3  # One or two columns are not worth a block.
    for panel in range(0, edge, _PANEL):
        for j in range(max(first, 0), edge, 4):
            for i in range(panel, min(j + 4, edge, panel + _PANEL), 4):
                s0 = s1 = s2 = s3 = zeros
                block += 1
                address = addresses[max(len(addresses) - block, 0)]
                for v in range(size):
                    prefetch(address, ahead + v * LANES)
                    xs = _four(tile, j, v)
                    s0 = _add_products(s0, xs, tile[i, v])
                    s1 = _add_products(s1, xs, tile[i + 1, v])
                    s2 = _add_products(s2, xs, tile[i + 2, v])
                    s3 = _add_products(s3, xs, tile[i + 3, v])
                _store_row(triangle, i, j, s0)
                _store_row(triangle, i + 1, j, s1)
                _store_row(triangle, i + 2, j, s2)
                _store_row(triangle, i + 3, j, s3)
    for j in range(edge, width):
        for i in range(0, j + 1, 4):
            even = odd = zeros
            block += 1
            address = addresses[max(len(addresses) - block, 0)]
            for v in range(size):
                prefetch(address, ahead + v * LANES)
                even, odd = odd, _add_products(even, _four(tile, i, v), tile[j, v])
            sums = even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]
            entries = by_layout(triangle, four_totals(sums), sums)
            for k in range(4):
                if i + k <= j:
                    triangle[i + k, j] = entries[k]


@routine
def _four(tile: Vectors, j: int, v: int) -> Four:
    return tile[j, v], tile[j + 1, v], tile[j + 2, v], tile[j + 3, v]


@routine
def _store_row(triangle: Vectors, i: int, j: int, sums: Four) -> None:
    entries = by_layout(triangle, four_totals(sums), sums)
    for k in range(4):
        if max(i, j + k) < len(triangle):
            triangle[i, j + k] = entries[k]


@routine
def _dot(tile: Vectors, i: int, j: int, size: int) -> Vector:
    even, odd = splat(0.0), splat(0.0)
    for v in range(size):
        even, odd = odd, muladd(tile[i, v], tile[j, v], even)
    return even + odd


@routine
def reflect_in(triangle: Vectors, tile: Vectors, size: int) -> None:
    """Fold a tile's rows into R, zeroing a column with each reflection. The tile is used up."""
    for j in range(len(triangle)):
        peaks = splat(0.0)
        for v in range(size):
            peaks = maximum(magnitude(tile[j, v]), peaks)
        peak = maxima(peaks, triangle)
        needed = peak != 0.0
        if not anywhere(needed):
            continue
        scale = unit(maximum(peak, magnitude(triangle[j, j])))  # Squares stay in range.
        for v in range(size):
            tile[j, v] *= scale
        # The reflector is (lead, tile[j]), and sends (diagonal, tile[j]) to (−length, 0).
        diagonal = triangle[j, j] * scale
        length = sqrt(diagonal * diagonal + totals(_dot(tile, j, j, size), triangle))
        length = where(diagonal < 0.0, 0.0 - length, length)
        lead = diagonal + length
        factor = where(needed, -1.0 / (length * lead), 0.0)
        triangle[j, j] = where(needed, 0.0 - length * unit(scale), triangle[j, j])
        for k in range(j + 1, len(triangle)):
            along = (lead * triangle[j, k] + totals(_dot(tile, j, k, size), triangle)) * factor
            triangle[j, k] += along * lead
            for v in range(size):
                tile[k, v] = muladd(along, tile[j, v], tile[k, v])
