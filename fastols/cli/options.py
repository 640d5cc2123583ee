"""The groups of options that commands share: what to read, how to fit, and what to write."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Annotated, Any

import pyarrow as pa
import typer

from fastols.api.fit import Fit
from fastols.errors import DataError, check_choice
from fastols.estimators.status import NOT_CONVERGED, STATUSES
from fastols.inference.multiplicity import Adjustment
from fastols.io.csv.options import Csv
from fastols.io.folders import find_files
from fastols.io.sources import open_source
from fastols.io.writers import check_model_destination, check_outputs, write_table
from fastols.report import printed

TABLES = (
    "tidy",
    "coef",
    "glance",
    "augment",
    "anova",
    "vif",
    "diagnose",
    "effects",
    "path",
    "pools",
)
# The tables that take each option.
_TABLES_OF = {
    "terms": ["tidy"],
    "adjust": ["tidy", "anova"],
    "type": ["anova"],
    "keep": ["augment"],
}


def option(help: str, *names: str, metavar: str = "COL") -> Any:
    """An option that takes a value."""
    return typer.Option(*names, help=help, metavar=metavar)


Keep = Annotated[list[str] | None, option("Copy this input column into a row table. Repeatable.")]
Output = Annotated[
    str | None,
    option(
        "A .parquet, .csv or .jsonl file, or - for CSV on standard output.",
        "--output",
        "-o",
        metavar="FILE",
    ),
]
MinOk = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SHARE", help="Fail if fewer of the models have estimates."),
]


def check_keep(keep: list[str] | None, table: str | None) -> None:
    """Refuse ``--keep`` for any table but ``augment``."""
    if keep and table != "augment":
        raise DataError("--keep copies columns into a row table. Add --table augment.")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of its parameters that are dataclasses."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)
    }
    parameters = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, one in own.items()
        for part in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [one]
        )
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


@dataclass
class Input:
    """The rows to read."""

    data: Annotated[
        str, typer.Argument(help="A Parquet, Arrow or CSV file, a folder, or a quoted glob.")
    ]
    null: Annotated[
        list[str] | None, option("In CSV, a further spelling of null. Repeatable.", metavar="TEXT")
    ] = None
    dates: Annotated[
        str | None, option("In CSV, dmy, mdy, or a format such as %d-%b-%y.", metavar="ORDER")
    ] = None
    decimal: Annotated[str | None, option("In CSV, the decimal mark: . or ,", metavar="MARK")] = (
        None
    )
    encoding: Annotated[str | None, option("That of CSV; by default, UTF-8.", metavar="NAME")] = (
        None
    )

    def source(self, output: str | None, *others: str | None, models: Sequence[str] = ()) -> Any:
        """The data as the library takes it. A bad destination is refused now, and not after the work."""
        options = {
            "nulls": self.null,
            "dates": self.dates,
            "decimal": self.decimal,
            "encoding": self.encoding,
        }
        given: dict[str, Any] = {name: value for name, value in options.items() if value}
        source = Csv(self.data, **given) if given else self.data
        if output or any(others):
            inputs = [*open_source(source).paths, *(file.path for file in find_files(models))]
            check_outputs(output, list(filter(None, others)), inputs)
        return source


@dataclass
class Fitting:
    """The options of every command that fits."""

    by: Annotated[
        list[str] | None, option("Fit a model for each value of this column. Repeatable.")
    ] = None
    weights: Annotated[str | None, option("Precision weights: a column, or an expression.")] = None
    subset: Annotated[
        str | None, option("Use only the rows that meet this condition.", metavar="EXPR")
    ] = None
    min_obs: Annotated[int | None, option("The fewest usable rows for estimates.", metavar="N")] = (
        None
    )
    threads: Annotated[int | None, option("By default, all cores.", metavar="N")] = None
    min_ok: MinOk = 0.0

    @property
    def options(self) -> dict[str, Any]:
        """Those that the library's functions take."""
        return {name: value for name, value in asdict(self).items() if name != "min_ok"}

    def require_estimates(self, statuses: Mapping[str, int]) -> None:
        """Exit with 1 if no model has estimates, or too small a share of them."""
        total = sum(statuses.values())
        estimated = total - sum(statuses.get(status, 0) for status in STATUSES[: NOT_CONVERGED + 1])
        if not estimated or estimated / total < self.min_ok:
            message = (
                f"Error: {estimated:,} of {total:,} models have estimates. Nothing was written."
            )
            print(message, file=sys.stderr)
            raise typer.Exit(1)


@dataclass
class Delivery:
    """What to make of a ``Fit``."""

    table: Annotated[str | None, option(f"One of {', '.join(TABLES)}.", metavar="NAME")] = None
    terms: Annotated[
        list[str] | None,
        option("In tidy, a coefficient or term to show. Repeatable.", metavar="TERM"),
    ] = None
    adjust: Annotated[
        Adjustment | None, option("In tidy or anova: fdr, BH, holm or bonferroni.", metavar="NAME")
    ] = None
    type: Annotated[int | None, option("That of anova: 1, 2 or 3.", metavar="N")] = None
    keep: Keep = None
    output: Output = None
    save: Annotated[
        str | None, option("Save the models, for 'fastols predict'.", metavar="MODEL")
    ] = None

    def run(self, fit_of: Callable[..., Fit], rows: Input, fitting: Fitting) -> None:
        """Check the destinations, call ``fit_of(data, **options)``, and write or print its results."""
        check_choice("--table", self.table or "tidy", TABLES)
        for name in self._options:
            if (self.table or "tidy") not in (tables := _TABLES_OF[name]):
                raise DataError(f"--{name} is for {' or '.join(tables)}. Use --table {tables[0]}.")
        source = rows.source(self.output, self.save)
        if self.save:
            check_model_destination(self.save)
        fit = fit_of(source, **fitting.options)
        fitting.require_estimates(fit._catalogue.status_counts())
        result = self._table_of(fit)
        if self.save:  # Before any output, since a pipe that closes ends the program.
            fit.save(self.save)
        if result is None:
            print(fit.summary())
        else:
            emit(result, self.output)

    @property
    def _options(self) -> dict[str, Any]:
        """Those that were given for the table."""
        return {
            name: value for name in _TABLES_OF if (value := getattr(self, name)) not in (None, [])
        }

    def _table_of(self, fit: Fit) -> Any:
        if not (self.table or self.output or self._options):
            return None
        method = "augment_batches" if self.table == "augment" else self.table or "tidy"
        return getattr(fit, method)(**self._options)


def emit(table: pa.Table | pa.RecordBatchReader, output: str | None) -> None:
    """Write a table to a file, or else print its top."""
    reader = table.to_reader() if isinstance(table, pa.Table) else table
    if output is None:
        print(printed.tabulate(reader))
    else:
        write_table(reader, output)
