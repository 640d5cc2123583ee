"""One partition's rows as a source, and the values that its factors take."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from fastols.api.options import Part
from fastols.estimators.spec import Spec
from fastols.formula.expressions import kind_of
from fastols.formula.terms import Formula
from fastols.formula.variables import Variable
from fastols.io.arrays import canonical
from fastols.io.scans import Scan, Source, Wanted
from fastols.results.row_tables import empty_block
from fastols.rows.data import Data
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.levels import Usable, distinct_values

Tables = Iterable[pa.Table]


def numbered(count: int) -> list[str]:
    """Names that Spark cannot misread, as it does dots, backticks and names that differ in case."""
    return [f"c{place}" for place in range(count)]


def _named(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A table's first columns. This also casts: an engine may give times in another zone."""
    return pa.Table.from_arrays(table.columns[: len(schema)], schema=schema)


class Streamed(Source):
    """Tables that arrive once, and start with the columns of ``schema``."""

    def __init__(self, tables: Tables, schema: pa.Schema) -> None:
        self.tables, self.schema, self.names = tables, schema, tuple(schema.names)

    def scan(self, wanted: Wanted) -> Scan:
        def read(size: int) -> Iterator[pa.Table]:
            return (_named(table, self.schema).select(wanted.columns) for table in self.tables)

        return Scan(pa.schema(map(self.schema.field, wanted.columns)), read)

    def reader(self) -> pa.RecordBatchReader:
        """The same rows, as a user would pass them."""
        tables = (_named(table, self.schema) for table in self.tables)
        batches = (batch for table in tables for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches)


class Groups(Part):
    """All the rows of some groups, in memory. Any function that fits them does so under ``spec``."""

    def __init__(self, tables: Tables, schema: pa.Schema, spec: Spec) -> None:
        named = [_named(table, schema) for table in tables] or [schema.empty_table()]
        self.table, self.spec, self.names = pa.concat_tables(named), spec, spec.columns

    def scan(self, wanted: Wanted) -> Scan:
        return Scan.of(self.table.select(wanted.columns))

    def coded(self, spec: Spec, data: Data) -> Spec:
        return self.spec


def factor_values(
    spec: Spec, formula: Formula, factors: Sequence[Variable], rows: Tables
) -> Tables:
    """The values in a formula's usable rows: a table for each factor, with nulls for the others."""
    data, names = spec.open(Streamed(rows, spec.schema)), numbered(len(factors))
    nothing = Inputs(empty_block(data))
    logical = {one: kind_of(one.expression, data.kinds) == "logical" for one in factors}
    yield pa.table([canonical(nothing.factor_values(one, logical[one])) for one in factors], names)
    usable = Usable([formula], spec.weights, spec.required)
    for own, values in distinct_values(data, spec.executor(), factors, usable).items():
        yield pa.table([values if one == own else pa.nulls(len(values)) for one in factors], names)
