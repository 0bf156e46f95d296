"""Tree models, compiled and searched without the Explainer."""

import itertools
from dataclasses import dataclass

import numpy as np

from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._models.columns import inspect_columns
from scfe._models.compile import compile_model
from scfe._models.oracle import make_oracle
from scfe._models.trees import TreeModel
from scfe._rules.rules import Rules
from scfe._search.task import Objective, Task
from scfe._search.trees import TreeSearch
from scfe._tables import as_table
from scfe._tables.table import Table


@dataclass
class Compiled:
    oracle: object
    space: FeatureSpace
    train: Table
    trees: TreeModel | None
    why: str

    @classmethod
    def of(cls, model, X, threshold=None, **options):
        train = as_table(X)
        ignored, categorical = inspect_columns(model, train)
        space = FeatureSpace.fit(train, ignored=ignored, also_categorical=categorical, **options)
        oracle = make_oracle(model, "auto")
        oracle.prepare(train)
        return cls(oracle, space, train, *compile_model(model, oracle, space, train, threshold))

    def judge(self, table):
        return self.oracle.judge(self.space.for_model(table))

    def task(self, rows, goal, max_changes, constraints=None, anchors=True, **objective):
        table = self.space.conform(as_table(rows))
        codes, rules = self.space.encode(table), Rules.resolve(self.space, table, constraints)
        objective = Objective(self.space.embedding, rules.costs, max_changes, **objective)
        in_goal = self.space.encode(self.train)[self.judge(self.train).meets(goal) & anchors]
        return Task(table, codes, rules.box(codes), goal, objective, in_goal[:256])

    def search(self, task):
        assert self.trees is not None, self.why
        return TreeSearch(self.trees, self.space)(task)

    def accepts(self, task, codes):
        """Whether the user's own model puts the task's rows in the goal, given these codes."""
        table = self.space.decode(task.rows, Changes.between(task.codes, codes))
        return self.judge(table).meets(task.goal)

    def brute_force(self, task):
        """Each row's least objective over all legal rows, where every feature is discrete."""
        least = np.full(len(task), np.inf)
        for row, own in enumerate(task.codes):
            options = [_options(task.box, row, feature, code) for feature, code in enumerate(own)]
            codes = np.array(list(itertools.product(*options))).reshape(-1, len(own))
            codes = codes[((codes != own) & ~np.isnan(own)).sum(1) <= task.objective.max_changes]
            if len(codes):
                copies = task.take(np.full(len(codes), row))
                value, under = task.objective.measure(copies.codes, codes)
                least[row] = value[self.accepts(copies, codes) & (under == 0)].min(initial=np.inf)
        return least


def _options(box, row, feature, own):
    lower, upper, step = box.lower[row, feature], box.upper[row, feature], box.step[feature]
    if not box.movable[row, feature]:
        moves = []
    elif feature in box.choices:
        moves = [code for code in box.choices[feature] if lower <= code <= upper]
    else:
        moves = np.arange(lower, upper + step / 2, step).round(9)
    return [own] * (not box.forced[row, feature]) + [code for code in moves if code != own]
