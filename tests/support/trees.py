"""Tree models, compiled and searched without the Explainer."""

from dataclasses import dataclass

from support.tasks import accepts, brute_force, make_task

from scfe._features.space import FeatureSpace
from scfe._models.calls import make_oracle
from scfe._models.compile import compile_model
from scfe._models.tracing import inspect_columns
from scfe._models.trees.model import TreeModel
from scfe._problem.search import SearchContext
from scfe._search.trees.search import TreeSearch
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
        ignored, categorical, *_ = inspect_columns(model, train)
        space = FeatureSpace.fit(train, ignored=ignored, also_categorical=categorical, **options)
        oracle = make_oracle(model, "auto")
        oracle.prepare(train)
        return cls(oracle, space, train, *compile_model(model, oracle, space, train, threshold))

    def judge(self, table):
        return self.oracle.judge(self.space.for_model(table))

    def task(self, rows, goal, max_changes, constraints=None, target_rows=True, **objective):
        in_goal = self.space.encode(self.train)[self.judge(self.train).meets(goal) & target_rows]
        return make_task(
            self.oracle,
            self.space,
            rows,
            goal,
            in_goal[:256],
            constraints,
            max_changes,
            **objective,
        )

    def search(self, task):
        assert self.trees is not None, self.why
        return self.tree_search()(task)

    def tree_search(self):
        return TreeSearch(SearchContext(self.trees, self.space, None, 1.0))

    accepts, brute_force = staticmethod(accepts), staticmethod(brute_force)


def scores(trees, rows):
    """The sums of leaves that the search sees."""
    table = as_table(rows)
    codes = trees.preprocessing.space.encode(table)
    return trees.scores(trees.anchor(table, codes), codes)
