"""How precise each column of a model is. What is within that of other columns is aliased."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fastols.formula.design import Column, Model, Part
from fastols.formula.functions import function_of
from fastols.formula.syntax import Node
from fastols.formula.terms import EACH_PREDICTOR
from fastols.groups.keys import Keys
from fastols.groups.runs import Runs
from fastols.kernels.compiler import Floats
from fastols.kernels.triangles import DOUBLE_TOLERANCE, SINGLE_TOLERANCE
from fastols.rows.blocks import Block
from fastols.rows.expressions import Evaluator
from fastols.states.states import States, Triangles

_LearntByState = Mapping[Node, Floats]  # With a row for each state.


def column_tolerance(model: Model, states: States, learnt: _LearntByState) -> Floats:
    """(models, p + 1): a double's precision, or what a float32 input's rounding leaves of it.

    That rounding counts only if the input is in one column. Those of x and x² are not independent,
    and would hide a real curve.
    """
    tolerance = np.broadcast_to(DOUBLE_TOLERANCE, (states.size, len(model.coefficients) + 1))
    if "single" not in model.kinds.values():
        return tolerance
    singles = _singles_by_column(model)
    uses = Counter(node for own in singles for node in own)
    tolerance = tolerance.copy()
    for place, (coefficient, own) in enumerate(zip(model.coefficients, singles, strict=True)):
        if sole := [node for node in own if uses[node] == 1]:
            tolerance[:, place] = _rounding(model, coefficient.column, sole, states, learnt)
        elif coefficient.column == (Part(EACH_PREDICTOR.expression),):
            tolerance[:, place] = _scanned_rounding(model, states, uses)
    return tolerance


def with_shared_rounding(
    model: Model, states: Triangles, learnt: _LearntByState, tolerance: Floats, threads: int
) -> Floats:
    """Count the rounding of an input that is in several columns too, where that is all it adds.

    That is so if its first column is aliased once its rounding counts.
    """
    singles = _singles_by_column(model) if "single" in model.kinds.values() else []
    met: set[Node] = set()
    first = []
    for own in singles:
        first.append(met.isdisjoint(own))
        met.update(own)
    if all(first):
        return tolerance
    rounded = tolerance.copy()
    for place, (coefficient, own) in enumerate(zip(model.coefficients, singles, strict=True)):
        if own:
            rounded[:, place] = _rounding(model, coefficient.column, own, states, learnt)
    included = np.broadcast_to(first, (states.size, len(first)))
    ranks = [
        states.solve(model.positions, one, threads, included).rank for one in (rounded, tolerance)
    ]
    noise = ranks[0] < ranks[1]
    return np.where(noise[:, None], rounded, tolerance) if noise.any() else tolerance


def _expressions(column: Column) -> list[Node]:
    return [part.input for part in column if isinstance(part.input, Node)]


def _singles_in(model: Model, nodes: list[Node]) -> list[Node]:
    names = dict.fromkeys(name for node in nodes for name in node.columns())
    return [Node("name", name) for name in names if model.kinds[name] == "single"]


def _singles_by_column(model: Model) -> list[list[Node]]:
    return [_singles_in(model, _expressions(one.column)) for one in model.coefficients]


def _extreme(model: Model, states: States, column: Column) -> Floats:
    """A column's value that is furthest from zero."""
    place = model.design.position[column]
    low, high = states.low[:, place], states.high[:, place]
    return np.where(-low > high, low, high)


def _rounding(
    model: Model, column: Column, singles: list[Node], states: States, learnt: _LearntByState
) -> Floats | float:
    """How far rounding some inputs moves a column, relative to its size, where they are extreme."""
    if column == (Part(singles[0]),):
        return SINGLE_TOLERANCE
    nodes = _expressions(column)
    point = {node: _extreme(model, states, (Part(node),)) for node in model.predictors}
    runs = Runs(Keys([], states.size), np.arange(states.size + 1), None)
    block = Block(pa.Table.from_arrays([], []), 0, None, runs)

    def value(at: Mapping[Node, Floats]) -> Floats:
        return np.prod(list(map(Evaluator.at_points(block, learnt, at, nodes), nodes)), axis=0)

    here, moved = value(point), np.zeros(states.size)
    for node in singles:  # The smaller of the two steps, since the other may cross a jump.
        steps = (value(point | {node: point[node] * (1 + s * SINGLE_TOLERANCE)}) for s in (1, -1))
        moved += np.fmin(*(np.abs(there - here) for there in steps))
    size = np.fmax(np.abs(here), np.abs(_extreme(model, states, column)))
    return np.fmax(np.nan_to_num(moved / size, posinf=0.0), DOUBLE_TOLERANCE)


def _scanned_rounding(model: Model, states: States, uses: Counter[Node]) -> Floats:
    """The same for the predictors of each(…), whose inputs' ranges the states do not hold."""
    scanned = model.design.each["predictor"]
    choices = model.design.choices("predictor", np.arange(states.size))
    single = np.array(
        [any(not uses[one] for one in _singles_in(model, [node])) for node in scanned]
    )
    logarithm = np.array([function_of(node).log_base is not None for node in scanned])
    # A logarithm turns a relative error into an absolute one.
    size = np.abs(_extreme(model, states, (Part(EACH_PREDICTOR.expression),)))
    size = np.where(logarithm[choices] & (size > 0), size, 1.0)
    return np.where(single[choices], SINGLE_TOLERANCE / size, DOUBLE_TOLERANCE)
