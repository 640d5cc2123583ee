"""What plots and reports read from a fit: one model with its rows, or many models' estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from fastols.formula.expressions import NUMERIC, is_comparison, kind_of
from fastols.formula.functions import function_of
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
NO_ESTIMATES = "No model has estimates to plot. The status column of glance() says why."
_RAW = ("raw_estimate", "raw_std_error")
_ROW_VALUES = ("fitted", "resid", "weight", "leverage", "std_resid", "cooks_d")


def numbers(table: pa.Table, name: str) -> Floats:
    """A column of a table as doubles, with NaN for null."""
    return doubles(contiguous(table.column(name)))


def key_name(keys: pa.Table, row: int) -> str:
    """One row of keys as text."""
    values = (column[0].as_py() for column in printable(keys.slice(row, 1)).columns)
    # A float is spelt in full, so that near keys keep different names.
    return ", ".join(show(value if value is None else str(value), 80) for value in values)


def _tidy_with_raw(fitted: Fitted) -> Entries:
    entries = model_tables.tidy(fitted, LEVEL, None)
    raw = {name: fitted.extras[name] for name in _RAW if name in fitted.extras}
    return entries._replace(columns={**raw, **entries.columns})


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
        """The coefficients, with their confidence intervals at ``LEVEL``, and any raw estimates."""
        return self.table(_tidy_with_raw)

    def pick(self, terms: Sequence[str] | None) -> list[str] | None:
        """The names of the coefficients of some terms, in the order asked for."""
        if terms is None:
            return None
        models = [part.model for part in self.catalogue.parts]
        model_tables.check_terms(terms, models)
        known = [one for model in models for one in model.coefficients]
        picked = (one.name for name in terms for one in known if name in (one.name, one.term.label))
        return list(dict.fromkeys(picked))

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

    @property
    def group_name(self) -> str:
        """The values of the ``by`` columns, as text."""
        return key_name(self.keys.select(range(len(self.catalogue.spec.by))), 0)

    @property
    def rival_name(self) -> str:
        """What tells it from the other models of its group."""
        others = range(len(self.catalogue.spec.by), self.keys.num_columns)
        return key_name(self.keys.select(others), 0)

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

    def _leaves(self, node: Node) -> Iterator[Node]:
        """An expression's columns, and the parts of it that need more of a column than a number."""
        kinds = self.fitted.model.kinds
        typed = is_comparison(node) and any(
            one.kind == "text" or (one.kind == "name" and kinds[one.value] not in NUMERIC)
            for one in node.walk()
        )
        if typed or function_of(node).reads_column or node in self.fitted.model.predictors:
            yield node
        else:
            for child in node.children:
                yield from self._leaves(child)

    def _read_by(self, variables: Sequence[Variable]) -> list[Node]:
        numeric = (one for one in variables if one not in self.fitted.model.factors)
        return list(dict.fromkeys(leaf for one in numeric for leaf in self._leaves(one.expression)))

    @cached_property
    def _all_read(self) -> list[Node]:
        return self._read_by([*self.formula.variables, *self.formula.offsets])

    @cached_property
    def held(self) -> list[Node]:
        """The conditions inside the formula's arithmetic, such as g == 'a', which act as factors."""
        parts = (node for node in self._all_read if node not in self.fitted.model.predictors)
        return [node for node in parts if kind_of(node, self.fitted.model.kinds) == "logical"]

    @property
    def numbers_read(self) -> list[Node]:
        """The raw columns, and the parts of times, behind the formula's numeric variables."""
        return [node for node in self._all_read if node not in self.held]

    @property
    def conditions(self) -> list[Node]:
        """Those of ``held`` that its coefficients use."""
        return [node for node in self._read_by(self.variables) if node in self.held]

    @cached_property
    def predictors(self) -> list[Node]:
        """Those of ``numbers_read`` that its coefficients use."""
        return [node for node in self._read_by(self.variables) if node not in self.held]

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
        served = [name for name in _ROW_VALUES if not self.catalogue.spec.refusal(name)]
        row_pass = RowPass(self.fitted, self.catalogue.keys, served)
        blocks = row_pass.blocks(self.catalogue.data(), self.catalogue.spec.executor(), 0)
        pieces = list(row_pass.reread_each(blocks, "Plotting", self._usable))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _usable(self, view: View) -> dict[str | Input, np.ndarray]:
        block = view.inputs.block
        columns: dict[str | Input, np.ndarray] = {"row": block.first_row + block.table_rows()}
        columns.update((name, view.values[name]) for name in _ROW_VALUES if name in view.values)
        columns.update((node, view.inputs[self.resolved(node)]) for node in self._all_read)
        columns.update((factor, view.inputs[factor]) for factor in self.fitted.model.factors)
        usable = view.values["weight"] > 0
        return {name: values[usable] for name, values in columns.items()}

    @cached_property
    def observed(self) -> Floats:
        """The response in each usable row."""
        return self.rows["fitted"] + self.rows["resid"]

    @cached_property
    def weighted_residuals(self) -> Floats:
        """√w·r in each usable row."""
        return self.rows["resid"] * np.sqrt(self.rows["weight"])

    @cached_property
    def standardised(self) -> Floats:
        """The standardised residuals; where leverage is not known, over their root mean square."""
        resid = self.weighted_residuals
        return self.rows.get("std_resid", resid / np.sqrt(np.nanmean(resid**2)))

    @cached_property
    def first_level_row(self) -> Ints:
        """A usable row in which the factors are at their earliest levels."""
        codes = [self.rows[one] for one in list[Input]([*self.factors, *self.conditions])]
        return np.lexsort(codes[::-1])[:1] if codes else np.array([0])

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

    @property
    def is_scan(self) -> bool:
        """Whether each(…) makes the models."""
        return any(part.model.design.each for part in self.catalogue.parts)

    def require_estimates(self) -> None:
        """Raise if there is nothing to plot."""
        if not self.terms:
            raise DataError(NO_ESTIMATES)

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
