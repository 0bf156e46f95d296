"""What the public densities share."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from scfe._densities.fitted import ClassDensity, DensityContext
from scfe._densities.mixture import Mixture
from scfe._kernels.arrays import finite_matrix
from scfe._typing import Floats


class BuiltInDensity(BaseEstimator, ABC):  # type: ignore[misc]
    """A density that runs on the compiled kernels."""

    _origin: Floats  # the fitted rows' mean, from which the kernels measure to keep their precision

    @abstractmethod
    def _for_class(self, points: Floats, setting: DensityContext) -> ClassDensity:
        """Fit to one class's points, which are in random order, without changing this object."""

    def _check_fitted(self) -> None:
        if not hasattr(self, "_origin"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")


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
        return self._mixture.value_and_grad(X, self._origin)


def centred_rows(rows: ArrayLike) -> tuple[Floats, Floats]:
    """Checked float64 rows less their mean, and that mean."""
    matrix = finite_matrix("rows", rows).astype(np.float64, copy=False)
    if not len(matrix):
        raise ValueError("rows is empty. A density needs at least one.")
    if np.abs(matrix).max() > 1e150:
        raise ValueError("rows holds values too large to square. Rescale the data.")
    mean = matrix.mean(axis=0)
    return matrix - mean, mean


def spread(points: Floats, n_features: int | None = None) -> float:
    """The root of the mean feature variance, or 1 if nothing varies."""
    return float(np.sqrt(points.var(axis=0).sum() / (n_features or points.shape[1]))) or 1.0
