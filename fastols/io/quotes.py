"""Find CSV values with text after their closing quote. DuckDB drops some of it: "1"2 reads as 1."""

import re
from collections.abc import Collection, Iterable


def plain_row(separator: str) -> str:
    """The pattern of a line that is a whole row, with quotes only around whole values."""
    cell = f'(?: *"(?:[^"]|"")*" *|[^"{separator}]*)'
    return f"{cell}(?:[{separator}]{cell})*"


def overrun_value(lines: Iterable[str], separator: str, places: Collection[int]) -> str | None:
    """The first such value in some columns. ``lines`` may leave out those that are plain rows."""
    cell = re.compile(f'((?:( *")(?:[^"]|"")*+(")?)?([^{separator}]*))[{separator}]?')
    open_at = None  # The column whose value runs on into the next line.
    for line in lines:
        cells = cell.findall(line if open_at is None else '"…' + line)
        first, open_at = open_at or 0, None
        for place, (value, opening, closing, rest) in enumerate(cells, first):
            if opening and not closing:
                open_at = place
            elif opening and rest.strip() and place in places:
                return value
    return None
