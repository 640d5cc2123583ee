"""Fill the kernel cache, by using every kernel once."""

import warnings
from pathlib import Path

import numpy as np

from fastols.api.regression import ols, select_terms
from fastols.api.windows import rolling
from fastols.errors import DataError
from fastols.estimators.robust import Cluster
from fastols.kernels.compiler import holding_folder
from fastols.thresholds import THRESHOLDS


def warm_up() -> Path:
    """Returns the folder that holds the compiled kernels."""
    size = 480
    x, z, y = np.random.default_rng(0).normal(size=(3, size))
    t = np.arange(size)
    data = {"y": y, "x": x, "z": z, "near_x": x + 1e-6 * z, "t": t, "g": t % 16 << 32}
    with warnings.catch_warnings(action="ignore"):
        fit = ols("y ~ x + near_x + t", data, by="g", vcov=Cluster("t"))
        for method in (fit.glance, fit.vif, fit.diagnose):
            method()
        fit = ols("y ~ x + near_x", data)
        fit.augment(), fit.anova(2), fit.with_rows(data, "again")
        ols("y ~ x", data, vcov="newey-west:1")
        ols("y ~ X", {"y": y[:9], "X": np.ones((9, THRESHOLDS.widest_across + 1))})
        for search in ("exhaustive", "both"):
            select_terms("y ~ x + z", data, method=search)
        for window in ("9i", None):
            rolling("y ~ x", data, window=window, order_by="t", min_obs=5)
    if (folder := holding_folder()) is None:
        raise DataError("No cache folder can be written. Set NUMBA_CACHE_DIR to one that can.")
    return folder
