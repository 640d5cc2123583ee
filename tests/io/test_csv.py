"""CSV as people save it gives the fit of the table that it shows, or says what is wrong."""

import datetime
import gzip

import pyarrow as pa
import pytest

import fastols
from tests.support import assert_tables_close

FORMULA = "y ~ x + day + kind"
TABLE = pa.table(
    {
        "g": ["007", "7", "NA"] * 8,
        "day": [datetime.date(2024, 1, 1) + datetime.timedelta(k * k) for k in range(24)],
        "kind": ["São", "west end"] * 12,
        "x": [*(float(k * 7 % 11) for k in range(23)), 1.5],
        "y": [k * 5 % 13 + 0.25 for k in range(24)],
    }
)
HEADER = "g,day,kind,x,y\n"
ROWS = "".join("{g},{day},{kind},{x:g},{y}\n".format(**row) for row in TABLE.to_pylist())
CLEAN = HEADER + ROWS


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def assert_reads_as_the_table(data):
    fit, expected = (fastols.ols(FORMULA, rows, by="g") for rows in (data, TABLE))
    for method in ("tidy", "glance"):
        found = getattr(fit, method)()
        assert_tables_close(
            found.rename_columns(["g", *found.column_names[1:]]), getattr(expected, method)()
        )


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 5),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a note of two lines": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"a\nb, c"\n'),
    "stray quotes, unused": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"a, b" c\n'),
    "quotes within quotes": "note,"
    + HEADER
    + "".join(f'"a\n""b"" c",{row}\n' for row in ROWS.splitlines()),
    "a title in quotes": '"a\nb"\n\n\n"Sales" by store\n' + CLEAN,
    "a tab after quotes": CLEAN.replace("São,", '"São"\t,'),
    "stray quotes after a line break": "a,b,"
    + HEADER
    + "".join(f'"p\nq,r","s" t,{row}\n' for row in ROWS.splitlines()),
    "title": "Sales, by store\nExported today\n\n" + CLEAN,
    "title and semicolons": "Sales, by store\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "upper case": HEADER.upper() + ROWS,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "final separators": CLEAN.replace("\n", ",\n"),
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(saved, spelling):
    assert_reads_as_the_table(saved(SPELLINGS[spelling]))


def test_several_files_compressed_or_with_odd_names(saved):
    first, *others = ROWS.splitlines(keepends=True)
    second = gzip.compress((HEADER + "".join(others)).replace(",", "\t").encode())
    assert_reads_as_the_table([saved(HEADER + first, "a[1].csv"), saved(second, "b.tsv.gz")])


def test_a_decimal_far_below_the_top(saved):
    fit = fastols.ols("y ~ 1", saved("y\n" + "0\n" * 199_999 + "0.5\n"))
    assert fit.coef()["Intercept"].to_pylist() == [pytest.approx(0.5 / 200_000)]


@pytest.mark.parametrize("last", ["7", "1.5"])
@pytest.mark.parametrize("kept_bytes", [0, 2**28])
def test_a_file_of_several_batches(saved, monkeypatch, last, kept_bytes):
    monkeypatch.setattr("fastols.io.csv.source._KEPT_IN_MEMORY", kept_bytes)
    fit = fastols.ols(
        "y ~ 1", saved("x,y\n" + "0,NA\n" * 140_000 + "0,1\n" * 140_000 + f"0,{last}\n")
    )
    assert fit.coef()["Intercept"][0].as_py() == pytest.approx(
        (140_000 + float(last)) / 140_001, 1e-12
    )


def test_spellings_of_null(saved):
    fit = fastols.ols("y ~ 1", saved("k,y\na,1\nb,\nc,NA\nd,N/A\ne,NULL\nf,NaN\ng,3\n"))
    assert fit.glance().select(["nobs", "n_dropped"]).to_pylist() == [{"nobs": 2, "n_dropped": 5}]


@pytest.mark.parametrize(
    ("spelt", "keys"),
    [
        (["10", "9", ""], [9, 10, None]),
        (["7", "007", "NA"], ["007", "7", "NA"]),
        (["1.0", "1", "+1"], ["+1", "1", "1.0"]),
    ],
)
def test_keys(saved, spelt, keys):
    path = saved("g,y\n" + "".join(f"{key},1\n" for key in spelt))
    assert fastols.ols("y ~ 1", path, by="g").coef()["g"].to_pylist() == keys


def test_new_rows_find_their_keys(saved):
    numbered, named = saved("g,y\n7,1\n8,2\n", "a.csv"), saved("g,y\n007,3\n7,4\nx,5\n", "b.csv")
    predicted = fastols.ols("y ~ 1", numbered, by="g").predict(named)["predicted"]
    assert predicted.to_pylist() == [None, 1, None]
    predicted = fastols.ols("y ~ 1", named, by="g").predict(numbered)["predicted"]
    assert predicted.to_pylist() == [4, None]
    coef = fastols.ols("y ~ 1", numbered, by="g").with_rows(named).coef().to_pydict()
    assert (coef["g"], coef["Intercept"]) == (["007", "7", "8", "x"], [3, 2.5, 2, 5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1,5;1\n2,5;2\n4;2\n", "'1,5'.*decimal commas"),
        ("x;y\n1;1,5\n2;2,5\n4;2\n", "'1,5'.*decimal commas"),
        ("x,y\n1,1,5\n2,2,5\n4,2\n", "more fields than the header"),
        ('x,y\n"1,200",1\n900,2\n800,2\n', "'1,200'.*thousands"),
        ("x;y\n1.200;1\n900;2\n2.500;2\n", "'1.200'.*thousands"),
        ("x,y\n1 kg,1\n2 kg,2\n4 kg,2\n", "'1 kg'.*units"),
        ("x,y\n$1,1\n$2,2\n$4,2\n", r"'\$1'.*units"),
        ("x,y\n01/02/2024,1\n02/02/2024,2\n03/04/2024,2\n", "01/02/2024.*2024-01-31"),
        ("x,y\né,1\nb,2\nb,2\n".encode("cp1252"), "UTF-8"),
        ("x,y\n1,1\n2,2\n4,2\n".encode("utf-16"), "UTF-8"),
        ('x,y,note\n1,1,a\n2,2,"b\n4,2,c\n5,3,d\n', "'4,2,c' lies inside a quoted"),
        ("x,y\n" + "1,1\n" * 200 + "1,2,3,4,5\n", "more fields than the header"),
        ('note,x,y\n"a" b,1,1\nc,"1"2,2\n', "'\"1\"2' has text after its closing quote"),
        ('note,x,y\nq,1,1\n"p\nq, r",4,"5"2\n', "'\"5\"2' has text after"),
        ('x,y\n1,1\n""3,4\n', "text after its closing quote"),
        ('x,y\na,1\n"a\nb"c,4\n', "text after its closing quote"),
        ("", "empty"),
        (" \n\n", "empty"),
    ],
)
def test_what_is_ambiguous_is_refused(saved, content, message):
    with pytest.raises(fastols.DataError, match=message):
        fastols.ols("y ~ x", saved(content))


def test_a_title_that_is_also_a_name(saved):
    fit = fastols.ols("sales ~ .", saved("Sales\nx,sales\n0,1\n1,3\n"))
    assert fit.coef()["x"].to_pylist() == [pytest.approx(2)]


@pytest.mark.parametrize("content", ["Title\nx;y\n1;2\n3;4\n", "x,y\n1,2\n3,4\n", "\nx\n1\n3\n"])
def test_the_header_is_found_with_no_names_to_go_by(saved, content):
    first = fastols.describe(saved(content)).to_pylist()[0]
    assert (first["column"], first["mean"]) == ("x", 2)


def test_a_header_alone_gives_empty_tables(saved):
    assert fastols.ols(FORMULA, saved(HEADER), by="g").glance().num_rows == 0
