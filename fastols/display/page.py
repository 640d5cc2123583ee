"""The report as HTML. Everything is escaped, and nothing is fetched."""

import base64
from collections.abc import Sequence
from importlib import resources

import jinja2

from fastols.display.shapes import Section


def render(title: str, about: Sequence[str], sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    source = resources.files("fastols.display").joinpath("page.html").read_text("utf-8")
    return environment.from_string(source).render(title=title, about=about, sections=sections)
