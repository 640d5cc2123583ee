"""The row loader: it builds a few hundred rows of a design at a time, in the processor's cache."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, routine
from fastols.kernels.simd.layouts import Count, constant, fetch, n_vectors, totals, within
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    aligned,
    anywhere,
    as_vectors,
    by_layout,
    finish_hash,
    load,
    magnitude,
    mix_hash,
    prefetch,
    splat,
    where,
)

TILE_ROWS = 256
_FETCHED_INPUTS = 12  # Memory delivers no more during a scan. The products fetch the rest.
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
    level_hashes: Floats  # (levels + 1): what stands for each in the digest, and then for none.
    weight_input: int  # -1 for none
    fixed_inputs: int  # The inputs and the columns before these are alike in all variants.
    fixed_columns: int
    met_invalid: Flags  # Empty; or one flag, to drop invalid rows and be set if there are any.
    derived_inputs: int = 0  # The last ones, made from the others: not hashed, and no row's null.


# A tile's last rows hold the weights and their roots, and what the fixed inputs gave toward those.
WEIGHTS, ROOTS, _FIXED_WEIGHTS, _FIXED_HASHES = range(-1, -5, -1)


def new_tile(columns: int, rows: int = TILE_ROWS) -> Floats:
    """Scratch space for some columns of a few rows, and for their weights."""
    # The padding keeps the columns from competing for the same cache sets.
    return aligned(columns + 4, rows + LANES)


@routine
def load_weights(
    rows: Rows, variant: int, start: int, count: Count, tile: Vectors, again: bool
) -> tuple[Vector, Vector, bool]:
    """Write each row's weight, or zero if it has a null or is padding.

    Returns the number of usable rows, their digest, and whether the weights were these already.
    ``again`` says that the tile last held these rows, in another variant.
    """
    addresses, fixed = rows.addresses[variant], rows.fixed_inputs
    n_factors, given = len(rows.first_level) - 1, len(addresses) - rows.derived_inputs
    used, digest, changed = splat(0.0), splat(0.0), splat(0.0)
    for v in range(n_vectors(count)):
        at, inside = start + v * LANES, within(count, v)
        if again:
            weight, hashed = tile[_FIXED_WEIGHTS, v], tile[_FIXED_HASHES, v]
        else:
            weight = where(inside, 1.0, 0.0)
            if rows.weight_input >= 0:
                weight = load(addresses[rows.weight_input], at, inside)
            weight, hashed = _scan_factors(rows, at, inside, weight)
            weight, hashed = _scan(addresses[n_factors:fixed], at, inside, weight, hashed)
            tile[_FIXED_WEIGHTS, v], tile[_FIXED_HASHES, v] = weight, hashed
        weight, hashed = _scan(addresses[fixed:given], at, inside, weight, hashed)
        if len(rows.met_invalid):
            weight = _without_invalid(addresses, at, weight, rows.met_invalid)
        used += where(weight != 0.0, 1.0, 0.0)
        digest += where(inside, finish_hash(hashed), 0.0)
        changed = where(weight != tile[WEIGHTS, v], 1.0, changed)
        tile[WEIGHTS, v] = weight
    return totals(used, count), totals(digest, count), not anywhere(changed != 0.0)


@routine
def row_digests(tile: Vectors, v: int) -> Vector:
    """What each row added to the last digest, if all the inputs were fixed ones."""
    return finish_hash(tile[_FIXED_HASHES, v])


@routine
def _scan(
    addresses: Ints, at: int, inside: Vector, weight: Vector, hashed: Vector
) -> tuple[Vector, Vector]:
    """Read some inputs for the first time: zero the weight at their nulls, and hash them."""
    complete = inside
    for k in range(len(addresses)):
        if k < _FETCHED_INPUTS:
            prefetch(addresses[k], at + TILE_ROWS)
        x = load(addresses[k], at, inside)
        complete &= x == x
        hashed = mix_hash(hashed, x)
    return where(complete, weight, 0.0), hashed


@routine
def _scan_factors(rows: Rows, at: int, inside: Vector, weight: Vector) -> tuple[Vector, Vector]:
    """The same for the factors' codes, each of which is hashed as its level."""
    hashed, none = splat(0.0), len(rows.level_hashes) - 1
    for factor in range(len(rows.first_level) - 1):
        code = load(rows.addresses[0, factor], at, inside)
        level = where(code + rows.first_level[factor] < none, code + rows.first_level[factor], none)
        hashed = mix_hash(hashed, fetch(address_of(rows.level_hashes), level))
        weight = where(code == code, weight, 0.0)
    return weight, hashed


@routine
def _without_invalid(addresses: Ints, at: int, weight: Vector, met: Flags) -> Vector:
    """Zero the weight where it is negative or an input is infinite, and say if there is such a row."""
    invalid = weight < 0.0
    for address in addresses:
        invalid |= magnitude(load(address, at, weight != 0.0)) == np.inf
    if anywhere(invalid):
        met[0] = True
    return where(invalid, 0.0, weight)


@routine
def locate_column(
    rows: Rows, variant: int, j: int, start: int, count: Count, tile: Floats, k: int
) -> int:
    """The address of design column j from ``start`` on: an input's own, or else built in row k.

    It is NaN in each row where one of its own inputs is.
    """
    first, stop = rows.first_part[j], rows.first_part[j + 1]
    if stop == first + 1 and rows.parts[first, LEVEL] < 0:
        return rows.addresses[variant, rows.parts[first, INPUT]] + 8 * start
    column = as_vectors(tile)[k]
    for part in range(first, stop):
        address, level = rows.addresses[variant, rows.parts[part, INPUT]], rows.parts[part, LEVEL]
        for v in range(n_vectors(count)):
            x = read(address + 8 * start, v, count)
            if level >= 0:
                x = where(x == level, 1.0, x * 0.0)
            column[v] = x if part == first else column[v] * x
    return address_of(tile[k])


@routine
def read(address: int, v: int, count: Count) -> Vector:
    """Vector v of the ``count`` doubles at an address."""
    return load(address, v * LANES, within(count, v))


@routine
def mark_levels(rows: Rows, start: int, count: Count, weights: Vectors, seen: Vectors) -> Vector:
    """Set ``seen`` to 1 for the levels in the usable rows, else 0. Returns NaN if one is undefined."""
    finite = splat(0.0)
    for factor in range(len(rows.first_level) - 1):
        address, first = rows.addresses[0, factor] + 8 * start, rows.first_level[factor]
        for v in range(n_vectors(count)):
            finite += load(address, v * LANES, weights[v] != 0.0) * 0.0
        for level in range(rows.first_level[factor + 1] - first):
            met = constant(0.0, count)
            for v in range(n_vectors(count)):
                usable = weights[v] != 0.0
                found = (load(address, v * LANES, usable) == np.float64(level)) & usable
                met = where(by_layout(count, anywhere(found), found), 1.0, met)
                if not anywhere(met == 0.0):
                    break
            seen[first + level] = met
    return totals(finite, count)
