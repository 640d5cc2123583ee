"""The row loader: it builds a few hundred rows of a design at a time, in the processor's cache."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, routine
from fastols.kernels.vectors import (
    LANES,
    Vectors,
    aligned,
    anywhere,
    first_lanes,
    load,
    prefetch,
    settle,
    splat,
    stir,
    total,
    where,
)

TILE_ROWS = 256
INPUT, LEVEL = range(2)  # Along the last axis of ``Rows.parts``.


class Rows(NamedTuple):
    """A block of rows, and how to build design columns from it.

    Each input is an array of doubles, read in place through its address, with NaN for a null.
    A column is a product of parts: an input or, where the level is not -1, the indicator that an
    input equals the level.
    """

    addresses: Ints  # (variants, inputs): each(…) puts other arrays in some places.
    parts: Ints  # (parts, 2)
    first_part: Ints  # (columns + 1)
    first_level: Ints  # (factors + 1): the factors are the first inputs.
    weight_input: int  # -1 for none
    fixed: int  # The columns before this one are alike in all variants.


def new_tile(columns: int) -> Floats:
    """Space for some columns, then their weights, then the roots of those."""
    # The padding keeps the columns from competing for the same cache sets.
    return aligned(columns + 2, TILE_ROWS + LANES)


@routine
def n_vectors(count: int) -> int:
    return (count + LANES - 1) // LANES


@routine
def load_weights(
    rows: Rows, variant: int, start: int, count: int, weights: Vectors
) -> tuple[float, float, bool]:
    """Write each row's weight, or zero if it has a null or is padding.

    Returns the number of usable rows, their digest, and whether the weights were these already.
    """
    addresses = rows.addresses[variant]
    used, digest, changed = splat(0.0), splat(0.0), splat(0.0)
    for v in range(n_vectors(count)):
        at, inside = start + v * LANES, first_lanes(count - v * LANES)
        complete, hashed = inside, splat(0.0)
        for k in range(len(addresses)):
            prefetch(addresses[k], at + TILE_ROWS)
            x = load(addresses[k], at, inside)
            complete &= x == x
            hashed = stir(hashed, x)
        if rows.weight_input < 0:
            weight = where(complete, 1.0, 0.0)
        else:
            weight = load(addresses[rows.weight_input], at, complete)
        used += where(weight != 0.0, 1.0, 0.0)
        digest += where(inside, settle(hashed), 0.0)
        changed = where(weight != weights[v], 1.0, changed)
        weights[v] = weight
    return total(used), total(digest), not anywhere(changed != 0.0)


@routine
def load_column(rows: Rows, variant: int, j: int, start: int, count: int, column: Vectors) -> None:
    """Write design column j. It is NaN in each row where one of its own inputs is."""
    for part in range(rows.first_part[j], rows.first_part[j + 1]):
        address, level = rows.addresses[variant, rows.parts[part, INPUT]], rows.parts[part, LEVEL]
        first = part == rows.first_part[j]
        for v in range(n_vectors(count)):
            x = load(address, start + v * LANES, first_lanes(count - v * LANES))
            if level >= 0:
                x = where(x == level, 1.0, x * 0.0)
            column[v] = x if first else column[v] * x


@routine
def mark_levels(rows: Rows, start: int, count: int, weights: Vectors, seen: Floats) -> None:
    """Set ``seen`` to 1 for the levels in the usable rows, and to 0 for the others."""
    for factor in range(len(rows.first_level) - 1):
        first = rows.first_level[factor]
        for level in range(rows.first_level[factor + 1] - first):
            seen[first + level] = 0.0
            for v in range(n_vectors(count)):
                codes = load(rows.addresses[0, factor], start + v * LANES, weights[v] != 0.0)
                if anywhere((codes == np.float64(level)) & (weights[v] != 0.0)):
                    seen[first + level] = 1.0
                    break
