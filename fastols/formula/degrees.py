"""How terms depend on their predictors: the degree of a polynomial, and the hierarchy of terms."""

import math
from collections import Counter
from collections.abc import Sequence

from fastols.errors import FormulaError, shorten, suggest
from fastols.formula.coding import CodedTerm
from fastols.formula.constants import literal
from fastols.formula.design import Column, Model
from fastols.formula.functions import function_of
from fastols.formula.names import loosely
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable


def find_predictor(model: Model, name: str) -> Node:
    """A raw numeric column, or a transform such as ``log(x)`` that is a column of the design."""
    known = {str(node.value) if node.kind == "name" else "each": node for node in model.predictors}
    for one in model.coefficients:
        node = one.column[0].input if len(one.column) == 1 else None
        if isinstance(node, Node):
            known.setdefault(one.name, node)
    for label, node in known.items():
        if label == name or (name not in known and label.casefold() == loosely(str(name))):
            return node
    raise FormulaError(f"{shorten(name)} is not a numeric predictor. {suggest(str(name), known)}")


def degree_in(column: Column, x: Node) -> float:
    """The degree of a column as a polynomial in x: infinite if it depends on x in another way."""
    return sum(_degree(part.input, x) for part in column)


def _degree(node: Node | Variable, x: Node) -> float:
    if isinstance(node, Variable):
        return math.inf if _degree(node.expression, x) else 0
    if node == x:
        return 1
    if node.kind == "name":
        return math.inf if node.value in x.columns() else 0
    inner = [_degree(child, x) for child in node.children]
    if not any(inner):
        return 0
    operators = set(node.operators)
    if (
        function_of(node).degree
        or node.value in ("-", "+")
        or (operators and operators <= {"+", "-"})
    ):
        return max(inner)
    if node.kind == "pick":  # Only a "rising" function has a finite degree.
        return inner[0] * (int(node.value) + 1)
    if operators == {"^"} and literal(node.children[1]) in range(1, 1000):
        return inner[0] * int(node.children[1].value)
    steps = zip(node.operators, inner[1:], strict=True)
    if operators and all(op == "*" or (op == "/" and not degree) for op, degree in steps):
        return sum(inner)
    return math.inf


def powers_in(term: CodedTerm) -> Counter[Node | Variable]:
    """A term as a product of powers: x:I(z^2) holds x once and z twice."""
    powers: Counter[Node | Variable] = Counter()
    for variable in term.variables:
        powers.update(_powers(variable.expression) if variable.form == "value" else [variable])
    return powers


def _powers(node: Node) -> Counter[Node | Variable]:
    if function_of(node).degree == "affine":
        return _powers(node.children[0])
    if node.operators == ("^",) and literal(node.children[1]) in range(1, 1000):
        power = int(node.children[1].value)
        return Counter({base: count * power for base, count in _powers(node.children[0]).items()})
    if set(node.operators) == {"*"}:
        return sum((_powers(child) for child in node.children if child.columns()), Counter())
    return Counter([node])


def hierarchy(terms: Sequence[CodedTerm]) -> list[list[bool]]:
    """Which terms hold which: [t][u] says that term u is a main effect or a lower power within term t."""
    powers = list(map(powers_in, terms))
    return [[inner < outer for inner in powers] for outer in powers]
