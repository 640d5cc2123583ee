"""Wald tests of linear restrictions on the coefficients."""

from collections.abc import Sequence

import numpy as np

from fastols.estimators.aliasing import combinations
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import without_baseline
from fastols.formula.coding import CodedTerm
from fastols.formula.hypotheses import Restriction
from fastols.inference.coefficients import errors_of
from fastols.inference.distributions import f_tail
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.quadratics import wald_statistics
from fastols.kernels.threads import over_ranges


def joint_f(
    fitted: Fitted, loadings: Floats, gaps: Floats, after: int = 0
) -> tuple[Floats, Floats]:
    """F and its numerator df, for combinations of the effects that are ``gaps`` from their nulls.

    With ``after``, it tests what the others add to that many, which are independent or zero.
    """
    peak = np.abs(loadings).max(axis=2, initial=0.0)
    n_before = np.count_nonzero(peak[:, :after], axis=1)
    peak[peak == 0] = 1.0
    loadings = np.ascontiguousarray(loadings / peak[:, :, None])
    gaps = np.ascontiguousarray(gaps / peak / fitted.scale[:, None])
    size = max(loadings.shape[1:])
    meat = np.empty((0, 0, 0)) if fitted.meat is None else fitted.meat
    out = np.empty((fitted.size, 2))

    def test_some(some: slice) -> None:
        wald_statistics(
            loadings[some], gaps[some], meat[some], out[some], np.empty((size + 1, size))
        )

    over_ranges(test_some, fitted.size, 20 + 2 * size**3, fitted.threads)
    statistic, df = out.T
    if fitted.meat is not None:  # G clusters estimate at most G − 1 directions.
        statistic = np.where(df <= fitted.df_test, statistic, np.nan)
    if after:  # The kernel leaves the gaps whitened in turn, so no subtraction is needed.
        place = np.arange(gaps.shape[1])
        added = (place >= n_before[:, None]) & (place < df[:, None])
        statistic, df = np.square(gaps).sum(axis=1, where=added) + statistic * 0.0, df - n_before
    return statistic / df, df


def wald_test(fitted: Fitted, restrictions: Sequence[Restriction]) -> dict[str, Floats]:
    """The joint test of some restrictions, and for one, its estimate and error.

    A term's restrictions leave out its aliased columns; any other needs all that it names.
    """
    shape = len(restrictions), fitted.kept.shape[1]
    weights = np.array([one.weights for one in restrictions]).reshape(shape)
    targets = np.array([one.target for one in restrictions])
    scaled = weights * fitted.model.units
    loadings = scaled @ fitted.root_covariance
    gaps = np.einsum("mp,qp->mq", np.nan_to_num(fitted.estimate), scaled) - targets
    undefined = ~fitted.has_estimates
    unknown = {term: _unknown(fitted, term) for term in {one.term for one in restrictions}}
    for one, named in zip(restrictions, weights != 0, strict=True):
        undefined |= unknown[one.term][:, named].any(axis=1)
    f, df = joint_f(fitted, loadings, gaps)
    f[undefined] = df[undefined] = np.nan
    result = {"df": df, "f_value": f, "p_value": f_tail(f, df, fitted.df_test, fitted.threads)}
    if len(restrictions) == 1:
        known = np.where(df > 0, 0.0, np.nan)
        result |= {
            "estimate": gaps[:, 0] + known,
            "std_error": errors_of(fitted, loadings)[:, 0] + known,
        }
    return result


def _unknown(fitted: Fitted, term: CodedTerm | None) -> Flags:
    """The coefficients that a term's restrictions, or else an equation, cannot be stated in."""
    if term is None:
        return np.isnan(fitted.reported(fitted.estimate))
    # That a factor's levels do not differ is the same claim from any baseline.
    unknown = np.zeros_like(fitted.kept)
    for factor in set(fitted.model.factors) - term.contrasted:
        hidden = without_baseline(fitted.model, fitted.states, fitted.selection, factor)
        if hidden is not None:
            unknown |= hidden
    if fitted.hidden is not None:  # Columns outside the term were dropped in its favour.
        outside = [one.term != term for one in fitted.model.coefficients]
        links = combinations(fitted.model, fitted.states, fitted.tolerance, fitted.detail)
        unknown |= links[:, :, outside].any(axis=2) & fitted.hidden
    return unknown
