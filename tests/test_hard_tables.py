"""Tables and constraints that strain the searches."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from support.problems import SPREADS, classifier, refused, table

import scfe


@pytest.mark.parametrize("kind", ["linear", "relu"])
@pytest.mark.parametrize("grids", [{}, {0: 1.0}])
def test_a_pinned_start_never_takes_the_place_of_a_forced_change(kind, grids):
    model, (low, high) = classifier(kind), np.array([3, 4]) * SPREADS[3]
    rows = refused(model, 60)
    rows = rows[rows[:, 3] < low]
    constraints = scfe.Constraints(bounds={3: (low, high)}, multiple_of=grids)
    # So few calls leave the black-box search no way to mend a refused answer.
    explainer = scfe.Explainer(model, max_changes=1, constraints=constraints, max_model_calls=8)
    result = explainer.fit(table()[0]).explain(rows, 1)
    assert not any("did not confirm" in str(row) for row in result)
    rows[:, 3] = high
    assert 0 < result.valid.sum() < len(rows)
    assert_array_equal(result.valid, model.predict(rows) == 1)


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
