"""Write the report of a Fit."""

import os

import numpy as np

from fastols.display import page
from fastols.display.shapes import Section
from fastols.display.text import AFTER_SEARCH, Heading
from fastols.io.writers import replacing
from fastols.pictures.estimates import Estimates
from fastols.pictures.report_many import sections_of_many
from fastols.pictures.report_one import sections_of_one
from fastols.pictures.subject import Subject
from fastols.results.catalogue import Catalogue


def write_report(catalogue: Catalogue, heading: Heading, path: str | os.PathLike[str]) -> None:
    # The destination is checked first, so that a bad one costs no drawing.
    with replacing(path, catalogue.paths) as scratch:
        title, *about = heading.lines()
        with np.errstate(all="ignore"):
            sections = _sections(catalogue)
        about += [AFTER_SEARCH] * heading.selected
        scratch.write_text(page.render(title, about, sections), "utf-8")


def _sections(catalogue: Catalogue) -> list[Section]:
    if not len(catalogue):
        return [Section("No models", ["The data has no rows, or a filter matched no model."])]
    if len(catalogue) == 1:
        return sections_of_one(Subject(catalogue))
    return sections_of_many(Estimates(catalogue))
