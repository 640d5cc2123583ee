"""Robust errors under absorbed effects: which rows and parameters they count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastols.estimators.absorbed.absorption import Absorption
from fastols.estimators.absorbed.rowpass import SweptRowPass
from fastols.estimators.rowpass import RowPass
from fastols.estimators.scores import ScorePass
from fastols.groups.hashing import mix_in
from fastols.io.arrays import canonical, flags_of
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.graph import find_crossings
from fastols.kernels.effects.sweep import usable_weights
from fastols.kernels.tiles import new_tile
from fastols.rows.blocks import Block
from fastols.states.reread import Visit, reread

# A block's codes for each effect, its hashes of each cluster, and its weights by sheet.
Labelled = tuple[list[Indices], list[Ints], dict[int, Floats]]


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
        row_pass = SweptRowPass(self.fitted, self.keys, (), power=power)
        row_pass.coder = self.absorption.coder
        if (self.absorption.counted.nobs < self.fitted.nobs).any():
            row_pass.counted = self.absorption.counted.levels
        return row_pass

    def by_row(self, power: int) -> Floats:
        p = self.fitted.estimate.shape[1]
        return super().by_row(power)[:, :p, :p]

    def _crossing(self, clusters: Sequence[str]) -> Flags:
        """(models, effects): whether an effect is nested in none of the clusters."""
        effects = self.absorption.effects
        crossing = np.zeros((self.fitted.size, len(effects.levels)), np.bool_)
        doubtful = [k for k, own in enumerate(effects.levels) if set(clusters).isdisjoint(own.names)]
        if not doubtful:
            return crossing
        shape = len(effects.table), len(clusters)
        homes = {k: np.zeros((*shape, effects.levels[k].keys.size), np.int64) for k in doubtful}
        crossed = np.zeros((len(doubtful), *shape, self.keys.size), np.bool_)
        for codes, hashes, by_sheet in self._labelled(clusters):
            for k, found in zip(doubtful, crossed, strict=True):
                for sheet, weights in by_sheet.items():
                    for own in zip(hashes, homes[k][sheet], found[sheet], strict=True):
                        find_crossings(codes[k], weights, effects.levels[k].groups, *own)
            if crossed.all():  # Most often after the first block.
                break
        crossing[:, doubtful] = crossed.all(axis=2)[:, effects.sheet, effects.group].T
        return crossing

    def _labelled(self, clusters: Sequence[str]) -> Iterator[Labelled]:
        row_pass = self.row_pass()

        def work(visit: Visit) -> Labelled:
            block, by_sheet = visit.block, {}
            codes = row_pass.codes(block, visit.models)
            for _, _, models, rows in RowPass.load(row_pass, row_pass.inputs(block), visit.models):
                sheet = row_pass.sheet(models)
                usable_weights(rows.packed, weights := np.empty(block.size), new_tile(0))
                if row_pass.counted is not None:
                    weights *= row_pass.counts(sheet, codes)
                by_sheet[sheet] = weights
            return codes, [_hashes(block, name) for name in clusters], by_sheet

        return reread(self.blocks, "Finding nested effects", row_pass.index, work, None)


def _hashes(block: Block, name: str) -> Ints:
    """A hash of each row's value in a column, in run order. Unlike a code, it holds across blocks."""
    values = canonical(block.in_run_order(block.column(name)))
    found = np.zeros(len(values) - values.null_count, np.int64)
    mix_in(found, values.drop_null())
    if not values.null_count:
        return found
    hashes = np.zeros(len(values), np.int64)
    hashes[flags_of(values.is_valid())] = found
    return hashes
