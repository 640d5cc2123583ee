"""Subset search on one group's triangular factor: branch and bound, and stepwise."""

import math
from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Flags, Floats, Ints, kernel, onward, routine
from fastols.kernels.triangles import (
    DOUBLE_TOLERANCE,
    drop_column,
    regress,
    rotate_in,
    rounding_noise,
)

AIC, BIC, ADJUSTED = range(3)
_TIE = 1e-11  # Scores are logarithms of a sum of squares; within this they are equal.


class Rules(NamedTuple):
    """What is alike in every group."""

    first_column: Ints  # (terms + 1): the columns before the first term's are the intercept.
    needs: Flags  # (terms, terms): [t, u] if term t may enter only with u.
    forced: Flags
    max_terms: int
    criterion: int
    stop: Flags  # Another thread sets its one item to end the search.


class Problem(NamedTuple):
    """One group's regression."""

    root: Floats  # (rows, p + 1): its cross-products are those of the columns and the response.
    norms: Floats  # (p + 1)
    tolerance: Floats  # (p + 1): as for the solver.
    sizes: Ints  # (terms): how many coefficients R would give each term in this group.
    nobs: int
    degenerate: bool  # The full model is aliased or exact; if not, no subset is.
    exact: bool


class Leaders(NamedTuple):
    """The best subsets so far, best first."""

    chosen: Flags  # (top, terms)
    keys: Floats  # (top, 3): the score, the rank, the number of terms. Unused places are infinite.


class Work(NamedTuple):
    """Scratch space for one group's search."""

    triangles: Floats  # (depth, p + 1, p + 1)
    columns: Ints  # The problem's column at each position of a triangle.
    vectors: Floats  # (4, p + 1)
    path: Ints  # (depth, 4)
    chosen: Flags  # (terms)
    order: Ints  # (terms)


_ROW, _PIVOT, _SLOPE, _NOISE = range(4)
_NEXT, _POSITION, _RANK, _SIZE = range(4)  # Along ``Work.path``.


@routine
def _score(problem: Problem, criterion: int, residual: float, rank: int) -> float:
    """A criterion, over n and less a constant: lower is better, and −∞ is a perfect fit."""
    n = problem.nobs
    if rank >= n:
        return np.inf
    if criterion == ADJUSTED:
        return 2.0 * math.log(residual) - math.log(n - rank)
    return 2.0 * math.log(residual) + rank * (2.0 if criterion == AIC else math.log(n)) / n


Key = tuple[float, float, float]


@routine
def _compare(key: Key, other: Key) -> int:
    """Negative if ``key`` is better. Ties go to the lower rank, then to fewer terms."""
    if key[0] != other[0] and abs(key[0] - other[0]) > _TIE:
        return -1 if key[0] < other[0] else 1
    if key[1] != other[1]:
        return -1 if key[1] < other[1] else 1
    return 0 if key[2] == other[2] else -1 if key[2] < other[2] else 1


@routine
def _place_key(leaders: Leaders, place: int) -> Key:
    return leaders.keys[place, 0], leaders.keys[place, 1], leaders.keys[place, 2]


@routine
def _offer(leaders: Leaders, key: Key, chosen: Flags) -> None:
    """Put a subset in its place among the leaders. The last tie goes to the earlier terms."""
    place = len(leaders.keys)
    if key[0] == np.inf:
        return
    while place > 0:
        order = _compare(key, _place_key(leaders, place - 1))
        for term in range(len(chosen)):
            if order == 0 and chosen[term] != leaders.chosen[place - 1, term]:
                order = -1 if chosen[term] else 1
        if order == 0:
            return  # It is there already.
        if order > 0:
            break
        place -= 1
    for lower in range(len(leaders.keys) - 1, place - 1, -1):
        for k in range(3):
            leaders.keys[lower, k] = leaders.keys[lower - 1, k] if lower > place else key[k]
        for term in range(len(chosen)):
            leaders.chosen[lower, term] = (
                leaders.chosen[lower - 1, term] if lower > place else chosen[term]
            )


@routine
def _arrange(root: Floats, columns: Ints, triangle: Floats, row: Floats) -> None:
    """Triangularise some columns of ``root``, in the given order."""
    for i in range(len(triangle)):
        for j in range(len(triangle)):
            triangle[i, j] = 0.0
    for i in range(len(root)):
        for k in range(len(triangle)):
            row[k] = root[i, columns[k]]
        rotate_in(triangle, row, 0)


@routine
def _include(problem: Problem, triangle: Floats, start: int, stop: int, work: Work) -> int:
    """Take the columns at these positions into the model. Returns the rank that they add."""
    if not problem.degenerate:
        return stop - start
    pivots, slopes, noises = work.vectors[_PIVOT], work.vectors[_SLOPE], work.vectors[_NOISE]
    added = 0
    for j in range(start, stop):
        regress(triangle, pivots, j, slopes)
        for i in range(j + 1):
            noises[i] = problem.norms[work.columns[i]] * problem.tolerance[work.columns[i]]
        if abs(triangle[j, j]) <= rounding_noise(slopes, noises, j):
            pivots[j] = 0.0
            drop_column(triangle, work.vectors[_ROW], j, True)
        else:
            pivots[j] = 1.0 / triangle[j, j]
            added += 1
    return added


@routine
def _residual(problem: Problem, triangle: Floats, position: int, work: Work) -> float:
    """The norm of the response's residual on the columns before ``position``; 0 if only noise."""
    y, squares = len(triangle) - 1, 0.0
    for i in range(position, y + 1):
        squares += triangle[i, y] * triangle[i, y]
    if problem.exact:
        pivots, slopes, noises = work.vectors[_PIVOT], work.vectors[_SLOPE], work.vectors[_NOISE]
        for i in range(y):
            pivots[i] = pivots[i] if i < position else 0.0
            noises[i] = problem.norms[work.columns[i]] * DOUBLE_TOLERANCE
        noises[y] = problem.norms[-1] * problem.tolerance[-1]
        regress(triangle, pivots, y, slopes)
        if math.sqrt(squares) <= rounding_noise(slopes, noises, y):
            return 0.0
    return math.sqrt(squares)


@routine
def _list_columns(rules: Rules, order: Ints, wanted: Flags, columns: Ints) -> int:
    """List the intercept, the columns of the wanted terms, and the response. Returns how many."""
    columns[0], count = 0, rules.first_column[0]
    for term in order:
        for column in range(
            rules.first_column[term], rules.first_column[term + 1] if wanted[term] else 0
        ):
            columns[count] = column
            count += 1
    columns[count] = rules.first_column[-1]
    return count + 1


@routine
def _may_enter(rules: Rules, chosen: Flags, term: int) -> bool:
    missing = False
    for other in range(len(chosen)):
        missing |= rules.needs[term, other] and not chosen[other]
    return not missing


@routine
def _may_leave(rules: Rules, chosen: Flags, term: int) -> bool:
    needed = rules.forced[term]
    for other in range(len(chosen)):
        needed |= rules.needs[other, term] and chosen[other]
    return not needed


@routine
def _branch_and_bound(problem: Problem, rules: Rules, leaders: Leaders, work: Work) -> None:
    """Visit the subsets depth first, adding terms in ``work.order``, which starts with the forced.

    A node's triangle has its own terms first, then those it may still add. The last diagonal entry
    is thus the least residual of all subsets below it, and dropping a term can only raise that.
    """
    n_terms, n_forced, y = len(work.order), 0, len(work.columns) - 1
    for term in range(n_terms):
        work.chosen[term] = True
        n_forced += rules.forced[term]
    _list_columns(rules, work.order, work.chosen, work.columns)
    for term in range(n_terms):
        work.chosen[term] = False
    _arrange(problem.root, work.columns, work.triangles[0], work.vectors[_ROW])
    path, intercept = work.path, rules.first_column[0]
    path[0, _NEXT], path[0, _POSITION], path[0, _SIZE] = 0, intercept, intercept
    path[0, _RANK] = _include(problem, work.triangles[0], 0, intercept, work)
    depth, arrived = 0, True  # The depth is the number of terms chosen.
    while depth >= 0 and not rules.stop[0]:
        triangle, place = work.triangles[depth], path[depth, _NEXT]
        position, rank = path[depth, _POSITION], path[depth, _RANK]
        if arrived and depth >= n_forced and depth + intercept > 0:
            score = _score(
                problem, rules.criterion, _residual(problem, triangle, position, work), rank
            )
            _offer(leaders, (score, float(rank), float(depth)), work.chosen)
        least = abs(triangle[y, y])
        if problem.exact and least <= 2.0**-20 * problem.norms[-1]:
            least = 0.0
        least_rank = rank if problem.degenerate else rank + 1
        bound = _score(problem, rules.criterion, least, least_rank), float(least_rank), depth + 1.0
        hopeless = (
            bound[0] == np.inf or _compare(bound, _place_key(leaders, len(leaders.keys) - 1)) > 0
        )
        if place == n_terms or depth == rules.max_terms or hopeless or depth < min(place, n_forced):
            depth, arrived = depth - 1, False
            if depth >= 0:
                _pass_over(rules, depth, work)
            continue
        term = work.order[place]
        size = path[depth, _SIZE] + problem.sizes[term]
        arrived = size <= problem.nobs and _may_enter(rules, work.chosen, term)
        if not arrived:
            _pass_over(rules, depth, work)
            continue
        child = work.triangles[depth + 1]
        for i in range(0 if problem.degenerate else position, y + 1):
            for j in onward(i, y + 1):
                child[i, j] = triangle[i, j]
        stop = position + rules.first_column[term + 1] - rules.first_column[term]
        work.chosen[term], depth = True, depth + 1
        path[depth, _NEXT], path[depth, _POSITION], path[depth, _SIZE] = place + 1, stop, size
        path[depth, _RANK] = rank + _include(problem, child, position, stop, work)


@routine
def _pass_over(rules: Rules, depth: int, work: Work) -> None:
    """Drop a node's next term from its triangle, and move on to the one after."""
    path = work.path[depth]
    term = work.order[path[_NEXT]]
    work.chosen[term] = False
    path[_NEXT] += 1
    for _ in range(rules.first_column[term], rules.first_column[term + 1]):
        drop_column(work.triangles[depth], work.vectors[_ROW], path[_POSITION], True)
        work.vectors[_PIVOT, path[_POSITION]] = 0.0
        path[_POSITION] += 1


@routine
def _assess(problem: Problem, rules: Rules, leaders: Leaders, work: Work) -> Key:
    """Fit the chosen terms, and offer them to the leaders."""
    count = _list_columns(rules, work.order, work.chosen, work.columns)
    triangle = work.triangles[0, :count, :count]
    _arrange(problem.root, work.columns, triangle, work.vectors[_ROW])
    rank = _include(problem, triangle, 0, count - 1, work)
    score = _score(problem, rules.criterion, _residual(problem, triangle, count - 1, work), rank)
    n_terms, size = 0, rules.first_column[0]
    for term in range(len(work.chosen)):
        n_terms += work.chosen[term]
        size += problem.sizes[term] * work.chosen[term]
    key = (score if size <= problem.nobs else np.inf), float(rank), float(n_terms)
    if n_terms <= rules.max_terms and n_terms + rules.first_column[0] > 0:
        _offer(leaders, key, work.chosen)
    return key


@routine
def _step(
    problem: Problem, rules: Rules, leaders: Leaders, work: Work, adds: bool, removes: bool
) -> None:
    """Make the best single change until none helps, from the forced terms or else from all."""
    chosen = work.chosen
    for term in range(len(chosen)):
        chosen[term], work.order[term] = rules.forced[term] or not adds, term
    current = _assess(problem, rules, leaders, work)
    for _ in range(1000 + 2 * len(chosen)):  # Near-ties could otherwise go round in circles.
        best, best_term = (np.inf, np.inf, np.inf), -1
        for term in range(len(chosen) - 1, -1, -1):
            if rules.stop[0]:
                return
            if chosen[term]:
                allowed = removes and _may_leave(rules, chosen, term)
                allowed &= current[2] + rules.first_column[0] > 1
            else:
                allowed = adds and current[2] < rules.max_terms and _may_enter(rules, chosen, term)
            if allowed:
                chosen[term] = not chosen[term]
                key = _assess(problem, rules, leaders, work)
                if _compare(key, best) < chosen[term]:  # In a tie, earlier terms enter and stay.
                    best, best_term = key, term
                chosen[term] = not chosen[term]
        must_move = current[2] > rules.max_terms or current[2] + rules.first_column[0] == 0
        if best_term < 0 or not (must_move or _compare(best, current) < 0):
            return
        chosen[best_term], current = not chosen[best_term], best


class Problems(NamedTuple):
    """A ``Problem`` for each of many groups, and the order in which to try its terms."""

    root: Floats
    norms: Floats
    tolerance: Floats
    sizes: Ints
    nobs: Ints
    degenerate: Flags
    exact: Flags
    order: Ints


@routine
def _problem(many: Problems, g: int) -> Problem:
    arrays = many.root[g], many.norms[g], many.tolerance[g], many.sizes[g]
    return Problem(*arrays, many.nobs[g], many.degenerate[g], many.exact[g])


@kernel
def search_exhaustively(many: Problems, rules: Rules, leaders: Leaders, work: Work) -> None:
    """Search each group by branch and bound. ``leaders`` has a first axis for the groups."""
    for g in range(len(many.nobs)):
        for place in range(len(work.order)):
            work.order[place] = many.order[g, place]
        _branch_and_bound(
            _problem(many, g), rules, Leaders(leaders.chosen[g], leaders.keys[g]), work
        )


@kernel
def search_in_steps(
    many: Problems, rules: Rules, leaders: Leaders, work: Work, adds: bool, removes: bool
) -> None:
    """Search each group by single changes, which may add terms, remove them, or both."""
    for g in range(len(many.nobs)):
        _step(
            _problem(many, g),
            rules,
            Leaders(leaders.chosen[g], leaders.keys[g]),
            work,
            adds,
            removes,
        )


def new_work(p: int, n_terms: int, depth: int) -> Work:
    """Scratch space for p columns, and a search that goes to some depth."""
    return Work(
        np.zeros((depth, p + 1, p + 1)),
        np.zeros(p + 1, np.int64),
        np.zeros((4, p + 1)),
        np.zeros((depth, 4), np.int64),
        np.zeros(n_terms, np.bool_),
        np.zeros(n_terms, np.int64),
    )
