"""The errors and the warning that fastols raises."""

import difflib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeGuard


class FastolsError(ValueError):
    """Bad input. The message names the culprit and the way out."""


class FormulaError(FastolsError):
    """A formula or condition that cannot be read, or that does not suit the data."""


class DataError(FastolsError):
    """Data, a file or an option that cannot be used as given."""


class FitWarning(UserWarning):
    """Some models are not ``ok``, or some rows went unused. ``counts`` has the models by status."""

    def __init__(self, message: str, counts: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.counts = dict(counts or {})


def shorten(text: object, limit: int = 60) -> str:
    """Quote a value for a message, cut to a readable length."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def suggest(name: str, choices: Iterable[str]) -> str:
    """Name the nearest choice, or else the first few."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name[:200].lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {shorten(by_lower[nearest[0]])}?"
    listed = ", ".join(map(shorten, list(by_lower.values())[:12]))
    return f"Choose from: {listed}{', …' * (len(by_lower) > 12)}." if listed else "There are none."


def is_number(value: object) -> TypeGuard[float]:
    """Whether an option's value is a real number, which a truth value is not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_count(option: str, value: Any, least: int = 1) -> int:
    """An option's value as an integer, or an error if it is not a large enough whole number."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise DataError(f"{option} must be a whole number, {least} or more, not {shorten(value)}.")
    return int(value)


def check_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among an option's choices."""
    choices = list(choices)
    if not isinstance(value, str | int | None) or value not in choices:
        raise DataError(
            f"{option} must be one of {', '.join(map(repr, choices))}, not {shorten(value)}."
        )
