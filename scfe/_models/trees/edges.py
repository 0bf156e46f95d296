"""Where, in a number's own units, the estimator's input crosses each threshold.

The fold's matrix is right only up to rounding, and a value can sit exactly on a threshold. So the
matrix gives a first guess, and bisection on the user's own pipeline gives the exact edge.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from scfe._features.feature import Changes
from scfe._models import NotCompilable
from scfe._models.fold import Fold
from scfe._models.probing import integer_limits
from scfe._models.trees.ensemble import Splits
from scfe._rows import slices
from scfe._tables.table import Table
from scfe._typing import Bools, Floats, Ints

_CELLS_AT_ONCE = 4_000_000  # bounds the memory of one call of the pipeline
_WIDENINGS, _GROWTH = 12, 8.0  # how often a bracket around the guess may grow, and by what factor
_HALVINGS = 56  # enough to narrow the widest such bracket to neighbouring floats
_LEAST_SIZE = 1 / 64  # of a feature's scale: keeps a bracket around 0 from having no width
_RESOLUTION = 1e-19  # of a feature's scale: near 0, floats are far closer than could matter
# A threshold beyond these only separates numbers from missing values.
_HUGE_FLOAT32, _HUGE_FLOAT64 = 1e37, 1e299


class Probe:
    """Runs the pipeline's steps on changed copies of one plain row: one with no missing cell."""

    def __init__(self, fold: Fold, train: Table) -> None:
        space = fold.space
        self.fold, self.space = fold, space
        features = np.arange(len(space.features))
        codes = np.nan_to_num(fold.base_codes)
        self._row = space.decode(train.slice(0, 1), Changes(0 * features, features, codes))
        self.plain_inputs = fold.transform(self._row)
        self.is_sparse = sparse.issparse(
            fold.input_adapter.for_estimator(space.for_model(self._row))
        )
        self.dtypes = [self._row.column(feature.columns[0]).dtype for feature in space.features]

    def inputs(self, features: Ints, codes: Floats, wanted: Ints) -> Floats:
        """For each feature and code, the value that the input in `wanted` then takes.

        Each input depends on one feature alone, so one row serves every feature at once.
        """
        order = np.lexsort((codes, features))
        features, codes, wanted = features[order], codes[order], wanted[order]
        is_new = np.append(True, (np.diff(features) != 0) | (np.diff(codes) != 0))
        rank = np.cumsum(is_new)
        rows = rank - rank[np.searchsorted(features, features)]

        values = np.empty(len(order))
        size = max(1, _CELLS_AT_ONCE // max(self.plain_inputs.size, self._row.n_columns))
        for start in range(0, int(rows.max(initial=-1)) + 1, size):
            here = (rows >= start) & (rows < start + size)
            once = here & is_new
            table = self._row.take(np.zeros(rows[here].max() - start + 1, dtype=np.intp))
            changes = Changes(rows[once] - start, features[once], codes[once])
            inputs = self.fold.transform(self.space.decode(table, changes))
            values[order[here]] = inputs[rows[here] - start, wanted[here]]
        return values

    def along(self, feature: int, codes: Floats, wanted: Ints) -> Floats:
        """(codes, wanted): those inputs, as one feature takes each code."""
        values = np.empty((len(codes), len(wanted)))
        for part in slices(len(codes), _CELLS_AT_ONCE // self.plain_inputs.size):
            rows = np.arange(part.stop - part.start)
            changes = Changes(rows, np.full(len(rows), feature), codes[part])
            table = self.space.decode(self._row.take(0 * rows), changes)
            values[part] = self.fold.transform(table)[:, wanted]
        return values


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
    far = np.abs(crossings.threshold) > (_HUGE_FLOAT32 if splits.single else _HUGE_FLOAT64)
    edges = np.where(
        far, np.copysign(np.inf, crossings.threshold * np.sign(crossings.slope)), guess
    )
    storage = _StorableValues(crossings.feature, probe)
    index = np.flatnonzero((edges >= storage.least) & (edges < storage.most))
    search = _Bracketing(crossings, splits, probe, storage)
    search.widen(index, guess)
    edges[index] = search.edges(index)
    return edges


def narrow_edges(
    crossings: Crossings, splits: Splits, probe: Probe, below: Floats, above: Floats
) -> tuple[Floats, Floats, Floats]:
    """The edges between codes known to lie on each side, and the nearest such codes."""
    search = _Bracketing(crossings, splits, probe, _StorableValues(crossings.feature, probe))
    search.below, search.above = below, above
    return search.edges(np.arange(len(below))), search.below, search.above


def _turning_point(threshold: Floats, splits: Splits) -> Floats:
    """The input at which a comparison turns, given any rounding to float32 before it."""
    if not splits.single:
        return threshold
    under = threshold.astype(np.float32)
    under = np.where(under > threshold, np.nextafter(under, np.float32(-np.inf)), under)
    return np.asarray((under.astype(np.float64) + np.nextafter(under, np.float32(np.inf))) / 2)


class _StorableValues:
    """The values that each crossing's column can hold."""

    def __init__(self, features: Ints, probe: Probe) -> None:
        limits = np.array([_limits(dtype) for dtype in probe.dtypes])
        self.least, self.most = limits[features].T
        self.is_whole = probe.space.whole[features]
        self.is_single = np.array([dtype == np.float32 for dtype in probe.dtypes])[features]
        steps = [0.0 if f.places is None else 10.0**-f.places for f in probe.space.features]
        self._step = np.maximum(np.array(steps)[features], self.is_whole)

    def nearest(self, index: Ints, values: Floats) -> Floats:
        values = np.clip(values, self.least[index], self.most[index])
        values = np.where(self.is_whole[index], np.rint(values), values)
        with np.errstate(over="ignore"):
            return np.where(self.is_single[index], values.astype(np.float32), values)

    def spacing(self, index: Ints, sizes: Floats) -> Floats:
        gaps = sizes * np.where(self.is_single[index], 2.0**-23, 2.0**-52)
        # A step of 0.75 rounds to the next whole number or decimal.
        return np.asarray(np.maximum(gaps, 0.75 * self._step[index]))


def _limits(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return integer_limits(dtype)
    return (-_HUGE_FLOAT32, _HUGE_FLOAT32) if dtype == np.float32 else (-1e300, 1e300)


class _Bracketing:
    """The nearest codes known to lie on each side of each edge."""

    def __init__(
        self, crossings: Crossings, splits: Splits, probe: Probe, storage: _StorableValues
    ):
        self._crossings, self._splits = crossings, splits
        self._probe, self._storage = probe, storage
        self.below = np.full(len(crossings.input), -np.inf)
        self.above = np.full(len(crossings.input), np.inf)

    def widen(self, index: Ints, guess: Floats) -> None:
        crossings, embedding = self._crossings, self._probe.space.embedding
        size = np.abs(guess) + np.abs(embedding.centre[crossings.feature])
        size += (
            np.abs(crossings.offset / crossings.slope)
            + embedding.scale[crossings.feature] * _LEAST_SIZE
        )
        for power in range(_WIDENINGS):
            for sign, known in ((-1, self.below), (1, self.above)):
                open_ = index[np.isinf(known[index])]
                reach = self._storage.spacing(open_, size[open_]) * _GROWTH**power
                self._ask(open_, self._storage.nearest(open_, guess[open_] + sign * reach))
        if np.isinf(self.above[index] - self.below[index]).any():
            raise NotCompilable("its steps do not move a number in proportion")

    def edges(self, index: Ints) -> Floats:
        self._halve(index)
        below, above, storage = self.below[index], self.above[index], self._storage
        middle = below + (above - below) / 2
        fine = np.where(above == 0, np.nextafter(0, -1), below)
        return np.where(storage.is_whole[index] | storage.is_single[index], middle, fine)

    def _halve(self, index: Ints) -> None:
        for _ in range(_HALVINGS):
            below, above = self.below[index], self.above[index]
            middle = self._storage.nearest(index, below + (above - below) / 2)
            middle[(below < 0) & (above > 0)] = 0
            scale = self._probe.space.embedding.scale[self._crossings.feature[index]]
            open_: Bools = (
                (below < middle) & (middle < above) & (above - below > _RESOLUTION * scale)
            )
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
