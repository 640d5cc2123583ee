"""What an expression may contain, and the kind of value that it gives."""

from collections.abc import Mapping
from itertools import chain, repeat

from fastols.errors import shorten
from fastols.formula.constants import literal, literals
from fastols.formula.functions import function_of
from fastols.formula.functions.entries import Kind, Operand
from fastols.formula.syntax import COMPARISONS, Node

Kinds = Mapping[str, Kind]
NUMERIC = ("number", "single", "time")


def is_comparison(node: Node) -> bool:
    """Whether a node compares two values, or one with a list."""
    return not {*COMPARISONS, "%in%"}.isdisjoint(node.operators)


def kind_of(node: Node, kinds: Kinds) -> Kind:
    """The kind of a bound expression's value. Raises if it does not suit its columns' kinds."""
    match node.kind:
        case "name":
            return kinds[str(node.value)]
        case "number" | "text" | "logical":
            return node.kind
        case "call" if not node.calls("c"):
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
    """Raise unless an expression is a number or a condition."""
    _require("number", node, kinds)


def require_condition(node: Node, kinds: Kinds) -> None:
    """Raise unless an expression is a condition."""
    _require("logical", node, kinds)


def _kind_of_call(node: Node, kinds: Kinds) -> Kind:
    function, found = function_of(node), []
    wanted = [one.kind for one in function.arguments if isinstance(one, Operand)]
    operands = (child for child in node.children if child.kind != "option")
    for child, kind in zip(operands, chain(wanted, repeat(wanted[-1])), strict=False):
        found.append(kind_of(child, kinds))
        if kind != "any":
            _check(kind, found[-1], child)
    if (own := function.gives(found)) == "other":
        raise node.span.error(f"{node.value}() must give only numbers, or only text.")
    return own


def _kind_of_chain(node: Node, kinds: Kinds) -> Kind:
    operator = node.operators[0]
    if {":", "~"} & set(node.operators):
        raise node.span.error(f"{operator!r} has no meaning inside an expression. Multiply with *.")
    if is_comparison(node):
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
