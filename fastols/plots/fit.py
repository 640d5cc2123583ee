"""The fit plot: the rows of one model or of a few, with their curves, surface or means."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastols.errors import DataError, shorten, suggest
from fastols.formula.syntax import Node
from fastols.plots import canvas, curves
from fastols.plots.canvas import (
    ACCENT,
    COLOURS,
    GREY,
    MAIN,
    MOST_PANELS,
    WHOLE,
    Request,
    label,
    name_axes,
    on_axis,
)
from fastols.plots.curves import Levels
from fastols.plots.models import LEVEL, ManyModels, OneModel
from fastols.plots.thinning import visible
from fastols.results.singles import singles

_MESH_POINTS, _MOST_STRIPS = 25, 40
_BANDS = f"Bands are {LEVEL:.0%} confidence intervals."
_BARS = f"Bars are {LEVEL:.0%} confidence intervals of the fitted values."
_AT_MEANS = " Any other predictors stand at their means."
_PARTIAL = " A point is its curve plus its residual."
_ABSORBED = " The effects are taken out, and heights are measured from the fit at the means."
_TOO_MANY = (
    f"plot('fit') draws up to {MOST_PANELS} panels, with up to {len(COLOURS)} formulas in each, "
    "and this Fit has {:,} models. Choose some with filter(), or use plot('coef')."
)


class _Panel(NamedTuple):
    """Some models of one group and response, each with its node for the horizontal axis."""

    title: str
    models: list[tuple[OneModel, Node | None]]


def plot_fit(model: OneModel, request: Request = WHOLE) -> Figure:
    """The rows and the fit, in the form that suits the model's predictors."""
    model.require_estimates()
    chosen = [_predictors(model)[name] for name in _checked([model], request.terms)]
    dated = any(canvas.is_dated(model.type_of(x)) for x in chosen)
    plain = not (dated or model.factors or model.conditions or model.formula.offsets)
    if len(chosen) == 2 and plain and request == WHOLE and not model.formula.effects:
        return _plot_surface(model)
    panels = [_Panel("", [(model, x)]) for x in chosen[:MOST_PANELS]]
    panels = panels or [_Panel("", [(model, None)])]
    note = canvas.first_of(MOST_PANELS, len(chosen), "predictors")
    return _plot_panels(model.title, panels, note, request.ax)


def plot_fits(many: ManyModels, request: Request = WHOLE) -> Figure:
    """A panel for each group, response and predictor, in which its models are overlaid."""
    groups = np.unique(np.concatenate([part.group for part in many.catalogue.parts]))
    if len(groups) > MOST_PANELS or len(many) > MOST_PANELS * len(COLOURS):
        raise DataError(_TOO_MANY.format(len(many)))
    models = [one for one in map(OneModel, singles(many.catalogue)) if one.has_estimates]
    many.require_estimates()
    names, panels = _checked(models, request.terms), dict[Any, _Panel]()
    for model in models:
        own = _predictors(model)
        chosen: list[Any] = [name for name in names if name in own]
        for name in chosen if request.terms else chosen[:1] or [None]:
            key = model.fitted.group[0], model.response, name
            panel = panels.setdefault(key, _Panel(model.group_name, []))
            panel.models.append((model, own.get(name)))
    if len(panels) > MOST_PANELS or any(len(one.models) > len(COLOURS) for one in panels.values()):
        raise DataError(_TOO_MANY.format(len(many)))
    failed = len(many) - len(models)
    note = f" Models with no estimates ({failed}) are left out." * bool(failed)
    return _plot_panels(many.title, list(panels.values()), note, request.ax)


def _predictors(model: OneModel) -> dict[str, Node]:
    return {model.resolved(node).label: node for node in model.predictors}


def _checked(models: Sequence[OneModel], terms: Sequence[str] | None) -> Sequence[str]:
    """The predictors that were asked for, or else all, with those of the most models first."""
    counts = Counter(name for model in models for name in _predictors(model))
    for name in terms or ():
        if name not in counts:
            raise DataError(
                f"The fit is drawn along a numeric column of the formula, and {shorten(name)} is "
                f"not one. {suggest(str(name), list(counts))}"
            )
    return terms or [name for name, _ in counts.most_common()]


def _plot_panels(title: str, panels: Sequence[_Panel], note: str, ax: Axes | None) -> Figure:
    """Colours tell overlaid models apart or, if there are none, levels."""
    drawn = [pair for panel in panels for pair in panel.models]
    overlaid = any(len(panel.models) > 1 for panel in panels)
    levels = {
        id(one): curves.find_levels(one, len(COLOURS) if x else _MOST_STRIPS) for one, x in drawn
    }
    lined = [levels[id(one)] for one, x in drawn if x]
    if overlaid:
        legend, names = "", [one.rival_name for one, _ in drawn]
    else:
        legend = next((own.title for own in lined if own.title), "")
        names = [name for own in lined for name in own.names]
    palette = dict(zip(dict.fromkeys(names), COLOURS, strict=False))
    strips = max((len(levels[id(one)].names) for one, x in drawn if not x), default=0)
    height = max(1 + 0.3 * strips, 2.6 if not lined else 4.0 if len(panels) == 1 else 3.0)
    note = _note(drawn, overlaid) + max((own.note for own in levels.values()), key=len) + note
    figure, all_axes = canvas.panels(title, len(panels), height, note.strip(), ax)
    for axes, panel in zip(all_axes, panels, strict=True):
        for place, (model, x) in enumerate(panel.models):
            colour = palette.get(model.rival_name, GREY) if overlaid else None
            if x is None:
                _draw_means(axes, model, levels[id(model)], colour or ACCENT)
                continue
            if not place:
                _draw_points(axes, model, x, levels[id(model)], None if overlaid else palette)
            _draw_curves(axes, model, x, levels[id(model)], colour or palette)
        axes.set_title(label(panel.title), fontsize=10)
    _share_limits(all_axes)
    canvas.add_legend(ax or figure, legend, list(palette))
    return figure


def _note(drawn: Sequence[tuple[OneModel, Node | None]], overlaid: bool) -> str:
    lined = [model for model, x in drawn if x]
    note = _BARS if not lined else "" if overlaid else _BANDS
    note *= not drawn[0][0].catalogue.spec.refusal("confidence")
    if any(map(curves.is_adjusted, lined)):
        note += _AT_MEANS + _PARTIAL * (not overlaid)
    return note + _ABSORBED * any(model.formula.effects for model, _ in drawn)


def _share_limits(all_axes: Sequence[Axes]) -> None:
    """Panels of the same two things get the same limits, so that their slopes can be compared."""
    alike: dict[tuple[str, str], list[Axes]] = {}
    for axes in all_axes:
        alike.setdefault((axes.get_xlabel(), axes.get_ylabel()), []).append(axes)
    for same in (same for same in alike.values() if len(same) > 1):
        limits = np.array([(axes.get_xlim(), axes.get_ylim()) for axes in same])
        x, y = np.column_stack([limits.min(axis=(0, 2)), limits.max(axis=(0, 2))])
        for axes in same:
            axes.set_xlim(*x)
            if not axes.yaxis_inverted():  # Else it lists levels.
                axes.set_ylim(*y)


def _draw_points(
    axes: Axes, model: OneModel, x: Node, levels: Levels, palette: Mapping[str, str] | None
) -> None:
    """Overlaid models have no ``palette``, and share the plain responses, in grey."""
    adjusted = curves.is_adjusted(model) if palette is not None else bool(model.formula.effects)
    kind, (shown, y) = model.type_of(x), curves.points(model, x, adjusted)
    colours = np.array([*((palette or {}).get(name, GREY) for name in levels.names), "#bbbbbb"])
    plain = GREY if palette is None else None if levels.names else MAIN
    at = on_axis(model.rows[x][shown], kind)
    axes.scatter(at, y, c=plain or colours[levels.of_rows[shown]], **canvas.dots(len(shown)))
    canvas.tick_dates(axes.xaxis, kind)
    name_axes(axes, x=model.resolved(x).label, y=model.response.label + ", adjusted" * adjusted)


def _draw_curves(
    axes: Axes, model: OneModel, x: Node, levels: Levels, colours: Mapping[str, str] | str
) -> None:
    """With a colour and a band for each level or, among overlaid models, one colour and no bands."""
    for level, name in enumerate(levels.names or [None]):
        band = curves.band(model, x, levels, level)
        if isinstance(colours, str):
            colour = colours
        else:
            colour = ACCENT if name is None else colours.get(name, GREY)
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(band.x, band.y, color=colour, marker="o" if len(band.x) == 1 else "")


def _draw_means(axes: Axes, model: OneModel, levels: Levels, colour: str) -> None:
    """For a model with no numeric predictor: a strip of points and an interval for each level."""
    means, half_width = curves.evaluate(model, levels.examples, {})
    adjusted = curves.is_adjusted(model)
    y = means[levels.of_rows] + model.rows["resid"] if adjusted else model.observed
    shown = visible(np.where(levels.of_rows < 0, np.nan, levels.of_rows), y)
    jitter, places = np.random.default_rng(0).uniform(-0.25, 0.25, len(shown)), range(len(means))
    axes.scatter(y[shown], levels.of_rows[shown] + jitter, color=MAIN, **canvas.dots(len(shown)))
    axes.hlines(places, means - half_width, means + half_width, color=colour, linewidth=3)
    axes.plot(means, places, "|", color="black", markersize=14)
    canvas.list_names(axes, levels.names or ["All rows"])
    name_axes(axes, x=model.response.label + ", adjusted" * adjusted, y=levels.title)


def _plot_surface(model: OneModel) -> Figure:
    """For two numeric predictors: the rows and the fitted surface, in three dimensions."""
    first, second = model.predictors
    points = [model.rows[first], model.rows[second], model.observed]
    x, y = np.meshgrid(*(np.linspace(one.min(), one.max(), _MESH_POINTS) for one in points[:2]))
    z, _ = curves.evaluate(model, np.array([0]), {first: x.ravel(), second: y.ravel()})
    names = [model.resolved(node).label for node in (first, second, model.response)]
    shown = visible(*points)

    figure = canvas.new_figure(model.title, 6.8, 5.6)
    axes: Any = figure.add_subplot(projection="3d")
    axes.plot_surface(x, y, z.reshape(x.shape), color=ACCENT, alpha=0.22, linewidth=0, shade=False)
    axes.scatter(
        *(one[shown] for one in points), color=MAIN, depthshade=False, **canvas.dots(len(shown))
    )
    for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), names, strict=True):
        axis.set_label_text(label(name), fontsize=9)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    axes.view_init(elev=20, azim=-55)
    axes.set_box_aspect(None, zoom=0.95)
    return figure
