"""The functions whose value in a row is a number or a condition of that row alone."""

import math
from functools import reduce
from typing import Any

import numpy as np

from fastols.formula.constants import literal
from fastols.formula.functions.arguments import numbers, whole_number
from fastols.formula.functions.entries import (
    Floats,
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


def _to_base(x: Node, base: Node | None = None) -> Node | None:
    """A logarithm to another base than e, in terms of those that take no base."""
    if base is None:
        return None
    if literal(base) in (2, 10):
        return call_of(f"log{base.value:g}", x)
    return arithmetic(call_of("log", x), "/", call_of("log", base))


def _extreme(name: str, ufunc: np.ufunc) -> Function:
    evaluate = of_values(lambda *values: reduce(ufunc, values))
    return Function(name, evaluate, arguments=(Operand("..."),), aliases=(ufunc.__name__,))


def _round(x: Floats, digits: int) -> Floats:
    """The nearer of two candidates as doubles, and the even one at a tie. So 0.15 gives 0.1, as in R."""
    unit = 10.0 ** abs(digits)
    scale, unscale = (np.multiply, np.divide) if digits >= 0 else (np.divide, np.multiply)
    scaled = scale(x, unit)
    down, up = unscale(np.floor(scaled), unit), unscale(np.ceil(scaled), unit)
    lower = (x - down < up - x) | ((x - down == up - x) & (np.floor(scaled) % 2 == 0))
    return np.where(np.abs(scaled) < 2.0**52, np.where(lower, down, up), x)


def _hinge(x: Node, knots: tuple[float, ...]) -> Meaning:
    zero = Node("number", 0)
    return Meaning(x, "basis", tuple(call_of("pmax", arithmetic(x, "-", k), zero) for k in knots))


ENTRIES = [
    Function(
        "I",
        of_values(lambda x: x),
        gives=lambda kinds: "logical" if kinds[0] == "logical" else "number",
        degree="affine",
    ),
    Function(
        "as.numeric", of_values(lambda x: x), aliases=("as.double", "float64"), degree="affine"
    ),
    _logarithm(np.log, math.e, arguments=(X, Operand("base", default=None)), rewrite=_to_base),
    _logarithm(np.log2, 2.0),
    _logarithm(np.log10, 10.0),
    *(_ufunc(one.__name__, one) for one in (np.log1p, np.exp, np.sqrt, np.sign, np.floor)),
    *(_ufunc(one.__name__, one) for one in (np.sin, np.cos, np.tan, np.tanh)),
    _ufunc("abs", np.absolute),
    _ufunc("asinh", np.arcsinh),
    _ufunc("ceiling", np.ceil),
    _extreme("pmax", np.maximum),
    _extreme("pmin", np.minimum),
    Function(
        "round",
        of_values(_round),
        arguments=(X, Option("digits", whole_number(-20, 20), 0)),
        aliases=("around", "rint"),
    ),
    TermFunction("offset", lambda x: Meaning(x, "offset")),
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
    Function("presence", lambda rows, call: rows.presence(*call.children), internal=True),
    Function(
        "microseconds",
        lambda rows, call: rows.microseconds(*call.children),
        degree="affine",
        internal=True,
    ),
]
