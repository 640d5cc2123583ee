"""Sources that compute their rows: each runs once if its rows are few, and is checked if not.

A query need not give the same rows twice. It may sample, read a table that grows, or add floats in
another order.
"""

import re
import sys
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.io.arrays import is_view, plain
from fastols.io.columns import as_ordered, from_polars, numeric_in_polars
from fastols.io.fingerprints import Fingerprint
from fastols.io.labels import settled, settled_schema
from fastols.io.scans import Scan, Source, Wanted

KEPT_BYTES = 2**28
# Before these, Polars cannot stream a query, and DuckDB silently ends a stream at the next query.
OLDEST = {"polars": (1, 34), "duckdb": (2, 0)}


def _require_version(library: str) -> None:
    found, oldest = sys.modules[library].__version__, OLDEST[library]
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
        raise DataError(
            f"Reading a query needs {library} {oldest[0]}.{oldest[1]} or later, and this is {found}. "
            "Upgrade it, or collect the rows first."
        )


def tables_of(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Each batch of an Arrow reader as a table."""
    try:
        for batch in batches:
            yield pa.Table.from_batches([batch])
    except (pa.ArrowInvalid, OSError) as error:
        raise DataError(f"Cannot read the data: {error}") from error


class Lazy(Source):
    """A source that must be run to give its rows."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.used: dict[str, None] = {}  # The columns that any scan has asked for.
        self.kept: pa.Table | None = None
        self.too_large = False
        self.seen: Fingerprint | None = None  # Of the first whole run, once it is needed.

    @abstractmethod
    def run(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        """Compute some columns, in tables of about ``size`` rows."""

    @abstractmethod
    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """The types of some columns, without a run."""

    def scan(self, wanted: Wanted) -> Scan:
        """Some columns: from the kept rows if those have them, and else from a run."""
        columns = list(wanted.columns)
        if (kept := self._kept(columns)) is not None:
            return Scan.of(kept)
        schema = self.schema_of(columns)
        self.used |= dict.fromkeys(columns)
        return Scan(schema, lambda size: self._read(columns, size))

    def _kept(self, columns: list[str]) -> pa.Table | None:
        if self.kept is None or not set(columns) <= set(self.kept.column_names):
            return None
        return self.kept.select(columns)

    def _read(self, columns: list[str], size: int) -> Iterator[pa.Table]:
        if not self.rereadable:
            yield from self.run(columns, size)
        elif (kept := self._kept(columns)) is not None:
            yield kept
        else:  # A run that may be kept serves the later passes too, so it reads their columns.
            needed = columns if self.too_large else list(self.used)
            for table in self._checked(map(settled, self.run(needed, size)), needed):
                yield table.select(columns)

    def _checked(self, tables: Iterator[pa.Table], columns: list[str]) -> Iterator[pa.Table]:
        """Pass on the tables of a run; then compare them with the first run's, and keep them."""
        if self.seen is None and self.kept is not None:
            self.seen = Fingerprint.of([self.kept])
        held, n_bytes, rows = [], 0, Fingerprint()
        for table in tables:
            held.append(table)
            n_bytes += table.nbytes
            self.too_large |= n_bytes > KEPT_BYTES
            if self.too_large:
                rows, held = rows + Fingerprint.of(held), []
            yield table
        if self.too_large or self.seen is not None:
            rows += Fingerprint.of(held)
            self.seen = self.seen or rows
            if not rows.agrees_with(self.seen):
                raise DataError(
                    "The data has changed: this source gave other rows when it was run again. "
                    "Collect it first, or write it to a file."
                )
        if not self.too_large:
            nothing = [] if held else [settled_schema(self.schema_of(columns)).empty_table()]
            self.kept = pa.concat_tables(held or nothing)


class LazyFrame(Lazy):
    """A Polars query."""

    container = "polars"

    def __init__(self, frame: Any) -> None:
        _require_version("polars")
        super().__init__(frame.collect_schema().names())
        self.frame = frame

    def _select(self, columns: Sequence[str]) -> Any:
        position = {name: k for k, name in enumerate(self.names)}  # A name may look like a regex.
        return self.frame.select(sys.modules["polars"].nth([position[name] for name in columns]))

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """The types of some columns, without a run."""
        nothing = sys.modules["polars"].DataFrame(schema=self._select(columns).collect_schema())
        return from_polars(nothing.get_columns(), views=False).schema

    def run(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        """Some columns, as Polars streams them."""
        for batch in self._select(columns).collect_batches(chunk_size=size):
            yield from_polars(batch.get_columns(), views=False)

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        """The columns of numbers, by Polars' own types."""
        return numeric_in_polars(self.frame, skipped)


class Relation(Lazy):
    """A DuckDB query."""

    def __init__(self, relation: Any) -> None:
        _require_version("duckdb")
        super().__init__(relation.columns)
        self.relation = relation
        kinds = zip(self.names, relation.types, strict=True)
        self.enums = {name for name, kind in kinds if kind.id == "enum"}

    def _select(self, columns: Sequence[str]) -> Any:
        quoted = ('"' + name.replace('"', '""') + '"' for name in columns)
        return self.relation.project(", ".join(quoted))

    def _with_order(self, table: pa.Table) -> pa.Table:
        for name in self.enums.intersection(table.column_names):
            place = table.schema.get_field_index(name)
            table = table.set_column(place, name, as_ordered(table.column(place)))
        return table

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """The types of some columns, from a run of no rows."""
        return self._with_order(self._select(columns).limit(0).to_arrow_table()).schema

    def run(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        """Some columns, as DuckDB streams them."""
        # Until its reader is closed, the connection can run nothing else.
        with self._select(columns).to_arrow_reader(size) as reader:
            yield from map(self._with_order, tables_of(reader))


class Stream(Lazy):
    """Any exporter of Arrow's C stream. One that is its own iterator can be read only once."""

    def __init__(self, data: Any) -> None:
        self.data, self.rereadable = data, not hasattr(data, "__next__")
        try:
            self.unread: pa.RecordBatchReader | None = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            raise DataError(
                f"Cannot read {shorten(type(data).__name__)} as a table: {error}"
            ) from None
        self.schema = self.unread.schema
        super().__init__(self.schema.names)

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        """The types of some columns, without a run."""
        return self._chosen(pa.Table.from_batches([], self.schema), columns).schema

    def run(self, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        """Some columns, in the stream's own batches. Raises if it is used up."""
        reader, self.unread = self.unread, None
        if reader is None and not self.rereadable:
            raise DataError(
                "This needs the rows again, but a reader can be read only once. "
                "Pass a table, a dataset or a path instead."
            )
        for table in tables_of(reader or pa.RecordBatchReader.from_stream(self.data)):
            yield self._chosen(table, columns)

    def _chosen(self, table: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Columns that may be kept are copied: each would hold on to the whole of its batch."""
        table = table.select(columns)
        if not self.rereadable:
            return table
        copies = list(map(_copied, table.columns))
        fields = [
            field.with_type(copy.type) for field, copy in zip(table.schema, copies, strict=True)
        ]
        return pa.Table.from_arrays(copies, schema=pa.schema(fields))


def _copied(column: pa.ChunkedArray) -> pa.Array:
    copy = pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])
    return plain(copy) if is_view(copy.type) else copy
