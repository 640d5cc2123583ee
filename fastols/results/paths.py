"""The path of a penalised fit: its models under a falling penalty, solved again from their states."""

import numpy as np

from fastols.errors import DataError
from fastols.estimators.box import OPTIMAL, solve_in_box
from fastols.estimators.fitted import Fitted
from fastols.estimators.penalised import PATH_LENGTH, Penalised
from fastols.io.tables import Whole
from fastols.kernels.compiler import Floats
from fastols.kernels.penalties import NONZERO, VIOLATION, Paths
from fastols.results.catalogue import Catalogue, Entries


def penalised_estimator(catalogue: Catalogue) -> Penalised:
    """The estimator of a fit, which must be a penalised one."""
    if not isinstance(estimator := catalogue.spec.estimator, Penalised):
        raise DataError("Only a penalised fit has a path. Use lasso() or ridge().")
    return estimator


def solve_path(fitted: Fitted, estimator: Penalised, estimates: bool) -> tuple[Floats, Paths]:
    """Each model's penalties, and its fits under them; with NaN for those that it lacks."""
    penalty = estimator.path(fitted.model, fitted.states, fitted.threads)
    penalty[~fitted.has_estimates] = np.nan
    objective = estimator.objective(fitted.model)
    found = solve_in_box(fitted.states, objective, penalty, fitted.threads, estimates)
    lacking = np.isnan(penalty) | ~(found.summary[:, :, VIOLATION] <= OPTIMAL)
    found.summary[lacking] = found.estimate[lacking] = np.nan
    return penalty, found


def path(fitted: Fitted, estimator: Penalised) -> Entries:
    """A row for each penalty. The errors are null unless the fit was cross-validated."""
    penalty, found = solve_path(fitted, estimator, estimates=False)
    null = np.full(penalty.shape, np.nan)
    errors = {name: fitted.extras.get(name, null) for name in ("cv_rmse", "cv_mse_std_error")}
    n_nonzero = Whole(found.summary[:, :, NONZERO].ravel())
    return Entries({"penalty": penalty, "n_nonzero": n_nonzero, **errors}, PATH_LENGTH)
