"""A step in Python, for a penalty that brings its own prox."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from scfe._penalties import Penalty
from scfe._solver.problem import Problem
from scfe._solver.sparsity import Sparsity
from scfe._solver.steps import Step, StepKind, Stepper
from scfe._solver.tiles import Tiles
from scfe._typing import Floats

# γ is sought this many doublings to either side of the one that makes a typical move. Each further
# bisection ends nearer the boundary, and calls the user's prox once more.
_DOUBLINGS, _BISECTIONS = 16.0, 22


class OwnPenaltyStepper(Stepper):
    """Takes every step as a `SOLVE_GAMMA` without momentum, and finds γ by bisection alone."""

    def __init__(self, problem: Problem, penalty: Penalty, dtype: DTypeLike) -> None:
        super().__init__(problem, dtype)
        self._problem = problem
        self._sparsity = Sparsity(penalty, problem.max_changes, np.arange(len(problem.costs)))
        self._lipschitz = 2 * float(problem.costs.max()) ** 2
        self._tau = 0.0
        if problem.density is not None:
            self._tau = problem.density.weight
            self._lipschitz += self._tau * float(problem.density.curvature.max())

    def take(self, step: Step, tiles: Tiles) -> None:
        delta = tiles.read("delta").astype(np.float64)
        penalty = self._sparsity.value(delta)
        tiles.write("extra_penalty", penalty)
        super().take(Step(StepKind.EVALUATE), tiles)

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
        self.embed(tiles)

    def _prox(self, tiles: Tiles, size: float) -> Callable[[Floats], Floats]:
        """The penalty's own, after which a number on a grid goes to its nearest legal value."""
        lower, upper, anchors = (
            tiles.read(field).astype(np.float64) for field in ("lower", "upper", "start_level")
        )
        may_stay, grid = tiles.read("forced") == 0, self._problem.variables.grid
        spacing = np.where(grid > 0, grid, 1)
        low = np.where(may_stay, np.minimum(lower, 0), lower)
        high = np.where(may_stay, np.maximum(upper, 0), upper)

        def prox(z: Floats) -> Floats:
            moves = self._sparsity.prox(z, size, low, high)
            if not self._problem.variables.any_grid:
                return moves
            nearest = np.clip(
                anchors + spacing * np.rint((moves - anchors) / spacing), lower, upper
            )
            stays = may_stay & (np.abs(moves) <= np.abs(moves - nearest))
            return np.where(grid > 0, np.where(stays, 0, nearest), moves)

        return prox
