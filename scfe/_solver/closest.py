"""`scfe.solver.solve`: states callbacks on plain arrays as a `Problem`, and solves that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from scfe._penalties import LpBall
from scfe._rows import put, take
from scfe._solver.grouped import any_in_group
from scfe._solver.problem import Batch, Budget, Density, Problem, Solution, Variables
from scfe._solver.runs import CompiledProblem
from scfe._solver.solve import solve
from scfe._solver.sparsity import Sparsity
from scfe._solver.terms import (
    MARGIN_TOLERANCE,
    NATURAL_WEIGHT,
    CallbackDensity,
    CallbackMargin,
    greatest_curvature,
)
from scfe._typing import Floats, Ints

Function = Callable[[Floats, Ints], tuple[Floats, Floats]]  # of points, and the row of each

_FURTHEST = 1e6  # typical moves, at which an open side of the box is closed
_MOST_DROPPED = 3  # of an answer's groups, each of which is left out in turn


def closest(
    margin: Function,
    X: Floats,
    box: tuple[Floats, Floats],
    sparsity: Sparsity,
    costs: Floats,
    density: Function | None,
    weight: float | None,
) -> Solution:
    """`box` is on the points. A row that is valid and inside it stays as it is."""
    every, (lower, upper) = np.arange(len(X)), box
    margins, gradients = margin(X, every)
    is_outside = (lower > X) | (upper < X)
    solved = (margins > 0) & ~is_outside.any(axis=1)
    solution = Solution(np.zeros_like(X), np.where(solved, 0.0, np.inf), solved)

    unit = _typical(margins, np.linalg.norm(gradients, axis=1))  # of a move to the tangent's zero
    lower = np.where(np.isinf(lower), np.minimum(X, upper) - _FURTHEST * unit, lower)
    upper = np.where(np.isinf(upper), np.maximum(X, lower) + _FURTHEST * unit, upper)
    batch = Batch.in_box(X, lower, upper)._replace(offsets=every[:, None].astype(np.float64))
    problem = _with_sparsity(
        Problem(
            variables=Variables.continuous(X.shape[1]),
            margin=CallbackMargin(_by_offsets(margin)),
            margin_tolerance=MARGIN_TOLERANCE * _typical(margins, np.ones(len(X))),
            costs=costs,
            max_changes=sparsity.max_changes,
            density=None if density is None else _density(density, X, unit, weight),
            n_offsets=1,
            typical_move=unit,
        ),
        sparsity,
    )
    n_forced = any_in_group(is_outside, sparsity.groups).sum(axis=1)
    can_move = (n_forced <= sparsity.max_changes) & ((lower < X) | (upper > X)).any(axis=1)
    rows = np.flatnonzero(~solved & can_move & (sparsity.max_changes > 0))
    if len(rows):
        found = _search(CompiledProblem(problem, np.float64), take(batch, rows), sparsity)
        put(solution, rows, found)
    if density is not None and problem.density is not None and solved.any():
        stayed = np.flatnonzero(solution.solved & ~solution.delta.any(axis=1))
        solution.objective[stayed] = -problem.density.weight * density(X, every)[0][stayed]
    return solution


def _typical(values: Floats, units: Floats) -> float:
    """The median size of the ratios in which neither side is 0, or else 1."""
    is_telling = (values != 0) & (units != 0)
    ratios = np.abs(values[is_telling] / units[is_telling])
    return float(np.median(ratios)) if len(ratios) else 1.0


def _by_offsets(function: Function) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
    """Each start carries its row's position as its one offset."""
    return lambda points, offsets: function(points, offsets[:, 0].astype(np.intp))


def _density(function: Function, X: Floats, unit: float, weight: float | None) -> Density:
    every = np.arange(len(X))
    curvature = greatest_curvature(lambda points: function(points, every)[1], X, unit, seed=0)
    curvature = curvature or 1 / unit**2
    weight = NATURAL_WEIGHT / curvature if weight is None else weight
    return Density(CallbackDensity(_by_offsets(function)), np.full(X.shape[1], curvature), weight)


def _has_groups(sparsity: Sparsity) -> bool:
    return bool(sparsity.groups.max() + 1 < len(sparsity.groups))


def _with_sparsity(problem: Problem, sparsity: Sparsity) -> Problem:
    """The step's kernel knows no groups, so with those the prox runs between its calls."""
    penalty = sparsity.penalty
    if _has_groups(sparsity):
        return replace(problem, penalty=sparsity, max_changes=len(sparsity.groups))
    if isinstance(penalty, LpBall):
        return replace(problem, ball=penalty)
    return replace(problem, penalty=penalty)


def _search(compiled: CompiledProblem, batch: Batch, sparsity: Sparsity) -> Solution:
    """Restarts leave out one variable at a time. With groups, these leave out a whole one."""
    best = solve(compiled, batch, Budget())
    if not _has_groups(sparsity):
        return best
    groups = sparsity.groups
    may_drop = any_in_group(best.delta != 0, groups) & ~any_in_group(batch.forced, groups)
    ranks = may_drop.cumsum(axis=1)
    for rank in range(1, _MOST_DROPPED + 1):
        is_dropped = (may_drop & (ranks == rank))[:, groups]
        rows = np.flatnonzero(is_dropped.any(axis=1))
        if not len(rows):
            break
        lower, upper = (np.where(is_dropped, 0, end) for end in (batch.lower, batch.upper))
        other = solve(compiled, take(batch._replace(lower=lower, upper=upper), rows), Budget())
        is_better = other.objective < best.objective[rows]
        put(best, rows[is_better], take(other, is_better))
    return best
