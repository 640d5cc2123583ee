"""The restricted likelihood of coefficients that are normal about their pool's mean.

All that is known of q coefficients b is held as **evidence**: q rows [U | c], with U upper
triangular, that say c ~ N(Ub, I). U may be singular, or zero, so thin groups are no special case.

The covariance is Σ = LLᵀ, with L, the ``root``, upper triangular. The kernels work on L⁻¹b, whose
covariance is I. There a group's information about its pool's mean lies between 0 and I, whatever
the units. They take eight groups or pools at a time, from **spans** (start, stop, variant) of those
that share one L, and give each span its own sums, so that no sum depends on the threads.
"""

from typing import NamedTuple

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.simd.elementary import log
from fastols.kernels.simd.layouts import copy_array, fetch, fill_zeros, gather, scatter
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    anywhere,
    as_vectors,
    first_lanes,
    lane_numbers,
    load,
    minimum,
    muladd,
    splat,
    sqrt,
    total,
    where,
)
from fastols.kernels.triangles import regress, rotate_in

# The rows of a span's sums, each a symmetric matrix packed by rows. With W a group's information
# about its pool's mean, C that mean's covariance and u the group's predicted distance from it, they
# are Σ W; Σ P, with P = W − WCW; Σ uuᵀ; and then a row of Σ (2uuᵀ − P) ⊗ P for each packed entry.
INFORMATION, SPARE, SCATTER, CURVATURE = range(4)
_UNDETERMINED = 1e-11  # Of all a pool's information: a squared pivot under it is rounding.


class Groups(NamedTuple):
    """Groups in the order of their pools, along the first axis of each array."""

    evidence: Floats  # (groups, q, q + 1), not yet divided by σ.
    sigma: Floats
    informs: Floats  # 1 if the group is part of the likelihood, else 0.
    pool: Floats
    marginal: Floats  # (groups, q, q + 1): its evidence about the pool's mean, given L.


class Means(NamedTuple):
    """The pools' means given L, along the first axis of each array."""

    sums: Floats  # (pools, q, q + 1): Σ Uᵀ[U | c] of the marginal evidence, above the diagonal.
    mean: Floats  # (pools, q), and 0 where it is not determined.
    covariance: Floats  # (pools, q, q)
    pivots: Floats  # (pools, q): 1 over the diagonal of the sums' factor, or 0 if not determined.
    size: Floats  # (pools, 1): how many groups inform it.


class Scratch(NamedTuple):
    """Space for eight groups or pools."""

    rows: Vectors  # (q, q + 1)
    gram: Vectors  # (q, q + 1)
    joint: Vectors  # (2q + 1, 2q + 1)
    work: Vectors  # (3, 2q + 1)


@routine
def view_scratch(buffers: Scratch) -> Scratch:
    """Buffers as arrays of vectors."""
    rows, gram, joint, work = buffers
    return Scratch(as_vectors(rows), as_vectors(gram), as_vectors(joint), as_vectors(work))


@routine
def view_means(buffers: Means) -> Means:
    """Buffers as arrays of vectors."""
    sums, mean, covariance, pivots, size = buffers
    return Means(
        as_vectors(sums),
        as_vectors(mean),
        as_vectors(covariance),
        as_vectors(pivots),
        as_vectors(size),
    )


@routine
def batch(first: int, stop: int) -> Vector:
    """The numbers of eight items. The last before ``stop`` fills any spare lanes."""
    return minimum(lane_numbers() + first, stop - 1)


@routine
def _informing(groups: Groups, first: int, stop: int) -> Vector:
    """Which lanes hold a group that is part of the likelihood."""
    return load(address_of(groups.informs), first, first_lanes(stop - first)) > 0.0


@routine
def gather_means(groups: Groups, items: Vector, means: Means, own: Means, held: Vector) -> Vector:
    """Copy the means of some groups' pools, unless those are ``held`` already. Returns the pools."""
    pools = fetch(address_of(groups.pool), items)
    if anywhere(pools != held):
        gather(means.sums, pools, own.sums)
        gather(means.mean, pools, own.mean)
        gather(means.covariance, pools, own.covariance)
        gather(means.size, pools, own.size)
    return pools


@routine
def whiten(groups: Groups, items: Vector, root: Floats, rows: Vectors) -> None:
    """Load some groups' evidence about L⁻¹b."""
    q, precision = len(root), 1.0 / fetch(address_of(groups.sigma), items)
    gather(groups.evidence, items, rows)
    for i in range(q):
        rows[i, q] *= precision
        for j in range(q - 1, i - 1, -1):
            entry = splat(0.0)
            for k in range(i, j + 1):
                entry = muladd(rows[i, k], root[k, j], entry)
            rows[i, j] = entry * precision


@routine
def blur(rows: Vectors, joint: Vectors, row: Vectors) -> None:
    """Turn evidence about a into evidence about b, where a − b ~ N(0, I).

    The rows of that link are rotated into a triangle over (a, b). Its leading block is then the
    root of a's precision given b, I + UᵀU, and the next is what is left for b.
    """
    q = len(rows)
    fill_zeros(joint)
    for i in range(q):
        joint[i, 2 * q] = rows[i, q]
        for j in range(i, q):
            joint[i, j] = rows[i, j]
    for i in range(q):
        fill_zeros(row)
        row[i], row[q + i] = splat(1.0), splat(-1.0)
        rotate_in(joint, row, i)
    for i in range(q):
        for j in range(q + 1):
            rows[i, j] = joint[q + i, q + j]


@routine
def add_gram(gram: Vectors, rows: Vectors, weight: Vector) -> None:
    """Add a multiple of Uᵀ[U | c], on and above the diagonal."""
    for k in range(len(rows)):
        for i in range(k, len(rows)):
            weighted = weight * rows[k, i]
            for j in range(i, len(rows) + 1):
                gram[i, j] = muladd(weighted, rows[k, j], gram[i, j])


@routine
def recentre(rows: Vectors, mean: Vectors) -> Vector:
    """Make evidence about b into evidence about b − mean. Returns the squared misfit."""
    q, misfit = len(rows), splat(0.0)
    for i in range(q):
        for j in range(i, q):
            rows[i, q] -= rows[i, j] * mean[j]
        misfit = muladd(rows[i, q], rows[i, q], misfit)
    return misfit


@routine
def factor(gram: Vectors, sums: Vectors, pivots: Vectors) -> None:
    """Turn Uᵀ[U | c] back into evidence, with zeros for what is mere rounding beside ``sums``."""
    q, floor = len(gram), splat(0.0)
    for i in range(q):
        floor = muladd(sums[i, i], _UNDETERMINED, floor)
    for i in range(q):
        for k in range(i):
            for j in range(i, q + 1):
                gram[i, j] -= gram[k, i] * gram[k, j]
        pivots[i] = where(gram[i, i] > floor, 1.0 / sqrt(gram[i, i]), 0.0)
        for j in range(i, q + 1):
            gram[i, j] *= pivots[i]


@routine
def invert(triangle: Vectors, pivots: Vectors, inverse: Vectors, column: Vectors) -> None:
    """(RᵀR)⁻¹ for the leading block R of a triangle, leaving out the columns with no pivot."""
    fill_zeros(inverse)
    for k in range(len(inverse)):
        regress(triangle, pivots, k, column)
        column[k] = splat(-1.0)
        for i in range(k + 1):
            weighted = column[i] * pivots[k] * pivots[k]
            for j in range(k + 1):
                inverse[i, j] = muladd(weighted, column[j], inverse[i, j])


@kernel
def marginalise(
    groups: Groups, roots: Floats, spans: Ints, deviance: Floats, buffers: Scratch
) -> None:
    """Write each group's marginal evidence, and each span's Σ log|I + UΣUᵀ|."""
    rows, _, joint, work = view_scratch(buffers)
    for s in range(len(spans)):
        stop, logs = spans[s, 1], splat(0.0)
        for first in range(spans[s, 0], stop, LANES):
            whiten(groups, batch(first, stop), roots[spans[s, 2]], rows)
            blur(rows, joint, work[0])
            scatter(rows, groups.marginal, batch(first, stop))
            determinant = splat(1.0)
            for i in range(len(rows)):
                determinant *= joint[i, i]
            logs += where(_informing(groups, first, stop), log(determinant), 0.0)
        deviance[s] = 2.0 * total(logs)


@kernel
def find_means(
    groups: Groups,
    first_group: Ints,
    roots: Floats,
    spans: Ints,
    means: Means,
    deviance: Floats,
    mean_buffers: Means,
    buffers: Scratch,
) -> None:
    """Write the means of spans of pools, and each span's Σ log|their information about b|."""
    own, (rows, gram, _, work) = view_means(mean_buffers), view_scratch(buffers)
    q = len(rows)
    for s in range(len(spans)):
        stop, root, logs = spans[s, 1], roots[spans[s, 2]], splat(0.0)
        for first in range(spans[s, 0], stop, LANES):
            for pool in range(first, min(first + LANES, stop)):
                size = _sum_pool(groups, first_group[pool], first_group[pool + 1], rows, gram)
                onward = lane_numbers() >= pool - first  # So the last fills any spare lanes.
                own.size[0] = where(onward, size, own.size[0])
                for i in range(q):
                    for j in range(i, q + 1):
                        own.sums[i, j] = where(onward, total(gram[i, j]), own.sums[i, j])
            copy_array(gram, own.sums)
            factor(gram, own.sums, own.pivots)
            regress(gram, own.pivots, q, own.mean)
            invert(gram, own.pivots, own.covariance, work[0])
            for i in range(q):
                counted = first_lanes(stop - first) & (own.pivots[i] > 0.0)
                logs += log(where(counted, gram[i, i] / root[i, i], 1.0))
            _scatter_means(own, means, batch(first, stop))
        deviance[s] = 2.0 * total(logs)


@routine
def _sum_pool(groups: Groups, start: int, stop: int, rows: Vectors, gram: Vectors) -> float:
    """Sum a pool's marginal evidence, still spread over the lanes. Returns its count of groups."""
    count = splat(0.0)
    fill_zeros(gram)
    for first in range(start, stop, LANES):
        weight = where(_informing(groups, first, stop), 1.0, 0.0)
        gather(groups.marginal, batch(first, stop), rows)
        add_gram(gram, rows, weight)
        count += weight
    return total(count)


@routine
def _scatter_means(own: Means, means: Means, pools: Vector) -> None:
    scatter(own.sums, means.sums, pools)
    scatter(own.mean, means.mean, pools)
    scatter(own.covariance, means.covariance, pools)
    scatter(own.pivots, means.pivots, pools)
    scatter(own.size, means.size, pools)


@kernel
def differentiate(
    groups: Groups,
    means: Means,
    spans: Ints,
    sums: Floats,
    deviance: Floats,
    sum_buffers: Floats,
    mean_buffers: Means,
    buffers: Scratch,
) -> None:
    """Write each span's sums for the derivatives in Σ, and its groups' squared misfit."""
    own, (rows, gram, spare, work) = view_means(mean_buffers), view_scratch(buffers)
    lanes, held = as_vectors(sum_buffers), splat(-1.0)
    for s in range(len(spans)):
        stop, misfit = spans[s, 1], splat(0.0)
        fill_zeros(lanes)
        for first in range(spans[s, 0], stop, LANES):
            weight = where(_informing(groups, first, stop), 1.0, 0.0)
            held = gather_means(groups, batch(first, stop), means, own, held)
            gather(groups.marginal, batch(first, stop), rows)
            misfit = muladd(weight, recentre(rows, own.mean), misfit)
            fill_zeros(gram)
            add_gram(gram, rows, weight)
            _spare_information(gram, own.covariance, spare, work[0])
            _add_derivatives(gram, spare, own.size[0], lanes)
        deviance[s] = total(misfit)
        for i in range(len(lanes)):
            for j in range(lanes.shape[1]):
                sums[s, i, j] = total(lanes[i, j])


@routine
def _spare_information(gram: Vectors, covariance: Vectors, spare: Vectors, row: Vectors) -> None:
    """W − WCW: what is left of a group's information once its pool's mean has been estimated."""
    q = len(gram)
    for i in range(q):
        for j in range(i):
            gram[i, j] = gram[j, i]
    for i in range(q):
        for j in range(q):
            row[j] = splat(0.0)
            for k in range(q):
                row[j] = muladd(gram[i, k], covariance[k, j], row[j])
        for j in range(i, q):
            spare[i, j] = gram[i, j]
            for k in range(q):
                spare[i, j] -= row[k] * gram[k, j]


@routine
def _add_derivatives(gram: Vectors, spare: Vectors, size: Vector, sums: Vectors) -> None:
    """Add a group's terms. ``gram`` is [W | u].

    The curvature leaves out the terms between a pool's m groups, and makes up for them by the factor
    m/(m − 1). That is exact if the groups are alike, and close otherwise.
    """
    q, entry = len(gram), 0
    between = where(size > 1.0, size / (size - 1.0), 0.0)
    for i in range(q):
        for j in range(i, q):
            square = gram[i, q] * gram[j, q]
            sums[INFORMATION, entry] += gram[i, j]
            sums[SPARE, entry] += spare[i, j]
            sums[SCATTER, entry] += square
            weight, row, other = (2.0 * square - spare[i, j]) * between, sums[CURVATURE + entry], 0
            for a in range(q):
                for b in range(a, q):
                    row[other] = muladd(weight, spare[a, b], row[other])
                    other += 1
            entry += 1
