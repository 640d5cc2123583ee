"""The state: all that a model needs to know of its rows, and how two states merge."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel, onward, routine
from fastols.kernels.simd.layouts import copy_array, fill_zeros, gather, new_buffers, scatter
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    maximum,
    minimum,
    muladd,
    prefetch,
    sqrt,
    view,
    where,
)
from fastols.kernels.threads import EVERYTHING
from fastols.kernels.triangles import rotate_in

# Along ``counts``. INVALID is zero unless a usable row is not finite; DIGEST is a checksum of the
# rows that does not depend on their order.
NOBS, DROPPED, INVALID, WEIGHT, LOG_WEIGHT, DIGEST = range(6)
N_COUNTS = 6
DIGEST_MODULUS = 2.0**48

# Along ``moments``. A column's mean is SHIFT + OFFSET, where SHIFT lies near it: a mean
# rounded to one double would spoil the differences of means that a merge needs.
SHIFT, OFFSET, LOW, HIGH = range(4)


Allocator = Callable[[tuple[int, ...]], Floats]


class State(NamedTuple):
    """The states of many models, along the first axis of each array.

    ``triangle`` holds either the weighted cross-products C of the centred columns, on and above
    its diagonal, or, once ``factored``, the upper triangular R with RᵀR = C.
    """

    counts: Floats  # (models, 6)
    moments: Floats  # (models, 4, columns), the raw predictors too
    seen: Floats  # (models, levels): 1 for each level of each factor that occurs
    triangle: Floats  # (models, width, width)

    @classmethod
    def empty(
        cls, models: int, columns: int, levels: int, width: int, allocate: Allocator = np.empty
    ) -> "State":
        """Space for some states."""
        shapes = (N_COUNTS,), (4, columns), (levels,), (width, width)
        return cls(*[allocate((models, *shape)) for shape in shapes])

    def like(self, models: int, allocate: Allocator = np.empty) -> "State":
        """Space for some states of this shape."""
        return State(*[allocate((models, *array.shape[1:])) for array in self])

    def buffers(self, across: bool, *models: int) -> "State":
        """Scratch space for states of this shape, in a kernel's layout."""
        return State(*new_buffers(across, *[(*models, *array.shape[1:]) for array in self]))

    def take(self, models: Any) -> "State":
        """Some of the states."""
        return self if models is EVERYTHING else State(*[array[models] for array in self])

    @property
    def bytes_each(self) -> int:
        """The memory that one state takes."""
        return 8 * sum(math.prod(array.shape[1:]) for array in self)


@routine
def state_of(states: State, model: int) -> State:
    """One model's state, without the first axis. The routines below take such states."""
    return State(
        states.counts[model], states.moments[model], states.seen[model], states.triangle[model]
    )


@routine
def view_state(buffers: State, like: Any) -> State:
    """Scratch space as one state, or as eight in lanes."""
    counts, moments, seen, triangle = buffers
    return State(view(counts, like), view(moments, like), view(seen, like), view(triangle, like))


@routine
def gather_state(states: State, models: Vector, own: State) -> None:
    """Copy each model's state into scratch space."""
    gather(states.counts, models, own.counts)
    gather(states.moments, models, own.moments)
    gather(states.seen, models, own.seen)
    gather(states.triangle, models, own.triangle)


@routine
def scatter_state(own: State, states: State, models: Vector) -> None:
    """The reverse of ``gather_state``."""
    scatter(own.counts, states.counts, models)
    scatter(own.moments, states.moments, models)
    scatter(own.seen, states.seen, models)
    scatter(own.triangle, states.triangle, models)


@routine
def clear(state: State) -> None:
    """Make a state that of no rows."""
    fill_zeros(state.counts)
    fill_zeros(state.moments)
    fill_zeros(state.seen)
    fill_zeros(state.triangle)


@routine
def copy(into: State, other: State) -> None:
    """Overwrite a state with another."""
    copy_array(into.counts, other.counts)
    copy_array(into.moments, other.moments)
    copy_array(into.seen, other.seen)
    copy_array(into.triangle, other.triangle)


@routine
def add_digest(digest: Vector, other: Vector) -> Vector:
    """The digest of two sets of rows."""
    return digest + other - where(digest + other >= DIGEST_MODULUS, DIGEST_MODULUS, 0.0)


@routine
def merge_moments(into: State, other: State, gap: Vectors, first: int = 0) -> Vector:
    """Merge all but the triangles, which then lack only a row: the ``gap`` between the means.

    Returns that row's weight, Wa·Wb / (Wa + Wb).
    """
    mine, theirs = into.counts[WEIGHT], other.counts[WEIGHT]
    for k in range(DIGEST):
        into.counts[k] += other.counts[k]
    into.counts[DIGEST] = add_digest(into.counts[DIGEST], other.counts[DIGEST])
    for level in range(len(into.seen)):
        into.seen[level] = maximum(into.seen[level], other.seen[level])
    x, y, heavier = into.moments, other.moments, mine >= theirs
    whole = where(mine + theirs == 0.0, 0.0, 1.0 / (mine + theirs))
    share = where(heavier, theirs, 0.0 - mine) * whole
    both = (mine != 0.0) & (theirs != 0.0)  # A side with no weight has no range.
    for j in onward(first, x.shape[1]):
        gap[j] = (y[SHIFT, j] - x[SHIFT, j]) + (y[OFFSET, j] - x[OFFSET, j])
        # Start from the mean of the heavier side, which lies nearer.
        shift = where(heavier, x[SHIFT, j], y[SHIFT, j])
        offset = where(heavier, x[OFFSET, j], y[OFFSET, j]) + share * gap[j]
        mean = shift + offset  # Follow a mean that drifts far from where it began.
        x[SHIFT, j], x[OFFSET, j] = mean, offset - (mean - shift)
        low, high = where(heavier, x[LOW, j], y[LOW, j]), where(heavier, x[HIGH, j], y[HIGH, j])
        x[LOW, j] = where(both, minimum(x[LOW, j], y[LOW, j]), low)
        x[HIGH, j] = where(both, maximum(x[HIGH, j], y[HIGH, j]), high)
    return mine * whole * theirs


@routine
def add_row(triangle: Vectors, row: Vectors, weight: Vector, factored: bool) -> None:
    """Add one weighted row to a triangle. The row is used up."""
    if factored:
        for j in range(len(triangle)):
            row[j] *= sqrt(weight)
        rotate_in(triangle, row, 0)
    else:
        for i in range(len(triangle)):
            weighted = weight * row[i]
            for j in onward(i, len(triangle)):
                triangle[i, j] = muladd(weighted, row[j], triangle[i, j])


@routine
def merge(into: State, other: State, row: Vectors, factored: bool, first: int = 0) -> None:
    """Make a state that of its own rows and those of another. ``row`` is scratch space.

    Cross-products may leave the columns before ``first`` alone, if ``row`` holds their gaps.
    """
    mine, theirs = into.triangle, other.triangle
    weight = merge_moments(into, other, row, first)
    if factored:
        add_row(mine, row, weight, True)
        for i in range(len(mine)):
            for j in onward(i, len(mine)):
                row[j] = theirs[i, j]
            rotate_in(mine, row, i)
    else:
        for i in range(len(mine)):
            weighted = weight * row[i]
            for j in onward(max(i, first), len(mine)):
                mine[i, j] += muladd(weighted, row[j], theirs[i, j])


@routine
def _fetch_item(array: Floats, a: int) -> None:
    for k in range(0, min(array[a].size, 32 * LANES), LANES):
        prefetch(address_of(array[a]), k)


@kernel
def merge_states(
    into: State, other: State, targets: Ints, started: Flags, row: Floats, factored: bool
) -> None:
    """Merge each of ``other`` into its target, skipping those that are outside ``into``."""
    for b in range(len(targets)):
        a, soon = targets[b], targets[min(b + 4, len(targets) - 1)]
        if 0 <= soon < len(started):  # Targets may be anywhere in memory.
            _fetch_item(into.counts, soon)
            _fetch_item(into.moments, soon)
            _fetch_item(into.triangle, soon)
        if 0 <= a < len(started):
            if started[a]:
                merge(state_of(into, a), state_of(other, b), row, factored)
            else:
                copy(state_of(into, a), state_of(other, b))
            started[a] = True
