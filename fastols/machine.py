"""The cores and the memory that this process may use."""

import contextlib
import math
import os
from functools import cache
from pathlib import Path

from fastols.errors import DataError

_ALWAYS_FINE = 2**27
_RESERVED = 5 * 2**29  # Address space that libraries, threads and allocators map but do not use.
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _numbers(path: Path) -> list[int]:
    """The numbers in a file; none if it is missing, or says "max"."""
    try:
        return list(map(int, path.read_text().split()))
    except (OSError, ValueError):
        return []


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's control groups, of either version, and those above, whose limits bind it too."""
    folders = [_CGROUPS, _CGROUPS / controller]
    with contextlib.suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, place = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(place.lstrip("/"))
                root = _CGROUPS / controller if controllers else _CGROUPS
                folders += [root / part for part in (own, *own.parents)]
    return folders


@cache
def _cpu_quota() -> float:
    """The cores' worth of time that control groups allow."""
    quotas = (
        _numbers(folder / "cpu.max")
        or _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for folder in _cgroup_folders("cpu")
    )
    shares = (quota[0] / quota[1] for quota in quotas if len(quota) == 2 and quota[0] > 0)
    return min(shares, default=math.inf)


def default_threads() -> int:
    """The cores that this process may use, capped by its container and by ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return math.ceil(min(cores or 1, _cpu_quota(), (cap.isdecimal() and int(cap)) or math.inf))


def memory_limit() -> float:
    """The bytes that this process may use: the machine's, its container's, or its own limit."""
    limits = [math.inf]
    with contextlib.suppress(ImportError):  # Windows has neither.
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(max(address_space - _RESERVED, address_space // 4))
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def check_memory(count: int, bytes_each: int, things: str = "models") -> None:
    """Refuse work that cannot fit in memory, before the system kills it."""
    # Merging and QR hold further copies of the states, and the results take about as much again.
    needed = 4 * count * bytes_each
    if needed > _ALWAYS_FINE and needed > (limit := memory_limit()):
        raise DataError(
            f"There are at least {count:,} {things} of this size, which need {needed / 1e9:,.1f} GB of "
            f"memory, and {limit / 1e9:,.1f} GB is all there is. Use fewer columns or levels, or fit "
            "the groups in parts with subset=."
        )
