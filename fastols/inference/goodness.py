"""How well each model fits, as a whole."""

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.estimators.status import SATURATED
from fastols.inference.distributions import f_tail
from fastols.inference.wald import joint_f
from fastols.kernels.compiler import Floats


def r_squared(fitted: Fitted) -> Floats:
    """The share of the sum of squares that is explained."""
    share = 1 / (1 + (fitted.residual_norm / fitted.explained_norm) ** 2)
    share[fitted.status == SATURATED] = 1.0
    return share


def adjusted_r_squared(fitted: Fitted) -> Floats:
    """R², with each sum of squares over its degrees of freedom."""
    unexplained = 1 / (1 + (fitted.explained_norm / fitted.residual_norm) ** 2)
    return 1 - unexplained * (fitted.nobs - fitted.model.formula.intercept) / fitted.df_resid


def f_value(fitted: Fitted) -> Floats:
    """The test of all but the intercept."""
    if fitted.meat is None:
        return (fitted.explained_norm / fitted.scale) ** 2 / fitted.df_model
    # R is triangular, so the slopes are all zero just if their effects are.
    first = int(fitted.model.formula.intercept)
    loadings = fitted.free[:, first:, None] * np.eye(fitted.free.shape[1])[first:]
    f, _ = joint_f(fitted, loadings, fitted.detail.effects[:, first:] * fitted.free[:, first:])
    return np.where(np.isnan(fitted.explained_norm), np.nan, f)


def log_likelihood(fitted: Fitted) -> Floats:
    """The normal log-likelihood at its maximum."""
    n = fitted.nobs
    log_variance = 2 * np.log(fitted.residual_norm) - np.log(n)
    return (fitted.states.log_weight - n * (np.log(2 * np.pi) + 1 + log_variance)) / 2


def fit_statistics(fitted: Fitted) -> dict[str, Floats]:
    """The columns of ``glance`` that measure the fit."""
    f, log_lik, n_parameters = f_value(fitted), log_likelihood(fitted), fitted.n_parameters + 1
    return {
        "r_squared": r_squared(fitted),
        "adj_r_squared": adjusted_r_squared(fitted),
        "sigma": fitted.sigma,
        "f_value": f,
        "f_p_value": f_tail(f, fitted.df_model, fitted.df_test, fitted.threads),
        "log_lik": log_lik,
        "aic": 2 * n_parameters - 2 * log_lik,
        "bic": np.log(fitted.nobs) * n_parameters - 2 * log_lik,
        "rss": fitted.residual_norm**2,
    }
