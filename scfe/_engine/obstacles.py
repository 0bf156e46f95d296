"""For a row that has no answer: how near it can come, and which relation stands in its way."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.answers import Answers
from scfe._engine.judge import model_output
from scfe._engine.problem import Problem
from scfe._features.feature import differs
from scfe._problem.task import Task
from scfe._results.record import Termination
from scfe._typing import Floats

_BLOCKED = (Termination.NOT_FOUND, Termination.NO_MOVE, Termination.PROVED)


def explain_failures(problem: Problem, answers: Answers) -> None:
    """Fill in the figures "nearest" and "obstacle"."""
    _name_unmet_conditions(problem.whole, answers)
    search = problem.plan.routes[0].search
    rows = np.flatnonzero(np.isin(answers.termination, _BLOCKED))
    if search.queries_model or not len(rows) or problem.whole.overdue:
        return
    task = problem.whole.subset(rows)
    objective = replace(task.objective, density=None, weight=0.0, floor=None)
    task = task.but(objective=objective, requirement=task.requirement.plain())
    if task.rules.relations:
        answers.figures["obstacle"][rows] = _obstacles(problem, task)
    codes = search.nearest(task)
    moved = np.flatnonzero(differs(task.codes, codes).any(axis=1))
    if len(moved):
        answers.figures["nearest"][rows[moved]] = model_output(task.subset(moved), codes[moved])


def _name_unmet_conditions(task: Task, answers: Answers) -> None:
    """For the rows whose forced moves cannot be made: a part of the decision that forces one."""
    relations, box = task.rules.relations, task.box
    is_stuck = answers.termination == Termination.STUCK
    is_blocked = is_stuck | (answers.termination == Termination.TOO_MANY_FORCED)
    causes = box.forced & is_blocked[:, None] & ~(box.movable & is_stuck[:, None])
    for rule in reversed(relations.conditions):
        is_cause = rule.refuses(task.codes) & causes[:, rule.features].any(axis=1)
        answers.figures["obstacle"][is_cause] = relations.everything.index(rule)


def _obstacles(problem: Problem, task: Task) -> Floats:
    """Search the rows again without the relations, and give the first that the answer breaks.

    If it breaks no rule, the obstacle is the first derived feature that it moves.
    """
    relations, rules = task.rules.relations, task.rules.without_relations()
    part = task.but(rules=rules, box=rules.box(task.codes))
    found = problem.plan.routes[0].search.within(part)
    new = relations.complete(part.codes, found.codes, part.rows)
    weights = 2 * relations.broken(part.codes, new, part.rows)
    derived = [each.feature for each in relations.derived]
    weights[:, : len(derived)] += differs(part.codes, new)[:, derived]
    return np.where(found.solved & weights.any(axis=1), weights.argmax(axis=1), np.nan)
