"""Tail probabilities and quantiles, quick for millions of values."""

from typing import Any

import numpy as np
from scipy import special

from fastols.kernels.compiler import Floats
from fastols.kernels.simd.vectors import aligned
from fastols.kernels.tails import BATCH, MAX_DF_DENOMINATOR, MAX_DF_NUMERATOR, f_tails
from fastols.kernels.threads import over_ranges


def f_tail(f: Floats, df1: Floats | float, df2: Floats, threads: int) -> Floats:
    """P(F > f), or NaN where f is not finite. ``f`` has a row, or an item, for each of ``df2``."""
    values = np.ascontiguousarray(f if f.ndim == 2 else f[:, None])
    numerator, denominator = np.zeros(len(df2)) + df1, np.ascontiguousarray(df2)
    tails = np.empty(values.shape)

    def compute(some: slice) -> None:
        f_tails(
            values[some], numerator[some], denominator[some], tails[some].ravel(), aligned(5, BATCH)
        )
        large = (denominator[some] > MAX_DF_DENOMINATOR) | (numerator[some] > MAX_DF_NUMERATOR)
        if large.any():
            rows = some.start + np.flatnonzero(large)
            tails[rows] = _by_scipy(values[rows], numerator[rows, None], denominator[rows, None])

    cost = 130 if len(df2) and df2[0] > MAX_DF_DENOMINATOR else 30
    over_ranges(compute, len(values), cost * max(1, values.shape[1]), threads)
    return tails.reshape(f.shape)


def _by_scipy(f: Floats, df1: Floats, df2: Floats) -> Floats:
    if (df1 == 1).all() and not (df2 < np.inf).any():  # Normal tests, which are far quicker so.
        return np.where(f + 1 / df2 < np.inf, special.erfc(np.sqrt(f / 2)), np.nan)
    tails, low = special.fdtrc(df1, df2, np.where(f < 1, np.nan, f)), f < 1
    odds = np.where(low, f * df1 / df2, np.nan)  # Older versions of fdtrc lose digits near 1.
    tails = np.where(low, 1 - special.betainc(df1 / 2, df2 / 2, odds / (1 + odds)), tails)
    if np.isinf(df2).any():
        tails = np.where(np.isinf(df2), special.chdtrc(df1, f * df1), tails)
    return np.where(f < np.inf, tails, np.nan)


def t_quantile(level: float, df: Floats) -> Floats:
    """The half-width of an interval, in standard errors. SciPy is asked once for each distinct df."""
    distinct: Any = df
    places: Any = slice(None)
    if len(df) >= 8:
        whole = np.clip(np.nan_to_num(df), 0, 8 * len(df)).astype(np.int64)
        if ((whole == df) | np.isnan(df)).all():
            present = np.bincount(whole) > 0
            distinct, places = np.flatnonzero(present), (present.cumsum() - 1)[whole]
        else:
            distinct, places = np.unique(df, return_inverse=True)
    return -special.stdtrit(distinct, (1 - level) / 2)[places]


def chi_square_tail(statistic: Floats, df: Floats | float) -> Floats:
    """P(χ² > statistic), or NaN with no degrees of freedom."""
    return np.where(np.greater(df, 0), special.chdtrc(df, statistic), np.nan)
