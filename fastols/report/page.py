"""The blocks of a report, and their HTML. Everything is escaped, and nothing is fetched."""

import base64
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple, TypeVar

import jinja2
import pyarrow as pa
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.io.arrays import printable
from fastols.io.printing import show, show_p
from fastols.plots.canvas import png_of

Drawn = TypeVar("Drawn")


class Cells(NamedTuple):
    """A table of a page. Its first row is the heading."""

    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)


class Image(NamedTuple):
    """A plot, with the text that stands for it where it cannot be seen."""

    png: bytes
    description: str


class Equation(NamedTuple):
    """The fitted equation."""

    text: str


class Meanings(NamedTuple):
    """A list of sentences."""

    sentences: Sequence[tuple[str, str]]  # Each after the name of what it is about.


class Section(NamedTuple):
    """A title and its blocks, of which a string is a paragraph."""

    title: str
    blocks: Sequence[str | Cells | Image | Equation | Meanings]


def image(figure: Figure, description: str) -> Image:
    """A figure as a block of the page."""
    return Image(png_of(figure), description)


def picture_of(plot: Callable[[Drawn], Figure], models: Drawn, description: str) -> Image | str:
    """A picture, or why these models have none."""
    try:
        return image(plot(models), description)
    except DataError as error:
        return f"No picture. {error}"


def cell(name: str, value: Any) -> str:
    """The text of a value from the column ``name``."""
    if value is None or value != value:
        return "–"
    if name.endswith(("p_value", "_p")):
        return show_p(value)
    return f"{value:,}" if isinstance(value, int) else show(value, 80)


def cells(table: pa.Table, headings: Mapping[str, str]) -> Cells:
    """Those of some columns that a table has any values in, under their headings."""
    table = printable(table.select([name for name in headings if name in table.column_names]))
    names = [name for name in table.column_names if table[name].null_count < table.num_rows]
    rows = table.select(names).to_pylist()
    body = [[cell(name, value) for name, value in row.items()] for row in rows]
    texts = range(names.index("term") + 1 if "term" in names else 0)
    return Cells([[headings[name] for name in names], *body], texts)


def render(title: str, about: Sequence[str], sections: Sequence[Section]) -> str:
    """The whole page as HTML."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    source = resources.files("fastols.report").joinpath("page.html").read_text("utf-8")
    return environment.from_string(source).render(title=title, about=about, sections=sections)
