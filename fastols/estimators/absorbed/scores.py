"""Robust errors under absorbed effects: which rows and parameters they count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastols.estimators.absorbed.absorption import Absorption
from fastols.estimators.absorbed.equations import level_products
from fastols.estimators.absorbed.passes import Piece
from fastols.estimators.absorbed.rowpass import SweptRowPass
from fastols.estimators.scores import ScorePass
from fastols.groups.hashing import mix_in
from fastols.io.arrays import canonical, flags_of, new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.effects.graph import find_crossings
from fastols.kernels.effects.sweep import table_stride


@dataclass(eq=False)
class SweptScorePass(ScorePass):
    """The swept rows' scores, without the singletons: those have no residual, and tell nothing."""

    absorption: Absorption

    def sample(self, clusters: Sequence[str] = ()) -> tuple[Floats, Floats]:
        """K is the slopes and the rank of the effects not nested in a cluster, or 1 if all are."""
        counted = self.absorption.counted
        rank = counted.census.rank(self._crossing(clusters) if clusters else None)
        df = counted.nobs - self.fitted.rank - np.maximum(rank, 1)
        return counted.nobs, np.where(df > 0, df, np.nan)

    def row_pass(self, power: int | None = None) -> SweptRowPass:
        """A pass over the swept rows, in which singletons have no weight."""
        row_pass = SweptRowPass(self.fitted, self.keys, (), power=power)
        row_pass.coder, row_pass.counted = self.absorption.passes.coder, self._counted_levels
        return row_pass

    def by_row(self, power: int) -> Floats:
        """The meat of the slopes, without the column that carries a level's leverage."""
        p = self.fitted.estimate.shape[1]
        return super().by_row(power)[:, :p, :p]

    def by_cluster(self, ways: Sequence[Sequence[str]]) -> list[tuple[Floats, Floats]]:
        """Clusters that are an effect's levels are numbered already, and so quicker to sum.

        Those sums are whitened only after they are squared, which takes well-conditioned columns.
        """
        effects = [None if self.absorption.refined else self._effect_of(way) for way in ways]
        others = [way for way, effect in zip(ways, effects, strict=True) if effect is None]
        found = iter(super().by_cluster(others) if others else ())
        return [next(found) if effect is None else self._by_level(effect) for effect in effects]

    @property
    def _counted_levels(self) -> Flags | None:
        counted = self.absorption.counted
        return counted.levels if (counted.nobs < self.fitted.nobs).any() else None

    def _effect_of(self, columns: Sequence[str]) -> int | None:
        effects = list(map(set, self.fitted.model.formula.effects))
        return effects.index(set(columns)) if set(columns) in effects else None

    def _by_level(self, effect: int) -> tuple[Floats, Floats]:
        """The meat of an effect's levels, and their number."""
        fitted, passes = self.fitted, self.absorption.passes
        effects = passes.effects
        (*columns, response), groups = fitted.model.positions, effects.levels[effect].groups
        loadings, width = np.zeros_like(effects.shift), effects.shift.shape[1]
        loadings[:, columns], loadings[:, response] = -np.nan_to_num(fitted.estimate), 1.0
        passes.clear(table := new_array((len(effects.table), len(groups), table_stride(width))))
        passes.sum(passes.models(), {effect: table}, True, loadings / fitted.sigma[:, None])
        by_sheet = [level_products(sums, sums, groups, self.keys.size, width) for sums in table]
        products = np.stack(by_sheet, axis=1).reshape(-1, width, width)[:, columns][:, :, columns]
        half = np.einsum("mij,mjk->mik", products, whitening := fitted.whitening)
        n_levels = self.absorption.counted.census.n_levels[:, effect]
        return np.einsum("mij,mik->mjk", whitening, half), n_levels.astype(float)

    def _crossing(self, clusters: Sequence[str]) -> Flags:
        """(models, effects): whether an effect is nested in none of the clusters."""
        passes, counted = self.absorption.passes, self._counted_levels
        effects, levels = passes.effects, passes.effects.levels
        crossing = np.zeros((self.fitted.size, len(levels)), np.bool_)
        doubtful = [k for k, own in enumerate(levels) if set(clusters).isdisjoint(own.names)]

        def work(piece: Piece) -> tuple[Piece, Floats, list[Ints]]:
            weights = piece.weights()
            if counted is not None:
                weights *= effects.all_levels(counted[piece.sheets.start], piece.codes)
            return piece, weights, [self._hashes(piece, name) for name in clusters]

        for models in passes.models().T if doubtful else ():
            homes = [np.zeros((len(clusters), levels[k].keys.size), np.int64) for k in doubtful]
            crossed = np.zeros((len(doubtful), len(clusters), self.keys.size), np.bool_)
            for piece, weights, hashes in passes.map("Nesting", models[:, None], work, False):
                for k, *by_cluster in zip(doubtful, homes, crossed, strict=True):
                    for own in zip(hashes, *by_cluster, strict=True):
                        find_crossings(piece.codes[k], weights, levels[k].groups, *own)
                if crossed.all():  # With one group, most often after the first block.
                    break
            crossing[models[:, None], doubtful] = crossed.all(axis=1).T
        return crossing

    def _hashes(self, piece: Piece, name: str) -> Ints:
        """A number for each row's value in a column, in run order, that holds across blocks."""
        if (effect := self._effect_of([name])) is not None:
            return np.left_shift(piece.codes[effect], 1, dtype=np.int64)
        block = piece.visit.block
        values = canonical(block.in_run_order(block.column(name)))
        hashes = np.zeros(block.size, int)
        mix_in(found := hashes[values.null_count :].copy(), values.drop_null())
        hashes[flags_of(values.is_valid())] = found
        return hashes
