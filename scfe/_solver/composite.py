"""APG on any smooth loss h: apg.py's two lines, with L given or found by backtracking.

`descend` solves for a weight on a margin within each step. With no margin there is none to find.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from scfe._solver.arrays import row_sums
from scfe._solver.sparsity import Sparsity
from scfe._typing import Floats, Ints

# h and ∇h at the δ of some rows
Smooth = Callable[[Floats, Ints], tuple[Floats, Floats]]

_ROUNDING = 1e-12  # relative, of h: a rise this small is no reason to shorten a step
_MOST_DOUBLINGS = 60  # of L in one step, after which the gradient must be wrong
_LENGTHEN_EVERY = 8  # steps: L is halved, in case the loss has flattened
_PROBE = 1e-4  # the length of the move on which the first L is measured


class Descent:
    """Each row's iterate, which only ever improves. No row's steps depend on the others."""

    def __init__(
        self,
        smooth: Smooth,
        sparsity: Sparsity,
        box: tuple[Floats, Floats],
        start: Floats,
        lipschitz: float | None,
    ) -> None:
        self._smooth, self._sparsity, self._box = smooth, sparsity, box
        self._adapts = lipschitz is None
        every = np.arange(len(start))
        self.delta = sparsity.prox(start, 0.0, *box)
        values, gradients = smooth(self.delta, every)
        self.objective = values + sparsity.value(self.delta)
        self.converged = np.zeros(len(start), dtype=bool)
        self._lipschitz = (
            self._measured(gradients) if lipschitz is None else np.full(len(start), lipschitz)
        )

    def steps(self, tolerance: float) -> Iterator[None]:
        """Take one step for each item, until every row has converged."""
        ahead, age, count = self.delta.copy(), np.zeros(len(self.delta)), 0
        while len(rows := np.flatnonzero(~self.converged)):
            count += 1
            if self._adapts and count % _LENGTHEN_EVERY == 0:
                self._lipschitz[rows] /= 2
            old = self.delta[rows]
            new, values = self._step(ahead[rows], rows)
            objective = values + self._sparsity.value(new)
            is_better = objective <= self.objective[rows]
            is_short = np.abs(new - old).max(axis=1) <= tolerance * np.abs(old).max(axis=1)
            # Only a step without momentum shows that the iterate itself is at rest.
            is_last = is_short | ~is_better
            self.converged[rows] = is_last & (age[rows] <= 1)
            self.delta[rows[is_better]] = new[is_better]
            self.objective[rows[is_better]] = objective[is_better]
            age[rows] = np.where(is_last, 0, age[rows] + 1)
            momentum = np.maximum(age[rows] - 1, 0) / (age[rows] + 2)
            moved = self.delta[rows] + momentum[:, None] * (self.delta[rows] - old)
            ahead[rows] = np.clip(moved, self._box[0][rows], self._box[1][rows])
            yield

    def _step(self, ahead: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The prox of a gradient step, and h there."""
        before, gradients = self._smooth(ahead, rows)
        new, values, at = np.empty_like(ahead), np.empty(len(rows)), np.arange(len(rows))
        for _ in range(_MOST_DOUBLINGS):
            lipschitz = self._lipschitz[rows[at]]
            new[at] = self._prox(ahead[at] - gradients[at] / lipschitz[:, None], rows[at])
            values[at] = self._smooth(new[at], rows[at])[0]
            move = new[at] - ahead[at]
            bound = before[at] + row_sums(move * (gradients[at] + lipschitz[:, None] / 2 * move))
            at = at[values[at] > bound + _ROUNDING * (np.abs(before[at]) + np.abs(bound))]
            if not len(at):
                break
            self._lipschitz[rows[at]] *= 2
        return new, values

    def _prox(self, z: Floats, rows: Ints) -> Floats:
        """A prox takes one step size. Each L is only doubled or halved, so the rows have few."""
        lipschitz, (lower, upper) = self._lipschitz[rows], self._box
        for each in np.unique(lipschitz).tolist():
            at = np.flatnonzero(lipschitz == each)
            z[at] = self._sparsity.prox(z[at], 1 / each, lower[rows[at]], upper[rows[at]])
        return z

    def _measured(self, gradients: Floats) -> Floats:
        """How fast each gradient turns along itself, or 1 where it does not."""
        steepness = np.linalg.norm(gradients, axis=1, keepdims=True)
        probe = np.clip(self.delta - _PROBE * gradients / np.maximum(steepness, 1e-300), *self._box)
        turn = np.linalg.norm(self._smooth(probe, np.arange(len(probe)))[1] - gradients, axis=1)
        length = np.linalg.norm(probe - self.delta, axis=1)
        rate = np.divide(turn, length, out=np.ones_like(turn), where=(turn > 0) & (length > 0))
        return np.asarray(2.0 ** np.ceil(np.log2(rate)))
