"""The slope of a boundary, for a model that only says yes or no.

Stand just short of the boundary, and find how far each number must go alone to cross it. Where
the boundary is flat, each one's slope is the inverse of that distance.
"""

from __future__ import annotations

import numpy as np

from scfe._features.feature import differs
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.menu import Menu, ends
from scfe._search.blackbox.points import Points
from scfe._search.blackbox.scores import places
from scfe._search.blackbox.survey import COST, GAIN, Survey, try_cells
from scfe._typing import Floats, Ints

_SHORT = 0.94  # of the way from the base to the answer
_OCTAVES = 10  # a crossing is sought down to 2^−10 of the reach
_FAN, _ROUNDS = 4, 3


def infer_survey(ledger: Ledger, rows: Ints, reach: Floats, allowance: Ints, width: int) -> Survey:
    """A survey of the plane that touches the boundary at each row's best answer."""
    terrain = ledger.terrain
    base = terrain.base[rows]
    short = terrain.scaled(rows, ledger.best.codes[rows], np.full(len(rows), _SHORT), -1)
    centre = ledger.ask(ledger.score(rows, short), allowance)
    lower, upper = ends(terrain, rows, reach)
    edges = np.where(terrain.ranked[:, None], np.stack([lower, upper], axis=2), short[..., None])
    features = np.repeat(np.arange(base.shape[1]), 2)
    cells = (np.repeat(rows, len(features)), np.tile(features, len(rows)))
    values = terrain.settle(*cells, np.nan_to_num(edges).ravel()).reshape(len(rows), -1)
    menu = Menu(features, np.arange(len(features)), values, np.zeros(values.shape, np.int64))
    slopes = _slopes(ledger, centre, menu, allowance, width).reshape(len(rows), -1, 2).sum(axis=2)

    # Margins count in units of the gap at the centre. Its changes of category are taken as vital.
    need = 1 + (slopes * np.nan_to_num(short - base)).sum(axis=1).clip(0)
    swapped = differs(base, short) & ~terrain.ranked
    start = base[:, features]
    effects = np.zeros((3, *values.shape))
    effects[GAIN] = slopes[:, features] * np.nan_to_num(values - start)
    effects[GAIN] += swapped[:, features] * 10 * need[:, None]
    effects[COST] = terrain.squares(rows[:, None], features, values)
    effects[COST] -= terrain.squares(rows[:, None], features, start)
    if (penalty := ledger.task.objective.lp) is not None:
        effects[COST] += penalty.weight
    origin = np.zeros((3, len(rows)))
    origin[GAIN] = -need * (1 + 10 * swapped.sum(axis=1))
    tried = (effects[GAIN] > 0) & slopes.any(axis=1, keepdims=True)
    return Survey(rows, menu, tried, effects * tried, origin, np.zeros(values.shape))


def _slopes(ledger: Ledger, centre: Points, menu: Menu, allowance: Ints, width: int) -> Floats:
    """For each move, 1 over the signed step toward it that crosses the boundary, or else 0."""
    features = np.broadcast_to(menu.features, menu.values.shape)
    start = centre.codes[:, menu.features]
    wanted = differs(start, menu.values) & (centre.margins <= 0)[:, None]
    crosses = try_cells(ledger, centre, features, menu.values, wanted, allowance, width)[GAIN] > 0
    at, columns = np.nonzero(crosses)
    funds = np.minimum(allowance, ledger.left)[centre.rows[at]]
    crosses[at, columns] = places(at) < funds // (_ROUNDS * (_FAN - 1))

    at, columns = np.nonzero(crosses)
    span = (menu.values - start)[at, columns]
    low, step = np.full(len(at), -float(_OCTAVES)), float(_OCTAVES)
    features, wanted = (np.repeat(part, _FAN - 1, axis=1) for part in (features, crosses))
    owners, values = np.nonzero(wanted)[0], np.zeros(wanted.shape)
    for _ in range(_ROUNDS):
        step /= _FAN
        steps = span[:, None] * 2 ** (low[:, None] + step * np.arange(1, _FAN))
        trials = (start[at, columns, None] + steps).ravel()
        values[wanted] = ledger.terrain.settle(centre.rows[owners], features[wanted], trials)
        margins = try_cells(ledger, centre, features, values, wanted, allowance, width)[GAIN]
        low += step * (margins[wanted].reshape(steps.shape) <= 0).sum(axis=1)
    slopes = np.zeros(start.shape)
    slopes[at, columns] = 1 / (span * 2 ** (low + step / 2))
    return slopes
