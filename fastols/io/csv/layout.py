"""Find the table in the top of a text file: its separator, its header and its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fastols.errors import DataError
from fastols.formula.names import Names

HEADER_WITHIN = 100
SPACES = " "  # As a separator, it stands for any run of spaces and tabs.
NUMBER = r"[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?"
ENCODING_ADVICE = (
    'Name its encoding, as in fastols.Csv(path, encoding="cp1252") or "utf-16"; the command '
    "takes --encoding."
)
_SEPARATORS = "\t;|,"  # The comma comes last, since numbers hold it too.
_CELL_AMONG_SPACES = re.compile(r'"((?:[^"]|"")*)"|(\S+)')
_DECIMAL = re.compile(r"[-+]?(?:\d*|\d{1,3}(?:[.,]\d{3})+)([.,])\d+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:[.,]\d{3})+")
_SPLIT_DECIMAL = re.compile(r"(?:^|,)-?\d+,\d+(?:,|$)")


class _Row(NamedTuple):
    """A row near the top of a file, and the line on which it ends."""

    cells: list[str]
    last_line: int


@dataclass(frozen=True)
class Layout:
    """How a file lays out its table."""

    preamble: bytes  # All that comes before the first row, the header included.
    separator: str
    names: list[str]  # One for each field of a row; empty where there is no heading.
    has_rows: bool  # A header alone does not show all that follows.
    is_strict: bool  # A short row cannot show which of its fields are missing.
    numeric: frozenset[int]  # The places where the first row has a number.
    marks: frozenset[str]  # The decimal marks of the numbers at the top that have one reading.

    @property
    def n_headed(self) -> int:
        """The number of fields up to the last that has a heading."""
        return _filled_width(self.names)

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if the top shows only the one that usually goes with its separator."""
        usual = "," if self.separator == ";" else "."
        return usual if self.marks == {usual} else None

    @property
    def point_is_decimal(self) -> bool:
        """Whether 1.234 is near 1. Beside semicolons or decimal commas it often means 1234."""
        return (
            "." in self.marks or self.separator == "," or (self.separator != ";" and not self.marks)
        )


def find_layout(top: bytes, mentioned: Collection[str], path: str) -> Layout:
    """The layout of a file that starts with ``top``, and is expected to have some columns."""
    raw = top.splitlines(keepends=True)[: 10 * HEADER_WITHIN]
    lines = [line.decode(errors="replace") for line in raw]
    filled = list(islice(filter(str.strip, lines), HEADER_WITHIN))
    separator = _find_separator(filled, mentioned)
    rows = list(
        islice((row for row in _rows(lines, separator) if any(row.cells)), 2 * HEADER_WITHIN)
    )
    if not rows:
        raise DataError(f"{path} is empty. It needs a header row.")
    place = _find_header([row.cells for row in rows[:HEADER_WITHIN]], mentioned)
    (names, last_line), body = rows[place], [row.cells for row in rows[place + 1 :]]
    if re.search("[\0\ufffd]", "".join(names)):
        raise DataError(f"{path} is not UTF-8 text. {ENCODING_ADVICE}")
    if separator == SPACES and names[0] == "#" and body and len(body[0]) < len(names):
        names = names[1:]  # As NumPy writes a header.
    has_row_names = _has_row_names(names, body, lines[last_line:], separator)
    names = [""] * has_row_names + names
    # Rows may end with separators that the header lacks, or the other way round.
    usual = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    width = max(_filled_width(names), usual)
    decimals = (_DECIMAL.fullmatch(c) for row in body for c in row if not _THOUSANDS.fullmatch(c))
    return Layout(
        preamble=b"".join(raw[:last_line]),
        separator=separator,
        names=(names + [""] * width)[:width],
        has_rows=bool(body),
        is_strict=has_row_names or separator == SPACES,
        numeric=frozenset(
            k for row in body[:1] for k, cell in enumerate(row) if re.fullmatch(NUMBER, cell)
        ),
        marks=frozenset(found[1] for found in decimals if found),
    )


def split(line: str, separator: str) -> list[str]:
    """A line's cells, roughly: a separator within quotes splits too, unless it is a space."""
    if separator == SPACES:
        return [
            quoted.replace('""', '"') or bare for quoted, bare in _CELL_AMONG_SPACES.findall(line)
        ]
    return [cell.strip(' "\t\r\n') for cell in line.split(separator)]


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    if separator == SPACES:
        return [_Row(split(line, SPACES), number) for number, line in enumerate(lines, 1)]
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):  # A cell beyond the module's limit ends the top.
        for cells in reader:
            rows.append(_Row(list(map(str.strip, cells)), reader.line_num))
    return rows


def _filled_width(cells: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _named(cells: Sequence[str], mentioned: Collection[str]) -> int:
    return sum(map(Names(cells).__contains__, mentioned))


def _find_separator(lines: Sequence[str], mentioned: Collection[str]) -> str:
    """The one under which a line names the most columns, and then the one in the most lines."""

    def merit(separator: str) -> tuple[int, int]:
        rows = [split(line, separator) for line in lines if separator in line]
        return max((_named(row, mentioned) for row in rows), default=0), len(rows)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    named, n_split = merits[best]
    # Titles and values hold spaces too, so they separate fields only where nothing else does.
    if not named and not _named([line.strip(' "\r\n') for line in lines], mentioned):
        widths = [len(split(line, SPACES)) for line in lines]
        is_table = len(set(widths[1:])) == 1 and min(widths) > 1 and best not in lines[0]
        if is_table or (merit(SPACES)[0] and 2 * n_split <= len(lines)):
            return SPACES
    return best if n_split else ","


def _find_header(rows: Sequence[Sequence[str]], mentioned: Collection[str]) -> int:
    """The first row to name the most columns, unless it is a title; else the first wide one."""
    widths = [sum(map(bool, row)) for row in rows]
    merits = [(_named(row, mentioned), width > 1) for row, width in zip(rows, widths, strict=True)]
    if max(merits)[0]:
        return merits.index(max(merits))
    least = max(min(2, max(widths)), max(widths) - 1)
    return [width >= least for width in widths].index(True)


def _has_row_names(
    names: Sequence[str], body: Sequence[Sequence[str]], lines: Sequence[str], separator: str
) -> bool:
    """Whether every row starts with a name of its own that has no heading, as R writes them."""
    whole = body[:-1] or body  # The top may end within its last row.
    if {len(row) for row in whole} != {len(names) + 1} or not any(row[-1] for row in whole):
        return False
    if len({row[0] for row in body}) < len(body):
        return False
    # An unquoted decimal comma adds a field too.
    unquoted = [line.strip() for line in lines if line.strip() and not line.startswith('"')]
    return separator != "," or not unquoted or not all(map(_SPLIT_DECIMAL.search, unquoted))
