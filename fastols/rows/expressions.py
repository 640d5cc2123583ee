"""Evaluate expressions on a block of rows, as R would: NaN stands for both null and undefined."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastols.formula.constants import literal
from fastols.formula.design import MICROSECONDS_A_DAY
from fastols.formula.expressions import is_comparison
from fastols.formula.functions import function_of
from fastols.formula.syntax import Node
from fastols.io.arrays import canonical, flags_of
from fastols.kernels.compiler import Flags, Floats
from fastols.rows.blocks import Block
from fastols.rows.comparisons import compare, unless_null
from fastols.rows.doubles import permuted


def _power(base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) or exponent % 1 != 0:
        return base**exponent
    if exponent == 2:
        return base * base
    magnitude = np.abs(base) ** exponent  # NumPy is twenty times slower on a negative base.
    return np.copysign(magnitude, base) if exponent % 2 else magnitude


_ARITHMETIC: dict[str, Callable[..., Any]] = {"+": np.add, "-": np.subtract, "*": np.multiply}
_ARITHMETIC |= {"/": np.divide, "^": _power, "%%": np.mod}
_PREFIX: dict[str, Callable[..., Any]] = {"-": np.negative, "+": np.positive, "!": lambda x: 1 - x}


class Evaluator:
    """The values of expressions on one block, in run order, each computed once and kept alive."""

    def __init__(self, block: Block, learnt: Mapping[Node, Floats] | None = None) -> None:
        """``learnt`` has a row of parameters for each run."""
        self.block, self.learnt = block, learnt or {}
        self.known: dict[Node, Any] = {}

    @classmethod
    def at_points(
        cls,
        block: Block,
        learnt: Mapping[Node, Floats],
        numbers: Mapping[Node, Floats],
        nodes: Sequence[Node],
    ) -> Callable[[Node], Floats]:
        """Evaluates some ``nodes`` where columns have given values, and every condition holds."""
        evaluator = cls(block, learnt)
        parts = (part for node in nodes for part in node.walk())
        held = (part for part in parts if is_comparison(part) or function_of(part).reads_column)
        evaluator.known = dict.fromkeys(held, np.ones(block.size))
        evaluator.known |= numbers
        return evaluator.value

    def value(self, node: Node) -> Floats:
        """An expression's value in each row."""
        if node not in self.known:
            if node.kind == "name":
                found = self.block.numbers(str(node.value))
            else:
                with np.errstate(all="ignore"):
                    found = self._compute(node)
            self.known[node] = np.full(self.block.size, found) if np.isscalar(found) else found
        return self.known[node]

    def in_runs(self, values: Floats) -> Floats:
        """Some values of the block's rows, put in run order."""
        order = self.block.runs.order
        return values if order is None else permuted(values, order)

    def operand(self, node: Node) -> Any:
        """An expression's values, but one number for a literal, and its own value for an option."""
        if node.kind == "option":
            return node.value
        value = literal(node)
        return self.value(node) if value is None else np.float64(value)

    def parameters(self, call: Node) -> list[Floats]:
        """Each number that a call learnt from the row's group."""
        return list(map(self.block.runs.spread, self.learnt[call].T))

    def is_null(self, node: Node) -> Flags:
        """Where a column of any type, or an expression, is null."""
        if node.kind != "name":
            return np.isnan(self.value(node))
        missing, order = (
            flags_of(canonical(self.block.column(node.value)).is_null()),
            self.block.runs.order,
        )
        return missing if order is None else missing[order]

    def microseconds(self, column: Node) -> Floats:
        """A time, in microseconds."""
        return self.block.numbers(column.value, MICROSECONDS_A_DAY)

    def _compute(self, node: Node) -> Any:
        if literal(node) is not None:
            return self.operand(node)
        if node.kind == "pick":
            return self.value(node.children[0])[node.value]
        if node.kind == "call":
            return function_of(node).evaluate(self, node)
        if is_comparison(node):
            return compare(self, node)
        operands = list(map(self.operand, node.children))
        if node.kind == "unary":
            return _PREFIX[str(node.value)](*operands)
        if node.operators[0] in "&|":
            return reduce(_both if node.operators[0] == "&" else _either, operands)
        result = operands[0]
        for symbol, operand in zip(node.operators, operands[1:], strict=True):
            before = result
            result = _ARITHMETIC[symbol](before, operand)
            if symbol == "^":  # NaN⁰ and 1^NaN are 1 to NumPy.
                result = unless_null(result, before, operand)
        return result


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _either(a: Floats, b: Floats) -> Floats:
    return np.where((a == 1) | (b == 1), 1.0, a + b)
