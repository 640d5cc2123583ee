"""New data for a fitted model: its columns under the model's names, and of suitable types."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.formula.names import Names
from fastols.io.arrays import is_text, kind_of_type, plain_type
from fastols.io.scans import Scan, Source, Wanted


def _family(kind: pa.DataType) -> str:
    kind = plain_type(kind)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "dates"
    if pa.types.is_duration(kind):
        return "durations"
    return {"single": "numbers", "number": "numbers", "logical": "booleans"}.get(
        kind_of_type(kind), "text"
    )


class Matched(Source):
    """A source that answers to the names in ``expected``. Those in ``castable`` may differ in type."""

    def __init__(self, source: Source, expected: pa.Schema, castable: Collection[str]) -> None:
        self.source, self.expected, self.castable = source, expected, castable
        self.container = source.container
        self.rereadable = source.rereadable
        self.index = source.index
        self.paths, self.names, self.found = source.paths, source.names, Names(source.names)

    def scan(self, wanted: Wanted) -> Scan:
        own = {name: self.found.find(name) for name in wanted.columns}
        types = dict(zip(self.expected.names, self.expected.types, strict=True))
        texts = [own[name] for name in own if name in types and is_text(plain_type(types[name]))]
        keys, labels = (
            [own[name] for name in names if name in own] for names in (wanted.keys, wanted.labels)
        )
        scan = self.source.scan(Wanted(list(dict.fromkeys(own.values())), keys, labels, texts))
        fields = [
            self._checked(scan.schema.field(own[name]).with_name(name), types.get(name))
            for name in own
        ]

        def read(size: int) -> Iterator[pa.Table]:
            for table in scan.read(size):
                columns = [
                    column.cast(field.type)
                    if pa.types.is_null(column.type) or pa.types.is_float32(field.type)
                    else column
                    for column, field in zip(map(table.column, own.values()), fields, strict=True)
                ]
                yield pa.Table.from_arrays(columns, list(own))

        in_memory = None if scan.table is None else next(read(0))
        return Scan(pa.schema(fields), read, scan.n_rows, in_memory)

    def _checked(self, field: pa.Field, expected: pa.DataType | None) -> pa.Field:
        if expected is None or (pa.types.is_null(expected) and field.name in self.castable):
            return field
        if (
            pa.types.is_float32(expected)
            and pa.types.is_float64(field.type)
            and field.name in self.castable
        ):
            return field.with_type(expected)  # So that a level of 0.1 is found.
        if pa.types.is_null(field.type):
            return field.with_type(plain_type(expected))
        if field.name not in self.castable and _family(field.type) != _family(expected):
            raise DataError(
                f"The column {shorten(field.name)} holds {_family(field.type)} ({field.type}), but the "
                f"model was fitted on {_family(expected)} ({expected}). Cast it first."
            )
        return field
