"""Regressions as Polars expressions. Needs the extra ``[polars]``.

Each gives a value for every row of its frame, so there is nothing to join or to misalign.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

import numpy as np
import pyarrow as pa

try:
    import polars as pl
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'fastols.polars needs Polars. Install it with: pip install ".[polars]"', name="polars"
    ) from error

from fastols.api import regression, windows
from fastols.api.fit import Fit
from fastols.errors import DataError, FormulaError, shorten, suggest
from fastols.estimators.covariance import read_covariance
from fastols.formula.syntax import Node, parse
from fastols.groups.index import GroupIndex
from fastols.io.tables import to_arrow
from fastols.results.keyed import as_list
from fastols.results.row_tables import AugmentColumn
from fastols.rows.blocks import Block

__all__ = ["augment", "rolling"]

Compute = Callable[[pl.DataFrame, list[str]], Mapping[str, pl.Series]]
_DFBETAS = "dfbetas"
_IN_POLARS: dict[str, Any] = {"tables": "polars"}
_PLAIN_TYPES = (pl.Float64, pl.Float32, pl.Int64, pl.Int32)
_FILLER = "fastols.filler"  # A struct needs a field, even if the frame has no column that is named.


def augment(formula: str, columns: str | Sequence[str] = "resid", **options: Any) -> pl.Expr:
    """Each row's value under the least-squares model of its group.

    Args:
        columns: A column of ``Fit.augment``, such as ``"resid"`` or ``"dfbetas_x"``, or a
            coefficient. A list of them gives a struct.

    The other options are those of ``fastols.ols``.
    """

    def compute(frame: pl.DataFrame, names: list[str]) -> Mapping[str, pl.Series]:
        fit = regression.ols(formula, frame, **options | _IN_POLARS)
        kinds = {name: name for name in get_args(AugmentColumn) if name != _DFBETAS}
        kinds |= {f"{_DFBETAS}_{term}": _DFBETAS for term in fit.terms}
        of_rows, terms = _sorted_out(names, list(kinds), fit.terms)
        found = fit.augment([kinds[name] for name in of_rows]).to_dict() if of_rows else {}
        return found | (_estimates_by_row(fit, terms) if terms else {})

    return _expression(regression.ols, formula, columns, options, compute)


def rolling(formula: str, columns: str | Sequence[str], **options: Any) -> pl.Expr:
    """Each row's value under the model of its own window.

    Args:
        columns: A coefficient, ``"fitted"`` or ``"resid"``. A list of them gives a struct.

    The other options are those of ``fastols.rolling``.
    """

    def compute(frame: pl.DataFrame, names: list[str]) -> Mapping[str, pl.Series]:
        fit = windows.rolling(formula, frame, **options | _IN_POLARS)
        of_rows, terms = _sorted_out(names, ["fitted", "resid"], fit._sliding.model.names)
        found = fit.augment().to_dict() if of_rows else {}
        # A term may be named like a key or like ``status``, so estimates are taken by position.
        estimates = dict(zip(fit._sliding.model.names, fit._estimates.values(), strict=False))
        return found | {term: pl.Series(to_arrow(estimates[term])) for term in terms}

    return _expression(windows.rolling, formula, columns, options, compute)


def _expression(
    function: Callable[..., Any],
    formula: str,
    columns: str | Sequence[str],
    options: Mapping[str, Any],
    compute: Compute,
) -> pl.Expr:
    """The expression that computes some columns from all the rows of its frame or its window."""
    if not isinstance(formula, str) or any(node.calls("each") for node in parse(formula).walk()):
        raise FormulaError(
            "An expression takes one formula, without each(…). Write an expression for each."
        )
    inspect.signature(function).bind(formula, None, **options)  # A misspelt option fails now.
    names = as_list(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise DataError(f"Name a column or a coefficient, or list some; not {shorten(columns)}.")
    names, single = list(dict.fromkeys(names)), isinstance(columns, str)
    dtype = pl.Float64() if single else pl.Struct(dict.fromkeys(names, pl.Float64))

    def on_rows(rows: pl.Series) -> pl.Series:
        if rows.is_empty():  # With no rows a factor has no levels, and so no coefficients to name.
            return pl.Series(dtype=dtype)
        inputs = rows.struct.unnest().get_columns()[:-1]
        found = compute(pl.DataFrame(list(map(_rejoined, inputs))), names)
        if single:
            return found[names[0]]
        return pl.DataFrame({name: found[name] for name in names}).to_struct()

    # Were it element-wise, Polars would apply later filters first, and feed it a batch at a time.
    rows = pl.struct(_inputs(formula, options), pl.lit(None).alias(_FILLER))
    name = names[0] if single else "fit"
    return rows.map_batches(on_rows, dtype, is_elementwise=False).alias(name)


def _inputs(formula: str, options: Mapping[str, Any]) -> pl.Expr:
    """The columns that a call may mean, so that a lazy query reads no others.

    An expression does not know its frame, and names match loosely; so this selects by a pattern.
    """
    nodes = list(parse(formula).walk())
    if any(node.kind == "dot" for node in nodes):
        return pl.all()
    names = [*read_covariance(options.get("vcov", "classical")).columns]
    for role in ("by", "order_by", "weights", "subset"):
        names += [name for name in as_list(options.get(role)) if isinstance(name, str)]
    for role in ("weights", "subset"):
        with suppress(FormulaError):  # It may be a column's name. If not, the fit will say so.
            nodes += parse(text).walk() if isinstance(text := options.get(role), str) else ()
    spellings = (pl.escape_regex(name.strip()) for name in (*names, *_names_in(nodes)))
    return pl.selectors.matches(rf"^(?i)\s*({'|'.join(spellings)})(\[\d+\])?\s*$").as_expr()


def _rejoined(column: pl.Series) -> pl.Series:
    """Numbers as one array again, with no copy, if the streaming engine only sliced that array."""
    if column.n_chunks() == 1 or column.dtype not in _PLAIN_TYPES or column.has_nulls():
        return column
    chunks = [chunk.to_numpy() for chunk in column.get_chunks()]
    edges = chunks[0].ctypes.data + np.cumsum([0, *(chunk.nbytes for chunk in chunks)])
    if [chunk.ctypes.data for chunk in chunks] != edges[:-1].tolist():
        return column
    memory = pa.foreign_buffer(int(edges[0]), int(edges[-1] - edges[0]), base=chunks)
    return pl.Series(column.name, np.frombuffer(memory, chunks[0].dtype))


def _names_in(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if node.kind == "name":
            yield str(node.value)
        elif node.calls("Q"):
            yield from (str(child.value) for child in node.children)


def _sorted_out(
    names: Sequence[str], columns: Sequence[str], terms: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Those of some names that are columns of ``augment``, and those that are coefficients."""
    for name in names:
        if name in columns and name in terms:
            raise DataError(
                f"{shorten(name)} is both a column of augment and a coefficient. In the formula "
                f"write I({name}), which is then the coefficient's name."
            )
        if name not in columns and name not in terms:
            hint = suggest(name, [*terms, *columns])
            raise DataError(f"{shorten(name)} is no coefficient and no column of augment. {hint}")
    return [name for name in names if name in columns], [name for name in names if name in terms]


def _estimates_by_row(fit: Fit, terms: Sequence[str]) -> dict[str, pl.Series]:
    """Some coefficients of each row's group; null where it has no model."""
    catalogue = fit._catalogue
    (part,), data = catalogue.parts, catalogue.data()
    runs = Block.of(data.scan.whole(), data.by).runs
    models = GroupIndex(catalogue.keys.take(part.group)).find(runs.keys)[runs.of_rows()]
    estimates = dict(zip(part.model.names, part.reported(part.estimate).T, strict=True))
    return {term: pl.Series(to_arrow(np.append(estimates[term], np.nan)[models])) for term in terms}
