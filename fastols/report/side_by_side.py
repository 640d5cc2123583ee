"""What goes into a table of a few models side by side."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from fastols.io.arrays import printable
from fastols.io.printing import show
from fastols.report.layouts import Cell, Sheet
from fastols.report.printed import AFTER_SEARCH, stars_of
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.singles import singles

_LONGEST = 200
_STATISTICS = {"nobs": "Rows", "effective_nobs": "Effective rows", "r_squared": "R²"}
_STATISTICS |= {"within_r_squared": "Within R²", "penalty": "Penalty", "cv_rmse": "CV RMSE"}
_LEGEND = "Standard errors in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001."
_Facts = dict[str, str]  # A model's cells, by the names of their rows.


class _Column(NamedTuple):
    """One model."""

    response: str
    keys: _Facts
    coefficients: dict[str, dict[str, Any]]  # Its rows of ``tidy``.
    effects: _Facts
    options: _Facts
    statistics: _Facts


def side_by_side(catalogues: Sequence[Catalogue], terms: Sequence[str] | None) -> Sheet:
    """A column for each model. ``terms`` picks the coefficients, and gives their order."""
    columns = [_column(one, terms) for catalogue in catalogues for one in singles(catalogue)]
    head = [
        _row("", [f"({number})" for number in range(1, len(columns) + 1)]),
        _row("Response", [one.response for one in columns]),
        *_rows([one.keys for one in columns]),
    ]
    foot = [
        *_rows([one.effects for one in columns], absent="no"),
        *_rows([one.options for one in columns], usual={"Errors": "classical", "Status": "ok"}),
        *_rows([one.statistics for one in columns]),
    ]
    parts = [part for catalogue in catalogues for part in catalogue.parts]
    names = list(dict.fromkeys(name for one in columns for name in one.coefficients))
    if terms is not None:
        labels = {one.name: one.term.label for part in parts for one in part.model.coefficients}
        names.sort(key=lambda name: terms.index(name if name in terms else labels[name]))
    body = [row for name in names for row in _coefficient_rows(name, columns)]
    notes = [_LEGEND] * (len(body) > len(names))
    return Sheet(head, body, foot, notes + [AFTER_SEARCH] * any(part.selected for part in parts))


def _records(table: pa.Table) -> list[dict[str, Any]]:
    return printable(table).to_pylist()


def _column(catalogue: Catalogue, terms: Sequence[str] | None) -> _Column:
    (fitted,), spec = catalogue.parts, catalogue.spec
    (keys,) = _records(catalogue.table(lambda part: Entries({}))) or [{}]
    (glance,) = _records(catalogue.table(model_tables.glance))
    tidy = _records(catalogue.table(lambda part: model_tables.tidy(part, 0.95, terms)))
    formula, own = fitted.model.formula, set(catalogue.labels(fitted))
    response = keys.pop("response") if "response" in own - {*spec.by} else formula.response.label
    if "formula" in own - {*spec.by}:  # The rows say what it is, and more briefly.
        del keys["formula"]
    options = {
        "Offset": " + ".join(one.expression.label for one in formula.offsets),
        "Weights": spec.weights or "",
        "Method": spec.estimator.note or "",
        "Errors": spec.covariance.label * any(row["std_error"] is not None for row in tidy),
        "Status": glance["status"],
    }
    statistics = {
        title: _number(glance[name])
        for name, title in _STATISTICS.items()
        if glance.get(name) is not None and name not in keys
    }
    return _Column(
        response,
        {name: str(value) if value is not None else "null" for name, value in keys.items()},
        {row["term"]: row for row in tidy},
        {f"{':'.join(effect)} effects": "yes" for effect in formula.effects},
        options,
        statistics,
    )


def _number(value: float | None) -> str:
    """Four digits, with their zeros; a large number is written out in full."""
    if value is None:
        return "null"
    if isinstance(value, int) or value == 0 or 999.95 <= abs(value) < 1e9:
        return f"{value + 0.0:,.0f}"
    return f"{value:#.4g}"


def _row(name: str, texts: Sequence[str]) -> list[Cell]:
    return [Cell(show(text, _LONGEST)) for text in (name, *texts)]


def _rows(
    facts: Sequence[_Facts], absent: str = "", usual: _Facts | None = None
) -> Iterator[list[Cell]]:
    """A row for each fact, unless no model has more than the ``usual`` to say."""
    for name in dict.fromkeys(name for own in facts for name in own):
        texts = [own.get(name, absent) for own in facts]
        if usual is None or set(texts) - {"", usual.get(name)}:
            yield _row(name, texts)


def _coefficient_rows(name: str, columns: Sequence[_Column]) -> Iterator[list[Cell]]:
    """The estimates, and then the errors if any model has one."""
    rows = [one.coefficients.get(name, {}) for one in columns]
    yield _row(name, []) + [
        Cell(_number(row["estimate"]), stars_of(row["p_value"]).strip(".")) if row else Cell("")
        for row in rows
    ]
    errors = [row.get("std_error") for row in rows]
    if any(error is not None for error in errors):
        yield _row("", ["" if error is None else f"({_number(error)})" for error in errors])
