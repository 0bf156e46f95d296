"""The one door to the model: it keeps the budget, remembers answers and holds the best so far."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._goal import Range
from scfe._models.oracle import Verdict
from scfe._problem.task import Task
from scfe._search.blackbox.points import Points, Terrain
from scfe._search.blackbox.scores import EXCESS, Scorer, leaders, places, precedes
from scfe._typing import Bools, Floats, Ints

_LARGEST_MARGIN = 1e100  # leaves room for sums and products


class Ledger:
    """What the model has said about the candidates for a block of rows.

    A margin is positive where a candidate *reaches* the goal. For a `Range` it is measured from
    the nearer end alone, so that overshooting shows as progress, and pulling back lands inside.
    """

    def __init__(self, task: Task, judge: Callable[[Ints, Floats], Verdict], budget: int) -> None:
        self.task = task
        self.terrain = Terrain(task)
        self.scorer = Scorer(task)
        self.left = np.full(len(task), budget, dtype=np.int64)
        self.best = Points.unknown(task.codes)  # the answer so far
        self.lead = Points.unknown(task.codes)  # the best to reach the goal, legal or too wide
        self.hope = Points.unknown(self.terrain.base)  # the legal one of greatest margin
        self._judge = judge
        self._memory = _Memory(task.codes.shape[1])
        self._from_below = np.ones(len(task), dtype=bool)
        self._clearance: Floats = np.zeros(len(task))
        self.start = self._open()

    @property
    def solved(self) -> Bools:
        return np.asarray(self.best.scores[:, EXCESS] == 0)

    def share(self, fraction: float) -> Ints:
        """That much of what each row has left, rounded up."""
        return np.asarray(np.ceil(fraction * self.left).astype(np.int64))

    def score(self, rows: Ints, codes: Floats) -> Points:
        """Candidates that the model has not seen yet."""
        scores = self.scorer(self.task.codes[rows], codes)
        return Points(rows, codes, scores, np.full(len(rows), np.nan))

    def ask(self, points: Points, allowance: Ints, bar: Floats | None = None) -> Points:
        """Fill in margins. Each row's candidates go in order, and draw on its `allowance`.

        A candidate seen before is free. One that scores worse than its `bar` is passed over.
        """
        rows = points.rows
        at = np.arange(len(rows)) if bar is None else np.flatnonzero(~precedes(bar, points.scores))
        keys = self._memory.keys(rows[at], points.codes[at])
        unseen = np.flatnonzero(np.isnan(self._memory.recall(keys)))
        unseen = unseen[np.sort(np.unique(keys[unseen], return_index=True)[1])]
        owners = rows[at[unseen]]
        unseen = unseen[places(owners) < np.minimum(allowance, self.left)[owners]]
        if len(unseen) and not self.task.overdue:
            fresh = points.take(at[unseen])
            spent = np.bincount(fresh.rows, minlength=len(self.left))
            self.left -= spent
            allowance -= spent
            self._record(fresh, self._judge(fresh.rows, fresh.codes), keys[unseen])
        points.margins[at] = self._memory.recall(keys)
        return points

    def _open(self) -> Points:
        """Judge the base of each row."""
        start = self.score(np.arange(len(self.task)), self.terrain.base)
        verdict = self._judge(start.rows, start.codes)
        self.left -= 1
        goal = self.task.goal
        if isinstance(goal, Range):
            self._from_below = verdict.predicted - goal.low <= goal.high - verdict.predicted
        if (share := self.task.requirement.clearance).any():
            self._clearance = share * np.minimum(np.abs(verdict.margin(goal)), _LARGEST_MARGIN)
        self._record(start, verdict, self._memory.keys(start.rows, start.codes))
        return start

    def _record(self, points: Points, verdict: Verdict, keys: Ints) -> None:
        rows, goal = points.rows, self.task.goal
        inside = verdict.margin(goal) - self._clearance[rows]
        margins = inside
        if isinstance(goal, Range):
            value = verdict.predicted
            beyond = np.where(self._from_below[rows], value - goal.low, goal.high - value)
            beyond -= self._clearance[rows]
            margins = np.where(beyond > 0, beyond, inside)
        points.margins[:] = np.clip(margins, -_LARGEST_MARGIN, _LARGEST_MARGIN)
        self._memory.store(keys, points.margins)

        legal = points.scores[:, EXCESS] == 0
        self.best.improve(rows, points, legal & (inside > 0))
        self.lead.improve(rows, points, points.margins > 0)
        at = np.flatnonzero(legal & (points.margins > self.hope.margins[rows]))
        at = at[leaders(rows[at], -points.margins[at])]
        self.hope.put(rows[at], points.take(at))


class _Memory:
    """Margins by a 64-bit hash of row and candidate, so that no candidate is paid for twice.

    Answers are recorded straight from the model, so a collision could only lose a candidate.
    """

    def __init__(self, n_features: int) -> None:
        odd = np.random.default_rng(0).integers(1 << 62, size=n_features + 1) * 2 + 1
        self._factors = odd.astype(np.uint64)
        self._keys: Ints = np.array([np.iinfo(np.uint64).max], dtype=np.uint64)
        self._margins: Floats = np.array([np.nan])

    def keys(self, rows: Ints, codes: Floats) -> Ints:
        bits = np.column_stack([codes, rows]).view(np.uint64)
        for _ in range(2):  # round numbers differ in their top bits alone, so mix those down
            bits ^= bits >> np.uint64(32)
            bits *= self._factors
        return np.asarray(bits.sum(axis=1))

    def recall(self, keys: Ints) -> Floats:
        at = np.searchsorted(self._keys, keys)
        return np.where(self._keys[at] == keys, self._margins[at], np.nan)

    def store(self, keys: Ints, margins: Floats) -> None:
        order = np.argsort(keys)
        at = np.searchsorted(self._keys, keys[order])
        self._keys = np.insert(self._keys, at, keys[order])
        self._margins = np.insert(self._margins, at, margins[order])
