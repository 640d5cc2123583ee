"""Plots of a few models, of chosen terms, and in the caller's axes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

from fastols import DataError, ols
from tests.awkward import DATA
from tests.plots.test_plots import FRAME, band_at, points, texts
from tests.support import assert_close


def assert_follows(line, formula, rows, **others):
    x, y = line.get_data()
    assert_close(y, smf.ols(formula, rows).fit().predict(pd.DataFrame({"x": x, **others})))


def test_each_group_has_a_panel_on_the_same_scales():
    panels = ols("y ~ x", DATA, by="g").plot("fit").axes
    for axes, (name, rows) in zip(panels, FRAME.groupby("g"), strict=True):
        assert axes.get_title() == name
        assert_close(points(axes), [rows.x, rows.y])
        assert_follows(axes.lines[0], "y ~ x", rows)
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in panels}) == 1


def test_a_level_keeps_its_colour_in_a_group_that_lacks_another():
    with pytest.warns(UserWarning):
        fit = ols("y ~ x + g", DATA, by="h", subset="h | g != 'b'")
    lacking, whole = ([line.get_color() for line in axes.lines] for axes in fit.plot("fit").axes)
    assert lacking == [whole[0], whole[2]]


def test_formulas_are_overlaid_along_the_predictor_that_they_share():
    formulas = ["y ~ z + x", "y ~ np.log(x)"]
    figure = ols(formulas, DATA).plot("fit")
    (axes,) = figure.axes
    assert [text.get_text() for text in figure.legends[0].texts] == formulas
    assert_close(points(axes), [FRAME.x, FRAME.y])
    for line, formula in zip(axes.lines, formulas, strict=True):
        assert_follows(line, formula, FRAME, z=FRAME.z.mean())


def test_a_condition_on_text_has_a_curve_for_each_outcome():
    formula = "y ~ x + I(x * (g == 'a'))"
    for line, g in zip(ols(formula, DATA).plot("fit").axes[0].lines, "ba", strict=True):
        assert_follows(line, formula, FRAME, g=g)


def test_a_part_of_a_time_is_the_axis():
    (axes,) = ols("y ~ weekday(day)", DATA).plot("fit").axes
    assert axes.get_xlabel() == "weekday(day)"
    assert_follows(axes.lines[0], "y ~ x", FRAME.assign(x=FRAME.id % 7 + 1))


def test_absorbed_effects_are_taken_out_of_the_curve_and_the_points():
    reference = smf.ols("y ~ x + g + h", FRAME).fit()
    (axes,) = ols("y ~ x | g + h", DATA).plot("fit").axes
    (x, y), slope, mean = axes.lines[0].get_data(), reference.params["x"], FRAME.x.mean()
    assert_close(y, slope * (x - mean))
    assert_close(points(axes)[1], slope * (FRAME.x - mean) + reference.resid)
    assert_close(
        band_at(axes.collections[1], x[-1]), reference.conf_int().loc["x"] * (x[-1] - mean)
    )


def test_coefficients_of_very_different_sizes_are_all_legible():
    reference = smf.ols("y ~ I(x * 1e6) + z", FRAME).fit()
    figure = ols("y ~ I(x * 1e6) + z", DATA).plot("coef")
    limits = reference.conf_int().to_numpy()[1:]
    drawn = [segment[:, 0] for segment in figure.axes[0].collections[0].get_segments()]
    assert_close(drawn, limits / np.abs(limits).max(axis=1, keepdims=True))
    assert f"{reference.params['z']:.4g}  ({limits[1, 0]:.4g} to {limits[1, 1]:.4g})" in texts(
        figure
    )


def test_terms_choose_and_order_what_is_drawn():
    fit = ols("y ~ x + z + g", DATA)
    for kind, names in {"coef": ["g[T.b]", "g[T.c]", "x"], "vif": ["g", "x"]}.items():
        ticks = fit.plot(kind, terms=["g", "x"]).axes[0].get_yticklabels()
        assert [tick.get_text() for tick in ticks] == names
    assert [axes.get_xlabel() for axes in fit.plot("fit", terms="z").axes] == ["z"]
    assert [axes.get_title() for axes in ols("y ~ x", DATA, by="g").plot(terms="x").axes] == ["x"]


def test_single_panels_go_into_the_callers_axes():
    fit, figure = ols("y ~ x + g", DATA), Figure()
    many = ols("y ~ 1", {"y": FRAME.y.tolist() * 2, "k": np.arange(120) // 2}, by="k")
    kinds = [
        "cooks",
        "residuals",
        "qq",
        "scale_location",
        "leverage",
        "histogram",
        "fit",
        "vif",
        "coef",
    ]
    *all_axes, last = figure.subplots(10)
    for kind, axes in zip(kinds, all_axes, strict=True):
        assert fit.plot(kind, ax=axes) is figure and axes.has_data()
    assert many.plot(ax=last) is figure and last.has_data()
    cooks = smf.ols("y ~ x + g", FRAME).fit().get_influence().cooks_distance[0]
    assert_close([stem[1, 1] for stem in all_axes[0].collections[0].get_segments()], cooks)
    assert len(figure.axes) == 10 and not figure.legends and not figure.get_suptitle()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("diagnostics", {"ax": Figure().subplots()}, "has 6"),
        ("cooks", {"ax": Figure()}, "one Matplotlib Axes"),
        ("cooks", {"terms": "x"}, "not for 'cooks'"),
        ("coef", {"terms": []}, "at least one"),
        *((kind, {"terms": "xx"}, "'xx'") for kind in ("coef", "fit", "vif")),
    ],
)
def test_bad_choices_are_named(kind, options, message):
    with pytest.raises(DataError, match=message):
        ols("y ~ x", DATA).plot(kind, **options)
