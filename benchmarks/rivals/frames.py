"""Polars, its regression plug-ins, and DuckDB."""

from itertools import combinations

import duckdb
import polars as pl

from benchmarks.timing import Job
from benchmarks.workloads import Workload, additive, candidate_terms

COEFFICIENTS = "does less: it gives only coefficients, with no errors or status"


def _frame(w: Workload) -> pl.DataFrame:
    return pl.from_arrow(w.table)


def _aggregate(frame: pl.DataFrame | pl.LazyFrame, w: Workload, *exprs: pl.Expr):
    return frame.group_by(w.by).agg(*exprs) if w.by else frame.select(*exprs)


def _report(xs: list[str], add_bias: bool = True) -> pl.Expr:
    import polars_ds as pds

    return pds.lin_reg_report(*map(pl.col, xs), target="y", add_bias=add_bias).alias("report")


def _unnested(result: pl.DataFrame) -> pl.DataFrame:
    return (result.explode("report") if "g" in result.columns else result).unnest("report")


def _tidy(result: pl.DataFrame) -> pl.DataFrame:
    term = pl.col("features").replace("__bias__", "Intercept")
    return _unnested(result).select("^[gh]$", term=term, estimate="beta", std_error="std_err")


def ds_report(w: Workload) -> Job:
    frame = _frame(w)
    return Job("polars-ds", lambda: _aggregate(frame, w, _report(w.xs)), _tidy)


def ds_report_messy(w: Workload) -> Job:
    """polars-ds raises on a group with too few rows, so the query has to remove those."""
    enough = pl.len().over(w.by) > len(w.xs) + 1
    query = _aggregate(_frame(w).lazy().drop_nulls().filter(enough), w, _report(w.xs))
    return Job("polars-ds", query.collect, _tidy, rtol=1e-6)


def ds_report_weighted(w: Workload) -> Job:
    """Its own `weights` raises with this Polars, so the query scales the rows."""
    root = pl.col("w").sqrt()
    scaled = _frame(w).lazy().with_columns(pl.col(*w.xs, "y") * root, Intercept=root)
    query = _aggregate(scaled, w, _report(["Intercept", *w.xs], add_bias=False))
    return Job("polars-ds", query.collect, _tidy)


def ds_report_transformed(w: Workload) -> Job:
    x1, x2, x3, x4, x5 = map(pl.col, w.xs)
    terms = {
        "log(abs(x1))": x1.abs().log(),
        "I(x2^2)": x2**2,
        "exp(x3)": x3.exp(),
        "x4:x5": x4 * x5,
    }
    query = _aggregate(_frame(w).lazy().with_columns(**terms), w, _report(list(terms)))
    return Job("polars-ds", query.collect, _tidy)


def ds_report_unchecked(w: Workload) -> Job:
    return Job(
        "polars-ds", ds_report(w).run, note="keeps one digit or none here, and is not checked"
    )


def ds_report_dummies(w: Workload) -> Job:
    frame = _frame(w)
    dummies = {f"f_{level}": f"f[T.{level}]" for level in frame["f"].unique().sort()[1:]}
    products = {f"x1:{name}": pl.col("x1") * pl.col(name) for name in dummies.values()}
    report = _report([*w.xs, *dummies.values(), *products])

    def run():
        coded = frame.to_dummies("f").rename(dummies).with_columns(**products)
        return _aggregate(coded, w, report)

    return Job("polars-ds", run, _tidy)


def ds_residuals(w: Workload) -> Job:
    import polars_ds as pds

    frame = _frame(w)
    fit = pds.lin_reg(*w.xs, target="y", add_bias=True, return_pred=True).over(w.by).alias("fit")
    return Job(
        "polars-ds",
        lambda: frame.select(fit),
        lambda result: result.unnest("fit").rename({"pred": "fitted"}).with_row_index("row"),
    )


def ds_formulas(w: Workload) -> Job:
    """One query with a report per formula, so that the rows are grouped only once."""
    frame = _frame(w)
    reports = [_report(xs).alias(additive("y", xs)) for xs in candidate_terms(w)]

    def answer(result):
        long = result.unpivot(index="g", variable_name="formula")
        return long.select("g", "formula", r_squared=pl.col("value").list[0].struct["r2"])

    # polars-ds takes the total sum of squares as n times the sample variance.
    return Job("polars-ds", lambda: _aggregate(frame, w, *reports), answer, rtol=1e-2)


def ds_rolling(w: Workload, window: int) -> Job:
    import polars_ds as pds

    frame = _frame(w)
    fit = pds.rolling_lin_reg(*w.xs, target="y", add_bias=True, window_size=window)

    def answer(result):
        slope = pl.col("fit").struct["coeffs"].list.first()
        return result.select(b_x1=slope).with_row_index("row").drop_nulls()

    return Job(
        "polars-ds",
        lambda: frame.select(fit=fit.over(w.by)),
        answer,
        rtol=1e-6,
        note="does less: it gives coefficients and predictions, with no status",
    )


def ols_rolling(w: Workload, window: int, long: bool = False) -> Job:
    """`long` compares its coefficients with `tidy`, not `coef`."""
    import polars_ols  # noqa: F401  (registers the least_squares namespace)

    frame = _frame(w)
    fit = pl.col("y").least_squares.rolling_ols(
        *w.xs, window_size=window, min_periods=window, add_intercept=True, mode="coefficients"
    )

    def answer(result):
        slopes = result.select(b_x1=pl.col("fit").struct["x1"]).with_row_index("row")
        slopes = slopes.drop_nulls().drop_nans()
        return slopes.select("row", term=pl.lit("x1"), estimate="b_x1") if long else slopes

    return Job(
        "polars-ols", lambda: frame.select(fit=fit.over(w.by)), answer, rtol=1e-6, note=COEFFICIENTS
    )


def statistics_cooks(w: Workload) -> Job:
    import polars_statistics as ps

    frame = _frame(w)
    cooks = ps.cooks_distance("y", *w.xs).alias("cooks")

    def answer(result):  # The groups are sorted, so sorting the result restores the row order.
        distances = result.sort("g").unnest("cooks").select("cooks_d").explode("cooks_d")
        return distances.with_row_index("row")

    return Job(
        "polars-statistics",
        lambda: _aggregate(frame, w, cooks),
        answer,
        note="does less: it gives only Cook's distance",
    )


def statistics_vif(w: Workload) -> Job:
    import polars_statistics as ps

    frame = _frame(w)

    def answer(result):
        return result.unnest("r").select("g", "vif", term="terms").explode("term", "vif")

    return Job("polars-statistics", lambda: _aggregate(frame, w, ps.vif(*w.xs).alias("r")), answer)


def polars_corr(w: Workload) -> Job:
    frame = _frame(w)
    pairs = [pl.corr(x, y).alias(f"{x} {y}") for x, y in combinations([*w.xs, "y"], 2)]

    def answer(result):
        pair = pl.col("variable").str.split(" ")
        return result.unpivot(index=w.by).select(
            "^[gh]$", x=pair.list[0], y=pair.list[1], r="value"
        )

    return Job(
        "Polars",
        lambda: _aggregate(frame, w, *pairs),
        answer,
        note="does less: it gives no p-values",
    )


def polars_describe(w: Workload) -> Job:
    frame, c = _frame(w), pl.col([*w.xs, "y"])
    summaries = {
        "nobs": c.count(),
        "n_missing": c.null_count(),
        "mean": c.mean(),
        "sd": c.std(),
        "min": c.min(),
        "q1": c.quantile(0.25, "linear"),
        "median": c.median(),
        "q3": c.quantile(0.75, "linear"),
        "max": c.max(),
    }
    exprs = [expr.name.suffix(f" {name}") for name, expr in summaries.items()]

    def answer(result):
        return result.select("^[gh]$", column=pl.lit("y"), **{s: f"y {s}" for s in summaries})

    return Job("Polars", lambda: _aggregate(frame, w, *exprs), answer)


def duckdb_regr(w: Workload) -> Job:
    connection = duckdb.connect()
    connection.register("data", w.table)
    query = "SELECT g, regr_intercept(y, x1) Intercept, regr_slope(y, x1) x1 FROM data GROUP BY g"
    return Job("DuckDB", lambda: connection.sql(query).to_arrow_table(), pl.from_arrow)
