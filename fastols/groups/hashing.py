"""Number the distinct values of a column, and look up others among them."""

import numpy as np
import pyarrow as pa

from fastols.io.arrays import flags_of, new_array
from fastols.kernels.compiler import Indices, Ints
from fastols.kernels.keys import BATCH, HashTable, Values, hash_values, number_values

_OFFSET_BYTES = {pa.string(): 4, pa.binary(): 4, pa.large_string(): 8, pa.large_binary(): 8}


class Numbering:
    """A code for each value of a column in which equal values have equal bits. Null takes the last."""

    def __init__(self, column: pa.Array) -> None:
        self.type, self.has_null = column.type, column.null_count > 0
        self.values = _hashable(column)
        size = len(self.values)
        # Only as much of this space is touched as the distinct values need.
        slots, known = new_array(2 << size.bit_length(), np.int64), new_array((size, 4), np.int64)
        table = HashTable(_bytes_of(self.values), slots, known)
        codes, (count, n_slots) = _run(table, self.values, adding=True)
        self.table, self.size = table._replace(slots=slots[:n_slots]), count + self.has_null
        self.codes = self._with_nulls(codes, column)

    def find(self, column: pa.Array) -> Indices:
        """Each value's code, or -1."""
        if self.size == self.has_null or column.null_count == len(column):
            return self._with_nulls(np.full(len(column) - column.null_count, -1, np.int32), column)
        values = _hashable(column if column.type == self.type else column.cast(self.type))
        return self._with_nulls(_run(self.table, values, adding=False)[0], column)

    def _with_nulls(self, codes: Indices, column: pa.Array) -> Indices:
        if not column.null_count:
            return codes
        every = np.full(len(column), self.size - 1 if self.has_null else -1, np.int32)
        every[flags_of(column.is_valid())] = codes
        return every


def mix_in(hashes: Ints, column: pa.Array) -> None:
    """Mix each value of a column with no nulls into its row's hash."""
    values = _hashable(column)
    hash_values(_bytes_of(values), hashes)


def _hashable(column: pa.Array) -> pa.Array:
    """The values that are not null, in whole bytes."""
    if pa.types.is_null(column.type) or pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    return column.drop_null() if column.null_count else column


def _bytes_of(values: pa.Array) -> Values:
    if not len(values):
        return Values(0, 0, 0)
    addresses = [buffer.address if buffer else 0 for buffer in values.buffers()]
    if width := _OFFSET_BYTES.get(values.type):
        return Values(addresses[2], addresses[1] + width * values.offset, width)
    width = values.type.bit_width // 8
    return Values(addresses[1] + width * values.offset, 0, width)


def _run(table: HashTable, values: pa.Array, adding: bool) -> tuple[Indices, tuple[int, int]]:
    codes, batch = new_array(len(values), np.int32), np.empty((BATCH, 3), np.int64)
    return codes, number_values(table, _bytes_of(values), adding, codes, batch)
