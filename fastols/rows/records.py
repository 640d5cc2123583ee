"""A table's numbers, stored row by row, so that they are quick to put in another order."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastols.io.arrays import contiguous, new_array, plain
from fastols.kernels.compiler import Indices
from fastols.kernels.records import PACKED_ROWS, invert, pack, unpack
from fastols.kernels.simd.vectors import LANES
from fastols.kernels.threads import over_ranges
from fastols.rows.blocks import Block
from fastols.rows.doubles import WIDENED, as_widened
from fastols.thresholds import THRESHOLDS


def packable(schema: pa.Schema, skipped: Collection[str]) -> list[str]:
    """The columns that records can hold, if they are enough to gain from that."""
    found = [one.name for one in schema if one.type in WIDENED and one.name not in skipped]
    return found if len(found) > 2 else []


class Records:
    """Some ``packable`` columns of a block, in run order, as doubles with NaN for null."""

    def __init__(self, block: Block, names: Sequence[str], threads: int) -> None:
        self.names, self.values = names, new_array((block.size + 1, len(names)))
        arrays = [plain(contiguous(block.table.column(name))) for name in names]
        columns, n_rows = np.array(list(map(as_widened, arrays))), len(block.table)
        places = _places(block, threads)

        def work(some: slice) -> None:
            scratch = np.empty((len(names), PACKED_ROWS)), np.empty(len(names), np.int64)
            pack(columns, some.start, min(some.stop, n_rows), places, self.values, *scratch)

        over_ranges(work, n_rows, len(names), threads)

    def serve(self, block: Block, first: int) -> Block:
        """A block of its rows from the ``first`` on, with these columns ready."""
        columns = new_array((len(self.names), block.size + -block.size % LANES))
        unpack(self.values[first : first + block.size], columns)
        return replace(block, ready=dict(zip(self.names, columns[:, : block.size], strict=True)))


def _places(block: Block, threads: int) -> Indices:
    """The record of each row of a block's table. Those that it leaves out share a spare one."""
    n_rows, rows = len(block.table), np.asarray(block.positions, np.int32)
    places = new_array(n_rows + PACKED_ROWS, np.int32)  # The kernel looks ahead.
    places[n_rows if block.size == n_rows else 0 :] = block.size
    over_ranges(lambda some: invert(rows[some], some.start, places), block.size, 1, threads)
    return places


def with_numbers(block: Block, names: Sequence[str]) -> Block:
    """A block with some ``packable`` columns ready, if sorting moved its rows far."""
    moved = block.runs.order is not None and block.runs.keys.size > THRESHOLDS.few_runs
    if not names or not moved or 2 * block.size < len(block.table):
        return block
    return Records(block, names, 1).serve(block, 0)
