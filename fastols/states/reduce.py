"""Passes that reduce rows to states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastols.errors import DataError
from fastols.formula.design import Design
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex, number_keys
from fastols.groups.keys import Keys
from fastols.io.arrays import canonical
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Ints
from fastols.kernels.state import State
from fastols.kernels.tiles import Rows
from fastols.rows.blocks import Block
from fastols.rows.data import Reading
from fastols.rows.doubles import addresses_in_place
from fastols.rows.loader import Learnt, Loader
from fastols.rows.memory import check_memory
from fastols.states.merge import Reduced, Totals, merge_reduced, merge_stream

Variants = TypeVar("Variants", range, Ints)

_VARIANTS_A_JOB = 256
_FEW_ROWS = 2**18


def changed_rows() -> DataError:
    return DataError("The data has changed since the fit. Fit it again, or use predict().")


@dataclass(frozen=True)
class Plan:
    """A design, with what was learnt for it and the groups that was learnt from."""

    loader: Loader
    learnt: Learnt
    learnt_groups: GroupIndex | None = None

    @property
    def design(self) -> Design:
        return self.loader.design

    def load(self, block: Block, variants: Sequence[int]) -> tuple[Rows, object]:
        """The rows of a block, and what keeps them alive."""
        learnt = self.learnt
        if self.learnt_groups is not None:
            groups = self.learnt_groups.find(block.runs.keys)
            learnt = {node: known[groups] for node, known in learnt.items()}
        return self.loader.load(block, variants, learnt)


def in_jobs(variants: Variants) -> list[Variants]:
    """Cut a list of variants into as many as one job takes."""
    starts = range(0, len(variants), _VARIANTS_A_JOB)
    return [variants[start : start + _VARIANTS_A_JOB] for start in starts]


def rows_worth_a_state(design: Design) -> int:
    """With fewer rows of a group in a block, its state costs more time and memory than they do."""
    return max(16, 2 * len(design.columns))


def block_size(reading: Reading, design: Design) -> int:
    width = (
        len(design.inputs) + len(design.columns) // 2 + min(design.n_variants - 1, _VARIANTS_A_JOB)
    )
    n_rows, at_least = reading.scan.n_rows or 0, 0
    if n_rows > _FEW_ROWS and _needs_no_copies(reading, design):
        # Larger blocks then cost no memory, and leave less to Python: about 6 ms of work each.
        at_least = min(n_rows // 8, int(6e6 / (width / 3 + width**2 / 200)))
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
    return reading.comes_in_runs() and bool(addresses_in_place(table, names).all())


def reduce_rows(reading: Reading, plans: Sequence[Plan], factored: bool) -> Reduced:
    """The first pass: find the groups, sorted by key, and their states under each plan."""
    size = min(block_size(reading, plan.design) for plan in plans)
    several = (reading.scan.n_rows or 0) > size or (reading.scan.n_rows and len(_jobs(plans)) > 1)
    if several and reading.subset is None and reading.comes_in_runs(over=2):
        reduced = _reduce_in_place(reading, plans, factored, size)
        if reduced is not None:
            return reduced
    return _reduce_and_merge(reading, plans, factored, size)


def _jobs(plans: Sequence[Plan]) -> list[tuple[int, range]]:
    """A plan's number, and a range of its variants."""
    return [
        (k, some) for k, plan in enumerate(plans) for some in in_jobs(range(plan.design.n_variants))
    ]


def _bytes_a_group(plans: Sequence[Plan]) -> int:
    return sum(plan.loader.bytes_a_state * plan.design.n_variants for plan in plans)


class _Placed(NamedTuple):
    block: Block
    groups: Ints  # Of its runs.
    continued: Ints  # The runs whose groups began in an earlier block.


def _reduce_in_place(
    reading: Reading, plans: Sequence[Plan], factored: bool, size: int
) -> Reduced | None:
    """With each group's rows together in memory, few groups are in more than one block.

    So the groups are found first, and a block writes straight to the states of those that it begins.
    Gives up if the groups turn out to be spread over the blocks after all.
    """
    blocks = list(reading.map("Grouping", lambda block, _: block, size))
    keys, groups = number_keys([block.runs.keys for block in blocks], reading.key_categories)
    if sum(map(len, groups)) > 1.25 * keys.size + len(blocks):
        return None
    check_memory(keys.size, _bytes_a_group(plans))
    states = [plan.loader.new_state(keys.size * plan.design.n_variants) for plan in plans]
    begun, tasks = np.zeros(keys.size, np.bool_), []
    for block, own in zip(blocks, groups, strict=True):
        tasks.append((block.size, partial(_Placed, block, own, np.flatnonzero(begun[own]))))
        begun[own] = True

    def work(placed: _Placed, job: tuple[int, range]) -> tuple[int, State, Ints]:
        return job[0], *_reduce_placed(placed, plans[job[0]], job[1], states[job[0]], factored)

    totals = [Totals(state, factored, started=True) for state in states]
    for k, piece, targets in reading.map_blocks("Fitting", work, tasks, _jobs(plans)):
        totals[k].add(piece, targets)
    return Reduced(keys, states)


def _reduce_placed(
    placed: _Placed, plan: Plan, variants: range, states: State, factored: bool
) -> tuple[State, Ints]:
    """Write the states that a block begins. Returns those that it continues, and their slots."""
    block, groups, continued = placed
    rows, _alive = plan.load(block, variants)
    slots = groups[:, None] * plan.design.n_variants + np.arange(variants.start, variants.stop)
    targets = slots[continued].ravel()
    piece = plan.loader.new_state(len(targets))
    if len(continued) < len(groups):
        slots[continued] = -1
        accumulate(rows, block.runs.starts, slots, states, factored)
    if len(continued):
        slots = np.full((continued[-1] + 1, len(variants)), -1)
        slots[continued] = np.arange(piece.size).reshape(-1, len(variants))
        accumulate(rows, block.runs.starts[: len(slots) + 1], slots, piece, factored)
    return piece, targets


def _reduce_and_merge(
    reading: Reading, plans: Sequence[Plan], factored: bool, size: int
) -> Reduced:
    jobs, bytes_each = _jobs(plans), _bytes_a_group(plans)

    def work(block: Block, job: tuple[int, range]) -> tuple[Keys, State]:
        plan, variants, keys = plans[job[0]], job[1], block.runs.keys
        check_memory(keys.size, bytes_each)
        rows, _alive = plan.load(block, variants)
        state = plan.loader.new_state(keys.size * len(variants))
        slots = np.arange(state.size).reshape(keys.size, len(variants))
        accumulate(rows, block.runs.starts, slots, state, factored)
        return keys, state

    def by_block(results: Iterator[tuple[Keys, State]]) -> Iterator[Reduced]:
        for keys, first in results:
            states = [first, *(state for _, state in islice(results, len(jobs) - 1))]
            if keys.size:
                yield Reduced(keys, states)

    together = max(rows_worth_a_state(plan.design) for plan in plans)
    results = reading.map("Fitting", work, size, jobs, together)
    pieces = merge_stream(by_block(results), factored, reading.threads)
    if not pieces:
        fields = map(reading.scan.schema.field, reading.by)
        keys = Keys([canonical(pa.nulls(0, field.type)) for field in fields], 0)
        return Reduced(keys, [plan.loader.new_state(0) for plan in plans])
    keys, states = merge_reduced(pieces, factored, reading.threads, reading.key_categories)
    by_plan = groupby(zip(jobs, states, strict=True), lambda pair: pair[0][0])
    return Reduced(keys, [_side_by_side([s for _, s in own], keys.size) for _, own in by_plan])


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
