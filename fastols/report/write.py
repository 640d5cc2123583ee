"""Write the report of a Fit."""

import os

import numpy as np

from fastols.io.writers import replacing
from fastols.plots.models import ManyModels, OneModel
from fastols.report.many_models import sections_of_many
from fastols.report.one_model import sections_of_one
from fastols.report.page import Section, render
from fastols.report.printed import AFTER_SEARCH, Heading
from fastols.results.catalogue import Catalogue


def write_report(catalogue: Catalogue, heading: Heading, path: str | os.PathLike[str]) -> None:
    """Write one self-contained HTML page, atomically."""
    # The destination is checked first, so that a bad one costs no drawing.
    with replacing(path, catalogue.paths) as scratch:
        title, *about = heading.lines()
        if len(heading.formulas) > 1:  # A section lists them.
            title, about = f"{len(heading.formulas):,} formulas", about[-1:]
        with np.errstate(all="ignore"):
            sections = _sections(catalogue)
        about += [AFTER_SEARCH] * heading.selected
        scratch.write_text(render(title, about, sections), "utf-8")


def _sections(catalogue: Catalogue) -> list[Section]:
    if not len(catalogue):
        return [Section("No models", ["The data has no rows, or a filter matched no model."])]
    if len(catalogue) == 1:
        return sections_of_one(OneModel(catalogue))
    return sections_of_many(ManyModels(catalogue))
