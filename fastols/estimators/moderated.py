"""Residual variances, drawn toward those of the other models in their family.

The method is Smyth's, as in limma: the true variances are scaled inverse χ², and the prior's scale
and degrees of freedom match the mean and the variance of the logarithms of the estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from fastols.estimators.covariance import Covariance
from fastols.estimators.fitted import Fitted
from fastols.estimators.scores import ScorePass
from fastols.kernels.compiler import Flags, Floats, Ints

EXACT = 1e-5  # Of the median variance.


@dataclass(frozen=True)
class Moderated(Covariance):
    """Classical errors, with each variance moderated by those of all the models of the call."""

    kind = spelling = "moderated"
    refusals: ClassVar = {
        "anova": "anova rests on each model's own variance, not the moderated one. Use wald_test(term)."
    }

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models as they are: moderating needs them all, and so waits for ``across``."""
        return fitted

    def across(self, parts: Sequence[Fitted]) -> Sequence[Fitted]:
        """The models with their moderated scales, and the df of their tests."""
        own = np.concatenate([part.sigma for part in parts])
        df = np.concatenate([part.df_resid for part in parts])
        scale, df_test = _moderate(own, df) if len(df) else (own, df)
        edges = np.cumsum([part.size for part in parts])
        by_part = zip(parts, np.split(scale, edges), np.split(df_test, edges), strict=False)
        return [
            replace(part, scale=scale, df_test=df, statistics={**part.statistics, "df_test": df})
            for part, scale, df in by_part
        ]


def _moderate(sigma: Floats, df: Floats) -> tuple[Floats, Floats]:
    """The moderated σ of one family's models, and the df of their tests. As in limma, exact fits count."""
    variances = Variances(sigma, df, np.array([0, len(df)]))
    scale, prior_df = variances.moderated(variances.known)
    df_test = np.minimum(df + prior_df, variances.df.sum())
    return np.where((df_test > 0) & (scale > 0), scale, sigma), df_test


class Variances:
    """The residual variances of families of models, in units of each family's median."""

    def __init__(self, sigma: Floats, df: Floats, first: Ints) -> None:
        """``first`` is where each family starts, and then the count. NaN stands for no variance."""
        self.starts, self.sizes = first[:-1], np.diff(first)
        self.known = (df > 0) & (sigma < np.inf)
        self.df, sigma = np.where(self.known, df, 0.0), np.where(self.known, sigma, np.nan)
        median = _median_sigmas(sigma, first)
        if not median.all():  # Most fits are exact, so only the others can give a unit.
            positive = _median_sigmas(np.where(sigma > 0, sigma, np.nan), first)
            median = np.where(median > 0, median, positive)
        self.unit = self._spread(np.where(median > 0, median, np.nan))
        self.variance = np.where(self.known, np.square(sigma / self.unit), 0.0)
        self.exact = self.known & ~(self.variance >= EXACT)

        halves = np.unique(self.df) / 2  # There are few, and these functions are slow.
        place = np.searchsorted(halves, self.df / 2)
        self._floored = np.fmax(self.variance, EXACT)
        self._logs = np.log(self._floored) - _log_bias(halves)[place]
        self._log_noise = special.zeta(2, halves)[place]

    def _spread(self, values: Floats) -> Floats:
        return np.repeat(values, self.sizes)

    def moderated(self, informs: Flags) -> tuple[Floats, Floats]:
        """Each model's moderated σ, and the df of each family's prior, which rests on ``informs``."""
        informs = informs & self.known
        count = np.add.reduceat(informs, self.starts, dtype=float)

        def total(values: Floats) -> Floats:
            return np.add.reduceat(np.where(informs, values, 0.0), self.starts)

        centre = total(self._logs) / count
        excess = total(np.square(self._logs - self._spread(centre))) / (count - 1)
        excess -= total(self._log_noise) / count
        half = _inverse_trigamma(np.where(excess > 0, excess, np.nan))
        scale = np.where(excess > 0, np.exp(centre + _log_bias(half)), total(self._floored) / count)
        prior_df = np.where(excess > 0, 2 * half, np.where(count > 1, np.inf, 0.0))

        own = np.fmax(self.df / (self.df + self._spread(prior_df)), 0.0)
        return self.unit * np.sqrt(own * self.variance + (1 - own) * self._spread(scale)), prior_df


def _median_sigmas(sigma: Floats, first: Ints) -> Floats:
    """The root of each family's median variance, leaving out NaNs."""
    sizes = np.diff(first)
    table = np.full((len(sizes), sizes.max()), np.nan)
    table[np.arange(sizes.max()) < sizes[:, None]] = sigma
    table.sort(axis=1)
    family, count = np.arange(len(sizes)), np.count_nonzero(table >= 0, axis=1)
    return np.hypot(table[family, (count - 1) // 2], table[family, count // 2]) / np.sqrt(2)


def _log_bias(half_df: Floats) -> Floats:
    """The mean of log(χ²/df)."""
    return special.digamma(half_df) - np.log(half_df)


def _inverse_trigamma(target: Floats) -> Floats:
    """By Newton's method on 1/ψ′, which is convex and nearly straight, so each step falls short."""
    x = 0.5 + 1 / target
    while True:
        trigamma = special.zeta(2, x)
        step = trigamma * (1 - trigamma / target) / (2 * special.zeta(3, x))
        x -= step
        if not (step > 1e-9 * x).any():
            return x
