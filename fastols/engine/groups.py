"""Group keys: sort a block's rows into runs, and find keys among known groups."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.engine.buffers import address_of
from fastols.errors import DataError
from fastols.frames.arrays import (
    buffer_of,
    canonical,
    flags_of,
    from_numpy,
    integers_of,
    new_array,
    positions_in,
)
from fastols.kernels.compiler import Flags, Indices, Ints
from fastols.kernels.keys import BATCH, Values, number_values, sort_by_code

_FEW_KEYS = 2**14
_OFFSET_BYTES = {pa.string(): 4, pa.large_string(): 8}
_PROBE = 256  # Rows looked at to see whether equal keys come together.


class Keys(NamedTuple):
    """The key of each of some groups, in canonical form. With no ``by`` there are no columns."""

    columns: list[pa.Array]
    size: int

    @classmethod
    def concatenate(cls, many: Sequence["Keys"]) -> "Keys":
        columns = [
            pa.concat_arrays(parts) for parts in zip(*(keys.columns for keys in many), strict=True)
        ]
        return cls(columns, sum(keys.size for keys in many))

    def take(self, groups: NDArray[Any]) -> "Keys":
        positions = from_numpy(groups)
        return Keys([column.take(positions) for column in self.columns], len(groups))

    def sort_order(self, categories: Sequence[pa.Array | None]) -> Ints | None:
        """The order that sorts the keys, with nulls last; ``None`` if they are sorted."""
        columns = [
            column if known is None else pc.index_in(column, value_set=known)
            for column, known in zip(self.columns, categories, strict=True)
        ]
        if self.size < 2 or _ascending(columns):
            return None
        if self.size < _FEW_KEYS or columns[0].type != pa.large_string() or columns[0].null_count:
            return _sort_indices(columns)
        rough = np.argsort(_leading_bytes(columns[0]))  # Arrow sorts nearly sorted text far sooner.
        return rough[_sort_indices(Keys(columns, self.size).take(rough).columns)]


def _sort_indices(columns: Sequence[pa.Array]) -> Ints:
    names = list(map(str, range(len(columns))))
    order = pc.sort_indices(
        pa.record_batch(columns, names), [(name, "ascending") for name in names]
    )
    return buffer_of(order, np.int64)


def _leading_bytes(text: pa.Array) -> NDArray[np.uint64]:
    """The first eight bytes in which any two texts differ, as integers that sort alike."""
    ends = pc.min_max(text.view(pa.large_binary()))
    shared = len(commonprefix([ends["min"].as_py(), ends["max"].as_py()]))
    heads = pc.binary_slice(text.view(pa.large_binary()), shared, shared + 8)
    padded = pc.ascii_rpad(heads.view(pa.large_string()), 8, "\0")
    return np.frombuffer(padded.buffers()[2], ">u8", len(text)).astype(np.uint64)


class Runs(NamedTuple):
    """A block's rows with each group's together, in their original order within it."""

    keys: Keys  # Distinct.
    starts: Ints  # (runs + 1)
    order: Indices | None  # The row at each place, unless they stand as they are.

    def spread(self, by_run: NDArray[Any]) -> NDArray[Any]:
        """Repeat each run's value for its rows."""
        return np.repeat(by_run, np.diff(self.starts), axis=0)

    def of_rows(self) -> Ints:
        """The run of each row, in the rows' original order."""
        runs = self.spread(np.arange(self.keys.size))
        if self.order is not None:
            runs[self.order] = runs.copy()
        return runs


def group_rows(columns: Sequence[pa.Array], size: int) -> Runs:
    if not columns or not size:
        count = min(size, 1)
        keys = Keys([canonical(column) for column in columns], count)
        return Runs(keys, np.array([0, size][: count + 1]), None)
    columns = list(map(_comparable, columns))
    if _ascending(columns):
        return Runs(Keys(list(map(canonical, columns)), size), np.arange(size + 1), None)
    if size < _PROBE or len(_run_starts([column[:_PROBE] for column in columns])) < 0.9 * _PROBE:
        starts = _run_starts(columns)
        heads = Keys(columns, size).take(starts[:-1])
        if _ascending(heads.columns) or np.bincount(_joint_codes(heads.columns)[0]).max() == 1:
            return Runs(Keys(list(map(canonical, heads.columns)), heads.size), starts, None)
    order, ends = _sorted_by_code(*_joint_codes(columns))
    starts = ends[np.flatnonzero(np.diff(ends, prepend=-1))]
    heads = Keys(columns, size).take(order[starts[:-1]])
    return Runs(Keys(list(map(canonical, heads.columns)), heads.size), starts, order)


def _sorted_by_code(codes: Indices, n_codes: int) -> tuple[Indices, Ints]:
    """The rows in order of their codes; and 0, then where each code's end."""
    if len(codes) >= 2**31:
        raise DataError("Cannot sort over 2,147,483,647 rows at once. Split the table by group.")
    ends, order = np.zeros(n_codes + 1, np.int64), new_array(len(codes), np.int32)
    sort_by_code(codes, ends[1:], order)
    return order, ends


def stable_order(numbers: Ints) -> Ints:
    """``np.argsort(kind="stable")`` for small whole numbers, in linear time."""
    order, _ = _sorted_by_code(numbers.astype(np.int32), numbers.max(initial=0) + 1)
    return order.astype(np.int64)


def number_keys(
    many: Sequence[Keys], categories: Sequence[pa.Array | None] | None = None
) -> tuple[Keys, list[Ints]]:
    """The distinct keys of some lists, sorted if given ``categories``; and where each list's stand."""
    keys, places = many[0], np.arange(many[0].size)
    if len(many) > 1:
        runs = group_rows(*Keys.concatenate(many))
        keys, places = runs.keys, runs.of_rows()
    if categories is not None and (order := keys.sort_order(categories)) is not None:
        ranks = np.empty_like(order)
        ranks[order] = np.arange(keys.size)
        keys, places = keys.take(order), ranks[places]
    edges = accumulate((some.size for some in many), initial=0)
    return keys, [places[start:stop] for start, stop in pairwise(edges)]


def _comparable(column: pa.Array) -> pa.Array:
    """A column in which equal keys have equal bits. A tidy dictionary stays, for its indices."""
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= len(column):
        values = canonical(column.dictionary)
        if not values.null_count and len(pc.unique(values)) == len(values):
            return column
    return column if pa.types.is_string(column.type) else canonical(column)


def _words(column: pa.Array) -> NDArray[Any] | None:
    """Integers that are equal just where the keys are, if the column already has such."""
    if column.null_count:
        return None
    return integers_of(column.indices if pa.types.is_dictionary(column.type) else column)


def _ascending(columns: Sequence[pa.Array]) -> bool:
    """A quick test that passes only if keys are distinct and sorted."""
    words = None if columns[0].null_count else integers_of(columns[0])
    if words is None:
        return False
    return all((part[1:] > part[:-1]).all() for part in (words[:_PROBE], words))


def _run_starts(columns: Sequence[pa.Array]) -> Ints:
    changes = reduce(np.logical_or, map(_changes, columns))
    return np.concatenate([[0], changes.nonzero()[0] + 1, [len(columns[0])]])


def _changes(column: pa.Array) -> Flags:
    words = _words(column)
    if words is None and not column.null_count:
        return flags_of(pc.not_equal(column[1:], column[:-1]))
    words = _codes(column)[0] if words is None else words
    return words[1:] != words[:-1]


def _codes(column: pa.Array) -> tuple[Indices, int]:
    """Small integers that are equal just where the keys are, and a bound on them."""
    words = _words(column)
    if words is not None:
        low, high = words.min(), words.max()
        if int(high) - int(low) < 4 * len(words):
            wide = words if words.itemsize > 2 else words.astype(np.int32)
            codes = np.subtract(wide, low, out=new_array(len(words), np.int32), casting="unsafe")
            return codes, int(high) - int(low) + 1
    if pa.types.is_dictionary(column.type):
        column = column.indices
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int32), 1
    if len(column) > _FEW_KEYS and not column.null_count:
        if words is not None:
            return _numbered(Values(address_of(words), 0, words.itemsize), len(column))
        if width := _OFFSET_BYTES.get(column.type):
            _, offsets, data = column.buffers()
            values = Values(
                data.address if data else 0, offsets.address + width * column.offset, width
            )
            return _numbered(values, len(column))
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return buffer_of(encoded.indices, np.int32).copy(), len(encoded.dictionary)


def _numbered(values: Values, size: int) -> tuple[Indices, int]:
    """Only as much of this room is touched as the distinct values need."""
    codes, table = new_array(size, np.int32), new_array(2 << size.bit_length(), np.int64)
    known, batch = new_array((size, 4), np.int64), np.empty((BATCH, 3), np.int64)
    return codes, number_values(values, codes, table, known, batch)


def _joint_codes(columns: Sequence[pa.Array]) -> tuple[Indices, int]:
    codes, n_codes = _codes(columns[0])
    for column in columns[1:]:
        inner, n_inner = _codes(column)
        codes, n_codes = _codes(from_numpy(codes.astype(np.int64) * n_inner + inner))
    return codes, n_codes


class GroupIndex:
    """Finds keys among distinct known ones."""

    def __init__(self, keys: Keys) -> None:
        self.size = keys.size
        self.steps: list[tuple[_Distinct, NDArray[Any]]] = []
        ranks = np.zeros(keys.size, np.int64)
        for column in keys.columns if keys.size else []:
            # Number the distinct keys of ever more columns, so that no code can overflow.
            values = _Distinct(column)
            pairs = _sorted_distinct(codes := ranks * values.size + values.find(column))
            ranks = codes if len(pairs) == pairs[-1] + 1 else np.searchsorted(pairs, codes)
            self.steps.append((values, pairs))
        self.group_of_rank = np.full(keys.size + 1, -1)
        self.group_of_rank[ranks] = np.arange(keys.size)

    @property
    def cost(self) -> int:
        """The work in each search, whatever the number of keys sought."""
        return sum(values.size for values, _ in self.steps if values.words is None)

    def find(self, keys: Keys) -> Ints:
        """The position of each key, or -1."""
        ranks = np.zeros(keys.size, np.int64)
        for (values, pairs), column in zip(self.steps, keys.columns, strict=False):
            found = values.find(column)
            codes = np.where((ranks < 0) | (found < 0), -1, ranks * values.size + found)
            ranks = codes if len(self.steps) == 1 else _search(pairs, codes)
        return self.group_of_rank[ranks]


class _Distinct:
    """The distinct values of a column: sorted integers where it has such, else for hashing."""

    def __init__(self, column: pa.Array) -> None:
        words = _words(column)
        self.words = None if words is None else _sorted_distinct(words)
        self.values = pc.unique(column) if self.words is None else self.words
        self.size = len(self.values)

    def find(self, column: pa.Array) -> Ints:
        words = integers_of(column)
        if self.words is None or words is None:
            return positions_in(column, self.values)
        found = _search(self.words, words)
        return np.where(flags_of(column.is_valid()), found, -1) if column.null_count else found


def _sorted_distinct(values: NDArray[Any]) -> NDArray[Any]:
    ordered = np.sort(values)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]


def _search(known: NDArray[Any], values: NDArray[Any]) -> Ints:
    places = np.minimum(np.searchsorted(known, values), len(known) - 1)
    return np.where(known[places] == values, places, -1)
