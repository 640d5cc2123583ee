"""Least squares."""

from dataclasses import dataclass

import numpy as np

from fastols.estimators.aliasing import hidden_coefficients
from fastols.estimators.estimator import Estimator
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.spec import Spec
from fastols.estimators.status import NOT_CONVERGED, find_status, without_any_baseline
from fastols.estimators.tolerance import column_tolerance, with_shared_rounding
from fastols.formula.design import Model
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.solver import Solution
from fastols.kernels.threads import over_ranges
from fastols.rows.executor import Executor
from fastols.states.accuracy import needs_refinement


@dataclass(frozen=True)
class Ols(Estimator):
    """Ordinary or weighted least squares."""

    kind, absorbs = "ols", True

    def estimate(self, spec: Spec, family: Family, model: Model, executor: Executor) -> Fitted:
        """The least-squares fit on all the columns."""
        return least_squares(family, model, spec.min_obs, executor.threads)


def least_squares(
    family: Family, model: Model, min_obs: int | Ints, threads: int, selection: Flags | None = None
) -> Fitted:
    """Solve one of a family's models on all its columns, or on a ``selection`` for each state."""
    states, learnt = family.states, family.learnt_by_model
    tolerance, solution = _solve(family, model, learnt, threads, selection)
    absent = without_any_baseline(model, states, selection)
    status, df_resid, sigma = np.empty(states.size, np.int32), *new_array((2, states.size))

    def judge(some: slice) -> None:
        own, nobs = solution.take(some), states.nobs[some]
        chosen, lacking = (None if flags is None else flags[some] for flags in (selection, absent))
        fewest = min_obs if isinstance(min_obs, int) else min_obs[some]
        status[some] = find_status(model, states.take(some), own, chosen, lacking, fewest)
        if len(failed := np.flatnonzero(status[some] <= NOT_CONVERGED)):
            for array in own:
                array[failed] = np.nan
        np.subtract(nobs, own.rank, out=df_resid[some])
        np.divide(own.residual_norm, np.sqrt(df_resid[some]), out=sigma[some])

    over_ranges(judge, states.size, 8, threads)
    if _refine(family, model, tolerance, selection, solution, threads):
        np.divide(solution.residual_norm, np.sqrt(df_resid), out=sigma)
    fitted = Fitted(
        model,
        states,
        threads,
        *family.numbering,
        learnt,
        tolerance,
        status=status,
        estimate=solution.estimate,
        rank=solution.rank,
        df_resid=df_resid,
        sigma=sigma,
        residual_norm=solution.residual_norm,
        explained_norm=solution.explained_norm,
        unit_error=solution.unit_error,
        scale=sigma,
        df_test=df_resid,
        selection=selection,
        hidden=hidden_coefficients(
            family, model, tolerance, selection, solution.estimate, status, absent, threads
        ),
    )
    return fitted if family.absorption is None else family.absorption.complete(fitted)


def _solve(
    family: Family, model: Model, learnt: dict, threads: int, selection: Flags | None
) -> tuple[Floats, Solution]:
    """The columns' tolerances, and the solution under them."""
    usual = column_tolerance(model, family.plain, learnt)
    tolerance = with_shared_rounding(model, family.plain, learnt, usual, threads)
    if family.absorption is not None:
        tolerance = family.absorption.tolerance(model, family.states, tolerance)
    if family.solution and model is family.models[0] and selection is None and tolerance is usual:
        return tolerance, family.solution
    return tolerance, family.states.solve(model.positions, tolerance, threads, selection)


def _refine(
    family: Family,
    model: Model,
    tolerance: Floats,
    selection: Flags | None,
    solution: Solution,
    threads: int,
) -> bool:
    """Improve a solution in place where that helps and the rows can be read again; say if any."""
    if family.improver is None or family.redone is None:
        return False
    chosen = needs_refinement(solution) | family.redone
    if not chosen.any() or not (chosen := chosen & ~np.isnan(solution.rank)).any():
        return False
    states, included = family.states.take(chosen), None if selection is None else selection[chosen]
    detail = states.solve(model.positions, tolerance[chosen], threads, included, detailed=True)
    better = family.improver.refine(model, states, detail, chosen)
    solution.estimate[chosen], solution.residual_norm[chosen] = better
    return True
