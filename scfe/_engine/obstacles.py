"""Which relation stands in the way of a row that has no answer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.last_check import Answers
from scfe._features.feature import differs
from scfe._problem.task import Search, Task, search_within
from scfe._results.record import Termination

_BLOCKED = (Termination.NOT_FOUND, Termination.NO_MOVE, Termination.PROVED)


def name_obstacles(search: Search, task: Task, answers: Answers) -> None:
    """Search such rows again without the relations, and note the first that the answer breaks.

    If it breaks no rule, the obstacle is the first derived feature that it moves.
    """
    if not len(rows := np.flatnonzero(np.isin(answers.termination, _BLOCKED))):
        return
    relations, rules = task.rules.relations, task.rules.without_relations()
    objective = replace(task.objective, density=None, weight=0.0, floor=None)
    part = replace(task.subset(rows), rules=rules, objective=objective)
    found = search_within(search, part, rules.box(part.codes))
    new = relations.complete(part.codes, found.codes, part.rows)
    weights = 2 * relations.broken(part.codes, new, part.rows)
    derived = [each.feature for each in relations.derived]
    weights[:, : len(derived)] += differs(part.codes, new)[:, derived]
    is_known = found.solved & weights.any(axis=1)
    answers.figures["obstacle"][rows[is_known]] = weights.argmax(axis=1)[is_known]
