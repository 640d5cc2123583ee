"""Tests of terms, marginal means and contrasts."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

import fastols
from tests.support import ROOT, assert_close, assert_tables_close, values

pytestmark = pytest.mark.filterwarnings("ignore::fastols.FitWarning")
R = json.loads((ROOT / "tests/r/questions.json").read_text())
DATA = pa.table(R["data"])
each_answer = pytest.mark.parametrize(
    "answer",
    R["answers"],
    ids=lambda one: "-".join(str(one[key]) for key in ("formula", "group", "weighted", "vcov")),
)


@cache
def fitted(formula, weighted=False, vcov="classical"):
    vcov = "cluster:firm" if vcov == "cluster" else vcov
    return fastols.ols(formula, DATA, by="g", weights="w" if weighted else None, vcov=vcov)


def fit_of(answer):
    return fitted(answer["formula"], answer["weighted"], answer["vcov"]).filter(g=answer["group"])


def assert_rows(table, expected):
    """The rows that R has agree, and the others, for levels that the group lacks, are null."""
    key, *names = expected
    labels = [sorted(label.split(":")) for label in table[key].to_pylist()]
    rows = [labels.index(sorted(label.split(":"))) for label in expected[key]]
    assert rows == sorted(rows)
    for name in names:
        if expected[name]:
            assert_close(values(table, name)[rows], expected[name], note=name)
        else:
            assert np.isnan(values(table, name)).all()
    assert np.isnan(np.delete(values(table, names[-1]), rows)).all()


@each_answer
def test_anova_is_that_of_car(answer):
    assert_rows(fit_of(answer).anova(2), answer["type2"])
    if answer["type3"]:
        assert_rows(fit_of(answer).anova(3), answer["type3"])


@each_answer
def test_means_and_contrasts_are_those_of_emmeans(answer):
    assert_rows(fit_of(answer).means("a", level=0.9), answer["means"])
    assert_rows(fit_of(answer).contrasts("a"), answer["contrasts"])


def test_an_empty_cell_leaves_only_the_terms_that_do_not_average_over_it():
    fit = fitted("y ~ a * b + x").filter(g="empty_cell")
    f = values(fit.anova(3), "f_value")
    assert fit.anova(3)["term"].to_pylist() == ["a", "b", "x", "a:b", "Residuals"]
    assert np.isnan(f[[0, 1, 3]]).all()
    assert_close(f[2], values(fit.anova(2), "f_value")[2])
    assert np.isnan(values(fitted("y ~ a:b").anova(3), "f_value")).all()


def test_a_contrast_may_be_determined_where_no_mean_is():
    fit = fitted("y ~ factor(z) + a * b").filter(g="empty_cell")
    assert np.isnan(values(fit.means("z"), "mean")).all()
    tidy = fit.tidy(terms="factor(z)")
    for name in ("estimate", "std_error", "p_value"):
        assert_close(fit.contrasts("factor(z)")[name], values(tidy, name))


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from("pqr"), st.sampled_from([1e-9, 1.0, 1e9]))
def test_type_3_depends_on_neither_the_baseline_nor_units(seed, ref, unit):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(np.r_[np.arange(6).repeat(3), rng.integers(6, size=25)])
    frame = pd.DataFrame({"a": np.array(list("pqr"))[cells % 3], "b": cells // 3 == 1})
    frame = frame.assign(x=rng.normal(2, 1, len(frame)), y=rng.normal(size=len(frame)))
    twin = anova_lm(smf.ols("y ~ C(a, Sum) * C(b, Sum) * x", frame).fit(), typ=3)
    fit = fastols.ols(f"y ~ factor(a, ref='{ref}') * b * x", frame.assign(x=frame.x * unit))
    assert_close(np.sort(fit.anova(3).sum_sq), np.sort(twin.sum_sq[1:]), rtol=1e-7)


def test_aliased_numbers():
    frame = DATA.to_pandas().dropna().assign(k=0.1, twice=lambda d: 2 * d.x + 1)
    fit, plain = (fastols.ols(f"y ~ a + x{more}", frame) for more in (" + log(k) + twice", ""))
    assert_close(fit.means("a")["mean"], plain.means("a")["mean"])
    assert_close(fit.anova(3).f_value, [plain.anova(3).f_value[0], *[np.nan] * 4])


def test_contrasts_against_one_level():
    fit = fitted("y ~ a + x")
    table = fit.contrasts("a", against="r", adjust="bonferroni")
    tidy = fitted("y ~ factor(a, ref='r') + x").tidy(terms="factor(a, ref='r')")
    assert table["contrast"].to_pylist()[:3] == ["p - r", "q - r", "s - r"]
    assert_close(table["estimate"], values(tidy, "estimate"))
    counts = np.repeat([3, 3, 2], 3)
    assert_close(table["p_adjusted"], np.minimum(values(tidy, "p_value") * counts, 1))
    assert "p_adjusted" not in fit.contrasts("a", adjust=None).column_names


def test_a_search_a_scan_and_a_failed_model():
    chosen = fastols.select_terms("y ~ a + x + firm", DATA, force=["a", "x"], max_terms=2, by="g")
    assert_tables_close(chosen.means("a"), fitted("y ~ a + x").means("a"))
    assert_tables_close(chosen.anova(3), fitted("y ~ a + x").anova(3))
    scan = fitted("y ~ a * each(x, w)").filter(predictor="w")
    assert_tables_close(scan.means("a").drop(["predictor"]), fitted("y ~ a * w").means("a"))
    failed = fastols.ols("y ~ a * x", DATA, by="g", min_obs=999)
    assert failed.means("a")["mean"].null_count == 12
    assert failed.anova(3)["p_value"].null_count == 12
    empty = fastols.ols("y ~ a * x", DATA, by="g", subset="x > 99")
    assert len(empty.contrasts("a")) == len(empty.means("a")) == len(empty.anova(3)) == 0


@pytest.mark.parametrize(("ours", "theirs"), [("holm", "holm"), ("BH", "fdr_bh")])
def test_adjusted_tests(ours, theirs):
    fit = fitted("y ~ b + z")
    wald = fit.wald_test("b", adjust=ours)
    assert_close(wald["p_adjusted"], multipletests(values(wald, "p_value"), method=theirs)[1])
    adjusted = values(fit.anova(2, adjust=ours), "p_adjusted").reshape(3, 3)
    assert_close(adjusted[:, 0], values(wald, "p_adjusted"))
    assert np.isnan(adjusted[:, 2]).all()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.means("x"), "'x' is not a factor"),
        (lambda fit: fit.contrasts("a", against="t"), "'t' is not a level"),
        (lambda fit: fit.contrasts("a", adjust="tukey"), "adjust must be"),
        (lambda fit: fit.anova("overall"), "Use type=2"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(fastols.FastolsError, match=message):
        ask(fitted("y ~ a + x", vcov="HC1"))
