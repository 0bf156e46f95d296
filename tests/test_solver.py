"""`scfe.solver`, and the operators that it adds to `scfe.prox`."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import scfe
from scfe import prox, solver

RNG = np.random.default_rng(0)
THRESHOLDS = {0: prox.hard, 1 / 2: prox.half, 2 / 3: prox.two_thirds, 1: prox.soft}
A, B = RNG.normal(size=(30, 8)), RNG.normal(size=(12, 30))
ZEROS, GROUPS = np.zeros((12, 8)), np.array(list("aabbbcac"))


def squares(points, rows):
    residuals = points @ A.T - B[rows]
    return 0.5 * (residuals**2).sum(axis=1), residuals @ A


def plane(weights, level=3.0):
    return lambda points, rows: (points @ weights - level, np.tile(weights, (len(points), 1)))


def subsets(count):
    return [np.isin(GROUPS, kept) for kept in itertools.combinations("abc", count)]


def test_it_loads_numpy_alone():
    code = "import sys, scfe.solver; sys.exit(bool({'scipy', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", THRESHOLDS)
def test_an_array_of_weights_is_each_weight_in_turn(p, dtype):
    z, weights = RNG.normal(0, 2, (37, 5)).astype(dtype), [0, 0.1, 0.5, 1, 4]
    box = RNG.uniform(-3, 0.2, (37, 5)), 1.5
    ours = THRESHOLDS[p](z, weights, *box)
    each = [THRESHOLDS[p](z[:, at], w, box[0][:, at], box[1]) for at, w in enumerate(weights)]
    assert ours.dtype == dtype and (ours >= box[0]).all()
    np.testing.assert_allclose(ours, np.transpose(each), atol=1e-5)
    np.testing.assert_array_equal(scfe.Lp(p, 2).prox(z, 0.25, *box), THRESHOLDS[p](z, 0.5, *box))


@pytest.mark.parametrize("m", [1, 2, 3])
@pytest.mark.parametrize(("p", "weight"), [(0, 0), (0, 1.5), (1 / 2, 0.4), (2 / 3, 0.4), (1, 0.4)])
def test_the_projection_on_groups_against_enumeration(p, weight, m):
    z, lower = RNG.normal(size=(101, 8)), np.full((101, 8), -1.0)
    lower[::3, 2] = 0.1  # which forces a group

    def cost(x):
        n_groups = sum(x[:, group].any(axis=1) for group in subsets(1))
        penalty = n_groups if p == 0 else (np.abs(x) ** p).sum(axis=1)
        is_legal = (n_groups <= m) & (x >= lower).all(axis=1)
        return np.where(is_legal, 0.5 * ((x - z) ** 2).sum(axis=1) + weight * penalty, np.inf)

    moved = THRESHOLDS[p](z, weight if p else 0, lower, 0.7)
    least = np.min([cost(moved * kept) for count in range(4) for kept in subsets(count)], axis=0)
    ours = prox.project_l0(z, m, lower, 0.7, p=p, weight=weight, groups=GROUPS)
    np.testing.assert_allclose(cost(ours), least)


def test_tied_groups_go_to_the_first():
    assert prox.project_l0([1, 1, 1, 1], 1, groups=[7, 3, 7, 3]).tolist() == [1, 0, 1, 0]
    assert not prox.project_l0([1, 1], 0, groups=[0, 1]).any()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: prox.soft([1, 2], [1, -1]), "weight must be 0 or more"),
        (lambda: prox.soft([1, 2], [1, np.nan]), "weight must be finite"),
        (lambda: prox.soft([1, 2], [1, 2, 3]), "weight of shape"),
        (lambda: prox.project_l0([1, 2], 1, groups=[0]), "one label for each"),
        (lambda: prox.project_l0([1, 2], 1, lower=0.5, groups=[0, 1]), "forces more than m=1"),
        (lambda: solver.solve(plane(np.ones(8)), ZEROS, costs=0), "costs must be above 0"),
        (lambda: solver.solve(plane(np.ones(8)), ZEROS, lower=[0, 1]), "does not fit X's"),
        (lambda: solver.minimize(squares, ZEROS, lipschitz=0), "above 0"),
        (
            lambda: solver.minimize(squares, ZEROS, penalty=scfe.LpBall(1, 1), max_changes=2),
            "neither",
        ),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("function", [solver.minimize, solver.solve])
@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (lambda x, rows: x.sum(axis=1), "a pair"),
        (lambda x, rows: (x.sum(axis=1), x.T), "returned the shapes"),
        (
            lambda x, rows: (np.where(rows == 5, np.nan, -1), x),
            "NaN or infinity for a point of row 5",
        ),
    ],
)
def test_a_bad_callback_is_named(function, callback, words):
    with pytest.raises((TypeError, ValueError), match=words):
        function(callback, ZEROS)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("lipschitz", [None, 1, 100])
def test_minimize_solves_least_squares(lipschitz, scale):
    def loss(points, rows):
        return tuple(scale * part for part in squares(points, rows))

    found = solver.minimize(loss, ZEROS + 3, lipschitz=lipschitz and scale * lipschitz)
    assert found.converged.all()
    np.testing.assert_allclose(found.points, np.linalg.lstsq(A, B.T)[0].T, atol=1e-4)


class L1:
    def value(self, delta):
        return 2 * np.abs(delta).sum(axis=1)

    def prox(self, z, step, lower, upper):
        return prox.soft(z, 2 * step, lower, upper)


@pytest.mark.parametrize("penalty", [scfe.Lp(1, 2), L1()])
def test_minimize_solves_the_lasso(penalty):
    found = solver.minimize(squares, ZEROS, penalty=penalty)
    values, gradients = squares(found.points, np.arange(12))
    is_moved = found.points != 0
    assert 0 < is_moved.mean() < 1 and (np.abs(gradients) < 2 + 1e-4).all()
    np.testing.assert_allclose(gradients[is_moved], -2 * np.sign(found.points[is_moved]), atol=1e-4)
    np.testing.assert_allclose(found.objective, values + penalty.value(found.points))


@pytest.mark.parametrize("penalty", [None, L1()])
def test_minimize_keeps_to_its_groups_and_box_and_never_rises(penalty):
    seen = []
    options = {"max_changes": 1, "groups": GROUPS, "upper": 0.1, "start": 1, "penalty": penalty}
    found = solver.minimize(squares, ZEROS, callback=seen.append, **options)
    assert (np.diff([step.objective for step in seen], axis=0) <= 0).all()
    assert (sum(found.points[:, group].any(axis=1) for group in subsets(1)) <= 1).all()
    assert found.points.max() == 0.1
    alone = solver.minimize(lambda x, rows: squares(x, rows + 4), ZEROS[:1], **options)
    np.testing.assert_allclose(alone.points[0], found.points[4], atol=1e-6)


def test_minimize_stops_when_told():
    stopped = solver.minimize(squares, ZEROS, callback=lambda _: True)
    one = solver.minimize(squares, ZEROS, max_iter=1)
    assert np.array_equal(stopped.points, one.points) and not one.converged.any()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_solve_finds_the_closest_point_of_a_plane(groups, scale):
    weights, costs = RNG.normal(size=8), RNG.uniform(0.5, 2, 8)
    X = scale * RNG.normal(size=(20, 8))
    found = solver.solve(plane(weights / scale), X, max_changes=1, groups=groups, costs=costs)
    supports = np.eye(8) if groups is None else np.array(subsets(1))
    shortfall = np.maximum(3 * scale - X @ weights, 0)
    least = shortfall**2 / (supports @ (weights / costs) ** 2).max()
    assert found.solved.all() and (found.points[shortfall == 0] == X[shortfall == 0]).all()
    np.testing.assert_allclose(found.objective, least, rtol=1e-2, atol=1e-5 * scale**2)
    np.testing.assert_allclose(found.objective, ((costs * (found.points - X)) ** 2).sum(axis=1))


def test_solve_leaves_a_row_without_an_answer_as_it_is():
    X, lower = np.array([[0.0, 0], [2.5, 0], [-5, -5], [0, 4]]), [[0, 0], [0, 0], [0, 0], [1, 0]]
    found = solver.solve(
        plane(np.ones(2)), X, max_changes=1, lower=lower, upper=np.maximum(X, 0) + 1
    )
    assert found.solved.tolist() == [False, True, False, True]
    assert (found.points[[0, 2]] == X[[0, 2]]).all() and found.points[3].tolist() == [1, 4]
    assert np.isinf(found.objective[[0, 2]]).all() and found.n_gradients[1] > found.n_gradients[2]


@pytest.mark.parametrize("as_callback", [False, True])
def test_a_density_draws_the_answer_toward_it(as_callback):
    kde = scfe.KDE(bandwidth=1.0).fit(RNG.normal([4, 0], 0.3, (50, 2)))
    density = (lambda points, rows: kde.value_and_grad(points)) if as_callback else kde
    plain, drawn = (
        solver.solve(plane(np.ones(2)), [[0, 0]], density=each) for each in (None, density)
    )
    np.testing.assert_allclose(plain.points, [[1.5, 1.5]], atol=1e-3)
    assert drawn.solved.all() and drawn.points[0, 0] > 2.5


def test_solve_swaps_a_move_across_a_flat_stretch():
    def margin(points, rows):
        is_past = points[:, 0] > 1
        values = 20 * is_past * (points[:, 0] - 1) + points[:, 1] - 4
        return values, np.column_stack([20.0 * is_past, np.ones(len(points))])

    found = solver.solve(margin, [[0, 0]], max_changes=1)
    np.testing.assert_allclose(found.points, [[1.2, 0]], atol=1e-3)


@pytest.mark.parametrize("function", [solver.minimize, solver.solve])
def test_no_rows(function):
    assert function(squares, ZEROS[:0], groups=GROUPS).points.shape == (0, 8)
