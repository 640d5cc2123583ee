"""A naive twin of ``Fit.shrink``: one mixed model of all the rows, in dense matrices."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special


class Twin(NamedTuple):
    estimate: np.ndarray  # (groups, p)
    covariance: np.ndarray  # (groups, p, p)
    shrinkage: np.ndarray  # (groups, q)
    sigma: np.ndarray
    mean: np.ndarray  # (pools, q)
    mean_error: np.ndarray
    sd: np.ndarray  # (q)


def moderated_variances(xs, ys, df=None):
    """Smyth's method, from each group's own least squares."""
    if df is None:
        df = np.array([len(x) - np.linalg.matrix_rank(x) for x in xs], float)
    rss = np.array(
        [np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) for x, y in zip(xs, ys, strict=True)]
    )
    half = df[df > 0] / 2
    logs = np.log(rss[df > 0] / 2) - special.digamma(half)
    excess = logs.var(ddof=1) - special.polygamma(1, half).mean()
    if excess <= 0:
        return np.full(len(xs), np.mean(rss[df > 0] / df[df > 0]))
    prior = optimize.brentq(lambda h: special.polygamma(1, h) - excess, 1e-6, 1e12, xtol=1e-14)
    return (rss + 2 * np.exp(logs.mean() + special.digamma(prior))) / (df + 2 * prior)


class MixedModel:
    """y = Fβ + Zu + e. β holds the pools' means and then each group's free coefficients."""

    def __init__(self, xs, ys, variances, pooled, pools):
        groups, p = len(xs), xs[0].shape[1]
        free = [j for j in range(p) if j not in pooled]
        self.groups, self.q = groups, len(pooled)
        # Each group's coefficients are from_fixed·β + from_random·u.
        self.from_random = np.kron(np.eye(groups), np.eye(p)[:, pooled])
        means = np.kron(np.eye(max(pools) + 1)[pools], np.eye(p)[:, pooled])
        self.from_fixed = np.hstack([means, np.kron(np.eye(groups), np.eye(p)[:, free])])
        x = linalg.block_diag(*(x / np.sqrt(v) for x, v in zip(xs, variances, strict=True)))
        self.y = np.concatenate([y / np.sqrt(v) for y, v in zip(ys, variances, strict=True)])
        self.fixed, self.random = x @ self.from_fixed, x @ self.from_random

    def deviance(self, spread):
        """−2 times the restricted log-likelihood, less log|Σ|."""
        v = np.eye(len(self.y)) + self.random @ np.kron(np.eye(self.groups), spread) @ self.random.T
        root = np.linalg.cholesky(v)
        fixed, y = (linalg.solve_triangular(root, one, lower=True) for one in (self.fixed, self.y))
        residual = y - fixed @ np.linalg.lstsq(fixed, y)[0]
        logs = [np.linalg.slogdet(matrix)[1] for matrix in (v, fixed.T @ fixed, spread)]
        return logs[0] + logs[1] - logs[2] + residual @ residual

    def best_spread(self):
        def spread(parameters):
            root = np.zeros((self.q, self.q))
            root[np.tril_indices(self.q)] = parameters
            return root @ root.T

        start = np.eye(self.q)[np.tril_indices(self.q)]
        options = {"method": "BFGS", "jac": "3-point", "tol": 1e-7}
        return spread(optimize.minimize(lambda t: self.deviance(spread(t)), start, **options).x)


def shrink(xs, ys, pooled, pools, df=None):
    """Henderson's equations, at the Σ that a general optimiser finds."""
    variances = moderated_variances(xs, ys, df)
    model = MixedModel(xs, ys, variances, pooled, pools)
    spread, groups, q = model.best_spread(), len(xs), len(pooled)
    design, n_fixed = np.hstack([model.fixed, model.random]), model.fixed.shape[1]
    precision = design.T @ design
    precision[n_fixed:, n_fixed:] += np.kron(np.eye(groups), np.linalg.inv(spread))
    covariance = np.linalg.inv(precision)
    solution = covariance @ design.T @ model.y

    own = np.hstack([model.from_fixed, model.from_random]).reshape(groups, -1, len(solution))
    n_means = (max(pools) + 1) * q
    given_means = np.diag(np.linalg.inv(precision[n_means:, n_means:]))[-groups * q :]
    return Twin(
        own @ solution,
        own @ covariance @ own.mT,
        given_means.reshape(groups, q) / np.diag(spread),
        np.sqrt(variances),
        solution[:n_means].reshape(-1, q),
        np.sqrt(np.diag(covariance)[:n_means]).reshape(-1, q),
        np.sqrt(np.diag(spread)),
    )
