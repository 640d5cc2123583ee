"""The columns of a regression spline, under each run's own knots.

The knots cut the line into pieces, the first and the last of which are unbounded. On each piece,
each column is a polynomial in the distance from the piece's knot. Those are tabulated once a run.
"""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, onward, routine
from fastols.kernels.moves import float64_at
from fastols.kernels.simd.layouts import n_vectors, separate, within
from fastols.kernels.simd.vectors import (
    LANES,
    address_of,
    aligned,
    as_vectors,
    first_lanes,
    lane_numbers,
    load,
    muladd,
    splat,
    where,
)

_TILE_ROWS = 64
_PIECE, _DISTANCE = range(2)


class _Scratch(NamedTuple):
    """Space for one run's polynomials, and for one tile of its rows."""

    table: Floats  # [piece, power, B-spline]
    reflector: Floats
    places: Floats  # Each row's ``_PIECE``, and its ``_DISTANCE`` from that piece's knot.
    values: Floats  # Eight columns of each row.


def spline_basis(
    x: int, starts: Ints, knots: Floats, degree: int, natural: bool, intercept: bool, out: Floats
) -> None:
    """Write the columns of R's ``bs``, or if ``natural`` of its ``ns``, for the doubles at ``x``.

    ``knots`` has a row for each run, in order, with the boundary's first and last.
    """
    n_knots = knots.shape[1]
    table = np.empty((n_knots + 1, max(degree, 3) + 1, n_knots + degree - 1))
    tile = aligned(2, _TILE_ROWS), aligned(_TILE_ROWS * LANES)
    scratch = _Scratch(table, np.empty(table.shape[2]), *tile)
    spline_columns(x, starts, np.array(knots, order="C"), degree, natural, intercept, scratch, out)


@kernel
def spline_columns(
    x: int,
    starts: Ints,
    knots: Floats,
    degree: int,
    natural: bool,
    intercept: bool,
    scratch: _Scratch,
    out: Floats,
) -> None:
    """The kernel of ``spline_basis``."""
    table = scratch.table
    for run in range(len(starts) - 1):
        own = knots[run]
        if not own[-1] > own[0]:  # One value was seen. Any other leaves the span of the columns.
            for column in range(len(out)):
                for row in onward(starts[run], starts[run + 1]):
                    out[column, row] = float64_at(x, row) - own[0]
            continue
        scale = 1.0 / (own[-1] - own[0])
        for piece in range(len(table)):
            _tabulate(own, piece, degree, scale, table[piece])
        if natural:
            _straighten_ends(table, 0 if intercept else 1, scratch.reflector)
        for start in range(starts[run], starts[run + 1], _TILE_ROWS):
            count = min(_TILE_ROWS, starts[run + 1] - start)
            _locate(x + 8 * start, count, own, scale, scratch.places)
            _evaluate(start, count, scratch, out)


@routine
def _tabulate(knots: Floats, piece: int, degree: int, scale: float, splines: Floats) -> None:
    """The B-splines on one piece, by Cox and de Boor's recurrence on polynomials.

    The outer pieces continue the nearest interval that is not empty.
    """
    last, origin = len(knots) - 1, knots[max(piece - 1, 0)]
    interval = min(max(piece - 1, 0), last - 1)
    while piece == 0 and interval < last - 1 and knots[interval + 1] <= origin:
        interval += 1
    while piece > last and interval > 0 and knots[interval] >= origin:
        interval -= 1
    for power in range(len(splines)):
        for j in range(splines.shape[1]):
            splines[power, j] = 0.0
    splines[0, interval] = 1.0
    for order in range(1, degree + 1):
        carried = splines[:, interval + order]
        for r in range(order):
            left = (origin - knots[max(interval + 1 - order + r, 0)]) * scale
            right = (knots[min(interval + 1 + r, last)] - origin) * scale
            spline, share = splines[:, interval + r], 1.0 / (left + right)
            for power in range(order, -1, -1):
                term, lower = spline[power] * share, spline[power - 1] * share if power else 0.0
                spline[power] = carried[power] + right * term - lower
                carried[power] = left * term + lower


@routine
def _straighten_ends(table: Floats, first: int, reflector: Floats) -> None:
    """Rotate the B-splines so that all but two have no curvature at the ends, and go on straight.

    Those before ``first`` take no part. The reflections are LINPACK's, so the columns are R's.
    """
    n_pieces, n_powers, n_splines = table.shape
    for end in range(2):
        curvature, pivot, norm = table[end * (n_pieces - 1), 2], first + end, 0.0
        for j in range(pivot, n_splines):
            norm += curvature[j] * curvature[j]
        norm = -np.sqrt(norm) if curvature[pivot] < 0.0 else np.sqrt(norm)
        for j in range(pivot, n_splines):
            reflector[j] = curvature[j] / norm
        reflector[pivot] += 1.0
        for piece in range(n_pieces):
            for power in range(n_powers):
                along = 0.0
                for j in range(pivot, n_splines):
                    along += reflector[j] * table[piece, power, j]
                along /= reflector[pivot]
                for j in range(pivot, n_splines):
                    table[piece, power, j] -= along * reflector[j]
    for j in range(n_splines):
        for power in range(2, n_powers):
            table[0, power, j] = table[n_pieces - 1, power, j] = 0.0


@routine
def _locate(x: int, count: int, knots: Floats, scale: float, places: Floats) -> None:
    vectors = as_vectors(places)
    for v in range(n_vectors(count)):
        value, piece, origin = load(x, v * LANES, within(count, v)), splat(0.0), splat(knots[0])
        for knot in knots:
            piece, origin = (
                where(value >= knot, piece + 1.0, piece),
                where(value >= knot, knot, origin),
            )
        vectors[_PIECE, v], vectors[_DISTANCE, v] = piece, (value - origin) * scale


@routine
def _evaluate(start: int, count: int, scratch: _Scratch, out: Floats) -> None:
    """Horner's rule, for eight columns at a time. They are the table's last ones."""
    _, n_powers, n_splines = scratch.table.shape
    values = as_vectors(scratch.values)
    for column in range(0, len(out), LANES):
        wanted = first_lanes(len(out) - column)
        table = address_of(scratch.table) + 8 * (n_splines - len(out) + column)
        for row in onward(0, count):
            at = int(scratch.places[_PIECE, row]) * n_powers * n_splines
            u, value = scratch.places[_DISTANCE, row], splat(0.0)
            for power in range(n_powers - 1, 3, -1):
                value = value * u + load(table, at + power * n_splines, wanted)
            for power in range(3, -1, -1):  # Apart, so that it is unrolled.
                value = muladd(value, u, load(table, at + power * n_splines, wanted))
            values[row] = value
        firsts = (lane_numbers() + column) * out.shape[1] + start
        separate(values, address_of(out), where(wanted, firsts, 0.0), 1, where(wanted, count, 0.0))
