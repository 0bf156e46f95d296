"""Where, in a number's own units, the estimator's input crosses each threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scfe._models.errors import NotFoldable
from scfe._models.trees.ensemble import Splits
from scfe._models.trees.probe import Probe
from scfe._typing import Bools, Floats, Ints

_WIDENINGS = 12
_HALVINGS = 48
_FAR = 1e37  # a threshold beyond this only parts numbers from missing values


class Crossings(NamedTuple):
    """Thresholds on inputs that are, up to rounding, `slope` times a feature's code + `offset`."""

    feature: Ints
    input: Ints
    threshold: Floats
    slope: Floats
    offset: Floats


def find_edges(crossings: Crossings, splits: Splits, probe: Probe) -> Floats:
    """For each crossing, the edge such that codes up to it are on one side and the rest beyond.

    It is exact for the values that the column can store, since the pipeline itself is asked.
    Where those are far apart, the edge lies half way, and so holds for whatever rounds to them.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        guess = (_turning_point(crossings.threshold, splits) - crossings.offset) / crossings.slope
    far = np.abs(crossings.threshold) > (_FAR if splits.single else 1e299)
    edges = np.where(
        far, np.copysign(np.inf, crossings.threshold * np.sign(crossings.slope)), guess
    )
    storage = _Storage(crossings.feature, probe)
    index = np.flatnonzero((edges >= storage.least) & (edges < storage.most))
    search = _Bracketing(crossings, splits, probe, storage)
    search.widen(index, guess)
    search.halve(index)
    below, above = search.below[index], search.above[index]
    middle = below + (above - below) / 2
    fine = np.where(above == 0, np.nextafter(0, -1), below)
    edges[index] = np.where(storage.is_whole[index] | storage.is_single[index], middle, fine)
    return edges


def _turning_point(threshold: Floats, splits: Splits) -> Floats:
    """The input at which a comparison turns, given any rounding to float32 before it."""
    if not splits.single:
        return threshold
    under = threshold.astype(np.float32)
    under = np.where(under > threshold, np.nextafter(under, np.float32(-np.inf)), under)
    return np.asarray((under.astype(np.float64) + np.nextafter(under, np.float32(np.inf))) / 2)


class _Storage:
    """The values that each crossing's column can hold."""

    def __init__(self, features: Ints, probe: Probe) -> None:
        limits = np.array([_limits(dtype) for dtype in probe.dtypes])
        self.least, self.most = limits[features].T
        self.is_whole = probe.space.whole[features]
        self.is_single = np.array([dtype == np.float32 for dtype in probe.dtypes])[features]

    def nearest(self, index: Ints, values: Floats) -> Floats:
        values = np.clip(values, self.least[index], self.most[index])
        values = np.where(self.is_whole[index], np.rint(values), values)
        with np.errstate(over="ignore"):
            return np.where(self.is_single[index], values.astype(np.float32), values)

    def spacing(self, index: Ints, sizes: Floats) -> Floats:
        gaps = sizes * np.where(self.is_single[index], 2.0**-23, 2.0**-52)
        return np.maximum(gaps, np.where(self.is_whole[index], 0.75, 0))


def _limits(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype.kind in "iu":
        info = np.iinfo(dtype.name)
        return max(info.min, -(2.0**62)), min(info.max, 2.0**62)
    return (-_FAR, _FAR) if dtype == np.float32 else (-1e300, 1e300)


class _Bracketing:
    """The nearest codes known to lie on each side of each edge."""

    def __init__(self, crossings: Crossings, splits: Splits, probe: Probe, storage: _Storage):
        self._crossings, self._splits, self._probe, self._storage = (
            crossings,
            splits,
            probe,
            storage,
        )
        self.below = np.full(len(crossings.input), -np.inf)
        self.above = np.full(len(crossings.input), np.inf)

    def widen(self, index: Ints, guess: Floats) -> None:
        crossings, embedding = self._crossings, self._probe.space.embedding
        size = np.abs(guess) + np.abs(embedding.centre[crossings.feature])
        size += np.abs(crossings.offset / crossings.slope) + embedding.scale[crossings.feature] / 64
        for power in range(_WIDENINGS):
            for sign, known in ((-1, self.below), (1, self.above)):
                open_ = index[np.isinf(known[index])]
                reach = self._storage.spacing(open_, size[open_]) * 8.0**power
                self._ask(open_, self._storage.nearest(open_, guess[open_] + sign * reach))
        if np.isinf(self.above[index] - self.below[index]).any():
            raise NotFoldable("its steps do not move a number in proportion")

    def halve(self, index: Ints) -> None:
        for _ in range(_HALVINGS):
            below, above = self.below[index], self.above[index]
            middle = self._storage.nearest(index, below + (above - below) / 2)
            middle[(below < 0) & (above > 0)] = 0
            # Next to 0 the floats never run out, and none of them matters.
            scale = self._probe.space.embedding.scale[self._crossings.feature[index]]
            open_: Bools = (below < middle) & (middle < above) & (above - below > 1e-19 * scale)
            index = index[open_]
            self._ask(index, middle[open_])

    def _ask(self, index: Ints, codes: Floats) -> None:
        if not len(index):
            return
        crossings = self._crossings
        inputs = self._probe.inputs(crossings.feature[index], codes, crossings.input[index])
        left = self._splits.as_compared(inputs) <= crossings.threshold[index]
        under = left == (crossings.slope[index] > 0)
        self.below[index] = np.where(under, np.maximum(self.below[index], codes), self.below[index])
        self.above[index] = np.where(under, self.above[index], np.minimum(self.above[index], codes))
