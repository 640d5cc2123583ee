"""Penalised and bounded fits of factored states, along a path, and their cross-validation."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.active_set import BETA, GRADIENT, N_VECTORS, Programme, degrees_of_freedom
from fastols.kernels.compiler import Floats, onward, routine
from fastols.kernels.objective import (
    L1_FACTOR,
    SCALE,
    Objective,
    Scratch,
    load_root,
    mean_square,
    pose,
    restore_units,
    solve_at,
)
from fastols.kernels.simd.layouts import (
    constant,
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
    address_of,
    anywhere,
    largest,
    magnitude,
    maximum,
    minimum,
    splat,
    sqrt,
    view,
    where,
)
from fastols.kernels.state import (
    WEIGHT,
    State,
    clear,
    copy,
    gather_state,
    merge,
    state_of,
    view_state,
)
from fastols.thresholds import THRESHOLDS

# Along the last axis of ``Paths.summary``. RESIDUAL and TOTAL are the roots of those sums of squares,
# NONZERO counts slopes, VIOLATION is of the optimality conditions, and STEEPEST is the largest
# gradient of a penalised column, in the units of λρ.
RESIDUAL, TOTAL, NONZERO, VIOLATION, DF_MODEL, STEEPEST = range(6)
N_SUMMARIES = 6
# Along the last axis of a cross-validation, with VIOLATION: the folds' weighted mean error, their
# weighted sum of squares about it, and their weight.
MEAN_ERROR, SCATTER, FOLD_WEIGHT = range(3)


class Paths(NamedTuple):
    """The fits of many models, each under several penalties."""

    summary: Floats  # (models, penalties, N_SUMMARIES)
    estimate: Floats  # (models, penalties, p). It and DF_MODEL are filled only if it has space.

    @classmethod
    def empty(cls, models: int, penalties: int, p: int) -> "Paths":
        """Space for results; with a ``p`` of 0, for their summaries alone."""
        return cls(np.empty((models, penalties, N_SUMMARIES)), np.empty((models, penalties, p)))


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
) -> tuple[bool, Scratch, Programme]:
    p, width = len(objective.lower), states.triangle.shape[1]
    across = width <= THRESHOLDS.widest_penalised_across
    shapes = (out.summary.shape[1],), (5, p + 1), (p + 1, width + 1), (states.moments.shape[2] + 1,)
    scratch = new_buffers(across, *shapes, out.summary.shape[1:], out.estimate.shape[1:])
    gram, vectors, factor = new_buffers(across, (p + 1, p + 1), (N_VECTORS, p), (p, p))
    order, rows = np.empty(p + 1, np.int64), np.empty(p, np.int64)
    return across, Scratch(*scratch), Programme(gram, vectors, factor, order, rows)


@in_both_layouts
def solve_paths(
    like: Vector,
    states: State,
    objective: Objective,
    penalties: Floats,
    out: Paths,
    state_buffers: State,
    buffers: Scratch,
    programme_buffers: Programme,
) -> None:
    """Fit each state under each of its penalties in turn, into ``out``."""
    state = view_state(state_buffers, like)
    scratch, programme = _view(buffers, programme_buffers, like)
    v, first_slope = programme.vectors, int(objective.columns[0] < 0)
    for first in range(0, len(penalties), n_models(like)):
        models = minimum(positions(first, like), len(penalties) - 1)  # The last fills spare lanes.
        gather_state(states, models, state)
        gather(penalties, models, scratch.penalties)
        s_y, root_weight = pose(state, objective, scratch, programme), sqrt(state.counts[WEIGHT])
        for k in range(len(scratch.penalties)):
            summary = scratch.summary[k]
            summary[VIOLATION] = solve_at(objective, scratch, programme, k)
            rms = sqrt(mean_square(objective.columns, scratch, v[BETA])) / scratch.basis[SCALE, -1]
            summary[RESIDUAL], summary[TOTAL] = rms * root_weight, s_y * root_weight
            summary[NONZERO] = summary[STEEPEST] = constant(0.0, like)
            for j in range(first_slope, v.shape[1]):
                factor = scratch.basis[L1_FACTOR, j]
                gradient = where(factor > 0.0, magnitude(v[GRADIENT, j]) / factor, 0.0)
                summary[STEEPEST] = maximum(gradient, summary[STEEPEST])
                summary[NONZERO] += where(v[BETA, j] != 0.0, 1.0, 0.0)
            if scratch.estimate.size:
                restore_units(objective, scratch.basis, v, scratch.estimate[k])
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
    buffers: Scratch,
    programme_buffers: Programme,
) -> None:
    """Score each model's penalties on each of its folds, when fitted to the others."""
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
            pose(training, objective, scratch, programme)
            _gather_fold(folds, begin + float(f), end, fold)
            _score_fold(fold, size, objective, scratch, programme)
            merge(earlier, fold, scratch.row, True)
        scatter(scratch.summary, out, models)


@routine
def _view(buffers: Scratch, programme: Programme, like: Vector) -> tuple[Scratch, Programme]:
    penalties, basis, root, row, summary, estimate = buffers
    gram, vectors, factor, order, rows = programme
    inputs = view(penalties, like), view(basis, like), view(root, like), view(row, like)
    return (
        Scratch(*inputs, view(summary, like), view(estimate, like)),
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
    fold: State, size: Vector, objective: Objective, scratch: Scratch, programme: Programme
) -> None:
    """Add a fold's mean squared errors along the path to their running mean and scatter."""
    load_root(fold, objective.columns, scratch)
    weight, unscale = fold.counts[WEIGHT], 1.0 / (scratch.basis[SCALE, -1] * size)
    for k in range(len(scratch.penalties)):
        violation, summary = solve_at(objective, scratch, programme, k), scratch.summary[k]
        error = mean_square(objective.columns, scratch, programme.vectors[BETA]) * unscale * unscale
        gap, before = where(weight > 0.0, error - summary[MEAN_ERROR], 0.0), summary[FOLD_WEIGHT]
        share = where(weight > 0.0, weight / (before + weight), 0.0)
        summary[MEAN_ERROR] += share * gap
        summary[SCATTER] += share * before * gap * gap
        summary[FOLD_WEIGHT] += weight
        summary[VIOLATION] = maximum(where(weight > 0.0, violation, 0.0), summary[VIOLATION])
