"""How far one end of a box can go, given only a test of *slabs*: thin boxes beyond that end."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scfe._problem.task import Task
from scfe._typing import Bools, Floats, Ints

# Given some ends, as positions that may repeat, and the least and the greatest value of a slab of
# each: which slabs pass.
SlabTest = Callable[[Ints, Floats, Floats], Bools]


class Pace(NamedTuple):
    """Each round cuts the way to the first failure so far into this many slabs, for one test."""

    n_slabs: int
    n_rounds: int
    is_proof: bool  # if so, the whole way is first tried as one slab


def furthest(
    task: Task, features: Ints, start: Floats, limits: Floats, test: SlabTest, pace: Pace
) -> Floats:
    """For each end, the last legal value from `start` to its limit before a slab fails."""
    domain, space = task.rules.readable_domain, task.requirement.space
    reached, ways = start.copy(), np.sign(limits - start)
    ceilings = limits.copy()
    if not pace.is_proof:  # a wide bound must not thin out the samples of the training range
        trained = np.clip(limits, space.low[features], space.high[features])
        trained = domain.nearest(features, trained, -ways)
        is_between = (ways * (trained - start) > 0) & (ways * (limits - trained) > 0)
        ceilings[is_between] = trained[is_between]

    def next_value(at: Ints, values: Floats) -> Floats:
        return domain.nearest(features[at], np.nextafter(values, limits[at]), ways[at])

    moving = np.flatnonzero(ways)
    for n_slabs in [1] * pace.is_proof + [pace.n_slabs] * pace.n_rounds:
        if not len(moving) or task.overdue:
            break
        at = moving.repeat(n_slabs)
        shares = np.tile(np.arange(1, n_slabs + 1), len(moving)) / n_slabs
        aims = reached[at] + shares * (ceilings[at] - reached[at])
        fronts = domain.nearest(features[at], aims, ways[at])
        fronts = np.where(
            (shares == 1) | (ways[at] * (fronts - ceilings[at]) > 0), ceilings[at], fronts
        )
        backs = np.roll(fronts, 1)
        backs[::n_slabs] = reached[moving]

        firsts = np.where(task.box.continuous[features[at]], backs, next_value(at, backs))
        passed, new = np.ones(len(at), dtype=bool), np.flatnonzero(fronts != backs)
        low, high = np.minimum(firsts, fronts), np.maximum(firsts, fronts)
        passed[new] = test(at[new], low[new], high[new])

        by_end = passed.reshape(-1, n_slabs)
        has_failed = ~by_end.all(axis=1)
        failed = np.arange(len(moving)) * n_slabs + by_end.argmin(axis=1)
        reached[moving] = np.where(has_failed, backs[failed], ceilings[moving])
        ceilings[moving] = np.where(has_failed, fronts[failed], limits[moving])
        has_room = ways[moving] * (ceilings[moving] - next_value(moving, reached[moving])) > 0
        moving = moving[np.where(has_failed, has_room, reached[moving] != limits[moving])]
    return reached
