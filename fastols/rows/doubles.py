"""Arrow columns as the doubles that kernels read: in place where possible, else widened."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.formula.design import MICROSECONDS_A_DAY
from fastols.io.arrays import buffer_of, from_numpy, new_array, plain, ticks_a_day
from fastols.io.stacks import by_columns
from fastols.kernels import moves
from fastols.kernels.compiler import Floats, Ints

_DOUBLE = pa.float64()
WIDENED = {_DOUBLE: moves.FLOAT64, pa.float32(): moves.FLOAT32}
WIDENED |= {pa.int64(): moves.INT64, pa.int32(): moves.INT32}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def addresses_in_place(table: pa.Table, names: Sequence[str]) -> Ints:
    """The address of each column that is one array of doubles with no nulls, and else 0.

    Arrow's C interface gives them all at once; asking column by column would take longer than
    fitting thousands of responses does.
    """
    found = np.zeros(len(names), np.int64)
    try:
        chosen = table.select(names)
    except KeyError:  # Some are in a stack.
        return found
    if names and chosen.column(0).num_chunks == 1 and len(batches := chosen.to_batches()) == 1:
        schema, array = batches[0].__arrow_c_array__()
        moves.find_doubles(
            _capsule_pointer(schema, b"arrow_schema"),
            _capsule_pointer(array, b"arrow_array"),
            found,
        )
    return found


def of_matrix(matrix: NDArray[Any], places: Ints, rows: NDArray[Any] | None) -> tuple[Floats, Ints]:
    """Some rows of some of an array's columns as contiguous doubles, and the address of each."""
    low, high = places.min(), places.max()
    if high - low < 2 * len(places):  # A slice is quicker, even with gaps.
        some, own = matrix[:, low : high + 1], places - low
    else:
        some = matrix[:, places] if rows is None else matrix[np.ix_(rows, places)]
        own, rows = np.arange(len(places)), None
    columns = by_columns(some, np.float64, rows)
    return columns, address_of(columns) + own * columns.strides[0]


def address_of(values: np.ndarray) -> int:
    """Where an array's first value is in memory."""
    return values.__array_interface__["data"][0]


def permuted(values: Floats, order: NDArray[Any]) -> Floats:
    """``values[order]``, for contiguous values."""
    if not len(order) or len(values) >= 2**31:
        return values[order]
    ordered = new_array(len(order))
    moves.take(address_of(values), len(values), order.astype(np.int32, copy=False), ordered)
    return ordered


def doubles_at(array: pa.Array, rows: NDArray[Any] | None, per_day: float = 1.0) -> Floats:
    """``doubles`` of some rows. Where those are few, only they are widened."""
    if rows is None:
        return doubles(array, per_day)
    if 2 * len(rows) > len(array) or (array.type == _DOUBLE and not array.null_count):
        return permuted(doubles(array, per_day), rows)
    return doubles(array.take(from_numpy(rows)), per_day)


def doubles(array: pa.Array, per_day: float = 1.0) -> Floats:
    """Numbers as doubles, in place if they are that already. Time is in 1 / ``per_day`` days."""
    kind = array.type
    if kind == _DOUBLE and not array.null_count:
        return buffer_of(array, np.float64)
    if pa.types.is_dictionary(kind):
        return doubles(plain(array), per_day)
    if pa.types.is_temporal(kind):
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return _time(ticks, ticks_a_day(kind), per_day)
    if pa.types.is_decimal(kind):  # Arrow's direct cast is not correctly rounded.
        array = array.cast(pa.string())
    if array.type not in WIDENED:
        array = array.cast(_DOUBLE, safe=False)
    values = new_array(len(array))
    if len(array):
        moves.widen(*as_widened(array), values)
    return values


def as_widened(array: pa.Array) -> tuple[int, int, int, int]:
    """An array of a ``WIDENED`` type, with some rows, as the kernels' ``widen`` takes it."""
    validity, data = array.buffers()
    nulls = validity.address if array.null_count else 0
    return data.address, WIDENED[array.type], nulls, array.offset


def _time(ticks: pa.Array, ticks_per_day: int, per_day: float) -> Floats:
    values = doubles(ticks)
    if ticks_per_day > per_day == MICROSECONDS_A_DAY:  # Nanoseconds would not fit in 53 bits.
        whole, rest = np.divmod(buffer_of(ticks, np.int64), 1000)
        return whole + rest / 1000 + values * 0.0
    if ticks_per_day > per_day:
        return np.divide(values, ticks_per_day / per_day, out=values)
    return np.multiply(values, per_day / ticks_per_day, out=values)
