"""Reduce any number of values to the few thousand marks that a plot can show."""

from typing import Any

import numpy as np

from fastols.kernels.compiler import Floats, Ints

MOST_POINTS = 4_000
_CELLS = 12_000
_SMOOTHED_BINS, _SMOOTHED_AT, _SPAN = 500, 60, 2 / 3


def visible(*coordinates: Floats) -> Ints:
    """The points to draw: all, or a sample for the density and one from each cell of a fine grid.

    A point that stands alone has a cell to itself, so no outlier is lost.
    """
    rows = np.flatnonzero(np.logical_and.reduce([np.isfinite(one) for one in coordinates]))
    if len(rows) <= MOST_POINTS:
        return rows
    side = min(500, round(_CELLS ** (1 / len(coordinates))))
    cells, extremes = np.zeros(len(rows), np.int64), []
    for values in (one[rows] for one in coordinates):
        cells = cells * side + bin_of(values, side)
        extremes += [values.argmin(), values.argmax()]
    occupant = np.full(side ** len(coordinates), -1)
    occupant[cells] = np.arange(len(rows))
    sample = np.random.default_rng(0).integers(len(rows), size=MOST_POINTS)
    return rows[np.unique(np.concatenate([sample, occupant[occupant >= 0], extremes]))]


def bin_of(values: Floats, n_bins: int) -> Ints:
    """Each value's place among equal bins that span them all."""
    low, width = values.min(), np.ptp(values) or 1.0
    return np.minimum(((values - low) / width * n_bins).astype(np.int64), n_bins - 1)


def bin_edges(values: Floats) -> Floats:
    """The edges of 5 to 80 equal bins that span the values."""
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    if high - low <= 1e-12 * size:  # Too close for bins to part them.
        low, high = low - (0.05 * size or 0.5), high + (0.05 * size or 0.5)
    return np.linspace(low, high, int(np.clip(2 * len(values) ** 0.4, 5, 80)) + 1)


def histogram(values: Floats) -> tuple[Ints, Floats]:
    """The counts and the edges of a histogram."""
    return np.histogram(values, bin_edges(values))


def box(values: Floats, reach: float = 1.5) -> dict[str, Any]:
    """Tukey's box plot, as Matplotlib's ``bxp`` takes it.

    The whiskers end at the last values within ``reach`` interquartile ranges of the box.
    """
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    margin = reach * (third - first)
    inside = (values >= first - margin) & (values <= third + margin)
    outliers = values[~inside]
    return {
        "whislo": values[inside].min(),
        "q1": first,
        "med": median,
        "q3": third,
        "whishi": values[inside].max(),
        "fliers": outliers[visible(outliers)],
    }


def smooth(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The x and y of a lowess curve: local lines through the means of equally full bins."""
    known = np.flatnonzero(np.isfinite(y))
    if len(known) < 5 or not np.ptp(x[known]):
        return np.empty(0), np.empty(0)
    order = known[np.argsort(x[known])]
    edges = np.linspace(0, len(order), min(len(order), _SMOOTHED_BINS) + 1).astype(np.int64)
    x, y = (np.add.reduceat(one[order], edges[:-1]) / np.diff(edges) for one in (x, y))
    at = np.linspace(x[0], x[-1], _SMOOTHED_AT)
    offset = (x - at[:, None]) / (x[-1] - x[0])
    reach = np.quantile(np.abs(offset), _SPAN, axis=1, keepdims=True) * 1.001 + 1e-9
    weights = np.clip(1 - np.abs(offset / reach) ** 3, 0, None) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * offset).sum(axis=1)
    centred = offset - centre[:, None]
    slope = (weights * centred) @ y / ((weights * centred**2).sum(axis=1) + 1e-12)
    return at, weights @ y - slope * centre
