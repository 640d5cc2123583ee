"""``table``: a few models side by side."""

from collections.abc import Iterable

from fastols.api.fit import Fit, Names
from fastols.errors import DataError, check_choice
from fastols.report.layouts import LAYOUTS, TableFormat
from fastols.report.side_by_side import side_by_side
from fastols.results.keyed import as_list
from fastols.results.model_tables import check_terms

_MOST_MODELS = 12


def table(fits: Fit | Iterable[Fit], terms: Names = None, format: TableFormat = "text") -> str:
    """Up to 12 models side by side: estimates, errors, stars, absorbed effects, rows and R².

    ``fits`` is a Fit or several. ``terms`` picks coefficients, in order. ``format`` is ``"text"``,
    ``"markdown"``, ``"latex"`` or ``"html"``.
    """
    check_choice("format", format, tuple(LAYOUTS))
    listed = as_list(fits)
    if not all(isinstance(fit, Fit) for fit in listed):
        raise DataError("table takes a Fit, or a list of them. A rolling fit has no such table.")
    if not 0 < (count := sum(map(len, listed))) <= _MOST_MODELS:
        raise DataError(
            f"A table has 1 to {_MOST_MODELS} models, not {count:,}. "
            "Choose some with filter(), or use tidy()."
        )
    catalogues = [fit._catalogue for fit in listed]
    picked = None if terms is None else as_list(terms)
    check_terms(picked or (), [part.model for one in catalogues for part in one.parts])
    return LAYOUTS[format](side_by_side(catalogues, picked))
