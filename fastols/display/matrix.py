"""The scatter-plot matrix."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastols.display import canvas
from fastols.display.canvas import MAIN, label
from fastols.display.shapes import Boxes, Cell, Cloud, Correlation, Counts, Legend, Stack, Variable


def draw_matrix(
    variables: Sequence[Variable], cells: Mapping[tuple[int, int], Cell], legend: Legend
) -> Figure:
    size = len(variables)
    side = min(1.0 + 1.7 * size, 14)
    figure = canvas.Picture(figsize=(side + 1.2 * bool(legend.names), side), layout="constrained")
    grid = figure.subplots(size, size, sharex="col", squeeze=False)
    for (row, column), cell in cells.items():
        axes = grid[row, column]
        _draw_cell(axes, cell)
        _set_ticks(axes.xaxis, variables[column])
        if isinstance(cell, Stack | Correlation):
            axes.set_yticks([])
        else:
            _set_ticks(axes.yaxis, variables[row])
        axes.tick_params(labelsize=7, labelleft=column == 0, length=2)
    # The first row starts with a histogram, so its scale goes at its other end.
    grid[0, -1].yaxis.tick_right()
    grid[0, -1].tick_params(labelright=True)
    for place, variable in enumerate(variables):
        grid[-1, place].set_xlabel(label(variable.name, 22), fontsize=9)
        grid[place, 0].set_ylabel(label(variable.name, 22), fontsize=9)
        grid[-1, place].tick_params(axis="x", labelrotation=90 if variable.levels else 0)
    figure.align_labels()
    if legend.names:
        canvas.add_legend(figure, *legend)
    return figure


def _set_ticks(axis: Axis, variable: Variable) -> None:
    if variable.levels is None:
        axis.set_major_locator(MaxNLocator(3))
    else:
        axis.set_ticks(range(len(variable.levels)), [label(name, 14) for name in variable.levels])


def _draw_cell(axes: Axes, cell: Cell) -> None:
    match cell:
        case Cloud(points, colours):
            style = canvas.dots(len(colours))
            axes.scatter(*points, c=canvas.colours_of(colours), **style | {"s": style["s"] / 2})
        case Correlation(r):
            axes.set_facecolor("white" if np.isnan(r) else colormaps["RdBu"]((r + 1) / 2))
            text = "undefined" if np.isnan(r) else f"{r:z.2f}"
            colour = "white" if abs(r) > 0.6 else "black"
            axes.text(
                0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=colour
            )
        case Stack():
            _draw_stack(axes, cell)
        case Boxes(boxes, upright) if boxes:
            axes.bxp(
                [box._asdict() for box in boxes.values()],
                list(boxes),
                widths=0.6,
                orientation="vertical" if upright else "horizontal",
                manage_ticks=False,
                medianprops={"color": canvas.ACCENT},
                flierprops={"marker": ".", "markersize": 3},
            )
        case Counts(table):
            y, x = np.nonzero(table)
            largest = min(300, 4000 / max(*table.shape, 1) ** 2)
            axes.scatter(x, y, largest * table[y, x] / table.max(initial=1), MAIN, linewidths=0)
            axes.set_ylim(-0.6, len(table) - 0.4)


def _draw_stack(axes: Axes, stack: Stack) -> None:
    tops = stack.counts.cumsum(axis=0)
    colours = canvas.colours_of(np.array([*range(len(tops) - 1), -1]))
    for top, counts, colour in zip(tops, stack.counts, colours, strict=True):
        axes.stairs(top, stack.edges, baseline=top - counts, fill=True, color=colour, alpha=0.7)
