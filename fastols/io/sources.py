"""Open whatever a user passes as ``data``."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.io.arrays import ARROW_TYPES
from fastols.io.columns import from_polars, is_instance, numeric_in_polars, table_of, to_column
from fastols.io.csv.options import Csv
from fastols.io.lazy import LazyFrame, Relation, Stream, tables_of
from fastols.io.scans import Scan, Source, Wanted
from fastols.io.stacks import by_columns, can_stack, members, stack, stack_name


def open_source(data: Any, mentioned: Collection[str] = ()) -> Source:
    """``mentioned`` names columns that are expected, which helps to find a text file's header."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _Arrow(data)
    for module, name, kind in _KNOWN:
        if is_instance(data, module, name):
            return kind(data)
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike | Csv) for path in paths):
        from fastols.io.files import open_files

        return open_files(paths, mentioned)
    if isinstance(data, Mapping):
        return _Arrays(data)
    if hasattr(data, "__arrow_c_stream__"):
        return Stream(data)
    raise DataError(
        f"Cannot read a {type(data).__name__} as a table. Pass an Arrow, pandas or Polars table, "
        "a dict of arrays, or the path of a Parquet, Arrow or CSV file."
    )


def _gone(name: str) -> DataError:
    return DataError(f"The column {shorten(name)} is no longer in the data. Fit again.")


class _Arrow(Source):
    """An Arrow table or batch."""

    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self.table = data if isinstance(data, pa.Table) else pa.Table.from_batches([data])
        self.names = tuple(data.schema.names)

    def scan(self, wanted: Wanted) -> Scan:
        everything = len(wanted.columns) == len(self.names)
        return Scan.of(self.table if everything else self.table.select(wanted.columns))


class _Arrays(Source):
    """A dict of arrays, in which a 2-D array supplies a column for each of its own."""

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.data = data
        self.vectors: dict[str, Any] = {}  # The key of each name.
        self.matrices: dict[Any, dict[str, int]] = {}  # The members of each key.
        names: dict[str, Any] = {}
        for key, values in data.items():
            if len(getattr(values, "shape", ())) == 2:
                self.matrices[key] = members(str(key), values.shape[1])
                names |= self.matrices[key]
            else:
                names[str(key)] = self.vectors[str(key)] = key
        self.names, self._keys = tuple(names), {str(key): key for key in self.matrices}

    def _place(self, name: str) -> tuple[Any, int | None]:
        """The key of a column's array, and its place there if that is 2-D."""
        if name in self.vectors:
            return self.vectors[name], None
        key = self._keys[name.rpartition("[")[0]]
        return key, self.matrices[key][name]

    def _stacks(self, wanted: Wanted) -> tuple[list[Any], Sequence[str]]:
        """The keys of the arrays that are best left whole, and the columns that then remain."""
        if wanted.apart is None or not self.matrices:
            return [], wanted.columns
        keys, left, apart = [], dict.fromkeys(wanted.columns), dict.fromkeys(wanted.apart)
        for key, own in self.matrices.items():
            clashes = own.keys() & self.vectors.keys() or stack_name(str(key)) in self.vectors
            whole = own.keys() <= left.keys() and not own.keys() <= apart.keys()
            if whole and not clashes and can_stack(self.data.get(key)):
                keys.append(key)
                left = dict.fromkeys(filterfalse(own.__contains__, left)) | apart
        return keys, list(left)

    def scan(self, wanted: Wanted) -> Scan:
        stacked, names = self._stacks(wanted)
        columns, used, matrices = [], {}, {}
        for name in names:
            key, j = self._place(name)
            if key not in self.data:
                raise _gone(name)
            used[key] = self.data[key]
            if j is not None and key not in matrices:
                matrices[key] = _columns(np.asanyarray(used[key]), copy=key not in stacked)
            columns.append(to_column(name, used[key] if j is None else matrices[key][j]))
        columns += [stack(str(key), self.data[key]) for key in stacked]
        if len(lengths := {len(values): field for field, values in columns}) > 1:
            listed = ", ".join(
                f"{shorten(one.name.removesuffix('[]'))} has {n:,}" for n, one in lengths.items()
            )
            raise DataError(f"Columns must have the same number of rows, but {listed}.")
        _check_indexes(used)
        return Scan.of(table_of(columns))


def _check_indexes(columns: Mapping[Any, Any]) -> None:
    """pandas pairs rows by their labels, and fastols by their places. The two must agree."""
    indexed = [key for key, values in columns.items() if hasattr(values, "reindex_like")]
    for key in indexed[1:]:
        if not columns[key].index.equals(columns[indexed[0]].index):
            raise DataError(
                f"The Series {shorten(indexed[0])} and {shorten(key)} have different indexes. Pass "
                "pd.DataFrame(data) to pair rows by label, or arrays to pair them by position."
            )


def _columns(matrix: Any, copy: bool) -> Any:
    """The transpose. Copying all of it at once is quicker than a column at a time."""
    plain = type(matrix) is np.ndarray and matrix.dtype in ARROW_TYPES
    if copy and plain and not matrix.flags.f_contiguous:
        return by_columns(matrix, matrix.dtype)
    return matrix.T


class _Pandas(Source):
    """A pandas frame."""

    container = "pandas"

    def __init__(self, frame: Any) -> None:
        self.frame, self.index = frame, frame.index
        columns = tuple(map(str, frame.columns))
        self.unlisted = [name for name in self._levels() if name not in columns]
        self.names = (*columns, *self.unlisted)

    def _levels(self) -> dict[str, Any]:
        """The index's levels that have names."""
        return {str(name): name for name in self.index.names if name is not None}

    def scan(self, wanted: Wanted) -> Scan:
        self.index = self.frame.index
        labels, levels = {str(label): label for label in self.frame.columns}, self._levels()

        def values(name: str) -> Any:
            if name in labels:
                return self.frame[labels[name]]
            if name not in levels:
                raise _gone(name)
            return self.index.get_level_values(levels[name])

        return Scan.of(table_of([to_column(name, values(name)) for name in wanted.columns]))

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        # Columns of Python objects are not looked into: Arrow may be unable to hold them.
        kinds = zip(self.names, self.frame.dtypes, strict=False)
        return super().numeric_columns(
            {*skipped, *(name for name, kind in kinds if kind.kind == "c" or kind == "O")}
        )


class _Polars(Source):
    """An eager Polars frame."""

    container = "polars"

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, tuple(frame.columns)

    def scan(self, wanted: Wanted) -> Scan:
        if gone := set(wanted.columns) - set(self.frame.columns):
            raise _gone(min(gone))
        return Scan.of(from_polars(list(map(self.frame.get_column, wanted.columns))))

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        return numeric_in_polars(self.frame, skipped)


class _Dataset(Source):
    """A PyArrow dataset."""

    columnar = True

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.names = dataset, tuple(dataset.schema.names)
        self.paths = getattr(dataset, "files", ())

    def scan(self, wanted: Wanted) -> Scan:
        columns = list(wanted.columns)

        def read(size: int) -> Iterator[pa.Table]:
            # Arrow's default read-ahead holds many files in memory.
            ahead = {"batch_readahead": 1, "fragment_readahead": 1}
            return tables_of(self.dataset.to_batches(columns=columns, batch_size=size, **ahead))

        return Scan(pa.schema(map(self.dataset.schema.field, columns)), read)


_KNOWN: list[tuple[str, str, Any]] = [
    ("pandas", "DataFrame", _Pandas),
    ("polars", "DataFrame", _Polars),
    ("polars", "LazyFrame", LazyFrame),
    ("pyarrow.dataset", "Dataset", _Dataset),
    ("duckdb", "DuckDBPyRelation", Relation),
]
