"""Tables that start with keys: how to build them, and how to choose among their rows by key."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten, suggest
from fastols.formula.names import Names
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.groups.runs import group_rows
from fastols.io.arrays import canonical, contiguous, from_numpy
from fastols.io.known import Known, is_among
from fastols.io.scans import Wanted
from fastols.io.sources import open_source
from fastols.io.tables import Column, Labels, assemble, output_field, restore, to_arrow
from fastols.kernels.compiler import Flags, Ints

KeyColumns = Sequence[tuple[pa.Field, pa.Array]]  # In the types that they came in.


def is_scalar(value: Any) -> bool:
    """Whether something is one value, and not a collection of them."""
    return isinstance(value, str | bytes) or not hasattr(value, "__iter__")


def as_list(values: Any) -> list[Any]:
    """One value, or any collection of them, as a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    return [values] if is_scalar(values) else list(values)


def input_columns(schema: pa.Schema, table: pa.Table, names: Sequence[str]) -> KeyColumns:
    """Some columns of the input, to start a table that has a row for each of its rows."""
    fields = (output_field(schema.field(name)) for name in names)
    return [(field, restore(contiguous(table.column(field.name)), field.type)) for field in fields]


def keyed_table(
    keys: KeyColumns, columns: Mapping[str, Column], rows: Ints | None = None
) -> pa.Table:
    """Keys, then results. ``rows`` is the key of each result, unless there is one for each key."""
    if rows is not None and keys:
        places = from_numpy(rows)
        keys = [(field, array.take(places)) for field, array in keys]
    return assemble(keys, columns)


class Chooser:
    """Finds the rows of a keyed table that meet ``filter``'s conditions.

    The table has ``keys``, taken at ``rows`` as in ``keyed_table``, and then ``labels``.
    """

    def __init__(self, keys: KeyColumns, rows: Ints | None, labels: Mapping[str, Column]) -> None:
        self.keys, self.labels = {field.name: array for field, array in keys}, labels
        self.fields = {field.name: field for field, _ in keys}
        self.rows = slice(None) if rows is None else rows
        self.names = Names([*self.keys, *(name for name in labels if name not in self.keys)])

    def choose(self, conditions: Any, more: Mapping[str, Any]) -> tuple[Flags, set[str]]:
        """The rows that meet some conditions, or match a table of keys; and the keys that were used."""
        chosen, used = np.ones(len(to_arrow(self.labels["status"])), np.bool_), set[str]()
        if not isinstance(conditions, Mapping | None):
            matched, used = self._in_table(conditions)
            chosen &= matched
        by_key = conditions if isinstance(conditions, Mapping) else {}
        for given, values in {**by_key, **more}.items():
            if given not in self.names:
                hint = suggest(str(given), self.names.columns)
                raise DataError(f"{shorten(given)} is not a key of this fit. {hint}")
            used.add(name := self.names.find(given))
            chosen &= self._among(name, values)
        return chosen, used

    def _among(self, name: str, values: Any) -> Flags:
        if name in self.keys:
            return is_among(self.keys[name], as_list(values), self.fields[name])[self.rows]
        label = self.labels[name]
        if not isinstance(label, Labels):
            return is_among(to_arrow(label), as_list(values), pa.field(name, pa.int64()))
        codes = {text: code for code, text in enumerate(label.names)} | {None: -1}
        for value in as_list(values):
            if value not in codes:
                raise DataError(
                    f"No {name} is {shorten(value)}. {suggest(str(value), label.names)}"
                )
        return np.isin(label.codes.ravel(), [codes[value] for value in as_list(values)])

    def _in_table(self, table: Any) -> tuple[Flags, set[str]]:
        """Match on those of a table's columns that are keys. Its others, ``status`` too, play no part."""
        if isinstance(table, str) or not (hasattr(table, "columns") or hasattr(table, "schema")):
            raise DataError(
                "filter takes keys and their values, as in filter(store=17), or a table."
            )
        source = open_source(table)
        names = [name for name in self.names.columns if name != "status" and name in source.names]
        if not names:
            raise DataError(f"This table has no key of the fit. {suggest('', self.names.columns)}")
        given, ours, theirs = source.scan(Wanted(names, names)).whole(), [], []
        possible = np.ones(given.num_rows, np.bool_)
        for name in names:
            column = canonical(
                self.keys[name] if name in self.keys else to_arrow(self.labels[name])
            )
            if name in self.keys and not isinstance(self.rows, slice):
                column = column.take(from_numpy(self.rows))
            cast, exact = Known(column, name).spell(contiguous(given.column(name)))
            ours.append(column)
            theirs.append(cast)
            possible &= exact
        wanted = group_rows(*Keys(theirs, given.num_rows).take(np.flatnonzero(possible))).keys
        return GroupIndex(wanted).find(Keys(ours, len(ours[0]))) >= 0, set(names)
