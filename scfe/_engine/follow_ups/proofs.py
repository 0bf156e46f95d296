"""Seeking a bound that proves an answer to be the best, where its own search gave none."""

from __future__ import annotations

import numpy as np

from scfe._engine.jobs import Jobs, Kind
from scfe._engine.pool import Pool
from scfe._models.form import Can
from scfe._problem.objective import OPTIMAL_SHARE
from scfe._typing import Bools, Floats, Ints


def seek_proofs(pool: Pool) -> list[Jobs]:
    problem, whole, best, evidence = pool.problem, pool.whole, pool.best, pool.evidence
    is_open = best.is_valid & ~best.is_fragile & ~evidence.proof_was_sought
    is_open &= ~evidence.form_disagreed & ~pool.current.frozen.any(axis=1)
    rows = is_open.nonzero()[0]
    if not len(rows):
        return []
    values, _ = whole.objective.evaluate(whole.codes[rows], best.codes[rows])
    is_worthwhile = pool.bound()[rows] <= OPTIMAL_SHARE * values
    if not problem.plan.routes[-1].search.has_cheap_proofs(whole):
        is_worthwhile &= _may_hold_off_grid(pool, rows, values)
    evidence.proof_was_sought[rows] = True
    rows = rows[is_worthwhile]
    if not len(rows):
        return []
    jobs = problem.first_jobs(rows).but(
        kind=Kind.PROVE,
        start=best.codes[rows],
        cap=whole.rules.max_changes,
        on_grid=False,
        is_draft=pool.current.is_draft[rows],
        tolerance=0,
        effort=pool.current.effort[rows],
    )
    return [jobs]


def _may_hold_off_grid(pool: Pool, rows: Ints, values: Floats) -> Bools:
    """Whether an answer that is the best on the grid may be proved against finer values too.

    A tree's threshold usually lies half a step short of the answer. Where even that is 1% closer,
    another search would prove nothing.
    """
    whole, grid, form = pool.whole, pool.problem.plan.grid, pool.problem.plan.form
    if grid is None or form is None or not form.can(Can.BINS):  # others only sample finer values
        return np.zeros(len(rows), dtype=bool)
    old, new = whole.codes[rows], pool.best.codes[rows]
    half_steps = np.where(grid.step != whole.box.step, grid.step / 2, 0)
    shorter = new - np.nan_to_num(np.sign(new - old)) * half_steps
    hoped = np.minimum(pool.evidence.grid_bound[rows], whole.objective.evaluate(old, shorter)[0])
    return hoped > OPTIMAL_SHARE * values
