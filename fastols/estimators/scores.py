"""The meat of robust covariances, from a pass over the rows.

It is a sum of outer products of scores, w·r·u / σ, where u is a row in the basis that makes the
columns orthonormal. In that basis the meat is near the identity, however collinear the columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass
from fastols.groups.keys import Keys
from fastols.groups.ranks import ranks_of, sortable
from fastols.groups.runs import code_rows, group_rows, stable_order
from fastols.io.arrays import buffer_of, canonical, from_numpy, new_array
from fastols.kernels.basis import SPARE_COLUMNS, RowModels
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.scores import Sums, add_sums, sum_scores, whiten_sums
from fastols.kernels.tally import PLACES
from fastols.kernels.threads import ordered_map
from fastols.kernels.tiles import new_tile
from fastols.rows.blocks import Block
from fastols.rows.loader import Loaded, Shape
from fastols.rows.passes import Blocks
from fastols.states.reread import Visit, reread
from fastols.states.states import CrossProducts
from fastols.thresholds import THRESHOLDS

Labelling = Callable[[Block], list[pa.Array]]  # Columns that label a block's rows.
Finishing = Callable[[Block, Ints], Flags | bool]  # Which runs have all the rows of their labels.
Products = tuple[CrossProducts, Ints]  # Of whitened sums, and the model of each state.
_SUMS_AT_ONCE = 2**15


class _Summed(NamedTuple):
    """Scores summed by model and label."""

    keys: Keys  # The model, and then the label.
    totals: Floats  # As in the kernels' ``Sums``.

    @property
    def models(self) -> Ints:
        return buffer_of(self.keys.columns[0], np.int64)


@dataclass(eq=False)
class ScorePass:
    """The rows of some fitted models, as sandwich covariances read them."""

    fitted: Fitted
    keys: Keys
    blocks: Blocks

    def sample(self, clusters: Sequence[str] = ()) -> tuple[Floats, Floats]:
        """n and n − K, as small-sample factors count them under some clusters."""
        return self.fitted.nobs, self.fitted.df_resid

    def row_pass(self, power: int | None = None) -> RowPass:
        """What loads the rows under their models."""
        return RowPass(self.fitted, self.keys, (), power=power)

    def by_row(self, power: int) -> Floats:
        """The meat of single rows, each over (1 − h) to a power."""
        row_pass = self.row_pass(power)
        upper = np.zeros_like(row_pass.row_models.inverse)
        for models, piece in row_pass.reread_each(
            self.blocks, "Robust errors", lambda view: (view.models, view.values["meat"])
        ):
            upper[models] += piece
        return _symmetric(upper)

    def by_cluster(self, ways: Sequence[Sequence[str]]) -> list[tuple[Floats, Floats]]:
        """For each list of columns, the meat of the clusters that they define, and their number."""
        rows = self.fitted.nobs.max(initial=0)
        if (
            len(ways[-1]) > 1
            and self.blocks.data.scan.table is not None
            and rows > self.blocks.size
        ):
            return [*(self._by_sums(ways[:-1]) if ways[:-1] else ()), self._by_cell(*ways[-1])]
        return self._by_sums(ways)

    def _by_cell(self, first: str, second: str) -> tuple[Floats, Floats]:
        """Cells of two columns may be nearly as many as the rows. Sorting those finishes each at once."""
        products, cells = self._no_products(), [partial(_columns, [second])]
        for _, whole, _ in self._sum(self.blocks.also_by(first), cells, lambda *_: True):
            products.merge(*whole)
        return _uncentred(products), products.nobs

    def _by_sums(self, ways: Sequence[Sequence[str]]) -> list[tuple[Floats, Floats]]:
        """Hold each cluster's sum until all its group's rows have passed."""
        products = [self._no_products() for _ in ways]
        held: list[list[_Summed]] = [[] for _ in ways]
        labellings = [partial(_columns, names) for names in ways]
        for way, whole, summed in self._sum(self.blocks, labellings, self._has_all_rows):
            products[way].merge(*whole)
            held[way].append(summed)
            n_bytes = [piece.totals.nbytes for piece in held[way]]
            if sum(n_bytes[1:]) > max(4 * n_bytes[0], 64 * THRESHOLDS.pending_bytes):
                held[way] = [_merged(held[way])]
        for totals, pieces in zip(products, held, strict=True):
            if any(piece.keys.size for piece in pieces):
                summed = _merged(pieces)
                order = stable_order(summed.models)
                ranges = np.array_split(order, -(-len(order) // _SUMS_AT_ONCE))
                work = partial(self._products, summed.totals, summed.models)
                for some in ordered_map(work, ranges, self.fitted.threads):
                    totals.merge(*some)
        return [(_uncentred(totals), totals.nobs) for totals in products]

    def by_period(self, order_by: str | None, lags: int) -> tuple[Floats, Floats]:
        """The meat of periods under Bartlett's weights, and their number. By default each row is one.

        Those weights arise from summing the scores over every window of lags + 1 periods.
        """
        labelling = _row_numbers if order_by is None else partial(_columns, [order_by])
        pieces = [summed for *_, summed in self._sum(self.blocks, [labelling], lambda *_: False)]
        products, n_periods = self._no_products(), np.zeros(self.fitted.size)
        if any(piece.keys.size for piece in pieces):
            summed, scan = _merged(pieces), self.blocks.data.scan
            times = summed.keys.columns[1]
            if order_by is not None:
                times = sortable(scan.schema.field(order_by), times, scan.categories.get(order_by))
            ranks = ranks_of(times)
            order = np.lexsort([ranks, summed.models])
            scores = self._whitened(summed.totals, summed.models, order)
            _add_window_sums(products, scores, summed.models[order], min(lags, len(order)))
            n_periods += np.bincount(summed.models, minlength=self.fitted.size)
        return _uncentred(products) / (lags + 1), n_periods

    def _has_all_rows(self, block: Block, models: Ints) -> Flags:
        states = self.fitted.states
        return np.diff(block.runs.starts) == states.nobs[models] + states.n_dropped[models]

    def _sum(
        self, blocks: Blocks, labellings: Sequence[Labelling], finishes: Finishing
    ) -> Iterator[tuple[int, Products, _Summed]]:
        """For each block and labelling: the products of the runs that it finishes, and the others' sums."""
        row_pass = self.row_pass()

        def work(visit: Visit) -> list[tuple[int, Products, _Summed]]:
            block, found = visit.block, []
            labels = [labelling(block) for labelling in labellings]
            codes = [_codes(block, columns) for columns in labels]
            for _, _, models, rows in row_pass.load(row_pass.inputs(block), visit.models):
                solved, whole = row_pass.solved[models], finishes(block, models)
                for way, columns in enumerate(labels):
                    sums = _sum_block(rows, block, solved, row_pass.row_models, *codes[way])
                    found.append((way, *self._parted(sums, block, columns, models, whole)))
                visit.note(models, sums.digests)
            return found

        digests = self.fitted.states.digest
        for pieces in reread(blocks, "Robust errors", row_pass.index, work, digests):
            yield from pieces

    def _parted(
        self, sums: Sums, block: Block, labels: list[pa.Array], models: Ints, whole: Flags | bool
    ) -> tuple[Products, _Summed]:
        sizes = np.diff(sums.starts)
        is_whole, of_slots = np.broadcast_to(whole, len(sizes)).repeat(sizes), models.repeat(sizes)
        rest = np.flatnonzero(~is_whole)
        rows = sums.first_rows[rest]
        rows = from_numpy(rows if block.runs.order is None else block.runs.order[rows])
        columns = [from_numpy(of_slots[rest]), *(canonical(one.take(rows)) for one in labels)]
        totals = sums.totals if len(rest) == len(sums.totals) else sums.totals[rest]
        products = self._products(sums.totals, of_slots, np.flatnonzero(is_whole))
        return products, _Summed(Keys(columns, len(rest)), totals)

    @cached_property
    def _whitening(self) -> Floats:
        return self.fitted.whitening

    def _whitened(self, totals: Floats, models: Ints, order: Ints) -> Floats:
        scores = new_array((totals.shape[1] - 1, len(order)))
        whiten_sums(totals, order, models, self._whitening, scores)
        return scores

    def _products(self, totals: Floats, models: Ints, order: Ints) -> Products:
        """The cross-products of some sums, among which each model's are together."""
        starts = _model_starts(models[order])
        scores = self._whitened(totals, models, order)
        return CrossProducts.of_columns(scores, None, starts), models[order[starts[:-1]]]

    def _no_products(self) -> CrossProducts:
        p = len(self.fitted.model.coefficients)
        return CrossProducts.of_no_rows(self.fitted.size, Shape(p, 0, p))


def _columns(names: Sequence[str], block: Block) -> list[pa.Array]:
    return list(map(block.column, names))


def _row_numbers(block: Block) -> list[pa.Array]:
    rows = np.arange(block.size) if block.rows is None else block.rows.astype(np.int64)
    return [from_numpy(block.first_row + rows)]


def _codes(block: Block, labels: list[pa.Array]) -> tuple[np.ndarray, int]:
    """Each row's label as a small integer, in run order; and a bound on those."""
    codes, n_codes = code_rows(labels) if block.size else (np.empty(0, np.int32), 0)
    return codes if block.runs.order is None else codes[block.runs.order], n_codes


def _sum_block(
    rows: Loaded, block: Block, solved: Ints, models: RowModels, codes: np.ndarray, n_codes: int
) -> Sums:
    n_slots = min(block.size, len(solved) * n_codes)
    sums = Sums(
        totals=new_array((n_slots, len(models.columns))),
        first_rows=new_array(n_slots, np.int32),
        starts=np.zeros(len(solved) + 1, np.int64),
        digests=np.empty(len(solved)),
        latest=np.full(n_codes, -1, np.int32),
        places=np.zeros(PLACES, np.int64),
    )
    tile = new_tile(len(models.columns) + SPARE_COLUMNS)
    sum_scores(rows.packed, block.runs.starts, solved, models, codes, sums, tile)
    return sums._replace(totals=sums.totals[: sums.starts[-1]])


def _merged(pieces: Sequence[_Summed]) -> _Summed:
    runs = group_rows(*Keys.concatenate([piece.keys for piece in pieces]))
    targets, totals = runs.of_rows(), new_array((runs.keys.size, pieces[0].totals.shape[1]))
    totals.fill(0.0)
    for piece in pieces:
        own, targets = np.split(targets, [piece.keys.size])
        add_sums(piece.totals, own, totals)
    return _Summed(runs.keys, totals)


def _model_starts(models: Ints) -> Ints:
    return np.flatnonzero(np.diff(models, prepend=-1, append=-1)) if len(models) else np.arange(1)


def _symmetric(upper: Floats) -> Floats:
    return np.where(np.tri(upper.shape[1], dtype=np.bool_), upper.transpose(0, 2, 1), upper)


def _uncentred(totals: CrossProducts) -> Floats:
    means = totals.means
    return _symmetric(
        totals.products + totals.weight[:, None, None] * means[:, :, None] * means[:, None, :]
    )


def _add_window_sums(totals: CrossProducts, scores: Floats, models: Ints, lags: int) -> None:
    """Add the sums over each window. A model's scores sum to zero, so one of all its rows adds nothing."""
    starts, rows = _model_starts(models), np.arange(len(models))
    first, end = starts[:-1].repeat(np.diff(starts)), starts[1:].repeat(np.diff(starts))
    # One model's NaN must not run on into the sums of the next.
    running = np.pad(np.nan_to_num(scores, posinf=0, neginf=0).cumsum(axis=1), ((0, 0), (1, 0)))
    ending_here = running[:, 1:] - running.take(np.maximum(rows - lags, first), axis=1)
    past_the_end = running.take(end, axis=1) - running[:, :-1]
    for sums, weights in (ending_here, None), (past_the_end, (end - rows <= lags).astype(float)):
        totals.merge(CrossProducts.of_columns(sums, weights, starts), models[starts[:-1]])
