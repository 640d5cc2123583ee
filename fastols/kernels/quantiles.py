"""Evenly spaced quantiles of many groups, whose values may lie in several blocks."""

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, onward, routine
from fastols.kernels.moves import float64_at

MOST_CUTS = 64


@kernel
def usable_values(
    inputs: Ints,
    x: int,
    weight: int,
    low: float,
    high: float,
    starts: Ints,
    out: Floats,
    ends: Ints,
) -> None:
    """Pack the values of input ``x`` that lie within limits, and say where each run's end.

    A row counts if none of the ``inputs`` is null there, and input ``weight``, unless -1, is not 0.
    """
    for row in onward(0, len(out)):
        out[row] = float64_at(inputs[x], row)
    for k in range(len(inputs)):
        address, is_weight = inputs[k], k == weight
        for row in onward(0, len(out) if k != x else 0):
            value = float64_at(address, row)
            out[row] = np.nan if (value != value) | (is_weight & (value == 0.0)) else out[row]
    kept = 0
    for run in range(len(ends)):
        for row in onward(starts[run], starts[run + 1]):
            value = out[row]
            out[np.uint64(kept)] = value
            kept += (low <= value) & (value <= high)
        ends[run] = kept


@kernel
def find_quantiles(
    addresses: Ints, counts: Ints, first_piece: Ints, values: Floats, cuts: Ints, out: Floats
) -> None:
    """Each group's quantiles from 0 to 1, by R's default rule, or NaN if it has no values.

    A group's values are in the pieces from its ``first_piece`` to the next group's.
    """
    parts = out.shape[1] - 1
    for group in range(len(out)):
        size = 0
        for piece in range(first_piece[group], first_piece[group + 1]):
            address, into = addresses[piece], values[size:]
            for i in onward(0, counts[piece]):
                into[i] = float64_at(address, i)
            size += counts[piece]
        cuts[0], low, top, settled = size, 0, 0, -1
        for k in range(parts + 1):
            rank, rest = divmod((size - 1) * k, parts)  # Exact, so a knot can equal a value.
            for wanted in range(max(rank, settled + 1), rank + 1 + (rest > 0) if size else 0):
                low, top = _settle(values, wanted, low, cuts, top)
                settled = wanted
            out[group, k] = values[rank] if size else np.nan
            if size and rest:
                out[group, k] += (values[rank + 1] - values[rank]) * (rest / parts)


@routine
def _settle(values: Floats, rank: int, low: int, cuts: Ints, top: int) -> tuple[int, int]:
    """Put the value of a rank in its sorted place, by quickselect. Ranks must come in order.

    No value before a cut exceeds any after it. ``low`` is a cut at or before the rank, and
    ``cuts`` up to ``top`` is a stack of later ones. Returns both, for the next rank.
    """
    while True:
        while cuts[top] <= rank:
            low, top = cuts[top], top - 1
        size = cuts[top] - low
        if size == 1:
            return low, top
        some = values[low : cuts[top]]
        pivot = _pivot(some, size * 2654435761 + low * 40503)
        cut = low + _partition(some, pivot, False)
        if cut == low:  # The pivot is the least value, and may have many ties.
            cut += _partition(some, pivot, True)
            if rank < cut:
                return rank + 1, top
        if cut <= rank:
            low = cut
        else:
            top = min(top + 1, len(cuts) - 1)  # A forgotten cut costs only time.
            cuts[top] = cut


@routine
def _pivot(values: Floats, seed: int) -> float:
    """The median of three values from scattered places, so that no common order is slow."""
    size = len(values)
    first = ((seed >> 8) & 0xFFFF) * (size // 3) >> 16
    a, b, c = values[first], values[first + size // 3], values[first + 2 * size // 3]
    return max(min(a, b), min(max(a, b), c))


@routine
def _partition(values: Floats, pivot: float, with_ties: bool) -> int:
    """Move the values below a pivot to the front, and count them. It has no branch to mispredict."""
    count = np.uint64(0)
    for i in onward(0, len(values)):
        value = values[i]
        values[i] = values[count]
        values[count] = value
        count += np.uint64(value <= pivot if with_ties else value < pivot)
    return np.int64(count)  # type: ignore[return-value]
