"""The one compile policy.

Kernels release the GIL, never allocate and never use ``fastmath``, which would delete NaN checks
and compensated sums. Their machine code is cached under a hash of the source that they use.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastols.kernels.cache import DiskCache
from fastols.kernels.pipeline import new_dispatcher, register_routine

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int32]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, module: str | None = None) -> Function:
    """Compile a function that Python calls, at its first call.

    ``module`` holds the code that it runs, if that is not the function's own.
    """
    dispatcher = new_dispatcher(function)
    dispatcher._cache = DiskCache(function.__name__, _source_hash(module or function.__module__))
    return dispatcher


def routine(function: Function) -> Function:
    """Let kernels call a function. It stays an ordinary function for Python."""
    register_routine(function)
    return function


@routine
def onward(start: int, stop: int) -> range:
    """Like ``range``, for indices only: unsigned ones spare Numba's test for a negative index."""
    return range(np.uint64(start), np.uint64(stop))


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
