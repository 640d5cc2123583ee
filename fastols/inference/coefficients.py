"""Each coefficient's error, test and interval."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.inference.distributions import f_tail, t_quantile
from fastols.kernels.compiler import Floats

Statistic = Literal["estimate", "std_error", "t_value", "p_value", "conf_low", "conf_high"]
STATISTICS = get_args(Statistic)
_NOISE = 1e-14  # A robust variance this far below the classical one is zero, but for rounding.


def errors_of(fitted: Fitted, loadings: Floats) -> Floats:
    """The standard errors of combinations of the effects: (models, q, p) gives (models, q)."""
    peak = np.abs(loadings).max(axis=2, initial=0.0)
    scaled = loadings / np.where(peak > 0, peak, 1.0)[:, :, None]  # Squares stay in range.
    variance = classical = np.einsum("mqp,mqp->mq", scaled, scaled)
    if fitted.meat is not None:
        variance = np.einsum("mqp,mqp->mq", scaled @ fitted.meat, scaled)
        variance = unless_noise(fitted, variance, classical)
    return fitted.scale[:, None] * peak * np.sqrt(variance)


def unless_noise(fitted: Fitted, robust_variance: Floats, classical_variance: Floats) -> Floats:
    """A robust variance, or NaN where it is zero but for rounding."""
    if fitted.decayed:  # Its meat has no residuals, and is rightly small where rows have faded.
        return robust_variance
    return np.where(robust_variance >= _NOISE * classical_variance, robust_variance, np.nan)


def standard_errors(fitted: Fitted) -> Floats:
    """(models, coefficients), as users see them."""
    if fitted.meat is None:
        return fitted.reported(fitted.unit_error * fitted.scale[:, None])
    return fitted.reported(np.where(fitted.free, errors_of(fitted, fitted.root_covariance), np.nan))


def covariance(fitted: Fitted) -> Floats:
    """Each model's covariance matrix of the coefficients, as users see it."""
    present = standard_errors(fitted) * 0.0 + fitted.model.units
    root = fitted.root_covariance * (fitted.scale[:, None] * present)[:, :, None]
    weighted = root if fitted.meat is None else root @ fitted.meat
    return weighted @ root.transpose(0, 2, 1)


def coefficient_statistics(
    fitted: Fitted, wanted: Sequence[str], level: float, columns: Any = slice(None)
) -> dict[str, Floats]:
    """Some of ``STATISTICS``, each (models, coefficients), computing only what those need."""
    estimate = fitted.reported(fitted.estimate)[:, columns]
    found = {"estimate": estimate}
    if set(wanted) - set(found):
        found["std_error"] = error = standard_errors(fitted)[:, columns]
    if {"t_value", "p_value"} & set(wanted):
        found["t_value"] = estimate / error
    if "p_value" in wanted:
        found["p_value"] = f_tail(np.square(found["t_value"]), 1.0, fitted.df_test, fitted.threads)
    if {"conf_low", "conf_high"} & set(wanted):
        half_width = error * t_quantile(level, fitted.df_test)[:, None]
        found["conf_low"] = estimate - half_width
        found["conf_high"] = np.add(estimate, half_width, out=half_width)
    return {name: found[name] for name in wanted}
