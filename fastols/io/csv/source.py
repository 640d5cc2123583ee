"""CSV files as a source.

A first pass parses the chunks on all cores, to the types that the top suggests. If a later value
contradicts one, the pass is made again. Where the values are few, it keeps them for all that
follows; otherwise each later pass parses the files anew.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.formula.names import Names
from fastols.io.csv.cells import BadRowError, refuse_second_table, split_cells
from fastols.io.csv.chunks import Chunk, chunks_of, first_line, layout_of
from fastols.io.csv.columns import Column, Piece, Role
from fastols.io.csv.layout import Layout, split
from fastols.io.csv.options import Csv
from fastols.io.csv.spellings import TEXT, Number, matches
from fastols.io.folders import Partitions
from fastols.io.locations import File, naming
from fastols.io.scans import Scan, Source, Wanted
from fastols.kernels.threads import ordered_map
from fastols.machine import default_threads

_KEPT_IN_MEMORY = 2**28  # Bytes of values below which one reading serves all passes.
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class _Cell(NamedTuple):
    """A cell's text, with the name of its column."""

    column: str
    text: str


class _Rows(NamedTuple):
    """What a chunk gave."""

    pieces: list[Piece]
    number: int  # The file's.
    layout: Layout
    total_label: _Cell | None


class _Survey(NamedTuple):
    """What a pass over all the rows found."""

    n_rows: int
    kept: list[_Rows] | None
    totals: dict[int, _Cell]  # By file.


class CsvFiles(Source):
    """Files of delimited text. ``mentioned`` names the columns by which a header is known."""

    def __init__(self, files: Sequence[File], options: Csv, mentioned: Collection[str]) -> None:
        self.files, self.options, self.mentioned = files, options, mentioned
        self.paths = [file.path for file in files]
        self.layout = layout_of(files[0], options.encoding, mentioned)
        self.stored = list(filter(None, self.layout.names))
        self.partitions = [name for name in files[0].partition if name not in self.stored]
        self.names = (*self.stored, *self.partitions)

    def scan(self, wanted: Wanted) -> Scan:
        """Some columns of the files, with their types settled."""
        folders = [name for name in wanted.columns if name in self.partitions]
        columns = self._columns([name for name in wanted.columns if name not in folders], wanted)
        survey = self._survey(columns)
        for column in columns:
            column.refuse_doubt(self.paths[0])
        for number, label in survey.totals.items():
            self._refuse_totals(columns, number, label)
        partitions = Partitions(self.files, folders, self.options)
        fields = [pa.field(column.name, column.type) for column in columns]

        def table(rows: _Rows) -> pa.Table:
            values = list(map(partial(self._settled_values, rows.number), columns, rows.pieces))
            whole = partitions.added_to(pa.table(values, schema=pa.schema(fields)), rows.number)
            return whole.select(wanted.columns)

        if survey.kept is not None:
            return Scan.of(pa.concat_tables(map(table, survey.kept)))
        nothing = pa.schema([*fields, *partitions.fields]).empty_table()
        schema = nothing.select(wanted.columns).schema
        return Scan(schema, lambda size: map(table, self._read(columns)), survey.n_rows)

    def _columns(self, names: Sequence[str], wanted: Wanted) -> list[Column]:
        if not names:  # Some column has to be read, to count the rows.
            return self._columns(self.stored[:1], Wanted((), texts=self.stored[:1]))
        roles: dict[str, Role] = dict.fromkeys(wanted.labels, "label")
        roles |= dict.fromkeys(wanted.keys, "key")
        columns = [Column(name, roles.get(name, "value"), self.options) for name in names]
        for column in columns:
            if column.name in wanted.texts:
                column.keep_as_text()
        return columns

    def numeric_columns(self, skipped: Collection[str]) -> list[str]:
        """The columns that read as numbers, less the ``skipped`` ones."""
        # An ambiguous date is no number under either reading, so it is not refused here.
        columns = [
            Column(name, "value", self.options) for name in self.stored if name not in skipped
        ]
        if columns:
            self._survey(columns)
        names = [c.name for c in columns if isinstance(c.spelling, Number) and c.type != pa.null()]
        folders = set(self.partitions) - set(skipped)
        return names + (super().numeric_columns({*skipped, *self.stored}) if folders else [])

    def _survey(self, columns: Sequence[Column]) -> _Survey:
        """Read all the rows, and again until no column's spelling changes under them."""
        while True:
            n_rows, n_bytes, kept, totals = 0, 0, [], {}
            earliest = [len(column.spellings) for column in columns]
            decimals, points = set(), set()
            for rows in self._read(columns):
                for k, (column, piece) in enumerate(zip(columns, rows.pieces, strict=True)):
                    column.note(piece)
                    if not _is_blank(piece):
                        earliest[k] = min(earliest[k], piece.place)
                    n_bytes += piece.values.get_total_buffer_size()
                n_rows += len(rows.pieces[0].values)
                kept.append(rows._replace(pieces=[Piece(p.values, p.place) for p in rows.pieces]))
                if n_bytes > _KEPT_IN_MEMORY:
                    kept.clear()
                if rows.total_label:
                    totals[rows.number] = rows.total_label
                decimals.add(rows.layout.decimal)
                points.add(rows.layout.point_is_decimal)
            for column, place in zip(columns, earliest, strict=True):
                if column.place <= place:
                    column.settle(next(iter(decimals)) if len(decimals) == 1 else None, all(points))
            if all(column.place <= place for column, place in zip(columns, earliest, strict=True)):
                return _Survey(n_rows, kept or None, totals)

    def _read(self, columns: Sequence[Column], number: int | None = None) -> Iterator[_Rows]:
        """The rows of all the files, or of one. The first chunk goes ahead, to suggest types."""
        files = self.files if number is None else [self.files[number]]
        chunks = chunks_of(files, self.layout, self.options.encoding, self.mentioned)
        work = partial(_read_chunk, columns, files, self.options.encoding)
        yield from map(work, islice(chunks, 1))
        yield from ordered_map(work, chunks, default_threads())

    def _settled_values(self, number: int, column: Column, piece: Piece) -> pa.Array:
        if piece.values.null_count == len(piece.values):
            return pa.nulls(len(piece.values), column.type)
        if piece.place != column.place or piece.values.type != column.type:
            raise DataError(f"{self.paths[number]} changed while it was read. Fit again.")
        return piece.values

    def _refuse_totals(self, columns: Sequence[Column], number: int, label: _Cell) -> None:
        """Refuse a last row that is called a total, if in some column it is the sum of the rest."""
        if label.column in Names(list(self.mentioned)):  # The call tells that row from the others.
            return
        numeric = [column for column in columns if isinstance(column.spelling, Number)]
        sums, lasts = [0.0] * len(numeric), [0.0] * len(numeric)
        for rows in self._read(numeric, number) if numeric else ():
            for k, values in enumerate(piece.values for piece in rows.pieces):
                sums[k] += pc.sum(values).as_py() or 0
                lasts[k] = (values[-1].as_py() or 0) if len(values) else lasts[k]
        # Spreadsheets add up values that they show rounded.
        if any(
            abs(total - 2 * last) < 1e-3 * abs(last)
            for total, last in zip(sums, lasts, strict=True)
        ):
            raise DataError(
                f"The last row of {self.paths[number]}, {shorten(label.text)}, is the sum of the others. "
                "Remove it, so that it is not fitted as one of them."
            )


def _is_blank(piece: Piece) -> bool:
    """Whether every cell is null, whatever the column's spelling."""
    cells = piece.values if piece.text is None else piece.text
    return cells.null_count == len(cells)


def _read_chunk(
    columns: Sequence[Column], files: Sequence[File], encoding: str, chunk: Chunk
) -> _Rows:
    file, layout = files[chunk.number], chunk.layout
    try:
        with naming(file.path):
            pieces = _pieces(columns, chunk, file.path)
    except BadRowError as error:
        line = first_line(chunk, file, encoding) + error.lines_before
        raise DataError(f"In {file.path}, line {line:,}: {error}") from None
    return _Rows(pieces, chunk.number, layout, _total_label(chunk) if chunk.is_last else None)


def _pieces(columns: Sequence[Column], chunk: Chunk, path: str) -> list[Piece]:
    layout = chunk.layout
    names, place_of = Names(layout.names), {name: k for k, name in enumerate(layout.names)}
    try:
        places = [place_of[names.find(column.name)] for column in columns]
    except DataError as error:
        raise DataError(f"In {path}: {error}") from None
    plain = [column.plain_place() for column in columns]
    types = {
        place: pa.string() if known is None else column.spellings[known].type
        for place, column, known in zip(places, columns, plain, strict=True)
    }
    cells = dict(zip(types, split_cells(chunk.data, layout, types), strict=True))
    pieces, has_words = [], False
    for place, column, known in zip(places, columns, plain, strict=True):
        if known is None or cells[place].type == pa.string():
            pieces.append(column.read(cells[place]))
        else:
            pieces.append(column.parsed(cells[place], known))
        if place in layout.numeric and column.spellings[pieces[-1].place] is TEXT:
            has_words = has_words or matches(cells[place], r"\pL").true_count > 0
    if has_words:
        refuse_second_table(chunk.data, layout)
    return pieces


def _total_label(chunk: Chunk) -> _Cell | None:
    """The first cell of a file's last row, if it speaks of a total."""
    separator = chunk.layout.separator
    end = chunk.data[-(2**16) :].rstrip(f' \t\r\n"{separator}'.encode())
    last_line = end[max(end.rfind(b"\n"), end.rfind(b"\r")) + 1 :].decode(errors="replace")
    cells = map(_Cell, chunk.layout.names, split(last_line, separator))
    first = next((cell for cell in cells if cell.text), None)
    return first if first and _TOTAL.fullmatch(first.text) else None
