"""Tables and constraints that strain the searches."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from support.problems import SPREADS, classifier, refused, table

import scfe
from scfe._densities.base import DensityContext
from scfe._features.space import FeatureSpace
from scfe._search.blackbox.search import BlackBoxSearch
from scfe._tables import as_table


@pytest.mark.parametrize("kind", ["linear", "relu"])
@pytest.mark.parametrize("grids", [{}, {0: 1.0}])
def test_a_pinned_start_never_takes_the_place_of_a_forced_change(kind, grids, monkeypatch):
    monkeypatch.setattr(BlackBoxSearch, "__call__", lambda *_: pytest.fail("the check refused"))
    model, (low, high) = classifier(kind), np.array([3, 4]) * SPREADS[3]
    rows = refused(model, 60)
    rows = rows[rows[:, 3] < low]
    constraints = scfe.Constraints(bounds={3: (low, high)}, multiple_of=grids)
    explainer = scfe.Explainer(model, max_changes=1, constraints=constraints).fit(table()[0])
    result = explainer.explain(rows, 1)
    rows[:, 3] = high
    assert 0 < result.valid.sum() < len(rows)
    assert_array_equal(result.valid, model.predict(rows) == 1)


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


@pytest.mark.slow
@pytest.mark.parametrize("last", [LogisticRegression(), DecisionTreeClassifier(max_depth=2)])
def test_an_encoded_id_takes_bounded_memory(last):
    pd = pytest.importorskip("pandas")
    n = 2500
    X = pd.DataFrame({"x": np.linspace(-1, 1, n), "id": [f"id{i}" for i in range(n)]})
    steps = make_column_transformer((OneHotEncoder(), ["id"]), remainder="passthrough")
    model = make_pipeline(steps, last).fit(X, X.x > 0)
    explainer = scfe.Explainer(model, density=None, n_threads=1).fit(X)
    assert not explainer.search_.startswith("black box")
    rows = pd.concat([X[: n // 2]] * 6)
    tracemalloc.start()
    try:
        result = explainer.explain(rows, True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.valid.all()
    assert peak < len(rows) * n * 8  # one dense copy of the model's inputs
