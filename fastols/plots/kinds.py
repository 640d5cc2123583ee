"""Choose the plot that ``Fit.plot`` is asked for."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError, check_choice
from fastols.estimators.penalised import Penalised
from fastols.plots.canvas import Request
from fastols.plots.coef import plot_coef, plot_coef_across
from fastols.plots.diagnostics import PANELS, plot_diagnostics
from fastols.plots.fit import plot_fit, plot_fits
from fastols.plots.models import ManyModels, OneModel
from fastols.plots.path import plot_path
from fastols.plots.vif import plot_vif
from fastols.results.catalogue import Catalogue

_OF_ONE_MODEL: dict[str, Callable[[OneModel, Request], Figure]] = {
    "diagnostics": plot_diagnostics,
    "fit": plot_fit,
    "vif": plot_vif,
    "coef": plot_coef,
    "path": plot_path,
    **{name: partial(plot_diagnostics, only=name) for name in PANELS},
}
_OF_MANY = {"coef": plot_coef_across, "fit": plot_fits}
_WITH_TERMS = ("coef", "fit", "vif")


def plot(catalogue: Catalogue, kind: str | None, request: Request) -> Figure:
    """The plot of this kind: by default one model's diagnostics, or many models' coefficients."""
    check_choice("kind", kind, (None, *_OF_ONE_MODEL))
    count = len(catalogue)
    if not count:
        raise DataError("This Fit has no models to plot.")
    usual = "path" if isinstance(catalogue.spec.estimator, Penalised) else "diagnostics"
    kind = kind or (usual if count == 1 and request.terms is None else "coef")
    catalogue.spec.require(kind)
    _check(request, kind)
    if kind not in _OF_MANY and count > 1:
        raise DataError(
            f"plot({kind!r}) draws one model, and this Fit has {count:,}. "
            "Choose one with filter(), or use plot('coef')."
        )
    with np.errstate(all="ignore"):
        if count > 1:
            return _OF_MANY[kind](ManyModels(catalogue), request)
        return _OF_ONE_MODEL[kind](OneModel(catalogue), request)


def _check(request: Request, kind: str) -> None:
    if request.terms is not None and kind not in _WITH_TERMS:
        raise DataError(f"terms= is for the plots 'coef', 'fit' and 'vif', and not for {kind!r}.")
    if request.terms is not None and not request.terms:
        raise DataError("Name at least one term, or leave out terms= for all of them.")
    if not isinstance(request.ax, Axes | None):
        raise DataError(f"ax= takes one Matplotlib Axes, not a {type(request.ax).__name__}.")
