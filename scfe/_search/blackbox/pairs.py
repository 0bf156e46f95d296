"""Pairs of options, for a model with flat parts: two moves may gain together and not alone."""

from __future__ import annotations

import numpy as np

from scfe._search.blackbox.gains import Surrogate
from scfe._search.blackbox.moves import MovePrior
from scfe._search.blackbox.queries import rank_in_group
from scfe._typing import Floats, Ints

_MOST_PAIRED = 96  # options of one row: memory grows as its square
_PARTNERS = 4  # for each option: with more, a few strong ones crowd out the rest
# Where gains tie, an option is ranked by (prior + offset) · (offset + cost ^ power). The offsets
# keep either factor from erasing the other, and the low power favours long moves mildly.
_PRIOR_OFFSET, _COST_OFFSET, _COST_POWER = 0.01, 0.1, 0.25
_TIE_BREAK = 1e-6  # of the gain needed: too little to outweigh a measured gain


def best_pairs(
    surrogate: Surrogate, prior: MovePrior, kept: Floats, limit: Floats, most: int
) -> tuple[Ints, Floats]:
    """Rows and codes of `kept` with two more options, at a cost under `limit`, likeliest first."""
    menus, options, n = surrogate.menus, surrogate.menus.options, len(kept)
    merits = _merits(surrogate, prior)
    is_taken = menus.moved_blocks(kept) & ~menus.menus.forced
    is_usable = ~np.isnan(merits) & surrogate.has_flat_part()[options.rows]
    picks = np.flatnonzero(is_usable & ~is_taken.ravel()[menus.menu])
    if not len(picks):
        return picks, kept[:0]
    picks = picks[np.argsort(-merits[picks], kind="stable")]
    ranks = rank_in_group(options.rows[picks])
    picks, ranks = picks[ranks < _MOST_PAIRED], ranks[ranks < _MOST_PAIRED]
    listed = np.full((n, _MOST_PAIRED), -1)
    listed[options.rows[picks], ranks] = picks

    # Each row's list is in order of merit, so an option's best partners are the first that fit.
    costs, blocks = np.where(listed >= 0, menus.cost[listed], np.inf), options.blocks[listed]
    room = limit - menus.costs.of_rows(menus.task, kept)
    fits = costs[:, :, None] + costs[:, None, :] < room[:, None, None]
    fits &= blocks[:, :, None] != blocks[:, None, :]
    is_chosen = fits & (np.cumsum(fits, axis=2, dtype=np.uint8) <= _PARTNERS)
    rows, first, second = np.nonzero(np.triu(is_chosen | is_chosen.transpose(0, 2, 1)))
    first, second = listed[rows, first], listed[rows, second]
    order = np.argsort(-merits[first] - merits[second], kind="stable")
    order = order[rank_in_group(rows[order]) < most]
    codes = menus.with_options(kept[rows[order]], first[order])
    return rows[order], menus.with_options(codes, second[order])


def _merits(surrogate: Surrogate, prior: MovePrior) -> Floats:
    """The gains. On a flat part they are all 0, and long moves toward the target rows then win."""
    menus, options = surrogate.menus, surrogate.menus.options
    features, codes = options.features[menus.first_entry], options.codes[menus.first_entry]
    guesses = prior(features, menus.task.codes[options.rows, features], codes) + _PRIOR_OFFSET
    guesses *= _COST_OFFSET + np.abs(menus.cost) ** _COST_POWER
    units = _TIE_BREAK * np.abs(surrogate.at_rest)
    return np.asarray(surrogate.gains + units[options.rows] * guesses)
