"""The record that every statistic is a function of: one formula's models, solved."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastols.estimators.status import TOO_FEW_ROWS, all_baseless, find_status
from fastols.formula.design import Model
from fastols.formula.syntax import Node
from fastols.formula.terms import EACH_PREDICTOR
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.solver import EXPLAINED, RANK, RESIDUAL, Solution, solve
from fastols.kernels.state import NOBS, Allocator, State
from fastols.kernels.threads import over_ranges
from fastols.kernels.triangles import DOUBLE_TOLERANCE, SINGLE_TOLERANCE


class Sandwich(NamedTuple):
    """A robust covariance: σ²·R⁻¹·meat·R⁻ᵀ. The classical meat is the identity."""

    meat: Floats  # (models, p, p)
    df: Floats  # For t and F.


def solve_columns(
    state: State,
    columns: Sequence[int] | Ints,
    noise: Floats,
    threads: int,
    detailed: bool = False,
    redundant: Flags | None = None,
    allocate: Allocator = np.empty,
) -> Solution:
    """Regress the last of some columns of each state on the others. See the kernels' ``solve``."""
    solution = Solution.empty(state.size, len(columns) - 1, detailed, allocate)
    chosen, shared = np.array(columns), noise.strides[0] == 0

    def solve_some(some: slice) -> None:
        own = np.array(noise[:1] if shared else noise[some], order="C")
        solve(state.take(some), chosen, own, solution.take(some), redundant)

    cost = 15 + 2 * len(columns) ** 2 + len(columns) ** 3 / 50
    over_ranges(solve_some, state.size, cost, threads)
    return solution


def column_tolerance(model: Model, n_models: int) -> Floats:
    """How precise each column is: a float32 predictor that enters once, as it is, was rounded as such."""
    noise = np.broadcast_to(DOUBLE_TOLERANCE, (n_models, len(model.coefficients) + 1))
    singles = {Node("name", name) for name, kind in model.kinds.items() if kind == "single"}
    if not singles:
        return noise
    noise = noise.copy()
    nodes = (part.input for one in model.coefficients for part in one.column)
    uses = Counter(leaf for node in nodes if isinstance(node, Node) for leaf in node.walk())
    for place, one in enumerate(model.coefficients):
        node: Any = one.column[0].input if len(one.column) == 1 else None
        if node in singles and uses[node] == 1:
            noise[:, place] = SINGLE_TOLERANCE
        elif node == EACH_PREDICTOR.expression and uses[node] == 1:
            single = np.array(
                [node in singles and not uses[node] for node in model.design.each["predictor"]]
            )
            noise[single[model.design.choices("predictor", np.arange(n_models))], place] = (
                SINGLE_TOLERANCE
            )
    return noise


def _unnumbered() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Many models of one formula. Every array has a first axis for them."""

    model: Model
    state: State
    noise: Floats  # As for the solver: negative for a column that a search left out.
    selected: bool  # Whether any can be.
    solution: Solution  # NaN throughout for a model with no estimates.
    status: Indices
    threads: int
    group: Ints = field(default_factory=_unnumbered)  # Its key's position.
    lane: Ints = field(default_factory=_unnumbered)  # Which of the group's models.
    learnt: Mapping[Node, Floats] = field(default_factory=dict)
    sandwich: Sandwich | None = None

    @classmethod
    def solve(
        cls,
        model: Model,
        state: State,
        min_obs: int,
        threads: int,
        noise: Floats | None = None,
        known: Solution | None = None,
        allocate: Allocator = np.empty,
    ) -> "Fitted":
        selected = noise is not None
        noise = column_tolerance(model, state.size) if noise is None else noise
        solution = known or solve_columns(state, model.positions, noise, threads, allocate=allocate)
        status = np.empty(state.size, np.int32)

        def judge(some: slice) -> None:
            own = state.take(some), solution.take(some), noise[some]
            status[some] = find_status(model, *own, selected, min_obs)

        over_ranges(
            judge, state.size, 6 + 5 * len(model.coefficients) * len(model.factors), threads
        )
        fitted = cls(model, state, noise, selected, solution, status, threads)
        fitted.blank_failures()
        return fitted

    def blank_failures(self) -> None:
        if len(failed := np.flatnonzero(self.status <= TOO_FEW_ROWS)):
            for array in self.solution:
                array[failed] = np.nan

    def numbered(self, n_groups: int) -> "Fitted":
        """Note which group each model is of, given that each has as many."""
        lanes = self.size // max(n_groups, 1)
        if lanes == 1:
            return replace(self, group=np.arange(n_groups), lane=np.zeros(n_groups, np.int64))
        group, lane = np.divmod(np.arange(self.size), max(lanes, 1))
        return replace(self, group=group, lane=lane)

    def take(self, models: Ints) -> "Fitted":
        return replace(
            self,
            state=self.state.take(models),
            noise=self.noise[models],
            solution=self.solution.take(models),
            status=self.status[models],
            group=self.group[models],
            lane=self.lane[models],
            learnt={node: known[models] for node, known in self.learnt.items()},
            sandwich=self.sandwich and Sandwich(*(array[models] for array in self.sandwich)),
        )

    @property
    def size(self) -> int:
        return len(self.status)

    @property
    def lanes(self) -> Ints:
        """The lanes that any model is in; for no models, all those of the formula."""
        return (
            np.flatnonzero(np.bincount(self.lane))
            if self.size
            else np.arange(self.model.design.n_variants)
        )

    @property
    def has_estimates(self) -> Flags:
        return self.status > TOO_FEW_ROWS

    @cached_property
    def nobs(self) -> Floats:
        return self.state.counts[:, NOBS].copy()

    @cached_property
    def rank(self) -> Floats:
        return self.solution.summary[:, RANK].copy()

    @cached_property
    def df_resid(self) -> Floats:
        return self.nobs - self.rank

    @property
    def df_model(self) -> Floats:
        return self.rank - self.model.formula.intercept

    @property
    def df_test(self) -> Floats:
        """The denominator of t and F."""
        return self.df_resid if self.sandwich is None else self.sandwich.df

    @property
    def residual_norm(self) -> Floats:
        return self.solution.summary[:, RESIDUAL]

    @property
    def explained_norm(self) -> Floats:
        return self.solution.summary[:, EXPLAINED]

    @property
    def sigma(self) -> Floats:
        return self.residual_norm / np.sqrt(self.df_resid)

    @property
    def included(self) -> Flags:
        return self.noise[:, :-1] > 0

    @property
    def kept(self) -> Flags:
        """The columns that are neither aliased nor left out."""
        return ~np.isnan(self.solution.estimate)

    def reported(self, values: Floats) -> Floats:
        """Something of each coefficient as users see it: per day, and null without its baseline."""
        if any(unit != 1 for unit in self.model.units):
            values = values * self.model.units
        hidden = all_baseless(self.model, self.state, self.noise)
        return values if hidden is None else np.where(hidden, np.nan, values)

    @cached_property
    def detail(self) -> Solution:
        """The solution with its effects and R⁻¹, which are too large to keep unless needed."""
        return solve_columns(
            self.state, self.model.positions, self.noise, self.threads, detailed=True
        )

    @property
    def root_covariance(self) -> Floats:
        """R⁻¹, with zeros for the columns that are not kept."""
        kept = self.kept
        return np.where(kept[:, None, :] & kept[:, :, None], self.detail.inverse, 0.0)

    @property
    def whitening(self) -> Floats:
        """The matrix that makes the columns orthonormal, once they are centred if they can be."""
        return self.centred(self.root_covariance)

    def centred(self, inverse: Floats) -> Floats:
        """Restate R⁻¹, in place, for columns less their means, which the intercept plays no part in."""
        if self.model.formula.intercept:
            inverse[:, 0, 1:] = 0.0
        return inverse
