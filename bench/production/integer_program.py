"""The closest row that scikit-learn's gradient boosting approves, as an integer program.

A binary variable says whether a feature lies above a threshold. Each tree spreads a weight of 1
over its leaves, and a split lets weight through only to the side that its variable picks.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

_MARGIN = 1e-5  # in log-odds, for the solver's tolerance


class Program:
    """The constraints are the same for every row, which sets only the costs."""

    def __init__(self, model: Any, scale: np.ndarray) -> None:
        trees, self._scale = [each.tree_ for each in model.estimators_.ravel()], scale
        pairs = {p for t in trees for p in zip(t.feature, t.threshold, strict=True) if p[0] >= 0}
        splits = sorted(pairs)
        variable = {split: at for at, split in enumerate(splits)}
        self._features, self._thresholds = map(np.array, zip(*splits, strict=True))
        rows: list[tuple[dict[int, float], float, float]] = [
            ({at: 1, at + 1: -1}, 0, np.inf) for at in np.flatnonzero(np.diff(self._features) == 0)
        ]
        scores: dict[int, float] = {}

        def leaves(tree: Any, node: int) -> dict[int, float]:
            if tree.feature[node] < 0:
                leaf = len(splits) + len(scores)
                scores[leaf] = model.learning_rate * tree.value[node].item()
                return {leaf: 1}
            is_above = variable[tree.feature[node], tree.threshold[node]]
            left = leaves(tree, tree.children_left[node])
            right = leaves(tree, tree.children_right[node])
            rows.extend([(left | {is_above: 1}, 0, 1), (right | {is_above: -1}, -1, 0)])
            return left | right

        for tree in trees:
            rows.append((leaves(tree, 0), 1, 1))
        origin = np.zeros((1, len(scale)), dtype=np.float32)
        of_trees = model.learning_rate * sum(tree.predict(origin).item() for tree in trees)
        rows.append((scores, _MARGIN + of_trees - model.decision_function(origin).item(), np.inf))

        matrix = sparse.lil_array((len(rows), len(splits) + len(scores)))
        for at, (weights, _, _) in enumerate(rows):
            matrix[at, list(weights)] = list(weights.values())
        self._constraint = LinearConstraint(matrix.tocsr(), *np.array([r[1:] for r in rows]).T)

    def nearest(self, row: np.ndarray) -> np.ndarray:
        # The trees compare in float32, so these are the values on either side of each threshold.
        below = self._thresholds.astype(np.float32)
        below = np.where(below > self._thresholds, np.nextafter(below, -np.inf), below)
        own = row[self._features]
        is_above = own.astype(np.float32) > self._thresholds
        crossed = np.where(is_above, below, np.nextafter(below, np.inf)).astype(np.float64)
        squares = ((crossed - own) / self._scale[self._features]) ** 2

        costs = np.zeros(self._constraint.A.shape[1])
        for feature in np.unique(self._features):
            up = np.flatnonzero((self._features == feature) & ~is_above)
            down = np.flatnonzero((self._features == feature) & is_above)[::-1]
            costs[up] = np.diff(squares[up], prepend=0)
            costs[down] = -np.diff(squares[down], prepend=0)
        is_binary = np.arange(len(costs)) < len(own)
        # The costs lack a constant, so a relative gap would mean nothing.
        solution = milp(
            costs,
            constraints=self._constraint,
            integrality=is_binary,
            bounds=Bounds(0, 1),
            options={"mip_rel_gap": 0},
        )
        answer = row.copy()
        if solution.x is not None:
            flipped = np.flatnonzero((solution.x[is_binary] > 0.5) != is_above)
            for at in flipped[np.argsort(squares[flipped])]:
                answer[self._features[at]] = crossed[at]
        return answer
