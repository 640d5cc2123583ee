"""Sources that are read in batches, against the fit of the same table in memory."""

import datetime
import re

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import fastols
from fastols import DataError
from fastols.estimators import passes
from tests.support import assert_tables_close

FORMULA = "y ~ x + kind"
N = 70_000  # Over two blocks.


@pytest.fixture(scope="module")
def table():
    """The last group and the baseline of ``kind`` first appear near the end."""
    rng = np.random.default_rng(0)
    late = np.arange(N) > N - 500
    kind = np.where(late, rng.choice(list("abc"), N), rng.choice(list("bc"), N))
    x = rng.normal(size=N)
    return pa.table(
        {
            "g": rng.integers(0, 4 + late),
            "kind": kind,
            "x": pa.array(x, mask=rng.random(N) < 0.01),
            "y": 2 * x + (kind == "c") + rng.normal(size=N),
        }
    )


def parquet_file(table, folder):
    pq.write_table(table, folder / "all.parquet", row_group_size=9000)
    return folder / "all.parquet"


def parquet_parts(table, folder):
    paths = [folder / f"part-{k}.parquet" for k in range(4)]
    for path, start in zip(paths, [0, 30_000, 60_000, N], strict=True):  # The last is empty.
        pq.write_table(table.slice(start, 30_000), path)
    return paths


def parquet_glob(table, folder):
    parquet_parts(table, folder)
    return str(folder / "part-*.parquet")


def parquet_folder(table, folder):
    parquet_parts(table, folder)
    for litter in ("_SUCCESS", ".part-0.parquet.crc"):
        (folder / litter).write_text("")
    return folder


def arrow_writer(new):
    def write(table, folder):
        with new(folder / "all.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=9000)
        return folder / "all.arrow"

    return write


SOURCES = {
    "file": parquet_file,
    "list": parquet_parts,
    "glob": parquet_glob,
    "folder": parquet_folder,
    "file uri": lambda table, folder: parquet_file(table, folder).as_uri(),
    "folder uri": lambda table, folder: parquet_folder(table, folder).as_uri(),
    "arrow file": arrow_writer(pa.ipc.new_file),
    "arrow stream": arrow_writer(pa.ipc.new_stream),
    "dataset": lambda table, folder: ds.dataset(parquet_parts(table, folder)),
    "lazy polars": lambda table, folder: pl.scan_parquet(parquet_file(table, folder)),
    "duckdb": lambda table, folder: duckdb.read_parquet(str(parquet_file(table, folder))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_source_equals_the_table(table, tmp_path, source):
    data = SOURCES[source](table, tmp_path)
    fit, expected = (fastols.ols(FORMULA, rows, by="g") for rows in (data, table))
    assert isinstance(fit.tidy(), pl.DataFrame if source == "lazy polars" else pa.Table)
    assert_tables_close(pa.table(fit.tidy()), expected.tidy())
    assert_tables_close(pa.table(fit.glance()), expected.glance())
    assert_tables_close(fit.augment_batches("resid").read_all(), expected.augment("resid"))


@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet"])
def test_hive_folders_give_keys_and_factors(table, tmp_path, pattern):
    pq.write_to_dataset(table, tmp_path, ["g", "kind"])
    fit = fastols.ols(FORMULA, str(tmp_path / pattern), by="g")
    assert_tables_close(fit.tidy(), fastols.ols(FORMULA, table, by="g").tidy())


def test_hive_keys_keep_their_text(tmp_path):
    keys = ["007", "7", "a/b c", None]
    pq.write_to_dataset(pa.table({"g": keys, "y": [1.0, 2, 3, 4]}), tmp_path, ["g"])
    coef = fastols.ols("y ~ 1", tmp_path, by="g").coef()
    assert (coef["g"].to_pylist(), coef["Intercept"].to_pylist()) == (keys, [1, 2, 3, 4])


def test_a_folder_uri_with_a_final_slash_keeps_its_partitions(table, tmp_path):
    pq.write_to_dataset(table, tmp_path, ["g"])
    assert len(fastols.ols("y ~ x", tmp_path.as_uri() + "/", by="g")) == 5


def test_batches_of_rows_and_predictions(table, tmp_path):
    path = parquet_file(table, tmp_path)
    fit, expected = fastols.ols(FORMULA, path, by="g"), fastols.ols(FORMULA, table, by="g")
    for reader, whole in [
        (fit.augment_batches(keep="kind"), expected.augment(keep="kind")),
        (fit.predict_batches(path, "prediction"), expected.predict(table, "prediction")),
    ]:
        assert isinstance(reader, pa.RecordBatchReader)
        batches = list(reader)
        assert max(map(len, batches)) < N
        assert_tables_close(pa.Table.from_batches(batches), whole)


def test_a_reader_serves_one_pass(table):
    formula = "y ~ x + factor(kind, levels=['a', 'b', 'c'])"
    fit = fastols.ols(formula, table.to_reader(5000), by="g")
    expected = fastols.ols(formula, table, by="g")
    assert_tables_close(fit.tidy(), expected.tidy())
    assert_tables_close(fit.predict(table[:99].to_reader(10)), expected.predict(table[:99]))
    with pytest.raises(DataError, match="only once"):
        fit.augment()


@pytest.mark.parametrize(
    ("formula", "vcov"), [(FORMULA, "classical"), ("y ~ scale(x)", "classical"), ("y ~ x", "HC1")]
)
def test_a_reader_refuses_a_second_pass(table, formula, vcov):
    with pytest.raises(DataError, match="only once"):
        fastols.ols(formula, table.to_reader(), vcov=vcov)


def test_a_reader_keeps_the_accuracy_of_qr():
    x = np.linspace(1, 2, N)
    reader = pa.table({"x": x, "y": np.polyval(np.ones(7), x)}).to_reader(1000)
    estimates = fastols.ols("y ~ poly(x, 6, raw=TRUE)", reader).tidy()["estimate"]
    np.testing.assert_allclose(estimates, 1, rtol=1e-7)  # The normal equations give 3 digits.


def spoil_column(path, place):
    chunk = pq.read_metadata(path).row_group(0).column(place)
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset : chunk.data_page_offset + 64] = b"\xff" * 64
    path.write_bytes(content)


def test_only_needed_columns_are_read(table, tmp_path):
    path = parquet_file(table, tmp_path)
    spoil_column(path, table.column_names.index("kind"))
    assert_tables_close(fastols.ols("y ~ x", path).tidy(), fastols.ols("y ~ x", table).tidy())
    with pytest.raises(DataError, match=r"all\.parquet"):
        fastols.ols(FORMULA, path)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, _: path.write_bytes(path.read_bytes()[:-20]),
        lambda path, _: path.write_bytes(b""),
        lambda path, _: spoil_column(path, 3),
        lambda path, table: pq.write_table(table.drop_columns("x"), path),
        lambda path, table: pq.write_table(table.set_column(2, "x", table["kind"]), path),
    ],
    ids=["cut", "empty", "corrupt", "column missing", "type differs"],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_file_is_named(table, tmp_path, spoil, place):
    paths = parquet_parts(table, tmp_path)
    spoil(paths[place], table)
    with pytest.raises(fastols.FastolsError, match=re.escape(paths[place].name)):
        fastols.ols(FORMULA, paths)


@pytest.mark.parametrize("name", ["absent.parquet", "absent-*.parquet", ""])
def test_no_files(tmp_path, name):
    with pytest.raises(DataError, match=re.escape(f"no data file at {tmp_path / name}")):
        fastols.ols(FORMULA, tmp_path / name)


def test_a_file_with_only_nulls_in_a_column_agrees_with_the_others(table, tmp_path):
    paths = parquet_parts(table, tmp_path)
    pq.write_table(table[:30_000].set_column(2, "x", pa.nulls(30_000)), paths[0])
    expected = fastols.ols(FORMULA, table[30_000:])
    assert_tables_close(fastols.ols(FORMULA, paths).tidy(), expected.tidy())


def test_a_changed_file_is_noticed(table, tmp_path):
    fit = fastols.ols(FORMULA, parquet_file(table, tmp_path), by="g")
    parquet_file(table[:-1], tmp_path)
    with pytest.raises(DataError, match="changed"):
        fit.augment_batches().read_all()


def test_folder_names_are_dates_and_floats(tmp_path):
    days = [datetime.date(2024, 1, day) for day in (1, 2, 10)]
    rows = pa.table({"day": days, "dose": [2.5, 10.0, 10.0], "y": [1.0, 3, 19]})
    pq.write_to_dataset(rows, tmp_path, ["day", "dose"])
    assert fastols.ols("y ~ day", tmp_path).coef()["day"].to_pylist() == [pytest.approx(2)]
    assert fastols.ols("y ~ 1", tmp_path, by="dose").coef()["dose"].to_pylist() == [2.5, 10]


def test_partitioned_csv(table, tmp_path):
    ds.write_dataset(
        table, tmp_path, format="csv", partitioning=["g", "kind"], partitioning_flavor="hive"
    )
    fit = fastols.ols(FORMULA, tmp_path, by="g")
    assert_tables_close(fit.tidy(), fastols.ols(FORMULA, table, by="g").tidy())
    assert fastols.describe(tmp_path)["column"].to_pylist() == ["x", "y", "g"]


@pytest.mark.parametrize("litter", ["._g=1", "_g=1.crc", "g=1_$folder$", "._g=1/part.parquet"])
def test_litter_that_looks_like_a_partition_is_skipped(table, tmp_path, litter):
    pq.write_to_dataset(table[:99], tmp_path, ["g"])
    (tmp_path / litter).parent.mkdir(exist_ok=True)
    (tmp_path / litter).write_bytes(b"Mac OS X")
    assert fastols.ols("y ~ x", tmp_path, by="g").glance().num_rows == 4


def test_a_file_named_twice_is_read_once(table, tmp_path):
    path = parquet_file(table, tmp_path)
    (tmp_path / "link.parquet").symlink_to(path)
    fit = fastols.ols("y ~ 1", [path, tmp_path, path.as_uri()])
    assert fit.glance()["nobs"].to_pylist() == [N]


@pytest.mark.parametrize(
    ("log", "data", "call"),
    [
        ("_delta_log/0.json", "", "DeltaTable"),
        ("metadata/v1.metadata.json", "data", "scan_iceberg"),
        (".hoodie/hoodie.properties", "", "hudi"),
    ],
)
@pytest.mark.parametrize("given", ["", "t", "t/{}/g=1", "t/**/*.parquet", "*/{}/*/*.parquet"])
def test_a_table_with_a_log_is_refused(table, tmp_path, log, data, call, given):
    pq.write_to_dataset(table[:99], tmp_path / "t" / data, ["g"])
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    with pytest.raises(DataError, match=f"removed.*{call}"):
        fastols.ols("y ~ x", str(tmp_path / given.format(data)))


@pytest.mark.parametrize(("name", "call"), [("a.XLSX", "read_excel"), ("a.dta", "read_stata")])
def test_other_formats_are_refused_by_name(tmp_path, name, call):
    (tmp_path / name).write_bytes(b"PK")
    with pytest.raises(DataError, match=call):
        fastols.ols("y ~ x", tmp_path / name)


def two_files(folder, first, second):
    for name, x in (("a", first), ("b", second)):
        pq.write_table(pa.table({"x": x, "y": [1.0] * len(x)}), folder / f"{name}.parquet")
    return folder


NOON = datetime.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        (pa.array([1, 2]), pa.array([2.0, 2.5]), [1, 2, 2.5]),
        (pa.array([2.0, 2.5]), pa.array([1, 2], pa.int8()), [1, 2, 2.5]),
        (pa.array([1], pa.int8()), pa.array([2**40]), [1, 2**40]),
        (pa.array([0.1], pa.float32()), pa.array([0.1]), [0.1]),
        (pa.array([NOON], pa.timestamp("ms")), pa.array([NOON], pa.timestamp("us")), [NOON]),
    ],
)
def test_files_share_a_type_that_holds_all_their_values(tmp_path, first, second, keys):
    fit = fastols.ols("y ~ 1", two_files(tmp_path, first, second), by="x")
    assert fit.coef()["x"].to_pylist() == keys


def test_an_integer_that_a_float_cannot_hold(tmp_path):
    with pytest.raises(DataError, match=r"a\.parquet"):
        fastols.ols("y ~ 1", two_files(tmp_path, [2**53 + 1], [0.5]), by="x")


def test_the_last_day_in_int96(tmp_path):
    days = [NOON, datetime.datetime(9999, 12, 31)]
    rows = pa.table({"t": days, "y": [1.0, 2.0]})
    pq.write_table(rows, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert fastols.ols("y ~ 1", tmp_path, by="t").coef()["t"].to_pylist() == days


@pytest.mark.parametrize("added", [False, True])
@pytest.mark.parametrize("gap", [False, True], ids=["one search", "two searches"])
def test_a_level_that_appears_between_passes_is_refused(tmp_path, monkeypatch, added, gap):
    """A level with no usable row makes the fit look for levels twice."""
    path = tmp_path / "rows.parquet"
    y = [1.0, 3, 2, 6, 4, None if gap else 9.0]
    before, after = (pa.table({"y": y, "kind": list(kinds)}) for kinds in ("aabbbc", "aabbdc"))
    pq.write_table(before, path)
    old = fastols.ols("y ~ kind", pa.table({"y": [0.0, 1, 5, 7], "kind": list("aabb")}))
    reduce_rows, calls = passes.reduce_rows, []

    def rewriting(*arguments):
        calls.append(arguments)
        pq.write_table(after if len(calls) > gap else before, path)
        return reduce_rows(*arguments)

    monkeypatch.setattr(passes, "reduce_rows", rewriting)
    with pytest.raises(DataError, match="changed"):
        old.with_rows(path) if added else fastols.ols("y ~ kind", path)


@pytest.mark.filterwarnings("ignore::fastols.FitWarning")
def test_an_invalid_row_in_a_file_is_not_taken_for_a_new_level(tmp_path):
    rows = {"y": [0.0, 3, 2, 6, None], "kind": list("aabbc"), "x": [-1, 1, 1, 2, 3]}
    pq.write_table(pa.table(rows), tmp_path / "rows.parquet")
    for formula in ("log(y) ~ kind", "y ~ factor(log(x))", "log(y) ~ I(x > 1)"):
        glance = fastols.ols(formula, tmp_path / "rows.parquet").glance()
        assert glance["status"].to_pylist() == ["invalid_values"]
