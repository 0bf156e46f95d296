"""The black-box search as the Explainer sees it: a budget, and blocks of bounded memory."""

from __future__ import annotations

from copy import copy
from functools import partial

import numpy as np

from scfe._checks import whole_number
from scfe._features.feature import Changes
from scfe._features.space import FeatureSpace
from scfe._models.oracle import Oracle, Verdict
from scfe._search.blackbox.hints import Pull, Training
from scfe._search.blackbox.hunt import Hunt, Pace
from scfe._search.blackbox.ledger import Ledger
from scfe._search.blackbox.scores import CELLS
from scfe._search.task import Found, Task
from scfe._typing import Floats, Ints

_MOST_CALLS = 10**12
_MOST_ROWS = 128  # in a block: pairs of moves take a square array for each


class BlackBoxSearch:
    """Finds answers by calling the model on at most `budget` rows for each row of a task.

    "auto" is 4,000 and 8 more for each feature, up to 50,000. It proves nothing impossible.
    """

    def __init__(
        self, oracle: Oracle, space: FeatureSpace, train_codes: Floats, max_model_calls: int | str
    ) -> None:
        if isinstance(max_model_calls, str) and max_model_calls == "auto":
            max_model_calls = min(4000 + 8 * len(space.features), 50_000)
        elif isinstance(max_model_calls, str):
            raise ValueError(
                f'max_model_calls must be "auto" or a whole number, not {max_model_calls!r}.'
            )
        self.budget = whole_number("max_model_calls", max_model_calls, least=1, most=_MOST_CALLS)
        self._oracle = oracle
        self._space = space
        self._training = Training.of(train_codes, space.embedding)

    def with_budget(self, calls: int) -> BlackBoxSearch:
        """The same search with another budget. With none, it finds nothing."""
        search = copy(self)
        search.budget = max(int(calls), 0)
        return search

    def __call__(self, task: Task) -> Found:
        found = Found.nothing(task)
        if not self.budget or not task.codes.size:
            return found
        embedding, n_features = task.objective.embedding, task.codes.shape[1]
        pace = Pace.of(self.budget, n_features)
        pull = Pull(self._training, task.target_rows, embedding)
        n_moves = 2 * pace.depth * embedding.n_ranked + embedding.density_width
        size = min(max(CELLS // max(pace.width * n_features, 16 * n_moves), 1), _MOST_ROWS)
        for start in range(0, len(task), size):
            if task.overdue:
                break
            index = np.arange(start, min(start + size, len(task)))
            block = task.take(index)
            ledger = Ledger(block, partial(self._judge, block), self.budget)
            Hunt(ledger, self._training, pull, pace).run()
            found.codes[index], found.solved[index] = ledger.best.codes, ledger.solved
        return found

    def _judge(self, task: Task, rows: Ints, codes: Floats) -> Verdict:
        changes = Changes.between(task.codes[rows], codes)
        table = self._space.decode(task.rows.take(rows), changes)
        return self._oracle.judge(self._space.for_model(table), trial=True)
