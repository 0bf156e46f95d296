"""The last check: no answer counts until the user's own model and rules pass its exact cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe import _cells
from scfe._features.feature import differs
from scfe._goal import Goal, Range
from scfe._models.verdict import Verdict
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
_PAST_SENTINEL = 1e-4  # in scaled units
RANKED_CHANGES = 8  # of one answer. A sentence spells out no more
_UNRANKED, _NOWHERE = np.full((1, RANKED_CHANGES), np.nan), np.array([-1])
_ENDS = np.array(  # the labels of `_cells.obstacles`
    [Termination.NOT_FOUND, Termination.NO_MOVE, Termination.TOO_MANY_FORCED, Termination.STUCK],
    np.int8,
)
# NumPy compares an array with an enum in several microseconds, with an int in one, and with an
# array of the same dtype in less.
_FOUND, _NOT_FOUND, _UNCONFIRMED, _LAST_VALID = (
    np.array(end, np.int8)
    for end in (Termination.FOUND, Termination.NOT_FOUND, Termination.UNCONFIRMED, LAST_VALID)
)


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
    def none(
        cls, codes: Floats, termination: Termination | Ints = Termination.NOT_FOUND
    ) -> Answers:
        n = len(codes)
        ends, margin, importance = np.empty(n, np.int8), np.zeros(n), _UNRANKED.repeat(n, 0)
        ends[:] = termination
        nowhere, doubted = _NOWHERE.repeat(n), np.zeros(n, dtype=bool)
        return cls(codes.copy(), ends, blank_figures(n), nowhere, margin, importance, doubted)

    def among(
        self, codes: Floats, rows: Ints, otherwise: Termination | Ints = Termination.NOT_FOUND
    ) -> Answers:
        """These answers at the rising `rows` of `codes`, and none for its other rows."""
        if len(rows) == len(codes):
            return self
        answers = Answers.none(codes, otherwise)
        put(answers, rows, self)
        return answers

    @property
    def valid(self) -> Bools:
        return self.termination <= _LAST_VALID

    @property
    def is_unconfirmed(self) -> Bools:
        return self.termination == _UNCONFIRMED  # type: ignore[no-any-return]

    @property
    def is_refused(self) -> Bools:
        """Where a search had an answer that did not pass."""
        return (self.termination == _UNCONFIRMED) | (self.termination == _BREAKS_RELATION)  # type: ignore[no-any-return]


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
        ends, searches = _obstacles(task), self.searches(task)
        if not len(rows := (ends == _NOT_FOUND).nonzero()[0]):
            return Answers.none(task.codes, ends)
        answers = self._try(searches[0], task.subset(rows)).among(task.codes, rows, ends)
        if np.count_nonzero(answers.valid) < len(task):
            self._try_again(searches[: None if task.is_last_resort else 1], task, answers)
        return answers

    def _try_again(self, searches: Sequence[Search], task: Task, answers: Answers) -> None:
        """Go on with the rows whose answers from the first try were refused."""
        ends = answers.termination
        is_doubted = ends == _UNCONFIRMED  # the form and the model have disagreed
        for search in searches:
            asked, is_first = task, search is searches[0]
            for turn in range(is_first, 1 if search.queries_model or search.is_guided else _TRIES):
                if not len(
                    rows := np.flatnonzero(ends == _UNCONFIRMED if turn else answers.is_refused)
                ):
                    break
                if turn:
                    asked = replace(asked, requirement=asked.requirement.raised())
                tried, doubted = self._try(search, asked.subset(rows)), is_doubted[rows]
                is_doubted[rows] |= tried.termination == _UNCONFIRMED
                is_late = tried.termination == Termination.OUT_OF_TIME
                tried.termination[doubted & ~tried.valid & ~is_late] = _UNCONFIRMED
                tried.figures["lower_bound"][doubted] = -np.inf
                tried.is_doubted[:] = doubted
                put(answers, rows, tried)
        ends[ends == _BREAKS_RELATION] = _NOT_FOUND

    def form_margins(self, task: Task, rows: Ints, codes: Floats, *, sure: bool = False) -> Floats:
        """As `Search.margins`. They are NaN unless the form alone can say whether a row passes."""
        if task.requirement.robustness is None and task.rules.is_plain_to_forms:
            return self._plain[0].margins(task, rows, codes, sure=sure)
        return np.full(len(rows), np.nan)

    def holds_in_whole_box(self, task: Task, codes: Floats) -> Bools:
        """Whether trees keep their decision between the slips that `judged` samples.

        Their search is run on a box that holds each answer alone. A filled cell is left to it.
        """
        search, asked = self._plain[0], task.requirement.robustness
        if not search.is_stepwise or asked is None or not asked.tolerance:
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
        rows = (answers.confirmed_row >= 0).nonzero()[0]
        if len(self._tables) == 1 and len(rows) == self._starts[1]:
            return [(rows, self._tables[0])]
        places = answers.confirmed_row[rows]
        parts: list[tuple[Ints, Table]] = []
        for at, members in groups_of(np.searchsorted(self._starts, places, side="right") - 1):
            table, picks = self._tables[at], places[members] - self._starts[at]
            parts.append((rows[members], table if len(picks) == len(table) else table.take(picks)))
        return parts

    def _try(self, search: Search, task: Task) -> Answers:
        if task.overdue:
            return Answers.none(task.codes, Termination.OUT_OF_TIME)
        found = search(task)
        unsolved = Termination.OUT_OF_TIME if task.overdue else Termination.NOT_FOUND
        lower_bound = found.lower_bound
        if len(rows := task.requirement.clearance.nonzero()[0]):
            lower_bound[rows] = -np.inf
        if len(rows := found.solved.nonzero()[0]):
            answers = self._confirm_rounded(task.subset(rows), found.codes[rows])
            answers = answers.among(task.codes, rows, unsolved)
        else:
            answers = Answers.none(task.codes, unsolved)
        if len(rows) < len(task):
            missed = np.flatnonzero(~found.solved)
            answers.termination[missed[lower_bound[missed] == np.inf]] = Termination.PROVED
            if len(rows := missed[differs(task.codes[missed], found.codes[missed]).any(axis=1)]):
                answers.figures["nearest"][rows] = model_output(
                    task.subset(rows), found.codes[rows]
                )
        if search.queries_model and len(rows := np.flatnonzero(answers.valid)):
            rows = rows[~self.holds_in_whole_box(task.subset(rows), answers.codes[rows])]
            put(answers, rows, Answers.none(task.codes[rows]))
        answers.figures["lower_bound"] = lower_bound
        return answers

    def _confirm_rounded(self, task: Task, proposed: Floats) -> Answers:
        """Check the rounded answers. Where rounding broke one, check it unrounded."""
        if task.rules.relations.derived:
            proposed = np.where(task.rules.is_derived, task.codes, proposed)
        _past_sentinels(task, proposed)
        rounded = _with_short_decimals(task, proposed)
        if task.objective.own_penalty is not None:
            rounded = _short_of_walls(task, proposed, rounded)
        answers = self.confirm(task, rounded)
        rows = (answers.termination != _FOUND).nonzero()[0]
        if len(rows) and len(rows := rows[differs(rounded[rows], proposed[rows]).any(axis=1)]):
            again = self.confirm(task.take(rows), proposed[rows])
            better = again.termination < answers.termination[rows]
            put(answers, rows[better], take(again, better))
        return answers

    def confirm(self, task: Task, codes: Floats) -> Answers:
        """Check these very answers, and keep their table."""
        outcome = judged(task, codes)
        margins = outcome.verdict.margin(task.goal)
        answers = self._answers(task, outcome.codes, margins, outcome.passed)
        self.keep(answers, np.arange(len(task)), outcome, task.goal)
        return answers

    def keep(self, answers: Answers, rows: Ints, outcome: Outcome, goal: Goal) -> None:
        """Keep the table of the answers at `rows`, and enter the verdict on those that passed."""
        first, passed = self._starts[-1], outcome.passed.nonzero()[0]
        self._tables.append(outcome.table)
        self._starts.append(first + len(rows))
        verdict = outcome.verdict if len(passed) == len(rows) else take(outcome.verdict, passed)
        answers.confirmed_row[rows := rows[passed]] = first + passed
        enter_verdict(answers.figures, rows, verdict, goal)

    def _answers(self, task: Task, codes: Floats, margins: Floats, passed: Bools) -> Answers:
        """The answers that `passed`, and why the others are none."""
        objective, answers = task.objective, Answers.none(codes, Termination.FOUND)
        answers.margin[:] = margins
        if objective.density is not None and objective.floor is not None:
            points = objective.embedding.density_points(codes)
            log_density = objective.density.log_density(points, task.codes)
            answers.figures["plausibility"] = objective.density.plausibility(log_density)
            answers.termination[log_density < objective.floor] = Termination.IMPLAUSIBLE
        if np.count_nonzero(passed) < len(task):
            failed = np.flatnonzero(~passed)
            put(answers, failed, Answers.none(task.codes[failed], Termination.UNCONFIRMED))
            if relations := task.rules.relations:
                broken = relations.broken(task.codes[failed], codes[failed], task.rows.take(failed))
                answers.termination[failed[broken.any(axis=1)]] = _BREAKS_RELATION
        return answers


class Outcome(NamedTuple):
    """What the user's dtypes, models and rules made of an answer to each row."""

    table: Table
    codes: Floats  # as the table holds them
    verdict: Verdict
    passed: Bools


def judged(task: Task, codes: Floats, known: tuple[Table, Verdict] | None = None) -> Outcome:
    """`known` is the table of `codes` and the verdict on it, if the model has been asked."""
    requirement = task.requirement
    table, verdict = known or (table := task.table_of(codes), requirement.judge(table))
    stored = requirement.space.encode(table)
    rows = task.rows if task.rules.relations else None
    passed = requirement.is_met(verdict) & (task.rules.excess(task.codes, stored, rows) == 0)
    if requirement.robustness is not None and len(at := np.flatnonzero(passed)):
        passed[at] = task.subset(at).robust_margins(stored[at], table.take(at)) > 0
    return Outcome(table, stored, verdict, passed)


def model_output(task: Task, codes: Floats) -> Floats:
    """The model's probability of the target for these rows, or its prediction."""
    verdict = task.requirement.judge(task.table_of(codes))
    return verdict.predicted if isinstance(task.goal, Range) else verdict.probability(task.goal)


def _obstacles(task: Task) -> Ints:
    """What proves, without the model, that a row has no answer. NOT_FOUND where nothing does."""
    box = task.box
    return _cells.obstacles(box.movable, box.forced, box.fillable, task.rules.max_changes, _ENDS)


def _short_of_walls(task: Task, exact: Floats, rounded: Floats) -> Floats:
    """The rounded answers, except where the user's own penalty jumps on the way to them."""
    objective = replace(task.objective, density=None)
    before, after = (objective.evaluate(task.codes, codes)[0] for codes in (exact, rounded))
    is_safe = np.isfinite(after) & (after <= before + _MOST_PENALTY_GROWTH * np.abs(before))
    return np.where(is_safe[:, None], rounded, exact)


def _with_short_decimals(task: Task, codes: Floats) -> Floats:
    """Each continuous move, made a little longer so that a person can read its new value.

    It gets no more decimals than its column has, even if the box then makes it shorter.
    """
    box, rules = task.box, task.rules
    old, lower, upper = task.codes, box.lower, box.upper
    if rules.may_fill:  # a filled cell moves from its median
        low, start, high = rules.fill_range
        is_missing = np.isnan(old)
        old, lower = np.where(is_missing, start, old), np.where(is_missing, low, lower)
        upper = np.where(is_missing, high, upper)
    values = box.domain.compiled
    return values.with_short_decimals(old, codes, lower, upper, rules.precision, _MOST_GROWTH)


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
