"""The numbers of a fit plot: one model's levels, its curves and its points."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastols.formula.design import Input, level_label
from fastols.formula.syntax import Node
from fastols.inference.coefficients import errors_of
from fastols.inference.curves import Points, evaluate_at
from fastols.inference.distributions import t_quantile
from fastols.kernels.compiler import Floats, Ints
from fastols.plots.canvas import Band, on_axis
from fastols.plots.models import LEVEL, OneModel
from fastols.plots.thinning import visible

_CURVE_POINTS = 80


class Levels(NamedTuple):
    """The commonest combinations of the factors' levels and the conditions' values."""

    of_rows: Ints  # -1 for a rarer one.
    examples: Ints  # A row of each.
    title: str
    names: list[str]  # Empty if the model has no factors or conditions.
    note: str


def find_levels(model: OneModel, most: int) -> Levels:
    """Up to ``most`` combinations, in the order of their levels."""
    rows, levels = model.rows, dict[Input, tuple[object, ...]]()
    levels.update((factor, model.design.levels[factor]) for factor in model.factors)
    levels.update((condition, (False, True)) for condition in model.conditions)
    cells = np.zeros(len(rows["row"]), np.int64)
    for factor, own in levels.items():
        cells = np.unique(cells * len(own) + rows[factor], return_inverse=True)[1]
    counts = np.bincount(cells)
    common = np.sort(np.argsort(-counts, kind="stable")[:most])
    place, example = np.full(len(counts), -1), np.empty(len(counts), np.int64)
    place[common], example[cells] = np.arange(len(common)), np.arange(len(cells))
    names = [
        ", ".join(level_label(own[int(rows[factor][row])]) for factor, own in levels.items())
        for row in example[common]
    ]
    title = ", ".join(factor.label for factor in levels)
    note = f" The {most} commonest of {len(counts):,} levels." * (len(counts) > most)
    return Levels(place[cells], example[common], title, names if levels else [], note)


def _points_at(model: OneModel, like: Ints, given: Mapping[Input, Floats]) -> Points:
    rows = model.rows
    at: dict[Input, Floats] = {
        node: np.average(rows[node], weights=rows["weight"], keepdims=True)
        for node in model.numbers_read
    }
    coded: list[Input] = [*model.fitted.model.factors, *model.held]
    at.update((one, rows[one][like]) for one in coded)
    at.update(given)
    return evaluate_at(model.fitted, {name: values[None, :] for name, values in at.items()})


def evaluate(model: OneModel, like: Ints, given: Mapping[Input, Floats]) -> tuple[Floats, Floats]:
    """The model's value and the half-width of its band, with the factors as in the rows ``like``.

    Absorbed effects leave no one height, so it is then measured from the first level at the means.
    """
    fitted, (values, loadings) = model.fitted, _points_at(model, like, given)
    if model.formula.effects:
        origin = _points_at(model, model.first_level_row, {})
        values, loadings = values - origin.fitted, loadings - origin.loadings
    half_width = errors_of(fitted, loadings)[0] * t_quantile(LEVEL, fitted.df_test)
    return np.where(np.isfinite(values[0]), values[0], np.nan), half_width


def band(model: OneModel, predictor: Node, levels: Levels, level: int) -> Band:
    """One level's curve, over the values that the predictor takes at that level."""
    own = model.rows[predictor][levels.of_rows == level]
    # The quantiles follow a curve that turns where the rows crowd, as a logarithm does.
    shares = np.linspace(0, 1, _CURVE_POINTS)
    grid = np.union1d(np.linspace(own.min(), own.max(), len(shares)), np.quantile(own, shares))
    y, half_width = evaluate(model, levels.examples[[level]], {predictor: grid})
    return Band(on_axis(grid, model.type_of(predictor)), y, y - half_width, y + half_width)


def is_adjusted(model: OneModel) -> bool:
    """Whether a curve in one predictor leaves out something that moves the response."""
    return len(model.predictors) > 1 or bool(model.formula.offsets or model.formula.effects)


def points(model: OneModel, predictor: Node, adjusted: bool) -> tuple[Ints, Floats]:
    """The rows to draw, with their responses or, if ``adjusted``, their partial residuals."""
    x, resid = model.rows[predictor], model.rows["resid"]
    if not adjusted:
        shown = visible(x, model.observed)
        return shown, model.observed[shown]
    shown = visible(x, resid)
    return shown, evaluate(model, shown, {predictor: x[shown]})[0] + resid[shown]
