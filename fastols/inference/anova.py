"""Tests of whole terms, and variance inflation."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fastols.errors import DataError
from fastols.estimators.aliasing import combinations
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import own_coefficients
from fastols.formula.coding import CodedTerm
from fastols.formula.degrees import powers_in
from fastols.formula.design import Model
from fastols.formula.variables import Variable
from fastols.inference.distributions import f_tail
from fastols.inference.margins import type_3_hypotheses
from fastols.inference.wald import joint_f
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.quadratics import log_inflations, squared_projections
from fastols.kernels.solver import Solution
from fastols.kernels.threads import over_ranges

AnovaType = Literal[1, 2, 3, "overall"]


class SumsOfSquares(NamedTuple):
    """An analysis of variance of each model."""

    sources: list[str]
    columns: dict[str, Floats]  # Each (models, sources).


def included_terms(fitted: Fitted) -> Flags:
    """(models, terms): false for those that a search left out."""
    if not fitted.selected:
        return np.ones((fitted.size, len(fitted.model.terms)), np.bool_)
    return fitted.model.sum_by_term(fitted.included) > 0


def _solve_some(fitted: Fitted, coefficients: Sequence[int]) -> Solution:
    """The models with only these coefficients, in this order, each coded as its group alone would be."""
    chosen, included = [*coefficients, -1], fitted.selection
    if fitted.model.factors:
        included = fitted.included & own_coefficients(fitted.model, fitted.states)
    columns = [fitted.model.positions[index] for index in chosen]
    included = None if included is None else included[:, coefficients]
    return fitted.states.solve(columns, fitted.tolerance[:, chosen], fitted.threads, included, True)


def _sequential(fitted: Fitted) -> tuple[Floats, Floats]:
    squares = fitted.kept_effects**2
    return fitted.model.sum_by_term(fitted.kept), fitted.model.sum_by_term(squares)


class _Hypothesis(NamedTuple):
    """That some combinations of the effects are zero, given that the first ``after`` of them are."""

    loadings: Floats  # (models, combinations, effects). Rows are independent or zero.
    after: int = 0
    testable: Flags | bool = True


def _type_2(fitted: Fitted) -> Iterator[_Hypothesis]:
    """Each term after all those that do not contain it.

    Where the columns that are left out take part in no combination, that needs only their rows of
    R⁻¹, and no new solution.
    """
    model, root = fitted.model, fitted.root_covariance
    links = combinations(model, fitted.states, fitted.tolerance, fitted.detail)
    links[:, : model.formula.intercept] = False  # It is never left out.
    entangled = np.logical_or.reduce(links | links.transpose(0, 2, 1), axis=2)
    for members, containing in _with_containing(model):
        rows = containing + members
        loadings = root[:, rows]
        if len(again := np.flatnonzero(entangled[:, rows].any(axis=1) & fitted.has_estimates)):
            loadings[again] = _last_effects(fitted.take(again), rows[::-1], root[again])[:, ::-1]
        yield _Hypothesis(loadings, len(containing))


def _last_effects(fitted: Fitted, last: list[int], root: Floats) -> Floats:
    """The effects of some columns if they came last, as combinations of the present effects.

    Those are the cosines between the two orthonormal bases, each of which is X·R⁻¹.
    """
    model, first = fitted.model, int(fitted.model.formula.intercept)
    order = [*sorted(set(range(len(model.coefficients))).difference(last)), *last]
    solution = _solve_some(fitted, order)
    kept = ~np.isnan(solution.estimate)
    inverse = np.where(kept[:, :, None] & kept[:, None, :], solution.inverse, 0.0)
    columns = fitted.states.root(model.positions[:-1])[:, first:]  # Centred, beside an intercept.
    basis = columns[:, :, order] @ inverse[:, :, -len(last) :]
    return basis.transpose(0, 2, 1) @ (columns @ root)


def _type_3(fitted: Fitted) -> Iterator[_Hypothesis]:
    """Each term after all the others, in sum coding."""
    for values, loadings in type_3_hypotheses(fitted):
        yield _Hypothesis(loadings, testable=~np.isnan(values.sum(axis=1)))


def _tests(fitted: Fitted, hypotheses: Iterator[_Hypothesis]) -> tuple[Floats, Floats]:
    """The df and the sum of squares of each. With robust errors, that is F·df·scale²."""
    effects = fitted.kept_effects
    df, squares = np.zeros((2, len(fitted.model.terms), fitted.size))
    for place, (loadings, after, testable) in enumerate(hypotheses):
        if loadings.shape[1] == after:
            continue
        df[place] = np.where(testable, loadings[:, after:].any(axis=2).sum(axis=1), np.nan)
        if fitted.meat is None:
            squares[place] = _gains(loadings, effects)[:, after:].sum(axis=1)
        else:
            f, _ = joint_f(fitted, loadings, np.einsum("mqp,mp->mq", loadings, effects), after)
            squares[place] = f * df[place] * fitted.scale**2
    return df.T, squares.T


def _with_containing(model: Model) -> Iterator[tuple[list[int], list[int]]]:
    """For each term, its coefficients, and those of the other terms that contain it."""
    holding: dict[Variable, set[CodedTerm]] = {}
    for term in model.terms:
        for variable in term.variables:
            holding.setdefault(variable, set()).add(term)
    for term, members in model.members.items():
        others = set.intersection(*(holding[variable] for variable in term.variables)) - {term}
        yield members, sorted(index for other in others for index in model.members[other])


def _gains(rows: Floats, effects: Floats) -> Floats:
    """What the RSS grows by as each of some coefficients is left out in turn, given their rows of R⁻¹."""
    peak = np.abs(rows).max(axis=2, keepdims=True)
    rows = np.ascontiguousarray(rows / np.where(peak > 0, peak, 1.0))
    gains = np.empty(rows.shape[:2])
    squared_projections(rows, effects, gains)
    return gains


def anova(fitted: Fitted, kind: AnovaType) -> SumsOfSquares:
    """Tests of each term: in turn (1), after those that do not contain it (2), or after all (3)."""
    sources = [term.label for term in fitted.model.terms]
    if kind in (2, 3):
        df, squares = _tests(fitted, _type_2(fitted) if kind == 2 else _type_3(fitted))
    elif fitted.meat is not None:
        raise DataError(
            f"anova(type={kind!r}) rests on sums of squares, which ignore robust errors. "
            "Use type=2 or type=3, which give Wald tests."
        )
    elif kind == 1:
        df, squares = _sequential(fitted)
    else:
        sources = ["Regression"]
        df, squares = fitted.df_model[:, None], fitted.explained_norm[:, None] ** 2
    df = np.where(fitted.has_estimates[:, None], df, np.nan)
    squares = np.where(df > 0, squares, np.nan)
    f = squares / df / fitted.scale[:, None] ** 2
    df_test = fitted.df_test.repeat(len(sources))
    p = f_tail(f.ravel(), df.ravel(), df_test, fitted.threads).reshape(f.shape)

    below = {"Residuals": (fitted.df_resid, fitted.residual_norm**2)}
    if fitted.meat is not None:  # Wald tests have no sums of squares. The column of df is whole.
        whole = np.where(fitted.df_test % 1 == 0, fitted.df_test, np.nan)
        squares, below = squares * np.nan, {"Residuals": (whole, whole * np.nan)}
    if kind == "overall":
        below["Total"] = (
            fitted.df_resid + fitted.df_model,
            fitted.residual_norm**2 + fitted.explained_norm**2,
        )
    df = np.column_stack([df, *(row[0] for row in below.values())])
    squares = np.column_stack([squares, *(row[1] for row in below.values())])
    untested = np.full((fitted.size, len(below)), np.nan)
    columns = {"df": df, "sum_sq": squares, "mean_sq": squares / df}
    columns |= {"f_value": np.hstack([f, untested]), "p_value": np.hstack([p, untested])}
    return SumsOfSquares([*sources, *below], columns)


def _inflation(fitted: Fitted, terms: Sequence[Sequence[int]]) -> tuple[Floats, Floats]:
    """The df and generalised VIF of each set of coefficients, in the model of just those."""
    first = int(fitted.model.formula.intercept)
    chosen = [*range(first), *(index for members in terms for index in members)]
    edges = first + np.cumsum([0, *map(len, terms)])
    logarithms = np.zeros((fitted.size, len(terms)))
    if len(chosen) == first:
        return logarithms, logarithms * np.nan
    solution = _solve_some(fitted, chosen)
    kept = ~np.isnan(solution.estimate) & fitted.has_estimates[:, None]
    columns = [fitted.model.positions[index] for index in chosen]

    def compute(some: slice) -> None:
        # Without an intercept the columns are not centred, so the row of means counts too.
        root = fitted.states.take(some).root(columns)[:, first:]
        factor = np.ascontiguousarray(root.transpose(0, 2, 1) * kept[some, :, None])
        inverse = np.where(kept[some, :, None] & kept[some, None, :], solution.inverse[some], 0.0)
        scratch = np.empty((len(chosen), len(chosen))), np.empty(len(chosen))
        log_inflations(factor, inverse, edges, logarithms[some], *scratch)

    over_ranges(compute, fitted.size, 20 * len(chosen) ** 2, fitted.threads)
    counts = np.pad(kept.cumsum(axis=1), ((0, 0), (1, 0)))
    df = np.diff(counts[:, edges], axis=1).astype(float)
    return df, np.where(df > 0, np.maximum(np.exp(logarithms), 1.0), np.nan)


def variance_inflation(fitted: Fitted) -> dict[str, Floats]:
    """Each (models, terms). A term is aliased if it has fewer columns than R would give it."""
    model = fitted.model
    df, vif = _inflation(fitted, list(model.members.values()))
    vif[df < model.sum_by_term(own_coefficients(model, fitted.states))] = np.nan
    df[~fitted.has_estimates] = np.nan
    return {"df": df, "vif": vif, "adjusted_vif": np.where(df > 0, vif ** (0.5 / df), np.nan)}


def plain_vif(fitted: Fitted) -> tuple[list[str], Floats]:
    """Terms and their VIFs, without the interactions and powers of others, which are collinear by design."""
    powers = list(map(powers_in, fitted.model.terms))
    plain = [
        (term.label, members[:1] if term.variables[0].width > 1 else members)
        for own, (term, members) in zip(powers, fitted.model.members.items(), strict=True)
        if own.total() == 1 or not any(other < own for other in powers)
    ]
    return [label for label, _ in plain], _inflation(fitted, [members for _, members in plain])[1]
