"""The kinds of starting point."""

from __future__ import annotations

import numpy as np

from scfe._kernels.nearest import nearest
from scfe._search.gradient.leads import Starts
from scfe._search.gradient.solver import Solver
from scfe._typing import Bools, Floats, Ints

_MOST_BANS, _MOST_COARSE_STEPS, _MOST_ENDS = 3, 6, 48
_COARSE = 0.3  # units of spread from one grid point to the next


def unchanged(solver: Solver, rows: Ints, count: int = 1) -> Starts:
    return Starts(rows, np.zeros((count, len(rows), solver.best.shape[1]), solver.dtype))


def numbers_only(solver: Solver, rows: Ints) -> Starts:
    """A change of level that overshoots can hide cheaper moves of numbers from the prox."""
    listed = ~solver.task.objective.embedding.is_number
    return unchanged(solver, rows, int(listed.any()))._replace(hold=listed)


def bans(solver: Solver, rows: Ints, leader: Floats) -> Starts:
    """The leading δ without each of its largest moves, and without all of its moves."""
    hold = _largest(np.abs(leader), min(solver.task.rules.max_changes, _MOST_BANS))
    if len(hold) > 1:
        hold = np.concatenate([hold, (leader != 0)[None]])
    wanted = (hold & (leader != 0)).any(axis=2)
    if len(hold) > 1:
        wanted[-1] = wanted[1]  # with one move, "all" repeats "each"
    return Starts(rows, leader * ~hold, hold, wanted=wanted)


def neighbours(solver: Solver, rows: Ints, skip: int, count: int) -> Starts:
    """The nearest target rows, where the gradients see another part of the boundary."""
    task, moves = solver.task, solver.moves
    count = min(skip + count, len(task.target_rows))
    if count <= skip:
        return unchanged(solver, rows, 0)
    points = task.objective.embedding.density_points(task.target_rows)
    queries = solver.points[rows, : points.shape[1]].astype(solver.dtype)
    picks = nearest(queries, points, count, task.threads)[:, skip:].T
    return Starts(rows, moves.to_rows(task.target_rows, picks, rows, solver.dtype), legal=False)


def ends(solver: Solver, rows: Ints) -> Starts:
    """One feature pinned at an end of its box."""
    return _pinned(solver, rows, solver.moves.lower[rows], solver.moves.upper[rows], _MOST_ENDS)


def coarse_steps(solver: Solver, rows: Ints) -> Starts:
    """One feature pinned a step along a coarse grid, whose jumps no γ may select."""
    steps = solver.task.box.step / solver.task.objective.embedding.scale
    steps = np.where(steps > _COARSE * solver.unit, steps, 0)
    if not steps.any():
        return unchanged(solver, rows, 0)
    anchor, coarse = solver.moves.anchor[rows], steps > 0
    down, up = (_clipped(solver, rows, anchor + way * steps) * coarse for way in (-1, 1))
    return _pinned(solver, rows, down, up, min(_MOST_COARSE_STEPS, 2 * int(coarse.sum())))


def grid_neighbours(solver: Solver, rows: Ints) -> Starts:
    """The best δ with one of its moves a tenth longer or shorter, for the rest to make up.

    Rounding trusts the linearised margin, and these put the nearby grid points to the model.
    """
    best, steps = solver.best[rows], _grids(solver)
    if not steps.any():
        return unchanged(solver, rows, 0)
    moved = _largest(np.abs(best) * (steps > 0), 2) & (best != 0) & (steps > 0)
    shift = moved * steps * np.maximum(np.rint(0.1 * np.abs(best) / np.where(steps, steps, 1)), 1)
    delta = np.concatenate([best - shift, best + shift])
    delta = np.where(np.concatenate([moved, moved]), _clipped(solver, rows, delta), delta)
    delta[np.abs(delta) < 1e-6 * steps] = 0
    hold = moved | solver.task.objective.embedding.is_category
    # A neighbouring level may be one that the constraints leave out.
    legal = solver.task.objective.embedding.is_category[list(solver.moves.levels)].all()
    hold, wanted = np.concatenate([hold, hold]), (delta != best).any(axis=2)
    return Starts(rows, delta.astype(solver.dtype), hold, bool(legal), wanted)


def _pinned(solver: Solver, rows: Ints, down: Floats, up: Floats, count: int) -> Starts:
    """Of the single moves in `down` and `up`, those that the margin's slope favours most."""
    slopes, d = solver.slopes(rows), down.shape[1]
    moves = np.concatenate([down, up], axis=1)
    effects = np.where(moves != 0, moves * np.tile(slopes, 2), -np.inf)
    order = np.argsort(-effects, axis=1, kind="stable")[:, :count].T
    picked = moves[np.arange(len(rows)), order].astype(solver.dtype)
    hold = (order % d)[:, :, None] == np.arange(d)
    return Starts(rows, hold * picked[:, :, None], hold, False, picked != 0)


def _largest(sizes: Floats, count: int) -> Bools:
    """For each rank up to `count`, a mask of each row's entry of that rank."""
    order = np.argsort(-sizes, axis=1, kind="stable")[:, :count].T
    return np.asarray(order[:, :, None] == np.arange(sizes.shape[1]))


def _grids(solver: Solver) -> Floats:
    """The δ between neighbouring values: 1 for ordered levels, and 0 where there are none."""
    embedding = solver.task.objective.embedding
    steps: Floats = solver.task.box.step / embedding.scale
    steps[list(solver.moves.levels)] = 1
    steps[embedding.is_category] = 0
    return steps


def _clipped(solver: Solver, rows: Ints, delta: Floats) -> Floats:
    return np.asarray(np.clip(delta, solver.moves.lower[rows], solver.moves.upper[rows]))
