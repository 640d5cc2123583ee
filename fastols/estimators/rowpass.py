"""The row pass: rows under their fitted models, whether those rows are old or new."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.formula.design import Part
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.basis import RowModels, pack_scale
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.rowpass import INFLUENCE, OUTPUTS, Outputs, pass_rows
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.doubles import address_of
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loaded, Loader
from fastols.rows.passes import Blocks
from fastols.states.reduce import block_size, rows_worth_a_state
from fastols.states.reread import ModelIndex, Visit, reread
from fastols.states.states import leaving_out
from fastols.thresholds import THRESHOLDS

Result = TypeVar("Result")


def row_models(fitted: Fitted, maps: Floats | None = None, influence: bool = False) -> RowModels:
    """Models as the kernel takes them, with what it needs for ``influence`` if that is wanted.

    ``maps`` (models, p, r) turns a row in the centred basis into r further outputs.
    """
    model, states = fitted.model, fitted.states
    bounded = np.array([model.design.position[Part(node),] for node in model.predictors], np.int64)
    bounds = np.stack([states.low[:, bounded], states.high[:, bounded]], axis=2)
    if fitted.selected:
        bounds[~(fitted.included @ np.array(model.predictor_uses, np.bool_))] = -np.inf, np.inf
    scale = pack_scale(
        fitted.sigma,
        fitted.df_resid,
        fitted.n_parameters,
        exact=fitted.residual_norm == 0,
        nearly_one=1 - _leverage_rounding(fitted) if influence else np.inf,
        lift=0.0 if fitted.lift is None else fitted.lift,
    )
    return RowModels(
        columns=np.array(model.positions),
        moments=states.arrays()["moments"],
        estimate=np.ascontiguousarray(fitted.estimate),
        inverse=fitted.centred(fitted.unmasked_root.copy()),
        tolerance=np.array(leaving_out(fitted.tolerance, fitted.selection), order="C"),
        scale=scale,
        maps=np.empty((fitted.size, 0, 0)) if maps is None else np.ascontiguousarray(maps),
        bounded=bounded,
        bounds=np.ascontiguousarray(bounds),
    )


def _leverage_rounding(fitted: Fitted) -> Floats:
    """How far rounding may move a leverage of 1.

    With A² the sum of the columns' variance inflations, that is about A roundings after QR, and A²
    after Cholesky, which is used only while A² is modest. Long sums add a little.
    """
    root = fitted.states.root(fitted.model.positions[:-1])[:, int(fitted.model.formula.intercept) :]
    root *= np.nan_to_num(fitted.unit_error)[:, None, :]
    inflation = 1 + np.einsum("mij,mij->m", root, root)
    roundings = np.maximum(np.minimum(inflation, THRESHOLDS.max_amplification), np.sqrt(inflation))
    return 2.0**-48 * roundings * (1 + np.sqrt(fitted.nobs) / 64)


def evaluate_rows(
    rows: Loaded,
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
    pass_rows(rows.packed, starts, run_models, models, out)
    return found, digests


@dataclass
class View:
    """A block's rows, in run order, under one model for each run."""

    inputs: Inputs
    variant: int
    models: Ints  # For each run; -1 if it has none.
    values: dict[str, Floats]
    digests: Floats

    def __post_init__(self) -> None:
        if self.inputs.offset and "fitted" in self.values:  # Kernels fit the response less this.
            self.values["fitted"] += self.inputs[self.inputs.offset]

    @property
    def starts(self) -> Ints:
        """Where each run starts, and then where the last ends."""
        return self.inputs.block.runs.starts

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        """Each row's item of something that models have. It is arbitrary for a row with none."""
        if not len(by_model):
            return np.full(self.inputs.block.size, np.nan)
        return self.inputs.block.runs.spread(by_model[self.models])


class RowPass:
    """Computes some of the kernel's ``OUTPUTS`` for blocks of rows, under one formula's models."""

    def __new__(cls, fitted: Fitted, *_: Any, **__: Any) -> "RowPass":
        """Models with absorbed effects get the subclass that sweeps their rows."""
        from fastols.estimators.absorbed.rowpass import SweptRowPass

        return super().__new__(cls if fitted.effects is None else SweptRowPass)

    def __init__(
        self,
        fitted: Fitted,
        keys: Keys,
        names: Sequence[str],
        maps: Floats | None = None,
        power: int | None = None,
    ) -> None:
        self.fitted, self.names, self.power = fitted, names, power
        self.loader, self.digests = Loader(fitted.model.design), fitted.states.digest
        influence = power is not None or not set(names).isdisjoint(INFLUENCE)
        self.row_models = row_models(fitted, maps, influence)
        self.index = ModelIndex(keys, fitted.group, fitted.variant, fitted.variants)
        # The last item serves the runs that have no model.
        self.solved = np.append(fitted.numbers_with_estimates, -1)

    def blocks(self, data: Data, executor: Executor, rows_a_group: float | None = None) -> Blocks:
        """Blocks of a size that suits the outputs: in input order, unless given ``rows_a_group``."""
        design, n_variants = self.loader.design, len(self.index.variants)
        outputs = (len(self.names) + self.row_models.maps.shape[2]) * min(n_variants, 64)
        size = data.block_size(len(design.inputs) + outputs)
        if self.row_models.maps.size and data.comes_in_runs():
            # What is made of the outputs then finds them in the cache.
            size = data.block_size(4 * (len(design.inputs) + outputs))
        elif n_variants == 1 and len(self.names) <= 2:
            size = block_size(data, design)  # Little is made: read as the fit did.
        together = 0 if rows_a_group is None else max(rows_a_group, rows_worth_a_state(design))
        return Blocks(data, executor, size, together)

    def inputs(self, block: Block, strict: bool = True) -> Inputs:
        """A block's inputs under the design's levels."""
        return Inputs(block, self.loader.design.levels, strict=strict)

    def load(self, inputs: Inputs, models: Ints) -> Iterator[tuple[Inputs, int, Ints, Loaded]]:
        """For each variant: its inputs, its number, its column of (runs, variants) models, its rows."""
        for variant, own in zip(self.index.variants.tolist(), models.T, strict=True):
            if self.fitted.learnt:
                inputs = inputs.relearnt(
                    {node: _padded(known)[own] for node, known in self.fitted.learnt.items()}
                )
            inputs.offset = self.fitted.model.formula.offset
            rows = self.loader.of_inputs(inputs, [variant % self.loader.design.n_variants])
            yield inputs, variant, own, rows

    def views(self, inputs: Inputs, models: Ints, refitted: bool) -> Iterator[View]:
        """A view for each variant in turn. ``refitted`` says that these are rows of the fit."""
        starts, wanted = inputs.block.runs.starts, (self.names, refitted, self.power)
        for own_inputs, variant, own, rows in self.load(inputs, models):
            found = evaluate_rows(rows, starts, self.solved[own], self.row_models, *wanted)
            yield View(own_inputs, variant, own, *found)

    def reread(
        self, blocks: Blocks, title: str, work: Callable[[Block, Iterator[View]], Result]
    ) -> Iterator[Result]:
        """Do some work on the fitted rows of each block. At the end, raise if they have changed."""

        def views(visit: Visit) -> Iterator[View]:
            for view in self.views(self.inputs(visit.block), visit.models, refitted=True):
                visit.note(view.models, view.digests)
                yield view

        def on_visit(visit: Visit) -> Result:
            return work(visit.block, views(visit))

        return reread(blocks, title, self.index, on_visit, self.digests)

    def reread_each(
        self, blocks: Blocks, title: str, work: Callable[[View], Result]
    ) -> Iterator[Result]:
        """The same for work on each view."""
        for results in self.reread(blocks, title, lambda _, views: list(map(work, views))):
            yield from results


def _padded(parameters: Floats) -> Floats:
    """With a last row for the runs that have no model."""
    return parameters if len(parameters) else np.ones((1, parameters.shape[1]))
