"""Where, in a number's own units, the estimator's input crosses each threshold.

The measured matrix is right only up to rounding, and a value can sit exactly on a threshold. So
the matrix gives a first guess, and bisection on the user's own pipeline gives the exact edge.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scfe._models import NotCompilable
from scfe._models.curves import between
from scfe._models.probing import Prober
from scfe._models.trees.ensemble import Splits
from scfe._typing import Floats, Ints

_WIDENINGS, _GROWTH = 12, 8.0  # how often a bracket around the guess may grow, and by what factor
_HALVINGS = 56  # enough to narrow the widest such bracket to neighbouring floats
_LEAST_SIZE = 1 / 64  # of a feature's scale: keeps a bracket around 0 from having no width
_RESOLUTION = 1e-19  # of a feature's scale: near 0, floats are far closer than could matter
# A threshold beyond these only separates numbers from missing values.
_HUGE_FLOAT32, _HUGE_FLOAT64 = 1e37, 1e299


class Crossings(NamedTuple):
    """Thresholds on inputs that are, up to rounding, `slope` times a feature's code + `offset`."""

    feature: Ints
    input: Ints
    threshold: Floats
    slope: Floats
    offset: Floats


def find_edges(crossings: Crossings, splits: Splits, prober: Prober) -> Floats:
    """For each crossing, the edge such that codes up to it are on one side and the rest beyond.

    It is exact for the values that the column can store, since the pipeline itself is asked.
    Where those are far apart, the edge lies half way, and so holds for whatever rounds to them.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        guess = (turning_point(crossings.threshold, splits) - crossings.offset) / crossings.slope
    far = np.abs(crossings.threshold) > (_HUGE_FLOAT32 if splits.single else _HUGE_FLOAT64)
    edges = np.where(
        far, np.copysign(np.inf, crossings.threshold * np.sign(crossings.slope)), guess
    )
    storable, features = prober.storable, crossings.feature
    is_storable = (edges >= storable.least[features]) & (edges < storable.most[features])
    largest = np.where(storable.is_narrow[features], _HUGE_FLOAT32, _HUGE_FLOAT64)
    index = np.flatnonzero(is_storable & (np.abs(edges) < largest))
    unknown = np.full(len(edges), np.inf)
    brackets = Brackets(crossings, splits, prober, below=-unknown, above=unknown)
    brackets.widen(index, guess)
    edges[index] = brackets.narrow(index)
    return edges


def turning_point(threshold: Floats, splits: Splits) -> Floats:
    """The input at which a comparison turns, given any rounding to float32 before it."""
    if not splits.single:
        return threshold
    under = threshold.astype(np.float32)
    under = np.where(under > threshold, np.nextafter(under, np.float32(-np.inf)), under)
    return np.asarray((under.astype(np.float64) + np.nextafter(under, np.float32(np.inf))) / 2)


@dataclass(frozen=True)
class Brackets:
    """The nearest codes known to lie on each side of each edge. Probing moves them in place."""

    crossings: Crossings
    splits: Splits
    prober: Prober
    below: Floats
    above: Floats

    def widen(self, index: Ints, guess: Floats) -> None:
        """Probe ever further from the guess, until these crossings have both sides."""
        crossings, storable = self.crossings, self.prober.storable
        embedding = self.prober.space.embedding
        size = np.abs(guess) + np.abs(embedding.centre[crossings.feature])
        size += np.abs(crossings.offset / crossings.slope)
        size += embedding.scale[crossings.feature] * _LEAST_SIZE
        spacing = storable.spacing(crossings.feature, size)
        for power in range(_WIDENINGS):
            for sign, known in ((-1, self.below), (1, self.above)):
                open_ = index[np.isinf(known[index])]
                if len(open_):
                    codes = guess[open_] + sign * spacing[open_] * _GROWTH**power
                    self._ask(open_, storable.nearest(crossings.feature[open_], codes))
        if np.isinf(self.above[index] - self.below[index]).any():
            raise NotCompilable("its steps do not move a number in proportion")

    def narrow(self, index: Ints) -> Floats:
        """Bisect these brackets, and return their edges."""
        storable, scale = self.prober.storable, self.prober.space.embedding.scale
        open_ = index
        for _ in range(_HALVINGS):
            below, above = self.below[open_], self.above[open_]
            features = self.crossings.feature[open_]
            middle = storable.nearest(features, below + (above - below) / 2)
            middle[(below < 0) & (above > 0)] = 0
            is_wide = above - below > _RESOLUTION * scale[features]
            is_open = (below < middle) & (middle < above) & is_wide
            open_ = open_[is_open]
            if not len(open_):
                break
            self._ask(open_, middle[is_open])
        below, above = self.below[index], self.above[index]
        fine = np.where(above == 0, np.nextafter(0, -1), below)
        is_coarse = storable.is_coarse[self.crossings.feature[index]]
        return np.where(is_coarse, between(below, above), fine)

    def _ask(self, index: Ints, codes: Floats) -> None:
        crossings = self.crossings
        inputs = self.prober.inputs(crossings.feature[index], codes, crossings.input[index])
        left = self.splits.as_compared(inputs) <= crossings.threshold[index]
        under = left == (crossings.slope[index] > 0)
        self.below[index] = np.where(under, np.maximum(self.below[index], codes), self.below[index])
        self.above[index] = np.where(under, self.above[index], np.minimum(self.above[index], codes))
