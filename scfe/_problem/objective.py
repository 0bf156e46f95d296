"""The one owner of "better": the objective, and the order of scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scfe import _codes
from scfe._densities.base import ClassDensity
from scfe._features.embedding import Embedding
from scfe._penalties import Lp, Penalty
from scfe._typing import Bools, Floats, Ints

# The columns of a score. Of two scores, the lower in the first column that differs is the better.
# They count from the end, so that a search may put columns of its own before them.
BELOW_FLOOR, VALUE = -2, -1
OPTIMAL_SHARE = 0.99**2  # the objective of a row that is 1% closer, as a share of the answer's


@dataclass(frozen=True, eq=False)
class Objective:
    """‖costs·δ‖² − weight·q̂ + penalty, and before that, how far q̂ is below `floor`.

    The penalty is `lp` or `own_penalty`, the user's. `density` is None where it steers nothing. A
    derived feature has no δ, and counts in q̂ alone.
    """

    embedding: Embedding
    costs: Floats
    lp: Lp | None = None
    own_penalty: Penalty | None = None
    density: ClassDensity | None = None
    weight: float = 0.0
    floor: float | None = None
    is_derived: Bools | None = None

    @property
    def is_separable(self) -> bool:
        """Whether it is a sum of one known term for each feature."""
        return self.density is None and self.own_penalty is None

    def delta(self, old: Floats, new: Floats, features: Ints | slice = slice(None)) -> Floats:
        """δ for each cell. The arguments broadcast."""
        delta = self.embedding.delta(old, new, features)
        return delta if self.is_derived is None else np.where(self.is_derived[features], 0, delta)

    def squares(self, features: Ints, old: Floats, new: Floats) -> Floats:
        """Each cell's share of ‖costs·δ‖². The arguments broadcast."""
        return np.asarray((self.costs[features] * self.delta(old, new, features)) ** 2)

    def squared_distance(self, old: Floats, new: Floats) -> Floats:
        """‖costs·δ‖² for each row."""
        embedding = self.embedding
        axes = embedding.scale, embedding.is_category, embedding.medians
        return _codes.squared_distances(old, new, *axes, self._own_costs)

    @cached_property
    def _own_costs(self) -> Floats:
        """With 0 for each derived feature."""
        return np.where(self.is_derived if self.is_derived is not None else False, 0.0, self.costs)

    def least_distance(self, bounds: Floats, max_changes: int) -> Floats:
        """The least distance of rows whose separable objective is `bounds` or more."""
        most_penalty = 0.0
        if self.lp is not None and self.lp.weight > 0:
            most_penalty = self.lp.weight * max_changes if self.lp.p == 0 else np.inf
        return np.asarray(np.sqrt(np.maximum(bounds - most_penalty, 0)))

    @property
    def has_estimate(self) -> bool:
        """Whether `evaluate` takes `near`. A floor is a promise, so it is never estimated."""
        return self.density is not None and self.floor is None and self.density.has_estimate

    def evaluate(
        self, old: Floats, new: Floats, near: tuple[Floats, Ints] | None = None
    ) -> tuple[Floats, Floats]:
        """Each new row's value, and the floor less its q̂, which is −inf without a floor.

        With `near`, q̂ is only estimated. It holds some codes, and which of them each row is near.
        """
        value, floor_gap = self.squared_distance(old, new), np.full(len(new), -np.inf)
        penalty = self.own_penalty if self.lp is None else self.lp
        if penalty is not None:
            value += penalty.value(self.delta(old, new))
        if self.density is not None:
            points = self.embedding.density_points(new)
            if near is None:
                log_density = self.density.log_density(points, old)
            else:
                anchors = self.embedding.density_points(near[0])
                log_density = self.density.estimate(points, anchors, near[1])
            value -= self.weight * log_density
            if self.floor is not None:
                floor_gap = self.floor - log_density
        return value, floor_gap

    def score(self, old: Floats, new: Floats) -> Floats:
        """Each new row's score: (n, 2)."""
        value, floor_gap = self.evaluate(old, new)
        return np.column_stack([np.maximum(floor_gap, 0), value])


def precedes(first: Floats, second: Floats) -> Bools:
    """Where the first score is strictly the better. A caller may add columns of its own."""
    ahead = first[..., -1] < second[..., -1]
    for column in reversed(range(first.shape[-1] - 1)):
        ours, theirs = first[..., column], second[..., column]
        ahead = (ours < theirs) | ((ours == theirs) & ahead)
    return np.asarray(ahead)


def best_in_groups(groups: Ints, scores: Floats, count: int = 1) -> Ints:
    """The positions of each group's `count` best scores. Of equals, the earliest comes first."""
    order = np.lexsort((*scores.T[::-1], groups))
    is_kept, ordered = np.ones(len(order), dtype=bool), groups[order]
    is_kept[count:] = ordered[count:] != ordered[:-count]
    return order[is_kept]
