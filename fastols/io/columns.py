"""Columns of NumPy, pandas, Polars and Python as Arrow, without a copy where it can be."""

import datetime
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.io.arrays import ARROW_TYPES, contiguous, from_constants, from_numpy, plain, plain_type
from fastols.io.labels import PANDAS_DTYPE, is_ranked, settled

POLARS_DTYPE = b"fastols.polars_dtype"  # In a field's metadata, where Arrow has no such type.
_COARSE_UNITS = {"M": {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}}
_COARSE_UNITS["m"] = dict.fromkeys("WDhm", "s")
_REFUSALS = pa.ArrowException, TypeError, ValueError, OverflowError


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Looks only among the modules already imported, so that none becomes a dependency."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def to_column(name: str, values: Any) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    """A user's column as Arrow, with a field that notes what is needed to give it back."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in ARROW_TYPES:
        column = from_numpy(values)
        return pa.field(name, column.type), column
    if is_instance(values, "polars", "Series"):
        table = from_polars([values.alias(name)])
        return table.field(0), table.column(0)
    try:
        if is_instance(values, "pandas", "Series", "Index", "Categorical"):
            return _from_pandas(name, values)
        column = _from_objects(values)
    except _REFUSALS as error:
        held = f" It is {values.dtype}." if hasattr(values, "dtype") else ""
        raise DataError(
            f"The column {shorten(name)} must be a list or array of one type, which holds numbers, "
            f"times or labels.{held} ({error})"
        ) from None
    return pa.field(name, column.type), column


def table_of(columns: Sequence[tuple[pa.Field, pa.Array | pa.ChunkedArray]]) -> pa.Table:
    """A table of some fields and their values."""
    schema = pa.schema([field for field, _ in columns])
    return pa.Table.from_arrays([values for _, values in columns], schema=schema)


def detached(field: pa.Field, values: pa.Array) -> tuple[pa.Field, pa.Array]:
    """A few of a column's values, without their dictionary unless that gives them an order."""
    if is_ranked(field):
        kind = pa.dictionary(pa.int32(), plain_type(values.type), True)
    else:
        values = plain(values)
        kind = values.type
    return field.with_type(kind), values.cast(kind)


def from_python(values: Sequence[Any]) -> pa.Array:
    """Some values of one Python type, as a settled column would hold them."""
    return contiguous(settled(table_of([to_column("given", list(values))])).column(0))


def _from_pandas(name: str, series: Any) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fi":
        return to_column(name, series.to_numpy())
    if is_instance(dtype, "pandas", "SparseDtype"):
        return _from_pandas(name, sys.modules["pandas"].Series(np.asarray(series)))
    column, label = _from_objects(series), str(dtype)
    if label == "category":  # It keeps its order, whether or not pandas calls it ordered.
        label = "ordered category" if dtype.ordered else label
        column = as_ordered(pa.chunked_array([column]))
    return pa.field(name, column.type, metadata={PANDAS_DTYPE: label}), column


def _from_objects(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    dtype = getattr(values, "dtype", np.dtype(object))
    if dtype != np.dtype(object):
        plain = isinstance(values, np.ndarray)
        return pa.array(
            values.astype(_arrow_like(dtype), copy=False) if plain else values, from_pandas=True
        )
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, OverflowError):
        if any(is_instance(value, "pandas", "Period", "Interval") for value in values):
            return pa.array(sys.modules["pandas"].Series(list(values)).infer_objects())
        return from_constants(list(values))
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return _times(list(values), column)
    return column


def _times(values: list[Any], inferred: pa.Array) -> pa.Array:
    """Arrow gives every time the type of the first: it would drop hours, zones and nanoseconds."""
    known = [value for value in values if isinstance(value, datetime.date) and value == value]
    forms = {(hasattr(value, "hour"), getattr(value, "tzinfo", None) is None) for value in known}
    if len(forms) > 1:
        raise ValueError("it mixes dates with times, or times that have a zone with others")
    if any(getattr(value, "nanosecond", 0) for value in known):
        return pa.array(values, pa.timestamp("ns", inferred.type.tz), from_pandas=True)
    return inferred


def _arrow_like(dtype: np.dtype) -> np.dtype:
    """The nearest of NumPy's types that Arrow takes."""
    if dtype.kind in _COARSE_UNITS:
        unit = np.datetime_data(dtype)[0]
        return np.dtype(f"{dtype.kind}8[{_COARSE_UNITS[dtype.kind].get(unit, unit)}]")
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(float)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_ordered(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary column, marked as being in its dictionary's order."""
    chunks = [
        pa.DictionaryArray.from_arrays(one.indices, one.dictionary, ordered=True, safe=False)
        for one in column.chunks
    ]
    return pa.chunked_array(
        chunks, pa.dictionary(column.type.index_type, column.type.value_type, True)
    )


def numeric_in_polars(frame: Any, skipped: Collection[str]) -> list[str]:
    """A Polars frame's columns of numbers. Arrow may be unable to hold some of the others."""
    kinds = frame.collect_schema().items()
    return [name for name, dtype in kinds if dtype.is_numeric() and name not in skipped]


def from_polars(columns: Sequence[Any], views: bool = True) -> pa.Table:
    """Some Polars Series. Without ``views`` text is copied, and so holds on to nothing else."""
    polars = sys.modules["polars"]
    kinds = [type(series.dtype).__name__ for series in columns]
    level = polars.CompatLevel.newest() if views else polars.CompatLevel.oldest()
    try:
        frame = polars.DataFrame(list(map(_exportable, columns, kinds)))
        table = frame.to_arrow(compat_level=level)
    except pa.ArrowInvalid as error:
        raise DataError(f"A column has a type that Arrow lacks. Cast it. ({error})") from None
    for place, kind in enumerate(kinds):
        if kind == "Enum":  # Older Polars does not mark it as ordered.
            column = as_ordered(table.column(place))
            table = table.set_column(place, table.field(place).with_type(column.type), column)
        elif kind.endswith("Int128"):
            field = table.field(place).with_metadata({POLARS_DTYPE: kind})
            table = table.set_column(place, field, table.column(place))
    return table


def _exportable(series: Any, kind: str) -> Any:
    if kind == "Object":  # Polars would export the objects' addresses.
        raise DataError(
            f"The column {shorten(series.name)} has Polars' type Object. "
            "Convert it to numbers, times or text."
        )
    if not kind.endswith("Int128"):
        return series
    decimals = series.cast(sys.modules["polars"].Decimal(38, 0), strict=False)
    if decimals.null_count() > series.null_count():
        raise DataError(f"The column {shorten(series.name)} has over 38 digits. Cast it to text.")
    return decimals
