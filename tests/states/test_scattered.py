"""The routes for rows in no order, and for tables of many models, against the usual ones."""

import uuid
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import fastols
from fastols import DataError
from fastols.estimators.lookup import Lookup
from tests.states.test_routes import forcing
from tests.support import assert_tables_close

pytestmark = pytest.mark.filterwarnings("ignore::fastols.FitWarning")
BLOCKS = {"fewest_block_rows": 40, "most_block_rows": 40}
SPANS = {**BLOCKS, "packed_cells": 1500}
UNPACK, LOOK_UP = "fastols.rows.records:unpack", "fastols.estimators.lookup:look_up"
SIZE = 900


@contextmanager
def taking(thresholds, spied):
    """Force a route, and require that it ran."""
    with forcing(thresholds, spied) as calls:
        yield calls
    assert calls


def sample(n_groups=8):
    """A slice with nulls and zero weights. Group 1 is collinear, and group 2 fits exactly."""
    rng, n = np.random.default_rng(0), SIZE + 3
    g, (x, z, u, v, noise) = rng.integers(n_groups, size=n), rng.normal(size=(5, n))
    columns = {
        "x": x,
        "z": np.where(g == 1, 2 * x, z),
        "y": 1 + x + noise * (g != 2),
        "v": v,
        "u": u.astype(np.float32),
        "i": rng.integers(3, size=n, dtype=np.int32),
        "j": 10**5 * rng.integers(12, size=n),
        "c": rng.integers(30, size=n).astype(str),
        "w": rng.integers(5, size=n),
    }
    masked = {name: pa.array(own, mask=rng.random(n) < 0.02) for name, own in columns.items()}
    return pa.table({"g": g, "h": rng.integers(2, size=n), **masked}).slice(3)


@pytest.mark.parametrize("form", ["table", "chunks", "file"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("v ~ x + u + i + j", {"weights": "w"}),
        ("v ~ x + u + y + factor(i)", {"subset": "w > 0", "vcov": "HC3"}),
        ("v ~ x + u + y + j + I(x * g)", {}),
    ],
)
def test_records_of_spans_equal_the_usual_route(form, formula, options, tmp_path):
    data = table = sample()
    if form == "chunks":
        data = pa.concat_tables([table[:101], table[101:]])
    elif form == "file":
        pq.write_table(table, data := tmp_path / "rows.parquet", row_group_size=250)
    expected = fastols.ols(formula, table, by="g", **options).tidy()
    with taking(SPANS, UNPACK):
        assert_tables_close(fastols.ols(formula, data, by="g", **options).tidy(), expected)


def test_records_take_a_column_that_one_file_encodes(tmp_path):
    table, paths = sample(40), [tmp_path / "plain.arrow", tmp_path / "encoded.arrow"]
    place = table.column_names.index("j")
    feather.write_feather(table, paths[0])
    feather.write_feather(table.set_column(place, "j", table["j"].dictionary_encode()), paths[1])
    expected = fastols.ols("v ~ x + j", pa.concat_tables([table, table]), by="g").tidy()
    with taking({}, UNPACK):
        assert_tables_close(fastols.ols("v ~ x + j", paths, by="g").tidy(), expected)


@pytest.mark.parametrize("vcov", ["HC1", "cluster:c,j"])
@pytest.mark.parametrize(
    "subset", ["month >= '2024-02-01'", "month > 2023", f"id != '{str(uuid.UUID(int=10)).upper()}'"]
)
def test_sorted_spans_keep_periods_and_uuids(subset, vcov):
    months = pd.period_range("2023-10", periods=7, freq="M")[np.arange(SIZE) % 7]
    ids = pa.array([uuid.UUID(int=10 + k % 3).bytes for k in range(SIZE)], pa.uuid())
    table = sample().append_column("month", pa.array(months)).append_column("id", ids)
    options = {"by": "g", "subset": subset, "vcov": vcov}
    expected = fastols.ols("v ~ x", table, **options).tidy()
    with taking(BLOCKS, "fastols.rows.passes:sorted_spans"):
        assert_tables_close(fastols.ols("v ~ x", table, **options).tidy(), expected)


@pytest.mark.parametrize(
    ("table", "thresholds"),
    [
        (sample(), SPANS),
        (sample(), {**SPANS, "variants_a_job": 1}),
        (sample(90).sort_by("g"), {"fewest_block_rows": 300}),
    ],
)
def test_states_in_place_do_not_depend_on_the_threads(table, thresholds):
    def tidy(threads):
        return fastols.ols("each(v, u) ~ x + i", table, by="g", threads=threads).tidy()

    expected = tidy(1)
    with taking(thresholds, "fastols.states.reduce:_write_begun") as calls:
        first, *others = map(tidy, [1, 2, 7, 32])
    assert any(len(share.continued) for *_, share, _ in calls)
    assert others == [first] * 3
    assert_tables_close(first, expected)


def rekeyed(table, change):
    return table.set_column(0, "g", [change(table["g"].to_numpy())])


LOOKED_UP = {
    "weights": lambda t: fastols.ols("y ~ x + z + u", t, by="g", weights="w"),
    "offset": lambda t: fastols.ols("y ~ 0 + x * factor(i) + offset(u)", t, by="g"),
    "each": lambda t: fastols.ols("each(y, v) ~ x + z", t, by=["g", "h"]),
    "negative keys": lambda t: fastols.ols("y ~ x", rekeyed(t, lambda g: 3 * g - 9), by="g"),
    "sparse keys": lambda t: fastols.ols("y ~ x", t, by="j"),
    "text keys": lambda t: fastols.ols("y ~ x", t, by="c"),
    "lasso": lambda t: fastols.lasso("y ~ x + z + u", t, by="g", penalty=0.1),
    "pooled": lambda t: fastols.ols("v ~ x", t, by="g").shrink(),
    "selected": lambda t: fastols.select_terms("y ~ x + z + u", t, by="g"),
}


@pytest.mark.parametrize("name", LOOKED_UP)
def test_rows_that_look_up_their_models_equal_sorted_ones(name, monkeypatch):
    fit = LOOKED_UP[name](sample())
    with taking(BLOCKS, LOOK_UP):
        found = fit.augment(["fitted", "resid"])
    monkeypatch.setattr(Lookup, "serves", lambda _: False)
    assert_tables_close(found, fit.augment(["fitted", "resid"]), 1e-13, 1e-14)


@pytest.mark.parametrize(
    ("name", "values"),
    [("x", [0.5, 9]), ("y", [np.nan, 1]), ("w", [0, 1]), ("g", [1, 0]), ("g", [0, 99])],
)
def test_rows_that_look_up_their_models_notice_a_change(name, values):
    rng = np.random.default_rng(0)
    data = {"g": np.arange(200) % 8, **dict(zip("xyw", rng.random((3, 200)), strict=True))}
    fit = fastols.ols("y ~ x", data, by="g", weights="w")
    with taking({}, LOOK_UP):
        fit.augment("fitted")
    data[name][:2] = values
    with pytest.raises(DataError, match="has changed"):
        fit.augment("fitted")


@pytest.mark.parametrize(
    ("formula", "vcov", "options"),
    [
        ("v ~ x + u + j", "cluster:c,j", {"weights": "w"}),
        ("each(v, u) ~ x + y", "cluster:j,c", {"by": "h", "subset": "w > 0"}),
        ("v ~ scale(x)", "cluster:g,c", {"by": ["g", "h"]}),
        ("v ~ x + u | i", "cluster:j,c", {"by": "h"}),
        ("v ~ x + u | c + g", "cluster:c,j", {}),
    ],
)
def test_sorted_cells_equal_summed_ones(formula, vcov, options):
    def tidy():
        return fastols.ols(formula, sample(), vcov=vcov, **options).tidy()

    expected = tidy()
    with taking(BLOCKS, "fastols.rows.passes:Blocks.also_by"):
        assert_tables_close(tidy(), expected, 1e-7, 1e-9)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
@pytest.mark.parametrize(
    "fit_of",
    [
        lambda d: fastols.ols(["y ~ x + factor(h)", "y ~ z + factor(h)"], d, by="g").best(),
        lambda d: fastols.ols(["each(y, v) ~ x", "y ~ factor(h)"], d, by="g").filter(g=["c", "g"]),
        lambda d: fastols.select_terms("y ~ x + z + factor(h)", d, by="g"),
    ],
)
def test_tables_by_ranges_equal_whole_ones(convert, fit_of):
    def tables():
        return fit.tidy(adjust="holm"), fit.glance(), fit.cov(), fit.equation()

    frame = sample().drop_null().to_pandas()
    frame["g"] = pd.Categorical.from_codes(frame["g"], list("hgfedcbaz"), ordered=True)
    fit = fit_of(convert(frame))
    expected = tables()
    with taking({"table_cells": 1}, "fastols.results.catalogue:Catalogue.table") as calls:
        assert all(a.equals(b) for a, b in zip(tables(), expected, strict=True))
    assert len(calls) > len(expected)
