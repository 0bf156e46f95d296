"""The prox step for a penalty of the user's own, on continuous features."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._kernels.block import Block, Stage
from scfe._penalties import Penalty
from scfe._problem.task import Task
from scfe._search.gradient.apg import Rule, Step
from scfe._search.gradient.problem import Problem
from scfe._typing import Floats

_BISECTIONS = 22
_OCTAVES = 16  # γ is sought this far to either side of the one that moves δ by a unit


class CustomProx:
    """Bisects γ around the user's prox, as the kernels do around their own."""

    def __init__(self, penalty: Penalty, task: Task, problem: Problem, unit: float):
        objective, self._max_changes = task.objective, task.rules.max_changes
        self._penalty, self._objective, self._problem = penalty, objective, problem
        bend = 0.0 if objective.density is None else float(objective.density.curvature.max())
        self._lipschitz = 2 * float(objective.costs.max()) ** 2 + objective.weight * bend
        self._unit = unit

    def __call__(self, block: Block, pending: list[Stage], step: Step) -> None:
        delta = block.read("delta").astype(np.float64)
        surcharge = self._checked("value", self._penalty.value(delta), delta.shape[:1])
        block.write("surcharge", surcharge)
        self._problem(block, pending, Step(Rule.NONE))

        costs, tau = self._objective.costs, self._objective.weight
        slope, size = block.read("margin_grad").astype(np.float64), step.length / self._lipschitz
        rest = delta - size * (2 * costs**2 * delta - tau * block.read("height_grad"))
        shortfall = self._problem.clearance - block.scalars("margin")
        need = shortfall + step.overshoot * np.maximum(shortfall, 0) + (slope * delta).sum(axis=1)
        prox = self._prox(block, size)

        typical = self._unit / size / np.maximum(np.linalg.norm(slope, axis=1), 1e-100)
        low, high = np.full(len(delta), -float(_OCTAVES)), np.full(len(delta), float(_OCTAVES))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            moves = prox(rest + (size * typical * 2**middle)[:, None] * slope)
            enough = (slope * moves).sum(axis=1) >= need
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        gamma = typical * 2**high

        value = ((costs * delta) ** 2).sum(axis=1) + surcharge - tau * block.scalars("height")
        merit = value + gamma * np.maximum(shortfall, 0)
        with np.errstate(over="ignore"):
            block.write("merit", np.where(block.scalars("legal") != 0, merit, np.inf))
        block.write("delta", prox(rest + (size * gamma)[:, None] * slope))
        block.write("legal", np.ones(len(delta)))
        block.run([self._problem.stage("expand")])

    def _prox(self, block: Block, size: float) -> Callable[[Floats], Floats]:
        lower, upper = (block.read(end).astype(np.float64) for end in ("lower", "upper"))
        forced, m = block.read("forced") != 0, self._max_changes

        def within(z: Floats, low: Floats, high: Floats) -> Floats:
            moves = self._penalty.prox(z.copy(), size, low.copy(), high.copy())
            return np.clip(self._checked("prox", moves, z.shape), low, high)

        def prox(z: Floats) -> Floats:
            moves = within(z, lower, upper)
            if m >= z.shape[1]:
                return moves
            gains = np.where(forced, np.inf, moves * (2 * z - moves))
            kept = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1) < m
            return within(z, lower * kept, upper * kept)

        return prox

    def _checked(self, method: str, result: Floats, shape: tuple[int, ...]) -> Floats:
        array, name = np.asarray(result, dtype=np.float64), type(self._penalty).__name__
        if array.shape != shape:
            raise ValueError(f"{name}.{method} must return the shape {shape}, not {array.shape}.")
        if np.isnan(array).any():
            raise ValueError(f"{name}.{method} returned NaN.")
        return array
