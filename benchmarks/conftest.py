"""Records what the timings depend on, and lends a folder for large files."""

from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from benchmarks.rivals import r
from benchmarks.timing import CORES

PACKAGES = {
    "duckdb",
    "fastols",
    "fereg",
    "numba",
    "numpy",
    "pandas",
    "polars",
    "polars-ds",
    "polars-ols",
    "polars-statistics",
    "pyarrow",
    "pyspark",
    "scikit-learn",
    "scipy",
    "statsmodels",
}


def pytest_benchmark_update_machine_info(config, machine_info):
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(PACKAGES & installed.keys())}
    versions |= {f"R {name}": found[1] for name in r.PACKAGES if (found := r.find(name))}
    machine_info.update(cores=CORES, versions=versions)


@pytest.fixture
def scratch():
    """Unlike `tmp_path`, deleted straight after the test."""
    with TemporaryDirectory() as folder:
        yield Path(folder)
