"""Correlations and summaries of columns, by group."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fastols.formula.design import Part, new_design
from fastols.formula.syntax import Node
from fastols.groups.keys import Keys
from fastols.inference.distributions import f_tail
from fastols.io.arrays import new_array
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.threads import ordered_map
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.loader import Loader
from fastols.states.reduce import Plan, blocks_for, reduce_rows
from fastols.states.states import CrossProducts, Triangles

QUANTILES = {"min": 0.0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1.0}
_SORTED_AT_ONCE = 2**18


def _plan(nodes: Sequence[Node], each: Sequence[Node] = ()) -> Plan:
    columns = [(Part(node),) for node in (*nodes, *([Node("each", "response")] if each else []))]
    return Plan(Loader(new_design(columns, [], {}, None, {"response": each} if each else {})), {})


def _squares_in_range(state: CrossProducts) -> bool:
    """Whether no column's sum of squares has overflowed or underflowed."""
    squares = np.diagonal(state.products, 0, 1, 2)
    constant = state.low == state.high
    return bool((((squares > 1e-280) & (squares < 1e280)) | constant).all())


def correlations(
    data: Data, executor: Executor, names: Sequence[str]
) -> tuple[Keys, dict[str, Floats]]:
    """Pearson's r and its test, each (groups, pairs), in the order of ``itertools.combinations``."""
    nodes = [Node("name", name) for name in names]
    if data.source.rereadable and len(nodes) <= 500:
        plan = _plan(nodes)
        keys, (state,) = reduce_rows(
            blocks_for([plan.design], data, executor), [plan], CrossProducts
        )
        x, y = np.array(list(combinations(range(len(nodes)), 2))).T
        if not (state.n_dropped.any() or state.is_invalid.any()) and _squares_in_range(state):
            spreads = np.sqrt(np.diagonal(state.products, 0, 1, 2))
            r = np.clip(state.products[:, x, y] / spreads[:, x] / spreads[:, y], -1, 1)
            return keys, _tested(
                r, r * r / (1 - r * r), state.nobs[:, None] + 0 * x, executor.threads
            )
    # Each pair has its own complete rows: a column against each of the later ones.
    plans = [_plan([node], nodes[k + 1 :]) for k, node in enumerate(nodes[:-1])]
    blocks = blocks_for([plan.design for plan in plans], data, executor)
    keys, states = reduce_rows(blocks, plans, Triangles)
    found = [
        _of_factored_pairs(state).reshape(3, keys.size, plan.design.n_variants)
        for state, plan in zip(states, plans, strict=True)
    ]
    r, odds, nobs = np.concatenate(found, axis=2)
    return keys, _tested(r, odds, nobs, executor.threads)


def _of_factored_pairs(state: Triangles) -> Floats:
    across, along, rest = state.r[:, 0, 0], state.r[:, 0, 1], state.r[:, 1, 1]
    r = np.where(~state.is_invalid, across / np.abs(across) * along / np.hypot(along, rest), np.nan)
    return np.array([r, (along / rest) ** 2, state.nobs])


def _tested(r: Floats, odds: Floats, nobs: Floats, threads: int) -> dict[str, Floats]:
    """``odds`` is r² / (1 − r²)."""
    df = nobs.ravel() - 2
    p = np.where(
        (np.abs(r.ravel()) == 1) & (df > 0),
        0.0,
        f_tail((odds + 0 * r).ravel() * df, 1.0, df, threads),
    )
    return {"nobs": nobs.astype(np.int64), "r": r, "p_value": p.reshape(r.shape)}


def summaries(
    data: Data, executor: Executor, names: Sequence[str]
) -> tuple[Keys, dict[str, Floats]]:
    """Counts, moments and quartiles, each (groups, columns)."""
    block = data.block(data.scan.whole(data.ordered))

    def work(name: str) -> Floats:
        return _summarise(Inputs(block)[Node("name", name)], block.runs.starts)

    found = np.stack(list(ordered_map(work, names, executor.threads)), axis=2)
    keys = block.runs.keys
    if (order := keys.sort_order(data.key_categories)) is not None:
        keys, found = keys.take(order), found[:, order]
    columns = dict(zip(("nobs", "n_missing", "mean", "sd", *QUANTILES), found, strict=True))
    return keys, columns | {name: columns[name].astype(np.int64) for name in ("nobs", "n_missing")}


def _summarise(values: Floats, starts: Ints) -> Floats:
    state = Triangles.of_columns([values], None, starts)
    nobs = state.nobs
    defined = np.where((nobs > 0) & (~state.is_invalid), 0.0, np.nan)
    sd = np.abs(state.r[:, 0, 0]) / np.sqrt(nobs - 1)
    moments = [nobs, state.n_dropped, state.means[:, 0] + defined, sd + defined]
    return np.vstack([*moments, _quantiles(values, starts, nobs).T])


def _quantiles(values: Floats, starts: Ints, nobs: Floats) -> Floats:
    """R's default, type 7. Runs of about one size are padded with NaN, and sorted as a matrix."""
    sizes, found = np.diff(starts), np.empty((len(nobs), len(QUANTILES)))
    classes = np.ceil(4 * np.log2(sizes))
    for size_class in np.unique(classes):
        similar = np.flatnonzero(classes == size_class)
        width = int(sizes[similar].max())
        n_matrices = min(len(similar), -(-len(similar) * width // _SORTED_AT_ONCE))
        for runs in np.array_split(similar, n_matrices):
            matrix = _padded(values, starts[runs], sizes[runs], width)
            at = np.maximum(nobs[runs, None] - 1, 0) * list(QUANTILES.values())
            if len(runs) == 1:
                _place(matrix[0], np.union1d(np.floor(at), np.ceil(at)).astype(np.int64))
            else:
                matrix.sort(axis=1)
            low, high = (
                np.take_along_axis(matrix, rounded(at).astype(np.int64), 1)
                for rounded in (np.floor, np.ceil)
            )
            found[runs] = np.where(low == high, low, low + (at % 1) * (high - low))
    return found


def _place(values: Floats, ranks: Ints) -> None:
    """Put the values of some sorted ranks in their places. NumPy is quick only for one at a time."""
    if set(ranks) <= {0, len(values) - 1}:  # The other values no longer matter.
        values[ranks] = [values.max() if rank else np.fmin.reduce(values) for rank in ranks]
    else:
        middle = len(ranks) // 2
        values.partition(ranks[middle])
        _place(values[: ranks[middle]], ranks[:middle])
        _place(values[ranks[middle] + 1 :], ranks[middle + 1 :] - ranks[middle] - 1)


def _padded(values: Floats, starts: Ints, sizes: Ints, width: int) -> Floats:
    if len(starts) == 1:
        matrix = new_array((1, sizes[0]))
        matrix[0] = values[starts[0] : starts[0] + sizes[0]]
        return matrix
    windows = np.lib.stride_tricks.sliding_window_view(values, width)
    begins = np.minimum(starts, len(windows) - 1)  # The last run may end too soon for a window.
    matrix = windows[begins]
    if (sizes < width).any():
        places = np.arange(width) - (starts - begins)[:, None]
        matrix[(places < 0) | (places >= sizes[:, None])] = np.nan
    return matrix
