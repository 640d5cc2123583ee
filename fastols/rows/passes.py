"""Cut data into blocks, and make passes over them on all threads."""

from __future__ import annotations  # Or each call would evaluate those of its inner functions.

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from fastols.groups.keys import Keys
from fastols.io.scans import Scan
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor, Task
from fastols.rows.records import Records, with_numbers
from fastols.rows.scattered import (
    Unmade,
    in_whole_runs,
    is_copied,
    most_packed_rows,
    sorted_spans,
    span_to_sort,
)
from fastols.thresholds import THRESHOLDS

Result = TypeVar("Result")


class _Turn(NamedTuple):
    """Blocks that threads take together. All are done before the next turn begins."""

    blocks: Iterable[Unmade]
    span: Block | None = None  # The sorted rows that they are cut from.
    packed: bool = False  # Whether those are best copied to records.


@dataclass(eq=False)
class Blocks:
    """Data cut into blocks of about ``size`` rows, for one pass or several.

    Work that does not care which rows share a block may ask for about ``rows_a_group`` of a group's
    rows together. Scattered rows are then sorted a *span* of many blocks at a time.
    """

    data: Data
    executor: Executor
    size: int
    rows_a_group: float = 0
    reused: bool = False  # Whether to keep the grouping of a table in memory for later passes.
    _kept: list[_Turn] | None = field(default=None, init=False)

    def map(
        self,
        title: str,
        work: Callable[[Block, Any], Result],
        jobs: Sequence[Any] = (None,),
        sparing: bool = False,
    ) -> Iterator[Result]:
        """Make a pass: do each job on each block, on threads, and give the results in order.

        ``sparing`` says that the work reads the numbers of few rows, if any.
        """
        return self.map_each(title, work, repeat(jobs), sparing)

    def map_each(
        self,
        title: str,
        work: Callable[[Block, Any], Result],
        jobs_by_block: Iterator[Sequence[Any]],
        sparing: bool = False,
    ) -> Iterator[Result]:
        """The same, where each block has jobs of its own."""
        scan, threads = self.data.scan, self.executor.threads

        def run(make: Callable[[], Block], job: Any) -> Result:
            return work(make(), job)

        def tasks(turn: _Turn) -> Iterator[Task[Result]]:
            first, records = 0, None
            for (n_rows, make), jobs in zip(turn.blocks, jobs_by_block, strict=False):
                if not sparing and len(jobs) == 1 and (names := self.data.packed_columns):
                    if records is None and turn.span is not None and turn.packed:
                        records = Records(turn.span, names, threads)
                    make = partial(_with_numbers, make, names, records, first)
                yield from ((n_rows / len(jobs), partial(run, make, job)) for job in jobs)
                first += n_rows

        turns: Iterable[_Turn] = self._kept or self._cut()
        if sparing and self._kept and self._kept[0].span is not None:  # Whole spans will do.
            spans = (turn.span for turn in self._kept if turn.span is not None)
            turns = [_Turn([(span.size, partial(replace, span)) for span in spans])]
        ahead = 0 if scan.table is None else 3 * threads  # Rows that are read ahead take memory.
        return self.executor.map_in_turns(title, map(tasks, turns), scan.n_rows, ahead)

    def also_by(self, column: str) -> Blocks:
        """Blocks of a table in memory, with a whole run for each value of a column in each group.

        Their passes copy all its numbers.
        """
        data = replace(self.data, by=[*self.data.by, column])
        blocks = replace(self, data=data)
        blocks._kept = list(blocks._sorted(iter(()), data.scan.n_rows or 1, packing=True))
        return blocks

    def keys(self) -> list[Keys]:
        """The groups of each block."""
        if self.keeps_spans():  # They are known, and not worth a thread.
            return [make().runs.keys for turn in self._kept or () for _, make in turn.blocks]
        return list(self.map("Grouping", lambda block, _: block.runs.keys, sparing=True))

    def keeps_spans(self) -> bool:
        """Sort rows in spans now, once for all passes, if that is how they are cut; and say if so.

        Blocks that threads take at the same time then have no group in common.
        """
        if (
            not self.reused
            or is_copied(self.data.scan)
            or (self.data.scan.n_rows or 0) <= self.size
        ):
            return False
        return any(turn.span is not None for turn in self._kept or self._cut())

    def _cut(self) -> Iterator[_Turn]:
        scan = self.data.scan
        tables = scan.blocks(self.size, self.data.ordered)
        if (first := next(tables, None)) is None:
            return
        tables = chain([first], tables)
        span = 0
        if self.rows_a_group and first.num_rows != scan.n_rows and not self.data.comes_in_runs():
            span = span_to_sort(scan, self.data.by, first, self.size, self.rows_a_group)
        del first
        turns: Iterable[_Turn] = [_Turn(self._in_order(tables))]
        if span:
            turns = self._sorted(tables, span, span <= most_packed_rows(scan))
        if not self.reused or scan.table is None or (span and is_copied(scan)):
            yield from turns
            return
        self._kept = [
            turn._replace(blocks=[(n_rows, cache(make)) for n_rows, make in turn.blocks])
            for turn in turns
        ]
        yield from self._kept

    def _in_order(self, tables: Iterable[pa.Table]) -> Iterator[Unmade]:
        first_row = 0
        for table in tables:
            yield table.num_rows, partial(self.data.block, table, first_row)
            first_row += table.num_rows

    def _sorted(self, tables: Iterator[pa.Table], span: int, packing: bool) -> Iterator[_Turn]:
        scan, width = self.data.scan, len(self.data.packed_columns)
        packing = packing and width > 0
        size = min(self.size, max(THRESHOLDS.sorted_cells // width, 1)) if packing else self.size
        begun = Scan(scan.schema, lambda _: tables) if scan.table is None else scan
        for whole in sorted_spans(begun, span, self.data.block, self.executor.threads):
            yield _Turn(in_whole_runs(whole, size), whole, packing and whole.runs.order is not None)


def _with_numbers(
    make: Callable[[], Block], names: Sequence[str], records: Records | None, first: int
) -> Block:
    """A block with some columns in run order, from its span's records if there are any."""
    return with_numbers(make(), names) if records is None else records.serve(make(), first)
