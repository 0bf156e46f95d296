"""A forest's scores as sums of leaves, and a goal in the form that the compiled search bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scfe._goal import Goal
from scfe._models.head import Head, Layer, margin_of
from scfe._models.layers import product
from scfe._models.trees.ensemble import renumbered
from scfe._tables.table import groups_of
from scfe._typing import Floats, Ints

_ROUNDING = 1e-13  # far over the relative error of a float64 sum, and far under any real gap
# The worst error of a sum, in usual errors. More makes proofs safer, and fewer rows get one.
_WORST_ROUNDINGS = 9
# `least_margin` in rounding errors. More is refused less often, and loses more of the rows that are
# only just valid.
_ROUNDINGS_PER_CLEARANCE, _MOST_ROUNDINGS = 2e4, 60
_WHOLE_VOTE_ERROR = 1e-14  # from dividing a vote by the number of trees, and multiplying it back
_LEAST_SLOPE = 1e-6  # of a curve, so that a climb can cross a flat stretch


class MarginTrees(NamedTuple):
    """The margin is score 0 plus the least of any others, their soft minimum, or their curves."""

    trees: Ints  # (trees, 2): its root, and the first score that it adds to
    leaves: Floats
    base: Floats
    soft: bool = False
    tolerance: float = 0.0  # see `LeafSum.tolerance`
    knot_start: Ints | None = None  # where the curve of each score after the first starts
    knots: Floats | None = None  # (knots, 2): a score, and the value of a rising curve there

    def margins(self, scores: Floats) -> Floats:
        margins = scores[:, 0].copy()
        if self.knot_start is not None and self.knots is not None:
            for at, knots in enumerate(np.split(self.knots, self.knot_start[1:-1]), 1):
                margins += np.interp(scores[:, at], knots[:, 0], knots[:, 1])
        elif len(self.base) > 1:
            margins += margin_of(-scores[:, 1:], self.soft)
        return margins


@dataclass(frozen=True)
class LeafSum:
    """How the leaves that a row reaches add up to its scores, and how exactly the library adds."""

    trees: Ints  # as in `MarginTrees`
    leaves: Floats  # (leaves, width). A narrower tree's end in zeros
    leaf_outputs: Ints  # the first score that each leaf adds to
    base: Floats
    noise: float = 0.0  # the relative error of the library's sums, or 0 if they are float64
    decision_unit: float = 1.0  # as in `LibraryTrees`
    spread: float = 0.0  # the usual size of a margin
    rounding: float = 0.0  # the usual rounding error of a margin
    # How far below 0 a margin may be while the library's rounding still accepts the row.
    tolerance: float = 0.0

    @property
    def reach(self) -> float:
        """No single score is further from the base."""
        return float(np.sort(np.abs(self.leaves[:, 0]))[-len(self.trees) :].sum())

    def measured(self, link: str | None) -> LeafSum:
        """The same sums, with their spread, rounding and tolerance."""
        n_trees = len(self.trees)
        magnitude = float(np.abs(self.base).max() + np.abs(self.leaves).mean() * n_trees)
        if link != "identity":
            magnitude += 1  # the link's own rounding does not shrink with the scores
        rounding = (magnitude or 1.0) * max(self.noise, _ROUNDING)
        # If each tree casts a whole vote, the library's sums are exact.
        votes = self.leaves * n_trees
        are_whole = np.abs(votes - np.rint(votes)).max() < _WHOLE_VOTE_ERROR
        counts_votes = are_whole and not (self.noise or self.base.any())
        tolerance = 0.0 if counts_votes else _WORST_ROUNDINGS * rounding
        spread = float(self.leaves.std()) * n_trees
        return replace(self, spread=spread, rounding=rounding, tolerance=tolerance)

    def with_noise(self) -> LeafSum:
        """The same sums, read by a wrapper, whose own rounding may tip a tie either way."""
        noise = max(self.noise, _ROUNDING)
        return replace(self, noise=noise, tolerance=_WORST_ROUNDINGS * self.rounding)

    @classmethod
    def concatenate(cls, sums: Sequence[LeafSum]) -> LeafSum:
        """The scores of each in turn, with nodes and leaves numbered as `united` does."""
        width = max(each.leaves.shape[1] for each in sums)
        trees, leaves, leaf_outputs = [], [], []
        first_node = first_leaf = first_score = 0
        for each in sums:
            roots = renumbered(each.trees[:, 0], first_node, first_leaf)
            trees.append(np.column_stack([roots, each.trees[:, 1] + first_score]))
            leaves.append(np.pad(each.leaves, ((0, 0), (0, width - each.leaves.shape[1]))))
            leaf_outputs.append(each.leaf_outputs + first_score)
            first_node += len(each.leaves) - len(each.trees)
            first_leaf += len(each.leaves)
            first_score += len(each.base)
        return cls(
            np.vstack(trees),
            np.vstack(leaves),
            np.concatenate(leaf_outputs),
            np.concatenate([each.base for each in sums]),
            noise=max(each.noise for each in sums),
            spread=min(each.spread for each in sums),
            rounding=max(each.rounding for each in sums),
            tolerance=max(each.tolerance for each in sums),
        )

    def mapped(self, layer: Layer) -> LeafSum:
        """The sums that give an affine map of these scores, in leaves as narrow as can be."""
        old_width, n_scores = self.leaves.shape[1], len(layer.biases)
        weights = np.pad(layer.weights, ((0, old_width), (0, 0)))
        groups = list(groups_of(self.leaf_outputs))
        starts, width = np.full(len(self.base), n_scores, dtype=np.int64), 1
        for output, members in groups:
            is_used = self.leaves[members].any(axis=0)
            reached = np.flatnonzero(weights[output : output + old_width][is_used].any(axis=0))
            if len(reached):
                starts[output] = reached[0]
                width = max(width, reached[-1] + 1 - reached[0])
        starts = np.minimum(starts, n_scores - width)
        leaves = np.empty((len(self.leaves), width))
        for output, members in groups:
            block = weights[output : output + old_width, starts[output] : starts[output] + width]
            leaves[members] = product(self.leaves[members], block)
        return replace(
            self,
            trees=np.column_stack([self.trees[:, 0], starts[self.trees[:, 1]]]),
            leaves=leaves,
            leaf_outputs=starts[self.leaf_outputs],
            base=self.base @ layer.weights + layer.biases,
        )

    def least_margin(self, clearance: Floats) -> Floats:
        """The margin that a row settles for if no leaves give its whole clearance."""
        roundings = np.minimum(_ROUNDINGS_PER_CLEARANCE * clearance, _MOST_ROUNDINGS)
        return np.asarray(roundings * self.rounding)

    def score_trees(self) -> MarginTrees:
        """Trees whose first scores are these. The zeros of a narrower tree go to spare ones."""
        return MarginTrees(
            self.trees, self.leaves, np.pad(self.base, (0, self.leaves.shape[1] - 1))
        )

    def margin_trees(self, head: Head, goal: Goal) -> MarginTrees:
        """Trees whose margin is 0 or more just where the goal is met.

        A row within rounding of the boundary is taken for a tie, and settled as the library would.
        """
        layer, soft = head.shortfalls(goal)
        if head.curves:
            return self._curved_trees(head.curves, layer)
        weights = -layer.weights
        biases = np.where(head.wins_ties(goal), self.rounding, -self.rounding) - layer.biases
        if len(biases) > 1:
            # Where each tree scores one class, the target's trees count against every rival. They
            # add to score 0, so that each tree still adds to one score.
            is_shared = (weights == weights[:, :1]).all(axis=1) & (self.leaves.shape[1] == 1)
            shared = np.where(is_shared[:, None], weights[:, :1], 0)
            weights, biases = np.hstack([shared, weights - shared]), np.append(0, biases)
        sums = self.mapped(Layer(weights, biases))
        return MarginTrees(sums.trees, sums.leaves, sums.base, soft, self.tolerance)

    def _curved_trees(self, curves: Sequence[Floats], shortfall: Layer) -> MarginTrees:
        """The search needs rising curves, so a score that lowers the margin is negated."""
        sign, ways, tables = -float(shortfall.weights[0, 0]), [], []
        for curve in curves:
            way = 1 if sign * (curve[-1, 1] - curve[0, 1]) >= 0 else -1
            scores, values = (curve * [way, sign])[::way].T
            rising = np.maximum.accumulate(values) + _LEAST_SLOPE * scores
            tables.append(np.column_stack([scores, rising]))
            ways.append(way)
        weights = np.column_stack([np.zeros(len(ways)), np.diag(ways)])
        sums = self.mapped(Layer(weights, np.append(-shortfall.biases, np.zeros(len(ways)))))
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
        knots = np.ascontiguousarray(np.vstack(tables))
        return MarginTrees(sums.trees, sums.leaves, sums.base, knot_start=starts, knots=knots)
