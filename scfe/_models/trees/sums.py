"""Trees for a wrapper's sum of members: weighted, through curves, or standing in for a line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from scfe._goal import Goal
from scfe._models.adapter import LibraryTrees, Tree
from scfe._models.head import Decision, Head, Layer, spread_of
from scfe._models.trees.model import TreeModel
from scfe._models.trees.scores import LeafSum, MarginTrees
from scfe._models.trees.union import TreeUnion, united_roots
from scfe._typing import Floats

# A linear score is cut into steps of this share of its standard deviation, and into no more than so
# many for an input. Finer steps are closer to it, and slower to search.
_STEP, _MOST_STEPS = 0.005, 1024
# A curve is sampled at so many scores, and keeps the knots that hold it within this share of its
# height. Its slope is at least the last, so that a climb can cross a flat stretch.
_SAMPLES, _CURVE_ERROR, _LEAST_SLOPE = 20_001, 1e-4, 1e-6


def as_staircases(layer: Layer, link: str | None, inputs: Floats) -> LibraryTrees:
    """A tree for each input of a linear model, which follows it over the range of these rows."""
    step = _STEP * spread_of(inputs @ layer.weights)
    trees = []
    for at, (column, weights) in enumerate(zip(inputs.T, layer.weights, strict=True)):
        values = np.unique(column)
        n_steps = int(np.clip(np.ptp(values) * np.abs(weights).max() / step, 1, _MOST_STEPS))
        if len(values) > n_steps + 1:
            values = np.linspace(values[0], values[-1], n_steps + 1)
        trees.append(_staircase(at, values, weights))
    return LibraryTrees(trees, layer.biases, link, single=False)


def _staircase(source: int, values: Floats, weights: Floats) -> Tree:
    """A balanced tree that takes an input to the nearest of some values."""
    spans, children = [(0, len(values) - 1)], []
    for first, last in spans:  # the list grows as it is read
        children.append(len(spans) if first < last else -1)
        if first < last:
            spans += [(first, (first + last) // 2), ((first + last) // 2 + 1, last)]
    left, middles = np.array(children), np.array(spans).sum(axis=1) // 2
    thresholds = np.append((values[:-1] + values[1:]) / 2, 0)[middles]
    sources, leaves = np.full(len(left), source), values[middles, None] * weights
    return Tree(left, left + 1, sources, thresholds, left >= 0, leaves, {})


def weighted_sum(
    members: Sequence[TreeModel],
    weights: Floats,
    constant: Floats,
    link: str | None,
    decision: Decision | None,
) -> TreeUnion:
    """The trees whose scores are `constant` plus a weighted sum of the members' scores."""
    sums = [member.leaf_sum for member in members]
    width = max(each.ensemble.leaves.shape[1] for each in sums)
    leaves, outputs, leaf_outputs = [], [], []
    for each, weight in zip(sums, weights, strict=True):
        own, is_narrow = each.ensemble, each.ensemble.leaves.shape[1] < width
        leaves.append(weight * own.leaves * (np.eye(width)[own.leaf_outputs] if is_narrow else 1))
        outputs.append(own.outputs * (not is_narrow))
        leaf_outputs.append(own.leaf_outputs * (not is_narrow))
    ensemble = replace(
        sums[0].ensemble,  # whose splits and nodes no sum reads
        roots=united_roots(members, [each.ensemble.roots for each in sums]),
        outputs=np.concatenate(outputs),
        leaves=np.vstack(leaves),
        leaf_outputs=np.concatenate(leaf_outputs),
    )
    base = constant + weights @ np.array([each.base for each in sums])
    noise = max(each.noise for each in sums)
    library = LibraryTrees([], base, link, single=False, noise=noise)
    return TreeUnion.of(members, LeafSum(library, ensemble, decision))


class CurvedLeafSum(LeafSum):
    """One score for `head`: a constant, plus a monotonic function of each member's single score."""

    def __init__(
        self,
        members: Sequence[TreeModel],
        functions: Sequence[Callable[[Floats], Floats]],
        constant: float,
        head: Head,
    ) -> None:
        sums = [member.leaf_sum for member in members]
        self.head, self._constant = head, constant
        self._tables = list(map(_tabulate, functions, sums))
        self._sums = sums
        roots = united_roots(members, [each.ensemble.roots for each in sums])
        outputs = np.repeat(1 + np.arange(len(members)), [member.n_trees for member in members])
        self._trees = np.column_stack([roots, outputs]).astype(np.int64)
        self.spread = sum(float(np.ptp(table[:, 1])) for table in self._tables) / 2
        self.noise, self.tolerance = 0.0, 0.0
        self.rounding = max(each.rounding for each in sums)

    def margin_trees(self, goal: Goal) -> MarginTrees:
        layer, _ = self.head.shortfalls(goal)
        sign = -float(layer.weights[0, 0])
        base, leaves, tables = [sign * self._constant - layer.biases[0]], [], []
        for each, table in zip(self._sums, self._tables, strict=True):
            # The search needs rising curves, so a score that lowers the margin is negated.
            way = 1 if sign * (table[-1, 1] - table[0, 1]) >= 0 else -1
            base.append(way * each.base[0])
            leaves.append(way * each.ensemble.leaves)
            scores, values = (table * [way, sign])[::way].T
            tables.append(
                np.column_stack([scores, np.maximum.accumulate(values) + _LEAST_SLOPE * scores])
            )
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
        knots = np.ascontiguousarray(np.vstack(tables))
        return MarginTrees(
            self._trees, np.vstack(leaves), np.array(base), False, 0.0, starts, knots
        )


def _tabulate(function: Callable[[Floats], Floats], leaf_sum: LeafSum) -> Floats:
    """(knots, 2): scores and values, over every score that the trees can reach."""
    ensemble = leaf_sum.ensemble
    leaves, n_trees = ensemble.leaves[:, 0], len(ensemble.roots)
    reach = float(np.sort(np.abs(leaves))[-n_trees:].sum()) or 1.0
    # Finest around 0, where a classifier's probabilities change fastest.
    ends = np.arcsinh(leaf_sum.base[0] + np.array([-reach, reach]))
    scores = np.sinh(np.linspace(ends[0], ends[1], _SAMPLES))
    values = function(scores)
    kept, spans = [0, _SAMPLES - 1], [(0, _SAMPLES - 1)]
    allowed = _CURVE_ERROR * np.ptp(values)
    for first, last in spans:  # Douglas and Peucker's simplification
        part, pair = slice(first, last + 1), [first, last]
        errors = np.abs(values[part] - np.interp(scores[part], scores[pair], values[pair]))
        if last - first > 1 and errors[1:-1].max() > allowed:
            kept.append(worst := first + 1 + int(errors[1:-1].argmax()))
            spans += [(first, worst), (worst, last)]
    return np.column_stack([scores, values])[sorted(kept)]
