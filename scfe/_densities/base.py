"""What every density provides: `BuiltInDensity` to its user, and `ClassDensity` to a search."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from scfe._features.embedding import Embedding
from scfe._solver.arrays import finite_matrix
from scfe._solver.terms import Term
from scfe._typing import Floats, Ints

SAMPLE_SIZE = 8192  # rows of a class that stand for a larger one


class DensityContext(NamedTuple):
    """What a density may know of the whole training set."""

    embedding: Embedding
    unit: float  # the root of the mean feature variance, in scaled units
    seed: int


class ClassDensity(ABC):
    """q̂ on the points of an `Embedding`."""

    natural_weight: float  # the default τ
    scale: float = 1.0  # one unit of q̂, in the units that the user's `density_weight` multiplies
    curvature: Floats  # for each coordinate, a bound on how fast q̂ can curve down
    reference: Floats | None = None  # q̂ on the class's rows, sorted; None if it is no density
    has_estimate = False  # whether `estimate` is quicker than `log_density`

    @abstractmethod
    def log_density(self, points: Floats, factual_codes: Floats) -> Floats:
        """q̂ at each point, in float64."""

    def estimate(self, points: Floats, anchors: Floats, owners: Ints) -> Floats:
        """Roughly q̂ at each point, and the more exactly the nearer it is to `anchors[owners]`."""
        raise NotImplementedError

    @abstractmethod
    def term(self, *, exact: bool) -> Term:
        """q̂ for the solver. Only `exact` forbids a summary."""

    def centres(self, factual_codes: Floats) -> Floats:
        """What that term needs to know of each row: the solver's `Batch.centres`."""
        return np.empty((len(factual_codes), 0))

    def floor(self, quantile: float) -> float:
        assert self.reference is not None
        return float(np.quantile(self.reference, quantile))

    def plausibility(self, log_densities: Floats) -> Floats:
        """The inverse of `floor`."""
        assert self.reference is not None
        return np.interp(log_densities, self.reference, self._quantiles)

    @cached_property
    def _quantiles(self) -> Floats:
        assert self.reference is not None
        return np.linspace(0, 1, len(self.reference))


class BuiltInDensity(BaseEstimator, ABC):  # type: ignore[misc]
    """A density that runs on the compiled kernels."""

    _origin: Floats  # the fitted rows' mean, from which the kernels measure to keep their precision

    @abstractmethod
    def _for_class(self, points: Floats, context: DensityContext) -> ClassDensity:
        """Fit to one class's points, which are in random order, without changing this object."""

    def _check_fitted(self) -> None:
        if not hasattr(self, "_origin"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")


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
