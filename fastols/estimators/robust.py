"""Sandwich covariances. Each scales a meat that is made from the rows' scores."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, Self

import numpy as np

from fastols.errors import DataError, check_count, shorten
from fastols.estimators.covariance import Covariance
from fastols.estimators.fitted import Fitted
from fastols.estimators.scores import ScorePass
from fastols.kernels.compiler import Floats


@dataclass(frozen=True)
class Sandwich(Covariance):
    """A covariance σ²·R⁻¹·meat·R⁻ᵀ, whose meat is a sum of outer products of scores."""

    needs_rows = True
    refusals: ClassVar = {
        "merge": "Cannot merge a fit that has robust errors, which depend on every row's residual. "
        "Fit all the rows at once instead."
    }

    def __post_init__(self) -> None:
        for one in (one for one in fields(self) if one.name in self.column_fields):
            column = getattr(self, one.name)
            if not isinstance(column, str) and not (column is None and one.default is None):
                raise DataError(f"Expected the name of a column, not {shorten(column)}.")


def _with_meat(
    fitted: Fitted, meat: Floats, factor: Floats | float, df: Floats, **extras: Floats
) -> Fitted:
    meat = meat * np.reshape(factor, (-1, 1, 1))
    meat[fitted.residual_norm == 0] = np.eye(meat.shape[1])  # Any will do, as σ is 0.
    df = np.where(fitted.has_estimates, df, np.nan)
    statistics = {**fitted.statistics, "df_test": df}
    return replace(
        fitted, meat=meat, df_test=df, statistics=statistics, extras={**fitted.extras, **extras}
    )


@dataclass(frozen=True)
class Heteroskedastic(Sandwich):
    """Errors that allow each row its own variance: HC0 to HC3."""

    type: int
    kind, spelling = "hc", "HC0 to HC3"

    @classmethod
    def parsed(cls, word: str, options: str) -> Self | None:
        """The type that a word from ``hc0`` to ``hc3`` names."""
        return cls(int(word[2])) if word in ("hc0", "hc1", "hc2", "hc3") and not options else None

    @property
    def label(self) -> str:
        """Its name, with its type."""
        return f"HC{self.type}"

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models with the meat of their rows' scores."""
        n, df = scores.sample()
        meat = scores.by_row(power=max(0, self.type - 1))
        return _with_meat(fitted, meat, n / df if self.type == 1 else 1.0, df)


@dataclass(frozen=True)
class Cluster(Sandwich):
    """Errors that allow any correlation among rows that share a value of a column, or of either of two."""

    column: str
    second: str | None = None
    kind, spelling, column_fields = "cluster", "cluster:COL[,COL]", ("column", "second")
    rows_a_group = math.inf

    @classmethod
    def parsed(cls, word: str, options: str) -> Self | None:
        """The clusters that ``cluster:COL[,COL]`` names."""
        return cls(*options.split(",", 1)) if word == cls.kind and options else None

    @property
    def label(self) -> str:
        """Its name, with its columns."""
        return f"clustered by {' and '.join(self.columns)}"

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models with their clusters' meat: for two ways, the sum of each less that of both."""
        ways = [[column] for column in self.columns]
        both = [self.columns] if len(ways) == 2 else []
        meats, counts = zip(*scores.by_cluster(ways + both), strict=True)
        meat = meats[0] if len(ways) == 1 else _semidefinite(fitted, meats[0] + meats[1] - meats[2])
        n_clusters = np.column_stack(counts[: len(ways)])
        return _of_clusters(fitted, meat, n_clusters, *scores.sample(self.columns))


def _of_clusters(
    fitted: Fitted, meat: Floats, n_clusters: Floats, n: Floats, df_resid: Floats
) -> Fitted:
    """Scale a meat by G/(G − 1) · (n − 1)/(n − K), and test on G − 1, for the least count G."""
    fewest = n_clusters.min(axis=1)
    df = np.where(fewest > 1, fewest - 1, np.nan)
    return _with_meat(fitted, meat, fewest / df * (n - 1) / df_resid, df, n_clusters=n_clusters)


def _semidefinite(fitted: Fitted, meat: Floats) -> Floats:
    """Change a meat in place so that the negative eigenvalues of its covariance become 0."""
    finite = np.flatnonzero(np.isfinite(meat).all(axis=(1, 2)) & fitted.has_estimates)
    faulty = finite[np.linalg.eigvalsh(meat[finite]).min(axis=1, initial=0.0) < -1e-12]
    some = fitted.take(faulty)
    root = some.root_covariance * np.reshape(some.model.units, (-1, 1))
    values, vectors = np.linalg.eigh(root @ meat[faulty] @ root.transpose(0, 2, 1))
    root += np.eye(root.shape[1]) * ~some.kept[:, None, :]
    lacking = np.linalg.solve(root, vectors * np.sqrt(np.maximum(-values, 0.0))[:, None, :])
    meat[faulty] += lacking @ lacking.transpose(0, 2, 1)
    return meat


@dataclass(frozen=True)
class NeweyWest(Sandwich):
    """Errors that allow correlation up to ``lags`` rows apart, in input order or by ``order_by``."""

    lags: int
    order_by: str | None = None
    kind, spelling, column_fields = "newey-west", "newey-west:LAGS[:COL]", ("order_by",)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "lags", check_count("lags", self.lags, least=0))

    @classmethod
    def parsed(cls, word: str, options: str) -> Self | None:
        """The covariance that ``kind:LAGS[:COL]`` spells."""
        lags, _, order_by = options.partition(":")
        return cls(int(lags), order_by or None) if word == cls.kind and lags.isdecimal() else None

    @property
    def label(self) -> str:
        """Its name, with its lags."""
        return f"Newey-West with {self.lags} lags"

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models with the meat of their lagged scores. Raises if rows share a period."""
        meat, n_periods = scores.by_period(self.order_by, self.lags)
        n, df = scores.sample()
        if (n_periods < n)[fitted.has_estimates].any():
            raise DataError(
                f"Rows of one group share a value of {shorten(self.order_by)}, so they are not one "
                "series. Fit each series with by=, or use the panel errors Cluster or DriscollKraay."
            )
        return _with_meat(fitted, meat, 1.0, df)


@dataclass(frozen=True)
class DriscollKraay(NeweyWest):
    """Panel errors that allow any correlation within a period, and up to ``lags`` periods apart."""

    order_by: str = field()  # Unlike Newey-West's, it has no default.
    kind, spelling = "driscoll-kraay", "driscoll-kraay:LAGS:COL"

    def __post_init__(self) -> None:
        if self.order_by is None:
            raise DataError(
                "Driscoll-Kraay errors need the column of periods, as in driscoll-kraay:4:year."
            )
        super().__post_init__()

    @property
    def label(self) -> str:
        """Its name, with its lags."""
        return f"Driscoll-Kraay with {self.lags} lags"

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models with the meat of their lagged periods, which count as clusters."""
        meat, n_periods = scores.by_period(self.order_by, self.lags)
        return _of_clusters(fitted, meat, n_periods[:, None], *scores.sample())
