"""max_changes="fewest": for each row, the lowest cap at which the search succeeds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.last_check import Answers, Solve
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put, take

_COUNT_UP_TO = 4  # most rows need no more; the rest are bisected


def most_searches(n_features: int) -> int:
    """How many searches one row may take."""
    return min(n_features, _COUNT_UP_TO + 1 + n_features.bit_length())


def solve_fewest(solve: Solve, task: Task) -> Answers:
    most = task.rules.max_changes
    best = Answers.none(task.codes)
    failed = np.zeros(len(task), np.int64)  # the highest cap that did not work
    works = np.full(len(task), most + 1)  # the fewest changes that did
    if most == 0:
        return solve(task)
    while len(rows := np.flatnonzero(works - failed > 1)):
        caps = np.where(works > most, most, (failed + works) // 2)
        caps = np.where(failed < _COUNT_UP_TO, failed + 1, caps)
        for cap in np.unique(caps[rows]).tolist():
            group = rows[caps[rows] == cap]
            part = replace(task.take(group), rules=task.rules.with_cap(cap))
            answers = solve(part)
            found = answers.termination == Termination.FOUND
            works[group[found]] = task.rules.n_changes(part.codes, answers.codes)[found]
            failed[group[~found]] = cap
            # An answer that meets the floor has fewer changes than any before it. Of those that
            # miss the floor, the earliest has the fewest.
            better = found | ~best.valid[group]
            put(best, group[better], take(answers, better))
    best.figures["lower_bound"][best.valid] = -np.inf  # it held under one cap only
    return best
