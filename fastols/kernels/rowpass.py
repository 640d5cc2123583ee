"""The row pass: what each row is under its group's fitted model."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.state import HIGH, LOW, OFFSET, SHIFT
from fastols.kernels.tiles import TILE_ROWS, Rows, load_column, load_weights, n_vectors
from fastols.kernels.vectors import (
    LANES,
    Vector,
    Vectors,
    as_vectors,
    first_lanes,
    magnitude,
    muladd,
    splat,
    sqrt,
    store,
    where,
)

# ``unit_error`` is the standard error of a fitted value if σ were 1. ``weight`` is 0 in a row that
# is not usable. ``outside`` is 1 where a bounded column is out of its bounds, else 0.
OUTPUTS = (
    *("fitted", "resid", "unit_error", "weight", "outside"),
    *("leverage", "std_resid", "student_resid", "cooks_d", "dffits"),
)
_FITTED, _RESID, _UNIT_ERROR, _WEIGHT, _OUTSIDE, _LEVERAGE, _STD, _STUDENT, _COOKS, _DFFITS = range(
    10
)
_PROJECTIONS = len(OUTPUTS)

SIGMA, DF_RESID, MODEL_RANK = range(3)  # Along ``RowModels.scale``.
NEARLY_ONE = 1 - 1e-10  # A leverage above this is 1: the row fits itself.

# A tile holds the p columns z, the response, and then these.
SPARE_COLUMNS = 3
_FIT, _SPREAD, _PROJECTED, _LIMIT, _WEIGHTS = -5, -4, -3, -2, -1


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


@kernel
def pass_rows(
    rows: Rows,
    starts: Ints,
    run_models: Ints,
    models: RowModels,
    refitted: bool,
    outputs: Ints,
    digests: Floats,
    tile: Floats,
) -> None:
    """Fill the arrays at the addresses in ``outputs``; an address of 0 is not wanted.

    A run whose model is -1 gets NaNs. ``refitted`` says that these are the rows that were fitted.
    """
    z = as_vectors(tile)
    needs_spread = outputs[_UNIT_ERROR] != 0
    for k in range(_LEVERAGE, _PROJECTIONS):
        needs_spread |= outputs[k] != 0
    for run in range(len(run_models)):
        model = run_models[run]
        digests[run] = 0.0
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            digests[run] += load_weights(rows, 0, start, count, z[_WEIGHTS])[1]
            if model < 0:
                for k in range(len(outputs)):
                    for v in range(n_vectors(count)):
                        _put(outputs[k], start, count, v, splat(np.nan))
                continue
            _load_basis(rows, start, count, models, model, z)
            _fit_rows(z, n_vectors(count), models, model, needs_spread, refitted)
            _put_statistics(z, start, count, models, model, refitted, outputs)
            for k in range(models.maps.shape[2]):
                _project(z, n_vectors(count), models.maps[model], k, models.maps.shape[1])
                for v in range(n_vectors(count)):
                    _put(outputs[_PROJECTIONS + k], start, count, v, z[_PROJECTED, v])
            if outputs[_OUTSIDE]:
                _put_outside(rows, start, count, models, model, z, outputs[_OUTSIDE])


@routine
def _put(address: int, start: int, count: int, v: int, values: Vector) -> None:
    if address:
        store(address, start + v * LANES, first_lanes(count - v * LANES), values)


@routine
def _load_basis(
    rows: Rows, start: int, count: int, models: RowModels, model: int, z: Vectors
) -> None:
    p, centred = len(models.columns) - 1, models.columns[0] < 0
    for k in range(p + 1):
        j = models.columns[k]
        if j < 0 or models.noise[model, k] < 0.0:  # The intercept, or a column that was left out.
            for v in range(n_vectors(count)):
                z[k, v] = splat(1.0 if j < 0 else 0.0)
            continue
        load_column(rows, 0, j, start, count, z[k])
        if centred:
            shift, offset = models.moments[model, SHIFT, j], models.moments[model, OFFSET, j]
            for v in range(n_vectors(count)):
                z[k, v] = (z[k, v] - shift) - offset


@routine
def _project(z: Vectors, size: int, matrix: Floats, k: int, height: int) -> None:
    """Multiply the rows by the top of a matrix's column k."""
    for v in range(size):
        projected = splat(0.0)
        for i in range(height):
            projected = muladd(z[i, v], matrix[i, k], projected)
        z[_PROJECTED, v] = projected


@routine
def _fit_rows(
    z: Vectors, size: int, models: RowModels, model: int, needs_spread: bool, refitted: bool
) -> None:
    """Compute zᵀb and ‖R⁻ᵀz‖², with NaN in the rows that the model cannot determine."""
    estimate, inverse = models.estimate[model], models.inverse[model]
    aliased = False
    for v in range(size):
        z[_FIT, v] = z[_SPREAD, v] = splat(0.0)
    for j in range(1 if models.columns[0] < 0 else 0, len(estimate)):
        slope = 0.0 if np.isnan(estimate[j]) else estimate[j]
        aliased |= np.isnan(estimate[j]) and models.noise[model, j] > 0.0
        for v in range(size):
            z[_FIT, v] = muladd(z[j, v], slope, z[_FIT, v])
    for j in range(len(estimate) if needs_spread or aliased else 0):
        if not np.isnan(estimate[j]):
            _project(z, size, inverse, j, j + 1)
            for v in range(size):
                z[_SPREAD, v] = muladd(z[_PROJECTED, v], z[_PROJECTED, v], z[_SPREAD, v])
    for j in range(len(estimate) if aliased else 0):
        if np.isnan(estimate[j]) and models.noise[model, j] > 0.0:
            _check_dependency(z, size, models, model, j, refitted)


@routine
def _check_dependency(
    z: Vectors, size: int, models: RowModels, model: int, j: int, refitted: bool
) -> None:
    """Spoil the rows in which aliased column j is not the combination it was in the fit."""
    inverse, moments = models.inverse[model], models.moments[model]
    _project(z, size, inverse, j, j + 1)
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
        holds = magnitude(z[_PROJECTED, v]) <= 4.0 * noise * (1.0 + sqrt(z[_SPREAD, v] * distance))
        holds |= (z[_WEIGHTS, v] != 0.0) & refitted
        z[_FIT, v] = where(holds, z[_FIT, v], np.nan)


@routine
def _put_statistics(
    z: Vectors, start: int, count: int, models: RowModels, model: int, refitted: bool, outputs: Ints
) -> None:
    p, y = len(models.columns) - 1, models.columns[-1]
    sigma, df = models.scale[model, SIGMA], models.scale[model, DF_RESID]
    mean = 0.0
    if models.columns[0] < 0:
        mean = models.moments[model, SHIFT, y] + models.moments[model, OFFSET, y]
    exact = refitted and not sigma > 0.0  # The residuals are rounding noise.
    for v in range(n_vectors(count)):
        weight, fit = z[_WEIGHTS, v], z[_FIT, v]
        h = where(weight != 0.0, weight * z[_SPREAD, v], np.nan)
        alone = (h > NEARLY_ONE) & refitted
        resid = where(alone | ((weight != 0.0) & exact), 0.0, z[p, v] - fit)
        _put(outputs[_FITTED], start, count, v, fit + mean)
        _put(outputs[_RESID], start, count, v, resid)
        _put(outputs[_WEIGHT], start, count, v, weight)
        _put(outputs[_LEVERAGE], start, count, v, where(alone, 1.0, h))
        if outputs[_UNIT_ERROR]:
            _put(outputs[_UNIT_ERROR], start, count, v, sqrt(z[_SPREAD, v]) + fit * 0.0)
        if outputs[_STD] | outputs[_STUDENT] | outputs[_COOKS] | outputs[_DFFITS]:
            inflation = where(alone, np.nan, 1.0 / (1.0 - h))
            std = resid * (1.0 / sigma) * sqrt(weight * inflation)
            left = df - std * std  # The other rows' RSS, over σ².
            student = where(
                (left > df * (1.0 - NEARLY_ONE)) & (df > 1.0), std * sqrt((df - 1.0) / left), np.nan
            )
            cooks_d = std * std * h * inflation * (1.0 / models.scale[model, MODEL_RANK])
            _put(outputs[_STD], start, count, v, std)
            _put(outputs[_STUDENT], start, count, v, student)
            _put(outputs[_COOKS], start, count, v, cooks_d)
            if outputs[_DFFITS]:
                _put(outputs[_DFFITS], start, count, v, student * sqrt(h * inflation))


@routine
def _put_outside(
    rows: Rows, start: int, count: int, models: RowModels, model: int, z: Vectors, address: int
) -> None:
    for v in range(n_vectors(count)):
        z[_LIMIT, v] = splat(0.0)
    for k in range(len(models.bounded)):
        load_column(rows, 0, models.bounded[k], start, count, z[_PROJECTED])
        low, high = models.bounds[model, k, 0], models.bounds[model, k, 1]
        for v in range(n_vectors(count)):
            x = z[_PROJECTED, v]
            z[_LIMIT, v] = where((x < low) | (x > high), 1.0, z[_LIMIT, v])
    for v in range(n_vectors(count)):
        _put(address, start, count, v, z[_LIMIT, v])
