"""Run the compiled search on a task, and turn the bins that it finds into the best legal rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scfe._memo import Memo
from scfe._models.trees.layout import Layout
from scfe._models.trees.model import TreeModel
from scfe._models.trees.scores import MarginTrees
from scfe._problem.objective import VALUE, precedes
from scfe._problem.search import Found, Search, SearchContext
from scfe._problem.task import Task
from scfe._rows import put, slices, take
from scfe._search.separable import (
    BEST_ONLY,
    BOUND_SLACK,
    FOR_FLOOR,
    NEAR_BEST,
    SeparableCosts,
    Shortlist,
    costs_around,
    is_exact,
    keep_better,
    legal_scores,
    plain_costs,
    raise_to_floor,
)
from scfe._search.trees.kernel import KeptRows, KernelRows, run_kernel
from scfe._typing import Bools, Floats, Ints

# The size of a block of rows. A larger one takes more memory, and keeps the threads busier.
_COORDINATES_AT_ONCE, _LEAST_ROWS_PER_THREAD = 250_000, 4

# A continuous value stops this far past a threshold, in scaled units, and further with a clearance.
# A wider gap survives more rounding in the user's pipeline, and makes the move longer.
_LEAST_GAP, _GAP_PER_CLEARANCE = 1e-6, 0.1

# The pattern search inside bins: its rounds, its first and least steps in scaled units, and what a
# failed step is divided by. More rounds and finer steps gain a little, and evaluate more densities.
_REFINEMENTS, _FIRST_STEP, _LEAST_STEP, _STEP_DIVISOR = 10, 0.5, 0.004, 3
_WAYS = np.array([1, -1])


class TreeSearch(Search):
    """Finds the best answer among the bins that an ensemble's thresholds make."""

    name = "trees"
    is_stepwise = True

    def __init__(self, tree_model: TreeModel) -> None:
        self._model, self._memo = tree_model, Memo()

    @classmethod
    def for_model(cls, context: SearchContext) -> TreeSearch | None:
        return cls(context.form) if isinstance(context.form, TreeModel) else None

    def __call__(self, task: Task) -> Found:
        leaf_sum, clearance = self._model.leaf_sum, task.requirement.clearance
        trees = self._model.margin_trees(task.goal)
        least = leaf_sum.least_margin(clearance)
        required = np.maximum(clearance * leaf_sum.spread, least)
        found = self._solve(task, trees, required)
        if clearance.any():
            # The margin moves in jumps, so every valid row may be nearer the boundary than asked.
            rows = np.flatnonzero(~found.solved & (least < required))
            put(found, rows, self._solve(task.take(rows), trees, least[rows]))
            found.lower_bound[clearance > 0] = -np.inf  # they were asked for more than the goal
        if leaf_sum.noise and len(rows := np.flatnonzero(found.lower_bound == np.inf)):
            # A proof must also cover the rows that the library's float32 sums might let pass.
            lenient = np.full(len(rows), -leaf_sum.tolerance)
            put(found, rows, self._solve(task.take(rows), trees, lenient))
        if not self._model.is_exact_for(task.origin.all_rows):
            found.lower_bound[:] = -np.inf
        return found

    def lower_bounds(self, task: Task, ceilings: Floats) -> Floats:
        """As `Found.lower_bound`, but no higher than the `ceilings`, which takes far less work."""
        bounds = np.full(len(task), -np.inf)
        if is_exact(task) and self._model.is_exact_for(task.origin.all_rows):
            trees = self._model.margin_trees(task.goal)
            for index, block in self._blocks(task, trees, np.zeros(len(task))):
                part, inputs = block.task, block.inputs._replace(ceilings=ceilings[index])
                kept = run_kernel(self._model, trees, part, inputs, plain_costs(part), BEST_ONLY)
                bounds[index] = kept.lower_bounds * (1 - BOUND_SLACK)
        return bounds

    def _solve(self, task: Task, trees: MarginTrees, required_margin: Floats) -> Found:
        found = Found.nothing(task)
        for index, block in self._blocks(task, trees, required_margin):
            put(found, index, block.solve())
        return found

    def _blocks(
        self, task: Task, trees: MarginTrees, required_margin: Floats
    ) -> Iterator[tuple[Ints, _BlockSearch]]:
        required_margin = required_margin + task.requirement.shift
        size = min(_COORDINATES_AT_ONCE // task.objective.embedding.width, self._model.rows_at_once)
        size = max(size, _LEAST_ROWS_PER_THREAD * task.threads)
        rows = np.flatnonzero(~(task.box.forced & ~task.box.movable).any(axis=1))
        for block in slices(len(rows), size):
            if task.overdue:
                break
            part = task.subset(index := rows[block])
            inputs = KernelRows.of(self._model, part, required_margin[index], self._memo)
            yield index, _BlockSearch(self._model, trees, part, inputs)


@dataclass(frozen=True)
class _BlockSearch:
    """Rows that are searched together."""

    model: TreeModel
    trees: MarginTrees
    task: Task
    inputs: KernelRows

    def solve(self) -> Found:
        task, objective = self.task, self.task.objective
        if objective.density is None or objective.weight == 0:
            best, lower_bound = self._search(plain_costs(task))
        else:
            weights = np.full(len(task), objective.weight)
            costs = costs_around(task, task.codes, weights)
            best, lower_bound = self._search_with_density(costs, NEAR_BEST)
        if objective.floor is not None:
            raise_to_floor(task, best, lambda at, w: self._take(at)._for_floor(best.codes[at], w))
        return Found(best.codes, best.solved, lower_bound)

    def _take(self, index: Ints) -> _BlockSearch:
        return _BlockSearch(self.model, self.trees, self.task.take(index), self.inputs.take(index))

    def _search(
        self, costs: SeparableCosts, shortlist: Shortlist = NEAR_BEST
    ) -> tuple[_BinnedAnswers, Floats]:
        """Each row's best answer, and a lower bound on its objective value."""
        task, separable = self.task, self.task.objective.is_separable
        shortlist = BEST_ONLY if separable else shortlist
        kept = run_kernel(self.model, self.trees, task, self.inputs, costs, shortlist)
        best = _best_of(task, self.model.layout, kept)
        if not separable:
            _refine(task, self.model.layout, best)
        bound = kept.lower_bounds * (1 - BOUND_SLACK) if is_exact(task) else -np.inf
        return best, np.where(kept.none_exists, np.inf, bound)

    def _search_with_density(
        self, costs: SeparableCosts, shortlist: Shortlist
    ) -> tuple[_BinnedAnswers, Floats]:
        best, lower_bound = self._search(costs, shortlist)
        rows = np.flatnonzero(~best.solved)
        if costs.radius < math.inf and len(rows):
            # The density draws values deep into their bins, and perhaps out of the ball.
            rest = self._take(rows)
            nearest, lower_bound[rows] = rest._search(plain_costs(rest.task))
            keep_better(best, rows, nearest)
        return best, lower_bound

    def _for_floor(self, centres: Floats, weights: Floats) -> _BinnedAnswers:
        # Dividing keeps the shortlist's slack in proportion to the costs.
        costs = costs_around(self.task, centres, weights).divided(1 + weights)
        return self._search_with_density(costs, FOR_FLOOR)[0]


class _BinnedAnswers(NamedTuple):
    """Answers, with the bins that they move to. The scores are infinite where there is none."""

    codes: Floats
    bins: Ints  # −1 where a feature stays
    scores: Floats

    @classmethod
    def scored(cls, task: Task, rows: Ints, codes: Floats, bins: Ints) -> _BinnedAnswers:
        """Candidates for `rows`. One past the cap or the ball, or with no score, is no answer."""
        if not len(rows):
            return cls(codes, bins, np.zeros((0, 2)))
        old = task.codes[rows]
        return cls(codes, bins, legal_scores(task, old, codes, task.rules.size_excess(old, codes)))

    @property
    def solved(self) -> Bools:
        return np.asarray(self.scores[:, VALUE] < np.inf)


def _best_of(task: Task, layout: Layout, kept: KeptRows) -> _BinnedAnswers:
    """The best of each row's shortlist, by the true objective."""
    no_scores = np.full((len(task), 2), np.inf)
    best = _BinnedAnswers(task.codes.copy(), np.full(task.codes.shape, -1), no_scores)
    rows, slots = np.nonzero(kept.costs < np.inf)
    if len(rows):
        bins, codes = kept.bins[rows, slots], task.codes[rows]
        at, features = np.nonzero(bins >= 0)
        ranges = _BinRanges.of(task, layout, rows[at], features, bins[at, features])
        codes[at, features] = ranges.snap(task, kept.codes[rows[at], slots[at], features])
        keep_better(best, rows, _BinnedAnswers.scored(task, rows, codes, bins))
    return best


def _refine(task: Task, layout: Layout, best: _BinnedAnswers) -> None:
    """Improve the answers by moving numbers inside their bins, which changes no prediction."""
    embedding = task.objective.embedding
    rows, features = np.nonzero((best.bins >= 0) & embedding.is_number)
    ranges = _BinRanges.of(task, layout, rows, features, best.bins[rows, features])
    scale = embedding.scale[features]
    steps = np.minimum(ranges.high - ranges.low, _FIRST_STEP * scale)
    for _ in range(_REFINEMENTS):
        live = np.flatnonzero(steps > _LEAST_STEP * scale)
        if not len(live) or task.overdue:
            return
        at, signs = np.concatenate([live, live]), _WAYS.repeat(len(live))
        now = best.codes[rows[at], features[at]]
        values = take(ranges, at).snap(task, now + signs * steps[at])
        useful = (values != now) & (values != task.codes[rows[at], features[at]])
        at, values = at[useful], values[useful]
        codes = best.codes[rows[at]]
        codes[np.arange(len(at)), features[at]] = values
        trials = _BinnedAnswers.scored(task, rows[at], codes, best.bins[rows[at]])
        gains = precedes(trials.scores, best.scores[rows[at]])
        keep_better(best, rows[at], trials)
        has_failed = np.ones(len(steps), dtype=bool)
        has_failed[at[gains]] = False
        steps[has_failed] /= _STEP_DIVISOR


class _BinRanges(NamedTuple):
    """For some changed cells: the values that keep each inside its bin and its box."""

    rows: Ints
    features: Ints
    low: Floats
    high: Floats
    inner_low: Floats  # the same ends, with a gap from the thresholds
    inner_high: Floats

    @classmethod
    def of(cls, task: Task, layout: Layout, rows: Ints, features: Ints, bins: Ints) -> _BinRanges:
        low, high = layout.bin_low[bins], layout.bin_high[bins]
        unit = task.objective.embedding.scale * task.box.continuous
        gap = (_LEAST_GAP + _GAP_PER_CLEARANCE * task.requirement.clearance[rows]) * unit[features]
        if task.requirement.clearance.any():
            # A pipeline that computes in the rows' narrow floats errs by their spacing.
            size = np.abs(task.codes[rows, features]) + np.abs(
                task.objective.embedding.centre[features]
            )
            spacing = np.where(task.box.grid.bits[features] == 16, 2.0**-10, 2.0**-23)
            error = (task.box.grid.bits < 64)[features] * spacing * (size + unit[features])
            error = np.minimum(error, (high - low) / 2)
            low, high = low + error, high - error
        gap = np.minimum(gap, (high - low) / 2)
        lower, upper = task.box.lower[rows, features], task.box.upper[rows, features]
        ends = (np.clip(end, lower, upper) for end in (low, high, low + gap, high - gap))
        return cls(rows, features, *ends)

    def snap(self, task: Task, values: Floats) -> Floats:
        """The nearest legal values that keep their gap from the thresholds."""
        values = np.clip(values, self.inner_low, self.inner_high)
        nearest = task.box.snap(self.features, self.rows, values)
        inward = (nearest < self.low).astype(int) - (nearest > self.high)
        return task.box.snap(self.features, self.rows, values, inward) if inward.any() else nearest
