"""The alternatives that each(…) lists: a model is fitted for every one."""

from collections.abc import Sequence

from fastols.errors import shorten, suggest
from fastols.formula.names import Names
from fastols.formula.syntax import Node
from fastols.formula.variables import read_variable


def find_alternatives(
    left: Node, right: Node, names: Names, roles: Sequence[str]
) -> dict[str, list[Node]]:
    """The expressions listed for the ``response`` and the ``predictor``, where there are any."""
    scans = [node for node in right.walk() if node.calls("each")]
    if len(scans) > 1:
        raise scans[1].span.error("each(…) may appear only once on the right of '~'.")
    sides = {"response": left} if left.calls("each", "cbind") or names.matrix(left) else {}
    if scans:
        sides["predictor"] = scans[0]
    if not sides:
        return {}
    # A pattern leaves out the keys, the weights and whatever the other side of '~' uses.
    skipped = {*roles, *_named(right, names)}
    found = {}
    for side, node in sides.items():
        found[side] = _listed(
            node, names, skipped | set(_named(left, names) if node is not left else ())
        )
        skipped.update(name for one in found[side] for name in one.columns())
    return found


def _named(node: Node, names: Names) -> list[str]:
    """The columns that an expression names outside each(…)."""
    if node.calls("each", "cbind"):
        return []
    if node.kind == "name" or node.calls("Q"):
        return names.matrix(node) or names.bind(node).columns()
    children = () if node.kind == "keyword" else node.children
    return [name for child in children for name in _named(child, names)]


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
        variable = read_variable(argument, names)
        if variable.form != "value":
            raise argument.span.error("each(…) takes numeric columns and expressions.")
        return [variable.expression]
    return [Node("name", names.find(name), (), argument.span) for name in columns]
