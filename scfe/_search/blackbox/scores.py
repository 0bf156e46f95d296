"""How good a candidate would be if it were valid. This costs no model call."""

from __future__ import annotations

import numpy as np

from scfe._problem.task import Task
from scfe._typing import Bools, Floats, Ints

# The columns of a score. The first three rank candidates, in this order of precedence.
EXCESS = 0  # how far over the cap on changes, or outside the ball
UNDER = 1  # how far under the floor
VALUE = 2  # the objective
STRAIN = 3  # the tighter of floor and ball, signed: negative where both leave room

CELLS = 1 << 21  # the size of a working array
_LIFT = 1024.0  # raising the floor by this much shows the room above it too


class Scorer:
    """The objective, split so that candidates outside the constraints can be ranked too."""

    def __init__(self, task: Task) -> None:
        self._objective, self._rules = task.objective, task.rules
        self.cap, self.ball = task.rules.max_changes, task.rules.ball
        self.is_strained = task.objective.floor is not None or self.ball is not None

    def __call__(self, old: Floats, new: Floats) -> Floats:
        """The score of each new row: (m, 4)."""
        scores = np.empty((len(new), 4))
        size = max(CELLS // max(self._objective.embedding.width, 1), 1)
        for start in range(0, len(new), size):
            part = slice(start, start + size)
            scores[part] = self._score(old[part], new[part])
        return scores

    def _score(self, old: Floats, new: Floats) -> Floats:
        value, floor_gap = self._objective.evaluate(old, new)
        strain, under = np.maximum(floor_gap, -_LIFT), np.maximum(floor_gap, 0)
        excess = self._rules.joint_excess(old, new)
        if self.ball is not None:
            strain = np.maximum(strain, self._rules.ball_gap(old, new))
        # The user's own penalty may forbid a row. Then the way back is toward the old row.
        if (barred := ~np.isfinite(value)).any():
            delta = self._objective.embedding.delta(old[barred], new[barred])
            value[barred] = ((self._objective.costs * delta) ** 2).sum(axis=1)
            excess[barred] += 1 + np.abs(delta).sum(axis=1)
        return np.column_stack([excess, np.where(excess > 0, 0, under), value, strain])


def precedes(first: Floats, second: Floats) -> Bools:
    """Where the first score is strictly the better."""
    ahead = first[..., VALUE] < second[..., VALUE]
    for column in (UNDER, EXCESS):
        ours, theirs = first[..., column], second[..., column]
        ahead = (ours < theirs) | ((ours == theirs) & ahead)
    return np.asarray(ahead)


def leaders(groups: Ints, *keys: Floats) -> Ints:
    """The position of each group's least member, by `keys` in order of precedence."""
    order = np.lexsort((*keys[::-1], groups))
    return np.asarray(order[np.diff(groups[order], prepend=-1) != 0])


def places(groups: Ints) -> Ints:
    """For each entry, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
