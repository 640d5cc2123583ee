"""Apply one formula's fitted models to new rows."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, check_choice, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.lookup import Lookup, row_keys
from fastols.estimators.rowpass import RowPass, View
from fastols.estimators.status import INVALID_VALUES, NOT_CONVERGED, OK, STATUSES
from fastols.formula.design import Input, presence
from fastols.formula.syntax import Node
from fastols.groups.keys import Keys
from fastols.inference.coefficients import unless_noise
from fastols.inference.distributions import t_quantile
from fastols.inference.scales import Scale, Transform, find_transform
from fastols.io.arrays import new_array
from fastols.io.known import Known, spell_all
from fastols.kernels.compiler import Floats, Ints
from fastols.results.catalogue import Catalogue
from fastols.results.keyed import as_list
from fastols.results.new_rows import columns_of, responses_of, some_rows
from fastols.results.row_tables import in_table_order
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.records import with_numbers

ROW_STATUSES = (*STATUSES, "unknown_group", "missing_value", "unknown_level", "not_estimable")
_UNKNOWN_GROUP, _MISSING_VALUE, _UNKNOWN_LEVEL, _NOT_ESTIMABLE = range(
    len(STATUSES), len(ROW_STATUSES)
)
_PRECEDENCE = np.zeros(len(ROW_STATUSES), np.int64)  # Of a null's reasons; the highest is given.
_PRECEDENCE[[_UNKNOWN_LEVEL, INVALID_VALUES, _MISSING_VALUE]] = 1, 2, 3
Interval = Literal["confidence", "prediction"]
PredictColumn = Literal["predicted", "se_fit", "lower", "upper", "resid", "extrapolated", "status"]
Values = dict[int, dict[str, Floats]]  # The columns of each variant.
# The row pass's output behind a column, for those that need more than the fitted value.
_OUTPUTS = {"resid": "resid", "extrapolated": "outside"}
_OUTPUTS |= dict.fromkeys(("se_fit", "lower", "upper", "covered"), "unit_error")


class Request(NamedTuple):
    """What to compute of each row.

    Beside those of ``predict``, the columns may be the ``model``'s number, the ``observed``
    response, and whether the interval has ``covered`` that. ``None`` stands for the usual ones.
    """

    columns: Sequence[str] | None
    interval: Interval | None
    level: float
    scale: Scale

    def inputs(self, fitted: Fitted) -> list[Node]:
        """What it can use of new rows, beyond the predictors."""
        weights, wanted = fitted.model.design.weights, {"resid", "observed"}
        nodes = list(responses_of(fitted).values()) if wanted & set(self.columns or wanted) else []
        weighted = self.interval == "prediction" or self.scale == "response"
        return [*nodes, weights] if weights and weighted else nodes


def read_request(columns: Any, interval: Interval | None, level: float, scale: Scale) -> Request:
    """The arguments of ``predict``, checked."""
    check_choice("interval", interval, (None, *get_args(Interval)))
    check_choice("scale", scale, get_args(Scale))
    if columns is None:
        return Request(None, interval, level, scale)
    for name in (names := as_list(columns)):
        check_choice("A column of predict", name, get_args(PredictColumn))
        if name in ("lower", "upper") and interval is None:
            raise DataError(f"{name} needs interval='confidence' or interval='prediction'.")
    if not names:
        raise DataError("Name at least one column, or leave out columns= for the usual ones.")
    return Request(list(dict.fromkeys(names)), interval, level, scale)


class Predictor:
    """Computes a request's columns for tables of new rows."""

    def __init__(self, catalogue: Catalogue, fitted: Fitted, data: Data, request: Request) -> None:
        self.catalogue, self.fitted, self.data, self.request = catalogue, fitted, data, request
        self.known = list(map(Known, catalogue.keys.columns, catalogue.spec.by))
        self.responses = responses_of(fitted)
        self.transforms = {
            variant: find_transform(node) if request.scale == "response" else None
            for variant, node in self.responses.items()
        }
        limits = () if request.interval else ("lower", "upper")
        self.columns = request.columns or [k for k in get_args(PredictColumn) if k not in limits]
        self._check()
        self.met_a_model, self.lacking = False, self._lacking()

        outputs, maps = {_OUTPUTS[name] for name in self.columns if name in _OUTPUTS}, None
        if fitted.meat is not None and "unit_error" in outputs:  # A variance is uᵀ·meat·u.
            maps = np.concatenate([fitted.whitening, fitted.whitening @ fitted.meat], axis=2)
        self.row_pass = RowPass(fitted, catalogue.keys, ["fitted", *sorted(outputs)], maps)
        plain = _OUTPUTS.keys().isdisjoint(set(self.columns) - {"covered"})
        quick = plain and Lookup.serves(fitted) and not data.comes_in_runs()
        self.lookup = Lookup(self.row_pass, catalogue.keys, data.by, False) if quick else None
        self.sigma = fitted.scale
        self.status = np.append(fitted.status, _UNKNOWN_GROUP).astype(float)
        self.t = np.full(fitted.size, np.nan)
        if request.interval and not catalogue.spec.refusal(request.interval):
            self.t = t_quantile(request.level, fitted.df_test)

    def _check(self) -> None:
        """Refuse what the models or the new rows cannot give."""
        request, weights = self.request, self.fitted.model.design.weights
        transformed = any(self.transforms.values())
        limits = request.interval == "prediction" and {"lower", "upper"} & set(self.columns)
        if weights and not self.has(weights) and (limits or transformed):
            lacking = next(name for name in weights.columns() if name not in self.data.kinds)
            raise DataError(
                f"A new row's variance under a weighted fit needs the column {shorten(lacking)} in "
                "the new data. Add it, or ask for no prediction interval and no scale='response'."
            )
        usual = self.fitted.sigma[self.fitted.status == OK]
        if transformed and len(usual) and np.isnan(usual).all():
            raise DataError(
                "The mean in the response's own units depends on sigma, which these models lack. "
                "Use scale='model'."
            )
        if "resid" in (request.columns or ()) and not all(map(self.has, self.responses.values())):
            raise DataError("resid needs the response in the new data. Add it, or leave resid out.")

    def has(self, value: Input) -> bool:
        """Whether the new rows have the columns of an input."""
        return all(name in self.data.kinds for name in columns_of([value]))

    def values(self, table: pa.Table) -> Values:
        """The columns of some rows, in their order."""
        if self.lookup is None:
            return self._in_runs(table)
        models, values = self.models_of(table), Values()
        doubtful = np.zeros(table.num_rows, np.bool_)
        for view in self.lookup.views(self._inputs(Block.of(table)), models):
            doubtful[self.lookup.undecided(view)] = True
            values[view.variant] = found = self._predict(view)
            if "covered" in found:  # The interval was without the error of the fit, so too narrow.
                doubtful |= found["covered"] == 0
        if len(rows := np.flatnonzero(doubtful)):
            for variant, found in self._in_runs(some_rows(table, rows)).items():
                for name in found.keys() - {"observed"}:
                    values[variant][name][rows] = found[name]
        return values

    def _in_runs(self, table: pa.Table) -> Values:
        block = with_numbers(self.data.block(table), self.data.packed_columns)
        views = self.row_pass.views(self._inputs(block), self._find(block.runs.keys), False)
        return {view.variant: in_table_order([(block, self._predict(view))]) for view in views}

    def _inputs(self, block: Block) -> Inputs:
        inputs = self.row_pass.inputs(block, strict=False)
        if self.lacking:
            inputs.give(dict.fromkeys(self.lacking, np.full(block.size, np.nan)))
        return inputs

    def _lacking(self) -> list[Input]:
        """The inputs that are loaded or reported, but whose columns the new rows do not have."""
        design, variants = self.fitted.model.design, list(self.responses)
        chosen = (node for side in design.each for node in design.inputs_for(side, variants))
        needed: Iterable[Input] = (*design.inputs, *chosen, *self.responses.values())
        return [value for value in needed if not self.has(value)]

    def models_of(self, table: pa.Table) -> Ints:
        """The models of each row, in each variant."""
        keys = row_keys(table, self.data.by)
        if self.lookup is None or (models := self.lookup.by_position(keys)) is None:
            return self._find(keys)
        self.met_a_model = self.met_a_model or bool((models >= 0).any())
        return models

    def _find(self, keys: Keys) -> Ints:
        """The models of each key, in each variant."""
        columns, known = spell_all(self.known, keys.columns, keys.size)
        index = self.row_pass.index
        found = index.groups.find(Keys(columns, keys.size))
        found[~known] = -1
        self.met_a_model = self.met_a_model or bool((found >= 0).any())
        return index.models.take(found, axis=0)

    def _predict(self, view: View) -> dict[str, Floats]:
        """The row pass's arrays are changed in place: new ones would cost more than the arithmetic."""
        values, fitted, wanted = view.values, self.fitted, self.columns
        predicted, left = values["fitted"], self.responses[view.variant]
        for factor in fitted.model.factors:  # With one level it has no column to show another.
            if len(fitted.model.design.levels[factor]) < 2 and self.has(factor):
                predicted += view.inputs[factor]
        found = {name: values[_OUTPUTS[name]] for name in _OUTPUTS if _OUTPUTS[name] in values}
        found["predicted"], error = predicted, values.get("unit_error")
        if fitted.meat is not None and error is not None:
            u, weighted = np.split(values["mapped"], 2)
            error[:] = np.sqrt(
                unless_noise(self.fitted, np.einsum("pn,pn->n", u, weighted), error**2)
            )
        unknown = np.flatnonzero(~np.isfinite(predicted))
        for name in values.keys() & {"unit_error", "resid"}:
            values[name][unknown] = np.nan
        if (outside := values.get("outside")) is not None:
            outside[unknown] = np.where(outside[unknown] == 1, 1.0, np.nan)
        if "status" in wanted:
            found["status"] = self._statuses(view, unknown)
        if "lower" in wanted or "upper" in wanted:
            half_width = self._half_width(view, error)
            found["lower"] = np.subtract(predicted, half_width, out=new_array(len(predicted)))
            found["upper"] = np.add(predicted, half_width, out=half_width)
        if "observed" in wanted:
            found["model"] = view.spread(np.append(np.arange(fitted.size), -1.0))
            found["observed"] = view.inputs[left]
            found["covered"] = self._covered(view, predicted - found["observed"], error)
        if "se_fit" in wanted:
            found["se_fit"] *= view.spread(self.sigma)
        if transform := self.transforms[view.variant]:
            found |= self._untransformed(view, transform, found)
        return {name: found[name] for name in wanted if name != "resid" or self.has(left)}

    def _own_variance(self, view: View) -> Floats | float:
        """A new row's own variance over σ². A negative weight has none."""
        weights = self.fitted.model.design.weights
        return 1.0 if weights is None else np.sqrt(view.inputs[weights]) ** -2

    def _half_width(self, view: View, unit_error: Floats | None) -> Floats:
        """With no ``unit_error``, the least that it can be."""
        own = self._own_variance(view) if self.request.interval == "prediction" else 0.0
        if unit_error is None:
            return view.spread(self.t * self.sigma) * np.sqrt(own)
        width = np.square(unit_error, out=new_array(len(unit_error)))
        width += own
        return np.multiply(np.sqrt(width, out=width), view.spread(self.t * self.sigma), out=width)

    def _covered(self, view: View, errors: Floats, unit_error: Floats | None) -> Floats:
        """1 where an error is within the interval, 0 where not, and NaN if either is null."""
        margin = self._half_width(view, unit_error)
        margin -= np.abs(errors, out=errors)
        return np.heaviside(margin, 1.0, out=margin)

    def _untransformed(
        self, view: View, transform: Transform, found: dict[str, Floats]
    ) -> dict[str, Floats]:
        """The columns that differ in the response's own units."""
        variance = view.spread(self.fitted.sigma**2) * self._own_variance(view)
        predicted = transform.undo(found["predicted"], variance)
        changed = {"predicted": predicted, "se_fit": np.full(len(predicted), np.nan)}
        for name in {"lower", "upper"} & set(self.columns):
            of_rows = self.request.interval == "prediction"
            changed[name] = transform.limit(found[name]) if of_rows else changed["se_fit"]
        if self.has(transform.column):
            changed["observed"] = view.inputs[transform.column]
            changed["resid"] = changed["observed"] - predicted
        if "status" in found:
            lost = np.isfinite(found["predicted"]) & ~np.isfinite(predicted)
            lost &= np.isfinite(view.spread(self.fitted.sigma)) | (found["status"] == OK)
            found["status"][lost] = INVALID_VALUES
            if weights := self.fitted.model.design.weights:
                found["status"][lost & np.isnan(view.inputs[weights])] = _MISSING_VALUE
        return changed

    def _statuses(self, view: View, unknown: Ints) -> Floats:
        """Each row's status, given the rows whose prediction is null."""
        status = view.spread(self.status)
        rows = unknown[(status[unknown] > NOT_CONVERGED) & (status[unknown] != _UNKNOWN_GROUP)]
        if len(rows):
            status[rows] = self._null_statuses(view, rows)
        return status

    def _null_statuses(self, view: View, rows: Ints) -> Ints:
        """Why each of some rows of models with estimates has no prediction."""
        fitted, inputs = self.fitted, view.inputs
        model, models = fitted.model, view.models[view.starts.searchsorted(rows, "right") - 1]
        reasons = np.full(len(rows), _NOT_ESTIMABLE)
        if fitted.effects is not None:
            reasons[np.isnan(view.values["effects"][rows])] = _UNKNOWN_LEVEL
            for name in model.formula.effect_columns:
                reasons[np.isnan(inputs[presence(name)][rows])] = _MISSING_VALUE
        for variable in model.formula.variables:
            node = variable.expression
            if node.kind == "each":
                (node,) = model.design.alternatives(str(node.value), [view.variant])
            if not self.has(node):
                continue
            own = np.full(len(rows), _NOT_ESTIMABLE)
            if variable in model.design.levels:
                codes, first = inputs[variable][rows], model.design.level_slices[variable].start
                levels = first + np.where(np.isfinite(codes), codes, 0).astype(np.int64)
                counts = np.pad(fitted.states.seen, ((0, 0), (0, 1)))[models, levels]
                seen = np.isfinite(codes) & (counts > 0)
                own[~seen] = np.where(np.isinf(codes[~seen]), INVALID_VALUES, _UNKNOWN_LEVEL)
            else:
                own[np.isinf(inputs[node][rows])] = INVALID_VALUES
            for name in node.columns():
                own[np.isnan(inputs[presence(name)][rows])] = _MISSING_VALUE
            uses = [variable in one.term.variables for one in model.coefficients]
            used = fitted.included[models][:, uses].any(axis=1) | (not any(uses))
            reasons = np.where(used & (_PRECEDENCE[own] > _PRECEDENCE[reasons]), own, reasons)
        return reasons
