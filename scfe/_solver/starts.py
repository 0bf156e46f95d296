"""The kinds of start. The loops over their cells are in src/_starts.pyx."""

from __future__ import annotations

import numpy as np

from scfe import _starts
from scfe._solver.problem import ON_GRID
from scfe._solver.runs import NO_STARTS, RunResults, Runs, Starts
from scfe._typing import Bools, Floats, Ints

# Numbers of starts for a row. In each, more miss the best support less often, at one run a start.
_MOST_DROPPED = 3  # of the best δ's moves, each left out in turn
_MOST_COARSE_STEPS = 3  # single steps along coarse grids
_MOST_ENDS = 48  # ends of the box, for an unsolved row
_MOST_SHIFTED = 2  # of the best δ's moves on grids, each shifted both ways

# A grid whose step is over this many typical moves gets starts. Less gives them to more grids.
_COARSE = 0.3
_GRID_SHIFT = 0.1  # as a share of the move: more looks further, and skips more grid points


def numbers_only(runs: Runs, rows: Ints) -> Starts:
    """The row with its levels pinned. Otherwise one large change of level can hide small moves."""
    if not runs.variables.any_slots:
        return NO_STARTS
    return runs.unchanged(rows)._replace(pinned=runs.variables.has_slots)


def without_moves(runs: Runs, rows: Ints, best: RunResults, and_all: bool = True) -> Starts:
    """The first result with each of its largest moves pinned at 0 in turn, and perhaps all."""
    count = min(runs.problem.max_changes, _MOST_DROPPED)
    delta, pinned, wanted = _starts.without_moves(best, count, and_all)
    return Starts(rows, delta, pinned, wanted=wanted)


def swaps(
    runs: Runs, rows: Ints, results: RunResults, which: Bools, count: int, gain: float
) -> Starts:
    """Some results with one move given to another number, where the model favours that most.

    A swap's merit may be worse than the row's best by the share `gain` of its squared distance.
    """
    variables = runs.variables
    if variables.n_listed:  # only a number's move is swapped
        which = which & results.delta.any(axis=2, where=~variables.is_listed)
    probed = runs.probe_swaps(Starts(rows, results.delta, wanted=which), results.merit)
    delta, pinned, wanted = _starts.swapped(results, probed, variables.is_listed, gain, count)
    return Starts(rows, delta, pinned, legal=not variables.any_grid, wanted=wanted)


def target_neighbours(runs: Runs, rows: Ints, first: int, stop: int) -> Starts:
    """The targets of these ranks in nearness, where gradients see another part of the boundary."""
    targets = runs.problem.targets
    if targets is None or min(stop, len(targets.points)) <= first:
        return NO_STARTS
    queries = runs.batch.points.take(rows, axis=0)[:, : runs.variables.density_width]
    count = min(stop, len(targets.points))
    nearest = runs.compiled.target_centres.nearest(queries, count, runs.budget.threads)
    picks = np.ascontiguousarray(nearest[:, first:])
    return Starts(rows, towards(runs, rows, targets.values, picks), legal=False)


def towards(runs: Runs, rows: Ints, values: Floats, picks: Ints) -> Floats:
    """The δ from each of the rows to its `picks` among `values`, as far as its box allows."""
    unit, dtype = runs.variables.unit, runs.compiled.dtype
    return _starts.towards(values, picks, rows, runs.batch, unit, dtype)


def box_ends(runs: Runs, rows: Ints) -> Starts:
    """One variable pinned at an end of its box."""
    d = runs.best.shape[1]
    return _single_moves(runs, rows, np.full(d, np.inf), min(_MOST_ENDS, 2 * d))


def coarse_steps(runs: Runs, rows: Ints) -> Starts:
    """One number pinned a step along a coarse grid, a move that the prox can miss at every γ."""
    if not runs.variables.any_grid:
        return NO_STARTS
    grid = runs.variables.grid
    sizes = np.where(grid > _COARSE * runs.problem.typical_move, grid, 0)
    count = min(_MOST_COARSE_STEPS, 2 * int(np.count_nonzero(sizes)))
    return _single_moves(runs, rows, sizes, count) if count else NO_STARTS


def _single_moves(runs: Runs, rows: Ints, sizes: Floats, count: int) -> Starts:
    """Of the single moves of these sizes, those that the margin's slope favours most."""
    batch = runs.batch
    lower, upper = batch.lower.take(rows, axis=0), batch.upper.take(rows, axis=0)
    _, slopes = runs.tangents(runs.unchanged(rows))
    delta, pinned, wanted = _starts.single_moves(
        batch.anchors.take(rows, axis=0), sizes, lower, upper, slopes.astype(np.float64), count
    )
    return Starts(rows, delta, pinned, legal=False, wanted=wanted)


def grid_neighbours(runs: Runs) -> Starts:
    """Every row's best δ, with one move on a grid pinned a little longer or shorter.

    A step picks a grid point by the linearised margin. These try nearby ones on the model itself.
    """
    variables = runs.variables
    delta, pinned, wanted = _starts.shifted_on_grids(
        runs.best,
        variables.spacing,
        runs.batch.lower,
        runs.batch.upper,
        variables.is_unordered,
        _MOST_SHIFTED,
        _GRID_SHIFT,
        ON_GRID,
    )
    legal = not variables.any_ordered_levels  # a neighbouring level may not be allowed
    return Starts(np.arange(len(runs.best)), delta, pinned, legal, wanted)
