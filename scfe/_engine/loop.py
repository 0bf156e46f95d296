"""The one loop: run jobs, pool what they find, and ask the follow-ups for more.

A follow-up reads what has been found and returns jobs. None of them runs a search.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from scfe._engine.answers import Answers
from scfe._engine.attempts import attempt
from scfe._engine.follow_ups.alternatives import Alternatives
from scfe._engine.follow_ups.confirmation import confirm
from scfe._engine.follow_ups.effort import more_effort
from scfe._engine.follow_ups.fallbacks import other_grid, plain_decision
from scfe._engine.follow_ups.fewest import next_cap
from scfe._engine.follow_ups.filling import fill_more_cells
from scfe._engine.follow_ups.proofs import seek_proofs
from scfe._engine.follow_ups.pruning import prune
from scfe._engine.follow_ups.ranges import find_ranges
from scfe._engine.follow_ups.retries import retries
from scfe._engine.jobs import Jobs
from scfe._engine.pool import Pool
from scfe._engine.problem import Problem

FollowUp = Callable[[Pool], list[Jobs]]


def solve(pool: Pool, n_answers: int) -> list[Answers]:
    """Each row's best answer, and then each alternative."""
    problem = pool.problem
    follow_ups = _follow_ups(problem)
    alternatives = Alternatives(n_answers - 1)
    if n_answers > 1:
        follow_ups.append(alternatives)

    work = [pool.current.where(pool.current.rows)]
    while work:
        batches, work = [batch for jobs in work for batch in jobs.batches()], []
        for attempts in attempt(problem, batches):
            pool.add(attempts)
            work += retries(problem, attempts)
        work = work or _next_jobs(pool, follow_ups)
    return alternatives.ranked(pool) if n_answers > 1 else [pool.answers()]


def _follow_ups(problem: Problem) -> list[FollowUp]:
    """Those that the options call for. Each is asked only once all before it have no jobs."""
    whole, plan = problem.whole, problem.plan
    follow_ups: list[FollowUp] = []
    if whole.rules.may_fill:
        follow_ups.append(fill_more_cells)
    if plan.settings.fewest:
        follow_ups.append(next_cap)
    if plan.grid is not None:
        follow_ups.append(other_grid)
    if problem.is_robust:
        follow_ups.append(plain_decision)
    # A budget of model calls has no room for another search.
    if plan.settings.effort > 1 and not (plan.queries_model and problem.budget.search < math.inf):
        follow_ups.append(more_effort)
    if plan.settings.prune:
        follow_ups.append(prune)
    if whole.objective.is_separable:
        follow_ups.append(seek_proofs)
    if plan.settings.ranges:
        follow_ups.append(find_ranges)
    if problem.uses_drafts or plan.settings.ranges:
        follow_ups.append(confirm)
    return follow_ups


def _next_jobs(pool: Pool, follow_ups: Sequence[FollowUp]) -> list[Jobs]:
    for follow_up in follow_ups:
        work = [jobs for jobs in follow_up(pool) if len(jobs.rows)]
        for jobs in work:
            pool.assign(jobs)
        if work:
            return work
    return []
