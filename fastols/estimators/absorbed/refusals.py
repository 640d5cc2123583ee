"""What a fit with absorbed effects cannot serve, and why."""

from collections.abc import Sequence

from fastols.errors import DataError
from fastols.formula.terms import Formula
from fastols.kernels.rowpass import INFLUENCE

_NO_INTERCEPT = "A fit with absorbed effects has an intercept for each level, so it has no {}. "
_OF_ANY = {
    "merge": "Cannot merge a fit with absorbed effects, which change with every row. "
    "Fit all the rows at once instead.",
    "diagnose": "diagnose does not take absorbed effects. Look at augment(), or write a small "
    "effect as factor(…).",
    "lines": _NO_INTERCEPT.format("one line") + "Use tidy() and effects().",
    "vertex": _NO_INTERCEPT.format("one vertex") + "Find its place from tidy().",
    "equation": _NO_INTERCEPT.format("short equation") + "Use tidy() and effects().",
}
_NEEDS_LEVERAGE = (
    "{} needs each row's leverage, which is known for one absorbed effect and not for more. {}"
)
_OF_SEVERAL = {
    name: _NEEDS_LEVERAGE.format(name, "Absorb the largest, and write the others as factor(…).")
    for name in (*INFLUENCE, "dfbetas")
} | {name: _NEEDS_LEVERAGE.format(name, "Use HC1 or a Cluster.") for name in ("HC2", "HC3")}


def refusal_of_effects(formulas: Sequence[Formula], feature: str) -> str | None:
    """Why the effects of some formulas rule out a feature, if they do."""
    most = max((len(formula.effects) for formula in formulas), default=0)
    if most > 1 and feature in _OF_SEVERAL:
        return _OF_SEVERAL[feature]
    return (
        _OF_ANY.get(feature) if most else None or (_OF_SEVERAL.get(feature) if most > 1 else None)
    )


def refuse_effects(formulas: Sequence[Formula]) -> None:
    """Raise if a formula has effects, for a function that cannot absorb them."""
    if any(formula.effects for formula in formulas):
        raise DataError(
            "Only fastols.ols and compare absorb the effects after '|', and not under bounds. "
            "Write a small effect as factor(…) instead."
        )
