"""Sources that compute their rows run once, or have every run checked."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from fastols.io import lazy
from fastols.io.fingerprints import Fingerprint
from tests.support import assert_tables_close

X, Y = np.random.default_rng(2).normal(size=(2, 60))
ROWS = pa.table({"g": ["a", "b"] * 30, "x": X, "y": Y, "id": np.arange(60)})
LATER = ROWS.set_column(0, "g", pa.array(["a", "b", "c"] * 20))


class Runs:
    """An exporter that gives each of some tables in turn, and then the last for ever."""

    def __init__(self, *tables):
        self.tables, self.count = tables, 0

    def __arrow_c_stream__(self, requested_schema=None):
        table = self.tables[min(self.count, len(self.tables) - 1)]
        self.count += 1
        return pa.Table.from_batches(table.to_batches(7), table.schema).__arrow_c_stream__(
            requested_schema
        )


@pytest.fixture
def nothing_is_kept(monkeypatch):
    monkeypatch.setattr(lazy, "KEPT_BYTES", 300)


def test_a_small_source_runs_once():
    source = Runs(ROWS, LATER)
    fit, expected = (fastols.ols("y ~ g + scale(x)", rows, vcov="HC1") for rows in (source, ROWS))
    for method in ("tidy", "augment", "diagnose"):
        assert_tables_close(getattr(fit, method)(), getattr(expected, method)())
    assert source.count == 1


def test_a_further_column_needs_the_same_rows_again():
    kept = fastols.ols("y ~ g", Runs(ROWS)).augment(keep="id")
    assert_tables_close(kept, fastols.ols("y ~ g", ROWS).augment(keep="id"))
    fit = fastols.ols("y ~ g", Runs(ROWS, LATER))
    with pytest.raises(fastols.DataError, match="Collect it first"):
        fit.augment(keep="id")
    assert_tables_close(fit.augment(), kept.drop_columns("id"))


def test_a_large_source_must_give_the_same_rows(nothing_is_kept):
    shuffled = Runs(ROWS, ROWS.take(np.arange(60)[::-1]))
    fit, expected = (fastols.ols("y ~ g + x", rows, vcov="HC1") for rows in (shuffled, ROWS))
    assert_tables_close(fit.tidy(), expected.tidy())
    assert shuffled.count > 1
    for later in (LATER, ROWS[:59], ROWS[:0]):
        with pytest.raises(fastols.DataError, match="Collect it first"):
            fastols.ols("y ~ g + x", Runs(ROWS, later))


def test_queries_that_never_repeat_themselves():
    rows = pl.DataFrame({"g": np.arange(60) % 20, "x": X, "y": Y}).lazy()
    noisy = rows.group_by("g").agg(pl.all().mean()).with_columns(pl.col("y").shuffle())
    for query in (noisy, duckdb.connect().sql("select random() x, random() y from range(20)")):
        fit = fastols.ols("y ~ x", query)
        assert "Residuals:" in fit.summary()
        assert abs(np.sum(fit.augment()["resid"].to_numpy())) < 1e-12


def test_a_refusal_leaves_the_connection_free(nothing_is_kept):
    connection = duckdb.connect()
    query = connection.sql("select 'k' || i as g, i as y from range(2000000) t(i)")
    with pytest.raises(fastols.DataError, match="too many levels") as refusal:
        fastols.ols("y ~ g", query)
    assert refusal.traceback and connection.sql("select 1").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("library", "version", "query"),
    [(pl, "1.30.0", pl.from_arrow(ROWS).lazy), (duckdb, "1.5.6", lambda: duckdb.from_arrow(ROWS))],
)
def test_old_libraries_are_refused(monkeypatch, library, version, query):
    monkeypatch.setattr(library, "__version__", version)
    with pytest.raises(fastols.DataError, match=f"or later, and this is {version}"):
        fastols.ols("y ~ x", query())


SCHEMA = pa.schema({"t": pa.string(), "n": pa.decimal128(5, 0), "b": pa.bool_(), "f": pa.float32()})
ROW = st.tuples(
    st.sampled_from([None, "", "\0", "ab", "ba"]),
    st.sampled_from([None, 0, -1]),
    st.sampled_from([None, True, False]),
    st.sampled_from([None, 0.0, 1.0, -1.0]),
)


@given(st.lists(ROW, max_size=6), st.data())
def test_fingerprints_agree_just_when_the_rows_do(rows, data):
    def fingerprint(rows, size):
        table = pa.Table.from_pylist(
            [dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA
        )
        table = table.set_column(0, "t", table["t"].dictionary_encode()) if size > 2 else table
        return Fingerprint.of(table[start : start + size] for start in range(0, len(rows), size))

    own = fingerprint(rows, 2)
    assert own.agrees_with(fingerprint(data.draw(st.permutations(rows)), 3))
    texts = data.draw(st.permutations([row[0] for row in rows]))
    for other in (
        [(text, *row[1:]) for text, row in zip(texts, rows, strict=True)],
        [*rows[1:], data.draw(ROW)],
    ):
        assert own.agrees_with(fingerprint(other, 2)) == (
            sorted(map(str, rows)) == sorted(map(str, other))
        )
