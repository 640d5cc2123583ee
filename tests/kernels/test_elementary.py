"""The kernels' own logarithm and exponential, against mpmath."""

import mpmath
import numpy as np
import pytest

from fastols.kernels.pipeline import new_dispatcher
from fastols.kernels.simd.elementary import exp, log
from fastols.kernels.simd.vectors import as_vectors


@new_dispatcher
def both(x, logs, exps):
    for v in range(len(x) // 8):
        as_vectors(logs)[v], as_vectors(exps)[v] = log(as_vectors(x)[v]), exp(as_vectors(x)[v])


def computed(x):
    found = np.empty((2, len(x)))
    both(np.array(x, float), *found)
    return {"log": found[0], "exp": found[1]}


UNIFORM = np.random.default_rng(0).uniform(-1, 1, 800)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("log", np.exp(UNIFORM * 727 - 18)),
        ("log", 1 + UNIFORM / 2),
        ("log", 1 + UNIFORM * 1e-9),
        ("exp", UNIFORM * 727 - 18),
        ("exp", UNIFORM),
    ],
)
def test_values_are_within_three_roundings(name, x):
    with mpmath.workdps(40):
        exact = np.array([float(getattr(mpmath, name)(value)) for value in x])
    np.testing.assert_array_max_ulp(computed(x)[name], exact, 3)


@pytest.mark.parametrize("name", ["log", "exp"])
def test_special_values(name):
    x = np.array([0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1.7e308, -800.0])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(computed(x)[name], getattr(np, name)(x), rtol=1e-15)
