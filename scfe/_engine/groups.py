"""A block's rows by goal: what the model says of them as they are, and the task of the refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.drafts import Draft, judge_together
from scfe._engine.fitted import Fitted
from scfe._engine.last_check import Answers
from scfe._engine.plan import Plan
from scfe._engine.targets import Targets
from scfe._goal import Goal
from scfe._models.verdict import Verdict
from scfe._problem.requirement import judge_as_given
from scfe._problem.task import Origin, Task
from scfe._rows import take
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

# In a larger block, one more call of the model costs less than the form's guess at its verdict.
_MOST_JUDGED_TOGETHER, _MOST_GOALS_GUESSED = 256, 10


@dataclass
class Group:
    """The rows of a block that share a goal."""

    rows: Ints
    task: Task
    density: ClassDensity | None  # even if it steers nothing
    meets: Bools  # which rows get the goal as they are
    already: Bools  # those of them that no rule forces to move
    refused: Ints  # the others,
    part: Task  # and their task
    verdict: Verdict | None = None  # on the rows as they are
    draft: Draft | None = None


class Grouping(NamedTuple):
    """`task_for` makes the task of all the block's rows, given a goal and `own_numbers`."""

    fitted: Fitted
    plan: Plan
    targets: Targets
    rows: slice  # of the call
    table: Table
    codes: Floats
    task_for: Callable[[Goal, bool], Task]
    draft: Callable[[Task], Answers]
    may_draft: bool

    def groups(self) -> tuple[Ints, list[Group]]:
        """Each row's goal, as a position in `targets`, and the groups."""
        is_small = 0 < len(self.codes) <= _MOST_JUDGED_TOGETHER
        return (is_small and self.may_draft and self._drafted_first()) or self._judged_first()

    def _judged_first(self) -> tuple[Ints, list[Group]]:
        oracle, space = self.fitted.oracle, self.fitted.space
        verdict, own_numbers = judge_as_given(oracle, space, self.table, self.rows.start)
        goals, groups = self.targets.of_rows(self.rows, verdict), []
        for at, rows in _by_goal(goals):
            task, own = self.task_for(self.targets.goals[at], own_numbers), take(verdict, rows)
            groups.append(group := self._group(task, rows, task.requirement.plain().is_met(own)))
            group.verdict = own
            # Without pruning, the model sees each answer only once anyway.
            if self.may_draft and self.fitted.settings.prune and len(group.refused):
                group.draft = Draft(self.draft(group.part))
        return goals, groups

    def _drafted_first(self) -> tuple[Ints, list[Group]] | None:
        """The form guesses at the verdict, and the model then judges the rows with their drafts.

        This gives None unless the guess was right.
        """
        try:
            if (guess := self._guess()) is None:
                return None
            goals, groups = guess
            drafted = [group for group in groups if len(group.refused)]
            answers = [(group.rows[group.refused], self.draft(group.part)) for group in drafted]
            verdict, drafts = judge_together(self.fitted, self.table, self.codes, answers)
        except Exception:  # the model, or its steps, refused a row. Judging first names the cause
            return None
        n_wrong = np.count_nonzero(self.targets.of_rows(self.rows, verdict) != goals)
        for group in groups:
            group.verdict = verdict if len(groups) == 1 else take(verdict, group.rows)
            n_wrong += np.count_nonzero(group.verdict.meets(group.task.goal) != group.meets)
        for group, draft in zip(drafted, drafts, strict=True):
            group.draft = draft
        return None if n_wrong else guess

    def _guess(self) -> tuple[Ints, list[Group]] | None:
        all_goals, choice = self.targets.goals, self.targets.choice
        every = np.arange(len(self.codes))
        asked = range(len(all_goals)) if choice is None else set(choice[self.rows].tolist())
        if len(asked) > _MOST_GOALS_GUESSED:
            return None
        task, margins = self.task_for(all_goals[0], True), np.empty((len(all_goals), len(every)))
        for turn, at in enumerate(asked):
            if turn and self.targets.are_opposite:
                margins[at] = -margins[1 - at]
            else:
                task.requirement.goal = all_goals[at]
                margins[at] = self.plan.searches[0].margins(task, every, self.codes)
                if np.count_nonzero(np.isnan(margins[at])):
                    return None
        goals = margins.argsort(axis=0)[-2] if choice is None else choice[self.rows]
        groups: list[Group] = []
        for at, rows in _by_goal(goals):
            task.requirement.goal = all_goals[at]
            groups.append(self._group(task, rows, margins[at].take(rows) > 0))
        return goals, groups

    def _group(self, task: Task, rows: Ints, meets: Bools) -> Group:
        """A group of all the rows takes `task` over. Any other has a task of its own."""
        task, already = task.subset(rows), meets
        task.target_rows, density = self.fitted.populations.of(task.goal, len(self.targets.goals))
        task.objective = self.plan.objective_with(density)
        if np.count_nonzero(meets):
            already = meets & ~task.box.forced.any(axis=1)
            if relations := task.rules.relations:  # a derived feature may start outside its bounds
                already &= ~relations.broken(task.codes, task.codes).any(axis=1)
        part = task.subset(refused := (~already).nonzero()[0])
        if len(refused) < len(rows):  # what is worked out once is not needed for the other rows
            part = replace(part, origin=Origin.of(part.rows, part.codes))
        return Group(rows, task, density, meets, already, refused, part)


def _by_goal(goals: Ints) -> list[tuple[int, Ints]]:
    return [(at, (goals == at).nonzero()[0]) for at in np.bincount(goals).nonzero()[0].tolist()]
