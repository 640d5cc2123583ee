"""The record that every table is a function of: one formula's models, estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastols.estimators.absorbed.effects import Effects
from fastols.estimators.status import NOT_CONVERGED
from fastols.formula.design import Model
from fastols.formula.syntax import Node
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.solver import Solution
from fastols.states.states import States, Triangles


@dataclass(frozen=True, eq=False)
class Fitted:
    """Many models of one formula, as plain data. NaN stands for null.

    Every array has a first axis for the models, but for those in ``shared``. Coefficients are in
    the design's units; ``reported`` gives what users see. Their covariance is
    scale²·root·meat·rootᵀ.
    """

    model: Model
    states: Triangles
    threads: int
    group: Ints  # Its key's position.
    variant: Ints  # Which of the group's models it is. The choice of each(…) varies fastest.
    learnt: Mapping[Node, Floats]
    tolerance: Floats  # The relative precision of each coefficient's column, and of the response.

    status: Indices
    estimate: Floats  # NaN where a column is aliased or left out.
    rank: Floats
    df_resid: Floats
    sigma: Floats
    residual_norm: Floats  # The root of the residual sum of squares.
    explained_norm: Floats

    unit_error: Floats  # The standard errors if the scale were 1 and there were no meat.
    scale: Floats
    df_test: Floats  # The denominator of t and F.
    meat: Floats | None = None  # By default, the identity.
    root: Floats | None = None  # By default R⁻¹, which is too large to keep unless it is needed.

    selection: Flags | None = None  # The columns that a search chose.
    hidden: Flags | None = None  # Estimates that predictions use, but the rows do not identify.
    held: Flags | None = None  # Estimates that are fixed at a bound, and so have no error.
    lift: Floats | None = None  # The fitted value at the means, less the response's; by default 0.
    effects: Effects | None = None  # Those after '|'. The states are then of the swept columns.

    counts: Mapping[str, Floats] = field(default_factory=dict)  # Whole numbers for ``glance``.
    statistics: Mapping[str, Floats] = field(default_factory=dict)  # Others, new or overriding.
    by_coefficient: Mapping[str, Floats] = field(default_factory=dict)  # For ``tidy``.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)  # For an estimator's own tables.
    shared: Mapping[str, Any] = field(default_factory=dict)  # Arrow arrays, of all the models.

    def take(self, models: Ints | slice, **changes: Any) -> "Fitted":
        """Some of the models, with any fields changed."""

        def some(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: array[models] for name, array in value.items()}
            if isinstance(value, States | Effects):
                return value.take(models)
            return value[models] if isinstance(value, np.ndarray) else value

        names = (one.name for one in fields(self) if one.name != "shared")
        return replace(self, **{name: some(getattr(self, name)) for name in names} | changes)

    @property
    def size(self) -> int:
        """The number of models."""
        return len(self.status)

    @property
    def variants(self) -> Ints:
        """The variants that any model is of; for no models, all those of the formula."""
        if not self.size:
            return np.arange(self.model.design.n_variants)
        return np.flatnonzero(np.bincount(self.variant))

    @property
    def has_estimates(self) -> Flags:
        """The models whose status allows any numbers."""
        return self.status > NOT_CONVERGED

    @property
    def numbers_with_estimates(self) -> Ints:
        """Each model's number if it has estimates, and else -1, as the row pass takes them."""
        return np.where(self.has_estimates, np.arange(self.size), -1)

    @property
    def nobs(self) -> Floats:
        """The number of usable rows."""
        return self.states.nobs

    @property
    def df_model(self) -> Floats:
        """The rank, less any intercept."""
        return self.rank - self.model.formula.intercept

    @property
    def n_parameters(self) -> Floats:
        """The rank, with that of any absorbed effects."""
        return self.rank + self.counts.get("df_absorbed", 0.0)

    @property
    def selected(self) -> bool:
        """Whether a search may have left columns out."""
        return self.selection is not None

    @property
    def decayed(self) -> bool:
        """Whether its rows have faded. A ``Fit``'s ``states`` then have the weights w·d·Σd/Σd²."""
        return "effective_nobs" in self.statistics

    @property
    def included(self) -> Flags:
        """The columns that were not left out."""
        if self.selection is None:
            return np.broadcast_to(True, self.estimate.shape)
        return self.selection

    @property
    def kept(self) -> Flags:
        """The columns that are neither aliased nor left out."""
        return ~np.isnan(self.estimate)

    @property
    def free(self) -> Flags:
        """The kept columns that are not held at a bound."""
        return self.kept if self.held is None else self.kept & ~self.held

    def reported(self, values: Floats) -> Floats:
        """Something of each coefficient as users see it: per day, and null where hidden."""
        if any(unit != 1 for unit in self.model.units):
            values = values * self.model.units
        return values if self.hidden is None else np.where(self.hidden, np.nan, values)

    @cached_property
    def detail(self) -> Solution:
        """The least-squares solution of the states, with its effects and R⁻¹."""
        solved = self.selection if self.held is None else ~self.held
        return self.states.solve(
            self.model.positions, self.tolerance, self.threads, solved, detailed=True
        )

    @property
    def kept_effects(self) -> Floats:
        """The effects of ``detail``, with zeros for the columns that are not kept."""
        return np.where(self.kept, self.detail.effects, 0.0)

    @property
    def unmasked_root(self) -> Floats:
        """The covariance's ``root``, or its default, with the aliased columns. Do not write to it."""
        return self.detail.inverse if self.root is None else self.root

    @property
    def root_covariance(self) -> Floats:
        """A new array of the covariance's ``root``, with zeros for the columns that are not kept."""
        kept = self.kept
        return np.where(kept[:, None, :] & kept[:, :, None], self.unmasked_root, 0.0)

    @property
    def whitening(self) -> Floats:
        """The root for centred columns. For least squares, it makes them orthonormal."""
        return self.centred(self.root_covariance)

    def centred(self, root: Floats) -> Floats:
        """Restate a root, in place, for the columns less their means, if there is an intercept."""
        if self.model.formula.intercept and self.root is None and self.lift is None:
            root[:, 0, 1:] = 0.0  # What the line below gives, but exactly.
        elif self.model.formula.intercept:
            means = self.states.means[:, self.model.positions[1:-1]]
            root[:, 0] += np.einsum("mi,mij->mj", means, root[:, 1:])
        return root
