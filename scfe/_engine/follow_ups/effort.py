"""`effort`: searching again, with more work, for the rows of which nothing is proved yet.

The work grows in steps, so that easy rows cost no more, and a time limit is shared among the rest.
"""

from __future__ import annotations

import numpy as np

from scfe._engine.jobs import Fill, Jobs, Kind
from scfe._engine.pool import Pool
from scfe._problem.objective import OPTIMAL_SHARE
from scfe._results.record import Termination

_GROWTH = 10


def more_effort(pool: Pool) -> list[Jobs]:
    whole, best, current = pool.whole, pool.best, pool.current
    most = pool.problem.plan.settings.effort
    is_open = best.is_valid | (pool.evidence.ending < Termination.NO_MOVE)
    if whole.objective.is_separable:
        values, _ = whole.objective.evaluate(whole.codes, best.codes)
        bounds = np.maximum(pool.bound(), pool.evidence.grid_bound)
        is_open &= ~(pool.meets_current & (bounds > OPTIMAL_SHARE * values))
    is_open &= (current.effort < most) & ~pool.evidence.has_ranges & (not whole.overdue)
    jobs = current.but(kind=Kind.SEARCH, effort=np.minimum(_GROWTH * current.effort, most))
    if jobs.fill is not None:
        jobs = jobs.but(fill=Fill.EMPTY)
    return [jobs.where(is_open)]
