"""The functions that fit models: ``ols``, ``compare`` and ``select_terms``."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from fastols.api.fit import Fit, fit_spec
from fastols.api.options import By, formula_texts, prepare, refuse_each
from fastols.errors import DataError, FormulaError, check_choice, check_count
from fastols.estimators.bounded import Bounded
from fastols.estimators.box import Bounds, read_bounds
from fastols.estimators.covariance import Covariance, read_covariance
from fastols.estimators.ols import Ols
from fastols.estimators.subsets import MAX_TOP, Criterion, SearchMethod, Subsets
from fastols.io.tables import Container, Table, export
from fastols.results.comparison import compare_formulas
from fastols.results.keyed import as_list


def ols(
    formula: str | Sequence[str],
    data: Any,
    *,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    vcov: str | Covariance = "classical",
    bounds: Bounds | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    tables: Container | None = None,
) -> Fit:
    """Fit a linear regression to each group of rows.

    Args:
        formula: R's notation, as in ``"y ~ x * g + log(z)"``; or a list of formulas.
        data: An Arrow, pandas or Polars table, a dict of arrays, a DuckDB relation, or paths.
        by: The columns whose values define the groups. Rows may come in any order.
        weights: A column of precision weights.
        subset: A condition that rows must meet, as in ``"sales > 0 & region != 'test'"``.
        vcov: ``"classical"``, ``"moderated"``, ``"HC0"`` to ``"HC3"``, a ``Cluster``, ``NeweyWest`` or
            ``DriscollKraay``, or a spelling of one such as ``"cluster:firm"``.
        bounds: Limits for coefficients, by name or pattern, as in ``{"*": (0, None)}``.
        min_obs: A group with fewer usable rows gets no estimates.
        threads: By default, the cores that this process may use. Results do not depend on it.
        progress: Whether to show a bar. By default, on a terminal after two seconds.
        tables: ``"arrow"``, ``"pandas"`` or ``"polars"``. By default, tables come out as they came in.
    """
    options = by, weights, subset, min_obs, threads, progress
    estimator = Bounded(limits) if (limits := read_bounds(bounds)) else Ols()
    spec, rows = prepare(formula, data, *options, estimator, read_covariance(vcov), tables=tables)
    return fit_spec(spec, rows)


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
    tables: Container | None = None,
) -> Table:
    """Fit formulas on the rows that are complete for all, and compare them within each group.

    The table has ``glance``'s columns, the distance of AIC and BIC from the group's best, and an
    F test against the formula before, where one holds the other. The options are those of ``ols``.
    """
    options = by, weights, subset, min_obs, threads, progress
    spec, rows = prepare(formula_texts(formulas), data, *options, Ols(), tables=tables)
    refuse_each(spec, "compare")
    with np.errstate(all="ignore"):
        catalogue, table = compare_formulas(spec, rows)
    catalogue.warn()
    return export(table, spec.container)


def select_terms(
    formula: str,
    data: Any,
    *,
    criterion: Criterion = "bic",
    method: SearchMethod = "exhaustive",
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
    tables: Container | None = None,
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
    check_choice("criterion", criterion, get_args(Criterion))
    check_choice("method", method, get_args(SearchMethod))
    if not isinstance(formula, str):
        raise FormulaError(
            "select_terms() takes one formula, which lists every term that may be chosen."
        )
    max_terms = None if max_terms is None else check_count("max_terms", max_terms, least=0)
    if check_count("top", top) > MAX_TOP:
        raise DataError(f"top may be at most {MAX_TOP:,}, not {top:,}.")
    forced = tuple(map(str, as_list(force)))
    search = Subsets(criterion, method, forced, max_terms, int(top), bool(hierarchy))
    options = by, weights, subset, min_obs, threads, progress
    spec, rows = prepare(formula, data, *options, search, tables=tables)
    refuse_each(spec, "select_terms")
    search.forced_terms(spec)  # Any refusal comes before the rows are read.
    return fit_spec(spec, rows)
