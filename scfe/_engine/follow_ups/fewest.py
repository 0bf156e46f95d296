"""max_changes="fewest": for each row, the lowest cap at which the search succeeds."""

from __future__ import annotations

import numpy as np

from scfe._engine.budget import CAPS_COUNTED
from scfe._engine.jobs import Fill, Jobs, Kind
from scfe._engine.pool import Pool


def next_cap(pool: Pool) -> list[Jobs]:
    whole, current = pool.whole, pool.current
    most = whole.rules.max_changes
    n_changes = whole.rules.n_changes(whole.codes, pool.best.codes)
    works = np.where(pool.meets_current, n_changes, most + 1)
    failed = np.where(works > current.cap, current.cap, current.failed_cap)
    caps = np.where(works > most, most, (failed + works) // 2)
    caps = np.where(failed < CAPS_COUNTED, failed + 1, caps)

    jobs = current.but(kind=Kind.SEARCH, cap=caps, failed_cap=failed)
    if jobs.fill is not None:
        jobs = jobs.but(fill=Fill.EMPTY)
    return [jobs.where(works - failed > 1)]
