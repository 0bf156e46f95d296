"""Each value against a reference or scikit-learn, and each gradient against finite differences."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture
from support import references

import scfe
from scfe._models.head import Layer
from scfe._solver.arrays import Centres
from scfe._solver.network import ACTIVATIONS, Perceptron
from scfe._solver.terms import PullToCentre
from scfe._solver.tiles import Shape, TileFormat, Tiles


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_matches(result, function, X, step=1e-6):
    value, gradient = result
    assert value.dtype == gradient.dtype == X.dtype
    near = (2e-4, 1e-3) if X.dtype == np.float32 else (1e-9, 1e-5)
    assert_allclose(value, function(X.astype(float)), rtol=near[0], atol=near[0])
    slopes = references.finite_differences(function, X, step)
    assert_allclose(gradient, slopes, atol=near[1] * np.abs(slopes).max())


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d"), [(1, 1), (5, 15), (252, 3), (253, 2), (600, 4), (9, 31)])
@pytest.mark.parametrize(("gap", "form"), [(0, "kde"), (3000, "diagonal")])
def test_kde(dtype, n, d, gap, form):
    """Clusters that lie far apart would cancel in the quick form."""
    rows, X = normal(n, d) + 50, normal(19, d, seed=1).astype(dtype) + 50
    rows[1::2] += gap
    kde = scfe.KDE(bandwidth=0.7).fit(rows)
    result = kde.value_and_grad(X)
    assert kde._mixture._pack(np.dtype(dtype))[0] == (form if n > 1 else "kde")
    assert_matches(result, partial(references.log_kde, rows=rows, bandwidth=0.7), X)


@pytest.mark.parametrize("distance", [1e2, 1e6, 1e15])
def test_kde_is_stable_far_from_the_data(dtype, distance):
    rows, X = normal(300, 3), (distance * normal(9, 3, seed=1)).astype(dtype)
    reference = partial(references.log_kde, rows=rows, bandwidth=0.3)
    assert_matches(scfe.KDE(0.3).fit(rows).value_and_grad(X), reference, X, step=1e-7 * distance)


@pytest.mark.parametrize(("n", "gap"), [(2, 0), (600, 0), (600, 3000)])
def test_leave_one_out(dtype, n, gap, monkeypatch):
    monkeypatch.setattr("scfe._solver.tiles._MOST_BYTES", 10_000)  # several parts
    rows = normal(n, 3)
    rows[1::2] += gap
    mixture = scfe.KDE(0.4).fit(rows)._mixture
    values = mixture.evaluate(mixture.centres.astype(dtype), leave_out=True)[0]
    expected = references.log_kde(rows, rows, 0.4, leave_out=True) + np.log((n - 1) / n)
    assert_allclose(values, expected, atol=3e-3 if dtype is np.float32 else 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (3, 4), (2, 17)])
def test_gmm(dtype, covariance, k, d):
    rows = normal(200, d) @ normal(d, d, seed=2) + 9 * (np.arange(200) % k)[:, None]
    rows = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).mean())
    X = (rows[:19] + 0.1 * normal(19, d, seed=1)).astype(dtype)
    reference = GaussianMixture(k, covariance_type=covariance, random_state=0).fit(rows)
    assert_matches(scfe.GMM(k, covariance).fit(rows).value_and_grad(X), reference.score_samples, X)


@pytest.mark.parametrize("k", [1, 3, 20])
def test_gravity(dtype, k):
    rows, factuals, X = normal(300, 3), normal(19, 3, seed=1), normal(19, 3, seed=2).astype(dtype)
    centres = references.gravity_centres(factuals, rows, k)

    def reference(X):
        return -((X - centres) ** 2).sum(axis=1)

    assert_matches(scfe.Gravity(k).fit(rows).value_and_grad(X, factuals), reference, X)
    tiles = Tiles(TileFormat.of(Shape(0, 3, 3, n_centre=3), dtype), len(X), 1)
    tiles.write("point", X)
    tiles.write("centre", centres)
    PullToCentre(3).bind(tiles.format)(tiles)
    assert_matches((tiles.scalars("log_density"), tiles.read("log_density_grad")), reference, X)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (7, 7), (252, 1), (600, 16)])
def test_nearest_neighbours_with_ties_to_the_first(dtype, n, k):
    queries, centres = np.rint(3 * normal(21, 3)), np.rint(3 * normal(n, 3, seed=1))
    order = np.argsort(((queries[:, None] - centres) ** 2).sum(axis=2), kind="stable")
    assert_array_equal(Centres(centres, dtype).nearest(queries, k), order[:, :k])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "leak"), [*((a, 2 * (a == "power")) for a in ACTIVATIONS), ("relu", 0.1)]
)
@pytest.mark.parametrize("widths", [(3, 1), (1, 3), (5, 14, 1), (15, 29, 6, 4)])
@pytest.mark.parametrize("soft", [False, True])
def test_networks(dtype, activation, leak, widths, soft):
    layers = [
        Layer(normal(n_in, n_out) / n_in**0.5, normal(n_out, seed=1), activation, leak)
        for n_in, n_out in pairwise(widths)
    ]
    if activation == "gaussian":  # which is never first, and whose biases follow from its centres
        layers = [each._replace(weights=each.weights / 3) for each in layers]
        layers = [each._replace(biases=-((each.weights / 2) ** 2).sum(axis=0)) for each in layers]
        layers[0] = layers[0]._replace(biases=np.zeros(widths[1]), activation="tanh")
    layers[-1] = layers[-1]._replace(activation="identity")
    X, offsets = normal(19, widths[0], seed=2).astype(dtype), normal(19, widths[1], seed=3) * soft
    if activation == "gaussian":  # far from every centre, finite differences would be only noise
        offsets = offsets / 5
    shape = Shape(0, widths[0], 0, n_offsets=widths[1] if soft else 0)
    tiles = Tiles(TileFormat.of(shape, dtype), len(X), 1)
    tiles.write("point", X)
    if soft:
        tiles.write("offsets", offsets)
    Perceptron(layers, soft).bind(tiles.format)(tiles)
    reference = partial(references.network_margin, layers=layers, soft=soft, offsets=offsets)
    assert_matches((tiles.scalars("margin"), tiles.read("margin_grad")), reference, X)


@pytest.mark.parametrize("density", [scfe.KDE(), scfe.GMM(), scfe.GMM(2, "full"), scfe.Gravity()])
def test_a_row_does_not_depend_on_its_batch(dtype, density):
    X = normal(37, 3, seed=1).astype(dtype)
    X[5] = 1e12
    density.fit(normal(300, 3))
    for whole, part in zip(
        density.value_and_grad(X), density.value_and_grad(X[:6:-1]), strict=True
    ):
        assert_array_equal(whole[:6:-1], part)
