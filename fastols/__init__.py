"""Thousands to millions of linear regressions at once, over Arrow and Parquet columns."""

import importlib
from types import ModuleType

from fastols.api.descriptive import corr, describe, pairs
from fastols.api.fit import Fit, combine, load
from fastols.api.options import make_formula
from fastols.api.penalised import lasso, ridge
from fastols.api.regression import compare, ols, select_terms
from fastols.api.side_by_side import table
from fastols.api.windows import RollingFit, rolling
from fastols.errors import DataError, FastolsError, FitWarning, FormulaError
from fastols.estimators.robust import Cluster, DriscollKraay, NeweyWest
from fastols.io.csv.options import Csv

__version__ = "0.2.0"
__all__ = [
    "Cluster",
    "Csv",
    "DataError",
    "DriscollKraay",
    "FastolsError",
    "Fit",
    "FitWarning",
    "FormulaError",
    "NeweyWest",
    "RollingFit",
    "combine",
    "compare",
    "corr",
    "describe",
    "lasso",
    "load",
    "make_formula",
    "ols",
    "pairs",
    "ridge",
    "rolling",
    "select_terms",
    "table",
]


def __getattr__(name: str) -> ModuleType:
    """Import ``fastols.polars`` or ``fastols.spark`` at its first use: their engines are optional."""
    if name in ("polars", "spark"):
        return importlib.import_module(f"fastols.{name}")
    raise AttributeError(f"module 'fastols' has no attribute {name!r}")
