"""Drafts: answers that only the compiled form has checked, so far.

A call of the user's model can cost more than a small batch's whole search. So the form stands in
for the model while answers are rounded and pruned, and the model then confirms the final ones
once. A row on which the two disagree is solved again without drafts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scfe._engine.fitted import Fitted
from scfe._engine.last_check import Answers, LastCheck, Solve, judged
from scfe._features.feature import Changes
from scfe._models.verdict import Verdict
from scfe._problem.task import Search, Task
from scfe._results.record import Termination
from scfe._rows import put, take
from scfe._tables.table import Table
from scfe._typing import Floats, Ints


class DraftCheck(LastCheck):
    """The last check with the form in the model's place."""

    def __init__(self, searches: Sequence[Search], task: Task) -> None:
        super().__init__(searches)
        self._is_refused = np.zeros(len(task.origin.all_codes), dtype=bool)

    def draft(self, solve: Solve, task: Task) -> Answers:
        """The answers of a `solve` that uses this check."""
        answers = solve(task)
        if len(rows := self._is_refused[task.origin.positions].nonzero()[0]):
            put(answers, rows, Answers.none(task.codes[rows], Termination.UNCONFIRMED))
        return answers

    def _try_again(self, searches: Sequence[Search], task: Task, answers: Answers) -> None:
        """Leave the refused rows to the real check, whichever step's answer it was."""
        self._is_refused[task.origin.positions[answers.is_refused]] = True

    def confirm(self, task: Task, codes: Floats) -> Answers:
        codes = task.rules.relations.complete(task.codes, codes)
        margins = self.form_margins(task, np.arange(len(task)), codes)
        passed = margins > 0
        if task.rules.ball or task.rules.relations:  # rounding cannot break any other rule
            passed &= task.rules.joint_excess(task.codes, codes) == 0
        return self._answers(task, codes, margins, passed)


class Draft(NamedTuple):
    """The drafts for a task, and perhaps the table of the valid ones with the model's verdict."""

    answers: Answers
    judged: tuple[Table, Verdict] | None = None

    def confirmed(self, check: LastCheck, solve: Solve, task: Task) -> Answers:
        """The drafts that the model accepts, and the answers of `solve` for the other rows."""
        answers = self.answers
        is_open = answers.is_unconfirmed
        if len(rows := answers.valid.nonzero()[0]):
            codes = answers.codes[rows]
            outcome = judged(task.subset(rows), codes, self.judged)
            check.keep(answers, rows, outcome, task.goal)
            is_open[rows] = ~outcome.passed
            altered_by_dtypes = Changes.between(codes, outcome.codes).rows
            is_open[rows[altered_by_dtypes]] = True
        if len(rows := is_open.nonzero()[0]):
            put(answers, rows, solve(task.subset(rows)))
        return answers


def judge_together(
    fitted: Fitted, table: Table, old: Floats, drafts: Sequence[tuple[Ints, Answers]]
) -> tuple[Verdict, list[Draft]]:
    """The verdict on a block's rows, and on the drafts for some of them, from one model call."""
    n, space = len(old), fitted.space
    index: list[Ints] = [np.arange(n)]
    codes = [old]
    for rows, answers in drafts:
        valid = answers.valid.nonzero()[0]
        index.append(rows[valid])
        codes.append(answers.codes.take(valid, axis=0))
    every = np.concatenate(index)
    changes = Changes.between(old.take(every, axis=0), np.concatenate(codes))
    table = space.decode(table.take(every), changes)
    verdict = fitted.oracle.judge(space.for_model(table, own_numbers=True))
    judged_drafts, stop = [], n
    for (_, answers), rows in zip(drafts, index[1:], strict=True):
        start, stop = stop, stop + len(rows)
        own = table.slice(start, stop), take(verdict, slice(start, stop))
        judged_drafts.append(Draft(answers, own))
    return take(verdict, slice(n)), judged_drafts
