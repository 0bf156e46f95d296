"""What all the rows of a call share. So do later calls with the same dtypes and constraints."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scfe._densities.base import ClassDensity
from scfe._engine.routes import Route
from scfe._features.feature import Kind
from scfe._infer.limits import DATE
from scfe._infer.names import protected_as
from scfe._memo import Memo
from scfe._models.form import Form
from scfe._problem.objective import Objective
from scfe._results.record import Limit
from scfe._rules.constraints import Constraints
from scfe._rules.rules import Rules
from scfe._tables.table import Table

if TYPE_CHECKING:
    from scfe._engine.fitted import Fitted

EXTREME = 1e50  # products of a few such sizes still fit in float64
# An answer is rounded to decimals that are finer than this many scaled units. If any are coarser,
# the search keeps to a grid of them, which finds closer answers and is slower.
_ROUNDED_STEP = 0.004


class Unreached(NamedTuple):
    """Columns that a user would expect a proof to cover, and that no search does."""

    fixed: tuple[Hashable, ...]  # the model may read them, and scfe cannot move them
    narrow: tuple[Hashable, ...]  # the rows' dtypes cannot hold all their legal values

    @classmethod
    def of(cls, fitted: Fitted, plan: Plan) -> Unreached:
        space, rules, known_levels = fitted.space, plan.rules, fitted.training.declared.levels
        names = [feature.name for feature in space.features]
        dates = [names[at] for at, what in fitted.training.inferred.fixed.items() if what == DATE]
        dates = [name for name in dates if name in plan.inferred.immutable]
        fixed = [
            name
            for name in (*fitted.snapshot.fixed_columns, *dates)
            if not (fitted.settings.infer and protected_as(name))
            and not any(layer._holds_still(name) for layer in plan.constraints)
        ]
        is_narrow = rules.is_narrowed_by_dtype
        for at, feature in enumerate(space.features if known_levels else ()):
            known = known_levels.get(feature.columns[0], ())
            lacks_level = feature.kind is Kind.CATEGORY and not set(known) <= set(feature.levels)
            is_narrow[at] |= lacks_level and rules.movable[at] and not space.is_group(at)
        return cls(tuple(fixed), tuple(names[at] for at in np.flatnonzero(is_narrow)))

    def for_record(self) -> dict[str, Any]:
        """The entries of `Record.options` from which a row's sentence names them."""
        lists = {"fixed_columns": self.fixed, "narrow_columns": self.narrow}
        return {
            key: [name if isinstance(name, int) else str(name) for name in names]
            for key, names in lists.items()
            if names
        }


class Plan:
    """The rules, objective and routes for rows with the dtypes of `table`.

    `objective` lacks its density, which depends on the target. `description` is for
    `Explainer.search_`. `inferred` are the limits that hold beside the user's `constraints`.
    """

    def __init__(self, fitted: Fitted, table: Table, constraints: tuple[Constraints, ...]) -> None:
        self.settings = settings = fitted.settings
        self.constraints = constraints
        self.inferred = fitted.training.inferred.constraints(fitted.space, constraints)
        self.rules = rules = Rules.resolve(
            fitted.space,
            table,
            self.inferred,
            *constraints,
            policy=settings.policy,
            max_changes=settings.max_changes,
            ball=settings.ball,
            training=fitted.training.kept,
        )
        if not 1 / EXTREME < rules.costs.min() <= rules.costs.max() < EXTREME:
            raise ValueError(f"costs must lie between {1 / EXTREME:g} and {EXTREME:g}.")
        self.objective, self._objectives = settings.objective(rules, fitted.unit), Memo()
        self.routes = tuple(route.for_problem(self.objective, rules) for route in fitted.routes)
        self.form, self.has_guide = fitted.form, any(route.guide for route in self.routes)
        self.queries_model = any(route.search.queries_model for route in self.routes)
        # The user's own objects may not be safe to call from several threads.
        self.suits_threads = settings.all_built_in and all(r.suits_threads for r in self.routes)
        self.suits_drafts = (
            self.suits_threads
            and _is_exact_in_training_range(self.form)
            and rules.needs_no_model_check
            and not (fitted.robust or rules.may_fill)
        )
        # A black box's calls are too dear to search twice.
        self.grid = None if self.queries_model else rules.precise_domain(0)
        self.starts_on_grid = (
            self.grid is not None and rules.precise_domain(_ROUNDED_STEP) is not None
        )

        self.description = _description(self.routes, rules)
        self.unreached = Unreached.of(fitted, self)
        in_force = {Limit.BALL: settings.ball is not None, Limit.MODEL_CALLS: self.queries_model}
        self.limits = frozenset(limit for limit, holds in in_force.items() if holds)
        self.for_record = self.unreached.for_record() | {
            "search": self.description,
            "constraints": [layer._as_dict() for layer in constraints],
            "inferred": self.inferred._as_dict(),
        }
        self.derived = tuple(np.flatnonzero(rules.is_derived).tolist())
        self.relations = tuple(relation.text for relation in rules.relations.everything)

    def objective_with(self, density: ClassDensity | None) -> Objective:
        """The whole objective, given the density of a target."""
        return self._objectives.get(density, self.settings.with_density, self.objective, density)


def _description(routes: tuple[Route, ...], rules: Rules) -> str:
    plain, robust = routes[0], routes[-1]
    text = f"{plain.search.name}: {plain.why}"
    if rules.relations.stated and not plain.search.queries_model:
        text += ". An exact search settles the rules between features"
    if robust.search.name != plain.search.name:
        text += f". Robust answers take the {robust.search.name} search: {robust.why}"
    return text


def _is_exact_in_training_range(form: Form | None) -> bool:
    if form is None:
        return False
    space = form.preprocessing.space
    return bool(form.exact_in(space.low[None], space.high[None])[0])
