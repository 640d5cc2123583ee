"""Read the rows of some models again, and notice if they have changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fastols.errors import DataError
from fastols.groups.index import GroupIndex
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.state import DIGEST_MODULUS
from fastols.rows.blocks import Block
from fastols.rows.data import Blocks

Result = TypeVar("Result")


class ModelIndex:
    """Finds the models of a key, given each model's group and variant."""

    def __init__(self, keys: Keys, group: Ints, variant: Ints, variants: Ints) -> None:
        """``variants`` lists the distinct ones, in order."""
        present = np.bincount(group, minlength=keys.size) > 0
        self.has_all_groups, self.variants = bool(present.all()), variants
        self.groups = GroupIndex(keys.take(np.flatnonzero(present)))
        # The last row serves the keys that are not found.
        self.models = np.full((self.groups.size + 1, len(variants)), -1)
        rows, columns = (present.cumsum() - 1)[group], np.searchsorted(variants, variant)
        self.models[rows, columns] = np.arange(len(group))

    def restrict(self, block: Block) -> tuple[Block, Ints]:
        """The runs of a block that have any model, and the (runs, variants) models, or -1."""
        found = self.groups.find(block.runs.keys)
        return block.only(found >= 0), self.models[found[found >= 0]]


@dataclass
class Visit:
    """One block of a further pass."""

    block: Block
    models: Ints  # (runs, variants), or -1.
    variants: Ints
    # The work adds here some models, and the digests of the rows that it read for them.
    digests: list[tuple[Ints, Floats]] = field(default_factory=list)


def reread(
    blocks: Blocks,
    title: str,
    index: ModelIndex,
    work: Callable[[Visit], Result],
    expected: Floats | None,
    jobs: Sequence[slice | Ints] = (slice(None),),
) -> Iterator[Result]:
    """Do some work on each block, for each job's places among the index's variants.

    At the end, raise if the models' digests are not the ``expected`` ones.
    """

    def on_block(whole: Block, places: slice | Ints) -> tuple[Result, list[tuple[Ints, Floats]]]:
        block, models = index.restrict(whole)
        if index.has_all_groups and block is not whole:
            raise changed_rows()
        visit = Visit(block, np.ascontiguousarray(models[:, places]), index.variants[places])
        return work(visit), visit.digests

    totals = np.zeros(index.models.max(initial=-1) + 2, np.int64)  # The last takes -1.
    for result, digests in blocks.map(title, on_block, jobs):
        for models, values in digests:
            np.add.at(totals, models, values.astype(np.int64))
        yield result
    if expected is not None and (totals[:-1] % int(DIGEST_MODULUS) != expected).any():
        raise changed_rows()


def changed_rows() -> DataError:
    """The error for rows that are not those of an earlier pass."""
    return DataError("The data has changed since the fit. Fit it again, or use predict().")
