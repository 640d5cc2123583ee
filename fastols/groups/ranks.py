"""Turn a column of any sortable type into integers that sort alike."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import buffer_of, canonical, integers_of, positions_in
from fastols.kernels.compiler import Ints


def ranks_of(column: pa.Array, categories: pa.Array | None = None) -> Ints:
    """For a column with no nulls. Integers and times keep their own values, and so their gaps."""
    column = canonical(column)
    if not len(column):
        return np.empty(0, np.int64)
    if categories is not None:
        return positions_in(column, categories)
    words = integers_of(column)
    if words is None:
        return buffer_of(pc.rank(column, tiebreaker="dense"), np.int64).copy()
    return (
        (words - np.uint64(2**63)).view(np.int64)
        if words.dtype == np.uint64
        else words.astype(np.int64)
    )
