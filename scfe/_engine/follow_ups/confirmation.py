"""One call of the user's model on all that only the compiled form has judged so far.

A call of the model can cost more than a small batch's whole search. So an exact form stands in for
it while answers, the *drafts*, are pruned and given ranges. The model then confirms them once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.answers import NO_TABLE
from scfe._engine.follow_ups.fallbacks import restart
from scfe._engine.follow_ups.ranges import sample_ranges, shrink_ranges
from scfe._engine.jobs import Jobs
from scfe._engine.judge import by_model
from scfe._engine.pool import Pool
from scfe._engine.ranges.samples import box_points, passes
from scfe._features.feature import differs
from scfe._results.record import HIGH, LOW, PROVED
from scfe._rows import mask_of, take
from scfe._typing import Bools, Floats, Ints

_SAMPLES_INSIDE = 8  # of a box that the form has not proved
_MOST_JUDGED_TOGETHER = 2000  # corners. For more, another call costs less than a larger table


def confirm(pool: Pool) -> list[Jobs]:
    """A refused draft is solved again without drafts. Refused ranges are narrowed."""
    best, whole = pool.best, pool.whole
    drafts = (best.is_valid & (best.place == NO_TABLE)).nonzero()[0]
    owners, corners = _corners(pool)
    refused = drafts[:0]
    corners_pass = None
    if len(drafts):
        n_joined = len(owners) if len(owners) <= _MOST_JUDGED_TOGETHER else 0
        try:
            refused, passed = _confirm_drafts(pool, drafts, owners[:n_joined], corners[:n_joined])
            corners_pass = passed if n_joined else None
        except ValueError:  # perhaps on a corner, which `passes` then finds
            refused, _ = _confirm_drafts(pool, drafts, owners[:0], corners[:0])
    if len(owners):
        corners_pass = _pass_alone(pool, owners, corners) if corners_pass is None else corners_pass
        is_lost = mask_of(owners[~corners_pass], len(whole))
        is_lost[refused] = False
        mend = shrink_ranges if pool.problem.plan.has_guide else sample_ranges
        mend(pool, is_lost)
    if not len(refused):
        return []
    pool.clear(refused)
    return [restart(pool, refused).but(is_draft=False)]


def _corners(pool: Pool) -> tuple[Ints, Floats]:
    """The points of unconfirmed ranges to put to the model, and the row of each."""
    rows = pool.evidence.has_unconfirmed_ranges.nonzero()[0]
    if pool.ranges is None or not len(rows):
        return rows, pool.best.codes[:0]
    pool.evidence.has_unconfirmed_ranges[rows] = False
    answers, ranges = pool.best.codes[rows], pool.ranges[rows]
    lower, upper = np.fmin(ranges[..., LOW], answers), np.fmax(ranges[..., HIGH], answers)
    n_inside = _SAMPLES_INSIDE * (ranges[..., PROVED] == 0).any(axis=1)
    owners, points = box_points(pool.whole, rows, lower, upper, n_inside)
    is_new = pool.whole.rules.n_changes(answers.take(owners, axis=0), points) > 0
    return rows[owners[is_new]], points[is_new]


def _pass_alone(pool: Pool, owners: Ints, corners: Floats) -> Bools:
    """A fragile answer's need only the decision. Proved ranges have had their perturbations."""
    whole, robustness = pool.whole, pool.whole.requirement.robustness
    if robustness is None:
        return passes(whole, owners, corners)
    assert pool.ranges is not None
    is_fragile = pool.best.is_fragile[owners]
    is_proved = ~(pool.ranges[..., PROVED] == 0).any(axis=1)[owners]
    unperturbed = replace(whole.requirement, robustness=robustness._replace(tolerance=0.0))
    passed = np.empty_like(is_fragile)
    for requirement, chosen in (
        (whole.requirement.plain(), is_fragile),
        (unperturbed, ~is_fragile & is_proved),
        (whole.requirement, ~is_fragile & ~is_proved),
    ):
        passed[chosen] = passes(whole.but(requirement=requirement), owners[chosen], corners[chosen])
    return passed


def _confirm_drafts(pool: Pool, rows: Ints, owners: Ints, corners: Floats) -> tuple[Ints, Bools]:
    """The refused among these rows, and which corners pass. If the rows as they are have no
    verdict yet, they join the same call."""
    whole, codes, n = pool.whole, pool.best.codes[rows], len(rows)
    given = np.arange(len(whole) if pool.verdict is None else 0)
    if len(given) or len(owners):
        task = whole.take(np.concatenate([rows, owners, given]))
        every = by_model(task, np.concatenate([codes, corners, whole.codes[given]]))
        judgement = every.part(0, n)
    else:
        every = judgement = by_model(whole.subset(rows), codes)
    if len(given):
        assert every.verdict is not None
        pool.verdict = take(every.verdict, slice(n + len(owners), None))
    pool.keep_table(pool.best, rows, judgement)
    is_altered = differs(codes, judgement.codes).any(axis=1)  # by the table's dtypes
    return rows[~judgement.passed | is_altered], every.passed[n : n + len(owners)]
