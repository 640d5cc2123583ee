"""Two pictures for the report of many models: a scan's p-values, and what pooling moved."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from fastols.plots import canvas
from fastols.plots.canvas import GUIDE, MAIN, name_axes
from fastols.plots.models import ManyModels
from fastols.plots.thinning import visible

_P_EDGES = np.linspace(0, 1, 21)


def plot_p_values(models: ManyModels, terms: Sequence[str]) -> Figure:
    """A histogram of each coefficient's p-values."""
    note = "If no model had an effect, the bars would be level with the dashed line."
    figure, all_axes = canvas.panels(models.title, len(terms), 2.8, note)
    for axes, term in zip(all_axes, terms, strict=True):
        p = models.by_model(term, "p_value")
        counts, _ = np.histogram(p[np.isfinite(p)], _P_EDGES)
        axes.stairs(counts, _P_EDGES, fill=True, color=MAIN, alpha=0.55)
        axes.axhline(counts.mean(), **GUIDE)
        name_axes(axes, term, "p-value", "Models")
    return figure


def plot_pooled(models: ManyModels, terms: Sequence[str]) -> Figure:
    """Each coefficient's pooled estimates against the raw ones."""
    note = "A point for each model that has both. Pooling left those on the dashed line alone."
    figure, all_axes = canvas.panels(models.title, len(terms), 3.2, note)
    for axes, term in zip(all_axes, terms, strict=True):
        raw, pooled = models.by_model(term, "raw_estimate"), models.by_model(term)
        shown = visible(raw, pooled)
        axes.scatter(raw[shown], pooled[shown], color=MAIN, **canvas.dots(len(shown)))
        axes.axline((np.nanmedian(pooled),) * 2, slope=1, **GUIDE)
        name_axes(axes, term, "Raw estimate", "Pooled estimate")
    return figure
