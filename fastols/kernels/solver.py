"""The solver. It takes eight narrow models at a time, or one wide one."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, routine
from fastols.kernels.products import reflect_in
from fastols.kernels.simd.layouts import (
    constant,
    dot,
    fill_zeros,
    gather,
    in_both_layouts,
    n_models,
    new_buffers,
    positions,
    scatter,
)
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    anywhere,
    as_vectors,
    by_layout,
    magnitude,
    maximum,
    minimum,
    muladd,
    sqrt,
    unit,
    view,
    where,
)
from fastols.kernels.state import (
    HIGH,
    LOW,
    NOBS,
    OFFSET,
    SHIFT,
    WEIGHT,
    Allocator,
    State,
    gather_state,
    view_state,
)
from fastols.kernels.threads import EVERYTHING
from fastols.kernels.triangles import DOUBLE_TOLERANCE, drop_column, regress, rounding_noise
from fastols.thresholds import THRESHOLDS

# Along ``Solution.summary``.
RANK, RESIDUAL, EXPLAINED, AMPLIFICATION, ERROR_BOUND = range(5)

# Along the solver's scratch vectors.
_ROW, _SCALE, _CENTRED, _NOISE, _DOUBLE_NOISE, _PIVOT, _SLOPE, _VARIANCE = range(8)
_UNDERFLOW = 2.0**-900


class Solution(NamedTuple):
    """The fits of many models, along the first axis of each array."""

    estimate: Floats  # (models, p): NaN where a column is aliased or left out.
    unit_error: Floats  # (models, p): the standard errors if σ were 1.
    summary: Floats  # (models, 5)
    # The next two are filled only if they have space.
    effects: Floats  # (models, p): Qᵀy, whose squares are the sequential sums of squares.
    # (models, p, p): R⁻¹. An aliased column holds instead the combination of columns that
    # vanishes, with 1 on the diagonal; a column that was left out is zero.
    inverse: Floats

    @classmethod
    def empty(
        cls, models: int, p: int, detailed: bool, allocate: Allocator = np.empty
    ) -> "Solution":
        """Space for some fits, and for their effects and R⁻¹ if ``detailed``."""
        d = p if detailed else 0
        return cls(*[allocate((models, *shape)) for shape in ((p,), (p,), (5,), (d,), (d, d))])

    def take(self, models: slice | Ints) -> "Solution":
        """Some of the fits: a view for a slice, and else a copy."""
        return self if models is EVERYTHING else Solution(*[array[models] for array in self])

    def put(self, models: Flags | Ints, other: "Solution") -> None:
        """Replace some of the fits."""
        for array, values in zip(self, other, strict=True):
            array[models] = values

    @property
    def rank(self) -> Floats:
        """The number of columns that were kept."""
        return self.summary[:, RANK]

    @property
    def residual_norm(self) -> Floats:
        """The root of the residual sum of squares; 0 if that is only rounding."""
        return self.summary[:, RESIDUAL]

    @property
    def explained_norm(self) -> Floats:
        """The root of the sum of squares that all but the intercept explain."""
        return self.summary[:, EXPLAINED]

    @property
    def amplification(self) -> Floats:
        """The most that a column magnifies rounding errors in the cross-products."""
        return self.summary[:, AMPLIFICATION]

    @property
    def error_bound(self) -> Floats:
        """How many roundings the worst estimate may be off, of its size or its error."""
        return self.summary[:, ERROR_BOUND]

    @property
    def root_covariance(self) -> Floats:
        """R⁻¹, with zeros for the columns that were not kept."""
        kept = ~np.isnan(self.estimate)
        return np.where(kept[:, None, :] & kept[:, :, None], self.inverse, 0.0)


class _Scratch(NamedTuple):
    """What the solver works in, for one model or for eight."""

    tolerance: Vectors  # (p + 1)
    triangle: Vectors  # (p + 1, p + 1)
    work: Vectors  # (8, p + 1)
    tile: Vectors  # (p + 1, the state's width, rounded up)


def solve(
    states: State, columns: Ints, tolerance: Floats, out: Solution, redundant: Flags | None = None
) -> None:
    """Regress the last of ``columns`` on the others, among which -1 stands for the intercept.

    ``tolerance`` is the relative precision of each of those columns, in a row for each model or one
    row for all. A negative one leaves its column out. With ``redundant``, the states hold
    cross-products, which are first replaced by their ``cholesky`` factor.
    """
    size, width = len(columns), states.triangle.shape[1]
    across, height = width <= THRESHOLDS.widest_across, width - width % -LANES
    shapes = [array.shape[1:] for array in (*states, *out)]
    buffers = new_buffers(across, *shapes, (size,), (size, size), (8, size), (size, height))
    spaces = State(*buffers[:4]), Solution(*buffers[4:9]), _Scratch(*buffers[9:])
    redundant = np.empty(0, np.bool_) if redundant is None else redundant
    solve_models(across, states, columns, tolerance, out, redundant, *spaces)


@in_both_layouts
def solve_models(
    like: Vector,
    states: State,
    columns: Ints,
    tolerance: Floats,
    out: Solution,
    redundant: Flags,
    state_buffers: State,
    solution_buffers: Solution,
    buffers: _Scratch,
) -> None:
    """Gather each state, or each eight, into scratch space, solve, and write the results back."""
    state, own = view_state(state_buffers, like), _view_solution(solution_buffers, like)
    scratch = _Scratch(
        view(buffers.tolerance, like),
        view(buffers.triangle, like),
        view(buffers.work, like),
        view(buffers.tile, like),
    )
    for first in range(0, len(states.counts), n_models(like)):
        last = len(states.counts) - 1  # It fills any spare lanes.
        models = minimum(positions(first, like), last)
        gather_state(states, models, state)
        if first < len(tolerance):
            gather(tolerance, minimum(models, len(tolerance) - 1), scratch.tolerance)
        if len(redundant):
            cholesky(state, redundant)
        _solve(state, columns, own, scratch)
        if len(redundant):
            scatter(state.triangle, states.triangle, models)
        _scatter_solution(own, out, models)


@routine
def _view_solution(buffers: Solution, like: Vector) -> Solution:
    estimate, error, summary = (
        view(buffers[0], like),
        view(buffers[1], like),
        view(buffers[2], like),
    )
    return Solution(
        estimate, error, summary, view(buffers.effects, like), view(buffers.inverse, like)
    )


@routine
def _scatter_solution(own: Solution, out: Solution, models: Vector) -> None:
    scatter(own.estimate, out.estimate, models)
    scatter(own.unit_error, out.unit_error, models)
    scatter(own.summary, out.summary, models)
    scatter(own.effects, out.effects, models)
    scatter(own.inverse, out.inverse, models)


@routine
def cholesky(state: State, redundant: Flags) -> None:
    """Replace cross-products by their factor R, which has NaNs where that fails.

    A constant column, or one known to be ``redundant`` given the earlier ones, gets a row of zeros.
    """
    # Rᵀ is kept below the diagonal meanwhile, so that sums run along rows.
    triangle = state.triangle
    for i in range(len(triangle)):
        varies = (state.moments[LOW, i] < state.moments[HIGH, i]) & (not redundant[i])
        rest = triangle[i, i] - dot(triangle[i], triangle[i], 0, i)
        root = sqrt(where((rest > _UNDERFLOW) & (rest < np.inf), rest, np.nan))
        triangle[i, i], pivot = where(varies, root, 0.0), where(varies, 1.0 / root, 0.0)
        for j in range(i + 1, len(triangle)):
            rest = triangle[i, j] - dot(triangle[i], triangle[j], 0, i)
            triangle[i, j] = triangle[j, i] = rest * pivot
        for k in range(i):
            triangle[i, k] = constant(0.0, triangle)


@routine
def _solve(state: State, columns: Ints, out: Solution, scratch: _Scratch) -> None:
    tolerance, triangle, work, p = (
        scratch.tolerance,
        scratch.triangle,
        scratch.work,
        len(columns) - 1,
    )
    _load_triangle(state, columns, scratch)
    rank = worst = constant(0.0, triangle)
    for j in range(p):
        left_out = tolerance[j] < 0.0
        regress(triangle, work[_PIVOT], j, work[_SLOPE])
        worst = _worse(worst, where(left_out, 0.0, _amplification(triangle, work, j)))
        work[_NOISE, j] *= tolerance[j]
        floor = rounding_noise(work[_SLOPE], work[_NOISE], j)
        # Here and below, NaN keeps a column, and so shows in the results.
        dropped = (magnitude(triangle[j, j]) <= floor) | (rank >= state.counts[NOBS]) | left_out
        work[_PIVOT, j] = where(dropped, 0.0, 1.0 / triangle[j, j])
        rank += where(dropped, 0.0, 1.0)
        if anywhere(dropped):
            drop_column(triangle, work[_ROW], j, dropped)
        _add_inverse_column(work, j, dropped, left_out, out.inverse)
    regress(triangle, work[_PIVOT], p, work[_SLOPE])
    work[_DOUBLE_NOISE, p] = work[_NOISE, p] * tolerance[p]
    _write_solution(triangle, work, columns[0] < 0, state.counts[NOBS] - rank, worst, out)
    out.summary[RANK] = rank


@routine
def _load_triangle(state: State, columns: Ints, scratch: _Scratch) -> None:
    """Build the R of the chosen columns, uncentred, each scaled by a power of two to about 1.

    The state's R lacks only the row of means, √W·(1, mean), which goes on top. For any columns but
    the intercept and the state's own in order, the other rows are then reflected into a triangle.
    """
    triangle, work, moments = scratch.triangle, scratch.work, state.moments
    root_weight, in_place, height = sqrt(state.counts[WEIGHT]), True, 0
    for k in range(len(columns)):
        j = columns[k]
        in_place, height = in_place and j == k - 1, max(height, j + 1)
        mean = peak = constant(1.0, triangle)
        if j >= 0:
            mean = moments[SHIFT, j] + moments[OFFSET, j]
            peak = maximum(0.0 - moments[LOW, j], moments[HIGH, j])
        work[_SCALE, k] = where(peak > 0.0, unit(peak * root_weight), 1.0)
        triangle[0, k] = root_weight * mean * work[_SCALE, k]
    if not in_place:
        fill_zeros(triangle[1:])
        fill_zeros(scratch.tile)
    for k in range(len(columns)):
        centred = constant(0.0, triangle)
        for i in range(columns[k] + 1):
            entry = state.triangle[i, columns[k]] * work[_SCALE, k]
            centred = muladd(entry, entry, centred)
            if in_place:
                triangle[i + 1, k] = entry
            else:
                scratch.tile[k, i] = entry
        norm = sqrt(muladd(triangle[0, k], triangle[0, k], centred))
        work[_CENTRED, k], work[_DOUBLE_NOISE, k] = centred, norm * DOUBLE_TOLERANCE
        work[_NOISE, k] = norm  # Until τ is applied.
    if not in_place:
        size = by_layout(triangle, (height + LANES - 1) // LANES, height)
        reflect_in(triangle, as_vectors(scratch.tile), size)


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
    work: Vectors, j: int, dropped: Vector, left_out: Vector, inverse: Vectors
) -> None:
    """Column j of R⁻¹ is (−slopes, 1) / Rⱼⱼ. Its squares add to the variances."""
    work[_SLOPE, j], work[_VARIANCE, j] = constant(-1.0, work), constant(0.0, work)
    for i in range(j + 1):
        entry = work[_SLOPE, i] * work[_PIVOT, j]
        work[_VARIANCE, i] = muladd(entry, entry, work[_VARIANCE, i])
    factor = where(left_out, 0.0, 0.0 - where(dropped, unit(work[_SCALE, j]), work[_PIVOT, j]))
    for i in range(len(inverse)):
        inverse[i, j] = (
            work[_SLOPE, i] * work[_SCALE, i] * factor if i <= j else constant(0.0, work)
        )


@routine
def _write_solution(
    triangle: Vectors, work: Vectors, intercept: bool, df: Vector, worst: Vector, out: Solution
) -> None:
    p = len(triangle) - 1
    unscale = unit(work[_SCALE, p])
    floor = rounding_noise(work[_SLOPE], work[_DOUBLE_NOISE], p)
    residual = magnitude(triangle[p, p])
    exact = (residual <= floor) | (df <= 0.0)
    explained, least_t = constant(0.0, work), constant(np.inf, work)
    for j in range(p):
        missing = where(work[_PIVOT, j] == 0.0, np.nan, 0.0)
        error = sqrt(work[_VARIANCE, j])
        out.estimate[j] = work[_SLOPE, j] * work[_SCALE, j] * unscale + missing
        out.unit_error[j] = error * work[_SCALE, j] + missing
        least_t = minimum(magnitude(work[_SLOPE, j]) / error, least_t)
        if j > 0 or not intercept:
            explained = muladd(triangle[j, p], triangle[j, p], explained)
        if len(out.effects):
            out.effects[j] = triangle[j, p] * unscale
    explained = sqrt(explained)
    flat = exact & (explained <= work[_DOUBLE_NOISE, p])
    of_response = _amplification(triangle, work, p)
    least_t = maximum(least_t * sqrt(df) / residual, 1.0)
    out.summary[RESIDUAL] = where(exact, 0.0, residual * unscale)
    out.summary[EXPLAINED] = where(flat, 0.0, explained * unscale)
    out.summary[AMPLIFICATION] = _worse(worst, of_response)
    out.summary[ERROR_BOUND] = sqrt(worst * of_response * df) / least_t
