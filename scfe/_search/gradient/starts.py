"""The kinds of starting point."""

from __future__ import annotations

import numpy as np

from scfe._kernels.nearest import nearest
from scfe._search.gradient.solver import Solver, Starts
from scfe._typing import Floats, Ints

_MOST_BANS = 3
_MOST_ENDS = 32


def unchanged(solver: Solver, rows: Ints) -> Starts:
    return Starts(rows, np.zeros((1, len(rows), solver.best.shape[1]), solver.dtype))


def bans(solver: Solver, rows: Ints, leader: Floats) -> Starts:
    """The leading δ without each of its largest moves, and without all of its moves."""
    count = min(solver.task.objective.max_changes, _MOST_BANS)
    largest = np.argsort(-np.abs(leader), axis=1, kind="stable")[:, :count].T
    hold = largest[:, :, None] == np.arange(leader.shape[1])
    if count > 1:
        hold = np.concatenate([hold, [leader != 0]])
    return Starts(rows, np.where(hold, 0, leader), hold)


def neighbours(solver: Solver, rows: Ints, skip: int, count: int) -> Starts:
    """The nearest target rows, where the gradients see another part of the boundary."""
    task, moves = solver.task, solver.moves
    count = min(skip + count, len(task.anchors))
    if count <= skip:
        return Starts(rows, unchanged(solver, rows).delta[:0])
    points = task.objective.embedding.density_points(task.anchors)
    queries = solver.points[rows, : points.shape[1]].astype(solver.dtype)
    picks = nearest(queries, points, count, task.threads)[:, skip:].T
    delta = np.nan_to_num(moves.towards(task.anchors[picks], rows), copy=False)
    delta = np.clip(delta, moves.lower[rows], moves.upper[rows])
    return Starts(rows, delta.astype(solver.dtype), legal=False)


def ends(solver: Solver, rows: Ints) -> Starts:
    """One feature pinned at an end of its box."""
    d = solver.best.shape[1]
    one = (np.arange(min(d, _MOST_ENDS))[:, None] == np.arange(d))[:, None, :]
    delta = np.concatenate([one * solver.moves.lower[rows], one * solver.moves.upper[rows]])
    return Starts(rows, delta.astype(solver.dtype), np.concatenate([one, one]), legal=False)
