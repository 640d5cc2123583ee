"""A sparse factor of the Schur complement S, as far as one is cheap.

A level with few neighbours is eliminated exactly. One whose row of S outgrows its space is *frozen*,
and keeps only its diagonal. So chains, trees, rings and small groups are solved outright, and what
stays is well connected, which is where conjugate gradients need no help.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.effects.graph import weight_of
from fastols.kernels.effects.schur import Links
from fastols.kernels.simd.vectors import as_vectors, muladd

FROZEN = -1


class Sparse(NamedTuple):
    """Rows of a sparse matrix, each with space to grow."""

    starts: Ints  # (rows + 1)
    sizes: Indices
    columns: Indices
    values: Floats


@routine
def _add(matrix: Sparse, row: int, size: int, column: int, value: float, places: Ints) -> int:
    """Add to an entry of a row that has ``size`` of them. Returns the new size, or ``FROZEN``.

    ``places`` remembers where each column was last put. It need not be cleared between rows.
    """
    start, place = matrix.starts[row], places[np.uint32(column)]
    if np.uint64(place - start) < np.uint64(size):
        matrix.values[np.uint64(place)] += value
        return size
    if start + size == matrix.starts[row + 1]:
        return FROZEN
    places[column] = start + size
    matrix.columns[start + size], matrix.values[start + size] = column, value
    return size + 1


@kernel
def find_shares(
    links: Links, first: int, stop: int, shares: Sparse, diagonal: Floats, places: Ints
) -> None:
    """List each main level's other levels, with their shares of its weight; and sum S's diagonal."""
    for level in range(first, stop):
        size, weight = 0, 0.0
        for row in onward(links.starts[level], links.starts[level + 1]):
            w = weight_of(links.weights, row)
            weight += w
            for effect in range(len(links.others) if w != 0.0 else 0):
                size = _add(shares, level, size, links.others[effect, row], w, places)
        shares.sizes[level] = size
        for k in onward(shares.starts[level], shares.starts[level] + size):
            own = shares.values[k]
            shares.values[k] = own / weight
            diagonal[shares.columns[k]] += shares.values[k] * (weight - own)


@kernel
def form_rows(
    links: Links,
    mains: Indices,
    shares: Sparse,
    offset: int,
    ends: Ints,
    order: Indices,
    matrix: Sparse,
    places: Ints,
) -> None:
    """Fill S off its diagonal, for the levels from ``offset`` on.

    The rows of the k-th are ``order[ends[k]:ends[k + 1]]``, and ``mains`` has their main levels.
    """
    for k in range(len(ends) - 1):
        level, size, weight = offset + k, 0, 0.0
        for at in range(ends[k], ends[k + 1]):
            row = order[at]
            w, main = weight_of(links.weights, row), mains[row]
            weight += w
            for effect in range(len(links.others) if w != 0.0 else 0):
                if links.others[effect, row] != level and size != FROZEN:
                    size = _add(matrix, level, size, links.others[effect, row], w, places)
            complete = at + 1 == ends[k + 1] or mains[order[at + 1]] != main
            if complete and weight != 0.0 and size != FROZEN:
                size, weight = _take_off(matrix, level, size, shares, main, weight, places), 0.0
            if size == FROZEN:
                break
        matrix.sizes[level] = size


@routine
def _take_off(
    matrix: Sparse, row: int, size: int, other: Sparse, source: int, factor: float, places: Ints
) -> int:
    """Subtract a multiple of a row of ``other``, but for the entry on the diagonal."""
    start = matrix.starts[row]
    for k in onward(other.starts[source], other.starts[source] + other.sizes[source]):
        column, value = other.columns[k], -factor * other.values[k]
        place = places[np.uint32(column)]
        if np.uint64(place - start) < np.uint64(size):  # Nearly always.
            matrix.values[np.uint64(place)] += value
        elif column != row:
            size = _add(matrix, row, size, column, value, places)
            if size == FROZEN:
                break
    return size


@kernel
def eliminate(
    matrix: Sparse, levels: Ints, most: int, pivots: Floats, floors: Floats, places: Ints
) -> None:
    """Eliminate in turn those of ``levels`` that have at ``most`` so many neighbours.

    Each is marked by flipping its bits. A pivot under its floor is taken as infinite: that level
    is the last of its connected part, and stays at 0.
    """
    starts, sizes, columns, values = matrix
    for k in range(len(levels)):
        level = levels[k]
        if not 0 <= sizes[level] <= most:
            continue
        levels[k] = ~level
        inverse = 1.0 / pivots[level] if pivots[level] > floors[level] else 0.0
        for at in range(starts[level], starts[level] + sizes[level]):
            neighbour, factor = columns[at], values[at] * inverse
            pivots[neighbour] -= factor * values[at]
            if sizes[neighbour] != FROZEN:
                size = _remove(matrix, neighbour, level, places)
                sizes[neighbour] = _take_off(matrix, neighbour, size, matrix, level, factor, places)


@routine
def _remove(matrix: Sparse, row: int, column: int, places: Ints) -> int:
    """Drop an entry from a row, and note where the others are. Returns the new size."""
    last = matrix.starts[row] + matrix.sizes[row] - 1
    for at in onward(matrix.starts[row], last + 1):
        places[np.uint32(matrix.columns[at])] = at
    at = places[column]
    matrix.columns[at], matrix.values[at] = matrix.columns[last], matrix.values[last]
    places[matrix.columns[at]] = at
    return matrix.sizes[row] - 1


@kernel
def substitute(matrix: Sparse, order: Ints, inverses: Floats, x: Floats) -> None:
    """Solve with the factor, in place. ``order`` lists the eliminated levels."""
    z = as_vectors(x)[:, 0]
    for level in order:
        scaled = z[level] * -inverses[level]
        for at in onward(matrix.starts[level], matrix.starts[level] + matrix.sizes[level]):
            z[matrix.columns[at]] = muladd(scaled, matrix.values[at], z[matrix.columns[at]])
    for level in range(len(z)):
        z[level] *= inverses[level]
    for level in order[::-1]:
        total = z[level] * 0.0
        for at in onward(matrix.starts[level], matrix.starts[level] + matrix.sizes[level]):
            total = muladd(z[matrix.columns[at]], matrix.values[at], total)
        z[level] -= total * inverses[level]
