"""Numbering the keys of several blocks."""

import pyarrow as pa
import pytest

from fastols.groups.index import _end_to_end, number_keys
from fastols.groups.keys import Keys


@pytest.mark.parametrize(
    ("kind", "lists", "joined"),
    [
        (pa.int8(), [[-128, -1], [-1], [-1, 0], [127]], True),
        (pa.uint64(), [[1, 2**63], [2**63 + 1], [2**63 + 1, 2**64 - 1]], True),
        (pa.date32(), [[-3, 0], [0, 9]], True),
        (pa.uint64(), [[2**63 + 1], [2**63]], False),
        (pa.int64(), [[1, 5], [3, 7]], False),
        (pa.int64(), [[1, 2], [], [2, 3]], False),
        (pa.int64(), [[1, None], [2, None]], False),
    ],
)
def test_keys_are_numbered_in_order(kind, lists, joined):
    many = [Keys([pa.array(own, kind)], len(own)) for own in lists]
    assert (_end_to_end(many) is not None) == joined
    keys, places = number_keys(many, [None])
    expected = pa.array([key for own in lists for key in own], kind).unique().sort()
    assert keys.columns == [expected] and keys.size == len(expected)
    assert [keys.take(own).columns for own in places] == [own.columns for own in many]
