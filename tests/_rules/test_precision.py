"""A precision from the training rows holds, unless the user asks for finer values."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from support.problems import OwnPenalty

import scfe

rng = np.random.default_rng(0)
X = np.column_stack([rng.integers(0, 10, 200), rng.normal(size=200)])
MODEL = LogisticRegression().fit(X, X.sum(axis=1) > 5)
ROW = np.array([[3.0, 0.0]])


def test_whole_floats_stay_whole_under_an_own_penalty():
    explainer = scfe.Explainer(MODEL, penalty=OwnPenalty(), density=None).fit(X)
    result = explainer.explain(ROW)
    assert result.valid.all() and result.counterfactuals[0, 0] % 1 == 0
    assert explainer.set_params(continuous=True).fit(X).search_.startswith("gradient")


def test_an_own_penalty_ends_on_a_short_decimal_in_a_column_of_tenths():
    tenths = (X + 0.1).round(1)
    answers = (
        scfe.Explainer(MODEL, penalty=OwnPenalty(), infer=False).fit(tenths).explain(tenths[:20])
    )
    assert answers.valid.all()
    assert (answers.counterfactuals.round(1) == answers.counterfactuals).all()


def explained(**limits):
    limits = scfe.Constraints(**limits)
    explainer = scfe.Explainer(MODEL, constraints=limits, density=None)
    return explainer.fit(X).explain(ROW)


@pytest.mark.parametrize(("low", "step"), [(4.2, 2), (5, 2.5), (4.2, 2.5)])
def test_fractional_limits_leave_a_whole_column_whole(low, step):
    result = explained(bounds={0: (low, 9)}, max_step={0: step})
    assert result.valid.all() and result.counterfactuals[0, 0] == 5


@pytest.mark.parametrize(
    ("limits", "value"),
    [
        ({"multiple_of": {0: 5.5}}, 5.5),
        ({"allowed": {0: [1, 5.5]}}, 5.5),
        ({"bounds": {0: (5.25, 5.75)}}, 5.25),
        ({"max_step": {0: 0.25}, "bounds": {0: (3.25, 9)}}, 3.25),
    ],
)
def test_a_limit_that_can_only_mean_fractions_gets_them(limits, value):
    result = explained(**limits)
    assert result.valid.all() and result.counterfactuals[0, 0] == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize("limit", [{"multiple_of": {0: 2}}, {"allowed": {0: [2, 4]}}])
def test_whole_values_keep_the_errors_of_a_move_whole(limit):
    model = DecisionTreeClassifier().fit(X, X[:, 0] == 4)
    limits, robust = scfe.Constraints(**limit), scfe.Robust(tolerance=0.3)
    explainer = scfe.Explainer(model, constraints=limits, robust=robust, density=None).fit(X)
    assert explainer.explain(np.array([[2.0, 0.0]]), True).status[0] == "found"
