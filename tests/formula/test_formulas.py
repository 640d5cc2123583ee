"""The formula language, and the conditions of ``subset``."""

import contextlib
import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols
from fastols.formula.functions import REGISTRY
from tests.support import assert_close, values

a, b, y = np.random.default_rng(0).random((3, 24)) + 0.5
DATA = pa.table(
    {
        "y": y,
        "a": a,
        "b": b,
        "g": list("pqr" * 8),
        "on": [True, False] * 12,
        "k": [4.0, 6, 8, 10] * 6,
    }
)


def names(formula, data=DATA, **options):
    return fastols.ols(formula, data, **options).tidy()["term"].to_pylist()


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("1", "Intercept"),
        ("a - 1", "a"),
        ("a:b + b:a + a + 0 + 1", "Intercept a a:b"),
        (". - g - k - on", "Intercept a b"),
        ("`a` * on", "Intercept a on[T.True] a:on[T.True]"),
        ("0 + g", "g[p] g[q] g[r]"),
        ("factor(k) - 1", "factor(k)[4] factor(k)[6] factor(k)[8] factor(k)[10]"),
        ("C(g,ref='r')", "Intercept C(g,ref='r')[T.p] C(g,ref='r')[T.q]"),
        (
            "as.factor(on,levels=[TRUE,FALSE])",
            "Intercept as.factor(on,levels=[TRUE,FALSE])[T.False]",
        ),
        ("I(`a`>1) + np.log(b) + log( b )", "Intercept I(a>1)[T.True] np.log(b)"),
        ("poly(a,2)", "Intercept poly(a,2)[1] poly(a,2)[2]"),
        ("I(a>0) + A", "Intercept A"),
    ],
)
def test_coefficient_names(right, expected):
    assert names(f"y ~ {right}") == expected.split()


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("I(a^2)", a**2),
        ("I(a**2 / b - -1)", a**2 / b + 1),
        ("I(-a^2)", -(a**2)),
        ("I(2^-a^2)", 2 ** -(a**2)),
        ("I(a - b - 3 * a / 2 / b)", a - b - 1.5 * a / b),
        ("I(a * (g == 'q'))", a * (np.arange(24) % 3 == 1)),
        ("I(k %% 4)", np.array([0, 2] * 12)),
        ("I(a > 1 & !(b > 1) | on)", (a > 1) & ~(b > 1) | (np.arange(24) % 2 == 0)),
        ("abs(sin(a) - cos(b))", abs(np.sin(a) - np.cos(b))),
        (
            "I(log2(a) + log10(b) + log1p(a) + exp(b) + sqrt(a))",
            np.log2(a) + np.log10(b) + np.log1p(a) + np.exp(b) + a**0.5,
        ),
        ("I(center(a)^2)", (a - a.mean()) ** 2),
        (
            "scale(log(center(a)^2))",
            (lambda v: (v - v.mean()) / v.std(ddof=1))(np.log((a - a.mean()) ** 2)),
        ),
        ("Q('a')", a),
    ],
)
def test_expressions(term, column):
    assert_close(
        fastols.ols(f"y ~ {term}", DATA).tidy()["estimate"],
        np.polyfit(1.0 * column, y, 1)[::-1],
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a^2", r"write I\(a\^2\)"),
        ("y + a ~ b", r"I\(y \+ a\).*each"),
        ("y ~ aa", "no column 'aa'. Did you mean 'a'.*\n  y ~ aa\n      \\^\\^"),
        ("y ~ lg(a)", "Did you mean 'log'"),
        ("y ~ __import__(a)", "Unknown function"),
        ("y ~ unit price", "backticks"),
        ("y ~ (a + b", "closing"),
        ("y ~ 'a'", "backticks"),
        ("y ~ a +", "nothing follows"),
        ("y", "one '~'"),
        ("y ~ 0", "Nothing is left"),
        ("y ~ a + y", "also a predictor"),
        ("y ~ 2 * a", "I\\(…\\)"),
        ("y ~ a + (1 | g)", "by="),
        ("y ~ log(g)", "'g' is not numeric"),
        ("g ~ a", "'g' must be numeric"),
        ("y ~ factor(g, ref='z')", "ref='z' is not a level"),
        ("y ~ factor(g, levels=['p', 'q'])", "'r' is not among the levels"),
        ("y ~ poly(a, b)", "whole number"),
        ("y ~ each(a) + each(b)", "only once"),
        ("y ~ each('snp*')", "matches no column"),
        ("y ~ each(a, b) + a:g", "in an interaction"),
        ("y ~ each(g)", "not numeric"),
        pytest.param("y ~ " + "a + " * 250_001 + "a", "over 1 MB", id="long"),
        pytest.param("y ~ " + "(" * 101 + "a" + ")" * 101, "nested over 100", id="deep"),
        pytest.param(
            "y ~ I(" + "(" * 60 + "a" + "*a+a)" * 60 + ")", "nested over 100", id="deep on the left"
        ),
        pytest.param("y ~ " + "*".join(f"I(a+{k})" for k in range(40)), "10,000 terms", id="many"),
    ],
)
def test_errors_name_the_culprit(formula, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.ols(formula, DATA)


def test_long_sums_are_not_deep():
    assert len(names("y ~ I(" + " + ".join(["a"] * 3000) + ")")) == 2


PIECES = "y a b g on k . 0 1 2 1e999 99999999999999999999 'p' TRUE "
PIECES += "~ + - * / : ^ ( ) ( ) , ` [ ] = == > & | ! %in% %%"
CALLS = "I( log( poly( factor( each( center( scale( is.na( c( Q( ref= levels= raw="
FUNCTIONS = [f"{name}(" for name, entry in REGISTRY.items() if not entry.internal] + [
    "each(",
    "c(",
    "Q(",
]
KEYWORDS = ["", "", "", "ref=", "levels=", "raw=", "df=", "knots=", "Boundary.knots="]
tokens = st.lists(st.sampled_from((PIECES + " " + CALLS).split()), max_size=12).map(" ".join)
expressions = st.recursive(
    st.sampled_from(
        [
            "a",
            "b",
            "g",
            "on",
            "k",
            ".",
            "0",
            "1",
            "2",
            "'p'",
            "TRUE",
            "1e999",
            "-1",
            "1:3",
            "pi",
            "Sum",
            "99999999999999999999",
        ]
    ),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "*", "/", ":", "^", "==", ">", "&", "|", "%in%", "%%"]),
            inner,
        ),
        st.builds("{}{})".format, st.sampled_from([*FUNCTIONS, "(!", "(-"]), inner),
        st.builds("{}{}, {}, {})".format, st.sampled_from(FUNCTIONS), inner, inner, inner),
        st.builds(
            "{}{}, {}{})".format,
            st.sampled_from(FUNCTIONS),
            inner,
            st.sampled_from(KEYWORDS),
            inner,
        ),
    ),
    max_leaves=6,
)


@settings(max_examples=settings().max_examples * 15)
@given(
    st.one_of(tokens, expressions, st.text(max_size=12)),
    st.sampled_from(["y ~ {}", "y ~ I({})", "{} ~ a", "subset", "wald"]),
)
def test_any_text_fits_or_raises_our_error(text, place):
    with contextlib.suppress(fastols.FastolsError):
        if place == "wald":
            assert fastols.ols("y ~ a + b + g", DATA).wald_test(text).num_rows == 1
        else:
            fit = (
                fastols.ols("y ~ a", DATA, subset=text)
                if place == "subset"
                else fastols.ols(place.format(text), DATA)
            )
            assert fit.glance().num_rows == len(fit)


@given(st.lists(st.text(min_size=1, max_size=6), min_size=3, max_size=3, unique=True))
def test_make_formula_quotes_any_name(columns):
    fit = fastols.ols(
        fastols.make_formula(columns[0], columns[1:]), dict(zip(columns, (y, a, b), strict=True))
    )
    assert fit.tidy()["term"].to_pylist() == ["Intercept", *columns[1:]]
    assert fit.tidy()["estimate"] == fastols.ols("y ~ a + b", DATA).tidy()["estimate"]


def test_dot_leaves_out_roles():
    assert names("log(y) ~ .", by="g", weights="b", vcov=fastols.Cluster("k"))[:4] == [
        "Intercept",
        "a",
        "on[T.True]",
        "Intercept",
    ]


def test_names_match_loosely_unless_ambiguous():
    assert names("Y ~ `unit price`", {"y": y, " Unit Price ": a}) == ["Intercept", "unit price"]
    with pytest.raises(fastols.FormulaError, match="several columns"):
        fastols.ols("y ~ ab", {"y": y, "AB": a, "Ab": b})


@pytest.mark.parametrize(
    ("subset", "rows"),
    [
        ("x > 2", [2, 4]),
        ("!(x > 2)", [0, 1]),
        ("x > 2 | s == 'b'", [1, 2, 3, 4]),
        ("!(x > 2 & s == 'a')", [0, 1, 3]),
        ("is.na(x) | is.na(s)", [3, 4]),
        ("s != 'a'", [1, 3]),
        ("!(s %in% c('a', 'z'))", [1, 3, 4]),
        ("x %in% [1, 5]", [0, 4]),
        ("log(x - 2.5) > 0", [4]),
        ("!is.na(sqrt(x - 2))", [1, 2, 4]),
        ("day >= '2024-01-03'", [2, 3, 4]),
        ("time < '2024-01-03'", [0, 1]),
        ("id == 9007199254740993", [1]),
        ("id %in% c(9007199254740995)", [3]),
    ],
)
def test_subset(subset, rows):
    data = {
        "y": np.ones(5),
        "row": np.arange(5),
        "x": [1, 2, 3, None, 5],
        "s": pa.array(["a", "b", "a", "b", None]).dictionary_encode(),
        "day": [datetime.date(2024, 1, day) for day in range(1, 6)],
        "time": pd.date_range("2024-01-01", periods=5, tz="Asia/Tokyo"),
        "id": 2**53 + np.arange(5),
    }
    assert fastols.ols("y ~ 1", data, by="row", subset=subset).glance()["row"].to_pylist() == rows


def test_levels_are_those_of_the_usable_rows():
    data = {
        "y": [None, 1, 2, 4, 3, 5, 9, 7],
        "w": [1] * 7 + [0],
        "g": ["a", "b", "b", "Z", "Z", "é", "z", "zz"],
    }
    assert names("y ~ g", data, weights="w", subset="g != 'z'") == ["Intercept", "g[T.b]", "g[T.é]"]
    many = {
        "y": [1.0, 2, 4] + [None] * 5000,
        "g": ["a", "a", "b"] + [f"other {k}x" for k in range(5000)],
    }
    assert names("y ~ g", many) == ["Intercept", "g[T.b]"]


def test_too_many_columns():
    with pytest.raises(fastols.DataError, match=r"2,000 columns.*'factor\(id\)'.*by="):
        fastols.ols("y ~ factor(id)", {"y": np.ones(10**6), "id": np.arange(10**6)})


@pytest.mark.parametrize(
    ("texts", "shown"),
    [
        (["12", "1,200", "7"], "1,200"),
        (["1", "n/a", "3"], "1"),
        (["3 kg", "4 kg", "5 kg"], "3 kg"),
        (["01/02/2024"] * 3, "01/02/2024"),
    ],
)
def test_numbers_as_text_are_refused(texts, shown):
    data = {"y": y, "x": texts * 8}
    with pytest.raises(fastols.DataError, match=rf"'{shown}'.*factor\(x\)"):
        fastols.ols("y ~ x", data)
    assert len(names("y ~ factor(x)", data)) == len(set(texts))


def test_learnt_transforms_are_per_group_and_reused():
    data = DATA.append_column("z", pa.array([None, *b[1:]]))
    fit = fastols.ols("y ~ poly(a, 2) + scale(z)", data, by="g")
    for key in "pqr":
        rows = data.filter(np.array(data["g"]) == key).drop_null()
        x, z = values(rows, "a"), values(rows, "z")
        q, r = np.linalg.qr(np.vander(x, 3, increasing=True))
        X = np.column_stack(
            [np.ones(len(x)), (q * np.sign(np.diag(r)))[:, 1:], (z - z.mean()) / z.std(ddof=1)]
        )
        assert_close(fit.filter(g=key).tidy()["estimate"], np.linalg.lstsq(X, values(rows, "y"))[0])
    new = {"g": ["q", "p"], "a": [3.0, 0.1], "z": [1.0, 2.0]}
    assert_close(
        fit.predict(new)["predicted"],
        values(fastols.ols("y ~ a + I(a^2) + z", data, by="g").predict(new), "predicted"),
    )


def test_a_polynomial_beyond_the_distinct_values():
    fit = fastols.ols("y ~ poly(x, 4)", {"y": y, "x": [0.1, 0.7, 0.9] * 8})
    assert fit.tidy()["estimate"].is_null().to_pylist() == [False, False, False, True, True]
    assert_close(fit.predict({"x": [0.7, 0.5]})["predicted"], [y[1::3].mean(), None])


@pytest.mark.parametrize(
    "term",
    ["I(1 / sqrt(x))", "exp(-sqrt(x))", "I(log(x) > 0)", "I(log(x) > -9)", "factor(sqrt(x)^0)"],
)
def test_an_undefined_value_stays_undefined(term):
    data = {"y": y, "x": [None, *(a[1:-1]), -1.0], "g": [0] * 12 + [1] * 12}
    fit = fastols.ols(f"y ~ {term}", data, by="g")
    assert fit.glance()["status"].to_pylist() == ["ok", "invalid_values"]
    assert fit.predict({"g": [0], "x": [-1.0]})["predicted"].to_pylist() == [None]
    assert (
        fastols.rolling(f"y ~ {term}", data, window=9).coef()["status"][-1].as_py()
        == "invalid_values"
    )
