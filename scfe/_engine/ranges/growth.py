"""Growing each answer into a box, one end at a time, and each as far as it can go.

A box that fails has no larger one that passes, so one turn for each end is enough. In its turn an
end is limited by the rules between features, and then by each form, or else by samples.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from scfe._engine.ranges.ends import Ends
from scfe._engine.ranges.samples import box_points, passes
from scfe._engine.ranges.slabs import Pace, furthest
from scfe._goal import Goal
from scfe._models.form import Anchor, Can, EndValues, Form, MovingEnds
from scfe._models.layers import product
from scfe._problem.perturbations import perturbed_box, perturbed_ends
from scfe._problem.task import Task
from scfe._rows import cells_at, mask_of, take
from scfe._rules.rule import Combination, Rule
from scfe._typing import Bools, Floats, Ints

_OF_RULES, _OF_FORM = Pace(16, 10, is_proof=True), Pace(6, 9, is_proof=True)
_OF_SAMPLES = Pace(16, 3, is_proof=False)
_CALLS_A_SLAB = 24  # in a whole answer's rounds, by which a budget sets their count of slabs


class Demand(NamedTuple):
    """A form must meet a goal all over a box, and over its perturbations within `tolerance`."""

    form: Form
    goal: Goal
    tolerance: float = 0.0


class Growth:
    """`lower` and `upper` start at the answers. Their derived cells stay there."""

    def __init__(self, task: Task, answers: Floats) -> None:
        self._task, self._answers, self._ends = task, answers, Ends.of(task, answers)
        self._rules = task.rules.with_tolerance(task.requirement.tolerance)
        self.lower, self.upper = answers.copy(), answers.copy()

    def on_forms(self, demands: Sequence[Demand]) -> tuple[Bools, Bools]:
        """Says which rows the forms could take, and which of their boxes they have proved."""
        task, relations = self._task, self._rules.relations
        anchors = [task.anchor_at(demand.form, self._answers) for demand in demands]
        is_taken, is_proved = np.ones((2, len(task)), dtype=bool)
        for demand, anchor in zip(demands, anchors, strict=True):
            if demand.tolerance:  # the answer's own perturbations may only have been sampled
                is_proved &= self._holds(
                    demand, anchor, np.arange(len(task)), self.lower, self.upper
                )
        if len(demands) == 1 and not (relations or self._rules.ball or demands[0].tolerance):
            is_taken = self._grow(demands[0], anchors[0], self._ends, self.lower, self.upper)
        else:
            for ends in self._turns():
                ends = self._within_rules(ends)
                for demand, anchor in zip(demands, anchors, strict=True):
                    ends = self._within_form(demand, anchor, ends, is_taken)
                self._move(ends)
        for demand, anchor in zip(demands, anchors, strict=True):
            box = self._as_read(demand, np.arange(len(task)), self.lower, self.upper)
            is_proved &= demand.form.exact_in(*box, anchor)
        return is_taken, is_proved

    def on_samples(self, calls_left: Floats, budget: float) -> None:
        """It lowers `calls_left` by the rows that it sends the model. `budget` is their most."""
        n_slabs = int(np.clip(budget / _CALLS_A_SLAB, 2, _OF_SAMPLES.n_slabs))
        for ends in self._turns():
            ends = self._within_rules(ends)
            test = partial(self._samples_pass, ends, calls_left)
            limits = self._furthest(ends, test, _OF_SAMPLES._replace(n_slabs=n_slabs))
            self._move(ends._replace(limits=limits))

    def _turns(self) -> list[Ends]:
        turns = self._ends.turns
        return [take(self._ends, turns == turn) for turn in range(turns.max(initial=-1) + 1)]

    def _start(self, ends: Ends) -> Floats:
        low, high = (cells_at(side, ends.rows, ends.features) for side in (self.lower, self.upper))
        return np.asarray(np.clip(ends.limits, low, high))

    def _move(self, ends: Ends) -> None:
        cells = ends.rows, ends.features
        self.lower[cells] = np.minimum(self.lower[cells], ends.limits)
        self.upper[cells] = np.maximum(self.upper[cells], ends.limits)

    def _furthest(self, ends: Ends, test: partial[Bools], pace: Pace) -> Floats:
        return furthest(self._task, ends.features, self._start(ends), ends.limits, test, pace)

    def _slabs(
        self, ends: Ends, at: Ints, low: Floats, high: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """The rows of some of the ends, and their boxes with these values for that feature."""
        rows, cells = ends.rows[at], (np.arange(len(at)), ends.features[at])
        lower, upper = self.lower.take(rows, axis=0), self.upper.take(rows, axis=0)
        lower[cells], upper[cells] = low, high
        return rows, lower, upper

    def _within_rules(self, ends: Ends) -> Ends:
        relations, planes = self._rules.relations, self._rules.half_planes
        ends = self._within_half_planes(ends) if planes.rules else ends
        limits = ends.limits.copy()
        is_bound = np.full(len(limits), self._rules.ball is not None)
        rules = []
        for rule in relations.rules if not relations.has_derived_function else ():
            if (
                isinstance(rule, Rule)
                and not isinstance(rule, Combination)
                and rule not in planes.rules
            ):
                sources = relations.sources(rule.features)
                if sources[ends.features].any():
                    rules.append((rule, sources))
                    is_bound |= sources[ends.features]
        if is_bound.any():
            bound = take(ends, is_bound)
            test = partial(self._rules_hold, bound, rules)
            limits[is_bound] = self._furthest(bound, test, _OF_RULES)
        return ends._replace(limits=limits)

    @cached_property
    def _slack(self) -> Floats:
        return self._rules.half_planes.slack(self._task.codes, self._answers)

    def _within_half_planes(self, ends: Ends) -> Ends:
        """An end goes as far as it can while the other features are at their worst."""
        weights, answers = self._rules.half_planes.weights.T, self._answers[ends.rows]
        cells, start = (np.arange(len(answers)), ends.features), self._start(ends)
        falls = np.fmin(self.lower[ends.rows] - answers, 0)  # a missing cell goes nowhere
        rises = np.fmax(self.upper[ends.rows] - answers, 0)
        falls[cells] = rises[cells] = 0
        used = product(rises, weights.clip(0, None)) + product(falls, weights.clip(None, 0))
        ways = np.sign(ends.limits - start)
        slopes = weights[ends.features] * ways[:, None]
        room = np.full(used.shape, np.inf)
        np.divide(self._slack[ends.rows] - used, slopes, out=room, where=slopes > 0)
        reach = np.fmin.reduce(room, axis=1, initial=np.inf)
        is_bound = reach < np.abs(ends.limits - answers[cells])
        last = answers[cells] + ways * np.where(is_bound, reach, 0)
        last = self._rules.readable_domain.nearest(ends.features, last, -ways)
        last = last.clip(np.minimum(start, ends.limits), np.maximum(start, ends.limits))
        return ends._replace(limits=np.where(is_bound, last, ends.limits))

    def _rules_hold(
        self, ends: Ends, rules: list[tuple[Rule, Bools]], at: Ints, low: Floats, high: Floats
    ) -> Bools:
        rows, lower, upper = self._slabs(ends, at, low, high)
        old, holds = self._task.codes.take(rows, axis=0), np.ones(len(rows), dtype=bool)
        if self._rules.ball is not None:
            furthest_corner = np.where(np.abs(upper - old) >= np.abs(lower - old), upper, lower)
            holds &= self._rules.ball_gap(old, furthest_corner) <= 0
        if any(self._rules.is_derived[list(rule.features)].any() for rule, _ in rules):
            lower, upper = self._rules.relations.spans(old, lower, upper)
        for rule, sources in rules:
            holds &= rule.compiled.holds(old, lower, upper) | ~sources[ends.features[at]]
        return holds

    def _within_form(self, demand: Demand, anchor: Anchor, ends: Ends, is_taken: Bools) -> Ends:
        """The kernel moves one feature alone, so one that a derived input follows takes slabs."""
        relations, limits = self._rules.relations, ends.limits.copy()
        followers = np.flatnonzero(self._rules.is_derived & demand.form.reads).tolist()
        is_followed = relations.sources(followers)[ends.features]
        if is_followed.any():
            followed = take(ends, is_followed)
            test = partial(self._form_holds, demand, anchor, followed)
            limits[is_followed] = self._furthest(followed, test, _OF_FORM)
            if not demand.form.can(Can.HOLDS) or any(map(relations.has_levels, followers)):
                is_taken[followed.rows] = False
        if not is_followed.all():
            alone = take(ends, ~is_followed)
            limits[~is_followed], is_known = self._reach(demand, anchor.take(alone.rows), alone)
            is_taken[alone.rows] &= is_known
        return ends._replace(limits=limits)

    def _form_holds(
        self, demand: Demand, anchor: Anchor, ends: Ends, at: Ints, low: Floats, high: Floats
    ) -> Bools:
        return self._holds(demand, anchor, *self._slabs(ends, at, low, high))

    def _holds(
        self, demand: Demand, anchor: Anchor, rows: Ints, lower: Floats, upper: Floats
    ) -> Bools:
        lower, upper = self._as_read(demand, rows, lower, upper)
        return demand.form.holds(anchor.take(rows), lower, upper, demand.goal)

    def _as_read(
        self, demand: Demand, rows: Ints, lower: Floats, upper: Floats
    ) -> tuple[Floats, Floats]:
        """Boxes as the form must read them: with their perturbations and their derived cells."""
        if not (demand.tolerance or self._rules.relations.derived):
            return lower, upper
        return perturbed_box(self._rules, demand.tolerance, self._task.codes[rows], lower, upper)

    def _reach(self, demand: Demand, anchor: Anchor, ends: Ends) -> tuple[Floats, Bools]:
        """How far the form lets each end go, for one end a row, and where it could say."""
        rows, features, start = ends.rows, ends.features, self._start(ends)
        own, ways = cells_at(self._task.codes, rows, features), np.sign(ends.limits - start)

        def outermost(values: Floats) -> Floats:
            short, far = perturbed_ends(self._rules, demand.tolerance, features, own, values)
            return np.where(ways * (far - short) > 0, far, short)

        lower, upper = self._as_read(demand, rows, self.lower[rows], self.upper[rows])
        moving = Ends(np.arange(len(rows)), features, outermost(ends.limits))
        is_known = self._grow(demand, anchor, moving, lower, upper, rows)
        reach = np.where(ways > 0, upper[moving.rows, features], lower[moving.rows, features])
        values = reach
        if demand.tolerance:
            is_perturbed = self._rules.is_perturbable[features] & ~np.isnan(own)
            factor = 1 + demand.tolerance * ways * np.sign(start - own)
            values = np.where(is_perturbed, own + (reach - own) / factor, reach)
            nearest = self._rules.readable_domain.nearest
            values = nearest(features, values, -ways)
            # A whole number's perturbation is rounded down, which may leave room for another step.
            further = nearest(features, np.nextafter(values, ends.limits), ways)
            values = np.where(ways * (reach - outermost(further)) >= 0, further, values)
        values = np.where(ways * (reach - moving.limits) >= 0, ends.limits, values)
        return values.clip(np.minimum(start, ends.limits), np.maximum(start, ends.limits)), is_known

    def _grow(
        self,
        demand: Demand,
        anchor: Anchor,
        ends: Ends,
        lower: Floats,
        upper: Floats,
        rows: Ints | slice = slice(None),
    ) -> Bools:
        """Move `ends` of the boxes of some `rows`, in place."""
        domain, limits = self._rules.readable_domain, ends.limits
        listed = domain.choice_list
        values = EndValues(
            domain.grid.numerator, domain.grid.denominator, listed.start, listed.codes
        )
        if demand.tolerance:  # a perturbed value keeps to no grid, unless it is whole
            whole = self._rules.whole.astype(np.float64)
            values = EndValues(whole, np.ones(len(whole)), 0 * listed.start, listed.codes)
        for curve in demand.form.preprocessing.curves:  # a table ends where the steps fail
            is_curved = ends.features == curve.feature
            limits = np.where(is_curved, limits.clip(curve.knots[0], curve.knots[-1]), limits)
        start = ends.rows.searchsorted(np.arange(len(lower) + 1))
        moving = MovingEnds(start, ends.features, limits, values)
        return demand.form.grow(anchor, self._answers[rows], lower, upper, moving, demand.goal)

    def _samples_pass(
        self, ends: Ends, calls_left: Floats, at: Ints, low: Floats, high: Floats
    ) -> Bools:
        """The far face of each slab is sampled. A row that cannot afford its slabs fails them."""
        task, is_rising = self._task, (ends.limits > self._start(ends))[at]
        front = np.where(is_rising, high, low)
        rows, lower, upper = self._slabs(ends, at, front, front)
        owners, codes = box_points(task, rows, lower, upper, np.ones(len(rows), dtype=np.int64))
        calls = np.bincount(rows[owners], minlength=len(task)) * task.calls_to_check()
        is_afforded = calls <= calls_left
        calls_left -= calls * is_afforded
        passed = is_afforded[rows[owners]]
        passed[passed] = passes(task, rows[owners[passed]], codes[passed])
        return ~mask_of(owners[~passed], len(rows))
