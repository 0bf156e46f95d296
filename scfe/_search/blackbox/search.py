"""The black-box search as the Explainer sees it: a budget, and blocks of bounded memory."""

from __future__ import annotations

from functools import partial

import numpy as np

from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._models.oracle import Verdict
from scfe._problem.objective import Objective
from scfe._problem.task import Found, SearchContext, Task
from scfe._rules.rules import Rules
from scfe._search.blackbox.hints import Pull, Training
from scfe._search.blackbox.hunt import Hunt, Pace
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.scores import CELLS
from scfe._typing import Floats, Ints

_MOST_ROWS = 128  # in a block: pairs of moves take a square array for each


class BlackBoxSearch:
    """Finds answers by calling the model on at most `budget` rows for each row of a task.

    "auto" is 4,000 and 8 more for each feature, up to 50,000. It proves nothing impossible.
    """

    name = "black box"
    queries_model = True
    is_compiled = False

    def __init__(self, space: FeatureSpace, train_codes: Floats) -> None:
        self._training = Training.of(train_codes, space.embedding)

    @classmethod
    def for_model(cls, context: SearchContext) -> BlackBoxSearch:
        return cls(context.space, context.sample)

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        return None

    def __call__(self, task: Task) -> Found:
        found, budget = Found.nothing(task), task.model_calls
        if budget is None:
            budget = min(4000 + 8 * task.codes.shape[1], 50_000)
        if not budget or not task.codes.size:
            return found
        embedding, n_features = task.objective.embedding, task.codes.shape[1]
        pace = Pace.of(budget, n_features)
        pull = Pull(self._training, task.target_rows, embedding)
        n_moves = 2 * pace.depth * embedding.n_ranked + embedding.density_width
        size = min(max(CELLS // max(pace.width * n_features, 16 * n_moves), 1), _MOST_ROWS)
        for start in range(0, len(task), size):
            if task.overdue:
                break
            index = np.arange(start, min(start + size, len(task)))
            block = task.take(index)
            ledger = Ledger(block, partial(self._judge, block), budget)
            Hunt(ledger, self._training, pull, pace).run()
            found.codes[index], found.solved[index] = ledger.best.codes, ledger.solved
        return found

    def _judge(self, task: Task, rows: Ints, codes: Floats) -> Verdict:
        changes = Changes.between(task.codes[rows], codes)
        table = task.requirement.space.decode(task.rows.take(rows), changes)
        return task.requirement.judge(table)
