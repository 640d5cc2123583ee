"""Penalised and bounded fits of factored states, along a path, and their cross-validation."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.active_set import (
    BETA,
    GRADIENT,
    L1,
    L2,
    LOWER,
    N_VECTORS,
    UPPER,
    Programme,
    degrees_of_freedom,
    extrapolate,
    four_dots,
    minimise,
    start,
)
from fastols.kernels.compiler import Floats, Ints, onward, routine
from fastols.kernels.simd.layouts import (
    constant,
    dot,
    fetch,
    fill_zeros,
    gather,
    in_both_layouts,
    n_models,
    new_buffers,
    positions,
    scatter,
)
from fastols.kernels.simd.vectors import (
    Vector,
    Vectors,
    address_of,
    anywhere,
    largest,
    magnitude,
    maximum,
    minimum,
    muladd,
    splat,
    sqrt,
    unit,
    view,
    where,
)
from fastols.kernels.state import (
    HIGH,
    LOW,
    OFFSET,
    SHIFT,
    WEIGHT,
    State,
    clear,
    copy,
    gather_state,
    merge,
    state_of,
    view_state,
)
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.thresholds import THRESHOLDS

# Along the last axis of ``Paths.summary``. RESIDUAL and TOTAL are the roots of those sums of squares,
# NONZERO counts slopes, VIOLATION is of the optimality conditions, and STEEPEST is the largest
# gradient of a penalised column, in the units of λρ.
RESIDUAL, TOTAL, NONZERO, VIOLATION, DF_MODEL, STEEPEST = range(6)
N_SUMMARIES = 6
# Along the last axis of a cross-validation, with VIOLATION: the folds' weighted mean error, their
# weighted sum of squares about it, and their weight.
MEAN_ERROR, SCATTER, FOLD_WEIGHT = range(3)

# Along ``_Scratch.basis``. Column j enters as (xⱼ − origin) · scale, with a mean square of 1 or 0.
# Its coefficient βⱼ then has the penalties λρ·L1_FACTOR·|βⱼ| and ½λ(1 − ρ)·L2_FACTOR·βⱼ².
_SHIFT, _OFFSET, _SCALE, _L1_FACTOR, _L2_FACTOR = range(5)


class Objective(NamedTuple):
    """What to minimise, but for λ."""

    columns: Ints  # (p + 1): as for the solver, with -1 for the intercept and the response last.
    factors: Floats  # (p): each sⱼ if they are not to be standardised, or 0 for no penalty.
    lower: Floats  # (p)
    upper: Floats  # (p)
    l1_ratio: float
    standardize: bool


class Paths(NamedTuple):
    """The fits of many models, each under several penalties."""

    summary: Floats  # (models, penalties, N_SUMMARIES)
    estimate: Floats  # (models, penalties, p). It and DF_MODEL are filled only if it has space.

    @classmethod
    def empty(cls, models: int, penalties: int, p: int) -> "Paths":
        """Space for results; with a ``p`` of 0, for their summaries alone."""
        return cls(np.empty((models, penalties, N_SUMMARIES)), np.empty((models, penalties, p)))


class _Scratch(NamedTuple):
    penalties: Vectors
    basis: Vectors  # (5, p + 1)
    root: Vectors  # (p + 1, width + 1): for each column, its mean and then its part of R / √W.
    row: Vectors  # (the state's columns + 1)
    summary: Vectors
    estimate: Vectors


def fit_paths(states: State, objective: Objective, penalties: Floats, out: Paths) -> None:
    """Fit each model under each in its row of ``penalties``, starting from the fit before."""
    across, *scratch = _new_scratch(states, objective, out)
    solve_paths(across, states, objective, penalties, out, states.buffers(across), *scratch)


def cross_validate(
    folds: State,
    starts: Floats,
    objective: Objective,
    penalties: Floats,
    units: Floats,
    out: Floats,
) -> None:
    """Score each fold of each model by the fits to its other folds, along the model's path.

    Model m has the folds from ``starts[m]`` up to ``starts[m + 1]``: whole numbers, as doubles.
    Its residuals are measured in ``units[m]``. ``out`` is (models, penalties, N_SUMMARIES).
    """
    across, *scratch = _new_scratch(folds, objective, Paths(out, out[:, :, :0]))
    spare = folds.buffers(across, int(np.diff(starts).max(initial=0)) + 2)
    score_folds(across, folds, starts, objective, penalties, units, out, spare, *scratch)


def _new_scratch(
    states: State, objective: Objective, out: Paths
) -> tuple[bool, _Scratch, Programme]:
    p, width = len(objective.lower), states.triangle.shape[1]
    across = width <= THRESHOLDS.widest_penalised_across
    shapes = (out.summary.shape[1],), (5, p + 1), (p + 1, width + 1), (states.moments.shape[2] + 1,)
    scratch = new_buffers(across, *shapes, out.summary.shape[1:], out.estimate.shape[1:])
    gram, vectors, factor = new_buffers(across, (p + 1, p + 1), (N_VECTORS, p), (p, p))
    order, rows = np.empty(p + 1, np.int64), np.empty(p, np.int64)
    return across, _Scratch(*scratch), Programme(gram, vectors, factor, order, rows)


@in_both_layouts
def solve_paths(
    like: Vector,
    states: State,
    objective: Objective,
    penalties: Floats,
    out: Paths,
    state_buffers: State,
    buffers: _Scratch,
    programme_buffers: Programme,
) -> None:
    state = view_state(state_buffers, like)
    scratch, programme = _view(buffers, programme_buffers, like)
    v, first_slope = programme.vectors, int(objective.columns[0] < 0)
    for first in range(0, len(penalties), n_models(like)):
        models = minimum(positions(first, like), len(penalties) - 1)  # The last fills spare lanes.
        gather_state(states, models, state)
        gather(penalties, models, scratch.penalties)
        s_y, root_weight = _pose(state, objective, scratch, programme), sqrt(state.counts[WEIGHT])
        for k in range(len(scratch.penalties)):
            summary = scratch.summary[k]
            summary[VIOLATION] = _solve(objective, scratch, programme, k)
            rms = (
                sqrt(_mean_square(objective.columns, scratch, v[BETA])) / scratch.basis[_SCALE, -1]
            )
            summary[RESIDUAL], summary[TOTAL] = rms * root_weight, s_y * root_weight
            summary[NONZERO] = summary[STEEPEST] = constant(0.0, like)
            for j in range(first_slope, v.shape[1]):
                factor = scratch.basis[_L1_FACTOR, j]
                gradient = where(factor > 0.0, magnitude(v[GRADIENT, j]) / factor, 0.0)
                summary[STEEPEST] = maximum(gradient, summary[STEEPEST])
                summary[NONZERO] += where(v[BETA, j] != 0.0, 1.0, 0.0)
            if scratch.estimate.size:
                _restore_units(objective, scratch.basis, v, scratch.estimate[k])
                summary[DF_MODEL] = degrees_of_freedom(programme, first_slope)
        scatter(scratch.summary, out.summary, models)
        scatter(scratch.estimate, out.estimate, models)


@in_both_layouts
def score_folds(
    like: Vector,
    folds: State,
    starts: Floats,
    objective: Objective,
    penalties: Floats,
    units: Floats,
    out: Floats,
    state_buffers: State,
    buffers: _Scratch,
    programme_buffers: Programme,
) -> None:
    spare = view_state(state_buffers, like)
    scratch, programme = _view(buffers, programme_buffers, like)
    # A gather writes past its end, so the fold comes last.
    earlier, fold = state_of(spare, len(spare.counts) - 2), state_of(spare, len(spare.counts) - 1)
    for first in range(0, len(penalties), n_models(like)):
        models = minimum(positions(first, like), len(penalties) - 1)
        begin, end = fetch(address_of(starts), models), fetch(address_of(starts), models + 1.0)
        n_folds, size = int(largest(splat(end - begin))), fetch(address_of(units), models)
        gather(penalties, models, scratch.penalties)
        fill_zeros(scratch.summary)
        clear(earlier)
        # A training set merges the folds before and after its own: three merges for each fold.
        for f in range(n_folds - 1, -1, -1):
            _gather_fold(folds, begin + (f + 1.0), end, fold)
            copy(state_of(spare, f), fold)
            if f < n_folds - 1:
                merge(state_of(spare, f), state_of(spare, f + 1), scratch.row, True)
        for f in range(n_folds):
            training = state_of(spare, f)
            merge(training, earlier, scratch.row, True)
            _pose(training, objective, scratch, programme)
            _gather_fold(folds, begin + float(f), end, fold)
            _score_fold(fold, size, objective, scratch, programme)
            merge(earlier, fold, scratch.row, True)
        scatter(scratch.summary, out, models)


@routine
def _view(buffers: _Scratch, programme: Programme, like: Vector) -> tuple[_Scratch, Programme]:
    penalties, basis, root, row, summary, estimate = buffers
    gram, vectors, factor, order, rows = programme
    inputs = view(penalties, like), view(basis, like), view(root, like), view(row, like)
    return (
        _Scratch(*inputs, view(summary, like), view(estimate, like)),
        Programme(view(gram, like), view(vectors, like), view(factor, like), order, rows),
    )


@routine
def _gather_fold(folds: State, fold: Vector, end: Vector, own: State) -> None:
    """Copy each model's fold, or a state of no weight if the model has run out of them."""
    gather_state(folds, minimum(fold, end - 1.0), own)
    own.counts[WEIGHT] = where(fold < end, own.counts[WEIGHT], 0.0)
    for i in range(len(own.triangle) if anywhere(fold >= end) else 0):
        for j in onward(i, len(own.triangle)):
            own.triangle[i, j] = where(fold < end, own.triangle[i, j], 0.0)


@routine
def _score_fold(
    fold: State, size: Vector, objective: Objective, scratch: _Scratch, programme: Programme
) -> None:
    """Add a fold's mean squared errors along the path to their running mean and scatter."""
    _load_root(fold, objective.columns, scratch)
    weight, unscale = fold.counts[WEIGHT], 1.0 / (scratch.basis[_SCALE, -1] * size)
    for k in range(len(scratch.penalties)):
        violation, summary = _solve(objective, scratch, programme, k), scratch.summary[k]
        error = (
            _mean_square(objective.columns, scratch, programme.vectors[BETA]) * unscale * unscale
        )
        gap, before = where(weight > 0.0, error - summary[MEAN_ERROR], 0.0), summary[FOLD_WEIGHT]
        share = where(weight > 0.0, weight / (before + weight), 0.0)
        summary[MEAN_ERROR] += share * gap
        summary[SCATTER] += share * before * gap * gap
        summary[FOLD_WEIGHT] += weight
        summary[VIOLATION] = maximum(where(weight > 0.0, violation, 0.0), summary[VIOLATION])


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
        basis[_SHIFT, k] = basis[_OFFSET, k] = basis[_L1_FACTOR, k] = basis[_L2_FACTOR, k] = zero
        if j >= 0:
            deviation, size = _spread(state, j)
        if j >= 0 and centred:
            basis[_SHIFT, k], basis[_OFFSET, k] = state.moments[SHIFT, j], state.moments[OFFSET, j]
            size = where((deviation == 0.0) & (k == p), size, deviation)
        basis[_SCALE, k] = where(size > 0.0, 1.0 / size, 1.0 if k == p else 0.0)
        if k == p:
            s_y = deviation if columns[0] < 0 else size
        elif objective.factors[k] > 0.0:
            basis[_SCALE, k] = where(deviation > 0.0, basis[_SCALE, k], 0.0)
            ratio = basis[_SCALE, k] * (
                deviation if objective.standardize else zero + objective.factors[k]
            )
            basis[_L1_FACTOR, k] = ratio * basis[_SCALE, p]
            basis[_L2_FACTOR, k] = ratio / where(s_y > 0.0, s_y, 1.0) * ratio
    return s_y


@routine
def _load_root(state: State, columns: Ints, scratch: _Scratch) -> None:
    """Restate a state in the basis, so that the products of its columns are mean products."""
    basis, root, moments = scratch.basis, scratch.root, state.moments
    per_row = 1.0 / sqrt(state.counts[WEIGHT])
    for k in range(len(columns)):
        j, mean = columns[k], constant(1.0, root)
        if j >= 0:
            mean = (moments[SHIFT, j] - basis[_SHIFT, k]) + (moments[OFFSET, j] - basis[_OFFSET, k])
        root[k, 0], each = mean * basis[_SCALE, k], basis[_SCALE, k] * per_row
        for i in range(j + 1):
            root[k, i + 1] = state.triangle[i, j] * each


@routine
def _pose(state: State, objective: Objective, scratch: _Scratch, programme: Programme) -> Vector:
    """Set up a state's quadratic programme, but for its penalties. Returns s_y."""
    columns, root, p = objective.columns, scratch.root, len(objective.lower)
    gram, v = programme.gram, programme.vectors
    s_y = _choose_basis(state, objective, scratch.basis)
    _load_root(state, columns, scratch)
    for j in range(p):
        for first in range(j, p + 1, 4):
            products = four_dots(root, first, root[j], columns[j] + 2)
            for a in range(4):
                gram[j, min(first + a, p)] = gram[min(first + a, p), j] = products[a]
        scale = scratch.basis[_SCALE, j]
        per_unit = scratch.basis[_SCALE, -1] / scale
        v[LOWER, j] = where(scale > 0.0, objective.lower[j] * per_unit, 0.0)
        v[UPPER, j] = where(scale > 0.0, objective.upper[j] * per_unit, 0.0)
    start(programme)
    return s_y


@routine
def _solve(objective: Objective, scratch: _Scratch, programme: Programme, k: int) -> Vector:
    v, basis, penalty = programme.vectors, scratch.basis, scratch.penalties[k]
    l1, l2 = penalty * objective.l1_ratio, penalty * (1.0 - objective.l1_ratio)
    for j in range(v.shape[1]):
        v[L1, j] = l1 * basis[_L1_FACTOR, j]
        v[L2, j] = where(l2 > 0.0, minimum(l2 * basis[_L2_FACTOR, j], 1e300), 0.0)
    before, earlier = scratch.penalties[max(k - 1, 0)], scratch.penalties[max(k - 2, 0)]
    extrapolate(programme, (penalty - before) / (before - earlier))
    return minimise(programme)


@routine
def _mean_square(columns: Ints, scratch: _Scratch, beta: Vectors) -> Vector:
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
def _restore_units(objective: Objective, basis: Vectors, v: Vectors, estimate: Vectors) -> None:
    """Turn β into coefficients of the columns as they came. One at a bound is exactly that."""
    constant_term = basis[_SHIFT, -1] + basis[_OFFSET, -1]
    for j in range(len(estimate)):
        beta, lower, upper = v[BETA, j], objective.lower[j], objective.upper[j]
        value = beta * (basis[_SCALE, j] / basis[_SCALE, -1])
        value = where(beta == v[LOWER, j], lower, where(beta == v[UPPER, j], upper, value))
        value = where(basis[_SCALE, j] > 0.0, value, 0.0)
        estimate[j] = minimum(maximum(value, lower), upper) + 0.0
        constant_term -= estimate[j] * (basis[_SHIFT, j] + basis[_OFFSET, j])
    if _is_centred(objective):
        estimate[0] += constant_term
