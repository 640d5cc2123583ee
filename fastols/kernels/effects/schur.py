"""The normal equations of several effects, once the one with the most levels is removed exactly.

That *main* effect's dummies are D₁, and the others' are D₂. With M₁ the matrix that takes off means
by main level, the other levels solve S = D₂ᵀWM₁D₂. Its unknowns are vectors: eight columns at once.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.effects.graph import weight_of
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    address_of,
    as_vectors,
    first_lanes,
    muladd,
    prefetch,
    splat,
    where,
)

_AHEAD = 32  # Rows.


class Links(NamedTuple):
    """Rows, in order of their main level."""

    starts: Ints  # (main levels + 1)
    others: Indices  # (effects − 1, rows): each row's other levels, in one numbering.
    weights: Floats  # Empty if all are 1.
    groups: Indices  # Of the main levels.


@kernel
def multiply(
    links: Links, first: int, stop: int, active: Flags, x: Floats, main: Floats, out: Floats
) -> None:
    """Add S·x to ``out``, over a range of main levels, in the active groups.

    If ``main`` has space, it holds the main levels' sums, and D₂ᵀWD₁ times their means is added too.
    """
    # A constant count unrolls the loops over the effects, which nearly halves the time.
    if len(links.others) == 1:
        _multiply(links, 1, first, stop, active, x, main, out)
    elif len(links.others) == 2:
        _multiply(links, 2, first, stop, active, x, main, out)
    else:
        _multiply(links, len(links.others), first, stop, active, x, main, out)


@routine
def _multiply(
    links: Links,
    n_others: int,
    first: int,
    stop: int,
    active: Flags,
    x: Floats,
    main: Floats,
    out: Floats,
) -> None:
    starts, others, weights, groups = links
    values, products, sums = as_vectors(x), as_vectors(out), as_vectors(main)

    def row_total(row: int, total: Vector) -> Vector:
        for effect in onward(0, n_others):
            total += values[np.uint32(others[effect, row]), 0]
        return total

    for level in range(first, stop):
        if not active[groups[level]]:
            continue
        total, weight = splat(0.0), 0.0
        for row in onward(starts[level], starts[level + 1]):
            w, ahead = weight_of(weights, row), min(np.int64(row) + _AHEAD, others.shape[1] - 1)
            place = others[0, np.uint64(ahead)] * LANES
            prefetch(address_of(x), place)
            prefetch(address_of(out), place)
            total, weight = muladd(row_total(row, splat(-0.0)), w, total), weight + w
        if weight == 0.0:
            continue
        estimate = total * (-1.0 / weight)
        if len(main):
            estimate = muladd(sums[level, 0], 1.0 / weight, estimate)
        for row in onward(starts[level], starts[level + 1]):
            fitted = row_total(row, estimate) * weight_of(weights, row)
            first_other = np.uint32(others[0, row])  # Read before any store, and so not again.
            for effect in onward(1, n_others):
                products[np.uint32(others[effect, row]), 0] += fitted
            products[first_other, 0] += fitted


@kernel
def solve_main(links: Links, first: int, stop: int, x: Floats, main: Floats, kept: int) -> None:
    """Replace some main levels' sums by their estimates given x, but for the first ``kept`` lanes."""
    starts, others, weights, _ = links
    values, sums = as_vectors(x), as_vectors(main)
    for level in range(first, stop):
        total, weight = sums[level, 0], 0.0
        for row in onward(starts[level], starts[level + 1]):
            weight += weight_of(weights, row)
        for effect in range(len(others)):
            for row in onward(starts[level], starts[level + 1]):
                total -= values[np.uint32(others[effect, row]), 0] * weight_of(weights, row)
        sums[level, 0] = where(first_lanes(kept), sums[level, 0], total * (1.0 / weight))


@kernel
def group_dots(a: Floats, b: Floats, groups: Indices, out: Floats) -> None:
    """Add Σ a·b over each group's levels to its row of ``out``."""
    for level in range(len(groups)):
        as_vectors(out)[groups[level], 0] += as_vectors(a)[level, 0] * as_vectors(b)[level, 0]


@kernel
def add_scaled(into: Floats, other: Floats, groups: Indices, factors: Floats) -> None:
    """Add to each level's vector that of ``other``, times its group's factors."""
    for level in range(len(groups)):
        factor = as_vectors(factors)[groups[level], 0]
        as_vectors(into)[level, 0] += as_vectors(other)[level, 0] * factor
