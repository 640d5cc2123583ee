"""The disk cache of compiled kernels.

Numba's own cache raises on read-only installs and cut files, misses changes to callees, and serves
one processor. Here an entry is one checksummed file, written atomically. Its name tells the kernel,
the edition (a hash of its source and of the libraries' versions), and the signature and processor.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import time
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from fastols.errors import DataError
from fastols.kernels.processors import levels, runnable_levels

_DAY = 86_400
_KEPT_FOR = 35 * _DAY  # So a monthly job keeps its entries.
_NO_FOLDER = "No cache folder can be written. Set NUMBA_CACHE_DIR to one that can."

_editions: set[str] = set()  # Of this installation's kernels.
_folders_used: list[Path] = []


class ClaimedError(Exception):
    """Another process is compiling a kernel that this one needs."""


@dataclass(frozen=True)
class Team:
    """Processes that fill the cache together. Each kernel is compiled by the first to claim it."""

    claims: Path  # A folder, at first empty.
    portable: bool  # Whether to compile for other processors too.

    def claim(self, name: str) -> bool:
        """Whether an entry is this process's to compile."""
        try:
            (self.claims / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def cache_folders() -> list[Path]:
    """Where compiled kernels are looked for, and written to the first that allows it."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "fastols")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    own = Path(__file__).parent / "__pycache__"
    return [own, *([Path(home, "fastols")] if os.path.isabs(home) else [])]


def holding_folder() -> Path:
    """Where this process last found or stored a kernel."""
    return _folders_used[-1]


@cache
def remove_old_entries(folder: Path) -> None:
    """Remove the entries of other editions that nobody has read or renewed for weeks."""
    for path in _entries(folder, own=False):
        with contextlib.suppress(OSError):
            status = path.stat()
            if time.time() - max(status.st_atime, status.st_mtime) > _KEPT_FOR:
                path.unlink()


@cache
def _renew_entries(folder: Path) -> None:
    """Show other installations that this one is in use: all its entries, not just those it reads."""
    for path in _entries(folder, own=True):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _DAY:
                path.touch()


def _entries(folder: Path, own: bool) -> list[Path]:
    paths = folder.glob("*.kernel")
    return [path for path in paths if (path.name.rpartition("-")[0] in _editions) == own]


def _read(name: str) -> bytes | None:
    """An entry's contents, if a folder holds them undamaged."""
    for folder in cache_folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                _folders_used.append(folder)
                _renew_entries(folder)
                return stored[32:]
    return None


def _write(name: str, contents: bytes) -> bool:
    """Store an entry. Returns whether any folder allowed it."""
    for folder in cache_folders():
        draft = folder / f"{uuid.uuid4().hex}.kernel"  # If a kill leaves it, it goes when old.
        with contextlib.suppress(OSError):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(contents).digest() + contents)
                draft.replace(folder / name)
            finally:
                draft.unlink(missing_ok=True)
            _folders_used.append(folder)
            remove_old_entries(folder)
            return True
    return False


def _digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:16]


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("fastols is compiling its kernels. This happens once.", file=sys.stderr)


class DiskCache(NullCache):
    """The compiled code of one kernel."""

    team: ClassVar[Team | None] = None

    def __init__(self, name: str, source_hash: bytes) -> None:
        versions = numba.__version__, np.__version__, sys.version
        self.edition = f"{name}-{_digest(source_hash, versions)}"
        _editions.add(self.edition)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """This processor's own entry, or else that of the best level it runs. None has it compiled."""
        codegen = context.codegen()
        own, *others = self._names(signature, codegen, self._levels_wanted(codegen))
        if self.team and not all(map(_read, [own, *others])) and self.team.claim(own):
            return None
        for name in self._names(signature, codegen, runnable_levels(codegen)):
            if contents := _read(name):
                return CompileResult._rebuild(context, *pickle.loads(contents))
        if self.team:
            raise ClaimedError(own)
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store this processor's entry, and those of the levels that a team wants."""
        if compiled.library.has_dynamic_globals:
            return
        wanted = self._levels_wanted(compiled.codegen)
        names = self._names(signature, compiled.codegen, wanted)
        (title, form, (code, bitcode)), *rest = compiled._reduce()
        for name, level in zip(names, [None, *wanted], strict=True):
            if level:
                machine, module = compiled.library.for_level(level)
                code = machine.emit_object(module)
            contents = numba.core.serialize.dumps(((title, form, (code, bitcode)), *rest))
            if not _write(name, contents) and self.team:
                raise DataError(_NO_FOLDER)

    def _levels_wanted(self, codegen: Any) -> list[str]:
        return levels(codegen) if self.team and self.team.portable else []

    def _names(self, signature: Any, codegen: Any, levels: list[str]) -> list[str]:
        """The names of the entries for this processor, and for some levels."""
        triple, *processor = codegen.magic_tuple()
        key = signature, triple, numba.config.BOUNDSCHECK
        return [f"{self.edition}-{_digest(key, target)}.kernel" for target in (processor, *levels)]
