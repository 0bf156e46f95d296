"""Run the compiled search, in slices short enough for Ctrl-C and the deadline."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._models.trees import TreeModel
from scfe._models.trees.scores import Scores
from scfe._problem.task import Task
from scfe._search.trees.moves import Moves
from scfe._search.trees.prices import Prices
from scfe._typing import Bools, Floats, Ints

_PENDING, _EXHAUSTED = 0, 2

# Work is counted in nodes visited. A row's budget grows with the cost of one prediction.
_EXACT_PREDICTIONS, _EXACT_RANGE = 4000, (3_000_000, 8_000_000)
_IMPROVE_PREDICTIONS, _IMPROVE_RANGE = 100, (60_000, 1_500_000)
_SLICE = 3_000_000


class Effort(NamedTuple):
    """As in src/trees/forest.h."""

    exact: int
    improve: int
    slice: int
    threads: int

    @classmethod
    def of(cls, model: TreeModel, threads: int) -> Effort:
        length = model.ensemble.path_length
        exact = np.clip(_EXACT_PREDICTIONS * length, *_EXACT_RANGE)
        improve = np.clip(_IMPROVE_PREDICTIONS * length, *_IMPROVE_RANGE)
        return cls(int(exact), int(improve), _SLICE, threads)


class Keep(NamedTuple):
    """How many answers a row keeps, and how far above the cheapest the search looks for them."""

    places: int
    slack: float


class Answers(NamedTuple):
    """As in src/trees/forest.h."""

    slack: float
    costs: Floats
    cells: Ints
    codes: Floats
    progress: Ints

    @property
    def none_exists(self) -> Bools:
        return np.asarray((self.progress == _EXHAUSTED) & np.isinf(self.costs).all(axis=1))


def run_kernel(
    model: TreeModel, scores: Scores, task: Task, moves: Moves, prices: Prices, keep: Keep
) -> Answers:
    """Search each row that the deadline leaves time for."""
    n, d = moves.codes.shape
    answers = Answers(
        keep.slack,
        np.full((n, keep.places), np.inf),
        np.empty((n, keep.places, d), dtype=np.int64),
        np.empty((n, keep.places, d)),
        np.full(n, _PENDING, dtype=np.uint8),
    )
    while (pending := int((answers.progress == _PENDING).sum())) and not task.overdue:
        effort = Effort.of(model, max(1, min(task.threads, pending)))
        _forest.search(model.layout, scores, moves, prices, effort, answers)
    return answers
