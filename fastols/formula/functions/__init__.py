"""The registry of the functions that formulas can call. No other module lists their names.

To add one, add an entry to the ``ENTRIES`` of the module that it belongs in.
"""

from collections.abc import Iterable
from typing import cast

from fastols.errors import shorten
from fastols.formula.functions import elementwise, factors, scaling, splines, times
from fastols.formula.functions.entries import Entry, Function, Learning, arguments_of
from fastols.formula.functions.lacking import advice_on
from fastols.formula.syntax import Node

REGISTRY: dict[str, Entry] = {
    name: entry
    for module in (elementwise, scaling, splines, times, factors)
    for entry in module.ENTRIES
    for name in (entry.name, *entry.aliases)
}
_PUBLIC = {name: entry for name, entry in REGISTRY.items() if not entry.internal}
_NOT_A_CALL = Function("", lambda rows, call: None)


def find_entry(call: Node) -> Entry:
    """The entry that a user's call names."""
    if call.value not in _PUBLIC:
        hint = advice_on(call.value, _PUBLIC)
        raise call.span.error(f"Unknown function {shorten(call.value)}. {hint}")
    return _PUBLIC[call.value]


def function_of(node: Node) -> Function:
    """The function that an expression calls. If none, an entry whose traits are the defaults."""
    entry = REGISTRY.get(node.value) if node.kind == "call" else None
    return entry if isinstance(entry, Function) else _NOT_A_CALL


def n_parameters(node: Node) -> int:
    """How many numbers an expression's outermost call learns from each model's rows."""
    learning = function_of(node).learning
    return learning.count(*arguments_of(node)) if learning else 0


def learnt_calls(nodes: Iterable[Node]) -> list[Node]:
    """The distinct calls in some expressions that learn from the rows, innermost first."""
    return list(dict.fromkeys(part for node in nodes for part in node.walk() if n_parameters(part)))


def learns(node: Node) -> bool:
    """Whether any part of an expression is learnt from the rows."""
    return any(map(n_parameters, node.walk()))


def learning_of(call: Node) -> Learning:
    """What one of the ``learnt_calls`` learns."""
    return cast(Learning, function_of(call).learning)


def why_not_learnt(call: Node, obstacle: str) -> str:
    """The message for one of the ``learnt_calls`` in a place where nothing can be learnt."""
    return (
        f"{shorten(call.label)} is learnt from each group's rows, but {obstacle}. "
        f"Instead, {learning_of(call).instead}."
    )
