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
    tables: Ints  # For each effect, the address that its level 0 has, or would have.
    stride: int  # The doubles in a table's row.


def table_stride(n_columns: int) -> int:
    """The length of a level table's row."""
    return FIRST_COLUMN + n_columns + -(FIRST_COLUMN + n_columns) % LANES


@kernel
def sum_levels(
    rows: Rows, starts: Ints, shifts: Floats, coded: Coded, weights: Floats, tile: Floats
) -> None:
    """Add each usable row's 1, w and w·(x − shift) to its levels. ``shifts`` is (runs, columns).

    If ``weights`` has space, it gets each row's weight, or 0 where the row is not usable.
    """
    vectors = as_vectors(tile)
    for run in range(len(shifts)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            load_weights(rows, 0, start, count, vectors, False)
            for v in range(n_vectors(count)):
                w = vectors[WEIGHTS, v]
                vectors[COUNT, v], vectors[WEIGHT, v] = where(w != 0.0, 1.0, 0.0), w
                if len(weights):
                    store(address_of(weights), start + v * LANES, within(count, v), w)
            for j in range(shifts.shape[1]):
                address = locate_column(rows, 0, j, start, count, tile, FIRST_COLUMN + j)
                shift = shifts[run, j]
                for v in range(n_vectors(count)):
                    w, x = vectors[WEIGHTS, v], read(address, v, count)
                    vectors[FIRST_COLUMN + j, v] = where(w != 0.0, w * (x - shift), 0.0)
            for effect in range(len(coded.codes)):
                _add_tile(tile, start, count, starts[-1] - 1, coded, effect)


@routine
def _add_tile(tile: Floats, start: int, count: int, last: int, coded: Coded, effect: int) -> None:
    codes, table, whole = coded.codes[effect], coded.tables[effect], first_lanes(LANES)
    for panel in range(0, coded.stride, LANES):
        z = as_vectors(tile)[panel:]
        for v in range(n_vectors(count)):
            low, high = (z[0, v], z[1, v], z[2, v], z[3, v]), (z[4, v], z[5, v], z[6, v], z[7, v])
            by_row = transposed((*low, *high))
            for lane in range(LANES):
                row = start + v * LANES + lane  # Padding adds zeros to some level.
                prefetch(table, int32_at(codes, min(row + _AHEAD, last)) * coded.stride + panel)
                at = int32_at(codes, min(row, last)) * coded.stride + panel
                store(table, at, whole, load(table, at, whole) + by_row[lane])


@kernel
def add_means(sums: Floats, table: Floats) -> None:
    """Add each level's sums, over its weight, to a table, and copy its count and weight there."""
    for level in range(len(sums)):
        count, weight = sums[level, COUNT], sums[level, WEIGHT]
        before, total = as_vectors(table)[level], as_vectors(sums)[level]
        for panel in range(len(total)):
            before[panel] += total[panel] * (1.0 / weight)
        table[level, COUNT], table[level, WEIGHT] = count, weight


@kernel
def sweep(
    rows: Rows, starts: Ints, shifts: Floats, coded: Coded, out: Floats, tile: Floats
) -> None:
    """Write each column, less its shift and its levels' entries, to a row of ``out``.

    A code of -1 gives NaN.
    """
    vectors, spare = as_vectors(tile), coded.stride
    for run in range(len(shifts)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            for effect in range(len(coded.codes)):
                _fetch_tile(tile, start, count, starts[-1] - 1, coded, effect)
            for j in range(shifts.shape[1]):
                address = locate_column(rows, 0, j, start, count, tile, spare)
                shift, target = shifts[run, j], address_of(out[j])
                for v in range(n_vectors(count)):
                    prefetch(address, TILE_ROWS + v * LANES)
                    swept = (read(address, v, count) - shift) - vectors[FIRST_COLUMN + j, v]
                    store(target, start + v * LANES, within(count, v), swept)


@routine
def _fetch_tile(tile: Floats, start: int, count: int, last: int, coded: Coded, effect: int) -> None:
    """Put the table's entries for some rows in a tile; or add them, after the first effect."""
    codes, table = coded.codes[effect], coded.tables[effect]

    def entries(row: int, panel: int) -> Vector:
        prefetch(table, int32_at(codes, min(row + _AHEAD, last)) * coded.stride + panel)
        code = int32_at(codes, min(row, last))
        if code < 0:
            return splat(np.nan)
        return load(table, code * coded.stride + panel, first_lanes(LANES))

    for k in range(0, coded.stride, LANES):
        z = as_vectors(tile)[k:]
        for v in range(n_vectors(count)):
            i = start + v * LANES
            low = entries(i, k), entries(i + 1, k), entries(i + 2, k), entries(i + 3, k)
            high = entries(i + 4, k), entries(i + 5, k), entries(i + 6, k), entries(i + 7, k)
            by_column = transposed((*low, *high))
            for lane in range(LANES):
                z[lane, v] = z[lane, v] + by_column[lane] if effect else by_column[lane]
