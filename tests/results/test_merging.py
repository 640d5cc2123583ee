"""``with_rows`` and ``combine``, against the fit of all the rows at once."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fastols
from fastols import DataError
from tests.support import assert_tables_close

FORMULA = "body_mass_g ~ flipper_length_mm + sex"


def assert_same_fit(fit, expected, new=None):
    assert_tables_close(fit.tidy(), expected.tidy())
    assert_tables_close(fit.glance(), expected.glance())
    if new is not None:
        assert_tables_close(
            fit.predict(new, "confidence"), expected.predict(new, "confidence"), atol=1e-8
        )


def grown(formula, pieces, **options):
    return functools.reduce(
        fastols.Fit.with_rows, pieces[1:], fastols.ols(formula, pieces[0], **options)
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        (FORMULA, {"by": ["species", "island"], "min_obs": 50}),
        (FORMULA, {"by": "sex", "weights": "bill_depth_mm", "subset": "year > 2007"}),
        ("body_mass_g ~ flipper_length_mm * species", {}),
        ("body_mass_g ~ 0 + species:sex + log(bill_depth_mm)", {"by": "year"}),
        ("body_mass_g ~ factor(year) + I(bill_depth_mm > 18)", {"by": "species"}),
        ("each(body_mass_g, bill_depth_mm) ~ species", {"by": "year"}),
        ("body_mass_g ~ each('bill_*') + species", {"by": "year"}),
        ([FORMULA, "body_mass_g ~ species", "body_mass_g ~ 1"], {"by": "year"}),
    ],
)
def test_increments_equal_one_fit(penguins, formula, options):
    """Species, years and groups arrive late; one piece is a single row, and one is empty."""
    pieces = [penguins[:30], penguins[30:31], penguins[:0], penguins[31:200], penguins[200:]]
    expected = fastols.ols(formula, penguins, **options)
    one_model_a_row = isinstance(formula, str) and "each('" not in formula
    assert_same_fit(
        grown(formula, pieces, **options), expected, penguins if one_model_a_row else None
    )


def test_a_fit_of_no_rows_can_grow(penguins):
    fit = grown(FORMULA, [penguins[:0], penguins], by="species")
    assert_same_fit(fit, fastols.ols(FORMULA, penguins, by="species"), penguins)


def test_the_baseline_stays(penguins):
    late = pc.field("species") == "Adelie"
    fit = grown("body_mass_g ~ species", [penguins.filter(~late), penguins.filter(late)])
    expected = fastols.ols("body_mass_g ~ factor(species, ref='Chinstrap')", penguins)
    assert fit.tidy()["term"].to_pylist() == ["Intercept", "species[T.Adelie]", "species[T.Gentoo]"]
    assert_tables_close(fit.tidy().drop_columns("term"), expected.tidy().drop_columns("term"))


def test_combine_equals_one_fit_and_leaves_its_parts_alone(gapminder):
    formula = "lifeExp ~ log(gdpPercap) + factor(year)"
    fits = [fastols.ols(formula, gapminder[k : k + 600], by="continent") for k in (0, 600, 1200)]
    before = fits[0].tidy().to_pydict()
    assert_same_fit(
        fastols.combine(fits), fastols.ols(formula, gapminder, by="continent"), gapminder
    )
    assert fits[0].tidy().to_pydict() == before


def test_the_old_rows_are_not_read(penguins, tmp_path):
    pq.write_table(penguins[:100], tmp_path / "old.parquet")
    fit = fastols.ols(FORMULA, tmp_path / "old.parquet")
    (tmp_path / "old.parquet").unlink()
    merged = fit.with_rows(penguins[100:])
    assert_same_fit(merged, fastols.ols(FORMULA, penguins))
    with pytest.raises(DataError, match="needs the rows"):
        merged.augment()


def test_increments_keep_the_accuracy_of_qr():
    x = np.linspace(1, 2, 200)
    table = pa.table({"x": x, "y": np.polyval(np.ones(7), x)})
    fit = grown("y ~ poly(x, 6, raw=TRUE)", [table[k : k + 20] for k in range(0, 200, 20)])
    np.testing.assert_allclose(fit.tidy()["estimate"], 1, rtol=1e-7)


def test_an_invalid_group_stays_invalid_and_spoils_no_other():
    old = {"g": [1, 1, 2, 2], "k": ["a"] * 4, "y": [np.inf, 1, 2, 4]}
    new = {"g": [1, 2], "k": ["b", "b"], "y": [1.0, 7]}
    assert grown("y ~ k", [old, new], by="g").coef().to_pylist() == [
        {"g": 1, "Intercept": None, "k[T.b]": None, "status": "invalid_values"},
        {"g": 2, "Intercept": pytest.approx(3), "k[T.b]": pytest.approx(4), "status": "ok"},
    ]


def test_keys_widen_when_they_must():
    old = {"g": pa.array([1, None], pa.int8()), "y": [1.0, 2]}
    coef = grown("y ~ 1", [old, {"g": [1, 257], "y": [3.0, 4]}], by="g").coef().to_pydict()
    assert (coef["g"], coef["Intercept"]) == ([1, 257, None], [2, 4, 2])


def test_categories_keep_their_order_and_take_new_ones():
    old = pd.DataFrame({"g": pd.Categorical(["z", "m"], ["z", "m"]), "y": [1.0, 2]})
    coef = grown("y ~ 1", [old, pd.DataFrame({"g": ["a", "z"], "y": [3.0, 5]})], by="g").coef()
    assert (list(coef["g"]), list(coef["Intercept"])) == (["z", "m", "a"], [3, 2, 3])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda data: fastols.ols(FORMULA, data, vcov="HC1"), "robust errors"),
        (lambda data: fastols.ols("body_mass_g ~ scale(year)", data), "learnt"),
        (lambda data: fastols.select_terms(FORMULA, data), "search"),
        (
            lambda data: fastols.ols("year ~ each('bill_*')", data).filter(
                predictor="bill_depth_mm"
            ),
            "narrowed",
        ),
    ],
)
def test_what_cannot_be_merged(penguins, fit, message):
    with pytest.raises(DataError, match=message):
        fit(penguins).with_rows(penguins)
    with pytest.raises(DataError, match=message):
        fastols.combine([fit(penguins), fit(penguins)])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda data: fastols.ols("body_mass_g ~ sex", data), "formulas"),
        (lambda data: fastols.ols(FORMULA, data, by="year"), "by"),
        (lambda data: fastols.ols(FORMULA, data, weights="year"), "weights"),
        (lambda data: fastols.ols(FORMULA, data.filter(pc.field("sex") == "male")), "baselines"),
        (lambda data: fastols.rolling(FORMULA, data, window=9), "rolling"),
    ],
)
def test_combine_refuses_fits_that_differ(penguins, other, message):
    with pytest.raises(DataError, match=message):
        fastols.combine([fastols.ols(FORMULA, penguins), other(penguins)])


@pytest.mark.parametrize(
    ("more", "message"), [({"y": [1.0]}, "no column 'x'"), ({"x": ["a"], "y": [1.0]}, "holds text")]
)
def test_new_rows_must_suit_the_model(more, message):
    with pytest.raises(DataError, match=message):
        fastols.ols("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 2]}).with_rows(more)


STEPS = np.arange(12)
TIMES = {
    "integers": pa.array(STEPS),
    "dates": pa.array(STEPS.astype("datetime64[D]")),
    "timestamps": pa.array(STEPS * 3600, pa.timestamp("s")),
    "durations": pa.array(STEPS * 3600, pa.duration("s")),
    **{
        zone: pa.array(STEPS * 3600, pa.timestamp("s", zone))
        for zone in ("UTC", "Asia/Tokyo", "America/New_York")
    },
}


def timed(name, seed):
    return pa.table({"t": TIMES[name], "y": np.random.default_rng(seed).normal(size=12)})


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ as.numeric(t)", "y ~ each(t, I(t^2))", "t ~ y"])
@pytest.mark.parametrize(
    "names", [("dates", "integers"), ("integers", "dates"), ("timestamps", "durations")]
)
def test_columns_of_other_meanings_are_refused(formula, names):
    old, new = timed(names[0], 0), timed(names[1], 1)
    with pytest.raises(DataError, match=r"'t' holds .* Cast it"):
        fastols.combine([fastols.ols(formula, old), fastols.ols(formula, new)])
    with pytest.raises(DataError, match=r"'t' holds .* Cast it"):
        fastols.ols(formula, old).with_rows(new)


@pytest.mark.parametrize(
    ("formula", "name"), [("y ~ t", "timestamps"), ("y ~ hour(t)", "America/New_York")]
)
def test_times_that_were_read_in_other_zones_are_refused(formula, name):
    fits = [fastols.ols(formula, timed(own, k)) for k, own in enumerate(["Asia/Tokyo", name])]
    with pytest.raises(DataError, match="Asia/Tokyo"):
        fastols.combine(fits)


@pytest.mark.parametrize("names", [("Asia/Tokyo", "America/New_York"), ("timestamps", "UTC")])
def test_the_same_instants_combine(names):
    tables = [timed(name, seed) for seed, name in enumerate(names)]
    fit = fastols.combine([fastols.ols("y ~ t", table) for table in tables])
    slope, _ = np.polyfit(np.tile(STEPS / 24, 2), np.concatenate([one["y"] for one in tables]), 1)
    assert fit.coef()["t"][0].as_py() == pytest.approx(slope)
