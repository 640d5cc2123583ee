"""The levels of x86-64, whose machine code runs on many processors."""

from functools import cache
from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCPUCodegen

_V2 = {"cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# Best first: the feature that gives each its vectors, and all that it needs.
_LEVELS = {"x86-64-v4": ("avx512f", _V4), "x86-64-v3": ("avx2", _V3)}


def levels(codegen: Any) -> list[str]:
    """The levels that can be compiled for here, whether or not they run here."""
    triple, _, _ = codegen.magic_tuple()
    return list(_LEVELS) if triple.startswith("x86_64") else []


@cache
def runnable_levels(codegen: Any) -> list[str]:
    """The levels that this processor runs, best first, unless Numba is told to do without them."""
    _, _, allowed = codegen.magic_tuple()
    return [
        level
        for level in levels(codegen)
        if f"+{_LEVELS[level][0]}" in allowed.split(",") and _LEVELS[level][1] <= _own_features()
    ]


def _own_features() -> set[str]:
    return {name for name, present in llvm.get_host_cpu_features().items() if present}


@cache
def level_codegen(level: str) -> Any:
    """A code generator like Numba's own, but for a level."""

    class Codegen(JITCPUCodegen):
        def _get_host_cpu_name(self) -> str:
            return level

        def _get_host_cpu_features(self) -> str:
            return ""

    return Codegen(level)
