"""Paths and URIs: where they lead, and how a message names them without their secrets."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from fastols.errors import DataError

# A password may hold a slash that should have been escaped.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/:]*:.*|[^/]*)(?=@)")
_SECRET_OPTION = re.compile(r"[?&][^=&]*(?:key|secret|token|sig|pass|cred)[^=&]*=([^&]+)", re.I)


class File(NamedTuple):
    """A data file, with the ``key=value`` folders that it lies in below the one that was given."""

    system: fs.FileSystem
    path: str
    partition: dict[str, str]


def locate(given: Any) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    given = os.fspath(given)
    if "://" in given:
        return fs.FileSystem.from_uri(given)
    return fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(given))


def is_local(system: fs.FileSystem) -> bool:
    """Whether Python's own file functions reach a file system's paths."""
    return system.type_name == "local"


def shown(given: Any) -> str:
    """A path as a message may print it: a URI loses its credentials and its query."""
    given = os.fspath(given)
    return _CREDENTIALS.sub("***", given).partition("?")[0] if "://" in given else given


def _without_secrets(message: str, given: str) -> str:
    """Libraries and servers quote a URI, or parts of it, in their own errors."""
    if "://" not in given:
        return message
    message = message.replace(given, shown(given))
    secrets = [part for found in _CREDENTIALS.findall(given) for part in found.split(":", 1)]
    secrets += _SECRET_OPTION.findall(given)
    for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
        message = re.sub(rf"(?<![a-zA-Z]){re.escape(secret)}(?![a-zA-Z])", "***", message)
    return message


@contextmanager
def naming(given: Any, verb: str = "read") -> Iterator[None]:
    """Turn a library's error into one that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = _without_secrets(getattr(error, "strerror", None) or str(error), os.fspath(given))
        # A traceback would print the cause, secrets and all.
        raise DataError(f"Cannot {verb} {shown(given)}: {reason}") from None
