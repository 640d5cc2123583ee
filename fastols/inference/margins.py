"""Averages and differences over the levels of factors: marginal means, and the tests of type 3.

A column is a product of parts, so its average over a grid of levels is the product of its parts'
averages. No grid is listed, and nothing here depends on how the factors are coded.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastols.errors import DataError, FormulaError, shorten, suggest
from fastols.estimators.fitted import Fitted
from fastols.formula.coding import CodedTerm
from fastols.formula.design import Column, Input, Model, Part
from fastols.formula.names import loosely
from fastols.formula.syntax import Node
from fastols.formula.variables import SumContrast, Variable
from fastols.inference.coefficients import errors_of
from fastols.inference.curves import inputs_at
from fastols.inference.distributions import f_tail, t_quantile
from fastols.inference.multiplicity import Adjustment, adjust_p_values
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.machine import check_memory

_NEGLIGIBLE = 1e-8


class Estimates(NamedTuple):
    """Some linear combinations of each model's coefficients."""

    values: Floats  # (models, combinations); NaN where the rows cannot determine one.
    loadings: Floats  # With a last axis: their weights on the effects.


class Combiner:
    """Estimates linear combinations of the coefficients."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.whitening = fitted, fitted.whitening
        self.estimate = np.where(fitted.kept, fitted.estimate, 0.0)
        self.means = fitted.states.means[:, fitted.model.positions]
        if fitted.model.formula.intercept:  # About the means, it is the response's mean.
            self.estimate[:, 0] = self.means[:, -1] + (0.0 if fitted.lift is None else fitted.lift)
        self.aliased = fitted.included & ~fitted.kept & fitted.has_estimates[:, None]
        self.deficient = np.flatnonzero(self.aliased.any(axis=1))

    def __call__(self, weights: Floats) -> Estimates:
        """``weights`` (models, combinations, coefficients) are used up."""
        fitted = self.fitted
        if fitted.model.formula.intercept and weights[:, :, 0].any():
            weights[:, :, 1:] -= weights[:, :, :1] * self.means[:, None, 1:-1]
        if fitted.selected:
            np.copyto(weights, 0.0, where=~fitted.included[:, None, :])
        values = np.einsum("mqp,mp->mq", weights, self.estimate)
        values[~fitted.has_estimates] = np.nan
        if len(some := self.deficient):
            values[some] += np.where(self._determined(weights[some]), 0.0, np.nan)
        return Estimates(values, weights @ self.whitening)

    def _determined(self, weights: Floats) -> Flags:
        """Whether weights vanish on every combination of columns that is zero in the rows.

        Columns are measured in their ranges, so that the test has no units.
        """
        fitted, some = self.fitted, self.deficient
        zeros = np.where(self.aliased[some, None, :], fitted.unmasked_root[some], 0.0)
        columns = fitted.model.positions[:-1]
        low, high = (bound[some][:, columns] for bound in (fitted.states.low, fitted.states.high))
        ranges = peaks = np.maximum(-low, high)
        if fitted.model.formula.intercept:
            ranges = high - low + 4 / _NEGLIGIBLE * fitted.tolerance[some, :-1] * peaks
            ranges[:, 0], zeros[:, 0] = 1.0, 0.0
        ranges = np.maximum(ranges, 1e-150)
        size = (np.abs(weights) / ranges[:, None, :]).max(axis=2, keepdims=True)
        allowed = _NEGLIGIBLE * size * (ranges[:, None, :] @ np.abs(zeros))
        return (np.abs(weights @ zeros) <= allowed).all(axis=2)


def _numeric_parts(column: Column) -> frozenset[Part]:
    return frozenset(part for part in column if isinstance(part.input, Node))


def _coding(model: Model, factor: Variable) -> Floats:
    """(levels, coefficients): a factor's part of each column at each level, or 1 if it has none."""
    code = {level: k for k, level in enumerate(model.design.levels[factor])}
    coding = np.ones((len(code), len(model.coefficients)))
    for j, coefficient in enumerate(model.coefficients):
        for part in coefficient.column:
            if part.input == factor:
                coding[:, j] = np.arange(len(code)) == code[part.level]
            elif isinstance(part.input, SumContrast) and part.input.factor == factor:
                coding[:, j] = 0.0
                coding[[part.input.code, part.input.last], j] = 1.0, -1.0
    return coding


class _Factor(NamedTuple):
    """A factor in each model, which knows only the levels of its own rows."""

    coding: Floats
    seen: Flags  # (models, levels)
    average: Floats  # (models, 1, coefficients): the coding's, with those levels weighted equally.

    def levels(self) -> Floats:
        """(models, levels, coefficients): the coding, with zeros for a level that is not seen."""
        return self.seen[:, :, None] * self.coding

    def differences(self) -> Floats:
        """The same for each later level, less the model's first."""
        first = self.coding[self.seen.argmax(axis=1)]
        return self.seen[:, 1:, None] * (self.coding[1:] - first[:, None, :])


def _factors(fitted: Fitted) -> dict[Variable, _Factor]:
    model, found = fitted.model, {}
    for factor in model.factors:
        coding = _coding(model, factor)
        seen = fitted.states.seen[:, model.design.level_slices[factor]] > 0
        average = np.einsum("ml,lp->mp", seen.astype(float), coding) / seen.sum(axis=1)[:, None]
        found[factor] = _Factor(coding, seen, average[:, None, :])
    return found


def type_3_hypotheses(fitted: Fitted) -> Iterator[Estimates]:
    """For each term, combinations that are all zero just if its coefficients in sum coding are.

    They are the term's own differences of levels, averaged over the other factors, of all the
    columns that have its numeric parts. Those that are not rows of zeros are independent.
    """
    model, factors, combine = fitted.model, _factors(fitted), Combiner(fitted)
    kinds: dict[frozenset[Part], int] = {}
    numeric = (_numeric_parts(one.column) for one in model.coefficients)
    kind = np.array([kinds.setdefault(parts, len(kinds)) for parts in numeric])
    for term, members in model.members.items():
        check_memory(fitted.size, 16 * len(members) * len(kind))
        alike = kind == np.unique(kind[members])[:, None]
        weights = np.tile(alike.astype(float), (fitted.size, 1, 1))
        for variable, factor in factors.items() if members else ():
            own = factor.average
            if variable in term.variables:
                own = factor.differences() if variable in term.contrasted else factor.levels()
            product = weights[:, :, None, :] * own[:, None, :, :]
            weights = product.reshape(fitted.size, weights.shape[1] * own.shape[1], len(kind))
        found = combine(weights)
        if term.complete and _holds_another(model, term):
            found.values[:] = np.nan
        yield found


def _holds_another(model: Model, term: CodedTerm) -> bool:
    """Whether a term's columns span those of another, as in y ~ a:b they span the intercept."""
    others = {one.term for one in model.coefficients} - {term}
    return any(term.required <= set(one.variables) <= set(term.variables) for one in others)


def find_factor(model: Model, name: str) -> Variable:
    """A factor, by its label in the formula or by the column that it is made of."""
    known = {factor.expression.label: factor for factor in model.factors}
    known |= {
        str(one.expression.value): one for one in model.factors if not one.expression.children
    }
    known |= {factor.label: factor for factor in model.factors}
    by_loose_name = {loosely(label): factor for label, factor in known.items()}
    if found := known.get(str(name)) or by_loose_name.get(loosely(str(name))):
        return found
    advice = suggest(str(name), known) if known else "Write factor(x) for a column of codes."
    raise FormulaError(
        f"{shorten(name)} is not a factor of {shorten(model.formula.text)}. {advice}"
    )


def _others_averaged(fitted: Fitted, others: Mapping[Variable, _Factor]) -> Floats:
    """(models, 1, coefficients): each column's numeric parts at the means, times some averages."""
    model = fitted.model
    if model.formula.effects:
        raise DataError(
            "Marginal means need every factor's levels, and those after '|' are absorbed. "
            "Move them before the bar, or test differences with wald_test()."
        )
    inputs = inputs_at(fitted, dict.fromkeys(model.factors, np.zeros((1, 1))))
    weights = np.ones((fitted.size, 1, len(model.coefficients)))
    for j, coefficient in enumerate(model.coefficients):
        for part in coefficient.column:
            if isinstance(part.input, Node):
                weights[:, 0, j] *= inputs[part.input]
    for factor in others.values():
        weights *= factor.average
    return weights


def _along(fitted: Fitted, variable: Variable, rows: Floats) -> tuple[Floats, Floats, Flags]:
    """Estimates and errors of some combinations of a factor's levels; and the levels that are seen.

    ``rows`` (combinations, coefficients) combines the factor's ``_coding``.
    """
    check_memory(fitted.size, 16 * rows.size)
    factors = _factors(fitted)
    seen = factors.pop(variable).seen
    values, loadings = Combiner(fitted)(_others_averaged(fitted, factors) * rows)
    return values, errors_of(fitted, loadings) + values * 0.0, seen


def means(fitted: Fitted, factor: Variable, level: float) -> dict[str, Floats]:
    """The estimated marginal means of a factor, each (models, levels)."""
    mean, error, seen = _along(fitted, factor, _coding(fitted.model, factor))
    if offset := fitted.model.formula.offset:
        codes: dict[Input, Floats] = dict.fromkeys(fitted.model.factors, np.zeros((1, 1)))
        mean += inputs_at(fitted, codes)[offset][:, None]
    mean[~seen] = error[~seen] = np.nan
    half = error * t_quantile(level, fitted.df_test)[:, None]
    return {"mean": mean, "std_error": error, "conf_low": mean - half, "conf_high": mean + half}


def contrasts(
    fitted: Fitted, factor: Variable, pairs: tuple[Ints, Ints], adjust: Adjustment | None
) -> dict[str, Floats]:
    """Differences of marginal means, each (models, pairs): the first level less the second."""
    coding, (these, those) = _coding(fitted.model, factor), pairs
    estimate, error, seen = _along(fitted, factor, coding[these] - coding[those])
    absent = ~(seen[:, these] & seen[:, those])
    estimate[absent] = error[absent] = np.nan
    t = estimate / error
    p = f_tail(t * t, 1.0, fitted.df_test, fitted.threads)
    found = {"estimate": estimate, "std_error": error, "t_value": t, "p_value": p}
    return found if adjust is None else found | {"p_adjusted": adjust_p_values(p, adjust)}
