"""Codes as points in scaled units, where distances, densities and gradients live."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import sqrt

import numpy as np

from scfe import _codes
from scfe._features.feature import Feature, Kind
from scfe._typing import Floats, Ints

SLOT = sqrt(0.5)  # the value in a level's slot, which puts two levels 1 apart
_ALL = slice(None)


class Embedding:
    """The coordinates of a point, in three runs.

    1. One for each number and ordinal: (code − centre) / scale, and 0 if missing.
    2. One slot for each level of each category. A missing or unseen level fills none.
    3. One slot for each level of each ordinal, because a model may treat its levels freely.

    A density sees the first two runs: `density_width` of the `width` coordinates.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self.centre = np.array([feature.centre for feature in features], dtype=np.float64)
        self.scale = np.array([feature.scale for feature in features], dtype=np.float64)
        self.n_levels = np.array([len(feature.levels) for feature in features], dtype=np.int64)
        self.is_category = np.array([f.kind is Kind.CATEGORY for f in features], dtype=bool)
        self.is_number = np.array([f.kind is Kind.NUMBER for f in features], dtype=bool)
        self.medians: Floats = np.full(len(features), np.nan)  # see `with_medians`

        self.n_ranked = int((~self.is_category).sum())
        self.coordinate = np.where(self.is_category, -1, np.cumsum(~self.is_category) - 1)
        self.first_slot = np.full(len(features), -1, dtype=np.int64)
        ordinals = np.flatnonzero(~self.is_category & ~self.is_number)
        slotted = np.concatenate([np.flatnonzero(self.is_category), ordinals])
        sizes = self.n_levels[slotted]
        self.first_slot[slotted] = self.n_ranked + np.cumsum(sizes) - sizes
        self.density_width = self.n_ranked + int(self.n_levels[self.is_category].sum())
        self.width = self.n_ranked + int(sizes.sum())

    def with_medians(self, medians: Floats) -> Embedding:
        """The same, with a δ for giving a missing cell a value."""
        embedding = copy(self)
        embedding.medians = medians
        return embedding

    def points(self, codes: Floats) -> Floats:
        """The float64 point of each row of codes: (n, d) gives (n, width)."""
        axes = self.centre, self.scale, self.coordinate, self.first_slot
        return _codes.points(codes, *axes, self.width, SLOT)

    def density_points(self, codes: Floats) -> Floats:
        """The coordinates that a density sees."""
        return self.points(codes)[:, : self.density_width]

    def delta(self, old: Floats, new: Floats, features: Ints | slice = _ALL) -> Floats:
        """δ for each cell: the scaled move, or 1 for a change of category.

        Given medians, filling a number costs 1 and its move from the median, at right angles.
        """
        scale, is_category = self.scale[features], self.is_category[features]
        shape = np.broadcast(old, new, scale).shape
        return _codes.deltas(old, new, scale, is_category, self.medians[features], shape)
