"""Minimise ½βᵀGβ − cᵀβ + Σ (l1ⱼ|βⱼ| + ½l2ⱼβⱼ²) in a box, for one model or for eight.

A coordinate is *held* at a bound or at the kink at zero, or else it is *free*. On the free ones the
objective is a quadratic, so a Newton step solves it exactly. The step stops where a coordinate meets
an edge, and that one is then held. After a whole step, those that pull away from their edges are
freed. Unlike coordinate descent, this takes no longer when the columns are strongly correlated.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Ints, onward, routine
from fastols.kernels.simd.layouts import constant, copy_array, dot, n_models
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    anywhere,
    by_layout,
    first_lanes,
    four_totals,
    load,
    magnitude,
    maximum,
    minimum,
    muladd,
    splat,
    sqrt,
    where,
)

# Along ``Programme.vectors``. The caller sets the first four, and reads the next two.
L1, L2, LOWER, UPPER, BETA, GRADIENT = range(6)
_PREVIOUS, _PULL, _FREE, _STEP, _EDGE, _REACH = range(6, 12)
_DIAGONAL, _PIVOT, _SOLVED = range(12, 15)  # These follow the order of the factor's rows.
N_VECTORS = 15

_HELD = -1.0  # In place of l2, on the diagonal.
_TOLERANCE, _ROUNDING = 1e-12, 2.0**-48  # Of the gradient: at least, and for each unit of ‖β‖₁.
_DEPENDENT = 2.0**-46  # A squared pivot is rounding up to this, for each unit of 1 + ‖slopes‖².
_NEGLIGIBLE = 1e-3  # So is a dependent column's own pull, up to this times the root of that.
_HASTY_STEPS = 24


class Programme(NamedTuple):
    """A quadratic programme in p coordinates, and the state of its solution."""

    gram: Vectors  # (p + 1, p + 1): G, with 1 or 0 on its diagonal, and then the row c.
    vectors: Vectors  # (N_VECTORS, p)
    # (p, p): the Cholesky factor L of G + l2 where free, but 1 / L on the diagonal.
    factor: Vectors
    order: Ints  # (p + 1): the coordinate of each row of L, and lastly how many rows there are.
    rows: Ints  # (p): the row of each coordinate, or p.


@routine
def four_dots(matrix: Vectors, first: int, vector: Vectors, stop: int) -> tuple[Vector, ...]:
    """The products of a vector with four rows from ``first`` on. The last row stands for any beyond."""
    last, each = len(matrix) - 1, n_models(vector)
    a, b = address_of(matrix[first]), address_of(matrix[min(first + 1, last)])
    c, d = address_of(matrix[min(first + 2, last)]), address_of(matrix[min(first + 3, last)])
    w = x = y = z = splat(0.0)
    for k in range(0, stop * each, LANES):
        inside = first_lanes(by_layout(vector, stop - k, LANES))
        entry = load(address_of(vector), k, inside)
        w, x = muladd(load(a, k, inside), entry, w), muladd(load(b, k, inside), entry, x)
        y, z = muladd(load(c, k, inside), entry, y), muladd(load(d, k, inside), entry, z)
    return by_layout(vector, four_totals((w, x, y, z)), (w, x, y, z))


@routine
def _in_box(v: Vectors, j: int, value: Vector) -> Vector:
    return minimum(v[UPPER, j], maximum(v[LOWER, j], value))


@routine
def start(programme: Programme) -> None:
    """Go to the point of the box that is nearest to zero, and forget the factor."""
    v, p = programme.vectors, len(programme.rows)
    for j in range(p):
        v[BETA, j] = v[_PREVIOUS, j] = _in_box(v, j, 0.0)
        programme.rows[j] = p
    programme.order[p] = 0


@routine
def extrapolate(programme: Programme, ratio: Vector) -> None:
    """Repeat β's last change, times a ratio. A lasso's path is straight between its kinks."""
    v = programme.vectors
    for j in range(v.shape[1]):
        beta = v[BETA, j]
        guess = muladd(beta - v[_PREVIOUS, j], where(magnitude(ratio) <= 1.0, ratio, 0.0), beta)
        guess = where(guess * beta > 0.0, guess, 0.0)
        v[BETA, j], v[_PREVIOUS, j] = _in_box(v, j, guess), beta


@routine
def minimise(programme: Programme) -> Vector:
    """Move β to the minimum. Returns how far it is from meeting the optimality conditions."""
    v, limit = programme.vectors, 200 + 50 * len(programme.rows)
    violation = constant(0.0, v)
    freeing = running = violation == 0.0
    for count in range(limit + 1):
        _update_gradient(programme)
        violation, tolerance = _measure_pulls(v)
        running &= violation > tolerance
        if count == limit or not anywhere(running):
            break
        _choose_free(v, freeing, tolerance)
        _update_factor(programme)
        singular = _find_step(programme, running)
        length, largest = _find_reach(v)
        # Holding at once all that would cross an edge saves steps, but could go round in circles.
        hasty = (length > 0.0) & (length < 1.0) & (singular == 0.0) & (count < _HASTY_STEPS)
        _move(v, length, where(hasty, 1.0, length))
        running &= (largest > 0.0) | (where(freeing, 1.0, 0.0) == 0.0)
        freeing = length == 1.0
    return violation


@routine
def _update_gradient(programme: Programme) -> None:
    """c − Gβ, from scratch, so that each step also corrects the rounding of those before it."""
    gram, v, p = programme.gram, programme.vectors, len(programme.rows)
    if n_models(v) == 1:  # A wide model is often sparse, so go by columns and skip the zeros.
        copy_array(v[GRADIENT], gram[p, :p])
        for j in range(p):
            beta, column, gradient = 0.0 - v[BETA, j], gram[j], v[GRADIENT]
            for i in onward(0, p if anywhere(beta != 0.0) else 0):
                gradient[i] = muladd(column[i], beta, gradient[i])
        return
    for first in range(0, p, 4):
        products = four_dots(gram[:p], first, v[BETA], p)
        for a in range(4):
            v[GRADIENT, min(first + a, p - 1)] = gram[p, min(first + a, p - 1)] - products[a]


@routine
def _measure_pulls(v: Vectors) -> tuple[Vector, Vector]:
    """Find how fast the objective falls as each coordinate goes its better way, with that sign.

    Returns the largest pull, and the size below which one is only rounding.
    """
    violation = size = constant(0.0, v)
    for j in range(v.shape[1]):
        beta, l1 = v[BETA, j], v[L1, j]
        smooth = v[GRADIENT, j] - v[L2, j] * beta
        up = maximum(0.0, smooth - where(beta >= 0.0, l1, 0.0 - l1))
        down = minimum(0.0, smooth - where(beta > 0.0, l1, 0.0 - l1))
        v[_PULL, j] = where(beta < v[UPPER, j], up, 0.0) + where(beta > v[LOWER, j], down, 0.0)
        violation, size = maximum(magnitude(v[_PULL, j]), violation), size + magnitude(beta)
    return muladd(size, 0.0, violation), muladd(size, _ROUNDING, _TOLERANCE)


@routine
def _choose_free(v: Vectors, freeing: Vector, tolerance: Vector) -> None:
    """Free what is off its edges, and what pulls away from one, unless the last step held it."""
    for j in range(v.shape[1]):
        beta = v[BETA, j]
        inside = (v[LOWER, j] < beta) & (beta < v[UPPER, j]) & ((beta != 0.0) | (v[L1, j] == 0.0))
        leaving = (magnitude(v[_PULL, j]) > tolerance) & (freeing | (v[_FREE, j] != 0.0))
        v[_FREE, j] = where(inside | leaving, 1.0, 0.0)


@routine
def _diagonal(v: Vectors, j: int) -> Vector:
    return where(v[_FREE, j] != 0.0, v[L2, j], _HELD)


@routine
def _reorder(programme: Programme) -> int:
    """List the factor's coordinates. Returns how many of its rows still hold.

    One model lists only the free ones, the newest last, so that few rows change. Eight list all in
    their own order, so that no model's result depends on its neighbours.
    """
    v, order, rows, p = programme.vectors, programme.order, programme.rows, len(programme.rows)
    valid = 0
    while valid < order[p] and not anywhere(v[_DIAGONAL, valid] != _diagonal(v, order[valid])):
        valid += 1
    size, before = valid, order[p]
    for k in range(valid, before + p):
        j = order[k] if k < before else k - before
        if k < before or rows[j] == p:
            rows[j] = p
            if by_layout(v, anywhere(v[_FREE, j] != 0.0), k >= 0):
                order[size], rows[j], v[_DIAGONAL, size] = j, size, _diagonal(v, j)
                size += 1
    order[p] = size
    return valid


@routine
def _update_factor(programme: Programme) -> None:
    """Bring L up to date. Below its diagonal, a held or dependent coordinate has only zeros."""
    gram, v, factor, order, _ = programme
    valid, size = _reorder(programme), order[len(factor)]
    for k in range(size if valid < size else 0):
        if k >= valid:
            rest = gram[order[k], order[k]] + v[_DIAGONAL, k] - dot(factor[k], factor[k], 0, k)
            rest, noise = where(v[_DIAGONAL, k] == _HELD, np.inf, rest), constant(_DEPENDENT, v)
            for i in range(k if anywhere(rest < 1e-4) else 0):  # Small pivots magnify rounding.
                slope = factor[k, i] * v[_PIVOT, i]
                noise = muladd(slope * slope, where(rest < 1e-4, _DEPENDENT, 0.0), noise)
            factor[k, k] = 1.0 / sqrt(maximum(rest, noise))
            v[_PIVOT, k] = where(rest > noise, factor[k, k], 0.0)
        own, column, pivot = factor[k], gram[order[k]], v[_PIVOT, k]
        for first in range(max(valid, k + 1), size, 4):
            products = four_dots(factor[:size], first, own, k)
            for a in range(4):
                row = np.uint64(min(first + a, size - 1))
                entry = (column[np.uint64(order[row])] - products[a]) * pivot
                factor[row, k] = where(v[_DIAGONAL, row] == _HELD, 0.0, entry)


@routine
def _find_step(programme: Programme, running: Vector) -> Vector:
    """Solve LLᵀ·step = pull. Returns 1 if the objective falls along a line with no curvature.

    The step is then so long that it ends at an edge, which trades one column for another.
    """
    _, v, factor, order, _ = programme
    size, singular, solved = order[len(factor)], constant(0.0, v), v[_SOLVED]
    for k in range(size):
        entry = (v[_PULL, order[k]] - dot(factor[k], solved, 0, k)) * factor[k, k]
        counts = running & ((v[_PIVOT, k] != 0.0) | (magnitude(entry) > _NEGLIGIBLE))
        solved[k] = where(counts, entry, 0.0)
        singular = where((solved[k] != 0.0) & (v[_PIVOT, k] == 0.0), 1.0, singular)
    for j in range(len(factor)):
        v[_STEP, j] = constant(0.0, v)
    for k in range(size - 1, -1, -1):
        step, row = solved[k] * factor[k, k], factor[k]
        v[_STEP, order[k]] = step
        for i in onward(0, k):
            solved[i] = muladd(row[i], 0.0 - step, solved[i])
    return singular


@routine
def _find_reach(v: Vectors) -> tuple[Vector, Vector]:
    """Find the edge that each coordinate heads for, and the share of the step that gets it there.

    Returns the least share, up to 1, and the largest entry of the step.
    """
    length, largest = constant(1.0, v), constant(0.0, v)
    for j in range(v.shape[1]):
        beta, step = v[BETA, j], v[_STEP, j]
        side = where(v[L1, j] == 0.0, 0.0, where(beta == 0.0, v[_PULL, j], beta))
        above, below = where(side < 0.0, 0.0, v[UPPER, j]), where(side > 0.0, 0.0, v[LOWER, j])
        v[_EDGE, j] = where(step > 0.0, above, below)
        v[_REACH, j] = where(step == 0.0, np.inf, (v[_EDGE, j] - beta) / step)
        length, largest = minimum(v[_REACH, j], length), maximum(magnitude(step), largest)
    return length, largest


@routine
def _move(v: Vectors, length: Vector, cutoff: Vector) -> None:
    """Take a share of the step, and hold at their edges the coordinates within ``cutoff`` of them."""
    for j in range(v.shape[1]):
        held, moved = v[_REACH, j] <= cutoff, muladd(length, v[_STEP, j], v[BETA, j])
        moved = where(magnitude(moved) * (1.0 + v[L2, j]) < _ROUNDING, 0.0, moved)
        v[BETA, j] = where(held, v[_EDGE, j], _in_box(v, j, moved))
        v[_FREE, j] = where(held, 0.0, v[_FREE, j])


@routine
def degrees_of_freedom(programme: Programme, first: int) -> Vector:
    """tr[(G + D)⁻¹G] = rank − Σ Dⱼⱼ‖L⁻¹eⱼ‖², on the coordinates from ``first`` on that are not 0."""
    _, v, factor, order, _ = programme
    for j in range(len(factor)):
        v[_FREE, j] = where((v[BETA, j] != 0.0) & (j >= first), 1.0, 0.0)
    _update_factor(programme)
    size, trace, solved = order[len(factor)], constant(0.0, v), v[_SOLVED]
    for k in range(size):
        solved[k] = v[_PIVOT, k]
        for i in range(k + 1, size if anywhere(v[_DIAGONAL, k] > 0.0) else 0):
            solved[i] = (0.0 - dot(factor[i], solved, k, i)) * v[_PIVOT, i]
        shrunk = where(v[_DIAGONAL, k] > 0.0, v[_DIAGONAL, k] * dot(solved, solved, k, size), 0.0)
        trace += where(v[_PIVOT, k] == 0.0, 0.0, 1.0 - shrunk)
    return trace
