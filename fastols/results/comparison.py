"""Formulas fitted to their common rows, and the table that compares them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, FormulaError, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import least_squares
from fastols.estimators.passes import reduce_formulas
from fastols.estimators.spec import Spec
from fastols.formula.design import Model
from fastols.inference.nested import nested_tests
from fastols.io.tables import Whole
from fastols.kernels.threads import map_all
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries
from fastols.rows.data import Data


def compare_formulas(spec: Spec, data: Data) -> tuple[Catalogue, pa.Table]:
    """The models, and their ``glance`` with distances from the best and nested F tests."""
    first = spec.formulas[0].response
    for formula in spec.formulas:
        if formula.response != first:
            raise FormulaError(
                f"Cannot compare models of {shorten(first.label)} and of "
                f"{shorten(formula.response.label)}. Give every formula the same response."
            )
        if set(map(frozenset, formula.effects)) != set(map(frozenset, spec.formulas[0].effects)):
            raise DataError(
                "Cannot compare models that absorb different effects. Give every formula the same "
                "ones after '|', and write an effect that is to be tested as factor(…)."
            )
    (family,), _ = reduce_formulas(spec, data, spec.executor(), common_rows=True)
    family = replace(family, improver=None)  # The table shows no estimates to refine.

    def solve(model: Model) -> tuple[Fitted, dict[str, Any]]:
        part = least_squares(family, model, spec.min_obs, threads=1)
        return part, dict(model_tables.glance(part).columns)

    tables = dict(map_all(solve, family.models, spec.threads))
    for name in ("aic", "bic"):
        best = np.fmin.reduce([columns[name] for columns in tables.values()])
        for columns in tables.values():
            columns[f"delta_{name}"] = columns[name] - best
    tests = nested_tests(list(tables), spec.threads)
    for columns, test in zip(tables.values(), tests, strict=True):
        columns |= {f"test_{name}": values for name, values in test.items()}
        columns["test_df"] = Whole(test["df"])
    catalogue = Catalogue(spec, family.keys, data.scan.categories, list(tables), data.source)
    return catalogue, catalogue.table(lambda part: Entries(tables[part]))
