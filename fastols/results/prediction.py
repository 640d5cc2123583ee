"""Apply fitted models to new rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.estimators.rowpass import RowPass, View
from fastols.estimators.status import STATUSES
from fastols.formula.design import Input
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.groups.keys import Keys
from fastols.inference.coefficients import unless_noise
from fastols.inference.distributions import t_quantile
from fastols.io.arrays import flags_of, is_text, new_array
from fastols.io.matching import Matched
from fastols.io.scans import Wanted
from fastols.io.sources import open_source
from fastols.io.tables import Column, Labels, Whole
from fastols.kernels.compiler import Flags, Floats
from fastols.results.catalogue import Catalogue
from fastols.results.row_tables import (
    Batch,
    Stream,
    carried,
    empty_block,
    in_table_order,
    one_per_row,
)
from fastols.rows.blocks import Block
from fastols.rows.kernel_inputs import Inputs

_STATUSES = (*STATUSES, "unknown_group")


def _columns_of(values: Sequence[Input]) -> list[str]:
    nodes = (value.expression if isinstance(value, Variable) else value for value in values)
    return list(dict.fromkeys(name for node in nodes for name in node.columns()))


class Predictor:
    def __init__(
        self, catalogue: Catalogue, new: Any, interval: str | None, level: float, keep: Any
    ) -> None:
        self.catalogue, self.interval = catalogue, interval
        self.fitted, self.suffixes = fitted, _ = one_per_row(catalogue)
        call, model = catalogue.call, fitted.model
        predictors = self._predictor_columns()
        castable = [*call.by, *_columns_of([one for one in model.factors if one.form == "factor"])]
        source = Matched(open_source(new, [*call.by, *predictors]), call.schema, castable)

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
        weights = [call.weights] if interval == "prediction" and call.weights else []
        if weights and weights[0] not in source.found:
            raise DataError(
                f"A prediction interval from a weighted fit needs the column {shorten(call.weights)} "
                "in the new data. Add it, or ask for a confidence interval."
            )
        kept = source.found.find_all(keep)
        self.carried = list(dict.fromkeys([*call.by, *kept]))
        columns = list(dict.fromkeys([*self.carried, *predictors, *responses, *weights])) or list(
            source.names[:1]
        )
        wanted = Wanted(columns, call.by, [*call.wanted.labels, *kept])
        self.reading = replace(call, subset=None).reading(source, wanted)

        maps = None
        if fitted.sandwich is not None:  # A variance is uᵀ·meat·u.
            maps = np.concatenate(
                [fitted.whitening, fitted.whitening @ fitted.sandwich.meat], axis=2
            )
        self.row_pass = RowPass(
            fitted, catalogue.keys, ["fitted", "resid", "unit_error", "outside"], maps
        )
        self.sigma = fitted.sigma
        self.status = np.append(fitted.status, len(STATUSES)).astype(float)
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
        return _columns_of([*variables, *self._chosen("predictor", Node("dot"))])

    def stream(self) -> Stream:
        source, size = self.reading.source, self.row_pass.block_size(self.reading)
        schema = self._batch(empty_block(self.reading)).table.schema
        return Stream(
            schema,
            self.reading.map("Predicting", self._batch, size),
            source.container,
            source.index,
        )

    def _has(self, value: Input) -> bool:
        return all(name in self.reading.kinds for name in _columns_of([value]))

    def _batch(self, block: Block, _: None = None) -> Batch:
        design = self.fitted.model.design
        inputs, absent = Inputs(block, design.levels, strict=False), np.full(block.size, np.nan)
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
            columns |= {name + self.suffixes[view.lane]: values for name, values in found.items()}
        return Batch(carried(self.reading, block.table, self.carried, columns))

    def _find(self, keys: Keys) -> np.ndarray:
        columns, known = [], np.ones(keys.size, np.bool_)
        for name, column, like in zip(
            self.catalogue.call.by, keys.columns, self.catalogue.keys.columns, strict=True
        ):
            cast, exact = cast_key(column, like.type, name)
            columns.append(cast)
            known &= exact
        return np.where(known, self.row_pass.index.find(Keys(columns, keys.size)), -1)

    def _predict(self, view: View) -> dict[str, Floats]:
        """The row pass's arrays are changed in place: new ones would cost more than the arithmetic."""
        values, fitted = view.values, self.fitted
        predicted, error, outside = values["fitted"], values["unit_error"], values["outside"]
        for factor in fitted.model.factors:  # With one level it has no column to show another.
            if len(fitted.model.design.levels[factor]) < 2 and self._has(factor):
                predicted += view.inputs[factor]
        if fitted.sandwich is not None:
            u, weighted = np.split(values["mapped"], 2)
            error = np.sqrt(unless_noise(np.einsum("pn,pn->n", u, weighted), error**2))
        if len(unknown := np.flatnonzero(~np.isfinite(predicted))):
            error[unknown] = values["resid"][unknown] = np.nan
            outside[unknown] = np.where(outside[unknown] == 1, 1.0, np.nan)
        found = {"predicted": predicted, "se_fit": error}
        if self.t is not None:
            half_width = self._half_width(view, error, self.t)
            found["lower"] = np.subtract(predicted, half_width, out=new_array(len(error)))
            found["upper"] = np.add(predicted, half_width, out=half_width)
        error *= view.spread(self.sigma)
        if self._has(self.responses[view.lane]):
            found["resid"] = values["resid"]
        status = view.inputs.block.runs.spread(self.status[view.models])
        return found | {"extrapolated": outside, "status": status}

    def _half_width(self, view: View, unit_error: Floats, t: Floats) -> Floats:
        width, weights = (
            np.square(unit_error, out=new_array(len(unit_error))),
            self.fitted.model.design.weights,
        )
        if self.interval == "prediction":  # A new row's own variance; a negative weight has none.
            width += 1.0 if weights is None else np.sqrt(view.inputs[weights]) ** -2
        return np.multiply(np.sqrt(width, out=width), view.spread(t * self.sigma), out=width)


def cast_key(column: pa.Array, kind: pa.DataType, name: str) -> tuple[pa.Array, Flags]:
    """Keys as a model's type, and which of them that type can hold."""
    exact = np.ones(len(column), np.bool_)
    if column.type == kind:
        return column, exact
    if pa.types.is_null(kind):
        return pa.nulls(len(column)), flags_of(column.is_null())
    try:
        if is_text(column.type) and pa.types.is_integer(kind):  # "007" is not 7.
            whole = pc.match_substring_regex(column, r"^(0|-?[1-9][0-9]*)$").fill_null(True)
            return pc.if_else(whole, column, None).cast(kind), flags_of(whole)
        if (
            is_text(column.type)
            or is_text(kind)
            or pa.types.is_floating(kind)
            or column.null_count == len(column)
        ):
            return column.cast(kind), exact
        cast = column.cast(kind, safe=False)
        return cast, flags_of(pc.equal(cast.cast(column.type, safe=False), column).fill_null(True))
    except pa.ArrowException as error:
        raise DataError(
            f"The key {shorten(name)} is {column.type}, and the model's is {kind}: {error}"
        ) from None
