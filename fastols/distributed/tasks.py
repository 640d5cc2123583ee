"""What an executor does with one partition. Arrow goes in and out; nothing here knows Spark.

Each task gives at least one table, even for no rows, from which the driver learns its schema.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from fastols.api.fit import Fit, Names
from fastols.estimators.spec import Spec
from fastols.formula.design import Model
from fastols.formula.expressions import kind_of
from fastols.formula.terms import Formula
from fastols.formula.variables import Variable
from fastols.groups.keys import Keys
from fastols.io.arrays import canonical, contiguous
from fastols.io.scans import Scan, Source, Wanted
from fastols.results.catalogue import Catalogue
from fastols.results.merging import estimated
from fastols.results.packing import as_lists, from_lists
from fastols.results.row_tables import empty_block
from fastols.rows.data import Data
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.levels import Usable, distinct_values
from fastols.rows.loader import Loader
from fastols.states.merge import Reduced, merge
from fastols.states.reduce import Plan, blocks_for, reduce_rows
from fastols.states.states import Triangles

Tables = Iterable[pa.Table]


class Partition(Source):
    """Tables that arrive once, and start with the columns of ``schema``."""

    def __init__(self, tables: Tables, schema: pa.Schema) -> None:
        self.tables, self.schema, self.names = tables, schema, tuple(schema.names)

    def scan(self, wanted: Wanted) -> Scan:
        def read(size: int) -> Iterator[pa.Table]:
            for table in self.tables:
                # This also casts: executors get timestamps in the session's zone, the driver in UTC.
                named = pa.Table.from_arrays(table.columns[: len(self.names)], schema=self.schema)
                yield named.select(wanted.columns)

        return Scan(pa.schema(map(self.schema.field, wanted.columns)), read)


def _data(spec: Spec, rows: Tables) -> Data:
    return spec.open(Partition(rows, spec.schema))


def factor_values(
    spec: Spec, formula: Formula, factors: Sequence[Variable], rows: Tables
) -> Tables:
    """The values in a formula's usable rows: a table for each factor, with nulls for the others."""
    data, names = _data(spec, rows), numbered(len(factors))
    nothing = Inputs(empty_block(data))
    logical = {one: kind_of(one.expression, data.kinds) == "logical" for one in factors}
    yield pa.table([canonical(nothing.factor_values(one, logical[one])) for one in factors], names)
    found = distinct_values(data, spec.executor(), factors, Usable([formula], spec.weights, ()))
    for own, values in found.items():
        yield pa.table([values if one == own else pa.nulls(len(values)) for one in factors], names)


def numbered(count: int) -> list[str]:
    """Names that Spark cannot misread, as it does dots, backticks and names that differ in case."""
    return [f"c{place}" for place in range(count)]


@dataclass(frozen=True)
class Tasks:
    """The tasks of one spec's models. A table of their states has a row for a group: its keys, then lists."""

    spec: Spec
    models: Sequence[Model]

    def reduce(self, rows: Tables) -> Tables:
        """The states of a partition's rows. They cannot be read again, so they go by QR."""
        plans = [Plan(Loader(model.design), {}) for model in self.models]
        data, designs = _data(self.spec, rows), [plan.design for plan in plans]
        yield self._packed(
            reduce_rows(blocks_for(designs, data, self.spec.executor()), plans, Triangles)
        )

    def merge(self, states: Tables) -> Tables:
        """One state for each group."""
        yield self._packed(self._merged(states))

    def solve(self, states: Tables, rows: Source | None = None) -> Catalogue:
        """The models of some states."""
        return estimated(self.spec, self._merged(states), self.models, {}, rows)

    def augment(self, schema: pa.Schema, columns: Names, keep: Names, mixed: Tables) -> Tables:
        """``mixed`` holds states and then rows, with ``schema``'s columns before the states' lists."""
        tables, states = iter(mixed), []
        for table in tables:
            n_states = table.num_rows - table.columns[-1].null_count
            own = [*range(len(self.spec.by)), *range(len(schema), table.num_columns)]
            states.append(table.slice(0, n_states).select(own))
            if n_states < table.num_rows:
                tables = chain([table.slice(n_states)], tables)
                break
        reader = Fit(self.solve(states, Partition(tables, schema))).augment_batches(columns, keep)
        return chain([reader.schema.empty_table()], map(pa.table, reader))

    def _merged(self, states: Tables) -> Reduced:
        """With sorted keys. A lone piece would pass unmerged, so an empty one comes first."""
        (nothing,), threads = self.reduce([]), self.spec.threads
        pieces = map(self._unpacked, chain([nothing], states))
        return merge(pieces, threads, lambda: [None] * len(self.spec.by))

    def _packed(self, reduced: Reduced) -> pa.Table:
        keys, states = reduced
        lists = [
            as_lists(array.reshape(keys.size, model.design.n_variants, *array.shape[1:]))
            for model, state in zip(self.models, states, strict=True)
            for array in state.arrays().values()
        ]
        return pa.table([*keys.columns, *lists], numbered(len(keys.columns) + len(lists)))

    def _unpacked(self, table: pa.Table) -> Reduced:
        columns, states = iter(table.columns), []
        kinds = (self.spec.schema.field(name).type for name in self.spec.by)
        keys = [canonical(contiguous(next(columns).cast(kind))) for kind in kinds]
        for model in self.models:
            variants, arrays = model.design.n_variants, {}
            for name, like in Triangles.empty(0, Loader(model.design).shape).arrays().items():
                by_group = from_lists(next(columns), (variants, *like.shape[1:]))
                arrays[name] = by_group.reshape(table.num_rows * variants, *like.shape[1:])
            states.append(Triangles.of_arrays(arrays))
        return Reduced(Keys(keys, table.num_rows), states)
