"""New data for a fitted model: its columns under the model's names, and meaning what they meant."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.formula.names import Names, loosely
from fastols.io.arrays import contiguous, is_text, kind_of_type, plain, plain_type
from fastols.io.columns import table_of
from fastols.io.known import Known, has_a_type, matching
from fastols.io.labels import OWN_TYPE, is_ranked, own_type, respelt
from fastols.io.scans import Scan, Source, Wanted
from fastols.io.tables import standing_for
from fastols.io.values import family_of, in_zone

Step = Callable[[pa.Array], pa.Array]


class _Names(Names):
    """The names in new data. Where a model has both ``x`` and ``X``, neither stands for the other."""

    def __init__(self, columns: Sequence[str], expected: Sequence[str]) -> None:
        super().__init__(columns)
        self.expected = set(expected)
        self.n_alike = Counter(map(loosely, expected))

    def _has_twin(self, name: str) -> bool:
        """Whether a name that the data lacks differs from another of the model's only in case."""
        lacking = name in self.expected and name not in self._counts
        return lacking and self.n_alike[loosely(name)] > 1

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) and not self._has_twin(name)

    def find(self, name: str) -> str:
        found = super().find(name)
        if found != name and self._has_twin(name):
            raise DataError(
                f"There is no column {shorten(name)}, and {shorten(found)} may be another of the "
                "model's. Name each exactly."
            )
        return found


class _Conversion(NamedTuple):
    """A column's field as a model sees it, and the steps that take its values there."""

    field: pa.Field
    steps: Sequence[Step]
    order: Known | None  # The model's ordered labels.

    def then(self, step: Step, metadata: Mapping[bytes, str] | None = None) -> "_Conversion":
        """With one more step, whose field has only the given metadata."""
        field = self.field.with_type(step(pa.nulls(0, self.field.type)).type)
        return _Conversion(field.with_metadata(metadata or {}), [*self.steps, step], self.order)

    def apply(self, column: pa.ChunkedArray) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
        """A column after all the steps, and its field."""
        for step in self.steps:
            with matching(self.field.name):
                column = pa.chunked_array([step(contiguous(column))])
        if self.order is not None:
            ranked = self.order.encode(contiguous(column))
            if ranked.null_count == column.null_count:  # A further label has no known place.
                metadata = {OWN_TYPE: own_type(self.field)}
                return pa.field(self.field.name, ranked.type, metadata=metadata), ranked
        same = column.type == self.field.type
        return self.field if same else self.field.with_type(column.type), column


class Matched(Source):
    """A source that answers to the names in ``expected``.

    Labels, and the columns in ``castable``, may have any type, since ``Known`` matches them by
    value. ``categories`` gives the order of the model's ordered labels, and ``keys`` its keys.
    """

    def __init__(
        self,
        source: Source,
        expected: pa.Schema,
        castable: Collection[str],
        categories: Mapping[str, pa.Array] | None = None,
        keys: Mapping[str, pa.Array] | None = None,
    ) -> None:
        self.source, self.castable = source, castable
        self.expected = {field.name: field for field in expected}
        self.categories, self.keys = categories or {}, keys or {}
        self.container, self.rereadable = source.container, source.rereadable
        self.index, self.paths, self.names = source.index, source.paths, source.names
        self.found = _Names(source.names, expected.names)

    def scan(self, wanted: Wanted) -> Scan:
        """Some columns under the model's names, converted to mean what they meant."""
        own = {name: self.found.find(name) for name in wanted.columns}
        texts = [own[name] for name in own if self._stays_text(name)]
        keys, labels = (
            [own[name] for name in names if name in own] for names in (wanted.keys, wanted.labels)
        )
        scan = self.source.scan(Wanted(list(dict.fromkeys(own.values())), keys, labels, texts))
        conversions = [
            self._conversion(scan.schema.field(own[name]).with_name(name), name in wanted.keys)
            for name in own
        ]

        def read(size: int) -> Iterator[pa.Table]:
            for table in scan.read(size):
                columns = map(table.column, own.values())
                yield table_of(list(map(_Conversion.apply, conversions, columns)))

        schema = pa.schema(conversion.field for conversion in conversions)
        return Scan(schema, read, scan.n_rows, None if scan.table is None else next(read(0)))

    def _stays_text(self, name: str) -> bool:
        """Whether a text file's column must not be given a type, since the model's could not be."""
        field = self.expected.get(name)
        if field is None or not is_text(plain_type(field.type)):
            return False
        return bool(own_type(field)) or name not in self.keys or not has_a_type(self.keys[name])

    def _conversion(self, given: pa.Field, is_key: bool) -> _Conversion:
        expected = self.expected.get(given.name, given)
        order = self.categories.get(given.name) if is_ranked(expected) else None
        found = _Conversion(given, (), None if order is None else Known(order, given.name))
        if expected.equals(given, check_metadata=True):
            return found
        if pa.types.is_null(given.type):
            found = found.then(lambda values: pa.nulls(len(values), plain_type(expected.type)))
            given = found.field
        self._check(given, expected)
        family, zone = family_of(given.type), zone_of(expected)
        if family == family_of(expected.type) == "dates" and zone_of(given) != zone:
            found = found.then(lambda values: in_zone(plain(values), zone))
        single = pa.types.is_float32(expected.type) and pa.types.is_float64(given.type)
        if single and given.name in self.castable and not is_key:  # So that its level is found.
            found = found.then(lambda values: values.cast(expected.type))
        if family == "text" and (own := own_type(expected)) and not own_type(given):
            found = found.then(lambda values: respelt(values, own), {OWN_TYPE: own})
        if not is_key and _is_label(found.field) != _is_label(expected):  # A factor stays one.
            found = found.then(pc.dictionary_encode if _is_label(expected) else plain)
        return found._replace(field=standing_for(found.field, given)) if found.steps else found

    def _check(self, given: pa.Field, expected: pa.Field) -> None:
        has, had = meaning_of(given), meaning_of(expected)
        by_value = has != "objects" and (given.name in self.castable or _is_label(expected))
        if has != had and not (has == "text" if own_type(expected) else by_value):
            raise DataError(
                f"The column {shorten(given.name)} holds {has} ({given.type}), but the model was "
                f"fitted on {had} ({expected.type}). Cast it first."
            )


def meaning_of(field: pa.Field) -> str:
    """What a column holds, such as numbers, dates or monthly periods, whatever its exact type."""
    return own_type(field) or family_of(field.type)


def zone_of(field: pa.Field) -> str | None:
    """The zone of a column of times, if it has one."""
    return getattr(plain_type(field.type), "tz", None)


def _is_label(field: pa.Field) -> bool:
    return kind_of_type(field.type) == "text"
