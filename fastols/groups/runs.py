"""Sort a block's rows into runs of equal keys."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.errors import DataError
from fastols.groups.hashing import Numbering
from fastols.groups.keys import PROBED_ROWS, Keys, is_ascending
from fastols.io.arrays import canonical, flags_of, from_numpy, integers_of, new_array
from fastols.kernels.compiler import Flags, Indices, Ints
from fastols.kernels.keys import sort_by_code


class Runs(NamedTuple):
    """A block's rows with each group's together, in their original order within it."""

    keys: Keys  # Distinct.
    starts: Ints  # (runs + 1)
    order: Indices | None  # The row at each place, unless they stand as they are.

    def spread(self, by_run: NDArray[Any]) -> NDArray[Any]:
        """Repeat each run's value for its rows."""
        return np.repeat(by_run, np.diff(self.starts), axis=0)

    def of_rows(self) -> Ints:
        """The run of each row, in the rows' original order."""
        runs = self.spread(np.arange(self.keys.size))
        if self.order is not None:
            runs[self.order] = runs.copy()
        return runs


def group_rows(columns: Sequence[pa.Array], size: int) -> Runs:
    """Sort some rows into runs of equal keys."""
    if not columns or not size:
        count = min(size, 1)
        keys = Keys([canonical(column) for column in columns], count)
        return Runs(keys, np.array([0, size][: count + 1]), None)
    columns = list(map(_comparable, columns))
    if is_ascending(columns):
        keys = Keys(list(map(canonical, columns)), size)
        return Runs(keys.copy(), np.arange(size + 1), None)
    if (
        size < PROBED_ROWS
        or len(_run_starts([column[:PROBED_ROWS] for column in columns])) < 0.9 * PROBED_ROWS
    ):
        starts = _run_starts(columns)
        heads = Keys(columns, size).take(starts[:-1])
        if is_ascending(heads.columns) or np.bincount(_joint_codes(heads.columns)[0]).max() == 1:
            return Runs(Keys(list(map(canonical, heads.columns)), heads.size), starts, None)
    order, ends = order_by_code(*_joint_codes(columns))
    starts = ends[np.flatnonzero(np.diff(ends, prepend=-1))]
    heads = Keys(columns, size).take(order[starts[:-1]])
    return Runs(Keys(list(map(canonical, heads.columns)), heads.size), starts, order)


def order_by_code(codes: Indices, n_codes: int) -> tuple[Indices, Ints]:
    """The rows in order of their codes; and 0, then where each code's end."""
    if len(codes) >= 2**31:
        raise DataError("Cannot sort over 2,147,483,647 rows at once. Split the table by group.")
    ends, order = np.zeros(n_codes + 1, np.int64), new_array(len(codes), np.int32)
    sort_by_code(codes, ends[1:], order)
    return order, ends


def stable_order(numbers: Ints) -> Ints:
    """``np.argsort(kind="stable")`` for small whole numbers, in linear time."""
    order, _ = order_by_code(numbers.astype(np.int32), numbers.max(initial=0) + 1)
    return order.astype(np.int64)


def code_rows(columns: Sequence[pa.Array]) -> tuple[Indices, int]:
    """Small integers that are equal just where some rows' keys are, and a bound on them."""
    return _joint_codes(list(map(_comparable, columns)))


def _comparable(column: pa.Array) -> pa.Array:
    """A column in which equal keys have equal bits. A tidy dictionary stays, for its indices."""
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= len(column):
        values = canonical(column.dictionary)
        if not values.null_count and len(pc.unique(values)) == len(values):
            return column
    return column if pa.types.is_string(column.type) else canonical(column)


def _words(column: pa.Array) -> NDArray[Any] | None:
    """Integers that are equal just where the keys are, if the column already has such."""
    if column.null_count:
        return None
    return integers_of(column.indices if pa.types.is_dictionary(column.type) else column)


def _run_starts(columns: Sequence[pa.Array]) -> Ints:
    changes = reduce(np.logical_or, map(_changes, columns))
    return np.concatenate([[0], changes.nonzero()[0] + 1, [len(columns[0])]])


def _changes(column: pa.Array) -> Flags:
    words = _words(column)
    if words is None and not column.null_count:
        return flags_of(pc.not_equal(column[1:], column[:-1]))
    words = _codes(column)[0] if words is None else words
    return words[1:] != words[:-1]


def _codes(column: pa.Array) -> tuple[Indices, int]:
    """Small integers that are equal just where the keys are, and a bound on them."""
    words = _words(column)
    if words is not None:
        low, high = words.min(), words.max()
        if int(high) - int(low) < 4 * len(words):
            wide = words if words.itemsize > 2 else words.astype(np.int32)
            codes = np.subtract(wide, low, out=new_array(len(words), np.int32), casting="unsafe")
            return codes, int(high) - int(low) + 1
    numbering = Numbering(column.indices if pa.types.is_dictionary(column.type) else column)
    return numbering.codes, numbering.size


def _joint_codes(columns: Sequence[pa.Array]) -> tuple[Indices, int]:
    codes, n_codes = _codes(columns[0])
    for column in columns[1:]:
        inner, n_inner = _codes(column)
        codes, n_codes = _codes(from_numpy(codes.astype(np.int64) * n_inner + inner))
    return codes, n_codes
