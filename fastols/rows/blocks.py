"""A block of rows, which one thread handles from end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.errors import DataError, shorten
from fastols.groups.keys import Keys
from fastols.groups.runs import Runs, group_rows
from fastols.io.arrays import buffer_of, from_numpy
from fastols.io.stacks import column_of
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.rows.doubles import doubles_at, permuted


@dataclass(frozen=True)
class Block:
    """Some rows of a table, sorted into runs of equal keys."""

    table: pa.Table
    first_row: int  # In the source.
    rows: NDArray[Any] | None  # Those of the table that take part, if not all.
    runs: Runs
    ready: Mapping[str, Floats] = field(default_factory=dict)  # Some of its ``numbers``.

    @classmethod
    def of(
        cls, table: pa.Table, by: Sequence[str] = (), rows: Ints | None = None, first_row: int = 0
    ) -> "Block":
        """The block of a table's rows, or of some of them, grouped by some columns."""
        size = table.num_rows if rows is None else len(rows)
        keys = [_column(table, name, rows) for name in by]
        return cls(table, first_row, rows, group_rows(keys, size))

    @property
    def size(self) -> int:
        """The number of rows that take part."""
        return int(self.runs.starts[-1])

    def column(self, name: str) -> pa.Array:
        """A column's values in the rows that take part, not yet in run order."""
        return _column(self.table, name, self.rows)

    def numbers(self, name: str, per_day: float = 1.0) -> Floats:
        """A column as doubles, in run order."""
        if name in self.ready:
            return self.ready[name]
        return doubles_at(_column(self.table, name, None), self.positions, per_day)

    def in_run_order(self, values: pa.Array) -> pa.Array:
        """Reorder something that ``column`` gave."""
        return values if self.runs.order is None else values.take(from_numpy(self.runs.order))

    @cached_property
    def positions(self) -> NDArray[Any] | None:
        """The table's row at each place in run order, unless that is simply all of them."""
        order = self.runs.order
        return order if self.rows is None else self.rows if order is None else self.rows[order]

    def table_rows(self) -> Ints:
        """``positions``, listed in full."""
        positions = self.positions
        return np.arange(self.size) if positions is None else positions.astype(np.int64)

    def only(self, wanted: Flags) -> "Block":
        """The block of some of the runs."""
        if wanted.all():
            return self
        chosen, starts = np.flatnonzero(wanted), self.runs.starts
        sizes = starts[chosen + 1] - starts[chosen]
        new_starts = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(new_starts[-1]) + np.repeat(starts[chosen] - new_starts[:-1], sizes)
        rows = places if self.positions is None else self.positions[places]
        runs = Runs(self.runs.keys.take(chosen), new_starts, None)
        ready = {name: permuted(values, places) for name, values in self.ready.items()}
        return Block(self.table, self.first_row, rows, runs, ready)

    def between(self, first: int, stop: int) -> "Block":
        """The block of a range of the runs."""
        starts = self.runs.starts[first : stop + 1]
        keys = Keys([column[first:stop] for column in self.runs.keys.columns], stop - first)
        low, high = starts[0], starts[-1]
        rows = np.arange(low, high) if self.positions is None else self.positions[low:high]
        return Block(self.table, self.first_row, rows, Runs(keys, starts - low, None))


def _column(table: pa.Table, name: str, rows: Ints | None) -> pa.Array:
    try:
        column = column_of(table, name)
    except KeyError:
        raise DataError(f"This needs values of the column {shorten(name)}, and has none.") from None
    if rows is None:
        return column
    if column.type == pa.int64() and not column.null_count:  # Arrow's take fetches nothing ahead.
        return from_numpy(permuted(buffer_of(column, np.float64), rows).view(np.int64))
    return column.take(from_numpy(rows))
