"""The cache across processors, processes and installations, on one small kernel."""

import os
import platform
import time

import numpy as np
import pytest
from llvmlite import binding as llvm

from fastols.kernels import cache, processors
from fastols.kernels.compiler import kernel
from fastols.kernels.simd.vectors import as_vectors, muladd

DAY = 86_400
x86_64 = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="Levels are of x86-64"
)


def square_less_one(values):
    lanes = as_vectors(values)
    for v in range(len(lanes)):
        lanes[v] = muladd(lanes[v], lanes[v], -1.0)


def other(values):
    values[0] = 0.0


def run(function):
    """A new dispatcher, as a new process would have, and what it gives. Fused, that is exact."""
    dispatcher, values = kernel(function), np.full(16, 1 + 2.0**-30)
    dispatcher(values)
    return dispatcher, values.tolist()


def was_compiled(dispatcher):
    return bool(dispatcher.stats.cache_misses)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    yield tmp_path / "fastols"
    processors.runnable_levels.cache_clear()


@pytest.fixture
def join_team(tmp_path, monkeypatch):
    def join(portable):
        (claims := tmp_path / f"claims-{portable}").mkdir()
        monkeypatch.setattr(cache.DiskCache, "team", cache.Team(claims, portable))

    return join


def move_to_processor(monkeypatch, features):
    """Leave the team, for a processor of another name that has only these features."""
    codegen = kernel(other).targetctx.codegen()
    target = codegen.magic_tuple()[0], "another", ",".join(f"+{one}" for one in sorted(features))
    monkeypatch.setattr(cache.DiskCache, "team", None)
    monkeypatch.setattr(codegen, "magic_tuple", lambda: target)
    processors.runnable_levels.cache_clear()


@x86_64
@pytest.mark.parametrize(
    ("lacking", "level"), [("", "x86-64-v4"), ("avx512f", "x86-64-v3"), ("avx", None)]
)
def test_another_processor_takes_its_best_level(folder, join_team, monkeypatch, lacking, level):
    features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if {"x86-64-v4": "avx512vl", "x86-64-v3": "avx2", None: "sse2"}[level] not in features:
        pytest.skip(f"This processor does not run {level}")
    join_team(portable=True)
    first, expected = run(square_less_one)
    assert len(list(folder.iterdir())) == 3

    move_to_processor(
        monkeypatch, {one for one in features if not (lacking and one.startswith(lacking))}
    )
    loaded = []
    monkeypatch.setattr(cache, "_read", lambda name, f=cache._read: loaded.append(name) or f(name))
    second, values = run(square_less_one)
    assert values == expected
    assert was_compiled(second) == (level is None)
    if level:
        assert values == [2.0**-29 + 2.0**-60] * 16
        names = first._cache._names(first.signatures[0], first.targetctx.codegen(), [level])
        assert loaded == names  # Its own, which is missing, and then the level's.


@x86_64
def test_a_level_needs_all_its_features(folder, monkeypatch):
    move_to_processor(monkeypatch, {"avx2", "avx512f"})
    monkeypatch.setattr(processors, "_own_features", lambda: processors._V3 | {"avx512f"})
    assert processors.runnable_levels(kernel(other).targetctx.codegen()) == ["x86-64-v3"]


@x86_64
@pytest.mark.parametrize(("level", "widest"), [("x86-64-v4", "zmm"), ("x86-64-v3", "ymm")])
def test_each_level_uses_its_widest_vectors(folder, level, widest):
    (compiled,) = run(square_less_one)[0].overloads.values()
    machine, module = compiled.library.for_level(level)
    fused = [line for line in machine.emit_assembly(module).splitlines() if "vfm" in line]
    assert fused
    assert all(widest in line for line in fused)


@x86_64
def test_a_cache_for_this_machine_is_completed(folder, join_team):
    join_team(portable=False)
    assert was_compiled(run(other)[0])
    assert not was_compiled(run(other)[0])
    assert len(list(folder.iterdir())) == 1
    join_team(portable=True)
    run(other)
    assert len(list(folder.iterdir())) == 3


def test_a_kernel_that_was_claimed_is_not_compiled_twice(folder, join_team):
    join_team(portable=False)
    run(other)
    next(folder.iterdir()).unlink()  # As if its compilation were still going on.
    with pytest.raises(cache.ClaimedError):
        run(other)


def test_only_old_entries_of_other_editions_are_removed(folder):
    def entry(name, read, written):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - read * DAY, time.time() - written * DAY))
        return name

    folder.mkdir()
    entry("other-abandoned-0.kernel", 36, 36)
    kept = {
        entry("other-read-0.kernel", 31, 400),
        entry("other-renewed-0.kernel", 400, 31),
        entry(f"{kernel(square_less_one)._cache.edition}-0.kernel", 400, 400),
        entry("notes.txt", 400, 400),
    }
    edition = run(other)[0]._cache.edition
    assert {path.name for path in folder.iterdir() if edition not in path.name} == kept


def test_using_one_entry_renews_all_of_the_installation(folder):
    run(other), run(square_less_one)
    (folder / "other-abandoned-0.kernel").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert not was_compiled(run(other)[0])
    stale = [path.name for path in folder.iterdir() if time.time() - path.stat().st_mtime > DAY]
    assert stale == ["other-abandoned-0.kernel"]
