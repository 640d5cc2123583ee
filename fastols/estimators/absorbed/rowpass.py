"""The row pass under absorbed effects: that of the swept columns, with the effects added back.

With one effect, a row's leverage is w/W of its level plus that of the swept row. The kernel is given
this as one more column, 1/√W, with a coefficient of 0 and a variance of 1.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastols.estimators.absorbed.effects import by_row, coded, sheet_addresses
from fastols.estimators.absorbed.levels import Coder, looking_up
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View, evaluate_rows
from fastols.groups.keys import Keys
from fastols.io.arrays import new_array
from fastols.kernels.basis import SPARE_COLUMNS, RowModels
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.rowpass import Sweeper, pass_swept_runs
from fastols.kernels.effects.sweep import FIRST_COLUMN, WEIGHT
from fastols.kernels.rowpass import INFLUENCE, OUTPUTS, Outputs
from fastols.kernels.state import DIGEST_MODULUS
from fastols.kernels.tiles import new_tile
from fastols.rows.data import Data
from fastols.rows.doubles import address_of
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loaded, load_columns
from fastols.rows.passes import Blocks

_ROWS_A_BLOCK = 2**17
_VARIANTS_A_CALL = 25


class _Batch(NamedTuple):
    """Some variants of a block, as they are before the sweep."""

    inputs: Inputs
    variants: list[int]
    models: Ints  # (runs, variants)
    rows: Loaded
    codes: list[Indices]
    sheets: Ints


class SweptRowPass(RowPass):
    """What ``RowPass`` gives for models with effects."""

    def __init__(
        self,
        fitted: Fitted,
        keys: Keys,
        names: Sequence[str],
        maps: Floats | None = None,
        power: int | None = None,
    ) -> None:
        super().__init__(fitted, keys, names, maps, power)
        assert fitted.effects is not None
        self.effects = effects = fitted.effects
        self.digests = (self.digests.astype(np.int64) + effects.digest) % int(DIGEST_MODULUS)
        self.coder: Coder = looking_up(effects.levels)
        self.counted: Flags | None = None  # If given, rows in other levels get no weight.
        bounded = self.row_models.bounded
        bounds = np.stack([effects.low[:, bounded], effects.high[:, bounded]], axis=2)
        self.plain_models = self.row_models._replace(bounds=np.ascontiguousarray(bounds))
        wanted = bool(power) or not {*INFLUENCE, "unit_error"}.isdisjoint(names)
        self.has_level_column = wanted and len(effects.levels) == 1
        if self.has_level_column:
            self.row_models = _with_level_column(self.row_models, self.loader.shape.width)
        self._groups, self._sheets = np.append(effects.group, -1), np.append(effects.sheet, 0)
        pairs = combinations(range(len(effects.levels)), 2)
        self._split = [(a, b) for a, b in pairs if (effects.n_parts[:, b, a] > 1).any()]

    def blocks(self, data: Data, executor: Executor, rows_a_group: float | None = None) -> Blocks:
        """Each variant of a block takes several calls, so a table in memory gets larger blocks."""
        blocks = super().blocks(data, executor, rows_a_group)
        if data.scan.table is not None:
            blocks.size = max(blocks.size, min(len(data.scan.table) // 8, _ROWS_A_BLOCK))
        return blocks

    def _batches(self, inputs: Inputs, models: Ints, most: int) -> Iterator[_Batch]:
        """Variants come at ``most`` so many at a time, or singly if their fixed inputs may differ."""
        codes = self.coder(inputs.block, self._groups[models.max(axis=1, initial=-1)])
        sheets, design = self._sheets[models.max(axis=0, initial=-1)], self.loader.design
        if self.fitted.learnt or self.counted is not None:
            for k, (own, variant, _, rows) in enumerate(super().load(inputs, models)):
                if self.counted is not None:
                    given = 1.0 if design.weights is None else own[design.weights]
                    counts = self.effects.all_levels(self.counted[sheets[k]], codes)
                    rows = rows.reweighted(np.where(counts, given, 0.0), in_digest=False)
                yield _Batch(own, [variant], models[:, [k]], rows, codes, sheets[[k]])
            return
        inputs.offset, variants = self.fitted.model.formula.offset, self.index.variants
        rows = self.loader.of_inputs(inputs, (variants % design.n_variants).tolist())
        for some in (slice(first, first + most) for first in range(0, len(variants), most)):
            own_rows = _of_variants(rows, some)
            yield _Batch(
                inputs, variants[some].tolist(), models[:, some], own_rows, codes, sheets[some]
            )

    def load(self, inputs: Inputs, models: Ints) -> Iterator[tuple[Inputs, int, Ints, Loaded]]:
        """What ``RowPass.load`` gives, with the columns swept."""
        starts = inputs.block.runs.starts
        for batch in self._batches(inputs, models, 1):
            rows = self.effects.swept(batch.rows, starts, batch.models, batch.codes)
            yield batch.inputs, batch.variants[0], batch.models[:, 0].copy(), rows

    def views(self, inputs: Inputs, models: Ints, refitted: bool) -> Iterator[View]:
        """A view for each variant in turn, with the effects added back to its values."""
        starts = inputs.block.runs.starts
        for batch in self._batches(inputs, models, _VARIANTS_A_CALL):
            found, digests = self._evaluate(batch, refitted)
            for k, variant in enumerate(batch.variants):
                values, own = {name: every[k] for name, every in found.items()}, batch.models[:, k]
                if "outside" in self.names:
                    plain = _of_variants(batch.rows, slice(k, k + 1))
                    values["outside"] = evaluate_rows(
                        plain, starts, self.solved[own], self.plain_models, ["outside"], refitted
                    )[0]["outside"]
                view = View(batch.inputs, variant, own, values, digests[:, k])
                self._add_effects(view, batch.sheets[k], batch.codes)
                yield view

    def _evaluate(self, batch: _Batch, refitted: bool) -> tuple[dict[str, Floats], Floats]:
        """What ``evaluate_rows`` gives for the swept rows, by variant; and (runs, variants) digests."""
        starts, models = batch.inputs.block.runs.starts, self.row_models
        n_runs, n_variants = batch.models.shape
        size, n_maps = int(starts[-1]), models.maps.shape[2]
        found = {name: new_array((n_variants, size)) for name in self.names if name != "outside"}
        targets = np.zeros((n_variants, len(OUTPUTS) + n_maps), np.int64)
        for name, values in found.items():
            targets[:, OUTPUTS.index(name)] = address_of(values) + 8 * size * np.arange(n_variants)
        found["mapped"] = new_array((n_variants, n_maps, size))
        offsets = 8 * size * np.arange(n_variants * n_maps).reshape(n_variants, n_maps)
        targets[:, len(OUTPUTS) :] = address_of(found["mapped"]) + offsets
        p = 0 if self.power is None else models.estimate.shape[1]
        digests, meat = np.zeros(n_runs * n_variants), np.zeros((n_runs * n_variants, p, p))
        pass_swept_runs(
            batch.rows.packed,
            starts,
            np.ascontiguousarray(self.solved[batch.models]),
            models,
            self._sweeper(batch),
            targets,
            Outputs(refitted, targets[0].copy(), digests, meat, self.power or 0),
            new_tile(len(models.columns) + SPARE_COLUMNS),
            np.empty((p, p)),
        )
        found["meat"] = meat.reshape(n_runs, n_variants, p, p).swapaxes(0, 1)
        return found, digests.reshape(n_runs, n_variants)

    def _sweeper(self, batch: _Batch) -> Sweeper:
        table, shape = self.effects.table, self.loader.shape
        effects = coded(batch.codes, sheet_addresses(self.effects.by_effect(table), batch.sheets))
        tile = new_tile(table.shape[2] + 1)
        columns = [*tile[FIRST_COLUMN : FIRST_COLUMN + shape.width], tile[WEIGHT]]
        swept = load_columns(columns, None).packed
        return Sweeper(effects, self.effects.shift, tile, swept, self.has_level_column)

    def _add_effects(self, view: View, sheet: int, codes: Sequence[Indices]) -> None:
        """Turn the values of swept rows into those of the rows, and null what is not known."""
        values, effects, response = view.values, self.effects, self.fitted.model.positions[-1]
        if "fitted" in values:
            entries = effects.table[sheet, :, FIRST_COLUMN + response]
            pairs = zip(effects.spans, codes, strict=True)
            values["effects"] = sum(by_row(entries[span], own) for span, own in pairs)  # type: ignore[assignment]
            values["fitted"] += values["effects"]
            values["fitted"] += view.spread(effects.shift[:, response])
        for a, b in self._split:
            parts = effects.parts[sheet]
            of_a = by_row(parts[b, effects.spans[a]], codes[a])
            apart = of_a != by_row(parts[a, effects.spans[b]], codes[b])
            for name in values.keys() & {"fitted", "resid"}:
                values[name][apart] = np.nan
        unknown = set() if len(effects.levels) == 1 else {*INFLUENCE, "unit_error"}
        if self.fitted.meat is not None:  # It says nothing of the effects' own errors.
            unknown.add("unit_error")
        for name in values.keys() & unknown:
            values[name].fill(np.nan)


def _with_level_column(models: RowModels, column: int) -> RowModels:
    p, after = models.estimate.shape[1], (0, 1)
    inverse = np.pad(models.inverse, ((0, 0), after, after))
    inverse[:, p, p] = 1.0
    return models._replace(
        columns=np.insert(models.columns, p, column),
        estimate=np.pad(models.estimate, ((0, 0), after)),
        inverse=inverse,
        tolerance=np.ascontiguousarray(np.insert(models.tolerance, p, 1.0, axis=1)),
        maps=np.pad(models.maps, ((0, 0), after, (0, 0))),
    )


def _of_variants(rows: Loaded, some: slice) -> Loaded:
    return rows._replace(packed=rows.packed._replace(addresses=rows.packed.addresses[some]))
