"""A tile of rows under a fitted model: fitted values, leverage, and what cannot be determined."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, routine
from fastols.kernels.layouts import n_vectors
from fastols.kernels.state import HIGH, LOW, OFFSET, SHIFT
from fastols.kernels.tiles import WEIGHTS, Rows, locate_column, read
from fastols.kernels.vectors import Vectors, as_vectors, magnitude, muladd, splat, sqrt, where

SIGMA, DF_RESID, MODEL_RANK = range(3)  # Along ``RowModels.scale``.
NEARLY_ONE = 1 - 1e-10  # A leverage above this is 1: the row fits itself.

# A tile holds the p columns z, the response, and then these.
SPARE_COLUMNS = 3
FIT, SPREAD, PROJECTED = -7, -6, -5


class RowModels(NamedTuple):
    """Fitted models, in the basis z: the columns less their means, or raw if no intercept."""

    columns: Ints  # As for the solver.
    moments: Floats  # The state's.
    estimate: Floats  # (models, p)
    inverse: Floats  # (models, p, p): as in ``Solution``, but in this basis.
    noise: Floats  # (models, p + 1): as for the solver.
    scale: Floats  # (models, 3)
    maps: Floats  # (models, p, r): each gives an output, zᵀ·map, after the named ones.
    bounded: Ints  # (k,): design columns.
    bounds: Floats  # (models, k, 2)


@routine
def load_basis(
    rows: Rows, start: int, count: int, models: RowModels, model: int, tile: Floats
) -> None:
    z, centred = as_vectors(tile), models.columns[0] < 0
    for k in range(len(models.columns)):
        j = models.columns[k]
        if j < 0 or models.noise[model, k] < 0.0:  # The intercept, or a column that was left out.
            for v in range(n_vectors(count)):
                z[k, v] = splat(1.0 if j < 0 else 0.0)
            continue
        address, shift, offset = locate_column(rows, 0, j, start, count, tile, k), 0.0, 0.0
        if centred:
            shift, offset = models.moments[model, SHIFT, j], models.moments[model, OFFSET, j]
        for v in range(n_vectors(count)):
            z[k, v] = (read(address, v, count) - shift) - offset


@routine
def project(z: Vectors, size: int, matrix: Floats, k: int) -> None:
    """Multiply the rows by a matrix's column k, four vectors at a time, to keep the adders busy."""
    height, out = len(matrix), z[PROJECTED]
    while height > 0 and matrix[height - 1, k] == 0.0:  # It is often triangular.
        height -= 1
    for v in range(0, size, 4):
        a = b = c = d = splat(0.0)
        for i in range(height):
            entry = matrix[i, k]
            a, b = muladd(z[i, v], entry, a), muladd(z[i, v + 1], entry, b)
            c, d = muladd(z[i, v + 2], entry, c), muladd(z[i, v + 3], entry, d)
        out[v], out[v + 1], out[v + 2], out[v + 3] = a, b, c, d


@routine
def fit_rows(
    z: Vectors, size: int, models: RowModels, model: int, needs_spread: bool, refitted: bool
) -> None:
    """Compute zᵀb and ‖R⁻ᵀz‖², with NaN in the rows that the model cannot determine."""
    estimate, inverse = models.estimate[model], models.inverse[model]
    aliased = False
    for v in range(size):
        z[FIT, v] = z[SPREAD, v] = splat(0.0)
    for j in range(1 if models.columns[0] < 0 else 0, len(estimate)):
        slope = 0.0 if np.isnan(estimate[j]) else estimate[j]
        aliased |= np.isnan(estimate[j]) and models.noise[model, j] > 0.0
        for v in range(size):
            z[FIT, v] = muladd(z[j, v], slope, z[FIT, v])
    for j in range(len(estimate) if needs_spread or aliased else 0):
        if not np.isnan(estimate[j]):
            project(z, size, inverse, j)
            for v in range(size):
                z[SPREAD, v] = muladd(z[PROJECTED, v], z[PROJECTED, v], z[SPREAD, v])
    for j in range(len(estimate) if aliased else 0):
        if np.isnan(estimate[j]) and models.noise[model, j] > 0.0:
            _check_dependency(z, size, models, model, j, refitted)


@routine
def _check_dependency(
    z: Vectors, size: int, models: RowModels, model: int, j: int, refitted: bool
) -> None:
    """Spoil the rows in which aliased column j is not the combination it was in the fit."""
    inverse, moments = models.inverse[model], models.moments[model]
    project(z, size, inverse, j)
    noise = 0.0  # What rounding leaves of the combination in one fitted row.
    for i in range(j + 1):
        column = models.columns[i]
        if column >= 0:
            peak = max(-moments[LOW, column], moments[HIGH, column])
            noise += abs(inverse[i, j] * models.noise[model, i]) * peak
    rows_fitted = models.scale[model, DF_RESID] + models.scale[model, MODEL_RANK]
    # The combination was itself fitted, so its error grows with the distance from the data.
    distance = 1.0 / (inverse[0, 0] * inverse[0, 0]) if models.columns[0] < 0 else rows_fitted
    for v in range(size):
        holds = magnitude(z[PROJECTED, v]) <= 4.0 * noise * (1.0 + sqrt(z[SPREAD, v] * distance))
        holds |= (z[WEIGHTS, v] != 0.0) & refitted
        z[FIT, v] = where(holds, z[FIT, v], np.nan)
