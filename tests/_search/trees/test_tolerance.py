"""Trees under a tolerance, against every legal row and each of its perturbations."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

import scfe

SIZE = 24
GRID = np.array(list(itertools.product(range(SIZE), repeat=3)))


def least_distance(row, is_good, tolerance, cap):
    """Whole moves slip by whole steps, so an answer's perturbations are a block of the grid."""
    moves = GRID - row
    for at in np.argsort((moves**2).sum(axis=1)):
        slips = np.floor(tolerance * np.abs(moves[at]) + 1e-9).astype(int)
        low, high = (GRID[at] - slips).clip(0), GRID[at] + slips + 1
        if np.count_nonzero(moves[at]) <= cap and is_good[tuple(map(slice, low, high))].all():
            return np.linalg.norm(moves[at])
    return np.inf


@pytest.mark.parametrize(("seed", "tolerance", "cap"), [(0, 0.25, 2), (1, 0.4, 3), (2, 0.3, 1)])
def test_answers_withstand_every_slip_and_are_near_the_closest_that_do(seed, tolerance, cap):
    rng = np.random.default_rng(seed)
    X = np.vstack([GRID[[0, -1]], rng.permutation(GRID)[:500]])
    y = X.sum(axis=1) + rng.normal(0, 7, len(X)) > 42
    model = GradientBoostingClassifier(n_estimators=30, learning_rate=0.4, random_state=0).fit(X, y)
    is_good = model.predict(GRID).reshape((SIZE,) * 3)
    rows = X[np.argsort(model.decision_function(X))[:200:10]]
    options = {"max_changes": cap, "density": None, "scale": None, "infer": False}
    robust = scfe.Explainer(model, robust=scfe.Robust(tolerance=tolerance), **options).fit(X)
    result = robust.explain(rows, True)
    least = np.array([least_distance(row, is_good, tolerance, cap) for row in rows])
    plain = scfe.Explainer(model, **options).fit(X).explain(rows, True)
    assert (least > plain.distance + 1e-9).sum() >= 5

    found = np.where(result.status == "found", result.distance, np.inf)
    assert (found >= least - 1e-9).all() and (np.isinf(found) == np.isinf(least)).all()
    assert (found <= 1.02 * least).mean() >= 0.9
