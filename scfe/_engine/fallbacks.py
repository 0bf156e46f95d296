"""Asking for more than is needed, and settling for less where a row cannot have it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.last_check import Answers, Solve
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put
from scfe._rules.box import Grid


def solve_in_precision(solve: Solve, grid: Grid, task: Task) -> Answers:
    """Answers on `grid`, which has the columns' own decimals, or else with any decimals."""
    answers = solve(replace(task, box=task.box.on(grid)))
    if len(rows := np.flatnonzero(~answers.valid)):
        put(answers, rows, solve(task.subset(rows)))
    return answers


def solve_or_fragile(solve: Solve, task: Task) -> Answers:
    """Robust answers, or else those that get only the model's decision."""
    answers = solve(task)
    if len(rows := np.flatnonzero(~answers.valid)):
        plain = solve(replace(task, requirement=task.requirement.plain()).subset(rows))
        plain.termination[plain.valid] = Termination.FRAGILE
        plain.figures["lower_bound"] = -np.inf
        put(answers, rows, plain)
    return answers
