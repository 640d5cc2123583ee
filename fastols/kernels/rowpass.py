"""The row pass: what each row is under its group's fitted model."""

import numpy as np

from fastols.kernels.basis import (
    DF_RESID,
    FIT,
    MODEL_RANK,
    NEARLY_ONE,
    PROJECTED,
    SIGMA,
    SPREAD,
    RowModels,
    fit_rows,
    load_basis,
    project,
)
from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.layouts import n_vectors
from fastols.kernels.products import cross_products
from fastols.kernels.state import OFFSET, SHIFT
from fastols.kernels.tiles import TILE_ROWS, WEIGHTS, Rows, load_weights, locate_column, read
from fastols.kernels.vectors import (
    LANES,
    Vector,
    Vectors,
    as_vectors,
    first_lanes,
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
            digests[run] += load_weights(rows, 0, start, count, z, False)[1]
            if model < 0:
                for k in range(len(outputs)):
                    for v in range(n_vectors(count)):
                        _put(outputs[k], start, count, v, splat(np.nan))
                continue
            load_basis(rows, start, count, models, model, tile)
            fit_rows(z, n_vectors(count), models, model, needs_spread, refitted)
            _put_statistics(z, start, count, models, model, refitted, outputs)
            for k in range(models.maps.shape[2]):
                project(z, n_vectors(count), models.maps[model], k)
                for v in range(n_vectors(count)):
                    _put(outputs[_PROJECTIONS + k], start, count, v, z[PROJECTED, v])
            if outputs[_OUTSIDE]:
                _put_outside(rows, start, count, models, model, tile, outputs[_OUTSIDE])


@routine
def _put(address: int, start: int, count: int, v: int, values: Vector) -> None:
    if address:
        store(address, start + v * LANES, first_lanes(count - v * LANES), values)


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
        weight, fit = z[WEIGHTS, v], z[FIT, v]
        h = where(weight != 0.0, weight * z[SPREAD, v], np.nan)
        alone = (h > NEARLY_ONE) & refitted
        resid = where(alone | ((weight != 0.0) & exact), 0.0, z[p, v] - fit)
        _put(outputs[_FITTED], start, count, v, fit + mean)
        _put(outputs[_RESID], start, count, v, resid)
        _put(outputs[_WEIGHT], start, count, v, weight)
        _put(outputs[_LEVERAGE], start, count, v, where(alone, 1.0, h))
        if outputs[_UNIT_ERROR]:
            _put(outputs[_UNIT_ERROR], start, count, v, sqrt(z[SPREAD, v]) + fit * 0.0)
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
    rows: Rows, start: int, count: int, models: RowModels, model: int, tile: Floats, output: int
) -> None:
    outside = as_vectors(tile)[PROJECTED]
    for v in range(n_vectors(count)):
        outside[v] = splat(0.0)
    for k in range(len(models.bounded)):
        address = locate_column(rows, 0, models.bounded[k], start, count, tile, 0)
        low, high = models.bounds[model, k, 0], models.bounds[model, k, 1]
        for v in range(n_vectors(count)):
            x = read(address, v, count)
            outside[v] = where((x < low) | (x > high), 1.0, outside[v])
    for v in range(n_vectors(count)):
        _put(output, start, count, v, outside[v])


@kernel
def sum_score_products(
    rows: Rows,
    starts: Ints,
    run_models: Ints,
    models: RowModels,
    power: int,
    sums: Floats,
    digests: Floats,
    tile: Floats,
    products: Floats,
) -> None:
    """Add to each run's upper triangle of ``sums`` its Σ (w·r/σ)² / (1 − h)^power · u·uᵀ, for u = R⁻ᵀz.

    This is the meat of the HC covariances. Taken from the cache, the scores are never stored.
    """
    z, p = as_vectors(tile), len(products)
    for run in range(len(run_models)):
        model = run_models[run]
        digests[run] = 0.0
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            digests[run] += load_weights(rows, 0, start, count, z, False)[1]
            if model < 0:
                continue
            load_basis(rows, start, count, models, model, tile)
            _load_scores(z, n_vectors(count), models, model, power)
            cross_products(z, n_vectors(count), 0, products, (rows.addresses[0], start + TILE_ROWS))
            for j in range(p):
                for i in range(j + 1):
                    sums[run, i, j] += products[i, j]


@routine
def _load_scores(z: Vectors, size: int, models: RowModels, model: int, power: int) -> None:
    p = models.estimate.shape[1]
    fit_rows(z, size, models, model, False, True)
    for v in range(size):
        z[SPREAD, v] = splat(0.0)
    for j in range(p - 1, -1, -1):  # Column j of u needs only z up to j, and so can take its place.
        project(z, size, models.inverse[model], j)
        for v in range(size):
            z[j, v] = where(np.isnan(models.estimate[model, j]), splat(0.0), z[PROJECTED, v])
            z[SPREAD, v] = muladd(z[j, v], z[j, v], z[SPREAD, v])
    for v in range(size):
        weight = z[WEIGHTS, v]
        h = weight * z[SPREAD, v]
        factor = weight * (z[p, v] - z[FIT, v]) * (1.0 / models.scale[model, SIGMA])
        if power:
            factor /= sqrt(1.0 - h) if power == 1 else 1.0 - h
        # A row that fits itself has no residual, which HC2 and HC3 would divide by zero.
        factor = where(h > NEARLY_ONE, np.nan if power else 0.0, factor)
        for j in range(p):
            z[j, v] = where(weight != 0.0, z[j, v] * factor, 0.0)
