"""Each function of the registry, against columns that are made by hand."""

import numpy as np
import pyarrow as pa
import pytest

import fastols
from fastols.formula.functions import REGISTRY, lacking
from tests.support import assert_close, values

a, b, y = np.random.default_rng(1).random((3, 60)) + 0.5
DATA = pa.table({"y": y, "a": a, "b": b, "g": list("pqr" * 20), "k": np.arange(60) // 6})


def assert_columns(right, columns, data=DATA):
    """The right side of a formula fits and predicts as some columns do."""
    fit, X = fastols.ols(f"y ~ {right}", data), np.column_stack([np.ones(len(y)), *columns])
    expected = np.linalg.lstsq(X, y)[0]
    assert_close(fit.tidy()["estimate"], expected, atol=1e-11)
    assert_close(values(fit.predict(data), "predicted"), X @ expected)
    return fit


def test_hinge():
    fit = assert_columns(
        "a + hinge(a, c(0.8, 1.2))", [a, *(np.maximum(a - k, 0) for k in (0.8, 1.2))]
    )
    assert fit.tidy()["term"].to_pylist()[2:] == [f"hinge(a, c(0.8, 1.2))[{k}]" for k in (1, 2)]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("lag", r"groupby.*shift\(\).*Polars.*over"),
        ("diff", r"groupby.*diff\(\)"),
        ("standardize", r"scale\(x\)"),
        ("s", r"ns\(x"),
        ("i", "factor"),
        ("min", "pmin.*each value"),
        *((name, "Make the column first, or use") for name in ("sinh", "acos", "log3", "lgamma")),
    ],
)
def test_another_function_is_never_offered_as_a_spelling(name, advice):
    with pytest.raises(fastols.FormulaError, match=advice) as error:
        fastols.ols(f"y ~ {name}(a)", DATA)
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Log", "log"), ("sqtr", "sqrt"), ("as_factor", "as.factor"), ("scle", "scale")],
)
def test_a_misspelt_function_is_named(typed, meant):
    with pytest.raises(fastols.FormulaError, match=f"Did you mean '{meant}'"):
        fastols.ols(f"y ~ {typed}(a)", DATA)


def test_no_function_is_said_to_be_lacking():
    assert not REGISTRY.keys() & lacking.WAYS.keys()
