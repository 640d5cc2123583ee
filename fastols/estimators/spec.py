"""What to fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from fastols.errors import DataError
from fastols.estimators.absorbed.refusals import refusal_of_effects
from fastols.formula.design import Model
from fastols.formula.syntax import Node
from fastols.formula.terms import Formula
from fastols.io.scans import Source, Wanted
from fastols.rows.data import Data
from fastols.rows.executor import Executor

if TYPE_CHECKING:
    from fastols.estimators.covariance import Covariance
    from fastols.estimators.estimator import Estimator


@dataclass(frozen=True, eq=False)
class Spec:
    """A call's arguments, matched to its table's columns. It is saved and pickled with the models."""

    formulas: Sequence[Formula]  # Distinct.
    listed: bool  # Whether they were given as a list, and so are a key.
    estimator: "Estimator"
    covariance: "Covariance"
    by: Sequence[str]
    weights: str | None
    subset: Node | None
    min_obs: int

    columns: tuple[str, ...]  # All the table's names, which give '.' and patterns their meaning.
    roles: tuple[str, ...]  # Those that '.' leaves out.
    wanted: Wanted
    schema: pa.Schema  # Of the columns that were read.
    container: str  # The type of table that results come in.
    threads: int
    progress: bool | None
    # The container, if the caller chose it. Predictions then take it too.
    tables: str | None = None
    models: Sequence[Model] = ()  # Each formula's, if they come from more rows than these.

    @property
    def required(self) -> list[str]:
        """The columns outside the formulas whose nulls drop a row."""
        return [*self.estimator.columns, *self.covariance.columns]

    def of_formulas(self, formulas: Sequence[Formula]) -> "Spec":
        """The same call, of other formulas."""
        return replace(self, formulas=formulas)

    def executor(self) -> Executor:
        """The threads and the progress bar for a new call."""
        return Executor(self.threads, self.progress)

    def open(self, source: Source, wanted: Wanted | None = None) -> Data:
        """Some rows under these keys and this condition."""
        return Data.open(source, wanted or self.wanted, self.by, self.subset)

    def refusal(self, feature: str) -> str | None:
        """Why the estimator or the covariance cannot serve a feature, if it cannot."""
        own = self.estimator.refusals.get(feature) or self.covariance.refusals.get(feature)
        return own or refusal_of_effects(self.formulas, feature)

    def require(self, feature: str) -> None:
        """Raise if the estimator or the covariance cannot serve a feature."""
        if message := self.refusal(feature):
            raise DataError(message)
