"""The option ``weights``: the name of a column, or an expression."""

from collections.abc import Iterable
from functools import lru_cache

from fastols.errors import FormulaError
from fastols.formula.functions import learnt_calls, why_not_learnt
from fastols.formula.names import Names
from fastols.formula.syntax import Node, parse


@lru_cache(maxsize=64)
def _as_expression(text: str) -> Node | None:
    """The tree of some text, unless that can only be meant as a name."""
    try:
        tree = parse(text)
    except FormulaError:
        return None
    return tree if tree.children or text.startswith("`") else None


def names_in_weights(text: object) -> list[str]:
    """The columns that the option may name, before a table is opened."""
    if not isinstance(text, str):
        return []
    tree = _as_expression(text)
    return [text, *(tree.columns() if tree else ())]


def read_weights(text: str, columns: Iterable[str]) -> Node:
    """The expression of the weights among some columns. A column's name wins over its arithmetic."""
    names = Names(tuple(columns))
    tree = _as_expression(text) if isinstance(text, str) and text not in names else None
    weights = names.bind(tree) if tree else Node("name", names.find(text))
    for call in learnt_calls([weights]):
        raise call.span.error(why_not_learnt(call, "the weights choose those"))
    if not weights.columns():
        raise weights.span.error("These weights use no column.")
    return weights
