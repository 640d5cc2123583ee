"""The commands. Each calls one of the library's functions."""

import warnings
from functools import partial
from typing import Annotated, Any

import typer

import fastols
from fastols.cli.options import (
    TABLES,
    Delivery,
    Fitting,
    Input,
    Keep,
    MinOk,
    Output,
    check_keep,
    emit,
    option,
    with_groups,
)
from fastols.cli.penalties import Bound, Penalising, parse_bounds
from fastols.errors import DataError, check_choice
from fastols.estimators.covariance import Covariance
from fastols.estimators.subsets import Criterion, SearchMethod
from fastols.inference.scales import Scale
from fastols.results.catalogue import Catalogue
from fastols.results.prediction import Interval

app = typer.Typer(
    help="Fit thousands to millions of linear regressions at once.\n\n"
    "Example: fastols fit sales.parquet 'sales ~ price * promo' --by store -o fits.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_ROLLING_TABLES = TABLES[:4]
Formula = Annotated[str, typer.Argument(help="In R's notation, such as 'y ~ x + log(z)'.")]
Model = Annotated[str, typer.Argument(help="A file from --save.")]
ScaleOption = Annotated[
    Scale, option("model, or response to undo a log or a root.", metavar="NAME")
]
Vcov = Annotated[str, option(f"One of {Covariance.spellings()}.", metavar="KIND")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fastols {fastols.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Options that come before the command."""


@app.command()
@with_groups
def fit(
    rows: Input,
    formula: Formula,
    fitting: Fitting,
    delivery: Delivery,
    vcov: Vcov = "classical",
    bound: Bound = None,
    shrink: Annotated[
        list[str] | None, option("Pool this term across the groups. Repeatable.", metavar="TERM")
    ] = None,
    within: Annotated[
        list[str] | None, option("Pool only within each value of this --by column. Repeatable.")
    ] = None,
) -> None:
    """Fit a model for each group. Prints a summary, unless given --table or -o (tidy by default)."""
    if within and not shrink:
        raise DataError("--within says where to pool. Add --shrink TERM.")

    def fit_of(data: Any, **options: Any) -> fastols.Fit:
        with warnings.catch_warnings():
            if shrink:  # The pooled models have their own statuses, and their own warning.
                warnings.simplefilter("ignore", fastols.FitWarning)
            separate = fastols.ols(formula, data, vcov=vcov, bounds=parse_bounds(bound), **options)
        return separate.shrink(shrink, within=within) if shrink else separate

    delivery.run(fit_of, rows, fitting)


@app.command()
@with_groups
def lasso(
    rows: Input,
    formula: Formula,
    fitting: Fitting,
    delivery: Delivery,
    penalising: Penalising,
    l1_ratio: Annotated[float, option("From 0 (ridge) to 1 (lasso).", metavar="SHARE")] = 1.0,
) -> None:
    """Fit a lasso or an elastic net for each group, by default at its cross-validated penalty."""
    delivery.run(
        partial(fastols.lasso, formula, l1_ratio=l1_ratio, **penalising.options), rows, fitting
    )


@app.command()
@with_groups
def ridge(
    rows: Input, formula: Formula, fitting: Fitting, delivery: Delivery, penalising: Penalising
) -> None:
    """Fit a ridge regression for each group, by default at its cross-validated penalty."""
    delivery.run(partial(fastols.ridge, formula, **penalising.options), rows, fitting)


@app.command()
@with_groups
def predict(
    model: Model,
    rows: Input,
    interval: Annotated[
        Interval | None, option("confidence or prediction.", metavar="KIND")
    ] = None,
    level: Annotated[float, option("The interval's coverage.", metavar="P")] = 0.95,
    scale: ScaleOption = "model",
    keep: Keep = None,
    output: Output = None,
) -> None:
    """Predict new rows with saved models."""
    source = rows.source(output, models=[model])
    emit(fastols.load(model).predict_batches(source, interval, level, keep, scale=scale), output)


@app.command()
@with_groups
def score(model: Model, rows: Input, scale: ScaleOption = "model", output: Output = None) -> None:
    """Measure each saved model's errors on rows that have the response."""
    source = rows.source(output, models=[model])
    emit(fastols.load(model, tables="arrow").score(source, scale), output)


@app.command()
@with_groups
def update(
    model: Model,
    rows: Input,
    batch: Annotated[
        str | None, option("A name for the rows, so that a retry changes nothing.", metavar="NAME")
    ] = None,
    decay: Annotated[float, option("Multiply the old rows' factors by this.", metavar="D")] = 1.0,
    min_ok: MinOk = 0.0,
) -> None:
    """Add rows to saved models, and replace their file. Safe to kill, and to run twice at once."""
    from fastols.results import updating

    def with_rows(old: Catalogue) -> Catalogue:
        new = fastols.Fit(old).with_rows(rows.source(None), batch, decay)._catalogue
        Fitting(min_ok=min_ok).require_estimates(new.status_counts())
        return new

    print(fastols.Fit(updating.update(model, with_rows)))


@app.command()
@with_groups
def compare(
    rows: Input,
    formulas: Annotated[list[str], typer.Argument(help="Formulas with one response.")],
    fitting: Fitting,
    output: Output = None,
) -> None:
    """Compare formulas on their common rows: AIC, BIC and nested F tests."""
    table = fastols.compare(formulas, rows.source(output), **fitting.options)
    counts = table.column("status").value_counts().to_pylist()
    fitting.require_estimates({one["values"]: one["counts"] for one in counts})
    emit(table, output)


@app.command()
@with_groups
def select(
    rows: Input,
    formula: Formula,
    fitting: Fitting,
    delivery: Delivery,
    criterion: Annotated[Criterion, option("bic, aic or adj_r_squared.", metavar="NAME")] = "bic",
    method: Annotated[
        SearchMethod, option("exhaustive, forward, backward or both.", metavar="NAME")
    ] = "exhaustive",
    force: Annotated[
        list[str] | None, option("A term that stays. Repeatable.", metavar="TERM")
    ] = None,
    max_terms: Annotated[int | None, option("The most terms in a model.", metavar="N")] = None,
    top: Annotated[int, option("How many of the best subsets to keep.", metavar="N")] = 1,
    hierarchy: Annotated[bool, typer.Option(help="Keep main effects and lower powers.")] = True,
) -> None:
    """Find the best subset of a formula's terms for each group. Gives glance by default."""
    search = partial(
        fastols.select_terms,
        formula,
        criterion=criterion,
        method=method,
        force=force or (),
        max_terms=max_terms,
        top=top,
        hierarchy=hierarchy,
    )
    delivery.table = delivery.table or "glance"
    delivery.run(search, rows, fitting)


@app.command()
@with_groups
def rolling(
    rows: Input,
    formula: Formula,
    fitting: Fitting,
    window: Annotated[
        str, option("Rows (60), a span (90d, 6mo, 60i), or 'expanding'.", metavar="W")
    ] = "expanding",
    halflife: Annotated[
        str | None, option("The age, in rows or as a span, that halves a weight.", metavar="H")
    ] = None,
    step: Annotated[int, option("Fit only every Nth row of a group.", metavar="N")] = 1,
    order_by: Annotated[str | None, option("The column that orders the rows.")] = None,
    include_current: Annotated[
        bool, typer.Option(help="Whether a window holds its own row.")
    ] = True,
    table: Annotated[str, option(f"One of {', '.join(_ROLLING_TABLES)}.", metavar="NAME")] = "coef",
    keep: Keep = None,
    output: Output = None,
) -> None:
    """Fit a model for each row, on a rolling or expanding window."""
    check_choice("--table", table, _ROLLING_TABLES)
    check_keep(keep, table)
    in_rows = (halflife or "").replace(".", "", 1).isdecimal()
    fits = fastols.rolling(
        formula,
        rows.source(output),
        window=int(window) if window.isdecimal() else window,
        halflife=float(halflife) if halflife and in_rows else halflife,
        step=step,
        order_by=order_by,
        include_current=include_current,
        **fitting.options,
    )
    fitting.require_estimates(fits._status_counts())
    emit(fits.augment(keep) if keep else getattr(fits, table)(), output)


@app.command()
@with_groups
def report(
    rows: Input,
    formula: Formula,
    fitting: Fitting,
    output: Annotated[str, option("The page to write.", "--output", "-o", metavar="FILE.html")],
    vcov: Vcov = "classical",
) -> None:
    """Write one self-contained HTML page about a fit. Needs the extra [plot]."""
    fitted = fastols.ols(formula, rows.source(None, output), vcov=vcov, **fitting.options)
    fitting.require_estimates(fitted._catalogue.status_counts())
    fitted.report(output)


@app.command("compile")
def compile_kernels(
    this_machine: Annotated[
        bool, typer.Option("--this-machine", help="Save time by leaving out other processors.")
    ] = False,
) -> None:
    """Compile every kernel into the cache, as a container build should."""
    from fastols.api.warmup import warm_up

    print(f"The kernels are compiled, in {warm_up(portable=not this_machine)}.")
