"""Kernels on group keys: finding runs, numbering distinct values, and sorting rows by number."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Indices, Ints, kernel, routine
from fastols.kernels.moves import byte_at, int32_at, int64_at
from fastols.kernels.simd.vectors import address_of, prefetch

BATCH = 128
_EMPTY, _CODE = -1, 2**32 - 1
_CACHED_SLOTS = 2**16
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


class Values(NamedTuple):
    """Byte strings in Arrow's layout, or of one fixed ``width`` if ``offsets`` is 0."""

    data: int
    offsets: int
    width: int  # Otherwise that of an offset.


class HashTable(NamedTuple):
    """An open-addressed table from values to their codes."""

    values: Values  # Those that were added.
    slots: Ints  # A power of two of them, each empty or a code under the high half of its hash.
    known: Ints  # (codes, 4), half a cache line each: the value's two words, and its first row.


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
def number_values(
    table: HashTable, values: Values, adding: bool, codes: Indices, batch: Ints
) -> tuple[int, int]:
    """Find each value's code, or -1; or, ``adding``, number them in order of first appearance.

    Returns the codes and the slots that adding took. Unlike Arrow's, this table is fetched for a
    batch of rows before any is looked up, which matters once it outgrows the cache.
    """
    end, known, count, size = _start(values, len(codes)), table.known, 0, 0
    for first in range(0, len(codes), BATCH):
        if not adding:
            size = len(table.slots)
        elif 2 * (count + BATCH) > size and size < len(table.slots):
            size = min(max(4 * size, 4096), len(table.slots))
            _fill_slots(table.slots[:size], known[:count])
        slots, n_rows = table.slots[:size], min(BATCH, len(codes) - first)
        _fetch_batch(slots, known, values, first, end, batch[:n_rows])
        for k in range(n_rows):
            row, hashed = first + k, batch[k, 2]
            slot = _probe(slots, hashed, hashed)
            while slots[slot] != _EMPTY and not _is(table, slots[slot], values, row, batch[k]):
                slot = _probe(slots, hashed, slot + 1)
            if slots[slot] == _EMPTY and adding:
                known[count, 0], known[count, 1], known[count, 2] = batch[k, 0], batch[k, 1], row
                slots[slot], count = hashed & ~_CODE | count, count + 1
            codes[row] = np.int32(slots[slot])  # The low half: the code, or -1.
    return count, size


@kernel
def hash_values(values: Values, hashes: Ints) -> None:
    """Mix each value into its row's hash."""
    end = _start(values, len(hashes))
    for row in range(len(hashes)):
        hashes[row] = _hash(hashes[row], _hash(*_words(values, row, end)))


@kernel
def sum_digests(models: Ints, digests: Floats) -> int:
    """Σ digest·hash(model), skipping model -1. Overflow keeps the low bits, and so the linearity."""
    total = 0
    for k in range(len(models)):
        total += np.int64(digests[k]) * (_hash(models[k], 1) | 1) * (models[k] >= 0)
    return total


@routine
def _fetch_batch(
    slots: Ints, known: Ints, values: Values, first: int, end: int, batch: Ints
) -> None:
    """Write some rows' two words and hash, and bring what they will be compared with into the cache."""
    for k in range(len(batch)):
        batch[k, 0], batch[k, 1] = _words(values, first + k, end)
        batch[k, 2] = _hash(batch[k, 0], batch[k, 1])
        prefetch(address_of(slots), batch[k, 2] & (len(slots) - 1))
    for k in range(len(batch) if len(slots) > _CACHED_SLOTS else 0):
        entry = slots[_probe(slots, batch[k, 2], batch[k, 2])]
        prefetch(address_of(known), 0 if entry == _EMPTY else 4 * (entry & _CODE))


@routine
def _probe(table: Ints, hashed: int, slot: int) -> int:
    """The first slot from this one on that is empty, or whose entry may be of this hash."""
    slot &= len(table) - 1
    while (table[slot] ^ hashed) & ~_CODE and table[slot] != _EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@routine
def _fill_slots(table: Ints, known: Ints) -> None:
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
    return np.int64(mixed ^ (mixed >> np.uint64(32)))  # type: ignore[return-value]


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
        word |= int(byte_at(data, at + k)) << (8 * k)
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
def _is(table: HashTable, slot: int, values: Values, row: int, words: Ints) -> bool:
    """Whether a row's value is the one in a slot."""
    entry = table.known[slot & _CODE]
    if words[0] != entry[0] or words[1] != entry[1]:
        return False
    if words[1] >= 0:
        return True
    mine, theirs = _start(values, row), _start(table.values, entry[2])
    length = _start(values, row + 1) - mine
    if length != _start(table.values, entry[2] + 1) - theirs:
        return False
    differ = 0
    for k in range(0, length, 8):
        at = min(k, length - 8)
        differ |= int64_at(values.data + mine + at, 0) ^ int64_at(
            table.values.data + theirs + at, 0
        )
    return differ == 0
