"""The sections of the report of many models."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import buffer_of, contiguous
from fastols.kernels.compiler import Floats, Ints
from fastols.plots.canvas import MOST_PANELS
from fastols.plots.coef import plot_coef_across, plot_distributions
from fastols.plots.fit import plot_fits
from fastols.plots.models import ManyModels, numbers
from fastols.report import wording
from fastols.report.kinds_of_many import particular_sections
from fastols.report.listing import NAMED, listing, lowest
from fastols.report.page import Cells, Image, Section, image, picture_of
from fastols.report.printed import quartile_rows
from fastols.report.side_by_side import side_by_side
from fastols.results import model_tables
from fastols.results.catalogue import Entries

_FAR_OUT = 5.0  # Robust standard deviations from the median.
_FEWEST = 10  # Models, among which one can be called far out.
_SD_PER_MAD = 1.4826


def sections_of_many(models: ManyModels) -> list[Section]:
    """The statuses, the estimates across the models, their checks, and those worth a look."""
    glance, checks = models.table(model_tables.glance), models.diagnose()
    statuses = [
        [status, f"{count:,}", wording.STATUS_MEANINGS[status].split(". ")[0].rstrip(".")]
        for status, count in models.status_counts.items()
    ]
    sections = [Section("Status", [Cells([["Status", "Models", "Meaning"], *statuses], (0, 2))])]
    if models.terms:
        sections += particular_sections(models)
        if models.catalogue.has_rows and len(models) <= MOST_PANELS:
            sections.append(
                Section("Fit", [picture_of(plot_fits, models, "The rows and the fits")])
            )
        sections.append(Section("Across the models", list(_distributions(models, glance))))
        reason = wording.NO_TESTS if models.catalogue.has_rows else wording.NO_ROWS
        sections.append(
            Section("Assumptions", [reason] if checks is None else list(_flags(checks)))
        )
    if named := list(_worth_a_look(models, glance, checks)):
        sections.append(Section("Worth a look", named))
    return sections


def _distributions(models: ManyModels, glance: pa.Table) -> Iterator[str | Cells | Image]:
    few = len(models) <= MOST_PANELS  # Quartiles and histograms of so few would say little.
    if few:
        sheet = side_by_side([models.catalogue], None)
        yield Cells([row for rows in sheet.spelt("".join) for row in rows])
        yield from sheet.notes
    else:
        yield Cells(quartile_rows(models.tidy, glance))
    yield image(plot_coef_across(models), "Each coefficient across the models")
    if not few and np.isfinite(r_squared := numbers(glance, "r_squared")).any():
        yield image(plot_distributions(models, {"R²": r_squared}), "R² across the models")


def _flags(checks: pa.Table) -> Iterator[Cells | str]:
    flags, rows = checks.column("flags").cast(pa.string()), []
    for name, (assumption, check, _) in wording.CHECKS.items():
        flagged = pc.sum(pc.match_substring(flags, name), min_count=0).as_py()
        checked = checks.num_rows - checks.column(name).null_count
        rows.append([assumption, check, f"{flagged:,}", f"{checked:,}"])
    yield Cells([["Assumption", "Check", "Models flagged", "Of"], *rows], (0, 1))
    low, median, high = pc.quantile(checks.column("durbin_watson"), [0.25, 0.5, 0.75]).to_pylist()
    if median is not None:
        spread = f"Its median is {median:.3g}, and its quartiles are {low:.3g} and {high:.3g}."
        yield f"{wording.DURBIN_WATSON} {spread}"


def _worth_a_look(
    models: ManyModels, glance: pa.Table, checks: pa.Table | None
) -> Iterator[str | Cells]:
    status, r_squared = contiguous(glance.column("status")), numbers(glance, "r_squared")
    codes = buffer_of(status.indices, np.int32)
    usual = [
        ("status", "Status", np.array(status.dictionary.to_pylist(), object)[codes]),
        ("nobs", "Rows", numbers(glance, "nobs").astype(np.int64)),
        ("r_squared", "R²", r_squared),
    ]
    troubled = np.where(codes == status.dictionary.index("ok").as_py(), np.nan, codes)
    count = np.isfinite(troubled).sum()
    about = "Not ok:" if count <= NAMED else f"The worst {NAMED} of {count:,} that are not ok:"
    yield from listing(models, about, lowest(troubled), usual)
    if not models.is_scan:  # In a scan most models explain nothing, and the hits stand out.
        yield from listing(models, "The lowest R²:", lowest(r_squared), usual)
        chosen, which = _unusual(models)
        about = "A coefficient far from those of the other models:"
        yield from listing(models, about, chosen, [*usual, *which])
    if checks is not None:
        cooks = numbers(checks, "max_cooks_d")
        chosen = lowest(np.where(cooks > model_tables.FLAGGED_ABOVE["max_cooks_d"], -cooks, np.nan))
        columns = [*usual, ("cooks_d", "Cook's distance", cooks)]
        yield from listing(models, "One row dominates the fit:", chosen, columns)


def _by_formula(models: ManyModels) -> Iterator[tuple[int, Floats]]:
    """Each coefficient's place and estimates, for one formula at a time: its meaning may differ."""
    parts = models.catalogue.parts
    owners = models.table(lambda part: Entries({"owner": np.full(part.size, parts.index(part))}))
    owner = numbers(owners, "owner")
    for place, term in enumerate(models.terms):
        values = models.by_model(term)
        numbered, counts = np.unique(owner[np.isfinite(values)], return_counts=True)
        for number in numbered[counts >= _FEWEST]:
            yield place, np.where(owner == number, values, np.nan)


def _unusual(models: ManyModels) -> tuple[Ints, list[tuple[str, str, np.ndarray]]]:
    """The models with an estimate far from the median of their formula's, and which estimate that is."""
    size, terms = len(models), list(models.terms)
    farthest, culprit, value = np.zeros(size), np.zeros(size, np.int64), np.zeros(size)
    for place, values in _by_formula(models):
        median = np.nanmedian(values)
        gaps = np.abs(values - median)
        # The floor keeps rounding noise among equal estimates from counting as a distance.
        distances = gaps / max(_SD_PER_MAD * np.nanmedian(gaps), 1e-9 * abs(median), 1e-300)
        further = distances > farthest
        farthest[further] = distances[further]
        culprit[further] = place
        value[further] = values[further]
    chosen = lowest(np.where(farthest > _FAR_OUT, -farthest, np.nan))
    names = np.array(terms or [""], object)[culprit]
    return chosen, [("term", "Coefficient", names), ("estimate", "Estimate", value)]
