"""The finished numbers that a picture or a page is drawn from."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy import ndarray


class Points(NamedTuple):
    x: ndarray
    y: ndarray


class Histogram(NamedTuple):
    counts: ndarray
    edges: ndarray


class Scatter(NamedTuple):
    points: Points
    named: Sequence[tuple[str, float, float]]  # The most influential rows, and where they stand.
    guides: Sequence[tuple[str, Points]] = ()  # Lines, each with a label or none.


class Diagnostics(NamedTuple):
    residuals: Scatter
    quantiles: Scatter
    scale: Scatter
    leverage: Scatter
    cooks: Scatter
    histogram: Histogram
    normal: Points
    weighted: bool


class Band(NamedTuple):
    """Values with their intervals."""

    x: ndarray
    y: ndarray
    low: ndarray
    high: ndarray


class Curves(NamedTuple):
    """A panel with a band for each level."""

    x_name: str
    y_name: str
    bands: Sequence[Band]
    points: Points | None = None
    levels: ndarray | None = None  # Of the points; -1 for a level that has no band.


class Legend(NamedTuple):
    title: str
    names: Sequence[str]


class Surface(NamedTuple):
    names: Sequence[str]  # Each of these has x, y and z.
    points: Sequence[ndarray]
    mesh: Sequence[ndarray]


class Intervals(NamedTuple):
    """A panel of estimates, whose ``x`` are places in a list of names."""

    title: str
    band: Band


class Spread(NamedTuple):
    """How a statistic varies across models."""

    title: str
    bulk: Histogram
    quartiles: ndarray  # With the least and the greatest.
    outliers: ndarray
    extremes: tuple[str, str]  # The names of the lowest model and of the highest.


class Box(NamedTuple):
    """Named as Matplotlib's ``bxp`` expects."""

    whislo: float
    q1: float
    med: float
    q3: float
    whishi: float
    fliers: ndarray


class Variable(NamedTuple):
    """A row and a column of a scatter-plot matrix."""

    name: str
    levels: Sequence[str] | None


class Cloud(NamedTuple):
    points: Points
    colours: ndarray


class Boxes(NamedTuple):
    boxes: dict[int, Box]  # By level.
    upright: bool


class Stack(NamedTuple):
    """A histogram for each colour, and last for the rows that have none."""

    counts: ndarray
    edges: ndarray


class Counts(NamedTuple):
    table: ndarray  # (levels of y, levels of x)


class Correlation(NamedTuple):
    r: float


Cell = Cloud | Boxes | Stack | Counts | Correlation


class Cells(NamedTuple):
    """A table of a page. Its first row is the heading."""

    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)


class Image(NamedTuple):
    png: bytes
    description: str


class Equation(NamedTuple):
    text: str


class Meanings(NamedTuple):
    sentences: Sequence[tuple[str, str]]  # Each after the name of what it is about.


class Section(NamedTuple):
    title: str
    blocks: Sequence[str | Cells | Image | Equation | Meanings]
