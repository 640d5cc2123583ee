"""Evaluate expressions on a block of rows, as R would: NaN stands for both null and undefined."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.engine.blocks import Block
from fastols.engine.buffers import doubles, permuted
from fastols.formula.design import MICROSECONDS_A_DAY
from fastols.formula.expressions import LEARNT, literal, literals
from fastols.formula.syntax import COMPARISONS, Node
from fastols.frames.arrays import canonical, flags_of, from_constants, kind_of_type
from fastols.kernels.compiler import Floats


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
_COMPARE = dict(
    zip(
        COMPARISONS,
        ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        strict=True,
    )
)


class Evaluator:
    """The values of expressions on one block, in run order, each computed once and kept alive."""

    def __init__(self, block: Block, learnt: Mapping[Node, Floats] | None = None) -> None:
        """``learnt`` has a row of parameters for each run."""
        self.block, self.learnt = block, learnt or {}
        self.known: dict[Node, Any] = {}

    def value(self, node: Node) -> Floats:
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

    def _operand(self, node: Node) -> Any:
        value = literal(node)
        return self.value(node) if value is None else np.float64(value)

    def _compute(self, node: Node) -> Any:
        if literal(node) is not None:
            return self._operand(node)
        if node.kind == "pick":
            return self.value(node.children[0])[int(node.value)]  # type: ignore[arg-type]
        if node.kind == "call":
            return self._call(str(node.value), node)
        if node.operators and node.operators[0] in (*COMPARISONS, "%in%"):
            return self._compare(node)
        operands = list(map(self._operand, node.children))
        if node.kind == "unary":
            return _PREFIX[str(node.value)](*operands)
        if node.operators[0] in "&|":
            return reduce(_both if node.operators[0] == "&" else _either, operands)
        result = operands[0]
        for symbol, operand in zip(node.operators, operands[1:], strict=True):
            before = result
            result = _ARITHMETIC[symbol](before, operand)
            if symbol == "^":  # NaN⁰ and 1^NaN are 1 to NumPy.
                result = _unless_null(result, before, operand)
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

    def _compare(self, node: Node) -> Floats:
        left, right = node.children
        symbol = node.operators[0]
        exact = self._compare_exactly(node)
        if exact is not None:
            return self.in_runs(doubles(exact))
        x = self.value(left)
        if symbol == "%in%":
            return np.isin(x, literals(right)).astype(float)
        y = self._operand(right)
        return _unless_null(getattr(np, _COMPARE[symbol])(x, y).astype(float), x, y)

    def _compare_exactly(self, node: Node) -> pa.Array | None:
        """Compare in Arrow what doubles cannot hold: text, quoted dates and long integers."""
        listed = node.operators == ("%in%",)
        columns = [
            self.block.column(str(side.value)) for side in node.children if side.kind == "name"
        ]
        if listed:
            constants = literals(node.children[1])
        else:
            constants = tuple(value for value in map(literal, node.children) if value is not None)
        needed = any(kind_of_type(column.type) in ("text", "other") for column in columns)
        needed |= any(
            isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**53)
            for value in constants
        )
        if not needed or (not columns) or len(columns) + (listed or len(constants)) < 2:
            return None
        columns = list(map(canonical, columns))
        try:
            values = as_type(constants, columns[0].type)
            if listed:
                return pc.is_in(columns[0], value_set=values)
            sides = [columns.pop(0) if side.kind == "name" else values[0] for side in node.children]
            return getattr(pc, _COMPARE[node.operators[0]])(*sides)
        except (pa.ArrowException, OverflowError) as error:
            raise node.span.error(f"These cannot be compared: {error}") from None


def as_type(constants: tuple[Any, ...], kind: pa.DataType) -> pa.Array:
    """Literals as values of a column's type. A time with no zone is in the column's."""
    values = from_constants(constants)
    if getattr(kind, "tz", None) and not getattr(values.type, "tz", None):
        try:
            return pc.assume_timezone(values.cast(pa.timestamp(kind.unit)), kind.tz)
        except pa.ArrowInvalid:
            return values.cast(kind)
    return values if pa.types.is_null(kind) else values.cast(kind)


def _unless_null(result: Any, *operands: Any) -> Any:
    for operand in operands:
        if np.isnan(np.min(operand, initial=0.0)):
            result = np.where(np.isnan(operand), np.nan, result)
    return result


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
