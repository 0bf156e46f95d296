"""The whole non-smooth term g as one `Penalty`: a penalty, a cap on changes, and groups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scfe._penalties import Lp, LpBall, Penalty
from scfe._solver.grouped import any_in_group, projected
from scfe._solver.operators import BALL, apply
from scfe._typing import Floats, Ints


@dataclass(frozen=True, eq=False)
class Sparsity:
    """`groups` numbers each variable's group. A ball goes with neither a cap nor groups."""

    penalty: Lp | LpBall | Penalty | None
    max_changes: int
    groups: Ints

    def value(self, delta: Floats) -> Floats:
        """Of a δ that keeps to the cap and the ball."""
        penalty = self.penalty
        if penalty is None or isinstance(penalty, LpBall):
            return np.zeros(len(delta))
        if isinstance(penalty, Lp) and penalty.p == 0:
            return np.asarray(penalty.weight * any_in_group(delta != 0, self.groups).sum(axis=1))
        return self._checked("value", penalty.value(delta), delta.shape[:1])

    def prox(self, z: Floats, step: float, lower: Floats, upper: Floats) -> Floats:
        penalty, m = self.penalty or Lp(0, 0), self.max_changes
        if isinstance(penalty, LpBall):
            return apply(BALL[penalty.p], z, penalty.radius, 0, lower, upper)
        if isinstance(penalty, Lp):
            return projected(z, m, penalty.p, step * penalty.weight, lower, upper, self.groups)
        moves = self._own_prox(penalty, z, step, lower, upper)
        if m > self.groups.max():
            return moves
        # The user's prox again, on the groups that gain most from moving.
        ends = (
            np.where(lower > 0, moves, np.minimum(moves, 0)),
            np.where(upper < 0, moves, np.maximum(moves, 0)),
        )
        is_kept = any_in_group(projected(z, m, 0, 0, *ends, self.groups) != 0, self.groups)
        kept = is_kept[:, self.groups]
        return self._own_prox(penalty, z, step, np.where(kept, lower, 0), np.where(kept, upper, 0))

    def _own_prox(
        self, penalty: Penalty, z: Floats, step: float, lower: Floats, upper: Floats
    ) -> Floats:
        moves = penalty.prox(z.copy(), step, lower.copy(), upper.copy())
        return np.clip(self._checked("prox", moves, z.shape), lower, upper)

    def _checked(self, method: str, result: Floats, shape: tuple[int, ...]) -> Floats:
        array, name = np.asarray(result, dtype=np.float64), type(self.penalty).__name__
        if array.shape != shape:
            raise ValueError(f"{name}.{method} must return the shape {shape}, not {array.shape}.")
        if np.isnan(array).any():
            raise ValueError(f"{name}.{method} returned NaN.")
        return array
