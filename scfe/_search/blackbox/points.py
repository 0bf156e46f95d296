"""Candidates with their scores, and the geometry that keeps them legal."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from scfe._features.feature import differs
from scfe._problem.task import Task
from scfe._search.blackbox.scores import EXCESS, UNDER, VALUE, leaders, precedes
from scfe._typing import Bools, Floats, Ints


class Points(NamedTuple):
    """Candidates, and what is known of each."""

    rows: Ints  # the row of the task that each would answer
    codes: Floats
    scores: Floats
    margins: Floats  # NaN where the model was not asked

    @classmethod
    def unknown(cls, codes: Floats) -> Points:
        """One for each row, which any real candidate beats."""
        n = len(codes)
        return cls(np.arange(n), codes.copy(), np.full((n, 4), np.inf), np.full(n, -np.inf))

    @classmethod
    def join(cls, *parts: Points) -> Points:
        fields: Any = (np.concatenate(field) for field in zip(*parts, strict=True))
        return cls(*fields)

    def take(self, index: Ints | Bools) -> Points:
        fields: Any = (field[index] for field in self)
        return Points(*fields)

    def put(self, index: Ints, part: Points) -> None:
        for ours, theirs in zip(self, part, strict=True):
            ours[index] = theirs

    def improve(self, slots: Ints, rivals: Points, allowed: Bools) -> Bools:
        """Put in each slot its best allowed rival, if that is better. Say which slots changed."""
        at = np.flatnonzero(allowed & precedes(rivals.scores, self.scores[slots]))
        scores = rivals.scores[at]
        at = at[leaders(slots[at], scores[:, EXCESS], scores[:, UNDER], scores[:, VALUE])]
        self.put(slots[at], rivals.take(at))
        changed = np.zeros(len(self.rows), dtype=bool)
        changed[slots[at]] = True
        return changed


class Terrain:
    """Where a task's rows may go. Moves start from `base`: the row, its forced cells moved."""

    def __init__(self, task: Task) -> None:
        embedding = task.objective.embedding
        self.box = task.box
        self.old = task.codes
        self.ranked = ~embedding.is_category
        self.stiffness = task.objective.costs / embedding.scale  # distance for one unit of code
        self.base = task.codes.copy()
        rows, features = np.nonzero(self.box.forced)
        self.base[rows, features] = self.box.snap(features, rows, self.base[rows, features])

    def moved(self, rows: Ints, codes: Floats) -> Bools:
        """The cells that differ from the base."""
        return differs(self.base[rows], codes)

    def squares(self, rows: Ints, features: Ints, values: Floats) -> Floats:
        """Each cell's share of ‖costs·δ‖². The arguments broadcast."""
        steps = np.nan_to_num(values - self.old[rows, features])
        steps = np.where(self.ranked[features], steps, steps != 0)
        return np.asarray((self.stiffness[features] * steps) ** 2)

    def row_squares(self, rows: Ints, codes: Floats) -> Floats:
        """`squares` for every cell of whole rows."""
        return self.squares(rows[:, None], np.arange(codes.shape[1]), codes)

    def settle(self, rows: Ints, features: Ints, values: Floats, outward: int = 0) -> Floats:
        """Legal values for some cells: rounded away from the base for +1, and toward it for −1."""
        base = self.base[rows, features]
        snapped = self.box.snap(features, rows, values, outward * np.sign(values - base))
        stays = ~self.box.movable[rows, features] | (values == base)
        # The box may leave a gap around the base, and snapping must not jump across the row.
        stays |= self.ranked[features] & ((snapped - base) * np.sign(values - base) < 0)
        return np.where(stays, base, snapped)

    def legal(self, rows: Ints, codes: Floats, outward: int = 0) -> Floats:
        """`settle` for whole rows. A missing value in `codes` leaves the cell at its base."""
        result = self.base[rows]
        at, features = np.nonzero(differs(result, codes) & ~np.isnan(codes))
        result[at, features] = self.settle(rows[at], features, codes[at, features], outward)
        return result

    def scaled(self, rows: Ints, codes: Floats, factors: Floats, outward: int) -> Floats:
        """Each row with its numbers and ordinals moved `factors` times as far from the base."""
        base = self.base[rows]
        at, features = np.nonzero(differs(base, codes) & self.ranked)
        start = base[at, features]
        values = start + factors[at] * (codes[at, features] - start)
        result = codes.copy()
        result[at, features] = self.settle(rows[at], features, values, outward)
        return result
