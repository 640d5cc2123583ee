"""Estimates across models: each with its interval, or else their distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from fastols.display import many_models
from fastols.display.canvas import MOST_PANELS
from fastols.display.shapes import Band, Intervals, Spread
from fastols.errors import DataError
from fastols.io.arrays import buffer_of, contiguous
from fastols.kernels.compiler import Floats, Ints
from fastols.pictures.subject import LEVEL, Subject, key_name, key_table, numbers
from fastols.pictures.thinning import box, histogram
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries

MOST_LISTED = 40
_INTERVALS = f"Estimates with {LEVEL:.0%} confidence intervals."
_FAR_OUT = 3.0  # In interquartile ranges.


@dataclass(frozen=True)
class Estimates:
    """The tidy table of many models, by coefficient."""

    catalogue: Catalogue

    @cached_property
    def tidy(self) -> pa.Table:
        return self.catalogue.table(lambda part: model_tables.tidy(part, LEVEL, None))

    @cached_property
    def keys(self) -> pa.Table:
        return key_table(self.catalogue)

    @cached_property
    def _models(self) -> Ints:
        """The model of each row of ``tidy``."""
        sizes = self.catalogue.table(lambda part: Entries({"size": part.included.sum(axis=1)}))
        return np.arange(len(self.catalogue)).repeat(numbers(sizes, "size").astype(np.int64))

    @cached_property
    def terms(self) -> dict[str, Ints]:
        """The rows of each coefficient that any model has an estimate of."""
        column = contiguous(self.tidy.column("term"))
        known = np.flatnonzero(np.isfinite(numbers(self.tidy, "estimate")))
        codes, names = buffer_of(column.indices, np.int32)[known], column.dictionary.to_pylist()
        stops = np.bincount(codes, minlength=len(names)).cumsum()
        rows = np.split(known[np.argsort(codes, kind="stable")], stops[:-1])
        return {name: own for name, own in zip(names, rows, strict=False) if len(own)}

    def by_model(self, term: str, statistic: str = "estimate") -> Floats:
        rows, values = self.terms[term], np.full(len(self.catalogue), np.nan)
        values[self._models[rows]] = numbers(self.tidy.select([statistic]).take(rows), statistic)
        return values

    def name(self, model: int) -> str:
        return key_name(self.keys, model)

    @property
    def title(self) -> str:
        parts, by = self.catalogue.parts, self.catalogue.call.by
        formula = parts[0].model.formula.text if len(parts) == 1 else f"{len(parts)} formulas"
        return f"{formula}, by {', '.join(by)}" if by else formula


def plot_estimates(estimates: Estimates) -> Figure:
    terms, count = list(estimates.terms), len(estimates.catalogue)
    if not terms:
        raise DataError("No model has estimates to plot. The status column of glance() says why.")
    if count == 1:
        return _plot_one(Subject(estimates.catalogue), estimates.tidy)
    shown, note = terms[:MOST_PANELS], first_of(MOST_PANELS, len(terms))
    if count > MOST_LISTED:
        return plot_spreads(estimates, {term: estimates.by_model(term) for term in shown}, note)
    panels = [Intervals(term, _band(estimates, term)) for term in shown]
    names = list(map(estimates.name, range(count)))
    return many_models.draw_intervals(estimates.title, panels, names, _INTERVALS + note)


def first_of(most: int, count: int) -> str:
    return f" The first {most} of {count:,} coefficients." * (count > most)


def _band(estimates: Estimates, term: str) -> Band:
    values = (estimates.by_model(term, name) for name in ("estimate", "conf_low", "conf_high"))
    return Band(np.arange(len(estimates.catalogue)), *values)


def _plot_one(subject: Subject, tidy: pa.Table) -> Figure:
    if subject.fitted.model.formula.intercept and tidy.num_rows > 1:
        tidy = tidy.slice(1)  # On the one axis, the intercept would dwarf the rest.
    shown, note = tidy.slice(0, MOST_LISTED), _INTERVALS + first_of(MOST_LISTED, tidy.num_rows)
    values = (numbers(shown, name) for name in ("estimate", "conf_low", "conf_high"))
    panel = Intervals("", Band(np.arange(shown.num_rows), *values))
    return many_models.draw_intervals(subject.title, [panel], shown["term"].to_pylist(), note)


def plot_spreads(estimates: Estimates, statistics: dict[str, Floats], note: str = "") -> Figure:
    panels = [_spread(estimates, name, values) for name, values in statistics.items()]
    about = (
        f"Across {len(estimates.catalogue):,} models. A histogram has the bulk and its median; "
        "the strip below it has the whole range."
    )
    return many_models.draw_spreads(estimates.title, panels, about + note)


def _spread(estimates: Estimates, title: str, values: Floats) -> Spread:
    known = values[np.isfinite(values)]
    found = box(known, _FAR_OUT)
    bulk = histogram(known[(known >= found.whislo) & (known <= found.whishi)])
    quartiles = np.array([known.min(), found.q1, found.med, found.q3, known.max()])
    lowest, highest = (estimates.name(int(find(values))) for find in (np.nanargmin, np.nanargmax))
    return Spread(title, bulk, quartiles, found.fliers, (lowest, highest))
