"""The commands that take a penalty or bounds give what the library does."""

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import fastols
from fastols.cli.commands import app
from tests.support import DATA, assert_tables_close

FORMULA = "body_mass_g ~ bill_length_mm + bill_depth_mm + sex"


def run(command, *arguments):
    words = [command, DATA / "penguins.parquet", FORMULA, *arguments]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("words", "table", "options"),
    [
        (
            "lasso --by species --folds 5 --l1-ratio 0.5",
            "path",
            {"by": "species", "folds": 5, "l1_ratio": 0.5},
        ),
        ("lasso --penalty cv_1se --folds year", "glance", {"penalty": "cv_1se", "folds": "year"}),
        (
            "ridge --penalty 1,20 --unpenalized sex",
            "coef",
            {"penalty": [1, 20], "unpenalized": "sex"},
        ),
        ("ridge --penalty 9 --no-standardize", "coef", {"penalty": 9, "standardize": False}),
        ("lasso --penalty 1 --bound *=0:", "coef", {"penalty": 1, "bounds": {"*": (0, None)}}),
        ("fit --bound bill*=:-1.5", "tidy", {"bounds": {"bill*": (None, -1.5)}}),
    ],
)
def test_a_command_equals_its_function(penguins, tmp_path, words, table, options):
    command, *flags = words.split()
    assert not run(command, *flags, "--table", table, "-o", tmp_path / "out.parquet").exit_code
    fit = getattr(fastols, command.replace("fit", "ols"))(FORMULA, penguins, **options)
    assert_tables_close(pq.read_table(tmp_path / "out.parquet"), getattr(fit, table)())


@pytest.mark.parametrize("flags", ["--bound sex", "--bound sex=a:b", "--penalty 1,x"])
def test_a_bad_value_is_explained(flags):
    with pytest.raises(fastols.DataError, match=r"TERM=LOW:HIGH|penalty must"):
        run("lasso", *flags.split())
