"""Match the arguments of a call to those of its entry, and read its options."""

import math
from collections.abc import Callable

from fastols.formula.constants import literal, literals
from fastols.formula.functions.entries import REQUIRED, Entry, Operand, Option
from fastols.formula.syntax import Node


def match_arguments(entry: Entry, call: Node) -> list[Node]:
    """A call's operands and options, in its entry's order. As in R, names are matched first."""
    given, names = {}, [one.name for one in entry.arguments]
    for child in (child for child in call.children if child.kind == "keyword"):
        if child.value in given or child.value not in names or child.value == "...":
            raise child.span.error(_usage(entry, call))
        given[child.value] = child.children[:1]
    plain = tuple(child for child in call.children if child.kind != "keyword")
    for one in entry.arguments:
        if plain and one.name not in given and (isinstance(one, Operand) or one.positional):
            count = len(plain) if one.name == "..." else 1
            given[one.name], plain = plain[:count], plain[count:]
    if plain or any(one.default is REQUIRED and one.name not in given for one in entry.arguments):
        raise call.span.error(_usage(entry, call))

    matched: list[Node] = []
    for one in entry.arguments:
        if isinstance(one, Option):
            value = one.read(*given[one.name]) if one.name in given else one.default
            matched.append(Node("option", value))
        else:
            matched += given.get(one.name, ())
    return matched


def _usage(entry: Entry, call: Node) -> str:
    listed = (one.name + "=" * (one.default is not REQUIRED) for one in entry.arguments)
    return f"Write {call.value}({', '.join(listed)})."


def whole_number(least: int, most: int) -> Callable[[Node], int]:
    """The reader of a whole number within limits."""

    def read(node: Node) -> int:
        if (value := literal(node)) not in range(least, most + 1):
            raise node.span.error(f"This must be a whole number from {least} to {most:,}.")
        return int(value)  # type: ignore[arg-type]

    return read


def flag(node: Node) -> bool:
    """The value of TRUE or FALSE, or of R's T or F."""
    if node.kind != "logical" and node.label not in ("T", "F"):
        raise node.span.error("This must be TRUE or FALSE.")
    return node.value in (True, "T")


def numbers(node: Node, finite: bool = True) -> tuple[float, ...]:
    """The values of a list of one or more distinct numbers."""
    values = [value for value in literals(node) if not isinstance(value, str | bool)]
    if not values or len(set(values)) < len(literals(node)):
        raise node.span.error("This must list distinct numbers, as in c(10, 20).")
    if finite and not all(map(math.isfinite, values)):
        raise node.span.error("These numbers must be finite.")
    return tuple(map(float, values))
