"""What each model has: its status, and which of its coefficients mean something."""

import numpy as np

from fastols.formula.coding import INTERCEPT, measured_from_baseline
from fastols.formula.design import Model
from fastols.formula.variables import Variable
from fastols.kernels.compiler import Flags, Floats, Indices
from fastols.kernels.solver import RANK, RESIDUAL, Solution
from fastols.kernels.state import INVALID, NOBS, State

# A model has the first that applies.
STATUSES = (
    "invalid_values",
    "too_few_rows",
    "saturated",
    "perfect_fit",
    "baseline_absent",
    "rank_deficient",
    "ok",
)
INVALID_VALUES, TOO_FEW_ROWS, SATURATED, PERFECT_FIT, BASELINE_ABSENT, RANK_DEFICIENT, OK = range(7)


def own_coefficients(model: Model, state: State) -> Flags:
    """Which coefficients R would give each group alone, where its first level is the baseline."""
    own = np.ones((state.size, len(model.coefficients)), np.bool_)
    for factor in model.factors:
        seen = state.seen[:, model.design.level_slices[factor]] > 0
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


def baseless(model: Model, state: State, noise: Floats, factor: Variable) -> Flags | None:
    """The coefficients that are measured from a factor's baseline, in the groups that lack it."""
    seen = state.seen[:, model.design.level_slices[factor]]
    if seen.shape[1] < 2 or seen[:, 0].all():
        return None
    hidden = np.zeros((state.size, len(model.coefficients)), np.bool_)
    for term, members in model.members.items():
        if factor in term.contrasted and members:
            measured = measured_from_baseline(factor, term, (INTERCEPT, *model.terms))
            columns = np.array([coefficient.term in measured for coefficient in model.coefficients])
            hidden |= np.outer((seen[:, 0] == 0) & (noise[:, members[0]] > 0), columns)
    return hidden


def all_baseless(model: Model, state: State, noise: Floats) -> Flags | None:
    found = (baseless(model, state, noise, factor) for factor in model.factors)
    masks = [mask for mask in found if mask is not None]
    return np.logical_or.reduce(masks) if masks else None


def find_status(
    model: Model, state: State, solution: Solution, noise: Floats, selected: bool, min_obs: int
) -> Indices:
    nobs, rank = state.counts[:, NOBS], solution.summary[:, RANK]
    included = noise[:, :-1] > 0 if selected else None
    listed = needed = len(model.coefficients) if included is None else included.sum(axis=1)
    if model.factors:
        own = own_coefficients(model, state)
        needed = (own if included is None else own & included).sum(axis=1)
    status = np.full(state.size, OK, np.int32)
    status[rank < listed] = RANK_DEFICIENT
    if (hidden := all_baseless(model, state, noise)) is not None:
        status[hidden.any(axis=1)] = BASELINE_ABSENT
    status[solution.summary[:, RESIDUAL] == 0] = PERFECT_FIT
    status[nobs == rank] = SATURATED
    status[nobs < np.maximum(needed, max(min_obs, 1))] = TOO_FEW_ROWS
    status[state.counts[:, INVALID] > 0] = INVALID_VALUES
    return status
