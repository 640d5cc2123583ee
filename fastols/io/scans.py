"""What every source of rows offers: its column names, and scans of chosen columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.io.arrays import plain
from fastols.io.labels import as_categories, needs_settling, settled, settled_schema


@dataclass(frozen=True)
class Wanted:
    """The columns to read. Text files need to know which of them name things."""

    columns: Sequence[str]
    keys: Collection[str] = ()  # In these, "NA" is a value and "007" is not 7.
    labels: Collection[str] = ()  # In these, "NA" is null, but "007" is still not 7.
    texts: Collection[str] = ()  # These stay text, whatever they look like.
    # If given, only these need be columns of their own: the others may come in stacks.
    apart: Collection[str] | None = None


@dataclass
class Scan:
    """Some columns of a source. ``read`` gives them as tables of about the size asked for.

    Every column enters through a Scan, so this is where types are settled.
    """

    schema: pa.Schema
    read: Callable[[int], Iterable[pa.Table]]
    n_rows: int | None = None
    table: pa.Table | None = None  # All the rows, if they are in memory.
    # The values of each ordered dictionary, in order, as far as they have been read.
    categories: dict[str, pa.Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not needs_settling(self.schema):
            return
        self.schema, read = settled_schema(self.schema), self.read
        self.table = table = None if self.table is None else settled(self.table)
        self.read = lambda size: map(settled, read(size)) if table is None else [table]

    @classmethod
    def of(cls, table: pa.Table) -> "Scan":
        """The scan of a table in memory."""
        return cls(table.schema, lambda size: [table], table.num_rows, table)

    def blocks(self, size: int, ordered: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The rows, in blocks of about ``size``. Notes the categories of the ``ordered`` columns."""
        held: list[pa.Table] = []
        n_held = 0
        for table in self.read(size):
            for name in ordered:
                self._note_categories(name, table.column(name))
            for piece in _pieces(table, size):
                if held and held[0].schema != piece.schema:
                    yield pa.concat_tables(held)
                    held, n_held = [], 0
                held.append(piece)
                n_held += piece.num_rows
                if 2 * n_held >= size:
                    yield held[0] if len(held) == 1 else pa.concat_tables(held)
                    held, n_held = [], 0
        if held:
            yield held[0] if len(held) == 1 else pa.concat_tables(held)

    def whole(self, ordered: Sequence[str] = ()) -> pa.Table:
        """All the rows at once."""
        tables = list(self.blocks(self.n_rows or 2**20, ordered))
        if any(table.schema != tables[0].schema for table in tables):
            tables = [table.cast(self.schema) for table in tables]
        return pa.concat_tables(tables) if tables else self.schema.empty_table()

    def _note_categories(self, name: str, column: pa.ChunkedArray) -> None:
        for chunk in column.chunks:
            values, known = plain(chunk.dictionary), self.categories.get(name)
            if known is None or not known.equals(values):
                both = values if known is None else pa.concat_arrays([known, values])
                self.categories[name] = as_categories(self.schema.field(name), both)


def _pieces(table: pa.Table, size: int) -> Iterator[pa.Table]:
    """Cut a table evenly, and where its chunks end if those are large: such pieces need no copy."""
    if table.num_rows <= size:
        yield from [table] if table.num_rows else []
        return
    column, edges = table.column(0), [0, table.num_rows]
    if 2 * table.num_rows >= size * column.num_chunks:
        edges = np.cumsum([0, *map(len, column.chunks)]).tolist()
    for start, stop in pairwise(edges):
        count = -((start - stop) // size)
        cuts = [start + (stop - start) * k // max(count, 1) for k in range(count + 1)]
        yield from (table.slice(a, b - a) for a, b in pairwise(cuts))


class Source(ABC):
    """A table of any kind, whose columns can be scanned."""

    container = "arrow"  # The type of table that results come in.
    rereadable = True
    columnar = False  # Whether it stores its types, and gives fewer columns sooner.
    index: Any = None  # A pandas frame's.
    paths: Sequence[str] = ()  # The files that it reads.
    names: tuple[str, ...]
    unlisted: Sequence[str] = ()  # The names that ``.`` and other defaults leave out: an index's.

    @abstractmethod
    def scan(self, wanted: Wanted) -> Scan:
        """Prepare to read some columns as they are now."""

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """The types of some columns, which may never be read."""
        return self.scan(Wanted(columns)).schema

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        """The columns of integers, floats and decimals."""
        skipped = {*skipped, *self.unlisted}
        schema = self.schema_of([name for name in self.names if name not in skipped])
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        return [field.name for field in schema if any(test(field.type) for test in tests)]
