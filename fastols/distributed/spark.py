"""The plan of a fit on Spark: which tasks run, and what is shuffled between them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.pandas.types import from_arrow_type

from fastols.api.fit import Fit, Names
from fastols.api.options import By, prepare
from fastols.distributed.tasks import Tables, Tasks, factor_values, numbered
from fastols.errors import DataError, FormulaError
from fastols.estimators.absorbed.refusals import refuse_effects
from fastols.estimators.ols import Ols
from fastols.estimators.spec import Spec
from fastols.formula.design import MAX_COLUMNS, Model, build_models, find_factors
from fastols.formula.functions import why_not_learnt
from fastols.formula.names import Names as ColumnNames
from fastols.formula.terms import Formula
from fastols.inference.coefficients import Statistic
from fastols.io.arrays import canonical, contiguous, is_text, plain_type
from fastols.io.scans import Scan, Source, Wanted
from fastols.rows.data import Data
from fastols.rows.levels import arrange_levels


def ols(
    formula: str | Sequence[str],
    data: DataFrame,
    *,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    vcov: str = "classical",
    min_obs: int | None = None,
    threads: int = 1,
) -> "SparkFit":
    """Fit a linear regression to each group of a Spark frame's rows.

    The options are those of ``fastols.ols``, with ``threads`` for each task. A formula with factors
    runs one Spark job now, to find their levels; all else waits until a result is used.
    """
    if not isinstance(data, DataFrame):
        raise DataError(f"Expected a Spark frame, not a {type(data).__name__}. Use fastols.ols.")
    if vcov != "classical":
        raise DataError("Robust errors are not available on Spark. Use fastols.ols on the files.")
    frame = _Frame(data)
    options = by, weights, subset, min_obs, threads, False
    spec, rows = prepare(formula, frame, *options, Ols())
    refuse_effects(spec.formulas)
    models = [_model(frame, spec, rows, one) for one in spec.formulas]
    return SparkFit(frame, Tasks(spec, models))


class _Frame(Source):
    """A Spark frame as the driver sees it: columns and their types, but no rows."""

    def __init__(self, data: DataFrame) -> None:
        self.data, self.names = data, tuple(data.columns)

    def select(self, columns: Sequence[str]) -> DataFrame:
        """Some columns, under numbered names."""
        plain = numbered(len(self.names))
        chosen = self.data.toDF(*plain).select([plain[self.names.index(name)] for name in columns])
        return chosen.toDF(*numbered(len(columns)))

    def scan(self, wanted: Wanted) -> Scan:
        nothing = self.select(wanted.columns).limit(0).toArrow()
        zone = self._zone()  # Spark hands the driver its times in UTC.
        columns = [
            column.cast(pa.timestamp("us", zone)) if getattr(column.type, "tz", None) else column
            for column in nothing.columns
        ]
        return Scan.of(pa.Table.from_arrays(columns, list(wanted.columns)))

    def _zone(self) -> str:
        """The session's zone. Arrow takes an offset such as ``GMT+8`` only as ``+08:00``."""
        zone = str(self.data.sparkSession.conf.get("spark.sql.session.timeZone"))
        if offset := re.fullmatch(r"(?:GMT|UTC?)?([-+])(\d\d?):?(\d\d)?", zone):
            return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
        return "UTC" if zone == "Z" else zone


def _model(frame: _Frame, spec: Spec, rows: Data, formula: Formula) -> Model:
    """A formula's model, with the levels that its usable rows have in the whole frame."""
    factors = find_factors(formula, rows.kinds)
    for call in build_models([formula], rows.kinds, dict.fromkeys(factors, ()), None)[
        0
    ].design.learnt:
        raise FormulaError(why_not_learnt(call, "Spark reads those once"))
    found = {}
    if sought := [factor for factor in factors if factor.levels is None]:
        values = _run(
            frame.select(spec.schema.names), partial(factor_values, spec, formula, sought)
        )
        # Past this limit some factor has too many levels, which is refused below.
        table = values.distinct().limit(2 * MAX_COLUMNS * len(sought)).toArrow()
        columns = (canonical(contiguous(column)).drop_null() for column in table.columns)
        found = dict(zip(sought, columns, strict=True))
    levels = {factor: arrange_levels(rows, factor, found.get(factor)) for factor in factors}
    return build_models([formula], rows.kinds, levels, spec.weights)[0]


def _portable(kind: pa.DataType) -> pa.DataType:
    """A type as Spark reads it: no dictionaries, and offsets of 32 bits."""
    kind = plain_type(kind)
    if pa.types.is_large_list(kind):
        return pa.list_(kind.value_type)
    return pa.string() if is_text(kind) else kind


def _run(frame: DataFrame, task: Callable[[Tables], Tables]) -> DataFrame:
    """Map a task over partitions. A trial on no rows gives its schema, and any error at once."""
    first = next(iter(task([]))).schema
    schema = pa.schema(zip(numbered(len(first)), map(_portable, first.types), strict=True))

    def on_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in task(map(pa.table, batches)):
            for batch in table.to_batches(max_chunksize=2**14):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    fields = [
        types.StructField(field.name, from_arrow_type(field.type, prefer_timestamp_ntz=True))
        for field in schema
    ]
    return frame.mapInArrow(on_partition, types.StructType(fields)).toDF(*first.names)


def _by_group(frame: DataFrame, n_keys: int) -> DataFrame:
    """Bring together the rows whose first columns are equal as keys, so NaN with null."""

    def route(field: types.StructField) -> Column:
        column = functions.col(field.name)
        if isinstance(field.dataType, types.FloatType | types.DoubleType):
            return functions.when(~functions.isnan(column), column + 0.0)
        return column

    return frame.repartition(*map(route, frame.schema.fields[:n_keys]) if n_keys else [1])


class SparkFit:
    """Models of a Spark frame. Its tables are lazy frames, with ``Fit``'s columns, in no order."""

    def __init__(self, frame: _Frame, tasks: Tasks) -> None:
        self._frame, self._tasks = frame, tasks
        self._states = _run(frame.select(tasks.spec.schema.names), tasks.reduce)

    def _shuffled(self, task: Callable[[Tables], Tables]) -> DataFrame:
        return _run(_by_group(self._states, len(self._tasks.spec.by)), task)

    def _table(self, method: Callable[..., pa.Table], *arguments: Any) -> DataFrame:
        tasks = (
            self._tasks
        )  # A task that held this object would hold the frames, which do not pickle.

        def task(states: Tables) -> Tables:
            yield method(Fit(tasks.solve(states)), *arguments)

        return self._shuffled(task)

    def coef(self, value: Statistic = "estimate", prefix: str = "") -> DataFrame:
        """A row for each model and a column for each coefficient, holding a statistic of ``tidy``."""
        return self._table(Fit.coef, value, prefix)

    def tidy(self, level: float = 0.95, terms: Names = None) -> DataFrame:
        """A row for each model and coefficient. To adjust p-values across models, ``collect``."""
        return self._table(Fit.tidy, level, terms)

    def glance(self) -> DataFrame:
        """A row for each model: its status, counts, R², F test, likelihood, AIC and BIC."""
        return self._table(Fit.glance)

    def augment(self, columns: Names = None, keep: Names = None) -> DataFrame:
        """A row for each input row. These are shuffled, so ``keep`` the columns that identify them."""
        spec = self._tasks.spec
        kept = ColumnNames(self._frame.names).find_all(keep)
        names = list(dict.fromkeys([*spec.schema.names, *kept]))
        n_keys, n_lists = len(spec.by), len(self._states.columns) - len(spec.by)
        slots = numbered(len(names) + n_lists)
        states = self._states.toDF(*slots[:n_keys], *slots[len(names) :])
        mixed = self._frame.select(names).unionByName(states, allowMissingColumns=True)
        # Each task gets its groups' states first, and then streams their rows.
        mixed = _by_group(mixed, n_keys).sortWithinPartitions(functions.isnull(slots[-1]))
        schema = self._frame.scan(Wanted(names)).schema
        return _run(mixed, partial(self._tasks.augment, schema, columns, kept))

    def collect(self) -> Fit:
        """All the models on the driver, as a Fit that gives Arrow tables and has no rows."""
        catalogue = self._tasks.solve([self._shuffled(self._tasks.merge).toArrow()])
        catalogue.warn()
        return Fit(catalogue)
