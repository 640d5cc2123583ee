"""F tests between models that share a state."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.inference.distributions import f_tail
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.threads import ordered_map


class _Spans:
    """Whether one model's columns span another's, in each group."""

    def __init__(self, models: Sequence[Fitted]) -> None:
        self.models, self.holds = models, cache(self._holds)
        # Where all the columns together are independent, the lists of columns settle it.
        rank, count = self._rank_together(models, slice(None))
        self.dependent = np.flatnonzero(rank < count)

    @staticmethod
    def _rank_together(models: Sequence[Fitted], groups: Ints | slice) -> tuple[Floats, int]:
        tolerance = {
            column: fitted.tolerance[groups, place]
            for fitted in models
            for place, column in enumerate(fitted.model.positions[:-1])
        }
        first, columns = models[0], sorted(tolerance)
        matrix = np.column_stack([*map(tolerance.get, columns), first.tolerance[groups, -1]])  # type: ignore[list-item]
        solution = first.states.take(groups).solve(
            [*columns, first.model.positions[-1]], matrix, first.threads
        )
        return solution.rank, len(columns)

    def _holds(self, outer: int, inner: int) -> Flags | np.bool_:
        larger, smaller = self.models[outer], self.models[inner]
        listed = set(smaller.model.positions) <= set(larger.model.positions)
        if not listed and not len(self.dependent):
            return np.False_
        holds = np.full(larger.size, listed)
        groups = self.dependent[larger.rank[self.dependent] >= smaller.rank[self.dependent]]
        if not listed and len(groups):
            holds[groups] = self._rank_together([larger, smaller], groups)[0] <= larger.rank[groups]
        return holds & larger.has_estimates & smaller.has_estimates


def nested_tests(models: Sequence[Fitted], threads: int) -> list[dict[str, Floats]]:
    """Test each model against the one before, as R's ``anova(m1, m2, …)`` does."""
    spans, size = _Spans(models), models[0].size
    variances = [fitted.sigma**2 for fitted in models]
    untested = dict.fromkeys(("df", "sum_sq", "f_value", "p_value"), np.full(size, np.nan))

    # Where no columns are dependent, the largest model is the one that lists the most.
    by_size = sorted(range(len(models)), key=lambda k: -len(models[k].model.positions))

    def denominator(k: int, nested: Flags | np.bool_) -> tuple[Floats, Floats]:
        """The variance and df of the largest model that holds both of a test's."""
        variance, df_resid = np.full(size, np.nan), np.full(size, np.inf)
        for outer in range(len(models)) if len(spans.dependent) else by_size:
            if not np.any(larger := spans.holds(outer, k) & spans.holds(outer, k - 1)):
                continue
            larger = larger & (models[outer].df_resid < df_resid)
            np.copyto(variance, variances[outer], where=larger)
            np.copyto(df_resid, models[outer].df_resid, where=larger)
            if not len(spans.dependent) and not (nested & np.isinf(df_resid)).any():
                break
        return variance, df_resid

    def test(k: int) -> dict[str, Floats]:
        if not np.any(holds := spans.holds(k, k - 1) | spans.holds(k - 1, k)):
            return untested
        nested, (variance, df_resid) = np.where(holds, 0.0, np.nan), denominator(k, holds)
        df = models[k].rank - models[k - 1].rank + nested
        squares = _gain(models[k - 1], models[k]) + nested
        squares = np.where(df == 0, 0.0, np.sign(df) * np.maximum(np.sign(df) * squares, 0.0))
        f = squares / df / variance
        p = f_tail(f, np.abs(df), df_resid + nested, models[k].threads)
        return {"df": df, "sum_sq": squares, "f_value": f, "p_value": p}

    return [untested, *ordered_map(test, range(1, len(models)), threads)]


def _gain(before: Fitted, after: Fitted) -> Floats:
    old, new = before.residual_norm, after.residual_norm
    return (old - new) * (old + new)
