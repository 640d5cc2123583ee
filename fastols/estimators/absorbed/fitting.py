"""From the states of the columns as they are, to the states of the swept columns.

One pass sums the columns by level. That gives their effects, and the cross-products that those
explain, which are taken off the plain ones. Where that would cancel too many digits, the effects are
refined by a pass that sums the swept columns, and a last pass reduces those by QR.
"""

from dataclasses import replace

import numpy as np

from fastols.estimators.absorbed.absorption import Absorption, Counted, norms_of
from fastols.estimators.absorbed.effects import Effects
from fastols.estimators.absorbed.equations import Equations, solve_one
from fastols.estimators.absorbed.levels import find_levels, looking_up, reading_off
from fastols.estimators.absorbed.passes import ALL_USABLE, Passes
from fastols.estimators.absorbed.rank import Census, take_census, without_singletons
from fastols.estimators.family import Family
from fastols.estimators.spec import Spec
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.effects.sweep import COUNT, FIRST_COLUMN, table_stride
from fastols.kernels.threads import map_all
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.machine import check_memory
from fastols.rows.data import Data
from fastols.rows.passes import Blocks
from fastols.states.reduce import Plan
from fastols.states.states import CrossProducts, Triangles
from fastols.thresholds import THRESHOLDS

_FIRST_TOLERANCE = 1e-10  # Of a centred column's norm.


def ready_for_effects(spec: Spec, data: Data) -> Data:
    """The data, held in memory if its formulas have several effects, or it can be read only once."""
    most = max(len(formula.effects) for formula in spec.formulas)
    if most and data.scan.table is None and (most > 1 or not data.source.rereadable):
        return data.holding(data.scan.whole(data.ordered))
    return data


def _rests_on_light_rows(swept: Triangles) -> Flags:
    """Where a swept column lies in rows whose weight is lost in the rounding of the others'.

    The equations of several effects add up weights, and so do not see those rows.
    """
    norms = norms_of(swept)
    ranges = (swept.high - swept.low)[:, : norms.shape[1]]
    return np.logical_or.reduce(norms < 2.0**-21 * np.sqrt(swept.weight)[:, None] * ranges, axis=1)


class Absorber:
    """Absorbs a family's effects."""

    def __init__(self, family: Family, plan: Plan, blocks: Blocks, robust: bool) -> None:
        """If ``robust``, it also counts what is left without the singletons."""
        self.family, self.robust, self.threads = family, robust, blocks.executor.threads
        self.plain = plain = family.states
        levels, self.codes = find_levels(family.models[0].formula.effects, blocks, family.keys)
        self.groups = [own.groups for own in levels]
        width, n_levels, k = plain.shape.width, sum(map(len, self.groups)), len(levels)
        n_sheets, stride = plan.design.n_variants, table_stride(width)
        check_memory(n_sheets * n_levels, 4 * stride, "levels")  # Half, as it has fewer copies.
        self.effects = Effects(
            levels,
            new_array((n_sheets, n_levels, stride)),
            np.zeros((n_sheets, k, n_levels * (k > 1)), np.int32),
            *family.numbering,
            shift=np.nan_to_num(plain.means[:, :width]),
            low=plain.low,
            high=plain.high,
            n_parts=np.zeros((plain.size, k, k), np.int64),
            digest=np.zeros(plain.size, np.int64),
        )
        coder = reading_off(self.codes) if self.codes else looking_up(levels)
        self.passes = Passes(family.keys, plan, blocks, plain, self.effects, coder)
        self.census = Census(np.zeros((plain.size, k), np.int64), self.effects.n_parts)
        self.counted = Counted.empty(n_sheets, n_levels * robust, plain.size, k)
        self.converged = np.ones(plain.size, np.bool_)
        self._equations: tuple[Floats, Equations] | None = None

    def absorb(self) -> Family:
        """The family of the swept columns."""
        norms = norms_of(self.plain)
        self.passes.clear(self.effects.table)
        explained = self._find_effects(None, self.effects.table, _FIRST_TOLERANCE * norms)
        swept, shares, accurate = self._less(explained, norms)
        doubtful = ~accurate & ~self.plain.is_invalid & (self.plain.nobs > 0) & self.converged
        refined = bool(doubtful.any())
        if refined:  # To the rounding of what is left, or else of the column.
            left = np.sqrt(np.fmin(np.abs(shares), 1.0))
            tolerances = norms * np.maximum(DOUBLE_TOLERANCE * left, 2.0**-53)
            self._refine(np.unique(self.effects.group[doubtful]), swept, tolerances)
        if len(self.groups) > 1:
            self.converged &= ~_rests_on_light_rows(swept)
        swept.shift[:, : norms.shape[1]] = swept.offset[:, : norms.shape[1]] = 0.0
        found = Absorption(self.passes, self.census, self.converged, self.counted, refined)
        return replace(self.family, states=swept, solution=None, improver=None, absorption=found)

    def _less(self, explained: Floats, norms: Floats) -> tuple[Triangles, Floats, Flags]:
        """The plain states less some cross-products of the shifted columns.

        Also returns the share of each sum of squares that is left, and which states are accurate.
        """
        plain, shift, width = self.plain, self.effects.shift, norms.shape[1]
        left = CrossProducts.of_arrays({name: own.copy() for name, own in plain.arrays().items()})
        gap = ((plain.shift[:, :width] - shift) + plain.offset[:, :width])[:, None]
        root = np.concatenate([plain.r, np.sqrt(plain.weight)[:, None, None] * gap], axis=1)
        np.subtract(np.einsum("mki,mkj->mij", root, root), explained, out=left.products)
        left.low[:, :width] -= shift
        left.high[:, :width] -= shift
        shares = np.where(norms > 0, np.diagonal(left.products, 0, 1, 2) / norms**2, 1.0)
        tolerance = np.broadcast_to(DOUBLE_TOLERANCE, (left.size, width + 1))
        swept, solution = left.cholesky(tolerance, np.zeros(width, np.bool_), self.threads)
        limit = THRESHOLDS.max_cancellation * shares.min(axis=1)
        return swept, shares, np.maximum(solution.amplification, 1.0) <= limit

    def _refine(self, groups: Ints, swept: Triangles, tolerances: Floats) -> None:
        """Find the effects of some groups' swept columns, add them on, and reduce what is left."""
        table, models = self.effects.table, self.passes.models(groups)
        self.passes.clear(steps := new_array(table.shape))
        self._find_effects(groups, steps, tolerances)
        chosen = np.isin(np.concatenate(self.groups), groups)
        table[:, chosen, FIRST_COLUMN:] += steps[:, chosen, FIRST_COLUMN:]
        valid = ~self.plain.is_invalid[models.ravel()]  # A sweep turns infinities into nulls.
        swept.put(models.ravel()[valid], self.passes.reduce(models).take(valid))

    def _find_effects(self, groups: Ints | None, table: Floats, tolerances: Floats) -> Floats:
        """Fill a table of zeros with the effects of all plain columns, or of some groups' swept ones.

        Returns (models, columns, columns): the cross-products that they explain.
        """
        passes, n_groups, width = self.passes, self.family.keys.size, tolerances.shape[1]
        models, tables = passes.models(groups), dict(enumerate(self.effects.by_effect(table)))
        explained, swept = np.empty((n_groups, len(table), width, width)), groups is not None

        def solve(variant: int) -> None:
            sums, own, weights = table[variant], slice(variant, None, len(table)), ALL_USABLE
            if len(tables) == 1:
                explained[:, variant] = solve_one(sums, self.groups[0], n_groups, width)
            else:
                weights = self._space_for_weights(models[:, variant])
                passes.sum(models[:, [variant]], tables, swept, weights=weights)
                wanted = np.where(self.plain.is_invalid[own, None], 0.0, tolerances[own])
                explained[:, variant], failed = self._equations_for(weights).solve(sums, wanted)
                self.converged[own] &= ~failed
            if not swept:
                self._count(variant, weights, sums[:, COUNT].astype(np.int64))

        if len(tables) == 1:
            passes.sum(models, tables, swept)
        threads = self.threads if len(tables) == 1 < len(table) else 1  # Equations use their own.
        map_all(solve, range(len(table)), threads)
        return explained.reshape(-1, width, width)

    def _space_for_weights(self, models: Ints) -> Floats:
        """None is needed if these models use every row, with no weights."""
        n_rows = len(self.codes[0])
        plain = self.plain.nobs[models].sum() == n_rows and not self.passes.plan.design.weights
        return ALL_USABLE if plain else np.zeros(n_rows)

    def _equations_for(self, weights: Floats) -> Equations:
        """Variants with the same usable rows share theirs."""
        if not self._equations or not np.array_equal(self._equations[0], weights):
            self._equations = weights, Equations(self.codes, self.groups, weights, self.threads)
        return self._equations[1]

    def _count(self, variant: int, weights: Floats, counts: Ints) -> None:
        """Take one variant's census; and for robust errors, another without the singletons."""
        models, graph = slice(variant, None, len(self.effects.table)), (self.codes, self.groups)
        sizes = self.family.keys.size, self.threads
        census, self.effects.parts[variant] = take_census(*graph, weights, counts > 0, *sizes)
        self.census.put(models, census)
        if self.robust:
            weights, left = without_singletons(*graph, weights, counts)
            self.counted.nobs[models] = self.plain.nobs[models]
            self.counted.levels[variant] = left > 0
            if left is not counts:
                census, _ = take_census(*graph, weights, left > 0, *sizes)
                rows = left[self.effects.spans[0]]
                self.counted.nobs[models] = np.bincount(self.groups[0], rows, sizes[0])
            self.counted.census.put(models, census)
