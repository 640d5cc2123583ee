"""Build result tables, and hand them back in the type of table that came in."""

import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.io.arrays import (
    from_numpy,
    from_texts,
    is_view,
    new_array,
    plain,
    plain_type,
    positions_in,
)
from fastols.io.columns import POLARS_DTYPE
from fastols.io.known import Known
from fastols.io.labels import PANDAS_DTYPE, in_own_type, own_type

Table = Any  # A pyarrow.Table, a pandas.DataFrame or a polars.DataFrame.
Container = Literal["arrow", "pandas", "polars"]
# In a field's metadata: the field that new data had, before it was converted to suit a model.
_GIVEN = b"fastols.given"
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
        values = column.ravel() if column.flags.c_contiguous else _flattened(column, column.dtype)
        return from_numpy(values, np.isfinite(values) if values.dtype.kind == "f" else None)
    if isinstance(column, Labels):
        codes = column.codes.astype(np.int32, copy=False).ravel()
        indices = from_numpy(codes, codes >= 0)
        return pa.DictionaryArray.from_arrays(indices, from_texts(tuple(column.names)), safe=False)
    if isinstance(column, Whole):
        valid = np.isfinite(column.values)
        complete = np.count_nonzero(valid) == valid.size
        values = column.values if complete else np.where(valid, column.values, 0)
        return from_numpy(_flattened(values, column.dtype), valid.ravel())
    return column


def _flattened(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    flat = new_array(values.shape, dtype)
    flat[...] = values
    return flat.ravel()


def assemble(keys: Sequence[tuple[pa.Field, pa.Array]], results: Mapping[str, Column]) -> pa.Table:
    """Keys, then results. A key whose name is taken gets a trailing underscore."""
    used, fields = set(results), []
    own = {field.name for field, _ in keys}
    for field, _ in keys:
        name = field.name
        while name in used or (name in own and name != field.name):
            name += "_"
        used.add(name)
        fields.append(field if name == field.name else field.with_name(name))
    arrays = list(map(to_arrow, results.values()))
    for (name, column), array in zip(results.items(), arrays, strict=True):
        kind = column.dtype if type(column) is np.ndarray or type(column) is Whole else None
        fields.append(pa.field(name, array.type) if kind is None else _plain_field(name, kind))
    return pa.Table.from_arrays([*(array for _, array in keys), *arrays], schema=pa.schema(fields))


@lru_cache(maxsize=256, typed=True)
def _plain_field(name: str, dtype: np.dtype | str) -> pa.Field:
    """The field of an array of some type, or of a ``Whole`` column, which names its own."""
    metadata = _NULLABLE[dtype] if isinstance(dtype, str) else None
    return pa.field(name, pa.from_numpy_dtype(dtype), True, metadata)


def stacked(columns: Sequence[Column | None], sizes: Sequence[int]) -> Column:
    """Columns of one kind, end to end. ``None`` stands for nulls."""
    like = next(column for column in columns if column is not None)
    if len(columns) == 1:
        return like
    if isinstance(like, pa.Array):
        return pa.chunked_array(columns).combine_chunks()
    pieces: list[Any] = list(columns)
    if isinstance(like, Labels):
        names = list(dict.fromkeys(name for some in filter(None, pieces) for name in some.names))
        place = {name: code for code, name in enumerate(names)}
        pieces = [
            some and np.array([*map(place.get, some.names), -1], np.int32)[some.codes]
            for some in pieces
        ]
        return Labels(_joined(pieces, sizes, np.int32(-1)), names)
    if isinstance(like, Whole):
        return Whole(_joined([some and some.values for some in pieces], sizes, np.nan), like.dtype)
    return _joined(pieces, sizes, np.nan)


def _joined(arrays: Sequence[Any], sizes: Sequence[int], null: Any) -> NDArray[Any]:
    flat = [
        np.full(size, null) if array is None else array.ravel()
        for array, size in zip(arrays, sizes, strict=True)
    ]
    return np.concatenate(flat, out=new_array(sum(sizes), np.result_type(*flat)))


def taken(column: Column, rows: NDArray[Any]) -> Column:
    """Some rows of a flattened column."""
    if isinstance(column, Labels | Whole):
        return type(column)(taken(column[0], rows), column[1])  # type: ignore[arg-type]
    if isinstance(column, pa.Array):
        return column.take(from_numpy(rows))
    return column.take(rows, out=new_array(len(rows), column.dtype), mode="clip")


def standing_for(field: pa.Field, given: pa.Field) -> pa.Field:
    """A converted column's field, marked so that results hold the column as it was given."""
    packed = pa.schema([given]).serialize().to_pybytes().hex()
    return field.with_metadata({**(field.metadata or {}), _GIVEN: packed})


def output_field(field: pa.Field) -> pa.Field:
    """An input column's field in a result: its own type, unless Arrow can do little with that."""
    if packed := (field.metadata or {}).get(_GIVEN):
        field = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(packed.decode()))).field(0)
    kind = field.type
    if is_view(kind):
        kind = plain_type(kind)
    elif pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        kind = pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    return field.with_type(kind).with_nullable(True)


def restore(values: pa.Array, kind: pa.DataType, categories: pa.Array | None = None) -> pa.Array:
    """Give values the type that their column came in. ``categories`` orders a dictionary."""
    if values.type == kind:
        return values
    if plain_type(values.type) != plain_type(kind):
        values = Known(pa.nulls(0, plain_type(kind)), "").spell(values)[0]
    if not pa.types.is_dictionary(kind):
        return plain(values).cast(kind)
    if categories is None:
        encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
        indices, categories = encoded.indices, encoded.dictionary
    else:
        codes = positions_in(values, categories)
        indices = from_numpy(codes, codes >= 0)
    bits = kind.index_type.bit_width - pa.types.is_signed_integer(kind.index_type)
    fits = len(categories) <= 2**bits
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
    """A table as the caller's type, or as Arrow if that library is not installed.

    The container ``"settled"`` is Arrow with its labels left as text, for printing.
    """
    if container == "settled":
        return table
    if container == "arrow" or importlib.util.find_spec(container) is None:
        return _to_arrow(table)
    return _to_polars(table) if container == "polars" else _to_pandas(table, index)


def _to_arrow(table: pa.Table) -> pa.Table:
    for place, kind in enumerate(table.schema.types):
        if pa.types.is_dictionary(kind) and own_type(field := table.field(place)):
            column = in_own_type(field, table.column(place), "arrow")
            table = table.set_column(place, field.name, column)
    return table


def _to_polars(table: pa.Table) -> Table:
    polars = importlib.import_module("polars")
    frame = polars.from_arrow(table, rechunk=False)
    for field in table.schema:
        if dtype := (field.metadata or {}).get(POLARS_DTYPE):
            frame = frame.with_columns(frame[field.name].cast(getattr(polars, dtype.decode())))
    return frame


def _to_pandas(table: pa.Table, index: Any) -> Table:
    frame = table.to_pandas(ignore_metadata=True)
    for field, column in zip(table.schema, table.columns, strict=True):
        dtype = (field.metadata or {}).get(PANDAS_DTYPE, b"").decode()
        if own_type(field):
            frame[field.name] = in_own_type(field, column, "pandas")
        elif dtype == "category":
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
    if hasattr(dtype, "__from_arrow__"):
        return dtype.__from_arrow__(column)
    return series.astype(dtype)
