"""A Fit as text: its overview in a terminal or a notebook, and its summary."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import printable
from fastols.io.labels import settled_batches
from fastols.io.printing import show, show_p

PREVIEW_ROWS = 6
_PREVIEW_COLUMNS = 9
_PRINTED_ROWS, _PRINTED_WIDTH = 40, 120
_STARS = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
_QUARTILES = [0, 0.25, 0.5, 0.75, 1]
AFTER_SEARCH = "The terms were chosen by a search, which these p-values ignore: they are too small."


class Heading(NamedTuple):
    """What was fitted."""

    formulas: Sequence[str]
    by: Sequence[str]
    statuses: Mapping[str, int]
    weights: str | None = None
    vcov: str = "classical"
    selected: bool = False
    window: str | None = None
    note: str | None = None  # The estimator's.

    @property
    def n_models(self) -> int:
        """The number of models."""
        return sum(self.statuses.values())

    def lines(self) -> list[str]:
        """The formulas, then a line with the options and the count of each status."""
        lines = [show(formula, 200) for formula in self.formulas[:PREVIEW_ROWS]]
        lines += ["…"] * (len(self.formulas) > PREVIEW_ROWS)
        about = f"{self.n_models:,} model{'s' * (self.n_models != 1)}"
        about += f" by {', '.join(map(show, self.by))}" if self.by else ""
        options = {"window": self.window, "weights": self.weights, "errors": self.vcov}
        about += "".join(
            f", {name} {show(value)}"
            for name, value in options.items()
            if value not in (None, "classical")
        )
        about += f", {show(self.note, 200)}" if self.note else ""
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
        return [
            *lines,
            about + ", terms selected" * self.selected + (f": {counts}" if counts else ""),
        ]


class Printed(str):
    """Text that a notebook or a prompt shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """The lines of a table, whose columns are flush right but for those in ``left``."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[k]) if k in left else cell.rjust(widths[k])
            for k, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]


def _preview_cells(table: pa.Table) -> list[list[str]]:
    columns = [
        [show(name), *map(show, column.to_pylist())]
        for name, column in zip(table.column_names, printable(table).columns, strict=True)
    ]
    if len(columns) > _PREVIEW_COLUMNS:
        columns[_PREVIEW_COLUMNS - 2 : -1] = [["…"] * (table.num_rows + 1)]
    return list(map(list, zip(*columns, strict=True)))


def _remainder(heading: Heading, preview: pa.Table) -> list[str]:
    more = heading.n_models - preview.num_rows
    return [f"… and {more:,} {'more' if heading.window is None else 'earlier'}"] if more > 0 else []


def overview(heading: Heading, preview: pa.Table) -> str:
    """The heading and a few models' coefficients, as plain text."""
    cells = _preview_cells(preview)
    texts = [
        k
        for k, kind in enumerate(preview.schema.types[: len(cells[0]) - 1])
        if not pa.types.is_floating(kind)
    ]
    table = aligned(cells, [*texts, len(cells[0]) - 1])
    return "\n".join([*heading.lines(), "", *table, *_remainder(heading, preview)])


def tabulate(reader: pa.RecordBatchReader) -> str:
    """The top of a table, with all its columns."""
    rows, n_rows = [list(map(show, reader.schema.names))], 0
    for batch in settled_batches(reader):
        top = printable(pa.table(batch.slice(0, max(0, _PRINTED_ROWS - n_rows))))
        rows += (
            [show(cell, 80) for cell in row] for row in zip(*top.to_pydict().values(), strict=True)
        )
        n_rows += batch.num_rows
    numeric = pa.types.is_floating, pa.types.is_integer
    left = [
        k for k, kind in enumerate(reader.schema.types) if not any(test(kind) for test in numeric)
    ]
    more = [f"… and {n_rows - _PRINTED_ROWS:,} more rows. Write them all with -o FILE or -o -."]
    return "\n".join([*_folded(rows, left), *more * (n_rows > _PRINTED_ROWS)])


def _folded(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    """A table, which if it is too wide is cut into blocks of columns, with its rows numbered."""
    if max(map(len, lines := aligned(rows, left))) <= _PRINTED_WIDTH:
        return lines
    blocks, room = list[list[int]](), 0
    for place, column in enumerate(zip(*rows, strict=True)):
        if (width := 2 + max(map(len, column))) > room:
            blocks, room = [*blocks, []], _PRINTED_WIDTH - len(str(len(rows)))
        blocks[-1].append(place)
        room -= width
    lines = []
    for block in blocks:
        numbered = [[str(n or ""), *(row[k] for k in block)] for n, row in enumerate(rows)]
        lines += ["", *aligned(numbered, [at for at, k in enumerate(block, 1) if k in left])]
    return lines[1:]


def overview_html(heading: Heading, preview: pa.Table) -> str:
    """The overview as HTML, for a notebook."""

    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    names, *rows = _preview_cells(preview)
    body = "".join(f"<tr>{tagged('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{tagged('th', names)}</tr></thead><tbody>{body}</tbody></table>"
    content = tagged("div", heading.lines()) + table + tagged("div", _remainder(heading, preview))
    # The classes say that a $ in a name is not TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def summarise_one(
    heading: Heading, tidy: pa.Table, glance: pa.Table, residuals: Any, tests: str
) -> Printed:
    """One model's summary, laid out as R's ``summary.lm``.

    ``residuals`` is ``None`` if the rows are out of reach. ``tests`` is from ``tests_line``.
    """
    (fit,) = printable(glance).to_pylist()
    lines = heading.lines()
    keys = glance.column_names[: glance.column_names.index("status")]
    lines += [f"{show(name)}: {show(fit[name], 200)}" for name in keys]
    if fit["df_model"] is None:
        reason = f"No estimates: {fit['nobs']:,} usable rows, {fit['n_dropped']:,} dropped."
        return Printed("\n".join([*lines, "", reason]))
    lines += ["", "Weighted residuals:" if heading.weights else "Residuals:"]
    if residuals is None:
        lines.append("These need the rows, which this Fit cannot read again.")
    else:
        quartiles = [show(float(value)) for value in np.quantile(residuals, _QUARTILES)]
        lines += aligned([["Min", "1Q", "Median", "3Q", "Max"], quartiles], left=())
    if "cv_rmse" in fit:
        return Printed("\n".join([*lines, "", "Coefficients:", *_penalised_lines(tidy, fit)]))
    lines += [
        "",
        "Coefficients:",
        *_coefficient_lines(tidy),
        "",
        *_fit_lines(fit, heading.vcov != "classical"),
        *[tests] * bool(tests),
    ]
    return Printed("\n".join([*lines, *[AFTER_SEARCH] * heading.selected]))


def tests_line(fitted: Any) -> str:
    """The degrees of freedom of a ``Fitted`` model's tests, if they are not just its residuals'."""
    (df,) = fitted.statistics.get("df_test", [np.nan])
    if not np.isfinite(df):
        return ""
    counts = " and ".join(f"{count:,.0f}" for count in fitted.extras.get("n_clusters", [[]])[0])
    return f"Tests on {_df(df)} degrees of freedom" + f", from {counts} clusters" * bool(counts)


def stars_of(p: float | None) -> str:
    """R's mark for a p-value."""
    return next((stars for limit, stars in _STARS.items() if p is not None and p < limit), "")


def _penalised_lines(tidy: pa.Table, fit: Mapping[str, Any]) -> list[str]:
    rows = [
        [show(row["term"], 60), show(row["estimate"], digits=6)]
        for row in printable(tidy).to_pylist()
    ]
    labels = {
        "penalty": "Penalty",
        "df_model": "Df",
        "r_squared": "R-squared",
        "cv_rmse": "CV RMSE",
    }
    known = (name for name in labels if fit[name] is not None)
    return [*aligned(rows), "", ",  ".join(f"{labels[k]}: {show(fit[k], digits=4)}" for k in known)]


def _coefficient_lines(tidy: pa.Table) -> list[str]:
    rows = [["", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""]]
    for row in printable(tidy).to_pylist():
        p = row["p_value"]
        numbers = (
            show(row["estimate"], digits=6),
            show(row["std_error"]),
            show(row["t_value"], digits=4),
        )
        rows.append([show(row["term"], 60), *numbers, show_p(p), stars_of(p)])
    legend = " ".join(f"'{stars}' {limit}" for limit, stars in _STARS.items())
    return [*aligned(rows, left=(0, 5)), "---", f"Signif. codes:  0 {legend} ' ' 1"]


def _df(df: float) -> str:
    return f"{df:.2f}".removesuffix(".00")


def _fit_lines(fit: Mapping[str, Any], robust: bool) -> list[str]:
    four = {name: show(value, digits=4) for name, value in fit.items()}
    lines = [
        f"Residual standard error: {four['sigma']} on {_df(fit['df_resid'])} degrees of freedom"
    ]
    if fit["n_dropped"]:
        lines.append(f"  ({fit['n_dropped']:,} rows dropped for a null or a weight of zero)")
    lines.append(
        f"Multiple R-squared: {four['r_squared']},  Adjusted R-squared: {four['adj_r_squared']}"
    )
    if fit.get("df_absorbed") is not None:
        lines.append(
            f"Within R-squared: {four['within_r_squared']},  Absorbed: {fit['df_absorbed']:,} DF"
        )
    if fit["f_value"] is not None:
        df = (
            f"{fit['df_model']} DF (Wald)"
            if robust
            else f"{fit['df_model']} and {_df(fit['df_resid'])} DF"
        )
        lines.append(
            f"F-statistic: {four['f_value']} on {df},  p-value: {show_p(fit['f_p_value'])}"
        )
    return lines


def quartile_rows(tidy: pa.Table, glance: pa.Table) -> list[list[str]]:
    """A heading, then the quartiles across models of each coefficient, R² and σ."""
    penalised = "cv_rmse" in glance.column_names
    rows = [
        ["", "Models", "Min", "1Q", "Median", "3Q", "Max", "Not 0" if penalised else "p < 0.05"]
    ]

    def spread(name: str, values: pa.ChunkedArray, significant: str = "") -> list[str]:
        quartiles = pc.quantile(values, _QUARTILES).to_pylist()
        return [
            show(name, 60),
            f"{len(values) - values.null_count:,}",
            *(show(q, digits=4) for q in quartiles),
            significant,
        ]

    terms = tidy.column("term").combine_chunks()
    ordered = tidy.select(["estimate", "p_value"]).take(pc.sort_indices(terms.indices))
    counts = np.bincount(np.asarray(terms.indices), minlength=len(terms.dictionary))
    names = terms.dictionary.to_pylist()
    for name, stop, count in zip(names, counts.cumsum(), counts, strict=True):
        own = ordered.slice(stop - count, count)
        counted = pc.not_equal(own["estimate"], 0) if penalised else pc.less(own["p_value"], 0.05)
        share = pc.mean(counted).as_py()
        rows.append(spread(name, own.column("estimate"), "" if share is None else f"{share:.0%}"))
    return [
        *rows,
        spread("(R-squared)", glance.column("r_squared")),
        spread("(penalty)", glance["penalty"]) if penalised else spread("(sigma)", glance["sigma"]),
    ]


def summarise_many(heading: Heading, tidy: pa.Table, glance: pa.Table) -> Printed:
    """The summary of many models: the quartiles of their estimates."""
    lines = [*heading.lines(), "", "Across the models:", *aligned(quartile_rows(tidy, glance))]
    return Printed("\n".join([*lines, *[AFTER_SEARCH] * heading.selected]))
