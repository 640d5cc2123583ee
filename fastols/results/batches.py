"""The record of the batches of rows that a fit holds, so that none is added twice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.groups.hashing import mix_in
from fastols.groups.keys import Keys
from fastols.io.arrays import flags_of, from_numpy
from fastols.kernels.compiler import Ints
from fastols.rows.doubles import doubles
from fastols.states.states import States


class Batch(NamedTuple):
    """Some rows that were fitted together."""

    name: str | None
    digest: str  # Of their keys and values, in any order; empty if there are none.


def digest_of(keys: Keys, parts: Sequence[tuple[Ints, Ints, States]]) -> str:
    """The digest of some rows, given each formula's groups, variants and states."""
    of_keys, total = np.zeros(keys.size, np.int64), 0
    for column in keys.columns:
        mix_in(of_keys, from_numpy(flags_of(column.is_null())))
        mix_in(of_keys, _spelt(column).fill_null(b""))
    for group, variant, states in parts:
        n_rows, hashes = states.nobs + states.n_dropped, of_keys[group]
        for values in (variant, n_rows, states.digest):
            mix_in(hashes, from_numpy(values))
        total += int(hashes[n_rows > 0].view(np.uint64).sum())
    return f"{total % 2**64:016x}" if total else ""


def _spelt(column: pa.Array) -> pa.Array:
    """Keys as bytes that depend on their values, and not on their type."""
    if pa.types.is_temporal(column.type):
        column = from_numpy(doubles(column), flags_of(column.is_valid()))
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.large_string())
    return column.cast(pa.large_binary())


def is_new(batch: Batch, held: Sequence[Batch]) -> bool:
    """Whether to add a batch. It is not new if it is there under its name; any other repeat raises."""
    if batch.name is None:
        if batch.digest and any(batch.digest == other.digest for other in held):
            raise DataError(
                "These rows are already in the fit, and would count twice. Name each batch, as in "
                'with_rows(rows, batch="2027-01-02"): a retry then changes nothing, and a new name is added.'
            )
        return True
    if batch not in held and any(batch.name == other.name for other in held):
        raise DataError(
            f"The fit already holds other rows as the batch {shorten(batch.name)}. Give these "
            "another name, or start from a model that was saved before that batch."
        )
    return batch not in held


def share_rows(some: Sequence[Batch], others: Sequence[Batch]) -> bool:
    """Whether two records hold the same rows, unless under two different names."""
    names: dict[str, set[str | None]] = {}
    for batch in some:
        names.setdefault(batch.digest, set()).add(batch.name)
    return any(
        batch.digest in names and (batch.name is None or {None, batch.name} & names[batch.digest])
        for batch in others
        if batch.digest
    )
