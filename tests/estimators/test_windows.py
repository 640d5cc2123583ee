"""Each window equals ``ols`` on its rows."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import fastols
from fastols.cli.commands import app
from tests.problems import tables
from tests.support import DATA, assert_close, assert_tables_close, values

FORMULAS = [
    "y ~ x",
    "y ~ x + z + u",
    "y ~ 0 + x",
    "y ~ log(x) + z",
    "y ~ x * factor(f, levels=['a', 'b', 'c'])",
]


def naive_window(frame, row, window, include_current):
    """The positions of the rows in a row's window."""
    own = frame[(frame.g == frame.g[row]) & frame.t.notna() & (frame.u > -1.5)].sort_values(
        "t", kind="stable"
    )
    if row not in own.index:
        return None
    if isinstance(window, str):
        behind = frame.t[row] - own.t - (not include_current)
        return own.index[(behind >= 0) & (behind < int(window[:-1]))]
    stop = own.index.get_loc(row) + include_current
    return own.index[max(0, stop - (window or stop)) : stop]


@given(
    tables(),
    st.sampled_from(FORMULAS),
    st.sampled_from([3, 8, 50, None, "1i", "9i"]),
    st.booleans(),
    st.sampled_from([None, "w"]),
    st.integers(0, 3),
)
def test_every_window_equals_ols(table, formula, window, include_current, weights, min_obs):
    frame, rng = table.to_pandas(), np.random.default_rng(len(table))
    frame["t"] = pd.array(rng.integers(0, 25, len(frame)) ** 2 // 12, "Int64")
    frame.loc[frame.t.between(10, 25), "z"] = 0.7
    frame.loc[rng.random(len(frame)) < 0.05, "t"] = None
    options = {"weights": weights, "min_obs": min_obs}
    data = pa.Table.from_pandas(frame, preserve_index=False)
    fit = fastols.rolling(
        formula,
        data,
        by="g",
        order_by="t",
        window=window,
        include_current=include_current,
        subset="u > -1.5",
        **options,
    )

    windows = {row: naive_window(frame, row, window, include_current) for row in frame.index}
    assert fit.glance()["status"].is_null().to_pylist() == [
        rows is None for rows in windows.values()
    ]
    filled = [row for row, rows in windows.items() if rows is not None and len(rows)]
    if not filled:
        return
    stacked = data.take(np.concatenate([windows[row] for row in filled]))
    stacked = stacked.append_column(
        "row", pa.array(np.repeat(filled, [len(windows[row]) for row in filled]))
    )
    separate = fastols.ols(formula, stacked, by="row", **options)
    close = {"rtol": 1e-6, "atol": 1e-7}
    assert_tables_close(
        fit.glance().take(filled).drop(["g", "t"]), separate.glance().drop("row"), **close
    )
    assert_tables_close(
        fit.coef(prefix="").take(filled).drop(["g", "t"]), separate.coef().drop("row"), **close
    )
    tidy = fit.tidy().drop(["g", "t"])
    assert_tables_close(tidy.filter(np.isin(tidy["row"], filled)), separate.tidy(), **close)
    predicted = separate.predict(data.append_column("row", pa.array(frame.index)))
    assert_close(fit.augment()["resid"], values(predicted, "resid"), **close)


def centred_fit(x, y):
    """In extended precision, where the platform has it."""
    x, y = x.astype(np.longdouble), y.astype(np.longdouble)
    dx = (x - x[0]) - (x - x[0]).mean()
    slope = dx @ (y - y.mean()) / (dx @ dx)
    return [y.mean() - slope * x.mean(), slope]


@pytest.mark.parametrize("intruder", [1e13, np.inf, np.nan])
@pytest.mark.parametrize("window", [20, 30_000])
def test_nothing_lingers_once_it_has_left(intruder, window):
    n = 3 * window + 100
    x = 1.8e9 + np.arange(n) * 0.25
    y = 1e-3 * np.arange(n) + np.random.default_rng(0).normal(size=n)
    spoilt = {"x": x.copy(), "y": y.copy()}
    spoilt["x"][window // 2] = spoilt["y"][window] = intruder
    coef = fastols.rolling("y ~ x", spoilt, window=window).coef()
    assert coef["status"][2 * window - 1].as_py() == (
        "ok" if intruder == 1e13 else "invalid_values" if intruder > 0 else "too_few_rows"
    )
    for row in (2 * window, 2 * window + 1, n - 1):
        rows = slice(row - window + 1, row + 1)
        assert_close(
            [coef[name][row].as_py() for name in ("b_Intercept", "b_x")],
            centred_fit(x[rows], y[rows]),
            rtol=1e-10,
        )


@pytest.mark.parametrize("window", [50, None])
def test_ten_digits_after_ten_million_rows(window):
    rng, n = np.random.default_rng(0), 10**7
    x = rng.normal(size=n).cumsum()
    y = 3 + x + rng.normal(size=n)
    coef = fastols.rolling("y ~ x", {"x": x, "y": y}, window=window, min_obs=9).coef()
    rows = slice(n - (window or n), n)
    assert_close(
        [coef[name][-1].as_py() for name in ("b_Intercept", "b_x")],
        centred_fit(x[rows], y[rows]),
        rtol=1e-10,
    )


@pytest.mark.parametrize("window", [9_000, None])
def test_long_ill_conditioned_windows(window):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 40_000))
    data = pa.table({"g": np.arange(40_000) // 25_000, "x": x, "z": x + 1e-6 * z, "y": x + noise})
    coef = fastols.rolling("y ~ x + z", data, by="g", window=window, min_obs=9).coef()
    for row, first in [(8_000, 0), (24_999, 0), (25_020, 25_000), (39_999, 25_000)]:
        own = data[max(first, row + 1 - (window or row + 1)) : row + 1]
        expected = fastols.ols("y ~ x + z", own).tidy().to_pylist()[2]
        # Householder errs by about ε·κ·√n standard errors; cross-products would by ε·κ².
        assert abs(coef["b_z"][row].as_py() - expected["estimate"]) < 5e-8 * expected["std_error"]


@given(st.sampled_from([5, None, "4i"]), st.integers(0, 39), st.sampled_from([1e9, np.nan, np.inf]))
def test_forecasts_never_look_ahead(window, row, value):
    x, y = np.random.default_rng(0).normal(size=(2, 40))

    def coef():
        data = {"x": x, "y": y, "t": np.arange(40) // 2}
        return fastols.rolling(
            "y ~ x", data, window=window, order_by="t", min_obs=3, include_current=False
        ).coef()

    before = coef()
    x[row] = y[row] = value
    assert coef()[: row + 1] == before[: row + 1]


def counts(times, window, **options):
    data = pd.DataFrame({"t": times, "y": 1.0})
    return list(
        fastols.rolling("y ~ 1", data, order_by="t", window=window, min_obs=1, **options)
        .glance()
        .nobs
    )


def test_calendar_months():
    month_ends = pd.date_range("2023-10-31", periods=9, freq="ME")
    assert (
        counts(month_ends, "6mo") == counts(month_ends.date, "6mo") == [1, 2, 3, 4, 5, 6, 6, 6, 6]
    )
    days = pd.date_range("2023-03-01", "2024-03-01")
    assert counts(days, "1mo")[-2:] == [29, 1]
    assert counts(days, "1mo", include_current=False)[-2:] == [31, 29]
    assert counts(days, "1y")[-2:] == [366, 336]


def test_time_zones():
    times = pd.to_datetime(["2024-01-31 14:00", "2024-01-31 16:00", "2024-02-01 01:00"], utc=True)
    assert counts(times, "1mo") == [1, 2, 1]
    assert counts(times.tz_convert("Asia/Tokyo"), "1mo") == [1, 1, 2]
    clocks_change = pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Paris")
    assert set(counts(clocks_change, "12h")[12:]) == {12}


def test_spans_are_open_at_the_old_end():
    days = pd.date_range("2024-01-01", periods=5)
    assert counts(days, "2d") == counts(days.date, "36h") == [1, 2, 2, 2, 2]
    assert counts(days, "2d", include_current=False) == [0, 1, 2, 2, 2]
    assert counts(days.date, "36h", include_current=False) == [0, 1, 1, 1, 1]
    assert counts([-(2**63), 0, 2**63 - 1], "5i") == [1, 1, 1]


def test_tables_line_up_with_the_input(gapminder, monkeypatch):
    monkeypatch.setattr("fastols.api.windows._PIECE_ROWS", 500)
    frame = gapminder.to_pandas().sample(frac=1, random_state=0)
    fit = fastols.rolling("lifeExp ~ pop", frame, by="country", order_by="year", window=4)
    coef = fit.coef()
    assert list(coef) == ["country", "year", "b_Intercept", "b_pop", "status"]
    assert coef[["country", "year"]].equals(frame[["country", "year"]])
    assert fit.filter(country="Peru").glance().equals(fit.glance()[frame.country == "Peru"])
    assert_close(fit.coef("std_error").b_pop, fit.tidy(terms="pop").std_error)
    peru = fit.filter(country="Peru").tidy()
    assert list(peru.term) == ["Intercept", "pop"] * 12
    assert list(peru.year) == list(frame.year.iloc[peru.row])
    assert_close(peru.estimate[1::2], coef.b_pop[frame.country == "Peru"])
    assert len(fit) == 1704
    assert "1,278 ok" in repr(fit)
    assert fastols.rolling("lifeExp ~ pop", frame[:0], window=3).tidy().shape == (0, 9)


def test_later_tables_are_of_the_rows_as_they_were():
    x, y = np.random.default_rng(0).normal(size=(2, 9))
    fit = fastols.rolling("y ~ x", {"x": x, "y": y}, window=4)
    y[:] = 0
    assert fit.tidy(terms="x")["estimate"] == fit.coef()["b_x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "3 fortnights"}, 'Cannot read.*"90d"'),
        ({"window": 0}, "Cannot read"),
        ({"window": 2.5}, "Cannot read"),
        ({"window": "5y", "min_obs": 3}, "needs order_by"),
        ({"window": "5y", "order_by": "year", "min_obs": 3}, "does not suit 'year'.*\"60i\""),
        ({"window": None}, "min_obs"),
        ({"halflife": 0}, "Cannot read halflife"),
        ({"halflife": np.inf}, "Cannot read halflife"),
        ({"halflife": "5i", "order_by": "year"}, "min_obs"),
        ({"halflife": "5d", "order_by": "year", "min_obs": 3}, "halflife='5d' does not suit"),
        ({"window": 3, "step": 0}, "step"),
        ({"window": 3, "min_obs": 4}, "more than a window"),
        ({"window": 3, "formula": "lifeExp ~ scale(pop)"}, "beyond a window"),
    ],
)
def test_bad_windows(gapminder, options, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.rolling(**{"formula": "lifeExp ~ pop", "data": gapminder} | options)


def test_a_mean_that_drifts_far_from_its_first_value():
    x = 1e9 * 0.8 ** np.arange(200)
    w = (1 + x) ** -2
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=200) / np.sqrt(w)
    coef = fastols.rolling(
        "y ~ x", {"x": x, "y": y, "w": w}, weights="w", window=None, min_obs=3
    ).coef()
    assert_close(coef["b_x"][-1:], np.polyfit(x, y, 1, w=np.sqrt(w))[:1], rtol=1e-11)


def test_tables_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("fastols.machine.memory_limit", lambda: 1e8)
    data = {"y": np.ones(10**5), "f": np.arange(10**5) % 500}
    with pytest.raises(fastols.DataError, match=r"100,000 rows.*GB of memory"):
        fastols.rolling("y ~ factor(f)", data, window=999)


@pytest.mark.parametrize("options", [{"window": 6}, {"halflife": 3}])
@pytest.mark.parametrize("step", [5, 10**30])
def test_steps_count_each_groups_rows(gapminder, options, step):
    frame = gapminder.to_pandas().sample(frac=1, random_state=0)
    options = {"by": "country", "order_by": "year", "min_obs": 3, **options}
    every = fastols.rolling("lifeExp ~ pop", frame, **options).glance()
    fit = fastols.rolling("lifeExp ~ pop", frame, step=step, **options)
    due = frame.year.isin([1972, 1997] if step == 5 else [])
    pd.testing.assert_frame_equal(fit.glance()[due], every[due])
    assert fit.coef()[~due][["b_pop", "status"]].isna().all(axis=None)
    assert len(fit) == due.sum()


def test_augment_keeps_columns(gapminder):
    frame = gapminder.to_pandas().sample(frac=1, random_state=0)
    fit = fastols.rolling("lifeExp ~ pop", frame, by="country", order_by="year", window=4)
    found = fit.filter(country="Peru").augment(keep=["continent", "year", "pop"])
    assert list(found) == ["country", "year", "continent", "pop", "fitted", "resid"]
    assert found.iloc[:, :4].equals(frame[frame.country == "Peru"][list(found)[:4]])


def test_columns_are_not_kept_from_changed_rows():
    data = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 9)), strict=True))
    fit = fastols.rolling("y ~ x", data, window=4)
    data["y"][0] = 0
    with pytest.raises(fastols.DataError, match="has changed"):
        fit.augment(keep="z")


def test_the_command_fades_steps_and_keeps(gapminder):
    options = ["--halflife", "7.5", "--step", "9", "--table", "augment", "--keep", "country"]
    command = ["rolling", str(DATA / "gapminder.parquet"), "lifeExp ~ pop", *options, "-o", "-"]
    found = pd.read_csv(io.StringIO(CliRunner().invoke(app, command).stdout))
    expected = fastols.rolling("lifeExp ~ pop", gapminder, halflife=7.5, step=9).augment()
    assert_close(found.resid, values(expected, "resid"))
    assert list(found.country) == gapminder["country"].to_pylist()
