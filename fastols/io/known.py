"""Match keys and levels by value, whatever types two calls had them in."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.errors import DataError, shorten
from fastols.io.arrays import canonical, flags_of, from_numpy, is_text, plain_type, positions_in
from fastols.io.columns import from_python
from fastols.io.labels import as_categories, own_type, respelt
from fastols.io.values import (
    Flags,
    comparable,
    converted,
    family_of,
    has_pattern,
    is_readable,
    kept_where,
    read_as,
)

_CODE = r"\s*[-+]?0\d.*"  # A leading zero makes "007" a name, and no number.
_WIDE_NUMBERS = pa.int64(), pa.float64(), pa.decimal128(38, 0), pa.decimal256(76, 30)


@contextmanager
def matching(name: str) -> Iterator[None]:
    """Name the column in any error about its values."""
    try:
        yield
    except DataError as error:
        raise DataError(
            f"The values of {shorten(name)} cannot be matched with the model's. {error} "
            "Cast them alike."
        ) from None


class Known:
    """A model's keys or levels, among which values of any type can be sought."""

    def __init__(self, values: pa.Array, name: str) -> None:
        self.values, self.name = canonical(values), name
        self._readings: dict[pa.DataType, tuple[pa.Array, pa.Array, pa.Array]] = {}

    def spell(self, values: pa.Array) -> tuple[pa.Array, Flags]:
        """Values as the known ones spell them, and which can be so spelt. The others are null."""
        values, kind = canonical(values), self.values.type
        with matching(self.name):
            if values.type == kind or values.null_count == len(values):
                return converted(values, kind)
            # Many texts mean one number, and many doubles one float32: so the known ones give way.
            if is_text(kind) or (pa.types.is_float64(kind) and pa.types.is_float32(values.type)):
                return self._nearest(values), np.ones(len(values), np.bool_)
            return _as_keys(values, kind)

    def encode(self, values: pa.Array) -> pa.Array:
        """Values as a dictionary of the known ones, in their order, with nulls for any other."""
        if pa.types.is_dictionary(values.type):
            return self.encode(values.dictionary).take(values.indices)
        spelt = self.spell(values)[0]
        codes = pc.index_in(spelt, value_set=self.values, skip_nulls=True)
        return pa.DictionaryArray.from_arrays(codes, self.values, ordered=True, safe=False)

    def _nearest(self, values: pa.Array) -> pa.Array:
        """The known value that reads as each value, or else that value as it prints."""
        if values.type not in self._readings:
            self._readings[values.type] = self._read_as(values.type)
        spellings, meanings, shared = self._readings[values.type]
        if len(ambiguous := values.filter(pc.is_in(values, value_set=shared))):
            rivals = spellings.filter(pc.equal(meanings, ambiguous[0])).to_pylist()
            raise DataError(f"{ambiguous[0]} may be {shorten(rivals[0])} or {shorten(rivals[1])}.")
        try:
            printed = values.cast(pa.large_string()).cast(spellings.type)
        except pa.ArrowException:
            raise DataError(f"One holds {values.type}, and the other text.") from None
        return pc.coalesce(spellings.take(pc.index_in(values, value_set=meanings)), printed)

    def _read_as(self, kind: pa.DataType) -> tuple[pa.Array, pa.Array, pa.Array]:
        """The known values that mean one of a type; what they mean; and what several mean."""
        spellings = pc.unique(self.values).drop_null()
        if is_text(spellings.type) and len(spellings):
            if not (readable := is_readable(spellings, family_of(kind))).any():
                raise DataError(f"One holds {kind}, the other {shorten(spellings[0].as_py())}.")
            spellings = spellings.filter(from_numpy(readable))
        meanings = _as_keys(spellings, kind)[0]
        spellings, meanings = spellings.filter(meanings.is_valid()), meanings.drop_null()
        repeated = positions_in(meanings, meanings) != np.arange(len(meanings))
        return spellings, meanings, meanings.filter(from_numpy(repeated))


def _as_keys(values: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Flags]:
    """``converted``, but beside numbers any other text is a name: stores may be 7, 007 and 7b."""
    if not is_text(values.type) or family_of(kind) != "numbers":
        return converted(values, kind)
    numeric = is_readable(values, "numbers") & ~has_pattern(values, _CODE)
    numeric |= flags_of(values.is_null())
    cast, exact = converted(kept_where(values, numeric), kind)
    return cast, exact & numeric


def has_a_type(text: pa.Array) -> bool:
    """Whether text keys are all numbers, or all booleans, and no two of them are equal as such."""
    text = pc.unique(canonical(text)).drop_null()
    for family in ("numbers", "booleans"):
        if (is_readable(text, family) & ~has_pattern(text, _CODE)).all():
            return len(pc.unique(read_as(text, family))) == len(text)
    return False


def united(columns: Sequence[pa.Array], name: str) -> list[pa.Array]:
    """Columns of keys or levels in one type, in which equal values are spelt alike.

    The type is the first column's if it can hold them all, and else a wider one.
    """
    columns = list(map(canonical, columns))
    if all(column.type == columns[0].type for column in columns):
        return columns
    joined, edges = columns[0], np.cumsum([0, *map(len, columns)])
    for column in columns[1:]:
        joined = _joined(joined, column, name)
    alike = [joined[start:stop] for start, stop in pairwise(edges)]
    for before, after in zip(columns, alike, strict=True):
        if before.type != after.type and len(pc.unique(after)) < len(pc.unique(before)):
            raise DataError(
                f"Some values of {shorten(name)} that differ as {before.type} would be equal as "
                f"{after.type}, which other rows have. Cast them alike."
            )
    return alike


def _joined(first: pa.Array, second: pa.Array, name: str) -> pa.Array:
    spelt, possible = Known(first, name).spell(second)
    if possible.all():
        return pa.concat_arrays([first, spelt])
    spelt, possible = Known(second, name).spell(first)
    if possible.all():
        return pa.concat_arrays([spelt, second])
    for kind in _WIDE_NUMBERS if family_of(first.type) == "numbers" else ():
        casts, exact = zip(converted(first, kind), converted(second, kind), strict=True)
        if all(flags.all() for flags in exact):
            return pa.concat_arrays(casts)
    with matching(name):
        raise DataError(f"No type holds both these of {first.type} and those of {second.type}.")


class KeyColumn(NamedTuple):
    """What a fit knows of a column of keys or labels."""

    field: pa.Field
    keys: pa.Array | None  # Those of its groups, if it is one of ``by``.
    categories: pa.Array | None


def united_column(columns: Sequence[KeyColumn]) -> tuple[pa.Field, list[pa.Array], pa.Array | None]:
    """Several fits' column as one: its field, each fit's keys, and its categories.

    The first fit gives the type, unless that cannot hold the keys; and the order, if it has one.
    """
    field, order = columns[0].field, columns[0].categories
    labelled = any(own_type(column.field) for column in columns)
    held = dict.fromkeys(own_type(one.field) or family_of(one.field.type) for one in columns)
    if labelled and len(named := [name for name in held if name not in ("text", "nulls")]) > 1:
        with matching(field.name):
            raise DataError(f"One holds {named[0]}, and the other {named[1]}.")
    keys = [column.keys for column in columns if column.keys is not None]
    orders = [one.categories for one in columns if order is not None and one.categories is not None]
    alike = united([*orders, *keys], field.name)
    if plain_type(field.type) != (kind := alike[0].type) or (own_type(field) and "text" in held):
        field = pa.field(field.name, pa.string() if is_text(kind) else kind)
    order = as_categories(field, pa.concat_arrays(alike)) if orders else None
    return field, alike[len(orders) :], order


def is_among(keys: pa.Array, wanted: Sequence[Any], field: pa.Field) -> Flags:
    """Which of a column's keys equal one of some Python values, each of any type."""
    known, chosen = Known(keys, field.name), np.zeros(len(keys), np.bool_)
    for alike in by_python_type(wanted):
        try:
            values = canonical(from_python(alike))
            if own_type(field):
                values = respelt(values.cast(pa.string()), own_type(field))
            elif is_text(values.type):  # Text that spells no such key is a slip, not an absent key.
                comparable(values, known.values.type)
            spelt, possible = known.spell(values)
        except (DataError, pa.ArrowException) as error:
            raise DataError(
                f"{shorten(alike if alike[1:] else alike[0])} cannot be a value of "
                f"{shorten(field.name)}, which is {own_type(field) or keys.type}."
            ) from error
        chosen |= positions_in(known.values, spelt.filter(from_numpy(possible))) >= 0
    return chosen


def by_python_type(values: Iterable[Any]) -> list[list[Any]]:
    """Values in lists of one type each, which Arrow can take without converting any."""
    lists: dict[type, list[Any]] = {}
    for value in values:
        lists.setdefault(type(value), []).append(value)
    return list(lists.values())


def spell_all(
    known: Sequence[Known], columns: Iterable[pa.Array], size: int
) -> tuple[list[pa.Array], NDArray[np.bool_]]:
    """Columns of ``size`` rows, each spelt as its known values are; and the rows exact in all."""
    spelt, all_exact = [], np.ones(size, np.bool_)
    for own, column in zip(known, columns, strict=True):
        values, exact = own.spell(column)
        spelt.append(values)
        all_exact &= exact
    return spelt, all_exact
