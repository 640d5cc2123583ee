"""What every estimator is: a function from states to a ``Fitted``, with its options."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastols.errors import DataError
from fastols.estimators.absorbed.scores import SweptScorePass
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.method import Method
from fastols.estimators.passes import reduce_formulas
from fastols.estimators.scores import ScorePass
from fastols.estimators.spec import Spec
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Ints
from fastols.rows.data import Data
from fastols.rows.executor import Executor


@dataclass(frozen=True)
class Estimator(Method):
    """A way to estimate coefficients. A subclass gives a ``kind`` and ``estimate``."""

    absorbs: ClassVar[bool] = False  # Whether it takes effects after '|'.

    @property
    def note(self) -> str | None:
        """What summaries say of it, if anything."""
        return None

    def estimate(self, spec: Spec, family: Family, model: Model, executor: Executor) -> Fitted:
        """One of a family's models, with classical errors."""
        raise NotImplementedError

    def fit(self, spec: Spec, data: Data, executor: Executor) -> tuple[Keys, list[Fitted]]:
        """The groups of some rows, and each formula's models with the spec's covariance."""
        if spec.covariance.needs_rows and not data.source.rereadable:
            raise DataError(
                "Robust errors need a second pass, but a reader can be read only once. "
                "Pass a table or a path."
            )
        families, blocks = reduce_formulas(spec, data, executor)
        keys, parts = families[0].keys, {}
        for family in families:
            for model in family.models:
                fitted = self.estimate(spec, family, model, executor)
                scores = ScorePass(fitted, keys, blocks)
                if family.absorption is not None:
                    scores = SweptScorePass(fitted, keys, blocks, family.absorption)
                parts[model.formula] = spec.covariance.apply(fitted, scores)
        return keys, [parts[formula] for formula in spec.formulas]

    def keys_of(self, copies: Ints) -> dict[str, np.ndarray]:
        """If it makes several models of each state, the key that tells those copies apart."""
        return {}
