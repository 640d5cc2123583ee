"""Both priors of a pooled fit, of the variances and of the coefficients, without the wild groups.

All is on plain arrays, with groups sorted by pool and pools by variant. See ``kernels/pooling/reml.py``.
"""

import numpy as np
from scipy import special

from fastols.estimators.moderated import Variances
from fastols.estimators.pooling.reml import CONVERGED, Likelihood, minimise
from fastols.kernels.compiler import Flags, Floats, Ints

WILD = 6.0  # Marginal standard deviations from the mean of the others in the pool.
_FALSE_ALARM = 1e-4  # The chance of calling a group wild because Σ rests on few others.


class Hierarchy:
    """Each variant's Σ and each pool's mean, and which groups they rest on."""

    def __init__(
        self, likelihood: Likelihood, sigma: Floats, df: Floats, has_evidence: Flags, start: Floats
    ) -> None:
        """``sigma`` and ``df`` are each group's own. ``start`` is a generous L for each variant."""
        self.likelihood, self.roots, self._own_sigma = likelihood, start.copy(), sigma
        self._first = likelihood.first_of_variant
        self._variances = Variances(sigma, df, self._first)
        self._has_evidence = has_evidence
        self.wild, self.outcome = np.zeros(len(sigma), np.bool_), np.empty(len(start), np.int64)
        chosen = np.ones(len(start), np.bool_)
        while chosen.any():
            self.sigma = self._weigh(likelihood, self.wild)
            self.outcome[chosen] = minimise(likelihood, self.roots, chosen)[chosen]
            found = self._find_wild(chosen & (self.outcome == CONVERGED))
            self.wild |= found
            chosen = self.count(found) > 0

    @property
    def is_pooled(self) -> Flags:
        """The variants that have a Σ."""
        return (self.outcome == CONVERGED) & (self.count(self.likelihood.groups.informs > 0) > 0)

    def pools(self) -> dict[str, Floats]:
        """Each pool's ``mean``, ``mean_std_error`` and ``sd``, each (pools, q); and its ``n_models``."""
        means, variant = self.likelihood.means, self.likelihood.pool_variant
        sd = np.hypot.reduce(self.roots, axis=2)
        loadings, sd = (self.roots / sd[:, :, None])[variant], sd[variant]
        weighted = np.einsum("pij,pjk->pik", loadings, means.covariance)
        known = np.where(self.is_pooled[variant, None], sd, np.nan)
        # A mean is determined if its loadings are in the range of the pool's information.
        short = np.flatnonzero((means.pivots == 0).any(axis=1))
        upper = means.sums[short, :, :-1]
        projected = weighted[short] @ (np.triu(upper) + np.triu(upper, 1).mT)
        known[short] += np.where(np.abs(projected - loadings[short]).max(axis=2) < 1e-6, 0, np.nan)
        return {
            "mean": known * np.einsum("pij,pj->pi", loadings, means.mean),
            "mean_std_error": known * np.sqrt(np.einsum("pij,pij->pi", weighted, loadings)),
            "sd": known,
            "n_models": means.size,
        }

    def count(self, groups: Flags) -> Ints:
        """How many of some groups each variant has."""
        return np.add.reduceat(groups, self._first[:-1], dtype=np.int64)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Something of each variant, for each of its groups."""
        return np.repeat(values, np.diff(self._first), axis=0)

    def _weigh(self, likelihood: Likelihood, wild: Flags) -> Floats:
        """Tell a likelihood which groups inform it, and their σ, which is returned."""
        informs = ~self._variances.exact & ~wild
        sigma = self._variances.moderated(informs)[0]
        # A prior that a group had no part in cannot vouch for its noise being small.
        sigma[wild] = np.fmax(sigma[wild], self._own_sigma[wild])
        likelihood.groups.sigma[:] = np.where(sigma > 0, sigma, np.inf)
        likelihood.groups.informs[:] = informs & self._has_evidence & (sigma > 0)
        return sigma

    def _find_wild(self, chosen: Flags) -> Flags:
        """The next wild groups of some variants.

        Among few groups a wild one hides, by inflating Σ until its squared distance is about the
        number of groups to spare. So those that come near that are tried against a Σ without them.
        """
        likelihood = self.likelihood
        distance, sizes = self._outstanding(likelihood.distances(chosen)), likelihood.means.size
        found = distance > WILD**2
        spare = np.add.reduceat(np.maximum(sizes[:, 0] - 1, 0), likelihood.first_pool[:-1])
        suspects = distance > self.spread(np.where(self.count(found), np.inf, spare / 3))
        limit = _squared_limit(spare - self.count(suspects), likelihood.q)
        if (tried := (self.count(suspects) > 0) & (limit < np.inf)).any():
            trial = likelihood.blank()
            self._weigh(trial, self.wild | suspects)
            tried &= minimise(trial, self.roots.copy(), tried) == CONVERGED
            found |= suspects & (trial.distances(tried) > self.spread(limit))
        return found

    def _outstanding(self, distance: Floats) -> Floats:
        """Distances, but 0 for those under their pool's average, which a wild neighbour may cause."""
        first, sizes = self.likelihood.first_group, self.likelihood.means.size[:, 0]
        distance *= self.likelihood.groups.informs
        average = np.add.reduceat(distance, first[:-1]) / sizes
        # The two groups of a pool are equally far apart, but for rounding.
        return np.where(distance > np.repeat(0.99 * average, np.diff(first)), distance, 0.0)


def _squared_limit(spare: Floats, q: int) -> Floats:
    """How far a wild group must be from a fit without it: Hotelling's T² widens the usual limit."""
    df = np.where(spare >= q, spare - q + 1, np.nan)
    return np.maximum(special.fdtri(q, df, 1 - _FALSE_ALARM) * q * spare / df, WILD**2)
