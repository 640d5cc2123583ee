"""Merge states by their groups' keys: those of blocks, of fits, or of Spark's partitions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastols.groups.index import GroupIndex, number_keys
from fastols.groups.keys import Keys
from fastols.groups.runs import group_rows
from fastols.kernels.compiler import Ints
from fastols.kernels.threads import map_all, over_ranges
from fastols.machine import check_memory
from fastols.states.states import States
from fastols.thresholds import THRESHOLDS

S = TypeVar("S", bound=States)
# The order of each key column that has its own. It is asked for last, as reading reveals it.
Categories = Callable[[], Sequence[pa.Array | None]]


class Reduced(NamedTuple, Generic[S]):
    """For each of some designs, the states of some groups: each group's variants in turn."""

    keys: Keys
    states: list[S]


def merge(
    pieces: Iterable[Reduced[S]], threads: int, categories: Categories | None = None
) -> Reduced[S]:
    """The states of each key, merged in the order given, and sorted by key if given ``categories``.

    There must be a piece, and if there is only one, its keys must be distinct. Pieces are merged
    now and then as they come, so that memory follows the groups and not the rows.
    """
    held: list[Reduced[S]] = []
    n_bytes, limit, index = 0, THRESHOLDS.pending_bytes, None
    for piece in pieces:
        if index is not None:
            piece = _merge_known(held[0], index, piece)
        held += [piece] if piece.keys.size or not held else []
        n_bytes += sum(states.size * states.bytes_each for states in piece.states)
        if n_bytes > limit and len(held) > 1:
            keys = Keys.concatenate([piece.keys for piece in held])
            n_groups = group_rows(*keys).keys.size
            check_memory(n_groups, n_bytes // keys.size)
            if n_groups < 0.8 * keys.size:  # Sorted rows leave little to merge.
                held = [_merge_held(held, threads, None)]
                n_bytes = n_bytes * n_groups // keys.size
                index = GroupIndex(held[0].keys)
            limit = n_bytes + max(n_bytes, THRESHOLDS.pending_bytes)
    return _merge_held(held, threads, categories)


def _merge_known(merged: Reduced[S], index: GroupIndex, piece: Reduced[S]) -> Reduced[S]:
    """Merge in place the groups that were met before, and return the others."""
    found = index.find(piece.keys)
    new, rest = np.flatnonzero(found < 0), []
    for total, states in zip(merged.states, piece.states, strict=True):
        variants = total.size // merged.keys.size
        total.merge(states, _slots_of(found, variants))
        rest.append(states.take(_slots_of(new, variants)))
    return Reduced(piece.keys.take(new), rest)


def _merge_held(
    pieces: Sequence[Reduced[S]], threads: int, categories: Categories | None
) -> Reduced[S]:
    keys, groups = number_keys([piece.keys for piece in pieces], categories and categories())
    if len(pieces) == 1 and keys is pieces[0].keys:
        return pieces[0]
    designs = zip(*(piece.states for piece in pieces), strict=True)
    return Reduced(keys, [_totals(many, groups, keys.size, threads) for many in designs])


def _totals(many: Sequence[S], groups: Sequence[Ints], n_groups: int, threads: int) -> S:
    """New states for some groups, from pieces and the group of each of their keys."""
    n_states = sum(states.size for states in many)
    variants = n_states // max(1, sum(map(len, groups)))
    check_memory(n_groups * variants, many[0].bytes_each)
    totals = many[0].empty(n_groups * variants, many[0].shape)
    started = np.zeros(totals.size, np.bool_)
    pairs = [(one, _slots_of(some, variants)) for one, some in zip(many, groups, strict=True)]
    if n_states == totals.size:  # Nothing is merged, so the order does not matter.
        map_all(lambda pair: totals.merge(*pair, started), pairs, threads)
        return totals
    spans = [(slots.min(initial=totals.size), slots.max(initial=-1)) for _, slots in pairs]

    def merge_range(within: slice) -> None:
        for (states, slots), (low, high) in zip(pairs, spans, strict=True):
            if low < within.stop and high >= within.start:
                totals.take(within).merge(states, slots - within.start, started[within])

    cost = totals.bytes_each / 8 * n_states / max(1, totals.size)
    # Each range looks at every target, so there must not be many.
    over_ranges(merge_range, totals.size, min(cost, 32e6 / max(1, totals.size)) or 1, threads)
    return totals


def _slots_of(groups: Ints, variants: int) -> Ints:
    return groups if variants == 1 else (groups[:, None] * variants + np.arange(variants)).ravel()
