"""Paths as sources: the format of their files, and the reading of Parquet and Arrow."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastols.errors import DataError, shorten
from fastols.io.arrays import is_text, plain_type, ticks_a_day
from fastols.io.csv.options import Csv
from fastols.io.csv.source import CsvFiles
from fastols.io.folders import Partitions, find_files
from fastols.io.locations import File, is_local, naming
from fastols.io.scans import Scan, Source, Wanted

_TEXT = re.compile(r"\.(csv|tsv|txt|tab|dat|data)(\.gz|\.zst|\.bz2)?$", re.IGNORECASE)
_ARROW = re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE)
_PARQUET = re.compile(r"\.(parquet|pq)$", re.IGNORECASE)
_OTHER_FORMATS = {
    r"xls[xmb]?|ods": ("a workbook", "pandas.read_excel(path)"),
    r"dta": ("a Stata file", "pandas.read_stata(path)"),
    r"sav|zsav": ("an SPSS file", "pandas.read_spss(path)"),
    r"sas7bdat|xpt": ("a SAS file", "pandas.read_sas(path)"),
    r"rds|rda|rdata": ("an R file", "pyreadr.read_r(path)"),
    r"json": ("JSON", "pandas.read_json(path)"),
    r"jsonl|ndjson": ("JSON Lines", "polars.scan_ndjson(path)"),
    r"orc": ("an ORC file", 'pyarrow.dataset.dataset(path, format="orc")'),
    r"zip|xz": ("an archive", "pandas.read_csv(path)"),
}
_CELLS_A_BATCH, _BYTES_A_FETCH = 3 * 2**22, 2**26
# In nanoseconds, Spark's INT96 times wrap around after the year 2262. And Arrow's limit on a
# footer's text, 100 MB, is too low for a model that holds millions of categories.
open_parquet = partial(
    pq.ParquetFile, coerce_int96_timestamp_unit="us", thrift_string_size_limit=2**31 - 1
)


def open_files(paths: Sequence[Any], mentioned: Collection[str]) -> Source:
    """The source for some paths, or for a ``Csv``, whose files may have any extension."""
    chosen = {replace(path, path=()) if isinstance(path, Csv) else None for path in paths}
    if len(chosen) > 1:
        raise DataError("Files that are read together share their options. Pass Csv([a, b], …).")
    options = chosen.pop()
    files = find_files([one for csv in paths for one in csv.paths] if options else paths)
    for file in files:
        _refuse_other_formats(file.path)
    if not options and not any(_TEXT.search(file.path) for file in files):
        return _Columnar(files)
    for path in (file.path for file in files):
        if _PARQUET.search(path) or _ARROW.search(path) or not (options or _TEXT.search(path)):
            raise DataError(
                f"{path} is not a CSV file. It cannot be read together with them, or with "
                "their options."
            )
    return CsvFiles(files, options or Csv(()), mentioned)


def _refuse_other_formats(path: str) -> None:
    for extensions, (kind, call) in _OTHER_FORMATS.items():
        if re.search(rf"\.({extensions})$", path, re.IGNORECASE):
            raise DataError(f"{path} is {kind}. Read it with {call}, and pass the table.")


def _open_arrow(source: pa.NativeFile) -> Any:
    """A reader of either Arrow format: the file, which has a magic number, or the stream."""
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)


def _describe(file: File) -> tuple[pa.Schema, int | None]:
    with naming(file.path), file.system.open_input_file(file.path) as source:
        if _ARROW.search(file.path):
            return _open_arrow(source).schema, None
        parquet = open_parquet(source)
        return parquet.schema_arrow, parquet.metadata.num_rows


def _batches(file: File, schema: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
    with naming(file.path), file.system.open_input_file(file.path) as source:
        if _ARROW.search(file.path):
            reader = _open_arrow(source)
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for batch in reader:
                chosen = batch.select(schema.names)
                chosen.validate(full=True)  # Kernels read these buffers unchecked.
                yield chosen
            return
        remote = not is_local(file.system)
        parquet = open_parquet(
            source,
            read_dictionary=[field.name for field in schema if is_text(field.type)],
            pre_buffer=remote,  # A few large requests at once, and not one for each megabyte.
            buffer_size=0 if remote else 2**20,
            page_checksum_verification=True,
        )
        # Arrow's threads wait for each other after every batch, so a batch is several blocks.
        rows = max(size, min(2**20, _CELLS_A_BATCH // max(len(schema), 1)))
        for some in _row_groups(parquet.metadata) if remote else [None]:
            yield from parquet.iter_batches(rows, some, schema.names)


def _row_groups(metadata: pq.FileMetaData) -> Iterator[list[int]]:
    """A file's row groups, in lists that are small enough to be fetched whole."""
    sizes = [metadata.row_group(k).total_byte_size for k in range(metadata.num_row_groups)]
    for _, own in groupby(enumerate(accumulate(sizes)), lambda end: end[1] // _BYTES_A_FETCH):
        yield [k for k, _ in own]


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type for the values of both, if they are two sorts of number, or of time in one zone."""
    kinds = plain_type(first), plain_type(second)
    if pa.types.is_null(second) or kinds[0] == kinds[1]:
        return first
    if pa.types.is_null(first):
        return second
    if all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    numbers = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    if all(any(test(kind) for test in numbers) for kind in kinds):
        return pa.float64()
    if all(map(pa.types.is_timestamp, kinds)) and kinds[0].tz == kinds[1].tz:
        return max(kinds, key=ticks_a_day)
    return None


def _widened(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A file's column in the type that all the files share. A value that would change raises."""
    own = plain_type(column.type)
    if pa.types.is_null(own):
        return pa.nulls(len(column), kind)
    if own == plain_type(kind):
        return column
    if pa.types.is_float32(own) or pa.types.is_decimal(own):  # So that 0.1 is 0.1 in every file.
        column = column.cast(pa.string())
    return column.cast(kind)


class _Columnar(Source):
    """Parquet and Arrow files."""

    columnar = True

    def __init__(self, files: Sequence[File]) -> None:
        self.files, self.paths = files, [file.path for file in files]
        self._unused = list(map(_describe, files))  # These serve the scan that follows at once.
        stored = dict.fromkeys(name for schema, _ in self._unused for name in schema.names)
        self.partitions = [name for name in files[0].partition if name not in stored]
        self.names = (*stored, *self.partitions)

    def scan(self, wanted: Wanted) -> Scan:
        stored = [name for name in wanted.columns if name not in self.partitions]
        schemas, sizes = zip(*self._unused or map(_describe, self.files), strict=True)
        self._unused = []
        folders = [name for name in wanted.columns if name in self.partitions]
        partitions = Partitions(self.files, folders, Csv(()))
        schema = pa.schema([self._agreed_field(name, schemas) for name in stored])

        def read(size: int) -> Iterator[pa.Table]:
            for number, file in enumerate(self.files):
                own = pa.schema(map(schemas[number].field, stored))
                differing = [k for k, field in enumerate(schema) if field.type != own[k].type]
                for batch in _batches(file, own, size):
                    for place in differing:
                        with naming(file.path):
                            column = _widened(batch.column(place), schema[place].type)
                        batch = batch.set_column(
                            place, schema[place].with_type(column.type), column
                        )
                    yield partitions.added_to(pa.Table.from_batches([batch]), number)

        n_rows = None if None in sizes else sum(sizes)
        return Scan(pa.schema([*schema, *partitions.fields]), read, n_rows)

    def _agreed_field(self, name: str, schemas: Sequence[pa.Schema]) -> pa.Field:
        """A column's field, with a type that holds its values in every file."""
        agreed, witness = pa.field(name, pa.null()), ""
        for file, schema in zip(self.files, schemas, strict=True):
            if schema.get_field_index(name) < 0:
                raise DataError(f"{file.path} has no column {shorten(name)}. Files must agree.")
            field = schema.field(name)
            kind = _common_type(agreed.type, field.type)
            if kind is None:
                raise DataError(
                    f"The column {shorten(name)} is {field.type} in {file.path}, but {agreed.type} "
                    f"in {witness}. Rewrite one so that they agree."
                )
            if kind != agreed.type:
                agreed, witness = field.with_type(kind), file.path
        return agreed
