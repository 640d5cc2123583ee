"""Arrays in the forms that are stored or sent: as Arrow lists, or as text."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.io.arrays import buffer_of, contiguous, from_numpy
from fastols.kernels.compiler import Floats


def as_lists(values: np.ndarray) -> pa.Array:
    """One flat list of doubles for each model."""
    offsets = np.arange(len(values) + 1) * math.prod(values.shape[1:])
    flat = from_numpy(values.astype(np.float64, copy=False).ravel())
    return pa.LargeListArray.from_arrays(from_numpy(offsets), flat)


def from_lists(column: pa.ChunkedArray, shape: Sequence[int]) -> Floats:
    """The reverse of ``as_lists``, given each model's shape."""
    lists = contiguous(column)
    flat = lists.flatten().cast(pa.float64())
    if flat.null_count or set(lists.value_lengths().unique().to_pylist()) - {math.prod(shape)}:
        raise ValueError(f"a list does not hold {math.prod(shape)} numbers")
    return buffer_of(flat, np.float64).reshape(len(column), *shape).copy()


def pack(table: pa.Table) -> str:
    """A table as a compressed Arrow stream in base64, which keeps its types."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def unpack(text: str) -> pa.Table:
    """The reverse of ``pack``."""
    table = pa.ipc.open_stream(base64.b64decode(text)).read_all()
    table.validate(full=True)
    return table


def pack_values(values: Any) -> str:
    """One array as text."""
    return pack(pa.table({"values": values}))


def unpack_values(text: str) -> pa.Array:
    """The reverse of ``pack_values``."""
    return contiguous(unpack(text).column(0))
