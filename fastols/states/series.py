"""The states of windows over rows in memory, whose weights may fade with their age."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastols.io.arrays import new_array
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.tiles import new_tile
from fastols.kernels.windows import COLUMNS, FADE, Sweep, write_records
from fastols.rows.loader import Loaded
from fastols.states.states import States

S = TypeVar("S", bound=States)
_LEAST_WEIGHT = 2.0**-1000  # With none, a row would not be counted.


def usable_rows(rows: Loaded, inputs: Sequence[Floats]) -> Flags:
    """The rows that have no null among their inputs, and a weight that is not zero."""
    weights = rows.packed.weight_input
    usable = np.ones(len(inputs[0]), np.bool_) if weights < 0 else inputs[weights] != 0
    for values in inputs:
        if np.isnan(values.min(initial=0.0)):
            usable &= ~np.isnan(values)
    return usable


class Clock(NamedTuple):
    """The ages of rows.

    A state gives its latest usable row the factor 1, and so cannot fade to nothing in a long gap.
    """

    times: Ints | None  # Sorted within a group. By default, the rows' own positions.
    rate: float  # Half-lives in a tick.
    latest: Ints | None  # The last usable row up to each, unless all are usable.

    @classmethod
    def of(cls, times: Ints | None, rate: float, usable: Flags) -> "Clock":
        """The clock of some rows."""
        if usable.all():
            return cls(times, rate, None)
        return cls(times, rate, np.maximum.accumulate(np.arange(len(usable)) * usable))

    def of_newest(self, ends: Any, now: Any) -> Floats:
        """The factor, as of the rows ``now``, of the last usable row up to each of ``ends``."""
        then = self._latest(np.maximum(ends, 0))
        then, now = (rows if self.times is None else self.times[rows] for rows in (then, now))
        age = np.asarray(now - then).view(np.uint64)  # It may not fit in 63 bits.
        return np.exp2(age * -min(self.rate, 2.0**20))

    def between(self, earlier: Any, later: Any) -> Floats:
        """What the state of the rows up to ``earlier`` is multiplied by in that up to ``later``."""
        return self.of_newest(earlier, self._latest(later))

    def _latest(self, rows: Any) -> Any:
        return rows if self.latest is None else self.latest[rows]


@dataclass(eq=False)
class Series:
    """Rows in window order. Whole strides of them are reduced once, for all the long windows."""

    rows: Loaded
    inputs: Sequence[Floats]  # The arrays that those are read from.
    stride: int
    clock: Clock | None
    _strides: dict[type[States], States] = field(default_factory=dict)

    def reduce(self, starts: Ints, stops: Ints, kind: type[S]) -> S:
        """The state of each window [start, stop). Neither bound may decrease."""
        states = kind.empty(len(starts), self.rows.shape)
        if not len(starts):
            return states
        # Long windows all hold the rows from the last start up to the first window's last.
        low, high = starts[-1], stops[0] - 1
        if high - low > 2 * self.stride:
            common = self._of_range(low, high, kind)
        else:
            common, high = kind.of_no_rows(1, self.rows.shape), low
        bounds = np.empty((2, len(starts)))
        np.subtract(starts, starts[0], out=bounds[0])
        np.subtract(stops, starts[0] + high - low, out=bounds[1])
        records = self._records([(starts[0], low), (high, stops[-1])])
        fade = float(self.clock.between(low - 1, high - 1)) if self.clock and high > low else 1.0
        states.slide(Sweep(records, bounds, common.packed, fade, self.clock is not None))
        return states

    def _records(self, ranges: Sequence[tuple[int, int]]) -> Floats:
        """What sweeps read of the rows in some ranges."""
        columns, levels, _ = self.rows.shape
        size = sum(stop - start for start, stop in ranges)
        records, done = new_array((max(size, 1), COLUMNS + columns + levels)), 0
        tile = new_tile(columns)
        for start, stop in ranges:
            own, done = records[done : done + stop - start], done + stop - start
            write_records(self.rows.packed, start, tile, own)
            rows = np.arange(start, stop if self.clock else start)
            own[:, FADE] = self.clock.between(rows - 1, rows) if self.clock else 1.0
        return records

    def _of_range(self, low: int, high: int, kind: type[S]) -> S:
        """The one state of a range of rows, which holds a whole stride."""
        if kind not in self._strides:  # Threads that race here find the same values.
            edges = np.arange(len(self.inputs[0]) // self.stride + 1) * self.stride
            self._strides[kind] = self._of_runs(edges, kind)
        first, last = -(-low // self.stride), high // self.stride
        edges = np.arange(first, last + 1) * self.stride
        pieces = [(self._strides[kind].take(slice(first, last)), edges)]
        for ragged in (np.array([low, edges[0]]), np.array([edges[-1], high])):
            if ragged[0] < ragged[1]:
                pieces.append((self._of_runs(ragged, kind), ragged))
        whole = kind.of_no_rows(1, self.rows.shape)
        for states, own in pieces:
            if self.clock:
                states = states.scaled(self.clock.between(own[1:] - 1, high - 1))
            whole.merge(states, np.zeros(states.size, np.int64))  # type: ignore[arg-type]
        return whole

    def _of_runs(self, edges: Ints, kind: type[S]) -> S:
        """The state of the rows between each edge and the next."""
        rows = self.rows.since(edges[0])
        if self.clock:
            ends = np.repeat(edges[1:] - 1, np.diff(edges))
            factors = self.clock.between(np.arange(edges[0], edges[-1]), ends)
            place = rows.packed.weight_input
            own = 1.0 if place < 0 else self.inputs[place][edges[0] : edges[-1]]
            rows = rows.reweighted(own * factors + np.sign(own) * _LEAST_WEIGHT)
        return kind.of_runs(rows, edges - edges[0])
