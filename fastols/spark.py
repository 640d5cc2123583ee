"""Regressions on Spark frames. Needs the extra ``[spark]``.

Each partition is reduced to a state for each group in it, and only the states are shuffled. So no
row reaches the driver, and no group has to fit in memory.
"""

try:
    import pyspark  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'fastols.spark needs PySpark. Install it with: pip install ".[spark]"', name="pyspark"
    ) from error

from fastols.distributed.spark import SparkFit, ols

__all__ = ["SparkFit", "ols"]
