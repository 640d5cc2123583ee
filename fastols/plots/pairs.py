"""The scatter-plot matrix."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastols.errors import DataError, shorten
from fastols.formula.design import level_label
from fastols.formula.expressions import NUMERIC, require_condition
from fastols.formula.names import Names
from fastols.formula.syntax import Node
from fastols.inference.describing import correlations
from fastols.io.arrays import canonical, contiguous, kind_of_type
from fastols.io.printing import within_calendar
from fastols.io.scans import Source, Wanted
from fastols.io.sources import open_source
from fastols.kernels.compiler import Floats, Ints
from fastols.machine import default_threads
from fastols.plots import canvas
from fastols.plots.canvas import ACCENT, COLOURS, MAIN, MOST_PANELS, label
from fastols.plots.thinning import bin_edges, box, visible
from fastols.results.new_rows import some_rows
from fastols.rows.data import Data
from fastols.rows.doubles import doubles
from fastols.rows.executor import Executor

_MOST_LEVELS = 20


class _Column(NamedTuple):
    """A row and a column of the matrix."""

    name: str
    values: Floats  # A factor's are the codes of its levels.
    levels: Sequence[str] | None = None


def plot_pairs(source: Source, columns: Any, color: str | None, subset: Node | None) -> Figure:
    """A matrix of each column against each other, with their histograms on its diagonal."""
    names = Names(source.names)
    coloured = [] if color is None else names.find_all([color])
    chosen = source.numeric_columns(coloured) if columns is None else names.find_all(columns)
    if not 2 <= len(chosen) <= MOST_PANELS:
        raise DataError(f"pairs draws 2 to {MOST_PANELS} columns, not {len(chosen)}. Name those.")
    read = [*chosen, *coloured, *(subset.columns() if subset else ())]
    opened = Data.open(source, Wanted(list(dict.fromkeys(read))), subset=subset)
    table = opened.scan.whole(opened.ordered)
    if subset is not None:
        require_condition(subset, opened.kinds)
        table = some_rows(table, opened.block(table).table_rows())
    if not table.num_rows:
        raise DataError("There are no rows to plot.")
    found = [
        _Column(name, doubles(contiguous(table.column(name))))
        if opened.kinds[name] in NUMERIC
        else _factor(opened, table, name, _MOST_LEVELS)
        for name in chosen
    ]
    correlation = _correlations(table, found)
    if not coloured:
        return _draw_matrix(found, correlation, None)
    return _draw_matrix(found, correlation, _factor(opened, table, coloured[0], len(COLOURS)))


def _factor(opened: Data, table: pa.Table, name: str, most: int) -> _Column:
    values = canonical(contiguous(table.column(name)))
    if kind_of_type(values.type) == "other":
        raise DataError(f"{shorten(name)} is not a number, text, date or boolean. Cast it first.")
    levels = pc.unique(values).drop_null()
    if len(levels) > most:
        raise DataError(
            f"{shorten(name)} has {len(levels):,} levels, and at most {most} can be told apart. "
            "Leave it out, or merge some."
        )
    order = opened.scan.categories.get(name)
    levels = levels.sort() if order is None else order.filter(pc.is_in(order, value_set=levels))
    codes = doubles(pc.index_in(values, value_set=levels))
    return _Column(name, codes, list(map(level_label, within_calendar(levels).to_pylist())))


def _correlations(table: pa.Table, columns: Sequence[_Column]) -> dict[tuple[int, int], float]:
    """Pearson's r for each pair of numeric columns, by its cell above the diagonal."""
    places = [place for place, column in enumerate(columns) if column.levels is None]
    if len(places) < 2:
        return {}
    numeric = [columns[place].name for place in places]
    _, found = correlations(
        Data.open(open_source(table), Wanted(numeric)), Executor(default_threads()), numeric
    )
    return dict(zip(combinations(places, 2), found["r"][0], strict=True))


def _draw_matrix(
    columns: Sequence[_Column], correlation: Mapping[tuple[int, int], float], hue: _Column | None
) -> Figure:
    size, legend = len(columns), (hue.levels or []) if hue else []
    codes = np.nan_to_num(hue.values, nan=-1) if hue else np.zeros(len(columns[0].values))
    colours, side = codes.astype(np.int64), min(1.0 + 1.7 * size, 14)
    figure = canvas.NotebookFigure(figsize=(side + 1.2 * bool(legend), side), layout="constrained")
    grid = figure.subplots(size, size, sharex="col", squeeze=False)
    for row, column in product(range(size), repeat=2):
        axes, x, y = grid[row, column], columns[column], columns[row]
        if row == column:
            _draw_histogram(axes, x, colours)
        elif (row, column) in correlation:
            _draw_correlation(axes, correlation[row, column])
        else:
            _draw_pair(axes, x, y, colours)
        _set_ticks(axes.xaxis, x)
        axes.tick_params(labelsize=7, labelleft=column == 0, length=2)
    _label_edges(grid, columns)
    figure.align_labels()
    if hue:
        canvas.add_legend(figure, hue.name, legend)
    return figure


def _label_edges(grid: np.ndarray, columns: Sequence[_Column]) -> None:
    # The first row starts with a histogram, so its scale goes at its other end.
    grid[0, -1].yaxis.tick_right()
    grid[0, -1].tick_params(labelright=True)
    for place, column in enumerate(columns):
        grid[-1, place].set_xlabel(label(column.name, 22), fontsize=9)
        grid[place, 0].set_ylabel(label(column.name, 22), fontsize=9)
        grid[-1, place].tick_params(axis="x", labelrotation=90 if column.levels else 0)


def _set_ticks(axis: Axis, column: _Column) -> None:
    if column.levels is None:
        axis.set_major_locator(MaxNLocator(3))
    else:
        axis.set_ticks(range(len(column.levels)), [label(name, 14) for name in column.levels])


def _draw_histogram(axes: Axes, column: _Column, colours: Ints) -> None:
    """Stacked by colour, with the rows that have none on top."""
    known = np.isfinite(column.values)
    values, colours = column.values[known], colours[known]
    edges = np.arange(len(column.levels) + 1) - 0.5 if column.levels else bin_edges(values)
    codes = np.array([*range(colours.max(initial=0) + 1), -1])
    bottom = np.zeros(len(edges) - 1)
    for code, colour in zip(codes, canvas.colours_of(codes), strict=True):
        top = bottom + np.histogram(values[colours == code], edges)[0]
        axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, alpha=0.7)
        bottom = top
    axes.set_yticks([])


def _draw_correlation(axes: Axes, r: float) -> None:
    axes.set_facecolor("white" if np.isnan(r) else colormaps["RdBu"]((r + 1) / 2))
    text = "undefined" if np.isnan(r) else f"{r:z.2f}"
    colour = "white" if abs(r) > 0.6 else "black"
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=colour)
    axes.set_yticks([])


def _draw_pair(axes: Axes, x: _Column, y: _Column, colours: Ints) -> None:
    """Points for two numbers, counts for two factors, and boxes for one of each."""
    known = np.isfinite(x.values) & np.isfinite(y.values)
    if x.levels is None and y.levels is None:
        _draw_points(axes, x.values, y.values, colours)
    elif x.levels is None:
        _draw_boxes(axes, y.values[known], x.values[known], "horizontal")
    elif y.levels is None:
        _draw_boxes(axes, x.values[known], y.values[known], "vertical")
    else:
        cells = (y.values * len(x.levels) + x.values)[known].astype(np.int64)
        counts = np.bincount(cells, minlength=len(x.levels) * len(y.levels))
        _draw_counts(axes, counts.reshape(len(y.levels), len(x.levels)))
    _set_ticks(axes.yaxis, y)


def _draw_points(axes: Axes, x: Floats, y: Floats, colours: Ints) -> None:
    shown = visible(x, y)
    style = canvas.dots(len(shown))
    style["s"] /= 2
    axes.scatter(x[shown], y[shown], c=canvas.colours_of(colours[shown]), **style)


def _draw_boxes(
    axes: Axes, codes: Floats, values: Floats, orientation: Literal["horizontal", "vertical"]
) -> None:
    if present := np.unique(codes).astype(np.int64).tolist():
        axes.bxp(
            [box(values[codes == code]) for code in present],
            present,
            widths=0.6,
            orientation=orientation,
            manage_ticks=False,
            medianprops={"color": ACCENT},
            flierprops={"marker": ".", "markersize": 3},
        )


def _draw_counts(axes: Axes, counts: Ints) -> None:
    y, x = np.nonzero(counts)
    largest = min(300, 4000 / max(*counts.shape, 1) ** 2)
    axes.scatter(x, y, largest * counts[y, x] / counts.max(initial=1), MAIN, linewidths=0)
    axes.set_ylim(-0.6, len(counts) - 0.4)
