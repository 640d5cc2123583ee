"""Read the rows of some models again, and notice if they have changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fastols.errors import DataError
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.keys import sum_digests
from fastols.kernels.state import DIGEST_MODULUS
from fastols.rows.blocks import Block
from fastols.rows.passes import Blocks

Result = TypeVar("Result")


class ModelIndex:
    """Finds the models of a key, given each model's group and variant."""

    def __init__(self, keys: Keys, group: Ints, variant: Ints, variants: Ints) -> None:
        """``variants`` lists the distinct ones, in order."""
        present = np.bincount(group, minlength=keys.size) > 0
        self.has_all_groups, self.variants = bool(present.all()), variants
        self.is_sparse = bool(8 * present.sum() < keys.size)
        self.groups = GroupIndex(keys.take(np.flatnonzero(present)))
        # The last row serves the keys that are not found.
        self.models = np.full((self.groups.size + 1, len(variants)), -1)
        rows, columns = (present.cumsum() - 1)[group], np.searchsorted(variants, variant)
        self.models[rows, columns] = np.arange(len(group))

    def restrict(self, block: Block) -> tuple[Block, Ints]:
        """The runs of a block that have any model, and the (runs, variants) models, or -1."""
        found = self.groups.find(block.runs.keys)
        return block.only(found >= 0), self.models[found[found >= 0]]

    def of_fitted(self, whole: Block) -> tuple[Block, Ints]:
        """The same for rows that were fitted, among which a new key is an error."""
        block, models = self.restrict(whole)
        if self.has_all_groups and block is not whole:
            raise changed_rows()
        return block, models


@dataclass
class Visit:
    """One block of a further pass."""

    block: Block
    models: Ints  # (runs, variants), or -1.
    variants: Ints
    checksum: int = 0

    def note(self, models: Ints, digests: Floats) -> None:
        """Count the digests of the rows that were read for some models."""
        self.checksum += _checksum(models, digests)


def _checksum(models: Ints, digests: Floats) -> int:
    flat = np.require(models, np.int64, ("C", "W")), np.require(digests, float, ("C", "W"))
    return sum_digests(flat[0].ravel(), flat[1].ravel())


def reread(
    blocks: Blocks,
    title: str,
    index: ModelIndex,
    work: Callable[[Visit], Result],
    expected: Floats | None,
    jobs: Sequence[slice | Ints] = (slice(None),),
    find: Callable[[Block], tuple[Block, Ints]] | None = None,
) -> Iterator[Result]:
    """Do some work on each block, for each job's places among the index's variants.

    At the end, raise if the models' digests are not the ``expected`` ones. ``find`` gives a block's
    models, if not by run.
    """

    def on_block(whole: Block, places: slice | Ints) -> tuple[Result, int]:
        block, models = (find or index.of_fitted)(whole)
        visit = Visit(block, np.ascontiguousarray(models[:, places]), index.variants[places])
        return work(visit), visit.checksum

    missing = 0 if expected is None else _checksum(np.arange(len(expected)), expected)
    for result, checksum in blocks.map(title, on_block, jobs, index.is_sparse):
        missing -= checksum
        yield result
    if expected is not None and missing % int(DIGEST_MODULUS):
        raise changed_rows()


def changed_rows() -> DataError:
    """The error for rows that are not those of an earlier pass."""
    return DataError("The data has changed since the fit. Fit it again, or use predict().")
