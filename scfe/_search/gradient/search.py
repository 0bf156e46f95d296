"""The gradient search: sets APG up for a task, in the precision that each row needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from scfe._goal import Goal, Range
from scfe._kernels.block import Block, Shape
from scfe._models.forms import Differentiable, Network
from scfe._problem.objective import Objective
from scfe._problem.task import Found, SearchContext, Task
from scfe._rules.rules import Rules
from scfe._search.gradient.long_run import search_by_width
from scfe._search.gradient.margins import Margin, NetworkMargin, margin_of
from scfe._search.gradient.precision import suits_single
from scfe._search.gradient.proof import out_of_reach
from scfe._search.gradient.solver import Solver
from scfe._typing import Floats

_CLEARANCE = 2e-5  # of the margin's spread over training rows: well above float32's rounding
_MOST_GOALS = 64


class GradientSearch:
    """`sample` holds the points of a few training rows. `strategy` decides on starts and steps."""

    name = "gradient"
    queries_model = False

    @classmethod
    def for_model(cls, context: SearchContext) -> GradientSearch | None:
        if not isinstance(context.form, Network | Differentiable):
            return None
        return cls(context.form, context.space.embedding.points(context.sample[:32]), context.unit)

    @property
    def is_compiled(self) -> bool:
        return isinstance(self._model, Network)

    def __init__(
        self,
        model: Network | Differentiable,
        sample: Floats,
        unit: float,
        strategy: Callable[[Solver], None] = search_by_width,
    ) -> None:
        self._model, self._sample, self._unit, self._strategy = model, sample, unit, strategy
        self._goals: dict[Goal, tuple[Margin, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_goals": {}}

    def with_strategy(self, strategy: Callable[[Solver], None]) -> GradientSearch:
        return GradientSearch(self._model, self._sample, self._unit, strategy)

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        if objective.own_penalty is None:
            return None
        if not rules.box(np.empty((0, len(rules.costs)))).continuous.all():
            return "a penalty's own prox knows nothing of levels and grids"
        if objective.floor is not None:
            return "a penalty's own prox knows nothing of min_plausibility"
        return None

    def __call__(self, task: Task) -> Found:
        single = suits_single(task, self._unit, self._prepared(task.goal)[1] / _CLEARANCE)
        if single.all() or not single.any():
            return self._solve(task, np.float32 if single.all() else np.float64)
        found = Found.nothing(task)
        for rows in (np.flatnonzero(single), np.flatnonzero(~single)):
            found.put(rows, self(task.take(rows)))
        return found

    def solver(self, task: Task, dtype: DTypeLike) -> Solver:
        margin, clearance = self._prepared(task.goal)
        clearance *= 1 + task.requirement.clearance.max(initial=0) / _CLEARANCE
        if isinstance(task.goal, Range):
            clearance = min(clearance, self._deepest(margin) / 2)
        offsets = self._model.fold.offsets(task.rows, task.codes)
        return Solver(task, margin, offsets, dtype, clearance, self._unit)

    def _solve(self, task: Task, dtype: DTypeLike) -> Found:
        solver = self.solver(task, dtype)
        self._strategy(solver)
        found, margin = solver.found(), solver.margin
        if isinstance(margin, NetworkMargin) and margin.is_linear and not found.solved.all():
            rows = np.flatnonzero(~found.solved)
            proved = out_of_reach(task.take(rows), margin.layers[0], solver.offsets[rows])
            found.lower_bound[rows[proved]] = np.inf
        return found

    def _prepared(self, goal: Goal) -> tuple[Margin, float]:
        """The margin for a goal, and how far past 0 an answer must take it."""
        prepared = self._goals.get(goal)
        if prepared is None:
            margin, (n, width) = margin_of(self._model, goal), self._sample.shape
            block = Block(Shape(0, width, 0), np.float64, n, threads=1)
            block.write("point", self._sample)
            block.write("active", np.ones(n))
            block.run(margin.term(np.float64, False)(block))
            prepared = margin, _CLEARANCE * (float(block.scalars("margin").std()) or 1.0)
            known = self._goals if len(self._goals) < _MOST_GOALS else {}
            self._goals = known | {goal: prepared}
        return prepared

    @staticmethod
    def _deepest(margin: Margin) -> float:
        """The margin in the middle of a closed Range, whose two shortfalls sum to a constant."""
        if isinstance(margin, NetworkMargin):
            biases = margin.layers[-1].biases
            return -float(biases.mean()) if len(biases) == 2 else np.inf
        assert isinstance(margin.goal, Range)
        return (margin.goal.high - margin.goal.low) / 2
