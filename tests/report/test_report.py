"""The HTML report: its sentences, its numbers, and how a browser shows it."""

import html
import os
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.stattools import durbin_watson

import fastols
from fastols import DataError, ols
from fastols.plots.models import OneModel
from fastols.report import one_model
from fastols.report.sentences import explain
from tests.awkward import DATA, LIMITED, MANY, MARKUP, ORDINARY, marked_up
from tests.support import run_python

FRAME = DATA.to_pandas()


@pytest.fixture
def page_of(tmp_path):
    def write(fit):
        fit.report(tmp_path / "fit.html")
        return (tmp_path / "fit.html").read_text("utf-8")

    return write


def rows_of(page):
    rows = re.findall(r"<tr>(.*?)</tr>", page)
    return [list(map(html.unescape, re.findall(r">([^<]*)</t[dh]>", row))) for row in rows]


def meanings(page):
    found = re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page)
    return {html.unescape(name): html.unescape(sentence) for name, sentence in found}


def test_one_model_has_its_equation_tables_and_pictures(page_of):
    page, reference = page_of(ols("y ~ x + z", DATA)), smf.ols("y ~ x + z", FRAME).fit()
    a, b, c = reference.params
    assert f"y = {a:.4g} + {b:.4g} x - {-c:.4g} z" in page
    coefficient, anova = (row for row in rows_of(page) if row[0] == "z")
    assert coefficient[1:3] == [f"{c:.5g}", f"{reference.bse['z']:.5g}"]
    assert anova[2] == f"{anova_lm(reference).sum_sq['z']:.5g}"
    assert page.count('src="data:image/png') == 3


def test_a_broken_assumption_is_flagged(page_of):
    results = {row[0]: row[-1] for row in rows_of(page_of(ols("I(x^2 + z) ~ x", DATA)))}
    assert results["Linearity"] == "flagged"
    assert results["No dominant row"] == "not flagged"


def test_durbin_watson_is_shown(page_of):
    expected = durbin_watson(smf.ols("y ~ x", FRAME).fit().resid)
    rows = rows_of(page_of(ols("y ~ x", DATA)))
    assert ["Durbin-Watson", f"{expected:.5g}"] in [row[1:3] for row in rows]


def test_the_bars_are_the_vifs_that_the_text_judges(page_of, monkeypatch):
    drawn, plot_bars = [], one_model.plot_bars
    monkeypatch.setattr(
        one_model, "plot_bars", lambda *given: drawn.append(given) or plot_bars(*given)
    )
    fit = ols("y ~ x * z + I(x^2)", DATA)
    results = {row[0]: row[-1] for row in rows_of(page_of(fit))}
    assert max(fit.vif()["vif"].to_pylist()) > 5 and results["Distinct predictors"] == "not flagged"
    ((_, terms, vif, _),) = drawn
    assert terms == ["x", "z"] and np.allclose(vif, 1 / (1 - FRAME.x.corr(FRAME.z) ** 2))


def test_a_long_equation_is_cut_between_terms(page_of):
    page = page_of(ols("y ~ x + factor(id %% 45)", DATA))
    (equation,) = re.findall(r'class="equation">(.*?)<', page)
    assert len(equation) < 250 and equation.endswith("] + …")


def test_a_scan_lists_its_top_hits(page_of):
    fits = {name: smf.ols(f"y ~ {name} + g", FRAME).fit() for name in ("w", "z", "x", "id")}
    p = [fit.pvalues[name] for name, fit in fits.items()]
    hits = sorted(zip(p, multipletests(p, method="fdr_bh")[1], fits, strict=True))
    page = page_of(ols("y ~ each(w, z, x, id) + g", DATA))
    listed = [row for row in rows_of(page) if row[0] in fits]
    assert [row[0] for row in listed] == [name for *_, name in hits]
    assert listed[-1][-2:] == [f"{value:.3g}" for value in hits[-1][:2]]
    assert "Histograms of the p-values" in page


def test_pooled_estimates_stand_beside_the_raw_ones(page_of):
    pooled, raw = ols("y ~ x", DATA, by="g").shrink("x"), smf.ols("y ~ x", FRAME[::3]).fit()
    own = [f"{raw.params['x']:.5g}", f"{raw.bse['x']:.5g}"]
    expected = ["a", *own, f"{pooled.coef()['x'][0].as_py():.5g}"]
    assert expected in [row[:4] for row in rows_of(page_of(pooled))]
    assert own in [row[-3:-1] for row in rows_of(page_of(pooled.filter(g="a")))]


def test_a_coefficient_is_unusual_only_among_the_models_of_its_formula(page_of):
    formulas = [f"I(y + {shift}) ~ 1" for shift in (0, 1, 1000)]
    fit = ols(formulas, FRAME.assign(k=FRAME.id % 10), by="k")
    assert "far from those" not in page_of(fit)


# The response is an exact function, so each number below can be read off its formula.
EXACT = [
    (
        "5 + 2*x - z",
        "x + z",
        "x",
        "The expected r is 2 higher for each rise of 1 in x, with the other",
    ),
    ("5 + 2*x", "x", "Intercept", "Where x is 0, the expected r is 5. That lies outside the data"),
    ("5 + 2*id", "time", "time", "48 higher for each rise of one day in time"),
    ("5 + 3*b", "g", "g[T.b]", "The expected r is 3 higher when g is b than when it is a."),
    ("5 + 3*b", "factor(g, ref='b')", "factor(g, ref='b')[T.a]", "3 lower when"),
    ("5 + 3*b + z", "0 + g + z", "g[b]", "Where g is b and z is 0, the expected r is 8."),
    ("x + 3*b + 4*x*b", "x * g", "x", "Where g is a, the expected r is 1 higher"),
    ("x + 3*b + 4*x*b", "x * g", "g[T.b]", "Where x is 0, the expected r is 3 higher"),
    ("x + 4*x*b", "g * x", "g[T.b]:x", "slope of r on x is 4 higher when g is b than when it is a"),
    ("x + 4*x*b", "g / x", "g[b]:x", "Where g is b, the expected r is 5 higher for each rise of 1"),
    ("x - 2*x*z", "x * z", "x:z", "The slope of r on x is 2 lower for each rise of 1 in z."),
    ("7*b*yes", "g * h", "g[T.b]:h[T.True]", "of g b from a is 7 higher when h is True than"),
    ("x*z*w", "x * z * w", "x:z:w", "cannot be read alone"),
    ("3*x - 2*x**2", "x + I(x^2)", "x", "Where x is 0, the slope of r on x is 3; it differs"),
    ("3*x - 2*x**2", "x + I(x^2)", "I(x^2)", "bends downwards: the slope of r on x falls by 4 per"),
    ("3*x + x**2", "poly(x, 2, raw=TRUE)", "poly(x, 2, raw=TRUE)[2]", "rises by 2 per unit of x"),
    ("x + x**2", "center(x) + I(center(x)^2)", "center(x)", "Where x is at its mean, the slope"),
    ("x**2 + x**3", "x + I(x^2) + I(x^3)", "I(x^2)", "cannot be read alone"),
    ("x + x**2", "poly(x, 2)", "poly(x, 2)[1]", "cannot be read alone"),
    ("x + log(x)", "x + log(x)", "Intercept", "Where x is 0 and log(x) is 0,"),
    ("x + 3*b", "x * g", "g[T.b]", "That point lies outside the data."),
    ("x + log(x)", "x + log(x)", "x", "cannot be read alone"),
    ("3*log(x) / log(2)", "log(x)", "log(x)", "3 higher for each doubling of x."),
    ("x", "x + twice", "twice", "Not estimated"),
]


def sentences(truth, formula):
    """Straight from their source, since a whole page for each case would be slow."""
    frame = FRAME.assign(b=1.0 * (FRAME.g == "b"), yes=1.0 * FRAME.h)
    fit = ols(formula, frame.assign(r=frame.eval(truth)))._in_arrow()
    return dict(explain(OneModel(fit._catalogue), fit.tidy().to_pylist()))


@pytest.mark.parametrize(("truth", "terms", "name", "expected"), EXACT)
def test_each_kind_of_coefficient_has_its_own_sentence(truth, terms, name, expected):
    assert expected in sentences(truth, f"r ~ {terms}")[name]


@pytest.mark.parametrize(
    ("truth", "formula", "name", "expected"),
    [
        ("1.5**x", "log(r) ~ x", "x", "geometric mean of r is 50% higher for each rise of 1 in x"),
        ("7 * 0.8**b", "log10(r) ~ g", "g[T.b]", "geometric mean of r is 20% lower when g is b"),
        ("7 * 0.8**b", "log10(r) ~ g", "Intercept", "the geometric mean of r is 7."),
        ("x**2", "log(r) ~ log(x)", "log(x)", "300% higher for each doubling of x"),
    ],
)
def test_a_logged_response_is_explained_in_ratios(truth, formula, name, expected):
    assert expected in sentences(truth, formula)[name]


@pytest.mark.parametrize(
    ("terms", "outside"),
    [
        ("z", False),
        ("center(x)", False),
        ("poly(x, 2)", False),
        ("g", False),
        ("time", True),
        ("z:x", True),
    ],
)
def test_the_intercept_is_called_outside_the_data_only_if_it_is(terms, outside):
    assert ("outside the data" in sentences("y", f"r ~ {terms}")["Intercept"]) == outside


def test_many_models_name_those_worth_a_look(page_of, gapminder):
    frame = gapminder.to_pandas()
    fit = ols("lifeExp ~ year", frame, by="country", subset="country != 'Peru' | year < 1955")
    rows = rows_of(page_of(fit))
    groups = frame[frame.country != "Peru"].groupby("country")
    r_squared = groups.apply(lambda own: own.year.corr(own.lifeExp) ** 2)
    slopes = groups.apply(lambda own: np.polyfit(own.year, own.lifeExp, 1)[0])
    assert [row[:2] for row in rows[1:3]] == [["ok", "141"], ["too_few_rows", "1"]]
    assert next(row for row in rows if row[0] == "year")[4] == f"{slopes.median():.4g}"
    named = [row[0] for row in rows if row[0] in set(frame.country)]
    assert named[:11] == ["Peru", *r_squared.nsmallest(10).index]


def test_the_page_of_very_many_groups_is_small_and_names_the_outlier(page_of):
    random, group = np.random.default_rng(0), np.arange(500_000) // 5
    x = random.normal(size=len(group))
    y = np.where(group == 54_321, 1e5, 1) * x + random.normal(size=len(group))
    page = page_of(ols("y ~ x", {"y": y, "x": x, "g": group}, by="g"))
    assert len(page) < 1_000_000
    assert ["54321", "x"] in [[row[0], row[-2]] for row in rows_of(page)]


@pytest.mark.parametrize("name", ORDINARY)
def test_every_ordinary_fit_has_pictures_and_sentences(page_of, name):
    fit = ORDINARY[name]()
    page = page_of(fit)
    assert "No picture" not in page and page.count("<img") >= 2
    assert set(fit.tidy()["term"].to_pylist()) <= set(meanings(page))


@pytest.mark.parametrize("name", [*LIMITED, *MANY])
def test_every_status_is_stated(page_of, name):
    fit = MANY[name]() if name in MANY else LIMITED[name][0]()
    text = re.sub(r'src="[^"]*"', "", page_of(fit))
    assert all(status in text for status in fit.glance()["status"].to_pylist())
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_a_loaded_fit_says_what_it_lacks(page_of, tmp_path):
    ols("y ~ x + g", DATA).save(tmp_path / "model.parquet")
    page = page_of(fastols.load(tmp_path / "model.parquet"))
    assert "need the rows" in page and "g[T.b]" in meanings(page)


def test_a_failure_leaves_files_as_they_were(tmp_path):
    source, target = tmp_path / "data.parquet", tmp_path / "fit.html"
    pq.write_table(DATA, source)
    fit = ols("y ~ x", source)
    for one in (fit, fit.with_rows(DATA[:9])):
        with pytest.raises(DataError, match="also an input"):
            one.report(source)
    assert pq.read_table(source).equals(DATA)
    target.write_text("before")
    pq.write_table(DATA[:30], source)
    with pytest.raises(DataError, match="changed"):
        fit.report(target)
    assert target.read_text() == "before" and len(list(tmp_path.iterdir())) == 2


def test_the_command(tmp_path):
    arguments = "data/gapminder.parquet", "lifeExp ~ year", "--by", "continent"
    result = run_python("-m", "fastols", "report", *arguments, "-o", tmp_path / "fit.html")
    assert result.returncode == 0, result.stderr
    assert "Oceania" in (tmp_path / "fit.html").read_text("utf-8")


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    names = "chromium", "chromium-browser", "google-chrome"
    binary, driver = (
        next(filter(None, map(shutil.which, names)), None),
        shutil.which("chromedriver"),
    )
    if not (binary and driver):
        pytest.skip("The browser test needs chromium and chromedriver on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses to run as root.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.mark.parametrize("by", [None, "_g"])
def test_in_a_browser_wide_and_narrow(browser, tmp_path, by):
    ols(f"y ~ `{MARKUP}`" + ("" if by else " * _g"), marked_up(), by=by).report(
        tmp_path / "fit.html"
    )
    for width in (1280, 360):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get((tmp_path / "fit.html").as_uri())
        found = browser.execute_script("""return {
            text: document.body.innerText,
            width: document.documentElement.scrollWidth,
            images: [...document.images].map(image => image.naturalWidth),
            injected: document.querySelectorAll("b, script").length,
            requests: performance.getEntriesByType("resource").length,
        }""")
        assert MARKUP in found["text"] and "<script>alert(1)</script>" in found["text"]
        assert found["width"] <= width
        assert len(found["images"]) >= 2 and all(found["images"])
        assert found["injected"] == found["requests"] == 0
        assert (
            browser.get_log("browser") == []
        )  # A request that the page's policy blocks is logged.


@pytest.mark.parametrize("missing", ["matplotlib", "jinja2"])
def test_without_the_extra_a_summary_prints_and_a_report_says_what_to_install(missing, tmp_path):
    code = f"""
import sys
sys.modules["{missing}"] = None
import fastols
fit = fastols.ols("y ~ x", dict(x=[1, 2, 3, 4], y=[1, 3, 2, 5]))
print(fit, fit.summary())
fit.report(sys.argv[1])
"""
    result = run_python("-c", code, tmp_path / "fit.html")
    assert "Coefficients:" in result.stdout
    assert 'pip install ".[plot]"' in result.stderr.splitlines()[-1]
