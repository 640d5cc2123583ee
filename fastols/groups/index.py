"""Number the groups of several lists of keys, and find keys among known groups."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from fastols.groups.hashing import Numbering
from fastols.groups.keys import Keys, is_ascending
from fastols.groups.runs import group_rows
from fastols.io.arrays import from_numpy, integers_of
from fastols.kernels.compiler import Indices, Ints


def number_keys(
    many: Sequence[Keys], categories: Sequence[pa.Array | None] | None = None
) -> tuple[Keys, list[Ints]]:
    """The distinct keys of some lists, sorted if given ``categories``; and where each list's stand."""
    if (
        len(many) > 1
        and all(one is None for one in categories or ())
        and (joined := _end_to_end(many))
    ):
        return joined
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


def _end_to_end(many: Sequence[Keys]) -> tuple[Keys, list[Ints]] | None:
    """The same with no sorting, for lists that ascend, and each start at or after the last's end."""
    if not all(
        len(keys.columns) == 1 and keys.size and is_ascending(keys.columns) for keys in many
    ):
        return None
    ends = np.array([np.asarray(integers_of(keys.columns[0]))[[0, -1]] for keys in many])
    if (ends[1:, 0] < ends[:-1, 1]).any():
        return None
    repeats = [0, *(ends[1:, 0] == ends[:-1, 1]).tolist()]
    fresh = [keys.columns[0][int(skip) :] for keys, skip in zip(many, repeats, strict=True)]
    stops = list(accumulate(map(len, fresh)))
    numbers = np.arange(stops[-1])
    places = [numbers[stop - keys.size : stop] for keys, stop in zip(many, stops, strict=True)]
    return Keys([pa.concat_arrays(fresh)], stops[-1]), places


def sorted_groups(
    columns: Sequence[pa.Array], size: int, categories: Sequence[pa.Array | None]
) -> tuple[Keys, Ints]:
    """The distinct keys of some rows, sorted; and each row's place among them."""
    runs = group_rows(columns, size)
    keys, (places,) = number_keys([runs.keys], categories)
    return keys, places[runs.of_rows()]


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
        """The position of each key, or -1. Further columns after the known ones play no part."""
        found = map(Numbering.find, self.columns, keys.columns)
        codes = next(found, np.zeros(keys.size, np.int32))
        for pairs, inner in zip(self.pairs, found, strict=True):
            codes = pairs.find(_paired(codes, inner))
        return self.group_of_code[codes]


def _paired(outer: Indices, inner: Indices) -> pa.Array:
    return from_numpy(np.column_stack([outer, inner]).view(np.int64).ravel())
