"""The sections of the report of many models."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.display import text
from fastols.display.shapes import Cells, Image, Section
from fastols.io.arrays import buffer_of, contiguous
from fastols.kernels.compiler import Floats, Ints
from fastols.pictures import blocks
from fastols.pictures.estimates import Estimates, plot_estimates, plot_spreads
from fastols.pictures.subject import numbers
from fastols.results import model_tables

_NAMED = 10
_FAR_OUT = 5.0  # Robust standard deviations from the median.
_SD_PER_MAD = 1.4826


def sections_of_many(estimates: Estimates) -> list[Section]:
    catalogue = estimates.catalogue
    glance = catalogue.table(model_tables.glance)
    checks = model_tables.diagnose(catalogue) if catalogue.has_rows else None
    statuses = [
        [status, f"{count:,}", blocks.STATUS_MEANINGS[status].split(". ")[0].rstrip(".")]
        for status, count in catalogue.status_counts().items()
    ]
    sections = [Section("Status", [Cells([["Status", "Models", "Meaning"], *statuses], (0, 2))])]
    if estimates.terms:
        sections.append(Section("Across the models", list(_spreads(estimates, glance))))
        sections.append(
            Section("Assumptions", [blocks.NO_ROWS if checks is None else _flags(checks)])
        )
    if named := list(_worth_a_look(estimates, glance, checks)):
        sections.append(Section("Worth a look", named))
    return sections


def _spreads(estimates: Estimates, glance: pa.Table) -> Iterator[Cells | Image]:
    yield Cells(text.spreads(estimates.tidy, glance))
    yield blocks.image(plot_estimates(estimates), "Each coefficient across the models")
    if np.isfinite(r_squared := numbers(glance, "r_squared")).any():
        yield blocks.image(plot_spreads(estimates, {"R²": r_squared}), "R² across the models")


def _flags(checks: pa.Table) -> Cells:
    flags, rows = checks.column("flags").cast(pa.string()), []
    for name, (assumption, check, _) in blocks.CHECKS.items():
        flagged = pc.sum(pc.match_substring(flags, name), min_count=0).as_py()
        checked = checks.num_rows - checks.column(name).null_count
        rows.append([assumption, check, f"{flagged:,}", f"{checked:,}"])
    return Cells([["Assumption", "Check", "Models flagged", "Of"], *rows], (0, 1))


def _lowest(values: Floats) -> Ints:
    order = np.argsort(values, kind="stable")[:_NAMED]
    return order[np.isfinite(values[order])]


def _worth_a_look(
    estimates: Estimates, glance: pa.Table, checks: pa.Table | None
) -> Iterator[str | Cells]:
    def listing(about: str, models: Ints, more: dict[str, list[str]]) -> list[str | Cells]:
        own = blocks.cells(
            glance.take(models), {"status": "Status", "nobs": "Rows", "r_squared": "R²"}
        )
        names = [", ".join(estimates.keys.column_names), *map(estimates.name, models)]
        extra = [[heading, *values] for heading, values in more.items()]
        rows = [
            [name, *row, *rest] for name, row, *rest in zip(names, own.rows, *extra, strict=True)
        ]
        return [about, Cells(rows, (0, 1))] if len(models) else []

    status = contiguous(glance.column("status"))
    codes = buffer_of(status.indices, np.int32)
    troubled = np.where(codes == status.dictionary.index("ok").as_py(), np.nan, codes)
    count = np.isfinite(troubled).sum()
    about = "Not ok:" if count <= _NAMED else f"The worst {_NAMED} of {count:,} that are not ok:"
    yield from listing(about, _lowest(troubled), {})
    yield from listing("The lowest R²:", _lowest(numbers(glance, "r_squared")), {})
    yield from listing("A coefficient far from those of the other models:", *_unusual(estimates))
    if checks is not None:
        cooks = numbers(checks, "max_cooks_d")
        models = _lowest(
            np.where(cooks > model_tables.FLAGGED_ABOVE["max_cooks_d"], -cooks, np.nan)
        )
        distances = [f"{distance:.3g}" for distance in cooks[models]]
        yield from listing("One row dominates the fit:", models, {"Cook's distance": distances})


def _unusual(estimates: Estimates) -> tuple[Ints, dict[str, list[str]]]:
    """The models with an estimate far from the median, and which estimate that is."""
    size, terms = len(estimates.catalogue), list(estimates.terms)
    farthest, culprit, value = np.zeros(size), np.zeros(size, np.int64), np.zeros(size)
    for place, values in enumerate(map(estimates.by_model, terms)):
        median = np.nanmedian(values)
        gaps = np.abs(values - median)
        # The floor keeps rounding noise among equal estimates from counting as a distance.
        distances = gaps / max(_SD_PER_MAD * np.nanmedian(gaps), 1e-9 * abs(median), 1e-300)
        further = distances > farthest
        farthest[further] = distances[further]
        culprit[further] = place
        value[further] = values[further]
    models = _lowest(np.where(farthest > _FAR_OUT, -farthest, np.nan))
    return models, {
        "Coefficient": [text.show(terms[place], 60) for place in culprit[models]],
        "Estimate": [text.show(float(estimate)) for estimate in value[models]],
    }
