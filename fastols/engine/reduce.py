"""Passes that reduce rows to states."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastols.engine.blocks import Block
from fastols.engine.buffers import addresses_in_place
from fastols.engine.groups import GroupIndex, Keys, group_rows
from fastols.engine.loading import Learnt, Loader
from fastols.engine.memory import check_memory
from fastols.engine.reading import Reading
from fastols.errors import DataError
from fastols.formula.design import Design
from fastols.formula.syntax import Node
from fastols.frames.arrays import canonical, new_doubles
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Ints
from fastols.kernels.state import State, merge_states
from fastols.kernels.threads import over_ranges

VARIANTS_A_JOB = 256
_PENDING_BYTES = 2**23
_FEW_ROWS = 2**18


class Reduced(NamedTuple):
    """For each of some designs, the states of some groups: each group's variants in turn."""

    keys: Keys
    states: list[State]


def changed_rows() -> DataError:
    return DataError("The data has changed since the fit. Fit it again, or use predict().")


class Totals:
    """States that others are merged into."""

    def __init__(self, state: State, factored: bool, started: bool = False) -> None:
        """Unless ``started``, the states are only room."""
        self.state, self.factored, self.started = state, factored, np.full(state.size, started)

    def add(self, other: State, targets: Ints, within: slice = slice(0, None)) -> None:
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
    if len(pieces) == 1:
        keys, groups = pieces[0].keys, np.arange(pieces[0].keys.size)
    else:
        runs = group_rows(*Keys.concatenate([piece.keys for piece in pieces]))
        keys, groups = runs.keys, runs.of_rows()
    order = None if categories is None else keys.sort_order(categories)
    if order is not None:
        keys, groups = keys.take(order), np.argsort(order)[groups]
    elif len(pieces) == 1:
        return pieces[0]
    by_piece = np.split(groups, np.cumsum([piece.keys.size for piece in pieces[:-1]]))
    designs = zip(*(piece.states for piece in pieces), strict=True)
    return Reduced(
        keys, [_merge(states, by_piece, keys.size, factored, threads) for states in designs]
    )


def _merge(
    states: Sequence[State], groups: Sequence[Ints], n_groups: int, factored: bool, threads: int
) -> State:
    n_states = sum(state.size for state in states)
    variants = n_states // max(1, sum(map(len, groups)))
    check_memory(n_groups * variants, states[0].bytes_each)
    totals = Totals(states[0].like(n_groups * variants, new_doubles), factored)
    targets = [_states_of(some, variants) for some in groups]
    spans = [(some.min(initial=totals.state.size), some.max(initial=-1)) for some in targets]

    def merge_range(within: slice) -> None:
        for state, some, (low, high) in zip(states, targets, spans, strict=True):
            if low < within.stop and high >= within.start:
                totals.add(state, some, within)

    cost = states[0].bytes_each / 8 * n_states / max(1, totals.state.size)
    # Each range looks at every target, so there must not be many.
    over_ranges(
        merge_range, totals.state.size, min(cost, 32e6 / max(1, totals.state.size)) or 1, threads
    )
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
        Totals(total, factored, started=True).add(state, _states_of(found, variants))
        rest.append(state.take(_states_of(new, variants)))
    return Reduced(piece.keys.take(new), rest)


def _states_of(groups: Ints, variants: int) -> Ints:
    return groups if variants == 1 else (groups[:, None] * variants + np.arange(variants)).ravel()


@dataclass(frozen=True)
class Plan:
    """A design, with what was learnt for it and the groups that was learnt from."""

    loader: Loader
    learnt: Learnt
    learnt_groups: GroupIndex | None = None

    @property
    def design(self) -> Design:
        return self.loader.design


def variant_ranges(design: Design) -> list[range]:
    count = design.n_variants
    return [
        range(start, min(count, start + VARIANTS_A_JOB))
        for start in range(0, count, VARIANTS_A_JOB)
    ]


def rows_worth_a_state(design: Design) -> int:
    """With fewer rows of a group in a block, its state costs more time and memory than they do."""
    return max(16, 2 * len(design.columns))


def block_size(reading: Reading, design: Design, at_least: int = 0) -> int:
    width = (
        len(design.inputs) + len(design.columns) // 2 + min(design.n_variants - 1, VARIANTS_A_JOB)
    )
    n_rows = reading.scan.n_rows or 0
    if n_rows > _FEW_ROWS and _needs_no_copies(reading, design):
        # Larger blocks then cost no memory, and leave less to Python: about 6 ms of work each.
        at_least = max(at_least, min(n_rows // 8, int(6e6 / (width / 3 + width**2 / 200))))
    return reading.block_size(width, at_least)


def _needs_no_copies(reading: Reading, design: Design) -> bool:
    """Whether the inputs are plain doubles in memory and, to judge by a few rows, in long runs."""
    names = [
        str(value.value)
        for value in design.inputs
        if isinstance(value, Node) and value.kind == "name"
    ]
    table = reading.scan.table
    if table is None or reading.subset is not None or len(names) < len(design.inputs):
        return False
    return reading.in_long_runs() and bool(addresses_in_place(table, names).all())


def reduce_rows(reading: Reading, plans: Sequence[Plan], factored: bool) -> Reduced:
    """The first pass: find the groups, sorted by key, and their states under each plan."""
    ranges = [variant_ranges(plan.design) for plan in plans]
    jobs = [(plan, variants) for plan, some in zip(plans, ranges, strict=True) for variants in some]
    empty = [plan.loader.new_state(0) for plan in plans]
    bytes_each = sum(
        state.bytes_each * plan.design.n_variants for state, plan in zip(empty, plans, strict=True)
    )

    def work(block: Block, job: tuple[Plan, range]) -> tuple[Keys, State]:
        plan, variants = job
        keys, learnt = block.runs.keys, plan.learnt
        check_memory(keys.size, bytes_each)
        if plan.learnt_groups is not None:
            groups = plan.learnt_groups.find(keys)
            learnt = {node: known[groups] for node, known in learnt.items()}
        rows, _alive = plan.loader.load(block, variants, learnt)
        state = plan.loader.new_state(keys.size * len(variants))
        slots = np.arange(state.size).reshape(keys.size, len(variants))
        accumulate(rows, block.runs.starts, slots, state, factored)
        return keys, state

    def by_block(results: Iterator[tuple[Keys, State]]) -> Iterator[Reduced]:
        for keys, first in results:
            states = [first, *(state for _, state in islice(results, len(jobs) - 1))]
            if keys.size:
                yield Reduced(keys, states)

    size = min(block_size(reading, plan.design) for plan in plans)
    together = max(rows_worth_a_state(plan.design) for plan in plans)
    results = reading.map("Fitting", work, size, jobs, together)
    pieces = merge_stream(by_block(results), factored, reading.threads)
    if not pieces:
        fields = map(reading.scan.schema.field, reading.by)
        return Reduced(Keys([canonical(pa.nulls(0, field.type)) for field in fields], 0), empty)
    categories = list(map(reading.scan.categories.get, reading.by))
    keys, states = merge_reduced(pieces, factored, reading.threads, categories)
    remaining = iter(states)
    return Reduced(
        keys, [_side_by_side(list(islice(remaining, len(some))), keys.size) for some in ranges]
    )


def _side_by_side(states: Sequence[State], n_groups: int) -> State:
    """Join the states of ranges of variants, keeping each group's together."""
    if len(states) == 1:
        return states[0]
    joined = []
    for arrays in zip(*states, strict=True):
        shape = arrays[0].shape[1:]
        by_group = [array.reshape(n_groups, len(array) // n_groups, *shape) for array in arrays]
        joined.append(np.concatenate(by_group, axis=1).reshape(sum(map(len, arrays)), *shape))
    return State(*joined)
