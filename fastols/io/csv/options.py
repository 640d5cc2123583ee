"""What a user says about CSV files where they leave it in doubt."""

import codecs
import datetime
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from fastols.errors import DataError, check_choice, shorten
from fastols.io.locations import shown

Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Csv:
    """CSV files, with options that settle what they leave in doubt. Pass it in place of a path.

    Args:
        path: A file with any extension, a glob, a folder or a URI, or a list of them.
        nulls: Further spellings of a missing value, such as ``"missing"`` or ``-999``.
        dates: ``"dmy"`` or ``"mdy"``, for the order of day and month; or a format for
            ``strptime``, such as ``"%d-%b-%y"``.
        decimal: The decimal mark. The other of the two may then separate thousands.
        encoding: Python's name for the files' encoding. It is never guessed.
    """

    path: Path | Sequence[Path]
    _: KW_ONLY
    nulls: str | float | Sequence[str | float] | None = None
    dates: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if not all(isinstance(path, str | os.PathLike) for path in self.paths):
            raise DataError(
                f"Csv takes a path or a list of paths, not a {type(self.path).__name__}."
            )
        object.__setattr__(self, "nulls", self.null_texts)
        check_choice("decimal", self.decimal, (".", ",", None))
        if self.dates not in (None, "dmy", "mdy") and not _is_date_format(self.dates):
            raise DataError(
                'dates must be "dmy", "mdy", or a format with a year, such as "%d-%b-%y", not '
                f"{shorten(self.dates)}."
            )
        try:
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
            "".encode(self.encoding)  # Some codecs are not for text.
        except (LookupError, TypeError):
            raise DataError(
                f'{shorten(self.encoding)} is not an encoding. Try "cp1252" or "utf-16".'
            ) from None

    def __repr__(self) -> str:
        options = ", ".join(f"{k}={value!r}" for k, value in vars(self).items() if k != "path")
        return f"Csv({list(map(shown, self.paths))}, {options})"

    @property
    def paths(self) -> Sequence[Path]:
        """The path or paths, as a sequence."""
        return _several(self.path)

    @property
    def null_texts(self) -> tuple[str, ...]:
        """The further spellings of null, as text."""
        return () if self.nulls is None else tuple(str(one).strip() for one in _several(self.nulls))


def _several(given: Any) -> Sequence[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _is_date_format(given: Any) -> bool:
    example = datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC)
    try:
        return datetime.datetime.strptime(example.strftime(given), given).year == example.year
    except (TypeError, ValueError):
        return False
