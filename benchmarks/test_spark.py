"""fastols on Spark in local mode, beside statsmodels through `applyInPandas`."""

import importlib
import os
import shutil
import sys

import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm

from benchmarks.cases import CASES, load
from benchmarks.timing import CORES, Job, check, measure, time_fastols
from benchmarks.workloads import Workload

TARGET = 10


@pytest.fixture
def spark(monkeypatch, tmp_path):
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.sql.shuffle.partitions": CORES,
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = sql.SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def apply_in_pandas(w: Workload, frame) -> Job:
    xs = w.xs
    numbers = ["estimate", "std_error", "t_value", "p_value", "conf_low", "conf_high"]
    schema = "g long, term string, " + ", ".join(f"{name} double" for name in numbers)

    def tidy(key: tuple, rows: pd.DataFrame) -> pd.DataFrame:
        fit = sm.OLS(rows["y"].to_numpy(), sm.add_constant(rows[xs].to_numpy())).fit()
        values = [fit.params, fit.bse, fit.tvalues, fit.pvalues, *fit.conf_int().T]
        columns = dict(zip(numbers, values, strict=True))
        return pd.DataFrame({"g": key[0], "term": ["Intercept", *xs], **columns})

    def run(rows=frame):
        return rows.groupBy("g").applyInPandas(tidy, schema).toArrow()

    run(frame.filter("g < 200"))  # Starts the workers, which then import statsmodels.
    return Job("applyInPandas with statsmodels", run, pl.from_arrow)


def pass_to_python(frame) -> Job:
    """Spark's own cost of handing every row to Python, which does nothing with them."""

    def discard(batches):
        for batch in batches:
            yield batch.slice(0, 0)

    job = Job("floor", lambda: frame.mapInArrow(discard, frame.schema).toArrow())
    job.run()
    return job


def test_spark(benchmark, spark, scratch):
    workload, path = load("typical"), scratch / "typical.parquet"
    pq.write_table(workload.table, path, row_group_size=250_000)
    frame = spark.read.parquet(str(path)).cache()
    frame.count()
    rival = measure(apply_in_pandas(workload, frame))
    benchmark.extra_info.update(
        case="spark",
        position=len(CASES),
        shape=f"{workload.shape}, cached, local mode",
        targets=[TARGET],
        rivals=[rival.record(TARGET)],
        floor=measure(pass_to_python(frame)).seconds,
    )
    ols = importlib.import_module("fastols.spark").ols
    table = time_fastols(benchmark, lambda: ols(workload.formula, frame, by="g").tidy().toArrow())
    check(table, rival)
    benchmark.extra_info["passed"] = True
