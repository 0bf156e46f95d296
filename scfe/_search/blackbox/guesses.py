"""Candidates that need no slope: the target's own rows, corners of the box, and random steps.

Every row of a batch gets the same random numbers, so that none depends on the others.
"""

from __future__ import annotations

import numpy as np

from scfe._search.blackbox.hints import Pull, thinned
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.menu import ends
from scfe._search.blackbox.points import Points, Terrain
from scfe._typing import Floats, Ints


def make_scouts(
    ledger: Ledger, pull: Pull, rows: Ints, reach: Floats, count: int, cycle: int
) -> tuple[Ints, Floats]:
    """Rows and codes of bold candidates, which may change every feature.

    Where several conditions must hold at once, no single move shows anything. A scout that meets
    them all can then be pruned down to the changes that matter.
    """
    terrain, rng = ledger.terrain, np.random.default_rng([cycle, 0])
    lower, upper = ends(terrain, rows, reach)
    base = terrain.base[rows]
    scouts = _corners(terrain, pull, base, lower, upper, rng, count)
    if len(anchors := ledger.task.anchors):
        pool = thinned(np.roll(anchors, cycle, axis=0), 2 * count)
        chosen = _nearest(terrain, rows, pool, (2 * count + 2) // 3, cycle)
        scouts[:, np.arange(count) % 3 != 1] = chosen[:, : count - (count + 1) // 3]
    near = np.where(terrain.stiffness <= reach[:, None, None], scouts, base[:, None])
    inside = np.clip(scouts, lower[:, None], upper[:, None])
    scouts = np.where(terrain.ranked, inside, np.where(near >= 0, near, np.nan))
    owners = np.repeat(rows, count)
    return owners, terrain.legal(owners, scouts.reshape(len(owners), -1))


def make_jitters(terrain: Terrain, centre: Points, count: int, seed: int) -> tuple[Ints, Floats]:
    """Rows and codes of random steps, short and long, in the numbers that a centre changes."""
    rng = np.random.default_rng([seed, 1])
    rows, codes = centre.rows, centre.codes
    free = terrain.moved(rows, codes) | terrain.box.forced[rows]
    free &= terrain.ranked & (terrain.stiffness > 0)
    typical = (terrain.row_squares(rows, codes) * free).sum(axis=1) / np.maximum(free.sum(1), 1)
    units = free * np.sqrt(typical)[:, None] / np.where(terrain.stiffness > 0, terrain.stiffness, 1)
    noise = rng.standard_normal((count, codes.shape[1]))
    noise *= rng.permutation(np.geomspace(0.01, 0.7, count))[:, None]
    steps = codes[:, None] + noise * units[:, None]
    owners = np.repeat(rows, count)
    return owners, terrain.legal(owners, steps.reshape(len(owners), codes.shape[1]))


def _nearest(terrain: Terrain, rows: Ints, pool: Floats, count: int, cycle: int) -> Floats:
    """For each row, `count` of the pool: the nearest first, and on later cycles any."""
    features = np.arange(pool.shape[1])
    distances = terrain.squares(rows[:, None, None], features, pool).sum(axis=2)
    order = np.argsort(distances, axis=1, kind="stable")
    ranks = np.resize(np.arange(len(pool)), count)
    if cycle:
        ranks = np.resize(np.random.default_rng([cycle, 2]).permutation(len(pool)), count)
    return np.asarray(pool[order[:, ranks]])


def _corners(
    terrain: Terrain,
    pull: Pull,
    base: Floats,
    lower: Floats,
    upper: Floats,
    rng: np.random.Generator,
    count: int,
) -> Floats:
    """Random points, most of their cells at an end. The first ones follow the training rows."""
    d = base.shape[1]
    leaning = np.sign(pull(np.arange(d), np.zeros(d), np.ones(d)))
    draws = rng.uniform(-1, 1, (count, d)) + leaning * 4 * 0.8 ** np.arange(count)[:, None]
    sharpness = np.where(np.arange(count) % 4 == 3, 1, 20)[:, None]
    shares = np.clip(0.5 + 0.5 * sharpness * draws, 0, 1)
    shares = np.where(terrain.ranked, shares, rng.uniform(0, 1, (count, d)))
    corners = lower[:, None] + shares * (upper - lower)[:, None]
    for feature in np.flatnonzero(~terrain.ranked).tolist():
        if len(levels := terrain.box.choices[feature]):
            corners[:, :, feature] = levels[(shares[:, feature] * len(levels)).astype(np.int64)]
    # Some cells stay, since the row may already meet some of the conditions.
    stays = rng.uniform(0, 1, (count, d)) < np.resize([0, 0, 0.3, 0.3, 0.6], count)[:, None]
    return np.where(stays, base[:, None], corners)
