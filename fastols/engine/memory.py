"""Refuse work that cannot fit in memory, before the system kills it."""

import contextlib
import os
from pathlib import Path

from fastols.errors import DataError

_ALWAYS_FINE = 2**27
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """The bytes that this process may use: the machine's, its container's, or its own limit."""
    limits = [float("inf")]
    with contextlib.suppress(ImportError):  # Windows has neither.
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(n_models: int, bytes_each: int) -> None:
    """Merging holds the states twice over, and the results take about as much again."""
    needed = 3 * n_models * bytes_each
    if needed > _ALWAYS_FINE and needed > (limit := memory_limit()):
        raise DataError(
            f"{n_models:,} models of this size need about {needed / 1e9:,.1f} GB of memory, and "
            f"{limit / 1e9:,.1f} GB is all there is. Use fewer columns or levels, or fit the "
            "groups in parts with subset=."
        )
