"""Match the names that a user typed to the columns of a table."""

import fnmatch
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fastols.errors import DataError, shorten, suggest
from fastols.formula.constants import CONSTANTS
from fastols.formula.functions import find_entry
from fastols.formula.functions.arguments import match_arguments
from fastols.formula.functions.entries import Function, arguments_of
from fastols.formula.syntax import Node


def loosely(name: str) -> str:
    """A name without its case and outer spaces, which do not count in a match."""
    return name.strip().casefold()


class Names:
    """The column names of a table."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self._counts = Counter(columns)

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        matches: dict[str, list[str]] = {}
        for column in self.columns:
            matches.setdefault(loosely(column), []).append(column)
        return matches

    def __contains__(self, name: str) -> bool:
        return name in self._counts or loosely(name) in self._loose

    def find(self, name: str) -> str:
        """The column of this name, else the one that differs only in case or outer spaces."""
        if not isinstance(name, str):
            raise DataError(f"Expected the name of a column, not {shorten(name)}.")
        if self._counts[name] == 1:
            return name
        matches = self._loose.get(loosely(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            listed = ", ".join(map(shorten, matches[:5]))
            raise DataError(f"{shorten(name)} fits several columns: {listed}. Rename all but one.")
        raise DataError(f"There is no column {shorten(name)}. {suggest(name, self.columns)}")

    def find_all(self, names: str | Sequence[str] | None) -> list[str]:
        """The distinct columns that a name, a list of names or ``None`` stands for."""
        if names is None:
            return []
        several = hasattr(names, "__iter__") and not isinstance(names, str)
        listed = list(names) if several else [names]
        return list(dict.fromkeys(map(self.find, listed)))  # type: ignore[arg-type]

    def matrix(self, node: Node) -> list[str]:
        """The columns ``X[0]``, ``X[1]``, … if the node names a 2-D array ``X``, else nothing."""
        if node.kind != "name" or node.value in self._counts:
            return []
        if f"{node.value}[0]" not in self._counts:
            return []
        pattern = re.compile(re.escape(str(node.value)) + r"\[\d+\]")
        return list(filter(pattern.fullmatch, self.columns))

    def matching(self, pattern: str) -> list[str]:
        """The columns that a shell pattern matches, in table order."""
        if pattern in self:
            return [self.find(pattern)]
        return list(filter(re.compile(fnmatch.translate(pattern)).match, self.columns))

    def bind(self, node: Node) -> Node:
        """The expression with its names spelt as in the table, and its calls as in the registry."""
        node = _unquote(node)
        if node.kind == "name":
            try:
                return Node("name", self.find(str(node.value)), (), node.span)
            except DataError as error:
                raise node.span.error(str(error)) from None
        if node.kind == "call" and not node.calls("c"):
            return self._bind_call(node)
        return replace(node, children=tuple(map(self._bind_operand, node.children)))

    def _bind_call(self, call: Node) -> Node:
        entry = find_entry(call)
        if not isinstance(entry, Function):
            raise call.span.error(
                f"{call.value}() must be a term of its own, not part of an expression."
            )
        matched = replace(call, children=tuple(match_arguments(entry, call)))
        entry.check(*arguments_of(matched))
        if other := entry.rewrite(*arguments_of(matched)):
            return self.bind(replace(other, span=call.span))
        return Node("call", entry.name, tuple(map(self._bind_operand, matched.children)), call.span)

    def _bind_operand(self, node: Node) -> Node:
        """Inside an expression, a name such as ``pi`` is a number unless it is a column's."""
        if node.kind != "name" or node.value not in CONSTANTS or node.value in self._counts:
            return self.bind(node)
        if node.value in self:
            raise node.span.error(
                f"This may be a number or the column {shorten(self.find(node.value))}. "
                f"Spell the column so, or write np.{node.value.lower()}."
            )
        return Node("number", CONSTANTS[node.value], (), node.span)


def _unquote(node: Node) -> Node:
    """Read ``Q("unit price")`` as the name it quotes."""
    if not node.calls("Q"):
        return node
    if [child.kind for child in node.children] != ["text"]:
        raise node.span.error('Q takes one quoted name, as in Q("unit price").')
    return Node("name", node.children[0].value, (), node.span)
