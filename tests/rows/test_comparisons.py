"""Conditions and orders go by what a column means, and never by the order of text."""

import datetime
import decimal
import operator
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from tests.support import assert_close

TESTS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
TESTS |= {">": operator.gt, ">=": operator.ge}
SIZES = pd.CategoricalDtype(["low", "medium", "high"], ordered=True)
DAYS = [datetime.date(2024, month, day) for month, day in [(1, 15), (2, 3), (10, 2), (12, 15)]]
# For each column: its values, their type in pandas, and how a text file may spell them.
COLUMNS = {
    "month": ([1, 2, 6, 10, 12], "int64", "{:02}"),
    "dose": ([-1.5, 2.5, 5.0, 10.0, 20.0], "float64", "{}"),
    "id": ([2**53, 2**53 + 1, 2**53 + 2], "int64", "{}"),
    "day": (DAYS, "object", "{}"),
    "flag": ([False, True], "bool", "{}"),
    "single": ([0.1, 0.2, 0.3], "float32", "{}"),
    "size": (list(SIZES.categories), SIZES, None),
}


def kept_rows(data, subset):
    """The rows that a condition keeps. Row k has the response 2ᵏ, so their sum tells."""
    fit = fastols.ols("y ~ 1", data, subset=subset)
    glance, tidy = (pa.table(table).to_pylist() for table in (fit.glance(), fit.tidy()))
    total = round(glance[0]["nobs"] * (tidy[0]["estimate"] or 0)) if glance else 0
    return [k for k in range(32) if total >> k & 1]


def as_text(frame):
    return frame.assign(
        **{name: frame[name].map(COLUMNS[name][2].format) for name in frame.columns[1:]}
    )


def in_csv(frame, folder):
    as_text(frame).to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def in_folders(frame, folder):
    as_text(frame).to_parquet(folder, partition_cols=list(frame.columns[1:]), index=False)
    return folder


CONTAINERS = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame).cast(
        {pl.Categorical: pl.Enum(SIZES.categories)}
    ),
    "text": lambda frame, _: as_text(frame),
    "csv": in_csv,
    "folders": in_folders,
}


@st.composite
def conditions(draw, frame, depth=2):
    """A condition, and the rows that pandas keeps by it."""
    if depth and draw(st.booleans()):
        (a, in_a), (b, in_b) = (draw(conditions(frame, depth - 1)) for _ in range(2))
        return draw(
            st.sampled_from([(f"({a}) & ({b})", in_a & in_b), (f"!({a}) | ({b})", ~in_a | in_b)])
        )
    name = draw(st.sampled_from(list(frame.columns[1:])))
    values = draw(st.lists(st.sampled_from(COLUMNS[name][0]), min_size=1, max_size=3))
    spelt = [f"'{value}'" if name in ("day", "size") else str(value) for value in values]
    symbol = draw(st.sampled_from([*TESTS, "%in%"]))
    if symbol == "%in%":
        return f"{name} %in% c({', '.join(spelt)})", np.any(
            [frame[name] == one for one in values], 0
        )
    if draw(st.booleans()):
        return f"{spelt[0]} {symbol} {name}", TESTS[symbol](values[0], frame[name]).to_numpy()
    return f"{name} {symbol} {spelt[0]}", TESTS[symbol](frame[name], values[0]).to_numpy()


@pytest.mark.parametrize("container", CONTAINERS)
@given(data=st.data())
def test_subset_keeps_the_rows_that_pandas_keeps(container, data):
    typed = container in ("pandas", "polars")
    possible = [name for name in COLUMNS if typed or name not in ("single", "size")]
    frame = pd.DataFrame({"y": 2.0 ** np.arange(8)})
    for name in data.draw(st.lists(st.sampled_from(possible), min_size=1, max_size=2, unique=True)):
        values = data.draw(st.lists(st.sampled_from(COLUMNS[name][0]), min_size=8, max_size=8))
        frame[name] = pd.Series(values, dtype=COLUMNS[name][1])
    subset, expected = data.draw(conditions(frame))
    with tempfile.TemporaryDirectory() as folder:
        rows = CONTAINERS[container](frame, Path(folder))
        assert kept_rows(rows, subset) == np.flatnonzero(expected).tolist(), subset


EDGES = [-(2**63), -(2**53) - 1, -1, 0, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]
NUMBERS = [
    pa.array([value for value in EDGES if value < 2**63]),
    pa.array([value for value in EDGES if value >= 0], pa.uint64()),
    pa.array([*map(float, EDGES), 0.5, np.inf]),
    pa.array(
        [*EDGES, decimal.Decimal("0.5"), 2**53 + decimal.Decimal("0.5")], pa.decimal128(30, 2)
    ),
]
INSTANTS = [datetime.datetime(2024, 1, 1, 0, 0, 0, micro) for micro in (0, 1, 1000)]
TIMES = [
    pa.array([datetime.date(2024, 1, 1), datetime.date(9999, 12, 31), datetime.date(1, 1, 1)]),
    pa.array(INSTANTS, pa.timestamp("ns")),
    pa.array([INSTANTS[2], datetime.datetime(9999, 12, 31)], pa.timestamp("ms")),
]


@pytest.mark.parametrize(
    ("a", "b"),
    [(a, b) for family in (NUMBERS, TIMES) for a in family for b in family],
    ids=lambda values: str(values.type),
)
def test_columns_compare_exactly(a, b):
    def exact(column):
        values = column.to_pylist()
        return [
            datetime.datetime.fromisoformat(str(one)) if hasattr(one, "year") else one
            for one in values
        ]

    left, right = np.indices((len(a), len(b))).reshape(2, -1)
    data = pa.table({"a": a.take(left), "b": b.take(right), "row": np.arange(len(left))})
    for symbol in ("<", "=="):
        found = fastols.ols(f"I(a {symbol} b) ~ 1", data, by="row").coef()["Intercept"]
        assert found.to_pylist() == list(map(TESTS[symbol], exact(data["a"]), exact(data["b"])))


ROWS = pd.DataFrame(
    {
        "y": 2.0 ** np.arange(4),
        "us": ["1/15/2024", "2/3/2024", "10/2/2024", "12/15/2024"],
        "day": DAYS,
        "code": ["9", "10", "x", None],
        "word": ["b", "a", "d", "c"],
        "small": np.int8([1, 2, 3, 4]),
        "single": np.float32([0.1, 0.2, 0.3, 0.4]),
        "month": pd.PeriodIndex(DAYS, freq="M"),
        "year": pd.period_range("2021", periods=4, freq="Y"),
        "size": pd.Series(["high", None, "low", "medium"], dtype=SIZES),
        "grade": pd.Categorical([1, 5, 10, 20], ordered=True),
        "clock": [datetime.time(hour) for hour in (8, 9, 10, 11)],
        "naive": pd.date_range("2024-01-01 22:00", periods=4, freq="h"),
        "zoned": pd.DatetimeIndex(["2024-01-02"] * 4, tz="Asia/Tokyo"),
    }
)
ROWS = ROWS.assign(loose=ROWS.us.astype("category"), named=["2024-Apr", "2024-Jan"] * 2)
ROWS["id"] = [uuid.UUID(int=0xAB + k) for k in range(4)]


@pytest.mark.parametrize(
    ("subset", "rows"),
    [
        ("small < '2.5'", [0, 1]),
        ("small %in% c('1', 2.0, 300)", [0, 1]),
        ("single <= 1/5", [0, 1]),
        ("single == '0.3'", [2]),
        ("day < '2024-02-03 12:00'", [0, 1]),
        ("month >= '2024-02'", [1, 2, 3]),
        ("month >= '2024-02-02'", [2, 3]),
        ("month >= '2024Q4'", [2, 3]),
        ("month < day", [0, 1, 2, 3]),
        ("year > 2022", [2, 3]),
        ("!(size < 'medium')", [0, 3]),
        ("size == 'huge'", []),
        ("id == '00000000-0000-0000-0000-0000000000AC'", [1]),
        ("grade > 7", [2, 3]),
        ("clock > '09:30'", [2, 3]),
        ("naive >= zoned", [2, 3]),
        ("zoned == '2024-01-01T15:00Z'", [0, 1, 2, 3]),
    ],
)
def test_a_literal_takes_the_meaning_of_its_column(subset, rows):
    assert kept_rows(ROWS, subset) == rows


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("us >= '2/1/2024'", "'1/15/2024' has no order"),
        ("us >= '2024-02-01'", "no order"),
        ("loose >= '2/3/2024'", "no order"),
        ("word < 'c'", "no order"),
        ("code > 9", "'x' is not a number"),
        ("day > '1/2/2024'", "'1/2/2024' is not a date"),
        ("day > '2024-02-30'", "2024-02-30"),
        ("day >= 2024-01-21", "Quote a date"),
        ("2024/01/21 < naive", "Quote a date"),
        ("day >= 2024-02", "Quote a date"),
        ("day - 2024-01-21 > 0", "Quote a date"),
        ("month >= 2024-02", "quoted text"),
        ("naive > '2024-01-01T15:00Z'", "has a zone"),
        ("size > 'huge'", "'huge' is not among the ordered labels"),
    ],
)
def test_what_cannot_be_compared_is_refused(subset, message):
    with pytest.raises(fastols.FormulaError, match=message):
        kept_rows(ROWS, subset)


ORDERED = [
    lambda data, name: fastols.rolling("y ~ 1", data, window=2, order_by=name).coef()[
        "b_Intercept"
    ],
    lambda data, name: fastols.ols("y ~ 1", data, vcov=fastols.NeweyWest(1, name)).tidy().std_error,
]


@pytest.mark.parametrize("use", ORDERED)
def test_order_by_takes_only_what_has_an_order(use):
    for name in ("us", "loose", "word", "named"):
        with pytest.raises(fastols.DataError, match=f"Cannot order rows by '{name}'"):
            use(ROWS, name)
    places = [2, 0, 3, 1]
    for values in (
        pd.Series(["-1", "9", "10", "1e2"]),
        pd.Series(["-1", "9", "10", "1e2"], dtype="category"),
        pd.Series(["2023-W52", "2024-W01", "2024-W02", "2024-W10"]),
        pd.Series([f"2024-10-27T02:{rest}:00" for rest in ("10+02", "50+02", "00+01", "20+01")]),
        pd.Series(pd.Categorical(list("dcba"), list("dcba"))),
        pd.Series(pd.Categorical(list("abcd"), ordered=True)),
        ROWS.month,
    ):
        data = ROWS.assign(t=values.take(places).array, place=places)
        assert_close(use(data, "t"), use(data, "place"))


def test_a_span_of_periods_is_that_of_their_starts():
    data = ROWS.assign(start=ROWS.month.dt.start_time)
    by_period, by_start = (
        fastols.rolling("y ~ 1", data, window="3mo", order_by=name, min_obs=1).coef().b_Intercept
        for name in ("month", "start")
    )
    assert list(by_period) == list(by_start) == [1, 1.5, 4, 6]


def test_a_time_with_no_zone_is_in_the_zone_of_the_time_that_it_is_taken_from():
    start = pd.date_range("2024-01-01", periods=6, freq="D")
    days = np.array([1.0, 4, 2, 8, 5, 7])
    end = (start + pd.to_timedelta(days, "D")).tz_localize("Asia/Tokyo")
    rows = pd.DataFrame({"start": start, "end": end, "y": 3 + 2 * days})
    assert_close(fastols.ols("y ~ I(end - start)", rows).tidy()["estimate"], [3, 2])
