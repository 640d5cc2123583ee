"""Every route to a fit, forced on tiny tables and checked against the naive twin."""

import pkgutil
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.thresholds import THRESHOLDS
from tests.problems import FORMULAS, assert_equals_twin, tables
from tests.support import assert_tables_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
SMALL_BLOCKS = {"fewest_block_rows": 12, "most_block_rows": 12}


def in_runs(table):
    """Sorted, and long enough for the probe of the keys to see runs."""
    return table.sort_by("g")


def scattered(table):
    return table.take(np.random.default_rng(0).permutation(len(table)))


def many_groups(table):
    keys = table["g"].to_numpy()
    return pa.concat_tables(table.set_column(0, "g", [keys + 10 * k]) for k in range(9))


# The thresholds, how the rows come, and a function that only that route calls.
ROUTES = {
    "in place": (SMALL_BLOCKS, in_runs, "fastols.states.reduce:_write_begun"),
    "merged as it goes": (
        {**SMALL_BLOCKS, "pending_bytes": 1, "long_run": -1},
        scattered,
        "fastols.states.merge:_merge_known",
    ),
    "sorted spans": (SMALL_BLOCKS, scattered, "fastols.rows.passes:sorted_spans"),
    "records of spans": (SMALL_BLOCKS, scattered, "fastols.rows.records:unpack"),
    "records of blocks": ({"few_runs": 0}, scattered, "fastols.rows.records:unpack"),
    "tables in ranges": ({"table_cells": 1}, in_runs, "fastols.results.catalogue:map_all"),
    "eight runs at a time": ({}, many_groups, "fastols.kernels.accumulate:reduce_short_runs"),
    "one model at a time": ({"widest_across": 0}, scattered, "fastols.kernels.solver:solve_models"),
    "QR of all rows": (
        {"max_amplification": -1, "aside_share": 0, **SMALL_BLOCKS},
        scattered,
        "fastols.kernels.accumulate:reduce_by_reflections",
    ),
    "QR of rows set aside": (
        {"max_amplification": -1, "aside_share": 1, **SMALL_BLOCKS},
        in_runs,
        "fastols.states.accuracy:GroupIndex",
    ),
    "refinement": ({"max_error_bound": -1}, scattered, "fastols.states.accuracy:sum_gradients"),
}


@contextmanager
def forcing(thresholds, spied):
    """Set some thresholds, and list the arguments of each call of a function."""
    calls, (module, name) = [], spied.split(":")
    real = pkgutil.resolve_name(spied)
    with pytest.MonkeyPatch.context() as patch:
        for threshold, value in thresholds.items():
            patch.setattr(THRESHOLDS, threshold, value)
        patch.setattr(f"{module}.{name}", lambda *args: calls.append(args) or real(*args))
        yield calls


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_equals_the_twin(route):
    thresholds, arrange, spied = ROUTES[route]
    taken = []

    @settings(max_examples=8 if arrange is many_groups else 20)
    @given(tables(), st.sampled_from(FORMULAS), st.sampled_from([None, "w"]))
    def check(table, formula, weights):
        table = arrange(table)
        with forcing(thresholds, spied) as calls:
            fit = fastols.ols(formula, table, by="g", weights=weights)
            assert_equals_twin(fit, table, formula, weights)
        # The solver is always called, and its first argument says whether it goes across models.
        taken.append(any(call[0] is not True for call in calls))

    check()
    assert sum(taken) >= 3


def sample(n=400):
    rng = np.random.default_rng(0)
    x, z, y, u = rng.normal(size=(4, n))
    columns = {"g": rng.integers(4, size=n), "x": x, "near": x + 1e-7 * z, "y": y, "u": u}
    return pa.table({**columns, "f": rng.choice(list("abc"), n), "c": rng.integers(9, size=n)})


@pytest.mark.parametrize(
    ("thresholds", "spied", "options"),
    [
        ({"variants_a_job": 1}, "fastols.states.reduce:in_jobs", {}),
        ({"large_table": 0, **SMALL_BLOCKS}, "fastols.states.reduce:_needs_no_copies", {}),
        (
            {"pending_bytes": 0, **SMALL_BLOCKS},
            "fastols.estimators.scores:_merged",
            {"vcov": "cluster:c"},
        ),
    ],
)
def test_other_routes_equal_the_usual_one(thresholds, spied, options):
    def tidy():
        return fastols.ols("each(y, u) ~ x", in_runs(sample()), by="g", **options).tidy()

    expected = tidy()
    with forcing(thresholds, spied) as calls:
        assert_tables_close(tidy(), expected)
    assert calls


@pytest.fixture
def passes(monkeypatch):
    """The titles of the passes that are made."""
    titles, real = [], Executor.map_in_turns
    monkeypatch.setattr(
        Executor,
        "map_in_turns",
        lambda self, title, *more: titles.append(title) or real(self, title, *more),
    )
    return titles


def test_a_plain_fit_makes_one_pass(passes):
    fastols.ols(["y ~ x", "y ~ x + u"], sample(), by="g").tidy()
    assert passes == ["Fitting"]


def test_formulas_share_their_passes(passes, tmp_path):
    pq.write_table(sample(), tmp_path / "rows.parquet")
    formulas = [f"each(y, u) ~ {right} + f" for right in ("poly(x, 2)", "poly(c, 2)", "scale(x)")]
    fastols.ols(formulas, tmp_path / "rows.parquet", by="g")
    assert Counter(passes) == {"Finding levels": 1, "Fitting": 3}


def test_a_call_groups_its_rows_once(passes, monkeypatch):
    grouped, real = [], Data.block
    monkeypatch.setattr(
        Data, "block", lambda self, *args: grouped.append(self.by) or real(self, *args)
    )
    fastols.ols("y ~ x + near + scale(u) + f", sample(), by="g", vcov="cluster:c")
    assert {"Solving by QR", "Refining", "Robust errors"} < set(passes)
    assert grouped.count(["g"]) == 1
