"""``corr``, ``describe`` and ``pairs``: a look at the columns before any model."""

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from fastols.api.options import By, check_keys, read_subset, require_numeric_column, subset_columns
from fastols.errors import DataError
from fastols.formula.expressions import require_condition
from fastols.formula.names import Names
from fastols.formula.syntax import Node
from fastols.groups.keys import Keys
from fastols.inference import describing
from fastols.io.scans import Source, Wanted
from fastols.io.sources import open_source
from fastols.io.tables import Column, Labels, Table, export, restore_keys
from fastols.machine import default_threads
from fastols.results.keyed import as_list, keyed_table
from fastols.rows.data import Data
from fastols.rows.executor import Executor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def corr(data: Any, columns: By = None, *, by: By = None, subset: str | None = None) -> Table:
    """Pearson's r and its p-value for each pair of columns, on the pair's complete rows."""
    rows, names = _open(data, columns, by, subset, at_least=2)
    with np.errstate(all="ignore"):
        keys, found = describing.correlations(rows, Executor(default_threads(), None), names)
    x, y = np.tile(np.array(list(combinations(range(len(names)), 2))).T, keys.size)
    return _table(
        rows, keys, {"x": Labels(x, names), "y": Labels(y, names), **found}, found["r"].shape[1]
    )


def describe(data: Any, columns: By = None, *, by: By = None, subset: str | None = None) -> Table:
    """The count, mean, standard deviation and quartiles of each column."""
    rows, names = _open(data, columns, by, subset, at_least=1)
    keys, found = describing.summaries(rows, Executor(default_threads(), None), names)
    return _table(
        rows,
        keys,
        {"column": Labels(np.tile(np.arange(len(names)), keys.size), names), **found},
        len(names),
    )


def pairs(
    data: Any, columns: By = None, color: str | None = None, *, subset: str | None = None
) -> "Figure":
    """A scatter-plot matrix, with correlations and box plots. Needs the extra ``[plot]``.

    ``columns`` defaults to every numeric one. ``color`` names a column whose levels colour the rows.
    """
    from fastols.plots.pairs import plot_pairs

    source, condition = _source(data, subset, columns, color)
    with np.errstate(all="ignore"):
        return plot_pairs(source, columns, color, condition)


def _source(data: Any, subset: str | None, *named: By) -> tuple[Source, Node | None]:
    """Some data opened, and a condition on its rows."""
    mentioned = [name for some in named for name in as_list(some) if isinstance(name, str)]
    source = open_source(data, [*mentioned, *subset_columns(subset)])
    return source, read_subset(subset, Names(source.names))


def _open(
    data: Any, columns: By, by: By, subset: str | None, at_least: int
) -> tuple[Data, list[str]]:
    source, condition = _source(data, subset, columns, by)
    names = Names(source.names)
    keys = names.find_all(by)
    chosen = source.numeric_columns(keys) if columns is None else names.find_all(columns)
    if len(chosen) < at_least:
        raise DataError(
            f"This needs at least {at_least} numeric columns, and has {len(chosen)}. Name them, or cast some."
        )
    read = [*keys, *map(names.find, chosen), *(condition.columns() if condition else ())]
    wanted = Wanted(list(dict.fromkeys(read)), set(keys) - set(chosen))
    rows = Data.open(source, wanted, keys, condition)
    check_keys(rows.scan.schema, keys)
    if condition is not None:
        require_condition(condition, rows.kinds)
    for name in chosen:
        require_numeric_column(rows, name)
    return rows, chosen


def _table(rows: Data, keys: Keys, columns: Mapping[str, Column], each: int) -> Table:
    restored = restore_keys(
        map(rows.scan.schema.field, rows.by), keys.columns, rows.scan.categories
    )
    table = keyed_table(restored, columns, np.arange(keys.size).repeat(each))
    return export(table, rows.source.container)
