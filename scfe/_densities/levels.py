"""A KDE at the points of real rows, which compares levels in place of their one-hot slots."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from scfe import _core
from scfe._features.embedding import Embedding
from scfe._memo import Memo
from scfe._rows import slices
from scfe._solver.dispatch import MOST_WORK, kernels
from scfe._typing import Bools, Floats

_PROBING_WORK = 12  # of probing every number, as a multiple of a value's


class LevelKernels:
    """Equal Gaussian kernels on `centres`. They and the points must be those of real rows."""

    def __init__(
        self, centres: Floats, log_weight: float, precision: float, embedding: Embedding
    ) -> None:
        self._centres, self._log_weight, self._precision = centres, log_weight, precision
        self._n_numbers, self._compiled = embedding.n_ranked, Memo()
        self._first_slot = np.append(0, np.cumsum(embedding.n_levels[embedding.is_category]))
        # About how many operations one point takes, as in `Mixture.work`.
        self.work = len(centres) * (20 + 2 * embedding.n_ranked)

    def log_density(self, points: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """In float64, from sums in `dtype`."""
        return self._evaluate(points, dtype) + self._log_weight

    def level_shares(self, points: Floats) -> Floats:
        """In each level's slot, the share of a point's density that centres of that level give."""
        shares = np.zeros((len(points), self._first_slot[-1] + 1))  # and last, the missing levels
        self._evaluate(points, np.float64, shares)
        return np.hstack([np.zeros((len(points), self._n_numbers)), shares[:, :-1]])

    def rises(self, points: Floats, is_probed: Bools, distance: float) -> Floats:
        """(points, numbers, 2): as one number moves down, and up. It is 0 unless `is_probed`."""
        probed = np.repeat(is_probed[..., None], 2, axis=2).astype(np.float64)
        values = self._evaluate(points, np.float32, probed=probed, distance=distance)
        with np.errstate(invalid="ignore"):
            return np.where(is_probed[..., None], probed - values[:, None, None], 0)

    def _evaluate(
        self,
        points: Floats,
        dtype: DTypeLike,
        shares: Floats | None = None,
        probed: Floats | None = None,
        distance: float = 0.0,
    ) -> Floats:
        table, values = kernels(dtype), np.empty(len(points))
        compiled = self._compiled.get(table, self._compile, table, dtype)
        work = self.work * (1 if probed is None else _PROBING_WORK)
        for part in slices(len(points), MOST_WORK * table.lanes // work):
            rows = np.ascontiguousarray(points[part], dtype=np.float64)
            own_shares = None if shares is None else shares[part]
            own_probes = None if probed is None else probed[part]
            compiled.evaluate(rows, values[part], own_shares, own_probes, distance)
        return values

    def _compile(self, table: _core.KernelTable, dtype: Any) -> _core.KdeRows:
        """The arrays of `KdeRowsJob` in src/kernels.h. Centres of infinite norm pad them."""
        (n, width), panel = self._centres.shape, _core.KDE_ROWS_PANEL * table.lanes
        padded, n_slots = n + -n % panel, width - self._n_numbers
        numbers = np.zeros((padded, self._n_numbers), dtype)
        numbers[:n] = self._centres[:, : self._n_numbers]
        rows, filled = np.nonzero(self._centres[:, self._n_numbers :])
        slots = np.full((len(self._first_slot) - 1, padded), n_slots, dtype)
        slots[self._first_slot.searchsorted(filled, "right") - 1, rows] = filled
        norms = np.full(padded, np.inf, dtype)
        norms[:n] = np.bincount(rows, minlength=n) / 2  # the square of a filled slot is a half
        by_panel = numbers.reshape(padded // panel, panel, self._n_numbers).transpose(0, 2, 1)
        return _core.KdeRows(
            table, np.ascontiguousarray(by_panel), slots, norms, self._first_slot, self._precision
        )
