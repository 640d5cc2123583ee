"""Rows in any order, each of which looks up its own model: predictions, and sums of their errors."""

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, onward
from fastols.kernels.moves import float64_at
from fastols.kernels.simd.vectors import LANES, address_of, muladd, prefetch
from fastols.kernels.tiles import TILE_ROWS, Rows, locate_column

_AHEAD = 16  # Rows: a model is fetched this long before it is used.

# A model's record is its lift, its response's mean, and then these for each column but an intercept.
HEAD, EACH_COLUMN = 2, 3  # The two parts of the column's mean, and its slope.
# What is summed of each model's rows. The observed values are taken about the first of them.
SUMS = ("nobs", "unscored", "error", "absolute", "squared", "covered", "first", "y", "y_squared")
_NOBS, _UNSCORED, _ERROR, _ABSOLUTE, _SQUARED, _COVERED, _FIRST, _Y, _Y_SQUARED = range(len(SUMS))


@kernel
def look_up(
    rows: Rows,
    columns: Ints,
    models: Ints,
    records: Floats,
    out: Floats,
    tile: Floats,
    addresses: Ints,
) -> None:
    """Each row's fitted value, by the same operations as the row pass. Model -1 is the last record."""
    width, last, first = records.shape[1], len(out) - 1, address_of(records)
    for start in range(0, len(out), TILE_ROWS):
        count = min(TILE_ROWS, len(out) - start)
        for k in range(len(columns)):
            addresses[k] = locate_column(rows, 0, columns[k], start, count, tile, k)
        for i in range(count):
            coming = models[min(start + i + _AHEAD, last)] * width
            for at in range(0, width + LANES - 1, LANES):
                prefetch(first, coming + at)
            record = address_of(records[models[start + i]])
            fit = float64_at(record, 0)
            for k in onward(0, len(columns)):
                at = HEAD + EACH_COLUMN * np.int64(k)
                x = float64_at(addresses[k], i)
                centred = (x - float64_at(record, at)) - float64_at(record, at + 1)
                fit = muladd(centred, float64_at(record, at + 2), fit)
            out[start + i] = fit + float64_at(record, 1)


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
