"""Files and objects are written whole or not at all, and never over the data."""

import datetime
import json
import os
import shutil
import traceback

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from typer.testing import CliRunner

import fastols
from fastols import DataError
from fastols.cli import app
from fastols.io.locations import locate, naming, shown
from fastols.io.writers import replacing, write_table
from tests.support import assert_tables_close

ROWS = pa.table({"x": [0.0, 1, 2, 3], "y": [1.0, 4, 3, 8]})
KEY, SECRET = "DUMMYKEY", "dummy%2Fsecret"


@pytest.mark.parametrize("lazy", [pl.scan_parquet, duckdb.read_parquet])
def test_save_spares_the_file_behind_a_lazy_source(tmp_path, lazy):
    path = str(tmp_path / "rows.parquet")
    pq.write_table(ROWS, path)
    with pytest.raises(DataError, match="not a saved model"):
        fastols.ols("y ~ x", lazy(path)).save(path)
    assert pq.read_table(path) == ROWS


def test_save_replaces_only_a_model_or_an_empty_file(tmp_path):
    path, fit = tmp_path / "model", fastols.ols("y ~ x", ROWS)
    path.write_text("x,y\n")
    with pytest.raises(DataError, match="not a saved model"):
        fit.save(path)
    path.write_text("")
    fastols.ols("y ~ 1", ROWS).save(path)
    fit.save(path.as_uri())
    assert fastols.load(path).coef() == fit.coef()


def test_a_model_with_over_100_mb_of_categories_loads_and_is_replaced(tmp_path):
    names = pa.array([f"{k:04}".ljust(80_000, "-") for k in range(1_000)])
    key = pa.DictionaryArray.from_arrays([0, 0, 1, 1], names, ordered=True)
    fit = fastols.ols("y ~ x", ROWS.append_column("g", key), by="g")
    fit.save(tmp_path / "model")
    assert fastols.load(tmp_path / "model").coef()["x"].to_pylist() == pytest.approx([3, 5])
    fastols.ols("y ~ x", ROWS).save(tmp_path / "model")
    assert len(fastols.load(tmp_path / "model")) == 1


@pytest.fixture
def shared_file(tmp_path):
    groups = [1] if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("the user has only one group")
    path = tmp_path / "out.csv"
    path.touch()
    os.chown(path, -1, min(groups))
    path.chmod(0o640)
    return path


def test_a_replaced_file_keeps_its_group_and_mode(shared_file):
    before = shared_file.stat()
    write_table(ROWS.to_reader(), str(shared_file))
    after = shared_file.stat()
    assert after.st_size and (after.st_gid, after.st_mode) == (before.st_gid, before.st_mode)


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(shared_file, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    write_table(ROWS.to_reader(), str(shared_file))
    assert shared_file.stat().st_mode & 0o777 == 0o600


def test_json_lines_are_strict_json(tmp_path):
    columns = {
        'a "b"': ([float("nan"), float("inf"), 2.0], [None, None, 2.0]),
        "text": (['é"\\\n\x01', None, ""],) * 2,
        "flag": ([True, None, False],) * 2,
        "day": ([datetime.date(2024, 1, 3), None, None], ["2024-01-03", None, None]),
        "list": ([[float("nan"), 1.5], None, []], [[None, 1.5], None, []]),
        "nothing": ([None] * 3,) * 2,
    }
    table = pa.table({name: values for name, (values, _) in columns.items()})
    write_table(table.to_reader(2), str(tmp_path / "out.jsonl"))
    with open(tmp_path / "out.jsonl", encoding="utf-8") as lines:
        rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert {name: [row[name] for row in rows] for name in columns} == {
        name: expected for name, (_, expected) in columns.items()
    }
    assert isinstance(rows[2]['a "b"'], float)


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://key:se/cr@et@bucket/a.csv?region=x", "s3://***@bucket/a.csv"),
        ("abfs://box@account/a.csv?sig=hidden", "abfs://***@account/a.csv"),
        ("s3://bucket/a@b.csv", "s3://bucket/a@b.csv"),
        ("data/a:b@c?.csv", "data/a:b@c?.csv"),
    ],
)
def test_how_a_location_is_shown(uri, expected):
    assert shown(uri) == expected


def test_secrets_that_a_library_quotes_are_hidden():
    uri = f"s3://{KEY}:{SECRET}@bucket/a?sig=signed"
    with pytest.raises(DataError) as caught, naming(uri):
        raise OSError(f"Cannot parse '{uri}': {KEY}, dummy/secret or signed")
    assert str(caught.value).endswith("Cannot parse 's3://***@bucket/a': ***, *** or ***")


@pytest.fixture(scope="module")
def s3():
    """Gives the URI of an object on a mock S3, which listens on the loopback address."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        server.start()
        endpoint = "{}:{}".format(*server.get_host_and_port())
        query = f"scheme=http&endpoint_override={endpoint}&region=us-east-1"
        locate(f"s3://{KEY}:{SECRET}@lake?{query}&allow_bucket_creation=true")[0].create_dir("lake")
        yield lambda name, bucket="lake": f"s3://{KEY}:{SECRET}@{bucket}/{name}?{query}"
        server.stop()


def objects_in(uri):
    system, folder = locate(uri)
    return sorted(info.base_name for info in system.get_file_info(fs.FileSelector(folder)))


def test_models_and_tables_go_to_uris(s3):
    write_table(ROWS.to_reader(), s3("job/rows.csv"))
    outputs = ["--save", s3("job/model"), "-o", s3("job/tidy.parquet")]
    for _ in range(2):
        assert (
            CliRunner().invoke(app, ["fit", s3("job/rows.csv"), "y ~ x", *outputs]).exit_code == 0
        )
    expected = fastols.ols("y ~ x", ROWS).tidy()
    system, path = locate(s3("job/tidy.parquet"))
    assert pq.read_table(path, filesystem=system) == expected
    assert fastols.load(s3("job/model")).tidy() == expected
    assert objects_in(s3("job")) == ["model", "rows.csv", "tidy.parquet"]


@pytest.mark.parametrize(("bytes_a_fetch", "most"), [(2**26, 3), (2**21, 8)])
def test_remote_parquet_takes_few_requests(s3, caplog, monkeypatch, bytes_a_fetch, most):
    table = pa.table(dict(zip("xzy", np.random.default_rng(0).random((3, 300_000)), strict=True)))
    system, path = locate(s3("large/rows.parquet"))
    pq.write_table(table, path, filesystem=system, row_group_size=50_000, use_dictionary=False)
    monkeypatch.setattr("fastols.io.files._BYTES_A_FETCH", bytes_a_fetch)
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        fit = fastols.ols("y ~ x + z", s3("large/rows.parquet"))
    assert 0 < sum("GET " in line for line in caplog.messages) <= most
    assert_tables_close(fit.tidy(), fastols.ols("y ~ x + z", table).tidy())


def test_data_at_a_uri_is_not_replaced(s3):
    write_table(ROWS.to_reader(), s3("data/g=1/rows.parquet"))
    with pytest.raises(DataError, match="also an input"):
        fastols.ols("y ~ x", s3("data"), by="g").save(s3("data/g=1/rows.parquet"))
    with pytest.raises(DataError, match="not a saved model"):
        fastols.ols("y ~ x", ROWS).save(s3("data/g=1/rows.parquet"))


def test_an_upload_that_fails_halfway_leaves_the_old_object(s3, monkeypatch):
    def copy_half(file, stream, _):
        stream.write(file.read(2))
        raise OSError("the connection broke")

    with replacing(s3("half/a")) as scratch:
        scratch.write_bytes(b"old")
    monkeypatch.setattr(shutil, "copyfileobj", copy_half)
    with pytest.raises(DataError, match="broke"), replacing(s3("half/a")) as scratch:
        scratch.write_bytes(b"new one")
    system, path = locate(s3("half/a"))
    assert system.open_input_file(path).read() == b"old"
    assert objects_in(s3("half")) == ["a"]


@pytest.mark.parametrize(
    "use",
    [
        lambda s3: fastols.ols("y ~ x", s3("absent.parquet")),
        lambda s3: fastols.ols("y ~ x", fastols.Csv(s3("absent", "no-bucket"))),
        lambda s3: fastols.load(s3("absent")),
        lambda s3: (write_table(ROWS.to_reader(), s3("a.parquet")), fastols.load(s3("a.parquet"))),
        lambda s3: fastols.ols("y ~ x", ROWS).save(s3("model", "no-bucket")),
        lambda s3: write_table(ROWS.to_reader(), s3("out.xlsx")),
    ],
)
def test_no_message_holds_a_secret(s3, use):
    with pytest.raises(DataError) as caught:
        use(s3)
    printed = "".join(traceback.format_exception(caught.value, limit=0))
    assert "s3://***@" in printed and KEY not in printed and "dummy" not in printed
