"""What many test files share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "data"
REFERENCE = Path(os.environ.get("FASTOLS_REFERENCE_DATA", ROOT.parent / "shared" / "data"))

needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(),
    reason="The NIST and published data are not shipped: set FASTOLS_REFERENCE_DATA to their folder.",
)


def values(table, name):
    """A column as doubles, with NaN for null."""
    return np.array(table.column(name).to_pylist(), float)


def assert_close(actual, expected, rtol=1e-8, atol=0.0, note=""):
    """Nulls must be in the same places."""
    actual = actual.to_pylist() if hasattr(actual, "to_pylist") else actual
    actual, expected = np.array(actual, float), np.array(expected, float)
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=note, strict=expected.ndim > 0)


def assert_tables_close(actual, expected, rtol=1e-9, atol=1e-11):
    assert actual.column_names == expected.column_names
    for name in expected.column_names:
        if pa.types.is_floating(expected.column(name).type):
            assert_close(actual.column(name), values(expected, name), rtol, atol, name)
        else:
            assert actual.column(name).to_pylist() == expected.column(name).to_pylist(), name


def run_python(*arguments, **options):
    """Run a fresh interpreter in the checkout."""
    options = {"capture_output": True, "text": True, "timeout": 300, "cwd": ROOT} | options
    return subprocess.run([sys.executable, *map(str, arguments)], **options)
