"""What is drawn equals what statsmodels and NumPy compute."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from matplotlib.text import Text
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fastols
from fastols import DataError, ols
from tests.awkward import DATA, LIMITED, MANY, MARKUP, ORDINARY, marked_up
from tests.support import assert_close, run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::fastols.FitWarning")

KINDS = ["diagnostics", "fit", "vif", "coef"]
FRAME = DATA.to_pandas()


def points(axes):
    return np.asarray(axes.collections[0].get_offsets()).T


def texts(figure):
    """Every label as it is printed. Drawing raises if one is taken for mathematics."""
    figure.draw_without_rendering()
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def band_at(band, x):
    corners = band.get_paths()[0].vertices
    edges = corners[corners[:, 0] == x, 1]
    return edges.min(), edges.max()


def test_diagnostic_panels_hold_the_influence_measures():
    reference = smf.ols("y ~ x + z + g", FRAME).fit()
    influence = reference.get_influence()
    standardised, cooks = influence.resid_studentized_internal, influence.cooks_distance[0]
    residuals, qq, scale, leverage, distance, histogram = ols("y ~ x + z + g", DATA).plot().axes
    assert_close(points(residuals), [reference.fittedvalues, reference.resid])
    normal = stats.norm.ppf((stats.rankdata(standardised) - 0.5) / 60)
    assert_close(points(qq), [normal, standardised])
    assert_close(points(scale)[1], np.sqrt(np.abs(standardised)))
    assert_close(points(leverage), [influence.hat_matrix_diag, standardised])
    assert_close([stem[1, 1] for stem in distance.collections[0].get_segments()], cooks)
    assert [text.get_text() for text in distance.texts] == list(map(str, np.argsort(-cooks)[:3]))
    counts, edges, _ = histogram.patches[0].get_data()
    assert counts.sum() == 60
    assert_close(edges[[0, -1]], [standardised.min(), standardised.max()])
    h, r = leverage.lines[-1].get_data()
    assert_close(r**2 * h / (5 * (1 - h)), 1.0)


def test_the_smoother_follows_lowess():
    axes = ols("I(x^2) ~ x", DATA).plot().axes[0]
    (fitted, resid), (at, smoothed) = points(axes), axes.lines[3].get_data()
    assert_close(smoothed, lowess(resid, fitted, it=0, xvals=at), atol=0.03 * np.ptp(resid))


def test_weighted_residuals_are_scaled_and_rows_keep_their_index():
    frame = FRAME.set_index("row " + FRAME.id.astype(str))
    frame.loc["row 50", "y"] += 40
    reference = smf.wls("y ~ x", frame[frame.w > 0], weights=frame.w[frame.w > 0]).fit()
    axes = ols("y ~ x", frame, weights="w").plot().axes[0]
    assert_close(points(axes)[1], reference.wresid)
    assert axes.texts[0].get_text() == "row 50"


@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_each_level_has_its_curve_and_band(vcov):
    formula = "y ~ (x + np.log(x)) * g"
    reference = smf.ols(formula, FRAME).fit(
        use_t=True, cov_type=vcov.replace("classical", "nonrobust")
    )
    (axes,) = ols(formula, DATA, vcov=vcov).plot("fit").axes
    assert_close(points(axes), [FRAME.x, FRAME.y])
    for level, line, band in zip("abc", axes.lines, axes.collections[1:], strict=True):
        x, y = line.get_data()
        expected = reference.get_prediction(pd.DataFrame({"x": x, "g": level}))
        assert_close(x[[0, -1]], FRAME.x[FRAME.g == level].agg(["min", "max"]))
        assert_close(y, expected.predicted_mean)
        assert_close(band_at(band, x[7]), expected.conf_int()[7])


def test_with_more_predictors_the_points_are_partial_residuals():
    reference = smf.ols("y ~ x + z + w", FRAME).fit()
    adjusted = reference.predict(FRAME.assign(z=FRAME.z.mean(), w=FRAME.w.mean())) + reference.resid
    figure = ols("y ~ x + z + w", DATA).plot("fit")
    assert [axes.get_xlabel() for axes in figure.axes] == ["x", "z", "w"]
    assert_close(points(figure.axes[0])[1], adjusted)


def test_two_numeric_predictors_give_a_plane():
    (axes,) = ols("I(1 + 2 * x - z) ~ x + z", DATA).plot("fit").axes
    corners = [1 + 2 * FRAME.x.min() - FRAME.z.max(), 1 + 2 * FRAME.x.max() - FRAME.z.min()]
    assert axes.name == "3d"
    assert_close(axes.zz_dataLim.intervalx, corners)


def test_factors_alone_give_their_means():
    (axes,) = ols("y ~ g", DATA).plot("fit").axes
    assert_close(axes.lines[0].get_xdata(), FRAME.groupby("g").y.mean())


@pytest.mark.parametrize("column", ["day", "time"])
def test_dates_stay_dates(column):
    x = ols(f"y ~ {column}", DATA).plot("fit").axes[0].lines[0].get_xdata()
    assert list(x[[0, -1]]) == list(DATA[column].to_numpy()[[0, -1]])


def test_vif_bars_and_their_line():
    (axes,) = ols("y ~ x + z + w", DATA).plot("vif").axes
    design = smf.ols("y ~ x + z + w", FRAME).exog
    expected = [variance_inflation_factor(design, k) for k in (1, 2, 3)]
    assert_close([bar.get_width() for bar in axes.patches], expected)
    assert axes.lines[0].get_xdata()[0] == 5 < axes.get_xlim()[1]


def test_few_groups_are_listed_with_intervals():
    axes = ols("y ~ x", DATA, by="g").plot().axes[1]
    fits = [smf.ols("y ~ x", rows).fit() for _, rows in FRAME.groupby("g")]
    assert_close(axes.lines[0].get_xdata(), [fit.params["x"] for fit in fits])
    intervals = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    assert_close(intervals, [fit.conf_int().loc["x"] for fit in fits])


def test_a_coefficient_that_some_models_lack_stays_with_its_own():
    axes = ols(["y ~ x", "y ~ z"], DATA, by="h").plot().axes[2]
    slopes = [np.polyfit(rows.z, rows.y, 1)[0] for _, rows in FRAME.groupby("h")]
    assert_close(axes.lines[0].get_xdata(), [np.nan, slopes[0], np.nan, slopes[1]])


def test_many_groups_become_a_distribution_that_names_its_outlier():
    random, group = np.random.default_rng(0), np.arange(100_000) // 5
    x = random.normal(size=len(group))
    y = np.where(group == 777, 1e4, 1) * x + 0.01 * random.normal(size=len(group))
    *_, bulk, whole = ols("y ~ x", {"y": y, "x": x, "g": group}, by="g").plot().axes
    assert bulk.get_xlim()[1] < 2 and whole.get_xlim()[1] > 1e4
    assert whole.texts[1].get_text() == "777"


def test_thinning_keeps_lone_points():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 200_000))
    y[[5, 100_000, 199_999]] = 40, 25, -30
    fit = ols("y ~ x", {"x": x, "y": y})
    for figure in (fit.plot("fit"), fit.plot()):
        shown = points(figure.axes[0])[1]
        assert len(shown) < 20_000
        assert_close(np.sort(shown[np.abs(shown) > 20]), [-30, 25, 40], atol=0.1)


def test_rolling_paths_are_in_time_order_for_each_group():
    shuffled = FRAME.sample(frac=1, random_state=0)
    figure = fastols.rolling("y ~ x", shuffled, window=10, order_by="id", by="g").plot()
    assert [text.get_text() for text in figure.legends[0].texts] == ["a", "b", "c"]
    for line, (_, rows) in zip(figure.axes[1].lines, FRAME.groupby("g"), strict=True):
        assert_close(line.get_xdata(), rows.id)
        assert_close(line.get_ydata(), rows.x.rolling(10).cov(rows.y) / rows.x.rolling(10).var())


def test_a_long_path_keeps_its_spike():
    y = np.zeros(50_000)
    y[31_415] = 300
    (line,) = fastols.rolling("y ~ 1", {"y": y}, window=3).plot().axes[0].lines
    assert len(line.get_ydata()) <= 2000
    assert_close(np.nanmax(line.get_ydata()), 100.0)


def test_many_rolling_groups_give_their_median_and_range(gapminder):
    fit = fastols.rolling("lifeExp ~ 1", gapminder, window=2, order_by="year", by="country")
    means = gapminder.to_pandas().query("year >= 2002").groupby("country").lifeExp.mean()
    (axes,) = fit.plot().axes
    assert_close(axes.lines[0].get_ydata()[-1], means.median())
    assert_close(band_at(axes.collections[0], 2007), means.agg(["min", "max"]))


@pytest.mark.parametrize("order_by", [None, "day", "time", "g"])
def test_rolling_takes_any_order_and_a_filter(order_by):
    data = pa.table(DATA).to_pandas().astype({"g": pd.CategoricalDtype(ordered=True)})
    fit = fastols.rolling("y ~ x", data, window=5, order_by=order_by, by="h", subset="id != 7")
    figure = fit.filter(h=False).plot()
    assert [len(line.get_xdata()) for line in figure.axes[0].lines] == [29]
    assert "False" in texts(figure)
    with pytest.raises(DataError, match="No window"):
        fit.filter(status="too_few_rows").plot()


def test_pairs(penguins):
    frame, names = penguins.to_pandas(), ["bill_length_mm", "body_mass_g", "species", "sex"]
    figure = fastols.pairs(penguins, names, color="island")
    grid = np.reshape(figure.axes, (4, 4))
    assert grid[0, 1].texts[0].get_text() == f"{frame.bill_length_mm.corr(frame.body_mass_g):.2f}"
    assert_close(points(grid[1, 0]), frame[names[:2]].dropna().T)
    medians = [line.get_ydata()[0] for line in grid[1, 2].lines if line.get_color() == "#d55e00"]
    assert_close(medians, frame.groupby("species").body_mass_g.median())
    assert "Torgersen" in texts(figure)


def test_pairs_copes_with_empty_and_constant_columns():
    data = {"a": [1.0, 1.0, 1.0], "b": [np.nan, np.inf, np.nan], "c": pa.nulls(3, pa.string())}
    assert "undefined" in texts(fastols.pairs(data | {"d": ["u", None, "v"]}, list("abcd"), "d"))


@pytest.mark.parametrize(
    ("columns", "color", "message"),
    [(["x"], None, "2 to 12"), (["x", "y"], "id", "60 levels"), (["x", "yy"], None, "'y'")],
)
def test_pairs_refuses(columns, color, message):
    with pytest.raises(fastols.FastolsError, match=message):
        fastols.pairs(DATA, columns, color)


def test_names_stay_text():
    data = marked_up()
    fit = ols(f"y ~ `{MARKUP}` + _g", data)
    assert texts(fit.plot("fit")).count(MARKUP) == 2  # The axis and the legend.
    figures = [fit.plot("vif"), fit.plot("coef"), ols("y ~ 1", data, by="_g").plot()]
    figures += [
        fastols.pairs(data, color="_g"),
        fastols.rolling("y ~ 1", data, window=3, by="_g").plot(),
    ]
    for figure in figures:
        assert MARKUP in texts(figure)


@pytest.mark.parametrize("name", LIMITED)
def test_a_fit_that_lacks_something_draws_or_says_why_not(name):
    make, refused = LIMITED[name]
    fit = make()
    for kind in {*KINDS, *refused}:
        if kind in refused:
            with pytest.raises(DataError):
                fit.plot(kind)
        else:
            assert texts(fit.plot(kind))


@pytest.mark.parametrize("name", ORDINARY)
def test_every_usable_row_is_drawn(name):
    fit = ORDINARY[name]()
    rows = fit.augment()
    fitted = rows.filter(rows["leverage"].is_valid())["fitted"]
    assert_close(points(fit.plot().axes[0])[0], fitted.to_pylist())
    assert fit.plot("fit").axes and fit.plot("coef").axes


@pytest.mark.parametrize("name", MANY)
def test_several_models_draw_their_estimates_and_no_diagnostics(name):
    fit = MANY[name]()
    assert "Intercept" in texts(fit.plot())
    with pytest.raises(DataError, match="filter"):
        fit.plot("cooks")
    if name in ("all equal", "unpickled"):
        with pytest.raises(DataError, match=r"up to 12 panels|needs the rows"):
            fit.plot("fit")
    else:
        assert texts(fit.plot("fit"))


def test_an_unknown_kind_lists_the_choices():
    with pytest.raises(DataError, match="'diagnostics'"):
        ols("y ~ x", DATA).plot("pie")


def test_matplotlib_is_imported_late_and_pyplot_never():
    code = """
import sys, fastols
fit = fastols.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
assert "matplotlib" not in sys.modules
assert fit.plot()._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr


def test_a_missing_extra_gives_the_install_command():
    code = "import sys, fastols; sys.modules['matplotlib'] = None; fastols.pairs({})"
    last_line = run_python("-c", code).stderr.splitlines()[-1]
    assert last_line.startswith("ModuleNotFoundError") and 'pip install ".[plot]"' in last_line


def test_a_row_is_named_by_its_position_among_scattered_groups():
    """So many groups that rows are sorted in several spans, of which the outlier is in the last."""
    rng, n = np.random.default_rng(0), 1_000_000
    x, y = rng.normal(size=(2, n))
    g = rng.integers(0, 8_000, n)
    y[-5] = 50
    figure = fastols.ols("y ~ x", {"g": g, "x": x, "y": y}, by="g").filter(g=g[-5]).plot()
    assert str(n - 5) in [text.get_text() for text in figure.axes[0].texts]


def test_a_penalised_fit_has_the_diagnostics_that_need_no_leverage():
    x, y = FRAME.x - FRAME.x.mean(), FRAME.y - FRAME.y.mean()
    fitted = FRAME.y.mean() + x * (x @ y) / (x @ x) / (1 + 0.7 / FRAME.y.std(ddof=0))
    figure = fastols.ridge("y ~ x", DATA, penalty=0.7).plot("diagnostics")
    assert_close(points(figure.axes[0]), [fitted, FRAME.y - fitted])
    assert len(figure.axes) == 4 and texts(figure)


def test_a_penalised_fit_with_no_residuals_has_no_diagnostics():
    fit = fastols.lasso("y ~ x", FRAME.assign(y=2.0), penalty=0.1)
    with pytest.raises(DataError, match="no residuals"):
        fit.plot("diagnostics")
