"""Which rows the exact search takes, after the gradient search or the tree search has had them."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from scfe._features.feature import differs
from scfe._memo import Memo
from scfe._models.form import Can, Form
from scfe._models.network import Network
from scfe._models.trees.model import TreeModel
from scfe._problem.objective import Objective
from scfe._problem.search import Found, Search, SearchContext
from scfe._problem.task import Task
from scfe._rows import put, slices, take
from scfe._rules.rules import Rules
from scfe._search.exact import planes
from scfe._search.exact.additive import additive_bounds, has_no_answer
from scfe._search.exact.blocks import Blocks
from scfe._search.exact.kernel import CurvedNetworkScorer, NetworkScorer, Scorer, TreeScorer
from scfe._search.exact.menu_search import (
    DEFAULT_EFFORT,
    LAST_RESORTS,
    MenuEffort,
    MenuSearch,
    UnrefinedCandidates,
)
from scfe._search.gradient.search import GradientSearch
from scfe._search.separable import Best, keep_better
from scfe._search.trees.search import TreeSearch
from scfe._typing import Bools, Floats, Ints

# A grid with no more steps across its box is *coarse*: gradient steps handle it badly. Without
# relations, a table of more movable features is left to them all the same, for its menus are long.
_COARSE_STEPS, _MOST_FEATURES = 64, 64
_MOST_JOINED = 3  # numbers in one block, for menus to be the better search
_MOST_DETOURS = 2  # searches around broken relations. Each takes as long as a plain one
_SOUGHT = 0.981  # a bound of this share proves an answer, and a higher one takes longer to find
_STRETCH = 1.001  # takes a continuous move that ends on the boundary just past it


class ExactSearch(Search):
    """Runs the form's own search first, without the relations, and then settles what that leaves.

    That is any row whose answer breaks a relation, or that could move a derived feature. Without
    relations it is a network's rows with coarse features, if gradient steps may have missed. The
    first search also leaves it the features that the model's steps mix, and a network's jumps.
    """

    @classmethod
    def suits(cls, form: Form | None) -> bool:
        return form is not None and (form.can(Can.LAYERS) or form.can(Can.BINS))

    def __init__(self, context: SearchContext) -> None:
        self._form = form = cast(Network | TreeModel, context.form)
        preprocessing, self._has_bins = form.preprocessing, form.can(Can.BINS)
        self._first = TreeSearch(context) if self._has_bins else GradientSearch(context)
        self.name = self._first.name
        self.overstates_tolerance = not preprocessing.is_affine
        self.takes_tolerance = self._has_bins
        self._mixed = [interaction.features for interaction in preprocessing.interactions]
        self._known_blocks = Memo()
        self._has_curves = not self._has_bins and bool(preprocessing.curves)
        self._has_kinks = (
            isinstance(form, Network)
            and preprocessing.is_affine
            and any(layer.activation == "relu" for layer in form.layers)
        )
        self._has_jumps = (
            not self._has_bins and (~preprocessing.has_slopes & ~preprocessing.is_mixed).any()
        )
        # The features that the first search leaves to the menus.
        self._is_left = preprocessing.is_mixed if self._has_bins else ~preprocessing.has_slopes
        if self._has_jumps and self._is_left[preprocessing.space.embedding.is_number].all():
            self._is_left = np.ones_like(self._is_left)  # levels alone seldom give a first answer
        self._leaves_any = bool(self._is_left.any())

    def declines(self, objective: Objective, rules: Rules) -> str | None:
        if rules.relations.has_derived_function:
            return "a derived column is a function, which only the model's own calls can follow"
        return self._first.declines(objective, rules.without_relations())

    def __call__(self, task: Task) -> Found:
        found = self._search(task)
        found.lower_bound[~task.is_exact(self._form)] = -np.inf
        return found

    def _menu_search(self, task: Task) -> MenuSearch:
        return MenuSearch(self._blocks(task.rules), self._scorer)

    def _blocks(self, rules: Rules) -> Blocks:
        return self._known_blocks.get(rules.relations, Blocks, rules, self._mixed)

    def _search(self, task: Task) -> Found:
        relations = task.rules.relations
        needs_menus = self._leaves_any or bool(relations and task.rules.joint_relations)
        is_stretched = task.requirement.tolerance > 0 and not self.takes_tolerance
        if needs_menus and self._suits_planes(task):
            return self._with_linear_rules(task)
        if task.start is not None and (is_stretched or needs_menus):
            best = self._menu_search(task).near(task, task.start, True)
            return Found(best.codes, best.solved, np.full(len(task), -np.inf))
        if is_stretched:
            return self._with_tolerance(task)
        if needs_menus:
            return self._with_relations(task, self._blocks(task.rules))
        found = self._first_search(task, may_be_stuck=False)
        found = self._finished(task, found)
        is_smooth = task.box.domain.is_continuous and not self._has_curves
        if is_smooth and not self._has_bins:
            return found
        rows = self._first_may_miss(task, found.solved).nonzero()[0]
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

    def _finished(self, task: Task, found: Found) -> Found:
        """A density rounds a kink off, and its costs are only modelled, so it is left to steps."""
        if not (self._has_kinks and task.objective.is_separable and planes.takes_objective(task)):
            return found
        best = Best.legal(task, found)
        planes.finish_at_kinks(task, cast(Network, self._form), best)
        return found._replace(codes=np.where(best.solved[:, None], best.codes, found.codes))

    def _suits_planes(self, task: Task) -> bool:
        """Whether linear rules alone join more numbers than menus of joint moves can cover."""
        rules = task.rules
        if self._has_bins or self._leaves_any or task.requirement.tolerance:
            return False
        if len(rules.half_planes.rules) < len(rules.relations.stated):
            return False
        blocks = self._blocks(rules)
        is_fine = (planes.fine_numbers(task) | ~(blocks.is_related & rules.movable)).all()
        is_large = any(len(block.steps) > _MOST_JOINED for block in blocks.related)
        return bool(is_large and is_fine and planes.takes_objective(task))

    def _with_linear_rules(self, task: Task) -> Found:
        network = cast(Network, self._form)
        relaxed = replace(task, rules=task.rules.without_relations())
        first = self._finished(relaxed, self._first_search(relaxed))
        best, bounds = Best.legal(task, first), first.lower_bound
        rows = np.flatnonzero(~best.solved & (bounds < np.inf))
        if len(rows):
            planes.follow_rules(task, network, best, rows, first.codes[rows])
            rows = rows[~best.solved[rows]]
        if len(rows):
            bounds[rows[planes.has_no_answer_under_rules(task.subset(rows), network)]] = np.inf
            rows = rows[(bounds[rows] < np.inf) & first.solved[rows]]
        if len(rows) and task.is_last_resort:
            some = take(best, rows)
            self._menu_search(task).improve(task.subset(rows), some)
            put(best, rows, some)
        return Found(best.codes, best.solved, bounds)

    def has_cheap_proofs(self, task: Task) -> bool:
        """Whether each shortfall is a sum over the features that a person may change."""
        rules = task.rules
        if not self._form.can(Can.ADDITIVE):
            return False
        return not (
            rules.relations.derived and (rules.movable & self._blocks(rules).is_input).any()
        )

    def prove(self, task: Task, answers: Floats) -> Found:
        found, rows = Found.nothing(task), np.flatnonzero(task.is_exact(self._form))
        if not len(rows):
            return found
        task = task.subset(rows)
        ceilings = _SOUGHT * task.objective.evaluate(task.codes, answers[rows])[0]
        is_plain = not (
            self._leaves_any or task.rules.joint_relations or task.rules.relations.has_function
        )
        if self.has_cheap_proofs(task):
            found.lower_bound[rows], closer = additive_bounds(
                task, cast(Network, self._form), ceilings
            )
            box, moved = task.box, differs(task.codes, closer)
            longer = np.clip(box.own + _STRETCH * (closer - box.own), box.lower, box.upper)
            found.codes[rows] = np.where(moved & box.continuous, longer, closer)
            found.solved[rows] = moved.any(axis=1)
        elif is_plain and self._has_bins:
            found.lower_bound[rows] = cast(TreeSearch, self._first).lower_bounds(task, ceilings)
        else:
            found.lower_bound[rows] = self.within(task.but(is_last_resort=False)).lower_bound
        return found

    def nearest(self, task: Task) -> Floats:
        """The legal rows that come nearest to being valid. A wide table's are not sought."""
        codes, search = task.codes.copy(), self._menu_search(task)
        is_narrow = task.rules.movable.sum() <= _MOST_FEATURES
        for part in slices(len(task) if is_narrow else 0, DEFAULT_EFFORT.rows_at_once):
            codes[part] = search.nearest(task.subset(np.arange(part.start, part.stop)))
        return codes

    def _with_tolerance(self, task: Task) -> Found:
        """Start near the answer that allows for no perturbation, with its moves made longer."""
        assert task.fragile is not None
        search, codes = self._menu_search(task), task.fragile.copy()
        rows, features = np.nonzero(
            task.rules.changed(task.codes, codes) & task.rules.is_perturbable
        )
        old = task.codes[rows, features]
        longer = old + (codes[rows, features] - old) / (1 - task.requirement.tolerance)
        codes[rows, features] = task.box.snap(features, rows, longer)
        best = search.near(task, codes, False)
        search.improve(task, best)
        return Found(best.codes, best.solved, np.full(len(task), -np.inf))

    def _first_search(self, task: Task, *, may_be_stuck: bool = True) -> Found:
        """The form's own search, and for an additive form the proof of the rows that it misses."""
        found = self._first.within(task) if may_be_stuck else self._first(task)
        rows = np.flatnonzero(~found.solved & (found.lower_bound < np.inf))
        if len(rows) and self.has_cheap_proofs(task):
            is_hopeless = has_no_answer(task.subset(rows), cast(Network, self._form))
            found.lower_bound[rows[is_hopeless & task.is_exact(self._form)[rows]]] = np.inf
        return found

    def _first_may_miss(self, task: Task, solved: Bools) -> Bools:
        box = task.box
        if self._has_jumps:
            return np.ones(len(task), dtype=bool)
        if self._has_bins:
            # It tries no change that helps only a perturbation, such as one that bridges a dip.
            return ~solved & (task.requirement.tolerance > 0) & task.is_last_resort
        has_rivals = cast(GradientSearch, self._first).margin(task.goal).has_rivals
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
        first = self._first_search(relaxed.but(box=task.box.without(is_left)))
        best = Best.legal(task, first)
        # Where no derived feature can move, the first search saw every legal row, and more.
        saw_all = ~(task.box.movable & is_left).any(axis=1)
        bounds = np.where(saw_all, first.lower_bound, -np.inf)
        is_unsettled = ~saw_all | ~best.solved

        unrelated = self._search_around_relations(task, first, best, is_left)
        may_miss = self._first_may_miss(task, best.solved)
        is_open = (bounds < np.inf) & (is_unsettled | may_miss)
        search, related_only = MenuSearch(blocks, self._scorer), best.solved & ~may_miss

        def sample(rows: Ints, effort: MenuEffort) -> list[UnrefinedCandidates]:
            bound, unrefined = search.sample(task, rows, best, related_only, effort)
            bound = np.where(related_only[rows], np.minimum(bound, unrelated[rows]), bound)
            bounds[rows] = np.maximum(bounds[rows], bound)
            return unrefined

        unrefined = sample(np.flatnonzero(is_open), DEFAULT_EFFORT)
        rows = np.flatnonzero(~best.solved & (bounds < np.inf) & ~saw_all)
        if len(rows) and not self._leaves_any:
            bounds[rows[self._is_hopeless(task.subset(rows))]] = np.inf
        for effort in LAST_RESORTS if task.is_last_resort else ():
            unrefined += sample(np.flatnonzero(~best.solved & (bounds < np.inf)), effort)
        search.refine(task, np.flatnonzero(is_open), best, unrefined)
        return Found(best.codes, best.solved, bounds)

    def _search_around_relations(
        self, task: Task, first: Found, best: Best, is_left: Bools
    ) -> Floats:
        """Better `best` where the `first` answer breaks a relation, so that the menus are short.

        It searches again with that relation's features held. It returns bounds on the answers that
        move no related feature.
        """
        relations, is_related = task.rules.relations, self._blocks(task.rules).is_related
        rows, found, bounds = np.arange(len(task)), first, first.lower_bound.copy()
        held = np.tile(is_left, (len(task), 1))
        for _ in range(_MOST_DETOURS):
            is_illegal = found.solved & ~best.solved[rows]
            rows, new = rows[is_illegal], found.codes[is_illegal]
            broken = relations.in_broken(task.codes[rows], new) & is_related
            held[rows] |= broken
            # A policy may be broken by cells that stay, and then holding them mends nothing.
            rows = rows[(broken & differs(task.codes[rows], new)).any(axis=1)]
            if not len(rows):
                break
            part = task.subset(rows)
            box = part.box.without(held[rows])
            found = self._first_search(part.but(rules=task.rules.without_relations(), box=box))
            keep_better(best, rows, Best.legal(part, found))
            bounds[rows] = found.lower_bound
        return bounds

    def _is_hopeless(self, task: Task) -> Bools:
        """Which rows have no answer even if each derived feature is free within its own range."""
        box, rules = task.box, task.rules
        low, high = rules.relations.spans(
            task.codes, np.minimum(task.codes, box.lower), np.maximum(task.codes, box.upper)
        )
        is_read = rules.is_derived & self._form.reads
        is_free = is_read & (low < high)
        is_usable = (~is_free | (np.isfinite(low) & np.isfinite(high))).all(axis=1)
        is_usable &= ~rules.relations.is_inconsistent(task.codes)
        is_free &= is_usable[:, None]
        lower = np.where(is_free, box.grid.round(low, slice(None), -1), box.lower)
        upper = np.where(is_free, box.grid.round(high, slice(None), 1), box.upper)
        wider = replace(box, lower=lower, upper=upper, movable=(box.movable | is_free))
        loose = rules.without_relations().with_cap(rules.max_changes + int(is_read.sum()))
        loose.max_changes, loose.ball = min(loose.max_changes, len(rules.costs)), None
        loose.is_derived = loose.relations.is_derived
        objective = Objective(task.objective.embedding, np.ones(len(rules.costs)))
        found = self._first_search(task.but(rules=loose, objective=objective, box=wider))
        return np.asarray(is_usable & (found.lower_bound == np.inf))

    def _scorer(self, task: Task) -> Scorer:
        if self._has_bins:
            return TreeScorer(task, cast(TreeModel, self._form))
        scorer = NetworkScorer if self._form.preprocessing.is_affine else CurvedNetworkScorer
        return scorer(task, cast(Network, self._form))
