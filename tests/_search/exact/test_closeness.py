"""Where the menus are only a sample, or the budget runs out, answers stay near the best."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor

import scfe
from scfe._search.exact.search import ExactSearch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PLAIN = {"density": None, "penalty": None, "infer": False}


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_fine_number_follows_a_rule_with_a_coarse_one(order):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 50_000, 500), rng.integers(1, 100, 500)]).astype(float)
    rows = np.column_stack([np.zeros(20), np.arange(10, 50, 2)])
    weights, needs = np.array([1e-3, 0.01]), 6.5
    model = LinearRegression().fit(X[:, order], X @ weights)
    rules = scfe.Constraints(rules=[f"change(x{order[0]}) <= 100 * x{order[1]}"])
    explainer = scfe.Explainer(model, constraints=rules, **PLAIN).fit(X[:, order])
    result = explainer.explain(rows[:, order], scfe.Range(needs))

    hours = np.arange(1, 100)
    gains = np.floor((needs - weights[1] * hours) / weights[0]) + 1
    answers = np.column_stack([gains, hours])[gains <= 100 * hours]
    least = np.linalg.norm((answers - rows[:, None]) / X.std(axis=0), axis=2).min(axis=1)
    np.testing.assert_allclose(result.distance, least, rtol=2e-3)


def test_the_best_answer_beside_a_broken_rule():
    """The second rule joins the columns that the answer moves, and never binds."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (2000, 5))
    y = 3 * X[:, 0] + 2 * np.cbrt(X[:, 1:4].prod(axis=1))
    model = HistGradientBoostingRegressor(max_iter=40, random_state=0).fit(X, y)
    rows, target = X[(X[:, 0] < 0.7) & (abs(y - 2.6) < 0.1)][:20], scfe.Range(2.9)

    def explain(**rules):
        constraints = scfe.Constraints(**rules)
        explainer = scfe.Explainer(model, constraints=constraints, max_changes=3, **PLAIN)
        return explainer.fit(X).explain(rows, target)

    result = explain(rules=["change(x0) <= 0 or x4 > 5", "x1 + x2 + x3 <= 4"])
    np.testing.assert_allclose(result.distance, explain(decrease_only=[0]).distance, rtol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_the_budget_reaches_the_last_of_many_blocks(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 16))
    y = X @ np.linspace(0.3, 1.5, 16) + np.abs(X[:, 3])
    X = np.column_stack([X, X[:, ::2] + X[:, 1::2]])
    model = MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=30, random_state=seed).fit(X, y)
    derived = {16 + at: f"x{2 * at} + x{2 * at + 1}" for at in range(8)}
    explainer = scfe.Explainer(
        model, constraints=scfe.Constraints(derived=derived), max_changes=4, **PLAIN
    )
    rows, target = X[y < -1][:30], scfe.Range(3)
    usual, patient = (
        explainer.set_params(effort=effort).fit(X).explain(rows, target) for effort in (1, 30)
    )
    assert usual.valid.all()
    assert (usual.distance / patient.distance).mean() < 1.08


@pytest.mark.parametrize("prune", [False, True])
def test_the_search_buys_no_change_that_pruning_would_drop(prune, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.binomial(8, 0.5, (1000, 4)).astype(float)
    X[:, 3] = 2 * X[:, 0]
    model = LinearRegression().fit(X, X[:, 0] + X[:, 3])
    rows, moved, search = np.array([[2.0, 0, 8, 4], [1, 8, 0, 2]]), [], ExactSearch.__call__

    def watched(self, task):
        found = search(self, task)
        moved.append(found.codes != task.codes)
        return found

    monkeypatch.setattr(ExactSearch, "__call__", watched)
    limits = scfe.Constraints(derived={3: "2 * x0"})
    explainer = scfe.Explainer(model, constraints=limits, max_changes=3, infer=False, prune=prune)
    explainer.fit(X).explain(rows, scfe.Range(11))
    assert (moved[0] == [True, not prune, not prune, True]).all()


def test_an_answer_that_needs_the_ends_of_two_blocks_is_found():
    """No move gains anything alone."""
    X = np.random.default_rng(0).uniform(0, 1, (500, 9))
    X = np.column_stack([X, X.reshape(-1, 3, 3).sum(axis=2)])
    model = MLPRegressor(hidden_layer_sizes=(32, 16), max_iter=1).fit(X, X[:, 0])
    for weights in (*model.coefs_, *model.intercepts_):
        weights[:] = 0
    model.coefs_[0][[5, 8], 0], model.intercepts_[0][0] = 1, -1.8
    model.coefs_[0][9:, 1] = model.coefs_[1][0, 0] = model.coefs_[2][0] = 1
    derived = {9 + at: f"x{3 * at} + x{3 * at + 1} + x{3 * at + 2}" for at in range(3)}
    limits = scfe.Constraints(derived=derived)
    explainer = scfe.Explainer(model, constraints=limits, max_changes=2, **PLAIN).fit(X)
    assert explainer.explain(X[X[:, [5, 8]].max(axis=1) < 0.7][:5], scfe.Range(0.1)).valid.all()
