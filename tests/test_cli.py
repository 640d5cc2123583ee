"""The commands, against the functions that they call."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastols
from fastols import cli
from tests.support import DATA, ROOT, assert_tables_close, run_python

PENGUINS = DATA / "penguins.parquet"
FORMULA = "body_mass_g ~ flipper_length_mm + bill_length_mm"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder, and give what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["fastols", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


def assert_writes(run, expected, *arguments):
    run(*arguments, "-o", "out.parquet")
    assert_tables_close(pq.read_table("out.parquet"), expected)


def test_fit_can_shrink(run):
    keys = ["species", "year"]
    pooled = fastols.ols(FORMULA, PENGUINS, by=keys).shrink("bill_length_mm", within="year")
    fit = "fit", PENGUINS, FORMULA, "--by", "species", "--by", "year", "--within", "year"
    assert "--shrink" in run(*fit, code=2)
    assert_writes(run, pooled.tidy(), *fit, "--shrink", "bill_length_mm", "--save", "model")
    assert_writes(run, pooled.pools(), *fit, "--shrink", "bill_length_mm", "--table", "pools")
    assert_writes(run, pooled.predict(PENGUINS), "predict", "model", PENGUINS)


def test_fit_prints_the_summary(run):
    assert run("fit", PENGUINS, FORMULA) == fastols.ols(FORMULA, PENGUINS).summary() + "\n"


def test_a_table_with_no_output_file_is_printed(run):
    header, *rows = run(
        "fit", PENGUINS, FORMULA, "--by", "species", "--table", "glance"
    ).splitlines()
    assert header.split()[:3] == ["species", "status", "nobs"]
    assert ["3", "Gentoo", "ok", "123"] in [row.split()[:4] for row in rows]


@pytest.mark.parametrize("table", ["tidy", "coef", "glance", "augment", "anova", "vif", "diagnose"])
def test_fit_writes_each_table(run, table):
    options = {"weights": "bill_depth_mm", "subset": "year > 2007", "min_obs": 25}
    fit = fastols.ols(FORMULA, PENGUINS, by=["species", "sex"], **options)
    spelt = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    arguments = ["--by", "species", "--by", "sex", *spelt, "--table", table]
    assert_writes(run, getattr(fit, table)(), "fit", PENGUINS, FORMULA, *arguments)


@pytest.mark.parametrize(
    ("spelling", "vcov"),
    [
        ("hc3", "HC3"),
        ("cluster:island", fastols.Cluster("island")),
        ("newey-west:2", fastols.NeweyWest(2)),
    ],
)
def test_robust_errors(run, spelling, vcov):
    expected = fastols.ols(FORMULA, PENGUINS, vcov=vcov).tidy()
    assert_writes(run, expected, "fit", PENGUINS, FORMULA, "--vcov", spelling)


def test_text_formats_hold_every_digit(run):
    expected = fastols.ols(FORMULA, PENGUINS, by="sex", min_obs=20).tidy()
    arguments = ["fit", PENGUINS, FORMULA, "--by", "sex", "--min-obs", 20, "-o"]
    run(*arguments, "out.csv")
    run(*arguments, "out.jsonl")
    with open("out.jsonl") as lines, open("out.csv") as text:
        assert list(map(json.loads, lines)) == expected.to_pylist()
        assert run(*arguments, "-") == text.read()
    nulls = pa.csv.ConvertOptions(strings_can_be_null=True)
    assert pa.csv.read_csv("out.csv", convert_options=nulls).to_pylist() == expected.to_pylist()


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_binary(), pa.dictionary(pa.int8(), pa.string())]
)
def test_csv_text_never_opens_as_a_formula(run, kind):
    keys = sorted(["=1+1", "+1", "-1", "@x", "\t=1", " =1"])
    pq.write_table(pa.table({"=g": pa.array(keys).cast(kind), "y": [-1.5] * 6}), "in.parquet")
    header, *rows = csv.reader(
        io.StringIO(run("fit", "in.parquet", "y ~ 1", "--by", "=g", "-o", "-"))
    )
    assert [header[0], *(row[0] for row in rows)] == ["'" + key for key in ["=g", *keys]]
    assert {row[2] for row in rows} == {"-1.5"}


def test_a_column_that_csv_cannot_hold(run):
    pq.write_table(pa.table({"y": [1.0], "tags": [[1]]}), "in.parquet")
    options = ["--table", "augment", "--keep", "tags", "-o", "out.csv"]
    assert "Cannot write out.csv" in run("fit", "in.parquet", "y ~ 1", *options, code=2)


def test_save_and_predict(run):
    run("fit", PENGUINS, FORMULA, "--by", "species", "--save", "model")
    expected = fastols.ols(FORMULA, PENGUINS, by="species").predict(
        PENGUINS, "prediction", 0.8, "sex"
    )
    options = ["--interval", "prediction", "--level", 0.8, "--keep", "sex"]
    assert_writes(run, expected, "predict", "model", PENGUINS, *options)


def test_compare(run):
    formulas = ["body_mass_g ~ 1", FORMULA]
    expected = fastols.compare(formulas, PENGUINS, by="species")
    assert_writes(run, expected, "compare", PENGUINS, *formulas, "--by", "species")


def test_select(run):
    expected = fastols.select_terms(
        "body_mass_g ~ .", PENGUINS, criterion="aic", force="year", top=2
    )
    options = ["--criterion", "aic", "--force", "year", "--top", 2]
    assert_writes(run, expected.glance(), "select", PENGUINS, "body_mass_g ~ .", *options)


@pytest.mark.parametrize(("spelling", "window"), [("20", 20), ("2i", "2i"), ("expanding", None)])
def test_rolling(run, spelling, window):
    expected = fastols.rolling(FORMULA, PENGUINS, window=window, order_by="year", min_obs=9).coef()
    options = ["--window", spelling, "--order-by", "year", "--min-obs", 9]
    assert_writes(run, expected, "rolling", PENGUINS, FORMULA, *options)


@pytest.mark.parametrize("command", ["fit", "predict", "compare", "select", "rolling", "compile"])
def test_help(run, command):
    assert command in run("--help")
    assert f"Usage: fastols {command}" in run(command, "--help")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", FORMULA], "no data file"),
        (["fit", "in.parquet", "body_mass ~ sex"], "Did you mean 'body_mass_g'"),
        (["fit", "in.parquet", FORMULA, "--table", "nope"], "--table must be"),
        (["fit", "in.parquet", FORMULA, "--vcov", "HC9"], "vcov must be"),
        (["fit", "in.parquet", FORMULA, "--keep", "sex"], "--table augment"),
        (["fit", "in.parquet", FORMULA, "-o", "out.xlsx"], "format"),
        (["fit", "in.parquet", FORMULA, "-o", "no/out.csv"], "no such folder"),
        (["fit", "in.parquet", FORMULA, "-o", "./in.parquet"], "also an input"),
        (["fit", ".", FORMULA, "--save", "in.parquet"], "also an input"),
        (["fit", "in.parquet", FORMULA, "--save", "a.parquet", "-o", "a.parquet"], "two outputs"),
        (["fit", "in.parquet", FORMULA, "--save", "-"], "Name a file"),
        (
            ["fit", "in.parquet", FORMULA, "--save", "m", "--vcov", "HC1", "--table", "anova"],
            "type=2",
        ),
        (["predict", "in.parquet", PENGUINS], "not a fastols model"),
        (["predict", "in.parquet", PENGUINS, "-o", "in.parquet"], "also an input"),
        (["rolling", "in.parquet", FORMULA, "--window", "soon"], "soon"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, tmp_path, arguments, message):
    shutil.copy(PENGUINS, "in.parquet")
    assert message in run(*arguments, code=2)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [PENGUINS.read_bytes()]


def test_warnings_and_errors_are_one_line_on_standard_error():
    warned = run_python(
        "-m", "fastols", "fit", PENGUINS, FORMULA, "--by", "species", "--min-obs", 99, "-o", "-"
    )
    assert warned.stderr.startswith("Warning: 1 of 3 models are not ok")
    assert warned.stdout.startswith('"species","term"')
    failed = run_python("-m", "fastols", "fit", PENGUINS, FORMULA, "--by", "specis")
    assert failed.returncode == 2
    assert failed.stderr == "Error: There is no column 'specis'. Did you mean 'species'?\n"


def test_a_closed_pipe_is_quiet_and_the_model_is_still_saved(tmp_path):
    arguments = [
        "fit",
        DATA / "gapminder.parquet",
        "lifeExp ~ year",
        "--table",
        "augment",
        "-o",
        "-",
    ]
    command = [sys.executable, "-m", "fastols", *arguments, "--save", tmp_path / "model"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert len(fastols.load(tmp_path / "model")) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "--save", "model.parquet", "--min-obs", 999],
        ["fit", "--by", "species", "--min-obs", 99, "--min-ok", 0.7],
        ["fit", "--subset", "year < 0", "--by", "species"],
        ["select", "--min-obs", 999],
        ["compare", "--min-obs", 999],
        ["rolling", "--window", "expanding", "--min-obs", 999],
    ],
    ids=str,
)
def test_too_few_estimates_exit_1_and_write_nothing(run, tmp_path, arguments):
    command, *options = arguments
    assert "have estimates" in run(command, PENGUINS, FORMULA, *options, "-o", "out.csv", code=1)
    assert not list(tmp_path.iterdir())


def test_enough_estimates(run):
    options = "--by", "species", "--min-obs", 99, "--min-ok", 0.6
    assert "too_few_rows" in run("fit", PENGUINS, FORMULA, *options)
