"""Drafts: answers that only the compiled form has judged, so far.

A call of the user's model can cost more than a small batch's whole search. So an exact form stands
in for the model while answers are pruned, and the model then confirms the final ones once.
"""

from __future__ import annotations

import numpy as np

from scfe._engine.answers import NO_TABLE
from scfe._engine.follow_ups.fallbacks import restart
from scfe._engine.jobs import Jobs
from scfe._engine.judge import Judgement, by_model
from scfe._engine.pool import Pool
from scfe._features.feature import differs
from scfe._rows import take
from scfe._typing import Floats, Ints


def confirm_drafts(pool: Pool) -> list[Jobs]:
    """Put the drafts to the model, and solve the rows of those that it refuses without drafts."""
    best = pool.best
    rows = (best.is_valid & (best.place == NO_TABLE)).nonzero()[0]
    if not len(rows):
        return []
    codes = best.codes[rows]
    if pool.verdict is None:
        judgement = _with_rows_as_given(pool, rows, codes)
    else:
        judgement = by_model(pool.whole.subset(rows), codes)
    pool.keep_table(best, rows, judgement)
    is_altered = differs(codes, judgement.codes).any(axis=1)  # by the table's dtypes
    refused = rows[~judgement.passed | is_altered]
    if not len(refused):
        return []
    pool.clear(refused)
    return [restart(pool, refused).but(is_draft=False)]


def _with_rows_as_given(pool: Pool, rows: Ints, codes: Floats) -> Judgement:
    """Judge the drafts, and in the same call of the model the rows as they are."""
    whole, n = pool.whole, len(rows)
    both = whole.take(np.concatenate([rows, np.arange(len(whole))]))
    judgement = by_model(both, np.concatenate([codes, whole.codes]))
    assert judgement.table is not None and judgement.verdict is not None
    pool.verdict = take(judgement.verdict, slice(n, None))
    drafts = take(judgement._replace(table=None, verdict=None), slice(n))
    return drafts._replace(
        table=judgement.table.slice(0, n), verdict=take(judgement.verdict, slice(n))
    )
