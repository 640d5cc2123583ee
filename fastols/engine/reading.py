"""One call's view of its data: which columns, groups and rows, and how to make a pass over them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fastols.engine.blocks import Block
from fastols.engine.inputs import Inputs
from fastols.engine.progress import Progress
from fastols.formula.expressions import Kind
from fastols.formula.syntax import Node
from fastols.frames.arrays import is_ordered, kind_of_type
from fastols.frames.scans import Scan, Source, Wanted
from fastols.frames.sources import open_source
from fastols.kernels.compiler import Ints
from fastols.kernels.threads import ordered_map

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
        held.source, held.ordered = open_source(table), []
        return held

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
        """Rows in a block: a sixteenth of the table, within limits. Threads play no part."""
        size = min(max((self.scan.n_rows or 2**40) // 16, _FEWEST_ROWS), _MOST_ROWS)
        size = min(size, _MOST_CELLS // max(width, 1), _MOST_PRODUCTS // max(width, 1) ** 2)
        size = max(size, at_least)
        return (
            min(size, max(1024, 8 * _MOST_CELLS // len(self.kinds)))
            if self.scan.table is None
            else size
        )

    def rows_in_subset(self, table: pa.Table) -> Ints | None:
        if self.subset is None:
            return None
        return np.flatnonzero(Inputs(Block.of(table))[self.subset] == 1.0)

    def map(
        self,
        title: str,
        work: Callable[[Block, Job], Result],
        size: int,
        jobs: Sequence[Any] = (None,),
    ) -> Iterator[Result]:
        """Do each job on each block of about ``size`` rows, on threads; give the results in order."""

        def tasks() -> Iterator[tuple[pa.Table, int, Job]]:
            first_row = 0
            for table in self.scan.blocks(size, self.ordered):
                yield from ((table, first_row, job) for job in jobs)
                first_row += table.num_rows

        def run(task: tuple[pa.Table, int, Job]) -> tuple[int, Result]:
            table, first_row, job = task
            block = Block.of(table, self.by, self.rows_in_subset(table), first_row)
            return table.num_rows, work(block, job)

        with self.progress.task(title, self.scan.n_rows) as advance:
            for n_rows, result in ordered_map(run, tasks(), self.threads):
                advance(n_rows / len(jobs))
                yield result
