"""The plan of a fit's passes over its rows: from formulas to families of trusted states."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastols.errors import DataError, shorten
from fastols.estimators.absorbed.fitting import Absorber, ready_for_effects
from fastols.estimators.family import Family, by_model, number_models
from fastols.estimators.spec import Spec
from fastols.estimators.tolerance import column_tolerance
from fastols.formula.design import Levels, Model, build_models, find_factors
from fastols.formula.expressions import Kind
from fastols.formula.functions import learns
from fastols.formula.syntax import Node
from fastols.formula.terms import Formula
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Flags
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs, level_codes
from fastols.rows.levels import Usable, arrange_levels, distinct_values
from fastols.rows.loader import Loader
from fastols.rows.passes import Blocks
from fastols.states.accuracy import Improver, factor
from fastols.states.learning import plan_designs
from fastols.states.reduce import Plan, blocks_for, reduce_rows
from fastols.states.states import CrossProducts, States, Triangles

Sets = list[Sequence[Formula]]  # The formulas of each family.
_loader_of = lru_cache(maxsize=16)(Loader)


class Addition(NamedTuple):
    """What is different about rows that will be added to an earlier fit."""

    levels: Mapping[Formula, Levels]  # That fit's, which keep their baselines.
    met_invalid: Flags  # Invalid rows are dropped, and this one flag is then set.


def reduce_formulas(
    spec: Spec,
    data: Data,
    executor: Executor,
    common_rows: bool = False,
    addition: Addition | None = None,
) -> tuple[list[Family], Blocks]:
    """The states of each formula's complete rows, or of their ``common_rows``; and the rows' blocks.

    Most fits make one pass. The others each serve all the formulas, and come only where needed:
    for levels, for learnt transforms, to start again if a guess was wrong, and for QR.
    """
    data = ready_for_effects(spec, data)
    rereadable = data.source.rereadable
    # Two guesses: that formulas have the same complete rows, and that those hold every level.
    shared = common_rows or (
        rereadable and not spec.models and _worth_sharing(spec.formulas, addition)
    )
    sets: Sets = [spec.formulas] if shared else [[formula] for formula in spec.formulas]
    exact_levels, blocks = bool(spec.models), None
    while True:
        model_sets = describe_models(spec, data, executor, sets, exact_levels, addition)
        designs = [models[0].design for models in model_sets]
        blocks = blocks or blocks_for(designs, data, executor, spec.covariance.rows_a_group)
        loaders = [
            Loader(one, addition.met_invalid) if addition else _loader_of(one) for one in designs
        ]
        plans = plan_designs(blocks, loaders)
        keys, states = reduce_rows(blocks, plans, CrossProducts if rereadable else Triangles)
        if not common_rows and len(split := _split(sets, states, data, executor)) > len(sets):
            sets = split
        elif rereadable and not exact_levels and _has_unused_level(model_sets, states, addition):
            exact_levels = True
        else:
            break
    for models, own in zip(model_sets, states, strict=True):
        if own.is_invalid.any() or (addition and addition.met_invalid[0]):
            _require_known_levels(spec, data, executor, models)
    found = zip(model_sets, plans, states, strict=True)
    families = [_trusted(blocks, keys, *own) for own in found]
    for k, (family, plan) in enumerate(zip(families, plans, strict=True)):
        if family.models[0].formula.effects:
            families[k] = Absorber(family, plan, blocks, spec.covariance.needs_rows).absorb()
    return families, blocks


def _worth_sharing(formulas: Sequence[Formula], addition: Addition | None) -> bool:
    """Whether one state of all the formulas' columns can serve them, and is quicker than one each."""
    if len(formulas) < 2 or any(formula.each for formula in formulas):
        return False
    if len({formula.effects for formula in formulas}) > 1:
        return False
    earlier = {pair for own in addition.levels.values() for pair in own.items()} if addition else ()
    if len(earlier) > len(dict(earlier)):
        return False
    union = len({term for formula in formulas for term in (*formula.terms, formula.response)})
    return union < 500 and union**2 <= sum((len(formula.terms) + 8) ** 2 for formula in formulas)


def describe_models(
    spec: Spec,
    data: Data,
    executor: Executor,
    sets: Sets,
    exact_levels: bool,
    addition: Addition | None = None,
) -> list[list[Model]]:
    """Each set's models on one design, with the levels of its usable rows or else of all rows.

    The latter are found in one quick pass, and are nearly always the same.
    """
    if spec.models:
        return [[model] for model in spec.models]
    factors = [
        list(dict.fromkeys(one for formula in own for one in find_factors(formula, data.kinds)))
        for own in sets
    ]
    every_factor = list(dict.fromkeys(one for own in factors for one in own))

    def describe(formulas: Sequence[Formula], own: Sequence) -> list[Model]:
        if not own:
            kinds = tuple(data.kinds.items())
            return _numeric_models(tuple(formulas), kinds, spec.weights, tuple(spec.required))
        usable = Usable(formulas, spec.weights, spec.required)
        found = distinct_values(data, executor, own, usable) if exact_levels else anywhere
        earlier = _earlier_levels(formulas, addition)
        levels = {one: arrange_levels(data, one, found.get(one), earlier) for one in own}
        return build_models(formulas, data.kinds, levels, spec.weights, spec.required)

    try:
        anywhere = {} if exact_levels else distinct_values(data, executor, every_factor, None)
        return list(map(describe, sets, factors))
    except DataError:  # The fault may lie in rows that are not used.
        if exact_levels or not data.source.rereadable:
            raise
    return describe_models(spec, data, executor, sets, True, addition)


def _earlier_levels(formulas: Sequence[Formula], addition: Addition | None) -> Levels:
    own = (addition.levels[formula] for formula in formulas) if addition else ()
    return {factor: levels for some in own for factor, levels in some.items()}


@lru_cache(maxsize=16)
def _numeric_models(
    formulas: tuple[Formula, ...],
    kinds: tuple[tuple[str, Kind], ...],
    weights: str | None,
    required: tuple[str, ...],
) -> list[Model]:
    """Models without factors, which do not depend on the rows, so calls in a loop can share them."""
    return build_models(formulas, dict(kinds), {}, weights, required)


def _split(sets: Sets, states: Sequence[States], data: Data, executor: Executor) -> Sets:
    """Part the formulas whose shared state dropped rows, or is invalid, for only some of them."""
    if len(sets) == 1 < len(sets[0]) and (states[0].n_dropped.any() or states[0].is_invalid.any()):
        by_nulls = _by_missing_rows(sets[0], data, executor)
        if len(by_nulls) > 1:
            return by_nulls
    parted: Sets = []
    for formulas, own in zip(sets, states, strict=True):
        apart = len(formulas) > 1 and own.is_invalid.any()
        parted += [[formula] for formula in formulas] if apart else [formulas]
    return parted


def _by_missing_rows(formulas: Sequence[Formula], data: Data, executor: Executor) -> Sets:
    """Sort formulas into families by which of their expressions are ever null or undefined."""
    used = {
        formula: {one.expression for one in (formula.response, *formula.variables)}
        for formula in formulas
    }
    nodes = list(set().union(*used.values()))

    def is_incomplete(inputs: Inputs, node: Node) -> bool:
        if learns(node):
            return True
        if node.kind == "name" and data.kinds[str(node.value)] in ("text", "other"):
            return bool(inputs[Node("call", "is.na", (node,))].any())
        return not np.isfinite(inputs[node]).all()

    def work(block: Block, _: None) -> set[Node]:
        return {node for node in nodes if is_incomplete(Inputs(block), node)}

    blocks = Blocks(data.ungrouped(), executor, data.block_size(len(nodes)))
    incomplete: set[Node] = set().union(*blocks.map("Finding nulls", work))
    families: dict[frozenset[Node], list[Formula]] = {}
    for formula in formulas:
        families.setdefault(frozenset(used[formula] & incomplete), []).append(formula)
    return list(families.values())


def _has_unused_level(
    model_sets: Sequence[Sequence[Model]], states: Sequence[States], addition: Addition | None
) -> bool:
    for models, own in zip(model_sets, states, strict=True):
        design = models[0].design
        earlier = _earlier_levels([one.formula for one in models], addition)
        for variable, place in design.level_slices.items():
            used = zip(design.levels[variable], own.seen[:, place].sum(axis=0), strict=True)
            unused = {level for level, seen in used if not seen}
            if variable.levels is None and unused.difference(earlier.get(variable, ())):
                return True
    return False


def _require_known_levels(
    spec: Spec, data: Data, executor: Executor, models: Sequence[Model]
) -> None:
    """Raise if a source has gained a level since they were found. Its rows look merely invalid."""
    if data.scan.table is not None or not data.source.rereadable:
        return
    levels = models[0].design.levels
    usable = Usable([model.formula for model in models], spec.weights, spec.required)
    for one, values in distinct_values(data, executor, list(levels), usable).items():
        if level_codes(values, levels[one], one).null_count:
            raise DataError(
                f"The data changed while it was read: {shorten(one.label)} gained a level. "
                "Fit it again once nothing is writing to it."
            )


def _trusted(
    blocks: Blocks, keys: Keys, models: Sequence[Model], plan: Plan, states: States
) -> Family:
    """Factor any cross-products, and redo by QR the groups for which that is not safe."""
    if isinstance(states, Triangles):
        return Family(keys, models, states, plan.learnt)
    assert isinstance(states, CrossProducts)
    improver = Improver(blocks, keys, plan, states)
    learnt = plan.learnt and by_model(plan.learnt, *number_models(keys.size, states.size))
    tolerance = column_tolerance(models[0], states, learnt)
    triangles, solution, redone = factor(
        states, models[0], tolerance, blocks.executor.threads, improver.by_qr
    )
    return Family(keys, models, triangles, plan.learnt, solution, improver, redone)
