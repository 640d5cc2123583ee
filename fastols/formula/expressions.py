"""What an expression may contain, and the kind of value that it gives."""

from collections.abc import Mapping
from typing import Literal

from fastols.errors import shorten, suggest
from fastols.formula.syntax import COMPARISONS, Node

# ``single`` is a float32 column, and ``time`` a timestamp or duration: numbers with a history.
Kind = Literal["number", "single", "time", "logical", "text", "other"]
Kinds = Mapping[str, Kind]
NUMERIC = ("number", "single", "time")

MATH = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
LEARNT = ("center", "scale", "orthogonal")
FACTORS = ("factor", "as.factor", "C")
_WHOLE_TERMS = (*FACTORS, "poly", "each", "cbind")
_FUNCTIONS = (*MATH, "center", "scale", "I", "is.na")

Literal_ = str | float | bool


def literal(node: Node) -> Literal_ | None:
    """The value of a number, with its sign, or of quoted text, TRUE or FALSE."""
    if node.kind == "unary" and node.value == "-" and node.children[0].kind == "number":
        return -node.children[0].value  # type: ignore[operator]
    return node.value if node.kind in ("number", "text", "logical") else None  # type: ignore[return-value]


def literals(node: Node) -> tuple[Literal_, ...]:
    """The values of ``c(1, 2)``, ``["a", "b"]`` or one bare value."""
    values = []
    for child in node.children if node.calls("c") else (node,):
        if (value := literal(child)) is None:
            raise child.span.error("Expected a number or quoted text, as in c(1, 2) or ['a', 'b'].")
        values.append(value)
    return tuple(values)


def is_condition(node: Node) -> bool:
    """Whether a node is a comparison, or a test for nulls."""
    return node.calls("is.na") or not {*COMPARISONS, "%in%"}.isdisjoint(node.operators)


def kind_of(node: Node, kinds: Kinds) -> Kind:
    """Check an expression against the kinds of its columns, and give its own kind."""
    match node.kind:
        case "name":
            return kinds[str(node.value)]
        case "number" | "text" | "logical":
            return node.kind
        case "call":
            return _kind_of_call(node, kinds)
        case "unary":
            _require("logical" if node.value == "!" else "number", node.children[0], kinds)
            return "logical" if node.value == "!" else "number"
        case "chain":
            return _kind_of_chain(node, kinds)
    raise node.span.error(f"{shorten(node.label)} cannot be used inside an expression.")


def _require(wanted: Kind, node: Node, kinds: Kinds) -> None:
    _check(wanted, kind_of(node, kinds), node)


def _check(wanted: Kind, kind: Kind, node: Node) -> None:
    if wanted == "logical" and kind != "logical":
        raise node.span.error(f"{shorten(node.label)} is not a condition. Compare it, as in x > 0.")
    if kind in ("text", "other"):
        raise node.span.error(f"{shorten(node.label)} is not numeric. Cast it to a number first.")


def require_number(node: Node, kinds: Kinds) -> None:
    _require("number", node, kinds)


def require_condition(node: Node, kinds: Kinds) -> None:
    _require("logical", node, kinds)


def _kind_of_call(node: Node, kinds: Kinds) -> Kind:
    function = str(node.value)
    if function in _WHOLE_TERMS:
        raise node.span.error(f"{function}() must be a term of its own, not part of an expression.")
    if function not in _FUNCTIONS:
        hint = suggest(function, _FUNCTIONS + _WHOLE_TERMS)
        raise node.span.error(f"Unknown function {shorten(function)}. {hint}")
    if len(node.children) != 1:
        raise node.span.error(f"{function}() takes one argument.")
    inner = kind_of(node.children[0], kinds)
    if function == "is.na" and (inner != "text" or node.children[0].kind == "name"):
        return "logical"
    _check("number", inner, node.children[0])
    return "logical" if (function, inner) == ("I", "logical") else "number"


def _kind_of_chain(node: Node, kinds: Kinds) -> Kind:
    operator = node.operators[0]
    if {":", "~"} & set(node.operators):
        raise node.span.error(f"{operator!r} has no meaning inside an expression. Multiply with *.")
    if operator in COMPARISONS or "%in%" in node.operators:
        _check_comparison(node, kinds)
        return "logical"
    wanted: Kind = "logical" if operator in "&|" else "number"
    for child in node.children:
        _require(wanted, child, kinds)
    return wanted


def _check_comparison(node: Node, kinds: Kinds) -> None:
    if len(node.children) > 2:
        raise node.span.error("Comparisons cannot be chained. Use parentheses, or join with &.")
    left, right = node.children
    if node.operators == ("%in%",):
        kind_of(left, kinds)
        quoted = any(isinstance(value, str) for value in literals(right))
        if left.kind != "name" and (quoted or left.kind == "text"):
            raise node.span.error("Only a plain column can be compared with quoted text.")
    elif {kind_of(left, kinds), kind_of(right, kinds)} & {"text", "other"}:
        plain = all(side.kind == "name" or literal(side) is not None for side in node.children)
        if not plain or not node.columns():
            raise node.span.error("Only a plain column can be compared with quoted text.")
