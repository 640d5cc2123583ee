"""Learn ``center``, ``scale`` and orthogonal ``poly`` from each group's usable rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastols.errors import DataError
from fastols.formula.design import Design, design_of
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex
from fastols.kernels.compiler import Floats
from fastols.rows.data import Blocks
from fastols.rows.loader import Loader
from fastols.states.merge import Reduced
from fastols.states.reduce import Plan, reduce_rows
from fastols.states.states import Triangles

_VANISHED = 1e-8  # A polynomial that is this small at every row does not exist in the group.


def plan_designs(blocks: Blocks, loaders: Sequence[Loader]) -> list[Plan]:
    """Learn what some designs need: a pass for each depth of nesting, and another for polynomials."""
    plans = [Plan(loader, {}) for loader in loaders]
    if any(plan.design.learnt for plan in plans) and not blocks.data.source.rereadable:
        raise DataError(
            "center(), scale() and poly() need a pass of their own, but a reader can be read only "
            "once. Pass a table, dataset or path, or use poly(…, raw=TRUE)."
        )
    while ready := [(k, node) for k, plan in enumerate(plans) for node in _ready(plan)]:
        keys, states = _reduce(blocks, [(plans[k], [node.children[0]]) for k, node in ready])
        index = GroupIndex(keys)
        learnt = dict(zip(ready, map(_location_and_spread, states), strict=True))
        if bases := [(k, node) for k, node in ready if node.calls("orthogonal")]:
            wanted = [
                (_knowing(plans[k], _scaled(node), learnt[k, node], index), _powers(node))
                for k, node in bases
            ]
            for basis, powers in zip(bases, _reduce(blocks, wanted).states, strict=True):
                learnt[basis] = np.column_stack([learnt[basis], _recurrence(powers)])
        for (k, node), parameters in learnt.items():
            plans[k] = _knowing(plans[k], node, parameters, index)
    return plans


def _waiting(plan: Plan) -> list[Node]:
    return [node for node in plan.design.learnt if node not in plan.learnt]


def _ready(plan: Plan) -> list[Node]:
    """The transforms still to be learnt whose arguments can be computed."""
    waiting = _waiting(plan)
    return [node for node in waiting if not any(one in waiting for one in node.children[0].walk())]


def _knowing(plan: Plan, node: Node, parameters: Floats, groups: GroupIndex) -> Plan:
    return Plan(plan.loader, {**plan.learnt, node: _by_variant(parameters, plan.design)}, groups)


def _reduce(blocks: Blocks, wanted: Sequence[tuple[Plan, list[Node]]]) -> Reduced[Triangles]:
    """Unweighted states, as in R, of some columns on each plan's usable rows."""
    plans = [
        replace(plan, loader=Loader(design_of(columns, plan.design, _waiting(plan))))
        for plan, columns in wanted
    ]
    return reduce_rows(blocks, plans, Triangles)


def _scaled(basis: Node) -> Node:
    return Node("call", "scale", basis.children[:1])


def _powers(basis: Node) -> list[Node]:
    scaled, degree = _scaled(basis), int(basis.children[1].value)  # type: ignore[arg-type]
    return [Node("chain", ("^",), (scaled, Node("number", k))) for k in range(1, degree + 1)]


def _by_variant(parameters: Floats, design: Design) -> Floats:
    shaped = parameters.reshape(-1, design.n_variants, parameters.shape[1])
    return shaped[:, :1] if (shaped == shaped[:, :1]).all() else shaped


def _location_and_spread(state: Triangles) -> Floats:
    """The two parts of a column's mean, and its standard deviation.

    A constant is only centred, and an invalid group left as it is, to show in the status.
    """
    spread = np.abs(state.r[:, 0, 0]) / np.sqrt(state.nobs - 1)
    shift, offset = state.shift[:, 0], state.offset[:, 0]
    varies = spread > 2.0**-46 * np.abs(shift)
    return np.nan_to_num(
        np.column_stack([shift, offset, np.where(varies, spread, 1.0)]), posinf=0, neginf=0
    )


def _recurrence(state: Triangles) -> Floats:
    """1/√n, then each α and β of the orthonormal polynomials, from the R of 1, z, z², ….

    As Golub and Welsch showed, αₖ = Rₖ,ₖ₊₁/Rₖₖ − Rₖ₋₁,ₖ/Rₖ₋₁,ₖ₋₁ and βₖ₊₁ = Rₖ₊₁,ₖ₊₁/Rₖₖ.
    """
    root = np.sqrt(state.nobs[:, None])
    diagonal = np.hstack([root, np.diagonal(state.r, 0, 1, 2)])
    above = np.hstack([root * state.means[:, :1], np.diagonal(state.r, 1, 1, 2)])
    alpha = np.diff(above / diagonal[:, :-1], prepend=0.0)
    beta = np.abs(diagonal[:, 1:] / diagonal[:, :-1])
    exists = np.logical_and.accumulate(beta > _VANISHED, axis=1)
    had_parent = np.hstack([np.ones_like(exists[:, :1]), exists[:, :-1]])
    pairs = np.stack([np.where(had_parent, alpha, 0.0), np.where(exists, beta, 0.0)], axis=2)
    return np.nan_to_num(
        np.hstack([1 / root, pairs.reshape(len(root), 2 * beta.shape[1])]), posinf=0, neginf=0
    )
