"""The last check: no answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes
from scfe._problem.task import Search, Task
from scfe._results.record import Figures, Termination, blank_figures, enter_verdict
from scfe._rows import put, take
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_TRIES = 3  # of a search on a compiled form, each with more clearance than the last
_MOST_GROWTH = 3e-4  # the share by which a move may grow, to end on a short decimal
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
        return np.asarray(self.termination <= Termination.IMPLAUSIBLE)


Solve = Callable[[Task], Answers]


class LastCheck:
    """Runs searches on the tasks of one block of rows, and keeps the tables that it confirms.

    A row whose answer is refused is searched again further from the boundary, and then by the next
    of `searches`.
    """

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._tables: list[Table] = []
        self._starts = [0]  # of each table among the kept rows, and then their count

    def __call__(self, task: Task) -> Answers:
        answers = Answers.none(task.codes)
        answers.termination[:] = _obstacles(task)
        rows = np.flatnonzero(answers.termination == Termination.NOT_FOUND)
        is_retry = False
        for search in self._searches:
            requirement = task.requirement
            for _ in range(1 if search.queries_model else _TRIES):
                if not len(rows):
                    return answers
                if task.overdue:
                    answers.termination[rows] = Termination.OUT_OF_TIME
                    return answers
                asked = replace(task, requirement=requirement) if is_retry else task
                tried = self._try(search, asked.subset(rows))
                if is_retry:  # the first answer showed that the form and the model disagree
                    tried.termination[~tried.valid] = Termination.UNCONFIRMED
                    tried.figures["lower_bound"] = -np.inf
                put(answers, rows, tried)
                rows, is_retry = rows[tried.termination == Termination.UNCONFIRMED], True
                requirement = requirement.raised()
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
        return answers

    def _confirm(self, task: Task, proposed: Floats) -> Answers:
        """Check the rounded answers. Where rounding broke one, check it unrounded."""
        exact = Changes.between(task.codes, proposed)
        rounded = _with_short_decimals(task, exact)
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
        table = requirement.space.decode(task.rows, changes)
        stored = requirement.space.encode(table)  # what the user's dtypes made of the proposal
        verdict = requirement.judge(table)
        passed = requirement.is_met(verdict) & (task.rules.excess(task.codes, stored) == 0)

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
        return answers


def _obstacles(task: Task) -> Ints:
    """What proves, without the model, that a row has no answer. NOT_FOUND where nothing does."""
    box, cap = task.box, task.rules.max_changes
    obstacles = np.full(len(task), Termination.NOT_FOUND, np.int8)
    obstacles[~box.movable.any(axis=1) | (cap == 0)] = Termination.NO_MOVE
    if box.forced.any():
        obstacles[box.forced.sum(axis=1) > cap] = Termination.TOO_MANY_FORCED
        obstacles[(box.forced & ~box.movable).any(axis=1)] = Termination.STUCK
    return obstacles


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
