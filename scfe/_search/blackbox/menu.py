"""The single moves that a survey tries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._search.blackbox.hints import Training
from scfe._search.blackbox.points import Terrain
from scfe._typing import Floats, Ints

_GOLDEN = 0.6180339887498949


class Menu(NamedTuple):
    """Moves for some rows: each column sets one feature. A useless entry holds the base's value.

    Columns come in *runs*, each ordered away from the base: the values of a number on one side, or
    one level of a category. A feature's runs are adjacent.
    """

    features: Ints  # (M,)
    run_starts: Ints  # (M,) the first column of each column's run
    values: Floats  # (n, M)
    tiers: Ints  # (n, M): with few calls, the lower tiers go first


def make_menu(
    terrain: Terrain, training: Training, rows: Ints, reach: Floats, depth: int, cycle: int
) -> Menu:
    """`depth` values on each side of each number, and every level, within `reach` of each row."""
    ranked = np.flatnonzero(terrain.ranked)
    knots, tiers = _knots(terrain, training, rows, reach, depth, cycle)
    categories = np.flatnonzero(~terrain.ranked)
    lists = [terrain.box.choices[feature] for feature in categories.tolist()]
    owners = np.repeat(categories, [len(levels) for levels in lists])
    levels = np.broadcast_to(np.concatenate([np.empty(0), *lists]), (len(rows), len(owners)))
    near = terrain.stiffness[owners] <= reach[:, None]
    levels = np.where(near, levels, terrain.base[rows[:, None], owners])

    features = np.concatenate([np.repeat(ranked, 2 * depth), owners])
    run_starts = np.arange(len(features))
    run_starts[: 2 * depth * len(ranked)] -= run_starts[: 2 * depth * len(ranked)] % depth
    values = np.hstack([knots[:, ranked].reshape(len(rows), -1), levels])
    cells = (np.repeat(rows, len(features)), np.tile(features, len(rows)))
    values = np.where(np.isnan(values), 0, values)
    values = terrain.settle(*cells, values.ravel()).reshape(values.shape)
    tiers = np.hstack([tiers[:, ranked].reshape(len(rows), -1), np.zeros(levels.shape, np.int64)])
    return Menu(features, run_starts, values, tiers)


def ends(terrain: Terrain, rows: Ints, reach: Floats) -> tuple[Floats, Floats]:
    """The box of each row, cut down to the values within `reach`. It always holds the base."""
    box, base = terrain.box, np.nan_to_num(terrain.base[rows])
    radius = reach[:, None] / terrain.stiffness
    lower = np.maximum(box.lower[rows], box.own[rows] - radius)
    upper = np.minimum(box.upper[rows], box.own[rows] + radius)
    return np.minimum(lower, base), np.maximum(upper, base)


def _knots(
    terrain: Terrain, training: Training, rows: Ints, reach: Floats, depth: int, cycle: int
) -> tuple[Floats, Ints]:
    """Values and tiers, (n, d, 2, depth): the end, then by turns even steps and training values.

    The golden ratio spreads any first few evenly, and each cycle continues where the last stopped.
    """
    base = np.nan_to_num(terrain.base[rows])
    tiers = np.arange(depth)
    fractions = (tiers // 2 + cycle * (depth // 2) + 1) * _GOLDEN % 1
    sides, orders = [], []
    for end in ends(terrain, rows, reach):
        values = base[..., None] + fractions * (end - base)[..., None]
        values[..., 2::2] = training.between(base, end, (fractions[2::2] + 0.3) % 1)
        values[..., 0] = end
        order = np.argsort(np.abs(values - base[..., None]), axis=-1, kind="stable")
        sides.append(np.take_along_axis(values, order, axis=-1))
        orders.append(order)
    return np.stack(sides, axis=2), np.stack(orders, axis=2)
