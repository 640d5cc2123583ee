"""Write tables as JSON Lines, a column at a time."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import from_numpy, from_texts, plain

_ROWS_AT_ONCE = 2**14


def write_json_lines(reader: pa.RecordBatchReader, file: Any) -> None:
    """Write an object for each row. JSON has no NaN or infinity, so those are null."""
    openings = [
        f"{',' if place else '{'}{_dumped(name)}:" for place, name in enumerate(reader.schema.names)
    ]
    *openings, closing, nothing = from_texts((*openings, "}\n", ""))
    for whole in reader:
        for start in range(0, len(whole), _ROWS_AT_ONCE):
            values = map(_json_values, whole.slice(start, _ROWS_AT_ONCE).columns)
            parts = [part for pair in zip(openings, values, strict=True) for part in pair]
            lines = pc.binary_join_element_wise(
                *parts, closing, nothing, null_handling="replace", null_replacement="null"
            )
            joined = pa.ListArray.from_arrays(
                from_numpy(np.array([0, len(lines)], np.int32)), lines
            )
            file.write(pc.binary_join(joined, nothing)[0].as_buffer())


def _json_values(column: pa.Array) -> pa.Array:
    column = plain(column)
    kind, types = column.type, pa.types
    if types.is_floating(kind):
        finite = pc.if_else(pc.is_finite(column), column, pa.nulls(len(column), kind))
        text = finite.cast(pa.string())
        # A whole number keeps its point, so that readers infer one type for the column.
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    if any(test(kind) for test in (types.is_integer, types.is_boolean, types.is_decimal)):
        return column.cast(pa.string())
    if types.is_nested(kind):
        return from_texts(tuple(map(_dumped, column.to_pylist())))
    coded = column.cast(pa.string()).dictionary_encode()
    return from_texts(tuple(map(_dumped, coded.dictionary.to_pylist()))).take(coded.indices)


def _dumped(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, separators=(",", ":"), default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
