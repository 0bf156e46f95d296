"""The KDE at its own training points, which a plausibility is a rank among."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import scfe
from scfe._densities.base import DensityContext
from scfe._features.space import FeatureSpace
from scfe._tables import as_table


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [1, 1e9])
@pytest.mark.parametrize("n_numbers", [1, 150])
def test_wide_points_give_the_exact_leave_one_out_density(n_numbers, outlier):
    rng, n = np.random.default_rng(0), 1100
    levels = np.eye(100)[rng.integers(100, size=n)]
    points = np.column_stack([rng.normal(size=(n, n_numbers)), levels])
    points[:2, 0] += outlier
    embedding = FeatureSpace.fit(as_table(points)).embedding
    density = scfe.KDE(bandwidth=0.5)._for_class(points, DensityContext(embedding, 1.0, 0))
    exponents = -2 * cdist(points, points, "sqeuclidean")
    np.fill_diagonal(exponents, -np.inf)
    expected = (
        logsumexp(exponents, axis=1) - np.log(n - 1) - points.shape[1] / 2 * np.log(np.pi / 2)
    )
    assert_allclose(density.reference, np.sort(expected), rtol=1e-9)
