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


class Scores(NamedTuple):
    """The margin is score 0 plus the least of any others, or their soft minimum."""

    trees: Ints  # (trees, 2): its root, and the first score that it adds to
    leaves: Floats
    base: Floats
    soft: bool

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
class Scorer:
    """What a library does with the leaves that a row reaches."""

    head: Head
    base: Floats
    magnitude: float  # of the sums along the way
    noise: float
    tie_winner: int

    def scores(self, ensemble: Ensemble, goal: Goal, caution: int = 0) -> Scores:
        """Scores whose margin is not negative just where the goal is met.

        At a caution of 0, a row within rounding of the boundary is taken for a tie. Below 0 all
        such rows are valid, and above 0 a valid row needs more and more room.
        """
        layer, soft = self.head.shortfalls(goal)
        weights = -layer.weights
        base = self.base @ weights - layer.biases
        rounding = self.magnitude * max(self.noise, _ROUNDING)
        if caution:
            base -= np.sign(caution) * rounding * 8.0 ** min(abs(caution), 4)
        else:
            base += np.where(self._wins_ties(goal, len(base)), rounding, -rounding)

        several = len(base) > 1
        if ensemble.leaves.shape[1] == len(weights):
            leaves, outputs = _product(ensemble.leaves, weights), np.full(len(weights), several)
        else:  # a tree of the target adds to every lead, and any other tree to just one
            column = np.abs(weights).argmax(axis=1)
            factors = weights[np.arange(len(weights)), column]
            leaves = ensemble.leaves * factors[ensemble.leaf_outputs, None]
            outputs = np.where((weights == factors[:, None]).all(axis=1), 0, 1 + column)
        trees = np.column_stack([ensemble.roots, outputs[ensemble.outputs]]).astype(np.int64)
        return Scores(trees, leaves, np.append(0.0, base) if several else base, soft)

    def _wins_ties(self, goal: Goal, n_leads: int) -> Bools:
        if isinstance(goal, Range) or goal.threshold is not None:
            return np.ones(n_leads, dtype=bool)
        if self.head.n_scores > 1:
            return np.arange(n_leads) >= goal.index  # argmax takes the first
        decision = self.head.decision
        return np.array([goal.index == (self.tie_winner if decision is None else decision[2])])


def _product(leaves: Floats, weights: Floats) -> Floats:
    """leaves @ weights, without waking BLAS's threads beside the search's own."""
    if len(weights) == 1:
        return leaves * weights
    return np.asarray(np.einsum("ij,jk->ik", leaves, weights, order="C"))
