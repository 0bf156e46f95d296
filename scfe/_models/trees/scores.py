"""A goal as sums of leaves, in the form that the compiled search bounds."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scfe._goal import Goal, Range
from scfe._models.adapter import LibraryTrees
from scfe._models.head import Decision, Head, margin_of
from scfe._models.trees.ensemble import Ensemble
from scfe._typing import Bools, Floats, Ints

_ROUNDING = 1e-13  # far over the relative error of a float64 sum, and far under any real gap
# The worst error of a sum, in usual errors. More makes proofs safer, and fewer rows get one.
_WORST_ROUNDINGS = 9
# `least_margin` in rounding errors. More is refused less often, and loses more of the rows that are
# only just valid.
_ROUNDINGS_PER_CLEARANCE, _MOST_ROUNDINGS = 2e4, 60
_WHOLE_VOTE_ERROR = 1e-14  # from dividing a vote by the number of trees, and multiplying it back


class MarginTrees(NamedTuple):
    """The margin is score 0 plus the least of any others, their soft minimum, or their curves."""

    trees: Ints  # (trees, 2): its root, and the first score that it adds to
    leaves: Floats
    base: Floats
    soft: bool
    tolerance: float  # see `LeafSum.tolerance`
    knot_start: Ints | None = None  # where the curve of each score after the first starts
    knots: Floats | None = None  # (knots, 2): a score, and the value of a rising curve there

    def margin(self, reached: Ints) -> Floats:
        """The margin of rows that reach these leaves: (n, trees) gives (n,)."""
        totals = _totals(self.base, self.leaves, self.trees[:, 1], reached)
        if self.knot_start is not None and self.knots is not None:
            curves = zip(totals.T[1:], np.split(self.knots, self.knot_start[1:-1]), strict=True)
            return np.asarray(totals[:, 0] + sum(np.interp(x, *knots.T) for x, knots in curves))
        if len(self.base) == 1:
            return totals[:, 0]
        return np.asarray(totals[:, 0] + margin_of(-totals[:, 1:], self.soft))


class LeafSum:
    """How a library turns the leaves that a row reaches into a prediction, and how exactly."""

    def __init__(self, library: LibraryTrees, ensemble: Ensemble, decision: Decision | None):
        if decision is not None and decision.response_method == "decision_function":
            decision = decision._replace(cut=decision.cut * library.decision_unit)
        self.head = Head(len(library.base), library.link, decision)
        self.ensemble, self.base, self._tie_winner = ensemble, library.base, library.tie_winner
        self.decision_unit = library.decision_unit
        self.noise = library.noise  # the relative error of its sums, or 0 if they are float64
        n_trees = len(ensemble.roots)
        self.spread = float(ensemble.leaves.std()) * n_trees  # the usual size of a margin

        # The size of the partial sums sets `rounding`, the usual rounding error of a margin.
        magnitude = float(np.abs(library.base).max() + np.abs(ensemble.leaves).mean() * n_trees)
        if library.link != "identity":
            magnitude += 1  # the link's own rounding does not shrink with the scores
        self.rounding = (magnitude or 1.0) * max(library.noise, _ROUNDING)

        # If each tree casts a whole vote, the library's sums are exact.
        votes = ensemble.leaves * n_trees
        counts_votes = not (library.noise or library.base.any()) and bool(
            np.abs(votes - np.rint(votes)).max() < _WHOLE_VOTE_ERROR
        )
        # How far below 0 a margin may be while the library's rounding still accepts the row.
        self.tolerance = 0.0 if counts_votes else _WORST_ROUNDINGS * self.rounding

    def scores(self, reached: Ints) -> Floats:
        """The scores that `head` reads, of rows that reach these leaves."""
        ensemble = self.ensemble
        return _totals(self.base, ensemble.leaves, ensemble.outputs, reached)

    def with_link(self, link: str | None) -> LeafSum:
        """The same sums, read through another link."""
        other = copy(self)
        other.head = replace(self.head, link=link)
        return other

    def with_head(self, head: Head) -> LeafSum:
        """The same sums, read by a wrapper, whose own rounding may tip a tie either way."""
        other = copy(self)
        other.head, other._tie_winner = head, 0
        other.noise = max(self.noise, _ROUNDING)
        other.tolerance = _WORST_ROUNDINGS * self.rounding
        return other

    def least_margin(self, clearance: Floats) -> Floats:
        """The margin that a row settles for if no leaves give its whole clearance."""
        roundings = np.minimum(_ROUNDINGS_PER_CLEARANCE * clearance, _MOST_ROUNDINGS)
        return np.asarray(roundings * self.rounding)

    def margin_trees(self, goal: Goal) -> MarginTrees:
        """Trees whose margin is 0 or more just where the goal is met.

        A row within rounding of the boundary is taken for a tie, and settled as the library would.
        """
        layer, soft = self.head.shortfalls(goal)
        ensemble, weights = self.ensemble, -layer.weights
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
        return np.array([goal.index == (self._tie_winner if decision is None else decision[2])])


def _totals(base: Floats, leaves: Floats, outputs: Ints, reached: Ints) -> Floats:
    """Each row's sums of leaves. `outputs` has the first score that each tree adds to."""
    totals, width = np.tile(base, (len(reached), 1)), leaves.shape[1]
    for output in np.unique(outputs):
        totals[:, output : output + width] += leaves[reached[:, outputs == output]].sum(axis=1)
    return totals


def _product(leaves: Floats, weights: Floats) -> Floats:
    """leaves @ weights, without waking BLAS's threads beside the search's own."""
    if len(weights) == 1:
        return leaves * weights
    return np.asarray(np.einsum("ij,jk->ik", leaves, weights, order="C"))
