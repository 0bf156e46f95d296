"""A KDE over categories of many levels, which compares levels in place of their one-hot slots."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from scfe._features.embedding import SLOT, Embedding
from scfe._rows import slices
from scfe._typing import Floats, Ints

# What one pair of rows takes here, counted in coordinates of the compiled kernel.
_PAIR_WORK, _NUMBER_WORK, _CATEGORY_WORK = 48, 3, 8
_PAIRS_AT_ONCE = 1 << 15  # more would not stay in the cache
_LOWEST_EXPONENT = -700.0  # exp is slow where it underflows, and such a kernel adds nothing


class LevelKernels:
    """Equal Gaussian kernels on `centres`. They and the points must be those of real rows.

    A point's result never depends on the other points, which a BLAS product would not promise.
    """

    def __init__(
        self, centres: Floats, log_weight: float, precision: float, embedding: Embedding
    ) -> None:
        self._log_weight, self._precision, self._embedding = log_weight, precision, embedding
        self._numbers = np.ascontiguousarray(centres[:, : embedding.n_ranked])
        self._slots = self._filled_slots(centres, none=embedding.density_width)
        self._norms = (self._slots < embedding.density_width).sum(axis=0) * SLOT**2

    @staticmethod
    def are_quicker(embedding: Embedding) -> bool:
        """Whether they take less time than the compiled kernel, which reads every slot."""
        work = _NUMBER_WORK * embedding.n_ranked + _CATEGORY_WORK * int(embedding.is_category.sum())
        return embedding.density_width > _PAIR_WORK + work

    def log_density(self, points: Floats) -> Floats:
        values = np.empty(len(points))
        for part, kernels, log_unit in self._kernels(points):
            values[part] = np.log(kernels.sum(axis=1)) + log_unit
        return values

    def level_shares(self, points: Floats) -> Floats:
        """In each level's slot, the share of a point's density that centres of that level give."""
        width = self._embedding.density_width
        shares = np.zeros((len(points), width + 1))  # the last column takes the missing levels
        for part, kernels, _ in self._kernels(points):
            kernels /= kernels.sum(axis=1, keepdims=True)
            for row, weights in zip(shares[part], kernels, strict=True):
                row += np.bincount(
                    self._slots.ravel(), np.tile(weights, len(self._slots)), len(row)
                )
        return shares[:, :width]

    def _filled_slots(self, points: Floats, none: int) -> Ints:
        """(categories, points): the coordinate that holds each level, or `none`."""
        embedding = self._embedding
        categories = np.flatnonzero(embedding.is_category & (embedding.n_levels > 0))
        slots = np.empty((len(categories), len(points)), dtype=np.int32)
        for line, feature in zip(slots, categories.tolist(), strict=True):
            first = embedding.first_slot[feature]
            filled = points[:, first : first + embedding.n_levels[feature]] > 0
            line[:] = np.where(filled.any(axis=1), first + filled.argmax(axis=1), none)
        return slots

    def _kernels(self, points: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """For some points at a time: every kernel over the point's largest, and that one's log."""
        slots = self._filled_slots(points, none=-1)  # so that two missing levels share no slot
        norms = (slots >= 0).sum(axis=0) * SLOT**2
        for part in slices(len(points), _PAIRS_AT_ONCE // len(self._numbers)):
            squares = cdist(points[part, : self._embedding.n_ranked], self._numbers, "sqeuclidean")
            squares += self._norms
            for ours, theirs in zip(slots[:, part], self._slots, strict=True):
                squares -= ours[:, None] == theirs  # twice the product of two equal slots is 1
            least = squares.min(axis=1)
            with np.errstate(over="ignore", invalid="ignore"):
                squares -= least[:, None]
                squares *= -self._precision / 2
                log_unit = self._log_weight - self._precision / 2 * (least + norms[part])
            np.fmax(squares, _LOWEST_EXPONENT, out=squares)
            yield part, np.exp(squares, out=squares), log_unit
