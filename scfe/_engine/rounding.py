"""From a search's exact answer to one that a person can read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._problem.task import Task
from scfe._typing import Floats

_MOST_GROWTH = 3e-4  # the share by which a move may grow, to end on a short decimal
# With the user's own penalty, rounding may raise the objective by this share more than it does the
# squared distance.
_MOST_PENALTY_GROWTH = 0.01
_PAST_SENTINEL = 1e-4  # in scaled units


def rounded(task: Task, exact: Floats) -> Floats:
    """Each continuous move, made a little longer so that it ends on a short decimal.

    It gets no more decimals than its column has, even if the box then makes it shorter.
    """
    box, rules = task.box, task.rules
    old, lower, upper = task.codes, box.lower, box.upper
    if rules.may_fill:  # a filled cell moves from its median
        low, medians, high = rules.fill_range
        is_missing = np.isnan(old)
        old = np.where(is_missing, medians, old)
        lower = np.where(is_missing, low, lower)
        upper = np.where(is_missing, high, upper)
    values = box.domain.compiled
    short = values.with_short_decimals(old, exact, lower, upper, rules.precision, _MOST_GROWTH)
    if task.objective.own_penalty is None:
        return short
    return _unround_if_penalty_jumps(task, exact, short)


def _unround_if_penalty_jumps(task: Task, exact: Floats, short: Floats) -> Floats:
    objective = replace(task.objective, density=None)
    before, _ = objective.evaluate(task.codes, exact)
    after, _ = objective.evaluate(task.codes, short)
    squares = [objective.squared_distance(task.codes, codes) for codes in (exact, short)]
    growth = np.maximum(squares[1] / np.maximum(squares[0], 1e-300) - 1, 0) + _MOST_PENALTY_GROWTH
    is_safe = np.isfinite(after) & (after <= before + growth * np.abs(before))
    return np.where(is_safe[:, None], short, exact)


def step_past_sentinels(task: Task, codes: Floats) -> None:
    """Move each changed cell that has landed on a sentinel on to the next legal value.

    Where the box ends first, it goes back to the last one.
    """
    for feature, sentinels in task.requirement.space.sentinels.items():
        rows = np.flatnonzero(np.isin(codes[:, feature], sentinels))
        if not len(rows):
            continue
        box, old, new = task.box.take(rows), task.codes[rows, feature], codes[rows, feature]
        is_filled = np.isnan(old)
        if is_filled.any():
            low, medians, high = task.rules.fill_range
            box.lower[is_filled, feature] = low[feature]
            box.upper[is_filled, feature] = high[feature]
            old[is_filled] = medians[feature]
        onward = np.where(new < old, -1, 1)
        step = _PAST_SENTINEL * task.rules.embedding.scale[feature]
        features, places = np.full(len(rows), feature), np.arange(len(rows))
        for way in (onward, -onward):
            for _ in sentinels:
                further = box.snap(features, places, new + way * step, way)
                new = np.where(np.isin(new, sentinels), further, new)
        codes[rows, feature] = new
