"""Least squares in a box: find the coefficients that are held at a bound, and fit the others."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fastols.estimators.aliasing import combinations
from fastols.estimators.box import (
    OPTIMAL,
    Limits,
    box_of,
    check_bounds,
    lift_at_means,
    solve_in_box,
)
from fastols.estimators.estimator import Estimator
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import least_squares
from fastols.estimators.spec import Spec
from fastols.estimators.status import (
    BASELINE_ABSENT,
    NOT_CONVERGED,
    OK,
    PERFECT_FIT,
    RANK_DEFICIENT,
    SATURATED,
    without_any_baseline,
)
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.objective import Objective
from fastols.kernels.penalties import TOTAL, VIOLATION
from fastols.kernels.threads import over_ranges
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.rows.data import Data
from fastols.rows.executor import Executor


@dataclass(frozen=True)
class Bounded(Estimator):
    """Least squares with limits on its coefficients."""

    bounds: Limits

    kind = "bounded"
    refusals: ClassVar = {
        name: f"{name!r} rests on a fit with no bounds. Leave out bounds=."
        for name in ("anova", "vif", "diagnose")
    }

    def fit(self, spec: Spec, data: Data, executor: Executor) -> tuple[Keys, list[Fitted]]:
        """The groups and their models. Raises if a bound names no coefficient."""
        keys, parts = super().fit(spec, data, executor)
        check_bounds(self.bounds, [part.model for part in parts])
        return keys, parts

    def estimate(self, spec: Spec, family: Family, model: Model, executor: Executor) -> Fitted:
        """The least-squares fit of the coefficients that are not held at a bound."""
        plain = least_squares(family, model, spec.min_obs, executor.threads)
        lower, upper = box_of(self.bounds, model)
        columns, no_penalty = np.array(model.positions), np.zeros(len(lower))
        objective = Objective(columns, no_penalty, lower, upper, 1.0, True)
        found = solve_in_box(family.states, objective, np.zeros((plain.size, 1)), executor.threads)
        summary, values = found.summary[:, 0], found.estimate[:, 0]
        held = _at_bounds(plain, values, lower, upper)
        while True:
            fitted = _with_held(family, plain, held, np.where(held, values, 0.0))
            # Correlations have half the digits of R, and may have left one free that should not be.
            if not (outside := (fitted.estimate < lower) | (fitted.estimate > upper)).any():
                break
            values = np.where(outside, fitted.estimate.clip(lower, upper), values)
            held |= outside
        stuck = plain.has_estimates & held.any(axis=1) & ~(summary[:, VIOLATION] <= OPTIMAL)
        status = np.where(stuck, NOT_CONVERGED, _status(plain, fitted))
        fitted = replace(fitted, status=status, hidden=_hidden(plain, fitted))
        return _finished(fitted, summary[:, TOTAL])


def _at_bounds(plain: Fitted, values: Floats, lower: Floats, upper: Floats) -> Flags:
    """The coefficients to hold. None are if ``plain`` is in the box, and nor is an aliased constant."""
    unbounded = np.nan_to_num(plain.estimate)
    binding = ((unbounded < lower) | (unbounded > upper)).any(axis=1) & plain.has_estimates
    held = ((values == lower) | (values == upper)) & binding[:, None]
    if (aliased := held & ~plain.kept & (values == 0)).any():
        columns, states = plain.model.positions[:-1], plain.states
        held &= ~(aliased & (states.low[:, columns] == states.high[:, columns]))
    return held


def _with_held(family: Family, plain: Fitted, held: Flags, values: Floats) -> Fitted:
    """The least-squares fit with some coefficients fixed at ``values``, which are 0 for the others."""
    fitted = least_squares(family, plain.model, 0, plain.threads, ~held)
    np.copyto(fitted.estimate, values, where=held)
    moved, p = np.flatnonzero(values.any(axis=1)), held.shape[1]
    fitted = replace(fitted, selection=None, held=held)
    over_ranges(lambda some: _refit(fitted, moved[some]), len(moved), 50 * p**2, plain.threads)
    return fitted


def _refit(fitted: Fitted, models: Ints) -> None:
    """Move in place the free coefficients of models that hold others away from 0: b += R⁻¹R⁻ᵀXᵀr."""
    own = replace(fitted.take(models), threads=1)
    root, inverse = own.states.root(own.model.positions), own.root_covariance
    x, y, estimate = root[:, :, :-1], root[:, :, -1:], np.nan_to_num(own.estimate)[:, :, None]
    orthonormal = (x @ inverse).swapaxes(1, 2)
    for _ in range(2):  # The second step corrects the rounding of the first.
        estimate += inverse @ (orthonormal @ (y - x @ estimate))
    residual, size = (
        np.hypot.reduce(values[:, :, 0], axis=1)
        for values in (y - x @ estimate, np.abs(y) + np.abs(x) @ np.abs(estimate))
    )
    exact = (residual <= DOUBLE_TOLERANCE * size) | (own.df_resid == 0)
    fitted.estimate[models] = np.where(own.kept, estimate[:, :, 0], np.nan)
    fitted.residual_norm[models] = np.where(exact, 0.0, residual)
    fitted.explained_norm[models] = np.nan  # The model of no slopes is not nested in these.


def _status(plain: Fitted, fitted: Fitted) -> np.ndarray:
    """The plain fit's status, unless that was of an exact fit that the bounds do not allow."""
    status = plain.status.copy()
    if len(models := np.flatnonzero(np.isin(status, (SATURATED, PERFECT_FIT)))):
        own, inexact = plain.take(models), fitted.residual_norm[models] > 0
        absent = without_any_baseline(own.model, own.states, None)
        rest = np.where(own.kept.all(axis=1), OK, RANK_DEFICIENT)
        if absent is not None:
            rest[absent.any(axis=1)] = BASELINE_ABSENT
        status[models] = np.where(inexact, rest, own.status)
    return status


def _hidden(plain: Fitted, fitted: Fitted) -> Flags | None:
    """What the rows do not identify without bounds. A baseline that was given a value is none."""
    aliased = ~plain.kept & fitted.kept
    if not aliased.any():
        return plain.hidden
    hidden = aliased if plain.hidden is None else aliased | plain.hidden
    used = aliased & (fitted.estimate != 0)
    own = plain.take(models := np.flatnonzero(used.any(axis=1)))
    links = combinations(own.model, own.states, own.tolerance, own.detail)
    hidden[models] |= (links & used[models, None, :]).any(axis=2)
    return hidden


def _finished(fitted: Fitted, total_norm: Floats) -> Fitted:
    """With no numbers for a model that failed, and R² about the response's own mean."""
    failed, model = ~fitted.has_estimates, fitted.model
    fitted.estimate[failed] = fitted.unit_error[failed] = np.nan
    fitted.rank[failed] = fitted.df_resid[failed] = fitted.residual_norm[failed] = np.nan
    sigma = fitted.residual_norm / np.sqrt(fitted.df_resid)
    share, first = (fitted.residual_norm / total_norm) ** 2, int(model.formula.intercept)
    statistics = {
        "r_squared": 1 - share,
        "adj_r_squared": 1 - share * (fitted.nobs - first) / fitted.df_resid,
    }
    fitted = replace(fitted, sigma=sigma, scale=sigma, statistics=statistics)
    if first and (pinned := fitted.kept[:, 0] & ~fitted.free[:, 0]).any():
        fitted.explained_norm[pinned] = np.nan
        lift = np.where(pinned, lift_at_means(model, fitted.states, fitted.estimate), 0.0)
        slopes = np.where(pinned, fitted.rank, fitted.df_model)
        return replace(fitted, lift=lift, counts={"df_model": slopes})
    return fitted
