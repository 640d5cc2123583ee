"""Open whatever a user passes as ``data``."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.io.arrays import from_anything
from fastols.io.csv.options import Csv
from fastols.io.scans import Scan, Source, Wanted
from fastols.io.tables import PANDAS_DTYPE


def open_source(data: Any, mentioned: Collection[str] = ()) -> Source:
    """``mentioned`` names columns that are expected, which helps to find a text file's header."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _Arrow(data)
    for module, name, kind in _KNOWN:
        if isinstance(data, getattr(sys.modules.get(module), name, ())):
            return kind(data)
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike | Csv) for path in paths):
        from fastols.io.files import open_files

        return open_files(paths, mentioned)
    if isinstance(data, Mapping):
        return _Arrays(data)
    if hasattr(data, "__arrow_c_stream__"):
        return _Stream(data)
    raise DataError(
        f"Cannot read a {type(data).__name__} as a table. Pass an Arrow, pandas or Polars table, "
        "a dict of arrays, or the path of a Parquet, Arrow or CSV file."
    )


def _converted(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return from_anything(values)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"The column {shorten(name)} must be a list or array of one type: {error}"
        ) from None


def _as_ordered(column: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = [
        pa.DictionaryArray.from_arrays(one.indices, one.dictionary, ordered=True, safe=False)
        for one in column.chunks
    ]
    return pa.chunked_array(
        chunks, pa.dictionary(column.type.index_type, column.type.value_type, True)
    )


def _tables(batches: Any) -> Iterator[pa.Table]:
    try:
        for batch in batches:
            yield pa.Table.from_batches([batch])
    except (pa.ArrowInvalid, OSError) as error:
        raise DataError(f"Cannot read the data: {error}") from error


class _Arrow(Source):
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self.table = data if isinstance(data, pa.Table) else pa.Table.from_batches([data])
        self.names = tuple(data.schema.names)

    def scan(self, wanted: Wanted) -> Scan:
        everything = len(wanted.columns) == len(self.names)
        return Scan.of(self.table if everything else self.table.select(wanted.columns))


class _Arrays(Source):
    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.data = data
        self.places: dict[str, tuple[Any, int | None]] = {}
        for key, values in data.items():
            if len(getattr(values, "shape", ())) == 2:
                self.places |= {f"{key}[{j}]": (key, j) for j in range(values.shape[1])}
            else:
                self.places[str(key)] = (key, None)
        self.names = tuple(self.places)

    def scan(self, wanted: Wanted) -> Scan:
        columns, matrices = {}, {}
        for name in wanted.columns:
            key, j = self.places[name]
            if key not in self.data:
                raise DataError(f"The column {shorten(name)} is no longer in the data. Fit again.")
            if j is not None and key not in matrices:
                matrices[key] = _by_columns(np.asanyarray(self.data[key]))
            columns[name] = _converted(name, self.data[key] if j is None else matrices[key][j])
        if len(lengths := {len(column): name for name, column in columns.items()}) > 1:
            listed = ", ".join(f"{shorten(name)} has {n:,}" for n, name in lengths.items())
            raise DataError(f"Columns must have the same number of rows, but {listed}.")
        return Scan.of(pa.Table.from_arrays(list(columns.values()), list(columns)))


def _by_columns(matrix: Any) -> Any:
    """The transpose, with contiguous rows. Copying in strips keeps both sides in the cache."""
    if matrix.flags.f_contiguous or type(matrix) is not np.ndarray:
        return matrix.T
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), 128):
        columns[:, start : start + 128] = matrix[start : start + 128].T
    return columns


class _Pandas(Source):
    container = "pandas"

    def __init__(self, frame: Any) -> None:
        self.frame, self.index = frame, frame.index
        self.names = tuple(map(str, frame.columns))

    def scan(self, wanted: Wanted) -> Scan:
        self.index = self.frame.index
        labels = {str(label): label for label in self.frame.columns}
        fields, columns = [], []
        for name in wanted.columns:
            if name not in labels:
                raise DataError(f"The column {shorten(name)} is no longer in the frame. Fit again.")
            series = self.frame[labels[name]]
            numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "fi"
            column = _converted(name, series.to_numpy() if numeric else series)
            dtype = str(series.dtype)
            if dtype == "category":  # It keeps its order, whether or not pandas calls it ordered.
                dtype = "ordered category" if series.dtype.ordered else dtype
                column = _as_ordered(pa.chunked_array([column]))
            fields.append(
                pa.field(name, column.type, metadata=None if numeric else {PANDAS_DTYPE: dtype})
            )
            columns.append(column)
        return Scan.of(pa.Table.from_arrays(columns, schema=pa.schema(fields)))

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        # Columns of Python objects are not looked into: Arrow may be unable to hold them.
        kinds = zip(self.names, self.frame.dtypes, strict=True)
        return super().numeric_columns(
            {*skipped, *(name for name, kind in kinds if kind == np.dtype(object))}
        )


class _Polars(Source):
    container = "polars"

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, tuple(frame.collect_schema())

    def scan(self, wanted: Wanted) -> Scan:
        polars = sys.modules["polars"]
        names = self.frame.collect_schema().names()
        if gone := set(wanted.columns) - set(names):
            raise DataError(
                f"The column {shorten(min(gone))} is no longer in the frame. Fit again."
            )

        def export(frame: Any) -> pa.Table:
            table = frame.to_arrow(compat_level=polars.CompatLevel.newest())
            for place, dtype in enumerate(frame.dtypes):
                if dtype == polars.Enum:  # Older Polars does not mark it as ordered.
                    column = _as_ordered(table.column(place))
                    table = table.set_column(
                        place, table.field(place).with_type(column.type), column
                    )
            return table

        if isinstance(self.frame, polars.DataFrame):
            return Scan.of(
                export(polars.DataFrame(list(map(self.frame.get_column, wanted.columns))))
            )
        position = {name: k for k, name in enumerate(names)}  # A name may look like a regex.
        lazy = self.frame.select(polars.nth([position[name] for name in wanted.columns]))
        schema = export(polars.DataFrame(schema=lazy.collect_schema())).schema
        return Scan(schema, lambda size: map(export, lazy.collect_batches(chunk_size=size)))


class _Dataset(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.names = dataset, tuple(dataset.schema.names)
        self.paths = getattr(dataset, "files", ())

    def scan(self, wanted: Wanted) -> Scan:
        columns = list(wanted.columns)

        def read(size: int) -> Iterator[pa.Table]:
            # Arrow's default read-ahead holds many files in memory.
            ahead = {"batch_readahead": 1, "fragment_readahead": 1}
            return _tables(self.dataset.to_batches(columns=columns, batch_size=size, **ahead))

        return Scan(pa.schema(map(self.dataset.schema.field, columns)), read)


class _Relation(Source):
    def __init__(self, relation: Any) -> None:
        self.relation, self.names = relation, tuple(relation.columns)

    def scan(self, wanted: Wanted) -> Scan:
        quoted = ('"' + name.replace('"', '""') + '"' for name in wanted.columns)
        chosen = self.relation.project(", ".join(quoted))
        schema = chosen.limit(0).to_arrow_table().schema
        return Scan(schema, lambda size: _tables(chosen.to_arrow_reader(size)))


class _Stream(Source):
    """Any exporter of Arrow's C stream. One that is its own iterator can be read only once."""

    def __init__(self, data: Any) -> None:
        self.data, self.rereadable = data, not hasattr(data, "__next__")
        self.unread: pa.RecordBatchReader | None = pa.RecordBatchReader.from_stream(data)
        self.schema = self.unread.schema
        self.names = tuple(self.schema.names)

    def scan(self, wanted: Wanted) -> Scan:
        def read(size: int) -> Iterator[pa.Table]:
            reader, self.unread = self.unread, None
            if reader is None and not self.rereadable:
                raise DataError(
                    "This needs the rows again, but a reader can be read only once. "
                    "Pass a table, a dataset or a path instead."
                )
            reader = reader or pa.RecordBatchReader.from_stream(self.data)
            return (table.select(wanted.columns) for table in _tables(reader))

        return Scan(pa.schema(map(self.schema.field, wanted.columns)), read)


# Looked up among the modules already imported, so that none becomes a dependency.
_KNOWN: list[tuple[str, str, Any]] = [
    ("pandas", "DataFrame", _Pandas),
    ("polars", "DataFrame", _Polars),
    ("polars", "LazyFrame", _Polars),
    ("pyarrow.dataset", "Dataset", _Dataset),
    ("duckdb", "DuckDBPyRelation", _Relation),
]
