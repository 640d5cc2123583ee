"""Between rows and levels: sum the design's columns by level, and sweep effects out of them.

A *level table* has a row for each level: its count of rows, its weight, and then an entry for each
column, padded to whole vectors. Eight rows are transposed at a time, so that a row costs one
vector operation, and one cache line, for each effect.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.moves import int32_at
from fastols.kernels.simd.layouts import n_vectors, within
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    address_of,
    as_vectors,
    first_lanes,
    load,
    prefetch,
    splat,
    store,
    transposed,
    where,
)
from fastols.kernels.tiles import TILE_ROWS, WEIGHTS, Rows, load_weights, locate_column, read

COUNT, WEIGHT, FIRST_COLUMN = range(3)  # Along a row of a level table.
_AHEAD = 32  # Rows.


class Coded(NamedTuple):
    """The levels of a block's rows, and the tables that they point into."""

    codes: Ints  # For each effect, the address of an int32 for each row.
    tables: Ints  # (variants, effects): the address that level 0 has, or would have.
    stride: int  # The doubles in a table's row.


def table_stride(n_columns: int) -> int:
    """The length of a level table's row."""
    return FIRST_COLUMN + n_columns + -(FIRST_COLUMN + n_columns) % LANES


@kernel
def sum_levels(rows: Rows, starts: Ints, shifts: Floats, coded: Coded, digests: Ints, tile: Floats) -> None:
    """Add each usable row's 1, w and w·(x − shift) to its levels, and its hash to ``digests``.

    ``shifts`` is (runs, variants, columns).
    """
    vectors, last = as_vectors(tile), starts[-1] - 1
    for variant in range(shifts.shape[1]):
        for run in range(len(shifts)):
            for start in range(starts[run], starts[run + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[run + 1] - start)
                digest = load_weights(rows, variant, start, count, vectors, False)[1]
                digests[run, variant] += int(digest)
                _load_terms(rows, variant, start, count, shifts[run, variant], tile)
                for effect, table in enumerate(coded.tables[variant]):
                    _add_tile(tile, start, count, last, coded.codes[effect], table, coded.stride)


@routine
def _load_terms(
    rows: Rows, variant: int, start: int, count: int, shifts: Floats, tile: Floats
) -> None:
    """Fill a tile, which holds the weights already, with the terms of the sums."""
    vectors = as_vectors(tile)
    for v in range(n_vectors(count)):
        w = vectors[WEIGHTS, v]
        vectors[COUNT, v], vectors[WEIGHT, v] = where(w != 0.0, 1.0, 0.0), w
    for j, shift in enumerate(shifts):
        address = locate_column(rows, variant, j, start, count, tile, FIRST_COLUMN + j)
        for v in range(n_vectors(count)):
            w, x = vectors[WEIGHT, v], read(address, v, count)
            vectors[FIRST_COLUMN + j, v] = where(w != 0.0, w * (x - shift), 0.0)


@routine
def _add_tile(
    tile: Floats, start: int, count: int, last: int, codes: int, table: int, stride: int
) -> None:
    whole = first_lanes(LANES)
    for panel in range(0, stride, LANES):
        z = as_vectors(tile)[panel:]
        for v in range(n_vectors(count)):
            low, high = (z[0, v], z[1, v], z[2, v], z[3, v]), (z[4, v], z[5, v], z[6, v], z[7, v])
            by_row = transposed((*low, *high))
            for lane in range(LANES):
                row = start + v * LANES + lane  # Padding adds zeros to some level.
                prefetch(table, int32_at(codes, min(row + _AHEAD, last)) * stride + panel)
                at = int32_at(codes, min(row, last)) * stride + panel
                store(table, at, whole, load(table, at, whole) + by_row[lane])


@kernel
def usable_weights(rows: Rows, weights: Floats, tile: Floats) -> None:
    """Write each row's weight, or 0 where it is not usable."""
    vectors = as_vectors(tile)
    for start in range(0, len(weights), TILE_ROWS):
        count = min(TILE_ROWS, len(weights) - start)
        load_weights(rows, 0, start, count, vectors, False)
        for v in range(n_vectors(count)):
            store(address_of(weights), start + v * LANES, within(count, v), vectors[WEIGHTS, v])


@kernel
def take_means(table: Floats) -> None:
    """Divide each level's sums by its weight."""
    for level in range(len(table)):
        sums, per_weight = as_vectors(table)[level], 1.0 / table[level, WEIGHT]
        for panel in range(len(sums)):
            kept = first_lanes(FIRST_COLUMN - panel * LANES)
            sums[panel] = where(kept, sums[panel], sums[panel] * per_weight)


@kernel
def sweep(
    rows: Rows, starts: Ints, shifts: Floats, coded: Coded, out: Floats, tile: Floats
) -> None:
    """Write each column, less its shift and its levels' entries, to (variants, columns, rows).

    A code of -1 gives NaN. All NaNs get the same bits, since the results are hashed.
    """
    vectors, last = as_vectors(tile), starts[-1] - 1
    for variant in range(shifts.shape[1]):
        for run in range(len(shifts)):
            for start in range(starts[run], starts[run + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[run + 1] - start)
                for effect, table in enumerate(coded.tables[variant]):
                    codes = coded.codes[effect]
                    _fetch_tile(tile, start, count, last, codes, table, coded.stride, effect > 0)
                for j, shift in enumerate(shifts[run, variant]):
                    address = locate_column(rows, variant, j, start, count, tile, coded.stride)
                    target = address_of(out[variant, j])
                    for v in range(n_vectors(count)):
                        prefetch(address, TILE_ROWS + v * LANES)
                        x = (read(address, v, count) - shift) - vectors[FIRST_COLUMN + j, v]
                        store(target, start + v * LANES, within(count, v), where(x == x, x, np.nan))


@routine
def _fetch_tile(
    tile: Floats, start: int, count: int, last: int, codes: int, table: int, stride: int, add: bool
) -> None:
    """Put in a tile, or add to it, the table's entries for some rows."""

    def entries(row: int, panel: int) -> Vector:
        prefetch(table, int32_at(codes, min(row + _AHEAD, last)) * stride + panel)
        code = int32_at(codes, min(row, last))
        if code < 0:
            return splat(np.nan)
        return load(table, code * stride + panel, first_lanes(LANES))

    for k in range(0, stride, LANES):
        z = as_vectors(tile)[k:]
        for v in range(n_vectors(count)):
            i = start + v * LANES
            low = entries(i, k), entries(i + 1, k), entries(i + 2, k), entries(i + 3, k)
            high = entries(i + 4, k), entries(i + 5, k), entries(i + 6, k), entries(i + 7, k)
            by_column = transposed((*low, *high))
            for lane in range(LANES):
                z[lane, v] = z[lane, v] + by_column[lane] if add else by_column[lane]
