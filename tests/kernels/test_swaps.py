"""The probes of swaps, and the search that they serve, against brute force."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neural_network import MLPClassifier
from support.problems import fit_quietly, gradient_alone

import scfe
from scfe._search.gradient import search
from scfe._solver.restarts import best_of, restart_search
from scfe._solver.runs import Starts

pytestmark = pytest.mark.usefixtures("shared_forms")
X = np.random.default_rng(0).normal(size=(400, 8))
OPTIONS = {"density": None, "scale": None, "prune": False}


@cache
def network():
    labels = (np.abs(X[:, :4]).sum(axis=1) + X[:, 4] * X[:, 5] + X[:, 6] > 4).astype(int)
    model = MLPClassifier((16, 12), solver="lbfgs", max_iter=150, random_state=0)
    return fit_quietly(model, X, labels)


def margins(rows):
    model = network()
    for weights, biases in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        rows = np.maximum(rows @ weights + biases, 0)
    return rows @ model.coefs_[-1][:, 0] + model.intercepts_[-1]


@pytest.mark.slow
def test_each_move_goes_to_the_two_features_of_highest_margin(dtype, monkeypatch):
    monkeypatch.setattr(search, "suits_single", lambda t, _: np.full(len(t), dtype is np.float32))
    costs = np.linspace(0.5, 2, 8)
    limits = scfe.Constraints(bounds=(-50, 50), costs=dict(enumerate(costs)), immutable=[7])
    explainer = scfe.Explainer(network(), max_changes=2, constraints=limits, **OPTIONS).fit(X)
    scripted = gradient_alone(explainer, restart_search)
    rows = X[margins(X) < 0][:11]
    explainer.explain(rows, 1)
    delta = np.zeros(rows.shape)
    delta[:, 1], delta[:, 4] = 1.5, -0.3
    swaps = (
        scripted.runs[0].probe_swaps(Starts(np.arange(11), delta[None]), None).reshape(11, 3, 2, 4)
    )

    assert np.isinf(swaps[:, 2, :, 0]).all()  # there is no third move
    for row, own, probed in zip(rows, delta, swaps, strict=True):
        for dropped, kept in zip((1, 4), probed, strict=False):
            best = []
            for added in (0, 2, 3, 5, 6):
                trials = np.tile(row + own, (2, 1))
                moves = np.array([-1, 1]) * abs(own[dropped]) * costs[dropped] / costs[added]
                trials[:, dropped], trials[:, added] = row[dropped], row[added] + moves
                best.append(
                    (margins(trials).max(), dropped, added, moves[margins(trials).argmax()])
                )
            assert_allclose(kept[:, 1:], np.array(sorted(best))[:-3:-1, 1:], rtol=1e-5)


def least_distance(row):
    """Over every pair of features, on rays and then finely along them."""
    angles, least = np.linspace(0, 2 * np.pi, 48, endpoint=False), np.inf
    ways, lengths = np.c_[np.cos(angles), np.sin(angles)], np.geomspace(0.02, 4, 240)
    for pair in combinations(range(8), 2):
        near = lengths[lengths < least]
        trials = np.tile(row, (len(near), len(ways), 1))
        trials[..., pair] += near[:, None, None] * ways
        is_valid = margins(trials.reshape(-1, 8)).reshape(len(near), len(ways)) > 0
        least = near[is_valid.any(axis=1)].min(initial=least)
    return least


@cache
def hard_rows():
    rows = X[margins(X) < 0][:60]
    return rows, np.array([least_distance(row) for row in rows])


@pytest.mark.slow
def test_two_changes_come_near_the_exhaustive_optimum():
    """The network is far from monotonic, so that its tangents mislead."""
    rows, least = hard_rows()
    assert (distances(rows, 2) <= 1.02 * least).mean() >= 0.95


def distances(rows, max_changes):
    options = {"max_changes": max_changes, "constraints": scfe.Constraints(bounds=(-50, 50))}
    return scfe.Explainer(network(), **options, **OPTIONS).fit(X).explain(rows, 1).distance


@pytest.mark.slow
def test_swaps_find_closer_answers_than_restarts_alone(monkeypatch):
    rows = X[margins(X) < 0]
    with_swaps = distances(rows, 3)
    monkeypatch.setattr(
        "scfe._solver.restarts._after_swaps", lambda runs, rows, results, _: best_of(results, 2)
    )
    ratios = with_swaps / distances(rows, 3)
    assert (ratios < 0.98).sum() > 2 * (ratios > 1.02).sum() + 2
