"""How `max_model_calls` is divided among a row's jobs, so that no order of them can exceed it."""

from __future__ import annotations

import math
from typing import NamedTuple

from scfe._engine.plan import Plan
from scfe._problem.task import calls_to_check

SEARCHES_PER_ALTERNATIVE = 4  # they ban an answer's largest moves in turn
CAPS_COUNTED = (
    4  # "fewest" tries each cap up to this, since most rows need no more. It then bisects
)
_PRUNING_SHARE = 0.25  # of a search's calls. Half of it is for the search that improves the rest
_MOST_FILLINGS = 4


class Budget(NamedTuple):
    """Each is a count of rows sent to the model, or infinity."""

    search: float = math.inf
    search_beside_fills: float = math.inf  # for each search of a row that could fill a cell
    n_fillings: float = math.inf  # the ways to fill one cell that such a row may try
    pruning: float = math.inf  # ranges get what it leaves

    @classmethod
    def of(cls, plan: Plan, n_counterfactuals: int) -> Budget:
        settings = plan.settings
        if settings.max_model_calls == "auto":
            return cls()
        n_searches, check = 1 + SEARCHES_PER_ALTERNATIVE * (n_counterfactuals - 1), 1
        if settings.robust is not None:
            n_searches *= 2
            check = calls_to_check(
                plan.rules, settings.robust.tolerance, len([*settings.robust.models])
            )
        if settings.fewest:
            n_features = len(plan.rules.costs)
            n_searches *= min(n_features, CAPS_COUNTED + 1 + n_features.bit_length())
        # One call judged the input row. An answer is checked rounded, and perhaps unrounded.
        share = int((settings.max_model_calls - 1) // n_searches - 2 * check)
        if not plan.queries_model:  # a black box takes only the rows that the form gets wrong
            return cls(max(share, 1), max(share, 1))
        if share < check:
            raise ValueError(
                f"These options take up to {n_searches} searches a row, so max_model_calls "
                f"must be at least {3 * check * n_searches + 1}."
            )
        pruning = int(_PRUNING_SHARE * share) if settings.prune or settings.ranges else 0
        search = share - pruning
        checks = 3 * check  # a filling is checked as it is, and its search's answer up to twice
        n_fillings = min(_MOST_FILLINGS, search // checks)
        return cls(search, (search - n_fillings * checks) // (n_fillings + 1), n_fillings, pruning)
