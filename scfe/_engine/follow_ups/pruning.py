"""prune=True: every change of an answer is needed.

A change is needless if the answer without it is still legal, valid and no further below the floor.
Those are dropped, the rest are improved again, and the new answer is tried in the same way.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _codes
from scfe._engine.answers import RANKED_CHANGES
from scfe._engine.jobs import Fill, Jobs, Kind
from scfe._engine.judge import try_moves
from scfe._engine.pool import Pool
from scfe._engine.problem import Problem
from scfe._problem.objective import BELOW_FLOOR, VALUE
from scfe._problem.task import Task
from scfe._rows import join, ragged, slices, starts_of_runs
from scfe._typing import Bools, Floats, Ints

_CELLS_AT_ONCE = 1 << 20  # of the rows that the model is given


def prune(pool: Pool) -> list[Jobs]:
    whole, best = pool.whole, pool.best
    is_new = best.is_valid & ~best.is_pruned
    best.is_pruned[is_new] = True
    # Undoing a lone change gives the row itself, which is known to need one.
    is_new &= whole.rules.n_changes(whole.codes, best.codes) > 1
    work = _prune(pool, (is_new & ~best.is_fragile).nonzero()[0], pool.problem.is_robust)
    if pool.problem.is_robust:
        work += _prune(pool, np.flatnonzero(is_new & best.is_fragile), is_robust=False)
    return work


def _prune(pool: Pool, rows: Ints, is_robust: bool) -> list[Jobs]:
    if not len(rows):
        return []
    problem, best, task = pool.problem, pool.best, pool.whole.subset(rows)
    if not is_robust:
        task = task.but(requirement=task.requirement.plain())
    calls_left = problem.budget.pruning - pool.evidence.pruning_calls[rows]
    pruner = _Pruner(problem, task, best.codes[rows], calls_left)
    shortened = pruner.drop_needless(best.margin[rows])
    best.importance[rows] = pruner.importance

    # The search's answer is checked up to twice, and the shorter one once.
    search_calls = np.floor(problem.budget.pruning / 2) - 3 * task.calls_to_check()
    may_improve = (calls_left[shortened] >= problem.budget.pruning / 2) & (search_calls > 0)
    if problem.budget.pruning < np.inf:
        calls_left[shortened] -= np.where(
            may_improve, problem.budget.pruning / 2, pruner.check_calls[shortened]
        )
        pool.evidence.pruning_calls[rows] = problem.budget.pruning - calls_left
    if not len(shortened):
        return []

    rows, codes = rows[shortened], pruner.codes[shortened]
    changed = task.rules.changed(pool.whole.codes[rows], codes)
    jobs = problem.first_jobs(rows).but(
        start=codes,
        frozen=~changed,
        cap=task.rules.max_changes,
        is_robust=is_robust,
        on_grid=best.is_grid_job[rows],
        is_draft=pool.current.is_draft[rows],
        tolerance=task.requirement.tolerance,
        calls=min(search_calls, problem.budget.search),
    )
    if jobs.fill is not None:
        _, medians, _ = task.rules.fill_range
        fill = np.where(codes == medians, Fill.MEDIAN, Fill.MOVED)
        jobs = jobs.but(fill=np.where(changed & pool.whole.box.fillable[rows], fill, Fill.EMPTY))
    return [jobs.but(kind=Kind.SHORTEN), jobs.but(kind=Kind.IMPROVE).where(may_improve)]


class _Trials(NamedTuple):
    passed: Bools
    margins: Floats


class _Pruner:
    """Tries answers without some of their changes. It lowers `calls_left` by what that takes."""

    def __init__(self, problem: Problem, task: Task, codes: Floats, calls_left: Floats) -> None:
        self._problem, self._task, self.codes, self._calls_left = problem, task, codes, calls_left
        self.importance = np.full((len(codes), RANKED_CHANGES), np.nan)
        calls = task.calls_to_check(task.rules.n_changes(task.codes, codes) - 1)
        self.check_calls = np.broadcast_to(calls, len(task))  # of one trial
        self._below_floor: Floats = np.zeros(len(codes))
        if task.objective.floor is not None:
            self._below_floor = task.objective.score(task.codes, codes)[:, BELOW_FLOOR]

    def drop_needless(self, margins: Floats) -> Ints:
        """Undo needless changes in `codes`, whose `margins` these are. Say which rows had any."""
        task = self._task
        rows, features, places = _codes.ranked_changes(
            task.codes, self.codes, task.rules.is_derived
        )
        is_tried = self._affords(rows, np.bincount(rows)[rows])
        rows, features, places = rows[is_tried], features[is_tried], places[is_tried]
        is_needless, without = self._try(rows, np.arange(len(rows)), features)
        ranked = (places < RANKED_CHANGES).nonzero()[0]
        self.importance[rows[ranked], places[ranked]] = (margins[rows] - without)[ranked]
        if not is_needless.any():
            return rows[:0]
        return self._drop(rows[is_needless], features[is_needless])

    def _affords(self, rows: Ints, n_trials: Ints) -> Bools:
        """Whether there are calls for these trials, and then to confirm the shorter answer."""
        return np.asarray((n_trials + 1) * self.check_calls[rows] <= self._calls_left[rows])

    def _drop(self, rows: Ints, features: Ints) -> Ints:
        """Undo as many of each row's needless changes as can go together, the dearest first."""
        task = self._task
        costs = task.objective.squares(
            features, task.codes[rows, features], self.codes[rows, features]
        )
        order = np.lexsort((-costs, rows))
        rows, features = rows[order], features[order]
        first = starts_of_runs(rows)
        shortened = rows[first]
        if len(first) < len(rows):
            is_dropped = self._go_together(rows, features, first)
            rows, features = rows[is_dropped], features[is_dropped]
        self.codes[rows, features] = task.codes[rows, features]
        return shortened

    def _go_together(self, rows: Ints, features: Ints, first: Ints) -> Bools:
        """The longest run of each row's changes, from its `first` on, that it can do without."""
        task, counts = self._task, np.diff(first, append=len(rows))
        runs, places = ragged(counts)
        # A trial undoes a row's changes up to one of them. The first alone has passed already.
        undoes_all = task.rules.n_changes(task.codes[rows], self.codes[rows]) == places + 1
        ends = np.flatnonzero((places > 0) & ~undoes_all & self._affords(rows, counts[runs] - 1))
        trials, undone = ragged(places[ends] + 1)
        undone += first[runs[ends]][trials]
        passed, _ = self._try(rows[ends], trials, features[undone])
        last = first.copy()
        np.maximum.at(last, runs[ends[passed]], ends[passed])
        return np.arange(len(rows)) <= last[runs]

    def _try(self, rows: Ints, trials: Ints, features: Ints) -> _Trials:
        """Trial i is the answer of `rows[i]`, without the `features` where `trials` are i."""
        self._calls_left -= self.check_calls * np.bincount(rows, minlength=len(self._task))
        parts = []
        for part in slices(len(rows), _CELLS_AT_ONCE // self._task.objective.embedding.width):
            first, stop = trials.searchsorted([part.start, part.stop])
            undone = trials[first:stop] - part.start, features[first:stop]
            parts.append(self._try_together(rows[part], undone))
        return join(parts) if parts else _Trials(np.zeros(0, dtype=bool), np.zeros(0))

    def _try_together(self, rows: Ints, undone: tuple[Ints, Ints]) -> _Trials:
        task, objective = self._task, self._task.objective
        old, codes = task.codes.take(rows, axis=0), self.codes.take(rows, axis=0)
        codes[undone] = old[undone]
        codes = task.rules.relations.complete(old, codes)
        passed, margins = try_moves(self._problem, task, rows, codes)
        has_walls = objective.floor is not None or objective.own_penalty is not None
        if has_walls and passed.any():
            scores = objective.score(old[passed], codes[passed])
            is_as_good = scores[:, BELOW_FLOOR] <= self._below_floor[rows[passed]]
            passed[passed] = is_as_good & (scores[:, VALUE] < np.inf)
        return _Trials(passed, margins)
