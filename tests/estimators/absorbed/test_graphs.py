"""The effects' equations, rank and singletons on plain arrays, beside dense linear algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastols.estimators.absorbed import equations
from fastols.estimators.absorbed.equations import Equations, Stage
from fastols.estimators.absorbed.rank import take_census, without_singletons
from fastols.kernels.effects.sweep import FIRST_COLUMN, table_stride


@st.composite
def graphs(draw):
    """Each effect's codes and levels' groups; and weights, some of which are 0."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_groups = draw(st.integers(1, 120)), draw(st.integers(1, 3))
    sizes = draw(st.lists(st.integers(1, 25), min_size=2, max_size=4))
    group = rng.integers(n_groups, size=n_rows)
    codes = [(group * size + rng.integers(size, size=n_rows)).astype(np.int32) for size in sizes]
    groups = [np.arange(n_groups, dtype=np.int32).repeat(size) for size in sizes]
    return codes, groups, rng.uniform(0.1, 10, n_rows) * (rng.random(n_rows) < 0.9)


def dummies(codes, groups):
    return np.hstack([np.eye(len(own))[rows] for rows, own in zip(codes, groups, strict=True)])


def swept(codes, groups, weights, x, threads=1):
    """The columns less their effects, the groups that failed, and the stage that was reached."""
    w = weights if len(weights) else np.ones(len(x))
    sums = np.zeros((sum(map(len, groups)), table_stride(x.shape[1])))
    for j, column in enumerate([w > 0, w, *(w * x.T)]):
        sums[:, j] = np.concatenate(
            [np.bincount(rows, column, len(own)) for rows, own in zip(codes, groups, strict=True)]
        )
    columns = slice(FIRST_COLUMN, FIRST_COLUMN + x.shape[1])
    tolerances = np.tile(1e-12 * np.sqrt(w @ x**2), (groups[0].max() + 1, 1))
    system = Equations(codes, groups, weights, threads)
    with np.errstate(all="ignore"):
        _, failed = system.solve(sums, tolerances)
    firsts = np.cumsum([0, *map(len, groups)])
    fitted = sum(sums[first + rows, columns] for first, rows in zip(firsts, codes, strict=False))
    return x - fitted, failed, system.stage


def one_group(*codes):
    groups = [np.zeros(rows.max() + 1, np.int32) for rows in codes]
    return [rows.astype(np.int32) for rows in codes], groups, np.empty(0)


@pytest.mark.parametrize("stage", [Stage(0, 500), Stage(3, 500), Stage(128, 3)])
@given(graph=graphs(), width=st.sampled_from([1, 9]))
def test_each_preconditioner_gives_the_projection(stage, graph, width):
    """With everything eliminated, the factor is exact, and so needs next to no steps."""
    codes, groups, weights = graph
    x, root = np.random.default_rng(0).normal(size=(len(weights), width)), np.sqrt(weights)[:, None]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "STAGES", (Stage(0, 0), stage))
        found, failed, _ = swept(codes, groups, weights, x)
    design = dummies(codes, groups)
    expected = x - design @ np.linalg.lstsq(design * root, x * root, rcond=1e-10)[0]
    assert not failed.any()
    np.testing.assert_allclose(found[weights > 0], expected[weights > 0], atol=1e-9)


def test_a_long_ring_is_factored_and_a_well_connected_graph_is_not():
    rng, rows = np.random.default_rng(1), np.arange(300_000)
    x = rng.normal(size=(len(rows), 1))
    found, failed, stage = swept(*one_group(rows // 2, (rows + 1) % len(rows) // 2), x)
    signs = (-1.0) ** rows[:, None]  # One cycle leaves one direction.
    np.testing.assert_allclose(found, signs * (signs * x).mean(), atol=1e-9)
    assert (failed.tolist(), stage) == ([False], 1)
    assert swept(*one_group(rows // 10, rng.integers(500, size=len(rows))), x)[2] == 0


def test_thin_tails_on_a_dense_core_converge_alike_on_any_threads():
    rng, rows = np.random.default_rng(2), np.arange(280_000)
    firms = np.where(rows < 200_000, rng.integers(1_000, size=len(rows)), rows % 3_001 + 999)
    graph = one_group(rows // 4, firms, rng.integers(5, size=len(rows)))
    x = rng.normal(size=(len(rows), 2))
    found, failed, stage = swept(*graph, x)
    assert (failed.tolist(), stage) == ([False], 1)
    assert all(np.abs(np.bincount(codes, found[:, 0])).max() < 1e-8 for codes in graph[0])
    np.testing.assert_array_equal(found, swept(*graph, x, threads=3)[0])


@given(graphs())
def test_the_rank_is_exact_for_two_effects_and_never_too_low(graph):
    codes, groups, weights = graph
    design, owner = dummies(codes, groups)[weights > 0], np.concatenate(groups)
    census, _ = take_census(codes, groups, weights, design.any(axis=0), owner.max() + 1, 1)
    effect = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    last_two = np.arange(len(groups)) >= len(groups) - 2
    of_two = census.rank(np.tile(last_two, (owner.max() + 1, 1)))
    for group, rank in enumerate(census.rank()):
        assert rank >= np.linalg.matrix_rank(design[:, owner == group])
        assert of_two[group] == np.linalg.matrix_rank(
            design[:, (owner == group) & last_two[effect]]
        )


@given(graphs())
def test_singletons_are_dropped_until_none_is_left(graph):
    codes, groups, weights = graph
    design, kept = dummies(codes, groups), weights > 0
    left, counts = without_singletons(codes, groups, weights, (kept @ design).astype(np.int64))
    while (alone := kept & (design @ (kept @ design == 1) > 0)).any():
        kept &= ~alone
    np.testing.assert_array_equal(left, weights * kept)
    np.testing.assert_array_equal(counts, kept @ design)


@pytest.mark.parametrize(("workers", "firms"), [(3_000, 199), (20_000, 53)])
def test_the_rounding_in_levels_of_many_rows_is_not_taken_for_a_pivot(workers, firms):
    rows = np.arange(10 * workers)
    graph = one_group(rows // 10, rows % firms, rows % 10)
    found, failed, _ = swept(*graph, np.random.default_rng(3).normal(size=(len(rows), 4)))
    assert not failed.any()
    assert all(np.abs(np.bincount(codes, found[:, 0])).max() < 1e-7 for codes in graph[0])
