"""What the black-box search promises of any answer. `Problem.solve` checks rules and budget."""

import pickle
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from support.black_boxes import Problem
from support.problems import OwnModel, scaled, table

import scfe
from scfe import Constraints, Lp, LpBall, Range
from scfe._rules.rules import Rules
from scfe._search.blackbox.search import BlackBoxSearch

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(300, 4))
TABLE = pd.DataFrame(
    {
        "rate": rng.uniform(size=300).astype(np.float32),
        "debt": np.where(rng.uniform(size=300) < 0.1, np.nan, rng.normal(size=300)),
        "age": rng.integers(18, 80, 300).astype(np.int8),
        "job": rng.choice(["cook", "clerk", "nurse"], 300),
        "grade": pd.Categorical(rng.choice(list("LMH"), 300), list("LMH"), ordered=True),
        "flat": 1.0,
    }
)
ROWS = TABLE[:8].assign(job=["pilot", None, *TABLE["job"][2:8]], debt=[0, 1, np.nan, 2] * 2)


def credit(X):
    assert X.dtypes.equals(TABLE.dtypes)
    job = (X["job"] == "nurse").to_numpy(float)
    return 3 * X["rate"] - X["debt"].fillna(0) + X["age"] / 30 + job + X["grade"].cat.codes - 6


MODELS = {
    "smooth": lambda X: expit(credit(X)),
    "label": lambda X: credit(X) > 0,
    "stairs": lambda X: expit(np.floor(credit(X)) + 0.5),
    "never": lambda X: np.zeros(len(X)),
}
RULES = st.fixed_dictionaries(
    {},
    optional={
        "immutable": st.lists(st.sampled_from(["debt", "job", "grade"]), max_size=2),
        "increase_only": st.sampled_from([["grade"], ["debt"]]),
        "bounds": st.sampled_from([{"age": (40, 60)}, {"debt": (-np.inf, np.inf)}]),
        "max_step": st.sampled_from([{"rate": 0.2}, {"debt": 0.5}]),
        "multiple_of": st.sampled_from([{"rate": 0.05}, {"age": 5, "debt": 0.3}]),
        "allowed": st.sampled_from([{"job": ["cook"]}, {"debt": [-2, 0.25]}, {"job": []}]),
        "costs": st.sampled_from([{"job": 0.1}, {"rate": 50}]),
    },
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(
    st.sampled_from(list(MODELS)),
    RULES,
    st.integers(1, 6),
    st.sampled_from([1, 2, 5, 20, 60, 450]),
    st.sampled_from([None, Lp(0, 0.5), Lp(2 / 3), LpBall(1 / 2, 3)]),
)
def test_any_answer_is_legal_and_the_same_in_any_batch(model, rules, cap, budget, penalty):
    options = {"budget": budget, "max_changes": cap, "penalty": penalty}
    problem = Problem(MODELS[model], TABLE, ROWS, constraints=Constraints(**rules), **options)
    together = problem.solve()
    part = np.array([5, 2, 5])
    apart = problem.solve(problem.task.take(part))
    np.testing.assert_array_equal(apart.codes, together.codes[part])
    np.testing.assert_array_equal(apart.solved, together.solved[part])


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1, 3, 20, 200, 2500])
@pytest.mark.parametrize("hard", [False, True])
def test_the_budget_holds_for_each_row_and_no_row_is_sent_twice(budget, hard):
    seen = []

    def model(X):
        seen.append(X.copy())
        score = np.sin(X[:, 1]) + X[:, 2] * X[:, 3] + np.minimum(X[:, 0], 0) * 100 - 1
        return score > 0 if hard else expit(score)

    rules = Constraints(immutable=[0])  # so that it tells whose each candidate is
    problem = Problem(model, POINTS, POINTS[:6], budget=budget, constraints=rules)
    seen.clear()
    problem.search(problem.task)
    sent = np.concatenate(seen)
    assert np.unique(sent[:, 0], return_counts=True)[1].max() <= budget
    assert len(np.unique(sent, axis=0)) == len(sent)


@pytest.mark.slow
def test_rows_share_their_calls_and_blocks_change_nothing():
    problem = Problem(lambda X: X[:, 0] + X[:, 1] ** 2 > 4, POINTS, POINTS[:140], budget=450)
    found = problem.solve()
    assert found.solved.all() and problem.calls < 300
    last = problem.solve(problem.task.take(np.array([139])))
    np.testing.assert_array_equal(last.codes[0], found.codes[139])


def test_a_forced_feature_counts_as_a_change_and_may_move_further():
    rules, rows = Constraints(bounds={0: (1, 2)}), np.zeros((1, 4))
    problem = Problem(lambda X: expit(X[:, 0] + 9 * X[:, 1] - 1.5), POINTS, rows, constraints=rules)
    found = problem.solve(replace(problem.task, rules=problem.task.rules.with_cap(1)))
    np.testing.assert_allclose(found.codes, [[1.5, 0, 0, 0]], atol=1e-3)


def test_legality_comes_from_the_rules_alone(monkeypatch):
    """A rule between features, which the search knows only by its excess."""
    problem = Problem(lambda X: expit(X[:, 0] + X[:, 1] - 2), POINTS, np.zeros((1, 4)), scale=None)
    np.testing.assert_allclose(problem.solve().codes, [[1, 1, 0, 0]], atol=0.05)
    monkeypatch.setattr(
        Rules,
        "joint_excess",
        lambda _, old, new, rows=None: np.maximum(3 * new[:, 0] - new[:, 1], 0),
    )
    np.testing.assert_allclose(problem.solve().codes, [[0.5, 1.5, 0, 0]], atol=0.05)


def with_clearance(task, clearance):
    return replace(task, requirement=replace(task.requirement, clearance=np.array(clearance)))


def test_answers_stand_just_clear_of_the_boundary():
    problem = Problem(lambda X: X[:, 0] > 1, POINTS, POINTS[POINTS[:, 0] < 0][:10])
    gaps = problem.solve().codes[:, 0] - 1
    assert gaps.min() > 5e-5 and gaps.max() < 2e-3


def test_each_row_goes_past_the_boundary_by_its_own_clearance():
    problem = Problem(lambda X: X[:, 0], POINTS, np.zeros((3, 4)), goal=Range(low=1))
    found = problem.solve(with_clearance(problem.task, [0, 0.01, 0.1]))
    np.testing.assert_allclose(found.codes[:, 0], [1, 1.01, 1.1], atol=1e-3)


def test_a_clearance_leaves_a_whole_number_that_sits_on_the_boundary():
    train = np.arange(10)[:, None]
    problem = Problem(lambda X: X[:, 0] + 1e-12, train, train[:1], goal=Range(low=4))
    assert problem.solve().codes[0, 0] == 4
    assert problem.solve(with_clearance(problem.task, [1e-4])).codes[0, 0] == 5


class WithScores(OwnModel):
    """A clearance moves the answers of this one, as it cannot where there are only labels."""

    def predict_proba(self, X):
        return expit(np.outer(self.margin(X), [-1, 1]))


class WithoutGradient:
    """The same model, which can now only be called."""

    def __init__(self, model):
        self.classes_, self.predict = model.classes_, model.predict
        if hasattr(model, "predict_proba"):
            self.predict_proba = model.predict_proba


@pytest.mark.slow
@pytest.mark.parametrize("kind", [OwnModel, WithScores])
def test_answers_after_a_refused_search_are_as_close_as_from_the_black_box_alone(kind, monkeypatch):
    model, train = kind(), table()[0]
    rows = train[model.margin(train) < -1.5][:10]
    compiled, opaque = (
        scfe.Explainer(subject, max_changes=4, density=None).fit(train)
        for subject in (model, WithoutGradient(model))
    )
    assert compiled.search_.startswith("gradient") and opaque.search_.startswith("black box")
    model.lie = 1  # only now, since `fit` would notice it and not use the gradients
    searched, search = [], BlackBoxSearch.__call__

    def spy(self, task):
        searched.append(len(task))
        return search(self, task)

    monkeypatch.setattr(BlackBoxSearch, "__call__", spy)
    after_refusal = compiled.explain(rows, "yes")
    assert sum(searched) == len(rows)  # the model refused every answer of the gradient search
    alone = opaque.explain(rows, "yes")
    assert after_refusal.valid.all() and alone.valid.all()
    lengths = [
        np.linalg.norm(scaled(result.counterfactuals - rows), axis=1)
        for result in (after_refusal, alone)
    ]
    np.testing.assert_allclose(*lengths, rtol=0.002)


def test_the_deadline_returns_the_best_so_far(monkeypatch):
    problem = Problem(lambda X: X[:, 0] > 1, POINTS, np.zeros((2, 4)))
    monkeypatch.setattr(time, "monotonic", lambda: problem.model.calls)
    assert problem.solve(replace(problem.task, deadline=1.5)).solved.all()
    assert problem.calls == 2
    assert not problem.solve(replace(problem.task, deadline=-1)).solved.any()
    assert problem.calls == 0


def test_a_model_that_fails_on_some_candidates_is_searched_where_it_works():
    def model(X):
        return np.where(X[:, 0] + X[:, 1] > 4.5, np.nan, X[:, 0] + X[:, 1])

    train = POINTS[POINTS[:, 0] + POINTS[:, 1] < 4]
    problem = Problem(model, train, np.zeros((1, 4)), goal=Range(low=4), scale=None)
    np.testing.assert_allclose(problem.solve().codes, [[2, 2, 0, 0]], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("scale", ["std", None])
def test_any_units_will_do(unit, scale):
    train, goal = POINTS * unit, Range(low=unit)
    problem = Problem(lambda X: X[:, 0] + X[:, 1], train, train[:1] * 0, goal=goal, scale=scale)
    np.testing.assert_allclose(problem.solve().codes / unit, [[0.5, 0.5, 0, 0]], atol=0.06)


@pytest.mark.slow
def test_memory_is_bounded_with_thousands_of_features():
    train = np.random.default_rng(0).uniform(size=(100, 3000))
    problem = Problem(lambda X: X[:, 7] > 0.8, train, train[:1] / 2, max_changes=2, budget=2500)
    tracemalloc.start()
    try:
        found = problem.search(problem.task)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.solved.all()
    assert peak < 120e6


@pytest.mark.slow
def test_the_automatic_budget_grows_with_the_features():
    train = np.random.default_rng(0).uniform(size=(100, 200))
    problem = Problem(lambda X: np.zeros(len(X)), train, train[:1])
    problem.solve()
    assert 4000 + 7 * 200 < problem.spent <= 4000 + 8 * 200


@pytest.mark.parametrize(
    ("budget", "error"), [("many", TypeError), (0, ValueError), (2.5, TypeError)]
)
def test_a_bad_budget_is_refused(budget, error):
    with pytest.raises(error, match="max_model_calls"):
        scfe.Explainer(lambda X: expit(X[:, 0]), max_model_calls=budget).fit(POINTS)


def test_no_budget_means_no_call():
    problem = Problem(lambda X: X[:, 0] > 1, POINTS, POINTS[:2], budget=0)
    assert not problem.solve().solved.any()
    assert problem.calls == 0


@pytest.mark.slow
def test_an_svc_through_a_pickled_explainer():
    model = SVC(kernel=rbf_kernel).fit(POINTS, (POINTS[:, :2] ** 2).sum(axis=1) < 1)
    explainer = pickle.loads(pickle.dumps(scfe.Explainer(model, max_changes=2).fit(POINTS)))
    result = explainer.explain(POINTS[~model.predict(POINTS)][:5], True)
    assert "black" in str(explainer.search_)
    assert result.valid.all() and all(model.predict([row])[0] for row in result.counterfactuals)
