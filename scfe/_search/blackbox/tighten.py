"""Pull candidates that reach the goal back toward their rows.

The *lanes* are such candidates, several to a row. Each step improves them in place, by validity
alone, so that it works on step functions too.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.points import Points
from scfe._search.blackbox.scores import places, precedes
from scfe._typing import Bools, Floats, Ints


class Tightener:
    """Cuts each bracket, and each set of changes, into `fan` parts in one round of calls."""

    def __init__(self, ledger: Ledger, lanes: Points, allowance: Ints, fan: int) -> None:
        self._ledger, self._terrain = ledger, ledger.terrain
        self._lanes, self._allowance, self._fan = lanes, allowance, fan

    def prune(self, wanted: Bools, most_groups: int) -> None:
        """Undo the changes that are not needed: in groups, which get finer as they stop working."""
        lanes = self._lanes
        n_groups = np.full(len(lanes.rows), min(2 * self._fan, most_groups))
        live = np.flatnonzero(wanted)
        while len(live) and not self._ledger.task.overdue:
            rows = lanes.rows[live]
            moved = self._terrain.moved(rows, lanes.codes[live])
            sizes = moved.sum(axis=1)
            counts = np.minimum(sizes, n_groups[live])
            groups = (np.cumsum(moved, axis=1) - 1) * counts[:, None] // sizes.clip(1)[:, None]
            at = np.repeat(np.arange(len(live)), counts)
            undone = moved[at] & (groups[at] == places(at)[:, None])
            codes = np.where(undone, self._terrain.base[rows[at]], lanes.codes[live[at]])
            changed = self._merge(live[at], codes)[live]
            n_groups[live[~changed]] *= 2
            finer = (counts < sizes) & (n_groups[live] <= most_groups)
            live = live[(changed & (sizes > 1)) | finer]

    def shrink_together(self, rounds: int) -> None:
        """Scale all of a lane's numbers back by one factor."""
        lanes, terrain = self._lanes, self._terrain
        moved = terrain.moved(lanes.rows, lanes.codes) & terrain.ranked
        slots = np.flatnonzero(moved.any(axis=1))

        def build(at: Ints, factors: Floats) -> Floats:
            return terrain.scaled(lanes.rows[slots[at]], lanes.codes[slots[at]], factors, 1)

        self._merge(slots, self._bisect(slots, build, rounds))

    def shrink_each(self, rounds: int, most: int) -> None:
        """Scale back each of a lane's `most` longest moves alone, then as many as go together."""
        lanes, terrain = self._lanes, self._terrain
        moved = terrain.moved(lanes.rows, lanes.codes) & terrain.ranked
        moved &= moved.sum(axis=1, keepdims=True) > 1
        lengths = np.where(moved, terrain.row_squares(lanes.rows, lanes.codes), -1)
        longest = np.argsort(-lengths, axis=1, kind="stable")[:, :most]
        slots, ranks = np.nonzero(np.take_along_axis(moved, longest, axis=1))
        features = longest[slots, ranks]

        def build(at: Ints, factors: Floats) -> Floats:
            rows, codes = lanes.rows[slots[at]], lanes.codes[slots[at]]
            cells = (np.arange(len(at)), features[at])
            start = terrain.base[rows, features[at]]
            values = start + factors * (codes[cells] - start)
            codes[cells] = terrain.settle(rows, features[at], values, 1)
            return codes

        self._merge(slots, self._bisect(slots, build, rounds))

    def _holds(self, slots: Ints, codes: Floats) -> tuple[Points, Bools]:
        """Which candidates reach the goal and are no worse than their lanes."""
        bar = self._lanes.scores[slots]
        points = self._ledger.score(self._lanes.rows[slots], codes)
        self._ledger.ask(points, self._allowance, bar)
        return points, (points.margins > 0) & ~precedes(bar, points.scores)

    def _bisect(self, slots: Ints, build: Callable[[Ints, Floats], Floats], rounds: int) -> Floats:
        """For each slot, what `build` makes of the least factor in (0, 1] found to hold."""
        every = np.arange(len(slots))
        at = np.repeat(every, self._fan - 1)
        codes = self._lanes.codes[slots]
        low, step = np.zeros(len(slots)), 1.0
        for _ in range(rounds):
            step /= self._fan
            factors = low[:, None] + step * np.arange(1, self._fan)
            points, holds = self._holds(slots[at], build(at, factors.ravel()))
            holds = holds.reshape(factors.shape)
            found, first = holds.any(axis=1), holds.argmax(axis=1)
            codes[found] = points.codes[(every * (self._fan - 1) + first)[found]]
            low += step * np.where(found, first, self._fan - 1)
        return codes

    def _merge(self, slots: Ints, codes: Floats) -> Bools:
        """Try edits of the lanes alone, then pile up those that hold. Say which lanes improved."""
        lanes = self._lanes
        points, holds = self._holds(slots, codes)
        holds &= precedes(points.scores, lanes.scores[slots])
        at = np.flatnonzero(holds)
        at = at[np.lexsort((-points.margins[at], slots[at]))]  # the most harmless first
        ranks = places(slots[at])
        piles, before = codes[at], lanes.codes[slots[at]]
        for rank in range(1, ranks.max(initial=0) + 1):
            here = np.flatnonzero(ranks == rank)
            piles[here] = np.where(piles[here] == before[here], piles[here - 1], piles[here])
        order = np.argsort(-ranks, kind="stable")  # with few calls, the tallest pile comes first
        piled, stands = self._holds(slots[at[order]], piles[order])
        return lanes.improve(slots[at[order]], piled, stands)
