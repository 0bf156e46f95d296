"""What all the rows of a call share. So do later calls with the same dtypes and constraints."""

from __future__ import annotations

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.settings import Settings
from scfe._memo import Memo
from scfe._problem.objective import Objective
from scfe._problem.task import Search
from scfe._results.record import Limit
from scfe._rules.constraints import Constraints
from scfe._rules.rules import Rules


class Plan:
    """`searches` are the one to use, and then those for rows that it keeps getting wrong.

    `robust_searches` are the same for a robust requirement. `objective` lacks its density, which
    depends on the target. `description` is for `Explainer.search_`.
    """

    def __init__(
        self,
        settings: Settings,
        constraints: tuple[Constraints, ...],
        rules: Rules,
        objective: Objective,
        searches: tuple[Search, ...],
        robust_searches: tuple[Search, ...],
        description: str,
    ) -> None:
        self._settings, self.constraints, self.description = settings, constraints, description
        self.rules, self.objective, self._objectives = rules, objective, Memo()
        self.searches, self.robust_searches = searches, robust_searches
        firsts = searches[0], *robust_searches[:1]
        self.queries_model = any(search.queries_model for search in firsts)
        # The user's own objects may not be safe to call from several threads.
        self.suits_threads = settings.all_built_in and all(
            search.is_compiled and not search.runs_own_code for search in firsts
        )
        # `Robust` and "fewest" choose between whole answers by what the model makes of each.
        self.suits_drafts = (
            searches[0].has_margins
            and rules.is_plain_to_forms
            and settings.all_built_in
            and not (robust_searches or settings.fewest)
        )
        # A black box's calls are too dear to search twice, and a user's own prox knows no grid.
        has_grids = not self.queries_model and objective.own_penalty is None
        self.has_precision = has_grids and rules.precise_domain(0) is not None

        in_force = {Limit.BALL: settings.ball is not None, Limit.MODEL_CALLS: self.queries_model}
        self.limits = frozenset(limit for limit, holds in in_force.items() if holds)
        self.recorded_constraints = [layer._as_dict() for layer in constraints]
        self.derived = tuple(np.flatnonzero(rules.is_derived).tolist())
        self.relations = tuple(relation.text for relation in rules.relations.everything)

    def objective_with(self, density: ClassDensity | None) -> Objective:
        """The whole objective, given the density of a target."""
        return self._objectives.get(density, self._settings.with_density, self.objective, density)
