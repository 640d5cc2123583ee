"""The coefficients of a rolling fit along time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.formula.expressions import NUMERIC
from fastols.groups.index import sorted_groups
from fastols.groups.ranks import ranks_of
from fastols.io.arrays import canonical, from_numpy, is_ordered, kind_of_type, plain
from fastols.kernels.compiler import Floats, Ints
from fastols.plots import canvas
from fastols.plots.canvas import COLOURS, MAIN, MOST_PANELS, Band
from fastols.plots.models import INTERVAL_COLUMNS, INTERVALS_NOTE, key_name
from fastols.plots.thinning import bin_of
from fastols.rows.doubles import doubles

_STRETCHES, _TIME_BINS = 1_000, 200


class _Timeline(NamedTuple):
    """The rows that have a model, by group and then by time."""

    rows: Ints
    groups: Ints
    times: Floats
    name: str
    kind: pa.DataType | None


def plot_rolling(
    title: str,
    keys: Mapping[str, pa.Array],
    by: Sequence[str],
    order_by: str | None,
    tidy: Mapping[str, Any],
) -> Figure:
    """A panel for each coefficient, with a path for each group or, of many groups, their quartiles.

    ``tidy`` has the columns of that table, each (input rows, coefficients).
    """
    if not np.isfinite(tidy["estimate"]).any():
        raise DataError("No window has estimates to plot. The status column of glance() says why.")
    groups = pa.table({name: keys[name] for name in by})
    line = _timeline(groups, order_by, keys, tidy["status"].codes[:, 0] >= 0)
    starts = np.flatnonzero(np.diff(line.groups, prepend=-1))
    listed, terms = len(starts) <= len(COLOURS), tidy["term"].names[:MOST_PANELS]
    names = [key_name(groups, row) for row in line.rows[starts]] if listed and by else []
    note = (
        INTERVALS_NOTE
        if listed
        else f"The median of {len(starts):,} groups, with their quartiles and their whole range."
    )
    note += canvas.first_of(MOST_PANELS, len(tidy["term"].names), "coefficients")

    figure = canvas.new_figure(title, 8.5, 0.9 + 1.9 * len(terms), note)
    grid = figure.subplots(len(terms), sharex=True, squeeze=False)
    all_axes = [canvas.styled(axes) for axes in grid[:, 0]]
    for place, axes in enumerate(all_axes):
        values = (tidy[name][line.rows, place] for name in INTERVAL_COLUMNS)
        whole = Band(line.times, *(np.where(np.isfinite(one), one, np.nan) for one in values))
        bands = _each_group(whole, starts) if listed else _across_groups(whole)
        _draw_bands(axes, bands, COLOURS if names else [MAIN] * len(bands), line.kind)
        canvas.name_axes(axes, terms[place], line.name if axes is all_axes[-1] else "")
    canvas.tick_dates(all_axes[-1].xaxis, line.kind)
    canvas.add_legend(figure, ", ".join(by), names)
    return figure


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


def _draw_bands(
    axes: Axes, bands: Sequence[Band], colours: Sequence[str], kind: pa.DataType | None
) -> None:
    for band, colour in zip(bands, colours, strict=False):
        x = canvas.on_axis(band.x, kind)
        axes.fill_between(x, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
        axes.plot(x, band.y, color=colour, linewidth=1.1, marker="." if len(x) < 60 else "")
    if all(np.isnan(band.y).all() for band in bands):
        canvas.say_empty(axes)
