"""A state's penalised objective as a quadratic programme on standardised columns, and back."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.active_set import (
    BETA,
    L1,
    L2,
    LOWER,
    UPPER,
    Programme,
    extrapolate,
    four_dots,
    minimise,
    start,
)
from fastols.kernels.compiler import Floats, Ints, onward, routine
from fastols.kernels.simd.layouts import constant, dot
from fastols.kernels.simd.vectors import (
    Vector,
    Vectors,
    anywhere,
    maximum,
    minimum,
    muladd,
    sqrt,
    unit,
    where,
)
from fastols.kernels.state import HIGH, LOW, OFFSET, SHIFT, WEIGHT, State
from fastols.kernels.triangles import DOUBLE_TOLERANCE

# Along ``Scratch.basis``. Column j enters as (xⱼ − origin) · scale, with a mean square of 1 or 0.
# Its coefficient βⱼ then has the penalties λρ·L1_FACTOR·|βⱼ| and ½λ(1 − ρ)·L2_FACTOR·βⱼ².
_SHIFT, _OFFSET, SCALE, L1_FACTOR, _L2_FACTOR = range(5)


class Objective(NamedTuple):
    """What to minimise, but for λ."""

    columns: Ints  # (p + 1): as for the solver, with -1 for the intercept and the response last.
    factors: Floats  # (p): each sⱼ if they are not to be standardised, or 0 for no penalty.
    lower: Floats  # (p)
    upper: Floats  # (p)
    l1_ratio: float
    standardize: bool


class Scratch(NamedTuple):
    """What one model, or eight, needs beside its programme."""

    penalties: Vectors
    basis: Vectors  # (5, p + 1)
    root: Vectors  # (p + 1, width + 1): for each column, its mean and then its part of R / √W.
    row: Vectors  # (the state's columns + 1)
    summary: Vectors
    estimate: Vectors


@routine
def _is_centred(objective: Objective) -> bool:
    """Whether there is an intercept that is free to take up the means."""
    return objective.columns[0] < 0 and objective.lower[0] == -np.inf == -objective.upper[0]


@routine
def _spread(state: State, j: int) -> tuple[Vector, Vector]:
    """A column's standard deviation, or 0 if that is only rounding; and its root mean square."""
    moments = state.moments
    scale = unit(maximum(maximum(0.0 - moments[LOW, j], moments[HIGH, j]), 1e-300))
    mean, variance = (moments[SHIFT, j] + moments[OFFSET, j]) * scale, constant(0.0, moments)
    each = scale / sqrt(state.counts[WEIGHT])  # Squares stay in range.
    for i in range(j + 1):
        entry = state.triangle[i, j] * each
        variance = muladd(entry, entry, variance)
    deviation, size = sqrt(variance), sqrt(muladd(mean, mean, variance))
    return where(deviation > size * DOUBLE_TOLERANCE, deviation / scale, 0.0), size / scale


@routine
def _choose_basis(state: State, objective: Objective, basis: Vectors) -> Vector:
    """Centre and scale the columns, and weigh their penalties. Returns s_y."""
    columns, p, centred = objective.columns, len(objective.lower), _is_centred(objective)
    zero = s_y = constant(0.0, basis)
    for k in range(p, -1, -1):
        j, deviation, size = columns[k], zero, constant(1.0, basis)
        basis[_SHIFT, k] = basis[_OFFSET, k] = basis[L1_FACTOR, k] = basis[_L2_FACTOR, k] = zero
        if j >= 0:
            deviation, size = _spread(state, j)
        if j >= 0 and centred:
            basis[_SHIFT, k], basis[_OFFSET, k] = state.moments[SHIFT, j], state.moments[OFFSET, j]
            size = where((deviation == 0.0) & (k == p), size, deviation)
        basis[SCALE, k] = where(size > 0.0, 1.0 / size, 1.0 if k == p else 0.0)
        if k == p:
            s_y = deviation if columns[0] < 0 else size
        elif objective.factors[k] > 0.0:
            basis[SCALE, k] = where(deviation > 0.0, basis[SCALE, k], 0.0)
            ratio = basis[SCALE, k] * (
                deviation if objective.standardize else zero + objective.factors[k]
            )
            basis[L1_FACTOR, k] = ratio * basis[SCALE, p]
            basis[_L2_FACTOR, k] = ratio / where(s_y > 0.0, s_y, 1.0) * ratio
    return s_y


@routine
def load_root(state: State, columns: Ints, scratch: Scratch) -> None:
    """Restate a state in the basis, so that the products of its columns are mean products."""
    basis, root, moments = scratch.basis, scratch.root, state.moments
    per_row = 1.0 / sqrt(state.counts[WEIGHT])
    for k in range(len(columns)):
        j, mean = columns[k], constant(1.0, root)
        if j >= 0:
            mean = (moments[SHIFT, j] - basis[_SHIFT, k]) + (moments[OFFSET, j] - basis[_OFFSET, k])
        root[k, 0], each = mean * basis[SCALE, k], basis[SCALE, k] * per_row
        for i in range(j + 1):
            root[k, i + 1] = state.triangle[i, j] * each


@routine
def pose(state: State, objective: Objective, scratch: Scratch, programme: Programme) -> Vector:
    """Set up a state's quadratic programme, but for its penalties. Returns s_y."""
    columns, root, p = objective.columns, scratch.root, len(objective.lower)
    gram, v = programme.gram, programme.vectors
    s_y = _choose_basis(state, objective, scratch.basis)
    load_root(state, columns, scratch)
    for j in range(p):
        for first in range(j, p + 1, 4):
            products = four_dots(root, first, root[j], columns[j] + 2)
            for a in range(4):
                gram[j, min(first + a, p)] = gram[min(first + a, p), j] = products[a]
        scale = scratch.basis[SCALE, j]
        per_unit = scratch.basis[SCALE, -1] / scale
        v[LOWER, j] = where(scale > 0.0, objective.lower[j] * per_unit, 0.0)
        v[UPPER, j] = where(scale > 0.0, objective.upper[j] * per_unit, 0.0)
    start(programme)
    return s_y


@routine
def solve_at(objective: Objective, scratch: Scratch, programme: Programme, k: int) -> Vector:
    """Minimise under penalty k, from the fits before it. Returns the violation of optimality."""
    v, basis, penalty = programme.vectors, scratch.basis, scratch.penalties[k]
    l1, l2 = penalty * objective.l1_ratio, penalty * (1.0 - objective.l1_ratio)
    for j in range(v.shape[1]):
        v[L1, j] = l1 * basis[L1_FACTOR, j]
        v[L2, j] = where(l2 > 0.0, minimum(l2 * basis[_L2_FACTOR, j], 1e300), 0.0)
    before, earlier = scratch.penalties[max(k - 1, 0)], scratch.penalties[max(k - 2, 0)]
    extrapolate(programme, (penalty - before) / (before - earlier))
    return minimise(programme)


@routine
def mean_square(columns: Ints, scratch: Scratch, beta: Vectors) -> Vector:
    """The weighted mean squared residual of the state whose root is loaded."""
    root, residual, height = scratch.root, scratch.row, scratch.root.shape[1]
    for i in onward(0, height):
        residual[i] = root[-1, i]
    for j in range(len(beta)):
        slope, column = 0.0 - beta[j], root[j]
        for i in onward(0, columns[j] + 2 if anywhere(slope != 0.0) else 0):
            residual[i] = muladd(column[i], slope, residual[i])
    return dot(residual, residual, 0, height)


@routine
def restore_units(objective: Objective, basis: Vectors, v: Vectors, estimate: Vectors) -> None:
    """Turn β into coefficients of the columns as they came. One at a bound is exactly that."""
    constant_term = basis[_SHIFT, -1] + basis[_OFFSET, -1]
    for j in range(len(estimate)):
        beta, lower, upper = v[BETA, j], objective.lower[j], objective.upper[j]
        value = beta * (basis[SCALE, j] / basis[SCALE, -1])
        value = where(beta == v[LOWER, j], lower, where(beta == v[UPPER, j], upper, value))
        value = where(basis[SCALE, j] > 0.0, value, 0.0)
        estimate[j] = minimum(maximum(value, lower), upper) + 0.0
        constant_term -= estimate[j] * (basis[_SHIFT, j] + basis[_OFFSET, j])
    if _is_centred(objective):
        estimate[0] += constant_term
