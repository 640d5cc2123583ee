"""The sections of the report of many models."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import buffer_of, contiguous
from fastols.io.printing import show
from fastols.kernels.compiler import Floats, Ints
from fastols.plots.coef import plot_coef_across, plot_distributions
from fastols.plots.models import ManyModels, numbers
from fastols.report import wording
from fastols.report.page import Cells, Image, Section, cells, image
from fastols.report.printed import quartile_rows
from fastols.results import model_tables

_NAMED = 10
_FAR_OUT = 5.0  # Robust standard deviations from the median.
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
        sections.append(Section("Across the models", list(_distributions(models, glance))))
        reason = models.catalogue.spec.refusal("diagnose") or wording.NO_ROWS
        sections.append(Section("Assumptions", [reason if checks is None else _flags(checks)]))
    if named := list(_worth_a_look(models, glance, checks)):
        sections.append(Section("Worth a look", named))
    return sections


def _distributions(models: ManyModels, glance: pa.Table) -> Iterator[Cells | Image]:
    yield Cells(quartile_rows(models.tidy, glance))
    yield image(plot_coef_across(models), "Each coefficient across the models")
    if np.isfinite(r_squared := numbers(glance, "r_squared")).any():
        yield image(plot_distributions(models, {"R²": r_squared}), "R² across the models")


def _flags(checks: pa.Table) -> Cells:
    flags, rows = checks.column("flags").cast(pa.string()), []
    for name, (assumption, check, _) in wording.CHECKS.items():
        flagged = pc.sum(pc.match_substring(flags, name), min_count=0).as_py()
        checked = checks.num_rows - checks.column(name).null_count
        rows.append([assumption, check, f"{flagged:,}", f"{checked:,}"])
    return Cells([["Assumption", "Check", "Models flagged", "Of"], *rows], (0, 1))


def _lowest(values: Floats) -> Ints:
    order = np.argsort(values, kind="stable")[:_NAMED]
    return order[np.isfinite(values[order])]


def _worth_a_look(
    models: ManyModels, glance: pa.Table, checks: pa.Table | None
) -> Iterator[str | Cells]:
    def listing(about: str, chosen: Ints, more: dict[str, list[str]]) -> list[str | Cells]:
        own = cells(glance.take(chosen), {"status": "Status", "nobs": "Rows", "r_squared": "R²"})
        names = [", ".join(models.keys.column_names), *map(models.name, chosen)]
        extra = [[heading, *values] for heading, values in more.items()]
        rows = [
            [name, *row, *rest] for name, row, *rest in zip(names, own.rows, *extra, strict=True)
        ]
        return [about, Cells(rows, (0, 1))] if len(chosen) else []

    status = contiguous(glance.column("status"))
    codes = buffer_of(status.indices, np.int32)
    troubled = np.where(codes == status.dictionary.index("ok").as_py(), np.nan, codes)
    count = np.isfinite(troubled).sum()
    about = "Not ok:" if count <= _NAMED else f"The worst {_NAMED} of {count:,} that are not ok:"
    yield from listing(about, _lowest(troubled), {})
    yield from listing("The lowest R²:", _lowest(numbers(glance, "r_squared")), {})
    yield from listing("A coefficient far from those of the other models:", *_unusual(models))
    if checks is not None:
        cooks = numbers(checks, "max_cooks_d")
        chosen = _lowest(
            np.where(cooks > model_tables.FLAGGED_ABOVE["max_cooks_d"], -cooks, np.nan)
        )
        distances = [f"{distance:.3g}" for distance in cooks[chosen]]
        yield from listing("One row dominates the fit:", chosen, {"Cook's distance": distances})


def _unusual(models: ManyModels) -> tuple[Ints, dict[str, list[str]]]:
    """The models with an estimate far from the median, and which estimate that is."""
    size, terms = len(models), list(models.terms)
    farthest, culprit, value = np.zeros(size), np.zeros(size, np.int64), np.zeros(size)
    for place, values in enumerate(map(models.by_model, terms)):
        median = np.nanmedian(values)
        gaps = np.abs(values - median)
        # The floor keeps rounding noise among equal estimates from counting as a distance.
        distances = gaps / max(_SD_PER_MAD * np.nanmedian(gaps), 1e-9 * abs(median), 1e-300)
        further = distances > farthest
        farthest[further] = distances[further]
        culprit[further] = place
        value[further] = values[further]
    chosen = _lowest(np.where(farthest > _FAR_OUT, -farthest, np.nan))
    return chosen, {
        "Coefficient": [show(terms[place], 60) for place in culprit[chosen]],
        "Estimate": [show(float(estimate)) for estimate in value[chosen]],
    }
