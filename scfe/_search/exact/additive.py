"""Lower bounds for a linear or additive model, on continuous features as well as on levels.

At a multiplier on the margin, each feature's best value has a closed form and the cap keeps the
best moves, which gives a Lagrangian bound. The kernel branches on the feature whose choice flips at
the best multiplier. It takes one rival class at a time, and ignores rules and the ball, so it
proves less where those bind. src/exact/additive.h describes its fields.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._features.embedding import SLOT
from scfe._models.curves import Curve
from scfe._models.layers import product
from scfe._models.network import Network
from scfe._problem.objective import Objective
from scfe._problem.task import Task
from scfe._typing import Bools, Floats, Ints

# A row's budget, in pieces looked at: the least, and that for each piece. More proves more of the
# rows on which many features are equally good, and spends longer on those that it cannot prove.
_LEAST_WORK, _WORK_PER_PIECE = 100_000, 200
# The model's own rounding may accept a row whose shortfall is this share of its terms' sizes.
_ROUNDING = 1e-6


class AdditiveProblem(NamedTuple):
    max_changes: int
    budget: int
    price: float
    power: float
    features: Floats
    piece_start: Ints
    pieces: Floats
    own: Floats
    own_effect: Floats
    lower: Floats
    upper: Floats
    movable: Ints
    forced: Ints
    need: Floats
    limit: Floats


def additive_bounds(task: Task, network: Network, limits: Floats) -> tuple[Floats, Floats]:
    """A lower bound on each row's objective, up to its limit, and a row under that limit.

    The second is the task's own row where none was met. Both ignore the ball and the relations,
    which only rule rows out. An answer must make every shortfall negative, so the bound is the
    greatest of those for each shortfall alone.
    """
    box, objective, embedding = task.box, task.objective, task.objective.embedding
    preprocessing, folded = network.preprocessing, network.folded(task.goal)
    (layer,), points = folded.layers, embedding.points(task.codes)
    constants = np.tile(layer.biases, (len(task), 1))
    offsets = task.anchor(network).own_offsets
    if offsets is not None:
        constants += product(offsets, folded.entry)
    curves = [replace(c, values=c.values @ folded.entry[c.inputs]) for c in preprocessing.curves]
    on_curves = [preprocessing.on_curve(curve, task.codes) for curve in curves]
    # Narrow floats hold a grid of decimals only nearly, so there any value counts.
    is_narrow = box.grid.bits < 64
    steps = np.where(is_narrow & (box.grid.denominator > 1), 0, box.step)
    spacing = is_narrow * np.where(box.grid.bits == 16, 2.0**-10, 2.0**-23)
    scales = np.where(embedding.is_category, 0, embedding.scale)
    features = np.column_stack([scales, objective.costs**2, steps])
    price, power = (0.0, 0.0) if objective.lp is None else (objective.lp.weight, objective.lp.p)
    own, lower, upper = map(np.ascontiguousarray, (box.own, box.lower, box.upper))
    movable, forced = (np.ascontiguousarray(x).view(np.uint8) for x in (box.movable, box.forced))

    bounds, closer = np.full(len(task), -np.inf), task.codes.copy()
    allowances = np.empty(constants.shape)
    for k, weights in enumerate(layer.weights.T):
        slopes = np.where(embedding.is_category, 0, weights[embedding.coordinate]) / embedding.scale
        terms, own_effect = points * weights, slopes * own
        allowances[:, k] = _ROUNDING * (np.abs(terms).sum(axis=1) + np.abs(constants[:, k]))
        allowances[:, k] += (np.abs(own_effect) * spacing).sum(axis=1)
        own_effect += _level_effects(task, weights, slice(None), own)
        start, pieces = _pieces(task, weights, slopes, curves, k)
        budget = int(task.effort * (_LEAST_WORK + _WORK_PER_PIECE * len(pieces)))
        need = terms.sum(axis=1) + constants[:, k] - allowances[:, k]
        for curve, values in zip(curves, on_curves, strict=True):
            own_effect[:, curve.feature] += values[:, k]
            allowances[:, k] += _ROUNDING * np.abs(values[:, k])
            need += values[:, k] - _ROUNDING * np.abs(values[:, k])
        problem = AdditiveProblem(
            task.rules.max_changes,
            budget,
            price,
            power,
            features,
            start,
            pieces,
            own,
            own_effect,
            lower,
            upper,
            movable,
            forced,
            need,
            limits,
        )
        found, codes = np.empty(len(task)), own.copy()
        _forest.bound_additive(problem, found, codes)
        is_higher = found >= bounds
        bounds[is_higher] = found[is_higher]
        closer[is_higher] = np.where(codes == own, task.codes, codes)[is_higher]
    if len(layer.biases) > 1:  # a row that beats one rival may lose to another
        shortfalls = product(embedding.points(closer), layer.weights) + constants
        shortfalls += sum(preprocessing.on_curve(curve, closer) for curve in curves)
        loses = (shortfalls > 2 * allowances).any(axis=1)
        closer[loses] = task.codes[loses]
    return bounds, closer


def _level_effects(task: Task, weights: Floats, features: Ints | slice, codes: Floats) -> Floats:
    """What each cell's slot adds to the shortfall. A number, or an unseen level, has none."""
    slots = task.objective.embedding.first_slot[features]
    has_slot = (slots >= 0) & (codes >= 0)
    return np.asarray(SLOT * has_slot * weights[np.where(has_slot, slots + codes, 0).astype(int)])


def _pieces(
    task: Task, weights: Floats, slopes: Floats, curves: list[Curve], k: int
) -> tuple[Ints, Floats]:
    """For shortfall k: a piece for each listed value, stretch of a curve, or other number.

    Where a curve is exact, it is level between two knots or has no legal value between them.
    """
    listed, is_plain = task.box.choice_list, np.ones(len(slopes), dtype=bool)
    is_plain[[*task.box.choices, *(curve.feature for curve in curves)]] = False
    effects = _level_effects(task, weights, listed.features, listed.codes)
    ends = np.full(is_plain.sum(), np.inf)
    parts: list[tuple[Ints, Floats, Floats, Floats]]
    parts = [(np.flatnonzero(is_plain), -ends, ends, np.zeros(len(ends)))]
    for curve in curves:
        if curve.feature in task.box.choices:
            at = listed.features == curve.feature
            effects[at] += curve.at(listed.codes[at])[:, k]
            continue
        first = np.flatnonzero(np.diff(curve.values[:, k], prepend=np.nan) != 0)
        low, high = curve.knots[first], curve.knots[np.append(first[1:], 0) - 1]
        parts.append((np.full(len(first), curve.feature), low, high, curve.values[first, k]))
    parts.append((listed.features, listed.codes, listed.codes, effects))
    features, *fields = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(features, kind="stable")
    start = features[order].searchsorted(np.arange(len(slopes) + 1)).astype(np.int64)
    return start, np.column_stack([*fields, slopes[features]])[order]


def has_no_answer(task: Task, network: Network) -> Bools:
    """The rows for which no legal move makes some shortfall negative."""
    box, distance = task.box, Objective(task.objective.embedding, np.ones(len(task.rules.costs)))
    down, up = distance.delta(box.own, box.lower), distance.delta(box.own, box.upper)
    # No legal row costs as much as this, so a bound that reaches it leaves none.
    limits = 2 * (np.maximum(down**2, up**2) + 1).sum(axis=1)
    bounds, _ = additive_bounds(task.but(objective=distance), network, limits)
    return np.asarray(bounds >= limits)
