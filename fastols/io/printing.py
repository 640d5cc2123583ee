"""Values as short text, for a terminal, a plot or a page."""

from typing import Any


def show(value: Any, width: int = 40, digits: int = 5) -> str:
    """A value as text. Control characters are spelt out, so that they cannot drive a terminal."""
    if value is None:
        return "null"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    text = "".join(one if one.isprintable() else repr(one)[1:-1] for one in str(value)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def show_p(p: float | None) -> str:
    """A p-value as text, with R's floor."""
    return "< 2e-16" if p is not None and p < 2e-16 else show(p, digits=3)
