"""The fitted effects of a design's columns, and rows with those swept out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastols.estimators.absorbed.levels import Levels
from fastols.estimators.absorbed.rank import spans_of
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Floats, Indices, Ints
from fastols.kernels.effects.sweep import Coded, sweep
from fastols.kernels.tiles import new_tile
from fastols.rows.doubles import address_of
from fastols.rows.loader import Loaded

BY_MODEL = ("group", "sheet", "shift", "low", "high", "n_parts")


@dataclass(frozen=True, eq=False)
class Effects:
    """Each column of a design, regressed on the effects: a shift, and an entry for each level.

    What that leaves is the *swept* column. Slopes and residuals are those of the swept columns.
    """

    levels: Sequence[Levels]
    # These have a *sheet* for each variant of each(…), and then number the levels of all effects.
    table: Floats  # (sheets, levels, stride): level tables, with NaN for a level that has no rows.
    parts: Indices  # (sheets, effects, levels): from ``take_census``.

    # These have a first axis for the models.
    group: Ints  # As the levels number them.
    sheet: Ints
    shift: Floats  # (models, columns): kept apart, so that a large mean costs the table no digits.
    low: Floats  # The range of each column and raw predictor, before the sweep.
    high: Floats
    n_parts: Ints  # As in a ``Census``.

    def take(self, models: Ints) -> "Effects":
        """Those of some of the models."""
        return replace(self, **{name: getattr(self, name)[models] for name in BY_MODEL})

    @cached_property
    def spans(self) -> list[slice]:
        """Where each effect stands among all the levels."""
        return spans_of([own.groups for own in self.levels])

    def addresses(self, table: Floats) -> Ints:
        """(sheets, effects): where each effect's levels begin in a table like its own."""
        firsts = table.strides[1] * np.array([span.start for span in self.spans])
        return address_of(table) + table.strides[0] * np.arange(len(table))[:, None] + firsts

    def swept(self, rows: Loaded, starts: Ints, models: Ints, codes: Sequence[Indices]) -> Loaded:
        """Rows with the design's columns swept. ``models`` is (runs, variants), or -1."""
        width, packed, stride = rows.shape.width, rows.packed, self.table.shape[2]
        out = new_array((rows.n_variants, width, int(starts[-1])))
        if out.size and len(self.shift):
            tables = self.addresses(self.table)[self.sheet[models.max(axis=0)]]
            coded = Coded(np.array(list(map(address_of, codes))), tables, stride)
            sweep(packed, starts, self.shift[models], coded, out, new_tile(stride + 1))
        # The response comes first, and is hashed with the inputs, so that a changed key is noticed.
        columns = np.arange(len(out) * width).reshape(-1, width)[:, ::-1]
        places, n_parts = packed.addresses.shape[1] + columns[0], packed.first_part[width]
        packed = packed._replace(
            addresses=np.hstack([packed.addresses, address_of(out) + out.strides[1] * columns]),
            parts=np.vstack([np.column_stack([places, [-1] * width]), packed.parts[n_parts:]]),
            first_part=np.append(np.arange(width), packed.first_part[width:] - n_parts + width),
            fixed_columns=0,
            derived_inputs=width - 1,
        )
        return Loaded(packed, rows.shape, (rows, out))


def by_row(by_level: np.ndarray, codes: Indices) -> Floats:
    """Each row's item of something that levels have, or NaN for a code of -1."""
    return np.where(codes < 0, np.nan, by_level[codes] if len(by_level) else np.nan)
