"""Learn ``center``, ``scale`` and orthogonal ``poly`` from each group's usable rows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from fastols.errors import DataError
from fastols.formula.design import Design, design_of
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex
from fastols.kernels.compiler import Floats
from fastols.kernels.state import NOBS, OFFSET, SHIFT, State
from fastols.rows.data import Reading
from fastols.rows.loader import Loader
from fastols.states.reduce import Plan, reduce_rows

_VANISHED = 1e-8  # A polynomial that is this small at every row does not exist in the group.

_loader_of = lru_cache(maxsize=16)(Loader)


def plan_design(reading: Reading, design: Design) -> Plan:
    """Learn what a design needs: a pass for each depth of nesting, and another for polynomials."""
    plan = Plan(_loader_of(design), {})
    if design.learnt and not reading.source.rereadable:
        raise DataError(
            "center(), scale() and poly() need a pass of their own, but a reader can be read only "
            "once. Pass a table, dataset or path, or use poly(…, raw=TRUE)."
        )
    while waiting := [node for node in design.learnt if node not in plan.learnt]:
        ready = [
            node for node in waiting if not any(part in waiting for part in node.children[0].walk())
        ]
        plan, states = _reduce(reading, plan, [[node.children[0]] for node in ready], waiting)
        learnt = {
            node: _location_and_spread(state) for node, state in zip(ready, states, strict=True)
        }
        if bases := [node for node in ready if node.calls("orthogonal")]:
            scaled = {
                Node("call", "scale", node.children[:1]): _by_variant(learnt[node], design)
                for node in bases
            }
            interim = replace(plan, learnt={**plan.learnt, **scaled})
            _, states = _reduce(reading, interim, list(map(_powers, bases)), waiting)
            for node, state in zip(bases, states, strict=True):
                learnt[node] = np.column_stack([learnt[node], _recurrence(state)])
        shaped = {node: _by_variant(known, design) for node, known in learnt.items()}
        plan = replace(plan, learnt={**plan.learnt, **shaped})
    return plan


def _reduce(
    reading: Reading, plan: Plan, column_sets: list[list[Node]], waiting: list[Node]
) -> tuple[Plan, list[State]]:
    """Unweighted states, as in R, of sets of columns on the design's usable rows."""
    designs = [design_of(columns, plan.design, waiting) for columns in column_sets]
    plans = [replace(plan, loader=Loader(design)) for design in designs]
    keys, states = reduce_rows(reading, plans, factored=True)
    return replace(plan, learnt_groups=plan.learnt_groups or GroupIndex(keys)), states


def _powers(basis: Node) -> list[Node]:
    scaled, degree = Node("call", "scale", basis.children[:1]), int(basis.children[1].value)  # type: ignore[arg-type]
    return [Node("chain", ("^",), (scaled, Node("number", k))) for k in range(1, degree + 1)]


def _by_variant(parameters: Floats, design: Design) -> Floats:
    shaped = parameters.reshape(-1, design.n_variants, parameters.shape[1])
    return shaped[:, :1] if (shaped == shaped[:, :1]).all() else shaped


def _location_and_spread(state: State) -> Floats:
    """A constant is only centred, and an invalid group left as it is, to show in the status."""
    spread = np.abs(state.triangle[:, 0, 0]) / np.sqrt(state.counts[:, NOBS] - 1)
    shift, offset = state.moments[:, SHIFT, 0], state.moments[:, OFFSET, 0]
    varies = spread > 2.0**-46 * np.abs(shift)
    return np.nan_to_num(
        np.column_stack([shift, offset, np.where(varies, spread, 1.0)]), posinf=0, neginf=0
    )


def _recurrence(state: State) -> Floats:
    """1/√n, then each α and β of the orthonormal polynomials, from the R of 1, z, z², ….

    As Golub and Welsch showed, αₖ = Rₖ,ₖ₊₁/Rₖₖ − Rₖ₋₁,ₖ/Rₖ₋₁,ₖ₋₁ and βₖ₊₁ = Rₖ₊₁,ₖ₊₁/Rₖₖ.
    """
    root = np.sqrt(state.counts[:, [NOBS]])
    diagonal = np.hstack([root, np.diagonal(state.triangle, 0, 1, 2)])
    above = np.hstack([root * state.means[:, :1], np.diagonal(state.triangle, 1, 1, 2)])
    alpha = np.diff(above / diagonal[:, :-1], prepend=0.0)
    beta = np.abs(diagonal[:, 1:] / diagonal[:, :-1])
    exists = np.logical_and.accumulate(beta > _VANISHED, axis=1)
    had_parent = np.hstack([np.ones_like(exists[:, :1]), exists[:, :-1]])
    pairs = np.stack([np.where(had_parent, alpha, 0.0), np.where(exists, beta, 0.0)], axis=2)
    return np.nan_to_num(
        np.hstack([1 / root, pairs.reshape(len(root), 2 * beta.shape[1])]), posinf=0, neginf=0
    )
