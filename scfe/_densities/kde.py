"""The log of a Gaussian kernel density estimate."""

from __future__ import annotations

from dataclasses import replace
from math import log, pi, prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.utils.extmath import safe_sparse_dot

from scfe._checks import positive
from scfe._densities.base import SAMPLE_SIZE, ClassDensity, DensityContext, centred_rows, spread
from scfe._densities.levels import LevelKernels
from scfe._densities.mixture import MixtureDensity, MixtureEstimator
from scfe._process import one_thread
from scfe._rows import slices
from scfe._solver.mixture import Mixture
from scfe._typing import Floats

# Scott's rule and maximum likelihood give bandwidths too narrow to guide a search from afar.
_BANDWIDTH = 1.1
_WEIGHT = 3.0  # the default τ, in bandwidths²: more gives more typical, further answers
# In a larger class, cluster centres steer the search. More of them are truer, and slow each step.
_MOST_GUIDE_ROWS = 1024
_LEAST_CENTRES, _MOST_CENTRES = 64, 252
_SUMMARY_ENTRIES = 100_000  # more would not stay in the cache
_SPARSENESS = 32  # sparse products are quicker if under one entry in this many is not 0
_CACHED_ENTRIES, _WIDE = 250_000, 200  # past both, BLAS is quicker than the kernel
_RESOLUTION = 1e-7  # k-means cannot tell apart points nearer than this share of their size
_PAIRS_AT_ONCE = 1 << 20  # bounds the memory of those products


class KDE(MixtureEstimator):
    """A Gaussian kernel density estimate.

    Parameters
    ----------
    bandwidth : float or "auto", default "auto"
        The kernel's standard deviation. "auto" is 1.1 times the root of the mean feature variance.
    exact : bool, default False
        Whether an `Explainer` must sum over every row of a large class. Otherwise cluster
        centres steer the search in a class of over 1,024 rows, and a sample of 8,192 rows gives
        the plausibility in a larger one. `value_and_grad` is always exact.

    Attributes
    ----------
    bandwidth_ : float
        The bandwidth in use.

    Examples
    --------
    >>> value, gradient = KDE(bandwidth=1.0).fit([[0.0], [2.0]]).value_and_grad([[1.0]])
    >>> value.round(4), gradient.round(4) + 0
    (array([-1.4189]), array([[0.]]))
    """

    def __init__(self, bandwidth: float | str = "auto", exact: bool = False) -> None:
        self.bandwidth = bandwidth
        self.exact = exact

    def fit(self, rows: ArrayLike) -> Self:
        """Put one kernel on each of `rows`, an array of shape (n, d)."""
        self._check_options()
        centres, origin = centred_rows(rows)
        self.bandwidth_, self._origin = self._bandwidth(spread(centres)), origin
        self._mixture = _mixture_at(centres, np.ones(len(centres)), self.bandwidth_**2)
        return self

    def _check_options(self) -> None:
        if isinstance(self.bandwidth, str) and self.bandwidth != "auto":
            raise ValueError(f"bandwidth must be a number or 'auto', not {self.bandwidth!r}.")
        if not isinstance(self.exact, bool):
            raise TypeError(f"exact must be True or False, not {self.exact!r}.")

    def _bandwidth(self, unit: float) -> float:
        auto = isinstance(self.bandwidth, str)
        bandwidth = _BANDWIDTH * unit if auto else positive("bandwidth", self.bandwidth)
        if not 1e-150 < bandwidth < 1e150:
            raise ValueError(f"A bandwidth of {bandwidth:g} cannot be squared. Rescale the data.")
        return bandwidth

    def _for_class(self, points: Floats, context: DensityContext) -> ClassDensity:
        self._check_options()
        variance = self._bandwidth(context.unit) ** 2
        mixture = _mixture_at(points, np.ones(len(points)), variance)
        mixture = guide = replace(mixture, first_slot=context.embedding.n_ranked)
        n, is_sparse = len(points), np.count_nonzero(points) * _SPARSENESS < points.size
        rows = sparse.csr_array(points) if is_sparse else points  # as one-hot columns often are
        if not self.exact and n > _MOST_GUIDE_ROWS:
            guide = _summary(rows, variance, context.seed)
        is_wide = is_sparse or (points.size > _CACHED_ENTRIES and points.shape[1] > _WIDE)
        if is_wide and n > 1 and mixture.expands_in(points.dtype):
            reference = _left_out(rows, mixture.log_weights[0], variance)
        else:
            reference = mixture.evaluate(points[:SAMPLE_SIZE], leave_out=n > 1)[0]
        reference += log(n / max(n - 1, 1))
        by_level = LevelKernels(points, mixture.log_weights[0], 1 / variance, context.embedding)
        return MixtureDensity(mixture, guide, reference, _WEIGHT * variance, by_level)


def _mixture_at(centres: Floats, counts: Floats, variance: float) -> Mixture:
    constant = centres.shape[1] / 2 * log(2 * pi * variance)
    return Mixture(centres, np.log(counts / counts.sum()) - constant, 1 / variance)


def _left_out(points: Any, log_weight: float, variance: float) -> Floats:
    """The log sum, at the first points, of all the others' kernels, by matrix products."""
    n, halves = points.shape[0], (points * points).sum(axis=1) / 2
    sums = np.empty(min(n, SAMPLE_SIZE))
    with one_thread():  # one thread is repeatable
        for rows in slices(len(sums), _PAIRS_AT_ONCE // n):
            products = safe_sparse_dot(points[rows], points.T, dense_output=True)
            exponents = (products - halves[rows, None] - halves) / variance
            np.fill_diagonal(exponents[:, rows], -np.inf)
            sums[rows] = logsumexp(exponents, axis=1)
    return sums + log_weight


def _summary(points: Any, variance: float, seed: int) -> Mixture:
    """Kernels on cluster centres, widened by the variance within the clusters."""
    size = min(max(_SUMMARY_ENTRIES // points.shape[1], _LEAST_CENTRES), _MOST_CENTRES)
    with one_thread():  # one thread is repeatable
        # KMeans warns if it has more clusters than distinct points. A projection counts those.
        along = np.sort(points @ np.random.default_rng(seed).normal(size=points.shape[1]))
        size = min(size, 1 + int((np.diff(along) > _RESOLUTION * np.abs(along).max()).sum()))
        clusters = KMeans(size, n_init=1, max_iter=10, random_state=seed).fit(points)
    counts = np.bincount(clusters.labels_, minlength=size).astype(np.float64)
    within_clusters = float(clusters.inertia_) / prod(points.shape)
    return _mixture_at(
        clusters.cluster_centers_[counts > 0], counts[counts > 0], variance + within_clusters
    )
