"""The solver. It takes eight models at a time, one in each lane of its vectors."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel, routine
from fastols.kernels.state import HIGH, LOW, NOBS, OFFSET, SHIFT, WEIGHT, State
from fastols.kernels.triangles import DOUBLE_NOISE, drop_column, regress, rotate_in, rounding_noise
from fastols.kernels.vectors import (
    LANES,
    Vector,
    Vectors,
    aligned,
    anywhere,
    as_vectors,
    gather,
    magnitude,
    maximum,
    minimum,
    muladd,
    scatter,
    splat,
    sqrt,
    unit,
    where,
)

# Along ``Solution.summary``. RESIDUAL and EXPLAINED are the roots of those sums of squares.
# AMPLIFICATION is the most that a column magnifies rounding errors in the cross-products, and
# ROUGHNESS is how many roundings the worst estimate may be off, of its size or its error.
RANK, RESIDUAL, EXPLAINED, AMPLIFICATION, ROUGHNESS = range(5)

# Along the solver's scratch vectors.
_ROW, _SCALE, _CENTRED, _NOISE, _DOUBLE_NOISE, _PIVOT, _SLOPE, _VARIANCE = range(8)
_UNDERFLOW = 2.0**-900


class Solution(NamedTuple):
    """The fits of many models, along the first axis of each array."""

    estimate: Floats  # (models, p): NaN where a column is aliased or left out.
    unit_error: Floats  # (models, p): the standard errors if σ were 1.
    summary: Floats  # (models, 5)
    # The next two are filled only if they have room.
    effects: Floats  # (models, p): Qᵀy, whose squares are the sequential sums of squares.
    # (models, p, p): R⁻¹. An aliased column holds instead the combination of columns that
    # vanishes, with 1 on the diagonal; a column that was left out is zero.
    inverse: Floats

    @classmethod
    def empty(cls, models: int, p: int, detailed: bool) -> "Solution":
        d = p if detailed else 0
        return cls(*[np.empty((models, *shape)) for shape in ((p,), (p,), (5,), (d,), (d, d))])

    def take(self, models: slice | Ints) -> "Solution":
        return Solution(*[array[models] for array in self])


def factorise(state: State, redundant: Flags) -> None:
    """Replace cross-products by their Cholesky factor, which has NaNs where that fails.

    A ``redundant`` column is known to be a combination of the earlier ones.
    """
    width = state.triangle.shape[1]
    cholesky(state, redundant, aligned(width, width * LANES))


@kernel
def cholesky(state: State, redundant: Flags, scratch: Floats) -> None:
    lower = as_vectors(scratch)  # Rᵀ, so that the sums run along rows.
    width = len(lower)
    for model in range(0, len(state.counts), LANES):
        for i in range(width):
            # A constant or redundant column has a row of zeros, and leaves the others alone.
            varies = gather(state.moments, (model, LOW, i)) < gather(
                state.moments, (model, HIGH, i)
            )
            varies, pivot = varies & (not redundant[i]), splat(0.0)
            for j in range(i, width):
                rest = gather(state.triangle, (model, i, j))
                for k in range(i):
                    rest -= lower[i, k] * lower[j, k]
                if j == i:
                    root = sqrt(where((rest > _UNDERFLOW) & (rest < np.inf), rest, np.nan))
                    lower[i, i], pivot = where(varies, root, 0.0), where(varies, 1.0 / root, 0.0)
                else:
                    lower[j, i] = rest * pivot
                scatter(state.triangle, (model, j, i), splat(0.0))
                scatter(state.triangle, (model, i, j), lower[j, i])


def solve(state: State, columns: Ints, noise: Floats, solution: Solution) -> None:
    """Regress the last of ``columns`` on the others, among which -1 stands for the intercept.

    ``noise`` is the relative precision of each of those columns in each model. A negative one
    leaves its column out.
    """
    size = len(columns)
    scratch = aligned(size + 8, size * LANES)
    solve_models(state, columns, noise, solution, scratch[:size], scratch[size:])


@kernel
def solve_models(
    state: State, columns: Ints, noise: Floats, out: Solution, square: Floats, scratch: Floats
) -> None:
    triangle, work = as_vectors(square), as_vectors(scratch)
    p = len(columns) - 1
    for model in range(0, len(state.counts), LANES):
        _load_triangle(state, model, columns, triangle, work)
        nobs = gather(state.counts, (model, NOBS))
        rank, worst = splat(0.0), splat(0.0)
        for j in range(p):
            precision = gather(noise, (model, j))
            regress(triangle, work[_PIVOT], j, work[_SLOPE])
            worst = _worse(worst, where(precision < 0.0, 0.0, _amplification(triangle, work, j)))
            work[_NOISE, j] *= precision
            floor = rounding_noise(work[_SLOPE], work[_NOISE], j)
            # Here and below, NaN keeps a column, and so shows in the results.
            dropped = (magnitude(triangle[j, j]) <= floor) | (rank >= nobs) | (precision < 0.0)
            work[_PIVOT, j] = where(dropped, 0.0, 1.0 / triangle[j, j])
            rank += where(dropped, 0.0, 1.0)
            if anywhere(dropped):
                drop_column(triangle, work[_ROW], j, dropped)
            _add_inverse_column(work, j, dropped, precision < 0.0, out.inverse, model)
        regress(triangle, work[_PIVOT], p, work[_SLOPE])
        work[_DOUBLE_NOISE, p] = work[_NOISE, p] * gather(noise, (model, p))
        _write_solution(triangle, work, columns[0] < 0, nobs - rank, worst, out, model)
        scatter(out.summary, (model, RANK), rank)


@routine
def _load_triangle(
    state: State, model: int, columns: Ints, triangle: Vectors, work: Vectors
) -> None:
    """Build the R of the chosen columns, uncentred, each scaled by a power of two to about 1.

    The state's R lacks only the row of means, √W·(1, mean), which goes on top. For any columns but
    the intercept and the state's own in order, the rows are then rotated back into a triangle.
    """
    size, row, in_place = len(columns), work[_ROW], True
    root_weight = sqrt(gather(state.counts, (model, WEIGHT)))
    for k in range(size):
        j = columns[k]
        in_place &= j == k - 1
        mean, peak = splat(1.0), splat(1.0)
        if j >= 0:
            mean = gather(state.moments, (model, SHIFT, j)) + gather(
                state.moments, (model, OFFSET, j)
            )
            peak = maximum(
                0.0 - gather(state.moments, (model, LOW, j)),
                gather(state.moments, (model, HIGH, j)),
            )
        work[_SCALE, k] = where(peak > 0.0, unit(peak * root_weight), 1.0)
        row[k] = root_weight * mean * work[_SCALE, k]
        work[_NOISE, k], work[_CENTRED, k] = row[k] * row[k], splat(0.0)
    if in_place:
        _copy_rows(state, model, triangle, work)
    else:
        _rotate_rows(state, model, columns, triangle, work)
    for k in range(size):
        work[_NOISE, k] = sqrt(work[_NOISE, k] + work[_CENTRED, k])  # ‖x‖, until τ is applied.
        work[_DOUBLE_NOISE, k] = work[_NOISE, k] * DOUBLE_NOISE


@routine
def _state_entry(state: State, model: int, i: int, j: int, work: Vectors, k: int) -> Vector:
    """An entry of the state's R, scaled for position k, toward whose centred norm it counts."""
    entry = gather(state.triangle, (model, i, j)) * work[_SCALE, k]
    work[_CENTRED, k] = muladd(entry, entry, work[_CENTRED, k])
    return entry


@routine
def _copy_rows(state: State, model: int, triangle: Vectors, work: Vectors) -> None:
    for k in range(len(triangle)):
        triangle[0, k] = work[_ROW, k]
        for i in range(k):
            triangle[i + 1, k] = _state_entry(state, model, i, k - 1, work, k)


@routine
def _rotate_rows(state: State, model: int, columns: Ints, triangle: Vectors, work: Vectors) -> None:
    size, row = len(columns), work[_ROW]
    for i in range(size):
        for k in range(i, size):
            triangle[i, k] = splat(0.0)
    for i in range(-1, state.triangle.shape[1]):
        for k in range(size if i >= 0 else 0):
            row[k] = (
                _state_entry(state, model, i, columns[k], work, k)
                if columns[k] >= i
                else splat(0.0)
            )
        rotate_in(triangle, row, 0)


@routine
def _worse(a: Vector, b: Vector) -> Vector:
    """The larger, or NaN if either is."""
    return where(a != a, a, maximum(a, b))


@routine
def _amplification(triangle: Vectors, work: Vectors, j: int) -> Vector:
    """Σᵢ Cᵢᵢ (R⁻¹)ᵢⱼ², or 0 for a constant column."""
    spread = work[_CENTRED, j]
    for i in range(j):
        spread = muladd(work[_SLOPE, i] * work[_SLOPE, i], work[_CENTRED, i], spread)
    return where(work[_CENTRED, j] == 0.0, 0.0, spread / (triangle[j, j] * triangle[j, j]))


@routine
def _add_inverse_column(
    work: Vectors, j: int, dropped: Vector, left_out: Vector, inverse: Floats, model: int
) -> None:
    """Column j of R⁻¹ is (−slopes, 1) / Rⱼⱼ. Its squares add to the variances."""
    work[_SLOPE, j], work[_VARIANCE, j] = splat(-1.0), splat(0.0)
    for i in range(j + 1):
        entry = work[_SLOPE, i] * work[_PIVOT, j]
        work[_VARIANCE, i] = muladd(entry, entry, work[_VARIANCE, i])
    for i in range(inverse.shape[1]):
        factor = where(
            left_out, 0.0, where(dropped, 0.0 - unit(work[_SCALE, j]), 0.0 - work[_PIVOT, j])
        )
        entry = work[_SLOPE, i] * work[_SCALE, i] * factor if i <= j else splat(0.0)
        scatter(inverse, (model, i, j), entry)


@routine
def _write_solution(
    triangle: Vectors,
    work: Vectors,
    intercept: bool,
    df: Vector,
    worst: Vector,
    out: Solution,
    model: int,
) -> None:
    p = len(triangle) - 1
    unscale = unit(work[_SCALE, p])
    floor = rounding_noise(work[_SLOPE], work[_DOUBLE_NOISE], p)
    residual = magnitude(triangle[p, p])
    exact = (residual <= floor) | (df <= 0.0)
    explained, least_t = splat(0.0), splat(np.inf)
    for j in range(p):
        missing = where(work[_PIVOT, j] == 0.0, np.nan, 0.0)
        error = sqrt(work[_VARIANCE, j])
        scatter(out.estimate, (model, j), work[_SLOPE, j] * work[_SCALE, j] * unscale + missing)
        scatter(out.unit_error, (model, j), error * work[_SCALE, j] + missing)
        least_t = minimum(magnitude(work[_SLOPE, j]) / error, least_t)
        if j > 0 or not intercept:
            explained = muladd(triangle[j, p], triangle[j, p], explained)
        if out.effects.shape[1]:
            scatter(out.effects, (model, j), triangle[j, p] * unscale)
    explained = sqrt(explained)
    constant = exact & (explained <= work[_DOUBLE_NOISE, p])
    of_response = _amplification(triangle, work, p)
    least_t = maximum(least_t * sqrt(df) / residual, 1.0)
    scatter(out.summary, (model, RESIDUAL), where(exact, 0.0, residual * unscale))
    scatter(out.summary, (model, EXPLAINED), where(constant, 0.0, explained * unscale))
    scatter(out.summary, (model, AMPLIFICATION), _worse(worst, of_response))
    scatter(out.summary, (model, ROUGHNESS), sqrt(worst * of_response * df) / least_t)
