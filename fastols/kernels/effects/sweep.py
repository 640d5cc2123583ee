"""Between rows and levels: sum the design's columns by level, and sweep effects out of them.

A *level table* has a row for each level: its count of rows, its weight, and then an entry for each
column, padded to whole vectors. Eight rows are transposed at a time, so that a row costs one
vector operation, and one cache line, for each effect.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.moves import int32_at, int64_at
from fastols.kernels.simd.layouts import n_vectors, within
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    address_of,
    as_vectors,
    finish_hash,
    first_lanes,
    load,
    mix_hash,
    muladd,
    prefetch,
    splat,
    store,
    total,
    transposed,
    where,
)
from fastols.kernels.tally import AHEAD, add_rows
from fastols.kernels.tiles import INPUT, TILE_ROWS, WEIGHTS, Rows, load_weights, locate_column, read

COUNT, WEIGHT, FIRST_COLUMN = range(3)  # Along a row of a level table.


class Coded(NamedTuple):
    """The levels of a block's rows in some effects, and the tables that they point into."""

    codes: Ints  # For each effect, the address of an int32 for each row.
    tables: Ints  # (variants, effects or 0): the address that level 0 has, or would have.
    places: Ints  # (effects, PLACES): scratch space for ``find_places``.


def table_stride(n_columns: int) -> int:
    """The length of a level table's row."""
    return FIRST_COLUMN + n_columns + -(FIRST_COLUMN + n_columns) % LANES


@routine
def _stride_of(tile: Floats) -> int:
    """A tile has a row for each entry of a level, one to build columns in, and the loader's four."""
    return len(tile) - 5


@kernel
def sweep(
    rows: Rows, starts: Ints, shifts: Floats, effects: Coded, out: Floats, tile: Floats
) -> None:
    """Write each column, less its shift and its levels' entries, to (variants, columns, rows).

    ``shifts`` is (runs, variants, columns). A code of -1 gives NaN.
    """
    for run in range(len(shifts)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            find_places(effects, start, count, starts[-1], tile)
            for variant, shift in enumerate(shifts[run]):
                sweep_tile(rows, variant, start, count, shift, effects, tile)
                for j in range(shifts.shape[2]):
                    target, swept = address_of(out[variant, j]), as_vectors(tile)[FIRST_COLUMN + j]
                    for v in range(n_vectors(count)):
                        store(target, start + v * LANES, within(count, v), swept[v])


@routine
def find_places(effects: Coded, start: int, count: int, end: int, tile: Floats) -> None:
    """Note where a tile's rows, and the next few, stand in the tables of any variant."""
    stride, wanted = _stride_of(tile), n_vectors(count) * LANES + AHEAD
    known = min(wanted, end - start)
    for k, codes in enumerate(effects.codes):
        places = effects.places[k]
        prefetch(codes, (start + TILE_ROWS + AHEAD) // 2)
        for row in onward(0, known):
            places[row] = int32_at(codes + 4 * start, row) * stride
        for row in onward(known, wanted):  # Padding adds zeros to some level.
            places[row] = places[known - 1]


@routine
def sweep_tile(
    rows: Rows, variant: int, start: int, count: int, shifts: Floats, effects: Coded, tile: Floats
) -> None:
    """Fill a tile with one variant's swept columns, after their levels' counts and weights."""
    vectors, any_effects = as_vectors(tile), effects.tables.shape[1] > 0
    for k, table in enumerate(effects.tables[variant]):
        _fetch_entries(tile, count, address_of(effects.places[k]), table, k > 0)
    for j, shift in enumerate(shifts):
        address = locate_column(rows, variant, j, start, count, tile, _stride_of(tile))
        column = vectors[FIRST_COLUMN + j]
        for v in range(n_vectors(count)):
            prefetch(address, TILE_ROWS + v * LANES)
            column[v] = (read(address, v, count) - shift) - where(any_effects, column[v], 0.0)


@routine
def _fetch_entries(tile: Floats, count: int, places: int, table: int, add: bool) -> None:
    """Put in a tile, or add to it, the table's entries for some rows."""

    def entries(row: int, panel: int) -> Vector:
        prefetch(table + 8 * panel, int64_at(places, row + AHEAD))
        if int64_at(places, row) < 0:
            return splat(np.nan)
        return load(table + 8 * panel, int64_at(places, row), first_lanes(LANES))

    for k in range(0, _stride_of(tile), LANES):
        z = as_vectors(tile)[k:]
        for v in range(n_vectors(count)):
            i = v * LANES
            low = entries(i, k), entries(i + 1, k), entries(i + 2, k), entries(i + 3, k)
            high = entries(i + 4, k), entries(i + 5, k), entries(i + 6, k), entries(i + 7, k)
            by_column = transposed((*low, *high))
            for lane in range(LANES):
                z[lane, v] = z[lane, v] + by_column[lane] if add else by_column[lane]


@routine
def digest_levels(
    rows: Rows, variant: int, j: int, start: int, count: int, effects: Coded
) -> float:
    """A checksum that ties a tile's levels to column j. The loader's sees only if a key is null."""
    address = rows.addresses[variant, rows.parts[rows.first_part[j], INPUT]] + 8 * start
    digest = splat(0.0)
    for v in range(n_vectors(count)):
        hashed = read(address, v, count)
        for k in range(len(effects.places)):
            hashed = mix_hash(hashed, read(address_of(effects.places[k]), v, count))
        digest += where(within(count, v), finish_hash(hashed), 0.0)
    return total(digest)


@kernel
def sum_levels(
    rows: Rows,
    starts: Ints,
    shifts: Floats,
    effects: Coded,
    loadings: Floats,
    sums: Ints,
    digests: Ints,
    tile: Floats,
) -> None:
    """Add each usable row's 1, w and w·x to its levels' sums.

    ``sums`` is like ``effects.tables``, with 0 for an effect that is not wanted. ``digests`` is
    (2, runs, variants): the loader's and, if the rows are not swept, those of the levels.

    x is the row as ``sweep`` gives it, under any ``effects``. If ``loadings`` has space, in the
    shape of ``shifts``, w·x is first multiplied by xᵀ·loadings: by a residual, for a score.
    """
    vectors, width, any_sums = as_vectors(tile), shifts.shape[2], False
    for table in sums[0]:
        any_sums |= table != 0
    for run in range(len(shifts)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            find_places(effects, start, count, starts[-1], tile)
            for variant, shift in enumerate(shifts[run]):
                digest = load_weights(rows, variant, start, count, vectors, variant > 0)[1]
                digests[0, run, variant] += int(digest)
                if effects.tables.shape[1] == 0:
                    digest = digest_levels(rows, variant, width - 1, start, count, effects)
                    digests[1, run, variant] += int(digest)
                if any_sums:
                    sweep_tile(rows, variant, start, count, shift, effects, tile)
                    _weigh(tile, count, width, loadings[run, variant])
                for k, table in enumerate(sums[variant]):
                    if table:
                        places = address_of(effects.places[k])
                        add_rows(vectors, _stride_of(tile), True, count, places, table)


@routine
def _weigh(tile: Floats, count: int, width: int, loadings: Floats) -> None:
    """Turn a tile of columns and weights into the terms of the sums."""
    z = as_vectors(tile)
    for v in range(n_vectors(count)):
        w, residual = z[WEIGHTS, v], splat(0.0 if len(loadings) else 1.0)
        for j in onward(0, len(loadings)):
            residual = muladd(z[FIRST_COLUMN:][j, v], loadings[j], residual)
        z[COUNT, v], z[WEIGHT, v], factor = where(w != 0.0, 1.0, 0.0), w, w * residual
        for j in onward(FIRST_COLUMN, FIRST_COLUMN + width):
            z[j, v] = where(w != 0.0, factor * z[j, v], 0.0)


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
def add_products(a: Floats, b: Floats, groups: Indices, per_weight: bool, out: Floats) -> None:
    """Add to each group's (columns, stride) the outer products of its levels' rows in two tables.

    Levels with no weight in ``a`` are skipped; the others may be divided by it.
    """
    totals, others = as_vectors(out), as_vectors(b)
    for level in onward(0, len(a)):
        if a[level, WEIGHT] > 0.0:
            group, factor = np.uint32(groups[level]), 1.0 / a[level, WEIGHT] if per_weight else 1.0
            for panel in onward(0, others.shape[1]):
                other = others[level, panel] * factor
                for j in onward(0, out.shape[1]):
                    entry = a[level, np.uint64(FIRST_COLUMN) + j]
                    totals[group, j, panel] = muladd(other, entry, totals[group, j, panel])
