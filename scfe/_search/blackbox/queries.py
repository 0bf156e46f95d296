"""Evaluates candidates: scores them for free, and asks the model about them within a budget."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _blackbox
from scfe._features.feature import Changes
from scfe._goal import Goal, Range
from scfe._models.verdict import Verdict
from scfe._problem.objective import best_in_groups, precedes
from scfe._problem.task import Task
from scfe._rows import put, slices, take
from scfe._search.blackbox.moves import MoveSpace
from scfe._search.blackbox.options import readable_rules
from scfe._search.blackbox.robust import RobustChecks
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

# The columns of a candidate's score: these two, and then those of `Objective.score`.
GAP = 0  # the larger of the floor's gap and the ball's, which is negative where both have slack
EXCESS = 1  # how far from legal; 0 for a legal row
_N_COLUMNS = 4
_RANKING = slice(EXCESS, None)  # the gap only steers the surrogate, and ranks nothing

WORKING_CELLS = 1 << 21  # in one array: more take fewer passes, and more memory
_MOST_SLACK = 1024.0  # keeps the gap finite without a floor, since gaps are subtracted
_LARGEST_MARGIN = 1e100  # leaves room for sums and products
# Under `Robust` a row's best candidates are checked first, since one that passes spares the rest.
# Each turn after the first starts at one of these ranks. More turns save rows, and take more calls.
_TURNS = 2, 10


def beats(first: Floats, second: Floats) -> Bools:
    """Where the first candidate's score is strictly the better."""
    return precedes(first[..., _RANKING], second[..., _RANKING])


def rank_in_group(groups: Ints) -> Ints:
    """For each entry, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


class Candidates(NamedTuple):
    """Candidates, and what is known of each."""

    rows: Ints  # the row of the task that each would answer
    codes: Floats
    scores: Floats
    margins: Floats  # NaN where the model was not asked

    @classmethod
    def placeholders(cls, codes: Floats) -> Candidates:
        """One for each row, which any real candidate beats."""
        n = len(codes)
        return cls(
            np.arange(n), codes.copy(), np.full((n, _N_COLUMNS), np.inf), np.full(n, -np.inf)
        )

    def improve(self, index: Ints, others: Candidates, allowed: Bools) -> Ints:
        """Let each allowed `others[i]` replace `self[index[i]]` if it is better, the best winning.

        Returns the positions that changed.
        """
        at = np.flatnonzero(allowed & beats(others.scores, self.scores[index]))
        at = at[best_in_groups(index[at], others.scores[at, _RANKING])]
        changed = index[at]
        put(self, changed, take(others, at))
        return changed


class ModelQueries:
    """For a block of rows: the budget left, the margins paid for, and the best candidates seen.

    A candidate *reaches* the goal where its margin is positive. For a `Range` the margin is taken
    from the nearer end alone, so a candidate that overshoots reaches the goal without being valid.
    That shows as progress, and pulling it back toward the row lands inside the range.

    Under `Robust` a margin is the least of all its parts only where that could change the
    incumbent. Elsewhere it is the least of those that were asked, which is an upper bound.
    """

    def __init__(self, task: Task, budget: int) -> None:
        self.task, self.budget = task, budget
        self.readable = readable_rules(task.rules)
        self.has_functions = self.readable is not task.rules
        self._needs_rows = self.has_functions
        self.space = MoveSpace(task)
        # A cell that has just been filled is forced, and counts against the cap even if it stays.
        self._holds_forced = bool((task.box.forced & (self.space.base == task.codes)).any())
        self.has_gap = task.objective.floor is not None or task.rules.ball is not None
        self.left = np.full(len(task), budget, dtype=np.int64)
        self.incumbent = Candidates.placeholders(task.codes)  # the best legal, valid one
        self.best_reaching = Candidates.placeholders(task.codes)  # it may be illegal, or overshoot
        self.highest_margin = Candidates.placeholders(self.space.base)  # among the legal ones
        # Margins and scores by a hash of row and candidate, so that none is paid for twice. An
        # incumbent's margin comes straight from the model, and the last check asks the rules again.
        # So two candidates with one hash could hide an answer, but could not make a wrong one.
        self._cache, self._known_scores = _blackbox.HashTable(1), _blackbox.HashTable(_N_COLUMNS)
        self._from_below = np.ones(len(task), dtype=bool)
        self._clearance: Floats = np.zeros(len(task))  # in the margin's units
        self.base = self._ask_about_base()
        if task.start is not None:
            start = np.where(task.rules.is_derived, task.codes, task.start)
            self.ask(self.score(np.arange(len(task)), start), self.share(1.0))

    @property
    def solved(self) -> Bools:
        return np.asarray(self.incumbent.scores[:, EXCESS] == 0)

    def share(self, fraction: float) -> Ints:
        """That much of the budget that each row has left, rounded up."""
        return np.asarray(np.ceil(fraction * self.left).astype(np.int64))

    def score(self, rows: Ints, codes: Floats) -> Candidates:
        """Candidates with scores, and no margins yet. `codes` must lie in the box."""
        return self._scored(rows, codes, roughly=False)

    def score_once(self, rows: Ints, codes: Floats) -> Candidates:
        """`score`, for a step whose candidates often recur. Only a density is worth remembering."""
        if self.task.objective.density is None:
            return self.score(rows, codes)
        keys = _blackbox.keys(rows, codes)
        at = self._known_scores.unseen(keys)
        if len(at):
            self._known_scores.store(keys[at], self.score(rows[at], codes[at]).scores)
        return Candidates(rows, codes, self._known_scores.recall(keys), np.full(len(rows), np.nan))

    def estimate(self, rows: Ints, codes: Floats) -> Candidates:
        """`score`, but the value may be rough where a row has an incumbent, and is truest near it.

        Pass the result to `ask` as `estimated`.
        """
        if not self.task.objective.has_estimate:
            return self.score(rows, codes)
        is_rough = self.solved[rows]
        if is_rough.all():
            return self._scored(rows, codes, roughly=True)
        scores = np.empty((len(rows), _N_COLUMNS))
        for at, roughly in (is_rough, True), (~is_rough, False):
            scores[at] = self._scored(rows[at], codes[at], roughly).scores
        return Candidates(rows, codes, scores, np.full(len(rows), np.nan))

    def correct(self, estimated: Candidates, at: Bools) -> None:
        """Give some of `estimate`'s candidates their true scores."""
        if self.task.objective.has_estimate:
            estimated.scores[at] = self.score(estimated.rows[at], estimated.codes[at]).scores

    def _scored(self, rows: Ints, codes: Floats, roughly: bool) -> Candidates:
        old, scores = self.task.codes[rows], np.empty((len(rows), _N_COLUMNS))
        for part in slices(len(rows), WORKING_CELLS // max(self.task.objective.embedding.width, 1)):
            near = self._incumbents_of(rows[part]) if roughly else None
            scores[part] = self._scores(old[part], codes[part], self._table(rows[part]), near)
        if self._holds_forced:
            counted = self.task.rules.changed(old, codes) | self.task.box.forced[rows]
            scores[:, EXCESS] += np.maximum(counted.sum(axis=1) - self.task.rules.max_changes, 0)
        return Candidates(rows, codes, scores, np.full(len(rows), np.nan))

    def _table(self, rows: Ints) -> Table | None:
        """The old rows as a table, if the rules need more than their codes."""
        return self.task.rows.take(rows) if self._needs_rows else None

    def _incumbents_of(self, rows: Ints) -> tuple[Floats, Ints]:
        """The whole codes of these rows' incumbents, each once, and which belongs to each row."""
        rows, owners = np.unique(rows, return_inverse=True)
        old, new = self.task.codes[rows], self.incumbent.codes[rows]
        return self.task.rules.relations.complete(old, new, self._table(rows)), owners

    def _scores(
        self, old: Floats, new: Floats, table: Table | None, near: tuple[Floats, Ints] | None
    ) -> Floats:
        """The only place where the search learns whether a candidate is legal, and how good."""
        objective, rules = self.task.objective, self.task.rules
        new = rules.relations.complete(old, new, table)
        value, floor_gap = objective.evaluate(old, new, near)
        excess = rules.joint_excess(old, new, table)
        for at, values in self.task.requirement.space.sentinels.items():
            excess += np.isin(new[:, at], values)
        gap = np.maximum(floor_gap, -_MOST_SLACK)
        if rules.ball is not None:
            gap = np.maximum(gap, rules.ball_gap(old, new))
        # The user's own penalty may forbid a row by being infinite. Count such a row as illegal,
        # and the more so the further it is, so that tightening leads back to where it is finite.
        barred = ~np.isfinite(value)
        if barred.any():
            value[barred] = objective.squared_distance(old[barred], new[barred])
            delta = objective.embedding.delta(old[barred], new[barred])
            excess[barred] += 1 + np.abs(delta).sum(axis=1)
        below_floor = np.where(excess > 0, 0, np.maximum(floor_gap, 0))
        return np.column_stack([gap, excess, below_floor, value])

    def ask(
        self,
        asked: Candidates,
        allowance: Ints,
        cutoff: Floats | None = None,
        *,
        estimated: bool = False,
    ) -> Candidates:
        """Fill in margins. Each row's candidates go in order, and are taken from its `allowance`.

        A candidate seen before is free. One that scores worse than its `cutoff` is skipped, and
        so is one that breaks a readable relation: the menus hold the legal moves to measure.
        If they are `estimated`, those that reach the goal still compete by their true scores.
        """
        rows = asked.rows
        at = (
            np.arange(len(rows)) if cutoff is None else np.flatnonzero(~beats(cutoff, asked.scores))
        )
        relations = self.readable.relations
        if relations and (asked.scores[at, EXCESS] > 0).any():
            old = self.task.codes[rows[at]]
            at = at[~relations.broken(old, relations.complete(old, asked.codes[at])).any(axis=1)]
        keys = _blackbox.keys(rows[at], asked.codes[at])
        unseen = self._cache.unseen(keys)
        owners = rows[at[unseen]]
        unseen = unseen[rank_in_group(owners) < np.minimum(allowance, self.left)[owners]]
        if len(unseen) and not self.task.overdue:
            fresh = take(asked, at[unseen])
            spent = np.bincount(fresh.rows, minlength=len(self.left))
            self.left -= spent
            allowance -= spent
            verdict = self._judge(fresh)
            if estimated:
                self.correct(fresh, self._margins(fresh.rows, verdict, self.task.goal)[0] > 0)
            self._record(fresh, verdict, keys[unseen], allowance)
        asked.margins[at] = self._cache.recall(keys)[:, 0]
        return asked

    def _judge(self, asked: Candidates) -> Verdict:
        """The only place where the search decodes candidates, and calls the model."""
        task = self.task
        old, rows = task.codes[asked.rows], task.rows.take(asked.rows)
        changes = Changes.between(old, task.rules.relations.complete(old, asked.codes, rows))
        return task.requirement.judge(task.requirement.space.decode(rows, changes))

    def _ask_about_base(self) -> Candidates:
        """The first call. It shows which end of a range is the nearer, and the margin's size."""
        base = self.score(np.arange(len(self.task)), self.space.base)
        verdict, goal = self._judge(base), self.task.goal
        self.left -= 1
        if isinstance(goal, Range):
            self._from_below = verdict.predicted - goal.low <= goal.high - verdict.predicted
        share = self.task.requirement.clearance
        if share.any():
            self._clearance = share * np.minimum(np.abs(verdict.margin(goal)), _LARGEST_MARGIN)
        self._record(base, verdict, _blackbox.keys(base.rows, base.codes), self.share(1.0))
        np.nan_to_num(base.margins, copy=False)
        return base

    def _margins(self, rows: Ints, verdict: Verdict, goal: Goal) -> Floats:
        """Two lines: by how much the candidates reach the goal, and how far inside it they are."""
        margins = inside = verdict.margin(goal) - self._clearance[rows]
        if isinstance(goal, Range):
            value = verdict.predicted
            beyond = np.where(self._from_below[rows], value - goal.low, goal.high - value)
            beyond -= self._clearance[rows]
            margins = np.where(beyond > 0, beyond, inside)
        return np.clip([margins, inside], -_LARGEST_MARGIN, _LARGEST_MARGIN)

    def _record(self, asked: Candidates, verdict: Verdict, keys: Ints, allowance: Ints) -> None:
        rows, requirement = asked.rows, self.task.requirement
        margins = self._margins(rows, verdict, requirement.goal)
        robustness = requirement.robustness
        if robustness is not None:
            margins = np.minimum(margins, self._margins(rows, verdict, robustness.decision))
            if robustness.tolerance or robustness.oracles:
                self._check_robust(asked, margins, allowance)
        asked.margins[:], inside = margins
        self._cache.store(keys, asked.margins[:, None])

        legal = asked.scores[:, EXCESS] == 0
        self.incumbent.improve(rows, asked, legal & (inside > 0))
        self.best_reaching.improve(rows, asked, asked.margins > 0)
        at = np.flatnonzero(legal & (asked.margins > self.highest_margin.margins[rows]))
        at = at[best_in_groups(rows[at], -asked.margins[at, None])]
        put(self.highest_margin, rows[at], take(asked, at))

    def _check_robust(self, asked: Candidates, margins: Floats, allowance: Ints) -> None:
        """Lower the `margins` of the candidates that pass so far and would beat the incumbent."""
        order = np.flatnonzero(margins[1] > 0)
        order = order[np.lexsort(asked.scores[order, _RANKING].T[::-1])]
        turns = np.searchsorted(_TURNS, rank_in_group(asked.rows[order]), side="right")
        for turn in range(turns.max(initial=-1) + 1):
            at = order[turns == turn]
            at = at[beats(asked.scores[at], self.incumbent.scores[asked.rows[at]])]
            if len(at):
                some = take(asked, at)
                margins[:, at] = self._checked(some, margins[:, at], allowance, overdraws=not turn)
                some.margins[:] = margins[0, at]
                is_answer = (some.scores[:, EXCESS] == 0) & (margins[1, at] > 0)
                self.incumbent.improve(some.rows, some, is_answer)

    def _checked(
        self, asked: Candidates, margins: Floats, allowance: Ints, overdraws: bool
    ) -> Floats:
        """A row's best candidates may overdraw its `allowance`, or its step would be in vain."""
        decision = self.task.requirement.plain().goal

        def read(at: Ints, verdict: Verdict) -> Floats:
            return self._margins(asked.rows[at], verdict, decision)

        def pay(at: Ints, calls: Ints) -> Bools:
            rows, order = asked.rows[at], np.argsort(asked.rows[at], kind="stable")
            before = np.cumsum(calls[order]) - calls[order]
            totals = calls.copy()  # with those of the row's earlier candidates
            totals[order] += before - before[np.searchsorted(rows[order], rows[order])]
            is_paid = totals <= (self.left if overdraws else np.minimum(allowance, self.left))[rows]
            spent = np.bincount(rows[is_paid].repeat(calls[is_paid]), minlength=len(self.left))
            self.left -= spent
            allowance[:] = np.maximum(allowance - spent, 0)
            return np.asarray(is_paid)

        checks = RobustChecks(self.task.take(asked.rows), asked.codes, margins, read, pay)
        checks.run(asked.scores[:, EXCESS] == 0)
        return checks.margins
