"""The values that a formula spells out: numbers, quoted text, TRUE, FALSE and lists of them."""

import math

import numpy as np

from fastols.formula.syntax import Node

Literal_ = str | float | bool

CONSTANTS = {"pi": math.pi, "np.pi": math.pi, "Inf": math.inf, "np.inf": math.inf}
_LONGEST_RANGE = 100_000
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


def literal(node: Node) -> Literal_ | None:
    """The value of a number, with its sign, or of quoted text, TRUE or FALSE."""
    if node.kind == "unary" and node.value == "-" and node.children[0].kind == "number":
        return -node.children[0].value
    return node.value if node.kind in ("number", "text", "logical") else None


def number(node: Node) -> float:
    """The value of arithmetic on numbers alone, such as ``365.25 / 7``."""
    if node.kind == "name" and node.value in CONSTANTS:
        return CONSTANTS[node.value]
    if node.kind == "number":
        return float(node.value)
    if node.kind == "unary" and node.value == "-":
        return -number(node.children[0])
    if not node.operators or not set(node.operators) <= set(_ARITHMETIC):
        raise node.span.error("Expected a number, quoted text or a list, as in c(1, 2) or 4:6.")
    value = number(node.children[0])
    with np.errstate(all="ignore"):
        for operator, child in zip(node.operators, node.children[1:], strict=True):
            value = float(_ARITHMETIC[operator](value, number(child)))
    if math.isnan(value):
        raise node.span.error("This is not a number.")
    return value


def literals(node: Node) -> tuple[Literal_, ...]:
    """The values of ``c(1, 2)``, ``["a", "b"]``, ``4:6`` or one bare value."""
    if node.calls("c"):
        return tuple(value for child in node.children for value in literals(child))
    if node.operators == (":",):
        return tuple(_range(node))
    value = literal(node)
    return (number(node) if value is None else value,)


def _range(node: Node) -> range:
    first, last = map(literal, node.children)
    if type(first) is not int or type(last) is not int or abs(last - first) >= _LONGEST_RANGE:
        raise node.span.error(f"A range is of up to {_LONGEST_RANGE:,} whole numbers, as in 4:6.")
    step = 1 if first <= last else -1
    return range(first, last + step, step)
