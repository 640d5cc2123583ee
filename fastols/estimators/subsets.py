"""Search each group's state for its best subsets of terms."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from fastols.errors import FormulaError, shorten
from fastols.estimators.fitted import Fitted, column_tolerance, solve_columns
from fastols.estimators.ols import Family, Request, solve_model
from fastols.estimators.status import TOO_FEW_ROWS, own_coefficients
from fastols.formula.degrees import hierarchy
from fastols.formula.design import Model
from fastols.inference.anova import sum_by_term
from fastols.kernels import search
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.solver import RANK, RESIDUAL
from fastols.kernels.state import INVALID, NOBS, WEIGHT, State
from fastols.kernels.threads import ordered_map
from fastols.rows.memory import check_memory

CRITERIA = {"bic": search.BIC, "aic": search.AIC, "adj_r_squared": search.ADJUSTED}
# Whether each method adds terms, and whether it removes them.
STEPS = {"forward": (True, False), "backward": (False, True), "both": (True, True)}
METHODS = ("exhaustive", *STEPS)
MAX_EXHAUSTIVE_TERMS = 40
MAX_TOP = 1_000


@dataclass(frozen=True)
class Search:
    criterion: str
    method: str
    forced: Sequence[int]
    max_terms: int | None
    top: int
    hierarchy: bool


def _rules(model: Model, options: Search) -> search.Rules:
    n_terms = len(model.terms)
    needs = np.zeros((n_terms, n_terms), np.bool_)
    if options.hierarchy:
        needs[:] = np.reshape(hierarchy(model.terms), needs.shape)
    forced = np.isin(np.arange(n_terms), options.forced)
    forced |= needs[forced].any(axis=0)
    _check_coding(model, forced, options.hierarchy)
    max_terms = n_terms if options.max_terms is None else min(options.max_terms, n_terms)
    if forced.sum() > max_terms:
        raise FormulaError(
            f"max_terms is {max_terms}, but {forced.sum()} terms must stay. Raise it, or force fewer."
        )
    first_column = np.cumsum(
        [model.formula.intercept, *map(len, model.members.values())], dtype=np.int64
    )
    return search.Rules(
        first_column, needs, forced, max_terms, CRITERIA[options.criterion], np.zeros(1, np.bool_)
    )


def _check_coding(model: Model, forced: Flags, keeps_hierarchy: bool) -> None:
    """A factor must be coded alike in every subset, so the term that it is contrasted with stays."""
    own = [set(term.variables) for term in model.terms]
    for term in model.terms:
        if len(term.variables) > 1 and (term.contrasted or term.complete) and not keeps_hierarchy:
            raise FormulaError(
                f"hierarchy cannot be off: the factor in {shorten(term.label)} is coded by it."
            )
        for factor in term.contrasted:
            rest = set(term.variables) - {factor}
            if rest in own or (not rest and model.formula.intercept):
                continue
            holder = next(
                k
                for k, other in enumerate(model.terms)
                if rest <= own[k] and (rest or other.complete)
            )
            if not forced[holder]:
                label = model.terms[holder].label
                raise FormulaError(
                    f"{shorten(term.label)} is coded against {shorten(label)}. Pass force=[{label!r}]."
                )


def _problems(model: Model, rules: search.Rules, state: State, noise: Floats) -> search.Problems:
    columns = model.positions
    full = solve_columns(state, columns, noise, threads=1)
    means = np.where(np.array(columns) < 0, 1.0, state.means[:, columns])
    triangle = np.where(np.array(columns) < 0, 0.0, state.triangle[:, :, columns])
    root = np.concatenate([(np.sqrt(state.counts[:, [WEIGHT]]) * means)[:, None], triangle], axis=1)
    root = np.ascontiguousarray(
        np.ldexp(root, -np.frexp(np.abs(root).max(axis=1, keepdims=True))[1])
    )
    exact = full.summary[:, RESIDUAL] == 0
    return search.Problems(
        root=root,
        norms=np.linalg.norm(root, axis=1),
        tolerance=noise.copy(),
        sizes=np.ascontiguousarray(sum_by_term(model, own_coefficients(model, state)), np.int64),
        nobs=np.where(state.counts[:, INVALID] == 0, state.counts[:, NOBS], 0).astype(np.int64),
        degenerate=exact | (full.summary[:, RANK] < len(columns) - 1),
        exact=exact,
        order=_search_order(
            sum_by_term(model, np.nan_to_num(full.estimate / full.unit_error) ** 2), rules
        ),
    )


def _search_order(importance: Floats, rules: search.Rules) -> Ints:
    """The forced terms, then those whose loss costs most, as that prunes soonest; parents first."""
    importance[:, rules.forced] = np.inf
    for parent in np.flatnonzero(rules.needs.any(axis=0)):
        children = importance[:, rules.needs[:, parent]].max(axis=1)
        importance[:, parent] = np.fmax(importance[:, parent], children)
    by_depth = np.lexsort([rules.needs.sum(axis=1), ~rules.forced])
    return np.ascontiguousarray(
        by_depth[np.argsort(-importance[:, by_depth], axis=1, kind="stable")]
    )


def _find_leaders(
    request: Request, model: Model, state: State, rules: search.Rules, options: Search
) -> search.Leaders:
    n_terms, p, noise = (
        len(model.terms),
        len(model.coefficients),
        column_tolerance(model, state.size),
    )
    leaders = search.Leaders(
        np.zeros((state.size, options.top, n_terms), np.bool_),
        np.full((state.size, options.top, 3), np.inf),
    )

    def work(some: slice) -> int:
        problems = _problems(model, rules, state.take(some), noise[some])
        own = search.Leaders(leaders.chosen[some], leaders.keys[some])
        if options.method in STEPS:
            search.search_in_steps(
                problems, rules, own, search.new_work(p, n_terms, 1), *STEPS[options.method]
            )
        else:
            search.search_exhaustively(
                problems, rules, own, search.new_work(p, n_terms, n_terms + 1)
            )
        return len(own.keys)

    def run() -> None:
        step = min(1024, max(1, state.size // 64, 2 ** max(0, 10 - n_terms // 4)))
        with request.reading.progress.task("Searching", state.size) as advance:
            pieces = (
                slice(start, start + step)
                for start in range(0, state.size, step)
                if not rules.stop[0]
            )
            for done in ordered_map(work, pieces, request.reading.threads):
                advance(done)

    with ThreadPoolExecutor(1) as pool:  # This thread only waits, and so hears Ctrl-C.
        try:
            pool.submit(run).result()
        finally:
            rules.stop[0] = True
    return leaders


def select(request: Request, family: Family, options: Search) -> Fitted:
    """The ``top`` subsets of each group, or as many as exist. A group with none has too few rows."""
    model, state = family.models[0], family.state
    options = replace(options, top=min(options.top, 2 ** len(model.terms)))
    check_memory(state.size * options.top, state.bytes_each)
    rules = _rules(model, options)
    leaders = _find_leaders(request, model, state, rules, options)
    chosen = leaders.chosen.reshape(state.size * options.top, len(model.terms))
    found = (leaders.keys[:, :, 0] < np.inf).ravel()
    noise = column_tolerance(model, len(chosen)).copy()
    left_out = np.repeat(~chosen & found[:, None], np.diff(rules.first_column), axis=1)
    noise[:, rules.first_column[0] : -1][left_out] = -1.0
    fitted = solve_model(request, family, model, noise)
    np.minimum(fitted.status, TOO_FEW_ROWS, out=fitted.status, where=~found)
    fitted.blank_failures()
    return fitted.take(np.flatnonzero(found | (fitted.lane == 0)))
