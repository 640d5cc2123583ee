"""The fitted effects of a design's columns, and rows with those swept out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastols.estimators.absorbed.levels import Levels
from fastols.estimators.absorbed.rank import spans_of
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.sweep import Coded, sweep
from fastols.kernels.tally import PLACES
from fastols.kernels.tiles import INPUT, new_tile
from fastols.rows.doubles import address_of
from fastols.rows.loader import Loaded

BY_MODEL = ("group", "sheet", "shift", "low", "high", "n_parts", "digest")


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
    digest: Ints  # From ``digest_levels``.

    def take(self, models: Ints | slice) -> "Effects":
        """Those of some of the models."""
        return replace(self, **{name: getattr(self, name)[models] for name in BY_MODEL})

    @cached_property
    def spans(self) -> list[slice]:
        """Where each effect stands among all the levels."""
        return spans_of([own.groups for own in self.levels])

    def by_effect(self, table: Floats) -> list[Floats]:
        """Each effect's part of some sheets like its own."""
        return [table[:, span] for span in self.spans]

    def all_levels(self, chosen: Flags, codes: Sequence[Indices]) -> Flags:
        """The rows whose levels are all among some."""
        pairs = zip(self.spans, codes, strict=True)
        return np.logical_and.reduce([chosen[span].take(own) for span, own in pairs])

    def swept(self, rows: Loaded, starts: Ints, models: Ints, codes: Sequence[Indices]) -> Loaded:
        """Rows of consecutive sheets, with the design's columns swept. ``models`` is (runs, variants)."""
        width, packed, n_variants = rows.shape.width, rows.packed, rows.n_variants
        out = new_array((n_variants, width, int(starts[-1])))
        if (model := models[:, 0].max(initial=-1)) >= 0:  # Otherwise nothing reads them.
            tables = self.by_effect(self.table[self.sheet[model] :])
            tile = new_tile(self.table.shape[2] + 1)
            effects = coded(codes, sheet_addresses(tables, np.arange(n_variants)))
            sweep(packed, starts, self.shift[models], effects, out, tile)
        addresses = address_of(out) + out.strides[1] * np.arange(n_variants * width)
        parts, n_parts = np.full((width, 2), -1), packed.first_part[width]
        parts[:, INPUT] = packed.addresses.shape[1] + np.arange(width)
        packed = packed._replace(
            addresses=np.concatenate([packed.addresses, addresses.reshape(-1, width)], axis=1),
            parts=np.concatenate([parts, packed.parts[n_parts:]]),
            first_part=np.concatenate([range(width), packed.first_part[width:] + width - n_parts]),
            fixed_columns=0,
            derived_inputs=packed.derived_inputs + width,
        )
        return Loaded(packed, rows.shape, (rows, out))


def sheet_addresses(tables: Sequence[Floats], sheets: Ints) -> Ints:
    """(sheets, tables): where some sheets of (sheets, levels, stride) tables start."""
    starts = np.array(list(map(address_of, tables)), np.int64)
    return starts + np.outer(sheets, np.array([table.strides[0] for table in tables], np.int64))


def coded(codes: Sequence[Indices], tables: Ints) -> Coded:
    """The effects' codes, and the addresses of their tables."""
    places = np.empty((len(codes), PLACES), np.int64)
    return Coded(np.array(list(map(address_of, codes)), np.int64), tables, places)


def by_row(by_level: np.ndarray, codes: Indices) -> Floats:
    """Each row's item of something that levels have, or NaN for a code of -1."""
    return np.where(codes < 0, np.nan, by_level[codes] if len(by_level) else np.nan)
