"""Splines where values are few or tied, and the quantiles that give their knots."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import fastols
from fastols.kernels.quantiles import MOST_CUTS, find_quantiles
from fastols.rows.doubles import address_of
from tests.support import assert_close, assert_tables_close, values

tied = st.lists(st.integers(0, 12).map(lambda k: k / 10), max_size=40)
spread = st.lists(st.floats(-1e6, 1e6), max_size=200)


def quantiles(pieces, parts, cuts=MOST_CUTS):
    arrays, out = [np.array(piece, float) for piece in pieces], np.empty((1, parts + 1))
    addresses, counts = (np.array(list(map(of, arrays))) for of in (address_of, len))
    scratch = np.empty(counts.sum()), np.empty(cuts, np.int64)
    find_quantiles(addresses, counts, np.array([0, len(arrays)]), *scratch, out)
    return out[0]


@given(
    st.lists(tied | spread, min_size=1, max_size=3), st.integers(1, 30), st.sampled_from([2, 64])
)
def test_quantiles_are_those_of_numpy(pieces, parts, cuts):
    whole = np.concatenate(pieces)
    expected = np.quantile(whole, np.arange(parts + 1) / parts) if len(whole) else np.nan
    assert_close(quantiles(pieces, parts, cuts), expected, 1e-12, 1e-7)


@pytest.mark.parametrize("order", ["rising", "falling", "peaked", "periodic", "constant"])
def test_quantiles_of_a_long_run(order):
    t = np.arange(300_000.0)
    x = {"rising": t, "falling": -t, "peaked": abs(t - 1e5), "periodic": t % 7, "constant": 0 * t}
    assert_close(quantiles([x[order]], 5), np.quantile(x[order], np.arange(6) / 5), 1e-12, 1e-9)


@given(tied.filter(len), st.sampled_from(["ns(x, df=4)", "bs(x, df=6)", "bs(x, df=3, degree=1)"]))
def test_few_distinct_values_give_no_noise(x, term):
    x = np.array(x * 8)
    y = np.random.default_rng(0).normal(size=len(x))
    fit, distinct = fastols.ols(f"y ~ {term}", {"x": x, "y": y}), np.unique(x)
    rank, estimates = fit.glance()["df_model"][0].as_py() + 1, values(fit.tidy(), "estimate")
    assert rank <= len(distinct)
    assert np.nanmax(np.abs(estimates), initial=0) < 1e6
    if rank == len(distinct):
        means = [y[x == value].mean() for value in distinct]
        assert_close(fit.predict({"x": distinct})["predicted"], means, atol=1e-9)


@pytest.mark.parametrize("term", ["ns(x, df=4)", "bs(x, df=5)"])
@pytest.mark.parametrize("seen", [[1.0], [1.0, 2], [1.0, 2, 4]])
def test_too_few_distinct_values_give_nulls(term, seen):
    x = np.array(seen * 12)
    fit = fastols.ols(f"y ~ {term}", {"x": x, "y": np.cos(np.arange(len(x)))})
    assert fit.glance()["status"].to_pylist() == ["rank_deficient"]
    assert fit.predict({"x": [1.0, 1.7]})["status"].to_pylist() == [
        "rank_deficient",
        "not_estimable",
    ]


def test_groups_that_span_blocks_have_their_own_knots_on_any_threads():
    rng = np.random.default_rng(2)
    g, (x, y) = rng.integers(3, size=200_000), rng.normal(size=(2, 200_000))
    data = {"g": g, "x": x * (1 + g), "y": y}
    one, two = (fastols.ols("y ~ bs(x, df=6)", data, by="g", threads=n).tidy() for n in (1, 2))
    assert one == two
    own = data["x"][g == 2]
    knots = np.quantile(own, [0, 0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1])
    X = BSpline.design_matrix(own, knots, 3).toarray()
    X[:, 0] = 1
    assert_close(one["estimate"][-7:], np.linalg.lstsq(X, y[g == 2])[0])


def test_each_response_has_the_knots_of_its_own_rows():
    x, a, b, c = np.random.default_rng(3).normal(size=(4, 50))
    data = pa.table({"x": x, "a": a, "b": np.where(x > 1, np.nan, b), "c": c})
    right = "ns(scale(x), df=3)"
    fit = fastols.ols(f"each(a, b, c) ~ {right}", data)
    for name in "abc":
        alone = fastols.ols(f"{name} ~ {right}", data).tidy()
        assert_tables_close(fit.filter(response=name).tidy().drop_columns("response"), alone)


def test_a_given_knot_beyond_a_group_changes_nothing_in_it():
    x, y = np.random.default_rng(4).random((2, 40))
    for name in ("ns", "bs"):
        fits = (
            fastols.ols(f"y ~ {name}(x, knots={k})", {"x": x, "y": y}) for k in ("c(0.5, 9)", 0.5)
        )
        assert_close(*(values(fit.predict({"x": [0.3, 0.9, 1.5]}), "predicted") for fit in fits))


def test_groups_with_no_usable_rows_or_invalid_ones():
    x = np.tile(np.arange(1.0, 11), 3)
    data = {"g": np.arange(30) // 10, "x": np.where(np.arange(30) == 3, -1, x), "y": np.cos(x)}
    data["y"][20:] = np.nan
    fit = fastols.ols("y ~ ns(log(x), df=3)", data, by="g")
    assert fit.glance()["status"].to_pylist() == ["invalid_values", "ok", "too_few_rows"]
    assert len(fastols.ols("y ~ ns(x, df=3)", data, by="g", subset="x > 99")) == 0
    assert len(fastols.ols("y ~ ns(x, df=3)", pa.table(data)[:0], by="g")) == 0
