"""The graph in which rows join levels: its connected parts, its singletons, and nesting.

``weights`` holds 0 for each row that takes no part, or is empty if all do with weight 1.
"""

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.moves import int32_at


@routine
def weight_of(weights: Floats, row: int) -> float:
    """A row's weight."""
    return weights[row] if len(weights) else 1.0


@routine
def _root(parents: Indices, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def label_parts(a: Indices, b: Indices, weights: Floats, n_a: int, parts: Indices) -> None:
    """Label the levels of two effects, a's and then b's, by the least level in their part."""
    for level in range(len(parts)):
        parts[level] = level
    for row in onward(0, len(a)):
        one, other = parts[np.uint32(a[row])], parts[np.uint32(n_a + b[row])]
        if one != other and weight_of(weights, row) != 0.0:
            one, other = _root(parts, a[row]), _root(parts, n_a + b[row])
            parts[max(one, other)] = min(one, other)
    for level in range(len(parts)):  # A parent is less than its child, and so is final already.
        parts[level] = parts[parts[level]]


@kernel
def peel_singletons(codes: Ints, firsts: Ints, weights: Floats, counts: Ints, work: Ints) -> None:
    """Zero the weight of each row that is alone in a level, until none is, and lower ``counts``.

    ``codes`` has the address of each effect's codes, and ``firsts`` its place among all levels.
    ``work`` is (2, levels) zeros. The XOR of a level's row numbers names its last row.
    """
    last_row, stack, height = work[0], work[1], 0
    for effect in range(len(codes)):
        for row in range(len(weights)):
            if weights[row] != 0.0:
                last_row[firsts[effect] + int32_at(codes[effect], row)] ^= row
    for level in range(len(counts)):
        if counts[level] == 1:
            stack[height], height = level, height + 1
    while height:
        height -= 1
        if counts[stack[height]] != 1:
            continue
        row = last_row[stack[height]]
        weights[row] = 0.0
        for effect in range(len(codes)):
            level = firsts[effect] + int32_at(codes[effect], row)
            last_row[level] ^= row
            counts[level] -= 1
            if counts[level] == 1:
                stack[height], height = level, height + 1


@kernel
def find_crossings(
    levels: Indices, weights: Floats, groups: Indices, clusters: Ints, homes: Ints, crossed: Flags
) -> None:
    """Flag the groups that have a level with rows in two clusters, which are given as hashes.

    ``homes`` starts as zeros, and keeps each level's first cluster.
    """
    for row in onward(0, len(levels)):
        if weight_of(weights, row) != 0.0:
            level, cluster = np.uint32(levels[row]), clusters[row] | 1
            if homes[level] == 0:
                homes[level] = cluster
            elif homes[level] != cluster:
                crossed[np.uint32(groups[level])] = True


@kernel
def renumber(codes: Indices, numbers: Indices, first_rows: Indices) -> int:
    """Number codes anew by first appearance, and return their count. ``numbers`` starts as -1."""
    count = 0
    for row in onward(0, len(codes)):
        code = np.uint32(codes[row])
        if numbers[code] < 0:
            numbers[code], first_rows[count], count = count, row, count + 1
        codes[row] = numbers[code]
    return count


@kernel
def find_starts(codes: Indices, starts: Ints) -> bool:
    """Whether codes are in order. If so, write where each starts, and then where the last ends."""
    reached = 0
    for row in onward(0, len(codes)):
        if codes[row] < reached - 1:
            return False
        while reached <= codes[row]:
            starts[reached], reached = row, reached + 1
    for code in range(reached, len(starts)):
        starts[code] = len(codes)
    return True
