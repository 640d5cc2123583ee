"""Keys and levels match across calls by value."""

import datetime
import decimal
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastols
from fastols import DataError
from tests.support import ROOT, assert_close

X, Y = np.random.default_rng(1).normal(size=(2, 24))
OLD, NEW, ALL = slice(12), slice(12, None), slice(None)
DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 7, 1)]
MIDNIGHTS = pd.DatetimeIndex(DAYS)
# Each family's spellings are of the same two values.
SPELLINGS = {
    "whole": [
        pa.array([1, 20]),
        pa.array([1, 20], pa.uint8()),
        pa.array([1.0, 20.0]),
        pa.array(["1", "20"]),
        pa.array(map(decimal.Decimal, ["1.00", "20.00"])),
        pa.array([1, 20]).dictionary_encode(),
    ],
    "fractions": [
        pa.array([0.1, 5.0]),
        pa.array([0.1, 5.0], pa.float32()),
        pa.array(["0.10", "5.0"]),
        pa.array(map(decimal.Decimal, ["0.1", "5.0"])),
    ],
    "long": [
        pa.array([2**53, 2**53 + 1]),
        pa.array([2**53, 2**53 + 1], pa.uint64()),
        pa.array([str(2**53), f"{2**53 + 1}.0"]),
    ],
    "truth": [pa.array([False, True]), pa.array(["False", "True"]), pa.array([0, 1])],
    "days": [
        pa.array(DAYS),
        pa.array(map(str, DAYS)),
        pa.array(MIDNIGHTS.as_unit("ns")),
        pa.array(MIDNIGHTS.tz_localize("America/New_York")),
    ],
}
PAIRS = [
    pytest.param(*pair, id=f"{name}: {pair[0].type}, {pair[1].type}")
    for name, spellings in SPELLINGS.items()
    for pair in itertools.permutations(spellings, 2)
    if not (name == "truth" and {str(one.type) for one in pair} == {"string", "int64"})
]


def table(keys, rows=ALL):
    keys = keys if isinstance(keys, pa.Array) else pa.array(keys)
    return pa.table({"k": keys.take(np.arange(24)[rows] % len(keys)), "x": X[rows], "y": Y[rows]})


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_equal_values_are_one_key_and_one_level(first, second):
    for formula, by in [("y ~ x", "k"), ("y ~ x + C(k)", None)]:
        whole = fastols.ols(formula, table(first), by=by)
        old = fastols.ols(formula, table(first, OLD), by=by)
        merged = [old.with_rows(table(second, NEW))]
        merged += [fastols.combine([old, fastols.ols(formula, table(second, NEW), by=by)])]
        for fit in merged:
            assert_close(fit.tidy()["estimate"], whole.tidy()["estimate"].to_pylist())
            assert fit.tidy()["term"].equals(whole.tidy()["term"])
            assert not by or fit.coef()["k"].equals(whole.coef()["k"])
        predicted = whole.predict(table(second), keep="k")
        assert_close(predicted["predicted"], whole.augment()["fitted"].to_pylist())
        assert predicted["k"].equals(table(second)["k"])
    chosen = fastols.ols("y ~ x", table(first), by="k").filter(k=second[1].as_py())
    assert chosen.coef()["k"].to_pylist() == first[1:].to_pylist()


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        ([7, 8], ["007", "8"], ["007", "7", "8"]),
        (["007", "8"], [7, 8], ["007", "7", "8"]),
        ([1, 2], [2.0, 2.5], [1, 2, 2.5]),
        (pa.array([1, 2], pa.int8()), [2, 257], [1, 2, 257]),
        ([-1, 2], pa.array([2, 2**64 - 1], pa.uint64()), [-1, 2, 2**64 - 1]),
        ([2**53 + 1, 1], [float(2**53), 1.0], [1, 2**53, 2**53 + 1]),
        ([1, None], ["1", None], [1, None]),
        (pa.nulls(1), [1, None], [1, None]),
    ],
)
def test_other_values_are_other_keys(first, second, keys):
    fit = fastols.ols("y ~ x", table(first, OLD), by="k")
    assert fit.with_rows(table(second, NEW)).coef()["k"].to_pylist() == keys
    n_new = len(keys) - len(fit)
    assert fit.predict(table(second))["status"].to_pylist().count("unknown_group") == 12 * n_new


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS, [19_723, 19_905]),
        ([19_723, 19_905], DAYS),
        (DAYS, ["1/1/2024", "7/1/2024"]),
        (["north", "south"], DAYS),
        (["north", "south"], [1, 2]),
        ([True, False], ["yes", "no"]),
        (["1.1", "1.10"], [1.1, 1.2]),
        (DAYS, [datetime.timedelta(1), datetime.timedelta(2)]),
        (MIDNIGHTS.to_period("M").array, MIDNIGHTS.to_period("Q").array),
        (MIDNIGHTS.to_period("M").array, [648, 654]),
    ],
)
def test_types_that_cannot_be_matched_are_refused(first, second):
    fit, new = fastols.ols("y ~ x", table(first, OLD), by="k"), table(second, NEW)
    other = fastols.ols("y ~ x", new, by="k")
    for use in (fit.predict, fit.with_rows, lambda _: fastols.combine([fit, other])):
        with pytest.raises(DataError, match="'k'"):
            use(new)


def test_a_csv_file_may_spell_keys_as_floats(tmp_path):
    (tmp_path / "new.csv").write_text("k,x,y\n1.0,1,2\n2.0,3,5\n")
    for keys in ([1, 2], ["1", "2"]):
        glance = fastols.ols("y ~ x", table(keys), by="k").with_rows(tmp_path / "new.csv").glance()
        assert glance.select(["k", "nobs"]).to_pydict() == {"k": keys, "nobs": [13, 13]}


def test_periods_match_their_names_and_stay_sorted():
    fit = fastols.ols("y ~ x", table(MIDNIGHTS.to_period("M").array).to_pandas(), by="k")
    grown = fit.with_rows(table(["2023-12", "2024-07"]))
    assert list(grown.coef().k) == list(pd.PeriodIndex(["2023-12", "2024-01", "2024-07"], freq="M"))
    assert list(grown.filter(k="2024-07").glance().nobs) == [24]
    for text in ("soon", "2024-07-15"):
        with pytest.raises(DataError, match=r"period\[M\]"):
            fit.with_rows(table([text]))


def test_a_time_with_no_zone_is_in_the_zone_that_it_meets():
    clock = pd.date_range("2024-03-01", periods=24, freq="5D")
    naive = pd.DataFrame({"t": clock, "y": Y})
    zoned = naive.assign(t=clock.tz_localize("America/New_York"))
    for fitted, new in [
        (zoned, naive),
        (naive, zoned),
        (zoned, zoned.assign(t=zoned.t.dt.tz_convert("UTC"))),
    ]:
        fit = fastols.ols("y ~ t + I(t >= '2024-03-06 02:00')", fitted)
        predicted = fit.predict(new, keep="t")
        assert_close(predicted.predicted, fit.augment().fitted)
        assert predicted.t.equals(new.t)
        grown = fastols.ols("y ~ t", fitted[OLD]).with_rows(new[NEW])
        assert_close(grown.tidy().estimate, fastols.ols("y ~ t", fitted).tidy().estimate)
    with pytest.raises(DataError, match="ambiguous"):
        fit.predict({"t": [datetime.datetime(2024, 11, 3, 1, 30)]})


def test_new_text_takes_the_order_of_the_models_labels():
    sizes = ["low", "medium", "high"]
    ordered = pa.DictionaryArray.from_arrays([0, 1, 2], sizes, ordered=True)
    fit = fastols.ols("y ~ I(k >= 'medium')", table(ordered))
    assert_close(fit.predict(table(sizes))["predicted"], fit.augment()["fitted"].to_pylist())
    fit = fastols.ols("y ~ x", table(ordered, OLD), subset="k >= 'medium'")
    assert fit.with_rows(table(sizes, NEW)).glance()["nobs"].to_pylist() == [16]
    with pytest.raises(fastols.FastolsError, match="no order"):
        fit.with_rows(table(["huge"]))


def test_a_column_does_not_stand_for_its_twin():
    data = {"x": X, "X": X**2, "y": Y, "Y": -Y}
    with pytest.raises(DataError, match="no column 'X'"):
        fastols.ols("y ~ x + X", data).predict({"x": X})
    assert "resid" not in fastols.ols("Y ~ y", data).predict({"y": Y}).column_names
    assert len(fastols.ols("y ~ x", data).predict({"X": X}, keep="X")) == 24


def test_keys_that_version_1_saved_as_text_or_as_ordinals(tmp_path):
    """Both models are of ``y ~ x`` on these rows: one from a CSV file, and one from pandas."""
    x = np.arange(12.0)
    days = [datetime.date(2024, 1 + row // 6, 1) for row in range(12)]
    rows = pd.DataFrame({"dose": [2.5, 5.0] * 6, "day": days, "x": x, "y": np.sin(x)})
    rows["month"] = pd.PeriodIndex(days, freq="M")
    more = rows.assign(y=np.cos(x))
    more.to_csv(tmp_path / "more.csv", index=False, float_format="%.17g")  # 5.0 is spelt 5.
    for name, by in [("text", ["dose", "day"]), ("period", ["month"])]:
        saved = fastols.load(ROOT / "tests" / "saved" / f"v1_{name}_keys.parquet")
        fresh, both = (
            fastols.ols("y ~ x", data, by=by) for data in (rows, pd.concat([rows, more]))
        )
        assert_close(saved.predict(rows).predicted, fresh.augment().fitted)
        for new in (more, tmp_path / "more.csv"):
            assert_close(saved.with_rows(new).coef()["x"], both.coef().x)
