"""statsmodels, in a loop over a sample of the models, scaled up to all of them and all cores.

It is handed each model's design matrix ready made, so it pays for no grouping and no formula.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.regression.rolling import RollingOLS
from statsmodels.stats.outliers_influence import variance_inflation_factor

from benchmarks.rivals.arrays import READY_MADE
from benchmarks.timing import Job, loop_scale
from benchmarks.workloads import Workload, additive, candidate_terms

SAMPLE_GROUPS = 200
SAMPLE_ROWS = 100_000


class Model(NamedTuple):
    keys: dict[str, Any]
    y: np.ndarray
    x: np.ndarray
    terms: list[str]
    rows: np.ndarray


def _groups(w: Workload, most: int = SAMPLE_GROUPS) -> tuple[list[tuple], float]:
    """Groups evenly spaced by size, among those that can be fitted, and the share they are."""
    frame = pl.from_arrow(w.table).with_row_index("row").drop_nulls()
    if not w.by:
        return [({}, frame.to_pandas())], 1.0
    sizes = frame.group_by("g").len().filter(pl.col("len") > len(w.xs) + 1).sort("len", "g")
    step = max(1, len(sizes) // most, len(frame) // SAMPLE_ROWS)
    chosen = frame.join(sizes[step // 2 :: step], on="g", how="semi", maintain_order="left")
    groups = [({"g": key}, rows) for key, rows in chosen.to_pandas().groupby("g")]
    return groups, len(sizes) / len(groups)


def _model(keys: dict, formula: str, rows: pd.DataFrame) -> Model:
    y, x = patsy.dmatrices(formula, rows)
    terms = x.design_info.column_names
    return Model(keys, np.asarray(y)[:, 0], np.asarray(x), terms, rows["row"].to_numpy())


def _loop(models: list[Model], scale: float, work: Callable, rtol: float = 1e-8) -> Job:
    def answer(results) -> pl.DataFrame:
        pairs = zip(models, results, strict=True)
        return pl.concat(pl.DataFrame({**model.keys, **columns}) for model, columns in pairs)

    def run():
        return [work(model) for model in models]

    single = len(models) == scale == 1
    return Job(
        "statsmodels", run, answer, rtol, None if single else loop_scale(scale), note=READY_MADE
    )


def _by_group(w: Workload, work: Callable, rtol: float = 1e-8, most: int = SAMPLE_GROUPS) -> Job:
    groups, scale = _groups(w, most)
    return _loop([_model(keys, w.formula, rows) for keys, rows in groups], scale, work, rtol)


def _tidy(fit: Any, terms: list[str]) -> dict:
    low, high = np.asarray(fit.conf_int()).T
    columns = {"estimate": fit.params, "std_error": fit.bse, "p_value": fit.pvalues}
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return {"term": terms, **arrays, "conf_low": low, "conf_high": high}


def _report(fit: Any, terms: list[str]) -> dict:
    _ = fit.rsquared_adj, fit.f_pvalue, fit.aic, fit.bic  # Computed when first read.
    return _tidy(fit, terms)


def sm_report(w: Workload, vcov: str = "nonrobust", rtol: float = 1e-8) -> Job:
    def work(m):
        return _report(sm.OLS(m.y, m.x).fit(cov_type=vcov, use_t=True), m.terms)

    return _by_group(w, work, rtol)


def sm_formula(w: Workload) -> Job:
    """The whole call as a user makes it, for a single fit."""
    frame, terms = w.table.to_pandas(), ["Intercept", *w.xs]
    return Job("statsmodels", lambda: _report(smf.ols(w.formula, frame).fit(), terms), pl.DataFrame)


def sm_coef(w: Workload) -> Job:
    return _by_group(w, lambda m: dict(zip(m.terms, sm.OLS(m.y, m.x).fit().params, strict=True)))


def sm_residuals(w: Workload) -> Job:
    return _by_group(w, lambda m: {"row": m.rows, "resid": sm.OLS(m.y, m.x).fit().resid})


def sm_influence(w: Workload) -> Job:
    """Leaves out externally studentised residuals, for which statsmodels refits once a row."""

    def work(m):
        influence = sm.OLS(m.y, m.x).fit().get_influence()
        return {
            "row": m.rows,
            "leverage": influence.hat_matrix_diag,
            "std_resid": influence.resid_studentized_internal,
            "cooks_d": influence.cooks_distance[0],
        }

    return _by_group(w, work)


def sm_vif(w: Workload) -> Job:
    def work(m):
        vifs = [variance_inflation_factor(m.x, j) for j in range(1, len(m.terms))]
        return {"term": m.terms[1:], "vif": vifs}

    return _by_group(w, work, most=50)


def sm_formulas(w: Workload) -> Job:
    groups, scale = _groups(w, most=10)
    formulas = [additive("y", xs) for xs in candidate_terms(w)]
    models = [_model({**keys, "formula": f}, f, rows) for keys, rows in groups for f in formulas]

    def work(m):
        fit = sm.OLS(m.y, m.x).fit()
        return {"r_squared": fit.rsquared, "f_value": fit.fvalue, "log_lik": fit.llf}

    return _loop(models, scale, work)


def _each(w: Workload, key: str, names: list[str], formula: str) -> Iterator[Model]:
    """A sample of 50 models, each with one of `names` in the place of `each`."""
    for name in names[:: len(names) // 50]:
        used = w.table.select([*w.xs, name, *(["y"] if key == "predictor" else [])])
        rows = used.to_pandas().rename(columns={name: "each"}).dropna().reset_index(names="row")
        yield _model({key: name}, formula, rows)


def sm_responses(w: Workload) -> Job:
    models = list(_each(w, "response", w.names("y"), additive("each", w.xs)))
    scale = len(w.names("y")) / len(models)
    return _loop(models, scale, lambda m: _tidy(sm.OLS(m.y, m.x).fit(), m.terms))


def sm_scan(w: Workload) -> Job:
    models = list(_each(w, "predictor", w.names("s"), additive("y", [*w.xs, "each"])))

    def work(m):
        return {name: v[-1] for name, v in _tidy(sm.OLS(m.y, m.x).fit(), m.terms).items()}

    return _loop(models, len(w.names("s")) / len(models), work)


def sm_rolling(w: Workload, window: int, long: bool = False) -> Job:
    """`long` adds the errors and p-values of `tidy`."""

    def work(m):
        fit = RollingOLS(m.y, m.x, window=window).fit(params_only=not long, use_t=True)
        full = slice(window - 1, None)
        if not long:
            return {"row": m.rows[full], "b_x1": fit.params[full, 1]}
        columns = {"estimate": fit.params, "std_error": fit.bse, "p_value": fit.pvalues}
        return {"row": m.rows[full], "term": "x1", **{k: v[full, 1] for k, v in columns.items()}}

    return _by_group(w, work, rtol=1e-6, most=max(1, 500 // window))
