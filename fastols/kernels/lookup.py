"""Rows in any order, each of which looks up its own model: predictions, and sums of their errors."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.simd.layouts import n_vectors, within
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    address_of,
    as_vectors,
    first_lanes,
    load,
    muladd,
    prefetch,
    store,
    transposed,
)
from fastols.kernels.tiles import TILE_ROWS, Rows, load_weights, locate_column, read, row_digests

_AHEAD = 4  # Vectors of rows: their models are fetched this long before they are used.

# A model's record is its lift, and then these for each column but an intercept.
HEAD, EACH_COLUMN = 1, 3  # The two parts of the column's mean, and its slope.
# What is summed of each model's rows. The observed values are taken about the first of them.
SUMS = ("nobs", "unscored", "error", "absolute", "squared", "covered", "first", "y", "y_squared")
_NOBS, _UNSCORED, _ERROR, _ABSOLUTE, _SQUARED, _COVERED, _FIRST, _Y, _Y_SQUARED = range(len(SUMS))


class Found(NamedTuple):
    """A value for each row. An empty array is not wanted."""

    fitted: Floats
    resid: Floats
    digests: Floats


@kernel
def look_up(
    rows: Rows,
    columns: Ints,
    models: Ints,
    records: Floats,
    out: Found,
    tile: Floats,
    addresses: Ints,
    eight: Floats,
) -> None:
    """Each row under its model, by the same operations as the row pass. Model -1 is the last record.

    The last of ``columns`` is the response. Records are whole vectors wide, and ``eight`` is space
    for those of eight rows.
    """
    own, z, p = as_vectors(eight), as_vectors(tile), len(columns) - 1
    for start in range(0, len(models), TILE_ROWS):
        count = min(TILE_ROWS, len(models) - start)
        if len(out.digests):
            load_weights(rows, 0, start, count, z, False)
        for k in range(p + (len(out.resid) > 0)):
            addresses[k] = locate_column(rows, 0, columns[k], start, count, tile, k)
        for v in range(n_vectors(count)):
            at = start + v * LANES
            _gather_records(records, models, at, own)
            fit = own[0]
            for k in range(p):
                prefetch(addresses[k], v * LANES + TILE_ROWS)
                centred = _centred(read(addresses[k], v, count), own, k)
                fit = muladd(centred, own[HEAD + EACH_COLUMN * k + 2], fit)
            mean = own[HEAD + EACH_COLUMN * p] + own[HEAD + EACH_COLUMN * p + 1]
            store(address_of(out.fitted), at, within(count, v), fit + mean)
            if len(out.resid):
                resid = _centred(read(addresses[p], v, count), own, p) - fit
                store(address_of(out.resid), at, within(count, v), resid)
            if len(out.digests):
                store(address_of(out.digests), at, within(count, v), row_digests(z, v))


@routine
def _centred(x: Vector, records: Vectors, k: int) -> Vector:
    return (x - records[HEAD + EACH_COLUMN * k]) - records[HEAD + EACH_COLUMN * k + 1]


@routine
def _gather_records(records: Floats, models: Ints, row: int, own: Vectors) -> None:
    """Put the records of eight rows in lanes, and fetch those of rows to come."""

    def record(k: int) -> int:
        return address_of(records[models[min(row + k, len(models) - 1)]])

    every = first_lanes(LANES)
    a, b, c, d = record(0), record(1), record(2), record(3)
    e, f, g, h = record(4), record(5), record(6), record(7)
    for lane in range(LANES):
        coming = record(_AHEAD * LANES + lane)
        for at in range(0, len(own), LANES):
            prefetch(coming, at)
    for at in range(0, len(own), LANES):
        low = load(a, at, every), load(b, at, every), load(c, at, every), load(d, at, every)
        high = load(e, at, every), load(f, at, every), load(g, at, every), load(h, at, every)
        block = transposed((*low, *high))
        own[at], own[at + 1], own[at + 2], own[at + 3] = block[:4]
        own[at + 4], own[at + 5], own[at + 6], own[at + 7] = block[4:]


@kernel
def add_errors(
    models: Floats, predicted: Floats, observed: Floats, covered: Floats, sums: Floats
) -> None:
    """Add each row to its model's ``SUMS``. A row whose model is -1 goes to the last."""
    for row in range(len(models)):
        own, error = sums[np.int64(models[row])], predicted[row] - observed[row]
        if not abs(error) < np.inf:
            own[_UNSCORED] += 1.0
            continue
        if own[_NOBS] == 0.0:
            own[_FIRST] = observed[row]
        y = observed[row] - own[_FIRST]
        own[_NOBS] += 1.0
        own[_ERROR] += error
        own[_ABSOLUTE] += abs(error)
        own[_SQUARED] += error * error
        own[_COVERED] += covered[row]
        own[_Y] += y
        own[_Y_SQUARED] += y * y
