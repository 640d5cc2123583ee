"""What absorbing a family's effects found, and what that changes in a least-squares fit."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastols.estimators.absorbed.passes import Passes
from fastols.estimators.absorbed.rank import Census
from fastols.estimators.status import NOT_CONVERGED, SATURATED
from fastols.formula.design import Model
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.states.states import Triangles

if TYPE_CHECKING:
    from fastols.estimators.fitted import Fitted

_SOLVED_TOLERANCE = 2.0**-38  # Of a centred column's norm: what solving for several effects leaves.


class Counted(NamedTuple):
    """What robust errors count: all but the singletons."""

    levels: Flags  # (sheets, levels). A usable row counts if all its levels do.
    nobs: Floats
    census: Census  # Of each model.

    @classmethod
    def empty(cls, n_sheets: int, n_levels: int, n_models: int, n_effects: int) -> "Counted":
        """Space to be filled."""
        counts = np.zeros((n_models, n_effects), np.int64)
        census = Census(counts, np.zeros((*counts.shape, n_effects), np.int64))
        return cls(np.zeros((n_sheets, n_levels), np.bool_), np.zeros(n_models), census)


def norms_of(states: Triangles) -> Floats:
    """(models, columns): the weighted norm of each centred column."""
    peak = np.abs(states.r).max(axis=1, initial=1e-300)  # Squares stay in range.
    scaled = states.r / peak[:, None, :]
    return peak * np.sqrt(np.einsum("mij,mij->mj", scaled, scaled))


class Absorption(NamedTuple):
    """It lasts as long as the call that fits. Only the ``Effects`` stay with the models."""

    passes: Passes
    census: Census  # Of each model.
    converged: Flags
    counted: Counted  # Only if robust errors are wanted.
    refined: bool  # Whether the effects leave little of any group's columns.

    @property
    def plain(self) -> Triangles:
        """The states of the columns as they were."""
        return self.passes.plain

    def tolerance(self, model: Model, swept: Triangles, tolerance: Floats) -> Floats:
        """The precision of a model's swept columns, from that of the plain ones.

        A sweep shrinks a column, but not its rounding. So this is over 1 for one that the effects
        explain, whatever its units.
        """
        columns = model.positions
        centred, left = norms_of(self.plain)[:, columns], norms_of(swept)[:, columns]
        means = np.sqrt(self.plain.weight)[:, None] * self.plain.means[:, columns]
        noise = tolerance * np.hypot(centred, means)
        noise += centred * _SOLVED_TOLERANCE * (len(self.passes.effects.levels) > 1)
        return np.fmax(np.where(left > 0, noise / left, 0.0), DOUBLE_TOLERANCE)

    def complete(self, within: "Fitted") -> "Fitted":
        """The fit of the swept columns, with the effects counted among its parameters."""
        df_absorbed = self.census.rank().astype(float)
        df_resid, status = np.maximum(within.df_resid - df_absorbed, 0.0), within.status.copy()
        status[df_resid == 0] = SATURATED
        status[within.has_estimates & ~self.converged] = NOT_CONVERGED
        blank = np.where(status > NOT_CONVERGED, 0.0, np.nan)
        df_resid += blank
        residual = np.where(df_resid == 0, 0.0, within.residual_norm + blank)
        sigma, explained = residual / np.sqrt(df_resid), within.explained_norm + blank
        unexplained = (residual / norms_of(self.plain)[:, within.model.positions[-1]]) ** 2
        return replace(
            within,
            effects=self.passes.effects,
            status=status,
            estimate=within.estimate + blank[:, None],
            rank=within.rank + blank,
            df_resid=df_resid,
            sigma=sigma,
            residual_norm=residual,
            explained_norm=explained,
            unit_error=within.unit_error + blank[:, None],
            scale=sigma,
            df_test=df_resid,
            counts={"df_absorbed": df_absorbed + blank},
            statistics={
                "r_squared": np.where(status == SATURATED, 1.0, 1 - unexplained),
                "adj_r_squared": 1 - unexplained * (within.nobs - 1) / df_resid,
                "within_r_squared": 1 / (1 + (residual / explained) ** 2),
            },
        )
