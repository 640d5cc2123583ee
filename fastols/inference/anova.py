"""Sums of squares by term, and variance inflation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastols.estimators.aliasing import combinations
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import own_coefficients
from fastols.formula.coding import CodedTerm
from fastols.formula.degrees import powers_in
from fastols.formula.design import Model
from fastols.formula.variables import Variable
from fastols.inference.distributions import f_tail
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.quadratics import log_inflations, squared_projections
from fastols.kernels.solver import Solution
from fastols.kernels.threads import over_ranges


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
    squares = np.where(fitted.kept, fitted.detail.effects**2, 0.0)
    return fitted.model.sum_by_term(fitted.kept), fitted.model.sum_by_term(squares)


def _marginal(fitted: Fitted) -> tuple[Floats, Floats]:
    """Each term after all those that do not contain it.

    Where the columns that are left out take part in no combination, that needs only their rows of
    R⁻¹, and no new solution.
    """
    model, root, is_kept = fitted.model, fitted.root_covariance, fitted.kept
    effects = np.where(is_kept, fitted.detail.effects, 0.0)
    links = combinations(model, fitted.states, fitted.tolerance, fitted.detail)
    links[:, 0] &= not model.formula.intercept  # It is never left out.
    entangled = np.logical_or.reduce(links | links.transpose(0, 2, 1), axis=2)
    df, squares = np.zeros((2, fitted.size, len(model.terms)))
    for place, (members, containing) in enumerate(_with_containing(model)):
        if not members:
            continue
        rows = containing + members
        gains = _gains(root[:, rows], effects)[:, len(containing) :]
        df[:, place], squares[:, place] = is_kept[:, members].sum(axis=1), gains.sum(axis=1)
        if len(again := np.flatnonzero(entangled[:, rows].any(axis=1) & fitted.has_estimates)):
            before = sorted(set(range(len(model.coefficients))).difference(rows))
            solution = _solve_some(fitted.take(again), before + members)
            kept = ~np.isnan(solution.estimate[:, len(before) :])
            gains = np.where(kept, solution.effects[:, len(before) :] ** 2, 0.0)
            df[again, place], squares[again, place] = kept.sum(axis=1), gains.sum(axis=1)
    return df, squares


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


def anova(fitted: Fitted, kind: int | str) -> SumsOfSquares:
    """Sums of squares: sequential (1), each term after the others (2), or ``"overall"``."""
    if kind == "overall":
        sources = ["Regression"]
        df = fitted.df_model[:, None]
        squares = fitted.explained_norm[:, None] ** 2
    else:
        sources = [term.label for term in fitted.model.terms]
        df, squares = _sequential(fitted) if kind == 1 else _marginal(fitted)
    df = np.where(fitted.has_estimates[:, None], df, np.nan)
    squares = np.where(df > 0, squares, np.nan)
    f = squares / df / fitted.scale[:, None] ** 2
    p = f_tail(f.ravel(), df.ravel(), fitted.df_test.repeat(len(sources)), fitted.threads).reshape(
        f.shape
    )

    below = {"Residuals": (fitted.df_resid, fitted.residual_norm**2)}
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


def largest_plain_vif(fitted: Fitted) -> Floats:
    """The largest VIF without the interactions and powers of other terms, which are collinear by design."""
    powers = list(map(powers_in, fitted.model.terms))
    plain = [
        members[:1] if term.variables[0].width > 1 else members
        for own, (term, members) in zip(powers, fitted.model.members.items(), strict=True)
        if own.total() == 1 or not any(other < own for other in powers)
    ]
    return np.fmax.reduce(_inflation(fitted, plain)[1], axis=1, initial=np.nan)
