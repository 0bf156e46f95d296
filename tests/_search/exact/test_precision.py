"""The exact search scores a network as the model does, and refines samples up to the boundary."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from support.problems import fit_quietly
from support.tasks import make_task

import scfe
from scfe._goal import ClassGoal
from scfe._search.exact.kernel import NetworkScorer, SearchLimits, choose
from scfe._search.exact.menus import Menus, Options
from scfe._search.separable import Shortlist, plain_costs


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("layers", [(3,), (7, 6), (9, 2, 5)])
def test_a_network_is_scored_as_the_model_scores_it(layers, activation):
    X = np.random.default_rng(0).normal(size=(60, 5))
    model = MLPClassifier(layers, activation, max_iter=5, random_state=1)
    fitted = scfe.Explainer(fit_quietly(model, X, X[:, 0] > 0), density=None).fit(X)._fitted
    probabilities = model.predict_proba(X[30:])
    target = int(np.median(probabilities[:, 1]) > 0.5)
    margins = np.log(probabilities[:, target] / probabilities[:, 1 - target])
    task = make_task(fitted.oracle, fitted.space, X[:30], ClassGoal(target), X[:0])
    # Each row has one option, which takes all its cells to those of another row.
    rows, none = np.arange(30), np.zeros((30, 1), dtype=bool)
    options = Options(rows, 0 * rows, np.full(30, 5), np.tile(np.arange(5), 30), X[30:].ravel())
    limits = SearchLimits(np.full(30, np.inf), np.ones(30, int), 10**6, Shortlist(1, 0.0))
    scorer = NetworkScorer(task, fitted.form)
    for excess, expected in ((-1e-12, rows[margins > 0]), (1e-12, [])):
        scorer.required = np.maximum(margins + excess, 0)
        chosen = choose(task, scorer, Menus(options, ~none, none), plain_costs(task), limits)
        assert chosen.rows.tolist() == list(expected)


def test_under_a_derived_column_a_linear_model_gets_the_closed_form():
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    X["total"] = X.a + X.b
    model = LogisticRegression().fit(X, 2 * X.a + X.b > 0)
    rules = scfe.Constraints(derived={"total": "a + b"})
    explainer = scfe.Explainer(model, density=None, max_changes=2, constraints=rules).fit(X)
    rows = X[~model.predict(X) & (X.abs() < 1).all(axis=1)][:20]
    slopes = (model.coef_[0, :2] + model.coef_[0, 2]) * X[["a", "b"]].std(ddof=0)
    expected = -model.decision_function(rows) / np.linalg.norm(slopes)
    assert_allclose(explainer.explain(rows, True).distance, expected, rtol=2e-3, atol=1e-4)
