"""The pass that reduces rows to states."""

from __future__ import annotations  # Or each call would evaluate those of its inner functions.

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastols.formula.design import Design
from fastols.formula.syntax import Node
from fastols.groups.index import GroupIndex, number_keys
from fastols.groups.keys import Keys
from fastols.io.arrays import canonical
from fastols.kernels.compiler import Flags, Ints
from fastols.machine import check_memory
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.doubles import addresses_in_place
from fastols.rows.executor import Executor
from fastols.rows.loader import Learnt, Loaded, Loader
from fastols.rows.passes import Blocks
from fastols.states.merge import Reduced, S, merge
from fastols.states.states import bytes_a_state
from fastols.thresholds import THRESHOLDS

Variants = TypeVar("Variants", range, Ints)


@dataclass(frozen=True)
class Plan:
    """How to load rows under a design: its loader, and what was learnt for it from each group."""

    loader: Loader
    learnt: Learnt
    learnt_groups: GroupIndex | None = None

    @property
    def design(self) -> Design:
        """The design that is loaded."""
        return self.loader.design

    def load(self, block: Block, variants: Sequence[int]) -> Loaded:
        """The rows of a block in some variants."""
        learnt = self.learnt
        if self.learnt_groups is not None:
            groups = self.learnt_groups.find(block.runs.keys)
            learnt = {node: known[groups] for node, known in learnt.items()}
        return self.loader.of_block(block, variants, learnt)


def in_jobs(variants: Variants) -> list[Variants]:
    """Cut a list of variants into as many as one job takes."""
    step = THRESHOLDS.variants_a_job
    return [variants[start : start + step] for start in range(0, len(variants), step)]


def blocks_for(
    designs: Sequence[Design], data: Data, executor: Executor, rows_a_group: float = 0
) -> Blocks:
    """The blocks for all of a call's passes under some designs, which are thus grouped once."""
    size = min(block_size(data, design) for design in designs)
    together = max(rows_a_group, *map(rows_worth_a_state, designs))
    return Blocks(data, executor, size, together, reused=True)


def rows_worth_a_state(design: Design) -> int:
    """The rows of a group in a block under which its state costs more time and memory than they do."""
    return max(16, 2 * len(design.columns))


def block_size(data: Data, design: Design) -> int:
    """The rows in a block that is loaded under a design."""
    variants = min(design.n_variants - 1, THRESHOLDS.variants_a_job)
    width = len(design.inputs) + len(design.columns) // 2 + variants
    n_rows, at_least = data.scan.n_rows or 0, 0
    if n_rows > THRESHOLDS.large_table and _needs_no_copies(data, design):
        # Larger blocks then cost no memory, and leave less to Python: about 6 ms of work each.
        at_least = min(n_rows // (8 if data.by else 16), int(6e6 / (width / 3 + width**2 / 200)))
    return data.block_size(width, at_least)


def _needs_no_copies(data: Data, design: Design) -> bool:
    """Whether the inputs are plain doubles in memory and, to judge by a few rows, in long runs."""
    names = [
        str(value.value)
        for value in design.inputs
        if isinstance(value, Node) and value.kind == "name"
    ]
    table = data.scan.table
    if table is None or data.subset is not None or len(names) < len(design.inputs):
        return False
    return data.comes_in_runs() and bool(addresses_in_place(table, names).all())


def reduce_rows(blocks: Blocks, plans: Sequence[Plan], kind: type[S]) -> Reduced[S]:
    """Find the groups, sorted by key, and their states under each plan, in one pass."""
    data, n_rows = blocks.data, blocks.data.scan.n_rows or 0
    several = n_rows > blocks.size or (n_rows and len(_jobs(plans)) > 1)
    disjoint = blocks.keeps_spans()
    if several and data.subset is None and (disjoint or data.comes_in_runs(over=2)):
        reduced = _reduce_in_place(blocks, plans, kind, disjoint)
        if reduced is not None:
            return reduced
    return _reduce_and_merge(blocks, plans, kind)


class _Job(NamedTuple):
    """What one task does to a block."""

    plan: int  # Its position.
    variants: range


def _jobs(plans: Sequence[Plan]) -> list[_Job]:
    return [
        _Job(k, some)
        for k, plan in enumerate(plans)
        for some in in_jobs(range(plan.design.n_variants))
    ]


def _bytes_a_group(plans: Sequence[Plan]) -> int:
    return sum(bytes_a_state(plan.loader.shape) * plan.design.n_variants for plan in plans)


def _reduce_in_place(
    blocks: Blocks, plans: Sequence[Plan], kind: type[S], disjoint: bool
) -> Reduced[S] | None:
    """Find the groups first, so that a block can write straight to the states of those it begins.

    Blocks that are ``disjoint`` from those in hand merge into the other states themselves. Otherwise
    this pays only if few groups are in more than one block, and gives ``None`` if many are.
    """
    keys, groups = number_keys(blocks.keys(), blocks.data.key_categories)
    if not disjoint and sum(map(len, groups)) > 1.25 * keys.size + len(groups):
        return None
    check_memory(keys.size, _bytes_a_group(plans))
    totals = [kind.empty(keys.size * plan.design.n_variants, plan.loader.shape) for plan in plans]
    jobs, begun = _jobs(plans), np.zeros(keys.size, np.bool_)
    # Threads that outnumber the blocks share their runs. That changes no run's arithmetic.
    n_shares = 1 if disjoint else -(-2 * blocks.executor.threads // max(len(groups) * len(jobs), 1))

    def work(block: Block, share: _Share) -> tuple[S, S, Ints] | None:
        plan, states = plans[share.job.plan], totals[share.job.plan]
        slots = share.groups[:, None] * plan.design.n_variants + np.array(share.job.variants)
        rows = plan.load(block, share.job.variants)
        piece, targets = _write_begun(rows, block.runs.starts, slots, share, states)
        if disjoint:
            states.merge(piece, targets)
        return None if disjoint or not piece.size else (states, piece, targets)

    shares = (_shares(own, begun, jobs, n_shares) for own in groups)
    for states, piece, targets in filter(None, blocks.map_each("Fitting", work, shares)):
        states.merge(piece, targets)
    return Reduced(keys, totals)


class _Share(NamedTuple):
    """A job on a range of a block's runs. The first share takes all the ``continued`` ones."""

    job: _Job
    runs: range
    groups: Ints  # Of all the block's runs.
    continued: Ints  # The runs whose groups an earlier block began.


def _shares(groups: Ints, begun: Flags, jobs: Sequence[_Job], count: int) -> list[_Share]:
    """The tasks of the next block, whose groups have then ``begun``."""
    continued, begun[groups] = np.flatnonzero(begun[groups]), True
    edges = sorted({len(groups) * k // count for k in range(count + 1)})
    return [
        _Share(job, range(*ends), groups, continued) for ends in pairwise(edges) for job in jobs
    ]


def _write_begun(
    rows: Loaded, starts: Ints, slots: Ints, share: _Share, states: S
) -> tuple[S, Ints]:
    """Write the states that a share begins. Returns those of its continued runs, and their slots."""
    continued = share.continued[: 0 if share.runs.start else None]
    targets = slots[continued].ravel()
    piece = states.empty(len(targets), states.shape)
    if len(share.continued) < len(slots):
        slots[share.continued] = slots[: share.runs.start] = slots[share.runs.stop :] = -1
        states.reduce(rows, starts, slots)
    if len(continued):
        slots = np.full((continued[-1] + 1, rows.n_variants), -1)
        slots[continued] = np.arange(piece.size).reshape(-1, rows.n_variants)
        piece.reduce(rows, starts[: len(slots) + 1], slots)
    return piece, targets


def _reduce_and_merge(blocks: Blocks, plans: Sequence[Plan], kind: type[S]) -> Reduced[S]:
    """Reduce each block to states of its own, and merge those by key."""
    data, jobs, bytes_each = blocks.data, _jobs(plans), _bytes_a_group(plans)

    def work(block: Block, job: _Job) -> tuple[Keys, S]:
        check_memory(block.runs.keys.size, bytes_each)
        rows = plans[job.plan].load(block, job.variants)
        return block.runs.keys, kind.of_runs(rows, block.runs.starts)

    def by_block() -> Iterator[Reduced[S]]:
        results, any_rows = blocks.map("Fitting", work, jobs), False
        for keys, first in results:
            states = [first, *(states for _, states in islice(results, len(jobs) - 1))]
            if keys.size:
                any_rows = True
                yield Reduced(keys, states)
        if not any_rows:
            nothing = (pa.nulls(0, data.scan.schema.field(name).type) for name in data.by)
            keys = Keys(list(map(canonical, nothing)), 0)
            yield Reduced(keys, [kind.empty(0, plans[job.plan].loader.shape) for job in jobs])

    keys, states = merge(by_block(), blocks.executor.threads, lambda: data.key_categories)
    by_plan = groupby(zip(jobs, states, strict=True), lambda pair: pair[0].plan)
    joined = ([some for _, some in own] for _, own in by_plan)
    return Reduced(
        keys, [kind.side_by_side(own, keys.size) if keys.size else own[0] for own in joined]
    )
