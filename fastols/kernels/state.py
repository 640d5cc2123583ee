"""The state: all that a model needs to know of its rows, and how two states merge."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel, routine
from fastols.kernels.triangles import rotate_in
from fastols.kernels.vectors import (
    LANES,
    address_of,
    first_lanes,
    load,
    maximum,
    minimum,
    muladd,
    prefetch,
    store,
)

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
    moments: Floats  # (models, 4, columns), the watched columns too
    seen: Floats  # (models, levels): 1 for each level of each factor that occurs
    triangle: Floats  # (models, width, width)

    @classmethod
    def empty(
        cls, models: int, columns: int, levels: int, width: int, allocate: Allocator = np.empty
    ) -> "State":
        shapes = (N_COUNTS,), (4, columns), (levels,), (width, width)
        return cls(*[allocate((models, *shape)) for shape in shapes])

    @classmethod
    def concatenate(cls, states: Sequence["State"]) -> "State":
        return (
            states[0] if len(states) == 1 else cls(*map(np.concatenate, zip(*states, strict=True)))
        )

    def like(self, models: int, allocate: Allocator = np.empty) -> "State":
        return State(*[allocate((models, *array.shape[1:])) for array in self])

    def cleared(self) -> "State":
        """One state of this shape, of no rows."""
        return State(*[np.zeros((1, *array.shape[1:])) for array in self])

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
    for k in range(4):
        for j in range(state.moments.shape[2]):
            state.moments[model, k, j] = 0.0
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
        mean = x[SHIFT, j] + x[OFFSET, j]  # Follow a mean that drifts far from where it began.
        x[SHIFT, j], x[OFFSET, j] = mean, x[OFFSET, j] - (mean - x[SHIFT, j])
        x[LOW, j] = minimum(x[LOW, j], y[LOW, j]) if mine else y[LOW, j]
        x[HIGH, j] = maximum(x[HIGH, j], y[HIGH, j]) if mine else y[HIGH, j]
    return mine * whole * theirs


@routine
def add_row(triangle: Floats, row: Floats, weight: float, factored: bool) -> None:
    """Add one weighted row to a triangle. The row is used up."""
    if weight == 0.0:
        return
    if factored:
        for j in range(len(triangle)):
            row[j] *= np.sqrt(weight)
        rotate_in(triangle, row, 0)
    else:
        for j in range(len(triangle)):
            weighted = weight * row[j]
            for i in range(j + 1):
                triangle[i, j] = muladd(weighted, row[i], triangle[i, j])


@routine
def merge(into: State, a: int, other: State, b: int, row: Floats, factored: bool) -> None:
    """Make state ``a`` that of its own rows and those of ``b``. ``row`` is scratch space."""
    mine, theirs = into.triangle[a], other.triangle[b]
    weight = merge_moments(into, a, other, b, row)
    if factored:
        add_row(mine, row, weight, True)
        for i in range(len(mine)):
            for j in range(i, len(mine)):
                row[j] = theirs[i, j]
            rotate_in(mine, row, i)
    elif other.counts[b, WEIGHT] != 0.0:
        for j in range(len(mine)):
            weighted = weight * row[j]
            for i in range(j + 1):
                mine[i, j] += muladd(weighted, row[i], theirs[i, j])


@routine
def copy(into: State, a: int, other: State, b: int) -> None:
    _copy_item(into.counts, a, other.counts, b)
    _copy_item(into.moments, a, other.moments, b)
    _copy_item(into.seen, a, other.seen, b)
    _copy_item(into.triangle, a, other.triangle, b)


@routine
def _copy_item(into: Floats, a: int, other: Floats, b: int) -> None:
    target, source, size = address_of(into[a]), address_of(other[b]), other[b].size
    for k in range(0, size, LANES):
        inside = first_lanes(size - k)
        store(target, k, inside, load(source, k, inside))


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
        a, soon = targets[b], targets[min(b + 2, len(targets) - 1)]
        if 0 <= soon < len(started):  # Targets may be anywhere in memory.
            _fetch_item(into.counts, soon)
            _fetch_item(into.moments, soon)
            _fetch_item(into.triangle, soon)
        if 0 <= a < len(started):
            if started[a]:
                merge(into, a, other, b, row, factored)
            else:
                copy(into, a, other, b)
            started[a] = True
