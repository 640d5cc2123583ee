"""All the models of one call, with their keys: how to label, narrow and tabulate them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, FitWarning, shorten, suggest
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import OK, STATUSES
from fastols.formula.names import Names
from fastols.formula.syntax import Node
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.io.arrays import canonical, flags_of, from_numpy, plain_type
from fastols.io.scans import Source, Wanted
from fastols.io.tables import Column, Labels, assemble, restore_keys, stacked, taken, to_arrow
from fastols.kernels.compiler import Flags, Ints
from fastols.kernels.threads import ordered_map
from fastols.rows.comparisons import as_type
from fastols.rows.data import Reading
from fastols.rows.progress import Progress

_WAYS_OUT = {
    "invalid_values": "leave out infinities, undefined transforms and negative weights with subset=",
    "too_few_rows": "use fewer terms, or leave out small groups with subset=",
    "saturated": "use fewer terms, or ask for more rows with min_obs=",
    "rank_deficient": "drop the terms with null coefficients, or those groups with subset=",
    "baseline_absent": "choose a level that all groups have with factor(…, ref=)",
}


@dataclass(frozen=True)
class Call:
    """The arguments that the models were fitted with, and what the data looked like."""

    columns: tuple[str, ...]  # All the table's names, which give '.' and patterns their meaning.
    roles: tuple[str, ...]
    schema: pa.Schema  # Of the columns that were read.
    wanted: Wanted
    by: Sequence[str]
    weights: str | None
    subset: Node | None
    min_obs: int
    vcov: str  # In words.
    container: str
    threads: int
    progress: bool | None
    listed: bool = False  # Whether formulas were given as a list, and so are a key.
    placed: bool = False  # Whether a search kept runners-up, and so ``place`` is a key.

    def reading(self, source: Source, wanted: Wanted | None = None) -> Reading:
        """A view of some rows under these arguments."""
        progress = Progress(self.progress)
        return Reading(source, wanted or self.wanted, self.by, self.subset, self.threads, progress)


class Entries(NamedTuple):
    """The rows that one formula's models have in a table: ``each`` for a model, less any not ``present``."""

    columns: Mapping[str, Column]
    each: int = 1
    present: Flags | None = None


@dataclass(frozen=True, eq=False)
class Catalogue:
    call: Call
    keys: Keys  # Of the groups, sorted.
    categories: Mapping[str, pa.Array]
    parts: Sequence[Fitted]  # One for each formula.
    source: Source | None  # ``None`` once the rows are out of reach.
    narrowed: bool = False
    merged_paths: Sequence[str] = ()  # The files behind the fits that were merged into this one.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": None}

    def __len__(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def paths(self) -> list[str]:
        """The files that the rows came from, which no output may replace."""
        return [*self.merged_paths, *(self.source.paths if self.source else ())]

    @property
    def has_rows(self) -> bool:
        return self.source is not None and self.source.rereadable

    @cached_property
    def key_columns(self) -> list[tuple[pa.Field, pa.Array]]:
        return restore_keys(
            map(self.call.schema.field, self.call.by), self.keys.columns, self.categories
        )

    def labels(self, part: Fitted) -> dict[str, Any]:
        """The keys that tell a group's models apart, for each of a formula's models."""
        design, found = part.model.design, dict[str, Any]()
        if self.call.listed:
            found["formula"] = Labels(np.zeros(part.size, np.int32), [part.model.formula.text])
        for side in ("response", "predictor"):
            if side in design.each:
                found[side] = Labels(
                    design.choices(side, part.lane), part.model.formula.each_labels[side]
                )
            elif any(side in other.model.design.each for other in self.parts):
                own = [part.model.formula.response.label] if side == "response" else []
                found[side] = Labels(np.full(part.size, len(own) - 1), own)
        if self.call.placed:
            found["place"] = part.lane + 1
        return found

    def table(self, entries_of: Callable[[Fitted], Entries]) -> pa.Table:
        """A table of all the models, sorted by their keys."""
        with np.errstate(all="ignore"):
            entries = list(map(entries_of, self.parts))
        reserved = {name for some in entries for name in some.columns}
        pairs = list(zip(self.parts, entries, strict=True))
        by_part = [self._labelled(part, some, reserved) for part, some in pairs]
        groups = [_repeated(part.group, some.each) for part, some in pairs]
        if len(pairs) == 1 and entries[0].present is None:
            return assemble(self._keys_of(groups[0]), by_part[0])
        sizes, every_group = list(map(len, groups)), np.concatenate(groups)
        rows = _table_order(every_group, entries, sizes)

        def column(name: str) -> Column:
            return taken(stacked([columns.get(name) for columns in by_part], sizes), rows)

        names = list(dict.fromkeys(name for columns in by_part for name in columns))
        if list(by_part[0])[-1] == "status":
            names.append(names.pop(names.index("status")))
        columns = ordered_map(column, names, self.call.threads if len(rows) > 2**16 else 1)
        return assemble(self._keys_of(every_group[rows]), dict(zip(names, columns, strict=True)))

    def _labelled(self, part: Fitted, entries: Entries, reserved: set[str]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for name, label in self.labels(part).items():
            while name in reserved:
                name += "_"
            if isinstance(label, Labels):
                columns[name] = Labels(_repeated(label.codes, entries.each), label.names)
            else:
                columns[name] = _repeated(label, entries.each)
        return {**columns, **entries.columns}

    def _keys_of(self, groups: Ints) -> list[tuple[pa.Field, pa.Array]]:
        """The key columns for some groups, which are in order."""
        if not self.call.by or (len(groups) == self.keys.size and np.diff(groups).all()):
            return self.key_columns
        return [(field, array.take(from_numpy(groups))) for field, array in self.key_columns]

    def narrow(self, conditions: Mapping[str, Any]) -> "Catalogue":
        """The models whose keys or status are among the given values."""
        parts = []
        for part in self.parts:
            own = {"status": Labels(part.status, STATUSES), **self.labels(part)}
            chosen = np.ones(part.size, np.bool_)
            names = Names([*self.call.by, *(name for name in own if name not in self.call.by)])
            for given, values in conditions.items():
                name = find_key(names, given)
                if name in self.call.by:
                    chosen &= is_among(self.keys.columns[self.call.by.index(name)], values, name)[
                        part.group
                    ]
                else:
                    self._check_labels(name, values)
                    chosen &= is_among(canonical(to_arrow(own[name])), values, name)
            parts.append(part.take(np.flatnonzero(chosen)))
        return replace(
            self, parts=[part for part in parts if part.size] or parts[:1], narrowed=True
        )

    def _check_labels(self, name: str, values: Any) -> None:
        if name != "place":
            known = (
                STATUSES
                if name == "status"
                else [text for part in self.parts for text in self.labels(part)[name].names]
            )
            for value in set(listed(values)) - {*known, None}:
                raise DataError(f"No {name} is {shorten(value)}. {suggest(str(value), known)}")

    def first_models(self, count: int) -> "Catalogue":
        order = np.argsort(
            np.concatenate([part.group[:count] for part in self.parts]), kind="stable"
        )[:count]
        owners = np.repeat(
            np.arange(len(self.parts)), [min(count, part.size) for part in self.parts]
        )
        counts = np.bincount(owners[order], minlength=len(self.parts))
        parts = [part.take(np.arange(n)) for part, n in zip(self.parts, counts, strict=True) if n]
        return replace(self, parts=parts or self.parts[:1], narrowed=True)

    def status_counts(self) -> dict[str, int]:
        return count_statuses(
            sum(np.bincount(part.status, minlength=len(STATUSES)) for part in self.parts)
        )

    def reading(self, keep: Sequence[str] = ()) -> Reading:
        """The fitted rows as they are now, with any further columns."""
        call = self.call
        if self.source is None:
            raise DataError(
                "This needs the rows of the fit, which a loaded, pickled or merged Fit does not have. "
                "Use predict() on the data, or fit it again."
            )
        added = [name for name in keep if name not in call.wanted.columns]
        wanted = replace(
            call.wanted,
            columns=[*call.wanted.columns, *added],
            labels=[*call.wanted.labels, *added],
        )
        reading = call.reading(self.source, wanted)
        for field in call.schema:
            if plain_type(reading.scan.schema.field(field.name).type) != plain_type(field.type):
                raise DataError(
                    f"The type of the column {shorten(field.name)} has changed since the fit. Fit again."
                )
        return reading


def _repeated(by_model: np.ndarray, each: int) -> np.ndarray:
    return by_model if each == 1 else by_model.repeat(each)


def _table_order(groups: Ints, entries: Sequence[Entries], sizes: Sequence[int]) -> Ints:
    """The formulas' stacked rows that are present, by group."""
    rows = stable_order(groups)
    if all(some.present is None for some in entries):
        return rows
    flags = (
        np.ones(size, np.bool_) if some.present is None else some.present.ravel()
        for some, size in zip(entries, sizes, strict=True)
    )
    return rows[np.concatenate(list(flags))[rows]]


def listed(values: Any) -> list[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    single = isinstance(values, str | bytes) or not hasattr(values, "__iter__")
    return [values] if single else list(values)


def find_key(names: Names, given: str) -> str:
    if given not in names:
        raise DataError(
            f"{shorten(given)} is not a key of this fit. {suggest(str(given), names.columns)}"
        )
    return names.find(given)


def is_among(keys: pa.Array, values: Any, name: str) -> Flags:
    try:
        wanted = as_type(
            tuple(None if value != value else value for value in listed(values)), keys.type
        )
        return flags_of(pc.is_in(keys, value_set=wanted))
    except (pa.ArrowException, OverflowError, TypeError):
        raise DataError(
            f"{shorten(values)} cannot be a value of {shorten(name)}, which is {keys.type}."
        ) from None


def count_statuses(counts: Any) -> dict[str, int]:
    """The statuses that occur, best first."""
    return {STATUSES[code]: int(counts[code]) for code in range(OK, -1, -1) if counts[code]}


def warn_of_statuses(
    counts: Mapping[str, int], expected: Sequence[str] = ("ok",), stacklevel: int = 3
) -> None:
    if troubled := {status: count for status, count in counts.items() if status not in expected}:
        found = ", ".join(f"{count:,} {status}" for status, count in troubled.items())
        ways = "".join(
            f" For {status}, {way}." for status, way in _WAYS_OUT.items() if status in troubled
        )
        message = (
            f"{sum(troubled.values()):,} of {sum(counts.values()):,} models are not ok: {found}. "
            f"The status column says which.{ways}"
        )
        warnings.warn(message, FitWarning, stacklevel=stacklevel)
