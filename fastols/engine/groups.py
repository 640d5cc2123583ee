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

from fastols.engine.numbering import Numbering
from fastols.errors import DataError
from fastols.frames.arrays import buffer_of, canonical, flags_of, from_numpy, integers_of, new_array
from fastols.kernels.compiler import Flags, Indices, Ints
from fastols.kernels.keys import sort_by_code

_FEW_KEYS = 2**14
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
    shared = len(commonprefix([ends["min"].as_py(), ends["max"].as_py()]))  # noqa: RUF071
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


def sorted_groups(
    columns: Sequence[pa.Array], size: int, categories: Sequence[pa.Array | None]
) -> tuple[Keys, Ints]:
    """The distinct keys of some rows, sorted; and each row's place among them."""
    runs = group_rows(columns, size)
    keys, (places,) = number_keys([runs.keys], categories)
    return keys, places[runs.of_rows()]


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
    numbering = Numbering(column.indices if pa.types.is_dictionary(column.type) else column)
    return numbering.codes, numbering.size


def _joint_codes(columns: Sequence[pa.Array]) -> tuple[Indices, int]:
    codes, n_codes = _codes(columns[0])
    for column in columns[1:]:
        inner, n_inner = _codes(column)
        codes, n_codes = _codes(from_numpy(codes.astype(np.int64) * n_inner + inner))
    return codes, n_codes


class GroupIndex:
    """Finds keys among distinct known ones."""

    def __init__(self, keys: Keys) -> None:
        self.size, self.columns = keys.size, list(map(Numbering, keys.columns))
        # Number the distinct keys of ever more columns, so that no code can overflow.
        self.pairs: list[Numbering] = []
        codes = self.columns[0].codes if self.columns else np.zeros(keys.size, np.int32)
        for column in self.columns[1:]:
            self.pairs.append(Numbering(_paired(codes, column.codes)))
            codes = self.pairs[-1].codes
        self.group_of_code = np.full(keys.size + 1, -1)
        self.group_of_code[codes] = np.arange(keys.size)

    def find(self, keys: Keys) -> Ints:
        """The position of each key, or -1."""
        found = map(Numbering.find, self.columns, keys.columns)
        codes = next(found, np.zeros(keys.size, np.int32))
        for pairs, inner in zip(self.pairs, found, strict=True):
            codes = pairs.find(_paired(codes, inner))
        return self.group_of_code[codes]


def _paired(outer: Indices, inner: Indices) -> pa.Array:
    return from_numpy(np.column_stack([outer, inner]).view(np.int64).ravel())
