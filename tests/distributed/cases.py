"""Rows that catch a partition which answers from its own groups alone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.support import assert_tables_close


def panel(seed=0):
    """Four groups, with rows in no order.

    Only group 3 has the level ``c`` of ``f``, and group 1 lacks its baseline. ``a + b`` is 1 in
    every group, and ``a + almost`` in all but group 3.
    """
    rng, n = np.random.default_rng(seed), 160
    g = rng.permutation(np.arange(n) % 4)
    x, z, noise = rng.normal(size=(3, n))
    f = np.where(g == 1, "b", rng.choice(["a", "b"], n))
    f = np.where((g == 3) & (z > 0), "c", f)
    a, t = rng.integers(0, 2, n), rng.permutation(n)
    columns = {"id": np.arange(n), "g": g, "t": t, "f": f, "firm": t % 7, "year": t % 3, "a": a}
    columns |= {"b": 1 - a, "almost": np.where((g == 3) & (x > 0), 0, 1 - a)}
    columns |= {"w": rng.uniform(1, 3, n), "x": pa.array(x, mask=t % 29 == 0), "z": z}
    return pa.table(columns | {"y": np.exp(1 + (x - z / 2 + a + noise) / 4)})


def assert_same_rows(actual, expected, **tolerances):
    """Tables that start with the same keys, in any order of those; labels may be plain text."""
    assert actual.column_names == expected.column_names
    expected = pa.Table.from_arrays(expected.columns, schema=actual.schema)
    exact = [k for k, kind in enumerate(actual.schema.types) if not pa.types.is_nested(kind)]
    exact.sort(key=lambda place: pa.types.is_floating(actual.column(place).type))

    def ordered(table):
        keys = pa.table({str(k): plain(table.column(k)) for k in exact})
        return table.take(
            pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        )

    def plain(column):
        return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column

    assert_tables_close(ordered(actual), ordered(expected), **{"atol": 1e-9} | tolerances)
