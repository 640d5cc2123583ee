"""The one warning that a fit gives."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastols.errors import FitWarning, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import OK, RANK_DEFICIENT, STATUSES

_WAYS_OUT = {
    "invalid_values": "leave out infinities, undefined transforms and negative weights with subset=",
    "too_few_rows": "use fewer terms, or leave out small groups with subset=",
    "not_converged": "absorb fewer effects, or even out extreme weights",
    "saturated": "use fewer terms, or ask for more rows with min_obs=",
    "rank_deficient": "drop a term with null coefficients{terms}, or those groups with subset=",
    "baseline_absent": "choose a level that all groups have with factor(…, ref=)",
}
_MOST_TERMS = 6


def count_statuses(counts: Any) -> dict[str, int]:
    """The statuses that occur, best first, from a count for each code."""
    return {STATUSES[code]: int(counts[code]) for code in range(OK, -1, -1) if counts[code]}


def null_terms(fitted: Fitted) -> list[str]:
    """The terms that lack a coefficient in any rank-deficient model."""
    deficient = fitted.status == RANK_DEFICIENT
    if not deficient.any():
        return []
    null = (np.isnan(fitted.reported(fitted.estimate)) & fitted.included)[deficient].any(axis=0)
    listed = zip(fitted.model.coefficients, null, strict=True)
    return [one.term.label or one.name for one, is_null in listed if is_null]


def warn_of_statuses(
    counts: Mapping[str, int],
    terms: Iterable[str] = (),
    expected: Sequence[str] = ("ok",),
    notes: Sequence[str] = (),
    stacklevel: int = 3,
) -> None:
    """Warn of the models whose status is not ``expected``, of there being none, and of any ``notes``."""
    sentences = (
        list(notes) if counts else ["There are no rows to fit: the data or its subset is empty."]
    )
    if troubled := {status: count for status, count in counts.items() if status not in expected}:
        found = ", ".join(f"{count:,} {status}" for status, count in troubled.items())
        sentences.append(
            f"{sum(troubled.values()):,} of {sum(counts.values()):,} models are not ok: {found}. "
            "The status column says which."
        )
        names = list(map(shorten, dict.fromkeys(terms))) if "rank_deficient" in troubled else []
        listed = ", ".join(names[:_MOST_TERMS] + ["…"] * (len(names) > _MOST_TERMS))
        sentences += [
            f"For {status}, {way.format(terms=listed and f' ({listed})')}."
            for status, way in _WAYS_OUT.items()
            if status in troubled
        ]
    if sentences:
        warnings.warn(FitWarning(" ".join(sentences), counts), stacklevel=stacklevel)
