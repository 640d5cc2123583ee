"""What each model has: its status, and which of its coefficients mean something."""

import numpy as np

from fastols.formula.coding import INTERCEPT, measured_from_baseline
from fastols.formula.design import Model
from fastols.formula.variables import Variable
from fastols.kernels.compiler import Flags, Indices, Ints
from fastols.kernels.solver import Solution
from fastols.states.states import States

# A model has the first that applies.
STATUSES = (
    "invalid_values",
    "too_few_rows",
    "not_converged",
    "saturated",
    "perfect_fit",
    "baseline_absent",
    "rank_deficient",
    "ok",
)
INVALID_VALUES, TOO_FEW_ROWS, NOT_CONVERGED = range(3)  # These have no estimates.
SATURATED, PERFECT_FIT, BASELINE_ABSENT, RANK_DEFICIENT, OK = range(3, 8)


def own_coefficients(model: Model, states: States) -> Flags:
    """Which coefficients R would give each group alone, where its first level is the baseline."""
    own = np.ones((states.size, len(model.coefficients)), np.bool_)
    for factor in model.factors:
        seen = states.seen[:, model.design.level_slices[factor]] > 0
        code = {level: index for index, level in enumerate(model.design.levels[factor])}
        uses = [
            (index, code[part.level], factor in coefficient.term.contrasted)
            for index, coefficient in enumerate(model.coefficients)
            for part in coefficient.column
            if part.input == factor
        ]
        if uses:
            columns, levels, contrasted = map(np.array, zip(*uses, strict=True))
            is_first = levels == seen.argmax(axis=1, keepdims=True)
            own[:, columns] &= seen[:, levels] & ~(contrasted & is_first)
    return own


def without_baseline(
    model: Model, states: States, selection: Flags | None, factor: Variable
) -> Flags | None:
    """The coefficients that are measured from a factor's baseline, in the groups that lack it."""
    seen = states.seen[:, model.design.level_slices[factor]]
    if factor.coding == "sum" or seen.shape[1] < 2 or seen[:, 0].all():
        return None
    hidden = np.zeros((states.size, len(model.coefficients)), np.bool_)
    for term, members in model.members.items():
        if factor in term.contrasted and members:
            measured = measured_from_baseline(factor, term, (INTERCEPT, *model.terms))
            columns = np.array([coefficient.term in measured for coefficient in model.coefficients])
            included = True if selection is None else selection[:, members[0]]
            hidden |= np.outer((seen[:, 0] == 0) & included, columns)
    return hidden


def without_any_baseline(model: Model, states: States, selection: Flags | None) -> Flags | None:
    """The coefficients that are measured from any absent baseline, if there are some."""
    found = (without_baseline(model, states, selection, factor) for factor in model.factors)
    masks = [mask for mask in found if mask is not None]
    return np.logical_or.reduce(masks) if masks else None


def needed_coefficients(model: Model, states: States) -> Flags:
    """The coefficients that a group needs a row for: its own, unless their column is all zero."""
    columns = model.positions[:-1]
    is_zero = (states.low[:, columns] == 0) & (states.high[:, columns] == 0)
    return own_coefficients(model, states) & (~is_zero | np.less(columns, 0))


def find_status(
    model: Model,
    states: States,
    solution: Solution,
    selection: Flags | None,
    absent: Flags | None,
    min_obs: int | Ints,
) -> Indices:
    """The status of each least-squares solution. ``absent`` is from ``without_any_baseline``."""
    nobs, rank = states.nobs, solution.rank
    listed = len(model.coefficients) if selection is None else selection.sum(axis=1)
    status = np.full(states.size, OK, np.int32)
    status[rank < listed] = RANK_DEFICIENT
    if absent is not None:
        status[absent.any(axis=1)] = BASELINE_ABSENT
    status[solution.residual_norm == 0] = PERFECT_FIT
    status[nobs < min_obs] = TOO_FEW_ROWS
    if len(thin := np.flatnonzero((nobs <= listed) & (nobs >= min_obs))):
        needed = needed_coefficients(model, states.take(thin))
        needed = (needed if selection is None else needed & selection[thin]).sum(axis=1)
        needed *= not model.formula.effects  # With those, any row is enough.
        status[thin[nobs[thin] == rank[thin]]] = SATURATED
        status[thin[nobs[thin] < np.maximum(needed, 1)]] = TOO_FEW_ROWS
    status[states.is_invalid] = INVALID_VALUES
    return status
