"""The functions that fit models: ``ols``, ``compare`` and ``select_terms``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastols.api.fit import Fit
from fastols.api.options import (
    By,
    Cluster,
    NeweyWest,
    Prepared,
    check_count,
    formula_texts,
    prepare,
)
from fastols.errors import DataError, FormulaError, check_choice, shorten, suggest
from fastols.estimators import sandwich
from fastols.estimators import subsets as selection
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import fit_formulas, reduce_families, solve_model
from fastols.formula.design import Model
from fastols.formula.terms import Formula, read_formula, term_label
from fastols.groups.keys import Keys
from fastols.inference.nested import nested_tests
from fastols.io.tables import Table, Whole, export
from fastols.kernels.threads import ordered_map
from fastols.results import model_tables
from fastols.results.catalogue import Catalogue, Entries, listed, warn_of_statuses

_NAMED_COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")


def ols(
    formula: str | Sequence[str],
    data: Any,
    *,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    vcov: str | Cluster | NeweyWest = "classical",
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a linear regression to each group of rows.

    Args:
        formula: R's notation, as in ``"y ~ x * g + log(z)"``; or a list of formulas.
        data: An Arrow, pandas or Polars table, a dict of arrays, a DuckDB relation, or paths.
        by: The columns whose values define the groups. Rows may come in any order.
        weights: A column of precision weights.
        subset: A condition that rows must meet, as in ``"sales > 0 & region != 'test'"``.
        vcov: ``"classical"``, ``"HC0"`` to ``"HC3"``, a ``Cluster`` or a ``NeweyWest``.
        min_obs: A group with fewer usable rows gets no estimates.
        threads: By default, the cores that this process may use. Results do not depend on it.
        progress: Whether to show a bar. By default, on a terminal after two seconds.
    """
    extra = _covariance_columns(vcov)
    job = prepare(formula, data, by, weights, subset, min_obs, threads, progress, extra)
    if vcov != "classical" and not job.request.reading.source.rereadable:
        raise DataError(
            "Robust errors need a second pass, but a reader can be read only once. Pass a table or a path."
        )
    with np.errstate(all="ignore"):
        keys, parts = fit_formulas(job.request, list(dict.fromkeys(job.formulas)))
        if vcov == "classical":
            return Fit(_catalogue(job, keys, parts))
        parts = [_with_sandwich(job, keys, part, vcov) for part in parts]
    return Fit(_catalogue(job, keys, parts, vcov=_describe_covariance(vcov)))


def _catalogue(job: Prepared, keys: Keys, parts: Sequence[Fitted], **changes: Any) -> Catalogue:
    reading = job.request.reading
    call = replace(job.call, **changes) if changes else job.call
    catalogue = Catalogue(call, keys, reading.scan.categories, parts, reading.source)
    warn_of_statuses(catalogue.status_counts(), stacklevel=4)
    return catalogue


def _covariance_columns(vcov: object) -> list[str]:
    if isinstance(vcov, Cluster):
        return [vcov.column]
    if isinstance(vcov, NeweyWest):
        return [] if vcov.order_by is None else [vcov.order_by]
    if not isinstance(vcov, str) or vcov not in _NAMED_COVARIANCES:
        raise DataError(
            f"vcov must be one of {', '.join(map(repr, _NAMED_COVARIANCES))}, fastols.Cluster(column) "
            f"or fastols.NeweyWest(lags), not {shorten(vcov)}."
        )
    return []


def _describe_covariance(vcov: str | Cluster | NeweyWest) -> str:
    if isinstance(vcov, Cluster):
        return f"clustered by {vcov.column}"
    return f"Newey-West with {vcov.lags} lags" if isinstance(vcov, NeweyWest) else vcov


def _with_sandwich(
    job: Prepared, keys: Keys, part: Fitted, vcov: str | Cluster | NeweyWest
) -> Fitted:
    reading = job.request.reading
    if isinstance(vcov, Cluster):
        found = sandwich.clustered(reading, keys, part, job.extra[0])
    elif isinstance(vcov, NeweyWest):
        found = sandwich.newey_west(
            reading, keys, part, int(vcov.lags), next(iter(job.extra), None)
        )
    else:
        found = sandwich.heteroskedastic(reading, keys, part, vcov)
    return replace(part, sandwich=found)


def _refuse_each(formulas: Sequence[Formula], function: str) -> None:
    if any(formula.each for formula in formulas):
        raise FormulaError(f"{function}() takes formulas without each(…). Call it once for each.")


def compare(
    formulas: Sequence[str],
    data: Any,
    *,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Table:
    """Fit formulas on the rows that are complete for all, and compare them within each group.

    The table has ``glance``'s columns, the distance of AIC and BIC from the group's best, and an
    F test against the formula before, where one holds the other. The options are those of ``ols``.
    """
    job = prepare(formula_texts(formulas), data, by, weights, subset, min_obs, threads, progress)
    _refuse_each(job.formulas, "compare")
    for formula in job.formulas:
        if formula.response != job.formulas[0].response:
            raise FormulaError(
                f"Cannot compare models of {shorten(job.formulas[0].response.label)} and of "
                f"{shorten(formula.response.label)}. Give every formula the same response."
            )
    with np.errstate(all="ignore"):
        (family,) = reduce_families(job.request, [job.formulas])
        alone = replace(job.request, reading=job.request.reading.on_one_thread())

        def solve(model: Model) -> tuple[Fitted, dict[str, Any]]:
            part = solve_model(alone, family, model, refined=False)
            return part, dict(model_tables.glance(part).columns)

        tables = dict(ordered_map(solve, family.models, job.call.threads))
        parts = list(tables)
        for name in ("aic", "bic"):
            best = np.fmin.reduce([columns[name] for columns in tables.values()])
            for columns in tables.values():
                columns[f"delta_{name}"] = columns[name] - best
        for columns, test in zip(
            tables.values(), nested_tests(parts, job.call.threads), strict=True
        ):
            columns |= {f"test_{name}": values for name, values in test.items()} | {
                "test_df": Whole(test["df"])
            }
    table = _catalogue(job, family.keys, parts).table(lambda part: Entries(tables[part]))
    return export(table, job.call.container)


def select_terms(
    formula: str,
    data: Any,
    *,
    criterion: str = "bic",
    method: str = "exhaustive",
    force: str | Sequence[str] = (),
    max_terms: int | None = None,
    top: int = 1,
    hierarchy: bool = True,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Find the best subset of a formula's terms for each group, on the rows complete for all.

    Args:
        criterion: ``"bic"``, ``"aic"`` or ``"adj_r_squared"``.
        method: ``"exhaustive"`` (exact, up to 40 terms), ``"forward"``, ``"backward"`` or ``"both"``.
        force: Terms that always stay.
        max_terms: The most terms in a model, the forced ones included.
        top: How many of the best subsets to keep for each group, under the key ``place``.
        hierarchy: Keep the main effects of an interaction, and the lower powers of a power.

    The other options are those of ``ols``.
    """
    check_choice("criterion", criterion, selection.CRITERIA)
    check_choice("method", method, selection.METHODS)
    if not isinstance(formula, str):
        raise FormulaError(
            "select_terms() takes one formula, which lists every term that may be chosen."
        )
    job = prepare(formula, data, by, weights, subset, min_obs, threads, progress)
    _refuse_each(job.formulas, "select_terms")
    forced, n_terms = _forced_terms(job, listed(force)), len(job.formulas[0].terms)
    if method == "exhaustive" and n_terms - len(forced) > selection.MAX_EXHAUSTIVE_TERMS:
        raise FormulaError(
            f"An exhaustive search takes at most {selection.MAX_EXHAUSTIVE_TERMS} terms, and this has "
            f"{n_terms - len(forced):,}. Use method='forward', 'backward' or 'both'."
        )
    max_terms = None if max_terms is None else check_count("max_terms", max_terms, least=0)
    if check_count("top", top) > selection.MAX_TOP:
        raise DataError(f"top may be at most {selection.MAX_TOP:,}, not {top:,}.")
    search = selection.Search(criterion, method, forced, max_terms, int(top), bool(hierarchy))
    with np.errstate(all="ignore"):
        (family,) = reduce_families(job.request, [job.formulas])
        chosen = selection.select(job.request, family, search)
    return Fit(_catalogue(job, family.keys, [chosen], placed=top > 1))


def _forced_terms(job: Prepared, names: Sequence[str]) -> list[int]:
    formula = job.formulas[0]
    labels, terms = list(map(term_label, formula.terms)), list(map(frozenset, formula.terms))
    places = []
    for name in names:
        if name in labels:
            places.append(labels.index(name))
            continue
        try:  # The same term, spelt another way.
            respelt = read_formula(
                f"{formula.response.source} ~ {name}", job.call.columns, job.call.roles
            )
            places += [terms.index(frozenset(term)) for term in respelt.terms]
        except ValueError:
            raise FormulaError(
                f"Cannot force {shorten(name)}: it is not a term. {suggest(str(name), labels)}"
            ) from None
    return sorted(set(places))
