"""The gradient search against exhaustive search, with the objective computed afresh."""

from itertools import combinations, product

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import references
from support.problems import OwnDensity, OwnModel, OwnPenalty, classifier, refused, scaled, table
from support.references import POWERS

import scfe
from scfe import Constraints, Lp, LpBall

pytestmark = pytest.mark.usefixtures("shared_forms")
X, y = table()
MEMBERS, TAU = scaled(X[y == 1]), 1.5
GRID = list(np.linspace(X.min(axis=0), X.max(axis=0), 31).T)
DENSITIES = {
    "none": (None, lambda Z, row: 0),
    "kde": (scfe.KDE(1.0), lambda Z, row: references.log_kde(Z, MEMBERS, 1.0)),
    "knn": ("knn", lambda Z, row: -((Z - references.gravity_centres(row, MEMBERS, 3)) ** 2).sum(1)),
    "own": (OwnDensity(), lambda Z, row: -((Z - MEMBERS.mean(axis=0)) ** 2).sum(axis=1) / 2),
}


def every_change(row, values, m):
    """Every row that sets at most m cells to one of their `values`."""
    blocks = []
    for support in combinations(range(len(row)), m):
        axes = [[cell, *values[j]] if j in support else [cell] for j, cell in enumerate(row)]
        blocks.append(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(row)))
    return np.concatenate(blocks)


def assert_near_optimal(result, allowed, objective, values=GRID, m=2):
    """Nine answers in ten come within 2% of the best candidate, and no solvable row is missed."""
    close = []
    for row, answer, status, distance in zip(
        result.factuals, result.counterfactuals, result.status, result.distance, strict=True
    ):
        candidates = every_change(row, values, m)
        candidates = candidates[allowed(candidates)]
        costs = objective(candidates, row)
        if not np.isfinite(costs).any():
            continue
        assert status == "found"
        close.append(objective(answer[None], row)[0] <= costs.min() + 0.02 * distance**2 + 2e-3)
    assert len(close) >= 5
    assert np.mean(close) >= 0.9


def objective_with(log_density=DENSITIES["none"][1], penalty=None, costs=1):
    def objective(rows, row):
        delta = scaled(rows - row)
        value = ((costs * delta) ** 2).sum(axis=1) - TAU * log_density(
            scaled(rows), scaled(row[None])
        )
        if penalty is None:
            return value
        size = references.raised(delta, penalty.p).sum(axis=1)
        if isinstance(penalty, Lp):
            return value + penalty.weight * size
        return np.where(size <= penalty.radius, value, np.inf)

    return objective


def explain(model, density="none", **options):
    options = {"max_changes": 2, "density": DENSITIES[density][0], "density_weight": TAU} | options
    return scfe.Explainer(model, **options).fit(X, y).explain(refused(model), 1)


def accepts(model):
    return lambda rows: model.predict(rows) == 1


@pytest.mark.slow
@pytest.mark.parametrize("density", DENSITIES)
@pytest.mark.parametrize("kind", ["linear", "relu"])
def test_each_density(kind, density):
    model = classifier(kind)
    objective = objective_with(DENSITIES[density][1])
    assert_near_optimal(explain(model, density), accepts(model), objective)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty",
    [*(Lp(p, 1) for p in POWERS), LpBall(1 / 2, 1.8), LpBall(2 / 3, 1.8), LpBall(1, 1.8)],
    ids=repr,
)
@pytest.mark.parametrize("density", ["none", "knn"])
def test_each_penalty(penalty, density):
    model = classifier("tanh")
    objective = objective_with(DENSITIES[density][1], penalty)
    assert_near_optimal(explain(model, density, penalty=penalty), accepts(model), objective)


def test_the_users_own_penalty():
    model = classifier("tanh")
    result = explain(model, penalty=OwnPenalty())
    assert_near_optimal(result, accepts(model), objective_with(penalty=Lp(1, 1)))


def test_the_users_own_model():
    model = OwnModel()
    explainer = scfe.Explainer(model, max_changes=2, density=None).fit(X)
    result = explainer.explain(X[model.margin(X) < 0][:20], "yes")
    assert explainer.search_.startswith("gradient")
    assert_near_optimal(result, lambda rows: model.margin(rows) > 0, objective_with())


@pytest.mark.slow
def test_costs_weigh_the_distance_and_not_the_density():
    model, costs = classifier("relu"), np.array([3, 1, 0.3, 1])
    result = explain(model, "kde", constraints=Constraints(costs=dict(enumerate(costs))))
    assert_near_optimal(result, accepts(model), objective_with(DENSITIES["kde"][1], costs=costs))


@pytest.mark.slow
def test_the_floor():
    model, log_density = classifier("relu"), DENSITIES["kde"][1]
    floor = np.quantile(references.log_kde(MEMBERS, MEMBERS, 1.0, leave_out=True), 0.5)

    def allowed(rows):
        return accepts(model)(rows) & (log_density(scaled(rows), None) >= floor)

    result = explain(model, "kde", density_weight=0, min_plausibility=0.5)
    assert_near_optimal(result, allowed, objective_with())


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [None, Lp(0, 1), Lp(1 / 2, 1), LpBall(1, 2.5)], ids=repr)
@pytest.mark.parametrize("field", ["multiple_of", "allowed"])
@pytest.mark.parametrize("listed", [2, 4])
def test_grids_and_lists(field, listed, penalty):
    model, steps = classifier("tanh"), dict(enumerate([0.5, 10, 1 / 32, 2][:listed]))
    levels = {
        j: step * np.arange(np.ceil(GRID[j][0] / step), GRID[j][-1] / step)
        for j, step in steps.items()
    }
    rules = Constraints(**{field: steps if field == "multiple_of" else levels})
    result = explain(model, penalty=penalty, constraints=rules)
    values = dict(enumerate(GRID)) | levels
    assert_near_optimal(result, accepts(model), objective_with(penalty=penalty), values)


@pytest.mark.slow
@pytest.mark.parametrize("m", [1, 2, 3])
def test_categories_ordinals_and_whole_numbers(m, monkeypatch):
    rng, levels = np.random.default_rng(0), np.arange(5.0)
    rows = np.array(list(product(levels, repeat=4)))
    labels = sum(rng.normal(size=5)[rows[:, j].astype(int)] for j in range(3)) + rows[:, 3] / 2 > 2
    encode = make_column_transformer((OneHotEncoder(), [0, 1, 2]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(rows, labels)
    kinds = {"categorical": [0, 1], "ordinal": {2: list(levels)}, "integer": [3]}
    explainer = scfe.Explainer(model, max_changes=m, density=None, **kinds).fit(rows)
    result = explainer.explain(rng.permutation(rows[~model.predict(rows)])[:40], True)
    assert explainer.search_.startswith("gradient")

    def objective(new, row):
        return (new != row)[:, :2].sum(axis=1) + ((new - row)[:, 2:] ** 2).sum(
            axis=1
        ) / levels.var()

    assert_near_optimal(result, model.predict, objective, [levels] * 4, m)
    monkeypatch.undo()  # the proofs are the exact search's
    result = explainer.fit(rows).explain(result.factuals, True)
    for row, status in zip(result.factuals, result.status, strict=True):
        assert (status == "infeasible") != model.predict(every_change(row, [levels] * 4, m)).any()
