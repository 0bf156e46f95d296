"""Asking for more than is needed, and settling for less where a row cannot have it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.last_check import Answers, LastCheck, Solve, judged
from scfe._engine.optimality import bound_between_decimals
from scfe._features.feature import Changes
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put, take

# An answer is rounded to decimals that are finer than this many scaled units. Coarser ones are
# searched as a grid, which finds closer answers and is slower.
_ROUNDED_STEP = 0.004
_TOLERANCE_SHARES = 0.0, 1 / 3, 1.0  # each further one finds closer answers, for another search


def solve_in_precision(check: LastCheck, solve: Solve, task: Task) -> Answers:
    """Answers with no more decimals than their columns have, or else with any."""
    coarse, fine = task.rules.precise_domain(_ROUNDED_STEP), task.rules.precise_domain(0)
    assert fine is not None
    first = task if coarse is None else replace(task, box=task.box.on(coarse), is_last_resort=False)
    answers = solve(first)
    if coarse is not None:
        bound_between_decimals(check, task, first, answers)
    unsolved = np.flatnonzero(~answers.valid)

    rows, features, new = Changes.between(task.codes, answers.codes)
    is_rough = (fine.grid.round(new, features) != new) & (fine.step != task.box.step)[features]
    if len(rows := np.unique(rows[is_rough])):  # rounding lost these answers
        part = task.subset(rows)
        again = solve(replace(part, box=part.box.on(fine), is_last_resort=False))
        again.figures["lower_bound"] = answers.figures["lower_bound"][rows]  # for all values
        is_as_good = again.termination <= answers.termination[rows]
        put(answers, rows[is_as_good], take(again, is_as_good))
    if coarse is not None and len(unsolved):
        put(answers, unsolved, solve(task.subset(unsolved)))
    return answers


def solve_by_rising_tolerance(check: LastCheck, task: Task) -> Answers:
    """Ask for less tolerance at first, and keep the answers that withstand all of it.

    Slips need only keep the decision, but a compiled search holds them to all that `Robust` asks.
    """
    asked = task.requirement.robustness
    if asked is None or not asked.tolerance or (task.goal == asked.decision and not asked.oracles):
        return check(task)
    answers, rows = Answers.none(task.codes), np.arange(len(task))
    for share in _TOLERANCE_SHARES:
        part, less = task.subset(rows), asked._replace(tolerance=share * asked.tolerance)
        found = check(replace(part, requirement=replace(part.requirement, robustness=less)))
        put(answers, rows, found)
        fails = found.valid & (share < 1)
        if len(at := np.flatnonzero(fails)):
            at = at[judged(part.subset(at), found.codes[at]).passed]
        if len(at):
            fails[at] = ~check.holds_in_whole_box(part.subset(at), found.codes[at])
        if not len(rows := rows[fails]):
            break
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
