"""CSV and TSV files. DuckDB splits them into text, and each column is then cast as a whole.

A reader that infers types from a sample would round a late 1.5 in a column of integers, and take
the keys 007 and 7 for one.
"""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.formula.names import Names
from fastols.io.arrays import from_texts
from fastols.io.quotes import overrun_value, plain_row
from fastols.io.scans import Scan, Source, Wanted

_NULLS = ("", "na", "n/a", "#n/a", "null", "nan", "<na>")
_TYPES = [
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.timestamp("ns"),
]
# DuckDB's sniffer is misled by a title, and its strict mode silently drops all after an open quote.
_OPTIONS = (
    "auto_detect=false, strict_mode=false, header=false, null_padding=true, parallel=false, "
    "hive_partitioning=false"
)
_LINES = f"read_csv(?, columns={{line: 'text'}}, delim='', quote='', escape='', {_OPTIONS})"
_ROWS = f"read_csv(?, columns=?, delim=?, quote='\"', escape='\"', {_OPTIONS})"
_SEPARATORS = "\t;|,"  # The comma comes last, since numbers hold it too.
_HEADER_WITHIN = 100
_KEPT_IN_MEMORY = 2**28  # Bytes of values below which one reading serves all passes.


@contextmanager
def _connection(path: str) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            yield connection
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise DataError(
            f"Cannot read {path}: {' '.join(lines[:3])[:300]} "
            "A CSV file must be UTF-8 text, with one separator throughout."
        ) from error


def _named(row: Sequence[str], mentioned: Collection[str]) -> int:
    names = Names(row)
    return sum(name in names for name in mentioned)


def _find_separator(lines: Sequence[str], mentioned: Collection[str]) -> str:
    """The one under which a line names the most columns, and then the one in the most lines."""

    def merit(separator: str) -> tuple[int, int]:
        rows = [[cell.strip(' "') for cell in line.split(separator)] for line in lines]
        split = [row for row in rows if len(row) > 1]
        named = max((_named(row, mentioned) for row in split), default=0)
        return named, len(split)

    best = max(_SEPARATORS, key=merit)
    return best if any(merit(best)) else ","


def _find_header(rows: Sequence[Sequence[str]], mentioned: Collection[str]) -> int:
    """The first row to name the most columns, unless it is a title; failing that, the first wide one."""
    widths = [sum(map(bool, row)) for row in rows]
    merits = [(_named(row, mentioned), width > 1) for row, width in zip(rows, widths, strict=True)]
    if max(merits)[0]:
        return merits.index(max(merits))
    least = max(min(2, max(widths)), max(widths) - 1)
    return [width >= least for width in widths].index(True)


def _text_columns(count: int) -> dict[str, str]:
    return {f"c{place}": "text" for place in range(count)}


@dataclass
class _Layout:
    """Where a file's header is, and what it says."""

    path: str
    separator: str
    header_row: int
    header_line: int  # Empty lines, and line breaks within values, count here too.
    names: list[str]  # Empty for a column with no heading, as the last always is.

    @classmethod
    def find(cls, path: str, mentioned: Collection[str]) -> "_Layout":
        with _connection(path) as connection:

            def top(source: str, *arguments: object) -> list[list[str]]:
                query = f"FROM {source} LIMIT {_HEADER_WITHIN}"
                found = connection.execute(query, [glob.escape(path), *arguments]).fetchall()
                return [[(cell or "").strip(" ") for cell in row] for row in found]

            lines = [line for (line,) in top(_LINES)]
            separator = _find_separator(lines, mentioned)
            width = max((line.count(separator) for line in lines), default=0) + 2
            rows = [
                list(map(str.strip, row)) for row in top(_ROWS, _text_columns(width), separator)
            ]
        if not any(map(any, rows)):
            raise DataError(f"{path} is empty. It needs a header row.")
        header = _find_header(rows, mentioned)
        words = re.findall(r"\w+", " ".join(rows[header]))
        found = (k for k, line in enumerate(lines) if k >= header and all(w in line for w in words))
        return cls(path, separator, header, next(found, header), rows[header])

    def _places(self, columns: Sequence[str]) -> list[int]:
        try:
            return [self.names.index(name) for name in map(Names(self.names).find, columns)]
        except DataError as error:
            raise DataError(f"In {self.path}: {error}") from None

    def refuse_text_after_quotes(self, columns: Sequence[str]) -> None:
        odd = """CASE WHEN contains(line, '"') THEN NOT regexp_full_match(line, ?) END"""
        query = f"FROM (FROM {_LINES} OFFSET {self.header_line + 1}) WHERE {odd}"
        arguments = [glob.escape(self.path), plain_row(self.separator)]
        with _connection(self.path) as connection:
            batches = connection.sql(query, params=arguments).to_arrow_reader(2**14)
            lines = (line for batch in batches for line in batch.column(0).to_pylist())
            value = overrun_value(lines, self.separator, set(self._places(columns)))
        if value is not None:
            raise DataError(
                f"In {self.path}, {shorten(value)} has text after its closing quote. "
                "Put the whole value in quotes, and double any quote within it."
            )

    def read(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Some columns of the rows below the header, as trimmed text, without the empty rows."""
        arguments = [glob.escape(self.path), _text_columns(len(self.names)), self.separator]
        with _connection(self.path) as connection:
            rows = connection.sql(self._query(self._places(columns)), params=arguments)
            for batch in rows.to_arrow_reader(2**17):
                *texts, extra, swallowed = batch.columns
                self._refuse_misfits(extra.drop_null(), swallowed.drop_null())
                yield pa.table(list(map(pc.utf8_trim_whitespace, texts)), list(columns))

    def _query(self, places: Sequence[int]) -> str:
        """The chosen cells, then any beyond the header, then any line within a cell that is a whole row."""
        cells = list(_text_columns(len(self.names)))
        headed = max(place for place, name in enumerate(self.names) if name) + 1
        a_row = rf"[\r\n]((?:[^\r\n]*?[{self.separator}]){{{min(headed - 1, 99)}}}[^\r\n]*)"
        chosen = [
            *(cells[place] for place in places),
            f"nullif(trim(concat({', '.join(cells[headed:])})), '')",
            "CASE WHEN contains(whole, chr(10)) OR contains(whole, chr(13)) "
            f"THEN nullif(regexp_extract(whole, '{a_row}', 1), '') END",
        ]
        rows = f"SELECT *, concat({', '.join(cells)}) AS whole FROM {_ROWS}"
        return (
            f"SELECT {', '.join(chosen)} FROM ({rows} OFFSET {self.header_row + 1}) "
            "WHERE CASE WHEN whole >= '!' THEN true ELSE trim(whole) != '' END"  # Trimming is slow.
        )

    def _refuse_misfits(self, extra: pa.Array, swallowed: pa.Array) -> None:
        if len(swallowed):
            raise DataError(
                f"In {self.path}, the row {shorten(swallowed[0].as_py())} lies inside a quoted value. "
                "Close the quote in the row before it, or remove the line break from the value."
            )
        if len(extra):
            raise DataError(
                f"In {self.path}, a row has more fields than the header: {shorten(extra[0].as_py())} "
                f"is left over. Quote values that hold {self.separator!r}, such as decimal commas."
            )


class TextFiles(Source):
    def __init__(self, paths: Sequence[str], mentioned: Collection[str]) -> None:
        self.paths, self.mentioned = paths, mentioned
        self.names = tuple(filter(None, _Layout.find(paths[0], mentioned).names))

    def scan(self, wanted: Wanted) -> Scan:
        layouts = [_Layout.find(path, self.mentioned) for path in self.paths]
        columns = [_Column(name, wanted) for name in wanted.columns]

        def texts() -> Iterator[list[pa.ChunkedArray]]:
            for layout in layouts:
                for table in layout.read(wanted.columns):
                    yield list(map(_Column.with_nulls, columns, table.columns))

        with ThreadPoolExecutor(1) as pool:
            checks = [pool.submit(one.refuse_text_after_quotes, wanted.columns) for one in layouts]
            n_rows, kept = _find_types(columns, texts())
            for check in checks:
                check.result()
        if any(layout.separator == ";" for layout in layouts):
            _refuse_dotted_thousands(columns, self.paths[0])
        schema = pa.schema((column.name, column.types[0]) for column in columns)
        if kept is not None and all(table.schema == schema for table in kept):
            return Scan(schema, lambda size: kept, n_rows)

        def read(size: int) -> Iterator[pa.Table]:
            for batch in texts():
                try:
                    yield pa.table(list(map(_cast, batch, schema.types)), schema=schema)
                except pa.ArrowInvalid as error:
                    raise DataError(f"{self.paths[0]} changed while it was read: {error}") from None

        return Scan(schema, read, n_rows)


class _Column:
    """The types that all of a column's text so far could be cast to."""

    def __init__(self, name: str, wanted: Wanted) -> None:
        self.name, self.is_key, self.is_label = name, name in wanted.keys, name in wanted.labels
        possible = [] if name in wanted.texts else _TYPES[:1] if self.is_key else _TYPES
        self.types = [pa.null(), *possible, pa.string()]
        self.dotted: str | None = None  # A value like 1.234, if there is one.
        self.has_decimals = False  # Some value's point cannot be a thousands separator.

    def with_nulls(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        nulls = ("",) if self.is_key else _NULLS
        if (pc.min(pc.binary_length(text)).as_py() or 0) > max(map(len, nulls)):
            return text
        is_null = pc.is_in(pc.ascii_lower(text), from_texts(nulls))
        return pc.if_else(is_null, pa.nulls(len(text), text.type), text)

    def narrow(self, text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Rule out the types that more text does not fit, and cast it to the first that is left."""
        casts = [values for kind in self.types if (values := self._try(text, kind)) is not None]
        self.types = [values.type for values in casts]
        if self.types[0] == pa.float64() and not self.has_decimals:
            pointed = text.filter(pc.match_substring(text, "."))
            self.dotted = pointed[0].as_py() if len(pointed) else self.dotted
            self.has_decimals = not _all_match(pointed, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$")
        return casts[0]

    def _try(self, text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
        if kind == pa.null():
            return _cast(text, kind) if text.null_count == len(text) else None
        try:
            text.drop_null()[:16].cast(kind)  # Failing on many values is slow.
            values = text.cast(kind)
        except pa.ArrowInvalid:
            return None
        if kind == pa.int64() and self.is_key:
            return values if values.cast(pa.string()).equals(text) else None
        if self.is_label and kind in _TYPES[:2]:
            coded = pc.any(pc.match_substring_regex(text, r"^(0[0-9]|[0-9]{19})")).as_py()
            return None if coded else values
        return values


def _find_types(
    columns: Sequence[_Column], batches: Iterable[list[pa.ChunkedArray]]
) -> tuple[int, list[pa.Table] | None]:
    """Count the rows. If they are few, keep them in the types that seemed right at the time."""
    n_rows, n_bytes, kept = 0, 0, []
    for batch in batches:
        values = map(_Column.narrow, columns, batch)
        kept.append(pa.table(list(values), [column.name for column in columns]))
        n_rows, n_bytes = n_rows + kept[-1].num_rows, n_bytes + kept[-1].nbytes
        if n_bytes > _KEPT_IN_MEMORY:
            kept.clear()
    return n_rows, None if n_bytes > _KEPT_IN_MEMORY else kept


def _cast(text: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    return pa.nulls(len(text)) if kind == pa.null() else text.cast(kind)


def _all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _refuse_dotted_thousands(columns: Sequence[_Column], path: str) -> None:
    """Where semicolons separate fields, 1.234 often means 1234."""
    numeric = [column for column in columns if column.types[0] == pa.float64()]
    dotted = [column for column in numeric if column.dotted]
    if dotted and not any(column.has_decimals for column in numeric):
        raise DataError(
            f"In {path}, {dotted[0].dotted!r} in the column {shorten(dotted[0].name)} is ambiguous: the "
            "point may mark decimals or thousands. Save the file with commas between the fields, "
            "and no thousands separators."
        )
