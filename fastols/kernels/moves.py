"""Kernels that only move values: widening and reordering."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, routine
from fastols.kernels.simd.vectors import prefetch

FLOAT64, FLOAT32, INT64, INT32 = range(4)  # What ``widen`` can read.

_CACHED_ROWS = 2**19

# The positions, in words, of fields in Arrow's stable C structures ArrowSchema and ArrowArray.
_FORMAT, _SCHEMA_CHILDREN = 0, 5
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6
_FLOAT64_FORMAT = ord("g")


def _reader(number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = builder.inttoptr(values[0], context.get_value_type(number).as_pointer())
        return builder.load(builder.gep(base, [values[1]]), align=1)

    return intrinsic(lambda context, address, index: (number(types.int64, types.int64), generate))


float64_at, float32_at, int64_at, int32_at, byte_at = map(
    _reader, (types.float64, types.float32, types.int64, types.int32, types.uint8)
)


@routine
def _read(address: int, kind: int, row: int) -> float:
    if kind == FLOAT64:
        return float64_at(address, row)
    if kind == FLOAT32:
        return np.float64(float32_at(address, row))
    return np.float64(int64_at(address, row) if kind == INT64 else int32_at(address, row))


@kernel
def widen(address: int, kind: int, validity: int, offset: int, out: Floats) -> None:
    """Copy an Arrow column as doubles, with NaN for nulls. ``validity`` is 0 if it has none."""
    widen_into(address, kind, validity, offset, out)


@routine
def widen_into(address: int, kind: int, validity: int, offset: int, out: Floats) -> None:
    """The same, for other kernels."""
    for i in range(len(out)):
        out[i] = _read(address, kind, offset + i)
    if validity:
        for byte in range(offset // 8, (offset + len(out) + 7) // 8):
            bits = byte_at(validity, byte)
            if bits != 255:
                for i in range(max(0, byte * 8 - offset), min(len(out), byte * 8 + 8 - offset)):
                    out[i] = out[i] if bits >> ((offset + i) & 7) & 1 else np.nan


@kernel
def find_doubles(schema: int, array: int, out: Ints) -> None:
    """Read the addresses of a batch's plain float64 columns from Arrow's C structures."""
    for j in range(len(out)):
        field = int64_at(int64_at(schema, _SCHEMA_CHILDREN), j)
        column = int64_at(int64_at(array, _CHILDREN), j)
        if byte_at(int64_at(field, _FORMAT), 0) == _FLOAT64_FORMAT:
            buffers = int64_at(column, _BUFFERS)
            if int64_at(column, _NULL_COUNT) == 0 or int64_at(buffers, 0) == 0:
                out[j] = int64_at(buffers, 1) + 8 * int64_at(column, _OFFSET)


@kernel
def take(address: int, length: int, rows: Indices, out: Floats) -> None:
    """Copy some rows, in any order, of ``length`` doubles."""
    if length <= min(4 * len(rows), _CACHED_ROWS):
        touched = 0.0  # Reading in order first brings the column into the cache at full speed.
        for row in range(0, length, 8):
            touched += float64_at(address, row)
        out[0] = touched
        for i in range(len(rows)):
            out[i] = float64_at(address, rows[i])
    else:
        for i in range(len(rows)):
            prefetch(address, rows[min(i + 64, len(rows) - 1)])
            out[i] = float64_at(address, rows[i])
