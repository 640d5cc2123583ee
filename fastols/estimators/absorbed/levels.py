"""The levels of an effect: finding them, and giving each row the number of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fastols.errors import DataError
from fastols.groups.index import GroupIndex, number_keys
from fastols.groups.keys import Keys
from fastols.groups.runs import code_rows
from fastols.io.arrays import canonical, contiguous, from_numpy, new_array
from fastols.io.known import Known, spell_all
from fastols.kernels.compiler import Indices, Ints
from fastols.kernels.effects.graph import renumber
from fastols.kernels.threads import map_all
from fastols.rows.blocks import Block
from fastols.rows.passes import Blocks

# From a block and the group of each of its runs, to each effect's codes in run order.
Coder = Callable[[Block, Ints], list[Indices]]


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one effect. Each group has its own, and one with a null has no usable rows."""

    names: tuple[str, ...]  # Of its columns.
    keys: Keys
    groups: Indices

    def __getstate__(self) -> dict[str, object]:
        """Without the index, which holds addresses."""
        return {"names": self.names, "keys": self.keys, "groups": self.groups}

    @cached_property
    def _index(self) -> GroupIndex:
        groups = [from_numpy(self.groups)] if self.groups.any() else []
        return GroupIndex(Keys([*self.keys.columns, *groups], self.keys.size))

    @cached_property
    def _known(self) -> list[Known]:
        return list(map(Known, self.keys.columns, self.names))

    def find(self, block: Block, groups: Ints) -> Indices:
        """The level of each row in run order, or -1, given the group of each run."""
        given = (block.in_run_order(block.column(name)) for name in self.names)
        columns, known = spell_all(self._known, given, block.size)
        if len(self._index.columns) > len(columns):
            columns.append(from_numpy(block.runs.spread(groups.astype(np.int32))))
        return np.where(known, self._index.find(Keys(columns, block.size)), -1).astype(np.int32)


def looking_up(effects: Sequence[Levels]) -> Coder:
    """A coder for any rows."""
    return lambda block, groups: [levels.find(block, groups) for levels in effects]


def reading_off(codes: Sequence[Indices]) -> Coder:
    """A coder for the blocks of the table that has these codes."""

    def coder(block: Block, _: Ints) -> list[Indices]:
        own = (some[block.first_row : block.first_row + block.table.num_rows] for some in codes)
        return [some if block.positions is None else some.take(block.positions) for some in own]

    return coder


def find_levels(
    effects: Sequence[tuple[str, ...]], blocks: Blocks, keys: Keys
) -> tuple[list[Levels], list[Indices]]:
    """Each effect's levels in the groups with these keys; and the codes of a table in memory."""
    data, index, n_keys = blocks.data, GroupIndex(keys), len(keys.columns)

    def find(names: tuple[str, ...]) -> tuple[Levels, Indices | None]:
        if data.scan.table is None:
            found, codes = _distinct(blocks, [*data.by, *names]), None
        else:
            found, codes = _coded(data.scan.table[: None if keys.size else 0], [*data.by, *names])
        columns, groups = found.columns[n_keys:], np.zeros(found.size, np.int32)
        if n_keys:
            groups[:] = index.find(Keys(found.columns[:n_keys], found.size))
        levels = Levels(names, Keys(columns, found.size), groups)
        if codes is None or (inside := groups >= 0).all():
            return levels, codes
        # The subset leaves some groups no rows. Those have no weight, so any code will do for them.
        kept = np.flatnonzero(inside)
        numbers = np.where(inside, inside.cumsum(dtype=np.int32) - 1, 0)
        return Levels(names, levels.keys.take(kept), groups[kept]), numbers[codes]

    found = map_all(find, effects, blocks.executor.threads)
    return [levels for levels, _ in found], [codes for _, codes in found if codes is not None]


def _coded(table: pa.Table, names: Sequence[str]) -> tuple[Keys, Indices]:
    """The distinct values of some columns in order of appearance, and each row's place among them."""
    if table.num_rows >= 2**31:
        raise DataError("Cannot absorb effects in over 2,147,483,647 rows in memory. Use by=.")
    columns = [contiguous(table.column(name)) for name in names]
    codes, bound = code_rows(columns) if table.num_rows else (np.empty(0, np.int32), 0)
    first_rows = new_array(min(bound, len(codes)), np.int32)
    count = renumber(codes, np.full(bound, -1, np.int32), first_rows)
    distinct = Keys(columns, len(codes)).take(first_rows[:count])
    return Keys(list(map(canonical, distinct.columns)), count), codes


def _distinct(blocks: Blocks, names: Sequence[str]) -> Keys:
    """The distinct values of some columns of files, in memory that follows their number."""
    data = replace(blocks.data.ungrouped(names), by=names)
    held = [Keys([canonical(pa.nulls(0, data.scan.schema.field(one).type)) for one in names], 0)]
    own = Blocks(data, blocks.executor, data.block_size(len(names)))
    for keys in own.map("Finding levels", lambda block, _: block.runs.keys, sparing=True):
        held.append(keys)
        if sum(some.size for some in held[1:]) > max(held[0].size, own.size):
            held = [number_keys(held)[0]]
    return number_keys(held)[0]
