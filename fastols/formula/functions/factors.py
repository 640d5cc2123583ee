"""The functions that make factors."""

from fastols.formula.constants import Literal_, literal, literals
from fastols.formula.functions.elementwise import unwrapped
from fastols.formula.functions.entries import Meaning, Operand, Option, TermFunction
from fastols.formula.syntax import Node

_LABELS = Operand("x", "any")


def _level(node: Node) -> Literal_:
    if (value := literal(node)) is None:
        raise node.span.error("This must be one level, as in ref='b'.")
    return value


def _levels(node: Node) -> tuple[Literal_, ...]:
    levels = literals(node)
    if not levels or len(set(levels)) < len(levels):
        raise node.span.error("This must list each level once.")
    return levels


def _factor(x: Node, ref: Literal_ | None, levels: tuple[Literal_, ...] | None) -> Meaning:
    return Meaning(unwrapped(x), "factor", ref=ref, levels=levels)


ENTRIES = [
    TermFunction(
        "factor",
        _factor,
        arguments=(
            _LABELS,
            Option("ref", _level, None, positional=False),
            Option("levels", _levels, None, positional=False),
        ),
        aliases=("as.factor", "C"),
    )
]
