"""`fillable`: giving a value to a missing cell.

A row is searched again for each set of cells that it could fill, the smaller sets first. Each of
those cells either stays at its median, or must move on from there.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from scfe._engine.jobs import Fill, Jobs, Kind
from scfe._engine.pool import Pool
from scfe._results.record import Termination
from scfe._typing import Bools, Ints

# Of one row, for each count of filled cells. Four cells have 32 ways at most, so their search is
# complete.
_MOST_WAYS = 64
_MOST_FILLED = 6  # after this many, only the ways that fill every cell are tried


def fill_more_cells(pool: Pool) -> list[Jobs]:
    whole, current, best = pool.whole, pool.current, pool.best
    budget = pool.problem.budget.n_fillings
    if whole.overdue or budget == 0:
        return []
    fillable = whole.box.fillable & ~current.frozen
    most = np.minimum(fillable.sum(axis=1), current.cap if budget == np.inf else 1)
    counts = current.n_filled + 1
    counts = np.where(counts > _MOST_FILLED, np.maximum(counts, most), counts)

    # A density's share aside, an answer that fills so many cells costs more than these.
    spent, _ = replace(whole.objective, density=None).evaluate(whole.codes, best.codes)
    is_settled = pool.meets_current & (spent <= counts * pool.least_filling())
    is_settled &= whole.rules.n_changes(whole.codes, best.codes) <= current.cap
    is_stuck = np.isin(pool.evidence.ending, [Termination.STUCK, Termination.TOO_MANY_FORCED])
    rows = np.flatnonzero((counts <= np.minimum(most, current.cap)) & ~is_settled & ~is_stuck)
    if not len(rows):
        return []

    ways = [_ways(fillable[row], counts[row], int(min(budget, _MOST_WAYS))) for row in rows]
    jobs = current.where(rows.repeat([len(each) for each in ways]))
    fill = np.concatenate(ways)
    must_move = (fill == Fill.MOVED).any(axis=1) | whole.box.forced[jobs.rows].any(axis=1)
    kind = np.where(must_move, Kind.SEARCH, Kind.FILL)
    return [jobs.but(kind=kind, fill=fill)]


def _ways(fillable: Bools, count: int, most: int) -> Ints:
    """Up to `most` ways for one row to fill `count` cells, with a `Fill` for each feature."""
    features = np.flatnonzero(fillable).tolist()
    # Ways in which every cell moves on come first, since they reach the most.
    every = (
        (list(chosen), fills)
        for fills in product((Fill.MOVED, Fill.MEDIAN), repeat=count)
        for chosen in combinations(features, count)
    )
    kept = list(islice(every, most))
    ways = np.zeros((len(kept), len(fillable)), dtype=np.int8)
    for way, (chosen, fills) in zip(ways, kept, strict=True):
        way[chosen] = fills
    return ways
