"""Fitted values and residuals of scattered rows, each of which looks up its model, with no sorting."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import Result, RowPass, View
from fastols.groups.keys import Keys
from fastols.io.arrays import canonical, contiguous, integers_of, new_array
from fastols.kernels.compiler import Ints
from fastols.kernels.lookup import EACH_COLUMN, HEAD, Found, look_up
from fastols.kernels.simd.vectors import LANES, aligned
from fastols.kernels.tiles import new_tile
from fastols.rows.blocks import Block
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.passes import Blocks
from fastols.states.reread import Visit, changed_rows, reread


class RowView(View):
    """A view in which each row is a run of its own."""

    @property
    def starts(self) -> Ints:
        return np.arange(len(self.models) + 1)

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        return by_model[self.models]


class _DenseIndex:
    """The models of each value of one whole-number key, found by position rather than by hashing."""

    def __init__(self, keys: pa.Array, models: Ints) -> None:
        """``models`` has a row for each key. The table has one for no model at each end."""
        words = _words(keys)
        self.type, self.before = keys.type, words.min(keepdims=True) - 1
        self.models = np.full((int(np.ptp(words)) + 3, models.shape[1]), -1)
        self.models[words - self.before] = models

    @staticmethod
    def serves(keys: Keys) -> bool:
        """Whether there is one key, of integers or dates with few gaps."""
        if len(keys.columns) != 1 or keys.columns[0].null_count:
            return False
        words = integers_of(keys.columns[0])
        if words is None or words.dtype == np.uint64 or not len(words):
            return False
        return int(words.max()) - int(words.min()) < 8 * len(words)

    def find(self, keys: pa.Array) -> Ints | None:
        """The (rows, variants) models of some keys, unless they have nulls or another type."""
        if keys.type != self.type or keys.null_count:
            return None
        places = np.subtract(_words(keys), self.before, out=new_array(len(keys), np.int64))
        found = new_array((len(keys), self.models.shape[1]), np.int64)
        return self.models.take(places, axis=0, out=found, mode="clip")


def _words(keys: pa.Array) -> Ints:
    return np.asarray(integers_of(keys), np.int64)


def row_keys(table: pa.Table, by: Sequence[str]) -> Keys:
    """The key of each row of a table."""
    return Keys([canonical(contiguous(table.column(name))) for name in by], len(table))


class Lookup:
    """Gives the row pass's ``fitted`` and ``resid``, but NaN under a model that is not plain.

    That is one with aliased columns, or for rows that were ``refitted``, an exact one. What such a
    model makes of a row is for the row pass to say.
    """

    def __init__(self, row_pass: RowPass, keys: Keys, by: Sequence[str], refitted: bool) -> None:
        self.row_pass, self.refitted, fitted = row_pass, refitted, row_pass.fitted
        self.by, self.dense, index = by, None, row_pass.index
        if _DenseIndex.serves(keys):
            self.dense = _DenseIndex(keys.columns[0], index.models[index.groups.find(keys)])
        states, first = fitted.states, int(fitted.model.formula.intercept)
        self.columns = np.array(fitted.model.positions[first:], np.int64)
        width = HEAD + EACH_COLUMN * len(self.columns) - 1  # The response has no slope.
        self.records = aligned(fitted.size + 1, width + -width % LANES)
        own = self.records[:-1, :width]
        own[:, 0] = 0.0 if fitted.lift is None else fitted.lift
        own[:, HEAD + 2 :: EACH_COLUMN] = np.where(fitted.included, fitted.estimate, 0.0)[:, first:]
        if first:
            own[:, HEAD::EACH_COLUMN] = states.shift[:, self.columns]
            own[:, HEAD + 1 :: EACH_COLUMN] = states.offset[:, self.columns]
        own[(fitted.residual_norm == 0) & refitted] = self.records[row_pass.solved < 0] = np.nan

    @staticmethod
    def serves(fitted: Fitted) -> bool:
        """Whether a row's value is a sum over columns that are alike in every group."""
        return fitted.size > 0 and not fitted.learnt and not fitted.model.formula.effects

    def by_position(self, keys: Keys) -> Ints | None:
        """The (rows, variants) models of some keys, if that takes no hashing."""
        return None if self.dense is None else self.dense.find(keys.columns[0])

    def _of_fitted(self, block: Block) -> tuple[Block, Ints]:
        """As the index's, but the models are those of each row of a block with no groups."""
        keys, index = row_keys(block.table, self.by), self.row_pass.index
        if (models := self.by_position(keys)) is None:
            models = index.models.take(index.groups.find(keys), axis=0)
        if models.min(initial=0) < 0:
            raise changed_rows()
        return block, models

    def views(self, inputs: Inputs, models: Ints) -> Iterator[View]:
        """A view for each variant, given the (rows, variants) models of a block with no groups."""
        width, wanted = len(self.columns), (True, "resid" in self.row_pass.names, self.refitted)
        eight = aligned(self.records.shape[1] * LANES)
        scratch = new_tile(width), np.empty(width, np.int64), eight
        for _, variant, own, rows in self.row_pass.load(inputs, models):
            own, out = np.ascontiguousarray(own), Found(*(new_array(len(own) * k) for k in wanted))
            packed = rows.packed._replace(fixed_inputs=rows.packed.addresses.shape[1])
            look_up(packed, self.columns, own, self.records, out, *scratch)
            values = {"fitted": out.fitted, **({"resid": out.resid} if wanted[1] else {})}
            yield RowView(inputs, variant, own, values, out.digests)

    def undecided(self, view: View) -> Ints:
        """The rows that the row pass may yet give a value."""
        null = np.flatnonzero(np.isnan(view.values["fitted"]))
        return null[self.row_pass.solved[view.models[null]] >= 0]

    def reread(
        self, blocks: Blocks, title: str, work: Callable[[Block, Iterable[View]], Result]
    ) -> Iterator[Result]:
        """As the row pass's, for a fit that has all its models and took all the rows."""
        index, digests = self.row_pass.index, self.row_pass.digests

        def on_visit(visit: Visit) -> Result:
            views = list(self.views(self.row_pass.inputs(visit.block), visit.models))
            for view in views:
                visit.note(view.models, view.digests)
            if len(rows := np.unique(np.concatenate(list(map(self.undecided, views))))):
                block, models = index.restrict(Block.of(visit.block.table, self.by, rows))
                exact = self.row_pass.views(self.row_pass.inputs(block), models, refitted=True)
                for view, better in zip(views, exact, strict=True):
                    for name in self.row_pass.names:
                        view.values[name][block.positions] = better.values[name]
            return work(visit.block, views)

        ungrouped = replace(blocks, data=blocks.data.ungrouped())
        return reread(ungrouped, title, index, on_visit, digests, find=self._of_fitted)
