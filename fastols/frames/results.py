"""Build result tables, and hand them back in the type of table that came in."""

import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.frames.arrays import from_numpy, from_texts, plain, plain_type, positions_in

Table = Any  # A pyarrow.Table, a pandas.DataFrame or a polars.DataFrame.
PANDAS_DTYPE = b"fastols.pandas_dtype"  # In a field's metadata.
_NULLABLE = {"int64": {PANDAS_DTYPE: "Int64"}, "bool": {PANDAS_DTYPE: "boolean"}}


class Labels(NamedTuple):
    """Repeated text: positions in ``names``, with -1 for null."""

    codes: NDArray[Any]
    names: Sequence[str]


class Whole(NamedTuple):
    """Counts or truth values that may be undefined, held as doubles with NaN for null."""

    values: NDArray[np.float64]
    dtype: str = "int64"


Column: TypeAlias = NDArray[Any] | Labels | Whole | pa.Array


def to_arrow(column: Column) -> pa.Array:
    """A result column, flattened, with nulls for NaN and infinity."""
    if type(column) is np.ndarray:
        values = column.ravel()
        return from_numpy(values, np.isfinite(values) if values.dtype.kind == "f" else None)
    if isinstance(column, Labels):
        codes = column.codes.astype(np.int32, copy=False).ravel()
        indices = from_numpy(codes, codes >= 0)
        return pa.DictionaryArray.from_arrays(indices, from_texts(tuple(column.names)), safe=False)
    if isinstance(column, Whole):
        values = column.values.ravel()
        valid = np.isfinite(values)
        return from_numpy(np.where(valid, values, 0).astype(column.dtype), valid)
    return column


def assemble(
    keys: Sequence[tuple[pa.Field, pa.Array]],
    results: Mapping[str, Column],
    reserved: Sequence[str] = (),
) -> pa.Table:
    """Keys, then results. A key whose name is taken gets a trailing underscore."""
    taken, fields = {*results, *reserved}, []
    own = {field.name for field, _ in keys}
    for field, _ in keys:
        name = field.name
        while name in taken or (name in own and name != field.name):
            name += "_"
        taken.add(name)
        fields.append(field if name == field.name else field.with_name(name))
    arrays = list(map(to_arrow, results.values()))
    for (name, column), array in zip(results.items(), arrays, strict=True):
        metadata = _NULLABLE[column.dtype] if type(column) is Whole else None
        fields.append(pa.field(name, array.type, True, metadata))
    return pa.Table.from_arrays([*(array for _, array in keys), *arrays], schema=pa.schema(fields))


def interleave(
    tables: Sequence[pa.Table],
    ranks: Sequence[NDArray[Any]],
    spread: Callable[..., Iterable[pa.Array]],
) -> pa.Table:
    """Stack tables, whose columns may differ, and sort the rows stably by their ranks.

    ``spread`` is ``map``, on threads.
    """
    stacked = pa.concat_tables(tables, promote_options="default")
    names = stacked.column_names
    if tables[0].column_names[-1] == "status":
        names.append(names.pop(names.index("status")))
    order = from_numpy(np.argsort(np.concatenate(ranks), kind="stable"))
    columns = list(spread(lambda name: stacked.column(name).combine_chunks().take(order), names))
    return pa.Table.from_arrays(columns, schema=pa.schema(map(stacked.schema.field, names)))


def output_field(field: pa.Field) -> pa.Field:
    """An input column's field in a result: its own type, unless Arrow can do little with that."""
    kind = field.type
    if (
        pa.types.is_string_view(kind)
        or pa.types.is_binary_view(kind)
        or pa.types.is_run_end_encoded(kind)
    ):
        kind = plain_type(kind)
    elif pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        kind = pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    return field.with_type(kind).with_nullable(True)


def restore(values: pa.Array, kind: pa.DataType, categories: pa.Array | None = None) -> pa.Array:
    """Give values the type that their column came in. ``categories`` orders a dictionary."""
    if values.type == kind:
        return values
    if not pa.types.is_dictionary(kind):
        return plain(values).cast(kind)
    if categories is None:
        encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
        indices, categories = encoded.indices, encoded.dictionary
    else:
        codes = positions_in(values, categories)
        indices = from_numpy(codes, codes >= 0)
    fits = len(categories) <= 2 ** (
        kind.index_type.bit_width - pa.types.is_signed_integer(kind.index_type)
    )
    indices = indices.cast(kind.index_type if fits else pa.int32())
    return pa.DictionaryArray.from_arrays(
        indices, categories.cast(kind.value_type), ordered=kind.ordered
    )


def restore_keys(
    fields: Iterable[pa.Field], columns: Sequence[pa.Array], categories: Mapping[str, pa.Array]
) -> list[tuple[pa.Field, pa.Array]]:
    """Groups' keys in the types that they came in."""
    keys = []
    for field, column in zip(map(output_field, fields), columns, strict=True):
        array = restore(column, field.type, categories.get(field.name))
        keys.append((field.with_type(array.type), array))
    return keys


def export(table: pa.Table, container: str, index: Any = None) -> Table:
    """A table as the caller's type, or as Arrow if that library is not installed."""
    if container == "arrow" or importlib.util.find_spec(container) is None:
        return table
    if container == "polars":
        return importlib.import_module("polars").from_arrow(table, rechunk=False)
    frame = table.to_pandas(ignore_metadata=True)
    for field, column in zip(table.schema, table.columns, strict=True):
        dtype = (field.metadata or {}).get(PANDAS_DTYPE, b"").decode()
        if dtype == "category":
            frame[field.name] = frame[field.name].cat.as_unordered()
        elif dtype not in ("", "ordered category", str(frame[field.name].dtype)):
            frame[field.name] = _as_pandas(frame[field.name], column, dtype)
    if index is not None:
        frame.index = index
    return frame


def _as_pandas(series: Any, column: pa.ChunkedArray, name: str) -> Any:
    import pandas as pd

    if name.endswith("[pyarrow]"):
        return pd.arrays.ArrowExtensionArray(column)
    try:
        dtype = pd.api.types.pandas_dtype(name)
    except TypeError:
        return series
    return (
        dtype.__from_arrow__(column) if hasattr(dtype, "__from_arrow__") else series.astype(dtype)
    )
