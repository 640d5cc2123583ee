"""Apply fitted models to new rows."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from fastols.errors import DataError, FitWarning, shorten
from fastols.estimators.rowpass import RowPass, View
from fastols.estimators.status import INVALID_VALUES, NOT_CONVERGED, STATUSES
from fastols.formula.design import Input, presence
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.groups.keys import Keys
from fastols.inference.coefficients import unless_noise
from fastols.inference.distributions import t_quantile
from fastols.io.arrays import new_array
from fastols.io.known import Known
from fastols.io.scans import Wanted
from fastols.io.tables import Column, Labels, Whole
from fastols.kernels.compiler import Floats, Ints
from fastols.results.catalogue import Catalogue
from fastols.results.row_tables import (
    Piece,
    Stream,
    carried,
    empty_block,
    in_table_order,
    one_per_row,
)
from fastols.rows.blocks import Block

_STATUSES = (*STATUSES, "unknown_group", "missing_value", "unknown_level", "not_estimable")
_UNKNOWN_GROUP, _MISSING_VALUE, _UNKNOWN_LEVEL, _NOT_ESTIMABLE = range(
    len(STATUSES), len(_STATUSES)
)
_PRECEDENCE = np.zeros(len(_STATUSES), np.int64)  # Of the reasons for a null; the highest is given.
_PRECEDENCE[[_UNKNOWN_LEVEL, INVALID_VALUES, _MISSING_VALUE]] = 1, 2, 3
Interval = Literal["confidence", "prediction"]


def _columns_of(values: Sequence[Input]) -> list[str]:
    nodes = (value.expression if isinstance(value, Variable) else value for value in values)
    return list(dict.fromkeys(name for node in nodes for name in node.columns()))


class Predictor:
    """Makes the table of ``predict``."""

    def __init__(
        self, catalogue: Catalogue, new: Any, interval: Interval | None, level: float, keep: Any
    ) -> None:
        self.catalogue, self.interval = catalogue, interval
        self.fitted, self.suffixes = fitted, _ = one_per_row(catalogue)
        spec, model = catalogue.spec, fitted.model
        predictors = self._predictor_columns()
        source = catalogue.matched(new, [*spec.by, *predictors])
        self.known = list(map(Known, catalogue.keys.columns, spec.by))

        self.responses = dict(
            zip(
                self.suffixes,
                self._chosen("response", model.formula.response.expression),
                strict=True,
            )
        )
        responses = [
            name
            for node in self.responses.values()
            for name in node.columns()
            if name in source.found
        ]
        weighted = interval == "prediction" and model.design.weights
        weights = _columns_of([weighted] if weighted else [])
        for name in (name for name in weights if name not in source.found):
            raise DataError(
                f"A prediction interval from a weighted fit needs the column {shorten(name)} "
                "in the new data. Add it, or ask for a confidence interval."
            )
        kept = source.found.find_all(keep)
        self.carried = list(dict.fromkeys([*spec.by, *kept]))
        columns = list(dict.fromkeys([*self.carried, *predictors, *responses, *weights])) or list(
            source.names[:1]
        )
        wanted = Wanted(columns, spec.by, [*spec.wanted.labels, *kept])
        self.data = replace(spec, subset=None).open(source, wanted)
        self.met_a_model = False

        maps = None
        if fitted.meat is not None:  # A variance is uᵀ·meat·u.
            maps = np.concatenate([fitted.whitening, fitted.whitening @ fitted.meat], axis=2)
        self.row_pass = RowPass(
            fitted, catalogue.keys, ["fitted", "resid", "unit_error", "outside"], maps
        )
        self.sigma = fitted.scale
        self.status = np.append(fitted.status, _UNKNOWN_GROUP).astype(float)
        self.t = t_quantile(level, fitted.df_test) if interval else None

    def _chosen(self, side: str, otherwise: Node) -> list[Node]:
        design = self.fitted.model.design
        return (
            design.alternatives(side, list(self.suffixes))
            if side in design.each
            else [otherwise] * len(self.suffixes)
        )

    def _predictor_columns(self) -> list[str]:
        """The columns that a prediction needs: after a search, only those that some model kept."""
        fitted, model = self.fitted, self.fitted.model
        variables = model.formula.variables
        if fitted.selected:
            used = fitted.included[fitted.has_estimates].any(axis=0)
            variables = [
                one for k in np.flatnonzero(used) for one in model.coefficients[k].term.variables
            ]
        return _columns_of(
            [*variables, *model.formula.offsets, *self._chosen("predictor", Node("dot"))]
        )

    def stream(self) -> Stream:
        """The table, still to be computed."""
        source, schema = self.data.source, self._batch(empty_block(self.data)).table.schema
        return Stream(schema, self._pieces(), source.container, source.index)

    def _pieces(self) -> Iterator[Piece]:
        blocks, any_rows = self.row_pass.blocks(self.data, self.catalogue.spec.executor()), False
        for piece in blocks.map("Predicting", self._batch):
            any_rows = True
            yield piece
        if any_rows and not self.met_a_model:
            message = "No row has a model: none of its keys is in the fit. Check their spelling."
            warnings.warn(FitWarning(message), stacklevel=4)

    def _has(self, value: Input) -> bool:
        return all(name in self.data.kinds for name in _columns_of([value]))

    def _batch(self, block: Block, _: None = None) -> Piece:
        design = self.fitted.model.design
        inputs, absent = self.row_pass.inputs(block, strict=False), np.full(block.size, np.nan)
        inputs.give(
            {
                value: absent
                for value in (*design.inputs, *self.responses.values())
                if not self._has(value)
            }
        )
        columns: dict[str, Column] = {}
        for view in self.row_pass.views(inputs, self._find(block.runs.keys), refitted=False):
            found: dict[str, Any] = in_table_order([(block, self._predict(view))])
            found["extrapolated"] = Whole(found["extrapolated"], "bool")
            found["status"] = Labels(found["status"], _STATUSES)
            columns |= {
                name + self.suffixes[view.variant]: values for name, values in found.items()
            }
        return Piece(carried(self.data, block.table, self.carried, columns))

    def _find(self, keys: Keys) -> Ints:
        """The models of each key, in each variant."""
        columns, known = [], np.ones(keys.size, np.bool_)
        for column, own in zip(keys.columns, self.known, strict=True):
            cast, exact = own.spell(column)
            columns.append(cast)
            known &= exact
        index = self.row_pass.index
        found = np.where(known, index.groups.find(Keys(columns, keys.size)), -1)
        self.met_a_model |= bool((found >= 0).any())
        return index.models[found]

    def _predict(self, view: View) -> dict[str, Floats]:
        """The row pass's arrays are changed in place: new ones would cost more than the arithmetic."""
        values, fitted = view.values, self.fitted
        predicted, error, outside = values["fitted"], values["unit_error"], values["outside"]
        for factor in fitted.model.factors:  # With one level it has no column to show another.
            if len(fitted.model.design.levels[factor]) < 2 and self._has(factor):
                predicted += view.inputs[factor]
        if fitted.meat is not None:
            u, weighted = np.split(values["mapped"], 2)
            error = np.sqrt(unless_noise(np.einsum("pn,pn->n", u, weighted), error**2))
        status = view.inputs.block.runs.spread(self.status[view.models])
        if len(unknown := np.flatnonzero(~np.isfinite(predicted))):
            unexplained = unknown[
                (status[unknown] > NOT_CONVERGED) & (status[unknown] != _UNKNOWN_GROUP)
            ]
            if len(unexplained):
                status[unexplained] = self._null_statuses(view, unexplained)
            error[unknown] = values["resid"][unknown] = np.nan
            outside[unknown] = np.where(outside[unknown] == 1, 1.0, np.nan)
        found = {"predicted": predicted, "se_fit": error}
        if self.t is not None:
            half_width = self._half_width(view, error, self.t)
            found["lower"] = np.subtract(predicted, half_width, out=new_array(len(error)))
            found["upper"] = np.add(predicted, half_width, out=half_width)
        error *= view.spread(self.sigma)
        if self._has(self.responses[view.variant]):
            found["resid"] = values["resid"]
        return found | {"extrapolated": outside, "status": status}

    def _half_width(self, view: View, unit_error: Floats, t: Floats) -> Floats:
        width, weights = (
            np.square(unit_error, out=new_array(len(unit_error))),
            self.fitted.model.design.weights,
        )
        if self.interval == "prediction":  # A new row's own variance; a negative weight has none.
            width += 1.0 if weights is None else np.sqrt(view.inputs[weights]) ** -2
        return np.multiply(np.sqrt(width, out=width), view.spread(t * self.sigma), out=width)

    def _null_statuses(self, view: View, rows: Ints) -> Ints:
        """Why each of some rows of models with estimates has no prediction."""
        fitted, inputs = self.fitted, view.inputs
        model, models = fitted.model, view.models[view.starts.searchsorted(rows, "right") - 1]
        reasons = np.full(len(rows), _NOT_ESTIMABLE)
        for variable in model.formula.variables:
            node = variable.expression
            if node.kind == "each":
                (node,) = model.design.alternatives(str(node.value), [view.variant])
            if not self._has(node):
                continue
            own = np.full(len(rows), _NOT_ESTIMABLE)
            if variable in model.design.levels:
                codes, first = inputs[variable][rows], model.design.level_slices[variable].start
                levels = first + np.where(np.isfinite(codes), codes, 0).astype(np.int64)
                seen = np.isfinite(codes) & (
                    np.pad(fitted.states.seen, ((0, 0), (0, 1)))[models, levels] > 0
                )
                own[~seen] = np.where(np.isinf(codes[~seen]), INVALID_VALUES, _UNKNOWN_LEVEL)
            else:
                own[np.isinf(inputs[node][rows])] = INVALID_VALUES
            for name in node.columns():
                own[np.isnan(inputs[presence(name)][rows])] = _MISSING_VALUE
            uses = [variable in one.term.variables for one in model.coefficients]
            used = fitted.included[models][:, uses].any(axis=1) | (not any(uses))
            reasons = np.where(used & (_PRECEDENCE[own] > _PRECEDENCE[reasons]), own, reasons)
        return reasons
