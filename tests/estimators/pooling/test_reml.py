"""The likelihood's kernels and its optimiser, on plain arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastols.estimators.pooling.reml import CONVERGED, UNBOUNDED, Likelihood, minimise
from tests.estimators.pooling.dense_reml import MixedModel
from tests.support import assert_close

ONE = np.ones(1, bool)


@pytest.fixture(autouse=True)
def nan_stands_for_null():
    with np.errstate(all="ignore"):
        yield


def simulate(rng, rows, q, sd=1.0):
    """The evidence of groups with these numbers of rows, and unit variance."""
    evidence = np.zeros((len(rows), q, q + 1))
    for own, n in zip(evidence, rows, strict=True):
        x = rng.normal(size=(n, q))
        y = x @ (3 + sd * rng.normal(size=q)) + rng.normal(size=n)
        own[: min(n, q)] = np.linalg.qr(np.column_stack([x, y]), "r")[:q]
    return evidence


def likelihood_of(evidence, pools, threads=1):
    return Likelihood(evidence, np.array(pools, float), np.zeros(max(pools) + 1, int), threads)


def dense(evidence, pools):
    q = evidence.shape[1]
    return MixedModel(evidence[..., :q], evidence[..., q], np.ones(len(pools)), range(q), pools)


@st.composite
def problems(draw):
    """Pools that each have a full group, and others that may be singular or empty; and an L."""
    q, rng = draw(st.integers(1, 4)), np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.integers(1, 10), min_size=1, max_size=10))
    rows = [n for size in sizes for n in (q + 2, *rng.integers(0, q + 4, size - 1))]
    root = np.triu(rng.normal(size=(q, q)), 1) / 2 + np.diag(rng.uniform(0.3, 2, q))
    return simulate(rng, rows, q), np.repeat(np.arange(len(sizes)), sizes), root


@settings(max_examples=25)
@given(problems())
def test_the_deviance_and_its_gradient_are_the_dense_ones(problem):
    evidence, pools, root = problem
    found = likelihood_of(evidence, pools).evaluate(root[None], ONE)
    twin = dense(evidence, pools)
    assert_close(found.deviance, [twin.deviance(root @ root.T)], 1e-9, 1e-9)

    identity, step = np.eye(len(root)), 1e-5 * (root + root.T)
    up, down = (twin.deviance(root @ (identity + sign * step) @ root.T) for sign in (1, -1))
    assert_close(
        np.sum((found.spare - found.scatter - identity) * step), (up - down) / 2, 1e-5, 1e-9
    )


def test_the_curvature_is_exact_for_groups_that_are_alike():
    rng = np.random.default_rng(1)
    evidence, pools = simulate(rng, [5] * 12, 3), np.arange(12) // 3
    evidence[:, :, :3] = evidence[0, :, :3]
    step = rng.normal(size=(3, 3)) * 1e-4
    step += step.T
    curvature = likelihood_of(evidence, pools).evaluate(np.eye(3)[None], ONE).curvature[0]
    up, at, down = (dense(evidence, pools).deviance(np.eye(3) + k * step) for k in (1, 0, -1))
    assert_close(step.ravel() @ (curvature + np.eye(9)) @ step.ravel(), up - 2 * at + down, 1e-4)


@settings(max_examples=15)
@given(problems())
def test_distances_and_priors_are_those_of_leaving_each_group_out(problem):
    evidence, pools, root = problem
    likelihood, q, spread = likelihood_of(evidence, pools), len(root), root @ root.T
    likelihood.groups.informs[2::3] = 0
    likelihood.evaluate(root[None], ONE)
    distances, (priors, shrinkage) = likelihood.distances(ONE), likelihood.priors(root[None])

    u, c = evidence[..., :q], evidence[..., q:]
    weighted = u.mT @ np.linalg.inv(np.eye(q) + u @ spread @ u.mT)
    for g in range(len(pools)):
        others = (pools == pools[g]) & (likelihood.groups.informs > 0) & (np.arange(len(u)) != g)
        information = (weighted @ u)[others].sum(axis=0)
        if np.linalg.eigvalsh(information)[0] < 1e-3:
            continue
        mean = np.linalg.solve(information, (weighted @ c)[others].sum(axis=0))
        prior, gap = spread + np.linalg.inv(information), c[g] - u[g] @ mean
        distance = gap.T @ np.linalg.solve(np.eye(q) + u[g] @ prior @ u[g].T, gap)
        assert_close(distances[g], distance.item(), 1e-7, 1e-9)
        assert_close(np.linalg.inv(priors[g, :, :q].T @ priors[g, :, :q]), prior, 1e-7, 1e-9)
        assert_close(np.linalg.solve(priors[g, :, :q], priors[g, :, q:]), mean, 1e-7, 1e-9)
        given_mean = np.linalg.inv(np.linalg.inv(spread) + u[g].T @ u[g])
        assert_close(shrinkage[g], np.diag(given_mean) / np.diag(spread))


@pytest.mark.parametrize("start", [1.0, 1e8])
@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_the_optimum_is_that_of_a_general_optimiser(sd, start):
    rng = np.random.default_rng(2)
    evidence, pools = simulate(rng, rng.integers(1, 30, 18), 2, sd), np.arange(18) // 6
    roots = start * np.eye(2)[None]
    assert minimise(likelihood_of(evidence, pools), roots, ONE) == [CONVERGED]
    assert_close(roots[0] @ roots[0].T, dense(evidence, pools).best_spread(), 1e-4, 1e-7)


@pytest.mark.parametrize(("q", "groups", "sd"), [(1, 3, 0.3), (2, 3, 1), (8, 8, 0.5), (3, 20, 1e9)])
def test_every_search_converges_with_few_or_very_precise_groups(q, groups, sd):
    rng, variants = np.random.default_rng(3), 40
    evidence = simulate(rng, rng.integers(q, 200, variants * groups), q, sd)
    pools = np.repeat(np.arange(variants, dtype=float), groups)
    likelihood = Likelihood(evidence, pools, np.arange(variants), 1)
    roots = np.tile(3 * sd * np.eye(q), (variants, 1, 1))
    assert (minimise(likelihood, roots, np.ones(variants, bool)) == CONVERGED).all()


@pytest.mark.parametrize("pools", [[0], [0, 0], [0, 1, 2], [0, 0, 1, 2]])
def test_fewer_than_two_groups_to_spare_have_no_optimum(pools):
    evidence = simulate(np.random.default_rng(4), [9] * len(pools), 2)
    assert minimise(likelihood_of(evidence, pools), np.eye(2)[None], ONE) == [UNBOUNDED]


def test_groups_with_one_row_each_need_more_to_spare():
    evidence = simulate(np.random.default_rng(4), [1] * 3, 2)
    assert minimise(likelihood_of(evidence, [0] * 3), np.eye(2)[None], ONE) == [UNBOUNDED]


def test_many_spans_give_the_closed_form_on_any_number_of_threads():
    """With one coefficient and equal errors, the optimum is the root of a quadratic."""
    size = 50_001
    c = np.random.default_rng(5).normal(7, 2, size)
    evidence, roots = np.column_stack([np.ones(size), c])[:, None], np.ones((3, 1, 1, 1))
    for threads, root in enumerate(roots, 1):
        minimise(likelihood_of(evidence, [0] * size, threads), root, ONE)
    assert roots[0] == roots[1] == roots[2]
    expected = np.roots([size - 2, size - 3 - size * c.var(), -1]).max()
    assert_close(roots[0].item() ** 2, expected, 1e-7)
