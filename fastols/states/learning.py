"""Learn the parameters of transforms, such as a mean to centre on, from each model's usable rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastols.errors import DataError
from fastols.formula.design import design_of
from fastols.formula.functions import learning_of, why_not_learnt
from fastols.formula.functions.entries import Moments, Quantiles, arguments_of
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Floats
from fastols.rows.loader import Loader
from fastols.rows.passes import Blocks
from fastols.states.quantiles import quantiles_of
from fastols.states.reduce import Plan, reduce_rows
from fastols.states.states import Triangles


def plan_designs(blocks: Blocks, loaders: Sequence[Loader]) -> list[Plan]:
    """The plans of some designs, with all that they learn. It takes a pass for each depth of nesting."""
    plans = [Plan(loader, {}) for loader in loaders]
    while ready := [(k, call) for k, plan in enumerate(plans) for call in _ready(plan)]:
        if not blocks.data.source.rereadable:
            obstacle = "a reader, unlike a table, dataset or path, can be read only once"
            raise DataError(why_not_learnt(ready[0][1], obstacle))
        needs = [learning_of(call).needs(*arguments_of(call)) for _, call in ready]
        for place, keys, answer in _answers(blocks, [plans[k] for k, _ in ready], needs):
            k, call = ready[place]
            parameters = learning_of(call).parameters(answer, *arguments_of(call))
            plans[k] = _knowing(plans[k], call, parameters, keys)
    return plans


def _answers(
    blocks: Blocks, plans: Sequence[Plan], needs: Sequence[Moments | Quantiles]
) -> Iterator[tuple[int, Keys, Any]]:
    """Each request's place, the groups and its answer, from one pass for each kind of request."""
    if moments := {k: one for k, one in enumerate(needs) if isinstance(one, Moments)}:
        own = [_of_columns(plans[k], one.columns) for k, one in moments.items()]
        keys, states = reduce_rows(blocks, own, Triangles)
        yield from ((k, keys, answer) for k, answer in zip(moments, states, strict=True))
    if quantiles := {k: one for k, one in enumerate(needs) if isinstance(one, Quantiles)}:
        own = [_of_columns(plans[k], [one.x]) for k, one in quantiles.items()]
        keys, found = quantiles_of(blocks, own, list(quantiles.values()))
        yield from ((k, keys, answer) for k, answer in zip(quantiles, found, strict=True))


def _waiting(plan: Plan) -> list[Node]:
    return [call for call in plan.design.learnt if call not in plan.learnt]


def _ready(plan: Plan) -> list[Node]:
    """The calls still to be learnt whose arguments can be computed."""
    waiting = _waiting(plan)
    return [call for call in waiting if not any(one in waiting for one in call.children[0].walk())]


def _of_columns(plan: Plan, columns: Sequence[Node]) -> Plan:
    """The plan of some columns on another's usable rows. As in R, they have no weights."""
    return replace(plan, loader=Loader(design_of(columns, plan.design, _waiting(plan))))


def _knowing(plan: Plan, call: Node, parameters: Floats, keys: Keys) -> Plan:
    """A plan with one more call learnt. An invalid group gets zeros, and shows in its status."""
    known = np.nan_to_num(parameters, posinf=0, neginf=0)
    known = known.reshape(keys.size, plan.design.n_variants, known.shape[1])
    known = known[:, :1] if (known == known[:, :1]).all() else known
    return Plan(plan.loader, {**plan.learnt, call: known}, plan.learnt_groups or GroupIndex(keys))
