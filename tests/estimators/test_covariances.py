"""Clustered and panel covariances against their definitions, written out densely."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from fastols import Cluster, DataError, NeweyWest
from fastols.thresholds import THRESHOLDS
from tests.support import assert_close


def panel(seed, n=240):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "y"])
    frame["x"] += 50
    frame["g"], frame["year"] = rng.integers(2, size=n), rng.choice([1, 2, 3, 7, 8, 20], n)
    frame["firm"], frame["w"] = rng.choice(list("abcde"), n), rng.choice([0, 0.5, 2], n)
    frame.loc[rng.random(n) < 0.05, "firm"] = None
    return frame


def sandwich(rows, alike):
    """(XᵀWX)⁻¹ Σᵢⱼ alikeᵢⱼ sᵢsⱼᵀ (XᵀWX)⁻¹, times (n − 1)/(n − K)."""
    X, w = np.column_stack([np.ones(len(rows)), rows.x, rows.z]), rows.w.to_numpy()
    bread = np.linalg.inv(X.T * w @ X)
    scores = X * (w * (rows.y.to_numpy() - X @ bread @ (X.T * w @ rows.y)))[:, None]
    return bread @ scores.T @ alike @ scores @ bread * (len(rows) - 1) / (len(rows) - 3)


def same(column):
    return np.equal.outer(column.to_numpy(), column.to_numpy())


def assert_covariance(fit, g, expected, df):
    own = fit.filter(g=g)
    assert_close(
        own.cov().iloc[:, 2:],
        expected,
        1e-6,
        1e-7 * np.sqrt(np.outer(*[np.diag(expected)] * 2)).min(),
    )
    assert own.glance().df_test[0] == df


@given(st.integers(0, 10**6), st.sampled_from([16, 2**15]))
def test_two_way_clusters(seed, block_rows):
    frame = panel(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(THRESHOLDS, "fewest_block_rows", block_rows)
        fit = fastols.ols("y ~ x + z", frame, by="g", weights="w", vcov="cluster:firm,year")
    for g, rows in frame.dropna().query("w > 0").groupby("g"):
        fewest = min(rows.firm.nunique(), rows.year.nunique())
        values, vectors = np.linalg.eigh(sandwich(rows, same(rows.firm) | same(rows.year)))
        expected = vectors * np.maximum(values, 0) @ vectors.T * fewest / (fewest - 1)
        assert_covariance(fit, g, expected, fewest - 1)


def test_a_cluster_within_another_adds_nothing():
    frame = panel(0).assign(row=range(240))
    one, two = (
        fastols.ols("y ~ x", frame, vcov=v) for v in (Cluster("year"), Cluster("row", "year"))
    )
    assert_close(two.tidy().std_error, one.tidy().std_error)


def test_newey_west_refuses_tied_times():
    with pytest.raises(DataError, match=r"share a value of 'year'.*by=.*DriscollKraay"):
        fastols.ols("y ~ x", panel(0), vcov=NeweyWest(1, "year"))


def test_a_group_without_errors_leaves_the_next_alone():
    frame = panel(1).assign(t=range(240))
    exact = frame.assign(g=-1, y=frame.x)
    fits = (
        fastols.ols("y ~ x", d, by="g", vcov=NeweyWest(2, "t"))
        for d in (frame, pd.concat([exact, frame]))
    )
    assert_close(*(fit.tidy().std_error[-4:] for fit in fits))


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 3, 9]))
def test_driscoll_kraay(seed, lags):
    frame = panel(seed)
    fit = fastols.ols("y ~ x + z", frame, by="g", weights="w", vcov=f"driscoll-kraay:{lags}:year")
    for g, rows in frame.query("w > 0").groupby("g"):
        period, n_periods = rows.year.rank(method="dense").to_numpy(), rows.year.nunique()
        bartlett = np.maximum(0, 1 - np.abs(np.subtract.outer(period, period)) / (lags + 1))
        assert_covariance(
            fit, g, sandwich(rows, bartlett) * n_periods / (n_periods - 1), n_periods - 1
        )


def test_clusters_need_a_column():
    with pytest.raises(fastols.DataError, match="name of a column, not None"):
        fastols.Cluster(None)
