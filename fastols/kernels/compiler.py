"""The one compile policy, and the disk cache.

Kernels release the GIL, never allocate and never use ``fastmath``, which would delete NaN checks
and compensated sums. Numba's own cache raises on read-only installs and cut files, and misses
changes to callees, so the compiled code is kept here instead: one checksummed file a signature,
written atomically, and named by a hash of the processor and of the source that the kernel uses.
"""

import contextlib
import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int32]

Function = TypeVar("Function", bound=Callable[..., Any])

_folders_used: list[Path | None] = []
_PACKAGE = Path(__file__).parent
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _RoutineLibrary(JITCodeLibrary):
    """A routine is optimised once it is inlined in a kernel, so doing that earlier is wasted."""

    def _optimize_final_module(self) -> None:
        pass


class _RoutineCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), "routine")
        return super().define_pipelines()


def kernel(function: Function, module: str | None = None) -> Function:
    """Compile a function that Python calls, at its first call.

    ``module`` holds the code that it runs, if that is not the function's own.
    """
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function.__name__, _source_hash(module or function.__module__))
    return dispatcher


def routine(function: Function) -> Function:
    """Let kernels call a function. It stays an ordinary function for Python."""
    return register_jitable(forceinline=True, pipeline_class=_RoutineCompiler, **_OPTIONS)(function)


@routine
def onward(start: int, stop: int) -> range:
    """Like ``range``, for indices only: unsigned ones spare Numba's test for a negative index."""
    return range(np.uint64(start), np.uint64(stop))


def cache_folders() -> list[Path]:
    """Where compiled kernels are looked for, and written to the first that allows it."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "fastols")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__", *([Path(home, "fastols")] if os.path.isabs(home) else [])]


def holding_folder() -> Path | None:
    """Where this process last found or stored a kernel, unless one could not be stored."""
    return None if None in _folders_used else next(reversed(_folders_used), None)


@cache
def _source_hash(name: str) -> bytes:
    """A hash of a module and of the kernel modules that it imports.

    It is taken at import and through the loader, so it is of the code that runs, zipped or not.
    """
    module: Any = sys.modules[name]
    source = module.__loader__.get_data(module.__file__)
    imported = re.findall(rb"^from (fastols\.kernels[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256(
        source + b"".join(_source_hash(one.decode()) for one in imported)
    ).digest()


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("fastols is compiling its kernels. This happens once.", file=sys.stderr)


class _DiskCache(NullCache):
    """The compiled code of one kernel."""

    def __init__(self, name: str, source_hash: bytes) -> None:
        self.name, self.source_hash = name, source_hash

    def file_name(self, signature: Any, codegen: Any) -> str:
        target = (codegen.magic_tuple(), numba.config.BOUNDSCHECK)
        versions = (numba.__version__, np.__version__, sys.version)
        key = hashlib.sha256(self.source_hash + repr((signature, target, versions)).encode())
        return f"{self.name}-{key.hexdigest()[:24]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self.file_name(signature, context.codegen())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                stored = (folder / name).read_bytes()
                if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                    _folders_used.append(folder)
                    return CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            return
        name = self.file_name(signature, compiled.codegen)
        payload = numba.core.serialize.dumps(compiled._reduce())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    Path(scratch, name).write_bytes(hashlib.sha256(payload).digest() + payload)
                    os.replace(Path(scratch, name), folder / name)
                _folders_used.append(folder)
                return
        _folders_used.append(None)
