"""Fitted values of rows in input order. With no sorting, this is the quick way for scattered rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.groups.keys import Keys
from fastols.io.arrays import integers_of, new_array
from fastols.kernels.compiler import Ints
from fastols.kernels.lookup import EACH_COLUMN, HEAD, look_up
from fastols.kernels.simd.vectors import LANES, aligned
from fastols.kernels.tiles import new_tile
from fastols.rows.kernel_inputs import Inputs


class RowView(View):
    """A view in which each row is a run of its own."""

    @property
    def starts(self) -> Ints:
        return np.arange(len(self.models) + 1)

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        return by_model[self.models]


class DenseIndex:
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


class Lookup:
    """Gives the row pass's ``fitted``, but NaN under a model with aliased columns.

    Whether such a model determines a row is for the row pass to say.
    """

    def __init__(self, row_pass: RowPass) -> None:
        self.row_pass, fitted = row_pass, row_pass.fitted
        states, first = fitted.states, int(fitted.model.formula.intercept)
        self.columns = np.array(fitted.model.positions[first:-1], np.int64)
        width = HEAD + EACH_COLUMN * len(self.columns)
        self.records = aligned(fitted.size + 1, width + -width % LANES)
        own = self.records[:-1, :width]
        own[:, 0] = 0.0 if fitted.lift is None else fitted.lift
        own[:, HEAD + 2 :: EACH_COLUMN] = np.where(fitted.included, fitted.estimate, 0.0)[:, first:]
        if first:
            own[:, 1] = states.means[:, fitted.model.positions[-1]]
            own[:, HEAD::EACH_COLUMN] = states.shift[:, self.columns]
            own[:, HEAD + 1 :: EACH_COLUMN] = states.offset[:, self.columns]
        self.records[row_pass.solved < 0] = np.nan

    @staticmethod
    def serves(fitted: Fitted) -> bool:
        """Whether a row's value is a sum over columns that are alike in every group."""
        return fitted.size > 0 and not fitted.learnt and not fitted.model.formula.effects

    def views(self, inputs: Inputs, models: Ints) -> Iterator[View]:
        """A view for each variant, given the (rows, variants) models of a block with no groups."""
        width = len(self.columns)
        for _, variant, own, rows in self.row_pass.load(inputs, models):
            own, fitted = np.ascontiguousarray(own), new_array(len(own))
            scratch = (
                new_tile(width),
                np.empty(width, np.int64),
                aligned(self.records.shape[1] * LANES),
            )
            look_up(rows.packed, self.columns, own, self.records, fitted, *scratch)
            yield RowView(inputs, variant, own, {"fitted": fitted}, np.empty(0))
