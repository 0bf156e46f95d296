"""The best answer at two changes, from a grid on every pair of features. It does not use scfe.

Three grids, each finer and within the reach of the best answer so far, leave a few pairs. A window
then zooms in on the best point of each.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

_GRIDS = 3, 5, 20  # steps each way from the row
_ZOOMS = 16, 10, 6, 4, 3, 2, 2, 1, 1, 1  # how many pairs go on to each, at half the last width
_WINDOW = np.linspace(-1, 1, 13)
_SLACK = 1.15  # times the reach, so that a pair is not lost for want of a grid point
_CLEARANCE = 1e-4  # in logits: past float32's rounding
_PAIRS_AT_ONCE = 8  # keeps the hidden layers in the cache


@dataclass(frozen=True)
class Objective:
    """‖δ‖² − weight·log KDE, at bandwidth 1, over the target's training rows."""

    members: np.ndarray
    weight: float = 0.0
    quantile: float | None = None  # of the members' own densities, below which no answer may be

    def log_kde(self, X: np.ndarray) -> np.ndarray:
        return logsumexp(cdist(X, self.members, "sqeuclidean") / -2, 1, 1 / len(self.members))

    def value(self, rows: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.square(answers - rows).sum(axis=1) - self.weight * self.log_kde(answers)

    @cached_property
    def floor(self) -> float:
        """A log density. Each member is judged by the others alone."""
        if self.quantile is None:
            return -np.inf
        n = len(self.members)
        others = (1 - np.eye(n)) / (n - 1)
        heights = logsumexp(cdist(self.members, self.members, "sqeuclidean") / -2, 1, others)
        return float(np.quantile(heights, self.quantile))


class _Grid(NamedTuple):
    pairs: np.ndarray  # (pair, 2) features
    moves: np.ndarray  # (pair, 2, step) along each of them

    def take(self, kept: np.ndarray) -> _Grid:
        return _Grid(self.pairs[kept], self.moves[kept])


class _Row:
    def __init__(self, model: Any, row: np.ndarray, target: int, objective: Objective) -> None:
        self._objective, self._sign = objective, 1 if target else -1
        self._weights = [weights.astype(np.float32) for weights in model.coefs_]
        self._biases = [biases.astype(np.float32) for biases in model.intercepts_]
        self._first = (row @ model.coefs_[0] + model.intercepts_[0]).astype(np.float32)
        self._gaps = (objective.members - row).T
        self._squares = np.square(self._gaps)

    def margins(self, grid: _Grid) -> np.ndarray:
        n_pairs, _, steps = grid.moves.shape
        pushes = grid.moves.astype(np.float32)[..., None] * self._weights[0][grid.pairs][:, :, None]
        pushes[:, 0] += self._first
        logits, at_once = [], max(1, _PAIRS_AT_ONCE * 400 // steps**2)
        for start in range(0, n_pairs, at_once):
            part = pushes[start : start + at_once]
            layer = (part[:, 0, :, None] + part[:, 1, None, :]).reshape(-1, len(self._first))
            for weights, biases in zip(self._weights[1:], self._biases[1:], strict=True):
                layer = np.maximum(layer, 0, out=layer) @ weights
                layer += biases
            logits.append(layer)
        return self._sign * np.concatenate(logits).reshape(n_pairs, steps, steps)

    def _kernels_of_the_rest(self, pairs: np.ndarray) -> np.ndarray:
        """Each member's share of the KDE, from the features that a pair leaves alone."""
        rest = self._squares.sum(axis=0) - self._squares[pairs].sum(axis=1)
        return np.exp(rest / -2) / rest.shape[1]

    def reach(self, pairs: np.ndarray, best: float) -> np.ndarray:
        """How far each pair may move and still beat `best`. NaN if it cannot at all."""
        ceiling = np.log(self._kernels_of_the_rest(pairs).sum(axis=1))
        room = best + self._objective.weight * ceiling
        return np.sqrt(np.where((room >= 0) & (ceiling >= self._objective.floor), room, np.nan))

    def best(self, grid: _Grid, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's least value, infinite if none of its points is valid, and the move to it."""
        objective, squares = self._objective, np.square(grid.moves)
        values = squares[:, 0, :, None] + squares[:, 1, None, :]
        values[margins <= _CLEARANCE] = np.inf
        if objective.weight or objective.quantile is not None:
            live = (margins > _CLEARANCE).any(axis=(1, 2))
            heights = self._log_kde(grid.take(live))
            weighted = values[live] - objective.weight * heights
            values[live] = np.where(heights >= objective.floor, weighted, np.inf)
        flat = values.reshape(len(values), -1)
        steps = np.stack(np.unravel_index(flat.argmin(axis=1), values.shape[1:]), axis=1)
        return flat.min(axis=1), np.take_along_axis(grid.moves, steps[..., None], 2)[..., 0]

    def _log_kde(self, grid: _Grid) -> np.ndarray:
        """A Gaussian kernel is a product over features, so a whole grid is one matrix product."""
        gaps = grid.moves[..., None] - self._gaps[grid.pairs][:, :, None]
        kernels = np.exp(gaps * gaps / -2)
        first = kernels[:, 0] * self._kernels_of_the_rest(grid.pairs)[:, None]
        return np.log(np.maximum(first @ kernels[:, 1].transpose(0, 2, 1), 1e-300))


def optimum(
    model: Any, row: np.ndarray, target: int, bounds: tuple[Any, Any], objective: Objective
) -> np.ndarray:
    """For a two-class ReLU perceptron. It is NaN if no point of any grid is valid."""
    scorer, low, high = _Row(model, row, target, objective), bounds[0] - row, bounds[1] - row
    pairs, least = np.transpose(np.triu_indices(len(row), 1)), np.inf
    answer = np.full(len(row), np.nan)

    def visit(grid: _Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nonlocal least
        margins = scorer.margins(grid)
        values, moves = scorer.best(grid, margins)
        if values[at := values.argmin()] < least:
            least, answer[:] = values[at], row
            answer[grid.pairs[at]] += moves[at]
        return margins, values, moves

    for steps in _GRIDS:
        reach = _SLACK * scorer.reach(pairs, least)
        pairs, reach = pairs[~np.isnan(reach)], reach[~np.isnan(reach), None]
        if not len(pairs):
            return np.clip(answer, *bounds)
        down, up = np.maximum(low[pairs], -reach), np.minimum(high[pairs], reach)
        shares = np.arange(-steps, steps + 1) / steps
        grid = _Grid(pairs, np.where(shares < 0, -down[..., None], up[..., None]) * shares)
        margins, values, moves = visit(grid)
        # A pair goes on if its greatest rise between neighbours would take its best point across.
        rise = np.maximum(*(np.abs(np.diff(margins, axis=axis)).max((1, 2)) for axis in (1, 2)))
        pairs = pairs[margins.max(axis=(1, 2)) + rise / 2 > 0]

    widths = 4 * np.maximum(up, -down) / _GRIDS[-1]
    for count in _ZOOMS if np.isfinite(values).any() else ():
        kept = values.argsort()[: min(count, np.isfinite(values).sum())]
        pairs, widths = grid.pairs[kept], widths[kept] / (1 if count == _ZOOMS[0] else 2)
        window = moves[kept][..., None] + widths[..., None] * _WINDOW
        grid = _Grid(pairs, np.clip(window, low[pairs][..., None], high[pairs][..., None]))
        _, values, moves = visit(grid)
    return np.clip(answer, *bounds)
