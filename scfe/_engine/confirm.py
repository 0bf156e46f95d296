"""The last check: no answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from scfe._engine.answers import Answers
from scfe._engine.shorten import shortened
from scfe._features.feature import Changes, differs
from scfe._features.space import FeatureSpace
from scfe._goal import Range
from scfe._models.oracle import Oracle
from scfe._penalties import LpBall, power_sum
from scfe._results.record import Termination
from scfe._rules.rules import Rules
from scfe._search.task import Search, Task
from scfe._typing import Bools, Floats


@dataclass(frozen=True)
class ConfirmedSearch:
    """Tries each of `searches` in turn on the rows whose last answer failed the check."""

    searches: tuple[Search, ...]
    oracle: Oracle
    space: FeatureSpace
    rules: Rules

    def __call__(self, task: Task) -> Answers:
        answers = Answers.none(task.codes)
        answers.reason[:] = _obstacles(task)
        rows = np.flatnonzero(answers.reason == Termination.NOT_FOUND)
        for attempt, search in enumerate(self.searches):
            if not len(rows):
                break
            part = task if len(rows) == len(task) else task.take(rows)
            if task.overdue:
                answers.reason[rows] = Termination.OUT_OF_TIME
                break
            tried = self._attempt(search, replace(part, attempt=attempt))
            if attempt:  # a search that keeps clear of the boundary proves nothing
                tried.reason[~tried.valid] = Termination.UNCONFIRMED
            answers.put(rows, tried)
            rows = rows[tried.reason == Termination.UNCONFIRMED]
        return answers

    def _attempt(self, search: Search, task: Task) -> Answers:
        found = search(task)
        answers = Answers.none(
            task.codes, Termination.OUT_OF_TIME if task.overdue else Termination.NOT_FOUND
        )
        answers.reason[found.impossible] = Termination.PROVED
        rows = np.flatnonzero(found.solved)
        if len(rows):
            part = task if len(rows) == len(task) else task.take(rows)
            answers.put(rows, self._confirm(part, found.codes[rows]))
        return answers

    def _confirm(self, task: Task, proposed: Floats) -> Answers:
        """Check the answers with short decimals, and any that this spoilt as they came."""
        exact = Changes.between(task.codes, proposed)
        short = shortened(task, exact)
        answers = self._check(task, short)
        altered = np.bincount(exact.rows, short.codes != exact.codes, len(task)) > 0
        if len(rows := np.flatnonzero(altered & (answers.reason != Termination.FOUND))):
            part = task.take(rows)
            again = self._check(part, Changes.between(part.codes, proposed[rows]))
            better = again.reason < answers.reason[rows]
            answers.put(rows[better], again.take(better))
        return answers

    def _check(self, task: Task, changes: Changes) -> Answers:
        table = self.space.decode(task.rows, changes)
        stored = self.space.encode(table)  # what the user's dtypes made of the proposal
        verdict = self.oracle.judge(self.space.for_model(table), trial=True)
        passed = verdict.meets(task.goal) & self._keeps_rules(task, stored)

        answers = Answers.none(stored, Termination.FOUND)
        answers.probability[:] = verdict.probability(task.goal)
        if isinstance(task.goal, Range):
            answers.prediction[:] = verdict.predicted
        objective = task.objective
        if objective.density is not None and objective.floor is not None:
            points = objective.embedding.density_points(stored)
            height = objective.density.log_density(points, task.codes)
            answers.plausibility[:] = objective.density.plausibility(height)
            answers.reason[height < objective.floor] = Termination.IMPLAUSIBLE
        failed = np.flatnonzero(~passed)
        answers.put(failed, Answers.none(task.codes[failed], Termination.UNCONFIRMED))
        return answers

    def _keeps_rules(self, task: Task, new: Floats) -> Bools:
        old, objective = task.codes, task.objective
        kept = ~self.rules.broken(old, new).any(axis=1)
        kept &= differs(old, new).sum(axis=1) <= objective.max_changes
        if isinstance(ball := objective.penalty, LpBall):
            kept &= power_sum(objective.embedding.delta(old, new), ball.p) <= ball.radius
        return np.asarray(kept)


def _obstacles(task: Task) -> np.typing.NDArray[np.int8]:
    """What proves, without the model, that a row has no answer. NOT_FOUND where nothing does."""
    box, m = task.box, task.objective.max_changes
    reasons = np.full(len(task), Termination.NOT_FOUND, np.int8)
    reasons[~box.movable.any(axis=1) | (m == 0)] = Termination.NO_MOVE
    if box.forced.any():
        reasons[box.forced.sum(axis=1) > m] = Termination.TOO_MANY_FORCED
        reasons[(box.forced & ~box.movable).any(axis=1)] = Termination.STUCK
    return reasons
