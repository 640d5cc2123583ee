"""Pictures of estimates across models: listed, as distributions, or along time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.display import canvas
from fastols.display.canvas import ACCENT, COLOURS, GUIDE, MAIN, label, name_axes
from fastols.display.one_model import list_names
from fastols.display.shapes import Curves, Intervals, Legend, Spread


def draw_intervals(
    title: str, found: Sequence[Intervals], names: Sequence[str], note: str
) -> Figure:
    figure, all_axes = canvas.panels(title, len(found), 1.2 + 0.2 * len(names), note)
    _, columns = canvas.grid_shape(len(found))
    for place, (axes, (term, band)) in enumerate(zip(all_axes, found, strict=True)):
        axes.hlines(band.x, band.low, band.high, color=MAIN)
        axes.plot(band.y, band.x, "o", color=MAIN, markersize=4)
        axes.axvline(0, **GUIDE)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
        list_names(axes, names)
        axes.tick_params(labelleft=place % columns == 0)
        name_axes(axes, term)
        if np.isnan(band.y).all():
            canvas.say_empty(axes)
    return figure


def draw_spreads(title: str, found: Sequence[Spread], note: str) -> Figure:
    """A histogram of the bulk, over a strip that is wide enough for the farthest outlier."""
    rows, columns = canvas.grid_shape(len(found))
    figure = canvas.new_figure(title, canvas.grid_width(columns), 0.6 + 3.0 * rows, note)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    for place, spread in enumerate(found):
        row, column = divmod(place, columns)
        bulk, whole = (canvas.styled(figure.add_subplot(grid[2 * row + k, column])) for k in (0, 1))
        bulk.stairs(*spread.bulk, fill=True, color=MAIN, alpha=0.55)
        bulk.axvline(spread.quartiles[2], color=ACCENT)
        name_axes(bulk, spread.title, y="Models")
        _draw_range(whole, spread)
    return figure


def _draw_range(axes: Axes, spread: Spread) -> None:
    low, first, median, third, high = spread.quartiles
    axes.hlines([0, 0], [low, first], [high, third], color=MAIN, linewidth=[0.6, 6])
    axes.plot(spread.outliers, np.zeros(len(spread.outliers)), "|", color=MAIN)
    axes.plot([low, median, high], [0, 0, 0], "o", color=ACCENT, markersize=3.5)
    for name, at, side in zip(spread.extremes, (low, high), ("left", "right"), strict=True):
        axes.text(at, 0.45, label(name, 22), ha=side, fontsize=8)
    axes.set(yticks=[], ylim=(-0.6, 1.2))
    axes.spines["left"].set_visible(False)


def draw_paths(title: str, found: Sequence[Curves], legend: Legend, note: str) -> Figure:
    figure = canvas.new_figure(title, 8.5, 0.9 + 1.9 * len(found), note)
    grid = figure.subplots(len(found), sharex=True, squeeze=False)
    all_axes = list(map(canvas.styled, grid[:, 0]))
    for axes, panel in zip(all_axes, found, strict=True):
        for band, colour in zip(panel.bands, COLOURS if legend.names else [MAIN] * 2, strict=False):
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
            marker = "." if len(band.x) < 60 else ""
            axes.plot(band.x, band.y, color=colour, linewidth=1.1, marker=marker)
        name_axes(axes, panel.y_name, panel.x_name if panel is found[-1] else "")
        if all(np.isnan(band.y).all() for band in panel.bands):
            canvas.say_empty(axes)
    canvas.shorten_dates(all_axes[-1].xaxis, found[-1].bands[0].x)
    if legend.names:
        canvas.add_legend(figure, *legend)
    return figure
