"""Which coefficients the rows identify, where some columns are combinations of others.

The solver drops the last column of each combination, and so gives the others values that depend on
the order of the terms. Predictions use those values; users do not see them.
"""

import numpy as np

from fastols.estimators.family import Family
from fastols.estimators.status import NOT_CONVERGED, OK
from fastols.formula.design import Model
from fastols.kernels.compiler import Flags, Floats, Indices, Ints
from fastols.kernels.solver import Solution
from fastols.kernels.threads import over_ranges
from fastols.kernels.triangles import DOUBLE_TOLERANCE
from fastols.states.states import Triangles

_NEARLY = 1e-8


def combinations(model: Model, states: Triangles, tolerance: Floats, detail: Solution) -> Flags:
    """[model, i, j]: whether kept column i takes part in the combination that aliases column j.

    With v that combination, leaving out i would leave j a residual of |vᵢ| times i's distance from
    the other columns, which is 1 / its unit error. So i takes part if that is more than rounding.
    """
    root = states.root(model.positions[:-1])
    peak = np.abs(root).max(axis=1, initial=1e-300)
    norms = peak * np.linalg.norm(root / peak[:, None, :], axis=1)  # Squares stay in range.
    sizes = np.abs(detail.inverse) * np.isnan(detail.estimate)[:, None, :]
    rounding = np.einsum("mij,mi->mj", sizes, tolerance[:, :-1] * norms)
    return sizes > rounding[:, None, :] * detail.unit_error[:, :, None]


def hidden_coefficients(
    family: Family,
    model: Model,
    tolerance: Floats,
    selection: Flags | None,
    estimate: Floats,
    status: Indices,
    absent: Flags | None,
    threads: int,
) -> Flags | None:
    """The estimates that take part in a combination, or are measured from an ``absent`` baseline.

    As in R, a constant beside an intercept costs no other coefficient, and nor does the last of a
    redundant set of 0/1 columns, which is their baseline.
    """
    states, columns = family.states, model.positions[:-1]
    suspects = np.flatnonzero((status != OK) & (status > NOT_CONVERGED))
    if not len(suspects):
        return absent
    low, high = (
        bound[suspects[:, None], columns] for bound in (family.plain.low, family.plain.high)
    )
    harmless = (low == high) & ((low == 0) | model.formula.has_constant)
    aliased = np.isnan(estimate[suspects]) & ~harmless
    if selection is not None:
        aliased &= selection[suspects]
    if not aliased.any():
        return absent
    if ((low == 0) | (low == 1))[aliased].any():
        variants = family.numbering[1][suspects] % model.design.n_variants
        if (baselines := model.baselines) is None:
            pooled = family.pool() if family.pool else pool_states(family, model)
            baselines = find_baselines(model, pooled, threads)
        aliased &= ~baselines[variants]
    affected = aliased.any(axis=1)
    suspects, aliased = suspects[affected], aliased[affected]
    hidden = np.zeros(estimate.shape, np.bool_) if absent is None else absent

    def mark(some: slice) -> None:
        models = suspects[some]
        own, included = states.take(models), None if selection is None else selection[models]
        detail = own.solve(model.positions, tolerance[models], 1, included, detailed=True)
        links = combinations(model, own, tolerance[models], detail) & aliased[some, None, :]
        if model.formula.intercept:  # A column may be constant but for rounding.
            links &= links[:, 1:].any(axis=1, keepdims=True)
        hidden[models] |= links.any(axis=2)

    over_ranges(mark, len(suspects), 200 + 20 * len(columns) ** 2, threads)
    return hidden


def pool_states(family: Family, model: Model) -> Triangles:
    """The state of all the valid groups' rows, in each variant."""
    states, n_variants = family.plain, model.design.n_variants
    pooled = Triangles.of_no_rows(n_variants, states.shape)
    targets: Ints = np.where(states.is_invalid, -1, family.numbering[1] % n_variants)
    pooled.merge(states, targets)
    return pooled


def find_baselines(model: Model, pooled: Triangles, threads: int) -> Flags:
    """(variants, p): the last of each redundant set of 0/1 columns that sums to one in every row."""
    first = int(model.formula.intercept)
    columns = [-1, *model.positions[first:]]
    included = np.pad(_is_binary(pooled, columns[1:-1]), ((0, 0), (1, 0)), constant_values=True)
    tolerance = np.broadcast_to(DOUBLE_TOLERANCE, (pooled.size, len(columns)))
    detail = pooled.solve(columns, tolerance, threads, included, detailed=True)
    # Such a set's combination is −1 for the intercept, and 1 for each member.
    combination = detail.inverse[:, :, 1:]
    members = np.minimum(np.abs(combination[:, 1:]), np.abs(combination[:, 1:] - 1)) < _NEARLY
    last = np.isnan(detail.estimate[:, 1:]) & members.all(axis=1)
    last &= np.abs(combination[:, 0] + 1) < _NEARLY
    if not model.formula.has_constant:  # The first set stands in for the intercept.
        last &= last.cumsum(axis=1) > 1
    return np.pad(last, ((0, 0), (first, 0)))


def _is_binary(states: Triangles, columns: list[int]) -> Flags:
    """Whether columns hold only 0 and 1: no other values in [0, 1] have as large a variance."""
    mean, low, high = states.means[:, columns], states.low[:, columns], states.high[:, columns]
    variance = np.square(states.r[:, :, columns]).sum(axis=1) / states.weight[:, None]
    return (low >= 0) & (high <= 1) & (variance >= (1 - _NEARLY) * mean * (1 - mean))
