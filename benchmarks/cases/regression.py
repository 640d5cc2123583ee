"""The cases of plain least squares, and of what is built on it."""

from functools import partial
from typing import Any

import polars as pl

import fastols
from benchmarks.cases.case import Case, Rival, fit_and, report
from benchmarks.rivals import arrays, frames, loops
from benchmarks.rivals.leaps import leaps
from benchmarks.workloads import Workload, additive, candidate_terms, with_clusters


def predict(w: Workload, data: Any) -> Any:
    return fastols.ols(w.formula, data, by=w.by).predict(data, interval="prediction")


def clustered(w: Workload, data: Any) -> Any:
    return report(w, data, vcov=fastols.Cluster("firm"))


def compare(w: Workload, data: Any) -> Any:
    return fastols.compare([additive("y", xs) for xs in candidate_terms(w)], data, by=w.by)


def select(w: Workload, data: Any) -> Any:
    return fastols.select_terms(w.formula, data, by=w.by).glance()


def corr(w: Workload, data: Any) -> Any:
    return fastols.corr(data, by=w.by)


def describe(w: Workload, data: Any) -> Any:
    return fastols.describe(data, by=w.by)


def rolling(
    name: str,
    workload: str,
    rows: int,
    *also: Rival,
    target: float | tuple = (),
    tidy: bool = False,
    **options: Any,
) -> Case:
    """The rivals take a window of `rows`; `options` may give fastols the same one as a span."""

    def call(w, data):
        fit = fastols.rolling(w.formula, data, by=w.by, **{"window": rows, **options})
        return fit.tidy() if tidy else fit.coef()

    rivals = [partial(r, window=rows, long=tidy) for r in (frames.ols_rolling, loops.sm_rolling)]
    return Case(name, workload, call, (*rivals, *also), target)


FIT_AND_RESIDUALS = fit_and("augment", columns=["fitted", "resid"])
REPORT = (frames.ds_report, loops.sm_report)
SORTED = (*REPORT, arrays.numpy_report)
VIF = (frames.statistics_vif, loops.sm_vif, arrays.numpy_vif)
SIMPLE = (frames.duckdb_regr, arrays.numpy_batched)
SCAN = (arrays.numpy_scan, loops.sm_scan)
RESPONSES = (arrays.numpy_responses, loops.sm_responses)
COLLINEAR = (frames.ds_report_unchecked, partial(loops.sm_report, rtol=1e-4))
RESIDUALS = (frames.ds_residuals, loops.sm_residuals)
INFLUENCE = (frames.statistics_cooks, loops.sm_influence)
DS_ROLLING = partial(frames.ds_rolling, window=60)
HC3 = (partial(loops.sm_report, vcov="HC3"),)  # polars-ds's HC3 raises inside a group_by.

TARGETS = [
    Case("report-tiny", "tiny", report, SORTED, 80),
    Case("report-typical", "typical", report, SORTED, 25),
    Case("report-wide", "wide", report, SORTED, 8),
    Case("report-single", "single", report, SORTED, 8),
    Case("report-by-date", "by_date", report, REPORT, 30),
    Case("report-shuffled", "shuffled", report, REPORT, 18),
    Case("report-messy", "messy", report, (frames.ds_report_messy, loops.sm_report), 11),
    Case("report-collinear", "collinear", report, COLLINEAR, 4),
    Case("report-factors", "factors", report, (frames.ds_report_dummies, loops.sm_report), 10),
    Case("report-small", "small", report, (loops.sm_formula, frames.ds_report), 10),
    Case("coef-simple", "simple", fit_and("coef"), (*SIMPLE, loops.sm_coef), 6),
    Case("coef-million-text", "million_text", fit_and("coef"), (frames.duckdb_regr,), 2),
    *(
        Case(f"coef-{name}", name, fit_and("coef"), (arrays.numpy_batched, loops.sm_coef), 2)
        for name in ("tiny", "typical", "wide", "single")
    ),
    Case("residuals", "typical", FIT_AND_RESIDUALS, RESIDUALS, 8),
    Case("residuals-shuffled", "shuffled", FIT_AND_RESIDUALS, (frames.ds_residuals,), 6),
    Case("augment", "typical", fit_and("augment"), INFLUENCE, 25),
    Case("vif", "typical", fit_and("vif"), VIF, 200),
    Case("hc3", "typical", partial(report, vcov="HC3"), HC3, 60),
    Case("responses", "responses", fit_and("tidy"), RESPONSES, 2.5),
    Case("scan", "scan", fit_and("tidy", terms=["each"]), SCAN, 2.5),
    Case("formulas", "typical", compare, (frames.ds_formulas, loops.sm_formulas), 100),
    Case("subsets", "subsets", select, (leaps,), 10),
    rolling("rolling", "rolling", 60, DS_ROLLING, target=10),
    rolling("rolling-tidy", "rolling", 60, target=2, tidy=True),
]

METHODS = [
    ("predict", predict, {}),
    ("anova", fit_and("anova"), {}),
    ("diagnose", fit_and("diagnose"), {}),
    ("clustered", clustered, {"extend": with_clusters}),
    ("corr", corr, {"rivals": (frames.polars_corr,)}),
    ("describe", describe, {"rivals": (frames.polars_describe,)}),
]

SHAPES = ["lopsided", "text_keys", "date_keys", "float32", "integers", "chunks", "two_keys"]

OTHERS = [
    Case("pandas-typical", "typical", report, SORTED, convert=lambda table: table.to_pandas()),
    Case("polars-typical", "typical", report, SORTED, convert=pl.from_arrow),
    *(
        Case(f"{method}-{name}", name, call, **options)
        for method, call, options in METHODS
        for name in ("tiny", "typical", "single", "shuffled")
    ),
    *(
        Case(f"coef-{name.replace('_', '-')}", name, fit_and("coef"), (frames.duckdb_regr,))
        for name in ("simple_shuffled", "million_shuffled")
    ),
    Case("coef-million", "million", fit_and("coef"), SIMPLE),
    *(
        Case(f"vif-{name}", name, fit_and("vif"), (arrays.numpy_vif,))
        for name in ("tiny", "wide", "single")
    ),
    *(
        Case(
            f"report-predictors-{p}",
            f"predictors_{p}",
            report,
            (frames.ds_report, arrays.numpy_report),
        )
        for p in (15, 150, 1000)
    ),
    *(
        Case(f"report-{name.replace('_', '-')}", name, report, (frames.ds_report,))
        for name in SHAPES
    ),
    Case("report-weights", "weights", partial(report, weights="w"), (frames.ds_report_weighted,)),
    Case("report-nulls", "nulls", report, (frames.ds_report_messy,)),
    Case("report-transforms", "transforms", report, (frames.ds_report_transformed,)),
    Case("residuals-tiny", "tiny", FIT_AND_RESIDUALS, (frames.ds_residuals,)),
    Case("report-levels-50", "levels_50", report, (frames.ds_report_dummies,)),
    Case("responses-20000", "responses_20000", fit_and("tidy"), RESPONSES),
    Case("responses-nulls", "responses_nulls", fit_and("tidy"), (loops.sm_responses,)),
    *(Case(f"subsets-{terms}", f"subsets_{terms}", select, (leaps,)) for terms in (12, 30)),
    Case("subsets-40", "subsets_40", select),  # leaps takes about a minute a group.
    rolling("rolling-window-20", "rolling", 20),
    rolling("rolling-window-5000", "rolling_long", 5_000),
    rolling("rolling-wide", "rolling_wide", 60, DS_ROLLING),
    rolling("rolling-span-60d", "rolling_daily", 60, window="60d", order_by="date", min_obs=60),
    rolling("rolling-interleaved", "rolling_interleaved", 60, order_by="date"),
]

CASES = TARGETS + OTHERS
