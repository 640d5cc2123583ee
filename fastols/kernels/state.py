"""The state: all that a model needs to know of its rows, and how two states merge."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel, routine
from fastols.kernels.triangles import rotate_in
from fastols.kernels.vectors import maximum, minimum

# Along ``counts``. INVALID is zero unless a usable row is not finite; DIGEST is a checksum of the
# rows that does not depend on their order.
NOBS, DROPPED, INVALID, WEIGHT, LOG_WEIGHT, DIGEST = range(6)
N_COUNTS = 6
DIGEST_MODULUS = 2.0**48

# Along ``moments``. A column's mean is SHIFT + OFFSET, where SHIFT is one of its values: a mean
# rounded to one double would spoil the differences of means that a merge needs.
SHIFT, OFFSET, LOW, HIGH = range(4)


class State(NamedTuple):
    """The states of many models, along the first axis of each array.

    ``triangle`` is upper triangular. It holds either the weighted cross-products C of the centred
    columns or, once ``factored``, the R with RᵀR = C.
    """

    counts: Floats  # (models, 6)
    moments: Floats  # (models, 4, columns), the watched columns too
    seen: Floats  # (models, levels): 1 for each level of each factor that occurs
    triangle: Floats  # (models, width, width)

    @classmethod
    def empty(cls, models: int, columns: int, levels: int, width: int) -> "State":
        shapes = (N_COUNTS,), (4, columns), (levels,), (width, width)
        return cls(*[np.empty((models, *shape)) for shape in shapes])

    @classmethod
    def concatenate(cls, states: Sequence["State"]) -> "State":
        return (
            states[0] if len(states) == 1 else cls(*map(np.concatenate, zip(*states, strict=True)))
        )

    def like(self, models: int) -> "State":
        return State(*[np.empty((models, *array.shape[1:])) for array in self])

    def cleared(self) -> "State":
        """One state of this shape, of no rows."""
        state = State(*[np.zeros((1, *array.shape[1:])) for array in self])
        state.moments[0, LOW], state.moments[0, HIGH] = np.inf, -np.inf
        return state

    def take(self, models: Any) -> "State":
        return State(*[array[models] for array in self])

    def put(self, models: Any, other: "State") -> None:
        for array, values in zip(self, other, strict=True):
            array[models] = values

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def bytes_each(self) -> int:
        return 8 * sum(math.prod(array.shape[1:]) for array in self)

    @property
    def means(self) -> Floats:
        return self.moments[:, SHIFT] + self.moments[:, OFFSET]


@routine
def clear(state: State, model: int) -> None:
    for k in range(N_COUNTS):
        state.counts[model, k] = 0.0
    for j in range(state.moments.shape[2]):
        state.moments[model, SHIFT, j] = state.moments[model, OFFSET, j] = 0.0
        state.moments[model, LOW, j], state.moments[model, HIGH, j] = np.inf, -np.inf
    for level in range(state.seen.shape[1]):
        state.seen[model, level] = 0.0
    for i in range(state.triangle.shape[1]):
        for j in range(state.triangle.shape[1]):
            state.triangle[model, i, j] = 0.0


@routine
def merge_moments(into: State, a: int, other: State, b: int, gap: Floats) -> float:
    """Merge all but the triangles, which then lack only a row: the ``gap`` between the means.

    Returns that row's weight, Wa·Wb / (Wa + Wb).
    """
    mine, theirs = into.counts[a, WEIGHT], other.counts[b, WEIGHT]
    for k in range(N_COUNTS):
        into.counts[a, k] += other.counts[b, k]
    if into.counts[a, DIGEST] >= DIGEST_MODULUS:
        into.counts[a, DIGEST] -= DIGEST_MODULUS
    if theirs == 0.0:
        return 0.0
    for level in range(into.seen.shape[1]):
        into.seen[a, level] = maximum(into.seen[a, level], other.seen[b, level])
    x, y, whole = into.moments[a], other.moments[b], 1.0 / (mine + theirs)
    for j in range(x.shape[1]):
        gap[j] = (y[SHIFT, j] - x[SHIFT, j]) + (y[OFFSET, j] - x[OFFSET, j])
        if mine >= theirs:  # Keep the shift of the heavier side, which lies nearer the mean.
            x[OFFSET, j] += theirs * whole * gap[j]
        else:
            x[SHIFT, j], x[OFFSET, j] = y[SHIFT, j], y[OFFSET, j] - mine * whole * gap[j]
        x[LOW, j], x[HIGH, j] = minimum(x[LOW, j], y[LOW, j]), maximum(x[HIGH, j], y[HIGH, j])
    return mine * whole * theirs


@routine
def add_row(triangle: Floats, row: Floats, weight: float, factored: bool) -> None:
    """Add one weighted row to a triangle. The row is used up."""
    width = len(triangle)
    if weight == 0.0:
        return
    if factored:
        for j in range(width):
            row[j] *= np.sqrt(weight)
        rotate_in(triangle, row, 0)
    else:
        for i in range(width):
            for j in range(i, width):
                triangle[i, j] += weight * row[i] * row[j]


@routine
def merge(into: State, a: int, other: State, b: int, row: Floats, factored: bool) -> None:
    """Make state ``a`` that of its own rows and those of ``b``. ``row`` is scratch space."""
    mine, theirs = into.triangle[a], other.triangle[b]
    first = into.counts[a, WEIGHT] == 0.0
    add_row(mine, row, merge_moments(into, a, other, b, row), factored)
    for i in range(len(mine)):
        if factored and not first:
            for j in range(i, len(mine)):
                row[j] = theirs[i, j]
            rotate_in(mine, row, i)
        else:
            for j in range(i, len(mine)):
                mine[i, j] += theirs[i, j]


@kernel
def merge_states(
    into: State, other: State, targets: Ints, started: Flags, row: Floats, factored: bool
) -> None:
    """Merge each of ``other`` into its target, skipping those that are outside ``into``."""
    for b in range(len(targets)):
        a = targets[b]
        if 0 <= a < len(started):
            if not started[a]:
                clear(into, a)
                started[a] = True
            merge(into, a, other, b, row, factored)
