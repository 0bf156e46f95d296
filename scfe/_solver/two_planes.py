"""Steps to the corner where two rival classes both just lose."""

from __future__ import annotations

import numpy as np

from scfe._solver.arrays import row_sums
from scfe._solver.problem import Problem
from scfe._solver.terms import Evaluate
from scfe._solver.tiles import Tiles
from scfe._typing import Floats

# The most that an old tangent plane may outweigh the new. More would round the new away in float32.
_MOST_OLD_SLOPE = 1e6


class TwoPlanes:
    """Evaluates a margin, and mixes its last gradient into the new one.

    A step linearises the margin over one rival, and meeting it may let the other win. So after a
    step that ends invalid, the slope becomes a mixture of the old tangent plane and the new, chosen
    so that the next step ends on both (Haugazeau's method). It suits steps of full length only.
    """

    def __init__(self, margin: Evaluate, problem: Problem) -> None:
        self._margin = margin
        self._numbers = np.flatnonzero(~problem.variables.has_slots)
        self._coordinates = problem.variables.coordinate[self._numbers]
        self._hessian = 2 * problem.costs[self._numbers] ** 2
        if problem.density is not None:
            self._hessian += problem.density.weight * problem.density.curvature[self._coordinates]
        self._tiles: Tiles | None = None
        self._old: Floats = np.empty(0)

    def __call__(self, tiles: Tiles) -> None:
        self._margin(tiles)
        slope = tiles.read("margin_grad").astype(np.float64)
        if tiles is self._tiles:
            slope += self._share_of_old(tiles, slope)[:, None] * self._old
            tiles.write("margin_grad", slope)
        self._tiles, self._old = tiles, slope

    def _share_of_old(self, tiles: Tiles, slope: Floats) -> Floats:
        """The ratio of the two planes' multipliers, on the numbers that are free to move."""
        delta, lower, upper = (tiles.read(f)[:, self._numbers] for f in ("delta", "lower", "upper"))
        is_free = (delta != 0) & (lower < delta) & (delta < upper)
        inverse = np.where(is_free, 1 / self._hessian, 0)
        old, new = self._old[:, self._coordinates], slope[:, self._coordinates]
        old_old = row_sums(inverse * old * old)
        old_new = row_sums(inverse * old * new)
        new_new = row_sums(inverse * new * new)
        aim = tiles.scalars("clearance").astype(np.float64)
        shortfall = aim - tiles.scalars("margin").astype(np.float64)
        failed = (shortfall > aim / 2) & (old_old > 0) & (tiles.scalars("active") != 0)
        with np.errstate(all="ignore"):
            across_old = new_new - old_new * old_new / old_old
            share = tiles.scalars("gamma") * across_old / shortfall - old_new / old_old
            most = _MOST_OLD_SLOPE * np.sqrt(row_sums(slope**2) / row_sums(self._old**2))
            return np.where(failed & (share > 0), np.minimum(share, most), 0)
