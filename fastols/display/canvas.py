"""What every picture shares: the figure, its colours, and labels that stay text."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastols.display.text import show

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#882255", "#999933", "#222222"),
)
MAIN, ACCENT, GREY = COLOURS[0], COLOURS[1], "#8a8a8a"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
MOST_PANELS = 12
_PANEL_WIDTH = 3.7  # Inches.


class Picture(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def label(value: Any, width: int = 40) -> str:
    """Text that Matplotlib prints as it is: between two $ it would see mathematics."""
    return show(value, width).replace("$", r"\$")


def new_figure(title: str, width: float, height: float, note: str = "") -> Figure:
    figure = Picture(figsize=(width, height), layout="constrained")
    figure.suptitle(_wrapped(title, int(9.5 * width), 2), fontsize=11, fontweight="bold")
    if note:
        figure.supxlabel(_wrapped(note, int(15 * width), 4), fontsize=8, color="#555555")
    return figure


def _wrapped(text: str, width: int, most_lines: int) -> str:
    lines = textwrap.wrap(show(text, 1000), width, max_lines=most_lines, placeholder=" …")
    return "\n".join(label(line, width) for line in lines)


def grid_shape(count: int) -> tuple[int, int]:
    columns = 2 if count == 4 else min(count, 3)
    return math.ceil(count / columns), columns


def grid_width(columns: int) -> float:
    return max(6.8, _PANEL_WIDTH * columns)


def panels(title: str, count: int, height: float, note: str = "") -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` axes, each ``height`` inches high, three to a row."""
    rows, columns = grid_shape(count)
    figure = new_figure(title, grid_width(columns), 0.5 + height * rows, note)
    return figure, [styled(figure.add_subplot(rows, columns, k + 1)) for k in range(count)]


def styled(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    return axes


def name_axes(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    axes.set_title(label(title), fontsize=10)
    axes.set_xlabel(label(x), fontsize=9)
    axes.set_ylabel(label(y), fontsize=9)


def shorten_dates(axis: Axis, values: np.ndarray) -> None:
    if values.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def dots(count: int) -> dict[str, Any]:
    """The style of points, lighter the more there are."""
    size, alpha = (22, 0.8) if count < 100 else (12, 0.55) if count < 2000 else (6, 0.45)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count >= 2000}


def colours_of(codes: np.ndarray) -> np.ndarray:
    """Grey stands for -1."""
    return np.array([*COLOURS, "#bbbbbb"])[codes]


def add_legend(figure: Figure, title: str, names: Sequence[str]) -> None:
    """The names are passed outright, since an artist's own label is dropped if it starts with _."""
    handles = [Line2D([], [], color=colour, marker="o") for colour in COLOURS[: len(names)]]
    figure.legend(
        handles,
        [label(name, 30) for name in names],
        title=label(title, 30),
        loc="outside right center",
        frameon=False,
        fontsize=8,
        title_fontsize=9,
    )


def say_empty(axes: Axes, message: str = "No estimates") -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", color=GREY)
