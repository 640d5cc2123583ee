"""All the models of one call, with their keys: how to label, narrow and tabulate them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.spec import Spec
from fastols.estimators.status import STATUSES
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.io.arrays import plain_type
from fastols.io.matching import Matched
from fastols.io.scans import Source
from fastols.io.sources import open_source
from fastols.io.tables import Column, Labels, restore_keys, stacked, taken
from fastols.kernels.compiler import Flags, Ints
from fastols.kernels.threads import map_all
from fastols.results.batches import Batch, digest_of
from fastols.results.keyed import Chooser, KeyColumns, keyed_table
from fastols.results.warning import count_statuses, null_terms, warn_of_statuses
from fastols.rows.data import Data
from fastols.thresholds import THRESHOLDS


class Entries(NamedTuple):
    """The rows that one formula's models have in a table: ``each`` for a model, less any not ``present``."""

    columns: Mapping[str, Column]
    each: int = 1
    present: Flags | None = None
    sizes: Ints | None = None  # Each model's rows, if those differ.

    def repeated(self, by_model: np.ndarray) -> np.ndarray:
        """Each model's item, for each of its rows."""
        if self.sizes is not None:
            return by_model.repeat(self.sizes)
        return by_model if self.each == 1 else by_model.repeat(self.each)


@dataclass(frozen=True, eq=False)
class Catalogue:
    """What a ``Fit`` holds: a spec, its groups, and a ``Fitted`` for each formula."""

    spec: Spec
    keys: Keys  # Of the groups, sorted.
    categories: Mapping[str, pa.Array]
    parts: Sequence[Fitted]
    source: Source | None  # ``None`` once the rows are out of reach.
    narrowed_by: frozenset[str] = frozenset()  # The keys that ``filter`` has used.
    merged_paths: Sequence[str] = ()  # The files behind the fits that were merged into this one.
    merged_batches: Sequence[Batch] | None = None  # Unless it is of one batch.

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
        """Whether the fitted rows can be read again."""
        return self.source is not None and self.source.rereadable

    @property
    def may_lack_groups(self) -> bool:
        """Whether ``filter`` may have left out whole groups, and so their rows."""
        return not self.narrowed_by.isdisjoint([*self.spec.by, "status"])

    @cached_property
    def batches(self) -> Sequence[Batch]:
        """The batches of rows that it holds."""
        if self.merged_batches is not None:
            return self.merged_batches
        parts = [(part.group, part.variant, part.states) for part in self.parts]
        return [Batch(None, digest_of(self.keys, parts))]

    @cached_property
    def key_columns(self) -> KeyColumns:
        """The groups' keys, in the types that they came in."""
        fields = map(self.spec.schema.field, self.spec.by)
        return restore_keys(fields, self.keys.columns, self.categories)

    @cached_property
    def _scanned_sides(self) -> list[str]:
        sides = {side for part in self.parts for side in part.model.design.each}
        return [side for side in ("response", "predictor") if side in sides]

    def labels(self, part: Fitted) -> dict[str, Any]:
        """The keys that tell a group's models apart, for each of a formula's models."""
        formula, design, found = part.model.formula, part.model.design, dict[str, Any]()
        if self.spec.listed:
            found["formula"] = Labels(np.zeros(part.size, np.int32), [formula.text])
        for side in self._scanned_sides:
            if side in design.each:
                found[side] = Labels(design.choices(side, part.variant), formula.each_labels[side])
            else:
                own = [formula.response.label] if side == "response" else []
                found[side] = Labels(np.full(part.size, len(own) - 1), own)
        copies = part.variant // design.n_variants if design.each else part.variant
        return found | self.spec.estimator.keys_of(copies)

    def table(self, entries_of: Callable[[Fitted], Entries]) -> pa.Table:
        """A table of all the models, sorted by their keys."""
        with np.errstate(all="ignore"):
            entries = list(map(entries_of, self.parts))
        reserved = {name for some in entries for name in some.columns}
        pairs = list(zip(self.parts, entries, strict=True))
        by_part = [self._labelled(part, some, reserved) for part, some in pairs]
        groups = [some.repeated(part.group) for part, some in pairs]
        if len(pairs) == 1 and entries[0].present is None:
            return self._keyed(by_part[0], groups[0])
        sizes, every_group = list(map(len, groups)), np.concatenate(groups)
        rows = _table_order(every_group, entries, sizes)

        def column(name: str) -> Column:
            return taken(stacked([columns.get(name) for columns in by_part], sizes), rows)

        names = list(dict.fromkeys(name for columns in by_part for name in columns))
        if list(by_part[0])[-1] == "status":
            names.append(names.pop(names.index("status")))
        columns = map_all(column, names, self.spec.threads if len(rows) > 2**16 else 1)
        return self._keyed(dict(zip(names, columns, strict=True)), every_group[rows])

    def table_by_ranges(self, entries_of: Callable[[Fitted], Entries]) -> pa.Table:
        """The same, on all threads and in the cache, if no model's entries depend on another model."""
        count = self.parts[0].estimate.size // THRESHOLDS.table_cells
        count = min(count, self.parts[0].size)
        if count < 2:
            return self.table(entries_of)
        shares = np.arange(count + 1)
        if len(self.parts) == 1:
            edges = [self.parts[0].size * shares // count]
        else:  # A group's models stay together.
            edges = [one.group.searchsorted(self.keys.size * shares // count) for one in self.parts]
        spec, keys = replace(self.spec, threads=1), self.key_columns

        def piece(k: int) -> pa.Table:
            pairs = zip(self.parts, edges, strict=True)
            parts = [part.take(slice(*own[k : k + 2]), threads=1) for part, own in pairs]
            some = replace(self, spec=spec, parts=parts)
            vars(some)["key_columns"] = keys
            return some.table(entries_of)

        return pa.concat_tables(map_all(piece, range(count), self.spec.threads))

    def _labelled(self, part: Fitted, entries: Entries, reserved: set[str]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for name, label in self.labels(part).items():
            while name in reserved:
                name += "_"
            if isinstance(label, Labels):
                columns[name] = Labels(entries.repeated(label.codes), label.names)
            else:
                columns[name] = entries.repeated(label)
        return {**columns, **entries.columns}

    def _keyed(self, columns: Mapping[str, Column], groups: Ints) -> pa.Table:
        keys, span = self.key_columns, groups[-1] - groups[0] + 1 if len(groups) else -1
        if keys and span == len(groups) and np.diff(groups).all():  # Each of a range, once.
            return keyed_table(
                [(field, own.slice(groups[0], span)) for field, own in keys], columns
            )
        return keyed_table(keys, columns, groups)

    def narrow(self, conditions: Any, more: Mapping[str, Any]) -> "Catalogue":
        """The models that meet ``filter``'s conditions."""
        own = [{"status": Labels(one.status, STATUSES), **self.labels(one)} for one in self.parts]
        sizes = [part.size for part in self.parts]
        labels = {name: stacked([some[name] for some in own], sizes) for name in own[0]}
        groups = np.concatenate([part.group for part in self.parts])
        chosen, used = Chooser(self.key_columns, groups, labels).choose(conditions, more)
        by_part = map(np.flatnonzero, np.split(chosen, np.cumsum(sizes)[:-1]))
        return self.of_models(list(by_part), used)

    def of_models(self, by_part: Sequence[Ints], keys_used: set[str]) -> "Catalogue":
        """Some models of each part. A part with none goes, unless all would."""
        pairs = list(zip(self.parts, by_part, strict=True))
        parts = [
            part.take(own) for part, own in [pair for pair in pairs if len(pair[1])] or pairs[:1]
        ]
        spec = self.spec.of_formulas([part.model.formula for part in parts])
        return replace(self, spec=spec, parts=parts, narrowed_by=self.narrowed_by | keys_used)

    def matched(self, new: Any, mentioned: Sequence[str]) -> Matched:
        """New rows as these models take them. Keys and levels may have any type."""
        spec = self.spec
        factors = (factor for part in self.parts for factor in part.model.factors)
        named = [one.expression.label for one in factors if one.expression.kind == "name"]
        named += [name for formula in spec.formulas for name in formula.effect_columns]
        keys = dict(zip(spec.by, self.keys.columns, strict=True))
        return Matched(
            open_source(new, mentioned), spec.schema, {*keys, *named}, self.categories, keys
        )

    def first_models(self, count: int) -> "Catalogue":
        """The models at the top of its tables."""
        heads = [part.group[:count] for part in self.parts]
        owners = np.arange(len(heads)).repeat(list(map(len, heads)))
        first = owners[np.argsort(np.concatenate(heads), kind="stable")[:count]]
        return self.of_models(
            list(map(np.arange, np.bincount(first, None, len(heads)))), {"status"}
        )

    def status_counts(self) -> dict[str, int]:
        """How many models have each status that occurs."""
        return count_statuses(
            sum(np.bincount(part.status, minlength=len(STATUSES)) for part in self.parts)
        )

    def warn(self, notes: Sequence[str] = (), stacklevel: int = 4) -> None:
        """Give the warning of a new fit, if it has cause for one."""
        terms = (term for part in self.parts for term in null_terms(part))
        warn_of_statuses(self.status_counts(), terms, notes=notes, stacklevel=stacklevel)

    def data(self, keep: Sequence[str] = ()) -> Data:
        """The fitted rows as they are now, with any further columns."""
        spec = self.spec
        if self.source is None:
            raise DataError(
                "This needs the rows of the fit, which a loaded, pickled or merged Fit does not have. "
                "Use predict() on the data, or fit it again."
            )
        added = [name for name in keep if name not in spec.wanted.columns]
        wanted = replace(
            spec.wanted,
            columns=[*spec.wanted.columns, *added],
            labels=[*spec.wanted.labels, *added],
        )
        data = spec.open(self.source, wanted)
        for field in spec.schema:
            if plain_type(data.scan.schema.field(field.name).type) != plain_type(field.type):
                raise DataError(
                    f"The type of the column {shorten(field.name)} has changed since the fit. Fit again."
                )
        return data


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
