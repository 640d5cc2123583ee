"""Search each group's state for its best subsets of terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from fastols.errors import FormulaError, shorten, suggest
from fastols.estimators.estimator import Estimator
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import least_squares
from fastols.estimators.spec import Spec
from fastols.estimators.status import needed_coefficients
from fastols.estimators.tolerance import column_tolerance
from fastols.formula.degrees import hierarchy
from fastols.formula.design import Model
from fastols.formula.terms import read_formula, term_label
from fastols.kernels import search
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.threads import interruptibly
from fastols.machine import check_memory
from fastols.rows.executor import Executor
from fastols.states.states import Triangles

Criterion = Literal["bic", "aic", "adj_r_squared"]
SearchMethod = Literal["exhaustive", "forward", "backward", "both"]
_CRITERIA = {"bic": search.BIC, "aic": search.AIC, "adj_r_squared": search.ADJUSTED}
# Whether each method adds terms, and whether it removes them.
_STEPS = {"forward": (True, False), "backward": (False, True), "both": (True, True)}
MAX_EXHAUSTIVE_TERMS = 40
MAX_TOP = 1_000


@dataclass(frozen=True)
class Subsets(Estimator):
    """Least squares on each group's ``top`` subsets of terms. The options are ``select_terms``'s."""

    criterion: Criterion = "bic"
    method: SearchMethod = "exhaustive"
    force: tuple[str, ...] = ()
    max_terms: int | None = None
    top: int = 1
    hierarchy: bool = True

    kind = "subsets"
    refusals: ClassVar = {
        "merge": "Cannot merge a fit that comes from a search, which more rows could change. "
        "Fit all the rows at once instead."
    }

    def keys_of(self, copies: Ints) -> dict[str, np.ndarray]:
        """Each model's ``place``, from 1, if several are kept."""
        return {"place": copies + 1} if self.top > 1 else {}

    def estimate(self, spec: Spec, family: Family, model: Model, executor: Executor) -> Fitted:
        """As many of the subsets as exist. A group with none has too few rows."""
        states, top = family.states, min(self.top, 2 ** len(model.terms))
        check_memory(states.size * top, states.bytes_each)
        rules = _rules(model, self, self.forced_terms(spec))
        tolerance = column_tolerance(model, states, family.learnt_by_model)
        leaders = _find_leaders(model, states, tolerance, rules, self.method, top, executor)
        chosen = leaders.chosen.reshape(states.size * top, len(model.terms))
        found = (leaders.keys[:, :, 0] < np.inf).ravel()
        widths = np.diff(rules.first_column, prepend=0)  # The intercept's comes first.
        selection = np.pad(chosen | ~found[:, None], ((0, 0), (1, 0)), constant_values=True)
        min_obs = np.where(found, spec.min_obs, np.iinfo(np.int64).max)
        fitted = least_squares(
            family.repeated(top), model, min_obs, executor.threads, selection.repeat(widths, axis=1)
        )
        return fitted.take(np.flatnonzero(found | (fitted.variant == 0)))

    def forced_terms(self, spec: Spec) -> list[int]:
        """The positions of the terms that always stay. Raises if too many others are left."""
        places = sorted({place for name in self.force for place in _places_of(name, spec)})
        n_free = len(spec.formulas[0].terms) - len(places)
        if self.method == "exhaustive" and n_free > MAX_EXHAUSTIVE_TERMS:
            raise FormulaError(
                f"An exhaustive search takes at most {MAX_EXHAUSTIVE_TERMS} terms, and this has "
                f"{n_free:,}. Use method='forward', 'backward' or 'both'."
            )
        return places


def _places_of(name: str, spec: Spec) -> list[int]:
    formula = spec.formulas[0]
    labels, terms = list(map(term_label, formula.terms)), list(map(frozenset, formula.terms))
    if name in labels:
        return [labels.index(name)]
    try:  # The same term, spelt another way.
        respelt = read_formula(f"{formula.response.source} ~ {name}", spec.columns, spec.roles)
        return [terms.index(frozenset(term)) for term in respelt.terms]
    except ValueError:
        raise FormulaError(
            f"Cannot force {shorten(name)}: it is not a term. {suggest(str(name), labels)}"
        ) from None


def _rules(model: Model, options: Subsets, places: Sequence[int]) -> search.Rules:
    n_terms = len(model.terms)
    needs = np.zeros((n_terms, n_terms), np.bool_)
    if options.hierarchy:
        needs[:] = np.reshape(hierarchy(model.terms), needs.shape)
    forced = np.isin(np.arange(n_terms), places)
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
        first_column, needs, forced, max_terms, _CRITERIA[options.criterion], np.zeros(1, np.bool_)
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


def _problems(
    model: Model, rules: search.Rules, states: Triangles, tolerance: Floats
) -> search.Problems:
    full, root = states.solve(model.positions, tolerance, threads=1), states.root(model.positions)
    root = np.ascontiguousarray(
        np.ldexp(root, -np.frexp(np.abs(root).max(axis=1, keepdims=True))[1])
    )
    exact = full.residual_norm == 0
    importance = model.sum_by_term(np.nan_to_num(full.estimate / full.unit_error) ** 2)
    return search.Problems(
        root=root,
        norms=np.linalg.norm(root, axis=1),
        tolerance=np.array(tolerance, order="C"),
        sizes=np.ascontiguousarray(model.sum_by_term(needed_coefficients(model, states)), np.int64),
        nobs=np.where(states.is_invalid, 0, states.nobs).astype(np.int64),
        degenerate=exact | (full.rank < len(model.coefficients)),
        exact=exact,
        order=_search_order(importance, rules),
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
    model: Model,
    states: Triangles,
    tolerance: Floats,
    rules: search.Rules,
    method: SearchMethod,
    top: int,
    executor: Executor,
) -> search.Leaders:
    n_terms, p = len(model.terms), len(model.coefficients)
    leaders = search.Leaders(
        np.zeros((states.size, top, n_terms), np.bool_), np.full((states.size, top, 3), np.inf)
    )

    def work(some: slice) -> None:
        problems = _problems(model, rules, states.take(some), tolerance[some])
        own = search.Leaders(leaders.chosen[some], leaders.keys[some])
        if method in _STEPS:
            scratch = search.new_work(p, n_terms, 1)
            search.search_in_steps(problems, rules, own, scratch, *_STEPS[method])
        else:
            search.search_exhaustively(
                problems, rules, own, search.new_work(p, n_terms, n_terms + 1)
            )

    step = min(1024, max(1, states.size // 64, 2 ** max(0, 10 - n_terms // 4)))
    tasks = (
        (min(step, states.size - start), partial(work, slice(start, start + step)))
        for start in range(0, states.size, step)
        if not rules.stop[0]
    )
    interruptibly(lambda: list(executor.map("Searching", tasks, states.size)), rules.stop)
    return leaders
