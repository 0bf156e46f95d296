"""Further answers, each of which leaves out a feature of every earlier one.

Lawler's method: each answer splits its problem by banning one of its features at a time. The
sub-problems' answers join a pool, and the best with a new set of features is the next answer.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._engine.last_check import Answers, Solve
from scfe._features.feature import differs
from scfe._problem.objective import VALUE, best_in_groups
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put, take
from scfe._typing import Bools, Floats

BRANCHES = 4  # of an answer's features, the largest moves are banned in turn


class _Candidates(NamedTuple):
    """One candidate for each row."""

    answers: Answers
    banned: Bools
    changed: Bools
    rank: Floats  # its score, with the count of changes before the value for "fewest"; inf if used


def solve_alternatives(
    solve: Solve, task: Task, first: Answers, count: int, fewest: bool
) -> list[Answers]:
    """`count` more answers for each row, after `first`."""
    latest = _ranked(task, first, np.zeros(task.codes.shape, bool), fewest)
    pool: list[_Candidates] = []
    given, alternatives = [latest.changed], []
    for _ in range(count):
        pool += _branches(solve, task, latest, fewest)
        for candidates in pool:
            for changed in given:
                candidates.rank[(candidates.changed == changed).all(axis=1)] = np.inf
        pool = [candidates for candidates in pool if np.isfinite(candidates.rank).any()]
        latest = _take_best(task, pool, first)
        given.append(latest.changed)
        alternatives.append(latest.answers)
    return alternatives


def _ranked(task: Task, answers: Answers, banned: Bools, fewest: bool) -> _Candidates:
    changed, rows = differs(task.codes, answers.codes), np.flatnonzero(answers.valid)
    rank = np.full((len(task), 3), np.inf)
    if len(rows):
        scores = task.objective.score(task.codes[rows], answers.codes[rows])
        rank[rows] = np.insert(scores, VALUE, fewest * changed[rows].sum(axis=1), axis=1)
    return _Candidates(answers, banned, changed, rank)


def _branches(solve: Solve, task: Task, parent: _Candidates, fewest: bool) -> list[_Candidates]:
    sizes = np.abs(task.objective.embedding.delta(task.codes, parent.answers.codes))
    sizes[task.box.forced] = 0
    everyone, branches = np.arange(len(task)), []
    for feature in np.argsort(-sizes, axis=1, kind="stable")[:, :BRANCHES].T:
        if not len(rows := np.flatnonzero(sizes[everyone, feature] > 0)):
            break
        banned, answers, part = parent.banned.copy(), Answers.none(task.codes), task.take(rows)
        banned[rows, feature[rows]] = True
        put(answers, rows, solve(replace(part, box=part.box.without(banned[rows]))))
        branches.append(_ranked(task, answers, banned, fewest))
    return branches


def _take_best(task: Task, pool: list[_Candidates], first: Answers) -> _Candidates:
    """Each row's best candidate."""
    answers = Answers.none(
        task.codes, Termination.OUT_OF_TIME if task.overdue else Termination.NO_MORE
    )
    answers.termination[~first.valid] = Termination.NO_MORE
    banned = np.zeros(task.codes.shape, bool)
    if pool:
        ranks = np.concatenate([candidates.rank for candidates in pool])
        winner = best_in_groups(np.tile(np.arange(len(task)), len(pool)), ranks) // len(task)
        for at, candidates in enumerate(pool):
            rows = np.flatnonzero((winner == at) & np.isfinite(candidates.rank[:, 0]))
            put(answers, rows, take(candidates.answers, rows))
            banned[rows] = candidates.banned[rows]
    answers.figures["lower_bound"] = -np.inf  # it held for one branch only
    return _Candidates(answers, banned, differs(task.codes, answers.codes), np.empty(0))
