"""Cut a text file into chunks of whole rows, which threads can parse apart."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastols.errors import DataError
from fastols.io.arrays import new_array
from fastols.io.csv.layout import ENCODING_ADVICE, HEADER_WITHIN, Layout, find_layout
from fastols.io.locations import File, naming

Bytes = bytes | bytearray

_TOP = 2**17  # The first chunk is small, since the others wait for the types that it suggests.
_CHUNK = 2**22
_CHUNK_A_COLUMN = 2**13  # A wide file needs larger chunks, or each would hold few rows.
_LONGEST = 2**26  # Beyond this, a quote is taken to be left open.
_CODECS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}


class Chunk(NamedTuple):
    """Whole rows of a file, in UTF-8."""

    data: Bytes
    layout: Layout
    number: int  # The file's.
    offset: int  # Where they start in it.
    is_last: bool


@contextmanager
def _opened(file: File, encoding: str) -> Iterator[pa.NativeFile]:
    """A file's text in UTF-8. Arrow raises if a compressed stream is cut short or damaged."""
    codec = _CODECS.get(file.path.rpartition(".")[2].lower())
    with naming(file.path), file.system.open_input_stream(file.path, codec) as stream:
        try:
            yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError:
            raise DataError(f"{file.path} is not {encoding} text. {ENCODING_ADVICE}") from None


def _extended(start: Bytes, stream: pa.NativeFile, size: int) -> bytearray:
    """Some bytes, and then the stream's next ``size``. Only its end gives fewer."""
    data, filled = bytearray(len(start) + size), len(start)
    data[:filled] = start
    while filled < len(data) and (count := stream.readinto(memoryview(data)[filled:])):
        filled += count
    del data[filled:]
    return data


def _top(stream: pa.NativeFile) -> tuple[bytes, bool]:
    """The first bytes, with the lines where a header may be, and whether they are the whole file."""
    top, is_whole = bytearray(), False
    while not is_whole and len(top) < _LONGEST and line_breaks(top) <= 2 * HEADER_WITHIN:
        size = len(top) + max(len(top), _TOP)
        top = _extended(top, stream, size - len(top))
        is_whole = len(top) < size
    return bytes(top).removeprefix(codecs.BOM_UTF8), is_whole


def layout_of(file: File, encoding: str, mentioned: Collection[str]) -> Layout:
    """The layout of one file."""
    with _opened(file, encoding) as stream:
        return _layout(*_top(stream), mentioned, file)


def _layout(top: bytes, is_whole: bool, mentioned: Collection[str], file: File) -> Layout:
    return find_layout(top if is_whole else top[: _line_end(top, len(top))], mentioned, file.path)


def chunks_of(
    files: Sequence[File], layout: Layout, encoding: str, mentioned: Collection[str]
) -> Iterator[Chunk]:
    """The rows of some files, in order. A ``layout`` serves for as long as they start alike."""
    for number, file in enumerate(files):
        with _opened(file, encoding) as stream:
            top, is_last = _top(stream)
            if not (layout.has_rows and top.startswith(layout.preamble)):
                layout = _layout(top, is_last, mentioned, file)
            offset = len(layout.preamble)
            data = bytearray(top[offset:])
            size = min(max(_CHUNK, _CHUNK_A_COLUMN * len(layout.names)), _LONGEST // 2)
            while not is_last:
                end = _row_end(data, layout.separator.encode())
                end = end or (len(data) if len(data) >= _LONGEST else 0)
                rest = data[end:]
                del data[end:]
                if end:
                    yield Chunk(data, layout, number, offset, False)
                data, offset = _extended(rest, stream, size), offset + end
                is_last = len(data) < len(rest) + size
            yield Chunk(data, layout, number, offset, True)


def _line_end(data: Bytes, stop: int) -> int:
    """Where the last whole line before ``stop`` ends, or 0."""
    return (data.rfind(b"\n", 0, stop) + 1) or (data.rfind(b"\r", 0, stop) + 1)


def _row_end(data: Bytes, separator: bytes) -> int:
    """Where the last whole row ends, or 0: at a line's end that is not within quotes."""
    end = _line_end(data, len(data))
    while end and (opening := _open_quote(data, end, separator)) is not None:
        end = _line_end(data, opening)
    return end


def _open_quote(data: Bytes, stop: int, separator: bytes) -> int | None:
    """Where the quoted value that is still open at ``stop`` starts, if there is one.

    An even run of quotes changes nothing. An odd run at the start of a field opens a value or
    closes one, and any other leaves none open: so it is enough to go back to one of those.
    """
    openings = []
    while (last := data.rfind(b'"', 0, stop)) >= 0:
        stop = last
        while data.endswith(b'"', 0, stop):
            stop -= 1
        if (last - stop) % 2:
            continue
        start = stop
        while separator != b" " and data.endswith(b" ", 0, start):
            start -= 1
        if start and not data.endswith((separator, b"\n", b"\r"), 0, start):
            break
        openings.append(stop)
    return openings[0] if len(openings) % 2 else None


def is_byte(data: Bytes, code: int) -> NDArray[np.bool_]:
    """Which bytes are a given one. The flags lie in Arrow's pool, which spares page faults."""
    return np.equal(np.frombuffer(data, np.uint8), code, out=new_array(len(data), np.bool_))


def line_breaks(data: Bytes) -> int:
    """The number of line ends, of any of the three kinds."""
    is_feed = is_byte(data, ord("\n"))
    if b"\r" not in data:
        return int(np.count_nonzero(is_feed))
    is_return = is_byte(data, ord("\r"))
    return int(
        np.count_nonzero(is_feed | is_return) - np.count_nonzero(is_return[:-1] & is_feed[1:])
    )


def first_line(chunk: Chunk, file: File, encoding: str) -> int:
    """The number of a chunk's first line. It is counted only for a message."""
    number, left = 1, chunk.offset
    with _opened(file, encoding) as stream:
        data: Bytes = _top(stream)[0]
        while left > len(data) > 0:
            more = _extended(b"", stream, _CHUNK)
            number += line_breaks(data) - (data.endswith(b"\r") and more.startswith(b"\n"))
            data, left = more, left - len(data)
    return number + line_breaks(data[:left])
