"""The lasso, ridge regression and the elastic net, under given penalties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastols.errors import DataError, shorten
from fastols.estimators.box import (
    OPTIMAL,
    Limits,
    box_of,
    check_bounds,
    check_keys,
    lift_at_means,
    named,
    solve_in_box,
)
from fastols.estimators.estimator import Estimator
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.spec import Spec
from fastols.estimators.status import INVALID_VALUES, NOT_CONVERGED, OK, TOO_FEW_ROWS
from fastols.estimators.tolerance import column_tolerance
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Floats, Indices, Ints
from fastols.kernels.objective import Objective
from fastols.kernels.penalties import DF_MODEL, RESIDUAL, STEEPEST, TOTAL, VIOLATION
from fastols.kernels.rowpass import INFLUENCE
from fastols.machine import check_memory
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.states.states import Triangles

PATH_LENGTH = 100
_NO_ERRORS = ("anova", "cov", "wald_test", "confidence", "prediction")
_OF_LEAST_SQUARES = (*INFLUENCE, "dfbetas", "vif", "diagnose")


@dataclass(frozen=True)
class Penalised(Estimator):
    """Minimises Σw·r² / 2Σw + λ Σⱼ [ρ|sⱼbⱼ| + (1 − ρ)(sⱼbⱼ)² / 2s_y], as glmnet does."""

    penalty: float | tuple[float, ...] | str  # λ; several, as a key; or how to choose it.
    l1_ratio: float
    folds: int | str
    standardize: bool
    unpenalized: tuple[str, ...]
    bounds: Limits

    kind = "penalised"
    column_fields = ("folds",)
    refusals: ClassVar = {
        **dict.fromkeys(
            _NO_ERRORS,
            "A penalised fit has no errors, tests or intervals, since its estimates are biased by "
            "design. Use ols() for those.",
        ),
        **{
            name: f"{name!r} rests on least squares, so a penalised fit lacks it. Use ols()."
            for name in _OF_LEAST_SQUARES
        },
    }

    def keys_of(self, copies: Ints) -> dict[str, np.ndarray]:
        """Each model's ``penalty``, if several were listed."""
        return {"penalty": np.take(self.penalty, copies)} if isinstance(self.penalty, tuple) else {}

    def fit(self, spec: Spec, data: Data, executor: Executor) -> tuple[Keys, list[Fitted]]:
        """The groups and their models. Raises if an option names no coefficient."""
        keys, parts = super().fit(spec, data, executor)
        self.check_names([part.model for part in parts])
        return keys, parts

    def check_names(self, models: Sequence[Model]) -> None:
        """Refuse an option that names no coefficient of any of a call's models."""
        check_keys("unpenalized", self.unpenalized, models)
        check_bounds(self.bounds, models)

    def estimate(self, spec: Spec, family: Family, model: Model, executor: Executor) -> Fitted:
        """A model for each state and penalty."""
        listed, variants = np.array(self.penalty, float, ndmin=1), model.design.n_variants
        check_memory(family.states.size * len(listed), family.states.bytes_each)
        family = family.repeated(len(listed))
        status = row_status(family.states, spec.min_obs)
        return self.solve(family, model, listed[family.numbering[1] // variants], status, executor)

    def objective(self, model: Model) -> Objective:
        """What the kernels minimise for a model."""
        lower, upper = box_of(self.bounds, model)
        penalised = ~named(self.unpenalized, model) & (np.array(model.positions[:-1]) >= 0)
        if len(excluded := np.flatnonzero(penalised & ((lower > 0) | (upper < 0)))):
            raise DataError(
                f"The bounds of {shorten(model.names[excluded[0]])} must hold 0, which the penalty "
                "draws it toward. Widen them, or list it in unpenalized=."
            )
        factors = penalised * np.array(model.units, float)
        columns = np.array(model.positions)
        return Objective(columns, factors, lower, upper, float(self.l1_ratio), self.standardize)

    def path(self, model: Model, states: Triangles, threads: int) -> Floats:
        """(models, 100): penalties that fall from the least that zeroes every penalised slope."""
        objective = self.objective(model)
        reach = np.where(objective.factors > 0, 0.0, np.inf)
        zeroed = objective._replace(lower=0.0 - reach, upper=reach)
        found = solve_in_box(states, zeroed, np.zeros((states.size, 1)), threads, estimates=False)
        top = found.summary[:, :, STEEPEST] / max(self.l1_ratio, 0.001)
        is_wide = states.nobs < len(model.coefficients) - model.formula.intercept
        depths = np.array([[1e-4], [1e-2]]) / (1 if self.l1_ratio else 1000)
        return top * (depths ** np.linspace(0, 1, PATH_LENGTH))[is_wide.astype(np.int64)]

    def solve(
        self, family: Family, model: Model, penalty: Floats, status: Indices, executor: Executor
    ) -> Fitted:
        """The fit of each state under its own penalty, unless its ``status`` forbids one."""
        states, learnt, objective = family.states, family.learnt_by_model, self.objective(model)
        found = solve_in_box(states, objective, penalty.reshape(-1, 1), executor.threads)
        summary, estimate = found.summary[:, 0], found.estimate[:, 0]
        status[(status == OK) & ~(summary[:, VIOLATION] <= OPTIMAL)] = NOT_CONVERGED
        summary[status != OK] = estimate[status != OK] = np.nan
        null, lift = np.full(states.size, np.nan), None
        if model.formula.intercept and np.isfinite([objective.lower[0], objective.upper[0]]).any():
            lift = lift_at_means(model, states, estimate)
        statistics = {
            "df_model": summary[:, DF_MODEL].copy(),
            "r_squared": 1 - (summary[:, RESIDUAL] / summary[:, TOTAL]) ** 2,
            **dict.fromkeys(("log_lik", "aic", "bic"), null),
            **({} if isinstance(self.penalty, tuple) else {"penalty": penalty}),
            "cv_rmse": null,
        }
        return Fitted(
            model,
            states,
            executor.threads,
            *family.numbering,
            learnt,
            column_tolerance(model, states, learnt),
            status=status,
            estimate=estimate,
            rank=summary[:, DF_MODEL] + model.formula.intercept,
            residual_norm=summary[:, RESIDUAL].copy(),
            unit_error=np.full(estimate.shape, np.nan),
            **dict.fromkeys(("df_resid", "sigma", "explained_norm", "scale", "df_test"), null),  # type: ignore[arg-type]
            lift=lift,
            statistics=statistics,
        )


def row_status(states: Triangles, min_obs: int) -> Indices:
    """The status that each state's rows allow: a penalty makes up for any lack of them but all."""
    status = np.where(states.nobs < max(min_obs, 1), TOO_FEW_ROWS, OK).astype(np.int32)
    status[states.is_invalid] = INVALID_VALUES
    return status
