"""CSV as people save it gives the fit of the table that it shows, or says what is wrong."""

import csv
import datetime
import gzip
import io
import json
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import fastols
from fastols import Csv, DataError
from fastols.cli import app
from fastols.io.csv import chunks
from fastols.io.scans import Wanted
from fastols.io.sources import open_source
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


@pytest.fixture(params=["one chunk", "many chunks"])
def chunked(request, monkeypatch):
    if request.param == "many chunks":
        use_small_chunks(monkeypatch)


def use_small_chunks(monkeypatch):
    for name, value in {
        "_TOP": 256,
        "_CHUNK": 50,
        "_CHUNK_A_COLUMN": 1,
        "HEADER_WITHIN": 3,
    }.items():
        monkeypatch.setattr(chunks, name, value)


def read(data, *columns, **roles):
    return open_source(data, columns).scan(Wanted(columns, **roles)).whole()


def respelt(row, header=HEADER):
    return header + "".join(row(k, **values) + "\n" for k, values in enumerate(TABLE.to_pylist()))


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
    "cr": CLEAN.replace("\n", "\r"),
    "a space before quotes": CLEAN.replace(",west end", ', "west end"'),
    "inches, unused": HEADER.replace("\n", ",size\n") + ROWS.replace("\n", ',5" pipe\n'),
    "short rows": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ",a\n", 9),
    "some final separators": HEADER + ROWS.replace("\n", ",,\n", 5),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "lined up": respelt(
        lambda k, g, day, kind, x, y: f'{g:>5} {day}\t "{kind}" {x:8} {y:8} ', "# g day kind x y\n"
    ),
    "row names": respelt(
        lambda k, **row: f'"{k}","{{g}}",{{day}},{{kind}},{{x}},{{y}}'.format(**row)
    ),
    "row names and spaces": respelt(
        lambda k, **row: '{k} {g} {day} "{kind}" {x} {y}'.format(k=k, **row), "g day kind x y\n"
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(saved, chunked, spelling):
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
        ("x,y\n1,1,5\n2,2,5\n4,2\n", "more fields than the header"),
        ("x,y\n1,1,5\n2,2,5\n", "line 2: .*more fields than the header"),
        ("x y z\n1 2 3\n4   6\n", "line 3: .*fewer fields"),
        ("x,y\n$1,1\n€2,2\n$4,2\n", "mostly numbers"),
        ("k,x,y\na,1,1\nb,2,5\nc,4,2\nTotal,7,8\n", "'Total', is the sum of the others"),
        ('x,y,z\n1,"a,2\n3,"b",4\n', "line 2: a quote is left open"),
        ('x,y\n"1,200",1\n900,2\n800,2\n', "'1,200'.*thousands"),
        ("x;y\n1.200;1\n900;2\n2.500;2\n", "'1.200'.*thousands.*decimal="),
        ("x,y\n1 kg,1\n2 kg,2\n4 kg,2\n", "'1 kg'.*units"),
        ("x,y\n01/02/2024,1\n02/02/2024,2\n03/04/2024,2\n", "01/02/2024.*dates=.*--dates"),
        ("x,y\né,1\nb,2\nb,2\n".encode("cp1252"), "line 2: .*UTF-8.*encoding="),
        ("x,y\n1,1\n2,2\n4,2\n".encode("utf-16"), "UTF-8"),
        ('x,y,note\n1,1,a\n2,2,"b\n4,2,c\n5,3,d\n', "'4,2,c' lies inside a quoted"),
        ("x,y\n" + "1,1\n" * 200 + "1,2,3,4,5\n", "more fields than the header"),
        ('note,x,y\n"a" b,1,1\nc,"1"2,2\n', "'\"1\"2' has text after its closing quote"),
        ('note,x,y\nq,1,1\n"p\nq, r",4,"5"2\n', "'\"5\"2' has text after"),
        ('x,y\n1,1\n""3,4\n', "text after its closing quote"),
        ('x,y\na,1\n"a\nb"c,4\n', "a quote is left open"),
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


def column_file(saved, cells, separator=","):
    return saved(f"k{separator}v\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells))


DAYS = [datetime.date(2024, 1, 3), datetime.date(1964, 11, 25)]
EVENING = datetime.datetime(2024, 1, 13, 21, 5)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,493.1", "12"], [1493.1, 12.0]),
        (["1.493,1", "48,9"], [1493.1, 48.9]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\xa0234,5", "1 000", "1'000"], [1234.5, 1000.0, 1000.0]),
        (["−2.5", "(1,000.5)", "3.5-", "２．５", "+1"], [-2.5, -1000.5, -3.5, 2.5, 1.0]),
        (["$1.50", "-$2", "($3)", "4"], [1.5, -2.0, -3.0, 4.0]),
        (["1", ".", "-", "***", "#DIV/0!", "#NAME?", "2"], [1, None, None, None, None, None, 2]),
        (["true", "FALSE", "NA"], [True, False, None]),
        *(
            ([day.strftime(form) for day in DAYS], DAYS)
            for form in ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d%b%Y")
        ),
        (["Wednesday, January 3rd, 2024", "Nov. 25 1964", "-"], [*DAYS, None]),
        (["1/1/2024", "2/2/2024"], [datetime.date(2024, 1, 1), datetime.date(2024, 2, 2)]),
        (["1/13/2024 9:05 PM", "1/13/2024 12:05 am"], [EVENING, EVENING.replace(hour=0)]),
        (["2024/01/13 22:05:00 +0100"], [EVENING.replace(tzinfo=datetime.UTC)]),
        *(
            (cells, cells)
            for cells in (
                ["+", "-", "++"],
                ["10²", "5"],
                ["5%", "6%"],
                ["1,5", "2.5"],
                ["1,23,4", "5"],
                ["30/02/2024", "13/01/2024"],
                ["13/01/2024", "01/13/2024"],
                ["1/15/64", "1/16/64"],
            )
        ),
    ],
    ids=str,
)
def test_a_column_has_the_one_reading_that_fits(saved, chunked, cells, values):
    # Each value is repeated, so that in small chunks the later ones contradict the top.
    found = read(column_file(saved, [cell for cell in cells for _ in range(40)]), "v")["v"]
    assert found.equals(pa.chunked_array([[value for value in values for _ in range(40)]]))


@pytest.mark.parametrize("role", ["keys", "labels"])
@pytest.mark.parametrize(
    "cells", [["2.5", "10.0"], ["true", "false"], ["3 Jan 2024", "13 Jan 2024"], ["1,5", "2,25"]]
)
def test_a_type_does_not_depend_on_the_role_or_on_being_a_folder(saved, tmp_path, cells, role):
    path = column_file(saved, cells)
    for cell in cells:
        (tmp_path / "lake" / f"v={cell}").mkdir(parents=True)
        saved("y\n1\n", f"lake/v={cell}/part.csv")
    expected = read(path, "v").sort_by("v")
    assert expected["v"].type != pa.string()
    assert read(path, "v", **{role: ["v"]}).sort_by("v") == expected
    assert read(tmp_path / "lake", "v").sort_by("v") == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["1.1", "1.10"],
        ["0", "-0.0"],
        ["true", "TRUE"],
        ["2024-01-13", "2024/01/13"],
        ["1", "-"],
        ["1", "NaN"],
        ["1", "02"],
        ["(1)", "(2)"],
        ["1", "12345678901234567890"],
    ],
    ids=str,
)
def test_keys_that_a_number_would_lose_stay_text(saved, chunked, cells):
    cells = [cell for cell in cells for _ in range(60)]
    assert read(column_file(saved, cells), "v", keys=["v"])["v"].to_pylist() == cells


def test_a_float_key_in_a_condition(saved):
    path = saved("dose,y\n" + "".join(f"{dose},1\n" for dose in (2.5, 5.0, 10.0, 20.0)))
    fit = fastols.ols("y ~ 1", path, by="dose", subset="dose > 4")
    assert fit.coef()["dose"].to_pylist() == [5, 10, 20]
    assert len(fit.filter(dose=5.0)) == 1


def test_dates_led_by_the_month_order_windows_and_meet_conditions(saved):
    path = saved("day,y\n" + "".join(f"{month}/15/2024,{month}\n" for month in range(1, 13)))
    means = fastols.rolling("y ~ 1", path, window=2, order_by="day").coef()["b_Intercept"]
    assert means.to_pylist()[1:] == pytest.approx([month - 0.5 for month in range(2, 13)])
    late = fastols.ols("y ~ 1", path, subset="day >= '2024-09-01'")
    assert late.glance()["nobs"].to_pylist() == [4]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,200", "900"], {"decimal": "."}, [1200, 900]),
        (["1,200", "900"], {"decimal": ","}, [1.2, 900]),
        (["03/01/2024"], {"dates": "dmy"}, DAYS[:1]),
        (["01/03/2024"], {"dates": "mdy"}, DAYS[:1]),
        (["3-Jan-24"], {"dates": "%d-%b-%y"}, DAYS[:1]),
        (["20240103"], {"dates": "%Y%m%d"}, DAYS[:1]),
        (["202413"], {"dates": "%Y%m%d"}, [202413]),
        (["1", "Missing", "NA"], {"nulls": "missing"}, [1, None, None]),
        (["1.5", "-999", "-999.00"], {"nulls": [-999]}, [1.5, None, None]),
    ],
    ids=str,
)
def test_options_settle_a_reading(saved, chunked, cells, options, values):
    assert read(Csv(column_file(saved, cells * 40), **options), "v")["v"].to_pylist() == values * 40


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ("x;y\n1,799;2,5\n", 1.799),
        ("x;y\n1.799;2,5\n", 1799),
        ("x;y\n1.799;2.5\n", 1.799),
        ('x,y\n"1,799",2.5\n', 1799),
        ("x\ty\n1.799\t2\n", 1.799),
    ],
)
def test_the_other_columns_show_the_decimal_mark(saved, content, x):
    assert read(saved(content), "x")["x"].to_pylist() == [x]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(saved, chunked, encoding):
    assert_reads_as_the_table(Csv(saved(CLEAN.encode(encoding), "data.log"), encoding=encoding))


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"dates": "first"},
        {"dates": "%d/%m"},
        {"encoding": "hex"},
        {"encoding": "ascii"},
    ],
    ids=str,
)
def test_bad_options(saved, options):
    with pytest.raises(DataError, match=next(iter(options))):
        fastols.ols(FORMULA, Csv(saved(CLEAN), **options))


def test_the_command_takes_the_options(saved, tmp_path):
    rows = "é;y\n01/02/2024;1,000\n02/02/2024;3,000\n03/02/2024;gone\n"
    options = ["--null", "gone", "--dates", "dmy", "--decimal", ",", "--encoding", "cp1252"]
    path, output = saved(rows.encode("cp1252")), tmp_path / "out.jsonl"
    arguments = ["fit", str(path), "y ~ `é`", "--table", "coef", "-o", str(output), *options]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert json.loads(output.read_text("utf-8"))["é"] == pytest.approx(2)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("below", "line"),
    [
        ("\n Annual factors\n,SMB,HML\n1927,1.5,2.5\n", 104),
        (",SMB,HML\n1927,1.5,2.5\n", 102),
        ("year,low,high,rate\n".join(["\n", "1927,1,2,3\n"]), 103),
    ],
)
def test_a_second_table_is_refused_at_its_line(saved, chunked, below, line, ending):
    content = ",SMB,HML\n" + "192607,0.5,1.5\n" * 100 + below
    with pytest.raises(DataError, match=f"line {line}: (a second table|the row 'year)"):
        fastols.ols("HML ~ SMB", saved(content.replace("\n", ending)))


@pytest.mark.parametrize(("last", "subset", "mean"), [(5, None, 4), (7, "firm != 'Total'", 3.5)])
def test_a_total_that_is_no_sum_or_is_left_out(saved, last, subset, mean):
    fit = fastols.ols("y ~ 1", saved(f"firm,y\nBP,3\nShell,4\nTotal,{last}\n"), subset=subset)
    assert fit.coef()["Intercept"].to_pylist() == [pytest.approx(mean)]


def test_an_ambiguous_date_that_is_not_used_does_no_harm(saved):
    described = fastols.describe(saved("day,y\n01/02/2024,1\n01/03/2024,3\n"))
    assert described["column"].to_pylist() == ["y"]


@pytest.mark.parametrize("name", ["a.dat", "a.data", "a.tab", "a.csv.gz", "a.csv.zst", "a.txt.bz2"])
def test_extensions(tmp_path, name):
    with pa.output_stream(tmp_path / name) as stream:
        stream.write(CLEAN.encode())
    assert_reads_as_the_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.csv.zst", lambda content: content[: len(content) // 2]),
        ("a.csv.gz", lambda content: content[: len(content) // 2]),
        ("a.csv.gz", lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:]),
    ],
)
def test_a_damaged_compressed_file_is_refused(tmp_path, name, damage):
    path = tmp_path / name
    with pa.output_stream(path) as stream:
        stream.write(("x,y\n" + "".join(f"{k},{k * k % 9973}\n" for k in range(60_000))).encode())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=re.escape(name)):
        fastols.ols("y ~ x", path)


def test_a_file_that_changes_between_passes(saved, monkeypatch):
    monkeypatch.setattr("fastols.io.csv.source._KEPT_IN_MEMORY", 0)
    scan = open_source(saved("x\n1\n2\n")).scan(Wanted(["x"]))
    saved("x\n1\n2.5\n")
    with pytest.raises(DataError, match="changed while it was read"):
        scan.whole()


NOTES = st.text('ab ,;"\n\r', max_size=8).map(lambda text: f"{text}é".strip())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(NOTES, st.integers(-99, 99), NOTES), min_size=1, max_size=60),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, quoting):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    # Nine fields, so that no line of a note is wide enough to be taken for a row.
    padded = [[*row, *"uvwxyz"] for row in [("first", "n", "last"), *rows]]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(padded)
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_small_chunks(monkeypatch)
        found = read(path, "first", "n", "last")
    assert [tuple(row.values()) for row in found.to_pylist()] == rows
