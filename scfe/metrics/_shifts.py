"""Random shifts of some rows, for measuring stability."""

from __future__ import annotations

import numpy as np

from scfe._features.space import FeatureSpace
from scfe._rules.rules import Rules
from scfe._tables.table import Table
from scfe._typing import Floats


class Shifts:
    """One random direction for each row, among the numbers that can move."""

    def __init__(self, space: FeatureSpace, rows: Table, codes: Floats, seed: int) -> None:
        self._codes, self._box = codes, Rules.resolve(space, rows).box(codes)
        self._free = self._box.movable & space.embedding.is_number
        if len(rows) and not self._free.any():
            raise ValueError("stability shifts numeric features, and these rows have none.")
        directions = np.random.default_rng(seed).standard_normal(codes.shape) * self._free
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        self._directions = directions * space.embedding.scale

    def codes(self, size: float) -> Floats:
        """The rows moved `size` scaled units, and then to the nearest legal values."""
        at, features = np.nonzero(self._free & (size > 0))
        shifted, aims = self._codes.copy(), self._codes + size * self._directions
        shifted[at, features] = self._box.snap(features, at, aims[at, features])
        return shifted
