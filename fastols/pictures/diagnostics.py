"""The six diagnostic panels of one model, and its variance inflation."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from fastols.display import one_model
from fastols.display.shapes import Diagnostics, Histogram, Points, Scatter
from fastols.errors import DataError
from fastols.kernels.compiler import Floats
from fastols.pictures.subject import Subject, numbers
from fastols.pictures.thinning import MOST_POINTS, histogram, smooth, visible
from fastols.results import model_tables

_NAMED_ROWS = 3
_COOKS_CONTOURS = (0.5, 1.0)
_MOST_BARS = 40


def plot_diagnostics(subject: Subject) -> Figure:
    subject.require_estimates()
    if not subject.fitted.residual_norm[0] > 0:
        raise DataError(
            f"This model has no residuals to diagnose: its status is {subject.status}. "
            "Use plot('fit')."
        )
    return one_model.draw_diagnostics(subject.title, _diagnostics(subject), _note(subject))


def _note(subject: Subject) -> str:
    standardised = subject.rows["std_resid"]
    note = "The rows with the largest Cook's distance are named."
    if undefined := np.isnan(standardised).sum():
        note += f" Rows of leverage 1 ({undefined:,}) have no standardised residual."
    if len(standardised) > MOST_POINTS:
        note += f" The {len(standardised):,} points are thinned where they crowd."
    return note


def _diagnostics(subject: Subject) -> Diagnostics:
    rows = subject.rows
    fitted, standardised, cooks = rows["fitted"], rows["std_resid"], rows["cooks_d"]
    worst = np.argsort(-cooks)[:_NAMED_ROWS]
    names = {row: subject.row_name(row) for row in worst[np.isfinite(cooks[worst])]}

    def scatter(x: Floats, y: Floats, guides: Sequence[tuple[str, Points]] = ()) -> Scatter:
        shown = np.union1d(visible(x, y), np.array(list(names), np.int64))
        named = [(name, x[row], y[row]) for row, name in names.items()]
        return Scatter(Points(x[shown], y[shown]), named, guides)

    resid, scale = rows["resid"] * np.sqrt(rows["weight"]), np.sqrt(np.abs(standardised))
    known = standardised[np.isfinite(standardised)]
    contours = _cooks_contours(rows["leverage"], standardised, subject.fitted.rank[0])
    bars = histogram(known)
    return Diagnostics(
        residuals=scatter(fitted, resid, [("", smooth(fitted, resid))]),
        quantiles=scatter(
            _normal_scores(standardised), standardised, [("", _quartile_line(known))]
        ),
        scale=scatter(fitted, scale, [("", smooth(fitted, scale))]),
        leverage=scatter(rows["leverage"], standardised, contours),
        cooks=scatter(rows["row"].astype(float), cooks),
        histogram=bars,
        normal=_normal_curve(bars),
        weighted=subject.catalogue.call.weights is not None,
    )


def _normal_scores(values: Floats) -> Floats:
    """The normal quantile of each value's rank, at R's ``ppoints``."""
    count, scores = np.isfinite(values).sum(), np.full(len(values), np.nan)
    offset = 3 / 8 if count <= 10 else 1 / 2
    shares = (np.arange(1, count + 1) - offset) / (count + 1 - 2 * offset)
    scores[np.argsort(values)[:count]] = special.ndtri(shares)
    return scores


def _quartile_line(values: Floats) -> Points:
    first, third = np.quantile(values, [0.25, 0.75])
    ends = np.array([-7.0, 7.0])
    return Points(ends, (first + third) / 2 + ends * (third - first) / (2 * special.ndtri(0.75)))


def _cooks_contours(leverage: Floats, resid: Floats, rank: float) -> list[tuple[str, Points]]:
    """Cook's distance is r²·h / (rank·(1 − h))."""
    h = np.linspace(0.01, 1, 100) * leverage[np.isfinite(resid)].max()
    return [
        (f"Cook's {distance:g}", Points(h, sign * np.sqrt(distance * rank * (1 - h) / h)))
        for distance in _COOKS_CONTOURS
        for sign in (1, -1)
    ]


def _normal_curve(bars: Histogram) -> Points:
    """The counts to expect of a standard normal."""
    x = np.linspace(max(bars.edges[0], -5), min(bars.edges[-1], 5), 200)
    half_bin = (bars.edges[1] - bars.edges[0]) / 2
    shares = special.ndtr(x + half_bin) - special.ndtr(x - half_bin)
    return Points(x, bars.counts.sum() * shares)


def plot_vif(subject: Subject) -> Figure:
    subject.require_estimates()
    table = subject.table(model_tables.vif)
    if not table.num_rows:
        raise DataError("This model has no predictors, and so no variance inflation to plot.")
    vif, shown, note = numbers(table, "vif"), np.arange(table.num_rows), ""
    if (numbers(table, "df") > 1).any():
        note = "A term of several columns has its generalised VIF. "
    if table.num_rows > _MOST_BARS:
        shown = np.sort(np.argsort(-np.nan_to_num(vif, nan=np.inf))[:_MOST_BARS])
        note += f"The largest {_MOST_BARS} of {table.num_rows:,} terms."
    names = table.column("term").take(shown).to_pylist()
    limit = model_tables.FLAGGED_ABOVE["max_vif"]
    return one_model.draw_vif(subject.title, names, vif[shown], limit, note)
