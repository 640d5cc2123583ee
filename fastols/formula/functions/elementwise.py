"""The functions whose value in a row is a number or a condition of that row alone."""

import math
from typing import Any

import numpy as np

from fastols.formula.functions.arguments import numbers
from fastols.formula.functions.entries import (
    Function,
    Meaning,
    Operand,
    Option,
    Reading,
    TermFunction,
    X,
    arithmetic,
    call_of,
    of_values,
)
from fastols.formula.syntax import Node


def unwrapped(node: Node) -> Node:
    """An expression without any I(…) around it."""
    return unwrapped(node.children[0]) if node.calls("I") else node


def presence(name: str) -> Node:
    """An input that is 0, or NaN where a column of any type is null."""
    return Node("call", "presence", (Node("name", name),))


def in_microseconds(column: Node) -> Node:
    """A time as a predictor. Whole microseconds are exact in a double; fractions of a day are not."""
    return Node("call", "microseconds", (column,))


def _ufunc(name: str, ufunc: np.ufunc, **more: Any) -> Function:
    """An entry under R's name, and under NumPy's."""
    return Function(name, of_values(ufunc), aliases=(ufunc.__name__,), **more)


def _logarithm(ufunc: np.ufunc, base: float, **more: Any) -> Function:
    reading = Reading("{x} is 1", "each doubling of {x}", math.log(2, base))
    return _ufunc(ufunc.__name__, ufunc, log_base=base, reading=reading, **more)


def _hinge(x: Node, knots: tuple[float, ...]) -> Meaning:
    gaps = (arithmetic(x, "-", knot) for knot in knots)
    halved = (arithmetic(arithmetic(call_of("abs", gap), "+", gap), "/", 2) for gap in gaps)
    return Meaning(x, "basis", tuple(halved))


ENTRIES = [
    Function(
        "I",
        of_values(lambda x: x),
        gives=lambda kinds: "logical" if kinds[0] == "logical" else "number",
        degree="affine",
    ),
    _logarithm(np.log, math.e),
    _logarithm(np.log2, 2.0),
    _logarithm(np.log10, 10.0),
    *(_ufunc(one.__name__, one) for one in (np.log1p, np.exp, np.sqrt, np.sin, np.cos)),
    _ufunc("abs", np.absolute),
    TermFunction(
        "hinge",
        _hinge,
        arguments=(X, Option("knots", numbers)),
        reading=Reading("{x} is below its knots"),
    ),
    Function(
        "is.na",
        lambda rows, call: rows.is_null(*call.children).astype(float),
        arguments=(Operand("x", "any"),),
        gives=lambda kinds: "logical",
        reads_column=True,
    ),
    Function(
        "presence",
        lambda rows, call: np.where(rows.is_null(*call.children), np.nan, 0.0),
        internal=True,
    ),
    Function(
        "microseconds",
        lambda rows, call: rows.microseconds(*call.children),
        degree="affine",
        internal=True,
    ),
]
