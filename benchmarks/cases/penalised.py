"""The cases for penalties and bounds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

import fastols
from benchmarks.cases.case import Case
from benchmarks.rivals import penalised as rivals
from benchmarks.workloads import SEED, Workload, in_groups, numbered


def correlated(groups: int, rows: int, predictors: int, correlation: float) -> Workload:
    """Columns centred in each group, all equally correlated. Half of them have an effect."""
    rng = np.random.default_rng(SEED)
    x = np.sqrt(1 - correlation) * rng.standard_normal((predictors, groups, rows))
    x += np.sqrt(correlation) * rng.standard_normal((groups, rows))
    effects = np.resize([1.0, 0.0, -0.5, 0.0], predictors) * rng.uniform(0.5, 1.5, predictors)
    y = np.tensordot(effects, x, 1) + rng.standard_normal((groups, rows))
    x, y = (values - values.mean(axis=-1, keepdims=True) for values in (x, y))
    table = pa.table({**numbered("x", x.reshape(predictors, -1)), "y": y.ravel()})
    return in_groups(table, groups, f", correlated at {correlation}")


def with_folds(base: Workload) -> Workload:
    """Adds the folds that the rivals use. Every group has a multiple of ten rows."""
    fold = pa.array(np.arange(len(base.table)) % 10)
    return replace(base, table=base.table.append_column("fold", fold))


def coef(function: Callable, **options) -> Callable:
    return lambda w, data: function(w.formula, data, by=w.by, **options).coef()


def cross_validated(function: Callable, **options) -> Callable:
    def call(w, data):
        fit = function(w.formula, data, by=w.by, **options)
        glance, _ = fit.glance(), fit.coef()
        return glance

    return call


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "correlated": partial(correlated, 5_000, 300, 20, 0.3),
    "correlated_strongly": partial(correlated, 5_000, 300, 20, 0.99),
    "correlated_200": partial(correlated, 50, 1_000, 200, 0.3),
}

RIDGE = coef(fastols.ridge, penalty=rivals.PENALTY, standardize=False)
LASSO = coef(fastols.lasso, penalty=rivals.PENALTY, standardize=False)
BOUNDED = coef(fastols.ols, bounds={"*": (0, None)})
LASSO_CV, RIDGE_CV = (cross_validated(one, folds="fold") for one in (fastols.lasso, fastols.ridge))
# By default fastols deals other folds than the rivals', so their errors are only near.
OTHER_FOLDS = partial(rivals.cv_glmnet, rtol=0.05), partial(rivals.sklearn_lasso_cv, rtol=0.05)
GLMNET_RIDGE = partial(rivals.cv_glmnet, l1_ratio=0.0)
# At its default precision, glmnet stops short of the minimum on these columns.
GLMNET_ROUGHLY = partial(rivals.cv_glmnet, rtol=0.02)
by_column = partial(Case, extend=with_folds)

CASES = [
    Case("ridge", "correlated", RIDGE, (rivals.numpy_ridge,), 4),
    Case("lasso", "correlated", LASSO, (rivals.ds_lasso,), 7),
    Case("bounded", "correlated", BOUNDED, (rivals.scipy_nnls,), 2.5),
    Case("lasso-cv", "correlated", cross_validated(fastols.lasso), OTHER_FOLDS, (100, 200)),
    by_column("lasso-cv-column", "correlated", LASSO_CV, (rivals.cv_glmnet,)),
    by_column("ridge-cv", "correlated", RIDGE_CV, (GLMNET_RIDGE,)),
    Case("lasso-correlated", "correlated_strongly", LASSO, (rivals.ds_lasso_unchecked,)),
    Case("bounded-correlated", "correlated_strongly", BOUNDED, (rivals.scipy_nnls,)),
    by_column("lasso-cv-correlated", "correlated_strongly", LASSO_CV, (GLMNET_ROUGHLY,)),
    Case("ridge-200", "correlated_200", RIDGE, (rivals.numpy_ridge,)),
    Case("lasso-200", "correlated_200", LASSO, (rivals.ds_lasso_unchecked,)),
    Case("bounded-200", "correlated_200", BOUNDED, (rivals.scipy_nnls,)),
    by_column("lasso-cv-200", "correlated_200", LASSO_CV, (GLMNET_ROUGHLY,)),
]
