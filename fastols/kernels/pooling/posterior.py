"""Each group against the rest of its pool: how far it lies from them, and what they say of it.

The words and the layout are those of ``reml``.
"""

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.pooling.reml import (
    Groups,
    Means,
    Scratch,
    add_gram,
    batch,
    blur,
    factor,
    gather_means,
    invert,
    recentre,
    view_means,
    view_scratch,
    whiten,
)
from fastols.kernels.simd.layouts import copy_array, fetch, gather, scatter
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    first_lanes,
    maximum,
    muladd,
    splat,
    store,
    where,
)

_NO_EVIDENCE = 1e-20  # Of all the rows' squares: a column under it has cancelled.


@routine
def _adjust_pool(rows: Vectors, own: Means, sign: Vector, gram: Vectors, pivots: Vectors) -> None:
    """The evidence about a pool's mean, less its estimate, with a group added (1) or removed (−1)."""
    copy_array(gram, own.sums)
    for i in range(len(gram)):
        gram[i, len(gram)] = splat(0.0)
    add_gram(gram, rows, sign)
    factor(gram, own.sums, pivots)


@kernel
def find_distances(
    groups: Groups, means: Means, spans: Ints, out: Floats, mean_buffers: Means, buffers: Scratch
) -> None:
    """Each group's squared Mahalanobis distance from the mean of the others in its pool.

    That is how much the pool's misfit grows when the group joins it.
    """
    own, (rows, gram, _, work) = view_means(mean_buffers), view_scratch(buffers)
    q, held = len(rows), splat(-1.0)
    for s in range(len(spans)):
        for first in range(spans[s, 0], spans[s, 1], LANES):
            items = batch(first, spans[s, 1])
            held = gather_means(groups, items, means, own, held)
            gather(groups.marginal, items, rows)
            distance = recentre(rows, own.mean)
            sign = 1.0 - 2.0 * fetch(address_of(groups.informs), items)
            _adjust_pool(rows, own, sign, gram, work[0])
            for i in range(q):
                distance -= sign * gram[i, q] * gram[i, q]
            store(address_of(out), first, first_lanes(spans[s, 1] - first), distance)


@kernel
def find_priors(
    groups: Groups,
    means: Means,
    roots: Floats,
    spans: Ints,
    priors: Floats,
    shrinkage: Floats,
    mean_buffers: Means,
    buffers: Scratch,
) -> None:
    """The evidence about each group's coefficients in the other groups, times its σ; and its shrinkage.

    With its own rows that gives its posterior, the uncertainty of the pool's mean included.
    """
    own, (rows, gram, joint, work) = view_means(mean_buffers), view_scratch(buffers)
    q, held = len(rows), splat(-1.0)
    for s in range(len(spans)):
        root = roots[spans[s, 2]]
        for first in range(spans[s, 0], spans[s, 1], LANES):
            items = batch(first, spans[s, 1])
            held = gather_means(groups, items, means, own, held)
            whiten(groups, items, root, rows)
            blur(rows, joint, work[0])
            _shrinkage(joint, root, gram, work, own.pivots)
            scatter(own.pivots, shrinkage, items)
            recentre(rows, own.mean)
            _adjust_pool(rows, own, 0.0 - fetch(address_of(groups.informs), items), gram, work[0])
            for i in range(q):
                work[0, i] = 0.0 - own.mean[i]
            recentre(gram, work[0])
            blur(gram, joint, work[0])
            _unwhiten(gram, root, fetch(address_of(groups.sigma), items))
            scatter(gram, priors, items)


@routine
def _shrinkage(joint: Vectors, root: Floats, inverse: Vectors, work: Vectors, out: Vectors) -> None:
    """The diagonal of L(I + UᵀU)⁻¹Lᵀ over that of LLᵀ."""
    q = len(root)
    for i in range(q):
        work[0, i] = 1.0 / joint[i, i]
    invert(joint, work[0], inverse, work[1])
    for i in range(q):
        posterior, prior = splat(0.0), 0.0
        for j in range(i, q):
            loading = root[i, j] / root[i, i]  # Squares stay in range.
            prior += loading * loading
            for k in range(i, q):
                posterior = muladd(inverse[j, k], loading * (root[i, k] / root[i, i]), posterior)
        out[i] = maximum(0.0, posterior / prior)


@routine
def _unwhiten(rows: Vectors, root: Floats, sigma: Vector) -> None:
    """Turn evidence about L⁻¹b into evidence about b, times σ.

    A column that cancels must be exactly zero, or the solver would take its rounding for evidence.
    """
    q, floor = len(root), splat(0.0)
    for i in range(q):
        for j in range(i, q):
            floor = muladd(rows[i, j], rows[i, j] * _NO_EVIDENCE, floor)
    for j in range(q):
        squares = splat(0.0)
        for i in range(j + 1):
            for k in range(i, j):
                rows[i, j] -= rows[i, k] * root[k, j]
            squares = muladd(rows[i, j], rows[i, j], squares)
        for i in range(j + 1):
            rows[i, j] = where(squares > floor, rows[i, j] / root[j, j], 0.0)
    for i in range(q):
        for j in range(i, q + 1):
            rows[i, j] *= sigma
