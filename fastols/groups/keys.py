"""The keys of groups, and their order."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.io.arrays import buffer_of, from_numpy, integers_of
from fastols.kernels.compiler import Ints

_FEW_KEYS = 2**14
PROBED_ROWS = 256  # Rows looked at to see whether keys are sorted, or come together.


class Keys(NamedTuple):
    """The key of each of some groups, in canonical form. With no ``by`` there are no columns."""

    columns: list[pa.Array]
    size: int

    @classmethod
    def concatenate(cls, many: Sequence["Keys"]) -> "Keys":
        """The keys of several lists, end to end."""
        columns = [
            pa.concat_arrays(parts) for parts in zip(*(keys.columns for keys in many), strict=True)
        ]
        return cls(columns, sum(keys.size for keys in many))

    def copy(self) -> "Keys":
        """Keys that do not change with the caller's arrays."""
        return self.concatenate([self])

    def take(self, groups: NDArray[Any]) -> "Keys":
        """The keys of some of the groups."""
        positions = from_numpy(groups)
        return Keys([column.take(positions) for column in self.columns], len(groups))

    def sort_order(self, categories: Sequence[pa.Array | None]) -> Ints | None:
        """The order that sorts the keys, with nulls last; ``None`` if they are sorted."""
        columns = [
            column if known is None else pc.index_in(column, value_set=known)
            for column, known in zip(self.columns, categories, strict=True)
        ]
        if self.size < 2 or is_ascending(columns):
            return None
        if self.size < _FEW_KEYS or columns[0].type != pa.large_string() or columns[0].null_count:
            return _sort_indices(columns)
        rough = np.argsort(_leading_bytes(columns[0]))  # Arrow sorts nearly sorted text far sooner.
        return rough[_sort_indices(Keys(columns, self.size).take(rough).columns)]


def _sort_indices(columns: Sequence[pa.Array]) -> Ints:
    names = list(map(str, range(len(columns))))
    order = pc.sort_indices(
        pa.record_batch(columns, names), [(name, "ascending") for name in names]
    )
    return buffer_of(order, np.int64)


def _leading_bytes(text: pa.Array) -> NDArray[np.uint64]:
    """The first eight bytes in which any two texts differ, as integers that sort alike."""
    ends = pc.min_max(text.view(pa.large_binary()))
    shared = len(commonprefix([ends["min"].as_py(), ends["max"].as_py()]))  # noqa: RUF071
    heads = pc.binary_slice(text.view(pa.large_binary()), shared, shared + 8)
    padded = pc.ascii_rpad(heads.view(pa.large_string()), 8, "\0")
    return np.frombuffer(padded.buffers()[2], ">u8", len(text)).astype(np.uint64)


def is_ascending(columns: Sequence[pa.Array]) -> bool:
    """Whether keys are surely distinct and sorted, by a quick test."""
    words = None if columns[0].null_count else integers_of(columns[0])
    if words is None:
        return False
    return all((part[1:] > part[:-1]).all() for part in (words[:PROBED_ROWS], words))
