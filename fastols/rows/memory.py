"""Refuse work that cannot fit in memory, before the system kills it."""

import contextlib
import os
from pathlib import Path

from fastols.errors import DataError

_ALWAYS_FINE = 2**27
_RESERVED = 5 * 2**29  # Address space that libraries, threads and allocators map but do not use.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """The bytes that this process may use: the machine's, its container's, or its own limit."""
    limits = [float("inf")]
    with contextlib.suppress(ImportError):  # Windows has neither.
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(max(address_space - _RESERVED, address_space // 4))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def check_memory(count: int, bytes_each: int, things: str = "models") -> None:
    """Merging and QR hold further copies of the states, and the results take about as much again."""
    needed = 4 * count * bytes_each
    if needed > _ALWAYS_FINE and needed > (limit := memory_limit()):
        raise DataError(
            f"There are at least {count:,} {things} of this size, which need {needed / 1e9:,.1f} GB of "
            f"memory, and {limit / 1e9:,.1f} GB is all there is. Use fewer columns or levels, or fit "
            "the groups in parts with subset=."
        )
