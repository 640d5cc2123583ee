"""Comparisons and ``%in%`` on a block of rows: 1, 0, or NaN for null."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.formula.expressions import literal, literals
from fastols.formula.syntax import COMPARISONS, Node
from fastols.io.arrays import canonical, from_constants, kind_of_type
from fastols.kernels.compiler import Floats
from fastols.rows.blocks import Block
from fastols.rows.doubles import doubles

_COMPARE = dict(
    zip(
        COMPARISONS,
        ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        strict=True,
    )
)


class Values(Protocol):
    """The values of expressions on a block, in run order."""

    block: Block

    def value(self, node: Node) -> Floats: ...
    def operand(self, node: Node) -> Any: ...
    def in_runs(self, values: Floats) -> Floats: ...


def compare(rows: Values, node: Node) -> Floats:
    left, right = node.children
    symbol = node.operators[0]
    exact = _compare_exactly(rows, node)
    if exact is not None:
        return rows.in_runs(doubles(exact))
    x = rows.value(left)
    if symbol == "%in%":
        return np.isin(x, literals(right)).astype(float)
    y = rows.operand(right)
    return unless_null(getattr(np, _COMPARE[symbol])(x, y).astype(float), x, y)


def _compare_exactly(rows: Values, node: Node) -> pa.Array | None:
    """Compare in Arrow what doubles cannot hold: text, quoted dates and long integers."""
    listed = node.operators == ("%in%",)
    columns = [rows.block.column(str(side.value)) for side in node.children if side.kind == "name"]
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


def unless_null(result: Any, *operands: Any) -> Any:
    for operand in operands:
        if np.isnan(np.min(operand, initial=0.0)):
            result = np.where(np.isnan(operand), np.nan, result)
    return result
