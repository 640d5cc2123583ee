"""The alternatives that each(…) lists: a model is fitted for every one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fastols.errors import shorten, suggest
from fastols.formula.names import Names
from fastols.formula.syntax import Node, Span
from fastols.formula.variables import read_variable


def find_alternatives(
    left: Node, right: Node, names: Names, roles: Sequence[str]
) -> dict[str, list[Node]]:
    """The expressions listed for the ``response`` and the ``predictor``, where there are any."""
    lists = {
        "response": [
            (left, node) for node in _outermost(left) if _is_list(node) or names.matrix(node)
        ],
        "predictor": [
            (operand, node)
            for operand in _operands(right)
            for node in operand.walk()
            if node.calls("each")
        ],
    }
    if not any(lists.values()):
        return {}
    # A pattern leaves out the keys, the weights and whatever else the formula names.
    skipped = {*roles, *_named(right, names), *_named(left, names)}
    found = {}
    for side, own in lists.items():
        if len(own) > 1:
            raise own[1][1].span.error("each(…) may appear only once on a side of '~'.")
        for operand, node in own:
            listed = _listed(node, names, skipped)
            found[side] = listed if operand is node else _transformed(operand, node, listed, names)
            skipped.update(name for one in listed for name in one.columns())
    return found


def _is_list(node: Node) -> bool:
    return node.calls("each", "cbind")


def _outermost(node: Node) -> Iterator[Node]:
    """An expression's parts, but for those inside a list."""
    yield node
    for child in () if _is_list(node) else node.children:
        yield from _outermost(child)


def _operands(node: Node) -> list[Node]:
    """What the operators of a formula join."""
    if node.kind not in ("chain", "unary"):
        return [node]
    return [operand for child in node.children for operand in _operands(child)]


def _named(node: Node, names: Names) -> list[str]:
    """The columns that an expression names outside each(…)."""
    if _is_list(node) or (node.kind == "keyword" and node.children[0].label in ("T", "F")):
        return []
    if node.calls("Q") or (node.kind == "name" and node.value in names):
        return names.matrix(node) or names.bind(node).columns()
    return names.matrix(node) or [name for child in node.children for name in _named(child, names)]


def _listed(node: Node, names: Names, skipped: set[str]) -> list[Node]:
    arguments = node.children if node.kind == "call" else (node,)
    if not arguments:
        raise node.span.error(
            'each() needs columns or a pattern, as in each(a, b) or each("snp_*").'
        )
    found: dict[str, Node] = {}
    for argument in dict.fromkeys(arguments):
        for expression in _expand(argument, names, skipped):
            found.setdefault(expression.label, expression)
    return list(found.values())


def _expand(argument: Node, names: Names, skipped: set[str]) -> list[Node]:
    if argument.kind in ("text", "dot"):
        pattern = "*" if argument.kind == "dot" else str(argument.value)
        columns = [name for name in names.matching(pattern) if name not in skipped]
        if not columns:
            raise argument.span.error(
                f"The pattern {shorten(pattern)} matches no column that is free to use. "
                + suggest(pattern, names.columns)
            )
    elif not (columns := names.matrix(argument)):
        return [_numeric(argument, names)]
    return [Node("name", names.find(name), (), argument.span) for name in columns]


def _numeric(node: Node, names: Names) -> Node:
    variable = read_variable(node, names)
    if variable.form != "value":
        raise node.span.error("each(…) takes numeric columns and expressions.")
    return variable.expression


def _transformed(operand: Node, hole: Node, listed: Sequence[Node], names: Names) -> list[Node]:
    """An operand such as log(each(…)), with each of some expressions in the place of its list."""
    stand_in = Node("name", listed[0].columns()[0], (), hole.span)
    template = _numeric(_swapped(operand, hole, stand_in), names)
    return [_filled(template, hole.span, one) for one in listed]


def _swapped(node: Node, old: Node, new: Node) -> Node:
    if node is old:
        return new
    return replace(node, children=tuple(_swapped(child, old, new) for child in node.children))


def _filled(node: Node, hole: Span, filling: Node) -> Node:
    """An expression with another where some text stood, and labelled as if it were typed so."""
    if node.span == hole:
        return filling
    children, span = tuple(_filled(child, hole, filling) for child in node.children), node.span
    if span.start <= hole.start < span.end:
        label = f"({filling.label})" if filling.kind in ("chain", "unary") else filling.label
        span = Span.of(
            span.source[span.start : hole.start] + label + span.source[hole.end : span.end]
        )
    return Node(node.kind, node.value, children, span)
