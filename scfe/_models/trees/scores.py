"""A goal as sums of leaves, in the form that the compiled search bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scfe._goal import Goal, Range
from scfe._models.head import Head, margin_of
from scfe._models.trees.ensemble import Ensemble
from scfe._typing import Bools, Floats, Ints

_ROUNDING = 1e-13  # far over the relative error of a float64 sum, and far under any real gap
# The worst error of a sum, in usual errors. More makes proofs safer, and fewer rows get one.
_WORST_ROUNDINGS = 9


class MarginTrees(NamedTuple):
    """The margin is score 0 plus the least of any others, or their soft minimum."""

    trees: Ints  # (trees, 2): its root, and the first score that it adds to
    leaves: Floats
    base: Floats
    soft: bool
    tolerance: float  # see `LeafSum.tolerance`

    def margin(self, reached: Ints) -> Floats:
        """The margin of rows that reach these leaves: (n, trees) gives (n,)."""
        totals, width = np.tile(self.base, (len(reached), 1)), self.leaves.shape[1]
        for output in np.unique(self.trees[:, 1]):
            leaves = self.leaves[reached[:, self.trees[:, 1] == output]]
            totals[:, output : output + width] += leaves.sum(axis=1)
        if len(self.base) == 1:
            return totals[:, 0]
        return np.asarray(totals[:, 0] + margin_of(-totals[:, 1:], self.soft))


@dataclass(frozen=True)
class LeafSum:
    """How a library turns the leaves that a row reaches into a prediction, and how exactly."""

    head: Head
    base: Floats
    magnitude: float  # of the partial sums, which sets the size of their rounding errors
    spread: float  # the usual size of a margin
    noise: float  # the relative error of the library's sums, or 0 if they are float64
    counts_votes: bool  # each tree casts a whole vote, so the library's sums are exact
    tie_winner: int

    @property
    def rounding(self) -> float:
        """The usual rounding error of a margin."""
        return self.magnitude * max(self.noise, _ROUNDING)

    @property
    def tolerance(self) -> float:
        """How far below 0 a margin may be while the library's rounding still accepts the row."""
        return 0.0 if self.counts_votes else _WORST_ROUNDINGS * self.rounding

    def margin_trees(self, ensemble: Ensemble, goal: Goal) -> MarginTrees:
        """Trees whose margin is 0 or more just where the goal is met.

        A row within rounding of the boundary is taken for a tie, and settled as the library would.
        """
        layer, soft = self.head.shortfalls(goal)
        weights = -layer.weights
        base = self.base @ weights - layer.biases
        base += np.where(self._wins_ties(goal, len(base)), self.rounding, -self.rounding)

        several = len(base) > 1
        if ensemble.leaves.shape[1] == len(weights):
            leaves, outputs = _product(ensemble.leaves, weights), np.full(len(weights), several)
        else:
            # Each tree scores one class. The target's trees count against every rival, so they
            # add to score 0. A rival's trees add to that rival's own score.
            column = np.abs(weights).argmax(axis=1)
            factors = weights[np.arange(len(weights)), column]
            leaves = ensemble.leaves * factors[ensemble.leaf_outputs, None]
            outputs = np.where((weights == factors[:, None]).all(axis=1), 0, 1 + column)
        trees = np.column_stack([ensemble.roots, outputs[ensemble.outputs]]).astype(np.int64)
        base = np.append(0.0, base) if several else base
        return MarginTrees(trees, leaves, base, soft, self.tolerance)

    def _wins_ties(self, goal: Goal, n_rivals: int) -> Bools:
        if isinstance(goal, Range) or goal.threshold is not None:
            return np.ones(n_rivals, dtype=bool)
        if self.head.n_scores > 1:
            return np.arange(n_rivals) >= goal.index  # argmax takes the first
        decision = self.head.decision
        return np.array([goal.index == (self.tie_winner if decision is None else decision[2])])


def _product(leaves: Floats, weights: Floats) -> Floats:
    """leaves @ weights, without waking BLAS's threads beside the search's own."""
    if len(weights) == 1:
        return leaves * weights
    return np.asarray(np.einsum("ij,jk->ik", leaves, weights, order="C"))
