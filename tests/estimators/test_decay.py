"""Decayed windows, and chains of decayed updates, equal a naive twin."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastols
from fastols.thresholds import THRESHOLDS
from tests.support import assert_close, assert_tables_close, values


def twin(x, y, d, w=1.0, intercept=True):
    """The estimates, errors and ``glance`` of some rows with factors, straight from the definition."""
    x = np.column_stack([np.ones(len(y))] * intercept + list(x))
    peak, d = d.max(), d / d.max()
    a, b = (x.T @ (x * (w * d**power)[:, None]) for power in (1, 2))
    inverse = np.linalg.inv(a)
    estimate = inverse @ (x.T @ (w * d * y))
    rss, m = (w * d) @ (y - x @ estimate) ** 2, d.sum() ** 2 / (d @ d)
    df = m - len(a)
    variance = rss / (d.sum() - np.trace(inverse @ b)) if df > 0 else np.nan
    cov, slopes = variance * inverse @ b @ inverse, slice(int(intercept), None)
    unexplained = rss / ((w * d) @ (y - intercept * np.average(y, weights=w * d)) ** 2)
    error = np.sqrt(np.diag(cov))
    found = {
        "estimate": estimate,
        "std_error": error,
        "p_value": 2 * stats.t.sf(np.abs(estimate / error), df),
        "conf_low": estimate - stats.t.ppf(0.975, df) * error,
        "cov": cov,
        "nobs": len(y),
        "effective_nobs": m,
        "df_resid": df,
        "sigma": np.sqrt(variance),
        "rss": rss * peak,
        "r_squared": 1 - unexplained,
        "adj_r_squared": 1 - unexplained * (m - intercept) / df if df > 0 else np.nan,
        "log_lik": np.nan,
        "aic": np.nan,
    }
    if df > len(a):
        wald = estimate[slopes] @ np.linalg.solve(cov[slopes, slopes], estimate[slopes])
        found["f_value"] = wald / (len(a) - intercept)
    return found


def assert_twin(tidy, glance, expected, rtol=1e-7):
    for name, value in expected.items():
        if name in tidy.column_names:
            assert_close(tidy[name], value, rtol, 1e-10, name)
        elif name != "cov":
            assert_close(glance[name], [value], rtol, 0, name)


def series(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z + 3, "y": 1 + x + noise, "w": rng.uniform(0.2, 5, n)})


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def check_rows(fit, rows, expected_at, p=3, rtol=1e-7):
    tidy, glance = fit.tidy(), fit.glance()
    for row in rows:
        assert_twin(tidy[p * row : p * row + p], glance[row : row + 1], expected_at(row), rtol)


@given(
    st.integers(0, 99),
    st.sampled_from([2.5, 9, "6i"]),
    st.sampled_from([None, 12, "15i"]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 6]),
    st.sampled_from([2**12, 2**23]),
)
def test_every_decayed_window(seed, halflife, window, current, weighted, intercept, groups, chunk):
    frame, rng = series(90 + 10 * groups, seed), np.random.default_rng(seed)
    frame["g"], frame["t"] = rng.integers(0, groups, len(frame)), rng.integers(0, 50, len(frame))
    frame.loc[rng.random(len(frame)) < 0.1, "x"] = None
    frame.loc[rng.random(len(frame)) < 0.05, "w"] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(THRESHOLDS, "chunk_bytes", chunk)  # Small chunks share rows as strides.
        fit = fastols.rolling(
            f"y ~ {int(intercept)} + x + z",
            arrow(frame),
            by="g",
            order_by="t",
            window=window,
            halflife=halflife,
            include_current=current,
            weights="w" if weighted else None,
            min_obs=6,
        )
    tidy, glance, coef, p = fit.tidy(), fit.glance(), fit.coef(), 2 + intercept
    for row in frame.index[seed % 9 :: 9]:
        own = frame[frame.g == frame.g[row]].sort_values("t", kind="stable")
        place, gap = own.index.get_loc(row), (frame.t[row] - own.t).to_numpy()
        age = place - np.arange(len(own))
        behind = (gap if isinstance(window, str) else age) - (not current)
        inside = (behind >= 0) & (behind < {None: 999, 12: 12, "15i": 15}[window])
        age = age - age[inside].min(initial=0)  # A window may hold later rows that are tied.
        d = 0.5 ** (gap / 6 if halflife == "6i" else age / halflife)
        used = inside & own.x.notna().to_numpy() & ((own.w > 0).to_numpy() | (not weighted))
        if used.sum() < 6:
            assert glance["status"][row].as_py() == "too_few_rows"
            continue
        x, z, y, w = own[["x", "z", "y", "w"]].to_numpy()[used].T
        expected = twin([x, z], y, d[used], w if weighted else 1.0, intercept)
        assert_twin(tidy[p * row : p * row + p], glance[row : row + 1], expected)
        assert_close(coef["b_x"][row].as_py(), expected["estimate"][-2])


@pytest.mark.parametrize("window", [None, 100_000])
def test_a_million_rows_at_a_half_life_of_five(window):
    n = 10**6
    frame = series(n).assign(t=np.arange(n))
    frame["x"] += frame.t / 10
    rows = [400, 27_593, 27_594, 500_000, n - 1]
    fit = fastols.rolling("y ~ x + z", arrow(frame), halflife=5, window=window, order_by="t")
    assert fit.coef()["b_x"].null_count == 4
    narrowed = fit.filter(t=rows)
    tidy, glance = narrowed.tidy(), narrowed.glance()
    for k, row in enumerate(rows):
        x, z, y = frame[["x", "z", "y"]][row - 399 : row + 1].to_numpy().T
        expected = twin([x - x[-1], z], y, 0.5 ** (np.arange(399, -1, -1) / 5))
        slopes = {name: expected.pop(name)[1:] for name in tidy.column_names if name in expected}
        expected |= slopes | {"nobs": min(row + 1, window or n)}
        assert_twin(tidy[3 * k + 1 : 3 * k + 3], glance[k : k + 1], expected, 1e-9)
        assert_close(fit.coef()["b_x"][row].as_py(), expected["estimate"][0], 1e-10)


def test_ill_conditioned_windows_keep_their_errors():
    frame = series(300)
    frame["near"] = frame.x + 2.0**-20 * frame.z
    frame["gap"] = (frame.near - frame.x) * 2.0**20
    hard, easy = (
        fastols.rolling(f"y ~ x + {z}", arrow(frame), halflife=20) for z in ("near", "gap")
    )
    assert_close(hard.coef("t_value")["b_near"], values(easy.coef("t_value"), "b_gap"), 1e-6, 1e-7)


def test_nothing_fades_away_in_a_long_gap():
    frame = series(9_000)
    frame.loc[30:8_900, "y"] = None
    fit = fastols.rolling("y ~ x + z", arrow(frame), halflife=5)
    for value in ("estimate", "std_error"):
        assert fit.coef(value)[8_900:8_901] == fit.coef(value)[29:30]
    x, z, y = frame[["x", "z", "y"]][8_901:].to_numpy().T
    last = twin([x, z], y, 0.5 ** (np.arange(98, -1, -1) / 5)) | {"nobs": 129}
    check_rows(fit, [8_999], lambda _: last)


def test_a_column_seen_only_long_ago_is_right_or_null():
    frame = series(6_000).assign(old=lambda f: 1.0 * (f.index < 5))
    fit = fastols.rolling("y ~ x + old", arrow(frame), halflife=2)
    x, old, y = frame[["x", "old", "y"]].to_numpy().T

    def expected(row, columns):
        d = 0.5 ** (np.arange(row, -1, -1) / 2)
        return twin([one[: row + 1] for one in columns], y[: row + 1], d)

    check_rows(fit, [20, 200, 700], lambda row: expected(row, [x, old]))
    coef, error = fit.coef(), fit.coef("std_error")
    assert coef["b_old"][2_000:].null_count == 4_000 and coef["b_x"][3:].null_count == 0
    assert np.nanmax(np.abs(values(coef, "b_old"))) < 9 > np.nanmax(values(error, "b_old")[20:])
    assert_close(error["b_x"][-1].as_py(), expected(5_999, [x])["std_error"][1])


def test_half_lives_as_spans():
    frame = series(60).assign(day=pd.date_range("2020-01-31", periods=60, freq="ME"))
    frame["week"] = pd.date_range("2020-01-01", periods=60, freq="7D")
    by_rows = fastols.rolling("y ~ x", arrow(frame), halflife=6).coef("std_error")["b_x"]
    for order_by, halflife in [("day", "6mo"), ("day", "2q"), ("week", "42d"), ("week", "1008h")]:
        fit = fastols.rolling(
            "y ~ x", arrow(frame), order_by=order_by, halflife=halflife, min_obs=6
        )
        assert_close(fit.coef("std_error")["b_x"], by_rows.to_pylist())
    far = {"t": [-(2**63), 2**63 - 1], "y": [1.0, 2.0]}
    fit = fastols.rolling("y ~ 1", far, order_by="t", halflife="3i", min_obs=1)
    assert fit.coef()["b_Intercept"].to_pylist() == [1, 2]


@pytest.mark.parametrize("predictor", ["steady", "trend", "recent"])
def test_intervals_cover(predictor):
    rng, groups, n = np.random.default_rng(1), 3_000, 100
    t = np.tile(np.arange(n), groups)
    x = {"steady": rng.normal(size=len(t)), "trend": t / n, "recent": 1.0 * (t >= n - 5)}[predictor]
    data = pa.table(
        {"g": np.arange(len(t)) // n, "t": t, "x": x, "y": 2 * x + rng.normal(size=len(t))}
    )
    windows = fastols.rolling("y ~ x", data, by="g", halflife=15, step=n).filter(status="ok")
    chain = fastols.ols("y ~ x", data.filter(t < 5), by="g")
    for batch in range(1, n // 5):
        chain = chain.with_rows(data.filter(t // 5 == batch), decay=0.8)
    for tidy in (windows.tidy(terms="x"), chain.tidy(terms="x")):
        covered = (values(tidy, "conf_low") < 2) & (values(tidy, "conf_high") > 2)
        assert len(covered) == groups and 0.935 < covered.mean() < 0.965


@given(
    st.integers(0, 99),
    st.lists(st.sampled_from([1.0, 0.99, 0.5, 0.05]), max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_every_chain_of_updates(tmp_path_factory, seed, decays, weighted, intercept):
    decays, rng = [0.7, *decays], np.random.default_rng(seed)
    frame = series(60 * (len(decays) + 1), seed).assign(batch=lambda f: f.index // 60)
    frame["g"] = (rng.integers(0, 2, len(frame)) + frame.batch) % 3  # Each batch lacks a group.
    frame["f"] = np.where((frame.index % 3 == 0) & (frame.batch > 0), "b", "a")
    frame["v"] = frame.y.where(frame.index % 7 > 0)
    formula = f"each(y, v) ~ {int(intercept)} + x + f"
    batches = [arrow(rows) for _, rows in frame.groupby("batch")]
    fit = fastols.ols(formula, batches[0], by="g", weights="w" if weighted else None)
    for number, (rows, decay) in enumerate(zip(batches[1:], decays, strict=True)):
        fit = fit.with_rows(rows, f"night {number}", decay)
        if number == seed % 3:
            fit.save(path := tmp_path_factory.mktemp("chain") / "model")
            fit = pickle.loads(pickle.dumps(fastols.load(path)))
    frame["d"] = np.cumprod([1, *decays[::-1]])[::-1][frame.batch]
    for g, response in [(1, "y"), (2, "v")]:
        own, one = frame[frame.g == g].dropna(subset=response), fit.filter(g=g, response=response)
        x, y, w, d = own[["x", response, "w", "d"]].to_numpy().T
        columns = [x, *(own.f.to_numpy() == level for level in "ab"[intercept:])]
        expected = twin(columns, y, d, w if weighted else 1.0, intercept)
        assert_twin(one.tidy(), one.glance(), expected)


def test_tables_of_a_decayed_fit():
    frame = series(60)
    fit = fastols.ols("y ~ x + z", arrow(frame[:40])).with_rows(arrow(frame[40:]), decay=0.3)
    d = np.where(frame.index < 40, 0.3, 1.0)
    expected = twin(frame[["x", "z"]].to_numpy().T, frame.y.to_numpy(), d)
    assert_close(fit.cov()["x"], expected["cov"][1])
    row = np.array([1, 2.0, -1.0])
    variance, t = row @ expected["cov"] @ row, stats.t.ppf(0.975, expected["df_resid"])
    found = fit.predict({"x": [2.0], "z": [-1.0]}, interval="prediction")
    assert_close(found["se_fit"], [variance**0.5])
    upper = row @ expected["estimate"] + t * np.sqrt(variance + expected["sigma"] ** 2)
    assert_close(found["upper"], [upper])
    assert_close(fit.wald_test("x")["p_value"], expected["p_value"][1:2])
    assert "errors decayed" in fit.summary() and "on 40.39 degrees" in fit.summary()
    assert_close(fit._catalogue.parts[0].states.weight, [d.sum() ** 2 / (d @ d)])


def test_long_chains_neither_overflow_nor_lose_an_idle_group():
    frame = series(20 * 121).assign(old=lambda f: 1.0 * (f.index % 4 == 0) * (f.index < 20))
    frame["g"] = 1 * (frame.index < 10)
    fit = first = fastols.ols("y ~ x + old", arrow(frame[:20]), by="g")
    for start in range(20, len(frame), 20):
        fit = fit.with_rows(arrow(frame[start : start + 20]), decay=1e-4)
    assert_tables_close(fit.filter(g=1).tidy(), first.filter(g=1).tidy())
    x, y = frame[["x", "y"]][-100:].to_numpy().T
    expected = twin([x], y, 1e-4 ** (np.arange(99, -1, -1) // 20)) | {"nobs": 2_410}
    assert_twin(fit.tidy()[:2], fit.glance()[:1], expected)
    assert fit.coef()["old"][0].as_py() is None


def test_a_retry_does_not_decay_again():
    old, new = arrow(series(30, 1)), arrow(series(30, 2))
    plain = fastols.ols("y ~ x", old)
    once = plain.with_rows(new, "monday", 0.5)
    assert once.with_rows(new, "monday", 0.5).glance() == once.glance()
    assert plain.with_rows(new, decay=1).glance() == plain.with_rows(new).glance()
    with pytest.raises(fastols.DataError, match="already in"):
        once.with_rows(new, decay=0.5)


def test_combine_keeps_the_factors():
    a, b, c = (arrow(series(30, seed)) for seed in range(3))
    decayed, plain = fastols.ols("y ~ x", a).with_rows(b, decay=0.5), fastols.ols("y ~ x", c)
    for fits in ([decayed, plain], [plain, decayed]):
        assert_tables_close(fastols.combine(fits).glance(), decayed.with_rows(c).glance())


def test_no_rows_too_few_and_invalid_ones():
    frame = series(40).assign(g=lambda f: np.minimum(f.index, 2))
    frame.loc[0, "x"] = np.inf
    plain = fastols.ols("y ~ x + z", arrow(frame), by="g")
    fit = plain.with_rows(arrow(frame)[:0], decay=0.5)
    assert_tables_close(fit.tidy(), plain.tidy())
    assert_close(fit.glance()["rss"], values(plain.glance(), "rss") / 2)
    empty = fastols.ols("y ~ x + z", arrow(frame)[:0], by="g").with_rows(frame[:0], decay=0.5)
    assert_tables_close(empty.with_rows(frame[2:], decay=0.5).tidy(), plain.filter(g=2).tidy())
    windows = fastols.rolling("y ~ x + z", arrow(frame), halflife=0.5, window=9, min_obs=1).glance()
    assert windows["status"].to_pylist()[8:10] == ["invalid_values", "ok"]
    assert windows["df_resid"][-1].as_py() < 0 and windows["sigma"].null_count == 40
    assert fastols.rolling("y ~ x", arrow(frame)[:0], halflife=3, step=2).tidy().num_rows == 0


@pytest.mark.parametrize("decay", [0, -0.5, 1.01, np.nan, "0.9", None, True])
def test_bad_decays(decay):
    with pytest.raises(fastols.DataError, match="above 0 and at most 1"):
        fastols.ols("y ~ x", series(9)).with_rows(series(9, 1), decay=decay)


def test_what_cannot_decay():
    with pytest.raises(fastols.DataError, match="decay is for fits from ols"):
        fastols.select_terms("y ~ x + z", series(30)).with_rows(series(9, 1), decay=0.9)
    with pytest.raises(fastols.DataError, match="vcov must be one of"):
        fastols.ols("y ~ x", series(9), vcov="decayed")
