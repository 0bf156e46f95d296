"""The objective as a sum over features, which is what the compiled search can bound.

Distance and the built-in penalties are such sums already. A density and the user's own penalty are
measured one feature at a time, and the true objective later ranks what the search finds.
"""

from __future__ import annotations

import math

import numpy as np

from scfe._densities.mixture import Mixture, MixtureDensity
from scfe._features.embedding import SLOT
from scfe._penalties import Penalty
from scfe._problem.task import Task
from scfe._rows import slices
from scfe._search.trees.kernel import KernelRows, SeparableCosts
from scfe._typing import Bools, Floats, Ints

_SQUARE, _SLOPE, _WEIGHT, _FIXED_COST = range(4)  # the fields of the kernel's `MoveCost`
_LEAST_SQUARE = 1e-12  # keeps the best move finite where a feature costs nothing
_MOST_GAIN = 1e12  # keeps costs finite where a density is zero

# Where the user's penalty and the density are probed, in scaled units. A shorter probe fits short
# moves better, and long ones worse.
_SMALL_MOVE, _PROBE_DISTANCE = 0.1, 1.0
# The levels of one feature that are probed. Each takes an evaluation of the density for each row,
# and the rest are assumed to be as bad as the worst.
_MOST_PROBES = 48
# Coordinates in one call. More makes fewer calls, with more memory and fewer deadline checks.
_PENALTY_INPUTS_AT_ONCE, _DENSITY_INPUTS_AT_ONCE = 1_000_000, 100_000
_USUAL_PRECISIONS = (1e-6, 16.0)  # of a KDE for which the quicker float32 is exact enough


def plain_costs(task: Task, inputs: KernelRows) -> SeparableCosts:
    """Distance and penalty."""
    (n, d), objective, ball = inputs.codes.shape, task.objective, task.rules.ball
    move_costs, power, radius = np.zeros((d, 4)), 0.0, math.inf
    move_costs[:, _SQUARE] = np.maximum(objective.costs**2, _LEAST_SQUARE)
    if objective.lp is not None:
        move_costs[:, _WEIGHT], power = objective.lp.weight, objective.lp.p
    elif ball is not None:
        power, radius = ball.p, ball.radius
    elif objective.own_penalty is not None:
        move_costs[:, _WEIGHT], move_costs[:, _FIXED_COST] = _fit_penalty(objective.own_penalty, d)
        power = 1.0
    return SeparableCosts(
        np.tile(move_costs, (n, 1, 1)), np.zeros((n, len(inputs.choice_code))), power, radius
    )


def is_exact(task: Task) -> bool:
    """Whether `plain_costs` gives every legal row its true objective value."""
    objective, grid = task.objective, task.box.grid
    # The kernel costs a decimal such as 0.1 in float64, and a narrower column holds another number.
    narrow_decimals = (grid.bits < 64) & (grid.denominator > 1)
    nearly_free = objective.costs**2 < _LEAST_SQUARE
    return objective.is_separable and not (narrow_decimals | nearly_free).any()


def _fit_penalty(penalty: Penalty, d: int) -> tuple[Floats, Floats]:
    """Each feature's slope and fixed cost: the line through a small and a unit move's penalty."""
    small, values = _SMALL_MOVE, np.empty((2, d))
    for part in slices(d, _PENALTY_INPUTS_AT_ONCE // d):
        unit = np.eye(part.stop - part.start, d, part.start)
        for line, length in enumerate((small, 1.0)):
            up, down = penalty.value(length * unit), penalty.value(-length * unit)
            values[line, part] = np.minimum(up, down)
    with np.errstate(invalid="ignore"):
        near, far = np.nan_to_num(values - penalty.value(np.zeros((1, d))), posinf=0, neginf=0)
    slope = np.maximum(far - near, 0) / (1 - small)
    return slope, np.maximum(near - small * slope, 0)


def costs_with_density(
    task: Task, inputs: KernelRows, centres: Floats, weights: Floats
) -> SeparableCosts:
    """Distance and penalty, less each row's weight times a model of q̂ around its centre."""
    costs = plain_costs(task, inputs)
    surrogate = density_surrogate(task, centres)
    numbers = np.flatnonzero(~task.objective.embedding.is_category)
    curvature, slope = surrogate.parabolas(numbers)
    costs.move_costs[:, numbers, _SQUARE] -= weights[:, None] * curvature
    costs.move_costs[:, numbers, _SLOPE] -= weights[:, None] * slope
    costs.choice_cost[:] -= weights[:, None] * surrogate.level_gains(inputs)
    return costs


def density_surrogate(task: Task, centres: Floats) -> DensitySurrogate:
    """The surrogate of the task's density around `centres`, a row of codes for each row."""
    density = task.objective.density
    mixture = density.mixture if isinstance(density, MixtureDensity) else None
    low, high = _USUAL_PRECISIONS
    if mixture and isinstance(mixture.precisions, float) and low < mixture.precisions < high:
        return _KdeSurrogate(task, centres, mixture)
    return DensitySurrogate(task, centres)


class DensitySurrogate:
    """q̂ as a sum over features, fitted by changing one feature of each centre at a time."""

    def __init__(self, task: Task, centres: Floats) -> None:
        self._task, self._centres = task, centres
        self._embedding = task.objective.embedding
        self._points = self._embedding.density_points(centres)
        self._at_centres = self._log_density(self._points, task.codes)

    def _log_density(self, points: Floats, old: Floats) -> Floats:
        density = self._task.objective.density
        assert density is not None
        return np.asarray(density.log_density(points, old))

    def _moved(self, rows: Ints, features: Ints, codes: Floats) -> Floats:
        """The centres' points, each with one feature changed. An ordinal may fall between ranks."""
        embedding, points = self._embedding, self._points[rows]
        at = np.flatnonzero(~embedding.is_category[features])
        scaled = (codes[at] - embedding.centre[features[at]]) / embedding.scale[features[at]]
        points[at, embedding.coordinate[features[at]]] = scaled
        for levels, slot_value in ((self._centres[rows, features], 0.0), (codes, SLOT)):
            at = np.flatnonzero(embedding.is_category[features] & (levels >= 0))
            points[at, embedding.first_slot[features[at]] + levels[at].astype(np.intp)] = slot_value
        return points

    def _gains(self, features: Ints, codes: Floats) -> Floats:
        """q̂'s rise when feature `features[j]` takes `codes[:, j]`. It is 0 for a fixed cell."""
        gains = np.zeros(codes.shape)
        probed = self._task.box.movable[:, features] & (codes != self._centres[:, features])
        all_rows, all_columns = np.nonzero(probed)
        for part in slices(len(all_rows), _DENSITY_INPUTS_AT_ONCE // self._embedding.width):
            if self._task.overdue:
                break
            rows, columns = all_rows[part], all_columns[part]
            trials = self._moved(rows, features[columns], codes[rows, columns])
            with np.errstate(invalid="ignore"):
                rises = self._log_density(trials, self._task.codes[rows]) - self._at_centres[rows]
            gains[rows, columns] = np.nan_to_num(rises, nan=0).clip(-_MOST_GAIN, _MOST_GAIN)
        return gains

    def parabolas(self, features: Ints) -> tuple[Floats, Floats]:
        """q̂'s rise as curvature·δ² + slope·δ, with δ from the row itself. It never curves up."""
        scale, centres = self._embedding.scale[features], self._centres[:, features]
        ends = np.hstack([centres + _PROBE_DISTANCE * scale, centres - _PROBE_DISTANCE * scale])
        up, down = np.hsplit(self._gains(np.tile(features, 2), ends), 2)
        curvature = np.minimum((up + down) / (2 * _PROBE_DISTANCE**2), 0)
        shift = np.nan_to_num((centres - self._task.codes[:, features]) / scale)
        return curvature, (up - down) / (2 * _PROBE_DISTANCE) - 2 * curvature * shift

    def level_gains(self, inputs: KernelRows) -> Floats:
        """q̂'s rise for each choice of a category, from the row's own level."""
        features = inputs.choice_feature
        gains = np.zeros((len(inputs.codes), len(features)))
        categories = np.flatnonzero(self._embedding.is_category)
        probed = np.flatnonzero(self._embedding.is_category[features] & self._is_common(inputs))
        codes = np.broadcast_to(inputs.choice_code[probed], (len(gains), len(probed)))
        gains[:, probed] = self._gains(features[probed], codes)
        for feature in categories[np.diff(inputs.choice_start)[categories] > _MOST_PROBES]:
            rare = np.setdiff1d(np.flatnonzero(features == feature), probed)
            gains[:, rare] = gains[:, features == feature].min(axis=1, keepdims=True)
        staying = np.zeros(inputs.codes.shape)
        staying[:, categories] = self._gains(categories, inputs.codes[:, categories])
        return np.asarray(gains - staying[:, features])

    def _is_common(self, inputs: KernelRows) -> Bools:
        """Which choices are among those that the target's rows hold most often."""
        common = np.ones(len(inputs.choice_code), dtype=bool)
        for feature in np.flatnonzero(np.diff(inputs.choice_start) > _MOST_PROBES):
            start, end = inputs.choice_start[feature : feature + 2]
            held = self._task.target_rows[:, feature, None] == inputs.choice_code[start:end]
            counts = held.sum(axis=0)
            common[start + np.argsort(-counts, kind="stable")[_MOST_PROBES:]] = False
        return common


class _KdeSurrogate(DensitySurrogate):
    """A KDE, whose gradient gives the effect of every change of level at once."""

    def __init__(self, task: Task, centres: Floats, mixture: Mixture) -> None:
        self._mixture = mixture
        super().__init__(task, centres)

    def _log_density(self, points: Floats, old: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return self._mixture.evaluate(points.astype(np.float32), threads=1)[0].astype(float)

    def level_gains(self, inputs: KernelRows) -> Floats:
        embedding, features = self._embedding, inputs.choice_feature
        gains = np.zeros((len(inputs.codes), len(features)))
        choices = np.flatnonzero(embedding.is_category[features])
        if not len(choices):
            return gains
        features, precision = features[choices], float(self._mixture.precisions)
        # The gradient points to the kernels' weighted mean. That mean's one-hot coordinates give
        # the share of the density that comes from training rows of each level.
        mean = self._points + self._mixture.evaluate(self._points, threads=1)[1] / precision
        shares, held = np.nan_to_num(mean / SLOT).clip(0, 1), self._centres[:, features]

        def share(levels: Floats) -> Floats:
            slots = embedding.first_slot[features] + np.fmax(levels, 0).astype(np.intp)
            return np.where(levels >= 0, np.take_along_axis(shares, slots, axis=1), 0.0)

        def rise(levels: Floats) -> Floats:
            """Squared distance falls by 1 to the new level's rows, and rises by 1 to the old's."""
            factor = share(levels) * np.expm1(precision / 2) + share(held) * np.expm1(
                -precision / 2
            )
            filled = (levels >= 0).astype(float) - (held >= 0)
            rises = np.log1p(factor) - precision / 4 * filled
            return np.asarray(np.where(levels == held, 0, rises))

        levels = np.broadcast_to(inputs.choice_code[choices], held.shape)
        gains[:, choices] = rise(levels) - rise(inputs.codes[:, features])
        return gains
