"""Density gravity: the pull towards a weighted mean of the factual's nearest target rows."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scfe._checks import whole_number
from scfe._densities.base import BuiltInDensity, ClassDensity, DensityContext, centred_rows, spread
from scfe._features.embedding import Embedding
from scfe._solver.arrays import Centres, finite_matrix, held_in
from scfe._solver.terms import PullToCentre, Term
from scfe._typing import Floats

_WEIGHT = 0.5  # the default τ: more gives answers that are more typical, and further away
_LEAST_DISTANCE = 1e-3  # in units of spread: duplicate rows would have an infinite local density


class Gravity(BuiltInDensity):
    """The paper's k-NN term, −‖x − G‖².

    G is the mean of the factual's nearest target rows, each weighted by its local density. It is no
    probability density, so it gives no `plausibility` and allows no `min_plausibility`.

    Parameters
    ----------
    n_neighbors : int, default 3
    """

    def __init__(self, n_neighbors: int = 3) -> None:
        self.n_neighbors = n_neighbors

    def fit(self, rows: ArrayLike) -> Self:
        """Learn the local density of each of `rows`, an array of shape (n, d)."""
        points, origin = centred_rows(rows)
        self._targets, self._origin = self._fitted(points, spread(points)), origin
        return self

    def value_and_grad(
        self, X: ArrayLike, factuals: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """−‖x − G‖² and its gradient, with G held fixed.

        Parameters
        ----------
        X : array of shape (n, d)
        factuals : array of shape (n, d), optional
            The rows whose neighbours place each G. By default, `X` itself.

        Returns
        -------
        value : ndarray of shape (n,)
        gradient : ndarray of shape (n, d)
        """
        self._check_fitted()
        rows = finite_matrix("X", X, len(self._origin))
        starts = rows if factuals is None else finite_matrix("factuals", factuals, rows.shape[1])
        if len(starts) != len(rows):
            raise ValueError(f"factuals has {len(starts)} rows, but X has {len(rows)}.")
        with np.errstate(over="ignore"):
            gap = self._targets.centres(starts - self._origin) - (rows - self._origin)
            return held_in(rows.dtype, -(gap**2).sum(axis=1), 2 * gap)

    def _fitted(self, points: Floats, unit: float) -> _WeightedRows:
        return _WeightedRows(points, whole_number("n_neighbors", self.n_neighbors, least=1), unit)

    def _for_class(self, points: Floats, context: DensityContext) -> ClassDensity:
        return _ClassGravity(self._fitted(points, context.unit), context.embedding)


class _WeightedRows:
    def __init__(self, points: Floats, k: int, unit: float) -> None:
        self._points, self._k = points, min(k, len(points))
        self._centres = Centres(points, np.float64)
        others = self._centres.nearest(points, min(k + 1, len(points)))  # the row itself adds 0
        summed = sum(np.linalg.norm(points[column] - points, axis=1) for column in others.T)
        self._weights = k / np.maximum(summed, k * _LEAST_DISTANCE * unit)

    def centres(self, points: Floats) -> Floats:
        neighbours = self._centres.nearest(points, self._k, threads=1)
        weights = self._weights[neighbours]
        weights /= weights.sum(axis=1, keepdims=True)
        centres = np.zeros(points.shape)
        for column, weight in zip(neighbours.T, weights.T, strict=True):
            centres += weight[:, None] * self._points[column]
        return centres


class _ClassGravity(ClassDensity):
    natural_weight = _WEIGHT

    def __init__(self, targets: _WeightedRows, embedding: Embedding) -> None:
        self._targets, self._embedding = targets, embedding
        self.curvature = np.full(embedding.density_width, 2.0)

    def centres(self, factual_codes: Floats) -> Floats:
        # A search repeats a row for each of its candidates. Find its neighbours only once.
        points = self._embedding.density_points(factual_codes)
        first = np.ones(len(points), bool)
        first[1:] = (points[1:] != points[:-1]).any(axis=1)
        return np.asarray(self._targets.centres(points[first])[np.cumsum(first) - 1])

    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        return np.asarray(-((points - self.centres(factual_codes)) ** 2).sum(axis=1))

    def term(self, *, exact: bool) -> Term:
        return PullToCentre(len(self.curvature))
