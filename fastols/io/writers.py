"""Write tables to files, whole or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastols.errors import DataError
from fastols.io.arrays import from_numpy, from_texts, is_text, plain_type

_FORMATS = (".parquet", ".csv", ".jsonl", ".ndjson")
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def _local(path: Any) -> Path:
    if "://" in os.fspath(path):
        raise DataError(f"Cannot write {path}: give a local path, and copy the file afterwards.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_destination(path: Any, inputs: Sequence[str]) -> None:
    """Refuse to write over a file that is being read, under any of its names."""
    if os.path.exists(path):
        for source in filter(os.path.exists, inputs):
            if os.path.samefile(path, source):
                raise DataError(f"{path} is also an input. Write to another file.")


@contextmanager
def replacing(path: Any, inputs: Sequence[str] = ()) -> Iterator[Path]:
    """Give a scratch file that takes the place of ``path`` once it is complete and on disk."""
    target = _local(path)
    check_destination(target, inputs)
    if target.exists() and not target.is_file():
        raise DataError(f"Cannot write {path}: it is not a regular file.")
    try:
        with tempfile.TemporaryDirectory(prefix=".fastols-", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            os.replace(scratch, target)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}") from error


def check_outputs(table: str | None, others: Sequence[str], inputs: Sequence[str]) -> None:
    """Check the destination of a table, and those of other files, against the inputs and each other."""
    if table not in (None, "-") and not str(table).lower().endswith(_FORMATS):
        raise DataError(f"Cannot tell the format of {table}. End it with {', '.join(_FORMATS)}.")
    if "-" in others:
        raise DataError("Only a table can go to standard output. Name a file in place of '-'.")
    paths = [_local(path) for path in (table, *others) if path and path != "-"]
    if len(set(paths)) < len(paths):
        raise DataError(f"{table} is named for two outputs. Give each its own file.")
    for path in paths:
        check_destination(path, inputs)
        if not path.parent.is_dir():
            raise DataError(f"Cannot write {path}: there is no such folder.")


def write_table(reader: pa.RecordBatchReader, path: str) -> None:
    """Stream batches to a file in the format of its extension, or as CSV to ``-``."""
    try:
        if path == "-":
            _write_csv(reader, sys.stdout.buffer)
        else:
            _write_file(reader, path)
    except pa.ArrowException as error:
        raise DataError(f"Cannot write {path}: {error}. Parquet can hold more types.") from error


def _write_file(reader: pa.RecordBatchReader, path: str) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        writers = {".parquet": _write_parquet, ".csv": _write_csv}
        writers.get(path[path.rindex(".") :].lower(), _write_json_lines)(reader, file)


def _write_parquet(reader: pa.RecordBatchReader, file: Any) -> None:
    # Trying a dictionary for computed numbers takes longer than writing them.
    repeating = [field.name for field in reader.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, reader.schema, use_dictionary=repeating) as writer:
        for batch in reader:
            writer.write_batch(batch)


def _defused(text: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that starts with an apostrophe as text, never as a formula."""
    return pc.replace_substring_regex(text, _FORMULA_START, r"'\1", max_replacements=1)


def _csv_type(field: pa.Field) -> pa.DataType:
    kind = plain_type(field.type)
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return pa.large_string() if any(test(kind) for test in binary) else kind


def _write_csv(reader: pa.RecordBatchReader, file: Any) -> None:
    from pyarrow import csv

    kinds = list(map(_csv_type, reader.schema))
    names = _defused(from_texts(tuple(reader.schema.names))).to_pylist()
    with csv.CSVWriter(file, pa.schema(zip(names, kinds, strict=True))) as writer:
        for batch in reader:
            columns = (column.cast(kind) for column, kind in zip(batch.columns, kinds, strict=True))
            safe = [_defused(column) if is_text(column.type) else column for column in columns]
            writer.write_batch(pa.record_batch(safe, names))
    file.flush()


def _write_json_lines(reader: pa.RecordBatchReader, file: Any) -> None:
    import duckdb

    # DuckDB's names ignore case, so the real ones are passed as values.
    numbered = [f"c{number}" for number in range(len(reader.schema))]
    query = (
        f"SELECT json_object({', '.join(f'?, {name}' for name in numbered)}) || chr(10) FROM batch"
    )
    with duckdb.connect() as connection:
        for batch in reader:
            connection.register("batch", pa.table(batch.columns, numbered))
            lines = connection.sql(query, params=reader.schema.names).to_arrow_table().column(0)
            lines = lines.cast(pa.large_string()).combine_chunks()
            whole = pa.ListArray.from_arrays(from_numpy(np.array([0, len(lines)], np.int32)), lines)
            file.write(pc.binary_join(whole, pa.scalar("", lines.type))[0].as_buffer())
