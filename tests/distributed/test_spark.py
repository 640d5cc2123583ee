"""Real PySpark in local mode, against the in-memory fit of the same rows.

Each job takes seconds, so what needs no engine is in ``test_tasks.py``.
"""

import datetime
import decimal
import os
import shutil
import sys
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import fastols
from tests.distributed import cases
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


ROWS = cases.panel()


def distributed(spark, table):
    """Two partitions, so that groups span both."""
    return spark.createDataFrame(table).repartition(2)


@pytest.fixture(scope="module")
def frame(spark):
    """``ROWS`` in two partitions that share every group. The first lacks the level ``c``."""
    rows = spark.createDataFrame(ROWS).coalesce(1)
    first = "id < 80 AND f != 'c'"
    return rows.filter(first).union(rows.filter(f"NOT ({first})")).cache()


def assert_same_rows(frame, expected, **tolerances):
    cases.assert_same_rows(frame.toArrow(), expected, **tolerances)


def both(name, formula, frame, **options):
    """The fits of one call: on Spark, and in memory."""
    engines = (fastols.spark, frame), (fastols, ROWS)
    return [getattr(module, name)(formula, rows, **options) for module, rows in engines]


def test_states_give_the_tables_of_the_fit_in_memory(frame):
    options = {"by": "g", "weights": "w", "subset": "z > -2"}
    fit, expected = both("ols", "y ~ x + f + a + almost", frame, **options)
    assert_same_rows(fit.tidy(0.9), expected.tidy(0.9))
    assert expected.coef()["a"].null_count == 3  # Alone, these groups would take it as a baseline.
    assert_same_rows(fit.augment(keep="id"), expected.augment(keep="id"))
    options = {"columns": "dfbetas", "keep": "id"}
    assert_same_rows(fit.augment(**options), expected.augment(**options))
    assert_same_rows(fit.score(frame), expected.score(ROWS))


def test_rows_give_the_tables_of_the_fit_in_memory(spark, frame):
    fit, expected = both("ols", "y ~ scale(x) + f + a + b", frame, by="g", vcov="cluster:firm")
    assert_tables_close(fit.collect().tidy(), expected.tidy())
    assert not expected.coef()["a"].null_count
    new = ROWS.drop_columns("g").append_column("G", pa.array(["0", "1.0", "2", "3", "9"] * 32))
    options = {"interval": "confidence", "keep": "id"}
    assert_same_rows(
        fit.predict(distributed(spark, new), **options), expected.predict(new, **options)
    )


@pytest.fixture
def adaptive(spark):
    """Spark's default, under which nothing that is made from a cached frame is reused."""
    spark.conf.set("spark.sql.adaptive.enabled", "true")
    yield
    spark.conf.set("spark.sql.adaptive.enabled", "false")


@pytest.mark.usefixtures("adaptive")
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_a_table_reads_its_input_once(spark, frame, vcov, cached):
    n_rows = spark.sparkContext.accumulator(0)

    def counted(batches):
        for batch in batches:
            n_rows.add(len(batch))
            yield batch

    source = frame if cached else spark.createDataFrame(ROWS)
    assert source.is_cached == cached
    source = source.mapInArrow(counted, source.schema)
    fit, expected = both("ols", "y ~ x + a + almost", source, by="g", vcov=vcov)
    assert_same_rows(fit.coef(), expected.coef())
    assert n_rows.value == len(ROWS)


def test_only_what_baselines_may_change_is_shuffled_twice(frame):
    def n_shuffles(table):
        return table._jdf.queryExecution().executedPlan().toString().count("Exchange hash")

    narrow, wide = (fastols.spark.ols(one, frame, by="g") for one in ("y ~ a", "y ~ a + b"))
    tables = narrow.tidy(), wide.glance(), wide.augment(), wide.predict(frame), wide.tidy()
    assert list(map(n_shuffles, tables)) == [1, 1, 1, 1, 2]


def test_every_partition_has_an_address(spark):
    from fastols.distributed.frames import addresses

    hashes = ", ".join(f"pmod(hash({address}), 200)" for address in addresses(200))
    assert spark.sql(f"SELECT array({hashes})").first()[0] == list(range(200))


def test_effects_are_absorbed_in_each_group(frame):
    fit, expected = both("ols", "y ~ x + f | firm + year", frame, by="g")
    assert_same_rows(fit.effects(), expected.effects())


def test_windows_follow_order_by(frame):
    fit, expected = both("rolling", "y ~ x", frame, by="g", order_by="t", window=9)
    assert_same_rows(fit.tidy(), expected.tidy().drop_columns("row"))
    assert fit.augment(keep="id").columns == expected.augment(keep="id").column_names


def test_a_collected_fit_saves_and_takes_rows_with_a_new_level(frame, tmp_path):
    fit = fastols.spark.ols("y ~ x + f", frame.filter("f != 'c'")).collect()
    fit.save(tmp_path / "model")
    more, expected = ROWS.filter(pc.field("f") == "c"), fastols.ols("y ~ x + f", ROWS)
    for old in (fit, fastols.load(tmp_path / "model")):
        assert_tables_close(old.with_rows(more).tidy(), expected.tidy())


def test_tables_chooses_what_a_collected_fit_gives(frame):
    fit = fastols.spark.ols("y ~ x", frame, tables="pandas")
    assert fit.coef().columns == fit.collect().coef().columns.tolist()


def test_levels_are_those_of_the_usable_rows(spark):
    table = pa.table({"g": list("abcbcbc"), "y": [None, 1, 5, 2, 7, 4, 6.5]})
    fit = fastols.spark.ols("y ~ g", distributed(spark, table))
    assert fit.coef().columns == ["Intercept", "g[T.c]", "status"]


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
    table = table.append_column("id", pa.array(range(n)))
    formula = fastols.make_formula("unit `price`", ["day", "X", "x"])
    frame = distributed(spark, table.rename_columns(list("abcdefgh"))).toDF(*table.column_names)
    fit = fastols.spark.ols(formula, frame, by=["a.b", "status"])
    expected = fastols.ols(formula, table, by=["a.b", "status"])
    assert len(expected) == 6
    assert_same_rows(fit.coef(), expected.coef())
    keep = ["id", "tags"]
    assert_same_rows(fit.augment(keep=keep), expected.augment(keep=keep))


@pytest.mark.parametrize("options", [{}, {"by": "g", "vcov": "HC1"}])
def test_an_empty_frame_gives_no_models(frame, options):
    fit = fastols.spark.ols("y ~ x + z", frame.limit(0), **options)
    assert fit.coef().count() == len(fit.collect()) == 0


def test_every_table_has_its_columns_and_nothing_runs_until_one_is_used(frame):
    unread = frame.drop("y").selectExpr("*", "double(raise_error('rows were read')) AS y")
    formula = "y ~ x + I(x^2) + factor(f, levels=['a', 'b', 'c'])"
    fit, expected = both("ols", formula, unread, by="g")
    questions = dict.fromkeys(("coef", "glance", "cov", "anova", "vif", "equation", "diagnose"), ())
    for name, arguments in (
        questions | {"wald_test": ["x"], "vertex": ["x"], "contrasts": ["f"]}
    ).items():
        ask = methodcaller(name, *arguments)
        assert ask(fit).columns == ask(expected).column_names
    for name, options in {"lasso": {"by": "g"}, "ridge": {"penalty": [1, 2]}}.items():
        fit, expected = both(name, formula, unread, **options)
        assert fit.path().columns == expected.path().column_names
    fit, expected = both("select_terms", formula, unread, top=2)
    assert fit.glance().columns == expected.glance().column_names
    with pytest.raises(Exception, match="rows were read"):
        fit.collect()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda on, rows: on.ols("y ~ x", rows, vcov="HC3"), "needs by="),
        (lambda on, rows: on.ols("y ~ scale(x)", rows), "needs by="),
        (lambda on, rows: on.ols("y ~ x", rows, by="g", vcov="newey-west:2"), "order_by="),
        (lambda on, rows: on.rolling("y ~ x", rows, by="g", window=9), "order_by="),
        (lambda on, rows: on.ols("y ~ q", rows), "no column 'q'"),
        (lambda on, rows: on.ols("y ~ x", ROWS), "Expected a Spark frame"),
        (lambda on, rows: on.ols("y ~ x", rows).tidy(0.9, None, "holm"), "collect"),
        (lambda on, rows: on.ols("y ~ x", rows, by="g", vcov="moderated").coef(), "collect"),
        (lambda on, rows: on.select_terms("y ~ x", rows, top=2).predict(rows), "each place"),
        (lambda on, rows: on.ols("y ~ x", rows, by="g").predict(rows.drop("g")), "no column 'g'"),
        (
            lambda on, rows: on.ols("y ~ x", rows, by="g").predict(
                rows.withColumn("g", rows.g > 1)
            ),
            "Cast it",
        ),
    ],
)
def test_refusals(frame, ask, message):
    with pytest.raises(fastols.FastolsError, match=message):
        ask(fastols.spark, frame)


def test_a_factor_of_too_many_levels_is_refused(spark):
    with pytest.raises(fastols.DataError, match="by="):
        fastols.spark.ols("y ~ factor(x)", spark.range(9000).selectExpr("id AS x", "id % 7 AS y"))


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
