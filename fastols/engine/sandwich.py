"""The meat of robust covariances, from a pass over the rows.

It is the sum of outer products of scores, w·r·u / σ, where u is a row in the basis that makes the
columns orthonormal. In that basis the meat is near the identity, however collinear the columns.
"""

import copy
from collections.abc import Sequence

import numpy as np

from fastols.engine.groups import Keys, group_rows
from fastols.engine.loading import reduce_columns
from fastols.engine.ordering import ranks_of
from fastols.engine.reading import Reading
from fastols.engine.reduce import Totals
from fastols.engine.rows import RowPass, View
from fastols.frames.arrays import canonical, from_numpy
from fastols.inference.fitted import Fitted, Sandwich
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.state import INVALID, NOBS, WEIGHT, State

_PENDING_CLUSTERS = 2**19


def _new_totals(fitted: Fitted) -> Totals:
    p = len(fitted.model.coefficients)
    return Totals(State.empty(fitted.size, p, 0, p), factored=False)


def _sandwich(fitted: Fitted, totals: State, factor: Floats | float, df: Floats) -> Sandwich:
    """Uncentre the sums of products, and scale them."""
    upper, means = np.triu(totals.triangle), totals.means
    meat = upper + np.triu(upper, 1).transpose(0, 2, 1)
    meat += totals.counts[:, WEIGHT, None, None] * means[:, :, None] * means[:, None, :]
    meat *= np.where(totals.counts[:, INVALID] == 0, factor, np.nan)[:, None, None]
    meat[fitted.residual_norm == 0] = np.eye(meat.shape[1])  # Any will do, as σ is 0.
    return Sandwich(meat, df)


def _scaled_residuals(view: View, fitted: Fitted) -> Floats:
    return view.values["weight"] * view.values["resid"] / view.spread(fitted.sigma)


def heteroskedastic(reading: Reading, keys: Keys, fitted: Fitted, kind: str) -> Sandwich:
    power = {"HC2": 1, "HC3": 2}.get(kind, 0)

    def work(view: View) -> tuple[State, Ints]:
        weights = np.square(_scaled_residuals(view, fitted))
        if power:
            room = 1 - view.values["leverage"]
            weights /= room**power
            weights[room == 0] = np.inf  # A row that fits itself says nothing of its variance.
        return reduce_columns(view.values["mapped"], weights, view.starts), view.models

    totals = _new_totals(fitted)
    names = ["resid", "weight", *["leverage"] * bool(power)]
    for state, models in RowPass(fitted, keys, names, fitted.whitening).reread_each(
        reading, "Robust errors", work
    ):
        totals.add(state, models)
    factor = fitted.nobs / fitted.df_resid if kind == "HC1" else 1.0
    return _sandwich(fitted, totals.finish(), factor, fitted.df_resid)


def _scores(view: View, fitted: Fitted) -> Floats:
    """(p, rows), with zeros for the rows that are not usable."""
    scores = view.values["mapped"]
    scores *= _scaled_residuals(view, fitted)
    np.copyto(scores, 0.0, where=np.isnan(scores))
    return scores


def _model_starts(models: Ints) -> Ints:
    return np.flatnonzero(np.diff(models, prepend=-1, append=-1))


def _sum_by_key(pieces: Sequence[tuple[Keys, Floats]]) -> tuple[Keys, Floats]:
    runs = group_rows(*Keys.concatenate([keys for keys, _ in pieces]))
    sums = np.hstack([sums for _, sums in pieces])
    ordered = sums if runs.order is None else sums.take(runs.order, axis=1)
    return runs.keys, np.add.reduceat(ordered, runs.starts[:-1], axis=1)


def clustered(reading: Reading, keys: Keys, fitted: Fitted, cluster: str) -> Sandwich:
    def work(view: View) -> tuple[Keys, Floats]:
        usable = np.add.reduceat(view.values["weight"] > 0, view.starts[:-1]) > 0
        runs = np.flatnonzero(usable)
        sums = np.add.reduceat(_scores(view, fitted), view.starts[:-1], axis=1)
        clusters = view.inputs.block.runs.keys.take(runs).columns[-1]
        return Keys([from_numpy(view.models[runs]), clusters], len(runs)), sums[:, runs]

    by_cluster = copy.copy(reading)  # A run is then the rows of one cluster in one group.
    by_cluster.by = [*reading.by, cluster]
    held: list[tuple[Keys, Floats]] = []
    row_pass = RowPass(fitted, keys, ["resid", "weight"], fitted.whitening)
    for piece in row_pass.reread_each(by_cluster, "Robust errors", work):
        held.append(piece)
        if sum(some.size for some, _ in held[1:]) > max(held[0][0].size, _PENDING_CLUSTERS):
            held = [_sum_by_key(held)]
    totals = _new_totals(fitted)
    if any(some.size for some, _ in held):
        pairs, sums = _sum_by_key(held)
        runs = group_rows(pairs.columns[:1], pairs.size)
        sums = np.ascontiguousarray(sums if runs.order is None else sums.take(runs.order, axis=1))
        totals.add(reduce_columns(sums, None, runs.starts), np.asarray(runs.keys.columns[0]))
    n_clusters = totals.finish().counts[:, NOBS]
    df = np.where(n_clusters > 1, n_clusters - 1, np.nan)
    return _sandwich(
        fitted, totals.state, n_clusters / df * (fitted.nobs - 1) / fitted.df_resid, df
    )


def newey_west(
    reading: Reading, keys: Keys, fitted: Fitted, lags: int, order_by: str | None
) -> Sandwich:
    """Bartlett's weights arise from summing the scores over every window of lags + 1 rows."""

    def work(view: View) -> tuple[Keys, Floats]:
        block, usable = view.inputs.block, np.flatnonzero(view.values["weight"] > 0)
        columns = [from_numpy(block.runs.spread(view.models)[usable])]
        if order_by is not None:
            rows = usable if block.runs.order is None else block.runs.order[usable]
            columns.append(canonical(block.column(order_by).take(from_numpy(rows))))
        return Keys(columns, len(usable)), _scores(view, fitted)[:, usable]

    row_pass = RowPass(fitted, keys, ["resid", "weight"], fitted.whitening)
    pieces = list(row_pass.reread_each(reading, "Robust errors", work))
    totals = _new_totals(fitted)
    if any(some.size for some, _ in pieces):
        models, *times = Keys.concatenate([some for some, _ in pieces]).columns
        ranks = [ranks_of(time, reading.scan.categories.get(str(order_by))) for time in times]
        order = np.lexsort([*ranks, np.asarray(models)])
        scores = np.hstack([scores for _, scores in pieces]).take(order, axis=1)
        _add_window_sums(totals, scores, np.asarray(models)[order], min(lags, len(order)))
    return _sandwich(fitted, totals.finish(), 1 / (lags + 1), fitted.df_resid)


def _add_window_sums(totals: Totals, scores: Floats, models: Ints, lags: int) -> None:
    """A model's scores sum to zero, so a window that covers all its rows adds nothing."""
    starts, rows = _model_starts(models), np.arange(len(models))
    first, end = starts[:-1].repeat(np.diff(starts)), starts[1:].repeat(np.diff(starts))
    running = np.pad(scores.cumsum(axis=1), ((0, 0), (1, 0)))
    ending_here = running[:, 1:] - running.take(np.maximum(rows - lags, first), axis=1)
    totals.add(reduce_columns(ending_here, None, starts), models[starts[:-1]])
    past_the_end = running.take(end, axis=1) - running[:, :-1]
    totals.add(
        reduce_columns(past_the_end, (end - rows <= lags).astype(float), starts),
        models[starts[:-1]],
    )
