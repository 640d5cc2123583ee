"""Absorbed effects as users meet them: their table, predictions, files, saving and refusals."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from fastols.results.effects import restored_effects, stored_effects
from fastols.results.packing import as_lists
from fastols.thresholds import THRESHOLDS
from tests.estimators.absorbed.panels import changed, panel, panels
from tests.support import assert_close, assert_tables_close, run_python


def test_effects_are_the_coefficients_of_the_dummies():
    table = panel(nulls=0.02)
    fit = fastols.ols("y ~ x | worker + firm + year", table, weights="w")
    theirs = fastols.ols("y ~ 0 + factor(worker) + firm + factor(year) + x", table, weights="w")
    known = theirs.coef().to_pylist()[0]
    effects = fit.effects()
    assert effects.column_names == ["effect", "level", "estimate", "nobs"]
    spelling = {"worker": "factor(worker)[{}]", "firm": "firm[T.{}]", "year": "factor(year)[T.{}]"}
    rows = effects.to_pylist()
    names = [spelling[row["effect"]].format(row["level"]) for row in rows]
    assert [name for name in names if name in known] == theirs.terms[:-1]
    assert_close(effects["estimate"], [known.get(name, 0.0) for name in names])
    used = table.drop(["z", "team"]).drop_null().to_pandas().astype(str)
    assert all(row["nobs"] == (used[row["effect"]] == row["level"]).sum() for row in rows)


@given(panels, st.sampled_from(["worker", "firm:year + worker", "worker + team + firm + year"]))
def test_effects_and_slopes_add_up_to_the_predictions(table, effects):
    fit = fastols.ols(f"y ~ x | {effects}", table, by="g")
    found = {tuple(row.values())[:3]: row["estimate"] for row in fit.effects().to_pylist()}
    slopes = {row["g"]: row["x"] or 0.0 for row in fit.coef().to_pylist()}
    rows = table.drop_null()
    expected = [
        slopes[row["g"]] * row["x"]
        + sum(
            found[row["g"], one, ":".join(str(row[name]) for name in one.split(":"))]
            for one in effects.split(" + ")
        )
        for row in rows.to_pylist()
    ]
    assert_close(fit.predict(rows)["predicted"], expected, atol=1e-8)


ISLANDS = {
    "a": [1, 1, 2, 2, 2, 3, 3, 3, 4],
    "b": ["q", "p", "p", "q", "q", "s", "r", "r", "t"],
    "x": [0.0, 1, 3, 1, 2, 5, 3, 4, 0],
    "y": [1.0, 3, 7, 2, 5, 9, 8, 9, None],
}


def test_each_connected_part_has_its_own_baseline_and_predicts_only_itself():
    fit = fastols.ols("y ~ x | a + b", pa.table(ISLANDS))
    effects = fit.effects().to_pydict()
    assert effects["level"] == list("123pqrs")
    assert [estimate == 0 for estimate in effects["estimate"][3:]] == [True, False, True, False]
    new = {
        "a": ["1", "1", "4", "9", None, "1", "01"],
        "b": ["p", "r", "t", "p", "p", "p", "p"],
        "x": [9, 1, 1, 1, 1, None, 1],
    }
    found = fit.predict(pa.table(new), "confidence").to_pydict()
    assert found["status"] == [
        *("ok", "not_estimable", "unknown_level", "unknown_level"),
        *("missing_value", "missing_value", "unknown_level"),
    ]
    first = effects["estimate"][0] + 9 * fit.coef()["x"][0].as_py()
    assert_close(found["predicted"], [first, *[np.nan] * 6])
    assert found["extrapolated"][0]
    assert found["se_fit"] == found["lower"] == [None] * 7


def test_a_level_of_another_group_is_unknown_and_robust_errors_give_no_interval():
    data = pa.table({**ISLANDS, "g": [0] * 5 + [1] * 4})
    fit = fastols.ols("y ~ x | a", data, by="g", vcov="HC1")
    found = fit.predict({"g": [0, 1, 2], "a": [1, 1, 1], "x": [1, 1, 1]})
    assert found["status"].to_pylist() == ["ok", "unknown_level", "unknown_group"]
    assert found["se_fit"].null_count == 3


@pytest.mark.parametrize(
    ("keys", "texts"),
    [
        (pd.Series([2.5, 10.0, -0.0]), ["0", "2.5", "10"]),
        (pd.Series([True, False, True]), ["False", "True"]),
        (pd.Series([2**62, -5, 10]), ["-5", "10", str(2**62)]),
        (pd.Series(pd.Categorical(list("abc"), list("cxab"), ordered=True)), list("cab")),
        (
            pd.Series([datetime.date(2020, 1, day) for day in (2, 1, 2)]),
            ["2020-01-01", "2020-01-02"],
        ),
        (pd.Series([b"\xff", b"\x00", b"\xff"]), ["00", "ff"]),
    ],
)
def test_an_effect_may_be_of_any_key_type(keys, texts):
    frame = panel(n=60).to_pandas()
    frame["key"] = keys[frame["worker"] % 3].reset_index(drop=True)
    frame["code"] = pd.factorize(frame["key"])[0]
    fit, plain = (fastols.ols(f"y ~ x | {name}", frame) for name in ("key", "code"))
    assert fit.effects()["level"].tolist() == texts
    pd.testing.assert_frame_equal(fit.predict(frame), plain.predict(frame))


@pytest.mark.parametrize("effects", ["worker", "firm^year", "worker + firm"])
def test_files_and_readers_give_what_a_table_does(effects, tmp_path, monkeypatch):
    monkeypatch.setattr(THRESHOLDS, "most_block_rows", 64)
    table, formula = panel(n=900, groups=3, nulls=0.02), f"y ~ x + z | {effects}"
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=100)
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    options = {"by": "g", "subset": "x < 2 & g != 0", "vcov": "cluster:team"}
    expected = fastols.ols(formula, table, **options)
    for name in ("rows.parquet", "rows.csv"):
        fit = fastols.ols(formula, tmp_path / name, **options)
        for method in ("tidy", "glance", "effects", "augment"):
            ours, theirs = (getattr(one, method)().drop(["g"]) for one in (fit, expected))
            assert_tables_close(ours, theirs, atol=1e-8)
    once = fastols.ols(formula, table.to_reader(200))
    assert_tables_close(once.effects(), fastols.ols(formula, table).effects(), atol=1e-8)


def peak_bytes(call):
    """Of NumPy's and Arrow's memory together."""
    pool, before = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    cores = pa.cpu_count()
    pa.set_cpu_count(1)  # Or the peak depends on which of Arrow's reads overlap.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(before)
        pa.set_cpu_count(cores)


POOLS = []  # A pool must outlive its buffers.


def test_one_effect_streams_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(THRESHOLDS, "most_block_rows", 2**12)
    pq.write_table(panel(n=400_000), path := tmp_path / "rows.parquet", row_group_size=2**12)

    def peak(formula):
        return peak_bytes(lambda: fastols.ols(formula, path, vcov="HC1", threads=1))

    peak("y ~ x + z + worker"), peak("y ~ x + z | worker")  # These compile.
    assert peak("y ~ x + z | worker") < peak("y ~ x + z + worker") + 2 * 400_000


def test_memory_follows_rows_and_levels_on_a_ring():
    def fit(n):
        rows = np.arange(n)
        data = {"y": np.sin(rows), "x": np.cos(rows**2), "a": rows // 4, "b": rows % (n // 8 - 1)}
        assert fastols.ols("y ~ x | a + b", data).glance()["status"].to_pylist() == ["ok"]

    fit(20_000)
    assert peak_bytes(lambda: fit(200_000)) < 12 * peak_bytes(lambda: fit(20_000))


def test_a_changed_key_is_noticed():
    data = {name: panel()[name].to_numpy().copy() for name in ("y", "x", "worker")}
    fit = fastols.ols("y ~ x | worker", data)
    data["worker"][:] = data["worker"][::-1].copy()
    with pytest.raises(fastols.DataError, match="has changed"):
        fit.augment()


@pytest.mark.parametrize("effects", ["worker", "worker + firm:year + team"])
def test_a_saved_or_pickled_fit_is_whole(effects, tmp_path):
    table = panel(groups=3, nulls=0.02, islands=2)
    whole = fastols.ols(f"each(y, z) ~ x | {effects}", table, by="g")
    whole.predict(table)
    for fit in (whole, whole.filter(g=[1, 2], response="z"), whole.filter(g=9)):
        fit.save(tmp_path / "model.parquet")
        for copy in (fastols.load(tmp_path / "model.parquet"), pickle.loads(pickle.dumps(fit))):
            assert copy.effects() == fit.effects()
            assert copy.glance() == fit.glance()
            assert copy.predict(table, "confidence") == fit.predict(table, "confidence")


def test_a_narrowed_fit_saves_no_other_groups_levels_and_a_damaged_one_is_refused():
    data = pa.table({**ISLANDS, "g": [0] * 5 + [1] * 4})
    (part,) = fastols.ols("y ~ x | a + b", data, by="g").filter(g=1)._catalogue.parts
    models, a, b = stored_effects(part.effects)
    assert (a["key_0"].to_pylist(), b["key_0"].to_pylist()) == ([3], ["s", "r"])
    for damaged in (
        [changed(models, sheet=as_lists(np.array([1]))), a, b],
        [models, changed(a, entries=as_lists(np.zeros((1, 3)))), b],
        [models, a],
    ):
        with pytest.raises(ValueError):
            restored_effects(damaged, part.model, 1)


def test_the_command_fits_saves_and_predicts(tmp_path):
    table, formula = panel(), "y ~ x | worker + firm"
    pq.write_table(table, rows := tmp_path / "rows.parquet")
    model, out = tmp_path / "model.parquet", tmp_path / "out.parquet"
    fit = fastols.ols(formula, table, vcov="cluster:worker,year")
    options = "--vcov", "cluster:worker,year", "--table", "effects", "--save", model, "-o", out
    run_python("-m", "fastols", "fit", rows, formula, *options, check=True)
    assert_tables_close(pq.read_table(out), fit.effects())
    assert_tables_close(fastols.load(model).predict(rows), fit.predict(table))


def test_a_fit_does_not_import_pandas():
    script = """
import sys, fastols
for effects in ("country", "country + year"):
    fastols.ols(f"lifeExp ~ pop | {effects}", "data/gapminder.parquet", vcov="cluster:continent").tidy()
assert "pandas" not in sys.modules
"""
    run_python("-c", script, check=True)


def test_what_cannot_be_served_says_why():
    table = panel()
    one, two = (fastols.ols(f"y ~ x | {effects}", table) for effects in ("firm", "firm + year"))
    assert two.augment().column_names == ["fitted", "resid"]
    assert "x" in two.summary()
    many = changed(panel(n=2_500), id=np.arange(2_500))
    for call, message in [
        (lambda: two.augment("leverage"), "one absorbed effect"),
        (lambda: fastols.ols("y ~ x | firm + year", table, vcov="HC3"), "HC1 or a Cluster"),
        (lambda: one.with_rows(table), "Cannot merge"),
        (lambda: fastols.combine([one, one]), "Cannot merge"),
        (one.diagnose, "absorbed effects"),
        (one.equation, "effects()"),
        (lambda: one.lines("x"), "effects()"),
        (lambda: fastols.rolling("y ~ x | firm", table, window=9), "Only fastols.ols"),
        (lambda: fastols.select_terms("y ~ x | firm", table), "Only fastols.ols"),
        (lambda: fastols.lasso("y ~ x | firm", table), "Only fastols.ols"),
        (lambda: fastols.ols("y ~ x | firm", table, bounds={"x": (0, 1)}), "under bounds"),
        (lambda: fastols.ols("y ~ firm | year", table).contrasts("firm"), "wald_test"),
        (fastols.ols("y ~ x", table).effects, "no absorbed effects"),
        (lambda: one.predict({"x": [1.0]}), "firm"),
        (lambda: fastols.ols("y ~ x | a", changed(table, a=[[1]] * 300)), "Cast it to text"),
        (lambda: fastols.ols("y ~ x + factor(id)", many), r"y ~ x \| "),
    ]:
        with pytest.raises((fastols.DataError, fastols.FormulaError), match=message):
            call()
