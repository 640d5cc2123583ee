"""Split a chunk of rows into columns, with Arrow's parser.

That parser wants rows of one width, with quotes only around whole fields. Most chunks are so, and
go straight to it. Others are rewritten first, line for line.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from fastols.errors import shorten
from fastols.io.arrays import contiguous, from_texts
from fastols.io.csv.chunks import Bytes, is_byte, line_breaks
from fastols.io.csv.columns import NULLS
from fastols.io.csv.layout import ENCODING_ADVICE, NUMBER, SPACES, Layout, split
from fastols.io.csv.spellings import matches

_QUOTE, _LF, _CR = b'"\n\r'


class BadRowError(Exception):
    """A fault in a chunk, with the number of its lines that come before it."""

    def __init__(self, reason: str, lines_before: int) -> None:
        super().__init__(reason)
        self.lines_before = lines_before


def split_cells(data: Bytes, layout: Layout, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
    """The columns at some places, without the empty rows.

    They have the types asked for if Arrow can parse them so, and else are all text.
    """
    if layout.separator == SPACES:
        data = _single_spaced(data)
    if b'"' not in data:
        return _columns(data, layout, types)
    if _has_plain_quotes(data, layout.separator):
        columns = _columns(data, layout, types)
        if len(columns[0]) < line_breaks(data) + (not data.endswith((b"\n", b"\r"))):
            _requoted(data, layout)  # Refuses a value of several lines that has swallowed rows.
        return columns
    requoted, overruns = _requoted(data, layout)
    columns = _columns(requoted, layout, types)
    for text in (column for column in columns if overruns and column.type == pa.string()):
        for value in text.filter(pc.is_in(text, from_texts(tuple(overruns))))[:1].to_pylist():
            raise BadRowError(
                f"{shorten(value)} has text after its closing quote. Put the whole value in "
                "quotes, and double any quote within it.",
                line_breaks(data[: overruns[value]]),
            )
    return columns


def _columns(data: Bytes, layout: Layout, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
    try:
        columns = _parse(data, layout, types)
        if not _has_empty_row(columns, data, layout):
            return columns
    except pa.ArrowInvalid:
        pass  # A row of another width, or a cell of another type.
    data = _evened(data, layout)
    try:
        return _parse(data, layout, dict.fromkeys(types, pa.string()))
    except pa.ArrowInvalid:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            reason = f"the text is not UTF-8. {ENCODING_ADVICE}"
            raise BadRowError(reason, line_breaks(data[: error.start])) from None
        raise


@cache
def _null_spellings() -> list[str]:
    cases = (itertools.product(*({c, c.upper()} for c in null)) for null in NULLS)
    return ["".join(letters) for letters in itertools.chain(*cases)]


def _parse(data: Bytes, layout: Layout, types: Mapping[int, pa.DataType]) -> list[pa.Array]:
    if not data or data.isspace():
        return [pa.nulls(0, kind) for kind in types.values()]
    width = len(layout.names)
    chosen = dict(types) | dict.fromkeys(range(layout.n_headed, width), pa.binary())
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))
        ),
        csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        csv.ConvertOptions(
            column_types={str(place): kind for place, kind in chosen.items()},
            include_columns=list(map(str, chosen)),
            null_values=_null_spellings(),
        ),
    )
    columns = list(map(contiguous, table.columns))
    if any(matches(extra, r'[^\s"]').true_count for extra in columns[len(types) :]):
        raise pa.ArrowInvalid("a field beyond the header")
    return columns[: len(types)]


def _as_array(data: Bytes) -> pa.Array:
    """Bytes as one value, for Arrow's regular expressions, which leave other threads running."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])


def _has_empty_row(columns: Sequence[pa.Array], data: Bytes, layout: Layout) -> bool:
    texts = [column for column in columns if column.type == pa.string()]
    if not all(column.null_count for column in columns if column.type != pa.string()):
        return False
    if not all(matches(text, r"^\s*$").true_count for text in texts):
        return False
    empty = rf'(?:^|[\r\n])[{layout.separator} \t"]+(?:[\r\n]|$)'
    return bool(matches(_as_array(data), empty).true_count)


def _single_spaced(data: Bytes) -> bytes:
    cell = r'[ \t]*("(?:[^"]|"")*"[^ \t\r\n]*|[^ \t\r\n]+)[ \t]*'
    spaced = pc.replace_substring_regex(_as_array(data), cell, r"\1 ")[0].as_py()
    return spaced.replace(b" \n", b"\n").replace(b" \r", b"\r").removesuffix(b" ")


def _has_plain_quotes(data: Bytes, separator: str) -> bool:
    """Whether quotes stand only in pairs around whole fields, or doubled within them."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(is_byte(data, _QUOTE))
    is_edge = np.zeros(256, np.bool_)
    is_edge[[_QUOTE, _LF, _CR, ord(separator)]] = True
    beside = (codes.take(places, mode="clip") for places in (quotes[::2] - 1, quotes[1::2] + 1))
    return len(quotes) % 2 == 0 and all(is_edge.take(one).all() for one in beside)


def _requoted(data: Bytes, layout: Layout) -> tuple[bytes, dict[str, int]]:
    """With plain quotes: those that do not enclose a whole field become part of its text.

    Also the fields that go on after a closing quote, and where they are.
    """
    overruns: dict[str, int] = {}
    separator, edge = layout.separator.encode(), f"{layout.separator}\r\n"
    quoted = rf' *"((?:[^"]++|"")*+)("?)([^{edge}]*)'
    field = re.compile(rf'(?<![^{edge}])(?:{quoted}|[^{edge}"]*+"[^{edge}]*)'.encode())

    def rewrite(found: re.Match[bytes]) -> bytes:
        value, closing, rest = found.groups(b"")
        lines, rest = value.splitlines(), rest.strip()
        rows = [line for line in lines[1:] if line.count(separator) >= layout.n_headed - 1]
        swallows = rest and (len(lines) > 1 or (separator in value and b'"' in rest))
        if rows or swallows or (len(lines) > 1 and not closing):
            inside = (
                f"the row {shorten(rows[0].decode(errors='replace'))}" if rows else "what follows"
            )
            raise BadRowError(
                f"a quote is left open, so that {inside} lies inside a quoted value. Close it, or "
                "remove the line break from the value.",
                line_breaks(data[: found.start()]),
            )
        if rest:
            overruns.setdefault(found[0].strip().decode(errors="replace"), found.start())
        if found[1] is None or rest:
            value = found[0].strip().replace(b'"', b'""')
        return b'"%b"' % value

    return field.sub(rewrite, bytes(data)), overruns


def _evened(data: Bytes, layout: Layout) -> bytes:
    """With short rows filled out, empty fields cut from long ones, and empty rows left bare."""
    data, width = data + b"\n", len(layout.names)
    codes = np.frombuffer(data, np.uint8)
    is_outside = ~np.logical_xor.accumulate(codes == _QUOTE)
    is_separator = is_outside & (codes == ord(layout.separator))
    ends = np.flatnonzero(is_outside & ((codes == _LF) | (codes == _CR)))
    starts = np.append(0, ends[:-1] + 1)
    separators = np.append(np.flatnonzero(is_separator), len(data))
    first = np.searchsorted(separators, starts)
    widths = np.searchsorted(separators, ends) - first + 1
    is_content = (codes > ord(" ")) & (codes != _QUOTE) & ~is_separator
    content = np.append(np.int32(0), np.cumsum(is_content, dtype=np.int32))

    def end_of_field(count: int) -> NDArray[np.intp]:
        return np.minimum(separators.take(first + count - 1, mode="clip"), ends)

    is_filled = content[ends] > content[starts]
    is_long = content[ends] > content[end_of_field(layout.n_headed)]
    is_short = is_filled & (widths < layout.n_headed) & layout.is_strict
    for row in np.flatnonzero(is_long | is_short)[:1]:
        refuse_second_table(data[: ends[row]], layout)
        shown = shorten(data[starts[row] : ends[row]].decode(errors="replace"))
        reason = (
            f"more fields than the header. Quote values that hold {layout.separator!r}."
            if is_long[row]
            else "fewer fields than the others. Write NA where a value is missing."
        )
        raise BadRowError(f"the row {shown} has {reason}", line_breaks(data[: starts[row]]))

    cuts = np.where(is_filled, end_of_field(width), starts)
    lengths = np.column_stack([cuts - starts, ends - cuts, np.ones_like(ends)])
    is_kept = np.repeat(np.tile([True, False, True], len(ends)), lengths.ravel())
    gaps = np.repeat(ends, np.maximum(width - widths, 0) * is_filled)
    return np.insert(codes, gaps, ord(layout.separator))[np.insert(is_kept, gaps, True)].tobytes()


def refuse_second_table(data: Bytes, layout: Layout) -> None:
    """Refuse a header below the first: words with no number, that repeat it or follow a gap."""
    separator = layout.separator
    lines = pc.split_pattern_regex(_as_array(data), r"\r\n?|\n").flatten()
    a_number = rf'(?:^|[{separator}])[ "]*{NUMBER}[ "]*(?:[{separator}]|$)'
    headings = set(filter(None, layout.names))
    numeric = {k for k in layout.numeric if k < layout.n_headed and layout.names[k]}
    gap = -3  # The last empty line. A title may stand between it and the header.
    for number in pc.indices_nonzero(pc.invert(matches(lines, a_number))).to_pylist():
        cells = split(lines[number].as_py().decode(errors="replace"), separator)
        words = {k: cell for k, cell in enumerate(cells) if cell.lower() not in NULLS}
        gap = gap if any(cells) else number
        if len(words) < 2 or not numeric or not numeric <= words.keys():
            continue
        if number - gap <= 2 or 2 * len(headings & set(words.values())) > len(words):
            raise BadRowError(
                "a second table starts, with a header of its own. Put each table in its own file.",
                number,
            )
