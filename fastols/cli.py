"""The command line."""

import io
import sys
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

import pyarrow as pa
import typer

import fastols
from fastols.errors import DataError, check_choice
from fastols.estimators.covariance import Covariance
from fastols.estimators.status import NOT_CONVERGED, STATUSES
from fastols.estimators.subsets import Criterion, SearchMethod
from fastols.io.sources import open_source
from fastols.io.writers import check_outputs, write_table
from fastols.report import printed
from fastols.results.prediction import Interval

app = typer.Typer(
    help="Fit thousands to millions of linear regressions at once.\n\n"
    "Example: fastols fit sales.parquet 'sales ~ price * promo' --by store -o fits.csv",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_TABLES = ("tidy", "coef", "glance", "augment", "anova", "vif", "diagnose")
_ROLLING_TABLES = _TABLES[:4]


def _option(help: str, *names: str, metavar: str = "COL") -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


Data = Annotated[
    str, typer.Argument(help="A Parquet, Arrow or CSV file, a folder, or a quoted glob.")
]
Formula = Annotated[str, typer.Argument(help="In R's notation, such as 'y ~ x + log(z)'.")]
By = Annotated[list[str] | None, _option("Fit a model for each value of this column. Repeatable.")]
Weights = Annotated[str | None, _option("A column of precision weights.")]
Subset = Annotated[
    str | None, _option("Use only the rows that meet this condition.", metavar="EXPR")
]
MinObs = Annotated[int | None, _option("The fewest usable rows for estimates.", metavar="N")]
MinOk = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SHARE", help="Fail if fewer of the models have estimates."),
]
Threads = Annotated[int | None, _option("By default, all cores.", metavar="N")]
Keep = Annotated[list[str] | None, _option("Copy this input column into a row table. Repeatable.")]
Save = Annotated[str | None, _option("Save the models, for 'fastols predict'.", metavar="MODEL")]
TableName = Annotated[str | None, _option(f"One of {', '.join(_TABLES)}.", metavar="NAME")]
_SPELLINGS = ", ".join(kind.spelling for kind in Covariance.kinds().values())
Vcov = Annotated[str, _option(f"One of {_SPELLINGS}.", metavar="KIND")]
Output = Annotated[
    str | None,
    _option(
        "A .parquet, .csv or .jsonl file, or - for CSV on standard output.",
        "--output",
        "-o",
        metavar="FILE",
    ),
]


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


def _shared(*values: Any) -> dict[str, Any]:
    """The options that every fitting command passes on."""
    return dict(zip(("by", "weights", "subset", "min_obs", "threads"), values, strict=True))


def _window(spelling: str) -> int | str:
    return int(spelling) if spelling.isdecimal() else spelling


def _check_files(
    data: str, output: str | None, *others: str | None, model: str | None = None
) -> None:
    """Refuse a bad destination before the work, not after it."""
    if output or any(others):
        inputs = [*open_source(data).paths, *filter(None, [model])]
        check_outputs(output, list(filter(None, others)), inputs)


def _emit(table: pa.Table | pa.RecordBatchReader, output: str | None) -> None:
    reader = table.to_reader() if isinstance(table, pa.Table) else table
    if output is None:
        print(printed.tabulate(reader))
    else:
        write_table(reader, output)


def _check_table(table: str | None, keep: list[str] | None) -> None:
    check_choice("--table", table or "tidy", _TABLES)
    if keep and table != "augment":
        raise DataError("--keep copies columns into a row table. Add --table augment.")


def _require_estimates(statuses: Mapping[str, int], min_ok: float) -> None:
    """Exit with 1 if no model has estimates, or too small a share of them."""
    total = sum(statuses.values())
    estimated = total - sum(statuses.get(status, 0) for status in STATUSES[: NOT_CONVERGED + 1])
    if not estimated or estimated / total < min_ok:
        print(
            f"Error: {estimated:,} of {total:,} models have estimates. Nothing was written.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def _count_statuses(table: pa.Table) -> dict[str, int]:
    return dict(map(dict.values, table.column("status").value_counts().to_pylist()))  # type: ignore[arg-type]


def _deliver(
    fit: fastols.Fit,
    min_ok: float,
    table: str | None,
    output: str | None,
    save: str | None,
    keep: list[str] | None,
) -> None:
    _require_estimates(fit._catalogue.status_counts(), min_ok)
    result = None
    if table == "augment":
        result = fit.augment_batches(keep=keep)
    elif table or output:
        result = getattr(fit, table or "tidy")()
    if save:  # Before any output, since a pipe that closes ends the program.
        fit.save(save)
    if result is None:
        print(fit.summary())
    else:
        _emit(result, output)


@app.command()
def fit(
    data: Data,
    formula: Formula,
    by: By = None,
    weights: Weights = None,
    subset: Subset = None,
    vcov: Vcov = "classical",
    min_obs: MinObs = None,
    min_ok: MinOk = 0.0,
    threads: Threads = None,
    table: TableName = None,
    keep: Keep = None,
    output: Output = None,
    save: Save = None,
) -> None:
    """Fit a model for each group. Prints a summary, unless given --table or -o (tidy by default)."""
    _check_table(table, keep)
    _check_files(data, output, save)
    options = _shared(by, weights, subset, min_obs, threads)
    fitted = fastols.ols(formula, data, vcov=vcov, **options)
    _deliver(fitted, min_ok, table, output, save, keep)


@app.command()
def predict(
    model: Annotated[str, typer.Argument(help="A file from --save.")],
    data: Data,
    interval: Annotated[
        Interval | None, _option("confidence or prediction.", metavar="KIND")
    ] = None,
    level: Annotated[float, _option("The interval's coverage.", metavar="P")] = 0.95,
    keep: Keep = None,
    output: Output = None,
) -> None:
    """Score new rows with saved models."""
    _check_files(data, output, model=model)
    _emit(fastols.load(model).predict_batches(data, interval, level, keep), output)


@app.command()
def compare(
    data: Data,
    formulas: Annotated[list[str], typer.Argument(help="Formulas with one response.")],
    by: By = None,
    weights: Weights = None,
    subset: Subset = None,
    min_obs: MinObs = None,
    min_ok: MinOk = 0.0,
    threads: Threads = None,
    output: Output = None,
) -> None:
    """Compare formulas on their common rows: AIC, BIC and nested F tests."""
    _check_files(data, output)
    options = _shared(by, weights, subset, min_obs, threads)
    compared = fastols.compare(formulas, data, **options)
    _require_estimates(_count_statuses(compared), min_ok)
    _emit(compared, output)


@app.command()
def select(
    data: Data,
    formula: Formula,
    criterion: Annotated[Criterion, _option("bic, aic or adj_r_squared.", metavar="NAME")] = "bic",
    method: Annotated[
        SearchMethod, _option("exhaustive, forward, backward or both.", metavar="NAME")
    ] = "exhaustive",
    force: Annotated[
        list[str] | None, _option("A term that stays. Repeatable.", metavar="TERM")
    ] = None,
    max_terms: Annotated[int | None, _option("The most terms in a model.", metavar="N")] = None,
    top: Annotated[int, _option("How many of the best subsets to keep.", metavar="N")] = 1,
    hierarchy: Annotated[bool, typer.Option(help="Keep main effects and lower powers.")] = True,
    by: By = None,
    weights: Weights = None,
    subset: Subset = None,
    min_obs: MinObs = None,
    min_ok: MinOk = 0.0,
    threads: Threads = None,
    table: TableName = "glance",
    keep: Keep = None,
    output: Output = None,
    save: Save = None,
) -> None:
    """Find the best subset of a formula's terms for each group."""
    _check_table(table, keep)
    _check_files(data, output, save)
    chosen = fastols.select_terms(
        formula,
        data,
        criterion=criterion,
        method=method,
        force=force or (),
        max_terms=max_terms,
        top=top,
        hierarchy=hierarchy,
        **_shared(by, weights, subset, min_obs, threads),
    )
    _deliver(chosen, min_ok, table, output, save, keep)


@app.command()
def rolling(
    data: Data,
    formula: Formula,
    window: Annotated[
        str, _option("Rows (60), a span (90d, 6mo, 60i), or 'expanding'.", metavar="W")
    ],
    order_by: Annotated[str | None, _option("The column that orders the rows.")] = None,
    include_current: Annotated[
        bool, typer.Option(help="Whether a window holds its own row.")
    ] = True,
    by: By = None,
    weights: Weights = None,
    subset: Subset = None,
    min_obs: MinObs = None,
    min_ok: MinOk = 0.0,
    threads: Threads = None,
    table: Annotated[
        str, _option(f"One of {', '.join(_ROLLING_TABLES)}.", metavar="NAME")
    ] = "coef",
    output: Output = None,
) -> None:
    """Fit a model for each row, on a rolling or expanding window."""
    check_choice("--table", table, _ROLLING_TABLES)
    _check_files(data, output)
    fits = fastols.rolling(
        formula,
        data,
        window=_window(window),
        order_by=order_by,
        include_current=include_current,
        **_shared(by, weights, subset, min_obs, threads),
    )
    _require_estimates(fits._status_counts(), min_ok)
    _emit(getattr(fits, table)(), output)


@app.command()
def report(
    data: Data,
    formula: Formula,
    output: Annotated[str, _option("The page to write.", "--output", "-o", metavar="FILE.html")],
    by: By = None,
    weights: Weights = None,
    subset: Subset = None,
    vcov: Vcov = "classical",
    min_obs: MinObs = None,
    min_ok: MinOk = 0.0,
    threads: Threads = None,
) -> None:
    """Write one self-contained HTML page about a fit. Needs the extra [plot]."""
    _check_files(data, None, output)
    options = _shared(by, weights, subset, min_obs, threads)
    fitted = fastols.ols(formula, data, vcov=vcov, **options)
    _require_estimates(fitted._catalogue.status_counts(), min_ok)
    fitted.report(output)


@app.command("compile")
def compile_kernels() -> None:
    """Compile every kernel into the cache, as a container build should."""
    from fastols.api.warmup import warm_up

    print(f"The kernels are compiled, in {warm_up()}.")


def main() -> None:
    """Run the command, and turn bad input into a message and the exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of a key's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        app(prog_name="fastols")
    except (fastols.FastolsError, ModuleNotFoundError, MemoryError, OSError) as error:
        print(f"Error: {str(error) or 'out of memory.'}", file=sys.stderr)
        sys.exit(2)
