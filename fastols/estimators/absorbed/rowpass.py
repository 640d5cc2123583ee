"""The row pass under absorbed effects: that of the swept columns, with the effects added back.

With one effect, a row's leverage is w/W of its level plus that of the swept row. The kernel is given
this as one more column, 1/√W, with a coefficient of 0 and a variance of 1.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fastols.estimators.absorbed.effects import by_row, key_digests
from fastols.estimators.absorbed.levels import Coder, looking_up
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View, evaluate_rows
from fastols.groups.keys import Keys
from fastols.kernels.basis import RowModels
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.sweep import FIRST_COLUMN, WEIGHT
from fastols.kernels.rowpass import INFLUENCE
from fastols.kernels.state import DIGEST_MODULUS
from fastols.rows.data import Blocks, Data
from fastols.rows.doubles import address_of
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loaded

_ROWS_A_BLOCK = 2**17


class _Swept(NamedTuple):
    """One variant of a block."""

    inputs: Inputs
    variant: int
    models: Ints
    rows: Loaded
    plain: Loaded
    codes: list[Indices]
    sheet: int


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
            self.row_models = _with_level_column(self.row_models, self.loader.shape.columns)
        self._groups, self._sheets = np.append(effects.group, -1), np.append(effects.sheet, 0)
        pairs = combinations(range(len(effects.levels)), 2)
        self._split = [(a, b) for a, b in pairs if (effects.n_parts[:, b, a] > 1).any()]

    def blocks(self, data: Data, executor: Executor, rows_a_group: float | None = None) -> Blocks:
        """Each variant of a block takes several calls, so a table in memory gets larger blocks."""
        blocks = super().blocks(data, executor, rows_a_group)
        if data.scan.table is not None:
            blocks.size = max(blocks.size, min(len(data.scan.table) // 8, _ROWS_A_BLOCK))
        return blocks

    def _sweep(self, inputs: Inputs, models: Ints) -> Iterator[_Swept]:
        starts = inputs.block.runs.starts
        codes = self.coder(inputs.block, self._groups[models.max(axis=1, initial=-1)])
        for own_inputs, variant, own, plain in super().load(inputs, models):
            rows = self.effects.swept(plain, starts, own[:, None], codes)
            sheet = self._sheets[own.max(initial=-1)]
            if self.has_level_column:
                totals = by_row(self.effects.table[sheet, :, WEIGHT], codes[0])
                rows = _with_column(rows, np.sqrt(np.reciprocal(totals, out=totals), out=totals))
            if self.counted is not None:
                weights = self.loader.design.weights
                given = 1.0 if weights is None else own_inputs[weights]
                counts = self.effects.all_levels(self.counted[sheet], codes)
                rows = _with_weights(rows, np.where(counts, given, 0.0))
            yield _Swept(own_inputs, variant, own, rows, plain, codes, sheet)

    def load(self, inputs: Inputs, models: Ints) -> Iterator[tuple[Inputs, int, Ints, Loaded]]:
        return (swept[:4] for swept in self._sweep(inputs, models))

    def views(self, inputs: Inputs, models: Ints, refitted: bool) -> Iterator[View]:
        starts, names = inputs.block.runs.starts, [one for one in self.names if one != "outside"]
        for swept in self._sweep(inputs, models):
            solved = self.solved[swept.models]
            found = evaluate_rows(
                swept.rows, starts, solved, self.row_models, names, refitted, self.power
            )
            view = View(*swept[:3], *found)
            view.digests += key_digests(swept.plain, starts, swept.codes)[:, 0]
            if "outside" in self.names:
                ranges = evaluate_rows(
                    swept.plain, starts, solved, self.plain_models, ["outside"], refitted
                )
                view.values["outside"] = ranges[0]["outside"]
            self._add_effects(view, swept)
            yield view

    def _add_effects(self, view: View, swept: _Swept) -> None:
        """Turn the values of swept rows into those of the rows, and null what is not known."""
        values, effects, response = view.values, self.effects, self.fitted.model.positions[-1]
        if "fitted" in values:
            entries = effects.table[swept.sheet, :, FIRST_COLUMN + response]
            pairs = zip(effects.spans, swept.codes, strict=True)
            values["effects"] = sum(by_row(entries[span], own) for span, own in pairs)  # type: ignore[assignment]
            values["fitted"] += values["effects"]
            values["fitted"] += view.spread(effects.shift[:, response])
        for a, b in self._split:
            parts = effects.parts[swept.sheet]
            of_a = by_row(parts[b, effects.spans[a]], swept.codes[a])
            apart = of_a != by_row(parts[a, effects.spans[b]], swept.codes[b])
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


def _with_input(rows: Loaded, values: Floats, **changes: object) -> Loaded:
    """One variant's rows with a further derived input."""
    packed = rows.packed._replace(
        addresses=np.append(rows.packed.addresses, [[address_of(values)]], axis=1),
        derived_inputs=rows.packed.derived_inputs + 1,
        **changes,  # type: ignore[arg-type]
    )
    return Loaded(packed, rows.shape, (rows, values))


def _with_column(rows: Loaded, values: Floats) -> Loaded:
    parts = np.append(rows.packed.parts, [[rows.packed.addresses.shape[1], -1]], axis=0)
    return _with_input(
        rows, values, parts=parts, first_part=np.append(rows.packed.first_part, len(parts))
    )


def _with_weights(rows: Loaded, weights: Floats) -> Loaded:
    return _with_input(rows, weights, weight_input=rows.packed.addresses.shape[1])
