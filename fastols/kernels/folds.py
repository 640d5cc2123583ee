"""The hash that orders a group's rows before they are dealt into folds."""

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def add_to_hashes(values: Floats, salt: int, hashes: Ints, complete: Flags) -> None:
    """Add a column to its rows' hashes, and note its nulls. Sums do not depend on the columns' order."""
    for row in range(len(values)):
        bits = np.float64(values[row] + 0.0).view(np.uint64) ^ np.uint64(salt)  # −0 is 0.
        for _ in range(3):
            bits = (bits ^ (bits >> np.uint64(32))) * _ODD
        hashes[row] += np.int64(bits)
        complete[row] &= values[row] == values[row]
