"""Rows in no order. Where a block would hold few of each group's, many blocks are sorted at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from fastols.io.arrays import contiguous
from fastols.io.columns import table_of
from fastols.io.scans import Scan
from fastols.kernels.threads import ordered_map
from fastols.rows.blocks import Block
from fastols.thresholds import THRESHOLDS

Unmade = tuple[int, Callable[[], Block]]  # A block's rows, and how to make it: threads do that.
_PROBED_ROWS, _SAMPLED_ROWS = 256, 2**15
_MOST_COPIED_CELLS = 2**25


def run_length(table: pa.Table, by: Sequence[str]) -> float:
    """How many rows of one key come together, to judge by a few; 0 if keys are scattered."""
    if not by:
        return math.inf
    runs = Block.of(table.select(by).slice(table.num_rows // 2, _PROBED_ROWS), by).runs
    return _PROBED_ROWS / max(runs.keys.size, 1) if runs.order is None else 0


def span_to_sort(scan: Scan, by: Sequence[str], first: pa.Table, size: int, together: float) -> int:
    """How many rows to sort at once for at least ``together`` of each group; 0 if blocks will do.

    ``first`` is the first block, of about ``size`` rows.
    """
    if run_length(first, by) > THRESHOLDS.long_run:
        return 0
    sample = Block.of(first.slice(0, _SAMPLED_ROWS), by)
    distinct = sample.runs.keys.size
    if sample.runs.order is None and distinct < sample.size / 2:
        return 0  # Small groups, but sorted.
    # Among G groups, s rows repeat a key about s² / 2G times while that is a small share.
    n_groups = max(distinct, sample.size * distinct / (2 * (sample.size - distinct) + 1))
    needed, packed = together * n_groups, most_packed_rows(scan)
    if needed <= packed:
        span = min(8 * needed, packed)
    else:
        span = min(2 * needed, _MOST_COPIED_CELLS / len(scan.schema) if is_copied(scan) else 2**30)
    return int(span) if span > 2 * size else 0


def most_packed_rows(scan: Scan) -> int:
    """The rows that may be held as records at one time: a sixth of a table, within limits."""
    cells = 0 if is_copied(scan) else (scan.n_rows or 0) * len(scan.schema) // 6
    return min(max(cells, THRESHOLDS.packed_cells), _MOST_COPIED_CELLS) // len(scan.schema)


def sorted_spans(
    scan: Scan, span: int, block_of: Callable[[pa.Table, int], Block], threads: int
) -> Iterator[Block]:
    """Each span of rows, sorted by group."""

    def spans() -> Iterator[tuple[pa.Table, int]]:
        first_row = 0
        for table in scan.blocks(span):
            yield _in_one_chunk(table), first_row
            first_row += table.num_rows

    threads, ahead = (1, 0) if is_copied(scan) else (threads, threads)
    return ordered_map(lambda task: block_of(*task), spans(), threads, ahead)


def _in_one_chunk(table: pa.Table) -> pa.Table:
    """The fields keep their metadata, which tells periods, UUIDs and unranked labels from text."""
    pairs = zip(table.schema, map(contiguous, table.columns), strict=True)
    return table_of([(field.with_type(values.type), values) for field, values in pairs])


def in_whole_runs(whole: Block, size: int) -> list[Unmade]:
    """Cut a sorted span into blocks of about ``size`` rows."""
    starts = whole.runs.starts
    cuts = np.unique(np.searchsorted(starts, [*range(0, whole.size, size), whole.size])).tolist()
    return [(int(starts[b] - starts[a]), partial(whole.between, a, b)) for a, b in pairwise(cuts)]


def is_copied(scan: Scan) -> bool:
    """Whether sorting a span of rows takes a copy of them."""
    return scan.table is None or scan.table.column(0).num_chunks > 1
