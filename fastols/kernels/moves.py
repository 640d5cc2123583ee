"""Kernels that only move values: widening, reordering, and sorting rows into groups."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, routine

FLOAT64, FLOAT32, INT64, INT32 = range(4)  # What ``widen`` can read.

# The positions, in words, of fields in Arrow's stable C structures ArrowSchema and ArrowArray.
_FORMAT, _SCHEMA_CHILDREN = 0, 5
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 1, 2, 5, 6
_FLOAT64_FORMAT = ord("g")


def _reader(number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = builder.inttoptr(values[0], context.get_value_type(number).as_pointer())
        return builder.load(builder.gep(base, [values[1]]), align=1)

    return intrinsic(lambda context, address, index: (number(types.int64, types.int64), generate))


_float64, _float32, _int64, _int32, _byte = map(
    _reader, (types.float64, types.float32, types.int64, types.int32, types.uint8)
)


@routine
def _read(address: int, kind: int, row: int) -> float:
    if kind == FLOAT64:
        return _float64(address, row)
    if kind == FLOAT32:
        return np.float64(_float32(address, row))
    return np.float64(_int64(address, row) if kind == INT64 else _int32(address, row))


@kernel
def widen(address: int, kind: int, validity: int, offset: int, out: Floats) -> None:
    """Copy an Arrow column as doubles, with NaN for nulls. ``validity`` is 0 if it has none."""
    for i in range(len(out)):
        out[i] = _read(address, kind, offset + i)
    if validity:
        for byte in range(offset // 8, (offset + len(out) + 7) // 8):
            bits = _byte(validity, byte)
            if bits != 255:
                for i in range(max(0, byte * 8 - offset), min(len(out), byte * 8 + 8 - offset)):
                    out[i] = out[i] if bits >> ((offset + i) & 7) & 1 else np.nan


@kernel
def find_doubles(schema: int, array: int, out: Ints) -> None:
    """Read the addresses of a batch's plain float64 columns from Arrow's C structures."""
    for j in range(len(out)):
        field = _int64(_int64(schema, _SCHEMA_CHILDREN), j)
        column = _int64(_int64(array, _CHILDREN), j)
        if _byte(_int64(field, _FORMAT), 0) == _FLOAT64_FORMAT:
            buffers = _int64(column, _BUFFERS)
            if _int64(column, _NULL_COUNT) == 0 or _int64(buffers, 0) == 0:
                out[j] = _int64(buffers, 1) + 8 * _int64(column, _OFFSET)


@kernel
def permute(address: int, order: Indices, out: Floats) -> None:
    """Set ``out[i]`` to the double at ``order[i]``."""
    touched = 0.0  # Reading in order first brings the column into the cache at full speed.
    for i in range(0, len(order), 8):
        touched += _float64(address, i)
    if len(out):
        out[0] = touched
    for i in range(len(order)):
        out[i] = _float64(address, order[i])


@kernel
def sort_by_code(codes: Indices, ends: Ints, order: Indices) -> None:
    """A stable counting sort. ``ends`` comes in as zeros, and leaves as where each code ends."""
    for code in codes:
        ends[np.uint32(code)] += 1
    position = 0
    for code in range(len(ends)):
        position, ends[code] = position + ends[code], position
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        order[np.uint64(ends[code])] = row
        ends[code] += 1
