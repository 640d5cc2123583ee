"""New rows for fitted models: the columns that they must have, and how they are opened."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted
from fastols.formula.design import Input
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.io.arrays import contiguous, from_numpy
from fastols.io.scans import Wanted
from fastols.kernels.compiler import Ints
from fastols.results.catalogue import Catalogue
from fastols.results.keyed import is_scalar
from fastols.rows.data import Data


def columns_of(values: Iterable[Input]) -> list[str]:
    """The columns that some inputs are made of."""
    nodes = (value.expression if isinstance(value, Variable) else value for value in values)
    return list(dict.fromkeys(name for node in nodes for name in node.columns()))


def _chosen(fitted: Fitted, side: str, otherwise: Node) -> list[Node]:
    model = fitted.model
    if side not in model.formula.each:
        return [otherwise] * len(fitted.variants)
    return [model.formula.each[side][k] for k in model.design.choices(side, fitted.variants)]


def responses_of(fitted: Fitted) -> dict[int, Node]:
    """The left side of each variant."""
    nodes = _chosen(fitted, "response", fitted.model.formula.response.expression)
    return dict(zip(fitted.variants.tolist(), nodes, strict=True))


def _predictor_columns(fitted: Fitted) -> list[str]:
    """The columns that a prediction needs: after a search, only those that some model kept."""
    model = fitted.model
    variables = model.formula.variables
    if fitted.selected:
        used = np.flatnonzero(fitted.included[fitted.has_estimates].any(axis=0))
        variables = [one for k in used for one in model.coefficients[k].term.variables]
    variables = [*variables, *model.formula.offsets]
    effects = model.formula.effect_columns
    return columns_of([*variables, *_chosen(fitted, "predictor", Node("dot"))]) + effects


def open_new(
    catalogue: Catalogue, new: Any, optional: Sequence[Node], keep: Any = None
) -> tuple[Data, list[str]]:
    """New rows, with any of the ``optional`` inputs that they have; and the columns to carry over."""
    spec, parts = catalogue.spec, catalogue.parts
    if isinstance(new, Mapping) and all(map(is_scalar, new.values())):
        new = {name: [value] for name, value in new.items()}
    predictors = [name for part in parts for name in _predictor_columns(part)]
    source = catalogue.matched(new, [*spec.by, *predictors])
    kept = source.found.find_all(keep)
    carried = list(dict.fromkeys([*spec.by, *kept]))
    present = [name for name in columns_of(optional) if name in source.found]
    columns = list(dict.fromkeys([*carried, *predictors, *present])) or list(source.names[:1])
    wanted = Wanted(columns, spec.by, [*spec.wanted.labels, *kept])
    return replace(spec, subset=None).open(source, wanted), carried


def some_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """A copy of some rows of a table."""
    places = from_numpy(rows)
    return pa.table([contiguous(one).take(places) for one in table.columns], table.column_names)
