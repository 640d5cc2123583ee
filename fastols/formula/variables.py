"""The variables of a formula: the things that terms multiply together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fastols.errors import shorten
from fastols.formula.constants import Literal_
from fastols.formula.expressions import Kinds, kind_of, require_number
from fastols.formula.functions import find_entry, learnt_calls, why_not_learnt
from fastols.formula.functions.arguments import match_arguments
from fastols.formula.functions.elementwise import in_microseconds
from fastols.formula.functions.entries import (
    PLAIN_READING,
    Coding,
    Form,
    Meaning,
    Reading,
    TermFunction,
    arguments_of,
)
from fastols.formula.names import Names
from fastols.formula.syntax import Node, Span


@dataclass(frozen=True, slots=True)
class Variable:
    """One operand of a formula. Its ``form`` says what becomes of its expression:

    - ``value``: a column, or a factor if it is text or a condition.
    - ``factor``: a factor, whatever its type.
    - ``powers``, ``basis``: several ``columns``, its plain powers or other functions of it.
    - ``offset``: a part of the fitted value, whose coefficient is 1.
    - ``each``: it is a placeholder.
    """

    label: str = field(compare=False)
    source: str = field(compare=False)  # The label, with the quotes that it needs to parse.
    expression: Node
    form: Form = "value"
    columns: tuple[Node, ...] = ()
    ref: Literal_ | None = None
    levels: tuple[Literal_, ...] | None = None
    coding: Coding = "treatment"
    reading: Reading = field(default=PLAIN_READING, compare=False)  # Of a basis.

    @property
    def width(self) -> int:
        """The number of columns of a numeric variable."""
        return len(self.columns) or 1

    def is_factor(self, kinds: Kinds) -> bool:
        """Whether this is coded by levels. Also checks the expression."""
        if self.form == "each":
            return False
        node = self.expression
        if self.form not in ("value", "factor"):
            require_number(node, kinds)
            return False
        kind = kind_of(node, kinds)
        if kind == "other" and self.form != "factor":
            raise node.span.error(
                f"{shorten(self.label)} is not a number, text, date or boolean. Cast it first."
            )
        factor = self.form == "factor" or kind in ("text", "logical")
        for call in learnt_calls([node]) if factor else ():
            raise call.span.error(why_not_learnt(call, "a factor's levels are those of all groups"))
        return factor

    def numeric_inputs(self, kinds: Kinds) -> list[tuple[str, Node]]:
        """The label and the expression of each column of a numeric variable."""
        node = self.expression
        if self.columns:
            return [(f"{self.label}[{k}]", column) for k, column in enumerate(self.columns, 1)]
        is_time = node.kind == "name" and kinds[node.value] == "time"
        return [(self.label, in_microseconds(node) if is_time else node)]


@dataclass(frozen=True, slots=True, kw_only=True)
class SumContrast(Variable):
    """An input that is 1 at one level of a factor, −1 at its last, and 0 at the others."""

    factor: Variable
    level: Any = field(compare=False)
    code: int
    last: int


def sum_contrasts(factor: Variable, levels: Sequence[Any]) -> list[SumContrast]:
    """The columns of a factor whose effects sum to zero."""
    own, last = (factor.label, factor.source, factor.expression), len(levels) - 1
    return [
        SumContrast(*own, factor=factor, level=level, code=code, last=last)
        for code, level in enumerate(levels[:-1])
    ]


def read_variable(node: Node, names: Names) -> Variable:
    """The variable that one operand of a formula spells."""
    if node.kind == "text":
        raise node.span.error("Quoted text is not a column. Put the name in `backticks`.")
    if entry := _term_function(node):
        meaning = _expand(entry, node, names)
        variable = Variable(node.label, node.span.text, *meaning, reading=entry.reading)
    else:
        variable = Variable(node.label, node.span.text, names.bind(node))
    if not variable.expression.columns():
        raise node.span.error(f"{shorten(node.label)} uses no column.")
    return variable


def _term_function(node: Node) -> TermFunction | None:
    entry = find_entry(node) if node.kind == "call" and not node.calls("Q") else None
    return entry if isinstance(entry, TermFunction) else None


def _expand(entry: TermFunction, call: Node, names: Names) -> Meaning:
    first, *others = match_arguments(entry, call)
    inner = _term_function(first)
    within = _expand(inner, first, names) if inner else Meaning(names.bind(first), "value")
    meaning = entry.expand(*arguments_of(replace(call, children=(within.expression, *others))))
    if inner and not within.form == meaning.form == "factor":
        raise first.span.error(f"{first.value}() must be a term of its own.")
    if inner:  # As in relevel(factor(g), "b"), the outer call adds to the inner one's options.
        given = meaning._asdict().items() - Meaning._field_defaults.items()
        meaning = within._replace(**dict(given))
    return meaning._replace(columns=tuple(_placed(one, call.span) for one in meaning.columns))


def _placed(node: Node, span: Span) -> Node:
    """An expression whose made-up parts point, in messages, to the call that they came from."""
    if node.span.source:
        return node
    return replace(node, children=tuple(_placed(one, span) for one in node.children), span=span)
