"""The way back from a transformed response to its own units."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fastols.errors import DataError, shorten
from fastols.formula.expressions import literal
from fastols.formula.functions import function_of
from fastols.formula.syntax import Node
from fastols.kernels.compiler import Floats

Scale = Literal["model", "response"]


class Transform(NamedTuple):
    """A left side that is a logarithm, or else the square root, of a column plus a constant."""

    column: Node
    shift: float
    log_base: float | None  # The natural logarithm of the base.

    def undo(self, values: Floats, variance: Floats | float = 0.0) -> Floats:
        """The column's mean, if the left side is normal about ``values`` with some variance."""
        if self.log_base is None:
            return values * values + variance - self.shift
        power = self.log_base * (values + self.log_base / 2 * variance)
        return np.expm1(power) if self.shift == 1 else np.exp(power) - self.shift

    def limit(self, values: Floats) -> Floats:
        """A limit of an interval in the column's units. No square root is negative."""
        return self.undo(np.maximum(values, 0.0) if self.log_base is None else values)


def find_transform(left: Node) -> Transform | None:
    """The transform on a left side, or ``None`` if that is a plain column."""
    if left.kind == "name":
        return None
    base = math.e if left.calls("log1p") else function_of(left).log_base
    if (base or left.calls("sqrt")) and (inner := _shifted(left.children[0])):
        column, shift = inner
        return Transform(column, shift + left.calls("log1p"), base and math.log(base))
    raise DataError(
        f"scale='response' cannot undo {shorten(left.label)}. It takes log, log1p, log2, log10 or "
        "sqrt of a column, or of a column plus a constant. Compute the rest in the data first."
    )


def _number(node: Node) -> float | None:
    value = literal(node.children[0] if node.kind == "keyword" else node)
    return None if value is None or isinstance(value, str) else float(value)


def _shifted(node: Node) -> tuple[Node, float] | None:
    """The column and the constant of y, y + c, y − c or c + y."""
    if node.kind == "name":
        return node, 0.0
    if node.operators in (("+",), ("-",)):
        a, b = node.children
        sign = 1.0 if node.operators == ("+",) else -1.0
        column, constant = (b, a) if sign > 0 and b.kind == "name" else (a, b)
        if column.kind == "name" and (shift := _number(constant)) is not None:
            return column, sign * shift
    return None
