"""The objective as a sum over features, which is what the tree and exact searches can bound.

Distance and the built-in penalties are such sums already. A density and the user's own penalty are
measured one feature at a time, and the true objective later ranks what the search finds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scfe import _relations
from scfe._densities.levels import LevelKernels
from scfe._densities.mixture import MixtureDensity
from scfe._features.embedding import SLOT
from scfe._features.feature import differs
from scfe._penalties import Penalty
from scfe._problem.objective import BELOW_FLOOR, VALUE, best_in_groups, precedes
from scfe._problem.search import Found
from scfe._problem.task import Task
from scfe._rows import put, slices, take
from scfe._rules.box import ChoiceList
from scfe._typing import Bools, Floats, Ints

_SQUARE, _SLOPE, _WEIGHT, _FIXED_COST = range(4)  # the fields of the kernel's `MoveCost`
_LEAST_SQUARE = 1e-12  # keeps the best move finite where a feature costs nothing
_FREE_MOVE = _LEAST_SQUARE, 0, 0, 0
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


# To reach a floor, the density's weight grows by a factor each round. Slower growth finds closer
# rows, in more rounds. Above the usual weight, a row stops after `_PATIENCE` rounds without a gain.
_LEAST_WEIGHT, _USUAL_WEIGHT, _WEIGHT_GROWTH = 0.25, 4.0, 1.8
_FLOOR_ROUNDS, _PATIENCE = 16, 3

# A lower bound gives up this share, since a pipeline's rounding moves a threshold a little when the
# rows' dtype is not the training rows'.
BOUND_SLACK = 1e-4


class Shortlist(NamedTuple):
    """How many answers a row keeps, and how far above the cheapest the search looks for them."""

    size: int
    slack: float


# The true objective ranks a shortlist. A longer one holds its best row more often, and prunes less.
BEST_ONLY = Shortlist(size=2, slack=0.0)  # a spare, in case rounding puts the best outside a ball
NEAR_BEST = Shortlist(size=6, slack=0.1)  # where these costs only approximate the objective
FOR_FLOOR = Shortlist(size=16, slack=0.3)  # the best row above a floor may win at no weight


class SeparableCosts(NamedTuple):
    """The objective as a sum over features, and the ball: fields of forest.h's `Batch`."""

    move_costs: Floats  # (n, d, 4): a `MoveCost` for each cell
    choice_cost: Floats  # (n, choices), in the order of `Box.choice_list`
    power: float
    radius: float

    def divided(self, units: Floats) -> SeparableCosts:
        """The same costs, with each row's divided by its own unit."""
        return self._replace(
            move_costs=self.move_costs / units[:, None, None],
            choice_cost=self.choice_cost / units[:, None],
        )

    def of_rows(self, task: Task, codes: Floats) -> Floats:
        return _relations.row_costs(task, self, codes)

    def _constant_parts(self, task: Task) -> Floats:
        """The least that any move of each cell costs, beside its terms in δ² and δ."""
        least = self.move_costs[..., _FIXED_COST].copy()
        if self.power == 0:
            least += self.move_costs[..., _WEIGHT]
        for at in np.flatnonzero(task.objective.embedding.is_category).tolist():
            start, stop = task.box.choice_list.start[at : at + 2]
            least[:, at] += self.choice_cost[:, start:stop].min(axis=1, initial=0)
        return np.asarray(least)

    def least(self, task: Task) -> Floats:
        """No row costs less. It is 0 unless a density pays for some moves."""
        if task.objective.density is None:
            return np.zeros(len(task))
        square, slope = self.move_costs[..., _SQUARE], self.move_costs[..., _SLOPE]
        varying = np.where(task.objective.embedding.is_category, square, -(slope**2) / (4 * square))
        gains, movable = np.minimum(varying + self._constant_parts(task), 0), task.box.movable
        own = np.sort(gains * movable, axis=1)[:, : task.rules.max_changes]
        derived = gains * task.rules.relations.following(movable)  # they count as no change
        return np.asarray(own.sum(axis=1) + derived.sum(axis=1))

    def within(self, task: Task, room: Floats) -> tuple[Floats, Floats]:
        """The box's ends, cut down to the moves that cost at most `room`. They may then cross."""
        box, embedding = task.box, task.objective.embedding
        square, slope = self.move_costs[..., _SQUARE], self.move_costs[..., _SLOPE]
        spare = room[:, None] - self._constant_parts(task)
        with np.errstate(invalid="ignore", over="ignore"):
            middle = -slope / (2 * square)
            reach = np.sqrt(middle**2 + spare / square) * (1 + 1e-9)
            low, high = (box.own + (middle + way * reach) * embedding.scale for way in (-1, 1))
        if self.radius < math.inf:
            longest = min(self.radius, 1e100) ** (1 / self.power) * embedding.scale
            low, high = np.maximum(low, box.own - longest), np.minimum(high, box.own + longest)
        is_category = embedding.is_category
        low = np.where(is_category, box.lower, np.maximum(low, box.lower))
        high = np.where(is_category, box.upper, np.minimum(high, box.upper))
        is_empty = np.where(is_category, square > spare, np.isnan(reach))
        return np.where(is_empty, 1.0, low), np.where(is_empty, 0.0, high)


def _legal_scores(task: Task, old: Floats, new: Floats, excess: Floats) -> Floats:
    """The new rows' scores, which are infinite for a row with an `excess` or with no score."""
    scores = task.objective.score(old, new)
    usable = (scores[:, VALUE] < np.inf) & ~np.isnan(scores[:, BELOW_FLOOR])
    scores[~usable | (excess != 0)] = np.inf
    return scores


class Best(NamedTuple):
    """Legal answers that a search calls valid. The scores are infinite where there is none."""

    codes: Floats
    scores: Floats

    @classmethod
    def nothing(cls, task: Task) -> Best:
        return cls(task.codes.copy(), np.full((len(task), 2), np.inf))

    @classmethod
    def scored(cls, task: Task, rows: Ints, codes: Floats) -> Best:
        """Candidates for `rows`. One that breaks a joint rule, or has no score, is no answer."""
        if not len(rows):
            return cls(codes, np.zeros((0, 2)))
        old = task.codes[rows]
        codes = task.rules.relations.complete(old, codes)
        return cls(codes, _legal_scores(task, old, codes, task.rules.joint_excess(old, codes)))

    @classmethod
    def scored_without_relations(cls, task: Task, rows: Ints, codes: Floats) -> Best:
        """As `scored`, but the only joint rules are the cap and the ball."""
        if not len(rows):
            return cls(codes, np.zeros((0, 2)))
        old = task.codes[rows]
        return cls(codes, _legal_scores(task, old, codes, task.rules.size_excess(old, codes)))

    @classmethod
    def legal(cls, task: Task, found: Found) -> Best:
        """Those of a search's answers that are legal."""
        best, rows = cls.nothing(task), np.flatnonzero(found.solved)
        keep_better(best, rows, cls.scored(task, rows, found.codes[rows]))
        return best

    @property
    def solved(self) -> Bools:
        return np.asarray(self.scores[:, VALUE] < np.inf)


def keep_better(best: Any, rows: Ints, others: Any) -> Ints:
    """Put in `best` the best of `others` for each of `rows`, if it is better. Say which won.

    Both are tuples of arrays, with one named `scores`.
    """
    first = best_in_groups(rows, others.scores)
    winners = first[precedes(others.scores[first], best.scores[rows[first]])]
    put(best, rows[winners], take(others, winners))
    return np.asarray(winners)


def floor_rounds(task: Task, best: Best) -> Iterator[tuple[Ints, Floats]]:
    """Rows to search again, and ever greater weights on q̂. The caller improves `best` in place.

    They are the rows that start below the floor. Each set of features reaches the floor at a weight
    of its own, so the first weight that lifts a row need not give its best answer.
    """
    rows = np.flatnonzero(best.solved & (best.scores[:, BELOW_FLOOR] > 0))
    weight = max(task.objective.weight, _LEAST_WEIGHT)
    idle = np.zeros(len(rows), dtype=int)  # rounds since a row last improved
    for _ in range(_FLOOR_ROUNDS):
        if not len(rows) or task.overdue:
            return
        weight *= _WEIGHT_GROWTH
        before = best.scores[rows]
        yield rows, np.full(len(rows), weight)
        if weight > _USUAL_WEIGHT:
            idle += 1
        idle[precedes(best.scores[rows], before)] = 0
        rows, idle = rows[idle < _PATIENCE], idle[idle < _PATIENCE]


def plain_costs(task: Task) -> SeparableCosts:
    """Distance and penalty."""
    (n, d), objective, ball = task.codes.shape, task.objective, task.rules.ball
    move_costs, power, radius = np.zeros((d, 4)), 0.0, math.inf
    move_costs[:, _SQUARE] = np.maximum(objective.costs**2, _LEAST_SQUARE)
    if objective.lp is not None:
        move_costs[:, _WEIGHT], power = objective.lp.weight, objective.lp.p
    elif ball is not None:
        power, radius = ball.p, ball.radius
    elif objective.own_penalty is not None:
        move_costs[:, _WEIGHT], move_costs[:, _FIXED_COST] = _fit_penalty(objective.own_penalty, d)
        power = 1.0
    move_costs[task.rules.is_derived] = _FREE_MOVE
    choice_cost = np.zeros((n, len(task.box.choice_list.codes)))
    return SeparableCosts(np.tile(move_costs, (n, 1, 1)), choice_cost, power, radius)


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


def costs_around(task: Task, centres: Floats, weights: Floats) -> SeparableCosts:
    """Distance and penalty, less each row's weight times a model of q̂ around its centre."""
    costs = plain_costs(task)
    if task.objective.density is None or not weights.any():
        return costs
    surrogate = density_surrogate(task, centres)
    numbers = np.flatnonzero(~task.objective.embedding.is_category)
    curvature, slope = surrogate.parabolas(numbers)
    costs.move_costs[:, numbers, _SQUARE] -= weights[:, None] * curvature
    costs.move_costs[:, numbers, _SLOPE] -= weights[:, None] * slope
    costs.choice_cost[:] -= weights[:, None] * surrogate.level_gains(task.box.choice_list)
    return costs


def density_surrogate(task: Task, centres: Floats) -> DensitySurrogate:
    """The surrogate of the task's density around `centres`, a row of codes for each row."""
    density = task.objective.density
    if isinstance(density, MixtureDensity) and density.by_level is not None:
        (low, high), precision = _USUAL_PRECISIONS, float(density.mixture.precisions)
        if low < precision < high:
            return _KdeSurrogate(task, centres, density.by_level, precision)
    return DensitySurrogate(task, centres)


class DensitySurrogate:
    """q̂ as a sum over features, fitted by changing one feature of each centre at a time."""

    def __init__(self, task: Task, centres: Floats) -> None:
        self._task, self._centres = task, centres
        self._embedding = task.objective.embedding
        self._points = self._embedding.density_points(centres)
        self._may_move = task.box.movable | task.rules.is_derived

    @cached_property
    def _at_centres(self) -> Floats:
        return self._log_density(self._points, self._task.codes)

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
        probed = self._may_move[:, features] & differs(self._centres[:, features], codes)
        all_rows, all_columns = np.nonzero(probed)
        for part in slices(len(all_rows), _DENSITY_INPUTS_AT_ONCE // self._embedding.width):
            if self._task.overdue:
                break
            rows, columns = all_rows[part], all_columns[part]
            trials = self._moved(rows, features[columns], codes[rows, columns])
            with np.errstate(invalid="ignore"):
                rises = self._log_density(trials, self._task.codes[rows]) - self._at_centres[rows]
            gains[rows, columns] = _bounded(rises)
        return gains

    def _probes(self, features: Ints) -> Sequence[Floats]:
        """q̂'s rise as each number or ordinal moves down, and then up."""
        centres = self._centres[:, features]
        moves = _PROBE_DISTANCE * self._embedding.scale[features]
        ends = np.hstack([centres - moves, centres + moves])
        return np.hsplit(self._gains(np.tile(features, 2), ends), 2)

    def parabolas(self, features: Ints) -> tuple[Floats, Floats]:
        """q̂'s rise as curvature·δ² + slope·δ, with δ from the row itself. It never curves up."""
        scale, centres = self._embedding.scale[features], self._centres[:, features]
        down, up = self._probes(features)
        curvature = np.minimum((up + down) / (2 * _PROBE_DISTANCE**2), 0)
        shift = np.nan_to_num((centres - self._task.codes[:, features]) / scale)
        return curvature, (up - down) / (2 * _PROBE_DISTANCE) - 2 * curvature * shift

    def level_gains(self, choices: ChoiceList) -> Floats:
        """q̂'s rise for each choice of a category, from the row's own level."""
        features = choices.features
        gains = np.zeros((len(self._task.codes), len(features)))
        categories = np.flatnonzero(self._embedding.is_category)
        probed = np.flatnonzero(self._embedding.is_category[features] & self._is_common(choices))
        codes = np.broadcast_to(choices.codes[probed], (len(gains), len(probed)))
        gains[:, probed] = self._gains(features[probed], codes)
        for feature in categories[np.diff(choices.start)[categories] > _MOST_PROBES]:
            rare = np.setdiff1d(np.flatnonzero(features == feature), probed)
            gains[:, rare] = gains[:, features == feature].min(axis=1, keepdims=True)
        staying = np.zeros(self._task.codes.shape)
        staying[:, categories] = self._gains(categories, self._task.codes[:, categories])
        return np.asarray(gains - staying[:, features])

    def _is_common(self, choices: ChoiceList) -> Bools:
        """Which choices are among those that the target's rows hold most often."""
        common = np.ones(len(choices.codes), dtype=bool)
        for feature in np.flatnonzero(np.diff(choices.start) > _MOST_PROBES):
            start, end = choices.start[feature : feature + 2]
            held = self._task.target_rows[:, feature, None] == choices.codes[start:end]
            counts = held.sum(axis=0)
            common[start + np.argsort(-counts, kind="stable")[_MOST_PROBES:]] = False
        return common


def _bounded(rises: Floats) -> Floats:
    return np.where(np.isnan(rises), 0, rises).clip(-_MOST_GAIN, _MOST_GAIN)


class _KdeSurrogate(DensitySurrogate):
    """A KDE, whose kernels at a centre give the effect of every single change at once.

    On a wide table, probing each in turn would make the whole tree search nearly twice as slow.
    """

    def __init__(self, task: Task, centres: Floats, kde: LevelKernels, precision: float) -> None:
        self._kde, self._precision = kde, precision
        super().__init__(task, centres)

    def _probes(self, features: Ints) -> Sequence[Floats]:
        is_probed = (self._may_move & ~np.isnan(self._centres))[:, features]
        rises = _bounded(self._kde.rises(self._points, is_probed, _PROBE_DISTANCE))
        return rises[..., 0], rises[..., 1]

    def level_gains(self, choices: ChoiceList) -> Floats:
        embedding, features = self._embedding, choices.features
        gains = np.zeros((len(self._task.codes), len(features)))
        levelled = np.flatnonzero(embedding.is_category[features])
        if not len(levelled):
            return gains
        features, precision = features[levelled], self._precision
        shares, held = self._kde.level_shares(self._points), self._centres[:, features]

        def share(levels: Floats) -> Floats:
            slots = embedding.first_slot[features] + np.fmax(levels, 0).astype(np.intp)
            return np.where(levels >= 0, np.take_along_axis(shares, slots, axis=1), 0.0)

        def rise(levels: Floats) -> Floats:
            """Squared distance falls by 1 to the new level's rows, and rises by 1 to the old's."""
            factor = share(levels) * np.expm1(precision / 2)
            factor += share(held) * np.expm1(-precision / 2)
            filled = np.where(levels >= 0, 1, 0) - np.where(held >= 0, 1, 0)
            rises = np.log1p(factor) - precision / 4 * filled
            return np.asarray(np.where(levels == held, 0, rises))

        levels = np.broadcast_to(choices.codes[levelled], held.shape)
        gains[:, levelled] = rise(levels) - rise(self._task.codes[:, features])
        return gains
