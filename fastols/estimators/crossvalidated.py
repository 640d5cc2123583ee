"""Choose each model's penalty by cross-validation, as ``cv.glmnet`` does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from fastols.errors import DataError, shorten
from fastols.estimators.box import OPTIMAL
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.passes import reduce_formulas
from fastols.estimators.penalised import PATH_LENGTH, Penalised, row_status
from fastols.estimators.spec import Spec
from fastols.estimators.status import NOT_CONVERGED, OK, TOO_FEW_ROWS
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.kernels import penalties
from fastols.kernels.compiler import Floats, Indices
from fastols.kernels.objective import Objective
from fastols.machine import check_memory
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.states.folds import Folds, Pieces, dealt_folds, named_folds
from fastols.states.states import Triangles

Rule = Literal["cv", "cv_1se"]
_TIE = 1e-12  # Errors that differ by less than this share are equal but for rounding.


@dataclass(frozen=True)
class CrossValidated(Penalised):
    """A penalised fit whose ``penalty`` is a ``Rule``."""

    kind = "cross-validated"
    refusals: ClassVar = {
        **Penalised.refusals,
        "merge": "Cannot merge a fit whose penalty was cross-validated, which more rows could "
        "change. Fit all the rows at once, or give penalty= a number.",
    }

    def fit(self, spec: Spec, data: Data, executor: Executor) -> tuple[Keys, list[Fitted]]:
        """The groups and their models, each under the penalty that its folds choose."""
        if self.folds in spec.by:
            raise DataError(
                f"The column of folds, {shorten(self.folds)}, is also in by=, so no group has two. "
                "Leave it out of one."
            )
        if data.scan.table is None and not (self.columns and data.source.rereadable):
            data = replace(data.holding(data.scan.whole(data.ordered)), ordered=data.ordered)
        families, _ = reduce_formulas(spec, data, executor)
        models = {model.formula: (family, model) for family in families for model in family.models}
        self.check_names([model for _, model in models.values()])
        parts = [self._choose(spec, data, *models[one], executor) for one in spec.formulas]
        return families[0].keys, parts

    def _pieces(self, data: Data, family: Family, model: Model, executor: Executor) -> Pieces:
        assert family.improver is not None  # The rows can be read again.
        plan = family.improver.plan
        if isinstance(self.folds, str):
            return named_folds(data, executor, plan, family.keys, self.folds)
        return dealt_folds(data, plan, family.keys, model, self.folds)

    def _choose(
        self, spec: Spec, data: Data, family: Family, model: Model, executor: Executor
    ) -> Fitted:
        states = family.states
        check_memory(states.size, states.bytes_each + 8 * PATH_LENGTH)
        path = self.path(model, states, executor.threads)
        scores = _Scores(states, self.objective(model), path)
        pieces = self._pieces(data, family, model, executor)
        tasks = ((amount, partial(scores.add, make)) for amount, make in pieces)
        for _ in executor.map("Cross-validating", tasks, states.nobs.sum()):
            pass
        status = np.minimum(row_status(states, spec.min_obs), scores.status)
        chosen = np.arange(states.size), scores.best(within_error=self.penalty == "cv_1se")
        fitted = self.solve(family, model, path[chosen], status, executor)
        fitted.statistics["penalty"][~fitted.has_estimates] = np.nan
        unit = np.where(fitted.has_estimates, scores.unit, np.nan)[:, None]
        rmse = np.sqrt(scores.mean) * unit
        return replace(
            fitted,
            statistics={**fitted.statistics, "cv_rmse": rmse[chosen]},
            extras={"cv_rmse": rmse, "cv_mse_std_error": scores.error * unit * unit},
        )


class _Scores:
    """The folds' mean squared error along each model's path, and its standard error.

    They are in a ``unit`` of the response's own size, so that their squares stay in range.
    """

    def __init__(self, states: Triangles, objective: Objective, path: Floats) -> None:
        self.objective, self.path = objective, path
        response = objective.columns[-1]
        peak = np.maximum(-states.low[:, response], states.high[:, response])
        self.unit = np.ldexp(1.0, np.frexp(peak)[1] - 1)
        self.mean, self.error = np.full((2, *path.shape), np.nan)
        self.status: Indices = np.full(states.size, TOO_FEW_ROWS, np.int32)

    def add(self, make: Callable[[], Folds]) -> None:
        """Make the folds of some models, and score them. A model needs two."""
        models, counts, states = make()
        out = np.empty((len(models), PATH_LENGTH, penalties.N_SUMMARIES))
        starts, own = np.append(0.0, counts.cumsum()), (self.path[models], self.unit[models])
        penalties.cross_validate(states.packed, starts, self.objective, *own, out)
        variance = out[:, :, penalties.SCATTER] / out[:, :, penalties.FOLD_WEIGHT]
        self.mean[models] = out[:, :, penalties.MEAN_ERROR]
        self.error[models] = np.sqrt(variance / (counts[:, None] - 1))
        converged = (out[:, :, penalties.VIOLATION] <= OPTIMAL) & np.isfinite(variance)
        self.status[models] = np.select(
            [counts < 2, converged.all(axis=1)], [TOO_FEW_ROWS, OK], NOT_CONVERGED
        )

    def best(self, within_error: bool) -> np.ndarray:
        """The place of the largest penalty whose error is least, or within a standard error of that."""
        least = self.mean.argmin(axis=1)[:, None]
        limit = np.take_along_axis(self.mean, least, 1)
        if within_error:
            limit += np.take_along_axis(self.error, least, 1)
        return (self.mean <= limit * (1 + _TIE)).argmax(axis=1)
