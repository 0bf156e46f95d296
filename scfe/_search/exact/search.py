"""Which rows the exact search takes, after the gradient search or the tree search has had them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scfe._models.compile import Network
from scfe._models.trees.model import TreeModel
from scfe._problem.objective import Objective
from scfe._problem.task import Found, SearchContext, Task, search_within
from scfe._rows import put, slices, take
from scfe._rules.rules import Rules
from scfe._search.exact.additive import linear_bounds
from scfe._search.exact.kernel import Form, NetworkForm, TreeForm
from scfe._search.exact.menu_search import USUAL, UTMOST, Effort, MenuSearch
from scfe._search.exact.menus import Blocks
from scfe._search.gradient.margins import NetworkMargin
from scfe._search.gradient.search import GradientSearch
from scfe._search.separable import Best, keep_better
from scfe._search.trees.search import TreeSearch
from scfe._typing import Bools, Floats, Ints

# A grid with no more steps across its box is *coarse*: gradient steps handle it badly. Without
# relations, a table of more movable features is left to them all the same, for its menus are long.
_COARSE_STEPS, _MOST_FEATURES = 64, 64


class ExactSearch:
    """Runs the form's own search first, without the relations, and then settles what that leaves.

    That is any row whose answer breaks a relation, or that could move a derived feature. Without
    relations it is a network's rows with coarse features, if gradient steps may have missed.
    """

    queries_model = False
    is_compiled = True

    def __init__(self, first: GradientSearch | TreeSearch, model: Network | TreeModel) -> None:
        self._first, self._model = first, model

    @property
    def name(self) -> str:
        return self._first.name

    @classmethod
    def for_model(cls, context: SearchContext) -> ExactSearch | None:
        first = GradientSearch.for_model(context) or TreeSearch.for_model(context)
        if first is None or not isinstance(context.form, Network | TreeModel):
            return None
        return cls(first, context.form)

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        if rules.relations.has_derived_function:
            return "a derived column is a function, which only the model's own calls can follow"
        return self._first.declines(objective, rules.without_relations())

    def __call__(self, task: Task) -> Found:
        if task.start is not None and (task.requirement.tolerance or task.rules.relations.stated):
            best = MenuSearch(Blocks(task.rules), self._form).near(task, task.start, True)
            return Found(best.codes, best.solved, np.full(len(task), -np.inf))
        if task.requirement.tolerance:
            return self._with_slips(task)
        if task.rules.relations.stated:
            return self._with_relations(task, Blocks(task.rules))
        found = self._first(task)
        if isinstance(self._first, TreeSearch) or task.box.continuous.all():
            return found
        is_open = found.lower_bound < np.inf
        rows = np.flatnonzero(is_open & self._gradients_may_miss(task, found.solved))
        if len(rows):
            part, proposed = task.subset(rows), take(found, rows)
            best, nowhere = Best.legal(part, proposed), np.zeros(len(rows), dtype=bool)
            search = MenuSearch(Blocks(task.rules), self._form)
            bounds = search.improve(part, best, nowhere, USUAL)
            put(found, rows, Found(best.codes, best.solved, bounds))
        return found

    @property
    def has_trees(self) -> bool:
        return isinstance(self._model, TreeModel)

    def can_prove(self, task: Task) -> bool:
        """Whether the form is the model itself."""
        model = self._model
        return model.is_exact_for(task.rows) if isinstance(model, TreeModel) else model.is_exact

    def is_linear(self, task: Task) -> bool:
        """Whether each shortfall is a linear function of the features that a person may change."""
        rules = task.rules
        return (
            isinstance(self._first, GradientSearch)
            and self._first.prepared(task.goal)[0].is_linear
            and getattr(self._model.fold, "is_affine", True)
            and not any(rules.movable[at] for each in rules.relations.derived for at in each.inputs)
        )

    def linear_bounds(self, task: Task, limits: Floats) -> tuple[Floats, Floats]:
        """Where `is_linear`: bounds up to `limits`, and any rows that were met under those."""
        assert isinstance(self._first, GradientSearch)
        margin, offsets = self._first.prepared(task.goal)[0], task.offsets(self._model.fold)
        assert isinstance(margin, NetworkMargin)
        offsets = None if offsets is None else margin.offsets(offsets)
        return linear_bounds(task, margin.layers[0], offsets, limits)

    def nearest(self, task: Task) -> Floats:
        """The legal rows that come nearest to being valid. A wide table's are not sought."""
        codes, search = task.codes.copy(), MenuSearch(Blocks(task.rules), self._form)
        is_narrow = task.rules.movable.sum() <= _MOST_FEATURES
        for part in slices(len(task) if is_narrow else 0, USUAL.rows_at_once):
            codes[part] = search.nearest(task.subset(np.arange(part.start, part.stop)))
        return codes

    def _with_slips(self, task: Task) -> Found:
        """Start near the answer that allows for no slip, with its moves made longer."""
        requirement, search = task.requirement, MenuSearch(Blocks(task.rules), self._form)
        assert requirement.robustness is not None
        steady = replace(requirement, robustness=requirement.robustness._replace(tolerance=0.0))
        first, best = self(replace(task, requirement=steady)), Best.nothing(task)
        if len(rows := np.flatnonzero(first.solved)):
            part, codes = task.subset(rows), first.codes[rows]
            at, features = np.nonzero(task.rules.changed(part.codes, codes) & task.rules.may_slip)
            old = part.codes[at, features]
            longer = old + (codes[at, features] - old) / (1 - requirement.tolerance)
            codes[at, features] = part.box.snap(features, at, longer)
            some = search.near(part, codes, False)
            search.improve(part, some, np.zeros(len(rows), dtype=bool), USUAL)
            put(best, rows, some)
        return Found(best.codes, best.solved, first.lower_bound)

    def _gradients_may_miss(self, task: Task, solved: Bools) -> Bools:
        box = task.box
        if isinstance(self._first, TreeSearch) or task.rules.movable.sum() > _MOST_FEATURES:
            return np.zeros(len(task), dtype=bool)
        is_coarse = box.upper - box.lower <= _COARSE_STEPS * box.step
        is_coarse[:, list(box.choices)] = True
        some, only = (is_coarse & box.movable).any(axis=1), (is_coarse | ~box.movable).all(axis=1)
        has_rivals = self._first.prepared(task.goal)[0].has_rivals
        return np.asarray((some & (~solved | has_rivals)) | (only & task.objective.is_separable))

    def _with_relations(self, task: Task, blocks: Blocks) -> Found:
        relaxed = replace(task, rules=task.rules.without_relations())
        first = search_within(self._first, relaxed, task.box.without(blocks.is_input))
        best = Best.legal(task, first)
        # Where no derived feature can move, the first search saw every legal row, and more.
        saw_all = ~(task.box.movable & blocks.is_input).any(axis=1)
        bounds = np.where(saw_all, first.lower_bound, -np.inf)
        may_miss = self._gradients_may_miss(task, best.solved)
        is_open = (bounds < np.inf) & (~saw_all | ~best.solved | may_miss)

        # An answer that leaves all related features alone is legal, and shows how far to look.
        unrelated = first.lower_bound.copy()
        if len(rows := np.flatnonzero(first.solved & ~best.solved)):
            part = relaxed.subset(rows)
            second = search_within(self._first, part, part.box.without(blocks.is_related))
            keep_better(best, rows, Best.legal(task.subset(rows), second))
            unrelated[rows] = second.lower_bound

        search, related_only = MenuSearch(blocks, self._form), best.solved & ~may_miss

        def improve(rows: Ints, effort: Effort) -> None:
            some = take(best, rows)
            bound = search.improve(task.subset(rows), some, related_only[rows], effort)
            bound = np.where(related_only[rows], np.minimum(bound, unrelated[rows]), bound)
            put(best, rows, some)
            bounds[rows] = np.maximum(bounds[rows], bound)

        improve(np.flatnonzero(is_open), USUAL)
        if len(rows := np.flatnonzero(~best.solved & (bounds < np.inf) & ~saw_all)):
            bounds[rows[self._is_hopeless(task.subset(rows))]] = np.inf
        if task.is_last_resort:
            improve(np.flatnonzero(~best.solved & (bounds < np.inf)), UTMOST)
        return Found(best.codes, best.solved, bounds)

    def _is_hopeless(self, task: Task) -> Bools:
        """Which rows have no answer even if each derived feature is free within its own range."""
        box, rules = task.box, task.rules
        low, high = rules.relations.spans(
            task.codes, np.minimum(task.codes, box.lower), np.maximum(task.codes, box.upper)
        )
        is_free = rules.is_derived & (low < high)
        is_usable = (~is_free | (np.isfinite(low) & np.isfinite(high))).all(axis=1)
        is_usable &= ~rules.relations.is_inconsistent(task.codes)
        is_free &= is_usable[:, None]
        lower = np.where(is_free, box.grid.round(low, slice(None), -1), box.lower)
        upper = np.where(is_free, box.grid.round(high, slice(None), 1), box.upper)
        wider = replace(box, lower=lower, upper=upper, movable=(box.movable | is_free))
        loose = rules.without_relations().with_cap(rules.max_changes + int(rules.is_derived.sum()))
        loose.max_changes, loose.ball = min(loose.max_changes, len(rules.costs)), None
        loose.is_derived = loose.relations.is_derived
        objective = Objective(task.objective.embedding, np.ones(len(rules.costs)))
        found = search_within(self._first, replace(task, rules=loose, objective=objective), wider)
        return np.asarray(is_usable & (found.lower_bound == np.inf))

    def _form(self, task: Task) -> Form:
        if isinstance(self._model, TreeModel):
            return TreeForm(task, self._model)
        assert isinstance(self._first, GradientSearch)
        margin, spread = self._first.prepared(task.goal)
        assert isinstance(margin, NetworkMargin)
        form = NetworkForm(task, margin, self._model.fold, spread)
        form.can_prove = self._model.is_exact
        return form
