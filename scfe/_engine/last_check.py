"""The last check: no answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes, differs
from scfe._goal import Range
from scfe._problem.task import Search, Task
from scfe._results.record import LAST_VALID, Figures, Termination, blank_figures, enter_verdict
from scfe._rows import put, take
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_TRIES = 3  # of a search on a compiled form, each with more clearance than the last
_MOST_GROWTH = 3e-4  # the share by which a move may grow, to end on a short decimal
_BREAKS_RELATION = max(Termination) + 1  # in place of a termination, until the next search
# Rounding may raise the user's own penalty by this share of the objective, and no more.
_MOST_PENALTY_GROWTH = 0.01
_EXACT_POWERS = 22  # of ten, in float64


class Answers(NamedTuple):
    """For each row of a task, an answer that the model has confirmed, or why there is none."""

    codes: Floats  # the row's own where it has no answer
    termination: Ints
    figures: Figures
    confirmed_row: Ints  # its place among the rows that `LastCheck` has kept, or −1

    @classmethod
    def none(cls, codes: Floats, termination: Termination = Termination.NOT_FOUND) -> Answers:
        n = len(codes)
        return cls(codes.copy(), np.full(n, termination, np.int8), blank_figures(n), np.full(n, -1))

    @property
    def valid(self) -> Bools:
        return np.asarray(self.termination <= LAST_VALID)


Solve = Callable[[Task], Answers]


class LastCheck:
    """Runs searches on the tasks of one block of rows, and keeps the tables that it confirms.

    A row whose answer is refused is searched again further from the boundary, and then by the next
    of `searches`. One whose answer breaks a relation, which that search could not read, goes
    straight to the next.
    """

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._tables: list[Table] = []
        self._starts = [0]  # of each table among the kept rows, and then their count

    def __call__(self, task: Task) -> Answers:
        answers = Answers.none(task.codes)
        answers.termination[:] = _obstacles(task)
        rows = np.flatnonzero(answers.termination == Termination.NOT_FOUND)
        is_doubted = np.zeros(len(task), dtype=bool)  # the form and the model have disagreed
        for search in self._searches:
            asked = task
            for _ in range(1 if search.queries_model else _TRIES):
                if not len(rows):
                    break
                if task.overdue:
                    answers.termination[rows] = Termination.OUT_OF_TIME
                    break
                tried = self._try(search, asked.subset(rows))
                tried.termination[is_doubted[rows] & ~tried.valid] = Termination.UNCONFIRMED
                tried.figures["lower_bound"][is_doubted[rows]] = -np.inf
                put(answers, rows, tried)
                rows = rows[tried.termination == Termination.UNCONFIRMED]
                is_doubted[rows] = True
                asked = (
                    replace(asked, requirement=asked.requirement.raised()) if len(rows) else asked
                )
            ends = answers.termination
            rows = np.flatnonzero((ends == Termination.UNCONFIRMED) | (ends == _BREAKS_RELATION))
            if not len(rows):
                return answers
        answers.termination[answers.termination == _BREAKS_RELATION] = Termination.NOT_FOUND
        return answers

    def confirmed_rows(self, answers: Answers) -> list[tuple[Ints, Table]]:
        """The answers as the model saw them, in parts: some rows' positions, and their table."""
        rows = np.flatnonzero(answers.confirmed_row >= 0)
        places = answers.confirmed_row[rows]
        parts: list[tuple[Ints, Table]] = []
        for at, members in groups_of(np.searchsorted(self._starts, places, side="right") - 1):
            table, picks = self._tables[at], places[members] - self._starts[at]
            parts.append((rows[members], table if len(picks) == len(table) else table.take(picks)))
        return parts

    def _try(self, search: Search, task: Task) -> Answers:
        found = search(task)
        unsolved = Termination.OUT_OF_TIME if task.overdue else Termination.NOT_FOUND
        answers = Answers.none(task.codes, unsolved)
        lower_bound = np.where(task.requirement.clearance > 0, -np.inf, found.lower_bound)
        answers.termination[lower_bound == np.inf] = Termination.PROVED
        if len(rows := np.flatnonzero(found.solved)):
            put(answers, rows, self._confirm(task.subset(rows), found.codes[rows]))
        answers.figures["lower_bound"] = lower_bound
        missed = np.flatnonzero(~found.solved)
        if len(rows := missed[differs(task.codes[missed], found.codes[missed]).any(axis=1)]):
            answers.figures["nearest"][rows] = _outcome(task.subset(rows), found.codes[rows])
        return answers

    def _confirm(self, task: Task, proposed: Floats) -> Answers:
        """Check the rounded answers. Where rounding broke one, check it unrounded."""
        proposed = np.where(task.rules.is_derived, task.codes, proposed)
        exact = Changes.between(task.codes, proposed)
        rounded = _with_short_decimals(task, exact)
        if task.objective.own_penalty is not None:
            rounded = _short_of_walls(task, exact, rounded)
        answers = self._check(task, rounded)
        altered = np.bincount(exact.rows, rounded.codes != exact.codes, len(task)) > 0
        if len(rows := np.flatnonzero(altered & (answers.termination != Termination.FOUND))):
            part = task.take(rows)
            again = self._check(part, Changes.between(part.codes, proposed[rows]))
            better = again.termination < answers.termination[rows]
            put(answers, rows[better], take(again, better))
        return answers

    def _check(self, task: Task, changes: Changes) -> Answers:
        requirement, objective = task.requirement, task.objective
        table = _table(task, changes)
        stored = requirement.space.encode(table)  # what the user's dtypes made of the proposal
        verdict = requirement.judge(table)
        passed = requirement.is_met(verdict) & (
            task.rules.excess(task.codes, stored, task.rows) == 0
        )

        answers = Answers.none(stored, Termination.FOUND)
        answers.confirmed_row[:] = self._starts[-1] + np.arange(len(table))
        self._tables.append(table)
        self._starts.append(self._starts[-1] + len(table))
        enter_verdict(answers.figures, slice(None), verdict, task.goal)
        if objective.density is not None and objective.floor is not None:
            points = objective.embedding.density_points(stored)
            log_density = objective.density.log_density(points, task.codes)
            answers.figures["plausibility"] = objective.density.plausibility(log_density)
            answers.termination[log_density < objective.floor] = Termination.IMPLAUSIBLE
        if len(failed := np.flatnonzero(~passed)):
            put(answers, failed, Answers.none(task.codes[failed], Termination.UNCONFIRMED))
            if relations := task.rules.relations:
                broken = relations.broken(
                    task.codes[failed], stored[failed], task.rows.take(failed)
                )
                answers.termination[failed[broken.any(axis=1)]] = _BREAKS_RELATION
        return answers


def _table(task: Task, changes: Changes) -> Table:
    """The rows after the changes, which derived features follow."""
    if (relations := task.rules.relations).derived:
        new = relations.complete(task.codes, changes.applied_to(task.codes), task.rows)
        changes = Changes.between(task.codes, new)
    return task.requirement.space.decode(task.rows, changes)


def _outcome(task: Task, codes: Floats) -> Floats:
    """The model's probability of the target for these rows, or its prediction."""
    verdict = task.requirement.judge(_table(task, Changes.between(task.codes, codes)))
    return verdict.predicted if isinstance(task.goal, Range) else verdict.probability(task.goal)


def _obstacles(task: Task) -> Ints:
    """What proves, without the model, that a row has no answer. NOT_FOUND where nothing does."""
    box, cap = task.box, task.rules.max_changes
    obstacles = np.full(len(task), Termination.NOT_FOUND, np.int8)
    obstacles[~box.movable.any(axis=1) | (cap == 0)] = Termination.NO_MOVE
    if box.forced.any():
        obstacles[box.forced.sum(axis=1) > cap] = Termination.TOO_MANY_FORCED
        obstacles[(box.forced & ~box.movable).any(axis=1)] = Termination.STUCK
    return obstacles


def _short_of_walls(task: Task, exact: Changes, rounded: Changes) -> Changes:
    """The rounded changes, except in rows where the user's own penalty jumps on the way to them."""
    objective = replace(task.objective, density=None)
    before, after = (
        objective.evaluate(task.codes, c.applied_to(task.codes))[0] for c in (exact, rounded)
    )
    is_safe = np.isfinite(after) & (after <= before + _MOST_PENALTY_GROWTH * np.abs(before))
    return exact._replace(codes=np.where(is_safe[exact.rows], rounded.codes, exact.codes))


def _with_short_decimals(task: Task, changes: Changes) -> Changes:
    """Each continuous move, made a little longer so that a person can read its new value."""
    rows, features, new = changes
    box, moves = task.box, new - task.codes[rows, features]
    digits = -np.floor(np.log10(np.abs(moves) * _MOST_GROWTH + 1e-300))
    inside = (box.lower[rows, features] < new) & (new < box.upper[rows, features])
    at = np.flatnonzero(box.continuous[features] & inside & (np.abs(digits) <= _EXACT_POWERS))

    way, power, fractional = np.sign(moves[at]), 10.0 ** np.abs(digits[at]), digits[at] >= 0
    units = way * np.ceil(way * np.where(fractional, new[at] * power, new[at] / power))
    short = np.where(fractional, units / power, units * power) + 0.0
    new = new.copy()
    new[at] = box.snap(features[at], rows[at], short)
    return Changes(rows, features, new)
