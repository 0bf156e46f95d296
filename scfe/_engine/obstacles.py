"""For a row that has no answer: how near it can come, and which relation stands in its way."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._engine.guided import GuidedSearch
from scfe._engine.last_check import Answers, model_output
from scfe._features.feature import differs
from scfe._problem.task import Search, Task, search_within
from scfe._results.record import Termination
from scfe._search.exact.search import ExactSearch
from scfe._search.filling import FillingSearch
from scfe._typing import Floats

_BLOCKED = (Termination.NOT_FOUND, Termination.NO_MOVE, Termination.PROVED)


def explain_failures(search: Search, task: Task, answers: Answers) -> None:
    """Fill in the figures "nearest" and "obstacle"."""
    rows = np.flatnonzero(np.isin(answers.termination, _BLOCKED))
    if not len(rows) or task.overdue:
        return
    objective = replace(task.objective, density=None, weight=0.0, floor=None)
    task = replace(
        task.subset(rows), objective=objective, requirement=task.requirement.plain().take(rows)
    )
    if task.rules.relations:
        answers.figures["obstacle"][rows] = _obstacles(search, task)
    while isinstance(search, FillingSearch | GuidedSearch):
        search = search.inner
    if isinstance(search, ExactSearch):
        codes = search.nearest(task)
        if len(at := np.flatnonzero(differs(task.codes, codes).any(axis=1))):
            answers.figures["nearest"][rows[at]] = model_output(task.subset(at), codes[at])


def _obstacles(search: Search, task: Task) -> Floats:
    """Search the rows again without the relations, and give the first that the answer breaks.

    If it breaks no rule, the obstacle is the first derived feature that it moves.
    """
    relations, rules = task.rules.relations, task.rules.without_relations()
    part = replace(task, rules=rules)
    found = search_within(search, part, rules.box(part.codes))
    new = relations.complete(part.codes, found.codes, part.rows)
    weights = 2 * relations.broken(part.codes, new, part.rows)
    derived = [each.feature for each in relations.derived]
    weights[:, : len(derived)] += differs(part.codes, new)[:, derived]
    return np.where(found.solved & weights.any(axis=1), weights.argmax(axis=1), np.nan)
