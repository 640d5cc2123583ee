"""The options of the commands that take a penalty or bounds."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from fastols.cli.options import option
from fastols.errors import DataError, shorten

Bound = Annotated[
    list[str] | None,
    option(
        "Limits for a coefficient or pattern, such as 'price=:0' or '*=0:'. Repeatable.",
        metavar="TERM=LOW:HIGH",
    ),
]


def parse_bounds(texts: list[str] | None) -> dict[str, Any]:
    """The library's ``bounds``, from each ``TERM=LOW:HIGH``. An empty limit is none."""
    bounds = {}
    for text in texts or ():
        key, _, limits = text.rpartition("=")
        try:
            low, high = (float(limit) if limit.strip() else None for limit in limits.split(":"))
        except ValueError:
            raise DataError(
                f"--bound is TERM=LOW:HIGH, such as 'price=:0', not {shorten(text)}."
            ) from None
        bounds[key] = low, high
    return bounds


@dataclass
class Penalising:
    """The options that ``lasso`` and ``ridge`` share."""

    penalty: Annotated[
        str, option("A number, several with commas, cv or cv_1se.", metavar="VALUE")
    ] = "cv"
    folds: Annotated[str, option("How many folds, or their column.", metavar="N|COL")] = "10"
    standardize: Annotated[bool, typer.Option(help="Penalise standardised slopes.")] = True
    unpenalized: Annotated[
        list[str] | None, option("A term with no penalty. Repeatable.", metavar="TERM")
    ] = None
    bound: Bound = None

    @property
    def options(self) -> dict[str, Any]:
        """Those that the library's functions take."""
        try:
            values = [float(value) for value in self.penalty.split(",")]
            penalty: Any = values if len(values) > 1 else values[0]
        except ValueError:
            penalty = self.penalty
        return {
            "penalty": penalty,
            "folds": int(self.folds) if self.folds.isdecimal() else self.folds,
            "standardize": self.standardize,
            "unpenalized": self.unpenalized or (),
            "bounds": parse_bounds(self.bound),
        }
