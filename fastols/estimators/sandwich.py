"""The meat of robust covariances, from a pass over the rows.

It is the sum of outer products of scores, w·r·u / σ, where u is a row in the basis that makes the
columns orthonormal. In that basis the meat is near the identity, however collinear the columns.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastols.estimators.fitted import Fitted, Sandwich
from fastols.estimators.rowpass import RowPass, View
from fastols.groups.keys import Keys
from fastols.groups.ranks import ranks_of
from fastols.groups.runs import group_rows
from fastols.io.arrays import canonical, from_numpy
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.state import NOBS, WEIGHT, State
from fastols.rows.data import Reading
from fastols.rows.loader import reduce_columns
from fastols.states.merge import Totals

_PENDING_CLUSTERS = 2**21


def _new_totals(fitted: Fitted) -> Totals:
    p = len(fitted.model.coefficients)
    return Totals(State.empty(fitted.size, p, 0, p), factored=False)


def _sandwich(fitted: Fitted, upper: Floats, factor: Floats | float, df: Floats) -> Sandwich:
    """Scale the meat, and fill it in from its upper triangle."""
    meat = np.where(np.tri(upper.shape[1], dtype=np.bool_), upper.transpose(0, 2, 1), upper)
    meat *= np.reshape(factor, (-1, 1, 1))
    meat[fitted.residual_norm == 0] = np.eye(meat.shape[1])  # Any will do, as σ is 0.
    return Sandwich(np.ascontiguousarray(meat), df)


def _uncentred(totals: Totals) -> Floats:
    state = totals.finish()
    return (
        state.triangle
        + state.counts[:, WEIGHT, None, None] * state.means[:, :, None] * state.means[:, None, :]
    )


def heteroskedastic(reading: Reading, keys: Keys, fitted: Fitted, kind: str) -> Sandwich:
    score_pass = RowPass(fitted, keys, (), power={"HC2": 1, "HC3": 2}.get(kind, 0))
    meat = np.zeros_like(score_pass.row_models.inverse)
    for models, piece in score_pass.reread_each(
        reading, "Robust errors", lambda view: (view.models, view.values["meat"])
    ):
        meat[models] += piece
    return _sandwich(
        fitted, meat, fitted.nobs / fitted.df_resid if kind == "HC1" else 1.0, fitted.df_resid
    )


def _model_starts(models: Ints) -> Ints:
    return np.flatnonzero(np.diff(models, prepend=-1, append=-1))


def _usable_scores(view: View, fitted: Fitted, column: str | None) -> tuple[Keys, Floats]:
    """The (p, rows) scores of the usable rows, keyed by their model and by a column, if given."""
    block, weight, scores = view.inputs.block, view.values["weight"], view.values["mapped"]
    scores *= weight * view.values["resid"] / view.spread(fitted.sigma)
    columns = [from_numpy(block.runs.spread(view.models))]
    if column is not None:
        columns.append(canonical(block.in_run_order(block.column(column))))
    keys, usable = Keys(columns, block.size), np.isfinite(scores[:1]).all(axis=0) & (weight > 0)
    return (
        (keys, scores) if usable.all() else (keys.take(np.flatnonzero(usable)), scores[:, usable])
    )


def _sum_by_key(pieces: Sequence[tuple[Keys, Floats]]) -> tuple[Keys, Floats]:
    runs = group_rows(*Keys.concatenate([keys for keys, _ in pieces]))
    targets, sums = runs.of_rows(), np.zeros((len(pieces[0][1]), runs.keys.size))
    for (keys, scores), start in zip(
        pieces, np.cumsum([0, *(keys.size for keys, _ in pieces)]), strict=False
    ):
        for total, row in zip(sums, scores, strict=True):
            np.add.at(total, targets[start : start + keys.size], row)
    return runs.keys, sums


def clustered(reading: Reading, keys: Keys, fitted: Fitted, cluster: str) -> Sandwich:
    def work(view: View) -> tuple[Keys, Floats]:
        return _sum_by_key([_usable_scores(view, fitted, cluster)])

    held: list[tuple[Keys, Floats]] = []
    row_pass = RowPass(fitted, keys, ["resid", "weight"], fitted.whitening)
    for piece in row_pass.reread_each(reading, "Robust errors", work, rows_a_group=math.inf):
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
        fitted, _uncentred(totals), n_clusters / df * (fitted.nobs - 1) / fitted.df_resid, df
    )


def newey_west(
    reading: Reading, keys: Keys, fitted: Fitted, lags: int, order_by: str | None
) -> Sandwich:
    """Bartlett's weights arise from summing the scores over every window of lags + 1 rows."""
    row_pass = RowPass(fitted, keys, ["resid", "weight"], fitted.whitening)
    pieces = list(
        row_pass.reread_each(
            reading, "Robust errors", lambda view: _usable_scores(view, fitted, order_by)
        )
    )
    totals = _new_totals(fitted)
    if any(some.size for some, _ in pieces):
        models, *times = Keys.concatenate([some for some, _ in pieces]).columns
        ranks = [ranks_of(time, reading.scan.categories.get(str(order_by))) for time in times]
        order = np.lexsort([*ranks, np.asarray(models)])
        scores = np.hstack([scores for _, scores in pieces]).take(order, axis=1)
        _add_window_sums(totals, scores, np.asarray(models)[order], min(lags, len(order)))
    return _sandwich(fitted, _uncentred(totals), 1 / (lags + 1), fitted.df_resid)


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
