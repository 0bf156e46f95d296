"""The last check: no answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._features.feature import Changes, differs
from scfe._features.precision import ANY
from scfe._goal import Range
from scfe._models.verdict import Verdict
from scfe._problem.task import Search, Task
from scfe._results.record import LAST_VALID, Figures, Termination, blank_figures, enter_verdict
from scfe._rows import put, take
from scfe._rules.box import Grid
from scfe._search.exact.search import ExactSearch
from scfe._search.trees.search import TreeSearch
from scfe._tables.table import Table, groups_of
from scfe._typing import Bools, Floats, Ints

_TRIES = 3  # of a search on a compiled form, each with more clearance than the last
_MOST_GROWTH = 3e-4  # the share by which a move may grow, to end on a short decimal
_BREAKS_RELATION = max(Termination) + 1  # in place of a termination, until the next search
# Rounding may raise the user's own penalty by this share of the objective, and no more.
_MOST_PENALTY_GROWTH = 0.01
_PAST_SENTINEL = 1e-4  # in scaled units
RANKED_CHANGES = 8  # of one answer. A sentence spells out no more
_EXACT_POWERS = 22  # of ten, in float64


class Answers(NamedTuple):
    """For each row of a task, an answer that the model has confirmed, or why there is none."""

    codes: Floats  # the row's own where it has no answer
    termination: Ints
    figures: Figures
    confirmed_row: Ints  # its place among the rows that `LastCheck` has kept, or −1
    margin: Floats  # the model's own
    importance: Floats  # for its first few changes: how far the margin falls if that one is undone
    is_doubted: Bools  # the model has refused an answer that the search called valid

    @classmethod
    def none(cls, codes: Floats, termination: Termination = Termination.NOT_FOUND) -> Answers:
        n = len(codes)
        ends, unknown = np.full(n, termination, np.int8), np.full((n, RANKED_CHANGES), np.nan)
        figures, nowhere = blank_figures(n), np.zeros(n, dtype=bool)
        return cls(codes.copy(), ends, figures, np.full(n, -1), np.zeros(n), unknown, nowhere)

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

    def __init__(self, searches: Sequence[Search], robust: Sequence[Search] = ()) -> None:
        self._plain, self._robust = searches, robust
        self._tables: list[Table] = []
        self._starts = [0]  # of each table among the kept rows, and then their count

    def searches(self, task: Task) -> Sequence[Search]:
        return self._plain if task.requirement.robustness is None else self._robust

    def queries_model(self, task: Task) -> bool:
        return self.searches(task)[0].queries_model

    def __call__(self, task: Task) -> Answers:
        answers = Answers.none(task.codes)
        answers.termination[:] = _obstacles(task)
        rows = np.flatnonzero(answers.termination == Termination.NOT_FOUND)
        is_doubted = np.zeros(len(task), dtype=bool)  # the form and the model have disagreed
        for search in self.searches(task)[: None if task.is_last_resort else 1]:
            asked = task
            has_asked_model = search.queries_model or getattr(search, "is_guided", False)
            for _ in range(1 if has_asked_model else _TRIES):
                if not len(rows):
                    break
                if task.overdue:
                    answers.termination[rows] = Termination.OUT_OF_TIME
                    break
                tried = self._try(search, asked.subset(rows))
                tried.termination[is_doubted[rows] & ~tried.valid] = Termination.UNCONFIRMED
                tried.figures["lower_bound"][is_doubted[rows]] = -np.inf
                tried.is_doubted[:] = is_doubted[rows]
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

    def descends_from_start(self, task: Task) -> bool:
        """Whether plain gradient steps improve on `Task.start`."""
        search = self.searches(task)[0]
        is_plain = task.requirement.robustness is None and not task.rules.relations
        return is_plain and isinstance(search, ExactSearch) and search.has_slopes

    def known_margins(self, task: Task, rows: Ints, codes: Floats) -> Floats:
        """As `ExactSearch.margins`, where the form alone can say whether a row passes.

        It cannot for narrow floats and decimals, which the model may round in its own way.
        """
        search, relations, space = self._plain[0], task.rules.relations, task.requirement.space
        if (
            not isinstance(search, ExactSearch)
            or task.requirement.robustness is not None
            or len(relations.stated) < len(relations.everything)
            or (task.box.grid.bits < 64).any()
            or space.decimals
        ):
            return np.full(len(rows), np.nan)
        return search.margins(task, rows, codes)

    def holds_in_whole_box(self, task: Task, codes: Floats) -> Bools:
        """Whether trees keep their decision between the slips that `judged` samples.

        Their search is run on a box that holds each answer alone. A filled cell is left to it.
        """
        search, asked = self._plain[0], task.requirement.robustness
        if search.name != TreeSearch.name or asked is None or not asked.tolerance:
            return np.ones(len(task), dtype=bool)
        slips = replace(task.requirement.plain(), robustness=asked._replace(oracles=()))
        changed = task.rules.changed(task.codes, codes)
        box, moved = task.box.without(~changed), changed & task.box.movable
        lower, upper = (np.where(moved, codes, end) for end in (box.lower, box.upper))
        box = replace(box, lower=lower, upper=upper, forced=moved)
        objective = replace(task.objective, density=None, weight=0.0, floor=None)
        task = replace(task, box=box, objective=objective, requirement=slips, start=None)
        return search(task).solved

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
            put(answers, rows, self._confirm_rounded(task.subset(rows), found.codes[rows]))
        if search.queries_model and len(rows := np.flatnonzero(answers.valid)):
            rows = rows[~self.holds_in_whole_box(task.subset(rows), answers.codes[rows])]
            put(answers, rows, Answers.none(task.codes[rows]))
        answers.figures["lower_bound"] = lower_bound
        missed = np.flatnonzero(~found.solved)
        if len(rows := missed[differs(task.codes[missed], found.codes[missed]).any(axis=1)]):
            answers.figures["nearest"][rows] = model_output(task.subset(rows), found.codes[rows])
        return answers

    def _confirm_rounded(self, task: Task, proposed: Floats) -> Answers:
        """Check the rounded answers. Where rounding broke one, check it unrounded."""
        proposed = np.where(task.rules.is_derived, task.codes, proposed)
        _past_sentinels(task, proposed)
        exact = Changes.between(task.codes, proposed)
        rounded = _with_short_decimals(task, exact)
        if task.objective.own_penalty is not None:
            rounded = _short_of_walls(task, exact, rounded)
        answers = self.confirm(task, rounded.applied_to(task.codes))
        altered = np.bincount(exact.rows, rounded.codes != exact.codes, len(task)) > 0
        if len(rows := np.flatnonzero(altered & (answers.termination != Termination.FOUND))):
            again = self.confirm(task.take(rows), proposed[rows])
            better = again.termination < answers.termination[rows]
            put(answers, rows[better], take(again, better))
        return answers

    def confirm(self, task: Task, codes: Floats) -> Answers:
        """Check these very answers, and keep their table."""
        objective, (table, stored, verdict, passed) = task.objective, judged(task, codes)
        answers = Answers.none(stored, Termination.FOUND)
        answers.confirmed_row[:] = self._starts[-1] + np.arange(len(table))
        self._tables.append(table)
        self._starts.append(self._starts[-1] + len(table))
        answers.margin[:] = verdict.margin(task.goal)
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


class Outcome(NamedTuple):
    """What the user's dtypes, models and rules made of an answer to each row."""

    table: Table
    codes: Floats  # as the table holds them
    verdict: Verdict
    passed: Bools


def judged(task: Task, codes: Floats) -> Outcome:
    requirement, table = task.requirement, task.table_of(codes)
    stored, verdict = requirement.space.encode(table), requirement.judge(table)
    passed = requirement.is_met(verdict) & (task.rules.excess(task.codes, stored, task.rows) == 0)
    if requirement.robustness is not None and len(rows := np.flatnonzero(passed)):
        passed[rows] = task.subset(rows).robust_margins(stored[rows], table.take(rows)) > 0
    return Outcome(table, stored, verdict, passed)


def model_output(task: Task, codes: Floats) -> Floats:
    """The model's probability of the target for these rows, or its prediction."""
    verdict = task.requirement.judge(task.table_of(codes))
    return verdict.predicted if isinstance(task.goal, Range) else verdict.probability(task.goal)


def _obstacles(task: Task) -> Ints:
    """What proves, without the model, that a row has no answer. NOT_FOUND where nothing does."""
    box, cap = task.box, task.rules.max_changes
    obstacles = np.full(len(task), Termination.NOT_FOUND, np.int8)
    obstacles[~(box.movable | box.fillable).any(axis=1) | (cap == 0)] = Termination.NO_MOVE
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
    """Each continuous move, made a little longer so that a person can read its new value.

    It gets no more decimals than its column has, even if the box then makes it shorter.
    """
    rows, features, new = changes
    box, old, precision = task.box, task.codes[rows, features], task.rules.precision[features]
    lower, upper = box.lower[rows, features], box.upper[rows, features]
    if (is_filled := np.isnan(old)).any():
        low, start, high = (ends[features] for ends in task.rules.fill_range)
        old, lower, upper = np.where(is_filled, [start, low, high], [old, lower, upper])
    moves = new - old
    digits = -np.floor(np.log10(np.abs(moves) * _MOST_GROWTH + 1e-300))
    inside = (lower < new) & (new < upper)
    digits = np.where(precision == ANY, digits, np.minimum(digits + 99 * ~inside, precision))
    is_rounded = (inside | (precision != ANY)) & (np.abs(digits) <= _EXACT_POWERS)
    at = np.flatnonzero(box.continuous[features] & is_rounded)

    way, power = np.where(moves[at] < 0, -1, 1), 10.0 ** np.abs(digits[at])
    grid = Grid(
        np.where(digits[at] < 0, power, 1),
        np.where(digits[at] < 0, 1, power),
        box.grid.bits[features[at]],
    )
    longer, shorter = (grid.round(new[at], slice(None), sign * way) for sign in (1, -1))
    fits = [(lower[at] <= value) & (value <= upper[at]) for value in (longer, shorter)]
    ends = np.clip(longer, lower[at], upper[at])
    new = new.copy()
    new[at] = np.where(fits[0] | ~fits[1] | (precision[at] == ANY), ends, shorter)
    return Changes(rows, features, new)


def _past_sentinels(task: Task, codes: Floats) -> None:
    """Move each changed cell that has landed on a sentinel on to the next legal value.

    Where the box ends first, it goes back to the last one.
    """
    for at, values in task.requirement.space.sentinels.items():
        if not len(rows := np.flatnonzero(np.isin(codes[:, at], values))):
            continue
        box, old, new = task.box.take(rows), task.codes[rows, at], codes[rows, at]
        if (is_filled := np.isnan(old)).any():
            low, start, high = (ends[at] for ends in task.rules.fill_range)
            box.lower[is_filled, at], box.upper[is_filled, at], old[is_filled] = low, high, start
        onward, step = np.where(new < old, -1, 1), _PAST_SENTINEL * task.rules.embedding.scale[at]
        cells = np.full(len(rows), at), np.arange(len(rows))
        for way in (onward, -onward):
            for _ in values:
                new = np.where(np.isin(new, values), box.snap(*cells, new + way * step, way), new)
        codes[rows, at] = new
