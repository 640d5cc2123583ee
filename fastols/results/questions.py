"""The columns of ``means`` and ``contrasts``, and the choice of each group's best formula."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from fastols.errors import DataError, shorten, suggest
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import OK, PERFECT_FIT, SATURATED
from fastols.estimators.subsets import Criterion
from fastols.formula.design import Column, Part, level_label
from fastols.inference import margins
from fastols.inference.goodness import fit_statistics
from fastols.inference.multiplicity import Adjustment
from fastols.kernels.compiler import Floats, Ints
from fastols.machine import check_memory
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.model_tables import cycled

_ROUNDING = 1e-12  # Of a sum over the same rows, in other blocks or another order.


def means(fitted: Fitted, name: str, level: float) -> Entries:
    """A row for each level of a factor."""
    factor = margins.find_factor(fitted.model, name)
    found, label = margins.means(fitted, factor, level), factor.expression.label
    levels = list(map(level_label, fitted.model.design.levels[factor]))
    column = label + "_" * (label in found)
    return Entries({column: cycled(levels, fitted.size), **found}, len(levels))


def contrasts(fitted: Fitted, name: str, against: Any, adjust: Adjustment | None) -> Entries:
    """A row for each pair of a factor's levels, or for each level ``against`` one."""
    factor = margins.find_factor(fitted.model, name)
    levels = list(map(level_label, fitted.model.design.levels[factor]))
    if against is None:
        check_memory(len(levels) ** 2 // 2, 8 * len(fitted.model.names), "contrasts")
        these, those = np.tril_indices(len(levels), -1)
    elif (control := level_label(against)) in levels:
        these = np.delete(np.arange(len(levels)), levels.index(control))
        those = np.full_like(these, levels.index(control))
    else:
        hint = suggest(control, levels)
        raise DataError(f"{shorten(against)} is not a level of {shorten(factor.label)}. {hint}")
    found = margins.contrasts(fitted, factor, (these, those), adjust)
    labels = [f"{levels[this]} - {levels[that]}" for this, that in zip(these, those, strict=True)]
    return Entries({"contrast": cycled(labels, fitted.size), **found}, len(labels))


def best(catalogue: Catalogue, criterion: Criterion) -> Catalogue:
    """Each group's best model, for each response. Ties go to the formula listed first."""
    parts, responses = catalogue.parts, _count_responses(catalogue)
    contests = [part.group * responses + part.variant % responses for part in parts]
    size = catalogue.keys.size * responses
    _require_same_rows(parts, contests, size)
    winners, tiers, losses = np.zeros(size, np.int64), np.full(size, 9), np.zeros(size)
    for number, (part, own) in enumerate(zip(parts, contests, strict=True)):
        tier, loss = _standing(part, criterion)
        wins = (tier < tiers[own]) | ((tier == tiers[own]) & (loss < losses[own]))
        won = own[wins]
        winners[won], tiers[won], losses[won] = number, tier[wins], loss[wins]
    chosen = [np.flatnonzero(winners[own] == number) for number, own in enumerate(contests)]
    return catalogue.of_models(chosen, {"formula"})


def _count_responses(catalogue: Catalogue) -> int:
    """How many responses each formula has, after checking that its models differ only in that."""
    first = catalogue.parts[0].model.formula
    for part in catalogue.parts:
        formula, design = part.model.formula, part.model.design
        if "predictor" in design.each or len(np.unique(part.variants // design.n_variants)) > 1:
            raise DataError(
                "best() chooses among a list of formulas, and these have several models in a group. "
                "List each as a formula, or choose with filter()."
            )
        if (formula.response, formula.each) != (first.response, first.each):
            raise DataError(
                f"Cannot choose between {shorten(first.text)} and {shorten(formula.text)}, whose "
                "responses differ. Compare their predictions with score(new, scale='response')."
            )
    return catalogue.parts[0].model.design.n_variants


def _standing(fitted: Fitted, criterion: Criterion) -> tuple[Ints, Floats]:
    """Each model's tier, and its loss within that; the lowest wins.

    First come perfect fits, by their size; then the usual models; then those with no spare row,
    whose fit says nothing; and last those with no estimates.
    """
    loss = {**fit_statistics(fitted), **fitted.statistics}[criterion]
    if np.isnan(usual := loss[fitted.status == OK]).all() and len(usual):
        raise DataError(f"These models have no {criterion}. Compare them with score(new).")
    if criterion == "adj_r_squared":  # Offsets and intercepts change the total, so leave that out.
        loss = np.where(np.isnan(loss), np.nan, fitted.residual_norm / np.sqrt(fitted.df_resid))
    cases = [~fitted.has_estimates, fitted.status == PERFECT_FIT]
    tier = np.select([*cases, (fitted.status == SATURATED) | np.isnan(loss)], [3, 0, 2], 1)
    return tier, np.where(tier == 1, loss, fitted.rank)


class _RowMarks(NamedTuple):
    """What some models record of their rows, apart from any formula."""

    nobs: Floats
    weight: Floats
    means: Floats  # (models, columns): before any sweep, and the response's with no offset off it.
    peaks: Floats  # The sizes that the means' rounding follows.
    places: Mapping[Column | None, int]  # ``None`` stands for the response.

    @classmethod
    def of(cls, fitted: Fitted, models: Ints) -> Self:
        """Those of some of a formula's models."""
        model, states, ranges = fitted.model, fitted.states, fitted.effects or fitted.states
        means, peaks = states.means[models], np.maximum(-ranges.low, ranges.high)[models]
        if fitted.effects is not None:
            means[:, : states.shape.width] = fitted.effects.shift[models]
        places = dict[Column | None, int](model.design.position.items())
        places[None] = places.pop(model.response)
        if offset := model.formula.offset:
            for values in (means, peaks):
                values[:, places[None]] += values[:, model.design.position[Part(offset),]]
        return cls(states.nobs[models], states.weight[models], means, peaks, places)

    def agree_with(self, other: Self) -> bool:
        """Whether the counts, the weights and the means of the columns in both are equal."""
        shared = [(k, other.places[one]) for one, k in self.places.items() if one in other.places]
        ours, theirs = np.array(shared).T
        gaps = np.abs(self.means[:, ours] - other.means[:, theirs])
        return not (
            (self.nobs != other.nobs).any()
            or (np.abs(self.weight - other.weight) > _ROUNDING * self.weight).any()
            or (gaps > _ROUNDING * np.maximum(self.peaks[:, ours], other.peaks[:, theirs])).any()
        )


def _require_same_rows(parts: Sequence[Fitted], contests: Sequence[Ints], size: int) -> None:
    """Rival models must agree in all that their states say of their rows."""
    if not any(part.states.n_dropped.any() for part in parts):
        return
    models = np.full((len(parts), size), -1)
    for own, part, contest in zip(models, parts, contests, strict=True):
        own[contest[part.has_estimates]] = np.flatnonzero(part.has_estimates)
    for (a, in_a), (b, in_b) in combinations(zip(parts, models, strict=True), 2):
        if a.model.design is b.model.design:  # One state serves both.
            continue
        both = (in_a >= 0) & (in_b >= 0)
        if not _RowMarks.of(a, in_a[both]).agree_with(_RowMarks.of(b, in_b[both])):
            raise DataError(
                f"{shorten(a.model.formula.text)} and {shorten(b.model.formula.text)} were fitted on "
                "different rows, since their columns have nulls in different places. Leave those "
                'rows out of all, as with subset="!is.na(x)".'
            )
