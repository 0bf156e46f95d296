"""The order of the searches for a task."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._models.trees import TreeModel
from scfe._models.trees.scores import Scores
from scfe._problem.objective import Objective
from scfe._problem.task import Found, SearchContext, Task
from scfe._rules.rules import Rules
from scfe._search.trees.kernel import Keep, run_kernel
from scfe._search.trees.moves import Moves
from scfe._search.trees.prices import Prices, dense_prices, plain_prices
from scfe._search.trees.ranking import Best, rank, refine
from scfe._typing import Bools, Ints

_CELLS_AT_ONCE = 250_000
_BEST_ONLY = Keep(places=2, slack=0.0)  # a spare, in case rounding puts the best outside a ball
_NEAR_BEST = Keep(places=6, slack=0.1)
# No weight on the density need favour the cheapest row above the floor, so many are ranked.
_MANY = Keep(places=16, slack=0.3)
_FLOOR_ROUNDS, _PATIENCE = 16, 3
_LEAST_WEIGHT, _USUAL_WEIGHT, _GROWTH = 0.25, 4.0, 1.8


class TreeSearch:
    """Finds the best answer among the cells that an ensemble's thresholds make."""

    name = "trees"
    queries_model = False
    is_compiled = True

    def __init__(self, tree_model: TreeModel, space: FeatureSpace) -> None:
        self._model, self._space = tree_model, space

    @classmethod
    def for_model(cls, context: SearchContext) -> TreeSearch | None:
        return cls(context.form, context.space) if isinstance(context.form, TreeModel) else None

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        return None

    def __call__(self, task: Task) -> Found:
        clearance = task.requirement.clearance.max(initial=0)
        found = self._solve(task, caution=int(clearance > 0) + int(clearance > 1e-3))
        if clearance:  # it asks for more than the goal does, so its failure proves nothing
            found.lower_bound[:] = -np.inf
        elif self._model.scorer.noise and len(rows := np.flatnonzero(found.lower_bound == np.inf)):
            # A proof must also cover the rows that the library's float32 sums might let pass.
            found.put(rows, self._solve(task.take(rows), caution=-1))
        return found

    def _solve(self, task: Task, caution: int) -> Found:
        found, scores = Found.nothing(task), self._model.scores(task.goal, caution)
        size = min(_CELLS_AT_ONCE // self._space.embedding.width, self._model.rows_at_once)
        size = max(size, 4 * task.threads)
        rows = np.flatnonzero(~(task.box.forced & ~task.box.movable).any(axis=1))
        for start in range(0, len(rows), size):
            if task.overdue:
                break
            index = rows[start : start + size]
            part = task if len(index) == len(task) else task.take(index)
            found.put(index, _Block(self._model, scores, part, Moves.of(self._model, part)).solve())
        return found


@dataclass(frozen=True)
class _Block:
    """Rows that are searched together."""

    model: TreeModel
    scores: Scores
    task: Task
    moves: Moves

    def solve(self) -> Found:
        task, objective = self.task, self.task.objective
        if objective.density is None or objective.weight == 0:
            best, impossible = self._search(plain_prices(task, self.moves))
        else:
            weights = np.full(len(task), objective.weight)
            prices = dense_prices(task, self.moves, task.codes, weights)
            best, impossible = self._search_dense(prices, _NEAR_BEST)
        if objective.floor is not None:
            self._raise_to_floor(best)
        return Found(best.codes, best.solved, np.where(impossible, np.inf, -np.inf))

    def _take(self, index: Ints) -> _Block:
        return _Block(self.model, self.scores, self.task.take(index), self.moves.take(index))

    def _search(self, prices: Prices, keep: Keep = _NEAR_BEST) -> tuple[Best, Bools]:
        exact = self.task.objective.is_separable
        keep = _BEST_ONLY if exact else keep
        answers = run_kernel(self.model, self.scores, self.task, self.moves, prices, keep)
        best = rank(self.task, self.model.layout, answers)
        if not exact:
            refine(self.task, self.model.layout, best)
        return best, answers.none_exists

    def _search_dense(self, prices: Prices, keep: Keep) -> tuple[Best, Bools]:
        best, impossible = self._search(prices, keep)
        rows = np.flatnonzero(~best.solved)
        if prices.radius < math.inf and len(rows):
            # The density draws values deep into their cells, and perhaps out of the ball.
            rest = self._take(rows)
            nearest, impossible[rows] = rest._search(plain_prices(rest.task, rest.moves))
            best.offer(rows, nearest)
        return best, impossible

    def _raise_to_floor(self, best: Best) -> None:
        """Try the rows that are under the floor at ever greater weights on the density.

        Each set of features reaches the floor at a weight of its own, so the first weight that
        lifts a row need not give its best answer.
        """
        rows = np.flatnonzero(best.solved & (best.under > 0))
        weight = max(self.task.objective.weight, _LEAST_WEIGHT)
        idle = np.zeros(len(rows), dtype=int)  # rounds since a row was last bettered
        for _ in range(_FLOOR_ROUNDS):
            if not len(rows) or self.task.overdue:
                return
            weight *= _GROWTH
            part, weights = self._take(rows), np.full(len(rows), weight)
            prices = dense_prices(part.task, part.moves, best.codes[rows], weights)
            tried, _ = part._search_dense(prices.divided(1 + weights), _MANY)
            idle += weight > _USUAL_WEIGHT
            idle[best.offer(rows, tried)] = 0
            rows, idle = rows[idle < _PATIENCE], idle[idle < _PATIENCE]
