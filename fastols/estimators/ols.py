"""From formulas and rows to solved models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastols.errors import DataError
from fastols.estimators.fitted import Fitted
from fastols.formula.design import Levels, Model, build_models, find_factors
from fastols.formula.expressions import LEARNT, Kind
from fastols.formula.syntax import Node
from fastols.formula.terms import Formula
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.solver import Solution
from fastols.kernels.state import DROPPED, INVALID, State
from fastols.rows.blocks import Block
from fastols.rows.data import Reading
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.levels import Usable, find_levels
from fastols.states import accuracy
from fastols.states.learning import plan_design
from fastols.states.reduce import Plan, reduce_rows


@dataclass(frozen=True)
class Request:
    """What to fit, apart from the formulas."""

    reading: Reading
    weights: str | None
    required: Sequence[str]  # Columns outside the formulas whose nulls drop a row.
    min_obs: int
    # The levels of each formula in a fit that these rows will be added to.
    earlier_levels: Mapping[Formula, Levels] = field(default_factory=dict)


class Family(NamedTuple):
    """Models that share their usable rows, and so one factored state."""

    keys: Keys
    models: list[Model]
    plan: Plan
    state: State
    redone: Flags  # By QR.
    full: Solution | None  # The solution of the first model, if checking the state gave it.
    aside: Reading  # Holds the rows of at least the states that are ``set_aside``.
    set_aside: Flags


def fit_formulas(request: Request, formulas: Sequence[Formula]) -> tuple[Keys, list[Fitted]]:
    """Fit each formula on its own complete rows, from as few states as that allows."""
    distinct = list(dict.fromkeys(formulas))
    if (
        request.reading.source.rereadable
        and not request.earlier_levels
        and _worth_sharing(distinct)
    ):
        families = reduce_families(request, [distinct], only_if_complete=True)
        families = families or reduce_families(request, _by_missing_rows(request.reading, distinct))
    else:
        families = reduce_families(request, [[formula] for formula in distinct])
    solved = {
        model.formula: solve_model(request, family, model)
        for family in families
        for model in family.models
    }
    return families[0].keys, [solved[formula] for formula in formulas]


def _worth_sharing(formulas: Sequence[Formula]) -> bool:
    if len(formulas) < 2 or any(formula.each for formula in formulas):
        return False
    union = len({term for formula in formulas for term in (*formula.terms, formula.response)})
    return union < 500 and union**2 <= sum((len(formula.terms) + 8) ** 2 for formula in formulas)


def _by_missing_rows(reading: Reading, formulas: Sequence[Formula]) -> list[list[Formula]]:
    """Sort formulas into families by which of their expressions are ever null or undefined."""
    used = {
        formula: {one.expression for one in (formula.response, *formula.variables)}
        for formula in formulas
    }
    nodes = list(set().union(*used.values()))

    def is_spoilt(inputs: Inputs, node: Node) -> bool:
        if any(part.calls(*LEARNT) for part in node.walk()):
            return True
        if node.kind == "name" and reading.kinds[str(node.value)] in ("text", "other"):
            return bool(inputs[Node("call", "is.na", (node,))].any())
        return not np.isfinite(inputs[node]).all()

    def work(block: Block, _: None) -> set[Node]:
        return {node for node in nodes if is_spoilt(Inputs(block), node)}

    found = reading.narrowed(None).map("Finding nulls", work, reading.block_size(len(nodes)))
    spoilt: set[Node] = set().union(*found)
    families: dict[frozenset[Node], list[Formula]] = {}
    for formula in formulas:
        families.setdefault(frozenset(used[formula] & spoilt), []).append(formula)
    return list(families.values())


def reduce_families(
    request: Request, formula_sets: Sequence[Sequence[Formula]], only_if_complete: bool = False
) -> list[Family]:
    """Reduce the rows to a trusted state for each set of formulas, on its common complete rows.

    With ``only_if_complete``, give up and return nothing if any row is dropped or invalid.
    """
    reading = request.reading
    by_reflections = not reading.source.rereadable
    for exact_levels in (False, True):
        model_sets = [describe_models(request, formulas, exact_levels) for formulas in formula_sets]
        plans = [plan_design(reading, models[0].design) for models in model_sets]
        keys, states = reduce_rows(reading, plans, by_reflections)
        if only_if_complete and states[0].counts[:, [DROPPED, INVALID]].any():
            return []
        if by_reflections or not any(
            _has_unused_level(request, models[0], state)
            for models, state in zip(model_sets, states, strict=True)
        ):
            break
    return [
        _secure(reading, keys, models, plan, state)
        for models, plan, state in zip(model_sets, plans, states, strict=True)
    ]


def describe_models(
    request: Request, formulas: Sequence[Formula], exact_levels: bool
) -> list[Model]:
    """Levels in any row are quick to find, and nearly always those in the usable rows."""
    reading = request.reading
    factors = list(
        dict.fromkeys(one for formula in formulas for one in find_factors(formula, reading.kinds))
    )
    usable = Usable(formulas, request.weights, request.required) if exact_levels else None
    try:
        levels = find_levels(reading, factors, usable, request.earlier_levels.get(formulas[0]))
        if levels:
            return build_models(formulas, reading.kinds, levels, request.weights, request.required)
        return _numeric_models(
            tuple(formulas), tuple(reading.kinds.items()), request.weights, tuple(request.required)
        )
    except DataError:
        if exact_levels or not reading.source.rereadable:
            raise
    return describe_models(request, formulas, exact_levels=True)


@lru_cache(maxsize=16)
def _numeric_models(
    formulas: tuple[Formula, ...],
    kinds: tuple[tuple[str, Kind], ...],
    weights: str | None,
    required: tuple[str, ...],
) -> list[Model]:
    """Without factors a model does not depend on the rows, so calls in a loop can share it."""
    return build_models(formulas, dict(kinds), {}, weights, required)


def _has_unused_level(request: Request, model: Model, state: State) -> bool:
    design = model.design
    for factor, place in design.level_slices.items():
        seen = state.seen[:, place].sum(axis=0)
        earlier = request.earlier_levels.get(model.formula, {}).get(factor, ())
        unused = (
            level for level, used in zip(design.levels[factor], seen, strict=True) if not used
        )
        if factor.levels is None and any(level not in earlier for level in unused):
            return True
    return False


def _secure(reading: Reading, keys: Keys, models: list[Model], plan: Plan, state: State) -> Family:
    """Factor cross-products by Cholesky, and redo by QR the groups for which that is not safe."""
    if not reading.source.rereadable:
        none = np.zeros(state.size, np.bool_)
        return Family(keys, models, plan, state, none, None, reading, none)
    unsafe, solution = accuracy.try_cholesky(models[0], state, reading.threads)
    if not unsafe.any():
        return Family(keys, models, plan, state, unsafe, solution, reading, unsafe)
    doubtful = unsafe if solution is None else unsafe | accuracy.rough(solution)
    few = accuracy.set_aside(reading, keys, plan, state, doubtful)
    accuracy.redo_by_reflections(few, keys, plan, state, unsafe)
    return Family(keys, models, plan, state, unsafe, None, few, doubtful)


def solve_model(
    request: Request,
    family: Family,
    model: Model,
    noise: Floats | None = None,
    refined: bool = True,
) -> Fitted:
    """Solve one of a family's models, refining where that helps and the rows can be read again.

    ``noise`` may leave columns out, and may list several models for each state in turn.
    """
    reading, state, copies = request.reading, family.state, slice(None)
    known = family.full if noise is None and model is family.models[0] else None
    if noise is not None and len(noise) > state.size:
        copies = np.repeat(np.arange(state.size), len(noise) // state.size)  # type: ignore[assignment]
        state = state.take(copies)
    fitted = Fitted.solve(model, state, request.min_obs, reading.threads, noise, known, new_array)
    fitted = fitted.numbered(family.keys.size)
    if family.plan.learnt:
        learnt = {
            node: by[fitted.group, fitted.lane % by.shape[1]]
            for node, by in family.plan.learnt.items()
        }
        fitted = replace(fitted, learnt=learnt)
    if refined and reading.source.rereadable:
        chosen = (family.redone[copies] | accuracy.rough(fitted.solution)) & fitted.has_estimates
        if chosen.any():
            rows = family.aside if family.set_aside[copies][chosen].all() else reading
            accuracy.refine(rows, family.keys, family.plan, fitted, chosen)
    return fitted
