"""The functions of time: the parts of a date, and seasonal waves."""

import numpy as np

from fastols.formula.constants import number
from fastols.formula.functions.arguments import whole_number
from fastols.formula.functions.entries import (
    Floats,
    Function,
    Meaning,
    Operand,
    Option,
    Reading,
    Rows,
    TermFunction,
    call_of,
    picks,
)
from fastols.formula.syntax import Node

_MOST_HARMONICS = 1_000


def _part(name: str, field: str) -> Function:
    return Function(
        name,
        lambda rows, call: rows.time_field(call.children[0], field),
        arguments=(Operand("t", "any"),),
        reads_column=True,
    )


def _period(node: Node) -> float:
    if not 0 < (period := number(node)) < np.inf:
        raise node.span.error("A period must be a positive number. For a time, it counts days.")
    return period


def _fourier(t: Node, period: float, k: int) -> Meaning:
    return Meaning(t, "basis", picks(call_of("harmonics", t, period, k), 2 * k))


def _harmonics(rows: Rows, call: Node) -> list[Floats]:
    """The sine and the cosine of each multiple of the phase.

    Each is the sine of at most a quarter turn, and is exactly 0 within the phase's rounding of a
    zero. A wave that the times never see, such as sin 6 of whole months, is then no column of noise.
    """
    t, period, count = map(rows.operand, call.children)
    phase, rounding = np.mod(t, period) / period, 2.0**-52 * (np.abs(t) / period + 1)
    waves = []
    for k in range(1, count + 1):
        turns = k * phase - np.rint(k * phase)
        for part in (np.copysign(0.5, turns) - turns, 0.25 - np.abs(turns)):
            part = np.where(np.abs(part) > 0.25, turns, part)
            waves.append(np.sin(2 * np.pi * part) * (np.abs(part) > k * rounding))
    return waves


ENTRIES = [
    *(_part(name, name) for name in ("year", "quarter", "month", "hour")),
    _part("weekday", "day_of_week"),
    TermFunction(
        "fourier",
        _fourier,
        arguments=(
            Operand("t"),
            Option("period", _period),
            Option("k", whole_number(1, _MOST_HARMONICS), 1),
        ),
        reading=Reading("{x} is averaged over a period"),
    ),
    Function("harmonics", _harmonics, internal=True),
]
