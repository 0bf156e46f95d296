"""The next job after one that fell short. Each job gets the first of these that applies to it.

A search runs in float32 and aims only just past the boundary, and its answer is then rounded. So
the model may refuse it. The unrounded answer comes next, then a float64 search that keeps further
from the boundary, and last the black-box search.
"""

from __future__ import annotations

import numpy as np

from scfe._engine.attempts import Attempts
from scfe._engine.jobs import Jobs, Kind
from scfe._engine.judge import Fault
from scfe._engine.problem import Problem
from scfe._features.feature import differs
from scfe._typing import Bools

MAX_TRIES = 3  # of a search on an exact form, each with more clearance than the last
# A larger clearance is refused less often, and makes the answer longer by about that share.
_FIRST_CLEARANCE, _CLEARANCE_GROWTH = 3e-4, 16

Retry = tuple[Bools, Jobs] | None  # which jobs it applies to, and the next job after each job


def retries(problem: Problem, attempts: Attempts) -> list[Jobs]:
    is_done = not (attempts.fault.any() or attempts.is_implausible.any())
    kind = attempts.jobs.kind[0]
    if is_done and kind != Kind.PROVE and problem.guide(attempts.jobs) is None:
        return []
    work, is_free = [], np.ones(len(attempts.fault), dtype=bool)
    for retry in _RETRIES[kind]:
        result = retry(problem, attempts)
        if result is None:
            continue
        applies, jobs = result
        if (applies & is_free).any():
            work.append(jobs.where(applies & is_free))
            is_free &= ~applies
    return work


def more_tolerance(problem: Problem, attempts: Attempts) -> Retry:
    """Search for a larger share of the tolerance, where the answer did not withstand all of it."""
    jobs = attempts.jobs
    larger = [tolerance for tolerance in problem.tolerances if tolerance > jobs.tolerance[0]]
    if not larger or not jobs.is_robust[0]:
        return None
    start = jobs.start if jobs.tolerance[0] else attempts.found.codes
    return attempts.fault == Fault.PERTURBED, _afresh(jobs).but(tolerance=larger[0], start=start)


def unrounded(problem: Problem, attempts: Attempts) -> Retry:
    """Check the search's own answer, where rounding may have spoilt it."""
    if attempts.rounded is None:
        return None
    exact, was_rounded = attempts.found.codes, np.zeros(len(attempts.fault), dtype=bool)
    was_rounded[attempts.judged] = differs(exact[attempts.judged], attempts.rounded).any(axis=1)
    falls_short = (attempts.fault != Fault.NONE) | attempts.is_implausible
    return falls_short & was_rounded, attempts.jobs.but(is_unrounded=True, start=exact)


def ask_the_model(problem: Problem, attempts: Attempts) -> Retry:
    """The form may refuse a draft that the model takes, or may not know the row at all."""
    jobs = attempts.jobs
    if not jobs.is_draft[0]:
        return None
    return attempts.fault == Fault.REFUSED, jobs.but(is_draft=False, is_unrounded=False)


def other_clearance(problem: Problem, attempts: Attempts) -> Retry:
    """Search again, further past the boundary, where the model refused the form's answer.

    On a form that is only close to the model, also search nearer in where the model left room.
    """
    jobs, guide = attempts.jobs, problem.guide(attempts.jobs)
    if problem.search(jobs).queries_model:
        return None
    again = jobs.but(
        is_unrounded=False,
        n_tries=jobs.n_tries + 1,
        follows_refusal=jobs.follows_refusal | attempts.is_refused,
    )
    if guide is None:
        clearance = np.maximum(_CLEARANCE_GROWTH * jobs.clearance, _FIRST_CLEARANCE)
        return attempts.is_refused & (again.n_tries < MAX_TRIES), again.but(clearance=clearance)
    goal, n = problem.goal(jobs), len(jobs.rows)
    reached, surplus = np.full(n, np.nan), np.zeros(n)
    rows, judgement = attempts.judged, attempts.judgement
    if judgement is not None:
        assert judgement.table is not None and judgement.verdict is not None
        is_robust = jobs.is_robust[0]
        surplus[rows] = judgement.least_margin if is_robust else judgement.verdict.margin(goal)
        if not jobs.tolerance[0]:  # with one, the margin that counts is the worst perturbation's
            reached[rows] = guide.form.margin(judgement.table, goal)
    passed = attempts.fault == Fault.NONE
    applies, again = guide.advance(again, goal, attempts.found.solved, passed, reached, surplus)
    return applies & (attempts.fault != Fault.BREAKS_RELATION) & (not attempts.task.overdue), again


def next_search(problem: Problem, attempts: Attempts) -> Retry:
    """Hand over the rows that this search keeps getting wrong, or may be too cautious to solve.

    A job on the grid is left to its fallback.
    """
    jobs, search = attempts.jobs, problem.search(attempts.jobs)
    if jobs.on_grid[0] or jobs.search[0] + 1 == len(problem.route(jobs).searches):
        return None
    applies = attempts.is_refused | (attempts.fault == Fault.BREAKS_RELATION)
    is_last_chance = jobs.kind[0] == Kind.SEARCH and jobs.cap[0] == attempts.task.rules.max_changes
    is_cautious = search.overstates_tolerance or problem.holds_perturbations_to_more
    if is_last_chance and jobs.tolerance[0] and is_cautious:
        applies |= attempts.fault == Fault.NO_CANDIDATE
    if problem.guide(jobs) is not None:
        applies &= ~jobs.bracket["has_answer"]
    return applies, _afresh(jobs).but(
        search=jobs.search + 1,
        tolerance=problem.tolerances[-1] if jobs.is_robust[0] else 0,
        follows_refusal=jobs.follows_refusal | attempts.is_refused,
    )


def search_filled_row(problem: Problem, attempts: Attempts) -> Retry:
    """Change other features too, where filling cells is not enough."""
    falls_short = (attempts.fault != Fault.NONE) | attempts.is_implausible
    return falls_short, attempts.jobs.but(kind=Kind.SEARCH)


def closer_on_grid(problem: Problem, attempts: Attempts) -> Retry:
    """Where a proof met a closer row, look for one that also keeps to the columns' decimals."""
    if problem.plan.grid is None or attempts.jobs.on_grid[0]:
        return None
    return attempts.found.solved, attempts.jobs.but(on_grid=True)


def _afresh(jobs: Jobs) -> Jobs:
    return jobs.but(is_unrounded=False, clearance=0, n_tries=0)


_AFTER_A_SEARCH = more_tolerance, unrounded, ask_the_model, other_clearance, next_search
_RETRIES = {
    Kind.SEARCH: _AFTER_A_SEARCH,
    Kind.IMPROVE: _AFTER_A_SEARCH,
    Kind.SHORTEN: (ask_the_model,),
    Kind.FILL: (search_filled_row,),
    Kind.PROVE: (closer_on_grid,),
}
