"""The two ways to fill the lanes of a vector, so that one routine serves for both.

*Along* one model, the lanes hold eight consecutive rows or entries, and a result is a plain number.
*Across* eight models, each has its own lane, and a result is a vector. That needs no sums over
lanes, and so is quicker for small models. The type of an argument ``like`` tells which is meant:
a number or an array of them, or else a vector or an array of them.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastols.kernels.compiler import Floats, kernel, routine
from fastols.kernels.moves import float64_at
from fastols.kernels.simd.vectors import (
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
    transposed,
    where,
)

_AHEAD = 320  # Doubles: where the batches to come are likely to be.
Shape = tuple[int, ...]
Count = Any  # Of rows: an integer along one model, a vector across eight.


@routine
def constant(value: float, like: Any) -> Vector:
    """A number for each model, in the layout of ``like``."""
    return by_layout(like, value, splat(value))


@routine
def totals(vector: Vector, like: Any) -> Vector:
    """Each model's sum over its lanes."""
    return by_layout(like, total(vector), vector)


@routine
def minima(vector: Vector, like: Any) -> Vector:
    """Each model's least value over its lanes."""
    return by_layout(like, smallest(vector), vector)


@routine
def maxima(vector: Vector, like: Any) -> Vector:
    """Each model's greatest value over its lanes."""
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
    """The largest of the models' counts."""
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
    """Set a whole array to zero."""
    for k in range(0, _n_doubles(array), LANES):
        store(address_of(array), k, first_lanes(_n_doubles(array) - k), splat(0.0))


@routine
def copy_array(into: Vectors, other: Vectors) -> None:
    """Copy a whole array into another."""
    _copy_doubles(address_of(into), address_of(other), _n_doubles(other))


@routine
def _copy_doubles(target: int, source: int, count: int) -> None:
    for k in range(0, count, LANES):
        inside = first_lanes(count - k)
        store(target, k, inside, load(source, k, inside))


@routine
def positions(first: int, like: Any) -> Vector:
    """The number of each model, counting from ``first``. Such numbers are held as doubles."""
    return by_layout(like, float(first), lane_numbers() + first)


@routine
def n_models(like: Any) -> int:
    """How many models a layout holds at once."""
    return by_layout(like, 1, LANES)


@routine
def lane_index(numbers: Vector, lane: int) -> int:
    """The number in one lane, as an index."""
    return int(pick(splat(numbers), lane))


@routine
def fetch(address: int, index: Vector) -> Vector:
    """The double at each model's index of an address."""
    found = splat(0.0)
    for lane in range(n_models(index)):
        value = float64_at(address, lane_index(index, lane))
        found = where(lane_numbers() == lane, value, found)
    return by_layout(index, pick(found, 0), found)


def new_buffers(across: bool, *shapes: Shape) -> list[Floats]:
    """Scratch arrays for one model or for eight, each followed by space for a last block of eight."""
    size, places = _plan_buffers(LANES if across else 1, shapes)
    buffers = aligned(size)
    return [np.ndarray(shape, np.float64, buffers, offset) for shape, offset in places]


@lru_cache(maxsize=64)
def _plan_buffers(lanes: int, shapes: tuple[Shape, ...]) -> tuple[int, list[tuple[Shape, int]]]:
    size, places = 0, []
    for shape in shapes:
        places.append(((*shape[:-1], shape[-1] * lanes), 8 * size))
        size += LANES * (math.prod(shape) * lanes // LANES + LANES)
    return size, places


def in_both_layouts(function: Callable[..., None]) -> Callable[..., None]:
    """Make kernels of a routine whose first argument is a ``like``. Python passes ``across`` there."""
    inner = routine(function)

    def along(*arguments: Any) -> None:
        inner(0.0, *arguments)

    def across(*arguments: Any) -> None:
        inner(splat(0.0), *arguments)

    along.__name__, across.__name__ = f"{function.__name__}_along", f"{function.__name__}_across"
    kernels = kernel(along, function.__module__), kernel(across, function.__module__)
    return lambda is_across, *arguments: kernels[bool(is_across)](*arguments)


@routine
def interleave(address: int, starts: Vector, stride: int, sizes: Vector, out: Vectors) -> None:
    """Give each lane its own number of doubles, from its start × stride on. Zeros follow them."""

    def own(lane: int, k: int) -> Vector:
        return _of_lane(address, starts, stride, sizes, lane, k)

    for k in range(0, most(sizes), LANES):
        low = own(0, k), own(1, k), own(2, k), own(3, k)
        block = transposed((*low, own(4, k), own(5, k), own(6, k), own(7, k)))
        for lane in range(LANES):
            store(address_of(out), (k + lane) * LANES, first_lanes(LANES), block[lane])


@routine
def _of_lane(address: int, starts: Vector, stride: int, sizes: Vector, lane: int, k: int) -> Vector:
    """Eight of one lane's doubles, from its k-th on."""
    at = lane_index(starts, lane) * stride + k
    prefetch(address, at + max(_AHEAD, 2 * LANES * stride))
    return load(address, at, first_lanes(lane_index(sizes, lane) - k))


@routine
def separate(lanes: Vectors, address: int, starts: Vector, stride: int, sizes: Vector) -> None:
    """The reverse of ``interleave``."""

    def at(k: int) -> Vector:
        return load(address_of(lanes), k * LANES, first_lanes(LANES))

    for k in range(0, most(sizes), LANES):
        low = at(k), at(k + 1), at(k + 2), at(k + 3)
        block = transposed((*low, at(k + 4), at(k + 5), at(k + 6), at(k + 7)))
        for lane in range(LANES):
            place = lane_index(starts, lane) * stride + k
            prefetch(address, place + max(_AHEAD, 2 * LANES * stride))
            store(address, place, first_lanes(lane_index(sizes, lane) - k), block[lane])


@routine
def gather(array: Floats, items: Vector, own: Vectors) -> None:
    """Copy each model's item of an array into scratch space."""
    if n_models(own) == 1:
        _copy_doubles(address_of(own), address_of(array[lane_index(items, 0) :]), own.size)
    else:
        interleave(address_of(array), items, own.size, own.size, own)


@routine
def scatter(own: Vectors, array: Floats, items: Vector) -> None:
    """The reverse of ``gather``."""
    if n_models(own) == 1:
        _copy_doubles(address_of(array[lane_index(items, 0) :]), address_of(own), own.size)
    else:
        separate(own, address_of(array), items, own.size, own.size)
