"""Finds the corner where two rival classes both just lose.

A step sees one rival, and meeting its margin lets the other win. So where a step has failed, the
next keeps the old plane too: it gets the mixture of the two whose solution lies on both
(Haugazeau's method).
"""

from __future__ import annotations

from copy import copy

import numpy as np

from scfe._kernels.block import Block, Stage
from scfe._search.gradient.solver import Solver
from scfe._typing import Floats

_MOST_OLD_SLOPE = 1e6  # times the new one, which float32 would lose beside more


def with_two_planes(solver: Solver) -> Solver:
    """A twin for full steps, which keeps its answers in `solver`."""
    twin = copy(solver)
    twin.terms = [_MixedMargin(solver), *solver.terms[1:]]
    return twin


class _MixedMargin:
    def __init__(self, solver: Solver) -> None:
        objective, embedding = solver.task.objective, solver.task.objective.embedding
        self._margin, self._clearance = solver.terms[0], solver.problem.clearance
        self._numbers = np.flatnonzero(embedding.is_number)
        self._coordinates = embedding.coordinate[self._numbers]
        self._stiffness = 2 * objective.costs[self._numbers] ** 2
        if objective.density is not None:
            self._stiffness += objective.weight * objective.density.curvature[self._coordinates]
        self._block: Block | None = None
        self._old: Floats = np.empty(0)

    def __call__(self, block: Block) -> list[Stage]:
        block.run(self._margin(block), only_active=True)
        slope = block.read("margin_grad").astype(np.float64)
        if block is self._block:
            slope += self._share_of_old(block, slope)[:, None] * self._old
            block.write("margin_grad", slope)
        self._block, self._old = block, slope
        return []

    def _share_of_old(self, block: Block, slope: Floats) -> Floats:
        """The ratio of the two planes' multipliers, on the numbers that are free to move."""
        delta, lower, upper = (block.read(f)[:, self._numbers] for f in ("delta", "lower", "upper"))
        give = ((delta != 0) & (lower < delta) & (delta < upper)) / self._stiffness
        old, new = self._old[:, self._coordinates], slope[:, self._coordinates]
        a, b, c = (_row_sums(give * x * y) for x, y in ((old, old), (old, new), (new, new)))
        shortfall = self._clearance - block.scalars("margin").astype(np.float64)
        failed = (shortfall > self._clearance / 2) & (a > 0) & (block.scalars("active") != 0)
        with np.errstate(all="ignore"):
            share = block.scalars("gamma") * (c - b * b / a) / shortfall - b / a
            most = _MOST_OLD_SLOPE * np.sqrt(_row_sums(slope**2) / _row_sums(self._old**2))
            return np.where(failed & (share > 0), np.minimum(share, most), 0)


def _row_sums(terms: Floats) -> Floats:
    """In C order, so that a row's sum is the same in any batch."""
    return np.asarray(np.ascontiguousarray(terms).sum(axis=1))
