"""Paths as sources: Parquet and Arrow files, globs and Hive-partitioned folders."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fastols.errors import DataError, shorten
from fastols.io.arrays import is_text, plain_type
from fastols.io.scans import Scan, Source, Wanted

_TEXT = re.compile(r"\.(csv|tsv|txt)(\.gz|\.zst)?$", re.IGNORECASE)
_ARROW = re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE)
_CELLS_A_BATCH = 3 * 2**22
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")


class _File(NamedTuple):
    system: fs.FileSystem
    path: str
    partition: dict[str, str]  # From the folders named key=value below the one that was given.


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn a reader's error into one that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"Cannot read {path}: {error}") from error


def open_files(paths: Sequence[Any], mentioned: Collection[str]) -> Source:
    files = [file for path in paths for file in _find(os.fspath(path))]
    if not any(_TEXT.search(file.path) for file in files):
        return _Columnar(files)
    for file in files:
        if not _TEXT.search(file.path) or file.partition or file.system.type_name != "local":
            raise DataError(
                f"Cannot read {file.path} with the other files. CSV files must be local, "
                "unpartitioned, and not mixed with other formats."
            )
    from fastols.io.text import TextFiles

    return TextFiles([file.path for file in files], mentioned)


def locate(given: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    if "://" in given:
        return fs.FileSystem.from_uri(given)
    return fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(given))


def _find(given: str) -> list[_File]:
    with naming(given):
        system, path = locate(given)
        kind, root = system.get_file_info(path).type, path
        if kind == fs.FileType.File:
            return [_File(system, path, {})]
        matches = [path] if kind == fs.FileType.Directory else []
        if not matches and system.type_name == "local":
            matches = sorted(glob.glob(path, recursive=True))
            root = os.path.dirname(re.split(r"[*?\[]", path)[0])
        found = dict.fromkeys(file for match in matches for file in _files_under(system, match))
    # Writers leave _SUCCESS, .crc and _temporary beside the data.
    data = [
        path for path in found if not re.search(r"/[._](?![^/]*=)", path[len(root.rstrip("/")) :])
    ]
    if not data:
        raise DataError(f"There is no data file at {given}. Check the path.")
    return [_File(system, path, dict(_PARTITION.findall(path[len(root) :]))) for path in data]


def _files_under(system: fs.FileSystem, path: str) -> list[str]:
    if system.get_file_info(path).is_file:
        return [path]
    listing = system.get_file_info(fs.FileSelector(path, recursive=True))
    return sorted(info.path for info in listing if info.is_file)


def _partition_values(files: Sequence[_File], name: str) -> pa.Array:
    """A partition key's value for each file: integers if all print back the same, else text."""
    texts = []
    for file in files:
        if name not in file.partition:
            raise DataError(f"{file.path} is not in a folder named {name}=…, as other files are.")
        text = unquote(file.partition[name])
        texts.append(None if text == "__HIVE_DEFAULT_PARTITION__" else text)
    whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
    return pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())


def _open_arrow(source: pa.NativeFile) -> Any:
    """A reader of either Arrow format: the file, which has a magic number, or the stream."""
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)


def _describe(file: _File) -> tuple[pa.Schema, int | None]:
    with naming(file.path), file.system.open_input_file(file.path) as source:
        if _ARROW.search(file.path):
            return _open_arrow(source).schema, None
        parquet = pq.ParquetFile(source)
        return parquet.schema_arrow, parquet.metadata.num_rows


def _batches(file: _File, schema: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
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
        parquet = pq.ParquetFile(
            source,
            read_dictionary=[field.name for field in schema if is_text(field.type)],
            pre_buffer=False,
            buffer_size=2**20,
            page_checksum_verification=True,
        )
        # Arrow's threads wait for each other after every batch, so a batch is several blocks.
        rows = max(size, min(2**20, _CELLS_A_BATCH // max(len(schema), 1)))
        yield from parquet.iter_batches(rows, columns=schema.names)


class _Columnar(Source):
    def __init__(self, files: Sequence[_File]) -> None:
        self.files, self.paths = files, [file.path for file in files]
        stored = dict.fromkeys(name for file in files for name in _describe(file)[0].names)
        self.partitions = [name for name in files[0].partition if name not in stored]
        self.names = (*stored, *self.partitions)

    def scan(self, wanted: Wanted) -> Scan:
        stored = [name for name in wanted.columns if name not in self.partitions]
        schemas, sizes = zip(*map(_describe, self.files), strict=True)
        keys = {
            name: _partition_values(self.files, name)
            for name in wanted.columns
            if name not in stored
        }
        schema = pa.schema([self._agreed_field(name, schemas) for name in stored])

        def read(size: int) -> Iterator[pa.Table]:
            for number, file in enumerate(self.files):
                own = pa.schema(map(schemas[number].field, stored))
                blank = [field for field in schema if pa.types.is_null(own.field(field.name).type)]
                for batch in _batches(file, own, size):
                    for field in blank:
                        nulls = pa.nulls(len(batch), field.type)
                        batch = batch.set_column(
                            batch.schema.get_field_index(field.name), field, nulls
                        )
                    for name, values in keys.items():
                        batch = batch.append_column(name, pa.repeat(values[number], len(batch)))
                    yield pa.Table.from_batches([batch])

        fields = [*schema, *(pa.field(name, values.type) for name, values in keys.items())]
        return Scan(pa.schema(fields), read, None if None in sizes else sum(sizes))

    def _agreed_field(self, name: str, schemas: Sequence[pa.Schema]) -> pa.Field:
        """A column's field, on whose values all files must agree, unless one has only nulls."""
        agreed, witness = pa.field(name, pa.null()), ""
        for file, schema in zip(self.files, schemas, strict=True):
            if schema.get_field_index(name) < 0:
                raise DataError(f"{file.path} has no column {shorten(name)}. Files must agree.")
            field = schema.field(name)
            if pa.types.is_null(agreed.type):
                agreed, witness = field, file.path
            elif not pa.types.is_null(field.type) and plain_type(field.type) != plain_type(
                agreed.type
            ):
                raise DataError(
                    f"The column {shorten(name)} is {field.type} in {file.path}, but {agreed.type} "
                    f"in {witness}. Rewrite one so that they agree."
                )
        return agreed
