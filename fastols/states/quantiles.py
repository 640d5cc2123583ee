"""The pass that finds quantiles of each model's usable rows. It holds their values in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastols.formula.functions.entries import Quantiles
from fastols.groups.index import number_keys
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.quantiles import MOST_CUTS, find_quantiles, usable_values
from fastols.kernels.threads import over_ranges
from fastols.rows.blocks import Block
from fastols.rows.doubles import address_of
from fastols.rows.passes import Blocks
from fastols.states.reduce import Plan, in_jobs


class _Values(NamedTuple):
    """The values of one block that count, run after run."""

    values: Floats
    edges: Ints  # (runs + 1)


def quantiles_of(
    blocks: Blocks, plans: Sequence[Plan], requests: Sequence[Quantiles]
) -> tuple[Keys, list[Floats]]:
    """The groups, sorted by key, and the (models, parts + 1) quantiles of each request.

    A request's plan loads its expression, on the rows that count.
    """

    def work(block: Block, _: None = None) -> tuple[Keys, list[list[_Values]]]:
        pairs = zip(plans, requests, strict=True)
        return block.runs.keys, [_values_by_variant(block, *pair) for pair in pairs]

    data = blocks.data
    found = list(blocks.map("Finding knots", work))
    if not found:
        found = [work(data.block(data.scan.schema.empty_table()))]
    keys, groups = number_keys([keys for keys, _ in found], data.key_categories)
    group_of_run = np.concatenate(groups)
    order = stable_order(group_of_run)
    first_piece = np.append(0, np.bincount(group_of_run, minlength=keys.size).cumsum())

    answers = []
    for place, request in enumerate(requests):
        by_variant, known = [], dict[tuple[int, ...], Floats]()
        for pieces in zip(*(own[place] for _, own in found), strict=True):
            if (which := tuple(map(id, pieces))) not in known:
                known[which] = _select(
                    pieces, order, first_piece, request.parts, blocks.executor.threads
                )
            by_variant.append(known[which])
        answers.append(np.stack(by_variant, axis=1).reshape(-1, request.parts + 1))
    return keys, answers


def _values_by_variant(block: Block, plan: Plan, request: Quantiles) -> list[_Values]:
    """Neighbouring variants with the same values, as nearly all have, share one copy."""
    starts, x, found = block.runs.starts, plan.design.inputs.index(request.x), list[_Values]()
    for some in in_jobs(range(plan.design.n_variants)):
        rows = plan.load(block, some)
        chosen = x, rows.packed.weight_input, request.low, request.high
        for inputs in rows.packed.addresses:
            values, edges = new_array(block.size), np.zeros_like(starts)
            usable_values(inputs, *chosen, starts, values, edges[1:])
            own = _Values(values[: edges[-1]], edges)
            found.append(found[-1] if found and all(map(np.array_equal, own, found[-1])) else own)
    return found


def _select(
    pieces: Sequence[_Values], order: Ints, first_piece: Ints, parts: int, threads: int
) -> Floats:
    """Each group's quantiles, given the ``order`` that sorts the blocks' runs by group."""
    by_piece = [address_of(one.values) + 8 * one.edges[:-1] for one in pieces]
    addresses = np.concatenate(by_piece)[order]
    counts = np.concatenate([np.diff(one.edges) for one in pieces])[order]
    sizes = np.diff(np.append(0, counts.cumsum())[first_piece])
    quantiles = np.empty((len(sizes), parts + 1))

    def work(some: slice) -> None:
        scratch = new_array(int(sizes[some].max(initial=0))), np.empty(MOST_CUTS, np.int64)
        find_quantiles(addresses, counts, first_piece[some.start :], *scratch, quantiles[some])

    over_ranges(work, len(sizes), 200 + 8 * counts.sum() / max(len(sizes), 1), threads)
    return quantiles
