"""Ten correct digits with nothing to switch on: Cholesky where safe, else QR, then refinement."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastols.formula.design import Model
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.io.columns import detached, table_of
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.refine import add_pairs, sum_gradients
from fastols.kernels.simd.vectors import LANES, aligned
from fastols.kernels.solver import Solution
from fastols.kernels.tiles import new_tile
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.rows.blocks import Block
from fastols.rows.loader import Loaded
from fastols.rows.passes import Blocks
from fastols.states.reduce import Plan, in_jobs
from fastols.states.reread import ModelIndex, Visit, reread
from fastols.states.states import CrossProducts, States, Triangles
from fastols.thresholds import THRESHOLDS

Result = TypeVar("Result")


class Factored(NamedTuple):
    """States that can be trusted, and what was found on the way."""

    states: Triangles
    solution: Solution | None  # The model's, if the test of the factor gave it.
    redone: Flags  # By QR.


def factor(
    products: CrossProducts,
    model: Model,
    tolerance: Floats,
    threads: int,
    by_qr: Callable[[Flags, Flags], Triangles],
    refinable: bool = True,
    min_obs: int = 1,
) -> Factored:
    """Factor cross-products in place, and replace the factors that lose too many digits.

    ``by_qr(chosen, doubtful)`` reduces the rows of the chosen states again; the doubtful ones are
    those and any that may need refining. If they are not ``refinable``, all of them are chosen.
    """
    # The test regresses the last column on all the others, which is most often the model.
    redundant = np.array(model.design.redundant)
    is_model = model.positions == list(range(-1, len(redundant))) and not redundant.any()
    if not is_model:
        tolerance = np.broadcast_to(DOUBLE_TOLERANCE, (products.size, len(redundant) + 1))
    states, solution = products.cholesky(tolerance, redundant, threads)
    chosen = ~(solution.amplification <= THRESHOLDS.max_amplification)  # NaN is a failure.
    if not refinable:
        chosen |= needs_refinement(solution)
    if len(places := chosen.nonzero()[0]):
        chosen[places] = ~states.is_invalid[places] & (states.nobs[places] >= min_obs)
    if len(places) and chosen.any():
        states.put(chosen, redone := by_qr(chosen, chosen | needs_refinement(solution)))
        if is_model:
            solution.put(chosen, redone.solve(model.positions, tolerance[chosen], threads))
    return Factored(states, solution if is_model else None, chosen)


def needs_refinement(solution: Solution) -> Flags:
    """The models whose estimates may have fewer than ten digits."""
    return solution.error_bound > THRESHOLDS.max_error_bound


@dataclass(eq=False)
class Improver:
    """Reads the rows behind some states again, for QR and for refinement."""

    blocks: Blocks
    keys: Keys
    plan: Plan
    states: States
    aside: tuple[Flags, Blocks] | None = None  # Some groups, and their rows in memory.

    def by_qr(self, chosen: Flags, doubtful: Flags) -> Triangles:
        """The chosen states, by Householder reflections."""
        self._set_aside(np.logical_or.reduce(doubtful.reshape(self.keys.size, -1), axis=1))
        shape = self.states.shape

        def work(rows: Loaded, visit: Visit, models: Ints) -> Triangles:
            piece, present = Triangles.empty(len(models), shape), visit.models >= 0
            slots = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
            piece.reduce(rows, visit.block.runs.starts, slots)
            visit.note(models, piece.digest)
            return piece

        totals = Triangles.empty(int(chosen.sum()), shape)
        started = np.zeros(totals.size, np.bool_)
        digests = self.states.digest[chosen]
        for models, piece in self._reread("Solving by QR", chosen, work, digests):
            totals.merge(piece, models, started)
        return totals

    def refine(
        self, model: Model, states: Triangles, detail: Solution, chosen: Flags
    ) -> tuple[Floats, Floats]:
        """Better estimates and residual norms: b + R⁻¹R⁻ᵀXᵀr, with Xᵀr in double-double.

        ``chosen`` has a flag for each variant of each group; ``states`` and ``detail`` are theirs.
        """
        columns, root = np.array(model.positions), detail.root_covariance
        centred = (columns[:-1] >= 0) & model.formula.intercept
        shift, offset = (part[:, columns[:-1]] * centred for part in (states.shift, states.offset))
        peak = np.maximum(-states.low[:, columns[-1]], states.high[:, columns[-1]])
        scale = np.ldexp(1.0, -np.frexp(peak)[1])
        given = columns, np.nan_to_num(detail.estimate), np.ascontiguousarray(shift), scale

        def work(rows: Loaded, visit: Visit, models: Ints) -> Floats:
            piece, starts = np.empty((len(models), 2, len(columns))), visit.block.runs.starts
            scratch = new_tile(len(columns)), aligned(2, len(columns) * LANES)
            sum_gradients(rows.packed, starts, visit.models, *given, piece, *scratch)
            return piece

        high, low = np.zeros((2, states.size, len(columns)))
        for some, piece in self._reread("Refining", chosen, work, None):
            high[some], low[some] = add_pairs(high[some], low[some], piece[:, 0], piece[:, 1])
        sums, whitening = high + low, root.copy()
        if model.formula.intercept:  # In the centred basis nothing cancels.
            whitening[:, 0, 1:] = 0.0
        effects = np.einsum("mij,mi->mj", whitening, sums[:, :-1] - offset * sums[:, :1])
        step = np.einsum("mij,mj->mi", root, effects) / scale[:, None]
        step[~np.isfinite(step).all(axis=1)] = 0.0
        # What the step explains leaves the RSS. If that is most of it, the difference is noise.
        explained, residual = (effects**2).sum(axis=1), detail.residual_norm
        better = (residual > 0) & (explained < sums[:, -1] / 2)
        residual = np.where(better, np.sqrt(sums[:, -1] - explained) / scale, residual)
        return detail.estimate + step, residual

    def _set_aside(self, groups: Flags) -> None:
        """Where some groups have few rows, read those into memory once for the passes to come."""
        data = self.blocks.data
        n_rows = (self.states.nobs + self.states.n_dropped)[:: self.plan.design.n_variants]
        most = min(n_rows.sum() * THRESHOLDS.aside_share, THRESHOLDS.aside_cells / len(data.kinds))
        if n_rows[groups].sum() > most:
            return
        index = GroupIndex(self.keys.take(np.flatnonzero(groups)))

        def work(block: Block, _: None) -> pa.Table:
            rows = block.only(index.find(block.runs.keys) >= 0).positions
            few = replace(block, rows=rows)
            return table_of(
                [detached(field, few.column(field.name)) for field in block.table.schema]
            )

        table = pa.concat_tables(self.blocks.map("Finding rows", work, sparing=True))
        self.aside = groups, replace(self.blocks, data=replace(data.holding(table), subset=None))

    def _reread(
        self,
        title: str,
        chosen: Flags,
        work: Callable[[Loaded, Visit, Ints], Result],
        digests: Floats | None,
    ) -> Iterator[tuple[Ints, Result]]:
        """Each block's models, numbered among the chosen, with what ``work`` makes of their rows."""
        group, variant = chosen.reshape(self.keys.size, -1).nonzero()
        index = ModelIndex(self.keys, group, variant, np.flatnonzero(np.bincount(variant)))
        blocks = self.aside[1] if self.aside and self.aside[0][group].all() else self.blocks

        def on_visit(visit: Visit) -> tuple[Ints, Result]:
            variants = visit.variants % self.plan.design.n_variants
            models = visit.models[visit.models >= 0]
            return models, work(self.plan.load(visit.block, variants.tolist()), visit, models)

        jobs = in_jobs(np.arange(len(index.variants)))
        return reread(blocks, title, index, on_visit, digests, jobs)
