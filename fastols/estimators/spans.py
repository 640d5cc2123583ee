"""Read a ``window`` or a ``halflife``, and find the rows that each row's window holds."""

import re
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, is_number, shorten
from fastols.io.arrays import buffer_of, new_array, plain_type, ticks_a_day
from fastols.io.labels import is_period
from fastols.kernels.compiler import Ints
from fastols.kernels.windows import first_within
from fastols.rows.blocks import Block

_TIMED = (
    'a span of a date or time column ("30s", "5m", "12h", "90d", "4w", "6mo", "5y"); '
    'a span of an integer column ("60i")'
)
_FORMS = {
    "window": f'A window is a count of rows (60); {_TIMED}; or "expanding" (or None) for all rows so far.',
    "halflife": f"A half-life is {_TIMED}; or a positive number of rows (60).",
}
_DAY = 86_400 * 10**9
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": _DAY // 1440,
    "min": _DAY // 1440,
    "h": _DAY // 24,
    "d": _DAY,
    "w": 7 * _DAY,
}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_LONGEST = 2**63 - 2


class Span(NamedTuple):
    """The length of a window, or a half-life."""

    length: Any  # A whole number, but for a half-life in rows.
    unit: str  # "rows", "all", "i", "mo" or "ns".
    text: str

    @property
    def is_timed(self) -> bool:
        """Whether it is measured along ``order_by``, and not in rows."""
        return self.unit not in ("rows", "all")


def read_window(window: object) -> Span:
    """The span that a ``window`` argument gives."""
    if window is None or (isinstance(window, str) and window == "expanding"):
        return Span(_LONGEST, "all", "None")
    if isinstance(window, Integral) and not isinstance(window, bool) and int(window) > 0:
        return Span(min(int(window), _LONGEST), "rows", str(window))
    return _read_timed("window", window)


def read_halflife(halflife: object) -> Span:
    """The span that a ``halflife`` argument gives."""
    if is_number(halflife) and 0 < halflife < _LONGEST:
        return Span(float(halflife), "rows", str(halflife))
    return _read_timed("halflife", halflife)


def _read_timed(option: str, text: object) -> Span:
    pattern = r"0*([1-9][0-9]{0,30}) ?([a-z]+)"
    match = re.fullmatch(pattern, text.strip()) if isinstance(text, str) else None
    if match and match[2] in ("i", *_MONTHS, *_NANOSECONDS):
        unit = "mo" if match[2] in _MONTHS else "ns" if match[2] in _NANOSECONDS else "i"
        return Span(int(match[1]) * (_MONTHS | _NANOSECONDS).get(match[2], 1), unit, repr(text))
    raise DataError(f"Cannot read {option}={shorten(text)}. {_FORMS[option]}")


def check_order_type(option: str, span: Span, field: pa.Field | None) -> None:
    """Refuse an option's span unless the field of ``order_by`` can measure it."""
    if not span.is_timed:
        return
    given, forms = f"{option}={span.text}", _FORMS[option]
    if field is None:
        raise DataError(f"{given} is a span, so it needs order_by=. {forms}")
    kind = pa.timestamp("us") if is_period(field) else plain_type(field.type)
    dated = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    suits = {"i": pa.types.is_integer(kind), "mo": dated, "ns": dated or pa.types.is_duration(kind)}
    if not suits[span.unit] and not pa.types.is_null(kind):
        raise DataError(f"{given} does not suit {shorten(field.name)}, of type {kind}. {forms}")


class Ordered(NamedTuple):
    """Rows by group, and then by ``order_by``."""

    block: Block
    ticks: Ints  # That column as integers, in run order.
    times: pa.Array | None  # And as it came, if there is one.


def clock_of(span: Span, rows: Ordered) -> tuple[Ints | None, int]:
    """Each row's time, unless a span counts rows; and how many of the span's units make a tick."""
    block, ticks, times = rows
    if not span.is_timed or times is None or not block.size:
        return None, 1
    if span.unit == "mo":  # In the column's own time zone.
        times = block.in_run_order(times)
        return buffer_of(pc.year(times), np.int64) * 12 + buffer_of(pc.month(times), np.int64), 1
    return ticks, _DAY // ticks_a_day(times.type) if span.unit == "ns" else 1


def window_bounds(window: Span, include_current: bool, rows: Ordered) -> tuple[Ints, Ints]:
    """Where each row's window starts and stops."""
    block, ticks, _ = rows

    def first(values: Ints, reach: int) -> Ints:
        found = new_array(len(values), np.int64)
        first_within(block.runs.starts, values, min(reach, _LONGEST), found)
        return found

    clock, per_tick = clock_of(window, rows)
    if clock is None:
        stops = np.arange(include_current, block.size + include_current, dtype=np.int64)
        return first(stops, window.length + (not include_current)), stops
    if include_current:  # (t − span, t]
        return first(clock, -(-window.length // per_tick)), first(ticks, 0)
    return first(clock, window.length // per_tick + 1), first(clock, 1)  # [t − span, t)
