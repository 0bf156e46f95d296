"""Builds black-box tasks without an Explainer, and checks every answer against the rules."""

from dataclasses import replace

import numpy as np
from support.tasks import make_task

from scfe._features.feature import Changes, differs
from scfe._features.space import FeatureSpace
from scfe._goal import ClassGoal, Range
from scfe._models.calls import make_oracle
from scfe._problem.search import SearchContext
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._tables import as_table

SECOND_CLASS = ClassGoal(1)


class Counted:
    """A function that keeps count of its calls and rows."""

    def __init__(self, function):
        self.function, self.calls, self.rows = function, 0, 0

    def __call__(self, X):
        self.calls += 1
        self.rows += len(X)
        return np.asarray(self.function(X), dtype=float)


class Problem:
    def __init__(
        self,
        function,
        train,
        rows,
        *,
        goal=SECOND_CLASS,
        budget="auto",
        constraints=None,
        target_rows=True,
        scale="std",
        max_changes=None,
        **terms,
    ):
        self.model = Counted(function)
        train = as_table(train)
        self.oracle = make_oracle(self.model, "value" if isinstance(goal, Range) else "auto")
        self.oracle.prepare(train)
        self.space = FeatureSpace.fit(train, scale=scale)
        train_codes = self.space.encode(train)
        targets = train_codes[self.oracle.judge(train).meets(goal)]
        task = make_task(
            self.oracle,
            self.space,
            rows,
            goal,
            targets[: 200 if target_rows else 0],
            constraints,
            max_changes,
            **terms,
        )
        self.task = replace(task, model_calls=None if budget == "auto" else budget)
        self.search = BlackBoxSearch(SearchContext(None, self.space, train_codes, 1.0))

    def solve(self, task=None):
        """The search's answers, after checking all that it promises of them."""
        task = self.task if task is None else task
        self.model.calls = self.model.rows = 0
        found = self.search(task)
        self.calls, self.spent = self.model.calls, self.model.rows
        assert self.spent <= (task.model_calls or 4000 + 8 * task.codes.shape[1]) * len(task)
        assert (found.lower_bound == -np.inf).all()
        nearest = ~found.solved & differs(task.codes, found.codes).any(axis=1)
        assert not task.rules.broken(task.codes, found.codes)[nearest].any()
        assert (np.isnan(found.codes) == np.isnan(task.codes)).all()
        assert not task.rules.excess(task.codes, found.codes)[found.solved].any()
        table = self.space.decode(task.rows, Changes.between(task.codes, found.codes))
        assert self.oracle.judge(self.space.for_model(table)).meets(task.goal)[found.solved].all()
        self.answers = table.native
        self.below_floor, self.values = task.objective.score(task.codes, found.codes).T
        assert np.isfinite(self.values[found.solved]).all()
        self.values[~found.solved] = np.inf
        return found
