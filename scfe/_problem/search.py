"""What every search promises, and what it gives back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._models.form import Can, Form
from scfe._problem.objective import Objective
from scfe._problem.task import Task
from scfe._rows import put
from scfe._rules.rules import Rules
from scfe._typing import Bools, Floats


class Found(NamedTuple):
    """A search's answers, which the user's own model has yet to confirm."""

    # Derived cells may be out of date. Where there is no answer: the legal row that came nearest to
    # being valid, or the task's own.
    codes: Floats
    solved: Bools
    # No legal, valid row in the box has a lower objective value. +inf proves that there is no such
    # row, and −inf says nothing. The engine ignores it for a row with a clearance.
    lower_bound: Floats

    @classmethod
    def nothing(cls, task: Task) -> Found:
        return cls(task.codes.copy(), np.zeros(len(task), bool), np.full(len(task), -np.inf))


class SearchContext(NamedTuple):
    """What a search may learn from at `fit`."""

    form: Form | None
    space: FeatureSpace
    sample: Floats  # codes of training rows, in random order
    unit: float  # the root of the mean feature variance, in scaled units


class Search(ABC):
    """One way to find answers. What it keeps between calls, threads may share."""

    name: str  # as `Explainer.search_` shows it
    needs: ClassVar[Can | None] = None  # of a form. None if it needs no form at all
    # Whether it judges candidates by `Requirement.judge`, within `Task.model_calls`.
    queries_model = False
    suits_threads = True  # False if it calls any of the user's own objects, beside the form
    # Whether its check of a tolerance is so cautious that another search may find what it misses.
    overstates_tolerance = False
    takes_tolerance = False  # whether it needs no `Task.fragile` to start from

    @classmethod
    def suits(cls, form: Form | None) -> bool:
        return cls.needs is None or (form is not None and form.can(cls.needs))

    @abstractmethod
    def __init__(self, context: SearchContext) -> None:
        """For a form that it `suits`."""

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        """Why it cannot take this problem, if it cannot."""
        return None

    @abstractmethod
    def __call__(self, task: Task) -> Found: ...

    def within(self, task: Task) -> Found:
        """Search a task in which some rows may have no legal move."""
        box, cap = task.box, task.rules.max_changes
        is_stuck = (box.forced & ~box.movable).any(axis=1) | (box.forced.sum(axis=1) > cap)
        is_stuck |= ~box.movable.any(axis=1) | (cap == 0)
        found, rows = Found.nothing(task), np.flatnonzero(~is_stuck)
        found.lower_bound[is_stuck] = np.inf
        if len(rows):
            put(found, rows, self(task.subset(rows)))
        return found

    def nearest(self, task: Task) -> Floats:
        """For rows without an answer, the legal rows that come nearest to being valid."""
        return task.codes

    def has_cheap_proofs(self, task: Task) -> bool:
        """Whether `prove` takes far less time than a search."""
        return False

    def prove(self, task: Task, answers: Floats) -> Found:
        """Bounds that are just high enough to prove the `answers`, and any closer rows it meets."""
        return Found.nothing(task)
