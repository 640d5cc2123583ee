"""What values mean apart from their types: reading text, converting, and comparing exactly.

Conditions, keys, levels and orders all rest on this module, so that they agree with each other.
"""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastols.errors import DataError, shorten
from fastols.io.arrays import (
    buffer_of,
    canonical,
    flags_of,
    from_numpy,
    is_text,
    plain_type,
    ticks_a_day,
)

Family = Literal[
    "numbers", "booleans", "dates", "durations", "times of day", "text", "bytes", "nulls", "objects"
]
Flags = NDArray[np.bool_]

_CLOCK = r"\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?"
_OFFSET = r"(Z|[-+]\d\d(:?\d\d)?)"
# How the values of a family are spelt, and an example for messages.
_SPELLINGS: dict[Family, tuple[str, str]] = {
    "numbers": (r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", "a number"),
    "booleans": (r"(?i)true|false|0|1", "true or false"),
    "dates": (rf"\d{{4}}-\d\d-\d\d([ T]{_CLOCK}{_OFFSET}?)?", "a date such as 2024-01-31"),
    "times of day": (_CLOCK, "a time such as 09:30"),
}
_UNITS = ("s", "ms", "us", "ns")


def family_of(kind: pa.DataType) -> Family:
    """What a type's values are. Within a family, all values can be compared."""
    kind, types = plain_type(kind), pa.types
    tests: dict[Family, tuple[Any, ...]] = {
        "numbers": (types.is_integer, types.is_floating, types.is_decimal),
        "text": (is_text,),
        "dates": (types.is_date, types.is_timestamp),
        "booleans": (types.is_boolean,),
        "durations": (types.is_duration,),
        "times of day": (types.is_time,),
        "bytes": (types.is_binary, types.is_large_binary, types.is_fixed_size_binary),
        "nulls": (types.is_null,),
    }
    return next((name for name in tests if any(test(kind) for test in tests[name])), "objects")


def kept_where(values: pa.Array, kept: Flags) -> pa.Array:
    """The values, with nulls in place of those that are not kept."""
    return values if kept.all() else values.take(from_numpy(np.arange(len(values)), kept))


def has_pattern(text: pa.Array, pattern: str) -> Flags:
    """Which texts a regular expression matches in full. Nulls pass."""
    return flags_of(pc.match_substring_regex(text, f"^({pattern})$").fill_null(True))


def is_readable(text: pa.Array, family: Family) -> Flags:
    """Which texts spell a value of a family. Nulls pass."""
    if family not in _SPELLINGS:
        return flags_of(text.is_null()) | (family in ("text", "bytes"))
    return has_pattern(pc.ascii_trim_whitespace(text), _SPELLINGS[family][0])


def read_as(text: pa.Array, family: Family) -> pa.Array:
    """The values that text spells, in a type that holds them all. Any other text is an error."""
    if not (readable := is_readable(text, family)).all():
        wanted = _SPELLINGS[family][1] if family in _SPELLINGS else f"one of the {family}"
        raise DataError(f"{shorten(text[int(readable.argmin())].as_py())} is not {wanted}.")
    if family not in _SPELLINGS:
        return text.cast(pa.large_binary()) if family == "bytes" else text
    text = pc.ascii_trim_whitespace(text)
    try:
        if family == "booleans":
            return text.cast(pa.bool_())
        if family == "times of day":
            dated = pc.utf8_replace_slice(text, 0, 0, "1970-01-01 ")
            return dated.cast(pa.timestamp("ns")).cast(pa.time64("ns"))
        return _read_numbers(text) if family == "numbers" else _read_dates(text)
    except pa.ArrowInvalid as error:
        raise DataError(f"{error}.") from None


def _read_numbers(text: pa.Array) -> pa.Array:
    for digits, kind in ((18, pa.int64()), (38, pa.decimal128(38, 0))):
        if has_pattern(text, rf"[-+]?\d{{1,{digits}}}(\.0*)?").all():
            return pc.replace_substring_regex(text, r"^\+|\.0*$", "").cast(kind)
    return canonical(text.cast(pa.float64()))


def _read_dates(text: pa.Array) -> pa.Array:
    if has_pattern(text, ".{10}").all():
        return text.cast(pa.date32())
    unit = "us" if has_pattern(text, r"[^.]*(\.\d{1,6}(\D.*)?)?").all() else "ns"
    zoned = has_pattern(text, rf".{{13,}}{_OFFSET}").all()
    return text.cast(pa.timestamp(unit, "UTC" if zoned else None))


def in_zone(times: pa.Array, zone: str | None) -> pa.Array:
    """Dates or timestamps as a zone has them. With no zone, they are what their own clocks showed."""
    own = getattr(times.type, "tz", None)
    if own == zone:
        return times
    if own:
        return (
            times.cast(pa.timestamp(times.type.unit, zone)) if zone else pc.local_timestamp(times)
        )
    try:
        if pa.types.is_date(times.type):  # A day starts once, even if clocks change at midnight.
            midnights = times.cast(pa.timestamp("ms"))
            return pc.assume_timezone(midnights, zone, ambiguous="earliest", nonexistent="latest")
        return pc.assume_timezone(times, zone)
    except pa.ArrowInvalid as error:
        raise DataError(f"{' '.join(str(error).split())}. Give the times a zone.") from None


def comparable(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Plain values in the family and zone of a type that they meet. Text is read as its values."""
    own, family = family_of(values.type), family_of(kind)
    if values.null_count == len(values) and family != "nulls":
        return pa.nulls(len(values), kind)
    if own == "text" and family != "nulls":
        text = values.dictionary_encode()
        values = read_as(text.dictionary, family).take(text.indices)
        if getattr(values.type, "tz", None) and not getattr(kind, "tz", None):
            raise DataError(
                f"{shorten(text.dictionary[0].as_py())} has a zone, and {kind} has none."
            )
    elif own != family and family != "nulls" and {own, family} != {"numbers", "booleans"}:
        raise DataError(f"One holds {own} ({values.type}), and the other {family} ({kind}).")
    return in_zone(values, getattr(kind, "tz", None)) if family == "dates" else values


def converted(values: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Flags]:
    """Plain values in another plain type, and which of them it can hold. The others become null.

    A fraction beside float32 is the float32 nearest to it, and a float32 is the number that it prints as.
    """
    if values.type == kind:
        return values, np.ones(len(values), np.bool_)
    values = comparable(values, kind)
    if pa.types.is_float32(values.type) and getattr(kind, "scale", 0):
        values = as_printed(values)
    nulls = flags_of(values.is_null())
    if pa.types.is_null(kind):
        return pa.nulls(len(values)), nulls
    try:
        cast = _cast(values, kind)
    except pa.ArrowException as error:
        raise DataError(f"{values.type} cannot become {kind}: {error}") from None
    fractions = pa.types.is_floating(values.type) or getattr(values.type, "scale", 0)
    if fractions and pa.types.is_float32(kind):
        exact = np.isinf(_rough(cast)) == np.isinf(_rough(values))
    else:
        exact = nulls | (signs(cast, values) == 0)
    return kept_where(cast, exact), exact


def as_printed(values: pa.Array) -> pa.Array:
    """The doubles nearest to what some numbers print as: 0.1, and not 0.10000000149."""
    return values.cast(pa.string()).cast(pa.float64())


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The nearest values of a type in the same family. Those out of its range are arbitrary."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if pa.types.is_decimal(values.type) and not pa.types.is_integer(kind):
        if not pa.types.is_decimal(kind):  # Arrow's direct cast is not correctly rounded.
            values = as_printed(values)
    elif pa.types.is_decimal(kind):
        values = kept_where(values, np.abs(_rough(values)) < 10.0 ** (kind.precision - kind.scale))
        values = values.cast(pa.decimal256(76, kind.scale), safe=False)
    return values.cast(kind, safe=False)


def _rough(values: pa.Array) -> NDArray[np.float64]:
    """Doubles that never contradict the values' order, but may tie: for times, whole seconds."""
    kind = values.type
    if not pa.types.is_temporal(kind):
        rough = buffer_of(_cast(values, pa.float64()), np.float64)
    else:
        ticks = buffer_of(values, f"i{kind.bit_width // 8}")
        a_second = ticks_a_day(kind) // 86_400
        rough = (ticks // a_second).astype(float) if a_second else ticks * 86_400.0
    return np.where(flags_of(values.is_valid()), rough, np.nan) if values.null_count else rough


def signs(left: pa.Array, right: pa.Array) -> NDArray[np.float64]:
    """The exact sign of each difference, or NaN for null. Both are of one family and one zone.

    ``right`` may be a single value. A fraction beside a float is taken as the float nearest to it.
    """
    if left.type == right.type or family_of(left.type) == "bytes":
        return _signs_in_one_type(left, right)
    x, y = _rough(left), _rough(right)
    found = np.where(np.isnan(x) | np.isnan(y), np.nan, (x > y).astype(float) - (x < y))
    doubtful, floats = x == y, sum(pa.types.is_floating(side.type) for side in (left, right))
    if floats:
        doubtful &= (floats == 1) & (np.abs(x) >= 2**53)
    if len(ties := np.flatnonzero(doubtful)):
        wide = _finer(left.type, right.type)
        sides = (side.take(from_numpy(ties % len(side))) for side in (left, right))
        found[ties] = _signs_in_one_type(*(_cast(side, wide) for side in sides))
    return found


def _signs_in_one_type(left: pa.Array, right: pa.Array) -> NDArray[np.float64]:
    other = right[0] if len(right) == 1 else right
    try:
        above, below = (test(left, other).cast(pa.int8()) for test in (pc.greater, pc.less))
    except pa.ArrowNotImplementedError:
        raise DataError(f"Values of type {left.type} have no order. Cast them first.") from None
    return _rough(pc.subtract(above, below))


def _finer(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """A type that holds the values of two others, where those are close to each other."""
    if not pa.types.is_temporal(left):
        return pa.decimal256(76, max(getattr(kind, "scale", 0) for kind in (left, right)))
    unit = max((getattr(kind, "unit", "ms") for kind in (left, right)), key=_UNITS.index)
    if pa.types.is_time(left):
        return pa.time64("ns")
    zone = getattr(left, "tz", None)
    return pa.duration(unit) if pa.types.is_duration(left) else pa.timestamp(unit, zone)


def in_sortable_form(text: pa.Array) -> pa.Array:
    """Text as values whose order is what it means: numbers, dates, or labels such as ``2024Q1``."""
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    for family in ("numbers", "dates"):
        if is_readable(distinct, family).all():
            return read_as(distinct, family).take(encoded.indices)
    # Such labels differ only in digits, which stand in the same places.
    shapes = pc.replace_substring_regex(distinct, r"\d", "0")
    fits = has_pattern(distinct, r"\d{4}\D.*") & flags_of(pc.equal(shapes, shapes[0]))
    if fits.all():
        return text
    odd = np.flatnonzero(~fits & ~is_readable(distinct, "numbers"))
    raise DataError(
        f"Text such as {shorten(distinct[int(odd[0] if len(odd) else 0)].as_py())} has no order "
        "but the alphabet's. Cast it to dates or numbers, or give it ordered categories."
    )
