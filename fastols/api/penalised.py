"""The functions that fit penalised models: ``lasso`` and ``ridge``."""

import math
from collections.abc import Sequence
from typing import Any, get_args

from fastols.api.fit import Fit, fit_spec
from fastols.api.options import By, prepare
from fastols.errors import DataError, check_count, is_number, shorten
from fastols.estimators.box import Bounds, read_bounds
from fastols.estimators.crossvalidated import CrossValidated, Rule
from fastols.estimators.penalised import Penalised
from fastols.io.tables import Container
from fastols.results.keyed import as_list

Penalty = float | Sequence[float] | Rule


def lasso(
    formula: str | Sequence[str],
    data: Any,
    *,
    penalty: Penalty = "cv",
    l1_ratio: float = 1.0,
    folds: int | str = 10,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    bounds: Bounds | None = None,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    tables: Container | None = None,
) -> Fit:
    """Fit a lasso or an elastic net to each group of rows, with glmnet's objective.

    Args:
        penalty: λ; a list of them, under the key ``penalty``; ``"cv"`` for each group's best by
            cross-validation; or ``"cv_1se"`` for its largest within a standard error of that.
        l1_ratio: The share of the penalty that is on absolute values; the rest is on squares.
        folds: How many folds to deal each group's rows into, or the column that gives them.
        standardize: Penalise each slope times its column's standard deviation in the group.
        unpenalized: Terms, coefficients or patterns that, like the intercept, have no penalty.
        bounds: Limits for coefficients, by name or pattern, as in ``{"*": (0, None)}``.

    The other options are those of ``ols``.
    """
    estimator = read_penalised(penalty, l1_ratio, folds, standardize, unpenalized, bounds)
    options = by, weights, subset, min_obs, threads, progress
    return fit_spec(*prepare(formula, data, *options, estimator, tables=tables))


def ridge(
    formula: str | Sequence[str],
    data: Any,
    *,
    penalty: Penalty = "cv",
    folds: int | str = 10,
    standardize: bool = True,
    unpenalized: str | Sequence[str] = (),
    bounds: Bounds | None = None,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    tables: Container | None = None,
) -> Fit:
    """Fit a ridge regression to each group of rows: ``lasso`` with an ``l1_ratio`` of 0."""
    estimator = read_penalised(penalty, 0.0, folds, standardize, unpenalized, bounds)
    options = by, weights, subset, min_obs, threads, progress
    return fit_spec(*prepare(formula, data, *options, estimator, tables=tables))


def read_penalised(
    penalty: Any, l1_ratio: Any, folds: Any, standardize: Any, unpenalized: Any, bounds: Any
) -> Penalised:
    """Check ``lasso``'s own options, and make its estimator."""
    if not is_number(l1_ratio) or not 0 <= l1_ratio <= 1:
        raise DataError(f"l1_ratio must be from 0 (ridge) to 1 (lasso), not {shorten(l1_ratio)}.")
    if isinstance(standardize, str) or standardize not in (True, False):
        raise DataError(f"standardize must be True or False, not {shorten(standardize)}.")
    folds = folds if isinstance(folds, str) else check_count("folds", folds, least=2)
    free = () if unpenalized is None else tuple(map(str, as_list(unpenalized)))
    options = float(l1_ratio), folds, bool(standardize), free, read_bounds(bounds)
    if isinstance(penalty, str) and penalty in get_args(Rule):
        return CrossValidated(penalty, *options)
    values = as_list(penalty)
    if not values or not all(is_number(value) and 0 <= value < math.inf for value in values):
        raise DataError(
            'penalty must be a number, 0 or more; a list of such; "cv"; or "cv_1se". '
            f"It is {shorten(penalty)}."
        )
    listed = tuple(dict.fromkeys(map(float, values)))
    return Penalised(listed[0] if is_number(penalty) else listed, *options)
