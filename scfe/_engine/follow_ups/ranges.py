"""Finding the ranges of the finished answers. It takes no further job."""

from __future__ import annotations

import numpy as np

from scfe._engine.jobs import Jobs
from scfe._engine.pool import Pool
from scfe._engine.problem import Problem
from scfe._engine.ranges.ends import as_figures
from scfe._engine.ranges.growth import Demand, Growth
from scfe._engine.ranges.samples import box_points, passes
from scfe._models.form import Can
from scfe._problem.task import Task
from scfe._results.record import HIGH, LOW, OPEN_HIGH, OPEN_LOW, PROVED
from scfe._rows import mask_of
from scfe._typing import Bools, Floats, Ints

# Tried in turn: of the way from an answer to an end that the form set, and to an open one.
_SHARES_KEPT = (0.97, 1), (0.85, 1), (0.5, 1), (0, 1), (0.5, 0.25), (0, 0)
_SAMPLES_INSIDE = 4


def find_ranges(pool: Pool) -> list[Jobs]:
    """On the forms where they can, for the model to confirm, and otherwise on its own samples."""
    best, evidence = pool.best, pool.evidence
    is_new = best.is_valid & ~evidence.has_ranges
    evidence.has_ranges[is_new] = True
    for rows, task in _by_requirement(pool, is_new):
        demands = _demands(pool.problem, task)
        if demands is None or task.overdue:
            continue
        answers = best.codes[rows]
        growth = Growth(task, answers)
        is_taken, is_proved = growth.on_forms(demands)
        if task.rules.may_fill and task.rules.relations.derived:  # a filled input has no span
            is_taken &= ~(np.isnan(task.codes) & ~np.isnan(answers)).any(axis=1)
        is_proved &= not task.rules.relations.has_function
        pool.enter_ranges(rows, as_figures(task, answers, growth.lower, growth.upper, is_proved))
        evidence.has_unconfirmed_ranges[rows[is_taken]] = True
    sample_ranges(pool, is_new & ~evidence.has_unconfirmed_ranges)
    return []


def sample_ranges(pool: Pool, chosen: Bools) -> None:
    """Give some rows the ranges that samples of the user's own model show."""
    budget = pool.problem.budget.pruning
    for rows, task in _by_requirement(pool, chosen):
        answers = pool.best.codes[rows]
        growth = Growth(task, answers)
        growth.on_samples(budget - pool.evidence.pruning_calls[rows], budget)
        is_point = np.count_nonzero(growth.lower < growth.upper, axis=1) == 0
        pool.enter_ranges(rows, as_figures(task, answers, growth.lower, growth.upper, is_point))


def shrink_ranges(pool: Pool, chosen: Bools) -> None:
    """Narrow the ranges that a form which is only close grew too far, in one call of the model."""
    assert pool.ranges is not None
    for rows, task in _by_requirement(pool, chosen):
        answers, ranges = pool.best.codes[rows], pool.ranges[rows]
        lower, upper = (
            np.array([_drawn_in(task, answers, ranges, side, *shares) for shares in _SHARES_KEPT])
            for side in (LOW, HIGH)
        )
        owners, width = np.tile(np.arange(len(rows)), len(_SHARES_KEPT)), answers.shape[1]
        inside = np.full(len(owners), _SAMPLES_INSIDE)
        ends = lower.reshape(-1, width), upper.reshape(-1, width)
        boxes, points = box_points(task, owners, *ends, inside)
        refused = boxes[~passes(task, owners[boxes], points)]
        is_refused = mask_of(refused, len(owners)).reshape(-1, len(rows))
        is_refused[-1] = False  # the answer itself
        widest = is_refused.argmin(axis=0), np.arange(len(rows))
        is_point = ~(lower[widest] < upper[widest]).any(axis=1)
        pool.enter_ranges(rows, as_figures(task, answers, lower[widest], upper[widest], is_point))


def _drawn_in(
    task: Task, answers: Floats, ranges: Floats, side: int, closed_share: float, open_share: float
) -> Floats:
    """One side of the boxes, at a share of its distance from the answers."""
    rows, features = np.nonzero(~np.isnan(ranges[..., PROVED]))
    new, ends = answers[rows, features], ranges[rows, features, side]
    is_open = ranges[rows, features, OPEN_LOW if side == LOW else OPEN_HIGH] == 1
    shares = np.where(is_open, open_share, closed_share)
    legal = task.rules.readable_domain.nearest(features, new + shares * (ends - new), new - ends)
    drawn_in = answers.copy()
    drawn_in[rows, features] = np.where(
        shares == 1, ends, legal.clip(np.minimum(new, ends), np.maximum(new, ends))
    )
    return drawn_in


def _by_requirement(pool: Pool, chosen: Bools) -> list[tuple[Ints, Task]]:
    """A fragile answer's ranges need only the plain decision."""
    whole, is_fragile = pool.whole, pool.best.is_fragile
    parts: list[tuple[Ints, Task]] = []
    rows = (chosen & ~is_fragile).nonzero()[0]
    if len(rows):
        parts.append((rows, whole.subset(rows)))
    rows = (chosen & is_fragile).nonzero()[0]
    if len(rows):
        task = whole.subset(rows)
        parts.append((rows, task.but(requirement=task.requirement.plain())))
    return parts


def _demands(problem: Problem, task: Task) -> list[Demand] | None:
    """All that the task asks of the models, or None if no forms can state it."""
    plain, robust = problem.plan.routes[0].form, problem.plan.routes[-1].form
    requirement = task.requirement
    asked = [(plain, requirement.plain().goal, requirement.tolerance)]
    if requirement.robustness is not None and problem.holds_perturbations_to_more:
        asked = [*(asked if requirement.tolerance else ()), (robust, task.goal, 0.0)]
    demands = []
    for form, goal, tolerance in asked:
        if form is None or not form.can(Can.BOXES) or task.rules.relations.has_derived_function:
            return None
        demands.append(Demand(form, goal, tolerance))
    return demands
