import os
import sys

import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings

from tests.support import DATA

os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=600)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def penguins():
    return pq.read_table(DATA / "penguins.parquet")


@pytest.fixture(scope="session")
def gapminder():
    return pq.read_table(DATA / "gapminder.parquet")
