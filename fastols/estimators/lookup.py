"""Fitted values of rows in input order. With no sorting, this is the quick way for scattered rows."""

from collections.abc import Iterator

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Ints
from fastols.kernels.lookup import EACH_COLUMN, HEAD, look_up
from fastols.kernels.tiles import new_tile
from fastols.rows.kernel_inputs import Inputs


class RowView(View):
    """A view in which each row is a run of its own."""

    @property
    def starts(self) -> Ints:
        return np.arange(len(self.models) + 1)

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        return by_model[self.models]


class Lookup:
    """Gives the row pass's ``fitted``, but NaN under a model with aliased columns.

    Whether such a model determines a row is for the row pass to say.
    """

    def __init__(self, row_pass: RowPass) -> None:
        self.row_pass, fitted = row_pass, row_pass.fitted
        states, first = fitted.states, int(fitted.model.formula.intercept)
        self.columns = np.array(fitted.model.positions[first:-1], np.int64)
        self.records = np.zeros((fitted.size + 1, HEAD + EACH_COLUMN * len(self.columns)))
        own = self.records[:-1]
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
            scratch = new_tile(width), np.empty(width, np.int64)
            look_up(rows.packed, self.columns, own, self.records, fitted, *scratch)
            yield RowView(inputs, variant, own, {"fitted": fitted}, np.empty(0))
