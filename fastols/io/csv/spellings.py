"""The ways in which text spells numbers, truth values and times.

A spelling rewrites text as Arrow writes such values, and leaves the parsing to Arrow's cast.
``read`` raises ``ValueError`` unless every value is spelt that way.
"""

import datetime
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from fastols.io.arrays import from_texts
from fastols.io.csv.options import Csv

CURRENCIES = "$€£¥₹"
# Among numbers or times these are null: no letter or digit, or a spreadsheet's error.
PLACEHOLDER = r"^(?:[^\pL\pN∞]*|#[A-Z][A-Z/0_]*[!?]|Err:\d{3})$"

_TIMES = [
    pa.date32(),
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")),
]
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_DAY_AND_TIME = r"^(?P<day>.*?)(?:(?:T|,? +)(?P<time>\d\d?:\d\d.*))?$"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _NAME, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})", r"(?P<y>\d{4})"
_MONTH, _GAP = r"(?P<m>\d\d?)", r"[-/., ]{0,2}"
_PLAIN_DAYS = [
    rf"{_YEAR}([-/.]){_MONTH}\2{_DAY}",
    rf"{_YEAR}{_GAP}{_NAME}{_GAP}{_DAY}",
    rf"{_DAY}{_GAP}{_NAME}{_GAP}{_YEAR}",
    rf"{_NAME}{_GAP}{_DAY}[-/., ]{{1,2}}{_YEAR}",
]
_ORDERED_DAYS = {
    "dmy": rf"{_DAY}([-/.]) ?{_MONTH}\2 ?{_YEAR}",
    "mdy": rf"{_MONTH}([-/.]) ?{_DAY}\2 ?{_YEAR}",
}
_CLOCK = re.compile(
    r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    """Whether a regular expression occurs in each value."""
    return pc.match_substring_regex(text, pattern)


def nulled(values: pa.Array, where: pa.Array) -> pa.Array:
    """The values, with nulls in some places."""
    if not where.true_count:
        return values
    return pc.if_else(where, pa.nulls(len(values), values.type), values)


@dataclass(frozen=True)
class Spelling:
    """Values of a type as Arrow writes them. Subclasses know further ways."""

    type: pa.DataType

    @property
    def outline(self) -> str:
        """A loose pattern that every value matches, in any case."""
        return ".*"

    def may_fit(self, texts: Sequence[str]) -> bool:
        """A quick test on a few values, which spares most text the full reading."""
        pattern = re.compile(rf"{self.outline}|[\W_]*|#.*|Err:.*", re.IGNORECASE | re.DOTALL)
        return all(map(pattern.fullmatch, texts))

    def read(self, text: pa.Array) -> pa.Array:
        """The values of trimmed text."""
        return text.cast(self.type)

    @property
    def rival(self) -> "Spelling | None":
        """The spelling that may read the same text as other values."""
        return None


@dataclass(frozen=True)
class Number(Spelling):
    """Numbers with a decimal mark, and perhaps thousands, a currency or an accountant's minus."""

    decimal: str

    @property
    def outline(self) -> str:
        """A loose pattern of digits, marks and exponents, or of inf, nan or hexadecimal."""
        digits = r"[^a-df-z]*" if self.decimal == "." else r"(?:[^a-df-z.]|\.\d\d\d(?!\d))*"
        fraction = rf"(?!.*[{self.decimal}])" if pa.types.is_integer(self.type) else ""
        return rf"{fraction}{digits}|[-+]?(?:inf|nan|0x).*"

    def read(self, text: pa.Array) -> pa.Array:
        """The numbers in some text, which is rewritten only if Arrow's cast fails."""
        if self.decimal == ".":
            with suppress(ValueError):
                return text.cast(self.type)
        elif not pc.match_substring(text, ".").true_count:
            with suppress(ValueError):
                return pc.replace_substring(text, ",", ".").cast(self.type)
        return self._rewritten(nulled(text, matches(text, PLACEHOLDER))).cast(self.type)

    def _rewritten(self, text: pa.Array) -> pa.Array:
        if pc.string_is_ascii(text).false_count:
            # Unicode's compatibility form would also make 10² into 102.
            if matches(text, r"\p{No}").true_count:
                raise ValueError("a superscript or a fraction")
            text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")
        for pattern, plain in [
            (rf"^([-+(]?)[{CURRENCIES}] *| *[{CURRENCIES}](\)?)$", r"\1\2"),
            (r"^\(([\d.,].*)\)$|^([\d.,].*)-$", r"-\1\2"),
        ]:
            if matches(text, pattern).true_count:
                text = pc.replace_substring_regex(text, pattern, plain)
        gap = "[, '’]" if self.decimal == "." else "[. '’]"
        # Groups of three, or India's 12,34,567.
        grouped = rf"^[-+]?[1-9](\d?\d?({gap}\d{{3}})+|\d?(,\d\d)+,\d{{3}})([{self.decimal}]\d*)?$"
        if matches(text.filter(matches(text, gap)), grouped).false_count:
            raise ValueError("a separator that is not between thousands")
        return pc.replace_substring(pc.replace_substring_regex(text, gap, ""), self.decimal, ".")

    @property
    def rival(self) -> Spelling | None:
        """For a decimal point, the decimal comma."""
        return Number(pa.float64(), ",") if self.decimal == "." else None


@dataclass(frozen=True)
class Time(Spelling):
    """Dates, perhaps with a time of day. ``order`` is that of day and month before a year."""

    order: str

    @property
    def outline(self) -> str:
        """A pattern of short text that holds a year."""
        return r"(?=.*\d{4}).{8,64}"

    def read(self, text: pa.Array) -> pa.Array:
        """The times in some text, which is rewritten only if Arrow's cast fails."""
        with suppress(ValueError):
            return text.cast(self.type)
        text = nulled(text, matches(text, PLACEHOLDER))
        parts = pc.extract_regex(text, _DAY_AND_TIME)
        if parts.null_count > text.null_count:
            raise ValueError("a line break")
        day, time = parts.flatten()
        pieces = _each_distinct(partial(_iso_day, self.order), day), _each_distinct(_iso_time, time)
        return pc.binary_join_element_wise(*pieces, from_texts(("",))[0]).cast(self.type)

    @property
    def rival(self) -> Spelling | None:
        """For the day first, the month first."""
        return replace(self, order="mdy") if self.order == "dmy" else None


@dataclass(frozen=True)
class FormattedTime(Spelling):
    """Times in a format for ``strptime``."""

    format: str

    def read(self, text: pa.Array) -> pa.Array:
        """The times in some text, with nulls for placeholders."""
        return _each_distinct(self._iso, nulled(text, matches(text, PLACEHOLDER))).cast(self.type)

    def _iso(self, text: str) -> str:
        time = datetime.datetime.strptime(text, self.format)
        if text.isdecimal() and time.strftime(self.format) != text:
            raise ValueError("a number, which strptime reads by leaving out zeros")
        has_clock = re.search("%[HIXc]", self.format) or time.tzinfo
        return (time if has_clock else time.date()).isoformat()


def _each_distinct(rewrite: Callable[[str], str], text: pa.Array) -> pa.Array:
    """Rewrite values in Python: a column has far fewer days, and times of day, than rows."""
    coded = text.dictionary_encode()
    return from_texts(tuple(map(rewrite, coded.dictionary.to_pylist()))).take(coded.indices)


@lru_cache(maxsize=2**15)
def _iso_day(order: str, text: str) -> str:
    for pattern in (_ORDERED_DAYS[order], *_PLAIN_DAYS):
        if found := re.fullmatch(_WEEKDAY + pattern, text.lower()):
            month = _MONTH_NUMBERS.get(found["m"]) or int(found["m"])
            return f"{found['y']}-{month:02}-{found['d']:0>2}"
    raise ValueError("not a date")


def _iso_time(text: str) -> str:
    if not text:
        return ""
    found = _CLOCK.fullmatch(text.lower())
    if not found or (found[3] and int(found[1]) > 12):
        raise ValueError("not a time of day")
    hour, rest, half, zone = found.groups("")
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return f"T{hours:02}{rest}{'Z' if zone.isalpha() else zone}"


TEXT = Spelling(pa.string())


def spellings(options: Csv) -> list[Spelling]:
    """The spellings that the options allow. A column has the first that fits all its values."""
    marks, dates = options.decimal or ".,", options.dates or ""
    orders = [dates] if dates in _ORDERED_DAYS else list(_ORDERED_DAYS)
    return [
        *(FormattedTime(kind, dates) for kind in _TIMES[:3] if "%" in dates),
        *(Number(kind, mark) for mark in marks for kind in (pa.int64(), pa.float64())),
        Spelling(pa.bool_()),
        *(Time(kind, order) for order in orders for kind in _TIMES),
        TEXT,
    ]
