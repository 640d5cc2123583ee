"""Tell whether two runs of a source gave the same rows, in whatever order and batches."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.io.arrays import buffer_of, contiguous, flags_of, plain

Words = NDArray[np.uint64]
_ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it loses nothing.


@dataclass(frozen=True)
class Fingerprint:
    """Sums of hashes: of each column's values, and of the rows that all the columns make."""

    sums: dict[frozenset[str], int] = field(default_factory=dict)

    @classmethod
    def of(cls, tables: Iterable[pa.Table]) -> "Fingerprint":
        """The fingerprint of all the rows of some tables."""
        return sum(map(_of_table, tables), cls())

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        names = self.sums.keys() | other.sums.keys()
        return Fingerprint({k: (self.sums.get(k, 0) + other.sums.get(k, 0)) % 2**64 for k in names})

    def agrees_with(self, other: "Fingerprint") -> bool:
        """Whether the rows are equal in the columns that both have."""
        if not self.sums or not other.sums:  # No rows.
            return self.sums == other.sums
        return all(other.sums.get(columns, total) == total for columns, total in self.sums.items())


def _of_table(table: pa.Table) -> Fingerprint:
    if not table.num_rows:
        return Fingerprint()
    sums, rows = {frozenset[str](): table.num_rows}, np.zeros(table.num_rows, np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        salt = np.uint64(zlib.crc32(name.encode()))
        hashes = _mixed(_words(contiguous(column)) + salt)
        sums[frozenset([name])] = int(hashes.sum())
        rows += hashes
    return Fingerprint({frozenset(table.column_names): int(_mixed(rows).sum())} | sums)


def _mixed(words: Words) -> Words:
    """Scramble words in place, so that no plain change to them leaves their sum as it was."""
    for _ in range(2):
        words ^= words >> np.uint64(32)
        words *= _ODD
    return words


def _words(array: pa.Array) -> Words:
    """A word for each value. Nested values, which no model can use, count only as null or not."""
    if pa.types.is_dictionary(array.type) and len(array.dictionary):
        words = _words(array.dictionary)[np.asarray(array.indices.fill_null(0))]
    elif pa.types.is_nested((array := plain(array)).type) or array.null_count == len(array):
        words = np.zeros(len(array), np.uint64)
    elif pa.types.is_boolean(array.type):
        words = _words(array.cast(pa.uint8()))
    elif array.type.num_buffers == 3:
        words = _words_of_bytes(array)
    else:
        width = array.type.bit_width // 8
        size = min(width & -width, 8)
        parts = buffer_of(array, f"V{width}").view(f"u{size}").reshape(len(array), -1)
        words = parts[:, 0].astype(np.uint64, copy=False)
        for part in parts.T[1:]:
            words = _mixed(words.copy()) + part
    return np.where(flags_of(array.is_valid()), words, _ODD) if array.null_count else words


def _words_of_bytes(array: pa.Array) -> Words:
    """A polynomial in the bytes of each distinct value."""
    encoded = array.cast(pa.large_binary()).dictionary_encode()
    _, ends, data = encoded.dictionary.buffers()
    edges = np.frombuffer(ends, np.int64, len(encoded.dictionary) + 1)
    lengths = np.diff(edges)
    powers = np.full(lengths.max(initial=0), _ODD).cumprod()
    places = np.arange(edges[-1]) - edges[:-1].repeat(lengths)
    terms = np.frombuffer(data, np.uint8, edges[-1]) * powers[places]
    distinct = np.diff(np.pad(terms.cumsum(), (1, 0))[edges]) + lengths.astype(np.uint64)
    return distinct[np.asarray(encoded.indices.fill_null(0))]
