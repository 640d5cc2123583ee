"""Passes over the rows of a fit with effects: sums by level, and the states of swept columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from fastols.estimators.absorbed.effects import Effects, coded, sheet_addresses
from fastols.estimators.absorbed.levels import Coder
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Floats, Indices, Ints
from fastols.kernels.effects.sweep import sum_levels, usable_weights
from fastols.kernels.threads import over_ranges
from fastols.kernels.tiles import new_tile
from fastols.rows.loader import Loaded
from fastols.rows.passes import Blocks
from fastols.states.reduce import Plan
from fastols.states.reread import ModelIndex, Visit, changed_rows, reread
from fastols.states.states import Triangles
from fastols.thresholds import THRESHOLDS

Result = TypeVar("Result")
ALL_USABLE = np.empty(0)  # In place of weights that are all 1.
_CELLS_A_JOB = 2**22  # Bounds the copies that a thread makes of a block's variants.


class Piece(NamedTuple):
    """A block's rows in some consecutive variants."""

    visit: Visit
    models: Ints  # (runs, variants)
    rows: Loaded
    codes: list[Indices]

    @property
    def starts(self) -> Ints:
        """Where each run starts, and then where the last ends."""
        return self.visit.block.runs.starts

    @property
    def sheets(self) -> slice:
        """Its variants."""
        return slice(self.visit.variants[0], self.visit.variants[-1] + 1)

    def weights(self) -> Floats:
        """Each row's weight in the first variant, or 0 where it is not usable."""
        usable_weights(self.rows.packed, weights := new_array(self.visit.block.size), new_tile(0))
        return weights


@dataclass(frozen=True, eq=False)
class Passes:
    """Reads a family's rows again, with their levels. Models are numbered by group, then variant."""

    keys: Keys
    plan: Plan
    blocks: Blocks
    plain: Triangles  # The states of the columns as they are.
    effects: Effects
    coder: Coder

    def models(self, groups: Ints | None = None) -> Ints:
        """(groups, variants): the models of some groups, or by default of all."""
        every = np.arange(self.plain.size).reshape(self.keys.size, self.plan.design.n_variants)
        return every if groups is None else every[groups]

    def map(
        self, title: str, models: Ints, work: Callable[[Piece], Result], checked: bool = True
    ) -> Iterator[Result]:
        """Do some work on the rows of some ``models``. If ``checked``, it gives the visit their digests."""
        if not models.size:
            return
        flat, variants, effects = models.ravel(), self.effects.sheet[models[0]], self.effects
        index = ModelIndex(self.keys, effects.group[flat], effects.sheet[flat], variants)

        def on_visit(visit: Visit) -> list[Result]:
            block, own = visit.block, flat[visit.models]
            if not block.size:
                return []
            codes = self.coder(block, effects.group[own[:, 0]])
            return [work(Piece(visit, own, self.plan.load(block, visit.variants.tolist()), codes))]

        n_rows = min(self.blocks.size, self.blocks.data.scan.n_rows or self.blocks.size)
        step = max(1, _CELLS_A_JOB // (n_rows * self.plain.shape.width))
        jobs = [slice(first, first + step) for first in range(0, len(variants), step)]
        digests = self.plain.digest[flat] if checked else None
        for results in reread(self.blocks, title, index, on_visit, digests, jobs):
            yield from results

    def reduce(self, models: Ints) -> Triangles:
        """The states of some models' swept columns, by QR."""

        def work(piece: Piece) -> tuple[Triangles, Ints]:
            rows = self.effects.swept(piece.rows, piece.starts, piece.models, piece.codes)
            states, targets = Triangles.of_runs(rows, piece.starts), piece.visit.models.ravel()
            piece.visit.note(targets, states.digest)
            return states, targets

        totals = Triangles.empty(models.size, self.plain.shape)
        started = np.zeros(totals.size, np.bool_)
        for found in self.map("Solving by QR", models, work):
            totals.merge(*found, started)
        return totals

    def clear(self, table: Floats) -> None:
        """Fill a large array with zeros, on all threads."""
        flat, threads = table.reshape(-1), self.blocks.executor.threads
        over_ranges(lambda some: flat[some].fill(0.0), len(flat), 0.5, threads)

    def sum(
        self,
        models: Ints,
        tables: Mapping[int, Floats],
        swept: bool,
        loadings: Floats | None = None,
        weights: Floats = ALL_USABLE,
    ) -> None:
        """Add some models' columns, ``swept`` or only shifted, to the level tables of some effects.

        ``loadings`` (models, columns) makes them scores, as in ``sum_levels``. If ``weights`` has
        space, it gets one variant's. Summing the plain columns also takes the keys' digests.
        """
        effects, stride = self.effects, self.effects.table.shape[2]
        factors = np.empty((self.plain.size, 0)) if loadings is None else loadings

        def add(piece: Piece, into: Mapping[int, Floats], firsts: Mapping[int, int]) -> Ints:
            """The tables may lack their ``firsts`` levels. Returns the digests."""
            known = effects.by_effect(effects.table[piece.sheets]) if swept else []
            sheets = np.arange(piece.rows.n_variants)
            sums = np.zeros((len(sheets), len(piece.codes)), np.int64)
            sums[:, list(into)] = sheet_addresses(list(into.values()), sheets)
            for k, first in firsts.items():
                sums[:, k] -= 8 * stride * first
            sum_levels(
                piece.rows.packed,
                piece.starts,
                effects.shift[piece.models],
                coded(piece.codes, sheet_addresses(known, sheets)),
                factors[piece.models],
                sums,
                digests := np.zeros((2, *piece.models.shape), np.int64),
                new_tile(stride + 1),
            )
            return digests

        def work(piece: Piece) -> Callable[[], None]:
            """Sum the effects whose levels here span a short range, into tables of the piece's own."""
            block, own, firsts = piece.visit.block, {}, {}
            for k in tables:
                low, high = int(piece.codes[k].min()), int(piece.codes[k].max())
                if low < 0:
                    raise changed_rows()
                if 2 * (high - low) < max(block.size, THRESHOLDS.fewest_block_rows):
                    firsts[k] = low
                    own[k] = new_array((piece.rows.n_variants, high + 1 - low, stride))
                    own[k].fill(0.0)
            of_rows, of_levels = add(piece, own, firsts)
            piece.visit.note(piece.visit.models, of_rows.astype(float))
            if len(weights):
                weights[block.first_row + block.table_rows()] = piece.weights()
            return partial(finish, piece, own, firsts, of_levels)

        def finish(
            piece: Piece, own: dict[int, Floats], firsts: dict[int, int], keys: Ints
        ) -> None:
            """Add those on, and add the rows to the other effects in place: one piece at a time."""
            effects.digest[piece.models] += keys
            for k, sums in own.items():
                tables[k][piece.sheets, firsts[k] : firsts[k] + sums.shape[1]] += sums
            if rest := {k: table[piece.sheets] for k, table in tables.items() if k not in own}:
                add(piece, rest, {})

        for finishing in self.map("Summing levels", models, work):
            finishing()
