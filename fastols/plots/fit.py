"""The fit plot: one model's rows, with its curves, its surface or its means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.formula.design import Input, level_label
from fastols.formula.syntax import Node
from fastols.inference.coefficients import errors_of
from fastols.inference.curves import evaluate_at
from fastols.inference.distributions import t_quantile
from fastols.kernels.compiler import Floats, Ints
from fastols.plots import canvas
from fastols.plots.canvas import ACCENT, COLOURS, MAIN, MOST_PANELS, Band, label, name_axes, on_axis
from fastols.plots.models import LEVEL, OneModel
from fastols.plots.thinning import visible

_CURVE_POINTS, _MESH_POINTS, _MOST_STRIPS = 80, 25, 40


class _Levels(NamedTuple):
    """The commonest combinations of the factors' levels."""

    of_rows: Ints  # -1 for a rarer one.
    examples: Ints  # A row of each.
    title: str
    names: list[str]  # Empty if the model has no factors.
    note: str


def plot_fit(model: OneModel) -> Figure:
    """The rows and the fit, in the form that suits the model's predictors."""
    model.require_estimates()
    if not model.predictors:
        return _plot_means(model)
    dated = any(canvas.is_dated(model.type_of(x)) for x in model.predictors)
    if len(model.predictors) == 2 and not model.factors and not dated:
        return _plot_surface(model)
    return _plot_curves(model)


def _find_levels(model: OneModel, most: int) -> _Levels:
    rows, factors, levels = model.rows, model.factors, model.design.levels
    cells = np.zeros(len(rows["row"]), np.int64)
    for factor in factors:
        cells = np.unique(cells * len(levels[factor]) + rows[factor], return_inverse=True)[1]
    counts = np.bincount(cells)
    common = np.sort(np.argsort(-counts, kind="stable")[:most])
    place, example = np.full(len(counts), -1), np.empty(len(counts), np.int64)
    place[common], example[cells] = np.arange(len(common)), np.arange(len(cells))
    names = [
        ", ".join(level_label(levels[factor][int(rows[factor][row])]) for factor in factors)
        for row in example[common]
    ]
    title = ", ".join(factor.label for factor in factors)
    note = f" The {most} commonest of {len(counts):,} levels." * (len(counts) > most)
    return _Levels(place[cells], example[common], title, names if factors else [], note)


def _evaluate(model: OneModel, like: Ints, given: Mapping[Input, Floats]) -> tuple[Floats, Floats]:
    """The model's value and the half-width of its band, with the factors as in the rows ``like``."""
    fitted = model.fitted
    at = dict(given)
    at.update((factor, model.rows[factor][like]) for factor in fitted.model.factors)
    try:
        points = evaluate_at(fitted, {name: values[None, :] for name, values in at.items()})
    except DataError as error:
        raise DataError(
            f"The fit cannot be drawn between its rows. {error} "
            "Make a condition such as g == 'a' a factor of its own, outside any arithmetic."
        ) from None
    half_width = errors_of(fitted, points.loadings)[0] * t_quantile(LEVEL, fitted.df_test)
    return np.where(np.isfinite(points.fitted[0]), points.fitted[0], np.nan), half_width


def _observed(model: OneModel) -> Floats:
    return model.rows["fitted"] + model.rows["resid"]


def _band(model: OneModel, predictor: Node, levels: _Levels, level: int) -> Band:
    """One level's curve, over the values that the predictor takes at that level."""
    own = model.rows[predictor][levels.of_rows == level]
    # The quantiles follow a curve that turns where the rows crowd, as a logarithm does.
    shares = np.linspace(0, 1, _CURVE_POINTS)
    grid = np.union1d(np.linspace(own.min(), own.max(), len(shares)), np.quantile(own, shares))
    y, half_width = _evaluate(model, levels.examples[[level]], {predictor: grid})
    return Band(on_axis(grid, model.type_of(predictor)), y, y - half_width, y + half_width)


def _points(model: OneModel, predictor: Node) -> tuple[Ints, Floats]:
    """The rows to draw, with their responses or, among several predictors, partial residuals."""
    x, resid = model.rows[predictor], model.rows["resid"]
    if len(model.predictors) == 1:
        y = _observed(model)
        shown = visible(x, y)
        return shown, y[shown]
    shown = visible(x, resid)
    return shown, _evaluate(model, shown, {predictor: x[shown]})[0] + resid[shown]


def _plot_curves(model: OneModel) -> Figure:
    """A panel for each numeric predictor, with a curve for each level."""
    levels, predictors = _find_levels(model, len(COLOURS)), model.predictors[:MOST_PANELS]
    note = f"Bands are {LEVEL:.0%} confidence intervals.{levels.note}"
    y_name, height = model.response.label, 4.0
    if len(predictors) > 1:
        note += (
            " The other predictors stand at their means; a point is its curve plus its residual."
        )
        y_name, height = f"{y_name}, adjusted", 3.1
    note += canvas.first_of(MOST_PANELS, len(model.predictors), "predictors")
    figure, all_axes = canvas.panels(model.title, len(predictors), height, note)
    for axes, predictor in zip(all_axes, predictors, strict=True):
        _draw_curves(axes, model, predictor, levels)
        name_axes(axes, x=model.resolved(predictor).label, y=y_name)
    canvas.add_legend(figure, levels.title, levels.names)
    return figure


def _draw_curves(axes: Axes, model: OneModel, predictor: Node, levels: _Levels) -> None:
    kind, (shown, y) = model.type_of(predictor), _points(model, predictor)
    x = on_axis(model.rows[predictor][shown], kind)
    axes.scatter(x, y, c=canvas.colours_of(levels.of_rows[shown]), **canvas.dots(len(shown)))
    for level, colour in enumerate(COLOURS[: len(levels.names)] or [ACCENT]):
        band = _band(model, predictor, levels, level)
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(band.x, band.y, color=colour, marker="o" if len(band.x) == 1 else "")
    canvas.tick_dates(axes.xaxis, kind)


def _plot_means(model: OneModel) -> Figure:
    """For a model with no numeric predictor: a strip of points and an interval for each level."""
    levels, y = _find_levels(model, _MOST_STRIPS), _observed(model)
    means, half_width = _evaluate(model, levels.examples, {})
    shown = visible(np.where(levels.of_rows < 0, np.nan, levels.of_rows), y)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(shown))

    names, places = levels.names or ["All rows"], np.arange(len(means))
    note = f"Bars are {LEVEL:.0%} confidence intervals of the fitted values.{levels.note}"
    figure, (axes,) = canvas.panels(model.title, 1, max(2.6, 1 + 0.3 * len(names)), note)
    axes.scatter(y[shown], levels.of_rows[shown] + jitter, color=MAIN, **canvas.dots(len(shown)))
    axes.hlines(places, means - half_width, means + half_width, color=ACCENT, linewidth=3)
    axes.plot(means, places, "|", color="black", markersize=14)
    canvas.list_names(axes, names)
    name_axes(axes, x=model.response.label, y=levels.title)
    return figure


def _plot_surface(model: OneModel) -> Figure:
    """For two numeric predictors: the rows and the fitted surface, in three dimensions."""
    first, second = model.predictors
    points = [model.rows[first], model.rows[second], _observed(model)]
    x, y = np.meshgrid(*(np.linspace(one.min(), one.max(), _MESH_POINTS) for one in points[:2]))
    z, _ = _evaluate(model, np.array([0]), {first: x.ravel(), second: y.ravel()})
    names = [model.resolved(node).label for node in (first, second, model.response)]
    shown = visible(*points)

    figure = canvas.new_figure(model.title, 6.8, 5.6)
    axes: Any = figure.add_subplot(projection="3d")
    axes.plot_surface(x, y, z.reshape(x.shape), color=ACCENT, alpha=0.22, linewidth=0, shade=False)
    axes.scatter(
        *(one[shown] for one in points), color=MAIN, depthshade=False, **canvas.dots(len(shown))
    )
    for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), names, strict=True):
        axis.set_label_text(label(name), fontsize=9)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    axes.view_init(elev=20, azim=-55)
    axes.set_box_aspect(None, zoom=0.95)
    return figure
