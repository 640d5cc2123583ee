"""The coefficients of a rolling fit along time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from fastols.display import many_models
from fastols.display.canvas import COLOURS, MOST_PANELS
from fastols.display.shapes import Band, Curves, Legend
from fastols.display.text import Heading
from fastols.errors import DataError
from fastols.formula.expressions import NUMERIC
from fastols.groups.index import sorted_groups
from fastols.groups.ranks import ranks_of
from fastols.io.arrays import canonical, from_numpy, is_ordered, kind_of_type, plain
from fastols.kernels.compiler import Floats, Ints
from fastols.pictures.estimates import first_of
from fastols.pictures.subject import LEVEL, key_name, on_axis
from fastols.pictures.thinning import bin_of
from fastols.rows.doubles import doubles

_STRETCHES, _TIME_BINS = 1_000, 200


class _Timeline(NamedTuple):
    """The rows that have a model, by group and then by time."""

    rows: Ints
    groups: Ints
    times: Floats
    name: str
    kind: pa.DataType | None


def plot_paths(
    heading: Heading, keys: Mapping[str, pa.Array], order_by: str | None, tidy: Mapping[str, Any]
) -> Figure:
    """``tidy`` has the columns of that table, each (input rows, coefficients)."""
    if not np.isfinite(tidy["estimate"]).any():
        raise DataError("No window has estimates to plot. The status column of glance() says why.")
    by = pa.table({name: keys[name] for name in heading.by})
    line = _timeline(by, order_by, keys, tidy["status"].codes[:, 0] >= 0)
    starts = np.flatnonzero(np.diff(line.groups, prepend=-1))
    listed, terms, panels = len(starts) <= len(COLOURS), tidy["term"].names, []
    for place, term in enumerate(terms[:MOST_PANELS]):
        values = (tidy[name][line.rows, place] for name in ("estimate", "conf_low", "conf_high"))
        whole = Band(line.times, *(np.where(np.isfinite(one), one, np.nan) for one in values))
        bands = _each_group(whole, starts) if listed else _across_groups(whole)
        dated = [band._replace(x=on_axis(band.x, line.kind)) for band in bands]
        panels.append(Curves(line.name, term, dated))
    names = [key_name(by, row) for row in line.rows[starts]] if listed and heading.by else []
    note = (
        f"Estimates with {LEVEL:.0%} confidence intervals."
        if listed
        else f"The median of {len(starts):,} groups, with their quartiles and their whole range."
    )
    return many_models.draw_paths(
        f"{heading.formulas[0]}, window {heading.window}",
        panels,
        Legend(", ".join(heading.by), names),
        note + first_of(MOST_PANELS, len(terms)),
    )


def _timeline(
    by: pa.Table, order_by: str | None, keys: Mapping[str, pa.Array], modelled: np.ndarray
) -> _Timeline:
    rows = np.flatnonzero(modelled)
    chosen = from_numpy(rows)
    columns = [keys[name].take(chosen) for name in by.column_names]
    _, groups = sorted_groups(columns, len(rows), list(map(_categories, columns)))
    if order_by is None:
        order = np.argsort(groups, kind="stable")
        places = np.arange(len(rows)) - np.searchsorted(groups[order], groups[order])
        at, name = (places, "Row of the group") if by.num_columns else (rows, "Row")
        return _Timeline(rows[order], groups[order], at.astype(float), name, None)
    column = keys[order_by].take(chosen)
    values = canonical(column)
    if kind_of_type(values.type) in NUMERIC:
        times, name = np.clip(doubles(values), -1e300, 1e300), order_by
    else:
        ranks = ranks_of(values, _categories(column))
        times, name = np.unique(ranks, return_inverse=True)[1].astype(float), f"Rank of {order_by}"
    order = np.lexsort((times, groups))
    return _Timeline(rows[order], groups[order], times[order], name, values.type)


def _categories(column: pa.Array) -> pa.Array | None:
    return plain(column.dictionary) if is_ordered(column.type) else None


def _each_group(whole: Band, starts: Ints) -> Sequence[Band]:
    pieces = (np.split(values, starts[1:]) for values in whole)
    return [_thinned(Band(*own)) for own in zip(*pieces, strict=True)]


def _thinned(band: Band) -> Band:
    """A long path as the least and the greatest of each stretch, so that spikes stay."""
    if len(band.x) <= 2 * _STRETCHES:
        return band
    edges = np.linspace(0, len(band.x), _STRETCHES + 1).astype(np.int64)
    starts = edges[:-1]
    return Band(
        np.column_stack([band.x[starts], band.x[edges[1:] - 1]]).ravel(),
        np.column_stack([pick.reduceat(band.y, starts) for pick in (np.fmin, np.fmax)]).ravel(),
        np.fmin.reduceat(band.low, starts).repeat(2),
        np.fmax.reduceat(band.high, starts).repeat(2),
    )


def _across_groups(whole: Band) -> Sequence[Band]:
    """The median in each stretch of time, within the quartiles and within the range."""
    known = np.isfinite(whole.y)
    times, values = whole.x[known], whole.y[known]
    if not len(times):
        return [Band(times, values, values, values)]
    bins = bin_of(times, _TIME_BINS)
    ordered, counts = values[np.lexsort((values, bins))], np.bincount(bins)
    filled = counts > 0
    at, counts = np.bincount(bins, times)[filled] / counts[filled], counts[filled]
    places = counts.cumsum() - counts + np.outer([0, 0.25, 0.5, 0.75, 1], counts - 1)
    low, first, median, third, high = np.interp(places, np.arange(len(ordered)), ordered)
    return [Band(at, median, low, high), Band(at, median, first, third)]
