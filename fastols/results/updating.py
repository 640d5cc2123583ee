"""Change a saved model in place, so that of several changes at once none is lost.

There is no lock for a killed process to leave behind, and object stores need nothing special. An
update stages its file beside the model, deletes any that rivals have staged, checks that the model
is the one that it read, and only then moves its own into place. Of two that overlap, one finds
either its file gone or the model changed, and starts again.
"""

import posixpath
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from fastols.errors import DataError
from fastols.io.files import open_parquet
from fastols.io.locations import locate, naming, shown
from fastols.results import storage
from fastols.results.catalogue import Catalogue

_ATTEMPTS = 20
_LONGEST_PAUSE = 0.5  # Seconds.


def _version(system: fs.FileSystem, place: str) -> Any:
    """A model's footer, which holds the checksum of the whole file."""
    with system.open_input_file(place) as file:
        return open_parquet(file).metadata.metadata


@dataclass
class _Guard:
    """What an update does between staging its file and moving it."""

    version: Any
    reached: bool = False

    def __call__(self, system: fs.FileSystem, staged: str, place: str) -> None:
        self.reached, prefix = True, staged.rpartition("-")[0]
        for other in system.get_file_info(fs.FileSelector(posixpath.dirname(staged))):
            if other.path.startswith(prefix) and other.path != staged:
                with suppress(FileNotFoundError):
                    system.delete_file(other.path)
        if _version(system, place) != self.version:
            raise DataError(f"{shown(place)} keeps being changed by other jobs. Try again later.")


def update(path: Any, change: Callable[[Catalogue], Catalogue]) -> Catalogue:
    """Replace a saved model by what ``change`` makes of it, unless that is the model itself."""
    attempts = 0
    while True:
        with naming(path):
            guard = _Guard(_version(*locate(path)))
        old = storage.load(path)
        new, attempts = change(old), attempts + 1
        try:
            if new is not old:
                storage.save(new, path, guard)
        except DataError:
            if not guard.reached or attempts == _ATTEMPTS:
                raise
            time.sleep(random.uniform(0, _LONGEST_PAUSE))  # Or two might defeat each other again.
        else:
            return new
