"""A block of rows, which one thread handles from end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.engine.groups import Runs, group_rows
from fastols.errors import DataError, shorten
from fastols.frames.arrays import contiguous, from_numpy
from fastols.kernels.compiler import Flags, Ints


@dataclass(frozen=True)
class Block:
    table: pa.Table
    first_row: int  # In the source.
    rows: Ints | None  # Those of the table that take part, if not all.
    runs: Runs

    @classmethod
    def of(
        cls, table: pa.Table, by: Sequence[str] = (), rows: Ints | None = None, first_row: int = 0
    ) -> "Block":
        size = table.num_rows if rows is None else len(rows)
        keys = [_column(table, name, rows) for name in by]
        return cls(table, first_row, rows, group_rows(keys, size))

    @property
    def size(self) -> int:
        return int(self.runs.starts[-1])

    def column(self, name: str) -> pa.Array:
        """A column's values in the rows that take part, not yet in run order."""
        return _column(self.table, name, self.rows)

    def in_run_order(self, values: pa.Array) -> pa.Array:
        """Reorder something that ``column`` gave."""
        return values if self.runs.order is None else values.take(from_numpy(self.runs.order))

    def positions(self) -> NDArray[Any] | None:
        """The table's row at each place in run order, unless that is simply all of them."""
        order = self.runs.order
        return order if self.rows is None else self.rows if order is None else self.rows[order]

    def table_rows(self) -> Ints:
        """``positions``, listed in full."""
        positions = self.positions()
        return np.arange(self.size) if positions is None else positions.astype(np.int64)

    def only(self, wanted: Flags) -> "Block":
        """The block of some of the runs."""
        return self if wanted.all() else self.of_runs(np.flatnonzero(wanted))

    def of_runs(self, chosen: Ints) -> "Block":
        starts, order = self.runs.starts, self.runs.order
        sizes = starts[chosen + 1] - starts[chosen]
        new_starts = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(new_starts[-1]) + np.repeat(starts[chosen] - new_starts[:-1], sizes)
        rows = places if order is None else order[places].astype(np.int64)
        rows = rows if self.rows is None else self.rows[rows]
        return Block(
            self.table, self.first_row, rows, Runs(self.runs.keys.take(chosen), new_starts, None)
        )


def _column(table: pa.Table, name: str, rows: Ints | None) -> pa.Array:
    try:
        column = contiguous(table.column(name))
    except KeyError:
        raise DataError(f"This needs values of the column {shorten(name)}, and has none.") from None
    return column if rows is None else column.take(from_numpy(rows))
