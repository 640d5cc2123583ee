"""One call's view of its data: which columns, groups and rows, and how to make a pass over them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fastols.formula.expressions import Kind
from fastols.formula.syntax import Node
from fastols.io.arrays import is_ordered, kind_of_type
from fastols.io.scans import Scan, Source, Wanted
from fastols.io.sources import open_source
from fastols.kernels.compiler import Ints
from fastols.kernels.threads import ordered_map
from fastols.rows.blocks import Block
from fastols.rows.expressions import Evaluator
from fastols.rows.progress import Progress
from fastols.rows.scattered import LONG_RUN, run_length, sorted_blocks, span_to_sort

Item = TypeVar("Item")
Job = TypeVar("Job")
Result = TypeVar("Result")

_FEWEST_ROWS, _MOST_ROWS = 2**15, 2**18
_MOST_CELLS = 2**22  # Bounds the copies that a thread makes of a block: 32 MB.
_MOST_PRODUCTS = 2**32  # Bounds a block's time, so that Ctrl-C is heard.


@dataclass
class Reading:
    source: Source
    wanted: Wanted
    by: Sequence[str]
    subset: Node | None
    threads: int
    progress: Progress
    scan: Scan = field(init=False)
    kinds: dict[str, Kind] = field(init=False)
    ordered: list[str] = field(init=False)  # The columns whose dictionaries give an order.
    _grouped: dict[tuple[int, int], Block] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.scan = self.source.scan(self.wanted)
        schema = self.scan.schema
        self.kinds = dict(zip(schema.names, map(kind_of_type, schema.types), strict=True))
        texts = (name for name, kind in self.kinds.items() if kind == "text")
        self.ordered = [name for name in texts if is_ordered(schema.field(name).type)]

    def of_table(self, table: pa.Table) -> "Reading":
        """The same view of some rows that have been read already."""
        held = copy.copy(self)
        held.scan = replace(Scan.of(table), categories=self.scan.categories)
        held.source, held.ordered, held._grouped = open_source(table), [], {}
        return held

    @property
    def key_categories(self) -> list[pa.Array | None]:
        """The order of each key column that has its own, as far as the rows have been read."""
        return list(map(self.scan.categories.get, self.by))

    def on_one_thread(self) -> "Reading":
        alone = copy.copy(self)
        alone.threads = 1
        return alone

    def narrowed(self, columns: Sequence[str] | None) -> "Reading":
        """The same rows with no groups, and from files only the given columns."""
        narrow = copy.copy(self)
        narrow.by = ()
        if columns is not None and self.scan.table is None:
            names = list(dict.fromkeys([*columns, *(self.subset.columns() if self.subset else ())]))
            labels = [name for name in self.wanted.labels if name in names]
            narrow = replace(narrow, wanted=Wanted(names, self.wanted.keys, labels))
        return narrow

    def block_size(self, width: int, at_least: int = 0) -> int:
        """Rows in a block: a 24th of the table, within limits. Threads play no part."""
        size = min(max((self.scan.n_rows or 2**40) // 24, _FEWEST_ROWS), _MOST_ROWS)
        size = min(size, _MOST_CELLS // max(width, 1), _MOST_PRODUCTS // max(width, 1) ** 2)
        size = max(size, at_least)
        if self.scan.table is None:  # All the columns that are read are copies.
            size = min(size, max(1024, 8 * _MOST_CELLS // len(self.kinds)))
        return size

    def rows_in_subset(self, table: pa.Table) -> Ints | None:
        if self.subset is None:
            return None
        return np.flatnonzero(Evaluator(Block.of(table)).value(self.subset) == 1.0)

    def comes_in_runs(self, over: int = LONG_RUN) -> bool:
        """Whether a table is in memory, with more than some rows of each key together."""
        return self.scan.table is not None and run_length(self.scan.table, self.by) > over

    def map(
        self,
        title: str,
        work: Callable[[Block, Job], Result],
        size: int,
        jobs: Sequence[Any] = (None,),
        rows_a_group: float = 0,
    ) -> Iterator[Result]:
        """Do each job on each block of about ``size`` rows, on threads; give the results in order.

        Work that does not care which rows share a block may ask for about ``rows_a_group`` of a
        group's rows together. Scattered rows are then sorted many blocks at a time.
        """
        return self.map_blocks(title, work, self._blocks(size, rows_a_group), jobs)

    def map_blocks(
        self,
        title: str,
        work: Callable[[Item, Job], Result],
        blocks: Iterable[tuple[int, Callable[[], Item]]],
        jobs: Sequence[Any],
    ) -> Iterator[Result]:
        def run(task: tuple[int, Callable[[], Item], Job]) -> tuple[int, Result]:
            n_rows, block, job = task
            return n_rows, work(block(), job)

        tasks = ((*block, job) for block in blocks for job in jobs)
        with self.progress.task(title, self.scan.n_rows) as advance:
            for n_rows, result in ordered_map(run, tasks, self.threads):
                advance(n_rows / len(jobs))
                yield result

    def _block(self, table: pa.Table, first_row: int) -> Block:
        return Block.of(table, self.by, self.rows_in_subset(table), first_row)

    def _remembered_block(self, table: pa.Table, first_row: int) -> Block:
        """Hashing text costs more than keeping its result for the call's later passes."""
        place = first_row, table.num_rows
        if place not in self._grouped:
            self._grouped[place] = self._block(table, first_row)
        return self._grouped[place]

    def _blocks(self, size: int, rows_a_group: float) -> Iterator[tuple[int, Callable[[], Block]]]:
        """Each block's number of rows, and how to make it: which is left to the threads."""
        tables, first_row = self.scan.blocks(size, self.ordered), 0
        by_text = any(self.kinds[name] == "text" for name in self.by)
        in_memory = self.scan.table is not None and self.subset is None
        make = self._remembered_block if by_text and in_memory else self._block
        for table in tables:
            if rows_a_group and not first_row:
                span = span_to_sort(self.scan, self.by, table, size, rows_a_group)
                if span:
                    yield from self._sorted_blocks(chain([table], tables), span, size)
                    return
            yield table.num_rows, partial(make, table, first_row)
            first_row += table.num_rows

    def _sorted_blocks(
        self, tables: Iterator[pa.Table], span: int, size: int
    ) -> Iterator[tuple[int, Callable[[], Block]]]:
        begun = Scan(self.scan.schema, lambda _: tables) if self.scan.table is None else self.scan
        return sorted_blocks(begun, span, size, self._block, self.threads)
