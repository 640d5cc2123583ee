"""The coefficients: each with its interval or, across very many models, their distribution."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.kernels.compiler import Floats
from fastols.plots import canvas
from fastols.plots.canvas import ACCENT, GUIDE, MAIN, MOST_PANELS, first_of, label, name_axes
from fastols.plots.models import INTERVAL_COLUMNS, INTERVALS_NOTE, ManyModels, OneModel, numbers
from fastols.plots.thinning import box, histogram

_MOST_LISTED = 40
_FAR_OUT = 3.0  # In interquartile ranges.
_NO_ESTIMATES = "No model has estimates to plot. The status column of glance() says why."


def plot_coef(model: OneModel) -> Figure:
    """One model's estimates, with their intervals."""
    tidy = model.tidy
    if not np.isfinite(numbers(tidy, "estimate")).any():
        raise DataError(_NO_ESTIMATES)
    if model.formula.intercept and tidy.num_rows > 1:
        tidy = tidy.slice(1)  # On the one axis, the intercept would dwarf the rest.
    shown, note = tidy.slice(0, _MOST_LISTED), first_of(_MOST_LISTED, tidy.num_rows, "coefficients")
    panel = [numbers(shown, name) for name in INTERVAL_COLUMNS]
    return _plot_intervals(model.title, {"": panel}, shown["term"].to_pylist(), note)


def plot_coef_across(models: ManyModels) -> Figure:
    """A panel for each coefficient, with its estimates across the models."""
    terms = list(models.terms)
    if not terms:
        raise DataError(_NO_ESTIMATES)
    shown, note = terms[:MOST_PANELS], first_of(MOST_PANELS, len(terms), "coefficients")
    if len(models) > _MOST_LISTED:
        return plot_distributions(models, {term: models.by_model(term) for term in shown}, note)
    panels = {term: [models.by_model(term, name) for name in INTERVAL_COLUMNS] for term in shown}
    return _plot_intervals(models.title, panels, list(map(models.name, range(len(models)))), note)


def _plot_intervals(
    title: str, panels: Mapping[str, Sequence[Floats]], names: Sequence[str], note: str
) -> Figure:
    """Each panel has an estimate, a lower limit and an upper limit for each name."""
    height, places = 1.2 + 0.2 * len(names), np.arange(len(names))
    figure, all_axes = canvas.panels(title, len(panels), height, INTERVALS_NOTE + note)
    _, columns = canvas.grid_shape(len(panels))
    for place, (term, (estimate, low, high)) in enumerate(panels.items()):
        axes = all_axes[place]
        axes.hlines(places, low, high, color=MAIN)
        axes.plot(estimate, places, "o", color=MAIN, markersize=4)
        axes.axvline(0, **GUIDE)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
        canvas.list_names(axes, names)
        axes.tick_params(labelleft=place % columns == 0)
        name_axes(axes, term)
        if np.isnan(estimate).all():
            canvas.say_empty(axes)
    return figure


def plot_distributions(
    models: ManyModels, statistics: Mapping[str, Floats], note: str = ""
) -> Figure:
    """For each statistic, a histogram of its bulk over a strip that reaches its farthest outlier."""
    about = (
        f"Across {len(models):,} models. A histogram has the bulk and its median; "
        "the strip below it has the whole range."
    )
    rows, columns = canvas.grid_shape(len(statistics))
    width, height = canvas.grid_width(columns), 0.6 + 3.0 * rows
    figure = canvas.new_figure(models.title, width, height, about + note)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    for place, (title, values) in enumerate(statistics.items()):
        row, column = divmod(place, columns)
        bulk, whole = (canvas.styled(figure.add_subplot(grid[2 * row + k, column])) for k in (0, 1))
        _draw_distribution(bulk, whole, models, values)
        name_axes(bulk, title, y="Models")
    return figure


def _draw_distribution(bulk: Axes, whole: Axes, models: ManyModels, values: Floats) -> None:
    known = values[np.isfinite(values)]
    low, high, tukey = known.min(), known.max(), box(known, _FAR_OUT)
    inside = known[(known >= tukey["whislo"]) & (known <= tukey["whishi"])]
    lowest, highest = (models.name(int(find(values))) for find in (np.nanargmin, np.nanargmax))

    bulk.stairs(*histogram(inside), fill=True, color=MAIN, alpha=0.55)
    bulk.axvline(tukey["med"], color=ACCENT)
    whole.hlines([0, 0], [low, tukey["q1"]], [high, tukey["q3"]], color=MAIN, linewidth=[0.6, 6])
    whole.plot(tukey["fliers"], np.zeros(len(tukey["fliers"])), "|", color=MAIN)
    whole.plot([low, tukey["med"], high], [0, 0, 0], "o", color=ACCENT, markersize=3.5)
    whole.text(low, 0.45, label(lowest, 22), ha="left", fontsize=8)
    whole.text(high, 0.45, label(highest, 22), ha="right", fontsize=8)
    whole.set(yticks=[], ylim=(-0.6, 1.2))
    whole.spines["left"].set_visible(False)
