"""Spark frames: how the driver sees one, runs a task on it, and brings its groups together."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types
from pyspark.sql.pandas.types import from_arrow_type

from fastols.api.options import Part
from fastols.distributed.partitions import Tables, factor_values, numbered
from fastols.errors import DataError, FitWarning, shorten
from fastols.estimators.spec import Spec
from fastols.formula.design import MAX_COLUMNS, Model, build_models, find_factors
from fastols.formula.terms import Formula
from fastols.io.arrays import canonical, contiguous, is_text, plain_type
from fastols.io.scans import Scan, Wanted
from fastols.rows.data import Data
from fastols.rows.levels import arrange_levels

SUMMARY = "summary"  # Null but in the rows that ``summarised`` adds.


class Frame(Part):
    """A Spark frame as the driver sees it: its columns, their types and their levels, but no rows.

    So fitting it checks a call as it would be checked on all the rows, and leaves its ``spec``.
    """

    spec: Spec

    def __init__(self, data: Any) -> None:
        if not isinstance(data, DataFrame):
            raise DataError(
                f"Expected a Spark frame, not a {type(data).__name__}. For other tables, use "
                "fastols' own functions, or the Fit that collect() gives."
            )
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

    def coded(self, spec: Spec, data: Data) -> Spec:
        self.spec = replace(spec, models=[self._model(spec, data, one) for one in spec.formulas])
        return self.spec

    def _model(self, spec: Spec, data: Data, formula: Formula) -> Model:
        """A formula's model, with the levels that its usable rows have in the whole frame."""
        factors, found = find_factors(formula, data.kinds), {}
        if sought := [factor for factor in factors if factor.levels is None]:
            task = partial(factor_values, spec, formula, sought)
            values = run(self.select(spec.schema.names), task)
            # Past this limit some factor has too many levels, which is refused below.
            table = values.distinct().limit(2 * MAX_COLUMNS * len(sought)).toArrow()
            columns = (canonical(contiguous(column)).drop_null() for column in table.columns)
            found = dict(zip(sought, columns, strict=True))
        levels = {factor: arrange_levels(data, factor, found.get(factor)) for factor in factors}
        return build_models([formula], data.kinds, levels, spec.weights, spec.required)[0]


def quietly() -> Any:
    """A context with no warnings of fits. Those of a part, or of no rows, would mislead."""
    return warnings.catch_warnings(action="ignore", category=FitWarning)


def _portable(kind: pa.DataType) -> pa.DataType:
    """A type as Spark reads it: no dictionaries, and offsets of 32 bits."""
    kind = plain_type(kind)
    if pa.types.is_large_list(kind):
        return pa.list_(kind.value_type)
    return pa.string() if is_text(kind) else kind


def run(frame: DataFrame, task: Callable[[Tables], Tables]) -> DataFrame:
    """Map a task over partitions. A trial on no rows gives its schema, and any error at once."""
    with quietly():
        first = next(iter(task([]))).schema
    schema = pa.schema(zip(numbered(len(first)), map(_portable, first.types), strict=True))

    def on_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with quietly():
            for table in task(map(pa.table, batches)):
                for batch in table.to_batches(max_chunksize=2**14):
                    yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    fields = [
        types.StructField(field.name, from_arrow_type(field.type, prefer_timestamp_ntz=True))
        for field in schema
    ]
    return frame.mapInArrow(on_partition, types.StructType(fields)).toDF(*first.names)


def summarised(frame: DataFrame, summarise: Callable[[Tables], bytes]) -> DataFrame:
    """Add to each partition a row with only a ``SUMMARY``, which the next shuffle sends everywhere.

    A subquery would need no such shuffle, but adaptive execution reuses nothing that is made from
    a cached frame, so it would compute ``frame`` again.
    """
    fields = [types.StructField(field.name, field.dataType) for field in frame.schema]
    schema = types.StructType([*fields, types.StructField(SUMMARY, types.BinaryType())])
    names = schema.names

    def on_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if not (held := list(batches)):
            return
        for batch in held:
            yield pa.record_batch([*batch.columns, pa.nulls(len(batch), pa.binary())], names)
        blanks = [pa.nulls(1, kind) for kind in held[0].schema.types]
        yield pa.record_batch([*blanks, pa.array([summarise(map(pa.table, held))])], names)

    return frame.mapInArrow(on_partition, schema)


def by_group(frame: DataFrame, n_keys: int) -> DataFrame:
    """Bring together the rows whose first columns are equal as keys."""
    fields = frame.schema.fields[:n_keys]
    return _shuffled(frame, [_route(field, field.dataType) for field in fields])


def beside(pieces: DataFrame, rows: DataFrame, keys: Sequence[str]) -> DataFrame:
    """Bring together the pieces and the further rows of each group, with the rows' columns first.

    Both frames start with the ``keys``, whose types need only match by value.
    """
    rows = rows.toDF(*(f"new_{name}" for name in rows.columns))
    fields = rows.schema.fields, pieces.schema.fields
    kinds = list(map(_common_type, keys, *fields))
    names = [f"route_{place}" for place in range(len(keys))]
    new, old = (
        frame.withColumns(dict(zip(names, map(_route, own, kinds), strict=True)))
        for frame, own in zip((rows, pieces), fields, strict=True)
    )
    both = new.unionByName(old, allowMissingColumns=True)
    return _shuffled(both, list(map(functions.col, names))).drop(*names)


def _shuffled(frame: DataFrame, routes: Sequence[Column]) -> DataFrame:
    """Bring together the rows with equal routes, and with them a copy of every ``SUMMARY``."""
    if not routes or SUMMARY not in frame.columns:
        return frame.repartition(*routes or [1])
    count = int(str(frame.sparkSession.conf.get("spark.sql.shuffle.partitions")))
    every = functions.expr(f"array({', '.join(map(str, addresses(count)))})")
    own = functions.slice(every, functions.pmod(functions.hash(*routes), count) + 1, 1)
    chosen = functions.when(functions.isnull(SUMMARY), own).otherwise(every)
    addressed = frame.withColumn("address", functions.explode(chosen))
    return addressed.repartition("address").drop("address")


def addresses(count: int) -> list[int]:
    """An integer that Spark's hash sends to each of ``count`` partitions.

    Any integers would give the same answers, but consecutive ones leave a third of them empty.
    """
    partitions = _murmur3(np.arange(32 * count, dtype=np.uint32)) % count
    _, firsts = np.unique(partitions, return_index=True)
    return np.resize(firsts, count).tolist()


def _murmur3(values: np.ndarray) -> np.ndarray:
    """Spark's ``hash`` of 32-bit integers."""
    mixed = values * 0xCC9E2D51
    mixed = ((mixed << 15 | mixed >> 17) * 0x1B873593) ^ 42
    mixed = ((mixed << 13 | mixed >> 19) * 5 + 0xE6546B64) ^ 4
    mixed = (mixed ^ mixed >> 16) * 0x85EBCA6B
    mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35
    return (mixed ^ mixed >> 16).view(np.int32)


def _common_type(name: str, new: types.StructField, old: types.StructField) -> types.DataType:
    """A type in which keys that are equal by value are equal. Others may be too, which does no harm."""
    kinds = {new.dataType, old.dataType}
    if len(kinds) == 1:
        return old.dataType
    if all(isinstance(kind, types.NumericType | types.StringType) for kind in kinds):
        return types.FloatType() if types.FloatType() in kinds else types.DoubleType()
    raise DataError(
        f"The key {shorten(name)} has the type {new.dataType.simpleString()}, but the model was "
        f"fitted on {old.dataType.simpleString()}. Cast it first."
    )


def _route(field: types.StructField, kind: types.DataType) -> Column:
    """What sends a key to its partition: NaN goes with null, and −0 with 0."""
    column = functions.col(field.name).try_cast(kind)
    if isinstance(kind, types.FloatType | types.DoubleType):
        return functions.when(~functions.isnan(column), column + 0.0)
    return column
