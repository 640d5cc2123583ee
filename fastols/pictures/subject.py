"""The one model that a picture is of: its names, its terms and its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.display.text import show
from fastols.errors import DataError
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.estimators.status import STATUSES
from fastols.formula.design import MICROSECONDS_A_DAY, Coefficient, Input
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.io.arrays import contiguous, printable
from fastols.kernels.compiler import Floats
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries
from fastols.rows.doubles import doubles

LEVEL = 0.95
_ROW_VALUES = ("fitted", "resid", "weight", "leverage", "std_resid", "cooks_d")


def numbers(table: pa.Table, name: str) -> Floats:
    return doubles(contiguous(table.column(name)))


def key_table(catalogue: Catalogue) -> pa.Table:
    """A row for each model, with only its keys."""
    return catalogue.table(lambda part: Entries({}))


def key_name(keys: pa.Table, row: int) -> str:
    values = (column[0].as_py() for column in printable(keys.slice(row, 1)).columns)
    # A float is spelt in full, so that near keys keep different names.
    return ", ".join(show(value if value is None else str(value), 80) for value in values)


def on_axis(values: Floats, kind: pa.DataType | None) -> np.ndarray:
    """Days as dates, if that is what their column holds."""
    if kind is not None and (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        return np.round(values * MICROSECONDS_A_DAY).astype(np.int64).view("datetime64[us]")
    return values


@dataclass(frozen=True)
class Subject:
    catalogue: Catalogue

    @cached_property
    def fitted(self) -> Fitted:
        return next(part for part in self.catalogue.parts if part.size)

    @property
    def status(self) -> str:
        return STATUSES[self.fitted.status[0]]

    def table(self, entries_of: Callable[..., Entries], *arguments: Any) -> pa.Table:
        return self.catalogue.table(lambda part: entries_of(part, *arguments))

    @cached_property
    def title(self) -> str:
        fitted, keys = self.fitted, key_table(self.catalogue)
        chosen = fitted.selected and model_tables.chosen_formulas(fitted)[0].as_py()
        formula = chosen or fitted.model.formula.text
        name = key_name(keys, 0)
        return formula if name in ("", formula) else f"{name}: {formula}"

    def resolved(self, node: Node) -> Node:
        """An expression, with this model's alternative in the place of each(…)."""
        if node.kind != "each":
            return node
        return self.fitted.model.design.alternatives(str(node.value), self.fitted.lane.tolist())[0]

    @property
    def response(self) -> Node:
        return self.resolved(self.fitted.model.formula.response.expression)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """Those that a search did not leave out."""
        listed = zip(self.fitted.model.coefficients, self.fitted.included[0], strict=True)
        return [one for one, included in listed if included]

    @cached_property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(v for one in self.coefficients for v in one.term.variables))

    @property
    def factors(self) -> list[Variable]:
        return [one for one in self.fitted.model.factors if one in self.variables]

    @cached_property
    def predictors(self) -> list[Node]:
        """The raw columns behind the numeric variables."""
        numeric = (one for one in self.variables if one not in self.fitted.model.factors)
        used = {node for one in numeric for node in one.expression.walk()}
        return [node for node in self.fitted.model.predictors if node in used]

    def type_of(self, node: Node) -> pa.DataType | None:
        node = self.resolved(node)
        return self.catalogue.call.schema.field(node.value).type if node.kind == "name" else None

    def require_estimates(self) -> None:
        if not self.fitted.has_estimates[0]:
            raise DataError(f"This model has no estimates to plot: its status is {self.status}.")

    @cached_property
    def rows(self) -> dict[str | Input, np.ndarray]:
        """The usable rows: ``row`` (in the input), ``augment``'s values, predictors and factors."""
        row_pass = RowPass(self.fitted, self.catalogue.keys, _ROW_VALUES)
        pieces = list(row_pass.reread_each(self.catalogue.reading(), "Plotting", self._usable))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _usable(self, view: View) -> dict[str | Input, np.ndarray]:
        block = view.inputs.block
        columns: dict[str | Input, np.ndarray] = {"row": block.first_row + block.table_rows()}
        columns.update((name, view.values[name]) for name in _ROW_VALUES)
        columns.update((node, view.inputs[self.resolved(node)]) for node in self.predictors)
        columns.update((factor, view.inputs[factor]) for factor in self.fitted.model.factors)
        usable = view.values["weight"] > 0
        return {name: values[usable] for name, values in columns.items()}

    def row_name(self, place: int) -> str:
        """A usable row's label in a pandas index, or else its position in the input."""
        row = int(self.rows["row"][place])
        index = self.catalogue.source.index if self.catalogue.source else None
        return str(row if index is None else index[row])
