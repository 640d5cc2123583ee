"""A call's data, opened and typed once, and how its rows become blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fastols.formula.expressions import Kind
from fastols.formula.syntax import Node
from fastols.io.arrays import is_ordered, kind_of_type
from fastols.io.scans import Scan, Source, Wanted
from fastols.io.sources import open_source
from fastols.io.stacks import is_stack, members_of
from fastols.kernels.compiler import Ints
from fastols.rows.blocks import Block
from fastols.rows.expressions import Evaluator
from fastols.rows.records import packable
from fastols.rows.scattered import run_length
from fastols.thresholds import THRESHOLDS

_MOST_CELLS = 2**22  # Bounds the copies that a thread makes of a block: 32 MB.
_MOST_PRODUCTS = 2**32  # Bounds a block's time, so that Ctrl-C is heard.


@dataclass(frozen=True, eq=False)
class Data:
    """Some columns of a source, with the keys that group its rows and the condition on them."""

    source: Source
    wanted: Wanted
    scan: Scan
    kinds: dict[str, Kind]
    ordered: Sequence[str]  # The columns whose dictionaries give an order.
    by: Sequence[str]
    subset: Node | None
    stacks: Sequence[pa.Field] = ()  # The 2-D arrays that came whole.

    @classmethod
    def open(
        cls, source: Source, wanted: Wanted, by: Sequence[str] = (), subset: Node | None = None
    ) -> "Data":
        """The ``wanted`` columns as they are now."""
        scan = source.scan(wanted)
        schema = scan.schema
        kinds = dict(zip(schema.names, map(kind_of_type, schema.types), strict=True))
        rest = [schema.field(name) for name, kind in kinds.items() if kind in ("text", "other")]
        ordered = [one.name for one in rest if is_ordered(one.type)]
        stacks = [one for one in rest if is_stack(one.type)]
        for one in stacks:
            del kinds[one.name]
            kinds |= dict.fromkeys(members_of(one), kind_of_type(one.type.value_type))
        return cls(source, wanted, scan, kinds, ordered, by, subset, stacks)

    def holding(self, table: pa.Table) -> "Data":
        """The same view of some rows that have been read already."""
        scan = replace(Scan.of(table), categories=self.scan.categories)
        return replace(self, source=open_source(table), scan=scan, ordered=())

    def ungrouped(self, columns: Sequence[str] | None = None) -> "Data":
        """The same rows with no groups, and from columnar files only the given columns."""
        if columns is None or not self.source.columnar:
            return replace(self, by=())
        names = list(dict.fromkeys([*columns, *(self.subset.columns() if self.subset else ())]))
        return Data.open(self.source, Wanted(names), (), self.subset)

    @property
    def key_categories(self) -> list[pa.Array | None]:
        """The order of each key column that has its own, as far as the rows have been read."""
        return list(map(self.scan.categories.get, self.by))

    def comes_in_runs(self, over: int | None = None) -> bool:
        """Whether a table is in memory, with more than some rows of each key together."""
        return self.scan.table is not None and self._run_length > (over or THRESHOLDS.long_run)

    @cached_property
    def _run_length(self) -> float:
        return run_length(self.scan.table, self.by)

    @cached_property
    def packed_columns(self) -> list[str]:
        """The columns to sort as records: those that are read as numbers, as far as roles tell."""
        return packable(self.scan.schema, {*self.by, *self.wanted.labels}) if self.by else []

    def rows_in_subset(self, table: pa.Table) -> Ints | None:
        """The rows of a table that meet the condition, if there is one."""
        if self.subset is None:
            return None
        return np.flatnonzero(Evaluator(Block.of(table)).value(self.subset) == 1.0)

    def block(self, table: pa.Table, first_row: int = 0) -> Block:
        """A table of these columns as a block: its rows in the subset, sorted into runs."""
        return Block.of(table, self.by, self.rows_in_subset(table), first_row)

    def block_size(self, width: int, at_least: int = 0) -> int:
        """Rows in a block: a 24th of the table, within limits. Threads play no part."""
        size = max((self.scan.n_rows or 2**40) // 24, THRESHOLDS.fewest_block_rows)
        size = min(size, THRESHOLDS.most_block_rows)
        size = min(size, _MOST_CELLS // max(width, 1), _MOST_PRODUCTS // max(width, 1) ** 2)
        size = max(size, at_least)
        if self.scan.table is None:  # All the columns that are read are copies.
            size = min(size, max(1024, 8 * _MOST_CELLS // len(self.kinds)))
        return size
