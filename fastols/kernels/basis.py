"""A tile of rows under a fitted model: fitted values, leverage, and what cannot be determined."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, routine
from fastols.kernels.simd.layouts import Count, constant, gather, n_vectors, new_buffers
from fastols.kernels.simd.vectors import (
    Vector,
    Vectors,
    anywhere,
    as_vectors,
    magnitude,
    maximum,
    muladd,
    splat,
    sqrt,
    where,
)
from fastols.kernels.state import HIGH, LOW, OFFSET, SHIFT
from fastols.kernels.tiles import WEIGHTS, Rows, locate_column, read
from fastols.kernels.triangles import DOUBLE_TOLERANCE

SIGMA, DF_RESID, MODEL_RANK, EXACT, NEARLY_ONE, LIFT = range(6)  # Along ``RowModels.scale``.

# A tile holds the p columns z, the response, and then these.
SPARE_COLUMNS = 3
FIT, SPREAD, PROJECTED = -7, -6, -5


class RowModels(NamedTuple):
    """Fitted models, in the basis z: the columns less their means, or raw if no intercept.

    The routines below take one model, or eight in lanes, without the first axis.
    """

    columns: Ints  # As for the solver.
    bounded: Ints  # (k,): design columns.
    moments: Floats  # The state's.
    estimate: Floats  # (models, p)
    inverse: Floats  # (models, p, p): as in ``Solution``, but in this basis.
    tolerance: Floats  # (models, p + 1): as for the solver.
    scale: Floats  # (models, 6): see ``pack_scale``.
    maps: Floats  # (models, p, r): each gives an output, zᵀ·map, after the named ones.
    bounds: Floats  # (models, k, 2)

    def buffers(self) -> "RowModels":
        """Scratch space for eight models."""
        return RowModels(*self[:2], *new_buffers(True, *[array.shape[1:] for array in self[2:]]))


def pack_scale(
    sigma: Floats,
    df_resid: Floats,
    rank: Floats,
    exact: Flags,
    nearly_one: Floats | float,
    lift: Floats | float,
) -> Floats:
    """The numbers of each model that the row pass needs.

    ``exact`` says that its residuals are only rounding. A leverage above ``nearly_one`` is 1: the row
    fits itself. ``lift`` is the fitted value at the columns' means, less the response's mean.
    """
    scale = np.empty((len(sigma), 6))
    for place, values in enumerate((sigma, df_resid, rank, exact, nearly_one, lift)):
        scale[:, place] = values
    return scale


@routine
def model_of(models: RowModels, m: int) -> RowModels:
    """One model, without the first axis."""
    columns, bounded, moments, estimate, inverse, tolerance, scale, maps, bounds = models
    own = moments[m], estimate[m], inverse[m], tolerance[m], scale[m], maps[m], bounds[m]
    return RowModels(columns, bounded, *own)


@routine
def gather_models(models: RowModels, eight: Vector, buffers: RowModels) -> RowModels:
    """Eight models, copied into the lanes of scratch space."""
    own = RowModels(
        models.columns,
        models.bounded,
        as_vectors(buffers.moments),
        as_vectors(buffers.estimate),
        as_vectors(buffers.inverse),
        as_vectors(buffers.tolerance),
        as_vectors(buffers.scale),
        as_vectors(buffers.maps),
        as_vectors(buffers.bounds),
    )
    gather(models.moments, eight, own.moments)
    gather(models.estimate, eight, own.estimate)
    gather(models.inverse, eight, own.inverse)
    gather(models.tolerance, eight, own.tolerance)
    gather(models.scale, eight, own.scale)
    gather(models.maps, eight, own.maps)
    gather(models.bounds, eight, own.bounds)
    return own


@routine
def load_basis(rows: Rows, start: int, count: Count, model: RowModels, tile: Floats) -> None:
    """Fill a tile with a model's columns and response, centred if it has an intercept."""
    z, centred = as_vectors(tile), model.columns[0] < 0
    for k in range(len(model.columns)):
        j, left_out = model.columns[k], model.tolerance[k] < 0.0
        if j < 0:
            for v in range(n_vectors(count)):
                z[k, v] = splat(1.0)
            continue
        address = locate_column(rows, 0, j, start, count, tile, k)
        shift = offset = constant(0.0, count)
        if centred:
            shift, offset = model.moments[SHIFT, j], model.moments[OFFSET, j]
        for v in range(n_vectors(count)):
            z[k, v] = (read(address, v, count) - shift) - offset
        for v in range(n_vectors(count) if anywhere(left_out) else 0):
            z[k, v] = where(left_out, 0.0, z[k, v])


@routine
def project(z: Vectors, size: int, matrix: Vectors, k: int) -> None:
    """Multiply the rows by a matrix's column k, four vectors at a time, to keep the adders busy."""
    height, out = len(matrix), z[PROJECTED]
    while height > 0 and not anywhere(matrix[height - 1, k] != 0.0):  # It is often triangular.
        height -= 1
    for v in range(0, size, 4):
        a = b = c = d = splat(0.0)
        for i in range(height):
            entry = matrix[i, k]
            a, b = muladd(z[i, v], entry, a), muladd(z[i, v + 1], entry, b)
            c, d = muladd(z[i, v + 2], entry, c), muladd(z[i, v + 3], entry, d)
        out[v], out[v + 1], out[v + 2], out[v + 3] = a, b, c, d


@routine
def is_kept(model: RowModels, j: int) -> Vector:
    """Whether column j has an estimate."""
    return model.estimate[j] == model.estimate[j]


@routine
def _is_aliased(model: RowModels, j: int) -> Vector:
    return (model.estimate[j] != model.estimate[j]) & (model.tolerance[j] > 0.0)


@routine
def fit_rows(z: Vectors, size: int, model: RowModels, needs_spread: bool, refitted: bool) -> None:
    """Compute zᵀb and ‖R⁻ᵀz‖², with NaN in the rows that the model cannot determine."""
    p, aliased = len(model.estimate), False
    for v in range(size):
        z[FIT, v], z[SPREAD, v] = splat(model.scale[LIFT]), splat(0.0)
    for j in range(1 if model.columns[0] < 0 else 0, p):
        slope = where(is_kept(model, j), model.estimate[j], 0.0)
        aliased |= anywhere(_is_aliased(model, j))
        for v in range(size):
            z[FIT, v] = muladd(z[j, v], slope, z[FIT, v])
    for j in range(p if needs_spread or aliased else 0):
        kept = is_kept(model, j)
        project(z, size, model.inverse, j)
        for v in range(size):
            u = where(kept, z[PROJECTED, v], 0.0)
            z[SPREAD, v] = muladd(u, u, z[SPREAD, v])
    for j in range(p if aliased else 0):
        if anywhere(_is_aliased(model, j)):
            _check_dependency(z, size, model, j, refitted)


@routine
def _check_dependency(z: Vectors, size: int, model: RowModels, j: int, refitted: bool) -> None:
    """Spoil the rows in which aliased column j is not the combination it was in the fit."""
    inverse, moments, aliased = model.inverse, model.moments, _is_aliased(model, j)
    project(z, size, inverse, j)
    noise = constant(0.0, inverse)  # What rounding leaves of the combination in one fitted row.
    for i in range(j + 1):
        column = model.columns[i]
        if column >= 0:
            peak = maximum(0.0 - moments[LOW, column], moments[HIGH, column])
            noise += magnitude(inverse[i, j] * model.tolerance[i]) * peak
    rows_fitted = model.scale[DF_RESID] + model.scale[MODEL_RANK]
    # The combination was itself fitted, so its error grows with the distance from the data.
    distance = 1.0 / (inverse[0, 0] * inverse[0, 0]) if model.columns[0] < 0 else rows_fitted
    for v in range(size):
        allowed = noise * (1.0 + sqrt(z[SPREAD, v] * distance))
        for i in range(j + 1):  # The row's own rounding, in columns that were 0 in the fit too.
            allowed += magnitude(z[i, v] * (inverse[i, j] * DOUBLE_TOLERANCE))
        holds = magnitude(z[PROJECTED, v]) <= 4.0 * allowed
        holds |= (z[WEIGHTS, v] != 0.0) & refitted
        z[FIT, v] = where(aliased, where(holds, z[FIT, v], np.nan), z[FIT, v])
