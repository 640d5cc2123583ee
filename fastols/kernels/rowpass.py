"""The row pass: what each row is under its group's fitted model."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.basis import (
    DF_RESID,
    EXACT,
    FIT,
    MODEL_RANK,
    NEARLY_ONE,
    PROJECTED,
    SIGMA,
    SPARE_COLUMNS,
    SPREAD,
    RowModels,
    fit_rows,
    gather_models,
    is_kept,
    load_basis,
    model_of,
    project,
)
from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.products import cross_products
from fastols.kernels.simd.layouts import (
    Count,
    constant,
    n_vectors,
    new_buffers,
    scatter,
    separate,
    within,
)
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    anywhere,
    as_vectors,
    muladd,
    splat,
    sqrt,
    store,
    where,
)
from fastols.kernels.staging import (
    Stage,
    interleaved_arrays,
    new_stage,
    next_runs,
    of_runs,
    split_runs,
    stage_runs,
)
from fastols.kernels.state import OFFSET, SHIFT, add_digest
from fastols.kernels.tiles import (
    TILE_ROWS,
    WEIGHTS,
    Rows,
    load_weights,
    locate_column,
    new_tile,
    read,
)

# ``unit_error`` is the standard error of a fitted value if σ were 1. ``weight`` is 0 in a row that
# is not usable. ``outside`` is 1 where a bounded column is out of its bounds, else 0.
INFLUENCE = ("leverage", "std_resid", "student_resid", "cooks_d", "dffits")
OUTPUTS = ("fitted", "resid", "unit_error", "weight", "outside", *INFLUENCE)
_FITTED, _RESID, _UNIT_ERROR, _WEIGHT, _OUTSIDE = range(5)
_LEVERAGE, _STD, _STUDENT, _COOKS, _DFFITS, _PROJECTIONS = range(5, 11)


_NOTHING_LEFT = 1e-10  # Of the RSS: if deleting a row leaves less, the others fit exactly.


class Outputs(NamedTuple):
    """What a pass is to give: values of each row, or else each run's part of an HC covariance."""

    refitted: bool  # Whether these are the rows that were fitted.
    addresses: Ints  # Of the arrays for ``OUTPUTS``, then for the maps; 0 if one is not wanted.
    digests: Floats  # (runs)
    meat: Floats  # (runs, p, p) zeros, or (runs, 0, 0). See ``_load_scores``.
    power: int


class _Buffers(NamedTuple):
    """Scratch space for eight short runs."""

    stage: Stage
    models: RowModels
    values: Floats
    addresses: Ints  # Of the values, where they are wanted.
    digest: Floats
    meat: Floats


def pass_rows(rows: Rows, starts: Ints, run_models: Ints, models: RowModels, out: Outputs) -> None:
    """Take each run of rows under its model. A run whose model is -1 gets NaNs."""
    columns, meat = len(models.columns) + SPARE_COLUMNS, out.meat.shape[1:]
    short, long = split_runs(starts, len(models.columns))
    if len(short):
        values, addresses = interleaved_arrays(len(out.addresses))
        outputs = values, np.where(out.addresses, addresses, 0), *new_buffers(True, (1,), meat)
        buffers = _Buffers(new_stage(rows, columns), models.buffers(), *outputs)
        pass_short_runs(rows, starts, short, run_models, models, out, buffers)
        long = np.concatenate([long, short[run_models[short] < 0]])
    if len(long):
        pass_runs(rows, starts, long, run_models, models, out, new_tile(columns), np.empty(meat))


@kernel
def pass_runs(
    rows: Rows,
    starts: Ints,
    runs: Ints,
    run_models: Ints,
    models: RowModels,
    out: Outputs,
    tile: Floats,
    meat: Floats,
) -> None:
    """Take some runs under their models, a tile at a time."""
    for run in runs:
        out.digests[run] = 0.0
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            digest = load_weights(rows, 0, start, count, as_vectors(tile), False)[1]
            out.digests[run] = add_digest(out.digests[run], digest)
            if run_models[run] < 0:
                for address in out.addresses:
                    for v in range(n_vectors(count)):
                        put(address, start, count, v, splat(np.nan))
                continue
            model = model_of(models, run_models[run])
            pass_tile(rows, start, count, model, out, out.addresses, tile, meat)
            for i in range(len(meat)):
                for j in range(i, len(meat)):
                    out.meat[run, i, j] += meat[i, j]


@kernel
def pass_short_runs(
    rows: Rows,
    starts: Ints,
    runs: Ints,
    run_models: Ints,
    models: RowModels,
    out: Outputs,
    buffers: _Buffers,
) -> None:
    """Take short runs under their models eight at a time, each in its own lane."""
    stage, digest, meat = buffers.stage, as_vectors(buffers.digest), as_vectors(buffers.meat)
    eight, place = next_runs(runs, run_models, 0)
    while anywhere(eight >= 0.0):
        start, count = stage_runs(rows, 0, starts, eight, stage)
        model = gather_models(models, of_runs(run_models, eight), buffers.models)
        digest[0] = load_weights(stage.rows, 0, 0, count, as_vectors(stage.tile), False)[1]
        pass_tile(stage.rows, 0, count, model, out, buffers.addresses, stage.tile, meat)
        for k in range(len(out.addresses)):
            if out.addresses[k]:
                separate(buffers.values[k], out.addresses[k], start, 1, count)
        scatter(digest, out.digests, eight)
        scatter(meat, out.meat, eight)
        eight, place = next_runs(runs, run_models, place)


@routine
def pass_tile(
    rows: Rows,
    start: int,
    count: Count,
    model: RowModels,
    out: Outputs,
    addresses: Ints,
    tile: Floats,
    meat: Vectors,
) -> None:
    """Write the outputs of a tile, which holds the rows' weights already."""
    z, size = as_vectors(tile), n_vectors(count)
    needs_spread = addresses[_UNIT_ERROR] != 0
    for k in range(_LEVERAGE, _PROJECTIONS):
        needs_spread |= addresses[k] != 0
    load_basis(rows, start, count, model, tile)
    fit_rows(z, size, model, needs_spread, out.refitted)
    if len(meat):
        _load_scores(z, size, model, out.power)
        cross_products(z, size, 0, meat, (rows.addresses[0], start + TILE_ROWS))
        return
    _put_statistics(z, start, count, model, out.refitted, addresses)
    for k in range(model.maps.shape[1]):
        project(z, size, model.maps, k)
        for v in range(size):
            put(addresses[_PROJECTIONS + k], start, count, v, z[PROJECTED, v])
    if addresses[_OUTSIDE]:
        _put_outside(rows, start, count, model, tile, addresses[_OUTSIDE])


@routine
def put(address: int, start: int, count: Count, v: int, values: Vector) -> None:
    """Store vector v of an output, if that is wanted."""
    if address:
        store(address, start + v * LANES, within(count, v), values)


@routine
def _put_statistics(
    z: Vectors, start: int, count: Count, model: RowModels, refitted: bool, outputs: Ints
) -> None:
    p, y = len(model.columns) - 1, model.columns[-1]
    sigma, df, mean = model.scale[SIGMA], model.scale[DF_RESID], constant(0.0, count)
    if model.columns[0] < 0:
        mean = model.moments[SHIFT, y] + model.moments[OFFSET, y]
    exact = (model.scale[EXACT] != 0.0) & refitted
    for v in range(n_vectors(count)):
        weight, fit = z[WEIGHTS, v], z[FIT, v]
        h = where(weight != 0.0, weight * z[SPREAD, v], np.nan)
        alone = (h > model.scale[NEARLY_ONE]) & refitted
        resid = where(alone | ((weight != 0.0) & exact), 0.0, z[p, v] - fit)
        put(outputs[_FITTED], start, count, v, fit + mean)
        put(outputs[_RESID], start, count, v, resid)
        put(outputs[_WEIGHT], start, count, v, weight)
        put(outputs[_LEVERAGE], start, count, v, where(alone, 1.0, h))
        if outputs[_UNIT_ERROR]:
            put(outputs[_UNIT_ERROR], start, count, v, sqrt(z[SPREAD, v]) + fit * 0.0)
        if outputs[_STD] | outputs[_STUDENT] | outputs[_COOKS] | outputs[_DFFITS]:
            inflation = where(alone, np.nan, 1.0 / (1.0 - h))
            std = resid * (1.0 / sigma) * sqrt(weight * inflation)
            left = df - std * std  # The other rows' RSS, over σ².
            defined = (left > df * _NOTHING_LEFT) & (df > 1.0)
            student = where(defined, std * sqrt((df - 1.0) / left), np.nan)
            cooks_d = std * std * h * inflation * (1.0 / model.scale[MODEL_RANK])
            put(outputs[_STD], start, count, v, std)
            put(outputs[_STUDENT], start, count, v, student)
            put(outputs[_COOKS], start, count, v, cooks_d)
            if outputs[_DFFITS]:
                put(outputs[_DFFITS], start, count, v, student * sqrt(h * inflation))


@routine
def _put_outside(
    rows: Rows, start: int, count: Count, model: RowModels, tile: Floats, output: int
) -> None:
    outside = as_vectors(tile)[PROJECTED]
    for v in range(n_vectors(count)):
        outside[v] = splat(0.0)
    for k in range(len(model.bounded)):
        address = locate_column(rows, 0, model.bounded[k], start, count, tile, 0)
        low, high = model.bounds[k, 0], model.bounds[k, 1]
        for v in range(n_vectors(count)):
            x = read(address, v, count)
            outside[v] = where((x < low) | (x > high), 1.0, outside[v])
    for v in range(n_vectors(count)):
        put(output, start, count, v, outside[v])


@routine
def _load_scores(z: Vectors, size: int, model: RowModels, power: int) -> None:
    """Replace z by scores, whose cross-products are Σ (w·r/σ)² / (1 − h)^power · u·uᵀ, for u = R⁻ᵀz.

    That is the meat of the HC covariances. Taken from the cache, the scores are never stored.
    """
    p = len(model.estimate)
    for v in range(size):
        z[SPREAD, v] = splat(0.0)
    for j in range(p - 1, -1, -1):  # Column j of u needs only z up to j, and so can take its place.
        project(z, size, model.inverse, j)
        for v in range(size):
            z[j, v] = where(is_kept(model, j), z[PROJECTED, v], 0.0)
            z[SPREAD, v] = muladd(z[j, v], z[j, v], z[SPREAD, v])
    for v in range(size):
        weight = z[WEIGHTS, v]
        h = weight * z[SPREAD, v]
        factor = weight * (z[p, v] - z[FIT, v]) * (1.0 / model.scale[SIGMA])
        if power:
            factor /= sqrt(1.0 - h) if power == 1 else 1.0 - h
        # A row that fits itself has no residual, which HC2 and HC3 would divide by zero.
        factor = where(h > model.scale[NEARLY_ONE], np.nan if power else 0.0, factor)
        for j in range(p):
            z[j, v] = where(weight != 0.0, z[j, v] * factor, 0.0)
