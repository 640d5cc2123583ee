"""Column types × containers × roles: each cell gives what a plain Arrow column gives, or is refused."""

import datetime
import decimal
import uuid
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastols
from tests.support import assert_close, run_python

RANDOM = np.random.default_rng(0)
CODES = RANDOM.permutation(np.arange(36) % 3)  # Which of a type's three values each row has.
X, Y = RANDOM.normal(size=(2, len(CODES)))
SIZES = ["low", "medium", "high"]
DAYS = np.array([19_723, 19_754, 19_814])  # The first of January, February and April 2024.
IDS = [uuid.UUID(int=k << 120 | 0xABC) for k in (1, 10, 255)]


class Type(NamedTuple):
    """Three values in rising order, and what they mean."""

    values: Any
    middle: str  # The second value, as a condition writes it.
    numbers: Any = None  # As a predictor. Labels have none.
    ordered: bool = True


def numbers(values, plain=(1, 2, 10)):
    return Type(values, str(plain[1]), np.array(plain, float))


def times(values, shift=0.0):
    return Type(values, "'2024-02-01'", DAYS + shift)


def categorical(values, ordered=True):
    return pd.Series(pd.Categorical(values, values, ordered))


MONTHS = pd.Series(pd.PeriodIndex(["2024-01", "2024-02", "2024-04"], freq="M"))
BINS = pd.Series(pd.IntervalIndex.from_breaks([-5.5, 2, 10, 100]))
TYPES = {
    "int8": numbers(pa.array([1, 2, 10], pa.int8())),
    "uint64": numbers(pa.array([1, 2, 10], pa.uint64())),
    "float32": Type(pa.array([0.1, 0.2, 0.7], pa.float32()), "0.2", np.float32([0.1, 0.2, 0.7])),
    "decimal": numbers(pa.array(map(decimal.Decimal, ["0.10", "0.20", "10.00"])), (0.1, 0.2, 10)),
    "date": times(pa.array(DAYS.astype("i4"), pa.date32())),
    "timestamp": times(pa.array(DAYS * 86_400 * 10**9, pa.timestamp("ns"))),
    "zoned": times(pa.array(DAYS * 86_400 - 32_400, pa.timestamp("s", "Asia/Tokyo")), -9 / 24),
    "duration": numbers(pa.array(np.array([1, 2, 10]) * 86_400_000, pa.duration("ms"))),
    "text": Type(pa.array(["a", "b", "c"]), "'b'", ordered=False),
    "quarters as text": Type(pa.array(["2023Q4", "2024Q1", "2024Q2"]), "'2024Q1'"),
    "ordered": Type(pa.DictionaryArray.from_arrays([0, 1, 2], SIZES, ordered=True), "'medium'"),
    "uuid": Type(pa.array(IDS), f"'{IDS[1]}'", ordered=False),
    "run ends": Type(pa.array(["a", "b", "c"]), "'b'", ordered=False),
    "run ends of numbers": numbers(pa.array([1, 2, 10])),
    "period": Type(MONTHS, "'2024-02'"),
    "period categories": Type(categorical(MONTHS), "'2024-02'"),
    "interval": Type(BINS, "'(2.0, 10.0]'"),
    "bins": Type(categorical(BINS), "'(2.0, 10.0]'"),
    "categorical": Type(categorical(SIZES), "'medium'"),
    "nullable": numbers(pd.Series([1, 2, 10], dtype="Int16")),
    "sparse": numbers(pd.Series([0, 2, 10], dtype="Sparse[float]"), (0, 2, 10)),
    "enum": Type(pl.Series(SIZES, dtype=pl.Enum(SIZES)), "'medium'"),
    "int128": numbers(pl.Series([1, 2, 10], dtype=pl.Int128)),
    "months": times(np.array(["2024-01", "2024-02", "2024-04"], "M8[M]")),
    "big-endian": numbers(np.array([1, 2, 10], ">f8")),
}


def column_of(name, rows):
    values = TYPES[name].values
    if isinstance(values, pd.Series):
        return values.take(CODES[rows]).reset_index(drop=True)
    column = values.take(CODES[rows]) if isinstance(values, pa.Array) else values[CODES[rows]]
    return pa.compute.run_end_encode(column) if name.startswith("run ends") else column


def in_parquet(data, folder):
    path = folder / f"{len(list(folder.iterdir()))}.parquet"
    pq.write_table(pa.table(data), path, row_group_size=20)
    return path


def in_duckdb(data, folder):
    connection = duckdb.connect()
    connection.register("rows", pa.table(data))
    kind = f"::enum{tuple(SIZES)}" if pa.types.is_dictionary(data["c"].type) else ""
    return connection.sql(f"select c{kind} as c, x, y from rows")


class Exporter:
    def __init__(self, data, folder=None):
        self.table = pa.Table.from_batches(pa.table(data).to_batches(7))

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


CONTAINERS = {
    "dict": lambda data, _: data,
    "arrow": lambda data, _: Exporter(data).table,
    "stream": Exporter,
    "parquet": in_parquet,
    "duckdb": in_duckdb,
    "pandas": lambda data, _: pd.DataFrame(data),
    "pandas index": lambda data, _: pd.DataFrame(data).set_index("c"),
    "pandas of arrow": lambda data, _: pa.table(data).to_pandas(),
    "polars": lambda data, _: pl.DataFrame(data),
    "polars lazy": lambda data, _: pl.LazyFrame(data),
}


def containers_of(name):
    """The containers that can hold a type."""
    values = TYPES[name].values
    if isinstance(values, pd.Series):
        exported = ["arrow"] * (name != "sparse") + ["parquet"] * (
            name in ("period", "categorical")
        )
        return ["dict", "pandas", "pandas index", *exported]
    if not isinstance(values, pa.Array):
        return ["dict", "polars", "polars lazy"] if isinstance(values, pl.Series) else ["dict"]
    if name.startswith("run ends"):
        return ["arrow", "stream"]
    others = ["duckdb"] * (name not in ("zoned", "duration"))  # It would change their meaning.
    others += ["polars"] * (name not in ("uuid", "ordered"))
    return ["arrow", "stream", "parquet", "pandas of arrow", *others]


CELLS = [(name, container) for name in TYPES for container in containers_of(name)]
ALL = slice(None)


def plain(values, rows=ALL):
    return pa.table({"c": np.asarray(values)[CODES[rows]], "x": X[rows], "y": Y[rows]})


def listed(table, name):
    column = table[name]
    return column.to_pylist() if isinstance(table, pa.Table) else list(column.to_list())


def value_type(kind):
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def assert_same(actual, expected, *names):
    for name in names:
        assert_close(listed(actual, name), listed(expected, name), atol=1e-11, note=name)


@pytest.mark.parametrize(("name", "container"), CELLS)
def test_a_type_means_the_same_in_every_container_and_role(name, container, tmp_path):
    def given(rows=ALL):
        return CONTAINERS[container](
            {"c": column_of(name, rows), "x": X[rows], "y": Y[rows]}, tmp_path
        )

    kind, data, ranks = TYPES[name], given(), plain([0, 1, 2])
    _as_a_number(kind, data)
    _as_an_order(kind, data, ranks)
    for formula, options in [("y ~ x + C(c)", {}), ("y ~ x", {"vcov": fastols.Cluster("c")})]:
        actual, expected = (fastols.ols(formula, rows, **options).tidy() for rows in (data, ranks))
        assert_same(actual, expected, "estimate", "std_error")
    for condition, kept in [("c == {}", CODES == 1), ("!(c %in% c({}))", CODES != 1)]:
        fit = fastols.ols("y ~ 1", data, subset=condition.format(kind.middle))
        assert_close(listed(fit.tidy(), "estimate"), [Y[kept].mean()])

    # Fit half, save, load, add the rest, and predict.
    for formula, by in [("y ~ x", "c"), ("y ~ x + C(c)", None)]:
        fastols.ols(formula, given(slice(18)), by=by).save(tmp_path / "model.parquet")
        grown = fastols.load(tmp_path / "model.parquet").with_rows(given(slice(18, None)))
        expected = fastols.ols(formula, ranks, by=by)
        assert_same(grown.tidy(), expected.tidy(), "estimate", "std_error")
        assert_same(grown.predict(data), expected.predict(ranks), "predicted")
        if by:
            keys = listed(grown.coef(), "c")
            key = kind.values[1] if isinstance(kind.values, pd.Series) else keys[1]
            assert_same(grown.filter(c=key).coef(), expected.filter(c=1).coef(), "x")

    # Keys and kept columns come back as they went in.
    fit = fastols.ols("y ~ x", data)
    for table in (fit.augment(keep="c"), fit.predict(data, keep="c")):
        assert listed(table, "c") == [keys[code] for code in CODES]
        if isinstance(data, pd.DataFrame) and name != "sparse":
            assert table["c"].dtype == data.reset_index()["c"].dtype
        elif isinstance(data, pl.DataFrame | pl.LazyFrame):
            assert table["c"].dtype == data.collect_schema()["c"]
        elif isinstance(data, pa.Table) and not name.startswith("run ends"):
            assert value_type(table["c"].type) == value_type(data["c"].type)
    if isinstance(data, pd.DataFrame):
        assert keys == list(dict.fromkeys(data.reset_index()["c"][np.argsort(CODES)]))


def _as_a_number(kind, data):
    for formula in ("c ~ x", "y ~ I(c) + x", "y ~ c + x"):
        if kind.numbers is None and formula != "y ~ c + x":
            with pytest.raises(fastols.FastolsError, match="numeric"):
                fastols.ols(formula, data)
            continue
        like = plain(["a", "b", "c"] if kind.numbers is None else kind.numbers)
        actual, expected = (fastols.ols(formula, rows).tidy() for rows in (data, like))
        assert_same(actual, expected, "estimate", "std_error")


def _as_an_order(kind, data, ranks):
    uses = [
        lambda rows, middle: fastols.ols("y ~ x", rows, subset=f"c <= {middle}").coef(),
        lambda rows, middle: fastols.ols("y ~ x", rows, subset=f"{middle} < c").coef(),
        lambda rows, _: fastols.rolling("y ~ x", rows, window=5, order_by="c").coef(prefix=""),
    ]
    for use in uses:
        if kind.ordered:
            assert_same(use(data, kind.middle), use(ranks, "1"), "x")
        else:
            with pytest.raises(fastols.FastolsError, match="no order"):
                use(data, kind.middle)


def test_labels_print_as_their_owners_know_them():
    frame = pd.DataFrame({"y": Y, "x": X, "month": column_of("period", ALL)})
    frame["third"] = pd.qcut(X, 3)
    frame["id"] = column_of("uuid", ALL).to_pylist()
    for name in ("month", "third", "id"):
        labels = list(map(str, sorted(set(frame[name]))))
        terms = fastols.ols(f"y ~ 0 + {name}", frame).tidy()["term"]
        assert list(terms) == [f"{name}[{label}]" for label in labels]
        assert labels[0] in repr(fastols.ols("y ~ x", frame, by=name))


@pytest.mark.parametrize(
    "values",
    [
        MONTHS,
        BINS,
        pd.Series(pd.period_range("2024-01-01", periods=3, freq="W")),
        pd.Series(pd.period_range("2024Q1", periods=3, freq="Q-MAR")),
        pd.Series(pd.period_range("2024-01-01", periods=3, freq="h")),
        pd.Series(pd.interval_range(8, 11, closed="left")),
        pd.Series(pd.interval_range(pd.Timestamp("2024-03-30", tz="Europe/Paris"), periods=3)),
        pd.Series(pd.interval_range(pd.Timedelta(0), periods=3)),
        pd.Series(pd.cut([-1, 0.1 + 0.2, 5], [-np.inf, 0, 1 / 3, np.inf], precision=17)),
        pd.Series(IDS),
    ],
    ids=lambda values: str(values.dtype),
)
def test_labels_and_their_nulls_come_back(values):
    keys = values.reindex([2, 9, 0, 1] * 2).reset_index(drop=True)
    fit = fastols.ols("y ~ 1", pd.DataFrame({"k": keys, "y": np.arange(8.0)}), by="k")
    assert list(fit.coef().k[:3]) == list(values) and pd.isna(fit.coef().k[3])
    assert list(fit.coef().Intercept) == [4, 5, 2, 3]
    assert fit.augment().k.isna().equals(keys.isna())
    assert fit.augment().k.dropna().equals(keys.dropna())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pl.DataFrame({"c": pl.Series([object()] * 2, dtype=pl.Object), "y": [1, 2]}), "Object"),
        (pl.LazyFrame({"c": pl.Series([object()] * 2, dtype=pl.Object), "y": [1, 2]}), "Object"),
        (pl.DataFrame({"c": pl.Series([2**127 - 1], dtype=pl.Int128), "y": [1]}), "38 digits"),
        ({"c": np.array([1j, 2j]), "y": [1, 2]}, "complex128"),
        (
            {"c": [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 5)], "y": [1, 2]},
            "mixes",
        ),
        ({"c": pd.Series([2, 1]).sort_values(), "y": pd.Series([1, 2])}, "different indexes"),
        ({"c": [[1], [2]], "y": [1, 2]}, "list"),
    ],
)
def test_what_has_no_one_meaning_is_refused(data, message):
    with pytest.raises(fastols.DataError, match=message):
        fastols.ols("y ~ 1", data, by="c")


def test_an_index_is_used_only_by_name():
    frame = pd.DataFrame({"g": CODES, "t": np.arange(36), "x": X, "y": Y}).set_index(["g", "t"])
    assert list(fastols.ols("y ~ .", frame).tidy().term) == ["Intercept", "x"]
    assert list(fastols.describe(frame).column) == ["x", "y"]
    actual, expected = (
        fastols.ols("y ~ x + t", rows, by="g", subset="t > 2").tidy()
        for rows in (frame, frame.reset_index())
    )
    assert actual.equals(expected)


def test_run_ends_may_be_sliced():
    runs = pa.compute.run_end_encode(pa.array([7, 7, 7, 8, None, 9, 9]))[2:6]
    assert fastols.ols("y ~ 1", {"y": Y[:4], "k": runs}).augment(keep="k")["k"].to_pylist() == [
        7,
        8,
        None,
        9,
    ]


def test_bins_are_in_order_across_batches():
    bins = pa.array(BINS)
    data = pa.table({"c": pa.chunked_array([bins[2:], bins[1:2], bins[:1]]), "y": [3, 2, 1]})
    assert fastols.ols("y ~ 1", data, by="c").coef()["Intercept"].to_pylist() == [1, 2, 3]


def test_the_command_writes_labels_as_text(tmp_path):
    data = {"id": column_of("uuid", ALL), "month": pa.array(column_of("period", ALL)), "y": Y}
    arguments = [
        "fit",
        in_parquet(data, tmp_path),
        "y ~ 1",
        "--by",
        "id",
        "--by",
        "month",
        "-o",
        "-",
    ]
    rows = run_python("-m", "fastols", *arguments).stdout.splitlines()
    assert rows[1].startswith(f'"{IDS[0]}","2024-01",')


def test_a_few_hard_groups_keep_their_types_when_they_are_read_again():
    """One group of forty is ill-conditioned, so its rows are set aside for QR."""
    g, codes = np.arange(1440) // 36, np.tile(CODES, 40)
    x, z, y = np.random.default_rng(3).normal(size=(3, 1440))
    rows = pd.DataFrame({"g": g, "x": x, "z": np.where(g, z, x + 1e-6 * z), "y": y, "code": codes})
    rows = rows.assign(size=categorical(SIZES).take(codes).array, month=MONTHS.take(codes).array)
    expected = fastols.ols("y ~ x + z + I(code >= 1)", rows, by="g").tidy()
    for term in ("size >= 'medium'", "month >= '2024-01-15'"):
        assert_same(
            fastols.ols(f"y ~ x + z + I({term})", rows, by="g").tidy(), expected, "estimate"
        )
