"""R's regression splines, ``ns`` and ``bs``: their arguments, and where their knots go."""

import math
from typing import Any

import numpy as np

from fastols.formula.functions.arguments import flag, numbers, whole_number
from fastols.formula.functions.entries import (
    Floats,
    Function,
    Learning,
    Meaning,
    Moments,
    Option,
    Quantiles,
    Reading,
    Rows,
    Spline,
    TermFunction,
    X,
    arguments_of,
    call_of,
    picks,
)
from fastols.formula.syntax import Node

_MOST_KNOTS, _MAX_DEGREE = 1_000, 10
Knots = tuple[float, ...] | None


def _knots(node: Node) -> tuple[float, ...]:
    if len(knots := numbers(node)) > _MOST_KNOTS:
        raise node.span.error(f"A spline has at most {_MOST_KNOTS:,} knots.")
    return tuple(sorted(knots))


def _boundary(node: Node) -> tuple[float, ...]:
    if len(ends := _knots(node)) != 2:
        raise node.span.error("This must be two numbers, as in c(0, 100).")
    return ends


def _expand(x: Node, df: int | None, knots: Knots, ends: Knots, bare: Spline) -> Meaning:
    """``bare`` is the spline with no inner knots. As in R, ``knots`` overrule ``df``."""
    if knots and ends and not ends[0] < knots[0] <= knots[-1] < ends[1]:
        raise x.span.error("The knots must lie between the Boundary.knots.")
    n_inner = len(knots) if knots else (df or bare.width) - bare.width
    if n_inner < 0:
        raise x.span.error(f"This spline needs df={bare.width} or more, or a lower degree.")
    spline = bare._replace(n_inner=n_inner)
    basis = call_of("spline", x, spline, knots if n_inner else (), ends)
    return Meaning(x, "basis", picks(basis, spline.width))


def _ns(x: Node, df: int | None, knots: Knots, intercept: bool, ends: Knots) -> Meaning:
    return _expand(x, df, knots, ends, Spline(3, natural=True, intercept=intercept))


def _bs(
    x: Node, df: int | None, knots: Knots, degree: int, intercept: bool, ends: Knots
) -> Meaning:
    return _expand(x, df, knots, ends, Spline(degree, natural=False, intercept=intercept))


def _count(x: Node, spline: Spline, inner: Knots, ends: Knots) -> int:
    return spline.n_inner + 2 if inner is None or ends is None else 0


def _needs(x: Node, spline: Spline, inner: Knots, ends: Knots) -> Moments | Quantiles:
    if inner is not None:
        return Moments([x])
    return Quantiles(x, spline.n_inner + 1, *(ends or (-math.inf, math.inf)))


def _learnt_knots(answer: Any, x: Node, spline: Spline, inner: Knots, ends: Knots) -> Floats:
    """Each model's knots in order, with the boundary's first and last."""
    if inner is not None:  # A knot beyond a group's values changes nothing in it.
        low, high = answer.low[:, :1], answer.high[:, :1]
        return np.hstack([low, np.clip(np.array(inner), low, high), high])
    knots = answer
    if ends is not None:
        knots[:, [0, -1]] = ends
        knots = np.fmax(knots, ends[0])
    for end in (0, -1):
        _move_inside(knots, end, even_all=spline.natural)
    return knots


def _move_inside(knots: Floats, end: int, even_all: bool) -> None:
    """Move the inner knots that tie with an end an eighth of the way to the next, as R does.

    If they all tie, R's ``bs`` leaves them and its ``ns`` stops. ``even_all`` then moves them too.
    """
    inner, edge = knots[:, 1:-1], knots[:, [end]]
    tied = inner == edge
    gaps = np.where(knots == edge, np.inf, np.abs(knots - edge)).min(axis=1, keepdims=True)
    moved = tied & np.isfinite(gaps) & (even_all | ~tied.all(axis=1, keepdims=True))
    inner += np.where(moved, gaps / (-8 if end else 8), 0.0)


def _evaluate(rows: Rows, call: Node) -> Floats:
    x, spline, inner, ends = arguments = arguments_of(call)
    knots = rows.learnt[call] if _count(*arguments) else np.array([[ends[0], *inner, ends[1]]])
    return rows.spline_basis(x, spline, knots)


_DF = Option("df", whole_number(1, _MOST_KNOTS), None)
_KNOTS = Option("knots", _knots, None)
_LAST = Option("intercept", flag, False), Option("Boundary.knots", _boundary, None)
_READING = Reading("{x} is at its lower boundary knot")

ENTRIES = [
    TermFunction("ns", _ns, arguments=(X, _DF, _KNOTS, *_LAST), reading=_READING),
    TermFunction(
        "bs",
        _bs,
        arguments=(X, _DF, _KNOTS, Option("degree", whole_number(1, _MAX_DEGREE), 3), *_LAST),
        reading=_READING,
    ),
    Function(
        "spline",
        _evaluate,
        learning=Learning(_count, _needs, _learnt_knots, "give both knots= and Boundary.knots="),
        internal=True,
    ),
]
