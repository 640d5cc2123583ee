"""The row pass, called directly."""

import numpy as np
import pytest

import fastols
from fastols.estimators.rowpass import evaluate_rows, row_models
from fastols.rows.loader import Loader
from tests.support import assert_close, values


def test_a_run_of_over_eight_million_rows_keeps_its_digest():
    """The hashes of so many rows sum to more than a double holds exactly."""
    x, y = np.random.default_rng(0).random((2, 2**23 + 2**20 + 3))
    (fitted,) = fastols.ols("y ~ x", {"x": x, "y": y})._catalogue.parts
    rows, one_run = Loader(fitted.model.design).of_arrays([x, y]), np.array([0, len(x)])
    found, digests = evaluate_rows(
        rows, one_run, np.array([0]), row_models(fitted), ["resid"], True
    )
    assert digests.tolist() == fitted.states.digest.tolist()
    slope = np.dot(x - x.mean(), y - y.mean()) / np.dot(x - x.mean(), x - x.mean())
    assert_close(found["resid"], y - y.mean() - slope * (x - x.mean()), atol=1e-12)


def test_a_leverage_just_under_one_has_deletion_statistics():
    k = np.arange(30.0)
    x, y = np.where(k == 0, 999999, np.sin(k)), np.sin(k) + np.cos(3 * k)
    checks = fastols.ols("y ~ x", {"x": x, "y": y}).diagnose()
    fits = [np.polyval(np.polyfit(x[first:], y[first:], 1), x) for first in (0, 1)]
    cooks_d = np.sum((fits[0] - fits[1]) ** 2) / 2 / (np.sum((y - fits[0]) ** 2) / 28)
    assert_close(checks["max_cooks_d"], [cooks_d], rtol=1e-3)
    assert "max_cooks_d" in checks["flags"][0].as_py()
    assert "max_leverage" not in checks["flags"][0].as_py()


@pytest.mark.parametrize("intercept", [0, 1])
@pytest.mark.parametrize("nearness", [1, 1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize("size", [8, 300])
def test_a_leverage_of_one_never_has_them(intercept, nearness, size):
    """In each group, z is a combination of the others but for its first row."""
    n = 2000 * size
    x, u, y = np.random.default_rng(size).normal(size=(3, n))
    x, alone = np.round(x * 2**20) + 2**22, np.arange(n) % size == 0
    data = {"g": np.arange(n) // size, "x": x, "u": x + 2**20 * nearness * u, "y": y}
    fit = fastols.ols(
        f"y ~ {intercept} + x + u + z",
        data | {"z": 3 * x + alone * np.ceil(2**22 * nearness)},
        by="g",
    )
    rows = fit.augment(["leverage", "cooks_d"])
    assert (values(rows, "leverage")[alone] == 1).all()
    assert (np.isnan(values(rows, "cooks_d")) == alone).all()
    assert all("max_leverage" in flags for flags in fit.diagnose()["flags"].to_pylist())
