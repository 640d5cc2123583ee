"""A model as a function of one predictor, with the others at their means: lines and vertices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import FormulaError, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import evaluate_rows, row_models
from fastols.formula.degrees import degree_in, find_predictor
from fastols.formula.design import MICROSECONDS_A_DAY, Input, Part
from fastols.formula.functions.elementwise import in_microseconds
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.groups.keys import Keys
from fastols.groups.runs import Runs
from fastols.inference.coefficients import errors_of
from fastols.kernels.compiler import Floats
from fastols.machine import check_memory
from fastols.rows.blocks import Block
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loader


class Points(NamedTuple):
    """A model's value at some points, each (models, points)."""

    fitted: Floats  # NaN where the group's rows cannot determine it.
    loadings: Floats  # With a last axis: the value is their product with the effects.


def _shape(fitted: Fitted, given: Mapping[Input, Floats]) -> tuple[int, ...]:
    return np.broadcast_shapes((fitted.size, 1), *(values.shape for values in given.values()))


def inputs_at(fitted: Fitted, given: Mapping[Input, Floats]) -> Inputs:
    """A run of rows for each model, in which some inputs are ``given``, each (models, points).

    Every factor's code must be. The other predictors stand at their means.
    """
    model, design, shape = fitted.model, fitted.model.design, _shape(fitted, given)
    check_memory(shape[0] * shape[1], 8 * (len(design.inputs) + len(model.coefficients)))
    runs = Runs(Keys([], fitted.size), np.arange(fitted.size + 1) * shape[1], None)
    inputs = Inputs(
        Block(pa.Table.from_arrays([], []), 0, None, runs), design.levels, fitted.learnt
    )
    means = fitted.states.means
    values: dict[Input, Any] = {
        node: means[:, [design.position[Part(node),]]] for node in model.predictors
    }
    values |= given
    values |= {
        in_microseconds(node): values[node] * MICROSECONDS_A_DAY for node in model.predictors
    }
    for value in design.inputs:
        if value not in model.inputs and value not in values:
            values[value] = np.nan
    given_rows = {
        value: np.ascontiguousarray(np.broadcast_to(at, shape), float).ravel()
        for value, at in values.items()
    }
    inputs.give(given_rows)
    return inputs


def evaluate_at(fitted: Fitted, given: Mapping[Input, Floats]) -> Points:
    """Each model's values at the rows of ``inputs_at``."""
    inputs, shape = inputs_at(fitted, given), _shape(fitted, given)
    model, design, runs = fitted.model, fitted.model.design, inputs.block.runs
    # The placeholders are given too.
    rows = Loader(replace(design, each={})).of_inputs(inputs, [0])
    models = fitted.numbers_with_estimates
    found, _ = evaluate_rows(
        rows, runs.starts, models, row_models(fitted, fitted.whitening), ["fitted"], False
    )
    if model.formula.offset:
        found["fitted"] += inputs[model.formula.offset]
    return Points(
        found["fitted"].reshape(shape), found["mapped"].T.reshape(*shape, len(model.coefficients))
    )


def predictor_range(fitted: Fitted, x: Node) -> tuple[Floats, Floats]:
    """The least and the greatest value of a predictor in each model's rows, each (models, 1)."""
    column = fitted.model.design.position[Part(x),]
    return fitted.states.low[:, [column]], fitted.states.high[:, [column]]


def _require_degree(fitted: Fitted, name: str, degree: int, shape: str) -> Node:
    x, offset = find_predictor(fitted.model, name), fitted.model.formula.offset
    if offset and degree_in((Part(offset),), x):
        raise FormulaError(f"{shorten(name)} is in an offset. Use predict() at some of its values.")
    if max(degree_in(one.column, x) for one in fitted.model.coefficients) != degree:
        raise FormulaError(
            f"{shorten(fitted.model.formula.text)} is not {shape} in {shorten(name)}."
        )
    return x


def _middle_and_step(fitted: Fitted, x: Node) -> tuple[Floats, Floats]:
    """Rounded so that middle ± step is exact."""
    low, high = predictor_range(fitted, x)
    middle = (low + high) / 2
    step = np.where(high > low, (high - low) / 2, np.maximum(np.abs(middle), 1.0))
    return middle, (np.abs(middle) + step) - np.abs(middle)


def level_grid(factors: Sequence[Variable], fitted: Fitted) -> np.ndarray:
    """(combinations, factors): every combination of the factors' codes."""
    sizes = [len(fitted.model.design.levels[factor]) for factor in factors]
    check_memory(math.prod(sizes) * max(fitted.size, 1), 64)
    grid = np.array(list(product(*map(range, sizes))), np.int64)
    return grid.reshape(math.prod(sizes), len(factors))


def lines(fitted: Fitted, name: str) -> dict[str, Floats]:
    """The intercept and the slope in a predictor, each (models, combinations of levels)."""
    x, factors = _require_degree(fitted, name, 1, "a straight line"), fitted.model.factors
    codes: dict[Input, Floats] = dict(
        zip(factors, level_grid(factors, fitted).T[:, None, :], strict=True)
    )
    middle, step = _middle_and_step(fitted, x)
    here, there = (evaluate_at(fitted, codes | {x: at}) for at in (middle, middle + step))
    loadings = (there.loadings - here.loadings) / step[:, :, None]
    known = (here.fitted + there.fitted) * 0.0
    slope = (loadings * fitted.kept_effects[:, None, :]).sum(axis=2) + known
    error = errors_of(fitted, loadings) + known
    return {"intercept": here.fitted - slope * middle, "slope": slope, "slope_std_error": error}


def vertex(fitted: Fitted, name: str) -> dict[str, Floats]:
    """The turning point, with its error by the delta method. Factors are at the group's first level."""
    model, x = fitted.model, _require_degree(fitted, name, 2, "a quadratic")
    for coefficient in model.coefficients:
        if degree_in(coefficient.column, x) and (
            coefficient.term.contrasted or coefficient.term.complete
        ):
            raise FormulaError(
                f"In {shorten(coefficient.term.label)}, each level has a turning point of its own. "
                "Pass the factor as by= instead."
            )
    codes: dict[Input, Any] = {}
    for factor in model.factors:
        seen = fitted.states.seen[:, model.design.level_slices[factor]]
        codes[factor] = (seen.cumsum(axis=1) == 0).sum(axis=1, keepdims=True)
    middle, step = _middle_and_step(fitted, x)
    points = evaluate_at(fitted, codes | {x: middle + step * np.array([-1.0, 0.0, 1.0])})
    # With t = (x − middle) / step, the curve is a + b·t + c·t².
    loadings = np.array([[-0.5, 0.0, 0.5], [0.5, -1.0, 0.5]]) @ points.loadings
    b, c = (loadings * fitted.kept_effects[:, None, :]).sum(axis=2).T + points.fitted.sum(
        axis=1
    ) * 0.0
    flat = np.abs(c) * np.sqrt(fitted.nobs) <= 1e-13 * fitted.explained_norm
    t = np.where(flat, np.nan, -b / (2 * c))
    gradient = (loadings[:, 0] + 2 * t[:, None] * loadings[:, 1]) / (2 * c[:, None])
    return {
        "at": middle[:, 0] + step[:, 0] * t,
        "std_error": step[:, 0] * errors_of(fitted, gradient[:, None, :])[:, 0],
        "predicted": points.fitted[:, 1] + b * t / 2,
        "curvature": c + t * 0.0,
        "in_range": (np.abs(t) <= 1) + t * 0.0,
    }
