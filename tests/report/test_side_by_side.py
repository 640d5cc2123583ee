"""Tables for people: models side by side in each format, and what a terminal is shown."""

import re
from xml.etree import ElementTree

import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols
from fastols import DataError, ols
from fastols.report.layouts import LAYOUTS, Cell, Sheet
from fastols.report.printed import tabulate
from tests.awkward import DATA, LIMITED, MANY, MARKUP, ORDINARY, marked_up

pytestmark = pytest.mark.filterwarnings("ignore::fastols.FitWarning")
FRAME = DATA.to_pandas()


def rows_of(fits, **options):
    page = fastols.table(fits, format="html", **options).replace("<br>", " ")
    return [
        ["".join(one.itertext()) for one in row] for row in ElementTree.fromstring(page).iter("tr")
    ]


def test_estimates_errors_and_stars_are_those_of_statsmodels():
    small, large = (smf.ols(one, FRAME).fit() for one in ("y ~ x", "y ~ x + w + C(g)"))
    assert large.pvalues["x"] < 0.001 and large.pvalues["w"] > 0.05
    rows = rows_of([ols("y ~ x", DATA), ols("y ~ x + w | g", DATA)], terms=["w", "x"])
    assert rows[2:9] == [
        ["w", "", f"{large.params['w']:#.4g}"],
        ["", "", f"({large.bse['w']:#.4g})"],
        ["x", *(f"{one.params['x']:#.4g}***" for one in (small, large))],
        ["", *(f"({one.bse['x']:#.4g})" for one in (small, large))],
        ["g effects", "no", "yes"],
        ["Rows", "60", "60"],
        ["R²", *(f"{one.rsquared:#.4g}" for one in (small, large))],
    ]


def test_the_summary_of_a_few_models_is_their_table_in_the_order_of_glance():
    fit = ols(["y ~ x", "w ~ z"], DATA, by="g")
    assert fit.summary() == fastols.table(fit)
    assert rows_of(fit)[1:3] == [["Response", *"ywywyw"], ["g", *"aabbcc"]]
    assert "Across the models" in ols(["y ~ x", "w ~ z"], DATA, by=["g", "h"]).summary()


@pytest.mark.parametrize("name", [*ORDINARY, *LIMITED, *MANY])
def test_every_kind_of_fit_has_a_column_for_each_model_or_is_refused(name):
    fit = LIMITED[name][0]() if name in LIMITED else (ORDINARY | MANY)[name]()
    if 0 < len(fit) <= 12:
        assert {len(row) for row in rows_of(fit)} == {1 + len(fit)}
        assert not re.search(r"\b(nan|None)\b", fastols.table(fit))
    else:
        with pytest.raises(DataError, match="1 to 12"):
            fastols.table(fit)


def test_bad_arguments_are_named():
    fit = ols("y ~ x", DATA)
    for arguments, message in [
        (([DATA],), "Fit"),
        ((fit, "xx"), "'x'"),
        ((fit, None, "csv"), "latex"),
    ]:
        with pytest.raises(DataError, match=message):
            fastols.table(*arguments)


def test_names_stay_text():
    fit = ols(f"y ~ `{MARKUP}`", marked_up(), by="_g")
    assert rows_of(fit)[2] == ["_g", "<script>alert(1)</script>", MARKUP]
    assert r"| \_\<b\>\$a\^\$ \& \$ |" in fastols.table(fit, format="markdown")
    escaped = r"\_\textless{}b\textgreater{}\$a\textasciicircum{}\$ \& \$ & "
    assert escaped in fastols.table(fit, format="latex")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab\\|&*_`[]<>{}$%#~^!", min_size=1))
def test_no_name_adds_a_cell_or_leaves_a_symbol_live(name):
    row = [[Cell(name), Cell("1")]]
    sheet = Sheet(row, row, row, [])
    markdown = LAYOUTS["markdown"](sheet).splitlines()[0]
    assert re.fullmatch(r"\| [ab{}%#!]* \| 1 \|", re.sub(r"\\.", "", markdown))
    assert re.sub(r"\\(.)", r"\1", markdown) == f"| {name} | 1 |"
    latex = LAYOUTS["latex"](sheet).splitlines()[2].removesuffix(r" & 1 \\")
    assert re.fullmatch(r"(\\text[a-z]+\{\}|\\[#$%&_{}]|\{[\[*]\}|[ab!\]])+", latex)


@pytest.mark.parametrize(
    ("vcov", "line"),
    [
        ("HC1", "Tests on 58 degrees of freedom"),
        ("cluster:g", "Tests on 2 degrees of freedom, from 3 clusters"),
        ("cluster:g,id", "Tests on 2 degrees of freedom, from 3 and 60 clusters"),
    ],
)
def test_a_robust_summary_gives_the_degrees_of_freedom_of_its_tests(vcov, line):
    assert ols("y ~ x", DATA, vcov=vcov).summary().splitlines()[-1] == line


def test_a_wide_table_is_folded_and_loses_no_column():
    table = fastols.compare(["y ~ x", "y ~ x + z + g"], DATA)
    text = tabulate(table.to_reader())
    assert max(map(len, text.splitlines())) <= 120
    blocks = [block.splitlines() for block in text.split("\n\n")]
    assert [name for head, *_ in blocks for name in head.split()] == table.column_names
    assert all([row[0] for row in rows] == ["1", "2"] for _, *rows in blocks)
