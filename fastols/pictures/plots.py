"""Choose the picture that ``Fit.plot`` is asked for."""

import numpy as np
from matplotlib.figure import Figure

from fastols.errors import DataError, check_choice
from fastols.pictures.curves import plot_fit
from fastols.pictures.diagnostics import plot_diagnostics, plot_vif
from fastols.pictures.estimates import Estimates, plot_estimates
from fastols.pictures.subject import Subject
from fastols.results.catalogue import Catalogue

_OF_ONE_MODEL = {"diagnostics": plot_diagnostics, "fit": plot_fit, "vif": plot_vif}


def plot(catalogue: Catalogue, kind: str | None) -> Figure:
    check_choice("kind", kind, (None, *_OF_ONE_MODEL, "coef"))
    count = len(catalogue)
    if not count:
        raise DataError("This Fit has no models to plot.")
    kind = kind or ("diagnostics" if count == 1 else "coef")
    if kind != "coef" and count > 1:
        raise DataError(
            f"plot({kind!r}) draws one model, and this Fit has {count:,}. "
            "Choose one with filter(), or use plot('coef')."
        )
    with np.errstate(all="ignore"):
        if kind == "coef":
            return plot_estimates(Estimates(catalogue))
        return _OF_ONE_MODEL[kind](Subject(catalogue))
