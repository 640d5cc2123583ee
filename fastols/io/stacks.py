"""A 2-D array as one Arrow column, a *stack*, which holds a list of numbers in each row.

Thousands of Arrow columns take longer to make than to fit. A stack wraps the array in place, is
sliced with the rest of its table, and gives up its columns a few at a time, on threads.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.io.arrays import ARROW_TYPES, buffer_of, contiguous, from_numpy, new_array

_NUMPY_TYPES = {kind: dtype for dtype, kind in ARROW_TYPES.items()}
_STRIP = 128  # Rows that are transposed at a time, so that both sides stay in the cache.
_FEW_ROWS = 2048  # Up to here, copying a column costs less than wrapping it.
_MEMBER = "fastols.member"  # The name of a stack's values, which tells it from a user's lists.


@lru_cache(maxsize=8)
def members(key: str, width: int) -> dict[str, int]:
    """The name and the place of each of a 2-D array's columns."""
    return {f"{key}[{j}]": j for j in range(width)}


def can_stack(matrix: Any) -> bool:
    """Whether an array holds plain numbers, and is quicker to stack than to split."""
    plain = type(matrix) is np.ndarray and matrix.dtype in ARROW_TYPES and matrix.size > 0
    return plain and (matrix.flags.c_contiguous or len(matrix) <= _FEW_ROWS)


def stack(key: str, matrix: NDArray[Any]) -> tuple[pa.Field, pa.Array]:
    """An array as one column, named for all of its own."""
    values = from_numpy(matrix.ravel())
    kind = pa.list_(pa.field(_MEMBER, values.type), matrix.shape[1])
    return pa.field(stack_name(key), kind), pa.FixedSizeListArray.from_arrays(values, type=kind)


def stack_name(key: str) -> str:
    """What the stack of an array is called in a table."""
    return f"{key}[]"


def is_stack(kind: pa.DataType) -> bool:
    """Whether a type is that of a stack."""
    return pa.types.is_fixed_size_list(kind) and kind.value_field.name == _MEMBER


def members_of(field: pa.Field) -> dict[str, int]:
    """The ``members`` of a stack."""
    return members(field.name.removesuffix("[]"), field.type.list_size)


def find_stack(table: pa.Table, name: str) -> tuple[NDArray[Any], dict[str, int]] | None:
    """The array, in place, and the members of the stack that holds a column, if only that does."""
    key, bracket, _ = name.rpartition("[")
    place = table.schema.get_field_index(stack_name(key)) if bracket else -1
    if place < 0 or table.schema.get_field_index(name) >= 0:
        return None
    if not is_stack((field := table.field(place)).type):
        return None
    lists, places = contiguous(table.column(place)), members_of(field)
    matrix = buffer_of(lists.values, _NUMPY_TYPES[field.type.value_type]).reshape(-1, len(places))
    return (matrix[lists.offset : lists.offset + len(lists)], places) if name in places else None


def column_of(table: pa.Table, name: str) -> pa.Array:
    """A column as one array, whether it is the table's own or in a stack. Else a ``KeyError``."""
    try:
        return contiguous(table.column(name))
    except KeyError:
        if (found := find_stack(table, name)) is None:
            raise
    return from_numpy(found[0][:, found[1][name]])


def by_columns(matrix: NDArray[Any], dtype: Any, rows: NDArray[Any] | None = None) -> NDArray[Any]:
    """A contiguous transpose of an array, or of some of its rows."""
    size = len(matrix if rows is None else rows)
    columns = new_array((matrix.shape[1], size), dtype)
    for start in range(0, size, _STRIP):
        strip = slice(start, start + _STRIP)
        columns[:, strip] = matrix[strip if rows is None else rows[strip]].T
    return columns


def unstacked(schema: pa.Schema, stacks: Sequence[pa.Field]) -> pa.Schema:
    """A schema with a field for each member of some stacks, in their stead."""
    if not stacks:
        return schema
    fields = {field.name: field for field in schema}
    for field in stacks:
        fields |= _member_fields(fields.pop(field.name))
    return pa.schema(list(fields.values()))


@lru_cache(maxsize=8)
def _member_fields(field: pa.Field) -> dict[str, pa.Field]:
    kind = field.type.value_type
    return {name: pa.field(name, kind) for name in members_of(field)}
