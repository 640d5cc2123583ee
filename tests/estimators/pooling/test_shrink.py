"""``Fit.shrink``: against a dense twin, lme4 and simulated truth, and on awkward groups."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fastols
from fastols import DataError, FitWarning
from fastols.estimators.pooling import reml
from tests.estimators.pooling import dense_reml
from tests.support import ROOT, assert_close, assert_tables_close, values

NAMES = ["Intercept", "x", "z"]


def simulate(sizes, seed=0, sd=(1.0, 0.5, 0.3), pools=1, unequal=0.4):
    """Rows of groups `g` in pools `p`, and each group's true coefficients."""
    rng, count = np.random.default_rng(seed), len(sizes)
    pool, g = np.arange(count) * pools // count, np.repeat(np.arange(count), sizes)
    truth = rng.normal([2, -1, 0.5], 1, (pools, 3))[pool] + rng.normal(0, sd, (count, 3))
    x, z = rng.normal([[1], [0]], 1, (2, len(g)))
    noise = np.exp(rng.normal(0, unequal, count))[g] * rng.normal(size=len(g))
    y = truth[g, 0] + truth[g, 1] * x + truth[g, 2] * z + noise
    return pd.DataFrame({"p": pool[g], "g": g, "x": x, "z": z, "y": y}), truth


def fit(rows, formula="y ~ x + z", by=("p", "g"), **options):
    return fastols.ols(formula, pa.table(dict(rows)), by=list(by), **options)


def matrix(fitted, value="estimate"):
    """A column of `tidy`, with a row for each model."""
    return values(fitted.tidy(), value).reshape(len(fitted), -1)


def statuses(fitted):
    return fitted.glance()["status"].to_pylist()


def twin_of(rows, terms, within):
    groups = [part for _, part in rows.groupby("g")]
    roots = [
        np.sqrt(part["w"].to_numpy()) if "w" in part else np.ones(len(part)) for part in groups
    ]
    columns = [
        part.assign(one=1.0)[["one", "x", "z", "y"]].to_numpy() * root[:, None]
        for part, root in zip(groups, roots, strict=True)
    ]
    pools = [int(part["p"].iloc[0]) if within else 0 for part in groups]
    xs, ys = [one[:, :3] for one in columns], [one[:, 3] for one in columns]
    return dense_reml.shrink(xs, ys, [NAMES.index(name) for name in terms], pools)


def assert_equals_twin(pooled, twin, terms):
    close = {"rtol": 2e-5, "atol": 2e-6}
    assert set(statuses(pooled)) == {"ok"}
    assert_close(matrix(pooled), twin.estimate, **close)
    errors = np.sqrt(np.diagonal(twin.covariance, axis1=1, axis2=2))
    assert_close(matrix(pooled, "std_error"), errors, **close)
    covariance = np.column_stack([values(pooled.cov(), name) for name in NAMES])
    assert_close(covariance, twin.covariance.reshape(-1, 3), **close)
    shrinkage = np.full(twin.estimate.shape, np.nan)
    shrinkage[:, [NAMES.index(name) for name in terms]] = twin.shrinkage
    assert_close(matrix(pooled, "shrinkage"), shrinkage, **close)
    assert_close(pooled.glance()["sigma"], twin.sigma)
    pools = pooled.pools()
    assert pools["term"].to_pylist() == terms * len(twin.mean)
    assert_close(pools["mean"], twin.mean.ravel(), **close)
    assert_close(pools["mean_std_error"], twin.mean_error.ravel(), **close)
    assert_close(pools["sd"], np.tile(twin.sd, len(twin.mean)), **close)


@pytest.mark.parametrize("within", [None, "p"])
@pytest.mark.parametrize("terms", [NAMES, ["x"], ["Intercept"], ["Intercept", "z"], ["x", "z"]])
def test_it_equals_a_dense_mixed_model(terms, within):
    rows, _ = simulate([4, 9, 3, 14, 5, 6, 12, 4, 7, 8, 5, 10], pools=3)
    rows["w"] = np.random.default_rng(1).uniform(0.5, 2, len(rows))
    pooled = fit(rows, weights="w").shrink(terms, within=within)
    assert_equals_twin(pooled, twin_of(rows, terms, within), terms)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.lists(st.integers(2, 9), min_size=4, max_size=6))
def test_thin_groups_and_those_without_variation_equal_the_twin(seed, sizes):
    rows, _ = simulate([8, 8, 8, 8, 6, *sizes], seed, pools=2, sd=(0.3, 0.3, 0.3), unequal=0.2)
    rows.loc[rows.g == 4, "x"] = rows.x.iloc[-1]
    rows = rows.assign(p=rows.g % 2).sort_values("g")
    pooled = fit(rows, by=("g", "p")).shrink(["x", "z"], within="p")
    assert_equals_twin(pooled, twin_of(rows, ["x", "z"], "p"), ["x", "z"])


def test_tests_intervals_and_predictions_are_normal_and_include_the_means_error():
    rows, _ = simulate([1, 2, 5, 9, 7, 12, 6, 8])
    pooled, twin = fit(rows).shrink(), twin_of(rows, NAMES, None)
    estimate, error = matrix(pooled), matrix(pooled, "std_error")
    assert_close(matrix(pooled, "p_value"), 2 * stats.norm.sf(np.abs(estimate / error)))
    assert_close(matrix(pooled, "conf_high"), estimate + stats.norm.ppf(0.975) * error)

    new = rows.assign(x=rows.x * 3 + 1)
    design = new.assign(one=1.0)[["one", "x", "z"]].to_numpy()
    variance = np.einsum("ni,nij,nj->n", design, twin.covariance[new.g], design)
    found = pooled.predict(new, interval="prediction")
    assert set(found.status) == {"ok"}
    assert_close(found.predicted, (design * estimate[new.g]).sum(axis=1))
    assert_close(found.se_fit, np.sqrt(variance), 1e-4)
    width = stats.norm.ppf(0.975) * np.sqrt(variance + twin.sigma[new.g] ** 2)
    assert_close(found.upper - found.predicted, width, 1e-4)

    augmented = pooled.augment()
    assert augmented.column_names[-2:] == ["fitted", "resid"]
    assert_close(augmented["fitted"], pooled.predict(rows).predicted)
    assert_close(augmented["resid"], rows.y - values(augmented, "fitted"), atol=1e-12)


def test_it_is_near_lmer_on_the_penguins(penguins):
    """lmer has one residual variance and no log|Σ|, and here it finds a correlation of 1."""
    rows = penguins.to_pandas().dropna()
    rows["g"] = rows.species.astype(str) + " " + rows.sex.astype(str) + " " + rows.year.astype(str)
    rows = rows.assign(x=(rows.flipper_length_mm - 200) / 10, y=rows.body_mass_g / 1000)
    raw, lmer = fit(rows[["g", "x", "y"]], "y ~ x", "g"), pd.read_csv(ROOT / "tests/r/lmer.csv")
    for terms, column, expected in [
        (None, 0, lmer.intercept),
        (None, 1, lmer.slope),
        ("x", 1, lmer.slope_alone),
    ]:
        pooled = raw.shrink(terms)
        gap = np.abs(matrix(pooled)[:, column] - expected)
        assert (gap < matrix(pooled, "std_error")[:, column]).all()
        assert gap.mean() < 0.35 * np.abs(matrix(raw)[:, column] - expected).mean()


@pytest.mark.parametrize("terms", [None, "x"])
def test_it_errs_less_than_separate_fits_and_its_intervals_cover(terms):
    sizes = np.geomspace(3, 500, 3000).astype(int)
    rows, truth = simulate(np.random.default_rng(0).permutation(sizes), pools=30)
    raw = fit(rows)
    pooled = raw.shrink(terms, within="p")
    misses = [np.abs(matrix(one) - truth) for one in (pooled, raw)]
    assert (np.mean(misses[0], axis=0) < 0.9 * np.mean(misses[1], axis=0)).all()
    covered = misses[0] < 1.96 * matrix(pooled, "std_error")
    assert_close(covered.mean(axis=0), [0.95] * 3, atol=0.02)
    # The variances are taken as known, which the thinnest groups' are not.
    assert covered[values(raw.glance(), "nobs") < 8].mean() > 0.88


@pytest.mark.parametrize("sd", [0.0, 0.2, 1.0])
def test_intervals_cover_with_only_eight_groups(sd):
    rows, _ = simulate([4, 6, 10, 15, 20, 30, 60, 100])
    rng = np.random.default_rng(1)
    truth = rng.normal(1, sd, (8, 400))
    ys = truth[rows.g] * rows[["x"]].to_numpy() + rng.normal(size=(len(rows), 400))
    pooled = fastols.ols("Y ~ x", {"Y": ys, "x": rows.x, "g": rows.g}, by="g").shrink("x")
    slopes = pooled.tidy(terms="x")
    covered = (values(slopes, "conf_low") < truth.ravel()) & (
        truth.ravel() < values(slopes, "conf_high")
    )
    assert 0.92 < covered.mean() < (0.975 if sd else 1)


def test_a_true_variance_of_zero_pools_almost_fully():
    rows, truth = simulate([10] * 2000, sd=(1, 0, 0), unequal=0)
    pooled = fit(rows).shrink()
    assert np.median(matrix(pooled, "shrinkage")[:, 1:]) > 0.9
    assert_close(matrix(pooled)[:, 1:], truth[:, 1:], atol=0.1)


def assert_others_unchanged(rows, odd, **options):
    """The models of all groups but the `odd` ones are as if those were absent."""
    others = sorted(set(rows.g) - set(odd))
    pooled = fit(rows).shrink(**options)
    without = fit(rows[rows.g.isin(others)]).shrink(**options)
    assert_tables_close(pooled.filter(g=others).tidy(), without.tidy(), 1e-4, 1e-6)
    assert_tables_close(pooled.pools(), without.pools(), 1e-5)
    return pooled.filter(g=odd)


@pytest.mark.parametrize(
    ("count", "pools", "slopes"),
    [
        (300, 1, [30]),
        (300, 1, [1e12, -1e4, 50]),
        (300, 75, [200]),
        (12, 1, [100]),
        (30, 1, [99, 99]),
    ],
)
def test_wild_groups_keep_their_own_estimates_and_spoil_no_others(count, pools, slopes):
    rows, _ = simulate([12] * count, pools=pools)
    wild = list(range(len(slopes)))
    rows["y"] += rows.x * rows.g.map(dict(enumerate(slopes))).fillna(0)
    with pytest.warns(FitWarning, match=f"{len(wild)} of {count} .* standard deviations"):
        pooled = assert_others_unchanged(rows, wild, within="p")
    assert_close(matrix(pooled), matrix(fit(rows).filter(g=wild)))
    assert (matrix(pooled, "shrinkage") == 0).all()


def test_one_absurd_row_spoils_no_other_group_nor_passes_for_precise():
    rows, _ = simulate([12] * 100, unequal=0)
    clean = fit(rows).shrink()
    rows.loc[0, "y"] = 1e9
    pooled = fit(rows).shrink()
    assert_close(matrix(pooled)[1:], matrix(clean)[1:], atol=0.35)
    assert values(pooled.glance(), "sigma")[0] > 1e8


def test_exact_fits_inform_neither_prior():
    rows, _ = simulate([10] * 60)
    rows.loc[rows.g < 40, "y"] = 3.0
    rows.loc[rows.g == 0, "y"] = 1 + rows.x + 1e-7 * rows.z**2
    exact = assert_others_unchanged(rows, list(range(40)))
    assert set(statuses(exact)) == {"ok"}
    assert (matrix(exact, "std_error") > 0.01).all()


def test_a_group_with_no_information_gets_its_pools_mean_and_one_with_invalid_rows_nothing():
    rows, _ = simulate([10] * 40, pools=2)
    rows.loc[rows.g == 0, "y"] = np.nan
    rows.loc[10, "y"] = np.inf
    pooled = assert_others_unchanged(rows, [0, 1], within="p")
    assert statuses(pooled) == ["ok", "invalid_values"]
    pool = fit(rows).shrink(within="p").pools().slice(0, 3)
    assert_close(matrix(pooled), [values(pool, "mean"), [np.nan] * 3])
    error = np.hypot(values(pool, "sd"), values(pool, "mean_std_error"))
    assert_close(matrix(pooled, "std_error")[0], error)
    assert_close(matrix(pooled, "shrinkage"), [[1] * 3, [np.nan] * 3])
    assert pool["n_models"].to_pylist() == [18] * 3


def test_a_thin_group_needs_rows_enough_for_its_free_coefficients():
    rows, _ = simulate([1, 2, *[9] * 10])
    rows.loc[rows.g == 2, "z"] = 0.0
    pooled = fit(rows).shrink("x")
    assert statuses(pooled)[:4] == ["too_few_rows", "ok", "rank_deficient", "ok"]
    assert np.isnan(matrix(pooled)[:3]).tolist() == [[1, 1, 1], [0, 0, 0], [0, 0, 1]]


def test_groups_under_min_obs_are_pooled_like_the_rest():
    rows, _ = simulate([5, 6, 7, 8, 20, 20, 20])
    assert_tables_close(fit(rows, min_obs=10).shrink().tidy(), fit(rows).shrink().tidy())


def test_a_pool_of_one_keeps_its_own_estimates():
    rows, _ = simulate([10] * 20)
    rows["p"] = (rows.g > 0).astype(int)
    raw = fit(rows)
    pooled = raw.shrink(within="p")
    assert_close(matrix(pooled)[0], matrix(raw)[0])
    ratio = values(pooled.glance(), "sigma")[0] / values(raw.glance(), "sigma")[0]
    assert_close(matrix(pooled, "std_error")[0], matrix(raw, "std_error")[0] * ratio)
    assert_close(values(pooled.pools(), "mean")[:3], matrix(raw)[0])


@pytest.mark.parametrize("value", [0.0, 2.7])
@pytest.mark.parametrize("terms", [None, ["x", "z"]])
@pytest.mark.parametrize("pools", [[0], [0, 1]])
def test_a_column_that_never_varies_in_a_pool_is_null_there_and_costs_no_other(value, terms, pools):
    rows, _ = simulate([8] * 40, pools=2, sd=(1, 0.3, 0))
    flat = rows.p.isin(pools)
    rows.loc[flat, "z"] = value
    pooled = fit(rows).shrink(terms, within="p")
    affected = pooled.filter(p=pools)
    assert set(statuses(affected)) == {"rank_deficient"}
    assert (np.isnan(matrix(affected)) == [False, False, True]).all()
    assert (matrix(affected, "shrinkage")[:, 1] > 0.05).all()
    assert pooled.pools().to_pandas().query("term == 'z'")["mean"].isna().sum() == len(pools)
    assert pooled.predict(rows).predicted.notna().all()
    assert pooled.predict(rows.assign(z=9.0)).predicted.isna().tolist() == flat.tolist()
    if len(pools) == 2:
        reduced = fit(rows, "y ~ x").shrink(terms and "x", within="p")
        for value in ("estimate", "std_error"):
            assert_close(matrix(pooled, value)[:, :2], matrix(reduced, value), 1e-5)


@pytest.mark.parametrize("sizes", [[9], [9, 9], [3] * 9])
def test_too_little_to_pool_leaves_each_its_own_estimates(sizes):
    raw = fit(simulate(sizes)[0])
    with pytest.warns(FitWarning, match="not pooled"):
        pooled = raw.shrink()
    assert_close(matrix(pooled), matrix(raw))
    assert (matrix(pooled, "shrinkage") == 0).all()
    assert pooled.pools()["sd"].null_count == 3


def test_a_search_that_does_not_end_gives_no_numbers(monkeypatch):
    rows, _ = simulate([10] * 20)
    monkeypatch.setattr(reml, "MAX_STEPS", 2)
    with pytest.warns(FitWarning, match="not_converged"):
        pooled = fit(rows).shrink()
    assert set(statuses(pooled)) == {"not_converged"}
    for table, name in [
        (pooled.tidy(), "estimate"),
        (pooled.tidy(), "shrinkage"),
        (pooled.glance(), "sigma"),
        (pooled.pools(), "mean"),
        (pooled.augment(), "fitted"),
    ]:
        assert table[name].null_count == len(table)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e7), (1e100, 1e-40), (1, 1e140)])
def test_units_and_row_order_do_not_matter(x_unit, y_unit):
    rows, _ = simulate([1, 2, 3, *range(4, 30)], pools=2)
    expected = fit(rows).shrink(within="p")
    rows = rows.assign(x=rows.x * x_unit, y=rows.y * y_unit).sample(frac=1, random_state=0)
    pooled = fit(rows).shrink(within="p")
    for value in ("estimate", "std_error"):
        assert_close(matrix(pooled, value) * [1, x_unit, 1] / y_unit, matrix(expected, value), 1e-6)
    assert_close(matrix(pooled, "shrinkage"), matrix(expected, "shrinkage"), 1e-6)


def test_the_origin_of_a_column_does_not_matter():
    rows, _ = simulate([1, 2, 3, *range(4, 30)])
    expected, pooled = fit(rows).shrink(), fit(rows.assign(x=rows.x + 1e6, y=rows.y + 1e6)).shrink()
    for value in ("estimate", "std_error"):
        assert_close(matrix(pooled, value)[:, 1:], matrix(expected, value)[:, 1:], 1e-5, 1e-6)


def test_threads_change_no_bit():
    rows, _ = simulate([6] * 12_000, pools=700)
    one, three = (fit(rows, threads=n).shrink(within="p") for n in (1, 3))
    assert one.tidy().equals(three.tidy()) and one.pools().equals(three.pools())


def test_each_formula_response_and_predictor_is_pooled_on_its_own():
    rows, _ = simulate([7] * 24, pools=3)
    rows["y2"] = simulate([7] * 24, seed=1)[0].y * 100
    for many, key, alone in [
        ('each("y*") ~ x', "response", {"y": "y ~ x", "y2": "y2 ~ x"}),
        ("y ~ each(x, z)", "predictor", {"x": "y ~ x", "z": "y ~ z"}),
        (["y ~ x", "y2 ~ x + z"], "formula", {"y ~ x": "y ~ x", "y2 ~ x + z": "y2 ~ x + z"}),
    ]:
        pooled = fit(rows, many).shrink(within="p")
        assert pooled.pools().column_names[:3] == ["p", key, "term"]
        for label, formula in alone.items():
            part, expected = pooled.filter({key: label}), fit(rows, formula).shrink(within="p")
            assert_close(matrix(part, "std_error"), matrix(expected, "std_error"), 1e-6)
            assert_close(part.pools()["mean"], expected.pools()["mean"].to_pylist(), 1e-6)


def test_pools_may_be_any_of_the_keys():
    rows, _ = simulate([7] * 24, pools=3)
    rows["store"] = (rows.g % 8).map(lambda k: f"s{k}" if k else None)
    pooled = fit(rows, by=("p", "store")).shrink("x", within="store")
    expected = fit(rows, by=("store", "p")).shrink("x", within=["store"])
    assert pooled.pools().column_names == [
        "store",
        "term",
        "mean",
        "mean_std_error",
        "sd",
        "n_models",
    ]
    assert_tables_close(pooled.pools(), expected.pools(), 1e-6)
    assert_close(pooled.predict(rows).se_fit, expected.predict(rows).se_fit, 1e-6)


def test_a_factor_is_pooled_by_its_name_and_fills_in_absent_levels():
    rows, _ = simulate([15] * 20)
    rows["f"] = np.resize(["a", "b", "c"], len(rows))
    rows = rows[(rows.g > 0) | (rows.f != "a")]
    assert statuses(fit(rows, "y ~ x + f"))[0] == "baseline_absent"
    assert statuses(fit(rows, "y ~ x + f").shrink("x"))[0] == "baseline_absent"
    pooled = fit(rows, "y ~ x + f").shrink("f")
    assert set(statuses(pooled)) == {"ok"}
    assert np.isfinite(matrix(pooled)).all() and len(pooled.pools()) == 2
    assert np.isfinite(
        pooled.predict({"p": [0], "g": [0], "x": [1], "f": ["a"]})["predicted"][0].as_py()
    )


def test_it_needs_no_rows_and_survives_saving(tmp_path):
    rows, _ = simulate([1, 2, *[9] * 30], pools=2)
    rows["y"] += 100 * (rows.g == 5)
    pooled = fit(rows).shrink(["Intercept", "x"], within="p")
    fastols.combine([fit(rows[::2]), fit(rows[1::2])]).save(tmp_path / "raw.parquet")
    merged = fastols.load(tmp_path / "raw.parquet").shrink(["Intercept", "x"], within="p")
    assert_tables_close(merged.tidy(), pooled.tidy(), 1e-5, 1e-8)

    for saved in (pooled, pooled.filter(g=[0, 5, 20])):
        saved.save(tmp_path / "pooled.parquet")
        loaded = fastols.load(tmp_path / "pooled.parquet")
        for table in ("tidy", "glance", "pools", "cov"):
            assert getattr(loaded, table)().equals(getattr(saved, table)())
        assert loaded.predict(rows, "prediction").equals(saved.predict(rows, "prediction"))


def test_a_clean_fit_gives_no_warning_and_prints_as_pooled():
    raw = fit(simulate([9] * 20)[0])
    with warnings.catch_warnings(action="error"):
        pooled = raw.shrink("x")
    assert "pooled" in repr(pooled).lower() and "pooled" in pooled.filter(g=0).summary().lower()


ROWS = simulate([12] * 8, pools=2)[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(ROWS).shrink("xx"), "Did you mean 'x'"),
        (lambda: fit(ROWS).shrink([]), "at least one"),
        (lambda: fit(ROWS).shrink(3), "3"),
        (lambda: fit(ROWS).shrink(within="x"), "within"),
        (lambda: fit(ROWS).shrink(within=["p", "g"]), "pool of its own"),
        (lambda: fit(ROWS, by=()).shrink(), "by="),
        (lambda: fit(ROWS, "y ~ poly(x, 8, raw=TRUE)").shrink(), "at most 8"),
        (lambda: fit(ROWS, "y ~ poly(x, 2)").shrink(), "differs by group"),
        (lambda: fit(ROWS, "y ~ scale(x) + z").shrink("scale(x)"), "differs by group"),
        (lambda: fit(ROWS, vcov="HC1").shrink(), "robust"),
        (lambda: fastols.select_terms("y ~ x + z", ROWS, by="g").shrink(), "select"),
        (lambda: fit(ROWS).shrink().shrink(), "pooled"),
        (lambda: fit(ROWS).shrink().with_rows(ROWS[:5]), "pooled"),
        (lambda: fastols.combine([fit(ROWS[:50]), fit(ROWS[50:]).shrink()]), "pooled"),
        (lambda: fit(ROWS).shrink().anova(), "pooled"),
        (lambda: fit(ROWS).shrink().diagnose(), "pooled"),
        (lambda: fit(ROWS).shrink().augment("leverage"), "pooled"),
        (lambda: fit(ROWS).pools(), "shrink"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_a_random_effect_in_a_formula_points_to_shrink():
    with pytest.raises(fastols.FormulaError, match="shrink"):
        fit(ROWS, "y ~ x + (1 | g)", by=())


def test_a_pool_that_confounds_two_columns_still_predicts_its_rows():
    """In pool 0, x is constant at level c, which one group lacks altogether."""
    rows, _ = simulate([15] * 40, pools=20, sd=(1, 0.5, 0))
    rows["f"] = np.resize(["a", "b", "c"], len(rows))
    rows.loc[rows.g == 1, "x"] = 0.46
    rows = rows[(rows.g > 0) | (rows.f != "c")]
    pooled = fit(rows, "y ~ x * f").shrink(within="p")
    assert statuses(pooled)[:3] == ["rank_deficient", "rank_deficient", "ok"]
    assert pooled.predict(rows).predicted.notna().all()


def test_prices_that_differ_only_between_groups_give_a_slope():
    rows, _ = simulate([10] * 200, sd=(0.1, 0, 0), unequal=0)
    level = rows.groupby("g").x.transform("first")
    rows = rows.assign(
        x=2000 + level, y=3 * level + np.random.default_rng(1).normal(size=len(rows))
    )
    pooled = fit(rows, "y ~ x").shrink()
    assert set(statuses(pooled)) == {"ok"}
    assert_close(values(pooled.pools(), "mean")[1], 3, atol=0.1)


def test_glance_measures_the_pooled_estimates_and_the_raw_ones_are_kept():
    rows, _ = simulate([6] * 20)
    for formula in ("y ~ x + z", "y ~ 0 + x + z"):
        raw = fit(rows, formula)
        pooled = raw.shrink()
        rss = np.bincount(rows.g, values(pooled.augment(), "resid") ** 2)
        assert_close(pooled.glance()["rss"], rss)
        unexplained = (1 - values(raw.glance(), "r_squared")) * rss / values(raw.glance(), "rss")
        assert_close(pooled.glance()["r_squared"], 1 - unexplained)
        extras = pooled._catalogue.parts[0].extras
        assert_close(extras["raw_estimate"], matrix(raw))
        assert_close(extras["raw_std_error"], matrix(raw, "std_error"))


def test_it_plots_and_reports_without_the_tables_of_least_squares(tmp_path):
    pooled = fit(ROWS, "y ~ x").shrink()
    one = pooled.filter(g=0)
    line = one.plot("fit").axes[0].lines[0]
    assert_close(line.get_ydata(), np.polyval(matrix(one)[0, ::-1], line.get_xdata()))
    for fitted in (pooled, one):
        fitted.report(tmp_path / "page.html")
        assert "Raw estimate" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("terms", [NAMES, ["x"]])
def test_a_decayed_fit_is_pooled_under_its_rescaled_weights(terms, tmp_path):
    """The twin's weights are w·d·Σd/Σd², and its df are the effective rows less the rank."""
    rows, _ = simulate([14, 19, 13, 24, 15, 16, 22, 14, 17, 18])
    rng = np.random.default_rng(1)
    rows = rows.assign(w=rng.uniform(0.5, 2, len(rows)), batch=rng.integers(3, size=len(rows)))
    rows.loc[rows.g == 0, "batch"] = 0  # A group that only fades.
    decayed = fit(rows[rows.batch == 0], weights="w")
    for batch, decay in ((1, 0.8), (2, 0.5)):
        decayed = decayed.with_rows(rows[rows.batch == batch], decay=decay)
    xs, ys, df = [], [], []
    for _, own in rows.groupby("g"):
        d = np.array([0.4, 0.5, 1.0])[own.batch]
        root = np.sqrt(own.w.to_numpy() * d * d.sum() / (d @ d))
        xs.append(own.assign(one=1.0)[["one", "x", "z"]].to_numpy() * root[:, None])
        ys.append(own.y.to_numpy() * root)
        df.append(d.sum() ** 2 / (d @ d) - 3)
    places = [NAMES.index(name) for name in terms]
    twin = dense_reml.shrink(xs, ys, places, [0] * len(xs), np.array(df))
    decayed.save(tmp_path / "decayed.parquet")
    for one in (decayed, fastols.load(tmp_path / "decayed.parquet")):
        assert_equals_twin(one.shrink(terms), twin, terms)


def test_a_row_that_obeys_the_aliasing_is_predicted_in_columns_that_its_group_never_had():
    rng, g = np.random.default_rng(0), np.arange(400).repeat(6)
    j, x = np.where(g % 2, rng.integers(3, size=len(g)), 0), rng.normal(size=len(g))
    rows = {"g": g, "j": j, "x": x, "y": rng.normal(size=len(g)) + j}
    new = {"g": np.arange(0, 400, 2), "j": np.full(200, 2), "x": np.zeros(200)}
    pooled = fastols.ols("y ~ x + factor(j) + j", rows, by="g").shrink()
    predicted = pooled.predict(new)["predicted"]
    assert predicted.null_count == 0
    assert abs(np.mean(predicted) - 2) < 0.2
