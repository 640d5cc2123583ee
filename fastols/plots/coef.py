"""The coefficients: each with its interval or, across very many models, their distribution."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.kernels.compiler import Floats
from fastols.plots import canvas
from fastols.plots.canvas import (
    ACCENT,
    GUIDE,
    MAIN,
    MOST_PANELS,
    WHOLE,
    Request,
    first_of,
    label,
    name_axes,
)
from fastols.plots.models import (
    INTERVAL_COLUMNS,
    INTERVALS_NOTE,
    NO_ESTIMATES,
    ManyModels,
    Models,
    OneModel,
    numbers,
)
from fastols.plots.thinning import box, histogram

_MOST_LISTED = 40
_FAR_OUT = 3.0  # In interquartile ranges.
_WIDEST_RATIO = 20.0  # Of the coefficients that share a scale.


def plot_coef(model: OneModel, request: Request = WHOLE) -> Figure:
    """One model's estimates, with their intervals and their values in figures."""
    tidy, picked = model.tidy, model.pick(request.terms)
    names = tidy["term"].to_pylist()
    # The intercept is seldom of interest, and is drawn only if it is asked for or alone.
    picked = picked or names[int(model.formula.intercept) :] or names
    rows = [names.index(name) for name in picked if name in names]
    values = np.array([numbers(tidy, name)[rows[:_MOST_LISTED]] for name in INTERVAL_COLUMNS])
    if not np.isfinite(numbers(tidy, "estimate")).any() or not rows:
        raise DataError(NO_ESTIMATES)
    note = _note(model) + first_of(_MOST_LISTED, len(rows), "coefficients")
    height = 1.2 + 0.25 * values.shape[1]
    figure, (axes,) = canvas.panels(model.title, 1, height, note, request.ax)
    _draw_to_scale(axes, values, [names[row] for row in rows[:_MOST_LISTED]])
    figures = axes.secondary_yaxis("right")
    figures.set_ticks(range(values.shape[1]), [_in_figures(*one) for one in values.T], fontsize=8)
    figures.tick_params(length=0)
    figures.spines["right"].set_visible(False)
    return figure


def _draw_to_scale(axes: Axes, values: Floats, names: Sequence[str]) -> None:
    """On one scale if that can show them all, and else in a way that shows each."""
    reach = np.fmax.reduce(np.abs(values))
    sizes = reach[reach > 0]
    if len(sizes) and sizes.max() > _WIDEST_RATIO * sizes.min():
        if np.isfinite(values[1]).any():
            values = values / np.where(reach > 0, reach, 1.0)
            axes.set_xticks([0])
            name_axes(axes, x="Each coefficient on its own scale")
        else:  # With no interval, a scale of its own would leave only the sign.
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(sizes.min())))
            axes.locator_params("x", numticks=6)
    _draw_intervals(axes, values, names)


def _in_figures(estimate: float, low: float, high: float) -> str:
    interval = f"  ({low:.4g} to {high:.4g})" * bool(np.isfinite(low))
    return "not estimated" if np.isnan(estimate) else f"{estimate:.4g}{interval}"


def _note(models: Models) -> str:
    return "Estimates." if models.catalogue.spec.refusal("confidence") else INTERVALS_NOTE


def plot_coef_across(models: ManyModels, request: Request = WHOLE) -> Figure:
    """A panel for each coefficient, with its estimates across the models."""
    terms = [term for term in models.pick(request.terms) or models.terms if term in models.terms]
    if not terms:
        raise DataError(NO_ESTIMATES)
    shown, note = terms[:MOST_PANELS], first_of(MOST_PANELS, len(terms), "coefficients")
    if len(models) > _MOST_LISTED:
        estimates = {term: models.by_model(term) for term in shown}
        return plot_distributions(models, estimates, note, request.ax)
    names, (_, columns) = list(map(models.name, range(len(models)))), canvas.grid_shape(len(shown))
    pooled = "raw_estimate" in models.tidy.column_names
    note = _note(models) + " Rings are the raw estimates, before pooling." * pooled + note
    height = 1.2 + 0.2 * len(names)
    figure, all_axes = canvas.panels(models.title, len(shown), height, note, request.ax)
    for place, (axes, term) in enumerate(zip(all_axes, shown, strict=True)):
        values = np.array([models.by_model(term, name) for name in INTERVAL_COLUMNS])
        _draw_intervals(axes, values, names)
        if pooled:
            raw = models.by_model(term, "raw_estimate")
            axes.plot(raw, range(len(raw)), "o", color=ACCENT, markersize=5, fillstyle="none")
        axes.tick_params(labelleft=place % columns == 0)
        name_axes(axes, term)
    return figure


def _draw_intervals(axes: Axes, values: Floats, names: Sequence[str]) -> None:
    """``values`` has the estimate, the lower limit and the upper limit of each name."""
    (estimate, low, high), places = values, np.arange(len(names))
    axes.hlines(places, low, high, color=MAIN)
    axes.plot(estimate, places, "o", color=MAIN, markersize=4)
    axes.axvline(0, **GUIDE)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    canvas.list_names(axes, names)
    if np.isnan(estimate).all():
        canvas.say_empty(axes)


def plot_distributions(
    models: ManyModels, statistics: Mapping[str, Floats], note: str = "", ax: Axes | None = None
) -> Figure:
    """For each statistic, a histogram of its bulk over a strip that reaches its farthest outlier.

    In the caller's ``ax`` there is room for the histogram alone.
    """
    if ax is not None:
        figure, _ = canvas.panels(models.title, len(statistics), 0, ax=ax)
        ((title, values),) = statistics.items()
        _draw_bulk(ax, title, values)
        return figure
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
        _draw_bulk(bulk, title, values)
        _draw_range(whole, models, values)
    return figure


def _draw_bulk(axes: Axes, title: str, values: Floats) -> None:
    tukey = box(values[np.isfinite(values)], _FAR_OUT)
    inside = values[(values >= tukey["whislo"]) & (values <= tukey["whishi"])]
    axes.stairs(*histogram(inside), fill=True, color=MAIN, alpha=0.55)
    axes.axvline(tukey["med"], color=ACCENT)
    name_axes(axes, title, y="Models")


def _draw_range(whole: Axes, models: ManyModels, values: Floats) -> None:
    known = values[np.isfinite(values)]
    low, high, tukey = known.min(), known.max(), box(known, _FAR_OUT)
    lowest, highest = (models.name(int(find(values))) for find in (np.nanargmin, np.nanargmax))
    whole.hlines([0, 0], [low, tukey["q1"]], [high, tukey["q3"]], color=MAIN, linewidth=[0.6, 6])
    whole.plot(tukey["fliers"], np.zeros(len(tukey["fliers"])), "|", color=MAIN)
    whole.plot([low, tukey["med"], high], [0, 0, 0], "o", color=ACCENT, markersize=3.5)
    whole.text(low, 0.45, label(lowest, 22), ha="left", fontsize=8)
    whole.text(high, 0.45, label(highest, 22), ha="right", fontsize=8)
    whole.set(yticks=[], ylim=(-0.6, 1.2))
    whole.spines["left"].set_visible(False)
