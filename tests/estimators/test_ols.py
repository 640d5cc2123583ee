"""``ols`` and its model tables."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from tests.problems import FORMULAS, assert_equals_twin, naive_fit, tables
from tests.support import assert_close, assert_tables_close, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")


@given(tables(), st.sampled_from(FORMULAS), st.sampled_from([None, "w"]))
def test_each_group_equals_statsmodels(table, formula, weights):
    assert_equals_twin(
        fastols.ols(formula, table, by="g", weights=weights), table, formula, weights
    )


@pytest.fixture(scope="module")
def large():
    """Several blocks: one huge group among small ones, some of them ill-conditioned."""
    rng = np.random.default_rng(0)
    g = np.sort(np.r_[rng.integers(0, 900, 90_000), np.full(70_000, 450)])
    x, z, noise = rng.normal(size=(3, len(g)))
    z = np.where(g % 50 == 0, x + 1e-4 * z, z)
    y = pa.array(x - z + noise, mask=rng.random(len(g)) < 0.02)
    return pa.table(
        {
            "g": g,
            "x": x,
            "z": z,
            "y": y,
            "f": rng.choice(["a", "b"], len(g)),
            "c": rng.integers(0, 9, len(g)),
        }
    )


@pytest.mark.parametrize("vcov", ["classical", "HC2", fastols.Cluster("c")])
def test_row_order_and_chunks_do_not_matter(large, vcov):
    def tables_of(data):
        fit = fastols.ols("y ~ x + z + f", data, by="g", vcov=vcov)
        return fit.tidy(), fit.glance(), fit.augment()

    order = np.random.default_rng(1).permutation(len(large))
    tidy, glance, augmented = tables_of(large)
    shuffled = tables_of(pa.Table.from_batches(large.take(order).to_batches(777)))
    for actual, expected in zip(shuffled, (tidy, glance, augmented.take(order)), strict=True):
        assert_tables_close(actual, expected, rtol=1e-7, atol=1e-8)
    rows = large.to_pandas().query("g == 450").dropna()
    twin = naive_fit(rows, "y ~ x + z + f", None)
    assert_close(tidy.to_pandas().query("g == 450").estimate, twin.params, rtol=1e-8)


@pytest.mark.parametrize("shuffled", [False, True])
def test_threads_do_not_change_a_bit(large, shuffled):
    data = large.take(np.random.default_rng(1).permutation(len(large))) if shuffled else large

    def tables_of(threads):
        fit = fastols.ols("y ~ x + z + f", data, by="g", vcov="HC1", threads=threads)
        return [fit.tidy(), fit.glance(), fit.augment(), fit.diagnose()]

    assert tables_of(1) == tables_of(2) == tables_of(7)


def test_many_scattered_groups():
    """Enough states that they are merged while rows are still being read."""
    rng = np.random.default_rng(0)
    g = rng.permutation(np.arange(400_000) % 50_000)
    x = rng.normal(size=len(g))
    y = g + x + rng.normal(size=len(g))
    dx, dy = (v - np.bincount(g, v)[g] / 8 for v in (x, y))
    slopes = fastols.ols("y ~ x", {"g": g * 1_000_003, "x": x, "y": y}, by="g").coef()["x"]
    assert_close(slopes, np.bincount(g, dx * dy) / np.bincount(g, dx * dx), atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "name", "bad"),
    [
        ("y ~ x", "x", np.inf),
        ("y ~ x", "y", -np.inf),
        ("y ~ x", "w", -1),
        ("y ~ x", "w", np.inf),
        ("y ~ log(x)", "x", 0),
        ("y ~ log(x)", "x", -1),
        ("sqrt(y) ~ x", "y", -1),
        ("y ~ I(x / x)", "x", 0),
        ("y ~ x:f", "x", np.inf),
        ("y ~ poly(x, 2)", "x", np.inf),
        ("y ~ scale(log(x))", "x", -1),
    ],
)
def test_invalid_values_spoil_only_their_group(formula, name, bad):
    data = dict(zip("xyw", np.random.default_rng(0).random((3, 20)) + 1, strict=True))
    data |= {"g": np.arange(20) % 2, "f": list("aabb" * 5)}
    before = fastols.ols(formula, data, by="g", weights="w").filter(g=0).tidy()
    data[name][5] = bad
    with pytest.warns(fastols.FitWarning, match="1 invalid_values.*subset="):
        fit = fastols.ols(formula, data, by="g", weights="w")
    assert_tables_close(fit.filter(g=0).tidy(), before)
    spoilt = {
        name: value for name, value in fit.glance().to_pylist()[1].items() if value is not None
    }
    assert spoilt == {"g": 1, "status": "invalid_values", "nobs": 10, "n_dropped": 0}


def test_an_infinity_in_a_dropped_row_is_harmless():
    glance = fastols.ols("y ~ x", {"x": [1, 2, 3, np.inf], "y": [1, 3, 2, None]}).glance()
    assert glance["status"].to_pylist() == ["ok"]


def test_perfect_fits():
    x = np.arange(8.0) / 10
    fit = fastols.ols(
        "each(line, flat) ~ x", {"x": x, "line": 0.3 + 0.7 * x, "flat": np.full(8, 0.1)}
    )
    glance, tidy = fit.glance().to_pydict(), fit.tidy()
    assert glance["status"] == ["perfect_fit"] * 2
    assert glance["r_squared"] == [1, None]
    assert glance["rss"] == glance["sigma"] == [0, 0]
    assert glance["f_value"] == glance["f_p_value"] == glance["log_lik"] == [None, None]
    assert_close(tidy["estimate"], [0.3, 0.7, 0.1, 0], atol=1e-15)
    assert tidy["std_error"].to_pylist() == [0] * 4
    assert tidy["t_value"].null_count == tidy["p_value"].null_count == 4


@pytest.mark.parametrize(
    ("formula", "known"),
    [
        ("x + f", ["x"]),
        ("x * f", []),
        ("z + x + x:f", ["Intercept", "z"]),
        ("0 + h + f + x", ["x"]),
        ("h/f + x", ["x"]),
        ("f + h", ["h[T.q]"]),
        ("factor(f, ref='b')", ["Intercept", "factor(f, ref='b')[T.c]"]),
    ],
)
def test_coefficients_measured_from_an_absent_baseline(formula, known):
    data = dict(zip("xzy", np.random.default_rng(0).normal(size=(3, 60)), strict=True))
    data |= {"g": np.repeat([0, 1], 30), "f": list("abc" * 10 + "bbc" * 10), "h": list("pq" * 30)}
    tidy = fastols.ols(f"y ~ {formula}", data, by="g").filter(g=1).tidy()
    assert tidy.filter(tidy["estimate"].is_valid())["term"].to_pylist() == known


def test_one_warning_and_min_obs(penguins):
    with pytest.warns(
        fastols.FitWarning, match="2 of 3 models are not ok: 2 too_few_rows"
    ) as caught:
        fit = fastols.ols("body_mass_g ~ year", penguins, by="species", min_obs=151)
    assert [warning.filename for warning in caught] == [__file__]
    assert fit.filter(status="ok").coef()["species"].to_pylist() == ["Adelie"]
    with warnings.catch_warnings(action="error"):
        fastols.ols("body_mass_g ~ year", penguins, by="species")


def test_filter(gapminder):
    fit = fastols.ols("lifeExp ~ log(pop)", gapminder, by=["continent", "year"])
    narrowed = fit.filter({"Continent": ["Asia", "Europe"]}, year=2007)
    assert (len(fit), len(narrowed), len(fit.filter(year=1))) == (60, 2, 0)
    rows = (values(gapminder, "year") == 2007) & np.isin(gapminder["continent"], ["Asia", "Europe"])
    assert narrowed.augment() == fit.augment().filter(rows)
    with pytest.raises(fastols.DataError, match="Did you mean 'year'"):
        fit.filter(yeer=2007)
    with pytest.raises(fastols.DataError, match="Did you mean 'too_few_rows'"):
        fit.filter(status="too_few")
    with pytest.raises(fastols.DataError, match="cannot be a value of 'year'"):
        fit.filter(year="recent")


def test_coef_and_terms(penguins):
    fit = fastols.ols("body_mass_g ~ year + species", penguins, by="sex")
    wide = fit.coef("p_value", prefix="p_")
    assert wide.column_names == [
        "sex",
        "p_Intercept",
        "p_year",
        "p_species[T.Chinstrap]",
        "p_species[T.Gentoo]",
        "status",
    ]
    assert wide["p_year"] == fit.tidy(terms="year")["p_value"]
    assert fit.tidy(terms=["species"]).num_rows == 6
    with pytest.raises(fastols.DataError, match="Did you mean 'year'"):
        fit.tidy(terms=["yr"])


def test_names_that_collide_with_results():
    x, y = np.random.default_rng(0).normal(size=(2, 9))
    data = {"term": [1] * 9, "term_": [2] * 9, "status": x, "Intercept": x * x, "y": y}
    fit = fastols.ols("y ~ status + Intercept", data, by=["term", "term_"])
    assert fit.tidy().column_names[:3] == ["term__", "term_", "term"]
    assert fit.coef().column_names == [
        "term",
        "term_",
        "Intercept",
        "status_",
        "Intercept_",
        "status",
    ]


def test_printing(penguins):
    renamed = penguins.rename_columns({"species": "<b>\x1b"})
    fit = fastols.ols("body_mass_g ~ flipper_length_mm", renamed, by="<b>\x1b")
    assert "3 models by <b>\\x1b: 3 ok" in repr(fit)
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()
    assert ["flipper_length_mm", "32.83***"] in [
        line.split()[:2] for line in fit.summary().splitlines()
    ]
    summary = fastols.ols("body_mass_g ~ flipper_length_mm", penguins).summary()
    for from_r in (
        "-1058.8",
        "1288.7",
        "49.6856",
        "394.3 on 340 degrees",
        "0.759,",
        "1071 on 1 and 340 DF",
    ):
        assert from_r in summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "specis"}, "Did you mean 'species'"),
        ({"by": 3}, "name of a column"),
        ({"weights": "sex"}, "'sex' must be numeric"),
        ({"weights": [1, 2]}, "name of a column"),
        ({"vcov": "robust"}, "vcov must be"),
        ({"threads": 0}, "threads must be"),
        ({"min_obs": 2.5}, "min_obs must be"),
        ({"subset": "year"}, "not a condition"),
        ({"subset": [True]}, "condition as text"),
        ({"subset": "sex = 'male'"}, "Write == to compare"),
        ({"subset": "year > 'soon'"}, "cannot be compared"),
    ],
)
def test_bad_options(penguins, options, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.ols("body_mass_g ~ year", penguins, **options)


def test_a_state_too_large_for_memory_is_refused():
    n = 3_000_000
    data = {"g": np.arange(n), "f": np.arange(n) % 1900, "y": np.ones(n)}
    with pytest.raises(fastols.DataError, match="GB of memory"):
        fastols.ols("y ~ factor(f)", data, by="g")


@pytest.mark.parametrize("streamed", [False, True])
def test_scattered_groups_equal_sorted_ones(streamed, tmp_path):
    """So many groups that rows are sorted several blocks at a time."""
    rng = np.random.default_rng(0)
    n = 600_000
    x, z, y = rng.normal(size=(3, n))
    data = pa.table(
        {"g": rng.integers(0, 80_000, n), "c": rng.integers(0, 4, n), "x": x, "z": z, "y": y}
    )
    pq.write_table(data, tmp_path / "rows.parquet")
    options = {"by": "g", "subset": "z > -2", "vcov": fastols.Cluster("c"), "min_obs": 9}
    scattered = fastols.ols("y ~ x", tmp_path / "rows.parquet" if streamed else data, **options)
    ordered = fastols.ols("y ~ x", data.sort_by("g"), **options)
    assert_tables_close(scattered.tidy(), ordered.tidy(), atol=1e-9)
    assert_close(scattered.diagnose()["durbin_watson"], values(ordered.diagnose(), "durbin_watson"))
