"""The covariance Σ = LLᵀ of pooled coefficients, by Newton's method for all variants at once.

The **deviance** is −2 times the restricted log-likelihood, less log|Σ|. Each step replaces Σ by
L(I + Δ)Lᵀ and is worked out in Δ, so it has no units, and is as good near a variance of zero as
anywhere else. ``kernels/pooling/reml.py`` explains the other words.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.pooling import posterior, reml
from fastols.kernels.pooling.reml import (
    CURVATURE,
    INFORMATION,
    SCATTER,
    SPARE,
    Groups,
    Means,
    Scratch,
)
from fastols.kernels.simd.layouts import new_buffers
from fastols.kernels.threads import over_ranges

# How the search for a variant's Σ ended. With too few groups, the deviance falls as Σ grows for ever.
UNFINISHED, CONVERGED, UNBOUNDED = range(3)
MAX_STEPS = 300

_SPAN = 2048
_FLAT = 1e-13  # Of all the information: a direction with less to spare has none.
_LEAST_CURVATURE = 1e-6
# Of the Newton decrement, which is about the squared distance to the optimum in standard errors.
_CLOSE, _CONVERGED = 1e-4, 1e-13
_MAX_STALLS = 8  # Close steps that gain nothing: after so many, rounding allows no better.
_GROWTH, _MAX_GROWTHS = 0.2, 60  # A Σ that only grows, by this share and so often, never stops.
_MOST_SHRUNK = 0.75  # The share of a variance that one of Newton's steps may remove.


class Derivatives(NamedTuple):
    """The deviance of some variants, and the sums that ``kernels/pooling/reml.py`` describes."""

    deviance: Floats
    rank: Ints  # Of all the pools' information. Deviances of different ranks do not compare.
    information: Floats  # (variants, q, q), like the next two.
    spare: Floats
    scatter: Floats
    curvature: Floats  # (variants, q², q²): the Hessian in Δ's entries, without the penalty.


class Likelihood:
    """The deviance as a function of each variant's L, and what follows from the last L given."""

    def __init__(self, evidence: Floats, pool: Floats, pool_variant: Ints, threads: int) -> None:
        """Groups are sorted by ``pool``, and pools by variant. Both count from 0, with no gaps."""
        (size, q, _), n_pools = evidence.shape, len(pool_variant)
        self.q, self.pool_variant, self.threads = q, pool_variant, threads
        self.groups = Groups(evidence, np.ones(size), np.ones(size), pool, np.empty_like(evidence))
        self._mean_shapes = (q, q + 1), (q,), (q, q), (q,), (1,)
        self.means = Means(*[np.zeros((n_pools, *shape)) for shape in self._mean_shapes])
        self.first_group = np.searchsorted(pool, np.arange(n_pools + 1))
        self.first_pool = np.searchsorted(pool_variant, np.arange(pool_variant[-1] + 2))
        self._pool_spans = _spans(self.first_pool)
        self.first_of_variant = self.first_group[self.first_pool]
        self._spans = _spans(self.first_of_variant)

    def blank(self) -> "Likelihood":
        """Another of the same evidence, which can be weighed and evaluated on its own."""
        return Likelihood(self.groups.evidence, self.groups.pool, self.pool_variant, self.threads)

    def _run(self, work: Callable[[slice, Means, Scratch], None], spans: Ints, cost: float) -> None:
        """Call ``work`` with slices of the spans, and with buffers. ``cost`` is for each item."""
        q, width = self.q, 2 * self.q + 1

        def run(some: slice) -> None:
            shapes = (q, q + 1), (q, q + 1), (width, width), (3, width)
            buffers = new_buffers(True, *self._mean_shapes, *shapes)
            work(some, Means(*buffers[:5]), Scratch(*buffers[5:]))

        items = (spans[:, 1] - spans[:, 0]).sum()
        over_ranges(run, len(spans), cost * q**2 * (8 + items / max(len(spans), 1)), self.threads)

    def evaluate(self, roots: Floats, chosen: Flags) -> Derivatives:
        """The deviance and its derivatives, for the ``chosen`` variants."""
        groups, means, packed = self.groups, self.means, self.q * (self.q + 1) // 2
        spans, pools = (one[chosen[one[:, 2]]] for one in (self._spans, self._pool_spans))
        spread, misfit, restriction = (np.empty(len(one)) for one in (spans, spans, pools))
        sums = np.empty((len(spans), CURVATURE + packed, packed))

        def marginalise(some: slice, _: Means, scratch: Scratch) -> None:
            reml.marginalise(groups, roots, spans[some], spread[some], scratch)

        def find_means(some: slice, own: Means, scratch: Scratch) -> None:
            out = means, restriction[some]
            reml.find_means(groups, self.first_group, roots, pools[some], *out, own, scratch)

        def differentiate(some: slice, own: Means, scratch: Scratch) -> None:
            (lanes,), out = new_buffers(True, sums.shape[1:]), (sums[some], misfit[some])
            reml.differentiate(groups, means, spans[some], *out, lanes, own, scratch)

        self._run(marginalise, spans, 6)
        self._run(find_means, pools, 8 + len(groups.pool) / len(means.mean))
        self._run(differentiate, spans, 2)
        penalty = 2 * np.log(np.diagonal(roots[chosen], axis1=1, axis2=2)).sum(axis=1)
        deviance = _by_variant(spread + misfit, spans) + _by_variant(restriction, pools) - penalty
        ranks = np.add.reduceat(
            (means.pivots > 0).ravel(), self.first_pool[:-1] * self.q, dtype=int
        )
        return _unpacked(deviance, ranks[chosen], _by_variant(sums, spans), self.q)

    def distances(self, chosen: Flags) -> Floats:
        """Each group's squared distance from the others in its pool, or 0 if it is not ``chosen``."""
        out, spans = np.zeros(len(self.groups.pool)), self._spans[chosen[self._spans[:, 2]]]

        def find(some: slice, own: Means, scratch: Scratch) -> None:
            posterior.find_distances(self.groups, self.means, spans[some], out, own, scratch)

        self._run(find, spans, 2)
        return out

    def priors(self, roots: Floats) -> tuple[Floats, Floats]:
        """The other groups' evidence about each one's coefficients, times its σ; and its shrinkage."""
        out = np.empty_like(self.groups.evidence), np.empty(self.groups.evidence.shape[:2])

        def find(some: slice, own: Means, scratch: Scratch) -> None:
            spans = self._spans[some]
            posterior.find_priors(self.groups, self.means, roots, spans, *out, own, scratch)

        self._run(find, self._spans, 15)
        return out


def _spans(first: Ints) -> Ints:
    """Cut the items of each variant, given where each starts, into rows of (start, stop, variant)."""
    counts = -(-np.diff(first) // _SPAN)
    variant = np.repeat(np.arange(len(counts)), counts)
    start = first[variant] + _SPAN * (np.arange(len(variant)) - (counts.cumsum() - counts)[variant])
    return np.column_stack([start, np.minimum(start + _SPAN, first[variant + 1]), variant])


def _by_variant(values: Floats, spans: Ints) -> Floats:
    return np.add.reduceat(values, np.flatnonzero(np.diff(spans[:, 2], prepend=-1)))


@cache
def _packing(q: int) -> Ints:
    """Where each entry of a symmetric matrix is, once packed by rows."""
    place, (i, j) = np.empty((q, q), np.int64), np.triu_indices(q)
    place[i, j] = place[j, i] = np.arange(len(i))
    return place


@cache
def _basis(q: int) -> Floats:
    """An orthonormal basis of the symmetric matrices, each flattened into a row."""
    basis = np.eye(q * (q + 1) // 2)[:, _packing(q).ravel()]
    return basis / np.sqrt(basis.sum(axis=1, keepdims=True))


def _unpacked(deviance: Floats, rank: Ints, sums: Floats, q: int) -> Derivatives:
    place = _packing(q)
    # tr(NΔPΔ) is Σ N_ab Δ_bc P_cd Δ_da, so the Hessian's axes are (b, c) and (d, a).
    curvature = sums[:, CURVATURE + place[:, None, None, :], place[None, :, :, None]]
    matrices = sums[:, INFORMATION, place], sums[:, SPARE, place], sums[:, SCATTER, place]
    return Derivatives(deviance, rank, *matrices, curvature.reshape(-1, q * q, q * q))


def minimise(likelihood: Likelihood, roots: Floats, chosen: Flags) -> Ints:
    """Move the ``chosen`` variants' roots to their optima, in place. Returns how each search ended.

    A start should be too large rather than too small, so that every group counts in the first step.
    """
    search, active = _Search(roots), chosen.copy()
    for _ in range(MAX_STEPS):
        if not active.any():
            break
        search.advance(np.flatnonzero(active), likelihood.evaluate(roots, active))
        active &= search.outcome == UNFINISHED
        roots[active] = search.base[active] @ _upper_root(search.step[active])
    return search.outcome


class _Search:
    """Each variant's best L so far, the Δ to try from there, and what its steps have shown."""

    def __init__(self, roots: Floats) -> None:
        size, packed = len(roots), len(_basis(roots.shape[1]))
        self.roots, self.base, self.step = roots, roots.copy(), np.zeros_like(roots)
        self.outcome = np.full(size, UNFINISHED)
        self.rank, self.stalls, self.growths = np.zeros((3, size), np.int64)
        self.deviance, self.decrement = np.full((2, size), np.inf)
        self.gradient, self.correction = np.zeros_like(roots), np.zeros((size, packed, packed))

    def advance(self, variants: Ints, at: Derivatives) -> None:
        """Accept each trial and plan the next step, or else shorten the last.

        Σ keeps its size in a direction with no spare information. That is harmless only if no group
        has any information there, as for an aliased column.
        """
        better = at.deviance < self.deviance[variants] + _CLOSE  # Allow for its rounding.
        better |= (at.rank != self.rank[variants]) & np.isfinite(at.deviance)
        self.step[variants[~better]] /= 3
        variants, at = variants[better], Derivatives(*(array[better] for array in at))
        self.base[variants], self.deviance[variants] = self.roots[variants], at.deviance
        self.rank[variants] = at.rank

        values, vectors = np.linalg.eigh(at.spare)
        total = np.trace(at.information, axis1=1, axis2=2)
        is_flat = values <= _FLAT * total[:, None]
        flat = _rebuilt(1.0 * is_flat, vectors)
        target = at.scatter + np.eye(flat.shape[1])
        gradient = at.spare + flat - target
        # Far from the optimum, go to where the gradient would vanish if the sums were fixed.
        scale = _rebuilt(np.where(is_flat, 1.0, values) ** -0.5, vectors)
        ratios, vectors = np.linalg.eigh(scale @ target @ scale)
        near = (ratios[:, 0] > 1 / 2) & (ratios[:, -1] < 2)
        self.step[variants[~near]] = _rebuilt(np.clip(ratios, 1e-6, 1e6) - 1, vectors)[~near]
        self.decrement[variants[~near]] = np.inf
        self._newton(variants[near], gradient[near], at.curvature[near])
        self.growths[variants] += (ratios[:, -1] > 1 + _GROWTH) & (ratios[:, 0] > 1 - _GROWTH)
        unreplicated = (flat * at.information).sum(axis=(1, 2)) > _FLAT**0.5 * total
        self.outcome[variants[unreplicated | (self.growths[variants] > _MAX_GROWTHS)]] = UNBOUNDED

    def _newton(self, variants: Ints, gradient: Floats, curvature: Floats) -> None:
        """Plan Newton's step, going downhill where the curvature is negative, or else finish."""
        basis = _basis(gradient.shape[1])
        hessian = basis @ curvature @ basis.T + np.eye(len(basis))
        values, vectors = np.linalg.eigh(self._corrected(variants, hessian, gradient))
        slopes = _coordinates(gradient).mT @ vectors
        moves = slopes / np.maximum(np.abs(values), _LEAST_CURVATURE)[:, None, :]
        step = -(moves @ vectors.mT @ basis).reshape(gradient.shape)
        extremes, decrement = np.linalg.eigvalsh(step), (moves * slopes).sum(axis=(1, 2))
        self.step[variants] = step / np.maximum(-extremes[:, :1, None] / _MOST_SHRUNK, 1)

        close = decrement < _CLOSE
        self.stalls[variants] += close & (decrement >= self.decrement[variants])
        self.decrement[variants], self.gradient[variants] = decrement, gradient
        done = (decrement < _CONVERGED) | (self.stalls[variants] > _MAX_STALLS)
        self.outcome[variants[done]] = CONVERGED
        # With one group to spare the deviance levels off: steps stay large, and gain nothing.
        self.outcome[variants[close & (extremes[:, -1] > _GROWTH)]] = UNBOUNDED

    def _corrected(self, variants: Ints, hessian: Floats, gradient: Floats) -> Floats:
        """The Hessian, plus BFGS's estimate of what it leaves out, which matters with few groups."""
        undo = np.linalg.inv(_upper_root(self.step[variants]))
        change = _coordinates(undo.mT @ gradient @ undo - self.gradient[variants])
        step, correction = _coordinates(self.step[variants]), self.correction[variants]
        expected = (hessian + correction) @ step
        found, foreseen = change.mT @ step, expected.mT @ step
        short = (self.decrement[variants, None, None] < 0.1) & (found > 0) & (foreseen > 0)
        correction += change * change.mT / found - expected * expected.mT / foreseen
        self.correction[variants] = np.where(short, correction, 0.0)
        return hessian + self.correction[variants]


def _coordinates(matrices: Floats) -> Floats:
    """Symmetric matrices as columns, in the ``_basis``."""
    q = matrices.shape[1]
    return _basis(q) @ matrices.reshape(-1, q * q, 1)


def _upper_root(step: Floats) -> np.ndarray:
    """The upper triangular K with KKᵀ = I + Δ."""
    return np.linalg.cholesky(np.eye(step.shape[1]) + step[:, ::-1, ::-1])[:, ::-1, ::-1]


def _rebuilt(values: Floats, vectors: Floats) -> Floats:
    """The symmetric matrices with these eigenvalues and eigenvectors."""
    return (vectors * values[:, None, :]) @ vectors.mT
