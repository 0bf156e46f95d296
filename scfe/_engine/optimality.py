"""Which answers are proved to be the best: those whose value comes close to a lower bound.

A search's bound holds for the task that it was given. Each step that narrows the task must drop
the bound, or seek another.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.last_check import Answers, LastCheck, Solve
from scfe._features.feature import differs
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._rows import put, take
from scfe._search.exact.search import ExactSearch
from scfe._search.filling import FillingSearch, least_filling
from scfe._typing import Bools, Floats, Ints

_CLOSER = 0.99**2  # the objective of a row that is 1% closer, as a share of the answer's
_SOUGHT = 0.981  # a bound of this share proves an answer, and a higher one takes longer to find
_ROUNDING = 1e-6  # the share by which a sound bound may exceed the value of a valid row


def prove_optimal(check: LastCheck, solve: Solve | None, task: Task, answers: Answers) -> None:
    """Fill in the figure "optimal". `solve` may replace an answer that the proof finds beaten."""
    if not task.objective.is_separable or (search := _exact_search(check, task)) is None:
        return
    rows = np.flatnonzero((answers.termination == Termination.FOUND) & search.can_prove(task))
    if not len(rows := rows[~answers.is_doubted[rows]]):
        return
    values, bounds = _values(task, answers, rows), answers.figures["lower_bound"][rows]
    if search.is_additive(task) and len(at := np.flatnonzero(bounds <= _CLOSER * values)):
        part = task.subset(rows[at])
        found, closer = search.additive_bounds(part, _SOUGHT * values[at])
        bounds[at] = np.maximum(bounds[at], np.minimum(found, least_filling(part)))
        beaten = differs(part.codes, closer).any(axis=1)
        if solve is not None and beaten.any():
            _improve(search, solve, task, answers, rows[at[beaten]], closer[beaten])
            values = _values(task, answers, rows)
    # A bound above a confirmed row's value shows that the form is not the model after all.
    is_sound = (bounds <= values * (1 + _ROUNDING)) & ~answers.is_doubted[rows]
    answers.figures["lower_bound"][rows] = np.where(is_sound, bounds, -np.inf)
    answers.figures["optimal"][rows] = is_sound & (bounds > _CLOSER * values)


def withdraw_claims(answers: Answers) -> None:
    """For answers that were found on an outdated form."""
    answers.figures["optimal"], answers.figures["lower_bound"][answers.valid] = 0, -np.inf


def bound_between_decimals(check: LastCheck, task: Task, coarse: Task, answers: Answers) -> None:
    """Replace the bounds that were found on a `coarse` grid, since finer values are legal too."""
    bounds, is_coarse = answers.figures["lower_bound"], coarse.box.step != task.box.step
    is_affected = (task.box.movable & is_coarse).any(axis=1)
    rows = np.flatnonzero(is_affected & answers.valid & np.isfinite(bounds))
    old_bounds, bounds[is_affected] = bounds[rows], -np.inf
    search = _exact_search(check, task)
    if not len(rows) or search is None or not search.has_trees or task.overdue:
        return  # other searches only sample a continuous feature
    # A threshold usually lies half a step short of the answer. Where even that is 1% closer, a
    # second search would prove nothing.
    old, new = task.codes[rows], answers.codes[rows]
    shorter = new - np.nan_to_num(np.sign(new - old)) * is_coarse * coarse.box.step / 2
    hoped = np.minimum(old_bounds, task.objective.evaluate(old, shorter)[0])
    if len(rows := rows[hoped > _CLOSER * _values(task, answers, rows)]):
        part = replace(task.subset(rows), is_last_resort=False)
        found = search.lower_bounds(part, _SOUGHT * _values(task, answers, rows))
        bounds[rows] = np.minimum(found, least_filling(part))


def _exact_search(check: LastCheck, task: Task) -> ExactSearch | None:
    search = check.searches(task)[0]
    search = search.inner if isinstance(search, FillingSearch) else search
    return search if isinstance(search, ExactSearch) else None


def _values(task: Task, answers: Answers, rows: Ints) -> Floats:
    return task.objective.evaluate(task.codes[rows], answers.codes[rows])[0]


def _improve(
    search: ExactSearch, solve: Solve, task: Task, answers: Answers, rows: Ints, closer: Floats
) -> None:
    """Solve again with the moves of the `closer` rows, so that the usual checks apply to them."""
    part, values = task.subset(rows), _values(task, answers, rows)
    box = part.box
    if (precise := task.rules.precise_domain(0)) is not None:  # an answer keeps to these decimals
        box = box.on(precise)
        closer = search.additive_bounds(replace(part, box=box), _SOUGHT * values)[1]
    moves: Bools = differs(part.codes, closer)
    if not len(at := np.flatnonzero(moves.any(axis=1))):
        return
    # Gradient steps could miss the same whole numbers and levels again, so those are given.
    cells = np.nonzero(moves & ~part.box.continuous)
    narrow = part.box.without(~moves)
    narrow.lower[cells] = narrow.upper[cells] = box.snap(cells[1], cells[0], closer[cells])
    part = replace(part, box=replace(narrow, forced=moves), is_last_resort=False)
    if len(cells[0]) == np.count_nonzero(moves):  # nothing is left to search for
        part.start = narrow.lower
    again = solve(part.subset(at))
    is_better = again.termination == Termination.FOUND
    is_better &= task.objective.evaluate(part.codes[at], again.codes)[0] < values[at]
    put(answers, rows[at[is_better]], take(again, is_better))
