"""The penalised kernels on states made by NumPy, in both layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from fastols.kernels import penalties
from fastols.kernels.objective import Objective
from fastols.kernels.penalties import Paths, cross_validate, fit_paths
from fastols.kernels.state import HIGH, LOW, NOBS, SHIFT, WEIGHT, State
from tests.penalties import Problem, problems
from tests.support import assert_close


def states_of(*some):
    width = some[0].x.shape[1] + 1
    states = State.empty(len(some), width, 0, width, np.zeros)
    for m, (x, y, w, *_) in enumerate(some):
        z = np.column_stack([x, y])
        mean = z[0] + w @ (z - z[0]) / w.sum()
        r = np.linalg.qr(np.sqrt(w)[:, None] * (z - mean), mode="r")
        states.counts[m, [NOBS, WEIGHT]] = len(w), w.sum()
        states.moments[m, [SHIFT, LOW, HIGH]] = mean, z.min(axis=0), z.max(axis=0)
        states.triangle[m, : len(r)] = r
    return states


def objective_of(problem):
    p, lead = problem.x.shape[1], int(problem.intercept)
    parts = (0.0, problem.penalised), (-np.inf, problem.lower), (np.inf, problem.upper)
    arrays = [np.concatenate([np.full(lead, first), np.full(p, rest)]) for first, rest in parts]
    return Objective(np.arange(-lead, p + 1), *arrays, problem.l1_ratio, problem.standardize)


def fit(some, path):
    objective = objective_of(some[0])
    out = Paths.empty(len(some), len(path), len(objective.lower))
    fit_paths(states_of(*some), objective, np.tile(np.array(path, float), (len(some), 1)), out)
    return out


def correlated(n, p, seed=0, common=1.0, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + common * rng.normal(size=(n, 1))
    y = x[:, ::2].sum(axis=1) - x[:, 1] + rng.normal(size=n)
    return Problem(x, y, rng.uniform(0.5, 2, n), **options)


def rows_of(problem, rows):
    return problem._replace(x=problem.x[rows], y=problem.y[rows], w=problem.w[rows])


@given(problems(), st.sampled_from([[0.3], [1e-3], [0.0], np.geomspace(2, 1e-4, 15)]))
def test_solutions_are_optimal(problem, path):
    path = np.multiply(path, problem.spreads()[1])
    out = fit([problem], path)
    assert (out.summary[..., penalties.VIOLATION] < 1e-9).all()
    for estimate, penalty in zip(out.estimate[0], path, strict=True):
        assert problem.violation(estimate, penalty) < 1e-9


@pytest.mark.parametrize(("n", "common"), [(600, 1), (600, 100), (60, 1)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_two_hundred_columns(n, common, l1_ratio):
    problem = correlated(n, 200, common=common, l1_ratio=l1_ratio)
    for penalty in (1, 1e-3):
        assert problem.violation(fit([problem], [penalty]).estimate[0, 0], penalty) < 1e-9


@pytest.mark.parametrize("p", [6, 50])
def test_a_box_that_excludes_zero_equals_scipy(p):
    lower = np.resize([0.2, -np.inf, -1], p)
    upper = np.resize([np.inf, -0.1, 0.5], p)
    problem = correlated(200, p, penalised=False, intercept=False, lower=lower, upper=upper)
    root = np.sqrt(problem.w)
    expected = lsq_linear(problem.x * root[:, None], problem.y * root, (lower, upper), "bvls")
    out = fit([problem], [0])
    assert_close(out.estimate[0, 0], expected.x, 1e-10)
    assert_close(out.summary[0, 0, penalties.RESIDUAL], np.sqrt(2 * expected.cost))
    assert (np.isin(out.estimate[0, 0], [*lower, *upper]) == (expected.active_mask != 0)).all()


@pytest.mark.parametrize("p", [6, 50])
def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix(p):
    problem = correlated(80, p, l1_ratio=0.5)
    out = fit([problem], [0.5])
    active = out.estimate[0, 0, 1:] != 0
    covariance = np.cov(problem.x[:, active].T, aweights=problem.w)
    gram = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    ridge = 0.25 / problem.spreads()[1] * np.eye(len(gram))
    assert 1 < active.sum() == out.summary[0, 0, penalties.NONZERO] < p
    assert_close(out.summary[0, 0, penalties.DF_MODEL], np.linalg.solve(gram + ridge, gram).trace())


@pytest.mark.parametrize("p", [6, 50])
def test_a_lasso_gives_a_repeated_column_nothing(p):
    problem = correlated(200, p)
    problem.x[:, 4] = 3 * problem.x[:, 0]
    estimates = fit([problem], np.geomspace(1, 1e-3, 8)).estimate[0]
    assert estimates[:, 1].all() and not estimates[:, 5].any()


def test_a_model_does_not_depend_on_its_neighbours():
    some = [correlated(10 + 3 * seed, 14, seed) for seed in range(11)]
    path = np.geomspace(2, 1e-3, 20)
    alone = np.concatenate([fit([one], path).estimate for one in some])
    np.testing.assert_array_equal(fit(some, path).estimate, alone)


@pytest.mark.parametrize(("p", "intercept"), [(5, True), (5, False), (45, True)])
def test_cross_validation_equals_refitting_without_each_fold(p, intercept):
    some = [correlated(60, p, seed, l1_ratio=0.7, intercept=intercept) for seed in range(9)]
    deals = [np.arange(60) % (2 + seed % 5) for seed in range(9)]
    path, pairs = np.geomspace(2, 0.01, 6), list(zip(some, deals, strict=True))
    folds = states_of(*(rows_of(one, deal == f) for one, deal in pairs for f in np.unique(deal)))
    starts = np.cumsum([0.0, *(deal.max() + 1 for deal in deals)])
    out = np.empty((9, 6, penalties.N_SUMMARIES))
    cross_validate(folds, starts, objective_of(some[0]), np.tile(path, (9, 1)), np.ones(9), out)
    for (one, deal), scores in zip(pairs, out, strict=True):
        errors, weights = [], np.bincount(deal, one.w)
        for f in np.unique(deal):
            b, (x, y, w, *_) = (
                fit([rows_of(one, deal != f)], path).estimate[0],
                rows_of(one, deal == f),
            )
            predicted = b[:, int(intercept) :] @ x.T + intercept * b[:, :1]
            errors.append((y - predicted) ** 2 @ w / w.sum())
        mean = np.average(errors, axis=0, weights=weights)
        assert_close(scores[:, penalties.MEAN_ERROR], mean)
        assert_close(scores[:, penalties.SCATTER], weights @ (errors - mean) ** 2)
