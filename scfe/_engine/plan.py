"""What all the rows of a call share. So do later calls with the same dtypes and constraints."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.guide import Guide
from scfe._engine.settings import Settings
from scfe._memo import Memo
from scfe._models.form import Can, Form
from scfe._problem.objective import Objective
from scfe._problem.search import Search
from scfe._results.record import Limit
from scfe._rules.constraints import Constraints
from scfe._rules.rules import Rules

# An answer is rounded to decimals that are finer than this many scaled units. If any are coarser,
# the search keeps to a grid of them, which finds closer answers and is slower.
_ROUNDED_STEP = 0.004


class Unreached(NamedTuple):
    """Columns that a user would expect a proof to cover, and that no search does."""

    fixed: tuple[Hashable, ...]  # the model may read them, and scfe cannot move them
    narrow: tuple[Hashable, ...]  # the rows' dtypes cannot hold all their legal values

    def for_record(self) -> dict[str, Any]:
        """The entries of `Record.options` from which a row's sentence names them."""
        lists = {"fixed_columns": self.fixed, "narrow_columns": self.narrow}
        return {
            key: [name if isinstance(name, int) else str(name) for name in names]
            for key, names in lists.items()
            if names
        }


class Plan:
    """`searches` are the one to use, and then those for rows that it keeps getting wrong.

    `robust_searches` are the same for a robust requirement, and `forms` and `guides` have one for
    each of the two. `objective` lacks its density, which depends on the target.
    `description` is for `Explainer.search_`. `inferred` are the limits beside the `constraints`.
    """

    def __init__(
        self,
        settings: Settings,
        constraints: tuple[Constraints, ...],
        rules: Rules,
        objective: Objective,
        searches: tuple[Search, ...],
        robust_searches: tuple[Search, ...],
        forms: tuple[Form | None, Form | None],
        guides: tuple[Guide | None, Guide | None],
        description: str,
        inferred: Constraints,
        unreached: Unreached,
    ) -> None:
        self.inferred, self.unreached = inferred, unreached
        self.settings, self.constraints, self.description = settings, constraints, description
        self.rules, self.objective, self._objectives = rules, objective, Memo()
        self.searches, self.robust_searches = searches, robust_searches
        self.form, self.forms, self.guides = forms[0], forms, guides
        firsts = [searches[0], *robust_searches[:1]]
        self.queries_model = any(search.queries_model for search in firsts)
        # The user's own objects may not be safe to call from several threads.
        self.suits_threads = settings.all_built_in and all(
            search.suits_threads and form is not None and form.can(Can.THREADS)
            for search, form in zip(firsts, forms, strict=False)
        )
        self.suits_drafts = (
            self.suits_threads
            and _is_exact_in_training_range(self.form)
            and rules.needs_no_model_check
            and not (robust_searches or rules.may_fill)
        )
        # A black box's calls are too dear to search twice.
        self.grid = None if self.queries_model else rules.precise_domain(0)
        self.starts_on_grid = (
            self.grid is not None and rules.precise_domain(_ROUNDED_STEP) is not None
        )

        in_force = {Limit.BALL: settings.ball is not None, Limit.MODEL_CALLS: self.queries_model}
        self.limits = frozenset(limit for limit, holds in in_force.items() if holds)
        self.for_record = unreached.for_record() | {
            "search": description,
            "constraints": [layer._as_dict() for layer in constraints],
            "inferred": inferred._as_dict(),
        }
        self.derived = tuple(np.flatnonzero(rules.is_derived).tolist())
        self.relations = tuple(relation.text for relation in rules.relations.everything)

    def objective_with(self, density: ClassDensity | None) -> Objective:
        """The whole objective, given the density of a target."""
        return self._objectives.get(density, self.settings.with_density, self.objective, density)


def _is_exact_in_training_range(form: Form | None) -> bool:
    if form is None:
        return False
    space = form.preprocessing.space
    return bool(form.exact_in(space.low[None], space.high[None])[0])
