"""From separate least-squares fits to pooled ones, by their states alone."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastols.estimators.estimator import Estimator
from fastols.estimators.fitted import Fitted
from fastols.estimators.pooling.hierarchy import Hierarchy
from fastols.estimators.pooling.refit import is_beyond_help, refit
from fastols.estimators.pooling.reml import UNFINISHED, Likelihood
from fastols.formula.design import Model
from fastols.groups.runs import stable_order
from fastols.io.arrays import from_numpy, new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.pooling.evidence import trailing_blocks
from fastols.kernels.rowpass import INFLUENCE
from fastols.kernels.threads import over_ranges
from fastols.kernels.triangles import DOUBLE_TOLERANCE

# Where a pool's mean is not determined, its sums give the aliasing of the columns only this well.
_ROUNDED_TOLERANCE = 1e-9
_SEPARATE_ONLY = ("anova", "vif", "diagnose", "lines", "vertex", "dfbetas", *INFLUENCE)
_ASK_SEPARATE = "is of least squares, and this fit is pooled. Ask the fit that shrink() was given."


@dataclass(frozen=True)
class Pooled(Estimator):
    """Posterior means, with the coefficients of some ``terms`` normal about a mean for each pool."""

    kind = "pooled"
    terms: tuple[str, ...] | None
    within: tuple[str, ...]
    refusals: ClassVar = {
        **{name: f"{name} {_ASK_SEPARATE}" for name in _SEPARATE_ONLY},
        "merge": "Cannot merge a pooled fit. Merge the separate fits, then shrink() again.",
    }

    @property
    def note(self) -> str:
        """Which terms are pooled, and within what."""
        within = f" within {', '.join(self.within)}" if self.within else ""
        return f"{', '.join(self.terms or ['all terms'])} pooled{within}"

    def columns_of(self, model: Model) -> list[int]:
        """Which of a model's coefficients are pooled."""
        return [
            place
            for place, one in enumerate(model.coefficients)
            if self.terms is None or one.name in self.terms or one.term.label in self.terms
        ]

    def pool(self, separate: Fitted, pool_of_group: Ints) -> Fitted:
        """One formula's pooled models.

        ``extras`` has each one's ``raw_estimate`` and ``raw_std_error``, as users saw them; whether
        it is ``wild`` or ``unpooled``; and its ``pool``, a row of the arrays in ``shared``.
        """
        columns = self.columns_of(separate.model)
        order, back, pool, pool_variant = _sort_by_pool(separate, pool_of_group)
        own = _Own(*(array[order] for array in _own_evidence(separate, columns)))
        likelihood = Likelihood(own.evidence, pool.astype(float), pool_variant, separate.threads)
        start = _start(separate, columns, own.log_size, order, likelihood.first_of_variant)
        hierarchy = Hierarchy(likelihood, own.sigma, own.df, own.has_evidence, start)

        priors, shrinkage = likelihood.priors(hierarchy.roots)
        unpooled = ~hierarchy.spread(hierarchy.is_pooled) | ~(hierarchy.sigma > 0)
        alone = unpooled | hierarchy.wild
        priors[alone] = shrinkage[alone] = 0.0
        failed = hierarchy.spread(hierarchy.outcome == UNFINISHED)
        undetermined = (likelihood.means.pivots == 0).any(axis=1)[pool] & ~alone
        priors = priors[back]
        separate = _with_tolerance(separate, columns, priors, undetermined[back])
        sigma = np.where(hierarchy.sigma > 0, hierarchy.sigma, own.sigma)
        by_model = (array[back] for array in (sigma, own.df, alone, failed))
        pooled = refit(separate, columns, priors, *by_model)

        every = np.full(pooled.estimate.shape, np.nan)
        every[:, columns] = shrinkage[back]
        extras = {
            "pool": pool[back],
            "wild": hierarchy.wild[back],
            "unpooled": (unpooled & ~failed)[back] & ~is_beyond_help(separate.status),
            "raw_estimate": separate.reported(separate.estimate),
            "raw_std_error": separate.reported(separate.unit_error * separate.scale[:, None]),
        }
        shared = {
            f"pool_{name}": from_numpy(one.ravel()) for name, one in hierarchy.pools().items()
        }
        return replace(
            pooled,
            by_coefficient={"shrinkage": every + pooled.reported(pooled.estimate) * 0.0},
            extras={**separate.extras, **extras},
            shared={**separate.shared, **shared},
        )


def _sort_by_pool(fitted: Fitted, pool_of_group: Ints) -> tuple[Any, Any, Ints, Ints]:
    """The order of the models by variant and pool, and its reverse; each one's pool; each pool's variant."""
    count = pool_of_group.max() + 1
    codes = fitted.variant * count + pool_of_group[fitted.group]
    order: Any = slice(None)
    back: Any = slice(None)
    if (codes[1:] < codes[:-1]).any():
        order, back = stable_order(codes), np.empty_like(codes)
        back[order], codes = np.arange(len(codes)), codes[order]
    is_first = np.diff(codes, prepend=-1) > 0
    new_variant = np.diff(codes[is_first] // count, prepend=-1) > 0
    return order, back, is_first.cumsum() - 1, new_variant.cumsum() - 1


class _Own(NamedTuple):
    """What each model's own rows say."""

    evidence: Floats
    has_evidence: Flags
    log_size: Floats  # Of each pooled coefficient, with its error.
    sigma: Floats
    df: Floats


def _own_evidence(fitted: Fitted, columns: list[int]) -> _Own:
    """Solve with the pooled columns last, so that the free ones have no part in the evidence."""
    size, q, p = fitted.size, len(columns), len(fitted.model.coefficients)
    order = [*(j for j in range(p) if j not in columns), *columns, p]
    positions = np.take(fitted.model.positions, order)
    evidence, has_evidence = new_array((size, q, q + 1)), np.empty(size, np.bool_)
    own = _Own(evidence, has_evidence, new_array((size, q)), *new_array((2, size)))

    def find(some: slice) -> None:
        states, unusable = fitted.states.take(some), is_beyond_help(fitted.status[some])
        df, norm = fitted.df_resid[some], fitted.residual_norm[some]
        detail = states.solve(positions, fitted.tolerance[some][:, order], 1, detailed=True)
        detail.estimate[unusable] = np.nan
        trailing_blocks(detail, own.evidence[some])
        if not fitted.model.formula.effects:  # Models with too few rows may still have some spare.
            thin = np.isnan(df) & ~unusable
            df = np.where(thin, states.nobs - detail.rank, df)
            norm = np.where(thin, detail.residual_norm, norm)
        own.df[some], own.sigma[some] = df, norm / np.sqrt(df)
        estimate, error = detail.estimate[:, -q:], detail.unit_error[:, -q:] * own.sigma[some, None]
        own.has_evidence[some] = ~np.isnan(estimate).all(axis=1)
        own.log_size[some] = np.log(np.fmax(np.abs(estimate), error))

    over_ranges(find, size, 100 + 5 * p**2, fitted.threads)
    return own


def _start(fitted: Fitted, columns: list[int], log_size: Floats, order: Any, first: Ints) -> Floats:
    """Each variant's first L: the typical sizes of the coefficients, which exceed their spread."""

    def typical(logs: Floats) -> Floats:
        known = np.isfinite(logs)
        total = np.add.reduceat(np.where(known, logs, 0.0), first[:-1])
        return np.exp(total / np.add.reduceat(known, first[:-1], dtype=float))

    sizes = typical(log_size)
    if np.isnan(sizes).any():  # No group estimates it alone, so go by the sizes of the columns.
        positions = np.take(fitted.model.positions, [*columns, -1])
        peaks = np.maximum(-fitted.states.low, fitted.states.high)[order][:, positions]
        logs = np.where(positions < 0, 0.0, np.log(peaks))
        sizes = np.where(np.isnan(sizes), typical(logs[:, -1:] - logs[:, :-1]), sizes)
    return np.nan_to_num(sizes, nan=1.0)[:, :, None] * np.eye(len(columns))


def _with_tolerance(
    fitted: Fitted, columns: list[int], priors: Floats, undetermined: Flags
) -> Fitted:
    """With the precision that the pooled columns have once their priors' rows are in them."""
    own = fitted.tolerance[:, columns]
    if own.max() <= DOUBLE_TOLERANCE and not undetermined.any():
        return fitted
    # Those rows lengthen a column, but add nothing to the rounding of its own.
    norms = np.hypot.reduce(fitted.states.root(np.take(fitted.model.positions, columns)), axis=1)
    own *= norms / np.hypot(norms, np.hypot.reduce(priors[:, :, :-1], axis=1))
    tolerance = fitted.tolerance.copy()
    least = np.where(undetermined, _ROUNDED_TOLERANCE, DOUBLE_TOLERANCE)
    tolerance[:, columns] = np.fmax(own, least[:, None])
    return replace(fitted, tolerance=tolerance)
