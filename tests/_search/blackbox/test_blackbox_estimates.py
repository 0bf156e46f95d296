"""The black-box search under a KDE whose cluster centres sift the candidates."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from support.black_boxes import Problem

import scfe
from scfe._densities.base import DensityContext
from scfe._problem.objective import VALUE
from scfe._search.blackbox.queries import ModelQueries

TRAIN = np.random.default_rng(0).exponential(size=(2400, 4))
WEIGHTS = np.array([1, 0.8, 0.6, -0.5])


def model(rows):
    return expit(rows @ WEIGHTS - 1.6)


@pytest.fixture(scope="module")
def problem():
    problem = Problem(model, TRAIN, TRAIN[model(TRAIN) < 0.4][:6], budget=1000, max_changes=2)
    embedding = problem.space.embedding
    points = embedding.density_points(TRAIN[model(TRAIN) > 0.5])
    density = scfe.KDE()._for_class(points, DensityContext(embedding, 1.0, 0))
    objective = replace(problem.task.objective, density=density, weight=density.natural_weight)
    assert objective.has_estimate
    problem.task = replace(problem.task, objective=objective)
    return problem


def test_an_estimate_has_the_true_value_and_slope_at_its_anchor(problem):
    density, anchors = problem.task.objective.density, np.eye(4)[:3]
    owners = np.array([2, 0, 1, 0])
    points = anchors[owners] + 1e-4
    assert_allclose(
        density.estimate(points, anchors, owners),
        density.log_density(points, None),
        rtol=0,
        atol=1e-8,
    )


def test_a_floor_is_never_estimated(problem):
    assert not replace(problem.task.objective, floor=-5.0).has_estimate


@pytest.mark.slow
def test_every_incumbent_has_its_true_score(problem, monkeypatch):
    ask = ModelQueries.ask

    def checked(queries, *args, **options):
        asked, task, solved = ask(queries, *args, **options), queries.task, queries.solved
        values = task.objective.evaluate(task.codes, queries.incumbent.codes)[0]
        assert_array_equal(queries.incumbent.scores[solved, VALUE], values[solved])
        return asked

    monkeypatch.setattr(ModelQueries, "ask", checked)
    assert problem.search(problem.task).solved.all()


@pytest.mark.slow
def test_estimates_give_answers_as_good_in_any_batch(problem):
    task = problem.task
    density = copy(task.objective.density)
    density.has_estimate = False
    exact = problem.search(replace(task, objective=replace(task.objective, density=density))).codes
    ours = problem.search(task).codes
    excess = task.objective.score(task.codes, ours) - task.objective.score(task.codes, exact)
    assert (excess[:, VALUE] < 0.02 * task.objective.squared_distance(task.codes, exact)).all()
    assert_array_equal(problem.search(task.take(np.array([4]))).codes, ours[4:5])
