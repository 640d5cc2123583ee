"""Solve the normal equations of several effects, DᵀWD·a = sums, for all groups at once.

The effect with the most levels is removed exactly. The others are found by conjugate gradients, in
which each group and column takes its own steps. They start with the levels' weights as their
preconditioner. Where that is slow the graph is thin, so that a sparse factor is cheap.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastols.groups.runs import order_by_code
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.factor import (
    FROZEN,
    Sparse,
    eliminate,
    find_shares,
    form_rows,
    substitute,
)
from fastols.kernels.effects.graph import find_starts
from fastols.kernels.effects.schur import Links, add_scaled, group_dots, multiply, solve_main
from fastols.kernels.effects.sweep import FIRST_COLUMN, WEIGHT, add_products, take_means
from fastols.kernels.simd.vectors import LANES, aligned
from fastols.kernels.threads import map_all, ordered_map


class Stage(NamedTuple):
    """A preconditioner, and how long it is given."""

    neighbours: int  # The most that a level may have and be eliminated.
    patience: int  # The steps in which it must gain three digits.


STAGES = (Stage(0, 4), Stage(128, 24), Stage(1024, 5_000))
_ROWS_A_PIECE = 2**17
_NO_VECTORS = np.empty((0, LANES))


class Factor(NamedTuple):
    """The arguments of ``substitute``."""

    matrix: Sparse
    order: Ints
    inverses: Floats


def level_products(
    a: Floats, b: Floats, groups: Indices, n_groups: int, width: int, per_weight: bool = False
) -> Floats:
    """(groups, columns, columns): the sums of outer products of two level tables' rows."""
    add_products(a, b, groups, per_weight, out := aligned(n_groups, width, a.shape[1]))
    return out[:, :, FIRST_COLUMN : FIRST_COLUMN + width]


def solve_one(sums: Floats, groups: Indices, n_groups: int, width: int) -> Floats:
    """Replace one effect's sums by their means. Returns the cross-products that those explain."""
    explained = level_products(sums, sums, groups, n_groups, width, per_weight=True)
    take_means(sums)
    return explained


def _new_sparse(capacities: Ints) -> Sparse:
    starts = np.concatenate([[0], capacities.cumsum()])
    sizes, total = np.full(len(capacities), FROZEN, np.int32), int(starts[-1])
    return Sparse(starts, sizes, new_array(total, np.int32), new_array(total))


class Equations:
    """The equations of some rows. Levels are numbered through all the effects in turn."""

    def __init__(
        self, codes: Sequence[Indices], groups: Sequence[Indices], weights: Floats, threads: int
    ) -> None:
        """For each effect, ``codes`` has the rows' levels, and ``groups`` the levels' groups."""
        sizes, self.threads = list(map(len, groups)), threads
        main = int(np.argmax(sizes))
        self.main = slice(sum(sizes[:main]), sum(sizes[: main + 1]))
        self.others = np.r_[: self.main.start, self.main.stop : sum(sizes)]
        self.groups = np.concatenate([*groups[:main], *groups[main + 1 :]])
        self.firsts = np.cumsum([0, *sizes[:main], *sizes[main + 1 :]]).tolist()
        self.mains, starts, order = codes[main], new_array(sizes[main] + 1, np.int64), slice(None)
        if not find_starts(self.mains, starts):
            rows, starts = order_by_code(self.mains, sizes[main])
            self.mains = np.arange(sizes[main], dtype=np.int32).repeat(np.diff(starts))
            order = rows.astype(np.int64)  # type: ignore[assignment]
        others = new_array((len(codes) - 1, len(self.mains)), np.int32)

        def number(k: int) -> None:
            np.add(codes[k + (k >= main)][order], self.firsts[k], out=others[k])

        map_all(number, range(len(others)), threads)
        weights = weights[order] if len(weights) else weights
        self.links = Links(starts, others, weights, groups[main])
        # A piece has sums of its own for all other levels, so it must have many more rows than those.
        step = max(_ROWS_A_PIECE, 32 * len(self.groups))
        cuts = np.searchsorted(starts, np.linspace(0, starts[-1], starts[-1] // step + 2)[:-1])
        self.pieces = list(pairwise([*cuts.tolist(), sizes[main]]))
        self.stage = 0
        self.factor = Factor(_new_sparse(np.arange(0)), np.arange(0), np.empty(len(self.groups)))

    def solve(self, sums: Floats, tolerances: Floats) -> tuple[Floats, Flags]:
        """Replace the columns of a level table of sums by the effects.

        Returns the cross-products that they explain in each group, and the groups that failed.
        ``tolerances`` (groups, columns) bound the weighted norm of each column's error. Where one
        is 0 or NaN, only the main effect is solved for. A level with no rows gets NaN.
        """
        weights = sums[self.others, WEIGHT]
        if self.stage == 0:
            self.factor.inverses[:] = 1 / np.where(weights > 0, weights, np.inf)
        padding = FIRST_COLUMN, sums.shape[1] - FIRST_COLUMN - tolerances.shape[1]
        scales = np.pad(np.where(tolerances > 0, tolerances, 0.0), ((0, 0), padding))
        failed, pulls = np.zeros(len(scales), np.bool_), np.empty((len(weights), sums.shape[1]))
        sizes, own = (len(tolerances), tolerances.shape[1]), sums[self.main]
        explained = level_products(own, own, self.links.groups, *sizes, per_weight=True)
        for first in range(0, sums.shape[1], LANES):
            lanes, kept = slice(first, first + LANES), max(0, FIRST_COLUMN - first)
            main = np.ascontiguousarray(sums[self.main, lanes])
            found = self._solve_others(main, sums[self.others, lanes], scales[:, lanes])
            x, pulls[:, lanes], slow = found
            self._solve_main(x, main, kept)
            sums[self.main, lanes] = main  # This costs nothing if it is a view.
            x[weights == 0] = np.nan
            sums[self.others, first + kept : lanes.stop] = x[:, kept:]
            failed |= slow
        rest = level_products(sums[self.others], pulls, self.groups, *sizes)
        return explained + (rest + rest.transpose(0, 2, 1)) / 2, failed

    def _solve_main(self, x: Floats, main: Floats, kept: int) -> None:
        def work(piece: tuple[int, int]) -> None:
            solve_main(self.links, *piece, x, main, kept)

        map_all(work, self.pieces, self.threads)

    def _solve_others(
        self, main: Floats, sums: Floats, scales: Floats
    ) -> tuple[Floats, Floats, Flags]:
        """Solve S·x = b for eight columns. Returns x, b + r, and the groups in which that failed.

        With r the residual, xᵀ(b + r) is bᵀS⁻¹b but for the square of x's error.
        """
        x, scale = aligned(*sums.shape), scales[self.groups]
        given = np.subtract(sums, self._product(x, scales > 0, main))
        residual = np.where(scale > 0, given / scale, 0.0)  # In these units no square overflows.
        while (slow := self._descend(x, residual, len(scales))).any():
            if self.stage + 1 == len(STAGES):
                break
            self.stage += 1
            self.factor = self._factor(STAGES[self.stage].neighbours)
        return np.multiply(x, scale, out=x), given + residual * scale, slow

    def _summed(self, work: Callable[[int, int, Floats], None], *shape: int) -> Floats:
        """The total of what ``work`` adds to zeros for each piece of the main levels."""

        def run(piece: tuple[int, int]) -> Floats:
            work(*piece, out := aligned(*shape))
            return out

        parts = ordered_map(run, self.pieces, self.threads, 3 * self.threads)
        total = next(parts)
        for part in parts:
            total += part
        return total

    def _product(self, x: Floats, wanted: Flags, main: Floats = _NO_VECTORS) -> Floats:
        """S·x, as ``multiply`` gives it, in the groups that have any ``wanted`` column."""
        active = np.logical_or.reduce(wanted, axis=1)
        return self._summed(
            lambda first, stop, out: multiply(self.links, first, stop, active, x, main, out),
            *x.shape,
        )

    def _descend(self, x: Floats, residual: Floats, n_groups: int) -> Flags:
        """Improve x until rᵀM⁻¹r is under 1, or falls too slowly. Returns the groups left over it."""

        def dots(a: Floats, b: Floats) -> Floats:
            group_dots(a, b, self.groups, out := np.zeros((n_groups, LANES)))
            return out

        def preconditioned() -> Floats:
            z = aligned(*x.shape)
            z[:] = residual
            substitute(*self.factor, z)
            return z

        direction = preconditioned()
        size = dots(residual, direction)
        while True:
            goal = np.maximum(size * 1e-6, 1.0)
            for _ in range(STAGES[self.stage].patience):
                if not (active := size > 1).any():
                    break
                product = self._product(direction, active)
                step = np.where(active, size / dots(direction, product), 0.0)
                add_scaled(x, direction, self.groups, step)
                add_scaled(residual, product, self.groups, -step)
                z = preconditioned()
                size, before = dots(residual, z), size
                add_scaled(z, direction, self.groups, np.where(active, size / before, 0.0))
                direction = z
            if (size > goal).any() or not (size > 1).any():
                return np.logical_or.reduce(~(size <= 1), axis=1)

    def _factor(self, neighbours: int) -> Factor:
        """Eliminate levels, those with the fewest neighbours first, in space that follows the rows."""
        n_levels, links = len(self.groups), self.links
        neighbours = min(neighbours, max(32, (2**24 + 4 * len(self.mains)) // n_levels))
        matrix = _new_sparse(np.minimum(np.bincount(self.groups)[self.groups], neighbours))
        pivots = self._form(matrix)
        # What rounding leaves of a zero pivot grows with all the weight that was eliminated before,
        # and with the rows that were summed for an entry, whose errors are often alike.
        by_main = (
            np.bincount(self.mains, links.weights) if len(links.weights) else np.diff(links.starts)
        )
        totals = np.bincount(links.groups[: len(by_main)], by_main, self.groups.max() + 1)
        sizes = np.diff(self.firsts)
        terms = np.maximum(len(self.mains) / np.maximum(sizes, 1), 4).repeat(sizes)
        floors = np.minimum(2.0**-50 * terms * totals[self.groups], 2.0**-20 * pivots)
        places = np.full(n_levels, -1)
        left, order, most = np.arange(n_levels), [np.arange(0)], 1
        while len(left := left[matrix.sizes[left] != FROZEN]):
            most = max(most, int(matrix.sizes[left].min()))
            step = max(1, 2**25 // most**2)  # So that Ctrl-C is heard.
            for first in range(0, len(left), step):
                eliminate(matrix, left[first : first + step], most, pivots, floors, places)
            order.append(~left[left < 0])
            most += (16 * len(order[-1]) < len(left)) * (1 + most // 8)
            left = left[left >= 0]
        return Factor(matrix, np.concatenate(order), 1 / np.where(pivots > floors, pivots, np.inf))

    def _form(self, matrix: Sparse) -> Floats:
        """Fill in the rows of S that fit their space. Returns its diagonal."""
        links, n_levels = self.links, len(self.groups)
        shares = _new_sparse(np.diff(links.starts) * len(links.others))

        def share(first: int, stop: int, diagonal: Floats) -> None:
            find_shares(links, first, stop, shares, diagonal, np.full(n_levels, -1))

        diagonal = self._summed(share, n_levels)
        sorts = ordered_map(
            lambda codes: order_by_code(codes, n_levels), links.others, self.threads
        )
        tasks = []
        for (order, starts), (low, high) in zip(sorts, pairwise(self.firsts), strict=True):
            cuts = np.linspace(low, high, 2 * len(self.pieces) + 1).astype(int).tolist()
            tasks += [(a, starts[a : b + 1], order) for a, b in pairwise(cuts)]

        def form(task: tuple[int, Ints, Indices]) -> None:
            form_rows(links, self.mains, shares, *task, matrix, np.full(n_levels, -1))

        map_all(form, tasks, self.threads)
        return diagonal
