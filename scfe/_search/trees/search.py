"""Run the compiled search on a task, and turn the bins that it finds into the best legal rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from scfe._memo import Memo
from scfe._models.form import Can
from scfe._models.trees.model import TreeModel
from scfe._models.trees.scores import MarginTrees
from scfe._problem.search import Found, Search, SearchContext
from scfe._problem.task import Task
from scfe._rows import put, slices
from scfe._search.refinement import BinRanges, refine_in_bins
from scfe._search.separable import (
    BEST_ONLY,
    BOUND_SLACK,
    FOR_FLOOR,
    NEAR_BEST,
    Best,
    SeparableCosts,
    Shortlist,
    costs_around,
    floor_rounds,
    is_exact,
    keep_better,
    plain_costs,
)
from scfe._search.trees.kernel import KeptRows, KernelRows, run_kernel
from scfe._typing import Floats, Ints

# The size of a block of rows. A larger one takes more memory, and keeps the threads busier.
_COORDINATES_AT_ONCE, _LEAST_ROWS_PER_THREAD = 250_000, 4


class TreeSearch(Search):
    """Finds the best answer among the bins that an ensemble's thresholds make."""

    name = "trees"
    needs = Can.BINS

    def __init__(self, context: SearchContext) -> None:
        self._model, self._memo = cast(TreeModel, context.form), Memo()

    def __call__(self, task: Task) -> Found:
        leaf_sum, clearance = self._model.leaf_sum, task.requirement.clearance
        trees = self._model.margin_trees(task.goal)
        least = self._model.least_margin(clearance)
        required = np.maximum(clearance * leaf_sum.spread, least)
        found = self._solve(task, trees, required)
        if clearance.any():
            # The margin moves in jumps, so every valid row may be nearer the boundary than asked.
            rows = np.flatnonzero(~found.solved & (least < required))
            put(found, rows, self._solve(task.take(rows), trees, least[rows]))
            found.lower_bound[clearance != 0] = -np.inf  # they were not asked for the goal itself
        if task.requirement.tolerance:  # it tries only the cheapest value of each bin
            found.lower_bound[:] = -np.inf
        rows = np.flatnonzero(found.lower_bound == np.inf)
        if leaf_sum.noise and len(rows):
            # A proof must also cover the rows that the library's float32 sums might let pass.
            lenient = np.full(len(rows), -leaf_sum.tolerance)
            put(found, rows, self._solve(task.take(rows), trees, lenient))
        return found

    def lower_bounds(self, task: Task, ceilings: Floats) -> Floats:
        """As `Found.lower_bound`, but no higher than the `ceilings`, which takes far less work."""
        bounds = np.full(len(task), -np.inf)
        if is_exact(task):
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
        size = min(_COORDINATES_AT_ONCE // task.objective.embedding.width, self._model.rows_at_once)
        size = max(size, _LEAST_ROWS_PER_THREAD * task.threads)
        rows = np.flatnonzero(~(task.box.forced & ~task.box.movable).any(axis=1))
        for block in slices(len(rows), size):
            if task.overdue:
                break
            index = rows[block]
            part = task.subset(index)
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
        for rows, weights in floor_rounds(task, best):
            keep_better(best, rows, self._take(rows)._for_floor(best.codes[rows], weights))
        return Found(best.codes, best.solved, lower_bound)

    def _take(self, index: Ints) -> _BlockSearch:
        return _BlockSearch(self.model, self.trees, self.task.take(index), self.inputs.take(index))

    def _search(
        self, costs: SeparableCosts, shortlist: Shortlist = NEAR_BEST
    ) -> tuple[Best, Floats]:
        """Each row's best answer, and a lower bound on its objective value."""
        task, separable = self.task, self.task.objective.is_separable
        shortlist = BEST_ONLY if separable else shortlist
        kept = run_kernel(self.model, self.trees, task, self.inputs, costs, shortlist)
        best, bins = self._best_of(kept)
        if not (separable or task.requirement.tolerance):
            refine_in_bins(task, best, self._ranges(np.arange(len(task)), bins))
        bound = kept.lower_bounds * (1 - BOUND_SLACK) if is_exact(task) else -np.inf
        return best, np.where(kept.none_exists, np.inf, bound)

    def _search_with_density(
        self, costs: SeparableCosts, shortlist: Shortlist
    ) -> tuple[Best, Floats]:
        best, lower_bound = self._search(costs, shortlist)
        rows = np.flatnonzero(~best.solved)
        if costs.radius < math.inf and len(rows):
            # The density draws values deep into their bins, and perhaps out of the ball.
            rest = self._take(rows)
            nearest, lower_bound[rows] = rest._search(plain_costs(rest.task))
            keep_better(best, rows, nearest)
        return best, lower_bound

    def _for_floor(self, centres: Floats, weights: Floats) -> Best:
        # Dividing keeps the shortlist's slack in proportion to the costs.
        costs = costs_around(self.task, centres, weights).divided(1 + weights)
        return self._search_with_density(costs, FOR_FLOOR)[0]

    def _best_of(self, kept: KeptRows) -> tuple[Best, Ints]:
        """The best of each row's shortlist by the true objective, and the bins that it moves to."""
        task = self.task
        rows, slots = np.nonzero(kept.costs < np.inf)
        bins, codes = kept.bins[rows, slots], task.codes[rows]
        moves = bins >= 0
        values = kept.codes[rows, slots][moves]
        if task.requirement.tolerance:  # the bins are then those of the moves' short ends
            owners, features = np.nonzero(moves)
            codes[moves] = task.box.snap(features, rows[owners], values)
        else:
            codes[moves] = self._ranges(rows, bins).snap(task, values)
        best, best_bins = Best.nothing(task), np.full(task.codes.shape, -1)
        winners = keep_better(best, rows, Best.scored_without_relations(task, rows, codes))
        best_bins[rows[winners]] = bins[winners]
        return best, best_bins

    def _ranges(self, rows: Ints, bins: Ints) -> BinRanges:
        """Of the cells that move in answers to `rows`. A bin of −1 is a cell that stays."""
        at, features = np.nonzero(bins >= 0)
        layout, taken = self.model.layout, bins[at, features]
        low, high = layout.bin_low[taken], layout.bin_high[taken]
        return BinRanges.of(self.task, rows[at], features, low, high)
