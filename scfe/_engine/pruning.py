"""prune=True: every change of an answer is needed.

A change is needless if the answer without it is still legal, valid and no further below the floor.
Those are dropped, the rest are improved again, and the new answer is checked in the same way.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe import _codes
from scfe._engine.last_check import RANKED_CHANGES, Answers, LastCheck, Solve, judged
from scfe._problem.objective import BELOW_FLOOR, VALUE, precedes
from scfe._problem.task import Task
from scfe._rows import join, put, ragged, slices, starts_of_runs, take
from scfe._typing import Bools, Floats, Ints

_CELLS_AT_ONCE = 1 << 20  # of the rows that the model is given
# With max_model_calls, pruning gets this share of each search's calls. Half of it is kept for the
# search that improves the rest.
BUDGET_SHARE = 0.25


def solve_pruned(check: LastCheck, solve: Solve, task: Task) -> Answers:
    calls = task.model_calls if check.queries_model(task) else None
    spare = np.inf if calls is None else int(BUDGET_SHARE * calls)
    answers = solve(task if calls is None else replace(task, model_calls=calls - int(spare)))
    # Undoing a lone change gives the row itself, which is known to need one.
    rows = (task.rules.n_changes(task.codes, answers.codes) > 1).nonzero()[0]
    left = np.empty(len(task))
    left.fill(spare)
    while len(rows):
        pruner = _Pruner(check, task.subset(rows), answers.codes[rows], answers.margin[rows])
        if calls is not None:
            pruner.limit_calls(left[rows])
        is_shorter = pruner.drop_needless()
        answers.importance[rows] = pruner.importance
        if pruner.left is not None:
            left[rows] = pruner.left
        if not len(rows := rows[is_shorter]):
            break
        part, shorter = task.subset(rows), pruner.codes[is_shorter]
        part = replace(part, box=part.box.without(~task.rules.changed(part.codes, shorter)))
        if calls is not None:  # its answer is checked up to twice, and the shorter one once
            part = replace(part, model_calls=int(spare // 2 - 3 * task.calls_to_check()))
        improved = _improved(check, part, shorter, left[rows] >= spare / 2)
        left[rows] -= 0 if calls is None else spare / 2
        # An answer that is only shorter has passed already, but its table has yet to be kept.
        if len(same := (~(is_new := improved.valid)).nonzero()[0]):
            put(improved, same, check.confirm(part.subset(same), shorter[same]))
            improved.importance[same] = pruner.importance[is_shorter][same]
        improved.figures["lower_bound"] = answers.figures["lower_bound"][rows]
        improved.is_doubted[:] |= answers.is_doubted[rows]
        put(answers, rows[improved.valid], take(improved, improved.valid))
        rows = rows[is_new]
    return answers


def _improved(check: LastCheck, task: Task, start: Floats, may_search: Bools) -> Answers:
    """Better answers than `start` that change the same features or fewer, where there are any."""
    answers = Answers.none(task.codes)
    has_calls = task.model_calls is None or task.model_calls > 0
    if has_calls and len(rows := np.flatnonzero(may_search)):
        part, objective = replace(task, start=start).subset(rows), task.objective
        found = check(part)
        better = found.valid
        if objective.floor is not None or not check.searches(task)[0].descends_from_start(task):
            scores = (objective.score(part.codes, codes) for codes in (found.codes, start[rows]))
            better = better & precedes(*scores)
        put(answers, rows[better], take(found, better))
    return answers


class _Trials(NamedTuple):
    passed: Bools
    margins: Floats


class _Pruner:
    def __init__(self, check: LastCheck, task: Task, codes: Floats, margins: Floats) -> None:
        self._check, self._task, self.codes, self._margins = check, task, codes, margins
        self.left: Floats | None = None  # each row's budget of model calls, if it has one
        self._importance = np.empty((len(codes), RANKED_CHANGES + 1))
        self._importance.fill(np.nan)
        self.importance = self._importance[:, :RANKED_CHANGES]
        self._below_floor: Floats = np.zeros(len(codes))
        if task.objective.floor is not None:
            self._below_floor = task.objective.score(task.codes, codes)[:, BELOW_FLOOR]

    def limit_calls(self, left: Floats) -> None:
        task = self._task
        calls = task.calls_to_check(task.rules.n_changes(task.codes, self.codes) - 1)
        self.left, self._calls = left, np.broadcast_to(calls, len(task))  # of one trial

    def drop_needless(self) -> Bools:
        """Drop changes from `codes` until each is needed, and say which rows lost any."""
        task, old, new = self._task, self._task.codes, self.codes
        rows: Ints = np.arange(len(old))
        is_shorter = np.zeros(len(old), dtype=bool)
        while True:
            at, features, places = _codes.ranked_changes(old, new, task.rules.is_derived)
            if self.left is not None:
                is_tried = self._affords(rows, np.bincount(at, minlength=len(rows)))[at]
                at, features, places = at[is_tried], features[is_tried], places[is_tried]
            is_needless, margins = self._try(owners := rows[at], np.arange(len(at)), features)
            # Those past the last place that is kept share a spare one.
            self._importance[owners, np.minimum(places, RANKED_CHANGES)] = (
                self._margins[owners] - margins
            )
            if not np.count_nonzero(is_needless):
                return is_shorter
            rows = self._drop(owners[is_needless], features[is_needless], margins[is_needless])
            is_shorter[rows], self.importance[rows] = True, np.nan
            old, new = task.codes[rows], self.codes[rows]

    def _affords(self, rows: Ints, n_trials: Ints) -> Bools:
        """Whether there are calls for these trials, and then to confirm the shorter answer."""
        if self.left is None:
            return np.ones(len(rows), dtype=bool)
        return np.asarray((n_trials + 1) * self._calls[rows] <= self.left[rows])

    def _drop(self, owners: Ints, features: Ints, margins: Floats) -> Ints:
        """Drop as many of each row's needless changes as can go together, the dearest first."""
        task = self._task
        cells = task.codes[owners, features], self.codes[owners, features]
        order = np.lexsort((-task.objective.squares(features, *cells), owners))
        owners, features, margins = owners[order], features[order], margins[order]
        first = starts_of_runs(owners)
        rows = owners[first]
        if len(rows) == len(owners):  # one needless change in each
            self._undo(rows, owners, features, margins)
            return rows
        counts = np.diff(first, append=len(owners))
        places = ragged(counts)[1]
        # Trial t undoes a row's needless changes up to the t-th. The first has passed already.
        is_whole = task.rules.n_changes(task.codes[owners], self.codes[owners]) == places + 1
        trials = np.flatnonzero((places > 0) & ~is_whole & self._affords(owners, places))
        numbers, undone = ragged(places[trials] + 1)
        undone += (trials - places[trials])[numbers]
        passed, margins[trials] = self._try(owners[trials], numbers, features[undone])
        last = first.copy()
        np.maximum.at(last, np.searchsorted(rows, owners[trials[passed]]), trials[passed])
        dropped = np.arange(len(owners)) <= last.repeat(counts)
        self._undo(rows, owners[dropped], features[dropped], margins[last])
        return rows

    def _undo(self, rows: Ints, owners: Ints, features: Ints, margins: Floats) -> None:
        """Undo some changes of `rows`, which leaves them these `margins`."""
        task = self._task
        self.codes[owners, features] = task.codes[owners, features]
        if (relations := task.rules.relations).derived:
            part = task.subset(rows)
            self.codes[rows] = relations.complete(part.codes, self.codes[rows], part.rows)
        self._margins[rows] = margins

    def _try(self, owners: Ints, trials: Ints, features: Ints) -> _Trials:
        """Trial i is row `owners[i]`'s answer without the `features` at which the rising `trials`
        are i."""
        if self.left is not None:
            self.left -= self._calls * np.bincount(owners, minlength=len(self._task))
        size = _CELLS_AT_ONCE // self._task.objective.embedding.width
        if not len(owners):
            return _Trials(np.zeros(0, dtype=bool), np.zeros(0))
        if len(owners) <= size:
            return self._try_together(owners, trials, features)
        parts = []
        for block in slices(len(owners), size):
            at = slice(*trials.searchsorted([block.start, block.stop]))
            parts.append(self._try_together(owners[block], trials[at] - block.start, features[at]))
        return join(parts)

    def _try_together(self, rows: Ints, trials: Ints, features: Ints) -> _Trials:
        task, objective = self._task, self._task.objective
        old, codes = task.codes.take(rows, axis=0), self.codes.take(rows, axis=0)
        codes[trials, features] = old[trials, features]
        codes = task.rules.relations.complete(old, codes)
        # The compiled form settles most trials, far sooner than the user's model would.
        margins = self._check.form_margins(task, rows, codes, sure=True)
        passes = ~(margins <= 0)
        if not np.count_nonzero(passes):
            return _Trials(passes, margins)
        if not task.rules.relations.has_derived_function:  # those are left to `judged`
            passes[passes] = task.rules.excess(old[passes], codes[passes]) == 0
        if len(at := (np.isnan(margins) & passes).nonzero()[0]):
            outcome = judged(task.take(rows[at]), codes[at])
            passes[at], codes[at] = outcome.passed, outcome.codes
            margins[at] = outcome.verdict.margin(task.goal)
        has_walls = objective.floor is not None or objective.own_penalty is not None
        if has_walls and len(at := passes.nonzero()[0]):
            scores = objective.score(old[at], codes[at])
            is_as_good = scores[:, BELOW_FLOOR] <= self._below_floor[rows[at]]
            passes[at] = is_as_good & (scores[:, VALUE] < np.inf)
        if task.requirement.tolerance and len(at := passes.nonzero()[0]):  # no search has seen them
            passes[at] = self._check.holds_in_whole_box(task.take(rows[at]), codes[at])
        return _Trials(passes, margins)
