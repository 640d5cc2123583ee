"""Ten correct digits with nothing to switch on: Cholesky where safe, else QR, then refinement."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted, column_tolerance, solve_columns
from fastols.formula.design import Model
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array, plain
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.refine import add_pairs, sum_gradients
from fastols.kernels.simd.vectors import LANES, aligned
from fastols.kernels.solver import AMPLIFICATION, ERROR_BOUND, RESIDUAL, Solution
from fastols.kernels.state import DIGEST, DROPPED, HIGH, INVALID, LOW, NOBS, OFFSET, SHIFT, State
from fastols.kernels.tiles import Rows, new_tile
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.rows.blocks import Block
from fastols.rows.data import Reading
from fastols.states.merge import Totals
from fastols.states.reduce import Plan, block_size, changed_rows, in_jobs, rows_worth_a_state

Outcome = TypeVar("Outcome")

# Cross-products lose as many bits as the logarithm of the amplification; 37 are to remain.
MAX_AMPLIFICATION = 2.0**16
MAX_ERROR_BOUND = 2.0**17
_FEW_CELLS = 2**22


def try_cholesky(model: Model, state: State, threads: int) -> tuple[Flags, Solution | None]:
    """Factor cross-products in place, and say in which states that cannot be trusted.

    The test regresses the last column on all the others. If that is the model, its solution comes too.
    """
    width = state.triangle.shape[1]
    everything = list(range(-1, width))
    redundant = np.array(model.design.redundant)
    is_model = model.positions == everything and not redundant.any()
    if is_model:
        noise = column_tolerance(model, state.size)
    else:
        row = np.where([False, *redundant], -1.0, DOUBLE_TOLERANCE)
        noise = np.broadcast_to(row, (state.size, width + 1))
    solution = solve_columns(
        state, everything, noise, threads, redundant=redundant, allocate=new_array
    )
    # NaN, from a failure, is unsafe too.
    unsafe = ~(solution.summary[:, AMPLIFICATION] <= MAX_AMPLIFICATION)
    if len(doubted := unsafe.nonzero()[0]):
        unsafe[doubted] = (state.counts[doubted, INVALID] == 0) & (state.counts[doubted, NOBS] > 0)
    return unsafe, solution if is_model else None


def rough(solution: Solution) -> Flags:
    """The models whose estimates may have fewer than ten digits."""
    return solution.summary[:, ERROR_BOUND] > MAX_ERROR_BOUND


def set_aside(reading: Reading, keys: Keys, plan: Plan, state: State, chosen: Flags) -> Reading:
    """Where the chosen states have few rows, read them into memory once for QR and refinement."""
    groups = chosen.reshape(keys.size, -1).any(axis=1)
    n_rows = state.counts[:: plan.design.n_variants, [NOBS, DROPPED]].sum(axis=1)
    if n_rows[groups].sum() > min(n_rows.sum() / 16, _FEW_CELLS / len(reading.kinds)):
        return reading
    index = GroupIndex(keys.take(np.flatnonzero(groups)))

    def work(block: Block, _: None) -> pa.Table:
        rows = block.only(index.find(block.runs.keys) >= 0).positions
        few, names = replace(block, rows=rows), block.table.column_names
        return pa.Table.from_arrays([plain(few.column(name)) for name in names], names)

    tables = reading.map("Finding rows", work, block_size(reading, plan.design))
    return reading.of_table(pa.concat_tables(tables))


def redo_by_reflections(
    reading: Reading, keys: Keys, plan: Plan, state: State, chosen: Flags
) -> None:
    """Read the rows of the chosen states again, and replace their triangles by Householder's."""

    def work(rows: Rows, starts: Ints, slots: Ints) -> State:
        wanted = slots >= 0
        piece = state.like(int(wanted.sum()))
        accumulate(rows, starts, _numbered(wanted), piece, factored=True)
        return piece

    totals = Totals(state.like(int(chosen.sum())), factored=True)
    revisit = _Revisit(reading, keys, plan, chosen.reshape(keys.size, -1))
    for slots, piece in revisit.map("Solving by QR", work):
        totals.add(piece, slots)
    if (totals.finish().counts[:, DIGEST] != state.counts[chosen, DIGEST]).any():
        raise changed_rows()
    state.put(chosen, totals.state)


def refine(reading: Reading, keys: Keys, plan: Plan, fitted: Fitted, chosen: Flags) -> None:
    """Improve the chosen models in place by one step: b += R⁻¹R⁻ᵀXᵀr, with Xᵀr in double-double."""
    some = fitted.take(np.flatnonzero(chosen))
    columns, moments = np.array(some.model.positions), some.state.moments
    centred = (columns[:-1] >= 0) & some.model.formula.intercept
    shift, offset = (
        np.ascontiguousarray(moments[:, part, columns[:-1]] * centred) for part in (SHIFT, OFFSET)
    )
    peak = np.maximum(-moments[:, LOW, columns[-1]], moments[:, HIGH, columns[-1]])
    scale, estimate = np.ldexp(1.0, -np.frexp(peak)[1]), np.nan_to_num(some.solution.estimate)

    def work(rows: Rows, starts: Ints, slots: Ints) -> Floats:
        piece = np.empty((int((slots >= 0).sum()), 2, len(columns)))
        scratch = new_tile(len(columns)), aligned(2, len(columns) * LANES)
        sum_gradients(rows, starts, slots, columns, estimate, shift, scale, piece, *scratch)
        return piece

    high, low = np.zeros((2, some.size, len(columns)))
    revisit = _Revisit(reading, keys, plan, chosen.reshape(keys.size, -1))
    for slots, piece in revisit.map("Refining", work):
        high[slots], low[slots] = add_pairs(high[slots], low[slots], piece[:, 0], piece[:, 1])
    sums = high + low
    # In the centred basis nothing cancels.
    effects = np.einsum("mij,mi->mj", some.whitening, sums[:, :-1] - offset * sums[:, :1])
    step = np.einsum("mij,mj->mi", some.root_covariance, effects) / scale[:, None]
    finite = np.isfinite(step).all(axis=1, keepdims=True)
    fitted.solution.estimate[chosen] += np.where(finite, step, 0.0)
    # What the step explains leaves the RSS. If that is most of it, the difference is noise.
    explained, residual = (effects**2).sum(axis=1), some.solution.summary[:, RESIDUAL]
    better = (residual > 0) & (explained < sums[:, -1] / 2)
    fitted.solution.summary[chosen, RESIDUAL] = np.where(
        better, np.sqrt(sums[:, -1] - explained) / scale, residual
    )


def _numbered(wanted: Flags) -> Ints:
    return np.where(wanted, wanted.cumsum().reshape(wanted.shape) - 1, -1)


class _Revisit:
    """A further pass over the rows of some models, which are numbered by their slots."""

    def __init__(self, reading: Reading, keys: Keys, plan: Plan, wanted: Flags) -> None:
        """``wanted`` is (groups, copies × variants): a model is in its column's variant."""
        self.reading, self.plan = reading, plan
        groups = np.flatnonzero(wanted.any(axis=1))
        self.index, wanted = GroupIndex(keys.take(groups)), wanted[groups]
        self.slots = _numbered(wanted)
        self.jobs = in_jobs(np.flatnonzero(wanted.any(axis=0)))

    def map(
        self, title: str, work: Callable[[Rows, Ints, Ints], Outcome]
    ) -> Iterator[tuple[Ints, Outcome]]:
        """Call ``work(rows, starts, slots)`` on each block. Gives the slots, in order, with its result."""
        design = self.plan.design

        def on_block(block: Block, columns: Ints) -> tuple[Ints, Outcome]:
            found = self.index.find(block.runs.keys)
            block, found = block.only(found >= 0), found[found >= 0]
            rows, _alive = self.plan.load(block, (columns % design.n_variants).tolist())
            slots = np.ascontiguousarray(self.slots[np.ix_(found, columns)])
            return slots[slots >= 0], work(rows, block.runs.starts, slots)

        return self.reading.map(
            title, on_block, block_size(self.reading, design), self.jobs, rows_worth_a_state(design)
        )
