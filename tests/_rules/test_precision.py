"""A precision that is taken from the training rows gives way to what the user has asked for."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support.problems import OwnPenalty

import scfe

rng = np.random.default_rng(0)
X = np.column_stack([rng.integers(0, 10, 200), rng.normal(size=200)])
MODEL = LogisticRegression().fit(X, X.sum(axis=1) > 5)
ROW = np.array([[3.0, 0.0]])


def test_whole_floats_leave_an_own_penalty_its_prox():
    explainer = scfe.Explainer(MODEL, penalty=OwnPenalty(), density=None).fit(X)
    assert explainer.search_.startswith("gradient") and explainer.explain(ROW).valid.all()
    assert explainer.set_params(integer=[0]).fit(X).search_.startswith("black box")


def test_an_own_penalty_ends_on_a_short_decimal_in_a_column_of_tenths():
    tenths = (X + 0.1).round(1)
    answers = scfe.Explainer(MODEL, penalty=OwnPenalty()).fit(tenths).explain(tenths[:20])
    assert (
        answers.valid.all() and (answers.counterfactuals.round(8) == answers.counterfactuals).all()
    )


@pytest.mark.parametrize(("low", "step", "most"), [(4.2, 1.5, 4.5), (4.2, 2, 5), (5, 2.5, 5)])
def test_a_column_stays_whole_unless_its_bound_and_step_are_both_fractions(low, step, most):
    limits = scfe.Constraints(bounds={0: (low, 9)}, max_step={0: step})
    result = scfe.Explainer(MODEL, constraints=limits, density=None).fit(X).explain(ROW)
    assert result.valid.all() and result.counterfactuals[0, 0] == most
