"""What penalised and bounded fits share: coefficients chosen by name, their box, and the solver."""

import fnmatch
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastols.errors import DataError, shorten, suggest
from fastols.formula.design import Model
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.objective import Objective
from fastols.kernels.penalties import Paths, fit_paths
from fastols.kernels.threads import over_ranges
from fastols.states.states import Triangles

Bounds = Mapping[str, tuple[float | None, float | None]]  # As users give them.
Limits = tuple[tuple[str, float | None, float | None], ...]  # As estimators keep them.
OPTIMAL = 1e-9  # How nearly a solution must meet the optimality conditions, as a share of s_y.


def read_bounds(bounds: Any) -> Limits:
    """Check a user's ``bounds``. An infinite limit becomes ``None``."""
    if not isinstance(bounds, Mapping | None):
        raise DataError(f'bounds is a dict, such as {{"x": (0, None)}}, not {shorten(bounds)}.')
    return tuple((str(key), *_read_pair(key, pair)) for key, pair in (bounds or {}).items())


def _read_pair(key: str, pair: Any) -> tuple[float | None, float | None]:
    if isinstance(pair, Sequence | np.ndarray) and len(pair) == 2:
        low, high = (-math.inf if pair[0] is None else pair[0]), pair[1]
        high = math.inf if high is None else high
        if isinstance(low, Real) and isinstance(high, Real):
            low, high = float(low), float(high)
            if -math.inf < high >= low < math.inf:
                return None if math.isinf(low) else low, None if math.isinf(high) else high
    raise DataError(
        f"The bounds of {shorten(key)} must be a lower and an upper limit, in that order, each a "
        f"number or None; not {shorten(pair)}."
    )


def _closeness(key: str, model: Model) -> list[int]:
    """How a key fits each coefficient: by its name (3), its term's (2), as a pattern (1) or not (0)."""
    key, found = key.replace(" ", ""), []
    pattern = key.replace("[", "[[]")  # Brackets are part of names.
    for one in model.coefficients:
        name, term = one.name.replace(" ", ""), one.term.label.replace(" ", "")
        loosely = bool(one.column) and fnmatch.fnmatchcase(name, pattern)
        found.append(3 if key == name else 2 if one.column and key == term else int(loosely))
    return found


def named(keys: Iterable[str], model: Model) -> Flags:
    """The coefficients that any of some keys fits."""
    fits = [[0] * len(model.coefficients), *(_closeness(key, model) for key in keys)]
    return np.max(fits, axis=0) > 0


def check_keys(option: str, keys: Iterable[str], models: Sequence[Model]) -> None:
    """Refuse a key that fits no coefficient of any of the models."""
    for key in keys:
        if key != "*" and not any(any(_closeness(key, model)) for model in models):
            known = [name for model in models for name in model.names]
            raise DataError(
                f"{option} has {shorten(key)}, which is no coefficient. {suggest(key, known)}"
            )


def check_bounds(limits: Limits, models: Sequence[Model]) -> None:
    """Refuse a bound that fits no coefficient of any of the models."""
    check_keys("bounds", (key for key, _, _ in limits), models)


def box_of(limits: Limits, model: Model) -> tuple[Floats, Floats]:
    """Each coefficient's lower and upper bound, in the design's units. Of equal fits, the last wins."""
    p = len(model.coefficients)
    lower, upper, best = np.full(p, -np.inf), np.full(p, np.inf), np.ones(p, np.int64)
    for key, low, high in limits:
        closeness = np.array(_closeness(key, model), np.int64)
        wins, best = closeness >= best, np.maximum(closeness, best)
        lower[wins] = -np.inf if low is None else low
        upper[wins] = np.inf if high is None else high
    return lower / model.units, upper / model.units


def solve_in_box(
    states: Triangles, objective: Objective, penalties: Floats, threads: int, estimates: bool = True
) -> Paths:
    """Fit each state under each penalty in its row of ``penalties``."""
    (size, length), p = penalties.shape, len(objective.lower)
    out = Paths.empty(size, length, p if estimates else 0)

    def solve_some(some: slice) -> None:
        own = Paths(out.summary[some], out.estimate[some])
        fit_paths(states.take(some).packed, objective, penalties[some], own)

    over_ranges(solve_some, size, (50 + p**2 + p**3 / 100) * (4 + length), threads)
    return out


def lift_at_means(model: Model, states: Triangles, estimate: Floats) -> Floats:
    """The fitted value at the means less the response's mean, for an intercept that may be held."""
    means = states.means[:, model.positions[1:]]
    slopes = np.einsum("mj,mj->m", means[:, :-1], np.nan_to_num(estimate[:, 1:]))
    return estimate[:, 0] + slopes - means[:, -1]
