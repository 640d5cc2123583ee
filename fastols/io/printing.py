"""Values as short text, for a terminal, a plot or a page."""

from typing import Any

import pyarrow as pa


def within_calendar(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The same column, or its text if it has a time past Python's last year.

    East of Greenwich, the end of 9999-12-31 in UTC is already in the year 10000.
    """
    try:
        column.to_pylist()
    except OverflowError:
        return column.cast(pa.string())
    return column


def show(value: Any, width: int = 40, digits: int = 5) -> str:
    """A value as text. Control characters are spelt out, so that they cannot drive a terminal."""
    if value is None:
        return "null"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    text = "".join(one if one.isprintable() else repr(one)[1:-1] for one in str(value)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def show_p(p: float | None) -> str:
    """A p-value as text, with R's floor."""
    return "< 2e-16" if p is not None and p < 2e-16 else show(p, digits=3)
