"""The variance inflation factor of each term of one model."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError, shorten, suggest
from fastols.kernels.compiler import Floats
from fastols.plots import canvas
from fastols.plots.canvas import ACCENT, GUIDE, MAIN, WHOLE, Request, list_names, name_axes
from fastols.plots.models import OneModel, numbers
from fastols.results import model_tables

_MOST_BARS = 40


def plot_vif(model: OneModel, request: Request = WHOLE) -> Figure:
    """A bar for each term, as in ``vif``."""
    model.require_estimates()
    table = model.table(model_tables.vif)
    names = table.column("term").to_pylist()
    if not names:
        raise DataError("This model has no predictors, and so no variance inflation to plot.")
    for name in request.terms or ():
        if name not in names:
            raise DataError(f"There is no term {shorten(name)}. {suggest(str(name), names)}")
    table = table.take(list(map(names.index, request.terms or names)))
    wide = (numbers(table, "df") > 1).any()
    note = "A term of several columns has its generalised VIF. " * bool(wide)
    return plot_bars(model.title, request.terms or names, numbers(table, "vif"), note, request.ax)


def plot_bars(
    title: str, terms: Sequence[str], vif: Floats, note: str = "", ax: Axes | None = None
) -> Figure:
    """Some terms' factors, with a line where ``diagnose`` starts to flag them."""
    shown = np.sort(np.argsort(-np.nan_to_num(vif, nan=np.inf))[:_MOST_BARS])
    note += f"The largest {_MOST_BARS} of {len(vif):,} terms." * (len(vif) > _MOST_BARS)
    names = [terms[place] for place in shown]
    figure, (axes,) = canvas.panels(title, 1, 1.4 + 0.3 * len(names), note, ax)
    _draw_bars(axes, vif[shown], model_tables.FLAGGED_ABOVE["max_vif"])
    list_names(axes, names)
    name_axes(axes, x="Variance inflation factor")
    return figure


def _draw_bars(axes: Axes, vif: Floats, limit: float) -> None:
    lengths = np.nan_to_num(vif)
    bars = axes.barh(range(len(vif)), lengths, 0.6, color=np.where(vif > limit, ACCENT, MAIN))
    texts = ["undefined" if np.isnan(value) else f"{value:.3g}" for value in vif]
    axes.bar_label(bars, texts, padding=3, fontsize=8)
    axes.axvline(limit, **GUIDE)
    if lengths.max() > 20 * limit:  # Else the line would merge with the axis.
        axes.set_xscale("symlog", linthresh=limit)
    axes.margins(x=0.12)
