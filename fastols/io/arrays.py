"""Arrow types, and arrays to and from NumPy.

Buffers are wrapped directly: ``pa.array`` and ``to_numpy`` would import pandas, which takes
longer than a small fit.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.io.printing import within_calendar

ARROW_TYPES = {
    np.dtype(name): pa.type_for_alias(name) for name in ("f8", "f4", "i8", "i4", "i2", "i1")
}
_KINDS: dict[int, str] = {}  # By type id: hashing thousands of whole types takes milliseconds.
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def is_text(kind: pa.DataType) -> bool:
    """Whether a type is text, in any layout."""
    return (
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    )


def is_view(kind: pa.DataType) -> bool:
    """Whether a type is text or bytes in the view layout, which few Arrow functions accept."""
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def is_ordered(kind: pa.DataType) -> bool:
    """Whether a type is labels with an order of their own."""
    return pa.types.is_dictionary(kind) and kind.ordered


def ticks_a_day(kind: pa.DataType) -> int:
    """For a date, timestamp, duration or time of day."""
    if pa.types.is_date(kind):
        return 1 if pa.types.is_date32(kind) else 86_400_000
    return 86_400 * _TICKS_A_SECOND[kind.unit]


def kind_of_type(kind: pa.DataType) -> Any:
    """What a formula may do with a column of this type."""
    if kind.id not in _KINDS:
        _KINDS[kind.id] = _kind_of_type(kind)
    return _KINDS[kind.id]


def _kind_of_type(kind: pa.DataType) -> str:
    types = pa.types
    if types.is_float32(kind):
        return "single"
    if types.is_timestamp(kind) or types.is_duration(kind):
        return "time"
    numeric = types.is_floating, types.is_integer, types.is_decimal, types.is_date, types.is_null
    if any(test(kind) for test in numeric):
        return "number"
    if types.is_boolean(kind):
        return "logical"
    return "text" if is_text(kind) or types.is_dictionary(kind) else "other"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, in a layout that every Arrow function accepts."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if is_text(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return pa.float32() if pa.types.is_float16(kind) else kind


def plain(array: pa.Array) -> pa.Array:
    """An array's values in their plain type."""
    kind = plain_type(array.type)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    return array if array.type == kind else array.cast(kind)


def canonical(array: pa.Array) -> pa.Array:
    """Plain values in which equal things are spelt alike: NaN is null, and -0.0 is 0.0."""
    array = plain(array)
    if pa.types.is_floating(array.type):
        values = buffer_of(array, f"f{array.type.bit_width // 8}")
        with np.errstate(invalid="ignore"):
            return from_numpy(values + 0, flags_of(array.is_valid()) & (values == values))
    return array


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array that can be filtered and taken from. Dictionaries stay encoded."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        if pa.types.is_string_view(kind.value_type) or column.num_chunks > 1:
            column = column.cast(pa.dictionary(pa.int32(), plain_type(kind), kind.ordered))
        if column.num_chunks > 1 and any(chunk.dictionary.null_count for chunk in column.chunks):
            column = column.cast(plain_type(kind))  # Arrow cannot unify these.
    elif is_view(kind):
        column = column.cast(plain_type(kind))
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def buffer_of(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """A fixed-width array's values, in place. What stands under a null is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(
        array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize
    )


def integers_of(array: pa.Array) -> NDArray[Any] | None:
    """The integers that an integer or temporal array stores, in place; else ``None``."""
    kind = array.type
    if pa.types.is_unsigned_integer(kind):
        return buffer_of(array, f"u{kind.bit_width // 8}")
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return buffer_of(array, f"i{kind.bit_width // 8}")
    return None


def flags_of(array: pa.Array) -> NDArray[np.bool_]:
    """A boolean array that has no nulls."""
    if not len(array):
        return np.empty(0, np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def positions_in(values: pa.Array, known: pa.Array) -> NDArray[np.int64]:
    """Where each value, null included, stands among the known ones, or -1."""
    found = pc.index_in(values, value_set=known)
    positions = buffer_of(found, np.int32).astype(np.int64)
    return np.where(flags_of(found.is_valid()), positions, -1) if found.null_count else positions


def _bitmap(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Wrap a vector, with nulls where it is not ``valid``."""
    if values.dtype == np.bool_:
        kind, data = pa.bool_(), _bitmap(values)
    else:
        kind, data = ARROW_TYPES[values.dtype], pa.py_buffer(np.ascontiguousarray(values))
    complete = valid is None or np.count_nonzero(valid) == len(values)
    return pa.Array.from_buffers(kind, len(values), [None if complete else _bitmap(valid), data])  # type: ignore[arg-type]


def from_constants(constants: Sequence[Any]) -> pa.Array:
    """Python's values. Left to infer a type, Arrow drops nanoseconds and refuses 2⁶³ and above."""
    if any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in constants):
        unsigned = all(value is None or 0 <= value < 2**64 for value in constants)
        return pa.array(constants, pa.uint64() if unsigned else pa.decimal128(38, 0))
    values = pa.array(constants)
    if any(getattr(value, "nanosecond", 0) for value in constants):
        return pa.array(constants, pa.timestamp("ns", values.type.tz))
    return values


@lru_cache(maxsize=64)
def from_texts(texts: tuple[str, ...]) -> pa.Array:
    """An array of some Python strings."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def printable(table: pa.Table) -> pa.Table:
    """With nanosecond times as text, since Python has no type for them without pandas."""
    fine = [getattr(kind, "unit", None) == "ns" for kind in table.schema.types]
    columns = [
        column.cast(pa.string()) if text else within_calendar(column)
        for column, text in zip(table.columns, fine, strict=True)
    ]
    return pa.Table.from_arrays(columns, table.column_names)


def new_array(shape: int | tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """Like ``np.empty``, but large arrays come from Arrow's pool, whose pages are already mapped."""
    size = shape if isinstance(shape, int) else math.prod(shape)
    if size < 2**13:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size * np.dtype(dtype).itemsize))
