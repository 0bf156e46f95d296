"""The ways to search for one requirement, and the choice among them."""

from __future__ import annotations

from typing import NamedTuple

from scfe._engine.guide import Guide
from scfe._models.form import Can, Form
from scfe._problem.objective import Objective
from scfe._problem.search import Search, SearchContext
from scfe._rules.rules import Rules
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._search.exact.search import ExactSearch
from scfe._search.gradient.search import GradientSearch

# In order of preference. The exact search starts with the gradient search or the tree search.
SEARCHES: tuple[type[Search], ...] = (ExactSearch, GradientSearch, BlackBoxSearch)


class Route(NamedTuple):
    """An explainer has one for the plain decision, and with `Robust` a second for that."""

    form: Form | None
    guide: Guide | None  # if the form is not exact
    searches: tuple[Search, ...]  # the one to use, and those for rows that it keeps getting wrong
    why: str  # a clause on the form, or on why it is not used

    @classmethod
    def of(cls, context: SearchContext, why: str) -> Route:
        searches = tuple(search(context) for search in SEARCHES if search.suits(context.form))
        return cls(context.form, Guide.of(context.form), searches, why)

    @property
    def search(self) -> Search:
        return self.searches[0]

    @property
    def suits_threads(self) -> bool:
        return self.search.suits_threads and self.form is not None and self.form.can(Can.THREADS)

    def for_problem(self, objective: Objective, rules: Rules) -> Route:
        """With only the searches that take this problem."""
        objections = [search.declines(objective, rules) for search in self.searches]
        able: dict[str, Search] = {}  # a search that another starts with is no fallback for it
        for search, objection in zip(self.searches, objections, strict=True):
            if objection is None:
                able.setdefault(search.name, search)
        if not able:  # a baseline has one search, and no black box to fall back on
            raise ValueError(f"This method cannot take these options: {objections[0]}.")
        return self._replace(searches=tuple(able.values()), why=objections[0] or self.why)
