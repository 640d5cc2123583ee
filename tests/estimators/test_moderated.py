"""``vcov="moderated"``, against limma's answers in ``tests/r/limma.csv``."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import fastols
from tests.support import ROOT, assert_close, assert_tables_close, values

LIMMA = pd.read_csv(ROOT / "tests/r/limma.csv")
DESIGN = {"x": np.arange(1.0, 9), "treated": np.arange(8) % 2}


def responses(case):
    return LIMMA[LIMMA.case == case].filter(like="y.").to_numpy()


def as_responses(ys):
    return fastols.ols("Y ~ x + treated", {"Y": ys.T, **DESIGN}, vcov="moderated")


def long(ys):
    design = {name: np.tile(column, len(ys)) for name, column in DESIGN.items()}
    return pa.table({"g": np.repeat(np.arange(len(ys)), 8), "y": ys.ravel(), **design})


def as_groups(ys, vcov="moderated"):
    rows = ys if isinstance(ys, pa.Table) else long(ys)
    return fastols.ols("y ~ x + treated", rows, by="g", vcov=vcov)


def as_formulas(ys):
    columns = {f"y{k}": y for k, y in enumerate(ys)}
    return fastols.ols([f"{y} ~ x + treated" for y in columns], columns | DESIGN, vcov="moderated")


@pytest.mark.parametrize("fit", [as_responses, as_groups, as_formulas])
@pytest.mark.parametrize("case", LIMMA.case.unique())
def test_it_equals_limma(case, fit):
    expected, fitted = LIMMA[LIMMA.case == case], fit(responses(case))
    slopes, glance = fitted.tidy(terms="x"), fitted.glance()
    for name in ("t_value", "p_value", "conf_low"):
        assert_close(slopes[name], expected[name], note=name)
    assert_close(glance["df_test"], expected.df_test)
    whole = ~np.isnan(responses(case)).any(axis=1)  # Elsewhere limma's F is an approximation.
    assert_close(values(glance, "f_value")[whole], expected.f_value[whole])
    tails = stats.f.sf(expected.f_value, 2, expected.df_test)
    assert_close(values(glance, "f_p_value")[whole], tails[whole])
    assert_close(fitted.wald_test("x = 0")["p_value"], expected.p_value)


def test_one_model_has_its_classical_tests():
    ys = responses("unequal")[:1]
    assert_tables_close(as_groups(ys).tidy(), as_groups(ys, "classical").tidy())


@pytest.mark.parametrize("constant", [0, 15])
def test_units_do_not_matter_even_if_most_fits_are_exact(constant):
    ys = responses("unequal").copy()
    ys[:constant] = 1.0
    expected = values(as_groups(ys).tidy(), "std_error")
    assert (expected > 0).all()
    assert_close(as_groups(ys * 1e-120).tidy()["std_error"], expected * 1e-120)


def test_models_without_estimates_take_no_part():
    ys = responses("unequal")
    fitted = as_groups(np.vstack([ys, np.full(8, np.nan), np.full(8, np.inf)]))
    assert_tables_close(fitted.tidy().slice(0, 3 * len(ys)), as_groups(ys).tidy())
    assert fitted.glance()["df_test"].null_count == 2


def test_the_prior_is_kept_by_filter_and_save_and_predictions_use_it(tmp_path):
    fitted, expected = as_groups(responses("holes")), LIMMA[LIMMA.case == "holes"]
    fitted.filter(g=[12, 13]).save(tmp_path / "model.parquet")
    loaded = fastols.load(tmp_path / "model.parquet")
    assert_close(loaded.tidy(terms="x")["p_value"], expected.p_value[12:14])

    found = loaded.predict({"g": [12, 13], "x": [0, 0], "treated": [0, 0]}, "prediction")
    error = values(loaded.tidy(terms="Intercept"), "std_error")
    assert_close(found["se_fit"], error)
    width = np.hypot(error, expected.sigma[12:14]) * stats.t.ppf(0.975, expected.df_test[12:14])
    assert_close(values(found, "upper") - values(found, "predicted"), width)


def test_merging_learns_the_prior_again():
    rows = long(responses("unequal"))
    merged = as_groups(rows.slice(0, 100)).with_rows(rows.slice(100))
    assert_tables_close(merged.tidy(), as_groups(rows).tidy())
