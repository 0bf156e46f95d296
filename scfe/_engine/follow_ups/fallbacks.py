"""Settling for less, where a row cannot have all that was asked."""

from __future__ import annotations

import numpy as np

from scfe._engine.jobs import Jobs
from scfe._engine.pool import Pool
from scfe._typing import Ints


def other_grid(pool: Pool) -> list[Jobs]:
    """Allow any decimals where the columns' own gave no answer. Or, if the first search had no
    grid, search on it where rounding lost the answer."""
    problem, best, current = pool.problem, pool.best, pool.current
    has_answer = best.is_valid & ~(best.is_fragile & current.is_robust)
    if problem.plan.starts_on_grid:
        rows = np.flatnonzero(current.on_grid & ~has_answer)
    else:
        rows = np.flatnonzero(~current.on_grid & has_answer & best.is_too_fine)
    if not len(rows):
        return []
    jobs = restart(pool, rows)
    return [jobs.but(is_robust=current.is_robust[rows], on_grid=~current.on_grid[rows])]


def plain_decision(pool: Pool) -> list[Jobs]:
    """Ask for the model's decision alone, where no answer is robust."""
    best = pool.best
    rows = np.flatnonzero(pool.current.is_robust & (~best.is_valid | best.is_fragile))
    return [restart(pool, rows).but(is_robust=False, tolerance=0)] if len(rows) else []


def restart(pool: Pool, rows: Ints) -> Jobs:
    """The first jobs again, for the answer that each row is now after."""
    current, jobs = pool.current, pool.problem.first_jobs(rows)
    return jobs.but(
        frozen=current.frozen[rows],
        is_draft=current.is_draft[rows],
        tolerance=current.tolerance[rows],
    )
