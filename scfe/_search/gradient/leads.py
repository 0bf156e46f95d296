"""Several starts for each row, before a run and after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scfe._typing import Bools, Floats, Ints


class Starts(NamedTuple):
    """`delta` is (starts, rows, d). `hold` broadcasts to that, and the rest to (starts, rows)."""

    rows: Ints
    delta: Floats
    hold: Bools | bool = False  # features pinned at their starting δ, which bans those at 0
    legal: Bools | bool = True  # whether δ keeps to the grids and the cap
    wanted: Bools | bool = True  # the others are not run
    gamma: Floats | float = 0.0  # for the rules that do not solve for it

    @staticmethod
    def join(groups: Sequence[Starts]) -> Starts:
        """Groups of starts for the same rows, as one."""
        groups = [group for group in groups if len(group.delta)] or groups[:1]
        if len(groups) == 1:
            return groups[0]
        delta = np.concatenate([group.delta for group in groups])
        hold, first = np.empty(delta.shape, bool), 0
        legal, wanted = np.empty((2, *delta.shape[:2]), bool)
        for group in groups:
            part = slice(first, first := first + len(group.delta))
            hold[part], legal[part], wanted[part] = group.hold, group.legal, group.wanted
        return Starts(groups[0].rows, delta, hold, legal, wanted)


class Leads(NamedTuple):
    """Where starts got to, valid or not, as (starts, rows, ...). Lower merit is better."""

    delta: Floats
    merit: Floats
    signature: Floats  # equal where the same features change, to the same levels
    score: Floats  # the objective of the start's best valid iterate, or infinity

    def plus(self, others: Leads) -> Leads:
        fields: Any = zip(self, others, strict=True)
        return Leads(*map(np.concatenate, fields))

    def best(self, count: int) -> Leads:
        """Each row's best leads that differ in support. Where they run out, merit is infinite."""
        merit, rows = np.minimum(self.merit, 1e300), np.arange(self.merit.shape[1])
        picks, merits = [], []
        for _ in range(min(count, len(merit))):
            picks.append(at := merit.argmin(axis=0) * len(rows) + rows)
            merits.append(merit.take(at))
            merit[self.signature == self.signature.take(at)] = np.inf
        at, flat = np.array(picks), self.delta.reshape(merit.size, -1)
        delta = flat.take(at, axis=0)
        return Leads(delta, np.array(merits), self.signature.take(at), self.score.take(at))
