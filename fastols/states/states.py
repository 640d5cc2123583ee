"""The states of many models, by name. No other module outside ``kernels`` knows how they are packed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastols.io.arrays import new_array
from fastols.kernels import state as packing
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.solver import Solution, solve
from fastols.kernels.state import State, merge_states
from fastols.kernels.threads import EVERYTHING, over_ranges
from fastols.kernels.windows import Sweep, slide
from fastols.rows.loader import Loaded, Shape, load_columns


@dataclass(frozen=True, eq=False, slots=True)
class States:
    """All that some models need to know of their rows. Every array has a first axis for the models.

    Arrays with an axis of columns have the design's, and then its raw predictors.
    """

    packed: State
    _factored: ClassVar[bool]

    @classmethod
    def empty(cls, size: int, shape: Shape) -> Self:
        """Space for some states, with arbitrary values."""
        return cls(State.empty(size, *shape, new_array))

    @classmethod
    def of_no_rows(cls, size: int, shape: Shape) -> Self:
        """States that leave any other as it is in a merge."""
        return cls(State.empty(size, *shape, np.zeros))

    @classmethod
    def of_runs(cls, rows: Loaded, starts: Ints) -> Self:
        """The state of each run of rows in each of their variants, which vary fastest."""
        states = cls.empty((len(starts) - 1) * rows.n_variants, rows.shape)
        states.reduce(rows, starts, np.arange(states.size).reshape(-1, rows.n_variants))
        return states

    @classmethod
    def of_columns(
        cls, columns: Sequence[Floats] | Floats, weights: Floats | None, starts: Ints
    ) -> Self:
        """The state of each run of some contiguous arrays."""
        return cls.of_runs(load_columns(columns, weights), starts)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        """The reverse of ``arrays``."""
        return cls(State(*(arrays[name] for name in State._fields)))

    @classmethod
    def side_by_side(cls, many: Sequence[Self], n_groups: int) -> Self:
        """Join the states of ranges of variants, keeping each group's together."""
        if len(many) == 1:
            return many[0]
        joined = []
        for arrays in zip(*(states.packed for states in many), strict=True):
            shape = arrays[0].shape[1:]
            by_group = [array.reshape(n_groups, len(array) // n_groups, *shape) for array in arrays]
            joined.append(np.concatenate(by_group, axis=1).reshape(sum(map(len, arrays)), *shape))
        return cls(State(*joined))

    def arrays(self) -> dict[str, Floats]:
        """The packed arrays, to be stored or sent."""
        return self.packed._asdict()

    def take(self, models: Any) -> Self:
        """Some of the states: a view for a slice, and else a copy."""
        return self if models is EVERYTHING else type(self)(self.packed.take(models))

    def put(self, models: Any, other: Self) -> None:
        """Replace some of the states."""
        for array, values in zip(self.packed, other.packed, strict=True):
            array[models] = values

    def reduce(self, rows: Loaded, starts: Ints, slots: Ints) -> None:
        """Reduce each run of rows, in each variant, to the state in its slot. Skip a slot of -1."""
        accumulate(rows.packed, starts, slots, self.packed, self._factored)

    def merge(self, other: Self, targets: Ints, started: Flags | None = None) -> None:
        """Merge each of ``other`` into its target, if that is among these.

        A target that is not yet ``started`` is overwritten, and marked as started.
        """
        started = np.ones(self.size, np.bool_) if started is None else started
        row = np.empty(self.shape.columns)
        merge_states(self.packed, other.packed, targets, started, row, self._factored)

    def slide(self, windows: Sweep) -> None:
        """Fill these with the state of each window. See the kernels' ``slide``."""
        slide(windows, self.packed, self._factored)

    def scaled(self, factor: Floats) -> Self:
        """New states, in each of which every weight is multiplied by its ``factor``."""
        other = type(self)(State(*map(np.array, self.packed)))
        other.weight[:] *= factor
        other.packed.triangle[:] *= (np.sqrt(factor) if self._factored else factor)[:, None, None]
        return other

    def drop_rows(self, models: Flags) -> None:
        """Empty some states, counting their rows as dropped."""
        n_rows = self.nobs[models] + self.n_dropped[models]
        self.put(models, self.of_no_rows(1, self.shape))
        self.n_dropped[models] = n_rows

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.packed.counts)

    @property
    def shape(self) -> Shape:
        """The size of each state."""
        _, moments, seen, triangle = self.packed
        return Shape(moments.shape[2], seen.shape[1], triangle.shape[1])

    @property
    def bytes_each(self) -> int:
        """The memory that one state takes."""
        return self.packed.bytes_each

    @property
    def nobs(self) -> Floats:
        """The number of usable rows."""
        return self.packed.counts[:, packing.NOBS]

    @property
    def n_dropped(self) -> Floats:
        """The number of rows with a null, or with no weight."""
        return self.packed.counts[:, packing.DROPPED]

    @property
    def is_invalid(self) -> Flags:
        """Whether a usable row is not finite, or has a negative weight."""
        return self.packed.counts[:, packing.INVALID] > 0

    @property
    def weight(self) -> Floats:
        """The sum of the weights."""
        return self.packed.counts[:, packing.WEIGHT]

    @property
    def log_weight(self) -> Floats:
        """The sum of the weights' logarithms."""
        return self.packed.counts[:, packing.LOG_WEIGHT]

    @property
    def digest(self) -> Floats:
        """A checksum of the rows, usable or not, that does not depend on their order."""
        return self.packed.counts[:, packing.DIGEST]

    @property
    def shift(self) -> Floats:
        """A value near each column's mean, which is exactly this plus ``offset``."""
        return self.packed.moments[:, packing.SHIFT]

    @property
    def offset(self) -> Floats:
        """Each column's weighted mean, less ``shift``."""
        return self.packed.moments[:, packing.OFFSET]

    @property
    def means(self) -> Floats:
        """Each column's weighted mean."""
        return self.shift + self.offset

    @property
    def low(self) -> Floats:
        """Each column's least value."""
        return self.packed.moments[:, packing.LOW]

    @property
    def high(self) -> Floats:
        """Each column's greatest value."""
        return self.packed.moments[:, packing.HIGH]

    @property
    def seen(self) -> Floats:
        """1 for each level of each factor that occurs, and else 0."""
        return self.packed.seen

    def _solve(
        self,
        columns: Sequence[int] | Ints,
        tolerance: Floats,
        threads: int,
        detailed: bool = False,
        redundant: Flags | None = None,
    ) -> Solution:
        solution = Solution.empty(self.size, len(columns) - 1, detailed, new_array)
        chosen, shared = np.array(columns), tolerance.strides[0] == 0

        def solve_some(some: slice) -> None:
            own = np.array(tolerance[:1] if shared else tolerance[some], order="C")
            solve(self.packed.take(some), chosen, own, solution.take(some), redundant)

        cost = 15 + 2 * len(columns) ** 2 + len(columns) ** 3 / 50
        over_ranges(solve_some, self.size, cost, threads)
        return solution


class CrossProducts(States):
    """States that hold C, the weighted cross-products of the centred columns. Quick to make."""

    __slots__ = ()
    _factored = False

    @property
    def products(self) -> Floats:
        """C, on and above its diagonal."""
        return self.packed.triangle

    def cholesky(
        self, tolerance: Floats, redundant: Flags, threads: int
    ) -> tuple["Triangles", Solution]:
        """Factor C in place, and regress the last column on an intercept and all the others.

        ``redundant`` marks the columns that are known to be combinations of earlier ones.
        """
        columns = range(-1, len(redundant))
        if redundant.any():
            tolerance = leaving_out(tolerance, ~np.append(False, redundant[:-1]))
        return Triangles(self.packed), self._solve(columns, tolerance, threads, False, redundant)


class Triangles(States):
    """States that hold the upper triangular R with RᵀR = C. Every model is solved from these."""

    __slots__ = ()
    _factored = True

    @property
    def r(self) -> Floats:
        """R, of the centred columns."""
        return self.packed.triangle

    def root(self, columns: Sequence[int] | Ints) -> Floats:
        """A matrix whose cross-products are those of some uncentred columns; -1 is the intercept.

        Its first row is √W·mean, and the others are R's.
        """
        intercept = np.less(columns, 0)
        means = np.sqrt(self.weight)[:, None] * np.where(intercept, 1.0, self.means[:, columns])
        return np.concatenate([means[:, None], np.where(intercept, 0.0, self.r[:, :, columns])], 1)

    def solve(
        self,
        columns: Sequence[int] | Ints,
        tolerance: Floats,
        threads: int,
        included: Flags | None = None,
        detailed: bool = False,
    ) -> Solution:
        """Regress the last of some columns on the others, or on those of them that are ``included``.

        -1 stands for the intercept. ``tolerance`` (models, columns) is each one's relative precision.
        """
        return self._solve(columns, leaving_out(tolerance, included), threads, detailed)

    def rearranged(self, shape: Shape, columns: Ints, levels: Ints) -> "Triangles":
        """States of another shape, given where each of its columns and levels is here, or -1 for zeros."""
        other, own = self.empty(self.size, shape), self.packed
        other.packed.counts[:] = own.counts
        other.packed.moments[:] = np.where(columns < 0, 0.0, own.moments[:, :, columns])
        other.seen[:] = np.pad(own.seen, ((0, 0), (0, 1)))[:, levels]
        columns = columns[: shape.width]
        root = np.where(columns < 0, 0.0, np.nan_to_num(self.r[:, :, columns], posinf=0, neginf=0))
        spare_rows = max(0, shape.width - root.shape[1])
        other.r[:] = np.linalg.qr(np.pad(root, ((0, 0), (0, spare_rows), (0, 0))), mode="r")
        return other


def leaving_out(tolerance: Floats, included: Flags | None) -> Floats:
    """Tolerances as kernels take them: negative for the columns that are not ``included``."""
    if included is None:
        return tolerance
    packed = np.array(tolerance)
    np.copyto(packed[:, :-1], -1.0, where=~included)
    return packed


def bytes_a_state(shape: Shape) -> int:
    """The memory that one state of a shape takes."""
    return 8 * (packing.N_COUNTS + 4 * shape.columns + shape.levels + shape.width**2)
