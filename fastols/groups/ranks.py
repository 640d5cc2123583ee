"""The order of a column, for ``order_by``: as values that sort alike, and as integers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.io.arrays import buffer_of, canonical, flags_of, integers_of, is_text, positions_in
from fastols.io.known import Known
from fastols.io.labels import is_period, is_ranked, own_type, period_starts
from fastols.io.values import family_of, in_sortable_form
from fastols.kernels.compiler import Ints


def sortable(field: pa.Field, column: pa.Array, categories: pa.Array | None) -> pa.Array:
    """A column as plain values that stand in the order that it means, or else an error.

    ``categories`` are those of an ordered dictionary. The answer for text depends on all its values,
    so ``column`` must not be one of several blocks.
    """
    if is_period(field):
        return period_starts(column, own_type(field))
    if categories is not None and _is_an_order(field, categories):
        return Known(categories, field.name).encode(column).indices
    column = canonical(column)
    try:
        if family_of(column.type) in ("bytes", "objects") or own_type(field):
            raise DataError(
                f"Values of type {own_type(field) or column.type} have no order. Cast it."
            )
        return in_sortable_form(column) if is_text(column.type) else column
    except DataError as error:
        raise DataError(f"Cannot order rows by {shorten(field.name)}. {error}") from None


def _is_an_order(field: pa.Field, categories: pa.Array) -> bool:
    """Whether categories say more than their values do. Left to itself, pandas just sorts them."""
    if flags_of(pc.less(categories[:-1], categories[1:])).all():
        return is_ranked(field) and is_text(categories.type)
    return True


def ranks_of(column: pa.Array, categories: pa.Array | None = None) -> Ints:
    """Integers that sort as a column with no nulls does. Integers and times keep their gaps."""
    column = canonical(column)
    if not len(column):
        return np.empty(0, np.int64)
    if categories is not None:
        return positions_in(column, categories)
    column = in_sortable_form(column) if is_text(column.type) else column
    words = integers_of(column)
    if words is None:
        return buffer_of(pc.rank(column, tiebreaker="dense"), np.int64).copy()
    if words.dtype == np.uint64:
        return (words - np.uint64(2**63)).view(np.int64)
    return words.astype(np.int64)
