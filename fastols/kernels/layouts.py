"""The two ways to fill the lanes of a vector, so that one routine serves for both.

*Along* one model, the lanes hold eight consecutive rows or entries, and a result is a plain number.
*Across* eight models, each has its own lane, and a result is a vector. That needs no sums over
lanes, and so is quicker for small models. The type of an argument ``like`` tells which is meant:
a number or an array of them, or else a vector or an array of them.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from fastols.kernels.compiler import Floats, kernel, routine
from fastols.kernels.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    aligned,
    by_layout,
    first_lanes,
    lane_numbers,
    largest,
    load,
    muladd,
    pick,
    prefetch,
    smallest,
    splat,
    store,
    total,
    transpose,
    where,
)

WIDEST_ACROSS = 127  # Eight triangles of more columns would not stay in the cache.
Count = Any  # Of rows: an integer along one model, a vector across eight.


@routine
def constant(value: float, like: Any) -> Vector:
    return by_layout(like, value, splat(value))


@routine
def totals(vector: Vector, like: Any) -> Vector:
    """Each model's sum over its lanes."""
    return by_layout(like, total(vector), vector)


@routine
def minima(vector: Vector, like: Any) -> Vector:
    return by_layout(like, smallest(vector), vector)


@routine
def maxima(vector: Vector, like: Any) -> Vector:
    return by_layout(like, largest(vector), vector)


@routine
def n_vectors(count: Count) -> int:
    """How many vectors it takes to hold some rows."""
    return by_layout(count, (most(count) + LANES - 1) // LANES, most(count))


@routine
def within(count: Count, v: int) -> Vector:
    """Which lanes of vector v hold rows, and not padding."""
    return by_layout(count, first_lanes(most(count) - v * LANES), splat(v) < count)


@routine
def most(count: Count) -> int:
    return by_layout(count, count, int(largest(splat(count))))


@routine
def _n_doubles(array: Vectors) -> int:
    return array.size * n_models(array)


@routine
def dot(a: Vectors, b: Vectors, start: int, stop: int) -> Vector:
    """Σ aₖbₖ for start ≤ k < stop, in contiguous arrays."""
    even, odd, each = splat(0.0), splat(0.0), n_models(a)
    for k in range(start * each, stop * each, LANES):
        inside = first_lanes(by_layout(a, stop - k, LANES))
        x, y = load(address_of(a), k, inside), load(address_of(b), k, inside)
        even, odd = odd, muladd(x, y, even)
    return totals(even + odd, a)


@routine
def fill_zeros(array: Vectors) -> None:
    for k in range(0, _n_doubles(array), LANES):
        store(address_of(array), k, first_lanes(_n_doubles(array) - k), splat(0.0))


@routine
def copy_array(into: Vectors, other: Vectors) -> None:
    for k in range(0, _n_doubles(other), LANES):
        inside = first_lanes(_n_doubles(other) - k)
        store(address_of(into), k, inside, load(address_of(other), k, inside))


@routine
def positions(first: int, like: Any) -> Vector:
    """The number of each model, counting from ``first``. Such numbers are held as doubles."""
    return by_layout(like, float(first), lane_numbers() + first)


@routine
def n_models(like: Any) -> int:
    return by_layout(like, 1, LANES)


@routine
def _index(numbers: Vector, lane: int) -> int:
    return int(pick(splat(numbers), lane))


@routine
def fetch(address: int, index: Vector) -> Vector:
    """The double at each model's index of an address."""
    found = splat(0.0)
    for lane in range(n_models(index)):
        value = pick(load(address, _index(index, lane), first_lanes(1)), 0)
        found = where(lane_numbers() == lane, value, found)
    return by_layout(index, pick(found, 0), found)


def new_room(across: bool, *shapes: tuple[int, ...]) -> list[Floats]:
    """Scratch arrays for one model or for eight, each followed by room to transpose a last block."""
    lanes = LANES if across else 1
    sizes = (LANES * (math.prod(shape) * lanes // LANES + LANES) for shape in shapes)
    offsets = list(accumulate(sizes, initial=0))
    room = aligned(offsets[-1])
    return [
        np.ndarray((*shape[:-1], shape[-1] * lanes), np.float64, room, 8 * offset)
        for shape, offset in zip(shapes, offsets, strict=False)
    ]


def in_both_layouts(function: Callable[..., None]) -> Callable[..., None]:
    """Make kernels of a routine whose first argument is a ``like``. Python passes ``across`` there."""
    inner = routine(function)

    def along(*arguments: Any) -> None:
        inner(0.0, *arguments)

    def across(*arguments: Any) -> None:
        inner(splat(0.0), *arguments)

    along.__name__, across.__name__ = f"{function.__name__}_along", f"{function.__name__}_across"
    kernels = kernel(along), kernel(across)
    return lambda is_across, *arguments: kernels[bool(is_across)](*arguments)


@routine
def _ahead(size: int) -> int:
    """How many doubles on the batch after next is likely to begin."""
    return 2 * LANES * max(size, 16)


@routine
def interleave(address: int, starts: Vector, size: int, end: int, out: Vectors) -> None:
    """Give each model the ``size`` doubles from its start on, reading none from ``end`` on."""
    for k in range(0, size, LANES):
        for lane in range(n_models(starts)):
            at = _index(starts, lane) + k
            prefetch(address, at + _ahead(size))
            values = load(address, at, first_lanes(end - at))
            store(address_of(out), k * n_models(starts) + lane * LANES, first_lanes(LANES), values)
        if n_models(starts) > 1:
            transpose(address_of(out), k * LANES)


@routine
def gather(array: Floats, items: Vector, own: Vectors) -> None:
    """Copy each model's item of an array into scratch space."""
    interleave(address_of(array), items * own.size, own.size, array.size, own)


@routine
def scatter(own: Vectors, array: Floats, items: Vector) -> None:
    """The reverse of ``gather``, skipping an item of -1. The scratch space is used up."""
    for k in range(0, own.size, LANES):
        if n_models(own) > 1:
            transpose(address_of(own), k * LANES)
        for lane in range(n_models(own)):
            at = _index(items, lane) * own.size + k
            if at >= 0:
                prefetch(address_of(array), at + _ahead(own.size))
                values = load(address_of(own), k * n_models(own) + lane * LANES, first_lanes(LANES))
                store(address_of(array), at, first_lanes(own.size - k), values)
