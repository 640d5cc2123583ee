"""``fastols update`` puts each batch in the model once, whatever else happens."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import fastols
from fastols.cli.commands import app
from fastols.results import updating
from tests.io.test_writers import objects_in, s3  # noqa: F401
from tests.support import assert_tables_close, run_python


def rows(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 20))
    return pa.table({"x": x, "y": y})


def adding(seed):
    return lambda old: fastols.Fit(old).with_rows(rows(seed), f"night {seed}")._catalogue


def nobs(model):
    return fastols.load(model).glance()["nobs"][0].as_py()


@pytest.fixture(params=["file", "s3"])
def model(request, tmp_path):
    where = request.param
    path = request.getfixturevalue(where)(f"{tmp_path.name}/m") if where == "s3" else tmp_path / "m"
    fastols.ols("y ~ x", rows(0)).save(path)
    return str(path)


def test_the_command(model, tmp_path):
    pq.write_table(rows(1), data := tmp_path / "rows.parquet")
    command = ["update", model, str(data), "--decay", "0.5"]
    for _ in range(2):
        assert CliRunner().invoke(app, [*command, "--batch", "monday"]).exit_code == 0
    assert "already in" in str(CliRunner().invoke(app, command).exception)
    expected = fastols.ols("y ~ x", rows(0)).with_rows(rows(1), decay=0.5)
    assert_tables_close(fastols.load(model).glance(), expected.glance())


def test_too_few_estimates_leave_the_model_alone(tmp_path):
    model, data = tmp_path / "model", tmp_path / "rows.parquet"
    fastols.ols("y ~ x", rows(0).append_column("g", [[0] * 20]), by="g").save(model)
    pq.write_table(rows(1).append_column("g", [range(20)]), data)
    before = model.read_bytes()
    result = CliRunner().invoke(app, ["update", str(model), str(data), "--min-ok", "0.5"])
    assert result.exit_code == 1 and model.read_bytes() == before


@pytest.mark.parametrize("moment", ["before the check", "before the move"])
def test_an_update_that_is_overtaken_starts_again(model, monkeypatch, moment):
    check = updating._Guard.__call__

    def overtaken(*arguments):
        monkeypatch.setattr(updating._Guard, "__call__", check)
        steps = [lambda: updating.update(model, adding(2)), lambda: check(*arguments)]
        for step in steps if moment == "before the check" else reversed(steps):
            step()

    monkeypatch.setattr(updating._Guard, "__call__", overtaken)
    updating.update(model, adding(1))
    assert nobs(model) == 60


def test_many_updates_at_once(tmp_path):
    fastols.ols("y ~ x", rows(0)).save(model := tmp_path / "model")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: updating.update(model, adding(seed)), range(1, 13)))
    assert nobs(model) == 13 * 20 and objects_in(tmp_path) == ["model"]


# Kills a child at each line in turn of the code that updates and writes, then runs the command again.
KILLED_AT_EVERY_LINE = """
import itertools, os, signal, sys
import fastols
from fastols.cli.commands import app

model, data = sys.argv[1:]
command = ["update", model, data, "--batch", "monday", "--decay", "0.5"]
before, run = open(model, "rb").read(), lambda: app(command, standalone_mode=False)
run()
expected, outcomes = fastols.load(model).glance(), set()
for line in itertools.count():
    open(model, "wb").write(before)
    if not os.fork():
        lines = itertools.count()

        def trace(frame, event, _):
            if event == "line" and next(lines) == line:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace if frame.f_code.co_name in ("save", "replacing", "_stage", "update") else None

        sys.settrace(trace)
        run()
        os._exit(0)
    if not (status := os.wait()[1]):
        break
    assert os.WTERMSIG(status) == signal.SIGKILL
    outcomes.add(fastols.load(model).glance()["nobs"][0].as_py())
    run()
    assert fastols.load(model).glance() == expected
assert outcomes == {20, 40}, outcomes
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
def test_killed_at_any_moment_and_run_again(tmp_path):
    fastols.ols("y ~ x", rows(0)).save(model := tmp_path / "model")
    pq.write_table(rows(1), data := tmp_path / "rows.parquet")
    result = run_python("-c", KILLED_AT_EVERY_LINE, model, data)
    assert result.returncode == 0, result.stderr
