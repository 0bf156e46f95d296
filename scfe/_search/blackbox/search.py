"""The search as the engine sees it: the budget, and blocks of rows."""

from __future__ import annotations

import numpy as np

from scfe._problem.search import Found, Search, SearchContext
from scfe._problem.task import Task
from scfe._rows import slices
from scfe._search.blackbox.local import Effort, LocalSearch
from scfe._search.blackbox.moves import MovePrior, TrainingSummary
from scfe._search.blackbox.queries import WORKING_CELLS, ModelQueries
from scfe._search.blackbox.related import RelatedSearch

_AUTO_CALLS, _AUTO_CALLS_PER_FEATURE, _MOST_AUTO_CALLS = 4000, 8, 50_000
# From a given start: that budget is divided by this, and there are no more cycles than this.
_START_DIVISOR, _START_CYCLES = 6, 2
# More rows in a block share more calls, but ranking pairs of moves takes a square array for each.
_MOST_BLOCK_ROWS = 128
_CELLS_PER_MOVE = 16  # about what the surrogate's arrays hold for each move of each row


class BlackBoxSearch(Search):
    """Finds answers by sending the model at most `Task.model_calls` rows for each row of a task.

    It takes any problem, and proves nothing.
    """

    name = "black box"
    queries_model = True
    suits_threads = False
    takes_tolerance = True

    def __init__(self, context: SearchContext) -> None:
        self._summary = TrainingSummary.of(context.sample, context.space.embedding)

    def __call__(self, task: Task) -> Found:
        found, budget = Found.nothing(task), task.model_calls
        embedding, n_features = task.objective.embedding, task.codes.shape[1]
        # About how many calls a candidate takes, given that few get all of `Robust`'s checks.
        each = float(task.calls_to_check()) ** (1 / 3)
        if budget is None:
            budget = min(_AUTO_CALLS + _AUTO_CALLS_PER_FEATURE * n_features, _MOST_AUTO_CALLS)
            budget = int(task.effort * each * budget) // (
                1 if task.start is None else _START_DIVISOR
            )
        if not budget or not task.codes.size:
            return found
        effort = Effort.of(int(budget / each), n_features)
        if task.start is not None:
            effort = effort._replace(n_cycles=_START_CYCLES)
        prior = MovePrior(self._summary, task.target_rows, embedding)
        n_moves = 2 * effort.grid_depth * embedding.n_ranked + embedding.density_width
        row_cells = max(effort.batch * n_features, _CELLS_PER_MOVE * n_moves)
        search = RelatedSearch if task.rules.relations else LocalSearch
        for block in slices(len(task), min(WORKING_CELLS // row_cells, _MOST_BLOCK_ROWS)):
            if task.overdue:
                break
            index = np.arange(block.start, block.stop)
            queries = ModelQueries(task.take(index), budget)
            search(queries, self._summary, prior, effort).run()
            found.solved[index] = queries.solved
            nearest = queries.highest_margin.codes
            found.codes[index] = np.where(queries.solved[:, None], queries.incumbent.codes, nearest)
        return found
