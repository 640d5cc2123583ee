"""Read hypotheses such as ``x = 2 * z``, whose names are those of a model's coefficients."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fastols.errors import FormulaError, shorten, suggest
from fastols.formula.coding import CodedTerm
from fastols.formula.design import Model
from fastols.formula.syntax import Node, parse, quote

_Linear = dict[int | None, float]  # The weight of each coefficient, and under None a constant.


class Restriction(NamedTuple):
    """That a weighted sum of the coefficients equals a target."""

    weights: list[float]
    target: float
    term: CodedTerm | None = None  # If it is one of those that a term's name stands for.


def read_hypotheses(texts: Sequence[str], model: Model) -> list[Restriction]:
    """The restrictions that some hypotheses put on a model's coefficients."""
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError('Give hypotheses as text, as in wald_test("x = z") or wald_test("g").')
    return [restriction for text in texts for restriction in _read(text, model)]


def _read(text: str, model: Model) -> list[Restriction]:
    size, bare = len(model.names), re.sub(r"[`\s]", "", text)
    for term, members in model.members.items():
        own_names = [model.names[k] for k in members]
        if re.sub(r"\s", "", term.label) == bare and own_names != [term.label]:
            return [
                Restriction([float(k == member) for k in range(size)], 0.0, term)
                for member in members
            ]
    tree = parse(_quoted(text, model.names))
    left, right = tree.children if tree.operators == ("==",) else (tree, Node("number", 0))
    gap = _add(_linear(left, model.names), _linear(right, model.names), -1.0)
    weights = [gap.get(index, 0.0) for index in range(size)]
    if not any(weights):
        raise tree.span.error("This hypothesis restricts no coefficient.")
    return [Restriction(weights, -gap.get(None, 0.0))]


def _quoted(text: str, names: Sequence[str]) -> str:
    """Put the coefficients' names in backticks, since they may hold any character."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    name = rf"(?<![\w.])(?:{longest_first})(?![\w.\[])|\w+\[[^\]]*\]"  # Or a misspelt level.
    pattern = rf"`[^`]*`|(?P<name>{name})|(?P<equals>==?)"

    def respell(match: re.Match[str]) -> str:
        return "==" if match["equals"] else quote(match[0]) if match.lastgroup else match[0]

    return re.sub(pattern, respell, text)


def _add(a: _Linear, b: _Linear, sign: float) -> _Linear:
    return {key: a.get(key, 0.0) + sign * b.get(key, 0.0) for key in a | b}


def _linear(node: Node, names: list[str]) -> _Linear:
    if node.kind == "number":
        return {None: float(node.value)}
    if node.kind == "name" and node.value in names:
        return {names.index(str(node.value)): 1.0}
    if node.kind == "unary" and node.value != "!":
        return _add({}, _linear(node.children[0], names), -1.0 if node.value == "-" else 1.0)
    if node.kind != "chain" or node.operators[0] == ":":
        raise node.span.error(
            f"There is no coefficient {shorten(node.label)}. {suggest(node.label, names)}"
        )
    total = _linear(node.children[0], names)
    for operator, child in zip(node.operators, node.children[1:], strict=True):
        other = _linear(child, names)
        if operator == "*" and set(total) == {None}:
            total, other = other, total
        if operator in ("+", "-"):
            total = _add(total, other, 1.0 if operator == "+" else -1.0)
        elif set(other) == {None} and (operator == "*" or (operator == "/" and other[None])):
            total = _add({}, total, other[None] if operator == "*" else 1 / other[None])
        else:
            raise node.span.error("A hypothesis must be linear, with one '=', as in x = 2 * z + 1.")
    return total
