"""Learn the parameters of transforms, such as a mean to centre on, from each model's usable rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastols.errors import DataError
from fastols.formula.design import design_of
from fastols.formula.functions import learning_of, why_not_learnt
from fastols.formula.functions.entries import arguments_of
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex
from fastols.kernels.compiler import Floats
from fastols.rows.data import Blocks
from fastols.rows.loader import Loader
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
        wanted = [
            _of_columns(plans[k], one.columns) for (k, _), one in zip(ready, needs, strict=True)
        ]
        keys, answers = reduce_rows(blocks, wanted, Triangles)
        groups = GroupIndex(keys)
        for (k, call), answer in zip(ready, answers, strict=True):
            parameters = learning_of(call).parameters(answer, *arguments_of(call))
            plans[k] = _knowing(plans[k], call, parameters, groups)
    return plans


def _waiting(plan: Plan) -> list[Node]:
    return [call for call in plan.design.learnt if call not in plan.learnt]


def _ready(plan: Plan) -> list[Node]:
    """The calls still to be learnt whose arguments can be computed."""
    waiting = _waiting(plan)
    return [call for call in waiting if not any(one in waiting for one in call.children[0].walk())]


def _of_columns(plan: Plan, columns: Sequence[Node]) -> Plan:
    """The plan of some columns on another's usable rows. As in R, they have no weights."""
    return replace(plan, loader=Loader(design_of(columns, plan.design, _waiting(plan))))


def _knowing(plan: Plan, call: Node, parameters: Floats, groups: GroupIndex) -> Plan:
    """A plan with one more call learnt. An invalid group gets zeros, and shows in its status."""
    known = np.nan_to_num(parameters, posinf=0, neginf=0)
    known = known.reshape(groups.size, -1 if groups.size else 1, known.shape[1])
    known = known[:, :1] if (known == known[:, :1]).all() else known
    return Plan(plan.loader, {**plan.learnt, call: known}, groups)
