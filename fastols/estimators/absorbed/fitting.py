"""From the states of the columns as they are, to the states of the swept columns.

One pass sums the columns by level, which gives their effects. Another sweeps those out, and reduces
what is left. In the groups where little is left, both are done once more on the swept columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from fastols.estimators.absorbed.absorption import Absorption, Counted, norms_of
from fastols.estimators.absorbed.effects import Effects
from fastols.estimators.absorbed.equations import Equations
from fastols.estimators.absorbed.levels import find_levels, looking_up, reading_off
from fastols.estimators.absorbed.rank import Census, take_census, without_singletons
from fastols.estimators.family import Family
from fastols.estimators.spec import Spec
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Floats, Indices, Ints
from fastols.kernels.effects.sweep import (
    COUNT,
    FIRST_COLUMN,
    Coded,
    sum_levels,
    table_stride,
    take_means,
    usable_weights,
)
from fastols.kernels.threads import over_ranges
from fastols.kernels.tiles import new_tile
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.machine import check_memory
from fastols.rows.data import Blocks, Data
from fastols.rows.doubles import address_of
from fastols.rows.loader import Loaded
from fastols.states.merge import S
from fastols.states.reduce import Plan
from fastols.states.reread import ModelIndex, Visit, changed_rows, reread
from fastols.states.states import CrossProducts, Triangles
from fastols.thresholds import THRESHOLDS

Result = TypeVar("Result")
_ALL_USABLE = np.empty(0)
_FIRST_TOLERANCE = 1e-10  # Of a centred column's norm.
_CELLS_A_JOB = 2**19  # Swept at a time, which then stay in the cache.


def ready_for_effects(spec: Spec, data: Data) -> Data:
    """The data, held in memory if its formulas have several effects, or it can be read only once."""
    most = max(len(formula.effects) for formula in spec.formulas)
    if most and data.scan.table is None and (most > 1 or not data.source.rereadable):
        return data.holding(data.scan.whole(data.ordered))
    return data


class _Piece(NamedTuple):
    """A block's rows in some variants."""

    visit: Visit
    models: Ints  # (runs, variants)
    rows: Loaded
    codes: list[Indices]

    @property
    def starts(self) -> Ints:
        return self.visit.block.runs.starts


class Absorber:
    """Makes the passes that absorb a family's effects."""

    def __init__(self, family: Family, plan: Plan, blocks: Blocks, robust: bool) -> None:
        """If ``robust``, it also counts what is left without the singletons."""
        self.family, self.plan, self.blocks, self.robust = family, plan, blocks, robust
        self.plain, self.threads = family.states, blocks.executor.threads
        self.n_groups, self.n_variants = family.keys.size, plan.design.n_variants
        levels, self.codes = find_levels(family.models[0].formula.effects, blocks, family.keys)
        self.coder = reading_off(self.codes) if self.codes else looking_up(levels)
        self.groups = [own.groups for own in levels]

        width, n_levels, k = self.plain.shape.width, sum(map(len, self.groups)), len(levels)
        shape = self.n_variants, n_levels, table_stride(width)
        check_memory(shape[0] * n_levels, 2 * shape[2] + k, "levels")  # A quarter, as it has no copies.
        self.n_levels = np.zeros((self.plain.size, k), np.int64)
        self.effects = Effects(
            levels,
            new_array(shape),
            np.zeros((self.n_variants, k, n_levels * (k > 1)), np.int32),
            *family.numbering,
            shift=np.nan_to_num(self.plain.means[:, :width]),
            low=self.plain.low,
            high=self.plain.high,
            n_parts=np.zeros((self.plain.size, k, k), np.int64),
        )
        self.counted = Counted.empty(self.n_variants, n_levels * robust, self.plain.size, k)
        self.converged = np.ones(self.plain.size, np.bool_)
        self.swept: Triangles | None = None
        self._equations: tuple[Floats, Equations] | None = None

    def absorb(self) -> Family:
        """The family of the swept columns."""
        everyone, norms = np.arange(self.n_groups), norms_of(self.plain)
        self._find_effects(everyone, self.effects.table, _FIRST_TOLERANCE * norms)
        products, width = self._reduce(everyone, CrossProducts), norms.shape[1]
        tolerance = np.broadcast_to(DOUBLE_TOLERANCE, (products.size, width + 1))
        swept, solution = products.cholesky(tolerance, np.zeros(width, np.bool_), self.threads)
        # A pivot is what the effects and the earlier columns leave of a column.
        least = THRESHOLDS.least_left[len(self.groups) > 1]
        accurate = (np.abs(np.diagonal(swept.r, 0, 1, 2)) >= least * norms).all(axis=1)
        accurate &= solution.amplification <= THRESHOLDS.max_amplification
        doubtful = ~accurate & ~self.plain.is_invalid & (self.plain.nobs > 0) & self.converged
        if doubtful.any():
            self._improve(np.unique(self.effects.group[doubtful]), swept, norms)
        # An invalid row becomes null when it is swept; and what is left of a mean is rounding.
        digests = swept.digest.copy()
        swept.put(self.plain.is_invalid, self.plain.take(self.plain.is_invalid))
        swept.digest[:], swept.shift[:, :width], swept.offset[:, :width] = digests, 0.0, 0.0
        census = Census(self.n_levels, self.effects.n_parts)
        found = Absorption(self.effects, self.plain, census, self.converged, self.counted, self.coder)
        return replace(self.family, states=swept, solution=None, improver=None, absorption=found)

    def _improve(self, groups: Ints, swept: Triangles, norms: Floats) -> None:
        """Find the effects of some groups' swept columns, add them on, and reduce again by QR."""
        self.swept, table = swept, self.effects.table
        width = norms.shape[1]
        left = np.sqrt(swept.weight)[:, None] * (swept.high - swept.low)[:, :width]
        tolerances = np.maximum(DOUBLE_TOLERANCE * np.minimum(left, norms), 2.0**-53 * norms)
        self._find_effects(groups, steps := new_array(table.shape), tolerances)
        chosen = np.isin(np.concatenate(self.groups), groups)
        table[:, chosen, FIRST_COLUMN:] += steps[:, chosen, FIRST_COLUMN:]
        swept.put(self._models(groups), self._reduce(groups, Triangles))

    def _models(self, groups: Ints, variants: Ints | None = None) -> Ints:
        variants = np.arange(self.n_variants) if variants is None else variants
        return (groups[:, None] * self.n_variants + variants).ravel()

    def _reread(
        self,
        title: str,
        groups: Ints,
        variants: Ints,
        work: Callable[[_Piece], Result],
        sweeping: bool,
        digests: Floats | None = None,
    ) -> Iterator[Result]:
        """Do some work on the rows of some groups, a few variants at a time."""
        models = self._models(groups, variants)
        index = ModelIndex(self.family.keys, *np.divmod(models, self.n_variants), variants)

        def on_visit(visit: Visit) -> Result | None:
            block, own = visit.block, models[visit.models]
            if not block.size:
                return None
            rows = self.plan.load(block, visit.variants.tolist())
            codes = self.coder(block, self.effects.group[own[:, 0]])
            if sweeping:
                rows = self.effects.swept(rows, block.runs.starts, own, codes)
            return work(_Piece(visit, own, rows, codes))

        size = min(self.blocks.size, self.blocks.data.scan.n_rows or self.blocks.size)
        step = max(1, _CELLS_A_JOB // (size * self.plain.shape.width))
        jobs = [slice(first, first + step) for first in range(0, len(variants), step)]
        expected = None if digests is None else digests[models]
        results = reread(self.blocks, title, index, on_visit, expected, jobs)
        return (result for result in results if result is not None)

    def _reduce(self, groups: Ints, kind: type[S]) -> S:
        """The states of some groups' swept columns."""

        def work(piece: _Piece) -> tuple[S, Ints]:
            return kind.of_runs(piece.rows, piece.starts), piece.visit.models.ravel()

        totals = kind.of_no_rows(len(groups) * self.n_variants, self.plain.shape)
        started = np.zeros(totals.size, np.bool_)
        for found in self._reread("Sweeping", groups, np.arange(self.n_variants), work, True):
            totals.merge(*found, started)
        return totals

    def _find_effects(self, groups: Ints, table: Floats, tolerances: Floats) -> None:
        """Fill a table with the effects of some groups' columns, or of the ``swept`` ones."""
        flat = table.reshape(-1, table.shape[2])
        over_ranges(lambda some: flat[some].fill(0.0), len(flat), flat.shape[1], self.threads)
        if len(self.groups) == 1:
            self._sum(groups, np.arange(self.n_variants), table, _ALL_USABLE)
            over_ranges(lambda some: take_means(flat[some]), len(flat), flat.shape[1], self.threads)
        for variant, sums in enumerate(table):
            weights = _ALL_USABLE
            if len(self.groups) > 1:
                weights = self._solve(groups, variant, table, tolerances)
            if self.swept is None:
                self._count(variant, weights, sums[:, COUNT].astype(np.int64))

    def _solve(self, groups: Ints, variant: int, table: Floats, tolerances: Floats) -> Floats:
        """Fill one variant's sheet for several effects. Returns the rows' weights."""
        models, n_rows = slice(variant, None, self.n_variants), len(self.codes[0])
        complete = len(groups) == self.n_groups and self.plain.nobs[models].sum() == n_rows
        weights = _ALL_USABLE if complete and not self.plan.design.weights else np.zeros(n_rows)
        self._sum(groups, np.array([variant]), table, weights)
        if not self._equations or not np.array_equal(self._equations[0], weights):
            self._equations = weights, Equations(self.codes, self.groups, weights, self.threads)
        tolerances = np.where(self.plain.is_invalid[models, None], 0.0, tolerances[models])
        self.converged[models] &= ~self._equations[1].solve(table[variant], tolerances)
        return weights

    def _count(self, variant: int, weights: Floats, counts: Ints) -> None:
        """Take one variant's census; and for robust errors, another without the singletons."""
        models, graph = slice(variant, None, self.n_variants), (self.codes, self.groups)
        census, self.effects.parts[variant] = take_census(
            *graph, weights, counts > 0, self.n_groups, self.threads
        )
        self.n_levels[models], self.effects.n_parts[models] = census
        if self.robust:
            weights, left = without_singletons(*graph, weights, counts)
            nobs, self.counted.levels[variant] = self.plain.nobs[models], left > 0
            if left is not counts:
                census, _ = take_census(*graph, weights, left > 0, self.n_groups, self.threads)
                nobs = np.bincount(self.groups[0], left[self.effects.spans[0]], self.n_groups)
            self.counted.nobs[models] = nobs
            self.counted.census.n_levels[models], self.counted.census.n_parts[models] = census

    def _sum(self, groups: Ints, variants: Ints, table: Floats, weights: Floats) -> None:
        """Add the rows to a table of sums; and if ``weights`` has space, put theirs there.

        A thread sums a block into tables of its own, for the effects whose levels in the block span
        a short range. Rows are added to the others in place, one block after another.
        """
        effects, stride, everywhere = self.effects, table.shape[2], self.effects.addresses(table)

        def add(piece: _Piece, codes: Sequence[Indices], tables: Ints) -> Ints:
            shifts = effects.shift[piece.models] * (self.swept is None)
            coded = Coded(np.array(list(map(address_of, codes)), np.int64), tables, stride)
            digests = np.zeros(piece.models.shape, np.int64)
            sum_levels(piece.rows.packed, piece.starts, shifts, coded, digests, new_tile(stride))
            return digests

        def work(piece: _Piece) -> tuple[_Piece, dict[int, tuple[int, Floats]]]:
            block, narrow = piece.visit.block, {}
            for effect, codes in enumerate(piece.codes):
                low, high = int(codes.min()), int(codes.max())
                if low < 0:
                    raise changed_rows()
                if 2 * (high - low) < max(block.size, THRESHOLDS.fewest_block_rows):
                    narrow[effect] = low, new_array((piece.rows.n_variants, high + 1 - low, stride))
                    narrow[effect][1].fill(0.0)
            tables = np.empty((piece.rows.n_variants, len(narrow)), np.int64)
            for column, (low, sums) in zip(tables.T, narrow.values(), strict=True):
                column[:] = address_of(sums) + 8 * stride * (sums.shape[1] * np.arange(len(sums)) - low)
            digests = add(piece, [piece.codes[effect] for effect in narrow], tables)
            piece.visit.digests.append((piece.visit.models, digests))
            if len(weights):
                usable_weights(piece.rows.packed, own := new_array(block.size), new_tile(0))
                weights[block.first_row + block.table_rows()] = own
            return piece, narrow

        digests = (self.swept or self.plain).digest
        for piece, narrow in self._reread(
            "Summing levels", groups, variants, work, self.swept is not None, digests
        ):
            sheets = slice(piece.visit.variants[0], piece.visit.variants[-1] + 1)
            for effect, (low, sums) in narrow.items():
                first = effects.spans[effect].start + low
                table[sheets, first : first + sums.shape[1]] += sums
            if wide := [effect for effect in range(len(piece.codes)) if effect not in narrow]:
                tables = np.ascontiguousarray(everywhere[sheets][:, wide])
                add(piece, [piece.codes[effect] for effect in wide], tables)
