"""How many parameters the effects have: their levels, connected parts and singletons.

Levels are numbered through all the effects in turn. For each effect, ``codes`` has the rows' levels
and ``groups`` the levels' groups. ``weights`` is 0 in the rows that are not usable, or empty if all are.
"""

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

import numpy as np

from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.effects.graph import label_parts, peel_singletons
from fastols.kernels.threads import ordered_map
from fastols.rows.doubles import address_of


def spans_of(groups: Sequence[Indices]) -> list[slice]:
    """Where each effect stands among all the levels."""
    return [slice(*ends) for ends in pairwise(accumulate(map(len, groups), initial=0))]


class Census(NamedTuple):
    """The levels and connected parts in each group."""

    n_levels: Ints  # (groups, effects)
    n_parts: Ints  # (groups, effects, effects): of each effect with each earlier one, else 0.

    def put(self, groups: slice, other: "Census") -> None:
        """Replace the counts of some groups."""
        self.n_levels[groups], self.n_parts[groups] = other

    def rank(self, chosen: Flags | None = None) -> Ints:
        """The rank of all effects, or of those chosen in each group. Past two it may be too high."""
        chosen = np.ones(self.n_levels.shape, np.bool_) if chosen is None else chosen
        shared = (self.n_parts * chosen[:, None, :]).max(axis=2)
        return ((self.n_levels - shared) * chosen).sum(axis=1)


def take_census(
    codes: Sequence[Indices],
    groups: Sequence[Indices],
    weights: Floats,
    filled: Flags,
    n_groups: int,
    threads: int,
) -> tuple[Census, Indices]:
    """Count the ``filled`` levels, and the parts that they form. One effect needs no ``codes``.

    Also returns (effects, levels) labels: a level's part in the graph of its effect and that one.
    """
    spans, n_effects = spans_of(groups), len(groups)

    def count(effect: int, chosen: Flags | bool = True) -> Ints:
        counted = filled[spans[effect]] & chosen
        if n_groups == 1:
            return np.array([np.count_nonzero(counted)])
        return np.bincount(groups[effect][counted], minlength=n_groups)

    def label(pair: tuple[int, int]) -> Indices:
        (a, b), found = pair, new_array(len(groups[pair[0]]) + len(groups[pair[1]]), np.int32)
        label_parts(codes[a], codes[b], weights, len(groups[a]), found)
        return found

    n_levels = np.column_stack(list(map(count, range(n_effects))))
    n_parts = np.zeros((n_groups, n_effects, n_effects), np.int64)
    parts = np.zeros((n_effects, len(filled) * (n_effects > 1)), np.int32)
    pairs = list(combinations(range(n_effects), 2))
    for (a, b), found in zip(pairs, ordered_map(label, pairs, threads), strict=True):
        n_a = len(groups[a])
        parts[b, spans[a]], parts[a, spans[b]] = found[:n_a], found[n_a:]
        n_parts[:, b, a] = count(a, found[:n_a] == np.arange(n_a))
    return Census(n_levels, n_parts), parts


def without_singletons(
    codes: Sequence[Indices], groups: Sequence[Indices], weights: Floats, counts: Ints
) -> tuple[Floats, Ints]:
    """The rows' weights and the levels' counts, once rows alone in a level are dropped repeatedly."""
    if not (counts == 1).any():
        return weights, counts
    if len(groups) == 1:
        return weights, np.where(counts == 1, 0, counts)
    weights, counts = weights.copy() if len(weights) else np.ones(len(codes[0])), counts.copy()
    firsts = np.array([span.start for span in spans_of(groups)])
    work = np.zeros((2, len(counts)), np.int64)
    peel_singletons(np.array(list(map(address_of, codes))), firsts, weights, counts, work)
    return weights, counts
