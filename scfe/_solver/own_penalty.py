"""A step in Python, for a penalty that brings its own prox."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from scfe._penalties import Penalty
from scfe._solver.problem import Problem
from scfe._solver.steps import Step, StepKind, Stepper
from scfe._solver.tiles import Stage, Tiles
from scfe._typing import Floats

# γ is sought this many doublings to either side of the one that makes a typical move. Each further
# bisection ends nearer the boundary, and calls the user's prox once more.
_DOUBLINGS, _BISECTIONS = 16.0, 22


class OwnPenaltyStepper(Stepper):
    """Takes every step as a `SOLVE_GAMMA` without momentum, and finds γ by bisection alone."""

    def __init__(self, problem: Problem, penalty: Penalty, dtype: DTypeLike) -> None:
        super().__init__(problem, dtype)
        self._problem, self._penalty = problem, penalty
        self._lipschitz = 2 * float(problem.costs.max()) ** 2
        self._tau = 0.0
        if problem.density is not None:
            self._tau = problem.density.weight
            self._lipschitz += self._tau * float(problem.density.curvature.max())

    def take(self, step: Step, tiles: Tiles, gradients: list[Stage]) -> None:
        delta = tiles.read("delta").astype(np.float64)
        penalty = self._checked("value", self._penalty.value(delta), delta.shape[:1])
        tiles.write("extra_penalty", penalty)
        super().take(Step(StepKind.EVALUATE), tiles, gradients)

        costs, tau, size = self._problem.costs, self._tau, step.length / self._lipschitz
        slope = tiles.read("margin_grad").astype(np.float64)
        base_move = delta - size * (2 * costs**2 * delta - tau * tiles.read("log_density_grad"))
        shortfall = tiles.scalars("clearance").astype(np.float64) - tiles.scalars("margin")
        violation = np.maximum(shortfall, 0)
        required = shortfall + step.overshoot * violation + (slope * delta).sum(axis=1)
        prox = self._prox(tiles, size)

        steepness = np.maximum(np.linalg.norm(slope, axis=1), 1e-100)
        typical = self._problem.typical_move / size / steepness
        low, high = np.full(len(delta), -_DOUBLINGS), np.full(len(delta), _DOUBLINGS)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            moves = prox(base_move + (size * typical * 2**middle)[:, None] * slope)
            enough = (slope * moves).sum(axis=1) >= required
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        gamma = typical * 2**high

        value = ((costs * delta) ** 2).sum(axis=1) + penalty - tau * tiles.scalars("log_density")
        merit = value + gamma * violation
        with np.errstate(over="ignore"):
            tiles.write("merit", np.where(tiles.scalars("legal") != 0, merit, np.inf))
        tiles.write("delta", prox(base_move + (size * gamma)[:, None] * slope))
        tiles.write("legal", np.ones(len(delta)))
        tiles.run(self.embed)

    def _prox(self, tiles: Tiles, size: float) -> Callable[[Floats], Floats]:
        """The user's prox, on the variables that gain most from moving."""
        lower, upper = (tiles.read(end).astype(np.float64) for end in ("lower", "upper"))
        forced, m = tiles.read("forced") != 0, self._problem.max_changes

        def within(z: Floats, low: Floats, high: Floats) -> Floats:
            moves = self._penalty.prox(z.copy(), size, low.copy(), high.copy())
            return np.clip(self._checked("prox", moves, z.shape), low, high)

        def prox(z: Floats) -> Floats:
            moves = within(z, lower, upper)
            if m >= z.shape[1]:
                return moves
            gains = np.where(forced, np.inf, moves * (2 * z - moves))
            kept = np.argsort(np.argsort(-gains, axis=1, kind="stable"), axis=1) < m
            return within(z, np.where(kept, lower, 0), np.where(kept, upper, 0))

        return prox

    def _checked(self, method: str, result: Floats, shape: tuple[int, ...]) -> Floats:
        array, name = np.asarray(result, dtype=np.float64), type(self._penalty).__name__
        if array.shape != shape:
            raise ValueError(f"{name}.{method} must return the shape {shape}, not {array.shape}.")
        if np.isnan(array).any():
            raise ValueError(f"{name}.{method} returned NaN.")
        return array
