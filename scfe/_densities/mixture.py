"""What a KDE and a GMM share once they are fitted."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from scfe._densities.base import BuiltInDensity, ClassDensity
from scfe._densities.levels import LevelKernels
from scfe._solver.arrays import finite_matrix, held_in
from scfe._solver.mixture import SINGLE_RANGE, Mixture
from scfe._solver.terms import Term
from scfe._typing import Floats, Ints


class MixtureDensity(ClassDensity):
    """A KDE or a GMM. `guide` is a cheaper mixture that may steer the search in its place.

    `by_level` is a KDE's `mixture` again, in a form that is quicker on the points of real rows.
    """

    def __init__(
        self,
        mixture: Mixture,
        guide: Mixture,
        reference: Floats,
        weight: float,
        by_level: LevelKernels | None = None,
    ) -> None:
        self.by_level, work = by_level, mixture.work if by_level is None else by_level.work
        self.has_estimate = 2 * guide.work < work
        self.mixture, self._guide, self.reference = mixture, guide, np.sort(reference)
        self.natural_weight, self.curvature = weight, mixture.curvature()

    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        if self.by_level is not None:
            return self.by_level.log_density(points)
        return self.mixture.evaluate(points, threads=1)[0]

    def estimate(self, points: Floats, anchors: Floats, owners: Ints) -> Floats:
        """The guide, corrected to have the true value and gradient at each anchor."""
        value, gradient = self.mixture.evaluate(anchors, threads=1)
        rough_value, rough_gradient = self._guide.evaluate(anchors, threads=1)
        tilt = ((gradient - rough_gradient)[owners] * (points - anchors[owners])).sum(axis=1)
        correction = (value - rough_value)[owners] + tilt
        return np.asarray(self._guide.evaluate(points, threads=1)[0] + correction)

    def term(self, *, exact: bool) -> Term:
        return self.mixture if exact else self._guide


class MixtureEstimator(BuiltInDensity):
    """A built-in density that is a Gaussian mixture."""

    _mixture: Mixture

    def value_and_grad(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """The normalised log density and its gradient, stable however far from the data.

        Parameters
        ----------
        X : array of shape (n, d)
            float32 gives float32, and anything else float64.

        Returns
        -------
        value : ndarray of shape (n,)
        gradient : ndarray of shape (n, d)
        """
        self._check_fitted()
        rows = finite_matrix("X", X, len(self._origin))
        with np.errstate(over="ignore", invalid="ignore"):
            points = rows - self._origin
            if rows.dtype == np.float64 or not self._mixture.suits_single:
                return held_in(rows.dtype, *self._mixture.evaluate(points))
            values, gradients = self._mixture.evaluate(points.astype(np.float32))
            if np.abs(points).max(initial=0) > SINGLE_RANGE:
                # Only the far rows are redone in float64, so that no row affects another.
                far = np.abs(points).max(axis=1) > SINGLE_RANGE
                values[far], gradients[far] = self._mixture.evaluate(points[far])
        return held_in(rows.dtype, values, gradients)
