"""Single moves around a centre, which give an additive picture of the model near it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._features.feature import differs
from scfe._search.blackbox.hints import Pull
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.menu import Menu
from scfe._search.blackbox.points import Points
from scfe._search.blackbox.scores import STRAIN, VALUE
from scfe._typing import Bools, Floats, Ints

GAIN, COST, LOAD = range(3)  # the effects of a move on the margin, the objective and the strain


class Survey(NamedTuple):
    """What each move adds to the base, if effects add up as they did around the centre."""

    rows: Ints
    menu: Menu
    tried: Bools  # (n, M)
    effects: Floats  # (3, n, M), and 0 where not tried
    origin: Floats  # (3, n): margin, objective and strain with no move
    promise: Floats  # (n, M), from the training rows

    def inner(self) -> Ints:
        """For each move, the last tried one before it in its run, or −1."""
        columns = np.where(self.tried, np.arange(self.tried.shape[1]), -1)
        last = np.roll(np.maximum.accumulate(columns, axis=1), 1, axis=1)
        last[:, :1] = -1
        return np.where(last >= self.menu.run_starts, last, -1)

    def inner_effects(self) -> Floats:
        """The effects of each move's inner neighbour, and 0 where that is the base."""
        inner = self.inner()
        return np.where(inner >= 0, np.take_along_axis(self.effects, inner[None], axis=2), 0)


def take_survey(
    ledger: Ledger, centre: Points, menu: Menu, pull: Pull, allowance: Ints, width: int
) -> Survey:
    """Try the menu's moves on each centre, likeliest first, `width` of them at a time."""
    base = ledger.terrain.base[centre.rows]
    at_centre = _readings(centre)
    # A move is measured against the centre with that feature put back.
    every = np.broadcast_to(np.arange(base.shape[1]), base.shape)
    undone = try_cells(ledger, centre, every, base, differs(base, centre.codes), allowance, width)
    undone = np.where(differs(base, centre.codes), undone, at_centre[..., None])
    origin = at_centre - np.nansum(at_centre[..., None] - undone, axis=2)

    start = base[:, menu.features]
    promise = pull(menu.features, start, menu.values)
    useful = differs(start, menu.values)
    # The way that the training rows point comes first; the other way can wait a tier.
    order = np.lexsort((-promise, menu.tiers + (promise < 0), ~useful), axis=1)
    values = np.take_along_axis(menu.values, order, axis=1)
    wanted = np.take_along_axis(useful, order, axis=1)
    found = try_cells(ledger, centre, menu.features[order], values, wanted, allowance, width)
    effects = np.empty_like(found)
    np.put_along_axis(effects, order[None], found, axis=2)
    effects -= undone[:, :, menu.features]
    tried = ~np.isnan(effects[GAIN])
    return Survey(centre.rows, menu, tried, np.where(tried, effects, 0), origin, promise)


def _readings(points: Points) -> Floats:
    return np.stack([points.margins, points.scores[:, VALUE], points.scores[:, STRAIN]])


def try_cells(
    ledger: Ledger,
    centre: Points,
    features: Ints,
    values: Floats,
    wanted: Bools,
    allowance: Ints,
    width: int,
) -> Floats:
    """Readings (3, n, k) of the centres with one cell set; NaN where the model was not asked."""
    readings = np.full((3, *wanted.shape), np.nan)
    turns = (np.cumsum(wanted, axis=1) - 1) // width
    for turn in range(turns.max(initial=-1) + 1):
        if ledger.task.overdue:
            break
        funded = np.minimum(allowance, ledger.left)[centre.rows] > 0
        at, columns = np.nonzero(wanted & (turns == turn) & funded[:, None])
        codes = centre.codes[at]
        codes[np.arange(len(at)), features[at, columns]] = values[at, columns]
        points = ledger.ask(ledger.score(centre.rows[at], codes), allowance)
        readings[:, at, columns] = _readings(points)
    return readings
