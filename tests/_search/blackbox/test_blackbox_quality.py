"""The black-box search against closed forms and exhaustive search."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC
from support.black_boxes import Problem

from scfe import Constraints, Lp, LpBall, Range

UNIFORM = np.random.default_rng(0).uniform(size=(600, 10))
LATTICE = np.random.default_rng(1).integers(0, 9, size=(400, 4))


def plane(d, n_rows=5):
    """Weights, training rows, and rows on the wrong side of the plane through the origin."""
    rng = np.random.default_rng(d)
    weights = rng.normal(size=d)
    weights /= np.linalg.norm(weights)
    rows = 0.5 * rng.normal(size=(n_rows, d))
    rows -= np.outer(rows @ weights + rng.uniform(0.3, 0.8, n_rows), weights)
    return weights, rng.normal(size=(500, d)), rows


def to_plane(weights, train, rows, m):
    """The least squared distance to the plane in m features."""
    return (rows @ weights) ** 2 / np.sort((weights * train.std(axis=0)) ** 2)[-m:].sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "m", "budget"),
    [(10, 1, "auto"), (10, 3, "auto"), (10, 10, "auto"), (60, 60, "auto"), (5, 2, 20), (10, 9, 50)],
)
def test_a_linear_model_is_near_its_closed_form(d, m, budget):
    weights, train, rows = plane(d)
    problem = Problem(lambda X: expit(X @ weights), train, rows, max_changes=m, budget=budget)
    problem.solve()
    slack = 1.02 if budget == "auto" else 1.15
    assert (problem.values < slack * to_plane(weights, train, rows, m)).all()


@pytest.mark.slow
@pytest.mark.parametrize("m", [3, 10])
def test_an_oblique_boundary_is_followed_from_labels_alone(m):
    weights, train, rows = plane(10)
    problem = Problem(lambda X: X @ weights > 0, train, rows, max_changes=m)
    problem.solve()
    assert (problem.values < 1.04 * to_plane(weights, train, rows, m)).all()


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, -1])
def test_a_narrow_range_is_hit_from_either_side(side):
    weights, train, rows = plane(10)
    problem = Problem(lambda X: side * X @ weights, train, rows, goal=Range(0, 1e-4), max_changes=2)
    problem.solve()
    assert (problem.values < 1.02 * to_plane(weights, train, rows, 2)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "n_conditions", "target_rows", "budget", "slack"),
    [
        (10, 3, True, "auto", 1.02),
        (10, 5, False, "auto", 1.02),
        (1000, 3, True, 1500, 1.05),
        (4, 2, True, 50, 1.25),
    ],
)
def test_a_conjunction_ends_at_its_corner(d, n_conditions, target_rows, budget, slack):
    rng = np.random.default_rng(d)
    train, rows = rng.uniform(size=(600, d)), rng.uniform(size=(3, d))
    used, signs = rng.choice(d, n_conditions, replace=False), rng.choice([-1, 1], n_conditions)
    rows[:, used] = 0.5 - signs * rng.uniform(0.05, 0.4, (3, n_conditions))

    def rule(X):
        return ((X[:, used] - 0.5) * signs > 0.1).all(axis=1)

    problem = Problem(
        rule, train, rows, target_rows=target_rows, budget=budget, max_changes=n_conditions
    )
    problem.solve()
    corner = (((0.5 + 0.1 * signs - rows[:, used]) / train.std(axis=0)[used]) ** 2).sum(axis=1)
    assert (problem.values < slack * corner).all()


def test_two_moves_that_gain_only_together_are_found_in_few_calls():
    def rule(X):
        return (X[:, 2] > 0.6) & (X[:, 7] > 0.6)

    rows = UNIFORM[(UNIFORM[:, [2, 7]] < 0.5).all(axis=1)][:10]
    problem = Problem(rule, UNIFORM, rows, budget=16, max_changes=2)
    assert problem.solve().solved.all()


def test_a_thin_window_is_found():
    problem = Problem(lambda X: np.abs(X[:, 3] - 0.7) < 0.005, UNIFORM, UNIFORM[:5] / 2)
    problem.solve()
    np.testing.assert_allclose(problem.answers[:, 3], 0.695, atol=1e-3)


@pytest.mark.slow
def test_a_rule_on_levels_and_whole_numbers():
    rng = np.random.default_rng(0)
    train = pd.DataFrame(
        {
            "job": rng.choice(list("abcdefgh"), 500),
            "grade": pd.Categorical(rng.choice(list("LMH"), 500), list("LMH"), ordered=True),
            "age": rng.integers(18, 80, 500),
            "debt": rng.uniform(size=500),
        }
    )
    rows = train[(train["job"] != "f") & (train["grade"] == "L") & (train["age"] < 40)][:5]
    problem = Problem(lambda X: (X.job == "f") & (X.grade >= "M") & (X.age > 50), train, rows)
    problem.solve()
    expected = rows.assign(job="f", grade="M", age=51).astype(rows.dtypes)
    pd.testing.assert_frame_equal(problem.answers, expected, check_exact=True)


class Bump:
    """A log density with its peak off the centre of the data."""

    has_estimate = False

    def log_density(self, points, factuals):
        return -0.5 * ((points - [0.8, -0.5, 0.5, 0]) ** 2).sum(axis=1)


class Uphill:
    """A penalty of the user's own: rises cost extra, and the first feature may not move far."""

    def value(self, delta):
        return np.where(np.abs(delta[:, 0]) > 1, np.inf, 2 * np.maximum(delta, 0).sum(axis=1))


@pytest.fixture(scope="module", params=["svc", "forest"])
def lattice_model(request):
    """A model of four whole numbers, as a table of all its outputs."""
    a, b, c, d = LATTICE.T
    labels = a * b / 4 + 3 * np.sin(c) + d / 2 > 8
    every = np.array(list(product(range(9), repeat=4)))
    if request.param == "svc":
        outputs = expit(SVC(C=10).fit(LATTICE, labels).decision_function(every))
    else:
        forest = RandomForestClassifier(15, random_state=0).fit(LATTICE, labels)
        outputs = forest.predict_proba(every)[:, 1]
    table = outputs.reshape(9, 9, 9, 9)
    return (lambda X: table[tuple(X.T)]), every[outputs > 0.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "terms",
    [
        {"max_changes": 1},
        {"max_changes": 2},
        {"penalty": Lp(0, 0.5)},
        {"penalty": Lp(1 / 2, 1.0)},
        {"penalty": LpBall(0, 2)},
        {"penalty": LpBall(1, 2.0)},
        {"penalty": Uphill()},
        {"max_changes": 3, "density": Bump(), "weight": 2.0},
        {"max_changes": 2, "density": Bump(), "floor": -1.0},
    ],
    ids=lambda terms: "-".join(map(str, terms)),
)
def test_the_objective_matches_exhaustive_search(lattice_model, terms):
    model, valid = lattice_model
    rows = LATTICE[model(LATTICE) < 0.5][:20]
    problem = Problem(model, LATTICE, rows, constraints=Constraints(costs={3: 0.5}), **terms)
    problem.solve()
    task, n_best = problem.task, 0
    for row, value, below in zip(task.codes, problem.values, problem.below_floor, strict=True):
        old, new = np.broadcast_to(row, valid.shape), valid.astype(float)
        scores = task.objective.score(old, new)
        belows, values = scores[(task.rules.excess(old, new) == 0) & np.isfinite(scores[:, 1])].T
        least = belows.min(initial=np.inf)
        best = values[belows == least].min(initial=np.inf)
        n_best += best == np.inf or (below <= least + 1e-9 and value <= best + 1e-9)
    assert n_best >= 17  # of 20, at the exact optimum: the search is a heuristic
