"""Turn the compiled search's cells into legal values, and judge them by the true objective."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._models.trees.layout import Layout
from scfe._problem.task import Task
from scfe._search.trees.kernel import Answers
from scfe._typing import Bools, Floats, Ints

_CLEARANCE = 1e-6  # between a threshold and a free number, in scaled units
_REFINEMENTS = 10
_FINEST = 0.004  # the shortest move worth trying inside a cell, in scaled units


class Best(NamedTuple):
    """One answer for each row. Both scores are infinite where there is none."""

    codes: Floats
    cells: Ints  # −1 where a feature stays
    under: Floats  # how far under the floor
    value: Floats

    @classmethod
    def nothing(cls, task: Task) -> Best:
        under, value = np.full(len(task), np.inf), np.full(len(task), np.inf)
        return cls(task.codes.copy(), np.full(task.codes.shape, -1), under, value)

    @property
    def solved(self) -> Bools:
        return np.asarray(self.value < np.inf)

    def offer(self, rows: Ints, others: Best) -> Ints:
        """Take the best of `others` for each of `rows` where it is better, and say which won."""
        order = np.lexsort((others.value, others.under, rows))
        first = order[np.diff(rows[order], prepend=-1) != 0]
        under, value = self.under[rows[first]], self.value[rows[first]]
        level = (others.under[first] == under) & (others.value[first] < value)
        winners = first[(others.under[first] < under) | level]
        for ours, theirs in zip(self, others, strict=True):
            ours[rows[winners]] = theirs[winners]
        return np.asarray(winners)


def rank(task: Task, layout: Layout, answers: Answers) -> Best:
    """Each row's best answer."""
    best = Best.nothing(task)
    rows, places = np.nonzero(answers.costs < np.inf)
    if len(rows):
        cells, codes = answers.cells[rows, places], task.codes[rows]
        at, features = np.nonzero(cells >= 0)
        spans = _Spans.of(task, layout, rows[at], features, cells[at, features])
        codes[at, features] = spans.settle(task, answers.codes[rows[at], places[at], features])
        best.offer(rows, _measured(task, rows, codes, cells))
    return best


def refine(task: Task, layout: Layout, best: Best) -> None:
    """Move numbers about inside their cells, where the model cannot tell, to better the answer."""
    embedding = task.objective.embedding
    rows, features = np.nonzero((best.cells >= 0) & embedding.is_number)
    spans = _Spans.of(task, layout, rows, features, best.cells[rows, features])
    scale = embedding.scale[features]
    steps = np.minimum(spans.high - spans.low, scale / 2)
    for _ in range(_REFINEMENTS):
        live = np.flatnonzero(steps > _FINEST * scale)
        if not len(live) or task.overdue:
            return
        at, signs = np.tile(live, 2), np.repeat([1, -1], len(live))
        now = best.codes[rows[at], features[at]]
        values = spans.take(at).settle(task, now + signs * steps[at])
        useful = (values != now) & (values != task.codes[rows[at], features[at]])
        at, values = at[useful], values[useful]
        codes = best.codes[rows[at]]
        codes[np.arange(len(at)), features[at]] = values
        trials = _measured(task, rows[at], codes, best.cells[rows[at]])
        gains = (trials.under < best.under[rows[at]]) | (trials.value < best.value[rows[at]])
        gains &= trials.under <= best.under[rows[at]]
        best.offer(rows[at], trials)
        steps[np.setdiff1d(live, at[gains])] /= 3


def _measured(task: Task, rows: Ints, codes: Floats, cells: Ints) -> Best:
    if not len(rows):
        return Best(codes, cells, np.zeros(0), np.zeros(0))
    under, value = task.objective.score(task.codes[rows], codes).T
    usable = (
        (task.rules.joint_excess(task.codes[rows], codes) == 0)
        & (value < np.inf)
        & ~np.isnan(under)
    )
    return Best(codes, cells, np.where(usable, under, np.inf), np.where(usable, value, np.inf))


class _Spans(NamedTuple):
    """For some changes: the values that keep each inside its cell and its box."""

    rows: Ints
    features: Ints
    low: Floats
    high: Floats
    clear_low: Floats
    clear_high: Floats

    @classmethod
    def of(cls, task: Task, layout: Layout, rows: Ints, features: Ints, cells: Ints) -> _Spans:
        low, high = layout.cell_low[cells], layout.cell_high[cells]
        is_free = task.box.step == 0
        is_free[list(task.box.choices)] = False
        gap = (
            _CLEARANCE
            * (1 + 1e5 * task.requirement.clearance.max())
            * task.objective.embedding.scale
            * is_free
        )
        gap = np.minimum(gap[features], (high - low) / 2)
        lower, upper = task.box.lower[rows, features], task.box.upper[rows, features]
        ends = (np.clip(end, lower, upper) for end in (low, high, low + gap, high - gap))
        return cls(rows, features, *ends)

    def take(self, index: Ints) -> _Spans:
        return _Spans._make(field[index] for field in self)

    def settle(self, task: Task, values: Floats) -> Floats:
        """The nearest legal values that are clear of the thresholds."""
        values = np.clip(values, self.clear_low, self.clear_high)
        nearest = task.box.snap(self.features, self.rows, values)
        inward = (nearest < self.low).astype(int) - (nearest > self.high)
        return task.box.snap(self.features, self.rows, values, inward) if inward.any() else nearest
