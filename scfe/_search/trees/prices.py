"""The objective as a sum over features, which is what the compiled search can bound.

Distance and the built-in penalties are such sums already. A density and the user's own penalty are
measured one feature at a time, and the true objective later ranks what the search finds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from scfe._penalties import Penalty
from scfe._problem.task import Task
from scfe._search.trees.moves import Moves
from scfe._search.trees.terrain import survey
from scfe._typing import Floats

_SQUARE, _SLOPE, _WEIGHT, _FEE = range(4)
_FLATTEST = 1e-12  # keeps the best move finite where a feature costs nothing
_COORDINATES_AT_ONCE = 1_000_000


class Prices(NamedTuple):
    """The fields of `Batch` in src/trees/forest.h that state the objective."""

    tariffs: Floats  # (n, d, 4)
    choice_cost: Floats  # (n, choices)
    power: float
    radius: float

    def divided(self, units: Floats) -> Prices:
        """The same prices, with each row's in a unit of its own."""
        tariffs, costs = self.tariffs / units[:, None, None], self.choice_cost / units[:, None]
        return self._replace(tariffs=tariffs, choice_cost=costs)


def plain_prices(task: Task, moves: Moves) -> Prices:
    """Distance and penalty."""
    (n, d), objective, ball = moves.codes.shape, task.objective, task.rules.ball
    tariffs, power, radius = np.zeros((d, 4)), 0.0, math.inf
    tariffs[:, _SQUARE] = np.maximum(objective.costs**2, _FLATTEST)
    if objective.lp is not None:
        tariffs[:, _WEIGHT], power = objective.lp.weight, objective.lp.p
    elif ball is not None:
        power, radius = ball.p, ball.radius
    elif objective.own_penalty is not None:
        tariffs[:, _WEIGHT], tariffs[:, _FEE] = _fit_penalty(objective.own_penalty, d)
        power = 1.0
    return Prices(np.tile(tariffs, (n, 1, 1)), np.zeros((n, len(moves.choice_code))), power, radius)


def _fit_penalty(penalty: Penalty, d: int) -> tuple[Floats, Floats]:
    """For each feature, the line through the penalty of a small move and of a unit move."""
    small, values = 0.1, np.empty((2, d))
    size = max(1, _COORDINATES_AT_ONCE // d)
    for start in range(0, d, size):
        unit = np.eye(min(size, d - start), d, start)
        for line, length in enumerate((small, 1.0)):
            values[line, start : start + size] = np.minimum(
                penalty.value(length * unit), penalty.value(-length * unit)
            )
    with np.errstate(invalid="ignore"):
        near, far = np.nan_to_num(values - penalty.value(np.zeros((1, d))), posinf=0, neginf=0)
    slope = np.maximum(far - near, 0) / (1 - small)
    return slope, np.maximum(near - small * slope, 0)


def dense_prices(task: Task, moves: Moves, centres: Floats, weights: Floats) -> Prices:
    """Distance and penalty, less each row's weight times a model of q̂ around its centre."""
    prices = plain_prices(task, moves)
    terrain = survey(task, centres)
    numbers = np.flatnonzero(~task.objective.embedding.is_category)
    curvature, slope = terrain.parabolas(numbers)
    prices.tariffs[:, numbers, _SQUARE] -= weights[:, None] * curvature
    prices.tariffs[:, numbers, _SLOPE] -= weights[:, None] * slope
    prices.choice_cost[:] -= weights[:, None] * terrain.level_gains(moves)
    return prices
