"""Merge states by their groups' keys."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastols.groups.index import GroupIndex, number_keys
from fastols.groups.keys import Keys
from fastols.groups.runs import group_rows
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Ints
from fastols.kernels.state import State, merge_states
from fastols.kernels.threads import EVERYTHING, ordered_map, over_ranges
from fastols.rows.memory import check_memory

_PENDING_BYTES = 2**23


class Reduced(NamedTuple):
    """For each of some designs, the states of some groups: each group's variants in turn."""

    keys: Keys
    states: list[State]


class Totals:
    """States that others are merged into."""

    def __init__(self, state: State, factored: bool, started: bool = False) -> None:
        """Unless ``started``, the states are only room."""
        self.state, self.factored, self.started = state, factored, np.full(state.size, started)

    def add(self, other: State, targets: Ints, within: slice = EVERYTHING) -> None:
        """Merge each state into its target, if that is ``within`` a range; -1 is in none."""
        into, row = self.state.take(within), np.empty(other.moments.shape[2])
        merge_states(into, other, targets - within.start, self.started[within], row, self.factored)

    def finish(self) -> State:
        """The totals, with NaN where nothing was merged."""
        for array in self.state:
            array[~self.started] = np.nan
        return self.state


def merge_reduced(
    pieces: Sequence[Reduced],
    factored: bool,
    threads: int,
    categories: Sequence[pa.Array | None] | None = None,
) -> Reduced:
    """Merge the states of equal keys, in the order given. With ``categories``, also sort by key."""
    keys, groups = number_keys([piece.keys for piece in pieces], categories)
    if len(pieces) == 1 and keys is pieces[0].keys:
        return pieces[0]
    designs = zip(*(piece.states for piece in pieces), strict=True)
    return Reduced(
        keys, [_merge(states, groups, keys.size, factored, threads) for states in designs]
    )


def _merge(
    states: Sequence[State], groups: Sequence[Ints], n_groups: int, factored: bool, threads: int
) -> State:
    n_states = sum(state.size for state in states)
    variants = n_states // max(1, sum(map(len, groups)))
    check_memory(n_groups * variants, states[0].bytes_each)
    totals = Totals(states[0].like(n_groups * variants, new_array), factored)
    targets = [_slots_of(some, variants) for some in groups]
    if n_states == totals.state.size:  # Nothing is merged, so the order does not matter.
        pairs = zip(states, targets, strict=True)
        deque(ordered_map(lambda pair: totals.add(*pair), pairs, threads), maxlen=0)
        return totals.state
    spans = [(some.min(initial=totals.state.size), some.max(initial=-1)) for some in targets]

    def merge_range(within: slice) -> None:
        for state, some, (low, high) in zip(states, targets, spans, strict=True):
            if low < within.stop and high >= within.start:
                totals.add(state, some, within)

    cost = states[0].bytes_each / 8 * n_states / max(1, totals.state.size)
    # Each range looks at every target, so there must not be many.
    cost = min(cost, 32e6 / max(1, totals.state.size)) or 1
    over_ranges(merge_range, totals.state.size, cost, threads)
    return totals.state


def merge_stream(pieces: Iterable[Reduced], factored: bool, threads: int) -> list[Reduced]:
    """Collect pieces, merging them now and then, so that memory follows the groups, not the rows."""
    held: list[Reduced] = []
    n_bytes, limit, index = 0, _PENDING_BYTES, None
    for piece in pieces:
        if index is not None:
            piece = _merge_known(held[0], index, piece, factored)
        held += [piece] if piece.keys.size else []
        n_bytes += sum(state.size * state.bytes_each for state in piece.states)
        if n_bytes > limit and len(held) > 1:
            keys = Keys.concatenate([piece.keys for piece in held])
            n_groups = group_rows(*keys).keys.size
            check_memory(n_groups, n_bytes // keys.size)
            if n_groups < 0.8 * keys.size:  # Sorted rows leave little to merge.
                held = [merge_reduced(held, factored, threads)]
                n_bytes = n_bytes * n_groups // keys.size
                index = GroupIndex(held[0].keys)
            limit = n_bytes + max(n_bytes, _PENDING_BYTES)
    return held


def _merge_known(merged: Reduced, index: GroupIndex, piece: Reduced, factored: bool) -> Reduced:
    """Merge in place the groups that were met before, and return the others."""
    found = index.find(piece.keys)
    new, rest = np.flatnonzero(found < 0), []
    for total, state in zip(merged.states, piece.states, strict=True):
        variants = state.size // len(found)
        Totals(total, factored, started=True).add(state, _slots_of(found, variants))
        rest.append(state.take(_slots_of(new, variants)))
    return Reduced(piece.keys.take(new), rest)


def _slots_of(groups: Ints, variants: int) -> Ints:
    return groups if variants == 1 else (groups[:, None] * variants + np.arange(variants)).ravel()
