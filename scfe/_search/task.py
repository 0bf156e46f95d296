"""What every search is given, and what it gives back."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from threading import Event
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from scfe._features.embedding import Embedding
from scfe._goal import Goal
from scfe._penalties import Lp, LpBall, Penalty
from scfe._typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from scfe._densities.fitted import ClassDensity
    from scfe._rules.box import Box
    from scfe._tables.table import Table


@dataclass(frozen=True)
class Objective:
    """‖costs·δ‖² − weight·q̂ + penalty, over rows of at most `max_changes` changes.

    `density` is None where it steers nothing. With a `floor` on q̂, a search returns the best
    valid row at or above it, and failing that the densest valid row that it met.
    """

    embedding: Embedding
    costs: Floats
    max_changes: int
    penalty: Lp | LpBall | Penalty | None = None
    density: ClassDensity | None = None
    weight: float = 0.0
    floor: float | None = None

    def measure(self, old: Floats, new: Floats) -> tuple[Floats, Floats]:
        """Each new row's objective (infinite outside a ball), and how far it is under the floor."""
        delta = self.embedding.delta(old, new)
        value = ((self.costs * delta) ** 2).sum(axis=1)
        under = np.zeros(len(new))
        if self.penalty is not None:
            value += self.penalty.value(delta)
        if self.density is not None:
            height = self.density.log_density(self.embedding.density_points(new), old)
            value -= self.weight * height
            if self.floor is not None:
                under = np.maximum(self.floor - height, 0)
        return value, under


@dataclass(frozen=True)
class Task:
    """Rows that share one goal. Each has a legal move, and needs at most `max_changes` forced."""

    rows: Table
    codes: Floats
    box: Box
    goal: Goal
    objective: Objective
    target_rows: Floats  # codes of some training rows of the target, perhaps none
    attempt: int = 0  # above 0, an answer failed the last check: keep further from the boundary
    deadline: float = math.inf  # on time.monotonic's clock
    threads: int = 1
    cancelled: Event | None = None  # set when the caller has stopped waiting

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self.deadline or bool(self.cancelled and self.cancelled.is_set())

    def take(self, index: Ints) -> Task:
        """The same task for some of the rows, which may repeat."""
        rows, box = self.rows.take(index), self.box.take(index)
        return replace(self, rows=rows, codes=self.codes[index], box=box)


class Found(NamedTuple):
    """A search's answers, which the user's own model has yet to confirm."""

    codes: Floats  # the task's own codes where there is no answer
    solved: Bools
    impossible: Bools  # proved to have no answer

    @classmethod
    def nothing(cls, task: Task) -> Found:
        return cls(task.codes.copy(), np.zeros(len(task), bool), np.zeros(len(task), bool))

    def put(self, index: Ints, part: Found) -> None:
        """Overwrite the rows at `index` with `part`."""
        for ours, theirs in zip(self, part, strict=True):
            ours[index] = theirs


class Search(Protocol):
    """One way to find answers. It keeps no state between calls, so threads may share it."""

    def __call__(self, task: Task) -> Found: ...
