"""Tests of each model's assumptions, from one pass over its rows.

With weights, all is of the regression scaled by √w. Residuals e are in units of their root mean square.
"""

from typing import NamedTuple

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.groups.keys import Keys
from fastols.inference.anova import plain_vif
from fastols.inference.distributions import chi_square_tail, f_tail
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.solver import Solution
from fastols.kernels.tiles import TILE_ROWS
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.loader import Shape
from fastols.states.states import Triangles

_NEGLIGIBLE = 1e-10  # Of a power of the fitted values: less is taken to lie among the columns.


class _Piece(NamedTuple):
    """What the runs of one block add."""

    models: Ints
    auxiliary: Triangles  # Of the orthonormal columns, ŷ², ŷ³, e and e² − 1.
    sums: Floats  # Of e, e², e³, e⁴, the squared steps of e, and the squared deleted residuals.
    peaks: Floats  # Of leverage and Cook's distance.
    ends: Floats  # The first and the last e.


def _summarise(view: View, fitted: Fitted, centre: Floats, size: Floats) -> _Piece:
    values, starts = view.values, view.starts
    usable = values["weight"] > 0
    root = np.sqrt(values["weight"]) if fitted.model.design.weights else None
    resid = values["resid"] if root is None else values["resid"] * root
    e = resid * view.spread(np.sqrt(fitted.nobs) / fitted.residual_norm)
    offset = fitted.model.formula.offset
    fit = values["fitted"] - view.inputs[offset] if offset else values["fitted"]
    fit = (fit - view.spread(centre)) / view.spread(size)
    columns = values["mapped"]
    if root is not None:
        fit, columns = fit * root, np.multiply(columns, root, out=columns)
    square, e2 = fit * fit, e * e
    auxiliary = Triangles.of_columns(
        [*columns, square, square * fit, e, e2 - 1],
        None if usable.all() else usable.astype(float),
        starts,
    )

    leverage, cooks_d, models = values["leverage"], values["cooks_d"], view.models
    if not usable.all():
        starts = np.concatenate([[0], usable.cumsum()])[starts]
        e, e2, resid, leverage, cooks_d = (
            array[usable] for array in (e, e2, resid, leverage, cooks_d)
        )
    filled = np.diff(starts) > 0
    first, last = starts[:-1][filled], starts[1:][filled] - 1
    steps = np.diff(e, prepend=0.0)
    steps[first] = 0.0
    summed = (e, e2, e2 * e, e2 * e2, steps * steps, np.square(resid / (1 - leverage)))
    sums = np.array([np.add.reduceat(array, first) for array in summed])
    peaks = np.array([np.fmax.reduceat(array, first) for array in (leverage, cooks_d)])
    return _Piece(models[filled], auxiliary.take(filled), sums, peaks, e[[first, last]])


def _fitted_range(fitted: Fitted) -> tuple[Floats, Floats]:
    """Where fitted values lie and how they spread. Centring is free only beside a constant column."""
    model = fitted.model
    mean = fitted.states.means[:, model.positions[-1]]
    size = fitted.explained_norm / np.sqrt(fitted.nobs)
    if model.formula.intercept and model.design.weights is None:
        return mean, np.where(size > 0, size, np.inf)
    return np.zeros(fitted.size), np.hypot(size, mean)


def diagnose(data: Data, executor: Executor, keys: Keys, fitted: Fitted) -> dict[str, Floats]:
    """The tests of each model's assumptions, and its worst rows."""
    width = len(fitted.model.coefficients) + 4
    auxiliary = Triangles.of_no_rows(fitted.size, Shape(width, 0, width))
    started = np.zeros(fitted.size, np.bool_)
    sums = np.zeros((6, fitted.size))
    peaks = np.full((2, fitted.size), np.nan)
    last = np.full(fitted.size, np.nan)
    names = ["fitted", "resid", "weight", "leverage", "cooks_d"]
    fitted_range = _fitted_range(fitted)
    row_pass = RowPass(fitted, keys, names, fitted.whitening)
    for piece in row_pass.reread_each(
        row_pass.blocks(data, executor, TILE_ROWS),
        "Diagnosing",
        lambda view: _summarise(view, fitted, *fitted_range),
    ):
        models = piece.models
        auxiliary.merge(piece.auxiliary, models, started)
        step_between_blocks = piece.ends[0] - last[models]
        piece.sums[4] += np.nan_to_num(step_between_blocks**2)
        sums[:, models] += piece.sums
        peaks[:, models] = np.fmax(peaks[:, models], piece.peaks)
        last[models] = piece.ends[1]
    tested = np.where(fitted.residual_norm > 0, 0.0, np.nan)
    return {
        "jarque_bera_p": _jarque_bera(fitted.nobs, sums[:4]) + tested,
        "breusch_pagan_p": _breusch_pagan(fitted, auxiliary, sums[3]) + tested,
        "reset_p": _reset(fitted, auxiliary) + tested,
        "durbin_watson": sums[4] / sums[1] + tested,
        "press": np.where(fitted.has_estimates, sums[5], np.nan),
        "max_vif": np.fmax.reduce(plain_vif(fitted)[1], axis=1, initial=np.nan),
        "max_leverage": peaks[0],
        "max_cooks_d": peaks[1],
    }


def _jarque_bera(n: Floats, power_sums: Floats) -> Floats:
    mean, m2, m3, m4 = power_sums / n
    square = mean * mean
    variance = m2 - square
    skewness = (m3 - mean * (3 * m2 - 2 * square)) / (variance * np.sqrt(variance))
    kurtosis = (m4 - 4 * mean * m3 + square * (6 * m2 - 3 * square)) / variance**2
    return np.exp(-n / 12 * (skewness**2 + (kurtosis - 3) ** 2 / 4))  # The tail of χ² on 2 df.


def _regress(fitted: Fitted, auxiliary: Triangles, columns: list[int]) -> Solution:
    tolerance = np.full((fitted.size, len(columns)), _NEGLIGIBLE)
    return auxiliary.solve(columns, tolerance, fitted.threads, detailed=True)


def _breusch_pagan(fitted: Fitted, auxiliary: Triangles, fourth_powers: Floats) -> Floats:
    """Koenker's form: n times the share of e² − 1 that the columns explain."""
    p, n = len(fitted.model.coefficients), fitted.nobs
    solution = _regress(fitted, auxiliary, [*range(p), p + 3])
    explained = solution.explained_norm**2
    total = solution.explained_norm**2 + solution.residual_norm**2
    varies = fourth_powers > n * (1 + 1e-12)  # Else every residual is of one size.
    return chi_square_tail(np.where(varies, n * explained / total, np.nan), fitted.rank - 1)


def _reset(fitted: Fitted, auxiliary: Triangles) -> Floats:
    """Ramsey's test of adding the square and the cube of the fitted values."""
    p = len(fitted.model.coefficients)
    solution = _regress(fitted, auxiliary, list(range(p + 3)))
    added = (~np.isnan(solution.estimate[:, p:])).sum(axis=1).astype(float)
    df = fitted.df_resid - added
    f = (solution.effects[:, p:] ** 2).sum(axis=1) / added / (solution.residual_norm**2 / df)
    return f_tail(f, added, df, fitted.threads)
