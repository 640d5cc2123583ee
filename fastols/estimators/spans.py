"""Read a ``window``, and find the rows that each row's window holds."""

import re
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.io.arrays import buffer_of, plain_type, ticks_a_day
from fastols.io.labels import is_period
from fastols.kernels.compiler import Ints
from fastols.kernels.windows import first_within

_FORMS = (
    'A window is a count of rows (60); a span of a date or time column ("30s", "5m", "12h", "90d", '
    '"4w", "6mo", "5y"); a span of an integer column ("60i"); or "expanding" (or None) for all rows so far.'
)
_DAY = 86_400 * 10**9
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": _DAY // 1440,
    "min": _DAY // 1440,
}
_NANOSECONDS |= {"h": _DAY // 24, "d": _DAY, "w": 7 * _DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_LONGEST = 2**63 - 2


class Window(NamedTuple):
    length: int
    unit: str  # "rows", "all", "i", "mo" or "ns".
    text: str


def read_window(window: object) -> Window:
    if window is None or (isinstance(window, str) and window == "expanding"):
        return Window(_LONGEST, "all", "None")
    if isinstance(window, Integral) and not isinstance(window, bool) and int(window) > 0:
        return Window(min(int(window), _LONGEST), "rows", str(window))
    match = (
        re.fullmatch(r"0*([1-9][0-9]{0,30}) ?([a-z]+)", window.strip())
        if isinstance(window, str)
        else None
    )
    if match and match[2] in ("i", *_MONTHS, *_NANOSECONDS):
        unit = "mo" if match[2] in _MONTHS else "ns" if match[2] in _NANOSECONDS else "i"
        return Window(int(match[1]) * (_MONTHS | _NANOSECONDS).get(match[2], 1), unit, repr(window))
    raise DataError(f"Cannot read window={shorten(window)}. {_FORMS}")


def check_order_type(window: Window, field: pa.Field | None) -> None:
    if window.unit in ("rows", "all"):
        return
    if field is None:
        raise DataError(f"window={window.text} is a span, so it needs order_by=. {_FORMS}")
    kind = pa.timestamp("us") if is_period(field) else plain_type(field.type)
    dated = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    suits = {"i": pa.types.is_integer(kind), "mo": dated, "ns": dated or pa.types.is_duration(kind)}
    if not suits[window.unit] and not pa.types.is_null(kind):
        raise DataError(
            f"window={window.text} does not suit {shorten(field.name)}, of type {kind}. {_FORMS}"
        )


def month_numbers(times: pa.Array) -> Ints:
    """Calendar months, in the column's own time zone."""
    return buffer_of(pc.year(times), np.int64) * 12 + buffer_of(pc.month(times), np.int64)


def window_bounds(
    window: Window,
    include_current: bool,
    runs: Ints,
    ticks: Ints,
    months: Ints | None,
    kind: pa.DataType,
) -> tuple[Ints, Ints]:
    """Where each row's window starts and stops. Rows are sorted by ``ticks`` within their runs."""

    def first(values: Ints, reach: int) -> Ints:
        found = np.empty(len(values), np.int64)
        first_within(runs, values, min(reach, _LONGEST), found)
        return found

    if window.unit in ("rows", "all") or not len(ticks):
        stops = np.arange(include_current, runs[-1] + include_current, dtype=np.int64)
        return first(stops, window.length + (not include_current)), stops
    per_tick = _DAY // ticks_a_day(kind) if window.unit == "ns" else 1
    clock = ticks if months is None else months
    if include_current:  # (t − span, t]
        return first(clock, -(-window.length // per_tick)), first(ticks, 0)
    return first(clock, window.length // per_tick + 1), first(clock, 1)  # [t − span, t)
