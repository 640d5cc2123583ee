"""Wald tests of linear restrictions on the coefficients."""

from collections.abc import Sequence

import numpy as np

from fastols.estimators.fitted import Fitted
from fastols.estimators.status import baseless
from fastols.formula.hypotheses import Restriction
from fastols.inference.coefficients import errors_of
from fastols.inference.distributions import f_tail
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.quadratics import wald_statistics
from fastols.kernels.threads import over_ranges


def joint_f(fitted: Fitted, loadings: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """F and its numerator df, for combinations of the effects that are ``gaps`` from their nulls."""
    peak = np.abs(loadings).max(axis=2, initial=0.0)
    peak[peak == 0] = 1.0
    loadings = np.ascontiguousarray(loadings / peak[:, :, None])
    gaps = np.ascontiguousarray(gaps / peak / fitted.sigma[:, None])
    size = max(loadings.shape[1:])
    meat = np.empty((0, 0, 0)) if fitted.sandwich is None else fitted.sandwich.meat
    out = np.empty((fitted.size, 2))

    def test_some(some: slice) -> None:
        wald_statistics(
            loadings[some], gaps[some], meat[some], out[some], np.empty((size + 1, size))
        )

    over_ranges(test_some, fitted.size, 20 + 2 * size**3, fitted.threads)
    statistic, df = out.T
    if fitted.sandwich is not None:  # G clusters estimate at most G − 1 directions.
        statistic = np.where(df <= fitted.sandwich.df, statistic, np.nan)
    return statistic / df, df


def wald_test(fitted: Fitted, restrictions: Sequence[Restriction]) -> dict[str, Floats]:
    """A term's restrictions leave out its aliased columns; any other needs all that it names."""
    weights = np.array([one.weights for one in restrictions]).reshape(
        len(restrictions), fitted.kept.shape[1]
    )
    targets = np.array([one.target for one in restrictions])
    scaled = weights * fitted.model.units
    loadings = scaled @ fitted.root_covariance
    gaps = np.einsum("mp,qp->mq", np.nan_to_num(fitted.solution.estimate), scaled) - targets
    undefined = ~fitted.has_estimates
    for one, named in zip(restrictions, weights != 0, strict=True):
        undefined |= _unknown(fitted, one)[:, named].any(axis=1)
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


def _unknown(fitted: Fitted, restriction: Restriction) -> Flags:
    """The coefficients that a restriction cannot be stated in."""
    if restriction.term is None:
        return np.isnan(fitted.reported(fitted.solution.estimate))
    # That a factor's levels do not differ is the same claim from any baseline.
    unknown = np.zeros_like(fitted.kept)
    for factor in set(fitted.model.factors) - restriction.term.contrasted:
        if (hidden := baseless(fitted.model, fitted.state, fitted.noise, factor)) is not None:
            unknown |= hidden
    return unknown
