"""Choose the plot that ``Fit.plot`` is asked for."""

import numpy as np
from matplotlib.figure import Figure

from fastols.errors import DataError, check_choice
from fastols.estimators.penalised import Penalised
from fastols.plots.coef import plot_coef, plot_coef_across
from fastols.plots.diagnostics import plot_diagnostics
from fastols.plots.fit import plot_fit
from fastols.plots.models import ManyModels, OneModel
from fastols.plots.path import plot_path
from fastols.plots.vif import plot_vif
from fastols.results.catalogue import Catalogue

_OF_ONE_MODEL = {
    "diagnostics": plot_diagnostics,
    "fit": plot_fit,
    "vif": plot_vif,
    "coef": plot_coef,
    "path": plot_path,
}


def plot(catalogue: Catalogue, kind: str | None) -> Figure:
    """The plot of this kind: by default one model's diagnostics, or many models' coefficients."""
    check_choice("kind", kind, (None, *_OF_ONE_MODEL))
    count = len(catalogue)
    if not count:
        raise DataError("This Fit has no models to plot.")
    usual = "path" if isinstance(catalogue.spec.estimator, Penalised) else "diagnostics"
    kind = kind or (usual if count == 1 else "coef")
    catalogue.spec.require(kind)
    if kind != "coef" and count > 1:
        raise DataError(
            f"plot({kind!r}) draws one model, and this Fit has {count:,}. "
            "Choose one with filter(), or use plot('coef')."
        )
    with np.errstate(all="ignore"):
        if count > 1:
            return plot_coef_across(ManyModels(catalogue))
        return _OF_ONE_MODEL[kind](OneModel(catalogue))
