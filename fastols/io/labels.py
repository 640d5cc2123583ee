"""Periods, bins and UUIDs: held as the text that their owners print, and given back as they came.

Inside fastols each is a dictionary of text, so that it groups, prints and saves like any other
label. Its field's metadata names the type that it had.
"""

import json
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.io.arrays import contiguous, from_numpy, is_ordered, plain

# Keys of a field's metadata.
PANDAS_DTYPE = b"fastols.pandas_dtype"
OWN_TYPE = b"fastols.label"  # "uuid", or pandas' name for it, such as "period[M]".
_ENCODED = b"fastols.encoded"  # The column came with no dictionary.
_EXTENSION_NAME, _EXTENSION_OPTIONS = b"ARROW:extension:name", b"ARROW:extension:metadata"

_LABELS = ("arrow.uuid", "pandas.period", "pandas.interval")
_HEX_DIGITS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def own_type(field: pa.Field) -> str:
    """The type that a column of periods, bins or UUIDs came in; for any other, nothing."""
    return (field.metadata or {}).get(OWN_TYPE, b"").decode()


def is_period(field: pa.Field) -> bool:
    """Whether a column came as pandas' periods."""
    return own_type(field).startswith("period")


def is_ranked(field: pa.Field) -> bool:
    """Whether a column's labels are declared to be less or greater than each other.

    An unordered pandas ``Categorical`` is listed in its own order, but makes no such claim.
    """
    return is_ordered(field.type) and (field.metadata or {}).get(PANDAS_DTYPE) != b"category"


def needs_settling(schema: pa.Schema) -> bool:
    """Whether ``settled`` may change a column. Arrow prints thousands faster than Python visits them."""
    described = schema.to_string(show_schema_metadata=False)
    return "extension" in described or "run_end_encoded" in described


def settled(table: pa.Table) -> pa.Table:
    """A table with its periods, bins and UUIDs as labels, and no run-end encoding."""
    if not needs_settling(table.schema):
        return table
    fields, columns = zip(*map(_settled, table.schema, table.columns), strict=True)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def settled_schema(schema: pa.Schema) -> pa.Schema:
    """The schema of a table once it is settled."""
    return settled(pa.Table.from_batches([], schema)).schema


def settled_batches(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """A reader of the same rows, settled: so that a text file can hold them."""
    batches = (batch for given in reader for batch in settled(pa.table(given)).to_batches())
    return pa.RecordBatchReader.from_batches(settled_schema(reader.schema), batches)


def settled_values(field: pa.Field, values: pa.Array) -> pa.Array:
    """The plain values of a column that was stored unsettled, as they would be now."""
    if _extension(field)[0] not in _LABELS:
        return values
    return plain(_as_labels(values, *_extension(field))[0])


def as_categories(field: pa.Field, labels: pa.Array) -> pa.Array:
    """The distinct labels of several batches, as they came. Bins that came with no list are sorted."""
    labels = pc.unique(labels).drop_null()
    if own_type(field).startswith("interval") and _ENCODED in field.metadata:
        return labels.take(from_numpy(_parsed(labels, own_type(field)).argsort()))
    return labels


def _settled(field: pa.Field, column: pa.ChunkedArray) -> tuple[pa.Field, Any]:
    kind = field.type
    if pa.types.is_run_end_encoded(kind):
        decoded = pa.chunked_array(map(_decoded, column.chunks), kind.value_type)
        return _settled(field.with_type(decoded.type), decoded)
    name, options = _extension(field)
    if name == "arrow.bool8":
        return field.with_type(pa.bool_()), pc.not_equal(plain(contiguous(column)), 0)
    if name not in _LABELS:
        return field, column
    parts = [_as_labels(chunk, name, options) for chunk in column.chunks or [pa.nulls(0, kind)]]
    labels = pa.chunked_array([array for array, _ in parts])
    metadata = {**(field.metadata or {}), OWN_TYPE: parts[0][1]}
    metadata |= {} if pa.types.is_dictionary(kind) else {_ENCODED: b""}
    for key in (_EXTENSION_NAME, _EXTENSION_OPTIONS):
        metadata.pop(key, None)
    return pa.field(field.name, labels.type, metadata=metadata), labels


def _decoded(runs: pa.Array) -> pa.Array:
    """Arrow's own decoder takes only plain values."""
    ends = np.clip(np.asarray(runs.run_ends, np.int64) - runs.offset, 0, len(runs))
    return runs.values.take(from_numpy(np.arange(len(ends)).repeat(np.diff(ends, prepend=0))))


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """An extension type's name and options. Until pandas registers its own, they are metadata."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    metadata = field.metadata or {}
    return metadata.get(_EXTENSION_NAME, b"").decode(), metadata.get(_EXTENSION_OPTIONS, b"")


def _as_labels(array: pa.Array, name: str, options: bytes) -> tuple[pa.Array, str]:
    """An array as a dictionary of text, and the name of its own type."""
    if pa.types.is_dictionary(array.type):
        codes, values, ordered = array.indices, plain(array.dictionary), array.type.ordered
    else:  # Periods and UUIDs sort as their text does, and bins do not.
        (codes, values), ordered = _distinct(plain(array)), name == "pandas.interval"
    if name == "arrow.uuid":
        texts, own = _uuid_texts(values), "uuid"
    else:
        index = _pandas_index(values, json.loads(options))
        texts, own = pa.array(map(str, index), pa.string()), str(index.dtype)
    return pa.DictionaryArray.from_arrays(codes.cast(pa.int32()), texts, ordered=ordered), own


def _distinct(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each value's place among the distinct ones, and those. Pairs, which are bins, are sorted."""
    if not pa.types.is_struct(values.type):
        encoded = values.dictionary_encode()
        return encoded.indices, encoded.dictionary
    left, right = (np.asarray(pc.rank(end, tiebreaker="dense")) for end in values.flatten())
    pairs = left * np.uint64(len(values) + 1) + right  # Nulls rank last.
    _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
    valid = np.asarray(values.is_valid())
    return from_numpy(codes, valid), values.take(from_numpy(first[valid[first]]))


def _uuid_texts(values: pa.Array) -> pa.Array:
    if not len(values):
        return pa.nulls(0, pa.string())
    octets = np.frombuffer(values.buffers()[1], np.uint8, 16 * len(values), 16 * values.offset)
    digits = _HEX_DIGITS[octets].view(np.uint8).reshape(-1, 32)
    spelt = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    fixed = pa.Array.from_buffers(pa.binary(36), len(values), [None, pa.py_buffer(spelt)])
    return pc.if_else(values.is_valid(), fixed.cast(pa.string()), pa.nulls(1, pa.string())[0])


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise DataError("Periods and bins are pandas' types. Install pandas.") from None
    return pandas


def _pandas_index(values: pa.Array, options: dict[str, str]) -> Any:
    pd = _pandas()
    if "freq" in options:
        return pd.PeriodIndex.from_ordinals(np.asarray(values), freq=options["freq"])
    left, right = (end.to_pandas() for end in values.flatten())
    return pd.IntervalIndex.from_arrays(left, right, options["closed"])


def _parsed(texts: pa.Array, own: str) -> Any:
    """The UUIDs, or the pandas index, that some distinct texts spell."""
    listed = texts.to_pylist()
    try:
        if own == "uuid":
            octets = pa.array([text and uuid.UUID(text).bytes for text in listed], pa.binary(16))
            return pa.ExtensionArray.from_storage(pa.uuid(), octets)
        pd = _pandas()
        dtype = pd.api.types.pandas_dtype(own)
        if own.startswith("period"):
            return pd.PeriodIndex(listed, dtype=dtype)
        ends = [text[1:-1].split(", ") for text in listed]
        left, right = (_ends([pair[k] for pair in ends], dtype.subtype) for k in (0, 1))
        return pd.IntervalIndex.from_arrays(left, right, dtype.closed)
    except (ValueError, TypeError, IndexError) as error:
        raise DataError(
            f"A value does not suit the type {own}: {shorten(str(error), 100)}."
        ) from None


def _ends(texts: list[str], dtype: Any) -> Any:
    pd = _pandas()
    if getattr(dtype, "tz", None):
        return pd.to_datetime(texts, utc=True, format="ISO8601").astype(dtype)
    return pd.Index(texts, dtype=object).astype(dtype)


def _by_label(column: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a function to a column's distinct texts alone."""
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    return function(plain(encoded.dictionary)).take(encoded.indices)


def in_own_type(field: pa.Field, column: pa.ChunkedArray, container: str) -> Any:
    """Labels as they came in, as a column for Arrow or for pandas."""
    labels = contiguous(column)
    values, encoded = _parsed(labels.dictionary, own_type(field)), _ENCODED in field.metadata
    if container != "pandas":
        values = values if isinstance(values, pa.Array) else pa.array(values.array)
        if encoded:
            return values.take(labels.indices)
        return pa.DictionaryArray.from_arrays(labels.indices, values, ordered=field.type.ordered)
    pd, codes = _pandas(), np.asarray(labels.indices.fill_null(-1))
    if isinstance(values, pa.Array):
        values = pd.Index(values.to_pylist(), dtype=object)
    categorical = pd.Categorical.from_codes(codes, values, ordered=is_ranked(field))
    return values.array.take(codes, allow_fill=True) if encoded else categorical


def respelt(column: pa.Array, own: str) -> pa.Array:
    """Text as a type of label prints it. Text that names no such label is an error."""

    def printed(texts: pa.Array) -> pa.Array:
        values = _parsed(texts, own)
        if isinstance(values, pa.Array):
            return _uuid_texts(values.storage)
        if own.startswith("period"):  # pandas would take any day for the month that holds it.
            strays = np.flatnonzero(values.start_time != np.asarray(period_starts(texts, own)))
            if len(strays):
                raise DataError(f"{shorten(texts[strays[0]].as_py())} does not start a {own}.")
        return pa.array(map(str, values), pa.string())

    return _by_label(column, printed)


def period_starts(column: pa.Array, own: str) -> pa.Array:
    """The times at which periods start. Text that is not one of them may name any time or period."""
    pd = _pandas()
    frequency = pd.api.types.pandas_dtype(own).freq

    def start(text: str) -> Any:
        try:
            if text[:4].isdigit():  # Nothing else is unambiguous.
                period = pd.Period(text, frequency)
                return (period if str(period) == text else pd.Period(text)).start_time
        except ValueError:
            pass
        raise DataError(f"{shorten(text)} is not a period or a time. Write it as '2024-01-31'.")

    kind = pa.timestamp("ns" if own.endswith("ns]") else "us")
    return _by_label(column, lambda texts: pa.array(map(start, texts.to_pylist()), kind))
