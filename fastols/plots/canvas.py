"""What every plot shares: the figure, its colours, axes of dates, and labels that stay text."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastols.errors import DataError
from fastols.formula.design import MICROSECONDS_A_DAY
from fastols.io.printing import show
from fastols.kernels.compiler import Floats

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#882255", "#999933", "#222222"),
)
MAIN, ACCENT, GREY = COLOURS[0], COLOURS[1], "#8a8a8a"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
MOST_PANELS = 12
_PANEL_WIDTH = 3.7  # Inches.
_CALENDAR = np.array(["0001-01-01T00:00:00", "9999-12-31T23:59:59"], "datetime64[s]")


class Band(NamedTuple):
    """Values along an axis, with their intervals."""

    x: np.ndarray
    y: Floats
    low: Floats
    high: Floats


class Request(NamedTuple):
    """The terms that a plot is asked for, and the caller's axes to draw it in."""

    terms: Sequence[str] | None = None
    ax: Axes | None = None


WHOLE = Request()


class NotebookFigure(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure) -> bytes:
    """The bytes of a figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def label(value: Any, width: int = 40) -> str:
    """Text that Matplotlib prints as it is: between two $ it would see mathematics."""
    return show(value, width).replace("$", r"\$")


def new_figure(title: str, width: float, height: float, note: str = "") -> Figure:
    """An empty figure with a title above and a note below. Its size is in inches."""
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    figure.suptitle(_wrapped(title, int(9.5 * width), 2), fontsize=11, fontweight="bold")
    if note:
        figure.supxlabel(_wrapped(note, int(15 * width), 4), fontsize=8, color="#555555")
    return figure


def _wrapped(text: str, width: int, most_lines: int) -> str:
    lines = textwrap.wrap(show(text, 1000), width, max_lines=most_lines, placeholder=" …")
    return "\n".join(label(line, width) for line in lines)


def grid_shape(count: int) -> tuple[int, int]:
    """The rows and columns of a grid of ``count`` panels."""
    columns = 2 if count == 4 else min(count, 3)
    return math.ceil(count / columns), columns


def grid_width(columns: int) -> float:
    """The width in inches of a figure with so many columns of panels."""
    return max(6.8, _PANEL_WIDTH * columns)


def panels(
    title: str, count: int, height: float, note: str = "", ax: Axes | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` axes, each ``height`` inches high, three to a row; or ``ax`` in its own."""
    if ax is not None:
        if count > 1:
            raise DataError(
                f"ax= holds one panel, and this plot has {count}. Ask for one, with terms=, "
                "filter() or a kind such as 'cooks', or leave out ax=."
            )
        return ax.figure.figure, [ax]
    rows, columns = grid_shape(count)
    figure = new_figure(title, grid_width(columns), 0.5 + height * rows, note)
    return figure, [styled(figure.add_subplot(rows, columns, k + 1)) for k in range(count)]


def styled(axes: Axes) -> Axes:
    """The same axes, with an open frame and few ticks."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    return axes


def name_axes(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Set a panel's title and the labels of its axes."""
    axes.set_title(label(title), fontsize=10)
    axes.set_xlabel(label(x), fontsize=9)
    axes.set_ylabel(label(y), fontsize=9)


def list_names(axes: Axes, names: Sequence[str]) -> None:
    """Name the places 0, 1, … from the top down."""
    axes.set_yticks(range(len(names)), [label(name, 44) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def is_dated(kind: pa.DataType | None) -> bool:
    """Whether a column of this type holds dates or timestamps."""
    return kind is not None and (pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def on_axis(values: Floats, kind: pa.DataType | None) -> np.ndarray:
    """The values as they are drawn: days as dates, if that is what their column holds."""
    if is_dated(kind):
        return np.round(values * MICROSECONDS_A_DAY).astype(np.int64).view("datetime64[us]")
    return values


class _CalendarLocator(dates.AutoDateLocator):
    """Ticks within the years 1 to 9999: Matplotlib raises beyond them, where a margin may lie."""

    def __call__(self) -> Any:
        first, last = dates.date2num(_CALENDAR)
        low, high = np.clip(sorted(self.axis.get_view_interval()), first, last)  # type: ignore[union-attr]
        ticks = np.asarray(self.tick_values(*dates.num2date([low, high])) if low < high else [])
        return ticks[(first <= ticks) & (ticks <= last)]


def tick_dates(axis: Axis, kind: pa.DataType | None) -> None:
    """Give an axis short dates as ticks, if that is what its column holds."""
    if is_dated(kind):
        locator = _CalendarLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def dots(count: int) -> dict[str, Any]:
    """The style of points, lighter the more there are."""
    size, alpha = (22, 0.8) if count < 100 else (12, 0.55) if count < 2000 else (6, 0.45)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count >= 2000}


def colours_of(codes: np.ndarray) -> np.ndarray:
    """The colour of each code, with grey for -1."""
    return np.array([*COLOURS, "#bbbbbb"])[codes]


def add_legend(owner: Figure | Axes, title: str, names: Sequence[str]) -> None:
    """Name the colours, if there are names.

    They are passed outright, since an artist's own label is dropped if it starts with _.
    """
    if not names:
        return
    handles = [Line2D([], [], color=colour, marker="o") for colour in COLOURS[: len(names)]]
    owner.legend(
        handles,
        [_wrapped(name, 30, 3) for name in names],
        title=label(title, 30),
        loc="best" if isinstance(owner, Axes) else "outside right center",
        frameon=False,
        fontsize=8,
        title_fontsize=9,
    )


def say_empty(axes: Axes) -> None:
    """Write in a panel that it has no estimates."""
    axes.text(0.5, 0.5, "No estimates", transform=axes.transAxes, ha="center", color=GREY)


def first_of(most: int, count: int, things: str) -> str:
    """A sentence for the note, if only the first ``most`` of ``count`` things are drawn."""
    return f" The first {most} of {count:,} {things}." * (count > most)
