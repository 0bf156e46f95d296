"""Forests too large for the masks of src/exact/exits.h still give what trying every row gives."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor

import scfe

pytestmark = pytest.mark.slow
FORESTS = {
    "more leaves than a word has bits": ExtraTreesRegressor(5, random_state=0),
    "more masks than are kept": GradientBoostingRegressor(
        n_estimators=6000, max_depth=2, subsample=0.2, learning_rate=0.01, random_state=0
    ),
}


def with_total(a, b, c):
    return np.column_stack([a, b, c, a + b]).astype(float)


@pytest.mark.parametrize("kind", FORESTS)
def test_the_optimum_under_a_derived_column(kind):
    rng = np.random.default_rng(0)
    every = with_total(*np.indices((45, 45, 3)).reshape(3, -1))
    X = every[rng.choice(len(every), 1500, replace=False)]
    y = np.sin(X[:, 0] / 5) + np.cos(X[:, 3] / 7) + X[:, 2] / 4 + rng.normal(0, 0.5, len(X))
    model = FORESTS[kind].fit(X, y)
    predictions = model.predict(every)
    cut = np.quantile(predictions, 0.97) + 1e-4
    rows = every[rng.choice(np.flatnonzero(predictions < cut), 12)]

    rules = scfe.Constraints(derived={3: "x0 + x1"})
    explainer = scfe.Explainer(
        model, constraints=rules, density=None, penalty=None, infer=False, effort=100
    )
    result = explainer.fit(X).explain(rows, scfe.Range(cut))

    moves = (every[predictions >= cut] - rows[:, None]) / X.std(axis=0)
    least = np.linalg.norm(moves[..., :3], axis=2).min(axis=1)
    np.testing.assert_allclose(result.distance, least)
    assert result.optimal.all()
