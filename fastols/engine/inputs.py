"""Evaluate a formula's expressions on a block of rows, as arrays of doubles in run order.

NaN stands for a null, and drops its row. An undefined result, such as log(-1), becomes infinity,
which marks its group invalid.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.engine.blocks import Block
from fastols.engine.buffers import address_of, addresses_in_place, doubles
from fastols.errors import DataError, shorten
from fastols.formula.design import MICROSECONDS_A_DAY, Input, Levels
from fastols.formula.expressions import LEARNT, literal, literals
from fastols.formula.syntax import COMPARISONS, Node
from fastols.formula.variables import Variable
from fastols.frames.arrays import (
    canonical,
    flags_of,
    from_constants,
    from_numpy,
    kind_of_type,
    new_doubles,
    plain,
    plain_type,
)
from fastols.kernels import moves
from fastols.kernels.compiler import Floats, Ints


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


class Inputs:
    """The values of expressions on one block, each computed once and kept alive."""

    def __init__(
        self,
        block: Block,
        levels: Levels | None = None,
        learnt: Mapping[Node, Floats] | None = None,  # A row of parameters for each run.
        strict: bool = True,  # Whether a value outside declared levels is an error.
    ) -> None:
        self.block, self.levels, self.learnt, self.strict = (
            block,
            levels or {},
            learnt or {},
            strict,
        )
        self.known: dict[Input, Any] = {}
        self.fixed: Mapping[Input, Floats] = {}  # Values that are given, not computed.

    def __getitem__(self, value: Input) -> Floats:
        """An input to the kernels: a contiguous array with a value for each row."""
        if value not in self.known:
            if self.fixed and value in self.fixed:
                return self.fixed[value]
            if isinstance(value, Variable):
                self.known[value] = self._codes(value)
            elif value.kind == "name":
                self.known[value] = self.in_runs(doubles(self.block.column(str(value.value))))
            else:
                with np.errstate(all="ignore"):
                    computed = self._compute(value)
                whole = np.ndim(computed) or value.calls("orthogonal")
                self.known[value] = computed if whole else np.full(self.block.size, computed, float)
        return self.known[value]

    def addresses(self, values: Sequence[Input]) -> Ints:
        """Where some inputs are in memory, for as long as this object lives."""
        block, found = self.block, np.zeros(len(values), np.int64)
        if block.rows is None and block.runs.order is None and not self.fixed:
            plain = [
                k for k, value in enumerate(values) if type(value) is Node and value.kind == "name"
            ]
            found[plain] = addresses_in_place(block.table, [values[k].value for k in plain])  # type: ignore[union-attr,misc]
        for k in (found == 0).nonzero()[0].tolist():
            found[k] = address_of(self[values[k]])
        return found

    def relearnt(self, learnt: Mapping[Node, Floats]) -> "Inputs":
        """The same rows under other parameters."""
        other = Inputs(self.block, self.levels, learnt, self.strict)
        other.fixed = self.fixed
        other.known = {
            value: known
            for value, known in self.known.items()
            if isinstance(value, Variable) or not any(node.calls(*LEARNT) for node in value.walk())
        }
        return other

    def in_runs(self, values: Floats) -> Floats:
        order = self.block.runs.order
        if order is None:
            return values
        ordered = new_doubles(len(order))
        moves.permute(address_of(values), order, ordered)
        return ordered

    def factor_values(self, factor: Variable, logical: bool) -> pa.Array:
        """What a factor's levels are found among. Only a plain column is not in run order."""
        if factor.expression.kind == "name":
            return self.block.column(str(factor.expression.value))
        values = self[factor.expression]
        return from_numpy(values != 0 if logical else values, values == values)

    def _codes(self, factor: Variable) -> Floats:
        levels = self.levels[factor]
        values = self.factor_values(factor, logical=bool(levels) and isinstance(levels[0], bool))
        codes = level_codes(values, levels, factor)
        if self.strict and factor.levels is not None and codes.null_count:
            strays = canonical(values).filter(codes.is_null()).drop_null()
            if len(strays):
                raise DataError(
                    f"{shorten(strays[0].as_py())} is not among the levels of {shorten(factor.label)}. "
                    "Add it to levels=, or leave its rows out with subset=."
                )
        return self.in_runs(doubles(codes)) if factor.expression.kind == "name" else doubles(codes)

    def _operand(self, node: Node) -> Any:
        value = literal(node)
        return self[node] if value is None else np.float64(value)

    def _compute(self, node: Node) -> Any:
        if literal(node) is not None:
            return self._operand(node)
        if node.kind == "pick":
            return self[node.children[0]][int(node.value)]  # type: ignore[arg-type]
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
            result = _defined(_ARITHMETIC[symbol](before, operand), before, operand)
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
            return self.in_runs(doubles(self.block.column(str(argument.value)), MICROSECONDS_A_DAY))
        x = self[argument]
        if function in LEARNT:
            return _apply_learnt(
                function, x, list(map(self.block.runs.spread, self.learnt[node].T))
            )
        if function in ("I", "is.na"):
            return x if function == "I" else np.isnan(x).astype(float)
        return _defined(getattr(np, function)(x), x)

    def _compare(self, node: Node) -> Floats:
        left, right = node.children
        symbol = node.operators[0]
        exact = self._compare_exactly(node)
        if exact is not None:
            return self.in_runs(doubles(exact))
        x = self[left]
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


def as_levels(constants: tuple[Any, ...], kind: pa.DataType, factor: Variable) -> pa.Array:
    try:
        return as_type(constants, plain_type(kind))
    except (pa.ArrowException, OverflowError):
        raise DataError(
            f"The levels of {shorten(factor.label)}, such as {shorten(constants[0])}, are not "
            f"values of type {kind}. Check the column's type."
        ) from None


def level_codes(values: pa.Array, levels: tuple[Any, ...], factor: Variable) -> pa.Array:
    """Each value's position among the levels, or null."""
    if pa.types.is_dictionary(values.type):
        return level_codes(plain(values.dictionary), levels, factor).take(values.indices)
    if not levels or pa.types.is_null(values.type):
        return pa.nulls(len(values), pa.int32())
    values = canonical(values)
    return pc.index_in(values, value_set=as_levels(levels, values.type, factor))


def _defined(result: Any, *operands: Any) -> Any:
    """Make infinity of each NaN that does not come from a null."""
    if not np.isnan(np.min(result, initial=0.0)):
        return result
    return _unless_null(np.where(np.isnan(result), np.inf, result), *operands)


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
    z = _defined(
        ((x - parameters[0]) - parameters[1]) / (1.0 if function == "center" else parameters[2]), x
    )
    if function != "orthogonal":
        return z
    # Orthonormal polynomials obey βₖ₊₁ qₖ₊₁ = (z − αₖ) qₖ − βₖ qₖ₋₁, from q₀ = 1 / √n.
    basis, current = [], parameters[3]
    before = beta_before = np.zeros_like(z)
    for alpha, beta in zip(parameters[4::2], parameters[5::2], strict=True):
        following = (z - alpha) * current - beta_before * before
        before, current, beta_before = current, following / beta, beta
        if (
            not beta.all()
        ):  # Past the degree that a group's distinct values allow, q vanishes on them.
            vanished = np.where(np.abs(following) < 1e-8 * parameters[3], 0.0, following)
            before, current = np.where(beta > 0, before, 0.0), np.where(beta > 0, current, vanished)
        basis.append(_defined(current, x))
    return basis
