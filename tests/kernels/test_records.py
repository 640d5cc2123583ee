"""Records give what NumPy's indexing does."""

import numpy as np
import pyarrow as pa
import pytest

from fastols.rows.blocks import Block
from fastols.rows.records import Records
from tests.support import values


def sliced_column(rng, size, dtype):
    skipped = int(rng.integers(20))
    numbers = (1e3 * rng.normal(size=size + skipped)).astype(dtype)
    return pa.array(numbers, mask=rng.random(len(numbers)) < rng.choice([0, 0.2]))[skipped:]


@pytest.mark.parametrize("width", range(3, 21))
@pytest.mark.parametrize(("size", "share"), [(7, 1), (256, 1), (257, 0.7), (1003, 1), (1003, 0.1)])
def test_records_equal_indexing(width, size, share):
    rng = np.random.default_rng([width, size])
    names = [f"x{k}" for k in range(width)]
    columns = {
        name: sliced_column(rng, size, rng.choice(["f8", "f4", "i8", "i4"])) for name in names
    }
    table = pa.table({"g": np.arange(size) % 5, **columns})
    whole = Block.of(table, ["g"], None if share == 1 else np.flatnonzero(rng.random(size) < share))
    records = Records(whole, names, 2)
    for first, stop in (0, 5), (1, 3), (4, 5):
        block = records.serve(whole.between(first, stop), whole.runs.starts[first])
        for name in names:
            np.testing.assert_array_equal(block.ready[name], values(table, name)[block.positions])
