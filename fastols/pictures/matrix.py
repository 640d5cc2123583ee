"""The cells of a scatter-plot matrix."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from fastols.display import shapes
from fastols.display.canvas import COLOURS, MOST_PANELS
from fastols.display.matrix import draw_matrix
from fastols.errors import DataError, shorten
from fastols.formula.design import level_label
from fastols.formula.expressions import NUMERIC
from fastols.formula.names import Names
from fastols.inference.describing import correlations
from fastols.io.arrays import canonical, contiguous, kind_of_type
from fastols.io.scans import Wanted
from fastols.io.sources import open_source
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.threads import default_threads
from fastols.pictures.thinning import bin_edges, box, visible
from fastols.results.catalogue import listed
from fastols.rows.data import Reading
from fastols.rows.doubles import doubles
from fastols.rows.progress import Progress

_MOST_LEVELS = 20


class _Column(NamedTuple):
    values: Floats  # A factor's are the codes of its levels.
    levels: Sequence[str] | None = None


def plot_pairs(data: Any, columns: Any, color: str | None) -> Figure:
    source = open_source(data, [one for one in (*listed(columns), color) if isinstance(one, str)])
    names = Names(source.names)
    coloured = [] if color is None else names.find_all([color])
    chosen = source.numeric_columns(coloured) if columns is None else names.find_all(columns)
    if not 2 <= len(chosen) <= MOST_PANELS:
        raise DataError(f"pairs draws 2 to {MOST_PANELS} columns, not {len(chosen)}. Name those.")
    reading = _reading(source, list(dict.fromkeys([*chosen, *coloured])))
    table = reading.scan.whole(reading.ordered)
    if not table.num_rows:
        raise DataError("There are no rows to plot.")
    found = [
        _Column(doubles(contiguous(table.column(name))))
        if reading.kinds[name] in NUMERIC
        else _factor(reading, table, name, _MOST_LEVELS)
        for name in chosen
    ]
    colours, legend = np.zeros(table.num_rows, np.int64), shapes.Legend("", [])
    for name in coloured:
        codes, levels = _factor(reading, table, name, len(COLOURS))
        colours = np.nan_to_num(codes, nan=-1).astype(np.int64)
        legend = shapes.Legend(name, levels or [])
    cells = _correlations(table, chosen, found)
    for row, column in product(range(len(found)), repeat=2):
        if row == column:
            cells[row, column] = _stack(found[row], colours)
        elif (row, column) not in cells:
            cells[row, column] = _cell(found[column], found[row], colours)
    variables = [shapes.Variable(name, one.levels) for name, one in zip(chosen, found, strict=True)]
    return draw_matrix(variables, cells, legend)


def _reading(source: Any, names: Sequence[str]) -> Reading:
    return Reading(source, Wanted(names), [], None, default_threads(), Progress(None))


def _factor(reading: Reading, table: pa.Table, name: str, most: int) -> _Column:
    values = canonical(contiguous(table.column(name)))
    if kind_of_type(values.type) == "other":
        raise DataError(f"{shorten(name)} is not a number, text, date or boolean. Cast it first.")
    levels = pc.unique(values).drop_null()
    if len(levels) > most:
        raise DataError(
            f"{shorten(name)} has {len(levels):,} levels, and at most {most} can be told apart. "
            "Leave it out, or merge some."
        )
    order = reading.scan.categories.get(name)
    levels = levels.sort() if order is None else order.filter(pc.is_in(order, value_set=levels))
    codes = doubles(pc.index_in(values, value_set=levels))
    return _Column(codes, list(map(level_label, levels.to_pylist())))


def _correlations(
    table: pa.Table, names: Sequence[str], columns: Sequence[_Column]
) -> dict[tuple[int, int], shapes.Cell]:
    """Above the diagonal, for each pair of numeric columns."""
    places = [place for place, column in enumerate(columns) if column.levels is None]
    if len(places) < 2:
        return {}
    numeric = [names[place] for place in places]
    _, found = correlations(_reading(open_source(table), numeric), numeric)
    return dict(zip(combinations(places, 2), map(shapes.Correlation, found["r"][0]), strict=True))


def _stack(column: _Column, colours: Ints) -> shapes.Stack:
    known = np.isfinite(column.values)
    values, colours = column.values[known], colours[known]
    edges = np.arange(len(column.levels) + 1) - 0.5 if column.levels else bin_edges(values)
    codes = [*range(colours.max(initial=0) + 1), -1]
    return shapes.Stack(
        np.array([np.histogram(values[colours == k], edges)[0] for k in codes]), edges
    )


def _cell(x: _Column, y: _Column, colours: Ints) -> shapes.Cell:
    if x.levels is None and y.levels is None:
        shown = visible(x.values, y.values)
        return shapes.Cloud(shapes.Points(x.values[shown], y.values[shown]), colours[shown])
    known = np.isfinite(x.values) & np.isfinite(y.values)
    if x.levels is not None and y.levels is not None:
        cells = (y.values * len(x.levels) + x.values)[known].astype(np.int64)
        counts = np.bincount(cells, minlength=len(x.levels) * len(y.levels))
        return shapes.Counts(counts.reshape(len(y.levels), len(x.levels)))
    codes, values = (one.values[known] for one in ((y, x) if x.levels is None else (x, y)))
    boxes = {int(code): box(values[codes == code]) for code in np.unique(codes)}
    return shapes.Boxes(boxes, upright=x.levels is not None)
