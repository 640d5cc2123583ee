"""Kernels on group keys: finding runs, numbering distinct values, and sorting rows by number."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Indices, Ints, kernel, routine
from fastols.kernels.moves import byte_at, int32_at, int64_at
from fastols.kernels.vectors import address_of, prefetch

BATCH = 128
_EMPTY, _CODE = -1, 2**32 - 1
_CACHED_CODES = 2**14
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class Values(NamedTuple):
    """Byte strings in Arrow's layout, or of one fixed ``width`` if ``offsets`` is 0."""

    data: int
    offsets: int
    width: int  # Otherwise that of an offset.


@kernel
def sort_by_code(codes: Indices, ends: Ints, order: Indices) -> None:
    """A stable counting sort. ``ends`` comes in as zeros, and leaves as where each code ends."""
    for code in codes:
        ends[np.uint32(code)] += 1
    position = 0
    for code in range(len(ends)):
        position, ends[code] = position + ends[code], position
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        order[np.uint64(ends[code])] = row
        ends[code] += 1


@kernel
def number_values(values: Values, codes: Indices, table: Ints, known: Ints, batch: Ints) -> int:
    """Number values in order of first appearance, and return how many are distinct.

    A hash table grows within ``table``. An entry is a code under the high half of its hash, and
    ``known`` takes the code's two words and first row, in half a cache line. Unlike Arrow's, this table is fetched for a
    batch of rows before any is looked up, which matters once it outgrows the cache.
    """
    end, count, size = _start(values, len(codes)), 0, 0
    for first in range(0, len(codes), BATCH):
        if 2 * (count + BATCH) > size and size < len(table):
            size = min(max(4 * size, 4096), len(table))
            _fill_table(table[:size], known[:count])
        used, n_rows = table[:size], min(BATCH, len(codes) - first)
        for k in range(n_rows):
            batch[k, 0], batch[k, 1] = _words(values, first + k, end)
            batch[k, 2] = _hash(batch[k, 0], batch[k, 1])
            prefetch(address_of(table), batch[k, 2] & (size - 1))
        for k in range(n_rows if count > _CACHED_CODES else 0):
            entry = table[_probe(used, batch[k, 2], batch[k, 2])]
            prefetch(address_of(known), 0 if entry == _EMPTY else 4 * (entry & _CODE))
        for k in range(n_rows):
            row, hashed = first + k, batch[k, 2]
            slot = _probe(used, hashed, hashed)
            while table[slot] != _EMPTY and not _is(
                values, row, batch[k], known[table[slot] & _CODE]
            ):
                slot = _probe(used, hashed, slot + 1)
            if table[slot] == _EMPTY:
                known[count, 0], known[count, 1], known[count, 2] = batch[k, 0], batch[k, 1], row
                table[slot], count = hashed & ~_CODE | count, count + 1
            codes[row] = table[slot] & _CODE
    return count


@routine
def _probe(table: Ints, hashed: int, slot: int) -> int:
    """The first slot from this one on that is empty, or whose entry may be of this hash."""
    slot &= len(table) - 1
    while (table[slot] ^ hashed) & ~_CODE and table[slot] != _EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@routine
def _fill_table(table: Ints, known: Ints) -> None:
    for slot in range(len(table)):
        table[slot] = _EMPTY
    for code in range(len(known)):
        hashed = _hash(known[code, 0], known[code, 1])
        slot = hashed & (len(table) - 1)
        while table[slot] != _EMPTY:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = hashed & ~_CODE | code


@routine
def _hash(a: int, b: int) -> int:
    mixed = np.uint64(a) * _ODD
    mixed = ((mixed ^ (mixed >> np.uint64(32))) + np.uint64(b)) * _OTHER_ODD
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
    return np.int64(mixed ^ (mixed >> np.uint64(32)))


@routine
def _start(values: Values, row: int) -> int:
    if not values.offsets:
        return row * values.width
    return int64_at(values.offsets, row) if values.width == 8 else int32_at(values.offsets, row)


@routine
def _word(data: int, at: int, stop: int, end: int) -> int:
    """Up to eight bytes from ``at`` to ``stop``, reading none from ``end`` on."""
    length = max(min(stop - at, 8), 0)
    if at + 8 <= end:
        return int64_at(data + at, 0) & ((1 << (4 * length) << (4 * length)) - 1)
    word = 0
    for k in range(length):
        word |= np.int64(byte_at(data, at + k)) << (8 * k)
    return word


@routine
def _words(values: Values, row: int, end: int) -> tuple[int, int]:
    """A value of under 16 bytes whole, with its length; of a longer one, a hash and −1."""
    start, stop = _start(values, row), _start(values, row + 1)
    head = _word(values.data, start, stop, end)
    if stop - start < 16:
        return head, _word(values.data, start + 8, stop, end) | (stop - start) << 56
    for at in range(start + 8, stop, 8):
        head = _hash(head, int64_at(values.data + min(at, stop - 8), 0))
    return head, -1


@routine
def _is(values: Values, row: int, words: Ints, entry: Ints) -> bool:
    if words[0] != entry[0] or words[1] != entry[1]:
        return False
    if words[1] >= 0:
        return True
    mine, theirs = _start(values, row), _start(values, entry[2])
    length = _start(values, row + 1) - mine
    if length != _start(values, entry[2] + 1) - theirs:
        return False
    differ = 0
    for k in range(0, length, 8):
        at = values.data + min(k, length - 8)
        differ |= int64_at(at + mine, 0) ^ int64_at(at + theirs, 0)
    return differ == 0
