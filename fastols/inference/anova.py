"""Sums of squares by term, and variance inflation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastols.estimators.fitted import Fitted, solve_columns
from fastols.estimators.status import own_coefficients
from fastols.formula.degrees import powers_in
from fastols.formula.design import Model
from fastols.inference.distributions import f_tail
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.quadratics import log_inflations
from fastols.kernels.solver import Solution
from fastols.kernels.state import WEIGHT
from fastols.kernels.threads import over_ranges


class SumsOfSquares(NamedTuple):
    sources: list[str]
    columns: dict[str, Floats]  # Each (models, sources).


def sum_by_term(model: Model, values: np.ndarray) -> Floats:
    """From (models, coefficients) to (models, terms). A product would leave BLAS threads spinning."""
    sums = np.zeros((len(model.terms), len(values)))
    for place, members in enumerate(model.members.values()):
        if members:
            values[:, members[0] : members[-1] + 1].sum(axis=1, out=sums[place])
    return sums.T


def included_terms(fitted: Fitted) -> Flags:
    """(models, terms): false for those that a search left out."""
    if not fitted.selected:
        return np.ones((fitted.size, len(fitted.model.terms)), np.bool_)
    return sum_by_term(fitted.model, fitted.included) > 0


def _solve_some(fitted: Fitted, coefficients: Sequence[int]) -> Solution:
    """The models with only these coefficients, in this order, each coded as its group alone would be."""
    chosen, noise = [*coefficients, -1], fitted.noise.copy()
    if fitted.model.factors:
        noise[:, :-1][~own_coefficients(fitted.model, fitted.state)] = -1.0
    columns = [fitted.model.positions[index] for index in chosen]
    return solve_columns(fitted.state, columns, noise[:, chosen], fitted.threads, detailed=True)


def _sequential(fitted: Fitted) -> tuple[Floats, Floats]:
    squares = np.where(fitted.kept, fitted.detail.effects**2, 0.0)
    return sum_by_term(fitted.model, fitted.kept), sum_by_term(fitted.model, squares)


def _marginal(fitted: Fitted) -> tuple[Floats, Floats]:
    """Each term after all those that do not contain it."""
    model = fitted.model
    df, squares = np.zeros((2, fitted.size, len(model.terms)))
    for place, (term, members) in enumerate(model.members.items()):
        own = set(term.variables)
        before = [
            k for k, one in enumerate(model.coefficients) if not own <= set(one.term.variables)
        ]
        if members:
            solution = _solve_some(fitted, before + members)
            kept = ~np.isnan(solution.estimate[:, len(before) :])
            df[:, place] = kept.sum(axis=1)
            squares[:, place] = np.where(kept, solution.effects[:, len(before) :] ** 2, 0.0).sum(
                axis=1
            )
    return df, squares


def anova(fitted: Fitted, kind: int | str) -> SumsOfSquares:
    if kind == "overall":
        sources = ["Regression"]
        df = fitted.df_model[:, None]
        squares = fitted.explained_norm[:, None] ** 2
    else:
        sources = [term.label for term in fitted.model.terms]
        df, squares = _sequential(fitted) if kind == 1 else _marginal(fitted)
    df = np.where(fitted.has_estimates[:, None], df, np.nan)
    squares = np.where(df > 0, squares, np.nan)
    f = squares / df / fitted.sigma[:, None] ** 2
    p = f_tail(f.ravel(), df.ravel(), fitted.df_resid.repeat(len(sources)), fitted.threads).reshape(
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
    columns, state = [fitted.model.positions[index] for index in chosen], fitted.state

    def compute(some: slice) -> None:
        # Without an intercept the columns are not centred, so the row of means counts too.
        means = np.sqrt(state.counts[some, [WEIGHT]]) * state.take(some).means * (1 - first)
        root = np.concatenate(
            [state.triangle[some], means[:, None, : state.triangle.shape[1]]], axis=1
        )
        factor = np.ascontiguousarray(root[:, :, columns].transpose(0, 2, 1) * kept[some, :, None])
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
    vif[df < sum_by_term(model, own_coefficients(model, fitted.state))] = np.nan
    df[~fitted.has_estimates] = np.nan
    return {"df": df, "vif": vif, "adjusted_vif": np.where(df > 0, vif ** (0.5 / df), np.nan)}


def largest_plain_vif(fitted: Fitted) -> Floats:
    """Interactions and powers are collinear with their parts by design, so they are left out."""
    plain = [
        members[:1] if term.variables[0].degree > 1 else members
        for term, members in fitted.model.members.items()
        if powers_in(term).total() == 1
    ]
    return np.fmax.reduce(_inflation(fitted, plain)[1], axis=1, initial=np.nan)
