"""Settle the type of a column of text, be it a CSV file's cells or the names of folders.

A column has the first spelling that fits all its values. It is read in pieces, on threads, each
under the first spelling that no piece has contradicted so far. ``Column.settle`` then judges
what only the whole column shows.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.io.arrays import from_texts
from fastols.io.csv.options import Csv
from fastols.io.csv.spellings import CURRENCIES, TEXT, Number, Spelling, matches, nulled, spellings

NULLS = ("", "na", "n/a", "#n/a", "null", "nan", "<na>")
# What names a thing, and would be lost in a number: 007, 0x1F, 20 digits, (1), $5, NAN.
_CODE = rf"^[-+]?0[\dxX]|^\d{{19}}|^\(\d+\)$|^\d+-$|[{CURRENCIES}]|(?i:nan)"
_PROBE = 8  # Arrow is slow to fail on many values, so a spelling is tried on a few first.

Role = Literal["value", "label", "key"]


class Piece(NamedTuple):
    """Some of a column's values, and what their text showed."""

    values: pa.Array
    place: int  # That of their spelling, in the column's list.
    text: pa.Array | None = None  # Trimmed, and for a key distinct. None if Arrow parsed them.
    is_ornate: bool = False  # Some number is beyond the CSV parser.
    currencies: frozenset[str] = frozenset()
    refutes_rival: bool = False
    doubtful: str | None = None  # A text that the rival spelling reads as another value.


@dataclass
class _Evidence:
    """What the pieces that were read under one spelling showed, between them."""

    place: int
    has_values: bool = False
    has_text: bool = False
    rival_refuted: bool = False
    doubtful: str | None = None
    is_ornate: bool = False
    currencies: set[str] = field(default_factory=set)
    keys: list[pa.Array] = field(default_factory=list)


class Column:
    """A column of text, and the spelling that it has as far as it has been read.

    In a ``label`` or a ``key``, 007 is not 7. In a ``key``, NA is a value too, and no two texts
    become one value.
    """

    def __init__(self, name: str, role: Role, options: Csv) -> None:
        self.name, self.role, self.options = name, role, options
        self.spellings = spellings(options)
        self.evidence = _Evidence(0)  # Replaced whole, since threads read it meanwhile.
        nulls = (*(NULLS[:1] if role == "key" else NULLS), *map(str.lower, options.null_texts))
        self._nulls, self._longest_null = from_texts(nulls), max(len(n.encode()) for n in nulls)
        self._null_numbers = [
            number for text in options.null_texts for number in _as_number(text, options)
        ]

    @property
    def place(self) -> int:
        """That of the spelling, in the list."""
        return self.evidence.place

    @property
    def spelling(self) -> Spelling:
        """The first spelling that nothing has contradicted."""
        return self.spellings[self.place]

    @property
    def type(self) -> pa.DataType:
        """The type of the values so far."""
        return self.spelling.type if self.evidence.has_values else pa.null()

    def plain_place(self) -> int | None:
        """The spelling's place, if the CSV parser can read it and its text has no more to show."""
        seen = self.evidence
        spelling = self.spellings[seen.place]
        if self.role != "value" or not isinstance(spelling, Number) or spelling.decimal != ".":
            return None
        if seen.is_ornate or len(self._null_numbers) < len(self.options.null_texts):
            return None
        # Plain integers are the same under either decimal mark.
        is_sure = seen.rival_refuted or spelling.type == pa.int64()
        return seen.place if is_sure and seen.has_values else None

    def parsed(self, values: pa.Array, place: int) -> Piece:
        """The piece for numbers that the CSV parser read."""
        return Piece(self._without_null_numbers(values), place)

    def read(self, cells: pa.Array) -> Piece:
        """Read cells under the first spelling that still may fit. This changes nothing."""
        if self.role != "key" or self.spelling is TEXT:
            return self._read(cells)
        coded = cells.dictionary_encode()
        piece = self._read(coded.dictionary)
        return piece._replace(values=piece.values.take(coded.indices))

    def _read(self, cells: pa.Array) -> Piece:
        text = pc.utf8_trim_whitespace(cells)
        if (pc.min(pc.binary_length(text)).as_py() or 0) <= self._longest_null:
            text = nulled(text, pc.is_in(pc.utf8_lower(text), self._nulls))
        probe = text.drop_null()[:_PROBE]
        for place in range(self.place, len(self.spellings) - 1):
            with suppress(ValueError):
                values = self._probed(self.spellings[place], probe, text)
                ornaments = _ornaments(self.spellings[place], text)
                return Piece(
                    values, place, text, *ornaments, *self._against_rival(place, text, values)
                )
        return Piece(text, len(self.spellings) - 1, text)

    def _probed(self, spelling: Spelling, probe: pa.Array, text: pa.Array) -> pa.Array:
        if not spelling.may_fit(probe.to_pylist()):
            raise ValueError("nothing like it")
        self._values(spelling, probe)
        return self._values(spelling, text)

    def _values(self, spelling: Spelling, text: pa.Array) -> pa.Array:
        is_number = isinstance(spelling, Number)
        if is_number and self.role != "value" and matches(text, _CODE).true_count:
            raise ValueError("a code")
        values = spelling.read(text)
        if self.role == "key" and values.null_count > text.null_count:
            raise ValueError("a placeholder, which in a key is a value")
        return self._without_null_numbers(values) if is_number else values

    def _without_null_numbers(self, values: pa.Array) -> pa.Array:
        """A null of -999 also stands for -999.0."""
        for number in self._null_numbers:
            values = nulled(values, pc.equal(values.cast(pa.float64(), safe=False), number))
        return values

    def _against_rival(
        self, place: int, text: pa.Array, values: pa.Array
    ) -> tuple[bool, str | None]:
        """Whether the text rules out the rival spelling, and a text that the two read apart."""
        rival, evidence = self.spellings[place].rival, self.evidence
        if (
            not rival
            or rival not in self.spellings
            or (evidence.rival_refuted and place == evidence.place)
        ):
            return True, None
        try:
            others = self._probed(rival, text.drop_null()[:_PROBE], text)
        except ValueError:
            return True, None
        differing = text.filter(pc.not_equal(values.cast(others.type, safe=False), others))
        return False, differing[0].as_py() if len(differing) else None

    def note(self, piece: Piece) -> None:
        """Take account of a piece. One that contradicts the spelling moves it on."""
        if piece.place > self.place:
            self._move_to(piece.place)
        if piece.place < self.place:
            return
        seen, text = self.evidence, piece.text
        seen.has_values |= piece.values.null_count < len(piece.values)
        if text is None:
            return
        seen.rival_refuted |= piece.refutes_rival
        seen.doubtful = seen.doubtful or piece.doubtful
        seen.is_ornate |= piece.is_ornate
        seen.currencies |= piece.currencies
        if self.spelling is TEXT:
            return
        seen.has_text |= text.null_count < len(text)
        if self.role == "key":
            seen.keys.append(text)
            if sum(map(len, seen.keys)) > 2 * len(seen.keys[0]):
                seen.keys = [pc.unique(pa.chunked_array(seen.keys))]

    def _move_to(self, place: int) -> None:
        self.evidence = _Evidence(place)

    def settle(self, decimal: str | None, point_is_decimal: bool) -> None:
        """Judge the whole column, which may move its spelling on.

        Where both marks fit, ``decimal`` is the one that the rest of the file shows, if it does.
        Failing that, ``point_is_decimal`` tells whether 1.234 can be taken as it stands.
        """
        seen = self.evidence
        only_placeholders = seen.has_text and not seen.has_values and not self._null_numbers
        if only_placeholders or len(seen.currencies) > 1 or self._merges_keys():
            self.keep_as_text()
        elif self.doubtful and isinstance(self.spelling, Number):
            if decimal == ",":
                self._move_to(self.spellings.index(Number(pa.int64(), ",")))
            elif decimal == "." or (point_is_decimal and "," not in self.doubtful):
                seen.rival_refuted = True

    def keep_as_text(self) -> None:
        """Give up every other spelling."""
        self._move_to(len(self.spellings) - 1)

    def _merges_keys(self) -> bool:
        if not self.evidence.keys:
            return False
        text = pc.unique(pa.chunked_array(self.evidence.keys)).drop_null()
        values = self.spelling.read(text)
        if pa.types.is_floating(values.type):  # -0.0 is 0.0.
            values = pc.add(values, from_texts(("0",)).cast(values.type)[0])
        return len(pc.unique(values)) < len(text)

    @property
    def doubtful(self) -> str | None:
        """A text that has two readings, if nothing in the column decides between them."""
        return None if self.evidence.rival_refuted else self.evidence.doubtful

    def refuse_doubt(self, path: str) -> None:
        """Refuse a column with two readings, and name the option that chooses one."""
        if not self.doubtful:
            return
        if isinstance(self.spelling, Number):
            doubt = "its separator may mark decimals or thousands"
            option, choices = "decimal", (".", ",")
        else:
            doubt = "the day or the month may come first"
            option, choices = "dates", ("dmy", "mdy")
        raise DataError(
            f"In {path}, {shorten(self.doubtful)} in the column {shorten(self.name)} is ambiguous: "
            f'{doubt}. Pass fastols.Csv(path, {option}="{choices[0]}") or {option}="{choices[1]}"; '
            f"the command takes --{option}."
        )


def _ornaments(spelling: Spelling, text: pa.Array) -> tuple[bool, frozenset[str]]:
    """Whether numbers have more than digits, a sign and a point; and their currency signs."""
    if not isinstance(spelling, Number) or not matches(text, r"[^-+.\deE]|^\D*$|-$").true_count:
        return False, frozenset()
    priced = text.filter(matches(text, f"[{CURRENCIES}]"))
    return True, frozenset(s for s in CURRENCIES if pc.match_substring(priced, s).true_count)


def _as_number(text: str, options: Csv) -> list[pa.Scalar]:
    """The number that a text spells, if it spells one."""
    try:
        return list(
            Number(pa.float64(), options.decimal or ".").read(from_texts((text,))).drop_null()
        )
    except ValueError:
        return []


def read_folder_names(names: pa.Array, options: Csv) -> pa.Array:
    """The values of one key in folders' names. With two readings, they stay text."""
    column = Column("", "key", options)
    column.note(column.read(names))
    column.settle(None, point_is_decimal=True)
    if column.doubtful or column.spelling is TEXT:
        return nulled(names, matches(names, "^$"))
    return column.read(names).values
