"""The KDE that compares levels, against the compiled kernel on one-hot points."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier

import scfe
from scfe._densities.base import DensityContext
from scfe._features.embedding import SLOT
from scfe._features.space import FeatureSpace
from scfe._solver.mixture import Mixture
from scfe._tables import as_table


def wide_table(n_numbers):
    rng = np.random.default_rng(0)
    return np.c_[np.arange(300) % 150, rng.integers(3, size=300), rng.normal(size=(300, n_numbers))]


def fitted(n_numbers, bandwidth):
    """A density whose rows miss some cells, and points that do too."""
    table = as_table(wide_table(n_numbers))
    space = FeatureSpace.fit(table, categorical=[0, 1])
    codes, rng = space.encode(table), np.random.default_rng(1)
    codes[rng.uniform(size=codes.shape) < 0.2] = np.nan
    others = rng.permuted(codes, axis=0)
    others[:5, 0] = -1  # an unseen level
    others[5, 2:] = 1e4
    context = DensityContext(space.embedding, 1.0, 0)
    density = scfe.KDE(bandwidth)._for_class(space.embedding.density_points(codes), context)
    return density, space.embedding.density_points(others)


@pytest.mark.parametrize("bandwidth", [0.1, 1.0])
@pytest.mark.parametrize("n_numbers", [0, 2])
def test_values_and_shares_are_those_of_the_one_hot_points(n_numbers, bandwidth):
    density, points = fitted(n_numbers, bandwidth)
    values, gradients = replace(density.mixture, first_slot=None).evaluate(points)
    assert_allclose(density.by_level.log_density(points), values, rtol=1e-10, atol=1e-9)
    shares = (points + gradients * bandwidth**2) / SLOT
    ours = density.by_level.level_shares(points)
    assert_allclose(ours[:, n_numbers:], shares[:, n_numbers:], atol=1e-7)


@pytest.mark.parametrize("n_numbers", [0, 2])
def test_listed_slots_give_the_dense_value_and_gradient(n_numbers, dtype):
    density, points = fitted(n_numbers, 1.0)
    between = (points[6:] + points[:5:-1]).astype(dtype) / 2
    assert density.mixture._slots[0] == n_numbers
    dense = replace(density.mixture, first_slot=None).evaluate(between)
    for ours, theirs in zip(density.mixture.evaluate(between), dense, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n_categories", range(1, 12))
def test_paired_slots_give_the_dense_value_and_gradient(n_categories, dtype):
    """There are several chunks of centres, and every count of slots that has its own loop."""
    rng = np.random.default_rng(n_categories)
    sizes = [4, 3, 2, 3, *[20] * 7][:n_categories]
    X = np.c_[rng.integers(sizes, size=(700, n_categories)), rng.normal(size=(700, 2))]
    space = FeatureSpace.fit(as_table(X), categorical=list(range(n_categories)))
    codes = space.encode(as_table(X))
    codes[rng.uniform(size=codes.shape) < 0.05] = np.nan
    centres = space.embedding.density_points(codes)
    points = ((centres[:40] + centres[-40:]) / 2).astype(dtype)
    dense = Mixture(centres, rng.normal(size=700), 2.0)
    listed = replace(dense, first_slot=2)
    assert (len(listed._slots[2]) > 0) == (n_categories > 1)
    for ours, theirs in zip(listed.evaluate(points), dense.evaluate(points), strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e3 * np.finfo(dtype).eps)


def test_single_precision_is_near_double():
    density, points = fitted(3, 1.0)
    single, double = (density.by_level.log_density(points, t) for t in (np.float32, np.float64))
    assert_allclose(single, double, rtol=1e-5)
    assert (single != double).any()


def test_a_value_does_not_depend_on_the_batch():
    density, points = fitted(7, 1.0)
    alone = [density.log_density(point[None], None)[0] for point in points]
    assert_array_equal(density.log_density(points, None), alone)


@pytest.mark.parametrize("kind", ["function", "tree"])
@pytest.mark.slow
def test_a_search_never_reads_every_slot(kind, monkeypatch):
    X = wide_table(1)
    tree = DecisionTreeClassifier(random_state=0).fit(X, X[:, 2] > 0)
    model = tree if kind == "tree" else lambda rows: tree.predict_proba(rows)
    explainer = scfe.Explainer(model, categorical=[0, 1], max_model_calls=200).fit(X)
    monkeypatch.setattr(Mixture, "evaluate", lambda *_, **__: pytest.fail("one-hot points"))
    answers = explainer.explain(X[:2]).counterfactuals
    assert_array_equal(tree.predict(answers), ~tree.predict(X[:2]))
