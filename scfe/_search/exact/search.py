"""Which rows the exact search takes, after the gradient search or the tree search has had them."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

import numpy as np

from scfe._models.compile import Network
from scfe._models.trees.model import TreeModel
from scfe._problem.objective import Objective
from scfe._problem.task import Found, Search, SearchContext, Task, search_within, sure_margins
from scfe._rows import put, slices, take
from scfe._rules.rules import Rules
from scfe._search.exact.additive import additive_bounds
from scfe._search.exact.kernel import Form, NetworkForm, TreeForm, margins_of
from scfe._search.exact.measured import CurvedNetworkForm, CurvedTreeForm
from scfe._search.exact.menu_search import (
    DEFAULT_EFFORT,
    MAX_EFFORT,
    MenuEffort,
    MenuSearch,
    UnrefinedCandidates,
)
from scfe._search.exact.menus import Blocks
from scfe._search.gradient.margins import NetworkMargin
from scfe._search.gradient.search import GradientSearch
from scfe._search.separable import Best, keep_better
from scfe._search.trees.search import TreeSearch
from scfe._typing import Bools, Floats, Ints

# A grid with no more steps across its box is *coarse*: gradient steps handle it badly. Without
# relations, a table of more movable features is left to them all the same, for its menus are long.
_COARSE_STEPS, _MOST_FEATURES = 64, 64
_ROWS_SCORED = 8192, 1024  # at once, by a network and by trees: more takes more memory


class ExactSearch(Search):
    """Runs the form's own search first, without the relations, and then settles what that leaves.

    That is any row whose answer breaks a relation, or that could move a derived feature. Without
    relations it is a network's rows with coarse features, if gradient steps may have missed. The
    first search also leaves it the features that the model's steps mix, and a network's jumps.
    """

    def __init__(self, first: GradientSearch | TreeSearch, model: Network | TreeModel) -> None:
        self._first, self._model, fold = first, model, model.fold
        self.name, self.is_stepwise = first.name, first.is_stepwise
        self.runs_own_code = fold.runs_own_code
        self._mixed = [interaction.features for interaction in fold.interactions]
        is_mixed = np.isin(range(len(fold.has_slopes)), [*chain(*self._mixed)])
        self._has_jumps = isinstance(model, Network) and (~fold.has_slopes & ~is_mixed).any()
        self._is_left = ~fold.has_slopes  # by the first search, to this one
        self._has_curves = isinstance(model, Network) and bool(fold.curves)
        training_range = fold.space.low[None], fold.space.high[None]
        is_exact = fold.is_exact_within(*training_range, not self._has_curves)[0]
        self.has_margins = model.is_exact and bool(is_exact)
        if isinstance(model, TreeModel):
            self._is_left = is_mixed
        elif self._has_jumps and self._is_left[fold.space.embedding.is_number].all():
            self._is_left = np.ones_like(self._is_left)  # levels alone seldom give a first answer
        self._leaves_any = bool(self._is_left.any())

    @property
    def _is_always_exact(self) -> bool:
        return self._model.is_exact and self._model.fold.is_affine and not self.runs_own_code

    def descends_from_start(self, task: Task) -> bool:
        """Gradient steps begin there, and keep their best iterate."""
        is_plain = task.requirement.robustness is None and not task.rules.relations
        return is_plain and isinstance(self._first, GradientSearch) and not self._leaves_any

    @classmethod
    def for_model(cls, context: SearchContext) -> ExactSearch | None:
        first = GradientSearch.for_smooth_features(context) or TreeSearch.for_model(context)
        if first is None or not isinstance(context.form, Network | TreeModel):
            return None
        return cls(first, context.form)

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        if rules.relations.has_derived_function:
            return "a derived column is a function, which only the model's own calls can follow"
        return self._first.declines(objective, rules.without_relations())

    def __call__(self, task: Task) -> Found:
        found = self._search(task)
        if not self._is_always_exact:
            found.lower_bound[~self._is_exact(task)] = -np.inf
        return found

    def margins(self, task: Task, rows: Ints, codes: Floats, *, sure: bool = False) -> Floats:
        if self._is_always_exact and isinstance(self._first, GradientSearch):
            return self._first.form_margins(task, rows, codes, sure)
        margins, asked = np.full(len(rows), np.nan), np.unique(rows)
        for block in slices(len(asked), _ROWS_SCORED[isinstance(self._model, TreeModel)]):
            members = asked[block]
            at = slice(*rows.searchsorted([members[0], members[-1] + 1]))
            part = task.subset(members)
            form, own = self._form(part), members.searchsorted(rows[at])
            if form.can_prove:
                found = margins_of(part, form, own, codes[at])
                found = sure_margins(found, form.tolerance[own]) if sure else found
                margins[at] = np.where(self._is_exact(part)[own], found, np.nan)
        return margins

    def _is_exact(self, task: Task) -> Bools:
        """For which rows the form is the model itself, all over the box."""
        fold, box = self._model.fold, task.box
        if fold.is_affine:
            return np.full(len(task), self._is_always_exact)
        reach = np.where(task.rules.is_derived, np.inf, 0)
        low, high = np.minimum(box.lower, task.codes), np.maximum(box.upper, task.codes)
        is_exact = fold.is_exact_within(low - reach, high + reach, not self._has_curves)
        # A table of a whole number says nothing of the values between.
        is_whole = ~(fold.space.whole & (box.own != np.rint(box.own))).any(axis=1)
        return np.asarray(is_exact & is_whole & self._model.is_exact)

    def _menu_search(self, task: Task) -> MenuSearch:
        return MenuSearch(Blocks(task.rules, self._mixed), self._form)

    def _search(self, task: Task) -> Found:
        relations = task.rules.relations
        needs_menus = self._leaves_any or bool(relations and relations.stated)
        if task.start is not None and (task.requirement.tolerance or needs_menus):
            best = self._menu_search(task).near(task, task.start, True)
            return Found(best.codes, best.solved, np.full(len(task), -np.inf))
        if task.requirement.tolerance:
            return self._with_slips(task)
        if needs_menus:
            return self._with_relations(task, Blocks(task.rules, self._mixed))
        found = self._first(task)
        is_smooth = task.box.domain.is_continuous and not self._has_curves
        if is_smooth or self.is_stepwise:
            return found
        rows = self._gradients_may_miss(task, found.solved).nonzero()[0]
        if len(rows):
            is_open = found.lower_bound < np.inf
            if task.start is not None:  # no proof is wanted, so a box of one row needs nothing more
                is_open &= (task.box.lower < task.box.upper).any(axis=1)
            rows = rows[is_open[rows]]
        if len(rows):
            part, proposed = task.subset(rows), take(found, rows)
            best = Best.legal(part, proposed)
            bounds = self._menu_search(task).improve(part, best)
            put(found, rows, Found(best.codes, best.solved, bounds))
        return found

    @property
    def has_trees(self) -> bool:
        return isinstance(self._model, TreeModel)

    def can_prove(self, task: Task) -> Bools:
        """The rows for which a bound on the form holds for the model."""
        reads_alike = not isinstance(self._model, TreeModel) or self._model.is_exact_for(
            task.origin.all_rows
        )
        return self._is_exact(task) & reads_alike

    def is_additive(self, task: Task) -> bool:
        """Whether each shortfall is a sum over the features that a person may change."""
        rules, fold = task.rules, self._model.fold
        if not isinstance(self._first, GradientSearch) or fold.interactions:
            return False
        margin = self._first.prepared(task.goal)[0]
        assert isinstance(margin, NetworkMargin)
        first, *rest = margin.layers
        follows = rules.relations.derived and (rules.movable & Blocks(rules).is_input).any()
        return not (rest or follows) and first.activation == "identity"

    def additive_bounds(self, task: Task, limits: Floats) -> tuple[Floats, Floats]:
        """Where `is_additive` and `can_prove`: bounds up to `limits`, and any rows under those."""
        assert isinstance(self._first, GradientSearch)
        margin = self._first.prepared(task.goal)[0]
        assert isinstance(margin, NetworkMargin)
        return additive_bounds(task, margin, self._model.fold, limits)

    def lower_bounds(self, task: Task, ceilings: Floats) -> Floats:
        """As `Found.lower_bound`, for rows that have an answer. It may stop at the `ceilings`."""
        is_plain = not (self._leaves_any or task.rules.relations or task.requirement.tolerance)
        if not (is_plain and isinstance(self._first, TreeSearch)):
            return self(task).lower_bound
        return np.where(self._is_exact(task), self._first.lower_bounds(task, ceilings), -np.inf)

    def nearest(self, task: Task) -> Floats:
        """The legal rows that come nearest to being valid. A wide table's are not sought."""
        codes, search = task.codes.copy(), self._menu_search(task)
        is_narrow = task.rules.movable.sum() <= _MOST_FEATURES
        for part in slices(len(task) if is_narrow else 0, DEFAULT_EFFORT.rows_at_once):
            codes[part] = search.nearest(task.subset(np.arange(part.start, part.stop)))
        return codes

    def _with_slips(self, task: Task) -> Found:
        """Start near the answer that allows for no slip, with its moves made longer."""
        requirement, search = task.requirement, self._menu_search(task)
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
            search.improve(part, some)
            put(best, rows, some)
        return Found(best.codes, best.solved, first.lower_bound)

    def _gradients_may_miss(self, task: Task, solved: Bools) -> Bools:
        box = task.box
        if self._has_jumps:
            return np.ones(len(task), dtype=bool)
        if isinstance(self._first, TreeSearch):
            return np.zeros(len(task), dtype=bool)
        has_rivals = self._first.prepared(task.goal)[0].has_rivals
        has_reason = has_rivals or task.objective.is_separable or np.count_nonzero(~solved)
        if not has_reason or np.count_nonzero(task.rules.movable) > _MOST_FEATURES:
            return np.zeros(len(task), dtype=bool)
        is_coarse = (box.upper - box.lower <= _COARSE_STEPS * box.step) | box.choice_list.is_listed
        some, only = (is_coarse & box.movable).any(axis=1), (is_coarse | ~box.movable).all(axis=1)
        if self._has_curves:  # a curve can have a better stretch beyond a worse one
            some = only = np.ones(len(task), dtype=bool)
        return np.asarray((some & (~solved | has_rivals)) | (only & task.objective.is_separable))

    def _with_relations(self, task: Task, blocks: Blocks) -> Found:
        relaxed = replace(task, rules=task.rules.without_relations())
        is_left = blocks.is_input | self._is_left
        first = search_within(self._first, relaxed, task.box.without(is_left))
        best = Best.legal(task, first)
        # Where no derived feature can move, the first search saw every legal row, and more.
        saw_all = ~(task.box.movable & is_left).any(axis=1)
        bounds = np.where(saw_all, first.lower_bound, -np.inf)
        may_miss = self._gradients_may_miss(task, best.solved)
        is_open = (bounds < np.inf) & (~saw_all | ~best.solved | may_miss)

        # An answer that leaves all related features alone is legal, and shows how far to look.
        unrelated = first.lower_bound.copy()
        if len(rows := np.flatnonzero(first.solved & ~best.solved)):
            part = relaxed.subset(rows)
            second = search_within(self._first, part, part.box.without(blocks.is_related | is_left))
            keep_better(best, rows, Best.legal(task.subset(rows), second))
            unrelated[rows] = second.lower_bound

        search, related_only = MenuSearch(blocks, self._form), best.solved & ~may_miss

        def sample(rows: Ints, effort: MenuEffort) -> list[UnrefinedCandidates]:
            bound, rough = search.sample(task, rows, best, related_only, effort)
            bound = np.where(related_only[rows], np.minimum(bound, unrelated[rows]), bound)
            bounds[rows] = np.maximum(bounds[rows], bound)
            return rough

        rough = sample(np.flatnonzero(is_open), DEFAULT_EFFORT)
        rows = np.flatnonzero(~best.solved & (bounds < np.inf) & ~saw_all)
        if len(rows) and not self._leaves_any:
            bounds[rows[self._is_hopeless(task.subset(rows))]] = np.inf
        if task.is_last_resort:
            rough += sample(np.flatnonzero(~best.solved & (bounds < np.inf)), MAX_EFFORT)
        search.refine(task, np.flatnonzero(is_open), best, rough)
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
        fold = self._model.fold
        if isinstance(self._model, TreeModel):
            return (TreeForm if fold.is_affine else CurvedTreeForm)(task, self._model)
        assert isinstance(self._first, GradientSearch)
        margin, spread = self._first.prepared(task.goal)
        assert isinstance(margin, NetworkMargin)
        form = (NetworkForm if fold.is_affine else CurvedNetworkForm)(task, margin, fold, spread)
        form.can_prove = self._model.is_exact
        return form
