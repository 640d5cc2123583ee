"""The functions that make factors, and those whose values are labels."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastols.formula.constants import Literal_, literal, literals
from fastols.formula.functions.arguments import flag, numbers
from fastols.formula.functions.elementwise import unwrapped
from fastols.formula.functions.entries import (
    Coding,
    Function,
    Kind,
    Labelled,
    Meaning,
    Operand,
    Option,
    Rows,
    SortKey,
    TermFunction,
    X,
    arguments_of,
)
from fastols.formula.syntax import Node

# It joins the parts of a combination. Users see a dot, which could make two combinations alike.
SEPARATOR = "\x1f"
_LABELS = Operand("x", "any")
_FACTOR = ("factor", "as.factor")
_CODINGS: dict[str, Coding] = dict.fromkeys(("Sum", "sum", "contr.sum"), "sum")
_CODINGS |= dict.fromkeys(("Treatment", "treatment", "contr.treatment"), "treatment")
Levels = tuple[Literal_, ...] | None


def _level(node: Node) -> Literal_:
    if (value := literal(node)) is None:
        raise node.span.error("This must be one level, as in ref='b'.")
    return value


def _levels(node: Node) -> tuple[Literal_, ...]:
    levels = literals(node)
    if not levels or len(set(levels)) < len(levels):
        raise node.span.error("This must list each level once.")
    return levels


def _contrast(node: Node) -> tuple[Coding, Literal_ | None]:
    """The coding that the second argument of C(…) names, and any baseline."""
    coding = _CODINGS.get(node.value) if node.kind in ("name", "text", "call") else None
    if coding and not node.children:
        return coding, None
    if coding == "treatment" and len(node.children) == 1:
        (given,) = node.children
        named = given.kind == "keyword" and given.value == "reference"
        return coding, _level(given.children[0] if named else given)
    raise node.span.error(
        "The codings are Sum and Treatment('b'). Any other gives the same fit; "
        "to compare levels in another way, use wald_test()."
    )


def _factor(x: Node, levels: Levels, ref: Literal_ | None) -> Meaning:
    return Meaning(unwrapped(x), "factor", ref=ref, levels=levels)


def _coded(x: Node, contrast: tuple[Coding, Any], levels: Levels, ref: Literal_ | None) -> Meaning:
    coding, baseline = contrast
    return _factor(x, levels, ref if baseline is None else baseline)._replace(coding=coding)


def _breaks(node: Node) -> tuple[float, ...]:
    if len(breaks := numbers(node, finite=False)) < 2:
        raise node.span.error("List the edges of the bins, as in c(0, 10, Inf).")
    return tuple(sorted(breaks))


def _bin_names(breaks: Sequence[float], labels: Levels, lowest: bool, right: bool) -> list[str]:
    if labels is not None:
        return list(map(str, labels))
    edges = [np.format_float_positional(edge, trim="-").replace("inf", "Inf") for edge in breaks]
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(edges)]
    if lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _check_cut(x: Node, breaks: Sequence[float], labels: Levels, *_: Any) -> None:
    if labels is not None and len(labels) != len(breaks) - 1:
        raise x.span.error(f"These {len(breaks) - 1} bins need as many labels, not {len(labels)}.")


def _cut(rows: Rows, call: Node) -> Labelled:
    x, breaks, labels, lowest, right = map(rows.operand, call.children)
    bins = np.searchsorted(breaks, x, "left" if right else "right") - 1.0
    if lowest:
        bins = np.where(x == breaks[0], 0.0, np.where(x == breaks[-1], len(breaks) - 2.0, bins))
    inside = (bins >= 0) & (bins < len(breaks) - 1)
    return Labelled(np.where(inside, bins, np.nan), _bin_names(breaks, labels, lowest, right))


def _order_of_bins(call: Node, _: Callable[[Node], SortKey]) -> SortKey:
    return {name: k for k, name in enumerate(_bin_names(*arguments_of(call)[1:]))}.get


def _plain_parts(*parts: Node) -> Node | None:
    """A combination without the combinations and the bare factor(…) among its parts, if it has any."""
    plain: list[Node] = []
    for part in parts:
        is_bare = part.calls(*_FACTOR, "C") and len(part.children) == 1
        plain += part.children if is_bare or part.calls("interaction") else [part]
    return None if tuple(plain) == parts else Node("call", "interaction", tuple(plain))


def _interaction(rows: Rows, call: Node) -> Labelled:
    codes, names = rows.labelled(call.children[0])
    for part in map(rows.labelled, call.children[1:]):
        joint = codes * len(part.names) + part.codes
        distinct = np.unique(joint[joint == joint])
        pairs = (divmod(int(code), len(part.names)) for code in distinct)
        names = [names[a] + SEPARATOR + part.names[b] for a, b in pairs]
        codes = np.searchsorted(distinct, joint) + joint * 0.0
    return Labelled(codes, names)


def _order_of_combinations(call: Node, order_of: Callable[[Node], SortKey]) -> SortKey:
    """As in R, the first part varies fastest."""
    keys = list(map(order_of, call.children))

    def sort_key(name: str) -> list[Any]:
        parts = zip(keys, name.split(SEPARATOR), strict=False)
        return [key(part) for key, part in parts][::-1]

    return sort_key


def _kind_of_choice(kinds: Sequence[Kind]) -> Kind:
    _, yes, no = kinds
    if {yes, no} & {"text", "other"}:
        return yes if yes == no else "other"
    return "logical" if yes == no == "logical" else "number"


def _ifelse(rows: Rows, call: Node) -> Any:
    test, yes, no = call.children
    condition = rows.value(test)
    if not rows.is_text(yes):
        return np.where(condition == 1, rows.operand(yes), rows.operand(no)) + condition * 0.0
    a, b = rows.labelled(yes), rows.labelled(no)
    codes = np.where(condition == 1, a.codes, b.codes + len(a.names)) + condition * 0.0
    return Labelled(codes, [*a.names, *b.names])


_REF = Option("ref", _level, None, positional=False)
_LEVELS = Option("levels", _levels, None)

ENTRIES = [
    TermFunction(_FACTOR[0], _factor, arguments=(_LABELS, _LEVELS, _REF), aliases=_FACTOR[1:]),
    TermFunction(
        "C",
        _coded,
        arguments=(_LABELS, Option("contrast", _contrast, ("treatment", None)), _LEVELS, _REF),
    ),
    TermFunction(
        "relevel", lambda x, ref: _factor(x, None, ref), arguments=(_LABELS, Option("ref", _level))
    ),
    Function(
        "cut",
        _cut,
        arguments=(
            X,
            Option("breaks", _breaks),
            Option("labels", _levels, None),
            Option("include.lowest", flag, False),
            Option("right", flag, True),
        ),
        check=_check_cut,
        gives=lambda kinds: "text",
        order=_order_of_bins,
    ),
    Function(
        "interaction",
        _interaction,
        arguments=(Operand("...", "any"),),
        rewrite=_plain_parts,
        takes_labels=True,
        gives=lambda kinds: "text",
        order=_order_of_combinations,
    ),
    Function(
        "ifelse",
        _ifelse,
        arguments=(Operand("test", "logical"), Operand("yes", "any"), Operand("no", "any")),
        aliases=("where",),
        gives=_kind_of_choice,
    ),
]
