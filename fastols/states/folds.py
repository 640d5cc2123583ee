"""Reduce each group's rows to a state for each of its folds."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from fastols.formula.design import Input, Model, level_label
from fastols.formula.variables import SumContrast, Variable
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.groups.runs import Runs, stable_order
from fastols.kernels.compiler import Flags, Ints
from fastols.kernels.folds import add_to_hashes
from fastols.kernels.simd.vectors import LANES
from fastols.machine import check_memory
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loaded
from fastols.states.reduce import Plan, blocks_for, in_jobs, reduce_rows
from fastols.states.states import Triangles, bytes_a_state
from fastols.thresholds import THRESHOLDS

_PIECE_CELLS = 2**21  # Bounds the copies that a task makes of its rows.


class Folds(NamedTuple):
    """The folds of some models, each of which has usable rows."""

    models: Ints  # Their numbers: the variant varies fastest, and then the group.
    counts: Ints  # How many folds each has.
    states: Triangles  # Those of each model in turn.


Pieces = Iterator[tuple[float, Callable[[], Folds]]]  # Their rows, and how a thread makes them.


@dataclass(frozen=True)
class _FoldPlan(Plan):
    """A plan for blocks whose last key is the fold. What was learnt is still by group."""

    def load(self, block: Block, variants: Sequence[int]) -> Loaded:
        keys = _without_fold(block.runs.keys)
        return super().load(replace(block, runs=block.runs._replace(keys=keys)), variants)


def _without_fold(keys: Keys) -> Keys:
    return Keys(keys.columns[:-1], keys.size)


def _models_a_piece(plan: Plan, n_folds: int) -> int:
    bytes_each = bytes_a_state(plan.loader.shape)
    check_memory(2 * n_folds, 4 * bytes_each, "folds")
    fitting = THRESHOLDS.fold_bytes // (max(n_folds, 1) * bytes_each)
    across = plan.loader.shape.width <= THRESHOLDS.widest_penalised_across
    return max(LANES if across else 1, fitting // LANES * LANES)


def named_folds(data: Data, executor: Executor, plan: Plan, keys: Keys, column: str) -> Pieces:
    """The folds that a column gives. It is one more key, so the rows need not be in memory."""
    blocks = blocks_for([plan.design], replace(data, by=[*data.by, column]), executor)
    both, (states,) = reduce_rows(blocks, [_FoldPlan(**vars(plan))], Triangles)
    groups, n_variants = GroupIndex(keys).find(_without_fold(both)), plan.design.n_variants
    owners = (groups[:, None].astype(np.int64) * n_variants + np.arange(n_variants)).ravel()
    order = np.flatnonzero((states.nobs > 0) & (owners >= 0))
    order = order[stable_order(owners[order])]
    models, counts = np.unique(owners[order], return_counts=True)
    starts, step = np.append(0, counts.cumsum()), _models_a_piece(plan, counts.max(initial=0))

    def piece(some: slice, own: Ints) -> Folds:
        return Folds(models[some], counts[some], states.take(own))

    for first in range(0, len(models), step):
        own = order[starts[first] : starts[min(first + step, len(models))]]
        yield states.nobs[own].sum(), partial(piece, slice(first, first + step), own)


def dealt_folds(data: Data, plan: Plan, keys: Keys, model: Model, n_folds: int) -> Pieces:
    """Order each group's usable rows by a hash of the model's values, and deal them in turn."""
    design, index = plan.design, GroupIndex(keys)
    whole, jobs = data.block(data.scan.whole().combine_chunks()), in_jobs(range(design.n_variants))
    starts = whole.runs.starts
    n_folds = min(n_folds, np.diff(starts).max(initial=1))
    step = max(1, _models_a_piece(plan, n_folds) // len(jobs[0]))
    # A piece ends after so many groups, or sooner if their rows are many.
    by_rows = starts.searchsorted(np.arange(0, whole.size, _PIECE_CELLS // len(design.inputs)))
    cuts = np.unique([*range(0, len(starts) - 1, step), *by_rows, len(starts) - 1]).tolist()

    def piece(first: int, stop: int, variants: range) -> Folds:
        block = whole.between(first, stop)
        inputs, groups = Inputs(block, design.levels), index.find(block.runs.keys).astype(np.int64)
        counts, states = [], []
        for variant in variants:
            dealt, own = _deal(block, *_hash_rows(inputs, model, variant), n_folds)
            states.append(Triangles.of_runs(plan.load(dealt, [variant]), dealt.runs.starts))
            counts.append(own)
        models = (groups * design.n_variants + np.array(variants)[:, None]).ravel()
        every = np.concatenate(counts)
        return Folds(models[every > 0], every[every > 0], Triangles.side_by_side(states, 1))

    for (first, stop), job in product(pairwise(cuts), jobs):
        yield (starts[stop] - starts[first]) * len(job), partial(piece, first, stop, job)


def _deal(block: Block, hashes: Ints, usable: Flags, n_folds: int) -> tuple[Block, Ints]:
    """The block of the usable rows with a run for each fold, and how many folds each group has."""
    rows = np.flatnonzero(usable)
    groups = block.runs.spread(np.arange(block.runs.keys.size))
    rows = rows[np.argsort(hashes[rows])]
    rows = rows[stable_order(groups[rows])]
    sizes = np.bincount(groups[rows], minlength=block.runs.keys.size)
    counts = np.minimum(sizes, n_folds)
    turns = np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)
    folds = (counts.cumsum() - counts).repeat(sizes) + turns % n_folds
    keys = block.runs.keys.take(np.arange(len(counts)).repeat(counts))
    runs = Runs(keys, np.append(0, np.bincount(folds).cumsum()), None)
    return replace(block, rows=block.table_rows()[rows[stable_order(folds)]], runs=runs), counts


def _hash_rows(inputs: Inputs, model: Model, variant: int) -> tuple[Ints, Flags]:
    """A hash of each row's values, and whether the row is usable.

    It is the same whatever the order of the terms, and whatever other groups and formulas there are.
    """
    design, size = model.design, inputs.block.size
    hashes, usable = np.zeros(size, np.int64), np.ones(size, np.bool_)
    weights = [design.weights] if design.weights else []
    used = (*model.inputs, model.response[0].input, *weights)
    for value in {part for one in used for part in _unlearnt(one, model, variant)}:
        values = inputs[value]
        if isinstance(value, Variable):  # A level's code depends on the other groups' levels.
            salts = [_salt(level_label(level)) for level in design.levels[value]]
            codes = np.nan_to_num(values, posinf=0).astype(np.int64)
            values = np.take([*salts, 0], codes) + 0.0 * values
        add_to_hashes(np.require(values, float, "W"), _salt(value.label), hashes, usable)
    return hashes, usable & (inputs[weights[0]] != 0 if weights else True)


def _unlearnt(value: Input, model: Model, variant: int) -> list[Input]:
    """An input, or else what it was made from, if other rows have a say in its values.

    A learnt value's last bits follow the row order, and a contrast follows the other levels.
    """
    if isinstance(value, Variable):
        return [value.factor if isinstance(value, SumContrast) else value]
    if value.kind == "each":
        return [*model.design.alternatives(str(value.value), [variant])]
    if not any(part in model.design.learnt for part in value.walk()):
        return [value] if any(value.columns()) else []
    return [part for child in value.children for part in _unlearnt(child, model, variant)]


def _salt(text: str) -> int:
    return zlib.crc32(text.encode())
