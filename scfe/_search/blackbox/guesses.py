"""Candidates that need no slope: the target's own rows, corners of the box, and random steps.

Every row of a batch gets the same random numbers, so that none depends on the others.
"""

from __future__ import annotations

import numpy as np

from scfe._search.blackbox.hints import Pull, thinned
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.menu import ends
from scfe._search.blackbox.points import Points, Terrain
from scfe._typing import Bools, Floats, Ints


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
    if len(anchors := ledger.task.target_rows):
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
    free &= terrain.ranked
    typical = (terrain.row_squares(rows, codes) * free).sum(axis=1) / np.maximum(free.sum(1), 1)
    units = free * np.sqrt(typical)[:, None] / terrain.stiffness
    noise = rng.standard_normal((count, codes.shape[1]))
    noise *= rng.permutation(np.geomspace(0.01, 0.7, count))[:, None]
    steps = codes[:, None] + noise * units[:, None]
    owners = np.repeat(rows, count)
    return owners, terrain.legal(owners, steps.reshape(len(owners), codes.shape[1]))


def make_swaps(ledger: Ledger, centre: Points, count: int, seed: int) -> tuple[Ints, Floats]:
    """Rows and codes of the centres with a few changes traded for others, all at random.

    They reach the answers that no survey points to, where three or more features interact.
    """
    terrain, rng = ledger.terrain, np.random.default_rng([seed, 4])
    rows, d = centre.rows, centre.codes.shape[1]
    base, moved = terrain.base[rows, None], terrain.moved(rows, centre.codes)[:, None]
    n_moved = moved.sum(axis=2, keepdims=True)
    typical = terrain.row_squares(rows, centre.codes).sum(axis=1)[:, None, None] / n_moved.clip(1)
    noise = rng.standard_normal((count, d)) * np.sqrt(typical) / terrain.stiffness
    codes = centre.codes[:, None] + noise * np.where(moved, 0.5, 1)
    levels = _random_levels(terrain, rng.uniform(size=(count, d)))
    codes = np.where(terrain.ranked, codes, np.where(moved, centre.codes[:, None], levels))

    luck = rng.uniform(1, 2, (count, d))
    added = _highest(luck * (terrain.box.movable[rows, None] & ~moved), rng.integers(3, size=count))
    sizes = (n_moved[..., 0] + added.sum(axis=2) - rng.integers(3, size=count)).clip(1)
    claims = luck * (moved + 2 * added + 4 * terrain.box.forced[rows, None])
    codes = np.where(_highest(claims, np.minimum(sizes, ledger.scorer.cap)), codes, base)
    owners = np.repeat(rows, count)
    return owners, terrain.legal(owners, codes.reshape(len(owners), d))


def _highest(claims: Floats, counts: Ints) -> Bools:
    """Along the last axis, the `counts` highest of the claims above 0."""
    ordered = np.sort(np.concatenate([claims, np.zeros_like(claims[..., :1])], axis=-1))[..., ::-1]
    at = np.broadcast_to(np.minimum(counts, claims.shape[-1]), claims.shape[:-1])
    return np.asarray(claims > np.take_along_axis(ordered, at[..., None], axis=-1))


def _random_levels(terrain: Terrain, draws: Floats) -> Floats:
    """A legal level for each draw from [0, 1) in a category's column, and NaN elsewhere."""
    codes = np.full(draws.shape, np.nan)
    for feature in np.flatnonzero(~terrain.ranked).tolist():
        if len(levels := terrain.box.choices[feature]):
            codes[:, feature] = levels[(draws[:, feature] * len(levels)).astype(np.int64)]
    return codes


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
    corners = lower[:, None] + shares * (upper - lower)[:, None]
    corners = np.where(
        terrain.ranked, corners, _random_levels(terrain, rng.uniform(size=(count, d)))
    )
    # Some cells stay, since the row may already meet some of the conditions.
    stays = rng.uniform(0, 1, (count, d)) < np.resize([0, 0, 0.3, 0.3, 0.6], count)[:, None]
    return np.where(stays, base[:, None], corners)
