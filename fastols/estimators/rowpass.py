"""Run the row pass: rows under their fitted models, whether those rows are old or new."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.formula.design import Part
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.basis import RowModels
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.rowpass import OUTPUTS, Outputs, pass_rows
from fastols.kernels.state import DIGEST, DIGEST_MODULUS, HIGH, LOW
from fastols.kernels.tiles import Rows
from fastols.rows.blocks import Block
from fastols.rows.data import Reading
from fastols.rows.doubles import address_of
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loader
from fastols.states.reduce import block_size, changed_rows, rows_worth_a_state

Result = TypeVar("Result")


def row_models(fitted: Fitted, maps: Floats | None = None) -> RowModels:
    """``maps`` (models, p, r) turns a row in the centred basis into r further outputs."""
    model = fitted.model
    bounded = np.array([model.design.position[Part(node),] for node in model.predictors], np.int64)
    bounds = fitted.state.moments[:, [LOW, HIGH]][:, :, bounded].transpose(0, 2, 1).copy()
    if fitted.selected:
        bounds[~(fitted.included @ np.array(model.predictor_uses, np.bool_))] = -np.inf, np.inf
    return RowModels(
        columns=np.array(model.positions),
        moments=fitted.state.moments,
        estimate=fitted.solution.estimate,
        inverse=fitted.centred(fitted.detail.inverse.copy()),
        tolerance=fitted.noise.copy(),
        scale=np.column_stack([fitted.sigma, fitted.df_resid, fitted.rank]),
        maps=np.empty((fitted.size, 0, 0)) if maps is None else np.ascontiguousarray(maps),
        bounded=bounded,
        bounds=bounds,
    )


def evaluate_rows(
    rows: Rows,
    starts: Ints,
    run_models: Ints,
    models: RowModels,
    names: Sequence[str],
    refitted: bool,
    power: int | None = None,
) -> tuple[dict[str, Floats], Floats]:
    """The named ``OUTPUTS``, and under ``mapped`` those of the maps; then each run's digest.

    With a ``power`` of 1 − h, ``meat`` has instead each run's part of an HC covariance.
    """
    size, p = int(starts[-1]), 0 if power is None else models.estimate.shape[1]
    found = {name: new_array(size) for name in names}
    addresses = [address_of(found[name]) if name in found else 0 for name in OUTPUTS]
    found["mapped"] = new_array((models.maps.shape[2], size))
    addresses += map(address_of, found["mapped"])
    found["meat"], digests = np.zeros((len(run_models), p, p)), np.empty(len(run_models))
    out = Outputs(refitted, np.array(addresses), digests, found["meat"], power or 0)
    pass_rows(rows, starts, run_models, models, out)
    return found, digests


@dataclass
class View:
    """A block's rows, in run order, under one model for each run."""

    inputs: Inputs
    lane: int
    models: Ints  # For each run; -1 if it has none.
    values: dict[str, Floats]
    digests: Floats

    @property
    def starts(self) -> Ints:
        return self.inputs.block.runs.starts

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        """Each row's item of something that models have. It is arbitrary for a row with none."""
        if not len(by_model):
            return np.full(self.inputs.block.size, np.nan)
        return self.inputs.block.runs.spread(by_model[self.models])


class RowPass:
    def __init__(
        self,
        fitted: Fitted,
        keys: Keys,
        names: Sequence[str],
        maps: Floats | None = None,
        power: int | None = None,
    ) -> None:
        self.fitted, self.names, self.power = fitted, names, power
        self.loader, self.row_models = Loader(fitted.model.design), row_models(fitted, maps)
        present = np.bincount(fitted.group, minlength=keys.size) > 0
        self.has_all_groups = bool(present.all())
        self.index = GroupIndex(keys.take(np.flatnonzero(present)))
        self.lanes = fitted.lanes
        # The last row serves the keys that are not found.
        self.model_of = np.full((self.index.size + 1, len(self.lanes)), -1)
        self.model_of[
            (present.cumsum() - 1)[fitted.group], np.searchsorted(self.lanes, fitted.lane)
        ] = np.arange(fitted.size)
        self.solved = np.append(np.where(fitted.has_estimates, np.arange(fitted.size), -1), -1)

    def block_size(self, reading: Reading) -> int:
        outputs = (len(self.names) + self.row_models.maps.shape[2]) * min(len(self.lanes), 64)
        width = len(self.loader.design.inputs) + outputs
        if self.row_models.maps.size and reading.comes_in_runs():
            width *= 4  # What is made of the outputs then finds them in the cache.
        elif len(self.lanes) == 1 and len(self.names) <= 2:
            return block_size(reading, self.loader.design)  # Little is made: read as the fit did.
        return reading.block_size(width)

    def views(self, inputs: Inputs, found: Ints, refitted: bool) -> Iterator[View]:
        """A view for each of a group's models in turn. ``found`` is each run's place in the index."""
        design = self.loader.design
        for place, lane in enumerate(self.lanes.tolist()):
            models = self.model_of[found, place]
            if self.fitted.learnt:
                inputs = inputs.relearnt(
                    {node: _padded(known)[models] for node, known in self.fitted.learnt.items()}
                )
            rows = self.loader.rows(inputs, [lane % design.n_variants])
            starts = inputs.block.runs.starts
            own = self.solved[models], self.row_models, self.names, refitted, self.power
            yield View(inputs, lane, models, *evaluate_rows(rows, starts, *own))

    def reread(
        self,
        reading: Reading,
        title: str,
        work: Callable[[Block, Iterator[View]], Result],
        rows_a_group: float = 0,
    ) -> Iterator[Result]:
        """Do some work on the fitted rows of each block. At the end, raise if they have changed."""

        def on_block(block: Block, _: None) -> tuple[Result, list[tuple[Ints, Floats]]]:
            found = self.index.find(block.runs.keys)
            if (found < 0).any():
                if self.has_all_groups:
                    raise changed_rows()
                block, found = block.only(found >= 0), found[found >= 0]
            digests = []

            def noting() -> Iterator[View]:
                for view in self.views(
                    Inputs(block, self.loader.design.levels), found, refitted=True
                ):
                    digests.append((view.models, view.digests))
                    yield view

            return work(block, noting()), digests

        totals = np.zeros(self.fitted.size + 1, np.int64)
        for result, digests in reading.map(
            title, on_block, self.block_size(reading), rows_a_group=rows_a_group
        ):
            for models, values in digests:
                np.add.at(totals, models, values.astype(np.int64))
            yield result
        if (totals[:-1] % int(DIGEST_MODULUS) != self.fitted.state.counts[:, DIGEST]).any():
            raise changed_rows()

    def reread_each(
        self, reading: Reading, title: str, work: Callable[[View], Result], rows_a_group: float = 0
    ) -> Iterator[Result]:
        """The same for work that reduces each view, and so gains from having a group's rows together."""
        rows_a_group = max(rows_a_group, rows_worth_a_state(self.loader.design))
        for results in self.reread(
            reading, title, lambda _, views: list(map(work, views)), rows_a_group
        ):
            yield from results


def _padded(parameters: Floats) -> Floats:
    """With a last row for the runs that have no model."""
    return parameters if len(parameters) else np.ones((1, parameters.shape[1]))
