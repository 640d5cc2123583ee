"""The transforms that are learnt from moments: centring, scaling and orthogonal polynomials."""

from typing import Any

import numpy as np

from fastols.formula.functions.arguments import flag, whole_number
from fastols.formula.functions.entries import (
    Floats,
    Function,
    Learning,
    Meaning,
    Moments,
    Option,
    Reading,
    Rows,
    TermFunction,
    X,
    arithmetic,
    call_of,
    picks,
)
from fastols.formula.syntax import Node

MAX_DEGREE = 30
_VANISHED = 1e-8  # A polynomial that is this small at every row does not exist in the group.


def _location_and_spread(state: Any, *_: Any) -> Floats:
    """The two parts of a column's mean, and its standard deviation. A constant is only centred."""
    spread = np.abs(state.r[:, 0, 0]) / np.sqrt(state.nobs - 1)
    shift, offset = state.shift[:, 0], state.offset[:, 0]
    varies = spread > 2.0**-46 * np.abs(shift)
    return np.column_stack([shift, offset, np.where(varies, spread, 1.0)])


def _centred(rows: Rows, call: Node) -> Floats:
    shift, offset, _ = rows.parameters(call)
    return (rows.value(call.children[0]) - shift) - offset


def _scaled(rows: Rows, call: Node) -> Floats:
    shift, offset, spread = rows.parameters(call)
    return ((rows.value(call.children[0]) - shift) - offset) / spread


def _powers(x: Node, degree: int) -> tuple[Node, ...]:
    return tuple(arithmetic(x, "^", k) for k in range(1, degree + 1))


def _poly(x: Node, degree: int, raw: bool) -> Meaning:
    if raw:
        return Meaning(x, "powers", _powers(x, degree))
    # The degree keeps this scaling apart from any other: a saved model has one for each basis.
    basis = call_of("orthogonal", call_of("scale for poly", x, degree), degree)
    return Meaning(x, "basis", picks(basis, degree))


def _recurrence(state: Any, *_: Any) -> Floats:
    """1/√n, then each α and β of the orthonormal polynomials, from the R of 1, z, z², ….

    As Golub and Welsch showed, αₖ = Rₖ,ₖ₊₁/Rₖₖ − Rₖ₋₁,ₖ/Rₖ₋₁,ₖ₋₁ and βₖ₊₁ = Rₖ₊₁,ₖ₊₁/Rₖₖ.
    """
    root = np.sqrt(state.nobs[:, None])
    diagonal = np.hstack([root, np.diagonal(state.r, 0, 1, 2)])
    above = np.hstack([root * state.means[:, :1], np.diagonal(state.r, 1, 1, 2)])
    alpha = np.diff(above / diagonal[:, :-1], prepend=0.0)
    beta = np.abs(diagonal[:, 1:] / diagonal[:, :-1])
    exists = np.logical_and.accumulate(beta > _VANISHED, axis=1)
    had_parent = np.hstack([np.ones_like(exists[:, :1]), exists[:, :-1]])
    pairs = np.stack([np.where(had_parent, alpha, 0.0), np.where(exists, beta, 0.0)], axis=2)
    return np.hstack([1 / root, pairs.reshape(len(root), 2 * beta.shape[1])])


def _orthogonal(rows: Rows, call: Node) -> list[Floats]:
    """Orthonormal polynomials obey βₖ₊₁ qₖ₊₁ = (z − αₖ) qₖ − βₖ qₖ₋₁, from q₀ = 1 / √n."""
    z, (first, *steps) = rows.value(call.children[0]), rows.parameters(call)
    basis, current = [], first
    before = beta_before = np.zeros_like(z)
    for alpha, beta in zip(steps[::2], steps[1::2], strict=True):
        following = (z - alpha) * current - beta_before * before
        before, current, beta_before = current, following / beta, beta
        if not beta.all():
            # Past the degree that a group's distinct values allow, q vanishes on them.
            vanished = np.where(np.abs(following) < _VANISHED * first, 0.0, following)
            before, current = np.where(beta > 0, before, 0.0), np.where(beta > 0, current, vanished)
        basis.append(current)
    return basis


_MOMENTS = Learning(
    count=lambda *_: 3,
    needs=lambda x, *_: Moments([x]),
    parameters=_location_and_spread,
    instead="give the numbers yourself, as in I((x - 5) / 2)",
)
_POLYNOMIALS = Learning(
    count=lambda z, degree: 1 + 2 * degree,
    needs=lambda z, degree: Moments(_powers(z, degree)),
    parameters=_recurrence,
    instead="use poly(…, raw=TRUE)",
)

ENTRIES = [
    Function(
        "center",
        _centred,
        learning=_MOMENTS,
        degree="affine",
        only_shifts=True,
        reading=Reading("{x} is at its mean", "each rise of {unit} in {x}"),
    ),
    Function(
        "scale",
        _scaled,
        learning=_MOMENTS,
        degree="affine",
        reading=Reading("{x} is at its mean", "each rise of one standard deviation in {x}"),
    ),
    TermFunction(
        "poly",
        _poly,
        arguments=(
            X,
            Option("degree", whole_number(1, MAX_DEGREE), 1),
            Option("raw", flag, False, positional=False),
        ),
        reading=Reading("{call} is averaged over the rows"),
    ),
    Function(
        "scale for poly",
        _scaled,
        learning=_MOMENTS._replace(instead=_POLYNOMIALS.instead),
        degree="affine",
        internal=True,
    ),
    Function("orthogonal", _orthogonal, learning=_POLYNOMIALS, degree="rising", internal=True),
]
