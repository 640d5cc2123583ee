"""Regressions on Spark frames. Needs the extra ``[spark]``.

Where states are enough, each partition is reduced to one for each of its groups, and only those are
shuffled. Otherwise rows are shuffled by group. Either way no row reaches the driver.
"""

try:
    import pyspark  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'fastols.spark needs PySpark. Install it with: pip install ".[spark]"', name="pyspark"
    ) from error

from fastols.distributed.spark import (
    SparkFit,
    SparkRollingFit,
    lasso,
    ols,
    ridge,
    rolling,
    select_terms,
)

__all__ = ["SparkFit", "SparkRollingFit", "lasso", "ols", "ridge", "rolling", "select_terms"]
