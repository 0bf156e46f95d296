"""The objective as a sum over features, which is what the compiled search can bound.

Distance and the built-in penalties are such sums already. A density and the user's own penalty are
measured one feature at a time, and the true objective later ranks what the search finds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from scfe._penalties import Lp, LpBall, Penalty
from scfe._search.task import Objective, Task
from scfe._search.trees.moves import Moves
from scfe._space.embedding import SLOT
from scfe._typing import Bools, Floats, Ints

_SQUARE, _SLOPE, _WEIGHT, _FEE = range(4)
_FLATTEST = 1e-12  # keeps the best move finite where a feature costs nothing
_REACH = 1.0  # of the two probes on a number, in scaled units
_MOST_PROBES = 48  # on the choices of one feature
_COORDINATES_AT_ONCE = 1_000_000


class Prices(NamedTuple):
    """The fields of `Batch` in src/trees/forest.h that state the objective."""

    tariffs: Floats  # (n, d, 4)
    choice_cost: Floats  # (n, choices)
    power: float
    radius: float


def is_separable(objective: Objective) -> bool:
    """Whether `plain_prices` is the whole objective."""
    return objective.density is None and isinstance(objective.penalty, Lp | LpBall | None)


def plain_prices(objective: Objective, moves: Moves) -> Prices:
    """Distance and penalty."""
    n, d = moves.codes.shape
    tariffs, power, radius = np.zeros((d, 4)), 0.0, math.inf
    tariffs[:, _SQUARE] = np.maximum(objective.costs**2, _FLATTEST)
    penalty = objective.penalty
    if isinstance(penalty, Lp):
        tariffs[:, _WEIGHT], power = penalty.weight, penalty.p
    elif isinstance(penalty, LpBall):
        power, radius = penalty.p, penalty.radius if penalty.p else math.inf
    elif penalty is not None:
        tariffs[:, _WEIGHT], tariffs[:, _FEE] = _fit_penalty(penalty, d)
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
    prices = plain_prices(task.objective, moves)
    terrain = _Terrain(task, centres)
    numbers = np.flatnonzero(~task.objective.embedding.is_category)
    curvature, slope = terrain.parabolas(numbers)
    prices.tariffs[:, numbers, _SQUARE] -= weights[:, None] * curvature
    prices.tariffs[:, numbers, _SLOPE] -= weights[:, None] * slope
    prices.choice_cost[:] -= weights[:, None] * terrain.level_gains(moves)
    return prices


class _Terrain:
    """How q̂ responds to one change from each row's centre."""

    def __init__(self, task: Task, centres: Floats) -> None:
        self._task, self._centres = task, centres
        self._embedding = task.objective.embedding
        self._points = self._embedding.density_points(centres)
        self._heights = self._height(self._points, task.codes)

    def _height(self, points: Floats, old: Floats) -> Floats:
        density = self._task.objective.density
        assert density is not None
        return np.asarray(density.height(points, old))

    def _moved(self, rows: Ints, features: Ints, codes: Floats) -> Floats:
        """The centres' points, each with one feature changed. An ordinal may fall between ranks."""
        embedding, points = self._embedding, self._points[rows]
        at = np.flatnonzero(~embedding.is_category[features])
        scaled = (codes[at] - embedding.centre[features[at]]) / embedding.scale[features[at]]
        points[at, embedding.coordinate[features[at]]] = scaled
        for levels, height in ((self._centres[rows, features], 0.0), (codes, SLOT)):
            at = np.flatnonzero(embedding.is_category[features] & (levels >= 0))
            points[at, embedding.first_slot[features[at]] + levels[at].astype(np.intp)] = height
        return points

    def _gains(self, features: Ints, codes: Floats) -> Floats:
        """q̂'s rise when column j of `codes` replaces feature j of `features`, where it may."""
        gains = np.zeros(codes.shape)
        probed = self._task.box.movable[:, features] & (codes != self._centres[:, features])
        all_rows, all_columns = np.nonzero(probed)
        size = max(1, _COORDINATES_AT_ONCE // self._embedding.width)
        for start in range(0, len(all_rows), size):
            if self._task.overdue:
                break
            rows, columns = all_rows[start : start + size], all_columns[start : start + size]
            trials = self._moved(rows, features[columns], codes[rows, columns])
            with np.errstate(invalid="ignore"):
                rises = self._height(trials, self._task.codes[rows]) - self._heights[rows]
            gains[rows, columns] = np.nan_to_num(rises, nan=0).clip(-1e12, 1e12)
        return gains

    def parabolas(self, features: Ints) -> tuple[Floats, Floats]:
        """q̂'s rise as curvature·δ² + slope·δ, with δ from the row itself. It never curves up."""
        scale, centres = self._embedding.scale[features], self._centres[:, features]
        ends = np.hstack([centres + _REACH * scale, centres - _REACH * scale])
        up, down = np.hsplit(self._gains(np.tile(features, 2), ends), 2)
        curvature = np.minimum((up + down) / (2 * _REACH**2), 0)
        shift = np.nan_to_num((centres - self._task.codes[:, features]) / scale)
        return curvature, (up - down) / (2 * _REACH) - 2 * curvature * shift

    def level_gains(self, moves: Moves) -> Floats:
        """q̂'s rise for each choice of a category, from the row's own level."""
        features, gains = moves.choice_feature, np.zeros((len(moves.codes), len(moves.choice_code)))
        categories = np.flatnonzero(self._embedding.is_category)
        probed = np.flatnonzero(self._embedding.is_category[features] & self._is_common(moves))
        codes = np.broadcast_to(moves.choice_code[probed], (len(gains), len(probed)))
        gains[:, probed] = self._gains(features[probed], codes)
        for feature in categories[np.diff(moves.choice_start)[categories] > _MOST_PROBES]:
            rare = np.setdiff1d(np.flatnonzero(features == feature), probed)
            gains[:, rare] = gains[:, features == feature].min(axis=1, keepdims=True)
        staying = np.zeros(moves.codes.shape)
        staying[:, categories] = self._gains(categories, moves.codes[:, categories])
        return np.asarray(gains - staying[:, features])

    def _is_common(self, moves: Moves) -> Bools:
        """Which choices are among those that the target's rows hold most often."""
        common = np.ones(len(moves.choice_code), dtype=bool)
        for feature in np.flatnonzero(np.diff(moves.choice_start) > _MOST_PROBES):
            start, end = moves.choice_start[feature : feature + 2]
            counts = (self._task.anchors[:, feature, None] == moves.choice_code[start:end]).sum(0)
            common[start + np.argsort(-counts, kind="stable")[_MOST_PROBES:]] = False
        return common
