"""Records what the timings depend on, and lends a folder for large files."""

from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from benchmarks.rivals.arrays import CORES
from benchmarks.rivals.leaps import leaps_version

PACKAGES = {
    "duckdb",
    "fastols",
    "numba",
    "numpy",
    "pandas",
    "polars",
    "polars-ds",
    "polars-ols",
    "polars-statistics",
    "pyarrow",
    "pyspark",
    "statsmodels",
}


def pytest_benchmark_update_machine_info(config, machine_info):
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(PACKAGES & installed.keys())}
    if leaps_version():
        versions["leaps"] = leaps_version()
    machine_info.update(cores=CORES, versions=versions)


@pytest.fixture
def scratch():
    """Unlike `tmp_path`, deleted straight after the test."""
    with TemporaryDirectory() as folder:
        yield Path(folder)
