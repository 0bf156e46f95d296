"""For a model that gives only labels: gains from the plane that touches its boundary.

Start just short of the boundary, and find how far each number must go alone to cross it. Where the
boundary is flat, each one's slope is the inverse of that distance.
"""

from __future__ import annotations

import numpy as np

from scfe._features.feature import differs
from scfe._search.blackbox.gains import Surrogate
from scfe._search.blackbox.options import RowMenus
from scfe._search.blackbox.queries import Candidates, ModelQueries, rank_in_group
from scfe._typing import Floats, Ints

# The start is this far along the way from the base to the incumbent. From nearer the boundary more
# features can cross it alone, but the estimate is more local.
_JUST_SHORT = 0.94
# A crossing is sought down to 2^−octaves of the longest move, in rounds that each cut its bracket
# into parts. More of either find it more exactly, and leave calls for fewer features.
_OCTAVES, _CROSSING_ROUNDS, _CROSSING_PARTS = 10, 3, 4
_CATEGORY_GAIN = 10  # times what the numbers must gain, so that no choice drops the category


def tangent_gains(
    queries: ModelQueries, rows: Ints, menus: RowMenus, radius: Floats, allowance: Ints, batch: int
) -> Surrogate:
    """The surrogate at each incumbent. `rows` are those of `menus`."""
    space, options = queries.space, menus.options
    base = space.base[rows]
    short = space.scaled(rows, queries.incumbent.codes[rows], np.full(len(rows), _JUST_SHORT), -1)
    centres = queries.ask(queries.score(rows, short), allowance)
    slopes = _slopes(queries, centres, radius, allowance, batch)

    # The plane's margin is −1 at the centre. A category has no slope, so its change is kept.
    need = 1 + (slopes * np.nan_to_num(short - base)).sum(axis=1).clip(0)
    has_new_level = differs(base, short) & ~space.ranked
    at_rest = -need * (1 + _CATEGORY_GAIN * has_new_level.sum(axis=1))
    owners = np.repeat(np.arange(len(options.rows)), options.n_entries)
    at, features = options.rows[owners], options.features
    gains = slopes[at, features] * np.nan_to_num(options.codes - base[at, features])
    keeps_level = has_new_level[at, features] & (options.codes == short[at, features])
    gains[keeps_level] = _CATEGORY_GAIN * need[at[keeps_level]]
    return Surrogate(
        menus,
        np.where(slopes.any(axis=1), at_rest, np.nan),
        np.bincount(owners, gains, len(options.rows)).astype(np.float64),
        np.ones(len(options.rows), dtype=bool),
    )


def _slopes(
    queries: ModelQueries, centres: Candidates, radius: Floats, allowance: Ints, batch: int
) -> Floats:
    """For each cell, 1 over the signed step that crosses the boundary, or else 0."""
    space, n_cuts = queries.space, _CROSSING_PARTS - 1
    ends = np.stack(space.bounds(centres.rows, radius), axis=2)
    is_short = centres.margins <= 0
    at, features, sides = np.nonzero(np.broadcast_to(is_short[:, None, None], ends.shape))
    starts = centres.codes[at, features]
    values = space.snap(centres.rows[at], features, np.nan_to_num(ends[at, features, sides]))
    moves = np.flatnonzero(space.ranked[features] & differs(starts, values))
    margins = _margins(
        queries, centres, at[moves], features[moves], values[moves], allowance, batch
    )
    moves = moves[margins > 0]
    # Bisect only as many crossings as the row has the calls to finish.
    calls = np.minimum(allowance, queries.left)[centres.rows[at[moves]]]
    moves = moves[rank_in_group(at[moves]) < calls // (_CROSSING_ROUNDS * n_cuts)]

    spans = (values - starts)[moves]
    at, features, starts = at[moves], features[moves], starts[moves]
    cut_at, cut_features = np.repeat(at, n_cuts), np.repeat(features, n_cuts)
    low, step = np.full(len(at), -float(_OCTAVES)), float(_OCTAVES)  # in log₂ of the span
    for _ in range(_CROSSING_ROUNDS):
        step /= _CROSSING_PARTS
        steps = spans[:, None] * 2 ** (low[:, None] + step * np.arange(1, _CROSSING_PARTS))
        values = space.snap(centres.rows[cut_at], cut_features, (starts[:, None] + steps).ravel())
        margins = _margins(queries, centres, cut_at, cut_features, values, allowance, batch)
        low += step * (margins.reshape(steps.shape) <= 0).sum(axis=1)
    slopes = np.zeros(centres.codes.shape)
    np.add.at(slopes, (at, features), 1 / (spans * 2 ** (low + step / 2)))
    return slopes


def _margins(
    queries: ModelQueries,
    centres: Candidates,
    at: Ints,
    features: Ints,
    values: Floats,
    allowance: Ints,
    batch: int,
) -> Floats:
    """Of the centres `at`, each with one cell set. It is NaN where the model was not asked."""
    margins, rows = np.full(len(at), np.nan), centres.rows[at]
    turns = rank_in_group(at) // batch
    for turn in range(turns.max(initial=-1) + 1):
        if queries.task.overdue:
            break
        has_calls = np.minimum(allowance, queries.left)[rows] > 0
        part = np.flatnonzero((turns == turn) & has_calls)
        codes = centres.codes[at[part]]
        codes[np.arange(len(part)), features[part]] = values[part]
        margins[part] = queries.ask(queries.score_once(rows[part], codes), allowance).margins
    return margins
