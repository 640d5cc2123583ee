"""A posterior is the least-squares fit of a group's own rows, and of a few that stand for its prior."""

from dataclasses import replace

import numpy as np

from fastols.estimators.aliasing import hidden_coefficients
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import (
    BASELINE_ABSENT,
    INVALID_VALUES,
    NOT_CONVERGED,
    OK,
    RANK_DEFICIENT,
    TOO_FEW_ROWS,
    needed_coefficients,
    without_any_baseline,
)
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.pooling.evidence import add_evidence
from fastols.kernels.threads import over_ranges
from fastols.states.states import Triangles

_ROUNDING = 1e-11  # Of a combination of columns.
_OF_ROWS = ("df_resid", "effective_nobs")  # Statistics that no estimate enters.
_UNDEFINED = ("adj_r_squared", "f_value", "f_p_value", "log_lik", "aic", "bic")


def is_beyond_help(status: Indices) -> Flags:
    """The models whose states cannot be trusted, so that they neither inform a pool nor gain from it."""
    return (status == INVALID_VALUES) | (status == NOT_CONVERGED)


def refit(
    separate: Fitted,
    columns: list[int],
    priors: Floats,
    sigma: Floats,
    df: Floats,
    alone: Flags,
    failed: Flags,
) -> Fitted:
    """The models given ``priors`` on some columns. Those left ``alone`` keep their estimates."""
    model, size, p = separate.model, *separate.estimate.shape
    positions = np.take(model.positions, [*columns, -1])
    estimate, unit_error, root = new_array((size, p)), new_array((size, p)), new_array((size, p, p))
    rank, lift, residual_norm = new_array((3, size))

    def with_priors(some: slice | Ints) -> Triangles:
        states = separate.states.take(some)
        out = Triangles.empty(states.size, states.shape)
        add_evidence(states.packed, priors[some], positions, out.packed)
        return out

    def solve(some: slice) -> None:
        found = with_priors(some).solve(model.positions, separate.tolerance[some], 1, detailed=True)
        np.copyto(found.estimate, separate.estimate[some], where=alone[some, None])
        estimate[some], unit_error[some] = found.estimate, found.unit_error
        root[some], rank[some] = found.inverse, found.rank
        lift[some], residual_norm[some] = _misfit(separate, some, found.estimate)

    over_ranges(solve, size, 200 + 5 * p**2, separate.threads)
    status, hidden = np.where(alone, separate.status, OK).astype(np.int32), None
    beyond_help = is_beyond_help(separate.status)
    status[beyond_help] = separate.status[beyond_help]
    if len(short := np.flatnonzero((rank < p) & ~beyond_help)):
        states, hidden = with_priors(short), np.zeros((size, p), np.bool_)
        found, hidden[short] = _judge(separate.take(short), states, estimate[short])
        root[short] = _cleaned(root[short], estimate[short], states.root(model.positions[:-1]))
        status[short] = np.where(alone[short], status[short], found)
    status[failed & (status > NOT_CONVERGED)] = NOT_CONVERGED

    sigma, df, df_test = sigma.copy(), df.copy(), np.full(size, np.inf)
    lacking, null = np.flatnonzero(status <= NOT_CONVERGED), np.full(size, np.nan)
    for array in (estimate, unit_error, rank, residual_norm, sigma, df, df_test):
        array[lacking] = np.nan
    return replace(
        separate,
        status=status,
        estimate=estimate,
        rank=rank,
        df_resid=df,
        sigma=sigma,
        residual_norm=residual_norm,
        explained_norm=null,
        unit_error=unit_error,
        scale=sigma,
        df_test=df_test,
        meat=None,
        root=root,
        hidden=hidden,
        lift=lift if model.formula.intercept else None,
        statistics=_statistics(separate, residual_norm) | dict.fromkeys(_UNDEFINED, null),
    )


def _statistics(separate: Fitted, residual_norm: Floats) -> dict[str, Floats]:
    """The columns of ``glance`` that still have a meaning."""
    found = {name: one for name, one in separate.statistics.items() if name in _OF_ROWS}
    total = np.hypot(separate.residual_norm, separate.explained_norm)
    found["r_squared"] = 1 - np.square(residual_norm / total)
    if separate.model.formula.effects:  # The states know only of the variation within levels.
        growth = np.square(residual_norm / separate.residual_norm)
        found["within_r_squared"] = found["r_squared"]
        found["r_squared"] = 1 - (1 - separate.statistics["r_squared"]) * growth
    return found


def _misfit(fitted: Fitted, some: slice, estimate: Floats) -> tuple[Floats, Floats]:
    """Under some estimates, the mean of the fitted values less the response's, and the residual norm."""
    states, first = fitted.states.take(some), int(fitted.model.formula.intercept)
    estimate, combination = np.nan_to_num(estimate), np.zeros(states.r.shape[:2])
    combination[:, fitted.model.positions[first:-1]] = estimate[:, first:]
    combination[:, fitted.model.positions[-1]] -= 1
    gap = np.einsum("mj,mj->m", states.means[:, : states.shape.width], combination)
    gap += estimate[:, 0] if first else 0.0
    norm = np.sqrt(states.weight) * np.abs(gap)
    for row in np.einsum("mij,mj->im", states.r, combination):
        norm = np.hypot(norm, row)
    return gap, norm


def _cleaned(root: Floats, estimate: Floats, columns: Floats) -> Floats:
    """R⁻¹, less the prior's rounding in the combinations that alias columns, which no row could meet."""
    sizes = np.abs(root) * np.hypot.reduce(columns, axis=1)[:, :, None]
    rounding = sizes < _ROUNDING * sizes.sum(axis=1, keepdims=True)
    rounding &= np.isnan(estimate)[:, None, :] & ~np.eye(root.shape[1], dtype=bool)
    return np.where(rounding, 0.0, root)


def _judge(separate: Fitted, states: Triangles, estimate: Floats) -> tuple[Indices, Flags]:
    """The status and the hidden estimates of models that, even with their priors, have aliased columns."""
    model, aliased = separate.model, np.isnan(estimate)
    status = np.full(separate.size, RANK_DEFICIENT, np.int32)
    if (absent := without_any_baseline(model, separate.states, None)) is not None:
        absent &= (absent & aliased).any(axis=1, keepdims=True)  # Or else the prior stands in.
        status[absent.any(axis=1)] = BASELINE_ABSENT
    unmet = (needed_coefficients(model, separate.states) & aliased).any(axis=1)
    status[(separate.status == TOO_FEW_ROWS) & (unmet | (separate.nobs == 0))] = TOO_FEW_ROWS

    family = Family(Keys([], 0), [model], states, numbers=(separate.group, separate.variant))
    options = separate.tolerance, None, estimate, status, absent, separate.threads
    hidden = hidden_coefficients(family, model, *options)
    # A prior hides nothing that was known.
    unknown = np.isnan(separate.reported(separate.estimate))
    return status, unknown & (False if hidden is None else hidden)
