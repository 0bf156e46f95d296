"""Swaps that are scored by forward passes: src/apg/swaps.h, for a margin that is not compiled."""

from __future__ import annotations

import numpy as np

from scfe import _core
from scfe._rows import slices
from scfe._solver.arrays import row_sums
from scfe._solver.problem import Problem
from scfe._solver.terms import CallbackMargin
from scfe._solver.tiles import Tiles
from scfe._typing import Floats, Ints

# A move is given to every other number both ways, so a wider problem would take too many passes.
MOST_NUMBERS = 64
_CELLS_AT_ONCE = 1 << 20
_HUGE = 1e30  # which float32 still holds. γ has no bound where the margin is flat


def scored_swaps(
    problem: Problem, margin: CallbackMargin, tiles: Tiles, merit: Floats, aim: Floats
) -> Floats:
    """The field `swaps`, once the terms are evaluated. Each start needs the margin `aim`."""
    variables = np.flatnonzero(~problem.variables.is_listed)
    coordinates = problem.variables.coordinate[variables]
    squared_costs = problem.costs[variables] ** 2
    delta, lower, upper, forced = (
        tiles.read(field).astype(np.float64)[:, variables]
        for field in ("delta", "lower", "upper", "forced")
    )
    pull: Floats = np.zeros_like(delta)
    square = squared_costs
    if problem.density is not None:
        pull = problem.density.weight * tiles.read("log_density_grad")[:, coordinates]
        square = square + 0.5 * problem.density.weight * problem.density.curvature[coordinates]
    tangent = tiles.read("margin_grad")[:, coordinates]
    effect = row_sums(tangent * delta)
    slope = row_sums((2 * squared_costs * delta - pull) * delta)
    gamma = np.abs(np.divide(slope, effect, out=np.zeros_like(slope), where=effect != 0))

    costs = np.where(forced != 0, 0, squared_costs * delta**2)
    dearest = np.argsort(-costs, axis=1, kind="stable")[:, : _core.SWAPS_DROPPED]
    starts, ranks = np.nonzero(np.take_along_axis(costs, dearest, axis=1) > 0)
    dropped = dearest[starts, ranks]
    cost, index = costs[starts, dropped], np.arange(len(starts))
    points, offsets = tiles.read("point")[starts], tiles.read("offsets")[starts]
    points[index, coordinates[dropped]] = tiles.read("origin")[starts, coordinates[dropped]]

    # As (dropped moves, numbers, ways): a move of the same cost, as far as the box allows.
    wanted = np.sqrt(cost[:, None] / squared_costs)[:, :, None] * [-1, 1]
    moves = np.clip(wanted, lower[starts, :, None], upper[starts, :, None])
    is_open = (moves * wanted > 0) & (delta[starts] == 0)[:, :, None]
    if problem.density is not None and problem.density.weight > 0:  # as in the kernel, one way
        is_open &= (wanted > 0) == (gamma[:, None] * tangent + pull >= 0)[starts, :, None]
    surplus = np.zeros_like(moves)
    which, added, _ = np.nonzero(is_open)
    reached = _margins_after(margin, points, offsets, which, coordinates[added], moves[is_open])
    surplus[is_open] = reached - aim[starts[which]]
    rest = merit[starts] - cost + pull[starts, dropped] * delta[starts, dropped]
    merits = rest[:, None, None] + moves * (square[:, None] * moves - pull[starts, :, None])
    merits = (merits - gamma[starts, None, None] * surplus).clip(-_HUGE, _HUGE)
    merits[~is_open] = np.inf

    swaps = np.full((len(merit), _core.SWAPS_DROPPED, _core.SWAPS_KEPT, 4), np.inf)
    best = np.argsort(merits.min(axis=2), axis=1, kind="stable")[:, : _core.SWAPS_KEPT]
    for place, number in enumerate(best.T):
        cells = index, number, merits[index, number].argmin(axis=1)
        fields = merits[cells], variables[dropped], variables[number], moves[cells]
        swaps[starts, ranks, place] = np.column_stack(fields)
    return swaps.reshape(len(merit), -1)


def _margins_after(
    margin: CallbackMargin,
    points: Floats,
    offsets: Floats,
    which: Ints,
    coordinates: Ints,
    moves: Floats,
) -> Floats:
    """Each is at one of the points, with one coordinate moved."""
    margins = np.empty(len(which))
    for part in slices(len(which), _CELLS_AT_ONCE // points.shape[1]):
        moved = points[which[part]]
        moved[np.arange(len(moved)), coordinates[part]] += moves[part]
        margins[part] = margin.values(moved, offsets[which[part]])
    return margins
