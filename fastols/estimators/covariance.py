"""What every covariance is, the classical one, and how a user names one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from fastols.errors import DataError, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.method import Method
from fastols.estimators.scores import ScorePass


@dataclass(frozen=True)
class Covariance(Method):
    """A way to estimate the coefficients' errors. A subclass gives a ``kind`` and ``apply``."""

    spelling: ClassVar[str]  # How it is written as text, for messages; empty if it cannot be.
    needs_rows: ClassVar[bool] = False  # Whether it reads them again.
    rows_a_group: ClassVar[float] = 0  # How many of a group's it gains from having in one block.

    @classmethod
    def parsed(cls, word: str, options: str) -> Self | None:
        """The covariance that ``word:options`` spells, if it is of this kind."""
        return cls() if word == cls.kind and not options else None

    @classmethod
    def spellings(cls) -> str:
        """Those of all the kinds, as a list in prose."""
        return ", ".join(kind.spelling for kind in cls.kinds().values() if kind.spelling)

    @property
    def label(self) -> str:
        """What summaries call it."""
        return self.kind

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models with this covariance in place of the classical one."""
        raise NotImplementedError

    def across(self, parts: Sequence[Fitted]) -> Sequence[Fitted]:
        """The last step, given all the models of a call, for a covariance that they share."""
        return parts


@dataclass(frozen=True)
class Classical(Covariance):
    """Errors that are independent, with variances in inverse proportion to the weights."""

    kind = spelling = "classical"

    def apply(self, fitted: Fitted, scores: ScorePass) -> Fitted:
        """The models as they are."""
        return fitted


CLASSICAL = Classical()


def read_covariance(vcov: object) -> Covariance:
    """The covariance that a ``vcov`` argument is, or spells."""
    if isinstance(vcov, Covariance):
        return vcov
    if isinstance(vcov, str) and vcov == CLASSICAL.kind:
        return CLASSICAL
    kinds = Covariance.kinds().values()
    word, _, options = (vcov if isinstance(vcov, str) else "").partition(":")
    for kind in kinds:
        if found := kind.parsed(word.lower(), options):
            return found
    spellings = Covariance.spellings()
    raise DataError(
        f"vcov must be one of {spellings}, or such as Cluster(COL); not {shorten(vcov)}."
    )
