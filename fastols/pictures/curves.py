"""The fit plot: one model's rows, with its curves, its surface or its means."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fastols.display import one_model
from fastols.display.canvas import COLOURS, MOST_PANELS
from fastols.display.shapes import Band, Curves, Legend, Points, Surface
from fastols.errors import DataError
from fastols.formula.design import Input, level_label
from fastols.formula.syntax import Node
from fastols.inference.coefficients import errors_of
from fastols.inference.curves import evaluate_at
from fastols.inference.distributions import t_quantile
from fastols.kernels.compiler import Floats, Ints
from fastols.pictures.subject import LEVEL, Subject, on_axis
from fastols.pictures.thinning import visible

_CURVE_POINTS, _MESH_POINTS, _MOST_STRIPS = 80, 25, 40


class _Levels(NamedTuple):
    """The commonest combinations of the factors' levels."""

    of_rows: Ints  # -1 for a rarer one.
    examples: Ints  # A row of each.
    legend: Legend
    note: str


def plot_fit(subject: Subject) -> Figure:
    subject.require_estimates()
    predictors = subject.predictors
    if not predictors:
        return _plot_means(subject)
    dated = any(on_axis(np.empty(0), subject.type_of(x)).dtype != float for x in predictors)
    if len(predictors) == 2 and not subject.factors and not dated:
        return one_model.draw_surface(subject.title, _surface(subject), "")
    levels = _find_levels(subject, len(COLOURS))
    panels = [_curves(subject, x, levels) for x in predictors[:MOST_PANELS]]
    note = f"Bands are {LEVEL:.0%} confidence intervals.{levels.note}"
    if len(predictors) > 1:
        note += (
            " The other predictors stand at their means; a point is its curve plus its residual."
        )
    if len(predictors) > MOST_PANELS:
        note += f" The first {MOST_PANELS} of {len(predictors):,} predictors."
    return one_model.draw_curves(subject.title, panels, levels.legend, note)


def _find_levels(subject: Subject, most: int) -> _Levels:
    rows, factors, levels = subject.rows, subject.factors, subject.fitted.model.design.levels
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
    legend = Legend(", ".join(factor.label for factor in factors), names if factors else [])
    note = f" The {most} commonest of {len(counts):,} levels." * (len(counts) > most)
    return _Levels(place[cells], example[common], legend, note)


def _evaluate(subject: Subject, like: Ints, given: Mapping[Input, Floats]) -> tuple[Floats, Floats]:
    """The model's value and the half-width of its band, with the factors as in the rows ``like``."""
    fitted = subject.fitted
    at = dict(given)
    at.update((factor, subject.rows[factor][like]) for factor in fitted.model.factors)
    try:
        points = evaluate_at(fitted, {name: values[None, :] for name, values in at.items()})
    except DataError as error:
        raise DataError(
            f"The fit cannot be drawn between its rows. {error} "
            "Make a condition such as g == 'a' a factor of its own, outside any arithmetic."
        ) from None
    half_width = errors_of(fitted, points.loadings)[0] * t_quantile(LEVEL, fitted.df_test)
    return np.where(np.isfinite(points.fitted[0]), points.fitted[0], np.nan), half_width


def _observed(subject: Subject) -> Floats:
    return subject.rows["fitted"] + subject.rows["resid"]


def _curves(subject: Subject, predictor: Node, levels: _Levels) -> Curves:
    x, kind, bands = subject.rows[predictor], subject.type_of(predictor), []
    for place, example in enumerate(levels.examples):
        own = x[levels.of_rows == place]
        # The quantiles follow a curve that turns where the rows crowd, as a logarithm does.
        shares = np.linspace(0, 1, _CURVE_POINTS)
        grid = np.union1d(np.linspace(own.min(), own.max(), len(shares)), np.quantile(own, shares))
        y, half_width = _evaluate(subject, np.array([example]), {predictor: grid})
        bands.append(Band(on_axis(grid, kind), y, y - half_width, y + half_width))
    y_name = subject.response.label
    if len(subject.predictors) == 1:
        shown = visible(x, _observed(subject))
        y = _observed(subject)[shown]
    else:
        shown, y_name = visible(x, subject.rows["resid"]), f"{y_name}, adjusted"
        y = _evaluate(subject, shown, {predictor: x[shown]})[0] + subject.rows["resid"][shown]
    points = Points(on_axis(x[shown], kind), y)
    return Curves(subject.resolved(predictor).label, y_name, bands, points, levels.of_rows[shown])


def _plot_means(subject: Subject) -> Figure:
    levels, y = _find_levels(subject, _MOST_STRIPS), _observed(subject)
    means, half_width = _evaluate(subject, levels.examples, {})
    band = Band(np.arange(len(means)), means, means - half_width, means + half_width)
    shown = visible(np.where(levels.of_rows < 0, np.nan, levels.of_rows), y)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(shown))
    points = Points(levels.of_rows[shown] + jitter, y[shown])
    panel = Curves(levels.legend.title, subject.response.label, [band], points)
    note = f"Bars are {LEVEL:.0%} confidence intervals of the fitted values.{levels.note}"
    return one_model.draw_means(subject.title, panel, levels.legend.names or ["All rows"], note)


def _surface(subject: Subject) -> Surface:
    first, second = subject.predictors
    points = [subject.rows[first], subject.rows[second], _observed(subject)]
    x, y = np.meshgrid(*(np.linspace(one.min(), one.max(), _MESH_POINTS) for one in points[:2]))
    z, _ = _evaluate(subject, np.array([0]), {first: x.ravel(), second: y.ravel()})
    names = [subject.resolved(node).label for node in (first, second, subject.response)]
    shown = visible(*points)
    return Surface(names, [one[shown] for one in points], [x, y, z.reshape(x.shape)])
