"""Each row goes as far past the boundary as its own clearance says, whatever its batch."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from support.problems import OwnPenalty, classifier, refused, table

import scfe
from scfe._search.gradient.search import GradientSearch

X, y = table()
CLEARANCES = np.tile([0, 3e-4, 0.01, 0.1], 3)
WIDE = scfe.Constraints(bounds=(-1e3, 1e3))


def search_and_task(model, rows, target, **options):
    """The task that an explainer sets for these rows, with `CLEARANCES`."""
    explainer, calls = scfe.Explainer(model, constraints=WIDE, **options).fit(X), []
    call = GradientSearch.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GradientSearch, "__call__", lambda *both: calls.append(both) or call(*both))
        explainer.explain(rows, target)
    search, task = calls[0]
    return search, replace(task, requirement=replace(task.requirement, clearance=CLEARANCES))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {"max_changes": 2}), (4, {"density": None}), (2, {"penalty": OwnPenalty()})],
)
def test_a_rows_answer_is_the_same_alone(n_classes, options):
    model = classifier("tanh", n_classes)
    search, task = search_and_task(model, refused(model, 12), 1, **options)
    together = search(task)
    assert together.solved.all()
    for row in range(4):
        assert_array_equal(search(task.take(np.array([row]))).codes[0], together.codes[row])


def test_the_margin_follows_each_rows_clearance():
    model = classifier()
    search, task = search_and_task(model, refused(model, 12), 1, density=None, max_changes=2)
    shares = model.decision_function(search(task).codes) / (CLEARANCES + 2e-5)
    assert_allclose(shares, shares[-1], rtol=0.5)
    assert_allclose(shares[-1], model.decision_function(X).std(), rtol=0.5)


def test_a_narrow_range_limits_only_the_clearances_that_do_not_fit():
    model = LinearRegression().fit(X, y)
    rows, goal = X[model.predict(X) < 0.4][:12], scfe.Range(0.6, 0.64)
    search, task = search_and_task(model, rows, goal, density=None, max_changes=2)
    depths = model.predict(search(task).codes) - goal.low
    assert_allclose(depths[CLEARANCES == 0.1], 0.01, rtol=0.01)  # half-way to the middle
    assert ((depths > 0) & (depths < 1e-3))[CLEARANCES <= 3e-4].all()
