"""Pictures of one model: its diagnostics, its fit and its variance inflation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.display import canvas
from fastols.display.canvas import ACCENT, COLOURS, GUIDE, MAIN, label, name_axes
from fastols.display.shapes import Curves, Diagnostics, Legend, Scatter, Surface

_STANDARDISED = "Standardised residual"


def draw_diagnostics(title: str, found: Diagnostics, note: str) -> Figure:
    figure, (residuals, quantiles, scale, leverage, cooks, histogram) = canvas.panels(
        title, 6, 3.1, note
    )
    residual = "Weighted residual" if found.weighted else "Residual"
    name_axes(residuals, "Residuals against fitted", "Fitted value", residual)
    name_axes(quantiles, "Normal Q-Q", "Normal quantile", _STANDARDISED)
    name_axes(scale, "Scale-location", "Fitted value", "√|standardised residual|")
    name_axes(leverage, "Residuals against leverage", "Leverage", _STANDARDISED)
    name_axes(cooks, "Cook's distance", "Row", "Cook's distance")
    name_axes(histogram, "Histogram of residuals", _STANDARDISED, "Rows")

    _scatter(residuals, found.residuals)
    residuals.axhline(0, **GUIDE)
    _scatter(quantiles, found.quantiles)
    _scatter(scale, found.scale)
    leverage.update_datalim([(0, 0)])
    _scatter(leverage, found.leverage)
    cooks.vlines(found.cooks.points.x, 0, found.cooks.points.y, color=MAIN, linewidth=0.8)
    _name_rows(cooks, found.cooks)
    histogram.stairs(*found.histogram, fill=True, color=MAIN, alpha=0.55)
    histogram.plot(*found.normal, color=ACCENT)
    return figure


def _scatter(axes: Axes, panel: Scatter) -> None:
    axes.scatter(*panel.points, color=MAIN, **canvas.dots(len(panel.points.x)))
    _name_rows(axes, panel)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # Guides may run out of view.
    for name, line in panel.guides:
        axes.plot(*line, **(GUIDE if name else {"color": ACCENT, "linewidth": 1.4}))
        if name:
            end = (line.x[-1], line.y[-1])
            axes.annotate(name, end, ha="right", va="bottom", fontsize=7, color=canvas.GREY)


def _name_rows(axes: Axes, panel: Scatter) -> None:
    axes.margins(0.08)
    middle = np.mean(axes.get_xlim())
    # The highest name goes above its point and the lowest below, so that near ones stay apart.
    from_top = sorted(panel.named, key=lambda named: -named[2])
    for (name, x, y), lift in zip(from_top, (5, -3, -11), strict=False):
        side, offset = ("right", -4) if x > middle else ("left", 4)
        axes.plot(x, y, "o", color=ACCENT, markersize=3.5)
        axes.annotate(
            label(name, 20), (x, y), (offset, lift), textcoords="offset points", ha=side, fontsize=8
        )


def draw_curves(title: str, found: Sequence[Curves], legend: Legend, note: str) -> Figure:
    figure, all_axes = canvas.panels(title, len(found), 4.0 if len(found) == 1 else 3.1, note)
    for axes, panel in zip(all_axes, found, strict=True):
        name_axes(axes, x=panel.x_name, y=panel.y_name)
        if panel.points is not None and panel.levels is not None:
            colours = canvas.colours_of(panel.levels)
            axes.scatter(*panel.points, c=colours, **canvas.dots(len(colours)))
        for band, colour in zip(panel.bands, COLOURS if legend.names else [ACCENT], strict=False):
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(band.x, band.y, color=colour, marker="o" if len(band.x) == 1 else "")
        canvas.shorten_dates(axes.xaxis, panel.bands[0].x)
    if legend.names:
        canvas.add_legend(figure, *legend)
    return figure


def draw_means(title: str, panel: Curves, names: Sequence[str], note: str) -> Figure:
    """For a model with no numeric predictor: a strip of points and an interval for each level."""
    figure, (axes,) = canvas.panels(title, 1, max(2.6, 1 + 0.3 * len(names)), note)
    (band,) = panel.bands
    if panel.points is not None:
        axes.scatter(panel.points.y, panel.points.x, color=MAIN, **canvas.dots(len(panel.points.x)))
    axes.hlines(band.x, band.low, band.high, color=ACCENT, linewidth=3)
    axes.plot(band.y, band.x, "|", color="black", markersize=14)
    list_names(axes, names)
    name_axes(axes, x=panel.y_name, y=panel.x_name)
    return figure


def list_names(axes: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1, … from the top down."""
    axes.set_yticks(range(len(names)), [label(name, 36) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def draw_surface(title: str, surface: Surface, note: str) -> Figure:
    figure = canvas.new_figure(title, 6.8, 5.6, note)
    axes: Any = figure.add_subplot(projection="3d")
    axes.plot_surface(*surface.mesh, color=ACCENT, alpha=0.22, linewidth=0, shade=False)
    axes.scatter(
        *surface.points, color=MAIN, depthshade=False, **canvas.dots(len(surface.points[0]))
    )
    for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), surface.names, strict=True):
        axis.set_label_text(label(name), fontsize=9)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    axes.view_init(elev=20, azim=-55)
    axes.set_box_aspect(None, zoom=0.95)
    return figure


def draw_vif(title: str, names: Sequence[str], vif: np.ndarray, limit: float, note: str) -> Figure:
    figure, (axes,) = canvas.panels(title, 1, 1.4 + 0.3 * len(names), note)
    lengths = np.nan_to_num(vif)
    bars = axes.barh(range(len(names)), lengths, 0.6, color=np.where(vif > limit, ACCENT, MAIN))
    texts = ["undefined" if np.isnan(value) else f"{value:.3g}" for value in vif]
    axes.bar_label(bars, texts, padding=3, fontsize=8)
    axes.axvline(limit, **GUIDE)
    if lengths.max() > 20 * limit:  # Else the line would merge with the axis.
        axes.set_xscale("symlog", linthresh=limit)
    axes.margins(x=0.12)
    list_names(axes, names)
    name_axes(axes, x="Variance inflation factor")
    return figure
