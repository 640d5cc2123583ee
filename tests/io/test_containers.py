"""Tables in memory: every container and column type goes in, and the caller's type comes out."""

import datetime
import decimal
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from tests.support import assert_close, assert_tables_close, values

FORMULA = "body_mass_g ~ flipper_length_mm + sex"
CONTAINERS = {
    "batch": (lambda table: table.to_batches()[0], pa.Table),
    "chunks": (lambda table: pa.Table.from_batches(table.to_batches(7)), pa.Table),
    "lists": (pa.Table.to_pydict, pa.Table),
    "arrays": (
        lambda table: {name: table[name].to_numpy() for name in table.column_names},
        pa.Table,
    ),
    "pandas": (pa.Table.to_pandas, pd.DataFrame),
    "pandas objects": (lambda table: table.to_pandas().astype(object), pd.DataFrame),
    "pandas nullable": (lambda table: table.to_pandas().convert_dtypes(), pd.DataFrame),
    "pandas arrow": (lambda table: table.to_pandas(types_mapper=pd.ArrowDtype), pd.DataFrame),
    "polars": (pl.from_arrow, pl.DataFrame),
    "polars categorical": (
        lambda table: pl.from_arrow(table).cast({pl.String: pl.Categorical}),
        pl.DataFrame,
    ),
    "polars lazy": (lambda table: pl.from_arrow(table).lazy(), pl.DataFrame),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_tables(penguins, name):
    convert, result_type = CONTAINERS[name]

    def tables_of(data):
        fit = fastols.ols(FORMULA, data, by=["species", "year"], subset="island != 'Dream'")
        moving = fastols.rolling(FORMULA, data, by="species", window=9)
        summaries = (
            fastols.describe(data, "body_mass_g", by="sex"),
            fastols.corr(data, ["year", "body_mass_g"], by="sex"),
        )
        return (
            fit.tidy(),
            fit.glance(),
            fit.augment(keep="island"),
            fit.predict(data),
            moving.glance(),
            *summaries,
        )

    for actual, expected in zip(tables_of(convert(penguins)), tables_of(penguins), strict=True):
        assert isinstance(actual, result_type)
        assert_tables_close(pa.table(actual), expected)


DAY = datetime.date(2024, 1, 1)
KEYS = {
    "int8": pa.array([-128, 0, 127], pa.int8()),
    "uint64": pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
    "int64": pa.array([-(2**63), 2**53 + 1, 2**63 - 1]),
    "float": pa.array([-1.5, 0.0, np.inf]),
    "float32": pa.array([-1.5, 0.1, 7], pa.float32()),
    "bool": pa.array([False, True]),
    "text": pa.array(["", "Z", "a", "é"]),
    "view": pa.array(["a", "a long key, kept out of line"], pa.string_view()),
    "binary": pa.array([b"\x00", b"\xff"]),
    "date": pa.array([DAY, DAY.replace(day=2)]),
    "zoned": pa.array([1, 10**18], pa.timestamp("ns", "Europe/Paris")),
    "time": pa.array([datetime.time(1), datetime.time(2)]),
    "decimal": pa.array([decimal.Decimal("-1.10"), decimal.Decimal("2.25")]),
    "decimal32": pa.array([decimal.Decimal("-1.10"), decimal.Decimal("2.25")], pa.decimal32(4, 2)),
    "dictionary": pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.int8()), ["z", "a"]),
    "ordered": pa.DictionaryArray.from_arrays([0, 1], ["z", "a"], ordered=True),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("with_null", [False, True])
@pytest.mark.parametrize("shuffled", [False, True])
def test_keys_of_any_type_come_back_sorted(name, with_null, shuffled):
    keys = KEYS[name]
    listed = keys.to_pylist() + [None] * with_null
    group = np.repeat(np.arange(len(listed))[::-1], 150)
    group = np.random.default_rng(0).permutation(group) if shuffled else group
    if name == "view":
        column = pa.array([listed[k] for k in group], keys.type)
    else:
        column = keys.take(pa.array(group, mask=group == len(keys)))
    data = {"k": column, "one": np.ones(len(group), int), "y": group + 0.5}
    for by in ("k", ["one", "k"]):
        fit = fastols.ols("y ~ 1", data, by=by)
        assert fit.coef()["k"].to_pylist() == listed
        assert fit.coef()["k"].type == (pa.large_string() if name == "view" else keys.type)
        assert_close(fit.coef()["Intercept"], np.arange(len(listed)) + 0.5)
        assert_close(fit.augment()["fitted"], data["y"])
        assert_close(fit.predict(data)["predicted"], data["y"])
        assert_close(fit.filter(k=listed[-1]).coef()["Intercept"], [len(listed) - 0.5])


def test_signed_zeros_and_nans_are_one_key_each():
    coef = fastols.ols(
        "y ~ 1", {"k": np.array([0.0, -0.0, np.nan, -np.nan]), "y": [1, 2, 3, 5]}, by="k"
    ).coef()
    assert coef.select(["k", "Intercept"]).to_pydict() == {"k": [0.0, None], "Intercept": [1.5, 4]}


def test_chunks_with_different_dictionaries():
    chunks = [pa.array(texts).dictionary_encode() for texts in (["b", "a", "b"], ["a", "c", None])]
    data = pa.table({"f": pa.chunked_array(chunks), "y": [1, 2, 3, 4, 5, 6]})
    assert_close(fastols.ols("y ~ 1", data, by="f").coef()["Intercept"], [3, 2, 5, 6])
    assert_close(fastols.ols("y ~ 0 + f", data).tidy()["estimate"], [3, 2, 5])


def test_categories_keep_their_order_and_type():
    levels, texts, y = ["unused", "low", "high"], ["high", "low"] * 3, [1.0, 2, 4, 3, 7, 6]
    frames = [pl.DataFrame({"f": pl.Series(texts, dtype=pl.Enum(levels)), "y": y})]
    frames += [
        pd.DataFrame({"f": pd.Categorical(texts, levels, ordered), "y": y})
        for ordered in (False, True)
    ]
    for frame in frames:
        assert list(fastols.ols("y ~ f", frame).tidy()["term"]) == ["Intercept", "f[T.high]"]
        fit = fastols.ols("y ~ 1", frame, by="f")
        assert list(fit.coef()["f"]) == ["low", "high"]
        assert fit.coef()["f"].dtype == fit.augment()["f"].dtype == frame["f"].dtype


def test_pandas_keeps_its_index_and_dtypes():
    keys = pd.array([2**60 + 1, None] * 4, "Int64")
    frame = pd.DataFrame(
        {"k": keys, "x": np.arange(8.0), "y": np.arange(8.0) ** 2, "other": [object()] * 8},
        list("hgfedcba"),
    )
    before = frame.copy()
    fit = fastols.ols("y ~ x", frame, by="k")
    assert fit.coef().k.equals(pd.Series(keys[:2]))
    assert fit.augment().index.equals(frame.index)
    assert list(fit.filter(k=None).augment().index) == list("geca")
    assert list(fit.predict(frame[:2]).index) == ["h", "g"]
    assert fit.glance().dtypes.equals(
        fastols.ols("y ~ x", frame, by="k", min_obs=9).glance().dtypes
    )
    tidy = fit.tidy()
    tidy.loc[0, "estimate"] = 0.0
    assert frame.equals(before)
    assert list(fastols.describe(frame).column) == ["k", "x", "y"]


WHOLE = np.array([1, 2, 4, 5, 7, 8])
NUMBERS = {
    "decimal": pa.array([decimal.Decimal(int(v)) for v in WHOLE], pa.decimal128(20, 6)),
    "float16": pa.array(WHOLE.astype("f2")),
    "uint64": pa.array(WHOLE, pa.uint64()),
    "date32": pa.array(WHOLE.astype("i4"), pa.date32()),
    "date64": pa.array(WHOLE * 86_400_000, pa.date64()),
    "timestamp": pa.array(WHOLE * 86_400, pa.timestamp("s", "America/Lima")),
    "duration": pa.array(WHOLE * 86_400 * 10**9, pa.duration("ns")),
    "strided": np.repeat(WHOLE, 2).astype(float)[::2],
    "datetime64": WHOLE.astype("datetime64[D]"),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_and_days(name):
    y = [3, 4, 8, 7, 12, 14]
    for formula in ("y ~ x", "y ~ x + I(x^2)", "x ~ y", "y ~ x:log(x)"):
        actual, expected = (fastols.ols(formula, {"x": x, "y": y}) for x in (NUMBERS[name], WHOLE))
        for method in ("tidy", "cov", "augment"):
            assert_tables_close(getattr(actual, method)(), getattr(expected, method)())
    actual, expected = (fastols.ols("y ~ x", {"x": x, "y": y}) for x in (NUMBERS[name], WHOLE))
    assert_tables_close(actual.lines("x"), expected.lines("x"))
    assert_tables_close(actual.wald_test("x = 1"), expected.wald_test("x = 1"))


def test_integers_are_widened_before_arithmetic():
    x = np.array([100, 110, 120, 127], np.int8)
    assert_close(
        fastols.ols("y ~ 0 + I(x * x)", {"x": x, "y": x.astype(float) ** 2}).tidy()["estimate"], [1]
    )


def test_matrices():
    X, Y = np.random.default_rng(0).normal(size=(2, 300, 3))
    coef = fastols.ols("Y ~ 0 + X", {"X": X, "Y": np.asfortranarray(Y)}).coef()
    assert coef["response"].to_pylist() == ["Y[0]", "Y[1]", "Y[2]"]
    assert_close([values(coef, f"X[{j}]") for j in range(3)], np.linalg.lstsq(X, Y)[0])
    assert len(fastols.ols("Y[1] ~ each(X)", {"X": X, "Y": Y})) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "Cannot read a ndarray"),
        ({"x": [1, 2], "y": [1]}, "same number of rows"),
        ({"x": [1, "a"], "y": [1, 2]}, "'x' must be a list or array of one type"),
        ({"x": 3, "y": [1, 2]}, "'x' must be a list"),
        ({"x": [[1], [2]], "y": [1, 2]}, "'x' is not a number"),
        (pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), "several columns"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.ols("y ~ x", data)


@given(
    st.lists(st.text("ab\0é", max_size=20), min_size=1, max_size=30),
    st.integers(0, 2000),
    st.booleans(),
)
def test_text_keys_are_told_apart(texts, n_others, wide):
    texts = [text + tail for text in texts for tail in ("", "a")] + [
        f"key {k}" for k in range(n_others)
    ]
    keys = pa.array(["cut off", *texts, *texts], pa.large_string() if wide else pa.string())[1:]
    glance = fastols.ols("y ~ 1", {"k": keys, "y": np.ones(len(keys))}, by="k").glance()
    assert list(zip(*glance.select(["k", "nobs"]).to_pydict().values(), strict=True)) == sorted(
        Counter(texts * 2).items()
    )
