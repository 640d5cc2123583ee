"""Evaluate expressions on a block of rows, as R would: NaN stands for both null and undefined."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastols.formula.design import MICROSECONDS_A_DAY
from fastols.formula.expressions import LEARNT, is_condition, literal
from fastols.formula.syntax import COMPARISONS, Node
from fastols.io.arrays import canonical, flags_of
from fastols.kernels.compiler import Floats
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
        evaluator.known = dict.fromkeys(filter(is_condition, parts), np.ones(block.size))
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
        order = self.block.runs.order
        return values if order is None else permuted(values, order)

    def operand(self, node: Node) -> Any:
        value = literal(node)
        return self.value(node) if value is None else np.float64(value)

    def _compute(self, node: Node) -> Any:
        if literal(node) is not None:
            return self.operand(node)
        if node.kind == "pick":
            return self.value(node.children[0])[int(node.value)]  # type: ignore[arg-type]
        if node.kind == "call":
            return self._call(str(node.value), node)
        if node.operators and node.operators[0] in (*COMPARISONS, "%in%"):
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

    def _call(self, function: str, node: Node) -> Any:
        argument = node.children[0]
        if function in ("is.na", "presence") and argument.kind == "name":
            values = self.block.column(str(argument.value))
            missing = flags_of(canonical(values).is_null())
            return self.in_runs(np.where(missing, 1.0 if function == "is.na" else np.nan, 0.0))
        if function == "microseconds":
            return self.block.numbers(str(argument.value), MICROSECONDS_A_DAY)
        x = self.value(argument)
        if function in LEARNT:
            return _apply_learnt(
                function, x, list(map(self.block.runs.spread, self.learnt[node].T))
            )
        if function in ("I", "is.na"):
            return x if function == "I" else np.isnan(x).astype(float)
        return getattr(np, function)(x)


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _either(a: Floats, b: Floats) -> Floats:
    return np.where((a == 1) | (b == 1), 1.0, a + b)


def _apply_learnt(function: str, x: Floats, parameters: Sequence[Floats]) -> Any:
    """``parameters`` are the mean's two parts, the spread, then a recurrence's α and β in turn."""
    z = ((x - parameters[0]) - parameters[1]) / (1.0 if function == "center" else parameters[2])
    if function != "orthogonal":
        return z
    # Orthonormal polynomials obey βₖ₊₁ qₖ₊₁ = (z − αₖ) qₖ − βₖ qₖ₋₁, from q₀ = 1 / √n.
    basis, current = [], parameters[3]
    before = beta_before = np.zeros_like(z)
    for alpha, beta in zip(parameters[4::2], parameters[5::2], strict=True):
        following = (z - alpha) * current - beta_before * before
        before, current, beta_before = current, following / beta, beta
        if not beta.all():
            # Past the degree that a group's distinct values allow, q vanishes on them.
            vanished = np.where(np.abs(following) < 1e-8 * parameters[3], 0.0, following)
            before, current = np.where(beta > 0, before, 0.0), np.where(beta > 0, current, vanished)
        basis.append(current)
    return basis
