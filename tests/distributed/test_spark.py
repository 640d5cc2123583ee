"""Real PySpark in local mode, against the in-memory fit of the same rows."""

import datetime
import decimal
import os
import shutil
import sys

import numpy as np
import pyarrow as pa
import pytest

import fastols
from tests.support import ROOT, assert_tables_close, run_python


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql", reason='Needs PySpark: pip install ".[spark]"')
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executorEnv.PYTHONPATH": str(ROOT),
        "spark.sql.adaptive.enabled": "false",  # It would merge these small partitions into one.
        "spark.sql.execution.arrow.maxRecordsPerBatch": 50,
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def distributed(spark, table, partitions=3):
    return spark.createDataFrame(table).repartition(partitions)


def with_ids(table):
    return table.append_column("id", pa.array(range(len(table))))


def assert_same_rows(frame, expected, order, **tolerances):
    """A Spark frame has no order, and plain text for labels."""
    actual = frame.toArrow()
    assert actual.column_names == expected.column_names
    expected = pa.Table.from_arrays(expected.columns, schema=actual.schema)
    places = [expected.column_names.index(name) for name in order]

    def ordered(table):
        keys = pa.table({str(place): table.column(place) for place in places})
        return table.take(
            pa.compute.sort_indices(keys, [(n, "ascending") for n in keys.column_names])
        )

    assert_tables_close(ordered(actual), ordered(expected), **tolerances)


def test_tables_equal_the_fit_in_memory(spark, penguins):
    table, formula = with_ids(penguins), "body_mass_g ~ flipper_length_mm * sex + factor(year)"
    options = {"by": "species", "weights": "bill_depth_mm", "subset": "bill_length_mm > 35"}
    fit = fastols.spark.ols(formula, distributed(spark, table), **options)
    expected = fastols.ols(formula, table, **options)
    assert_same_rows(fit.coef("std_error", "b_"), expected.coef("std_error", "b_"), ["species"])
    assert_same_rows(fit.tidy(0.9), expected.tidy(0.9), ["species", "term"])
    assert_same_rows(fit.glance(), expected.glance(), ["species"])
    assert_same_rows(fit.augment(keep="id"), expected.augment(keep="id"), ["id"], atol=1e-8)
    assert_tables_close(fit.collect().anova(), expected.anova())


def test_a_collected_fit_saves_predicts_and_grows(spark, gapminder, tmp_path):
    formula = "lifeExp ~ year + log(gdpPercap)"
    old, new = gapminder.slice(0, 1000), gapminder.slice(1000)
    fastols.spark.ols(formula, distributed(spark, old), by="country").collect().save(tmp_path / "m")
    grown = fastols.load(tmp_path / "m").with_rows(new)
    expected = fastols.ols(formula, gapminder, by="country")
    assert_tables_close(grown.predict(gapminder), expected.predict(gapminder), atol=1e-9)


def test_one_model_over_many_partitions(spark, penguins):
    table, formula = with_ids(penguins), "body_mass_g ~ species + I(bill_length_mm > 45)"
    fit = fastols.spark.ols(formula, distributed(spark, table))
    expected = fastols.ols(formula, table)
    assert_same_rows(fit.tidy(), expected.tidy(), ["term"])
    columns = ["resid", "dfbetas"]
    assert_same_rows(fit.augment(columns, "id"), expected.augment(columns, "id"), ["id"], atol=1e-8)


def test_lists_of_formulas_and_each(spark, penguins):
    formulas = ["each(body_mass_g, bill_depth_mm) ~ sex", "body_mass_g ~ each('bill_*')"]
    fit = fastols.spark.ols(formulas, distributed(spark, penguins), by="species")
    expected = fastols.ols(formulas, penguins, by="species")
    order = ["species", "formula", "response", "predictor", "term"]
    assert_same_rows(fit.tidy(), expected.tidy(), order)


def test_levels_are_those_of_the_usable_rows(spark):
    table = pa.table({"g": list("abcbcbc"), "y": [None, 1, 5, 2, 7, 4, 6.5]})
    fit = fastols.spark.ols("y ~ g", distributed(spark, table, partitions=9))
    (row,) = fit.coef().toArrow().to_pylist()
    assert row == {
        "Intercept": pytest.approx(7 / 3),
        "g[T.c]": pytest.approx(23 / 6),
        "status": "ok",
    }


def test_awkward_keys_names_and_types(spark):
    rng, n = np.random.default_rng(0), 240
    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "a.b": [None, float("nan"), 0.0, -0.0, 1.5] * (n // 5),
            "status": [start, None] * (n // 2),
            "unit `price`": [decimal.Decimal(int(k)) / 100 for k in rng.integers(1, 999, n)],
            "day": [start.date() + datetime.timedelta(int(k)) for k in rng.integers(0, 99, n)],
            "X": rng.normal(size=n),
            "x": rng.normal(size=n),
            "tags": [[k] for k in range(n)],
        }
    )
    table = with_ids(table)
    formula = fastols.make_formula("unit `price`", ["day", "X", "x"])
    frame = distributed(spark, table.rename_columns(list("abcdefgh"))).toDF(*table.column_names)
    fit = fastols.spark.ols(formula, frame, by=["a.b", "status"])
    expected = fastols.ols(formula, table, by=["a.b", "status"])
    assert len(expected) == 6
    assert_same_rows(fit.coef(), expected.coef(), ["a.b", "status_"])
    keep = ["id", "tags"]
    assert_same_rows(fit.augment(keep=keep), expected.augment(keep=keep), ["id"], atol=1e-9)


def test_an_ill_conditioned_group_keeps_the_accuracy_of_qr(spark):
    x = np.linspace(1, 2, 200)
    table = pa.table({"x": x, "y": np.polyval(np.ones(7), x)})
    fit = fastols.spark.ols("y ~ poly(x, 6, raw=TRUE)", distributed(spark, table))
    np.testing.assert_allclose(fit.tidy().toArrow()["estimate"], 1, rtol=1e-7)


@pytest.mark.parametrize("by", [None, "species"])
def test_an_empty_frame_gives_empty_tables(spark, penguins, by):
    fit = fastols.spark.ols("body_mass_g ~ sex", distributed(spark, penguins).limit(0), by=by)
    expected = fastols.ols("body_mass_g ~ sex", penguins.slice(0, 0), by=by)
    assert_tables_close(fit.glance().toArrow(), expected.glance())
    assert_tables_close(fit.augment().toArrow(), expected.augment())
    assert len(fit.collect()) == 0


def test_nothing_runs_until_a_table_is_used(spark):
    frame = spark.range(9).selectExpr("id AS x", "double(raise_error('rows were read')) AS y")
    fit = fastols.spark.ols("y ~ x", frame)
    tables = [fit.coef(), fit.tidy(), fit.glance(), fit.augment()]
    with pytest.raises(Exception, match="rows were read"):
        tables[0].collect()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"vcov": "HC3"}, "Robust errors"),
        ("y ~ scale(x)", {}, "learnt"),
        ("y ~ poly(x, 2)", {}, "raw=TRUE"),
        ("y ~ z", {}, "no column 'z'"),
        ("y ~ factor(x)", {}, "by="),
    ],
)
def test_refusals(spark, formula, options, message):
    frame = spark.range(9000).selectExpr("id AS x", "id % 7 AS y")
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.spark.ols(formula, frame, **options)


def test_pyspark_is_imported_late_and_its_absence_is_explained():
    script = "import sys, fastols; assert 'pyspark' not in sys.modules; "
    result = run_python("-c", script + "sys.modules['pyspark'] = None; fastols.spark")
    assert 'pip install ".[spark]"' in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "GMT+8"])
def test_a_time_with_no_zone_is_in_the_sessions(spark, zone):
    hours = pa.array((19_723 * 24 + np.arange(48)) * 3600 * 10**6, pa.timestamp("us", "UTC"))
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        frame = distributed(spark, pa.table({"t": hours, "y": np.arange(48.0)}))
        fit = fastols.spark.ols("y ~ 1", frame, subset="t >= '2024-01-02'").collect()
        assert (
            fit.glance()["nobs"].to_pylist() == [frame.filter("t >= '2024-01-02'").count()] != [24]
        )
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)
