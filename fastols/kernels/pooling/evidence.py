"""Between states and evidence: what a model's rows say of its pooled coefficients, and the reverse."""

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.pooling.reml import batch
from fastols.kernels.simd.layouts import fill_zeros, gather, new_buffers
from fastols.kernels.simd.vectors import LANES, Vectors, as_vectors, splat, where
from fastols.kernels.solver import Solution
from fastols.kernels.state import (
    NOBS,
    OFFSET,
    SHIFT,
    WEIGHT,
    State,
    add_row,
    gather_state,
    scatter_state,
    view_state,
)


@kernel
def trailing_blocks(detail: Solution, out: Floats) -> None:
    """The last q rows of [R | Qᵀy], by inverting the end of R⁻¹. Those of aliased columns are zero."""
    q = out.shape[1]
    first = detail.estimate.shape[1] - q
    for m in range(len(out)):
        for i in range(q):
            kept = detail.estimate[m, first + i] == detail.estimate[m, first + i]
            out[m, i, q] = detail.effects[m, first + i] if kept else 0.0
            for j in range(q):
                rest = 1.0 if i == j else 0.0
                for k in range(i, j):
                    rest -= out[m, i, k] * detail.inverse[m, first + k, first + j]
                out[m, i, j] = rest / detail.inverse[m, first + j, first + j] if kept else 0.0


def add_evidence(states: State, evidence: Floats, columns: Ints, out: State) -> None:
    """Write states with further rows, whose values are in ``columns`` (-1 is the intercept) or else 0."""
    buffers = new_buffers(True, evidence.shape[1:], states.triangle.shape[2:])
    add_rows(states, evidence, columns, out, states.buffers(True), *buffers)


@kernel
def add_rows(
    states: State,
    evidence: Floats,
    columns: Ints,
    out: State,
    state_buffers: State,
    rows_buffer: Floats,
    row_buffer: Floats,
) -> None:
    """The kernel of ``add_evidence``."""
    own, rows = view_state(state_buffers, splat(0.0)), as_vectors(rows_buffer)
    for first in range(0, len(evidence), LANES):
        models = batch(first, len(evidence))
        gather_state(states, models, own)
        gather(evidence, models, rows)
        for i in range(len(rows)):
            _add_row(own, rows[i], columns, as_vectors(row_buffer))
        scatter_state(own, out, models)


@routine
def _add_row(state: State, values: Vectors, columns: Ints, row: Vectors) -> None:
    """Merge a row whose intercept a need not be 1: it is as the row over a, with weight a²."""
    fill_zeros(row)
    intercept, counted = splat(0.0), splat(0.0)
    for k in range(len(columns)):
        counted = where(values[k] != 0.0, 1.0, counted)
        if columns[k] < 0:
            intercept = values[k]
        else:
            row[columns[k]] = values[k]
    before = state.counts[WEIGHT]
    after = before + intercept * intercept
    for j in range(len(row)):
        row[j] -= intercept * (state.moments[SHIFT, j] + state.moments[OFFSET, j])
        state.moments[OFFSET, j] += where(after > 0.0, intercept / after, 0.0) * row[j]
    add_row(state.triangle, row, where(after > 0.0, before / after, 1.0), True)
    state.counts[WEIGHT] = after
    state.counts[NOBS] += counted
