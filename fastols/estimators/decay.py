"""Forgetting: least squares under weights w·d, where each row's factor d falls as it ages.

A factor is not a precision. With A = XᵀWDX and B = XᵀWD²X, the covariance is σ²·A⁻¹BA⁻¹, and σ² is
Σw·d·r² over Σd − tr(A⁻¹B). So beside its state a model needs that under d², and the sums of d and
d². No estimate, error or test changes if every factor is multiplied by one number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fastols.errors import DataError, is_number, shorten
from fastols.estimators.covariance import CLASSICAL, Covariance
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Ols
from fastols.estimators.spec import Spec
from fastols.formula.design import Model
from fastols.kernels.compiler import Floats
from fastols.rows.loader import Shape
from fastols.states.states import Triangles

# Rows that have faded further than this count for nothing beside new ones. Stopping here keeps the
# squares of their factors within a double's range.
_LEAST_FACTOR = 2.0**-200
_FORGOTTEN = 2.0**-200  # A column's spread, of its range, at which it is taken to be constant.
_NO_COLUMNS = Shape(0, 0, 0)


@dataclass(frozen=True)
class Decayed(Covariance):
    """The covariance of a fit whose old rows have faded. Only ``with_rows`` gives it."""

    kind, spelling = "decayed", ""

    @classmethod
    def parsed(cls, word: str, options: str) -> Self | None:
        """``None``, since no text spells it."""
        return None


DECAYED = Decayed()


def check_decay(spec: Spec, decay: object) -> float:
    """The factor that a ``decay`` argument gives, if a fit can take it."""
    if not is_number(decay) or not 0 < float(decay) <= 1:
        raise DataError(f"decay must be above 0 and at most 1, as 0.99 is, not {shorten(decay)}.")
    if decay != 1 and (spec.estimator != Ols() or spec.covariance not in (CLASSICAL, DECAYED)):
        raise DataError(
            "decay is for fits from ols() with classical errors: a search, a penalty or other "
            "errors would take faded rows for whole ones. Fit only the recent rows instead."
        )
    return float(decay)


def forget_faded(states: Triangles) -> None:
    """Make constant, in place, the columns that vary only in long-faded rows.

    Otherwise their variation would sink out of a double's range, and leave digits with no meaning.
    """
    low, high = (bound[:, : states.shape.width] for bound in (states.low, states.high))
    least = _FORGOTTEN * np.minimum(high - low, 1.0)
    spread = np.abs(states.r).max(axis=1) / np.sqrt(states.weight)[:, None]
    models, columns = places = np.nonzero(spread < least)
    mean = states.shift[places]
    mean[np.abs(mean) < least[places]] = 0.0
    states.shift[places] = states.low[places] = states.high[places] = mean
    states.offset[places] = states.r[models, :, columns] = 0.0


def with_decayed_errors(
    fitted: Fitted, squared: Triangles, total: Floats, total_squared: Floats, unit: Floats
) -> Fitted:
    """Models of weights w·d, with the errors that go with those.

    ``squared`` has their states under w·d², and the totals are Σd and Σd². True factors are ``unit``
    times these.
    """
    model, states = fitted.model, fitted.states
    columns = model.positions[:-1]
    root = squared.root(columns)
    if model.formula.intercept:  # About A's means, nothing cancels.
        gap = (squared.shift - states.shift) + (squared.offset - states.offset)
        root[:, 0, 1:] = np.sqrt(squared.weight)[:, None] * gap[:, columns[1:]]
    whitened = np.where(fitted.kept[:, None, :], root, 0.0) @ fitted.whitening
    meat = whitened.transpose(0, 2, 1) @ whitened  # R⁻ᵀBR⁻¹, whose trace is that of A⁻¹B.

    effective = np.where(fitted.nobs > 0, total * (total / total_squared), 0.0)
    df = effective - fitted.rank
    df[np.abs(df) < 1e-12 * effective] = 0.0  # Equal factors give a whole number, but for rounding.
    df_test = np.where(df > 0, df, np.nan)
    sigma = fitted.residual_norm / np.sqrt(total - np.einsum("mii->m", meat)) + 0.0 * df_test
    unexplained = 1 / (1 + (fitted.explained_norm / fitted.residual_norm) ** 2)
    statistics = {
        "df_resid": df,
        "adj_r_squared": 1 - unexplained * (effective - model.formula.intercept) / df_test,
        **dict.fromkeys(("log_lik", "aic", "bic"), np.full(fitted.size, np.nan)),
        "rss": fitted.residual_norm**2 * unit,
        "effective_nobs": effective,
    }
    errors = {"sigma": sigma, "scale": sigma, "meat": meat, "df_test": df_test}
    return replace(fitted, df_resid=df, statistics=statistics, **errors)  # type: ignore[arg-type]


class Faded(NamedTuple):
    """All that a merge needs of rows with factors. The parts merge as any states do."""

    states: Triangles  # Under w·d.
    squared: Triangles  # Under w·d².
    total: Triangles  # Of no columns, with the weight Σd.
    total_squared: Triangles

    @classmethod
    def fresh(cls, states: Triangles) -> "Faded":
        """Rows whose factors are all 1."""
        total = _of_weights(states.nobs)
        return cls(states, states, total, total)

    @classmethod
    def of(cls, fitted: Fitted, decay: float = 1.0) -> "Faded":
        """The rows of some models, with their factors multiplied by ``decay``."""
        states, squared, total, _ = cls.fresh(fitted.states)
        unit = np.ones(fitted.size)
        if fitted.decayed:
            saved = {name: fitted.extras[f"squared.{name}"] for name in states.arrays()}
            like = {**states.arrays(), "unit": unit}
            saved["unit"] = unit = fitted.extras["decay.unit"]
            if any((saved[k].shape, saved[k].dtype) != (v.shape, v.dtype) for k, v in like.items()):
                raise DataError("This model's record of its decay is damaged. Save it again.")
            squared = Triangles.of_arrays(saved)
            total = _of_weights(fitted.statistics["effective_nobs"])
        return cls(states, squared, total, total).times(np.maximum(unit * decay, _LEAST_FACTOR))

    def times(self, factor: Floats) -> "Faded":
        """With the factors of each model's rows multiplied by a number."""
        return Faded(*map(Triangles.scaled, self, (factor, factor**2) * 2))

    def restated(self, restate: Callable[[Triangles], Triangles]) -> Sequence[Triangles]:
        """The parts, with those that have columns in another design's."""
        return *map(restate, self[:2]), *self[2:]


def estimate_faded(
    estimate: Callable[[Model, Triangles], Fitted],
    models: Sequence[Model],
    parts: Sequence[Triangles],
) -> list[Fitted]:
    """Decayed models, from the parts of each one's ``Faded`` in turn, and a way to estimate plain ones.

    Their ``states`` are under w·d·Σd/Σd², whose factors and their squares both sum to the
    effective number of rows. So those never fade away, and can stand in for precisions.
    """
    found, each = [], len(Faded._fields)
    for number, model in enumerate(models):
        faded = Faded(*parts[each * number : each * (number + 1)])
        unit = np.where(
            faded.total.weight > 0, faded.total_squared.weight / faded.total.weight, 1.0
        )
        states, squared, total, total_squared = faded.times(1 / unit)
        forget_faded(states)
        sums = total.weight, total_squared.weight
        fitted = with_decayed_errors(estimate(model, states), squared, *sums, unit)
        extras = {f"squared.{name}": array for name, array in squared.arrays().items()}
        found.append(replace(fitted, extras={**extras, "decay.unit": unit}))
    return found


def _of_weights(weights: Floats) -> Triangles:
    states = Triangles.of_no_rows(len(weights), _NO_COLUMNS)
    states.weight[:] = weights
    return states
