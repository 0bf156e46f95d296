"""Trees under a tolerance, against every legal row and each of its perturbations."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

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


@pytest.mark.parametrize("derived", [{}, {1: "2 * x0 + 9000"}])
@pytest.mark.parametrize("way", [1, -1])
def test_a_long_move_that_falls_short_still_passes_a_threshold_at_zero(way, derived):
    """Its edge is so near 0 that subtracting the row's own value would lose it."""
    amounts = np.setdiff1d(np.arange(-3000, 3001), 0)
    X = np.column_stack([amounts, 2.0 * amounts + 9000])
    model = DecisionTreeClassifier().fit(X * [1, 0], way * amounts > 0)
    rows = X[(way * amounts >= -920) & (way * amounts < -890)]
    limits, robust = scfe.Constraints(derived=derived), scfe.Robust(tolerance=0.1)
    options = {"constraints": limits, "robust": robust, "density": None, "infer": False}
    explainer = scfe.Explainer(model, ranges=False, **options).fit(X)
    calls, predict = [], model.predict
    model.predict = lambda table: calls.append(table) or predict(table)
    result = explainer.explain(rows, True)

    moves = way * np.arange(1, 1100)
    is_good = model.predict(np.arange(-3000, 3001)[:, None] * [1, 0])
    short = rows[:, :1] + moves - np.trunc(moves / 10)
    least = moves[is_good[short.astype(int) + 3000].argmax(axis=1)]
    assert (result.status == "found").all() and len(calls) <= 5
    np.testing.assert_array_equal(result.counterfactuals[:, 0], rows[:, 0] + least)
