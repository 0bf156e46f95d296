"""Lower bounds for a linear model, on continuous features and wide grids as well as on levels.

src/exact/additive.h describes the kernel's fields.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe import _forest
from scfe._features.embedding import SLOT
from scfe._models.head import Layer
from scfe._problem.task import Task
from scfe._typing import Floats, Ints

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


def linear_bounds(
    task: Task, layer: Layer, offsets: Floats | None, limits: Floats
) -> tuple[Floats, Floats]:
    """A lower bound on each row's objective, up to its limit, and a row under that limit.

    The second is the task's own row where none was met. Both ignore the ball and the relations,
    which only rule rows out. An answer must make every shortfall negative, so the bound is the
    greatest of those for each shortfall alone.
    """
    box, objective, embedding = task.box, task.objective, task.objective.embedding
    points = embedding.points(task.codes)
    constants = layer.biases + (np.zeros((len(task), 1)) if offsets is None else offsets)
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
        start, pieces = _pieces(task, weights, slopes)
        budget = _LEAST_WORK + _WORK_PER_PIECE * len(pieces)
        need = terms.sum(axis=1) + constants[:, k] - allowances[:, k]
        shared = task.rules.max_changes, budget, price, power, features, start, pieces
        problem = AdditiveProblem(
            *shared, own, own_effect, lower, upper, movable, forced, need, limits
        )
        found, codes = np.empty(len(task)), own.copy()
        _forest.bound_additive(problem, found, codes)
        is_higher = found >= bounds
        bounds[is_higher] = found[is_higher]
        closer[is_higher] = np.where(codes == own, task.codes, codes)[is_higher]
    if len(layer.biases) > 1:  # a row that beats one rival may lose to another
        shortfalls = np.einsum("ij,jk->ik", embedding.points(closer), layer.weights) + constants
        loses = (shortfalls > 2 * allowances).any(axis=1)
        closer[loses] = task.codes[loses]
    return bounds, closer


def _level_effects(task: Task, weights: Floats, features: Ints | slice, codes: Floats) -> Floats:
    """What each cell's slot adds to the shortfall. A number, or an unseen level, has none."""
    slots = task.objective.embedding.first_slot[features]
    has_slot = (slots >= 0) & (codes >= 0)
    return np.asarray(SLOT * has_slot * weights[np.where(has_slot, slots + codes, 0).astype(int)])


def _pieces(task: Task, weights: Floats, slopes: Floats) -> tuple[Ints, Floats]:
    """A piece for each listed value, and one without ends for each feature that has no list."""
    choices, unlisted = task.box.choice_list, np.ones(len(slopes), dtype=bool)
    unlisted[list(task.box.choices)] = False
    counts = np.diff(choices.start) + unlisted
    features = np.repeat(np.arange(len(slopes)), counts)
    pieces, is_listed = np.empty((len(features), 4)), ~unlisted[features]
    pieces[:, :3], pieces[:, 3] = (-np.inf, np.inf, 0), slopes[features]
    pieces[is_listed, :2] = choices.codes[:, None]
    pieces[is_listed, 2] = _level_effects(task, weights, choices.features, choices.codes)
    return np.append(0, np.cumsum(counts)).astype(np.int64), pieces
