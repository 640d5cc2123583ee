"""Write tables to files, whole or not at all."""

import hashlib
import os
import posixpath
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from fastols.errors import DataError
from fastols.io.arrays import from_texts, is_text, plain_type
from fastols.io.files import open_parquet
from fastols.io.json_lines import write_json_lines
from fastols.io.labels import settled_batches
from fastols.io.locations import is_local, locate, naming, shown

Writer = Callable[[pa.RecordBatchReader, Any], None]
Guard = Callable[[fs.FileSystem, str, str], None]  # Given the staged file, and its destination.

MODEL_KEY = b"fastols"  # In the footer of a saved model.
_SCRATCH = ".fastols-"
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def _destination(path: Any, inputs: Sequence[str] = ()) -> tuple[fs.FileSystem, str]:
    """Where a file would be written. It must not be an input, under any of its names."""
    with naming(path, "write"):
        system, place = locate(path)
        if is_local(system):
            place = os.path.realpath(place)
            others = filter(os.path.exists, inputs) if os.path.exists(place) else ()
            is_input = any(os.path.samefile(place, other) for other in others)
        else:
            is_input = place in inputs
        if is_input:
            raise DataError(f"{shown(path)} is also an input. Write to another file.")
        if system.get_file_info(place).type not in (fs.FileType.File, fs.FileType.NotFound):
            raise DataError(f"Cannot write {shown(path)}: it is not a regular file.")
    if is_local(system) and not os.path.isdir(os.path.dirname(place)):
        raise DataError(f"Cannot write {shown(path)}: there is no such folder.")
    return system, place


def check_model_destination(path: Any) -> None:
    """Refuse to replace anything but a saved model or an empty file.

    A lazy source does not tell which files it reads, so any other file may be the data itself.
    """
    system, place = _destination(path)
    with naming(path, "write"):
        if not system.get_file_info(place).size:
            return
        with system.open_input_file(place) as file, suppress(pa.ArrowInvalid):
            if MODEL_KEY in (open_parquet(file).metadata.metadata or {}):
                return
    raise DataError(
        f"{shown(path)} exists, and is not a saved model. Save to another file, or delete it first."
    )


@contextmanager
def replacing(path: Any, inputs: Sequence[str] = (), guard: Guard | None = None) -> Iterator[Path]:
    """Give a local scratch file, which takes the place of a path or URI once it is complete.

    It is first staged beside that, under a name that differs from a rival's only after its last dash.
    """
    system, place = _destination(path, inputs)
    beside = os.path.dirname(place) if is_local(system) else None
    with naming(path, "write"), tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=beside) as folder:
        scratch = Path(folder, os.path.basename(place))
        yield scratch
        tag = hashlib.sha256(os.fsencode(scratch.name)).hexdigest()[:16]
        staged = posixpath.join(posixpath.dirname(place), f"{_SCRATCH}{tag}-{uuid.uuid4().hex}")
        try:
            if is_local(system):
                _stage(scratch, staged, place)
            else:  # Closing a stream publishes what it holds, even after a failure.
                with scratch.open("rb") as file, system.open_output_stream(staged, None) as stream:
                    shutil.copyfileobj(file, stream, 2**23)
            if guard:
                guard(system, staged, place)
            system.move(staged, place)
        except BaseException:
            with suppress(OSError):
                system.delete_file(staged)
            raise


def _stage(scratch: Path, staged: str, place: str) -> None:
    with scratch.open("r+b") as file:
        os.fsync(file.fileno())
    if os.path.exists(place):
        _copy_access(os.stat(place), scratch)
    os.replace(scratch, staged)


def _copy_access(old: os.stat_result, scratch: Path) -> None:
    """Keep a file's owner, group and mode, as far as the user may set them."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(scratch, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    if scratch.stat().st_gid != old.st_gid:  # Another group gets no more than everyone had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    scratch.chmod(mode)


def check_outputs(table: str | None, others: Sequence[str], inputs: Sequence[str]) -> None:
    """Check the destination of a table, and those of other files, against the inputs and each other."""
    if table and table != "-":
        _writer_for(table)
    if "-" in others:
        raise DataError("Only a table can go to standard output. Name a file in place of '-'.")
    paths = [path for path in (table, *others) if path and path != "-"]
    if len({_destination(path, inputs)[1] for path in paths}) < len(paths):
        raise DataError(f"{shown(paths[0])} is named for two outputs. Give each its own file.")


def write_table(reader: pa.RecordBatchReader, path: str) -> None:
    """Stream batches to a path or URI in the format of its extension, or as CSV to ``-``."""
    if path == "-":
        _write(_write_csv, reader, sys.stdout.buffer, path)
        return
    with replacing(path) as scratch, scratch.open("wb") as file:
        _write(_writer_for(path), reader, file, path)


def _write(writer: Writer, reader: pa.RecordBatchReader, file: Any, path: str) -> None:
    try:
        writer(reader if writer is _write_parquet else settled_batches(reader), file)
    except pa.ArrowException as error:
        raise DataError(
            f"Cannot write {shown(path)}: {error}. Parquet can hold more types."
        ) from error


def _writer_for(path: str) -> Writer:
    writers = {
        ".parquet": _write_parquet,
        ".csv": _write_csv,
        ".jsonl": write_json_lines,
        ".ndjson": write_json_lines,
    }
    for extension, writer in writers.items():
        if shown(path).lower().endswith(extension):
            return writer
    raise DataError(f"Cannot tell the format of {shown(path)}. End it with {', '.join(writers)}.")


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
