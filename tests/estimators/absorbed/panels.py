"""Untidy panels, and the fit with a dummy for each level."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from tests.support import values


def panel(seed=0, n=300, workers=40, firms=8, groups=1, nulls=0.0, islands=1):
    """Workers move among the firms of their own island, and ``team`` holds whole workers."""
    rng = np.random.default_rng(seed)
    worker = (workers * rng.random(n) ** 2).astype(int)  # Some have one row.
    firm = rng.integers(firms, size=n) + worker % islands * firms
    year, (x, z, noise) = rng.integers(5, size=n), rng.normal(size=(3, n))
    x, z = x + np.sin(worker), z + np.cos(firm)
    columns = {
        "g": rng.integers(groups, size=n),
        "worker": worker,
        "team": worker // 3,
        "firm": np.strings.add("firm ", firm.astype(str)),
        "year": year + 2000,
        "w": rng.uniform(0.2, 5, n),
        "x": x,
        "z": z,
        "y": x - z / 2 + worker % 7 + firm % 3 + year / 4 + noise,
    }
    holes = {name: rng.random(n) < nulls * (name != "g") for name in columns}
    return pa.table({name: pa.array(own, mask=holes[name]) for name, own in columns.items()})


panels = st.builds(
    panel,
    seed=st.integers(0, 2**32),
    n=st.integers(60, 250),
    workers=st.integers(1, 40),
    firms=st.integers(1, 8),
    groups=st.integers(1, 3),
    nulls=st.sampled_from([0.0, 0.03]),
    islands=st.integers(1, 3),
)


def changed(table, **columns):
    return pa.table({**{name: table[name] for name in table.column_names}, **columns})


class Dummies(NamedTuple):
    """Arrays over rows have NaN in those that are not usable."""

    slopes: np.ndarray
    errors: np.ndarray
    fitted: np.ndarray
    resid: np.ndarray
    leverage: np.ndarray
    nobs: int
    df_absorbed: int
    df_resid: int
    rss: float
    r_squared: float
    within_r_squared: float


def with_dummies(table, xs, effects, weights=None, rows=True):
    """The textbook fit of y, by projecting on the dummies through their singular vectors."""
    keys = [
        list(zip(*(table[name].to_pylist() for name in effect.split(":")), strict=True))
        for effect in effects
    ]
    data = np.column_stack([values(table, name) for name in (*xs, "y")])
    w = values(table, weights) if weights else np.ones(len(table))
    complete = np.all([[None not in key for key in own] for own in keys], axis=0)
    usable = rows & complete & ~np.isnan(data.sum(axis=1) + w)
    codes = [
        np.unique(np.array(list(map(str, own)))[usable], return_inverse=True)[1] for own in keys
    ]
    root = np.sqrt(w[usable])[:, None]
    u, sizes, _ = np.linalg.svd(np.hstack([np.eye(c.max() + 1)[c] for c in codes]) * root, False)
    u, data = u[:, sizes > 1e-9], data[usable] * root
    swept = data - u @ (u.T @ data)
    inverse = np.linalg.pinv(swept[:, :-1])
    slopes = inverse @ swept[:, -1]
    resid = swept[:, -1] - swept[:, :-1] @ slopes
    rss, df = resid @ resid, len(u) - u.shape[1] - len(xs)
    total = data[:, -1] - root[:, 0] * (data[:, -1] @ root[:, 0]) / w[usable].sum()
    by_row = np.full((3, len(table)), np.nan)
    by_row[:2, usable] = np.array([data[:, -1] - resid, resid]) / root[:, 0]
    by_row[2, usable] = (u**2).sum(axis=1) + (swept[:, :-1] * inverse.T).sum(axis=1)
    errors = np.sqrt((inverse**2).sum(axis=1) * rss / max(df, 1))
    shares = (1 - rss / max(own @ own, 1e-300) for own in (total, swept[:, -1]))
    return Dummies(slopes, errors, *by_row, len(u), u.shape[1], df, rss, *shares)
