"""Where the menus are only a sample, or the budget runs out, answers stay near the best."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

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


def test_a_weak_number_joins_to_spare_a_coarse_one_a_step():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 73, 1000), rng.uniform(20, 120, 1000)])
    X = np.column_stack([X, X[:, 0] * X[:, 1] / 1000])
    model = LinearRegression().fit(X, X[:, 0] + 0.1 * X[:, 1])
    rows = X[(X[:, 0] < 15) & (X[:, 1] < 100)][:100]
    limits = scfe.Constraints(derived={2: "x0 * x1 / 1000"})
    result = scfe.Explainer(model, constraints=limits, **PLAIN).fit(X).explain(rows, scfe.Range(35))

    steps = np.arange(73) - rows[:, :1]
    rises = np.maximum(10 * (35 - np.arange(73)) - rows[:, 1:2], 0)
    least = np.hypot(steps / X[:, 0].std(), rises / X[:, 1].std()).min(axis=1)
    assert (result.distance <= 1.01 * least).mean() >= 0.95


def test_a_joint_move_reaches_the_end_of_the_box():
    """A ratio gains most where its divisor is least. The last column is a dearer way."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 100, (5000, 4))
    X = np.column_stack([X, X[:, :3].sum(axis=1) / X[:, 3], rng.normal(size=5000)])
    model = LinearRegression().fit(X, X[:, 4] + 15 * X[:, 5])
    rows = X[(X[:, :3].sum(axis=1) < 120) & (abs(X[:, 3] - 15) < 5) & (abs(X[:, 5]) < 0.5)][:30]
    rows[:, 5] = 0
    limits = scfe.Constraints(
        derived={4: "(x0 + x1 + x2) / x3"}, bounds={3: (1, 100), 5: (-20, 20)}
    )
    explainer = scfe.Explainer(model, constraints=limits, max_changes=2, **PLAIN)
    result = explainer.fit(X).explain(rows, scfe.Range(130))

    scale, lack = X.std(axis=0), 130 - rows[:, :3].sum(axis=1, keepdims=True)
    rises = np.where(rows[:, :3] + lack <= X[:, :3].max(axis=0), lack / scale[:3], np.inf)
    least = np.hypot((rows[:, 3] - 1) / scale[3], rises.min(axis=1))
    assert np.isfinite(least).sum() > 25 and (result.distance <= 1.02 * least).all()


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


@pytest.mark.parametrize(
    ("formula", "least_x1"), [("x0 / x1", 0.5), ("x0 / x1", 0), ("round(x0 / x1, 2)", 0.5)]
)
@pytest.mark.parametrize("held", [0, 1])
def test_an_input_stops_at_the_threshold_of_a_derived_column(formula, least_x1, held):
    """The model accepts a band of the ratio that is far narrower than a sample's spacing."""
    X = np.random.default_rng(0).uniform(0.5, 20, (20_000, 2))
    ratio = np.round(X[:, 0] / X[:, 1], 2 if "round" in formula else 13)
    X = np.column_stack([X, ratio])
    model = DecisionTreeRegressor().fit(X, (ratio > 1.505) & (ratio < 1.515))
    limits = scfe.Constraints(derived={2: formula}, immutable=[held], bounds={1: (least_x1, 20)})
    rows = X[(X[:, 0] < 10) & (X[:, 1] < 12) & (abs(ratio - 1.5) > 0.2)][:40]
    result = scfe.Explainer(model, constraints=limits, **PLAIN).fit(X).explain(rows, scfe.Range(1))

    x0, x1, own = rows.T
    edge = np.where(own < 1.5, 1.505, 1.515)
    moved = abs(x0 / edge - x1) if held == 0 else abs(x1 * edge - x0)
    is_in_box = x0 / edge > least_x1 if held == 0 else x1 * edge > 0.5
    assert is_in_box.sum() > 30
    least = moved / X[:, 1 - held].std()
    np.testing.assert_allclose(result.distance[is_in_box], least[is_in_box], rtol=5e-3)


@pytest.mark.parametrize("weight", [1, 3])
def test_a_whole_input_stops_at_the_threshold_of_a_whole_derived_column(weight):
    X = np.random.default_rng(0).integers(0, 3000, (30_000, 2))
    X = np.column_stack([X, weight * X[:, 0] + X[:, 1]])
    model = DecisionTreeRegressor().fit(X, abs(X[:, 2] - 3000) <= 1)
    limits = scfe.Constraints(derived={2: f"{weight} * x0 + x1"}, immutable=[1])
    rows = X[abs(X[:, 2] - 3000) > 1][:60]
    result = scfe.Explainer(model, constraints=limits, **PLAIN).fit(X).explain(rows, scfe.Range(1))

    x0 = np.arange(3000)
    moves = np.where(abs(weight * x0 + rows[:, 1:2] - 3000) <= 1, abs(x0 - rows[:, :1]), np.inf)
    np.testing.assert_allclose(result.distance, moves.min(axis=1) / X[:, 0].std())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("cap", "effort"), [(2, 1), (3, 10)])
def test_a_thinned_menu_keeps_the_thresholds_that_gain(cap, effort, seed):
    """The model does not read the derived column, so the tree search alone gives the optimum."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (3000, 3))
    y = np.sin(9 * X).sum(axis=1) + rng.normal(0, 0.3, len(X))
    X = np.column_stack([X, X.sum(axis=1)])
    booster = HistGradientBoostingRegressor(max_iter=60, max_depth=4, random_state=seed)
    model = make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), booster).fit(X, y)
    rows, target = X[abs(model.predict(X) - 0.5) < 0.5][:100], scfe.Range(1.6)

    def distances(effort, **limits):
        explainer = scfe.Explainer(model, constraints=scfe.Constraints(**limits), **PLAIN)
        explainer.set_params(max_changes=cap, effort=effort).fit(X)
        return explainer.explain(rows, target).distance

    found, least = distances(effort, derived={3: "x0 + x1 + x2"}), distances(100, immutable=[3])
    assert (found <= 1.01 * least).mean() >= 0.95
