"""What plots and reports read from a fit: one model with its rows, or many models' estimates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.estimators.status import STATUSES
from fastols.formula.design import Coefficient, Design, Input, Part
from fastols.formula.syntax import Node
from fastols.formula.terms import Formula
from fastols.formula.variables import Variable
from fastols.io.arrays import buffer_of, contiguous, printable
from fastols.io.printing import show
from fastols.kernels.compiler import Floats, Ints
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries
from fastols.rows.doubles import doubles

LEVEL = 0.95
INTERVAL_COLUMNS = ("estimate", "conf_low", "conf_high")
INTERVALS_NOTE = f"Estimates with {LEVEL:.0%} confidence intervals."
_ROW_VALUES = ("fitted", "resid", "weight", "leverage", "std_resid", "cooks_d")


def numbers(table: pa.Table, name: str) -> Floats:
    """A column of a table as doubles, with NaN for null."""
    return doubles(contiguous(table.column(name)))


def key_name(keys: pa.Table, row: int) -> str:
    """One row of keys as text."""
    values = (column[0].as_py() for column in printable(keys.slice(row, 1)).columns)
    # A float is spelt in full, so that near keys keep different names.
    return ", ".join(show(value if value is None else str(value), 80) for value in values)


@dataclass(frozen=True)
class Models:
    """The models of a fit, with their tables."""

    catalogue: Catalogue

    def __len__(self) -> int:
        return len(self.catalogue)

    def table(self, entries_of: Callable[..., Entries], *arguments: Any) -> pa.Table:
        """The keyed table that a function of ``model_tables`` gives."""
        return self.catalogue.table(lambda part: entries_of(part, *arguments))

    @cached_property
    def keys(self) -> pa.Table:
        """A row for each model, with only its keys."""
        return self.table(lambda part: Entries({}))

    @cached_property
    def tidy(self) -> pa.Table:
        """The coefficients, with their confidence intervals at ``LEVEL``."""
        return self.table(model_tables.tidy, LEVEL, None)

    def name(self, model: int) -> str:
        """A model's keys as text."""
        return key_name(self.keys, model)

    def diagnose(self) -> pa.Table | None:
        """The checks of the assumptions, or ``None`` if the fit or its rows do not allow them."""
        possible = self.catalogue.has_rows and not self.catalogue.spec.refusal("diagnose")
        return model_tables.diagnose(self.catalogue) if possible else None


class OneModel(Models):
    """A fit of one model: its names, its terms and its rows."""

    @cached_property
    def fitted(self) -> Fitted:
        """The record of the estimates."""
        return next(part for part in self.catalogue.parts if part.size)

    @property
    def status(self) -> str:
        """The name of the status."""
        return STATUSES[self.fitted.status[0]]

    @property
    def has_estimates(self) -> bool:
        """Whether the rows were enough to fit."""
        return bool(self.fitted.has_estimates[0])

    @property
    def has_residuals(self) -> bool:
        """Whether the residuals are more than rounding noise."""
        return bool(self.fitted.residual_norm[0] > 0)

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights."""
        return self.catalogue.spec.weights is not None

    @property
    def formula(self) -> Formula:
        """The parsed formula."""
        return self.fitted.model.formula

    @property
    def design(self) -> Design:
        """The description of the columns."""
        return self.fitted.model.design

    def range_of(self, node: Node) -> Floats | None:
        """The least and the greatest value of an expression, if it is a column of the design."""
        column = self.design.position.get((Part(node),))
        states = self.fitted.states
        return None if column is None else np.array([states.low[0, column], states.high[0, column]])

    @cached_property
    def title(self) -> str:
        """The formula, after the model's keys if it has any."""
        fitted = self.fitted
        chosen = fitted.selected and model_tables.chosen_formulas(fitted)[0].as_py()
        formula = chosen or self.formula.text
        name = self.name(0)
        return formula if name in ("", formula) else f"{name}: {formula}"

    def resolved(self, node: Node) -> Node:
        """An expression, with this model's alternative in the place of each(…)."""
        if node.kind != "each":
            return node
        return self.design.alternatives(str(node.value), self.fitted.variant.tolist())[0]

    @property
    def response(self) -> Node:
        """The expression on the left of the formula."""
        return self.resolved(self.formula.response.expression)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """The coefficients that a search did not leave out."""
        listed = zip(self.fitted.model.coefficients, self.fitted.included[0], strict=True)
        return [one for one, included in listed if included]

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables of those coefficients' terms."""
        return list(dict.fromkeys(v for one in self.coefficients for v in one.term.variables))

    @property
    def factors(self) -> list[Variable]:
        """The variables that are categorical."""
        return [one for one in self.fitted.model.factors if one in self.variables]

    @cached_property
    def predictors(self) -> list[Node]:
        """The raw columns behind the numeric variables."""
        numeric = (one for one in self.variables if one not in self.fitted.model.factors)
        used = {node for one in numeric for node in one.expression.walk()}
        return [node for node in self.fitted.model.predictors if node in used]

    def type_of(self, node: Node) -> pa.DataType | None:
        """The type of the column that a node names, or ``None`` for any other expression."""
        node = self.resolved(node)
        return self.catalogue.spec.schema.field(node.value).type if node.kind == "name" else None

    def require_estimates(self) -> None:
        """Raise if there is nothing to plot."""
        if not self.has_estimates:
            raise DataError(f"This model has no estimates to plot: its status is {self.status}.")

    @cached_property
    def rows(self) -> dict[str | Input, np.ndarray]:
        """The usable rows: ``row`` (in the input), ``augment``'s values, predictors and factors."""
        row_pass = RowPass(self.fitted, self.catalogue.keys, _ROW_VALUES)
        blocks = row_pass.blocks(self.catalogue.data(), self.catalogue.spec.executor(), 0)
        pieces = list(row_pass.reread_each(blocks, "Plotting", self._usable))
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


class ManyModels(Models):
    """A fit of any number of models, with their estimates by coefficient."""

    @property
    def status_counts(self) -> Mapping[str, int]:
        """How many models have each status."""
        return self.catalogue.status_counts()

    @cached_property
    def _models(self) -> Ints:
        """The model of each row of ``tidy``."""
        sizes = self.table(lambda part: Entries({"size": part.included.sum(axis=1)}))
        return np.arange(len(self)).repeat(numbers(sizes, "size").astype(np.int64))

    @cached_property
    def terms(self) -> dict[str, Ints]:
        """The rows of each coefficient that any model has an estimate of."""
        column = contiguous(self.tidy.column("term"))
        known = np.flatnonzero(np.isfinite(numbers(self.tidy, "estimate")))
        codes, names = buffer_of(column.indices, np.int32)[known], column.dictionary.to_pylist()
        stops = np.bincount(codes, minlength=len(names)).cumsum()
        rows = np.split(known[np.argsort(codes, kind="stable")], stops[:-1])
        return {name: own for name, own in zip(names, rows, strict=False) if len(own)}

    def by_model(self, term: str, statistic: str = "estimate") -> Floats:
        """One column of ``tidy`` for one coefficient, with NaN for the models that lack it."""
        rows, values = self.terms[term], np.full(len(self), np.nan)
        values[self._models[rows]] = numbers(self.tidy.select([statistic]).take(rows), statistic)
        return values

    @property
    def title(self) -> str:
        """The formula, and the columns that make the groups."""
        parts, by = self.catalogue.parts, self.catalogue.spec.by
        formula = parts[0].model.formula.text if len(parts) == 1 else f"{len(parts)} formulas"
        return f"{formula}, by {', '.join(by)}" if by else formula
