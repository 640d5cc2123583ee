"""One penalised model along its path: the slopes, and the cross-validated error."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.kernels.compiler import Floats
from fastols.plots import canvas
from fastols.plots.canvas import COLOURS, GUIDE, MAIN, WHOLE, Request, name_axes
from fastols.plots.models import OneModel, numbers
from fastols.results import model_tables, paths


def plot_path(model: OneModel, request: Request = WHOLE) -> Figure:
    """The slopes against the penalty, beside the cross-validated error if there is one, and room."""
    estimator, fitted = paths.penalised_estimator(model.catalogue), model.fitted
    model.require_estimates()
    (penalty,), found = paths.solve_path(fitted, estimator, estimates=True)
    if not penalty[0] > 0:
        raise DataError("This model has no path to plot: no penalty changes its coefficients.")
    first = int(model.formula.intercept)
    columns = fitted.model.positions[first:-1]
    spreads = np.hypot.reduce(fitted.states.r[0][:, columns]) / np.sqrt(fitted.states.weight[0])
    slopes, names = found.estimate[0, :, first:] * spreads, fitted.model.names[first:]
    validated = bool(fitted.extras) and request.ax is None
    note = "The dashed line is at the fit's penalty."
    note += " The band is one standard error wide on each side." * validated
    figure, panels = canvas.panels(model.title, 1 + validated, 3.2, note, request.ax)
    largest = np.sort(np.argsort(-np.abs(slopes[-1]), kind="stable")[: len(COLOURS)])
    _draw_slopes(panels[0], penalty, slopes, largest)
    canvas.add_legend(request.ax or figure, "Slope", [names[k] for k in largest])
    if validated:
        mse = fitted.extras["cv_rmse"][0] ** 2
        _draw_errors(panels[1], penalty, mse, fitted.extras["cv_mse_std_error"][0])
    for axes in panels:
        axes.set_xscale("log")
        axes.axvline(numbers(model.table(model_tables.glance), "penalty")[0], **GUIDE)
    return figure


def _draw_slopes(axes: Axes, penalty: Floats, slopes: Floats, coloured: np.ndarray) -> None:
    axes.plot(penalty, np.delete(slopes, coloured, axis=1), color="#cccccc", linewidth=0.8)
    for colour, k in zip(COLOURS, coloured, strict=False):
        axes.plot(penalty, slopes[:, k], color=colour, linewidth=1.4)
    name_axes(axes, x="Penalty", y="Slope × its column's SD")


def _draw_errors(axes: Axes, penalty: Floats, mse: Floats, error: Floats) -> None:
    low, high = np.sqrt(np.maximum(mse - error, 0)), np.sqrt(mse + error)
    axes.fill_between(penalty, low, high, color=MAIN, alpha=0.2, linewidth=0)
    axes.plot(penalty, np.sqrt(mse), color=MAIN)
    name_axes(axes, x="Penalty", y="Cross-validated RMSE")
