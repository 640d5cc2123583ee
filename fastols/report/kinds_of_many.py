"""The sections that only some fits of many models have: lists of formulas, scans and pools."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastols.formula.terms import EACH_PREDICTOR
from fastols.inference.multiplicity import adjust_p_values
from fastols.io.printing import show
from fastols.plots.across import plot_p_values, plot_pooled
from fastols.plots.models import ManyModels
from fastols.report.listing import listing, lowest
from fastols.report.page import Cells, Image, Section, cells, image
from fastols.results import pooling

_MOST_TERMS, _MOST_ROWS = 6, 24
_HITS = {"estimate": "Estimate", "std_error": "Std. error", "p_value": "p"}
_MOVED = {"raw_estimate": "Raw estimate", "raw_std_error": "Its error"}
_MOVED |= {"estimate": "Pooled estimate", "std_error": "Its error", "shrinkage": "Shrinkage"}
_POOLS = {"term": "Term", "mean": "Mean", "mean_std_error": "Its error"}
_POOLS |= {"sd": "SD of the groups", "n_models": "Models"}


def particular_sections(models: ManyModels) -> Iterator[Section]:
    """Whichever of those sections a fit calls for."""
    if len(models.catalogue.parts) > 1:
        yield Section("Formulas", list(_formulas(models)))
    if models.is_scan and (terms := _having(models, _scanned(models), "p_value")):
        yield Section("Top hits", list(_hits(models, terms)))
    if "shrinkage" in models.tidy.column_names:
        yield Section("Pooling", list(_pooling(models)))


def _having(models: ManyModels, terms: Sequence[str], statistic: str) -> list[str]:
    """The first few coefficients that have a statistic in any model."""
    known = (term for term in terms if term in models.terms)
    found = [term for term in known if np.isfinite(models.by_model(term, statistic)).any()]
    return found[:_MOST_TERMS]


def _formulas(models: ManyModels) -> Iterator[str | Cells]:
    parts = sorted(models.catalogue.parts, key=lambda part: -part.size)
    rows = [[show(part.model.formula.text, 100), f"{part.size:,}"] for part in parts[:_MOST_ROWS]]
    yield Cells([["Formula", "Models"], *rows])
    yield from _first_rows(len(parts))


def _first_rows(count: int) -> list[str]:
    return [f"The first {_MOST_ROWS} of {count:,} rows."] * (count > _MOST_ROWS)


def _scanned(models: ManyModels) -> list[str]:
    """The coefficients of a scanned predictor or, if only the response is scanned, the slopes."""
    slopes = [
        one for part in models.catalogue.parts for one in part.model.coefficients if one.column
    ]
    scanned = [one for one in slopes if EACH_PREDICTOR in one.term.variables]
    return list(dict.fromkeys(one.name for one in scanned or slopes))


def _columns(
    models: ManyModels, term: str, headings: dict[str, str]
) -> list[tuple[str, str, np.ndarray]]:
    return [(name, heading, models.by_model(term, name)) for name, heading in headings.items()]


def _hits(models: ManyModels, terms: Sequence[str]) -> Iterator[str | Cells | Image]:
    for term in terms:
        p = models.by_model(term, "p_value")
        adjusted = adjust_p_values(p, "BH")
        name = "the scanned predictor" if term == EACH_PREDICTOR.label else show(term, 60)
        about = (
            f"The smallest p-values of {name}. Of {np.isfinite(p).sum():,} tests, "
            f"{(adjusted < 0.05).sum():,} pass at a false discovery rate of 5%."
        )
        columns = [*_columns(models, term, _HITS), ("adjusted_p", "Adjusted (BH)", adjusted)]
        # Among p-values that have underflowed to 0, the largest t comes first.
        order = np.where(p > 0, p, -np.abs(models.by_model(term, "t_value")))
        yield from listing(models, about, lowest(order), columns)
    yield image(plot_p_values(models, terms), "Histograms of the p-values")


def _pooling(models: ManyModels) -> Iterator[str | Cells | Image]:
    pools = pooling.pools(models.catalogue)
    keys = {name: show(name) for name in pools.column_names if name not in _POOLS}
    yield cells(pools.slice(0, _MOST_ROWS), keys | _POOLS)
    yield from _first_rows(pools.num_rows)
    terms = _having(models, list(models.terms), "shrinkage")
    if terms:
        yield image(plot_pooled(models, terms), "Pooled estimates against the raw ones")
    for term in terms:
        moves = np.abs(models.by_model(term) - models.by_model(term, "raw_estimate"))
        about = f"The estimates of {show(term, 60)} that moved most:"
        yield from listing(models, about, lowest(-moves), _columns(models, term, _MOVED))
