"""What estimators are given: states, and the models that can be solved from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastols.estimators.absorbed.absorption import Absorption
from fastols.formula.design import Model
from fastols.formula.syntax import Node
from fastols.groups.keys import Keys
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.solver import Solution
from fastols.rows.loader import Learnt
from fastols.states.accuracy import Improver
from fastols.states.states import Triangles


@dataclass(frozen=True, eq=False)
class Family:
    """Models that share their usable rows, and so a state for each variant of each group."""

    keys: Keys
    models: Sequence[Model]
    states: Triangles
    learnt: Learnt = field(default_factory=dict)
    solution: Solution | None = None  # The first model's, if making the states gave it.
    improver: Improver | None = None  # If the rows can be read again.
    redone: Flags | None = None  # The states that took QR, if so.
    pool: Callable[[], Triangles] | None = None  # Gives the state of all rows, if groups overlap.
    numbers: tuple[Ints, Ints] | None = None  # The ``numbering``, if some groups lack a variant.
    absorption: Absorption | None = None  # If the states are of columns swept of effects.

    @property
    def plain(self) -> Triangles:
        """The states of the columns as they were before any sweep."""
        return self.states if self.absorption is None else self.absorption.plain

    @cached_property
    def numbering(self) -> tuple[Ints, Ints]:
        """The group and the variant of each state."""
        return self.numbers or number_models(self.keys.size, self.states.size)

    @property
    def learnt_by_model(self) -> dict[Node, Floats]:
        """Each transform's parameters, with a row for each state."""
        return by_model(self.learnt, *self.numbering)

    def repeated(self, copies: int) -> "Family":
        """With each group's states some times over, as further variants."""
        if copies == 1:
            return self
        variants = self.models[0].design.n_variants
        places = np.tile(np.arange(self.states.size).reshape(-1, variants), copies).ravel()
        redone = None if self.redone is None else self.redone[places]
        return replace(self, states=self.states.take(places), solution=None, redone=redone)


def number_models(n_groups: int, n_models: int) -> tuple[Ints, Ints]:
    """The group and the variant of each of some models, given that each group has as many."""
    if n_models == n_groups:
        return np.arange(n_groups), np.zeros(n_groups, np.int64)
    return np.divmod(np.arange(n_models), max(1, n_models // max(n_groups, 1)))


def by_model(learnt: Learnt, group: Ints, variant: Ints) -> dict[Node, Floats]:
    """What was learnt from each group, with a row for each of some models."""
    return {node: known[group, variant % known.shape[1]] for node, known in learnt.items()}
