"""What an action does to each of some refused rows, and what it costs them.

An action is one number a feature: a number's move, or the code of a level to set. It is NaN for
the features that it leaves alone.
"""

from __future__ import annotations

import numpy as np

from scfe._cells import short
from scfe._engine.budget import Budget
from scfe._engine.fitted import Fitted
from scfe._engine.judge import judge_fully, try_moves
from scfe._engine.plan import Plan
from scfe._engine.problem import Problem
from scfe._engine.rounding import step_past_sentinels
from scfe._features.feature import differs
from scfe._goal import Goal
from scfe._problem.requirement import judge_as_given
from scfe._problem.task import Task
from scfe._rules.rules import Rules
from scfe._tables.table import Table
from scfe._typing import Floats, Ints


def refused_rows(
    fitted: Fitted, plan: Plan, goal: Goal, table: Table, first_row: int = 0
) -> tuple[Ints, Task]:
    """The rows that the decision refuses, and their task."""
    codes = fitted.space.encode(table, first_row)
    plan.rules.check_bounds_apply(codes, first_row)
    verdict, keep_input_dtypes = judge_as_given(fitted.oracle, fitted.space, table, first_row)
    task = fitted.task(plan, table, codes, goal, keep_input_dtypes, fitted.populations.of(goal))
    rows = np.flatnonzero(~task.needs_no_change(verdict))
    return rows, task.take(rows)


def applied(task: Task, action: Floats) -> Floats:
    """The rows after an action. A cell goes as far as it may, and stays if it may not move."""
    box, new = task.box, task.codes.copy()
    for feature in np.flatnonzero(~np.isnan(action)).tolist():
        rows = np.flatnonzero(box.movable[:, feature])
        features, old = np.full(len(rows), feature), new[rows, feature]
        if task.rules.embedding.is_number[feature]:
            direction = int(np.sign(action[feature]))
            aims = short(old + action[feature])
            values = box.snap(features, rows, aims, direction)
            # A row outside its box gets in only by a move that is long enough.
            near_ends = (box.lower if direction > 0 else box.upper)[rows, feature]
            follows = (np.sign(values - old) == direction) & (direction * (aims - near_ends) >= 0)
        else:
            values = box.snap(features, rows, np.full(len(rows), action[feature]))
            follows = values == action[feature]
        new[rows[follows], feature] = values[follows]
    step_past_sentinels(task, new)
    return task.rules.relations.complete(task.codes, new, task.rows)


def own_actions(rules: Rules, old: Floats, new: Floats) -> Floats:
    """The action that takes each row to `new`. A filled cell has no amount, and is left out."""
    is_moved = differs(old, new) & ~rules.is_derived & ~np.isnan(old)
    return np.where(is_moved, np.where(rules.embedding.is_number, new - old, new), np.nan)


class Trials:
    """Tries actions on the rows of a task."""

    def __init__(self, task: Task, plan: Plan) -> None:
        self.task = task
        self._problem = Problem(task, plan, Budget.of(plan, 1), uses_drafts=False)

    def confirmed(self, action: Floats, limits: Floats) -> tuple[Ints, Floats, Floats]:
        """The rows that the user's own model passes, for less than their `limits`.

        It gives their positions, their new codes and their costs.
        """
        rows, new, costs = self._worthwhile(action, limits)
        passed = np.zeros(len(rows), dtype=bool)
        legal = np.flatnonzero(self.task.rules.excess(self.task.codes[rows], new) == 0)
        if len(legal):
            passed[legal] = judge_fully(
                self._problem, self.task.take(rows[legal]), new[legal]
            ).passed
        return rows[passed], new[passed], costs[passed]

    def costs(self, action: Floats, limits: Floats) -> Floats:
        """Each row's cost, or infinity. The form stands in for the model where it can."""
        rows, new, costs = self._worthwhile(action, limits)
        passed, _ = try_moves(self._problem, self.task, rows, new)
        every = np.full(len(self.task), np.inf)
        every[rows[passed]] = costs[passed]
        return every

    def _worthwhile(self, action: Floats, limits: Floats) -> tuple[Ints, Floats, Floats]:
        task, new = self.task, applied(self.task, action)
        costs = np.sqrt(task.objective.squared_distance(task.codes, new))
        rows = np.flatnonzero((costs > 0) & (costs < limits))
        if task.objective.floor is not None and len(rows):
            _, below_floor = task.objective.evaluate(task.codes[rows], new[rows])
            rows = rows[below_floor <= 0]
        return rows, new[rows], costs[rows]
