"""Find the data files that paths, globs and folders stand for, and the columns in folder names."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from fastols.errors import DataError
from fastols.io.arrays import from_texts
from fastols.io.csv.columns import read_folder_names
from fastols.io.csv.options import Csv
from fastols.io.locations import File, is_local, locate, naming, shown

_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# What writers leave beside the data: _SUCCESS, .crc, _temporary, macOS's ._ and Hadoop's markers.
_LITTER = re.compile(r"/[._](?![^/]*=[^/]*/)|/\._|_\$folder\$$")
_WITHIN_TABLE = re.compile(r"(/data)?(/[^/]*=[^/]*)*/?$")
_LOG_FOLDERS = ("_delta_log", "metadata", ".hoodie")
_TABLE_LOGS = {
    r"/_delta_log/": ("a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    r"/metadata/[^/]*\.metadata\.json": ("an Iceberg", "polars.scan_iceberg(metadata_file)"),
    r"/\.hoodie/": ("a Hudi", 'spark.read.format("hudi").load(path)'),
}


def find_files(paths: Iterable[Any]) -> list[File]:
    """The data files at some paths, each once, however often and however it is named."""
    files: dict[tuple[str, str], File] = {}
    for file in (file for path in paths for file in _files_at(os.fspath(path))):
        real = os.path.realpath(file.path) if is_local(file.system) else file.path
        files.setdefault((file.system.type_name, real), file)
    return list(files.values())


def _files_at(given: str) -> list[File]:
    with naming(given):
        system, path = locate(given)
        kind, root = system.get_file_info(path).type, path.rstrip("/")
        if kind == fs.FileType.File:
            return [File(system, path, {})]
        matches = [path] if kind == fs.FileType.Directory else []
        if not matches and is_local(system):
            matches = sorted(glob.glob(path, recursive=True))
            root = os.path.dirname(re.split(r"[*?\[]", path)[0]).rstrip("/")
        found = [file for match in matches for file in _files_under(system, match)]
    data = [path for path in found if not _LITTER.search(path[len(root) :])]
    if not data:
        raise DataError(f"There is no data file at {shown(given)}. Check the path.")
    folders = {root, *(posixpath.dirname(match) for match in matches if match != path)}
    _refuse_logged_tables([*found, *_logs_beside(system, folders)])
    return [File(system, path, dict(_PARTITION.findall(path[len(root) :]))) for path in data]


def _files_under(system: fs.FileSystem, path: str) -> list[str]:
    if system.get_file_info(path).is_file:
        return [path]
    listing = system.get_file_info(fs.FileSelector(path, recursive=True))
    return sorted(info.path for info in listing if info.is_file)


def _logs_beside(system: fs.FileSystem, folders: Iterable[str]) -> Iterator[str]:
    """The log files of the tables that some folders may be, or be partitions of."""
    for table in {_WITHIN_TABLE.sub("", folder) for folder in folders}:
        for name in _LOG_FOLDERS:
            with suppress(OSError):  # It is absent, or lies above what the user may list.
                listing = system.get_file_info(fs.FileSelector(f"{table}/{name}"))
                yield from (info.path for info in listing)


def _refuse_logged_tables(paths: Sequence[str]) -> None:
    for pattern, (kind, call) in _TABLE_LOGS.items():
        for log in filter(None, map(re.compile(pattern).search, paths)):
            raise DataError(
                f"{log.string[: log.start()]} is {kind} table, whose files also hold rows that "
                f"were removed. Read it with {call}, and pass that."
            )


class Partitions:
    """The columns, of those asked for, that folders named ``key=value`` add to their files' rows."""

    def __init__(self, files: Sequence[File], names: Sequence[str], options: Csv) -> None:
        self.values = {
            name: read_folder_names(_folder_names(files, name), options) for name in names
        }
        self.fields = [pa.field(name, values.type) for name, values in self.values.items()]

    def added_to(self, table: pa.Table, number: int) -> pa.Table:
        """Some rows of the file with this number, and these columns after their own."""
        for name, values in self.values.items():
            table = table.append_column(name, pa.repeat(values[number], table.num_rows))
        return table


def _folder_names(files: Sequence[File], name: str) -> pa.Array:
    for file in files:
        if name not in file.partition:
            raise DataError(f"{file.path} is not in a folder named {name}=…, as other files are.")
    texts = (unquote(file.partition[name]) for file in files)
    return from_texts(tuple("" if text == _HIVE_NULL else text for text in texts))
