"""Reorder many columns at once, by way of records: a row then costs one cache miss, not one a column.

Records are written out of order and read in order. The reverse takes several times as long.
"""

import numpy as np

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.moves import FLOAT64, byte_at, float64_at, int32_at, int64_at, widen_into
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    address_of,
    first_lanes,
    load,
    prefetch,
    store,
    transposed,
)

PACKED_ROWS = 256
_AHEAD = 32  # Rows.


@kernel
def invert(rows: Indices, first: int, places: Indices) -> None:
    """Note the place of each of some rows, counting from ``first``."""
    for k in range(len(rows)):
        places[np.uint32(rows[k])] = first + k


@kernel
def pack(
    columns: Ints, first: int, stop: int, places: Indices, out: Floats, tile: Floats, starts: Ints
) -> None:
    """Copy a range of rows to their places, of which there are a few spare ones at the end.

    Each row of ``columns`` is as ``widen`` takes it. ``tile`` and ``starts`` are scratch space.
    """
    width = len(columns)
    edge = width - width % LANES * (width % LANES < 3)  # One or two columns are not worth a square.
    for start in range(first, stop, PACKED_ROWS):
        count = min(PACKED_ROWS, stop - start)
        for k in range(width):
            address, kind, row = columns[k, 0], columns[k, 1], columns[k, 3] + start
            starts[k] = address + 8 * row
            if kind != FLOAT64:
                widen_into(address, kind, 0, row, tile[k, :count])
                starts[k] = address_of(tile[k])
        own, squares = address_of(places) + 4 * start, count - count % LANES
        for i in range(0, squares, LANES):
            for lane in range(LANES):
                prefetch(address_of(out), int32_at(own, i + lane + _AHEAD) * width)
                prefetch(address_of(out), int32_at(own, i + lane + _AHEAD) * width + width - 1)
            for k in range(0, edge, LANES):
                _pack_square(address_of(starts), i, k, width, own + 4 * i, address_of(out))
            for k in onward(edge, width):
                prefetch(starts[k], i + PACKED_ROWS)
                for lane in range(LANES):
                    out[np.uint32(int32_at(own, i + lane)), k] = float64_at(starts[k], i + lane)
        for i in range(squares, count):
            for k in range(width):
                out[places[start + i], k] = float64_at(starts[k], i)
        for k in range(width):
            if columns[k, 2]:
                _put_nulls(
                    columns[k, 2], columns[k, 3] + start, places[start : start + count], k, out
                )


@routine
def _pack_square(starts: int, i: int, k: int, width: int, places: int, out: int) -> None:
    """Transpose eight rows from i on, of up to eight columns from k on."""

    def column(j: int) -> Vector:
        address = int64_at(starts, min(k + j, width - 1))
        prefetch(address, i + PACKED_ROWS)
        return load(address, i, first_lanes(LANES))

    low = column(0), column(1), column(2), column(3)
    rows = transposed((*low, column(4), column(5), column(6), column(7)))
    for lane in range(LANES):
        store(out, int32_at(places, lane) * width + k, first_lanes(width - k), rows[lane])


@routine
def _put_nulls(validity: int, offset: int, places: Indices, k: int, out: Floats) -> None:
    for byte in range(offset // 8, (offset + len(places) + 7) // 8):
        bits = byte_at(validity, byte)
        if bits != 255:
            for i in range(max(0, byte * 8 - offset), min(len(places), byte * 8 + 8 - offset)):
                if bits >> ((offset + i) & 7) & 1 == 0:
                    out[places[i], k] = np.nan


@kernel
def unpack(records: Floats, out: Floats) -> None:
    """Give each row of ``out``, a whole number of vectors long, one column of some records."""
    width, last, base = records.shape[1], len(records) - 1, address_of(records)

    def record(i: int, k: int) -> Vector:
        prefetch(base, (i + 2 * _AHEAD) * width + k)
        return load(base, min(i, last) * width + k, first_lanes(width - k))

    for i in range(0, len(records), LANES):
        for k in range(0, width, LANES):
            low = record(i, k), record(i + 1, k), record(i + 2, k), record(i + 3, k)
            high = record(i + 4, k), record(i + 5, k), record(i + 6, k), record(i + 7, k)
            columns = transposed((*low, *high))
            for lane in range(LANES):
                if k + lane < width:
                    store(
                        address_of(out),
                        (k + lane) * out.shape[1] + i,
                        first_lanes(LANES),
                        columns[lane],
                    )
