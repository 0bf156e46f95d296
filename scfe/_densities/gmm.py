"""The log density of a Gaussian mixture that scikit-learn fits."""

from __future__ import annotations

from math import log, pi
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture

from scfe._checks import whole_number
from scfe._densities.base import ClassDensity, DensityContext, centred_rows, spread
from scfe._densities.mixture import MixtureDensity, MixtureEstimator
from scfe._limits import MAX_WEIGHTS, check_limit
from scfe._process import one_thread
from scfe._solver.mixture import Mixture
from scfe._typing import Floats

# Added to each variance, as a share of the mean feature variance. In a search, a component that
# collapses on a constant or discrete feature would forbid every move of it.
_RIDGE, _SEARCH_RIDGE = 1e-6, 0.1
_MOST_STEPS, _TOLERANCE = 100, 1e-3  # of EM, as in scikit-learn


class GMM(MixtureEstimator):
    """A Gaussian mixture.

    Inside an `Explainer`, a tenth of the mean feature variance is added to every variance, so that
    no component collapses on a discrete feature.

    Parameters
    ----------
    n_components : int, default 5
        Fewer are used if there are fewer distinct rows.
    covariance_type : {"diag", "full"}, default "diag"
    """

    def __init__(self, n_components: int = 5, covariance_type: str = "diag") -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type

    def fit(self, rows: ArrayLike) -> Self:
        """Fit the mixture to `rows`, an array of shape (n, d)."""
        points, origin = centred_rows(rows)
        self._mixture, self._origin = self._fitted(points, spread(points), _RIDGE, seed=0), origin
        return self

    def _fitted(self, points: Floats, unit: float, ridge: float, seed: int) -> Mixture:
        if self.covariance_type not in ("diag", "full"):
            raise ValueError(
                f"covariance_type must be 'diag' or 'full', not {self.covariance_type!r}."
            )
        k, width = whole_number("n_components", self.n_components, least=1), points.shape[1]
        k = min(k, len(np.unique(np.round(points / unit, 6), axis=0)))  # or k-means would warn
        if self.covariance_type == "full":
            check_limit(k * width**2, MAX_WEIGHTS, "covariances", "Use covariance_type='diag'.")
        model = GaussianMixture(
            k, covariance_type=self.covariance_type, reg_covar=ridge, random_state=seed
        )
        if len(points) == 1:  # scikit-learn needs two
            points = points.repeat(2, axis=0)
        with one_thread():  # one thread is repeatable
            _fit_quietly(model, points / unit)
        factors = model.precisions_cholesky_ / unit
        diagonals = factors if factors.ndim == 2 else np.diagonal(factors, axis1=1, axis2=2)
        log_weights = np.log(model.weights_) + np.log(diagonals).sum(1) - width / 2 * log(2 * pi)
        return Mixture(
            model.means_ * unit, log_weights, factors**2 if factors.ndim == 2 else factors
        )

    def _for_class(self, points: Floats, context: DensityContext) -> ClassDensity:
        mixture = self._fitted(points, context.unit, _SEARCH_RIDGE, context.seed)
        weight = context.unit**2  # which gives answers about as far as the default KDE's
        return MixtureDensity(mixture, mixture, mixture.evaluate(points)[0], weight)


def _fit_quietly(model: GaussianMixture, points: Floats) -> None:
    """EM, a step at a time. One `fit` would warn if it ran out of steps. A rough fit will do."""
    model.set_params(tol=float(np.finfo(float).max), warm_start=True).fit(points)  # two steps
    for _ in range(_MOST_STEPS - 2):
        before = model.lower_bound_
        if abs(model.fit(points).lower_bound_ - before) < _TOLERANCE:
            break
