"""A 2-D array that stays whole gives, to the bit, what its columns give."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import fastols
from fastols.io.scans import Wanted
from fastols.io.sources import open_source


def arrays(dtype="f8", order="C", rows=700, width=5):
    rng = np.random.default_rng(0)
    matrix = np.array(50 + 9 * rng.normal(size=(rows, width)), dtype, order=order)
    if matrix.dtype.kind == "f":
        matrix[rows // 2, 1] = np.nan
    data = {"x": rng.normal(size=rows), "g": rng.integers(0, 3, rows), "w": rng.random(rows)}
    return data | {"Y": matrix, "Z": rng.normal(size=(rows, 2))}


def split(data):
    columns = {name: values for name, values in data.items() if values.ndim == 1}
    for key in "YZ":
        columns |= {f"{key}[{j}]": column.copy() for j, column in enumerate(data[key].T)}
    return pa.table(columns)


def assert_same(found, expected):
    np.testing.assert_equal(found.to_pydict(), expected.to_pydict())


def test_an_array_is_wrapped_in_place():
    data = arrays()
    source = open_source(data)
    table = source.scan(Wanted(source.names, apart=["x", "Z[0]", "Z[1]"])).table
    assert table.column_names == ["x", "g", "w", "Z[0]", "Z[1]", "Y[]"]
    assert table["Y[]"].chunk(0).values.buffers()[1].address == data["Y"].ctypes.data


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F"), ("i2", "C")])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Y ~ x", {}),
        ("Y ~ x", {"by": "g", "weights": "w", "subset": "x > -1"}),
        ("Y ~ x + factor(g)", {"vcov": "HC1"}),
        ("Y ~ scale(x) + offset(w)", {"by": "g"}),
        ("Y ~ x | g", {}),
        ("Y ~ Z", {"subset": "Y[0] > 45"}),
        ("log(Y) ~ x", {}),
        ("Y ~ each(Z)", {"by": "g"}),
        ("x ~ each(Y) + w", {}),
        ("each(Y, w, Z) ~ x", {}),
        ("each(w, Y) ~ x + I(x + 1e-7 * Z[0])", {"by": "g"}),
        ('each("Y*") ~ Y[2]', {}),
    ],
)
def test_models_are_those_of_the_columns(formula, options, dtype, order):
    data = arrays(dtype, order)
    fit, twin = (fastols.ols(formula, rows, **options) for rows in (data, split(data)))
    assert_same(fit.tidy(), twin.tidy())
    assert_same(fit.glance(), twin.glance())


def test_many_blocks_and_jobs():
    for data in arrays(rows=150_000, width=3), arrays(rows=40, width=600):
        fit, twin = (fastols.ols("Y ~ x", rows, by="g", threads=2) for rows in (data, split(data)))
        assert_same(fit.tidy(), twin.tidy())


def test_later_uses(tmp_path):
    data, more = arrays("f4"), arrays("f4", rows=90)
    fit, twin = (fastols.ols("Y ~ x", rows, by="g") for rows in (data, split(data)))
    fit.save(tmp_path / "fit")
    assert_same(fit.augment(), twin.augment())
    for own in fit, fastols.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert_same(own.predict(data), twin.predict(data))
        assert_same(own.with_rows(more).tidy(), twin.with_rows(more).tidy())


def test_changed_and_uneven_arrays_are_refused():
    data = arrays()
    fit = fastols.ols("Y ~ x", data)
    data["Y"][3, 4] += 1
    with pytest.raises(fastols.DataError, match="changed"):
        fit.augment()
    with pytest.raises(fastols.DataError, match=r"same number of rows.*Y.* has 699"):
        fastols.ols("Y ~ x", data | {"Y": data["Y"][1:]})
