"""The variables of a formula: the things that terms multiply together."""

from dataclasses import dataclass, field

from fastols.errors import shorten
from fastols.formula.expressions import (
    FACTORS,
    LEARNT,
    Kinds,
    Literal_,
    kind_of,
    literal,
    literals,
    require_number,
)
from fastols.formula.names import Names
from fastols.formula.syntax import Node

MAX_DEGREE = 30


@dataclass(frozen=True, slots=True)
class Variable:
    """``form`` is ``value``, ``factor``, ``poly``, ``raw_poly`` or ``each``."""

    label: str = field(compare=False)
    source: str = field(compare=False)  # The label, with the quotes that it needs to parse.
    expression: Node
    form: str = "value"
    degree: int = 1
    ref: Literal_ | None = None
    levels: tuple[Literal_, ...] | None = None

    def is_factor(self, kinds: Kinds) -> bool:
        """Whether this is coded by levels. Also checks the expression."""
        if self.form == "each":
            return False
        node = self.expression
        if self.form in ("poly", "raw_poly"):
            require_number(node, kinds)
            return False
        kind = kind_of(node, kinds)
        if kind == "other" and self.form != "factor":
            raise node.span.error(
                f"{shorten(self.label)} is not a number, text, date or boolean. Cast it first."
            )
        factor = self.form == "factor" or kind in ("text", "logical")
        if factor and any(part.calls(*LEARNT) for part in node.walk()):
            raise node.span.error("A factor cannot depend on center() or scale().")
        return factor

    def numeric_inputs(self, kinds: Kinds) -> list[tuple[str, Node]]:
        """The label and the expression of each column of a numeric variable."""
        node = self.expression
        if self.form in ("poly", "raw_poly"):
            return [(f"{self.label}[{k}]", self._power(k)) for k in range(1, self.degree + 1)]
        if node.kind == "name" and kinds[str(node.value)] == "time":
            # Whole microseconds are exact in a double; fractions of a day are not.
            return [(self.label, Node("call", "microseconds", (node,)))]
        return [(self.label, node)]

    def _power(self, power: int) -> Node:
        if self.form == "raw_poly":
            return Node("chain", ("^",), (self.expression, Node("number", power)))
        basis = Node("call", "orthogonal", (self.expression, Node("number", self.degree)))
        return Node("pick", power - 1, (basis,))


def read_variable(node: Node, names: Names) -> Variable:
    """Read one operand of a formula."""
    if node.calls(*FACTORS):
        return _read_factor(node, names)
    if node.calls("poly"):
        return _read_poly(node, names)
    if node.kind == "text":
        raise node.span.error("Quoted text is not a column. Put the name in `backticks`.")
    return Variable(node.label, node.span.text, _bind(node, names))


def _bind(node: Node, names: Names) -> Node:
    bound = names.bind(node)
    if not bound.columns():
        raise node.span.error(f"{shorten(node.label)} uses no column.")
    return bound


def _arguments(node: Node, positional: tuple[str, ...], named: tuple[str, ...]) -> dict[str, Node]:
    usage = f"{node.value}() takes {', '.join(positional + tuple(f'{name}=' for name in named))}."
    plain = [child for child in node.children if child.kind != "keyword"]
    if not 1 <= len(plain) <= len(positional):
        raise node.span.error(usage + " For a baseline, write ref='b'." * ("ref" in named))
    arguments = dict(zip(positional, plain, strict=False))
    for child in node.children:
        if child.kind == "keyword":
            if child.value in arguments or child.value not in positional + named:
                raise child.span.error(usage)
            arguments[str(child.value)] = child.children[0]
    return arguments


def _read_factor(node: Node, names: Names) -> Variable:
    arguments = _arguments(node, ("x",), ("ref", "levels"))
    ref = levels = None
    if "ref" in arguments and (ref := literal(arguments["ref"])) is None:
        raise arguments["ref"].span.error("ref= takes one level, as in ref='b'.")
    if "levels" in arguments:
        levels = literals(arguments["levels"])
        if not levels or len(set(levels)) < len(levels):
            raise arguments["levels"].span.error("levels= must list each level once.")
    expression = _bind(arguments["x"], names)
    while expression.calls("I") and len(expression.children) == 1:
        expression = expression.children[0]
    return Variable(node.label, node.span.text, expression, "factor", ref=ref, levels=levels)


def _read_poly(node: Node, names: Names) -> Variable:
    arguments = _arguments(node, ("x", "degree"), ("raw",))
    degree = literal(arguments["degree"]) if "degree" in arguments else 1
    if degree not in range(1, MAX_DEGREE + 1):
        raise node.span.error(f"The degree must be a whole number from 1 to {MAX_DEGREE}.")
    raw = arguments.get("raw", Node("logical", False))
    if raw.kind != "logical" and raw.label not in ("T", "F"):
        raise raw.span.error("raw= takes TRUE or FALSE.")
    form = "raw_poly" if raw.value in (True, "T") else "poly"
    return Variable(node.label, node.span.text, _bind(arguments["x"], names), form, int(degree))  # type: ignore[arg-type]
