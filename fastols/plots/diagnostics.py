"""The six diagnostic panels of one model."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fastols.errors import DataError
from fastols.kernels.compiler import Floats, Ints
from fastols.plots import canvas
from fastols.plots.canvas import ACCENT, GREY, GUIDE, MAIN, WHOLE, Request, label, name_axes
from fastols.plots.models import OneModel
from fastols.plots.thinning import MOST_POINTS, histogram, smooth, visible

_NAMED_ROWS = 3
_OF_INFLUENCE = ("leverage", "cooks")
_COOKS_CONTOURS = (0.5, 1.0)
_STANDARDISED = "Standardised residual"
_TREND: dict[str, Any] = {"color": ACCENT, "linewidth": 1.4}
_Names = Mapping[int, str]  # Of the most influential rows, by their place among the usable ones.


def plot_diagnostics(model: OneModel, request: Request = WHOLE, only: str | None = None) -> Figure:
    """Those of the ``PANELS`` that the kind of fit allows, or ``only`` one."""
    spec = model.catalogue.spec
    if only in _OF_INFLUENCE:
        spec.require("cooks_d")
    served = [name for name in PANELS if not (name in _OF_INFLUENCE and spec.refusal("cooks_d"))]
    shown = [only] if only else served
    model.require_estimates()
    if not model.has_residuals:
        raise DataError(
            f"This model has no residuals to diagnose: its status is {model.status}. "
            "Use plot('fit')."
        )
    height = 4.0 if only else 3.1
    figure, all_axes = canvas.panels(model.title, len(shown), height, _note(model), request.ax)
    names = _most_influential(model)
    for name, axes in zip(shown, all_axes, strict=True):
        PANELS[name](axes, model, names)
    return figure


def _note(model: OneModel) -> str:
    note = "The rows with the largest Cook's distance are named."
    if "cooks_d" not in model.rows:
        note = "The largest residuals are named. Standardising takes no account of leverage."
    if undefined := np.isnan(model.standardised).sum():
        note += f" Rows of leverage 1 ({undefined:,}) have no standardised residual."
    if len(model.standardised) > MOST_POINTS:
        note += f" The {len(model.standardised):,} points are thinned where they crowd."
    return note


def _most_influential(model: OneModel) -> _Names:
    sizes = model.rows.get("cooks_d", np.abs(model.standardised))
    worst = np.argsort(-sizes)[:_NAMED_ROWS]
    return {row: model.row_name(row) for row in worst[np.isfinite(sizes[worst])]}


def _normal_scores(values: Floats) -> Floats:
    """The normal quantile of each value's rank, at R's ``ppoints``."""
    count, scores = np.isfinite(values).sum(), np.full(len(values), np.nan)
    offset = 3 / 8 if count <= 10 else 1 / 2
    shares = (np.arange(1, count + 1) - offset) / (count + 1 - 2 * offset)
    scores[np.argsort(values)[:count]] = special.ndtri(shares)
    return scores


def _quartile_line(values: Floats) -> tuple[Floats, Floats]:
    """The line of a Q-Q plot through the first and third quartiles, as R's ``qqline``."""
    first, third = np.quantile(values[np.isfinite(values)], [0.25, 0.75])
    ends = np.array([-7.0, 7.0])
    return ends, (first + third) / 2 + ends * (third - first) / (2 * special.ndtri(0.75))


def _draw_residuals(axes: Axes, model: OneModel, names: _Names) -> None:
    rows, resid = model.rows, model.weighted_residuals
    _scatter(axes, rows["fitted"], resid, names)
    axes.plot(*smooth(rows["fitted"], resid), **_TREND)
    axes.axhline(0, **GUIDE)
    y_name = "Weighted residual" if model.is_weighted else "Residual"
    name_axes(axes, "Residuals against fitted", "Fitted value", y_name)


def _draw_qq(axes: Axes, model: OneModel, names: _Names) -> None:
    standardised = model.standardised
    _scatter(axes, _normal_scores(standardised), standardised, names)
    axes.plot(*_quartile_line(standardised), **_TREND)
    name_axes(axes, "Normal Q-Q", "Normal quantile", _STANDARDISED)


def _draw_scale_location(axes: Axes, model: OneModel, names: _Names) -> None:
    fitted, scale = model.rows["fitted"], np.sqrt(np.abs(model.standardised))
    _scatter(axes, fitted, scale, names)
    axes.plot(*smooth(fitted, scale), **_TREND)
    name_axes(axes, "Scale-location", "Fitted value", "√|standardised residual|")


def _draw_leverage(axes: Axes, model: OneModel, names: _Names) -> None:
    """With contours of Cook's distance, which is r²·h / (Σh·(1 − h))."""
    leverage, standardised = model.rows["leverage"], model.standardised
    axes.update_datalim([(0, 0)])
    _scatter(axes, leverage, standardised, names)
    h = np.linspace(0.01, 1, 100) * leverage[np.isfinite(standardised)].max()
    for distance, sign in product(_COOKS_CONTOURS, (1, -1)):
        r = sign * np.sqrt(distance * leverage.sum() * (1 - h) / h)
        axes.plot(h, r, **GUIDE)
        name = f"Cook's {distance:g}"
        axes.annotate(name, (h[-1], r[-1]), ha="right", va="bottom", fontsize=7, color=GREY)
    name_axes(axes, "Residuals against leverage", "Leverage", _STANDARDISED)


def _draw_cooks(axes: Axes, model: OneModel, names: _Names) -> None:
    row, cooks = model.rows["row"].astype(float), model.rows["cooks_d"]
    shown = _shown(row, cooks, names)
    axes.vlines(row[shown], 0, cooks[shown], color=MAIN, linewidth=0.8)
    _name_rows(axes, row, cooks, names)
    name_axes(axes, "Cook's distance", "Row", "Cook's distance")


def _draw_histogram(axes: Axes, model: OneModel, names: _Names) -> None:
    """With the counts to expect of a standard normal."""
    standardised = model.standardised
    counts, edges = histogram(standardised[np.isfinite(standardised)])
    x, half_bin = np.linspace(max(edges[0], -5), min(edges[-1], 5), 200), (edges[1] - edges[0]) / 2
    shares = special.ndtr(x + half_bin) - special.ndtr(x - half_bin)
    axes.stairs(counts, edges, fill=True, color=MAIN, alpha=0.55)
    axes.plot(x, counts.sum() * shares, color=ACCENT)
    name_axes(axes, "Histogram of residuals", _STANDARDISED, "Rows")


def _shown(x: Floats, y: Floats, names: _Names) -> Ints:
    """The rows that thinning leaves, and the named ones."""
    return np.union1d(visible(x, y), np.array(list(names), np.int64))


def _scatter(axes: Axes, x: Floats, y: Floats, names: _Names) -> None:
    shown = _shown(x, y, names)
    axes.scatter(x[shown], y[shown], color=MAIN, **canvas.dots(len(shown)))
    _name_rows(axes, x, y, names)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())  # Later lines may run out of view.


def _name_rows(axes: Axes, x: Floats, y: Floats, names: _Names) -> None:
    axes.margins(0.08)
    middle = np.mean(axes.get_xlim())
    # The highest name goes above its point and the lowest below, so that near ones stay apart.
    for row, lift in zip(sorted(names, key=lambda row: -y[row]), (5, -3, -11), strict=False):
        side, offset = ("right", -4) if x[row] > middle else ("left", 4)
        name, point = label(names[row], 20), (x[row], y[row])
        axes.plot(*point, "o", color=ACCENT, markersize=3.5)
        axes.annotate(name, point, (offset, lift), textcoords="offset points", ha=side, fontsize=8)


# The first five are like those of R's ``plot.lm``.
PANELS = {
    "residuals": _draw_residuals,
    "qq": _draw_qq,
    "scale_location": _draw_scale_location,
    "leverage": _draw_leverage,
    "cooks": _draw_cooks,
    "histogram": _draw_histogram,
}
