"""The shortened compiler gives what Python gives, and leaves other code alone."""

import gc

import numba
import numpy as np
import pytest

from fastols.kernels.compiler import kernel, routine
from tests.support import run_python


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


@routine
def scaled(value, factor=3):
    return value * factor


def shuffle(table, places, flags, counts):
    for k in range(len(places)):
        place = places[k]
        table[place, -1] += scaled(table[-k, np.uint64(1)]) + scaled(place, factor=0.5) ** 2
        table[k][0] = place // 2 + place % 3
        flags[place] = not flags[k - 1]
        counts[k] = table[k, 2] > 0


@pytest.mark.parametrize("view", [np.s_[:5, :4], np.s_[::-2, ::2]])
def test_elements_and_operators_are_as_in_python(view):
    def arguments():
        table = np.random.default_rng(0).normal(size=(10, 8))[view]
        return table, np.int32([3, -1, 0, -5, 2]), np.zeros(5, bool), np.zeros(5, np.int32)

    compiled, plain = arguments(), arguments()
    kernel(shuffle)(*compiled), shuffle(*plain)
    for ours, expected in zip(compiled, plain, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_bounds_are_checked_on_request():
    script = "import numpy; from fastols.kernels.moves import take; x = numpy.zeros(9)\n"
    script += (
        "import numba, os; os.environ['NUMBA_BOUNDSCHECK'] = '1'; numba.config.reload_config()\n"
    )
    script += "take(x.ctypes.data, 9, numpy.int32([0, 1]), x[:1])"
    assert "IndexError" in run_python("-c", script).stderr


def untypable(values):
    return values.nothing


@pytest.mark.parametrize("collecting", [False, True])
def test_the_garbage_collector_is_left_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            kernel(untypable)(np.zeros(1))
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def first(values):
    return scaled(values[0])


def test_other_code_is_compiled_by_numba_itself():
    assert kernel(first)(np.ones(1)) == 3
    theirs = numba.njit(lambda size: (np.ones(size) * 2 + 1).sum())
    assert theirs(4) == 12
    (compiled,) = theirs.overloads.values()
    assert type(compiled.library) is numba.core.codegen.JITCodeLibrary
    assert type(compiled.target_context) is numba.core.cpu.CPUContext
