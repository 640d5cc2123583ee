"""Each function of the registry, against columns that are made by hand."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastols
from fastols.formula.functions import REGISTRY, lacking
from tests.support import assert_close, assert_tables_close, values

a, b, y = np.random.default_rng(1).random((3, 60)) + 0.5
DATA = pa.table({"y": y, "a": a, "b": b, "g": list("pqr" * 20), "k": np.arange(60) // 6})


def assert_columns(right, columns, data=DATA):
    """The right side of a formula fits and predicts as some columns do."""
    fit, X = fastols.ols(f"y ~ {right}", data), np.column_stack([np.ones(len(y)), *columns])
    expected = np.linalg.lstsq(X, y)[0]
    assert_close(fit.tidy()["estimate"], expected, atol=1e-11)
    assert_close(values(fit.predict(data), "predicted"), X @ expected)
    return fit


def test_hinge():
    fit = assert_columns(
        "a + hinge(a, c(0.8, 1.2))", [a, *(np.maximum(a - k, 0) for k in (0.8, 1.2))]
    )
    assert fit.tidy()["term"].to_pylist()[2:] == [f"hinge(a, c(0.8, 1.2))[{k}]" for k in (1, 2)]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("lag", r"groupby.*shift\(\).*Polars.*over"),
        ("diff", r"groupby.*diff\(\)"),
        ("standardize", r"scale\(x\)"),
        ("s", r"ns\(x"),
        ("i", "factor"),
        ("min", "pmin.*each value"),
        *((name, "Make the column first, or use") for name in ("sinh", "acos", "log3", "lgamma")),
    ],
)
def test_another_function_is_never_offered_as_a_spelling(name, advice):
    with pytest.raises(fastols.FormulaError, match=advice) as error:
        fastols.ols(f"y ~ {name}(a)", DATA)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Log", "log"), ("sqtr", "sqrt"), ("as_factor", "as.factor"), ("scle", "scale")],
)
def test_a_misspelt_function_is_named(typed, meant):
    with pytest.raises(fastols.FormulaError, match=f"Did you mean '{meant}'"):
        fastols.ols(f"y ~ {typed}(a)", DATA)


def test_no_function_is_said_to_be_lacking():
    assert not REGISTRY.keys() & lacking.WAYS.keys()


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("floor(3 * a)", np.floor(3 * a)),
        ("np.ceil(3 * a) + ceiling(3 * a)", np.ceil(3 * a)),
        ("sign(a - 1)", np.sign(a - 1)),
        (
            "I(tan(a) + tanh(b) + asinh(a) + np.arcsinh(b))",
            np.tan(a) + np.tanh(b) + np.arcsinh([a, b]).sum(0),
        ),
        ("as.numeric(a > 1)", a > 1),
        ("log(a, 2) + log2(a) + log(a, base=2)", np.log2(a)),
        ("log(a, b + 2)", np.log(a) / np.log(b + 2)),
        ("np.maximum(a, np.minimum(b, np.pi / 3))", np.maximum(a, np.minimum(b, np.pi / 3))),
        ("np.where(a > 1, log(a - 1), 0)", np.log(np.where(a > 1, a - 1, 1))),
        ("I(2 * k %/% 3)", 2 * (np.arange(60) // 18)),
        ("I(2 * k // 3)", 2 * (np.arange(60) // 6) // 3),
        ("I(k %in% c(6:4, 9))", np.isin(np.arange(60) // 6, [4, 5, 6, 9])),
        ("round(k / 2)", np.repeat([0, 0, 1, 2, 2, 2, 3, 4, 4, 4], 6)),
        ("round(k * 10 + 5, -1)", np.repeat([0, 20, 20, 40, 40, 60, 60, 80, 80, 100], 6)),
        ("round(ifelse(k > 4, 0.15, 0.35), 1)", np.repeat([0.3, 0.1], 30)),
    ],
)
def test_functions_of_each_row(term, column):
    assert_columns(term, [column])


def test_a_column_named_pi_is_that_column():
    assert_columns("I(pi * a)", [a * b], DATA.append_column("pi", DATA["b"]))
    assert_columns("pi", [b], DATA.append_column("PI", DATA["b"]))
    with pytest.raises(fastols.FormulaError, match=r"'PI'.*np\.pi"):
        fastols.ols("y ~ I(pi * a)", DATA.append_column("PI", DATA["b"]))


TIMES = pd.date_range("2023-11-05", periods=60, freq="173h", tz="Asia/Tokyo")


@pytest.mark.parametrize("times", [TIMES, TIMES.tz_localize(None).to_period("h"), TIMES.date])
def test_parts_of_a_time_are_in_its_zone(times):
    parts = [TIMES.year, TIMES.quarter, TIMES.month, TIMES.day_of_week + 1]
    data = pa.table(pd.DataFrame({"y": y, "t": times}))
    assert_columns("year(t) + quarter(t) + month(t) + weekday(t)", parts, data)
    if not isinstance(times[0], datetime.date) or isinstance(times[0], datetime.datetime):
        assert_columns("hour(t)", [TIMES.hour], data)


def test_fourier_counts_days_from_1970():
    days = (TIMES - pd.Timestamp("1970-01-01", tz="UTC")) / pd.Timedelta(days=1)
    waves = [wave(2 * np.pi * k * days / 365.25) for k in (1, 2) for wave in (np.sin, np.cos)]
    assert_columns("fourier(t, 1461 / 4, 2)", waves, pa.table({"y": y, "t": TIMES}))


@pytest.mark.parametrize(
    ("t", "period"), [(np.arange(60), 12), (pd.date_range("2024", periods=60, freq="2h"), 1)]
)
def test_a_wave_that_the_times_never_see_is_null(t, period):
    estimates = fastols.ols(f"y ~ fourier(t, {period}, 6)", pa.table({"y": y, "t": t})).tidy()[
        "estimate"
    ]
    assert np.flatnonzero(estimates.is_null()).tolist() == [11]


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("cut(k, c(0, 2, 6.5, Inf))", ["T.(2,6.5]", "T.(6.5,Inf]"]),
        ("cut(k, c(0, 2, 5, 9), c('low', 'mid', 'high'))", ["T.mid", "T.high"]),
        ("relevel(cut(k, c(0, 2, 9)), '(2,9]')", ["T.(0,2]"]),
        (
            "interaction(factor(g), k > 4)",
            ["T.q.False", "T.r.False", "T.p.True", "T.q.True", "T.r.True"],
        ),
        (
            "relevel(interaction(g == 'p', k %/% 5), 'True.1')",
            ["T.False.0", "T.True.0", "T.False.1"],
        ),
        ("C(g, Treatment('q'))", ["T.p", "T.r"]),
        ("C(g, Treatment(reference='r'))", ["T.p", "T.q"]),
        ("C(g, Sum)", ["S.p", "S.q"]),
        ("C(factor(g, c('r', 'q', 'p')), contr.sum)", ["S.r", "S.q"]),
    ],
)
def test_names_of_levels(term, levels):
    terms = fastols.ols(f"y ~ {term}", DATA).tidy()["term"].to_pylist()
    assert terms[1:] == [f"{term}[{level}]" for level in levels]


def test_combinations_that_print_alike_stay_apart():
    data = {"y": y, "u": ["a.b", "a"] * 30, "v": ["c", "b.c"] * 30}
    assert_close(
        fastols.ols("y ~ 0 + interaction(u, v)", data).tidy()["estimate"],
        [y[1::2].mean(), y[::2].mean()],
    )


def test_cut_is_null_outside_but_an_undefined_value_is_invalid():
    glance = fastols.ols("y ~ cut(k, c(0, 2, 5))", DATA).glance()
    assert (glance["status"][0].as_py(), glance["nobs"][0].as_py()) == ("ok", 30)
    glance = fastols.ols("y ~ cut(sqrt(k - 1), c(0, 2, 5))", DATA).glance()
    assert glance["status"].to_pylist() == ["invalid_values"]


@pytest.mark.parametrize("absent", "pqr")
def test_sum_coding_has_no_mean_of_levels_where_one_is_absent(absent):
    fit = fastols.ols("y ~ C(g, Sum)", DATA, by="k", subset=f"k > 0 | g != '{absent}'").filter(k=0)
    assert fit.tidy()["estimate"].null_count == 3
    assert fit.glance()["status"].to_pylist() == ["rank_deficient"]


def test_sum_coding_refuses_a_new_level():
    fit = fastols.ols("y ~ C(g, Sum)", DATA.filter(np.array(DATA["g"]) != "r"))
    with pytest.raises(fastols.DataError, match="levels="):
        fit.with_rows(DATA)
    assert fit.predict({"g": ["r"]})["status"].to_pylist() == ["unknown_level"]


NOTHING_LEARNT = [
    "hinge(a, 1) + fourier(b, 0.7, 1) + offset(log(b))",
    "splines::ns(a, knots=1, Boundary.knots=c(0.6, 1.4))",
    "bs(a, degree=2, Boundary.knots=c(0.5, 1.5)) + pmax(b, 1)",
    "C(g, Sum) * a",
    "cut(a, c(0, 0.8, 1.2, 10))",
    "interaction(g, a > 1)",
]


@pytest.mark.parametrize("right", NOTHING_LEARNT)
def test_what_learns_nothing_works_in_merges_windows_and_each(right):
    formula, options = f"y ~ {right}", {"weights": "1 / b^2"}
    whole = fastols.ols(formula, DATA, **options)
    assert_tables_close(
        fastols.ols(formula, DATA[:20], **options).with_rows(DATA[20:]).tidy(), whole.tidy()
    )
    windows = fastols.rolling(formula, DATA, window=60, **options)
    assert_tables_close(windows.coef(prefix="")[-1:], whole.coef(prefix=""))
    assert_tables_close(windows.augment()[-1:], whole.augment(["fitted", "resid"])[-1:])
    each = fastols.ols(f"each(k, y) ~ {right}", DATA, **options).filter(response="y")
    assert_tables_close(each.tidy().drop_columns("response"), whole.tidy())
    assert_tables_close(each.predict(DATA), whole.predict(DATA))


@pytest.mark.parametrize("term", ["ns(a, df=3)", "bs(a, knots=1)", "poly(a, 2)"])
def test_what_is_learnt_is_refused_in_merges_and_windows(term):
    message = r"is learnt from each group's rows.*(Boundary.knots|raw=TRUE)"
    with pytest.raises(fastols.FormulaError, match=message):
        fastols.rolling(f"y ~ {term}", DATA, window=20)
    with pytest.raises(fastols.DataError, match=message):
        fastols.ols(f"y ~ {term}", DATA[:30]).with_rows(DATA[30:])


def test_an_offset_is_in_fitted_values_and_not_in_the_statistics():
    data = DATA.append_column("z", pa.array([None, *b[1:]]))
    fit, less = (fastols.ols(formula, data) for formula in ("y ~ a + offset(z)", "I(y - z) ~ a"))
    for table in ("tidy", "glance", "anova", "diagnose"):
        assert_tables_close(getattr(fit, table)(), getattr(less, table)())
    assert_close(fit.augment()["fitted"], values(less.augment(), "fitted") + values(data, "z"))
    new = {"a": [1.0, 1, 1], "z": [0.0, 5, None]}
    assert_close(np.diff(values(fit.predict(new), "predicted")), [5, None])
    assert fit.predict(new)["status"].to_pylist() == ["ok", "ok", "missing_value"]
    assert fit.equation()["equation"][0].as_py().endswith(" + offset(z)")
    assert_close(fit.lines("a")["intercept"], values(less.lines("a"), "intercept") + b[1:].mean())
    assert (
        "offset(z)"
        in fastols.select_terms("y ~ a + offset(z)", data).glance()["formula"][0].as_py()
    )


@pytest.mark.parametrize(
    ("formula", "key", "alone"),
    [
        (
            "log2(each('g?') + 1) ~ a",
            "response",
            {"log2(g1 + 1)": "{} ~ a", "log2(g2 + 1)": "{} ~ a"},
        ),
        ("log(Y) ~ a", "response", {"log(Y[0])": "{} ~ a", "log(Y[1])": "{} ~ a"}),
        (
            "y ~ I(each(g1, g2)^2) + a",
            "predictor",
            {"I(g1^2)": "y ~ {} + a", "I(g2^2)": "y ~ {} + a"},
        ),
    ],
)
def test_a_transform_of_each_column(formula, key, alone):
    data = {"y": y, "a": a, "g1": b, "g2": b * y, "Y": np.column_stack([y, b])}
    tidy = fastols.ols(formula, data).tidy()
    assert list(dict.fromkeys(tidy[key].to_pylist())) == list(alone)
    expected = [
        values(fastols.ols(own.format(name), data).tidy(), "estimate")
        for name, own in alone.items()
    ]
    assert_close(tidy["estimate"], np.concatenate(expected))


def test_a_transform_of_an_array_of_predictors():
    fit = assert_columns("log(X)", np.log([a, b]), {"y": y, "X": np.column_stack([a, b])})
    assert fit.tidy()["term"].to_pylist() == ["Intercept", "log(X[0])", "log(X[1])"]


def test_weights_may_be_an_expression(tmp_path):
    data = DATA.append_column("w", pa.array(1 / b**2))
    fastols.ols("y ~ a + g", data, weights="1 / B^2").save(tmp_path / "model.parquet")
    fit, plain = (
        fastols.load(tmp_path / "model.parquet"),
        fastols.ols("y ~ a + g", data, weights="w"),
    )
    assert_tables_close(fit.glance(), plain.glance())
    assert_tables_close(*(one.predict(data, interval="prediction") for one in (fit, plain)))
    with pytest.raises(fastols.DataError, match="needs the column 'b'"):
        fit.predict(data.drop_columns("b"), interval="prediction")
    named = data.rename_columns({"w": "1/a"})
    assert_tables_close(fastols.ols("y ~ a + g", named, weights="1/a").tidy(), plain.tidy())


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("1 / c", "no column 'c'"),
        ("2 * g", "not numeric"),
        ("scale(a)", "learnt"),
        ("1 / 2", "no column"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.ols("y ~ a", DATA, weights=weights)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("as.numeric(g)", "'g' is not numeric"),
        ("month(a)", "Cast it to dates"),
        ("a:offset(b)", "added with"),
        ("a - offset(b)", "added with"),
        ("log(ns(a, 3))", "term of its own"),
        ("bs(a, df=2)", "df=3 or more"),
        ("ns(a, knots=3, Boundary.knots=c(0, 2))", "between"),
        ("ns(a, lower_bound=0)", r"ns\(x, df=, knots=, intercept=, Boundary.knots=\)"),
        ("cut(a, 3)", "edges of the bins"),
        ("cut(a, 0:2, 'one')", "as many labels"),
        ("C(g, contr.helmert)", "wald_test"),
        ("ifelse(a > 1, 'high', 0)", "only numbers, or only text"),
        ("fourier(a, 0, 1)", "positive"),
        ("I(k %in% 1:999999999)", "range"),
    ],
)
def test_a_bad_call_says_what_to_write(right, message):
    with pytest.raises(fastols.FormulaError, match=message):
        fastols.ols(f"y ~ {right}", DATA)


@pytest.mark.parametrize(
    ("right", "sentence"),
    [
        ("ns(a, 3)", "Where a is at its lower boundary knot, the expected y"),
        ("C(g, Sum)", "when C(g, Sum) is p than when it is averaged over its levels"),
        ("a + offset(b)", "Where a is 0 and offset(b) is 0"),
        ("a + month(t)", "for each rise of 1 in month(t)"),
        ("fourier(t, 7, 1) + cut(a, 0:2)", "t is averaged over a period"),
    ],
)
def test_the_report_reads_a_call(right, sentence, tmp_path):
    fastols.ols(f"y ~ {right}", DATA.append_column("t", pa.array(TIMES))).report(
        tmp_path / "report.html"
    )
    assert sentence in (tmp_path / "report.html").read_text()


def test_codes_in_a_csv_file_stay_apart_in_a_combination(tmp_path):
    (tmp_path / "rows.csv").write_text("y,store,g\n1,07,a\n2,7,a\n3,07,a\n5,7,a\n")
    assert_close(
        fastols.ols("y ~ 0 + interaction(store, g)", tmp_path / "rows.csv").tidy()["estimate"],
        [2, 3.5],
    )
