"""Each operator against brute force. Costs are compared, since minimisers may tie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import references
from support.references import POWERS

from scfe import prox

THRESHOLDS = dict(zip(POWERS, [prox.hard, prox.half, prox.two_thirds, prox.soft], strict=True))


def boxes(shape, dtype, forced):
    """z, and boxes: some open, some a point, and about the share `forced` without 0."""
    rng = np.random.default_rng(0)
    z, (low, high, width) = rng.normal(0, 2, shape), rng.exponential(1, (3, *shape))
    kind, side = rng.random(shape), rng.choice([-1, 1], shape)
    ends = np.sort([side * low, side * (low + width * (kind > forced / 8))], axis=0)
    lower = np.select([kind < forced, kind > 0.9, kind > 0.8], [ends[0], -np.inf, 0], -low)
    upper = np.select([kind < forced, kind > 0.95], [ends[1], np.inf], high)
    return z.astype(dtype), lower.astype(dtype), upper.astype(dtype)


def rows_with_room(shape, dtype, p, most):
    z, lower, upper = boxes(shape, dtype, forced=0.1)
    room = references.raised(np.clip(0, lower, upper), p).sum(axis=1) <= most
    return z[room], lower[room], upper[room]


def slack(dtype):
    return 50 * np.finfo(dtype).eps


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("weight", [0, 1e-9, 0.3, 2])
def test_thresholds_are_exact_on_a_box(dtype, p, weight):
    z, lower, upper = boxes((301,), dtype, forced=0.4)
    x = THRESHOLDS[p](z, weight, lower, upper)
    assert x.dtype == dtype
    assert ((lower <= x) & (x <= upper)).all()
    least = references.least_prox_cost(z, weight, p, lower, upper)
    assert_allclose(references.prox_cost(x, z, weight, p), least, rtol=slack(dtype), atol=1e-9)


@pytest.mark.parametrize(
    ("p", "z", "box", "expected"),
    [
        (1 / 2, 2, (), 1.6053779404796),
        (2 / 3, 2, (), 1.4047345873074),
        (1 / 2, 2, (-0.1, 0.1), 0),  # clipping would give 0.1
        (1 / 2, 1.4, (0.5, 2), 0.861217),  # a local minimiser, under the threshold
        (1, -3, (), -2),
    ],
)
def test_known_values(dtype, p, z, box, expected):
    assert THRESHOLDS[p](dtype(z), 1, *box) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("exponent", [-60, 60])
def test_operators_commute_with_scaling(dtype, p, exponent):
    z, lower, upper = rows_with_room((40, 5), dtype, 0, 0)
    operators = [
        lambda z, unit, *box: THRESHOLDS[p](z, 0.7 * unit ** (2 - p), *box),
        lambda z, unit, *box: prox.project_l0(z, 2, *box, p=p, weight=0.7 * unit ** (2 - p)),
        lambda z, unit, *box: prox.project_lp(z, p, 1.5 * unit**p, *box),
    ]
    unit = 2.0**exponent
    for operator in operators:
        x = operator(z * dtype(unit), unit, lower * dtype(unit), upper * dtype(unit))
        assert_allclose(x / unit, operator(z, 1, lower, upper), atol=slack(dtype) ** 0.5)


@pytest.mark.parametrize(("p", "weight"), [(0, 0), *((p, 0.4) for p in POWERS)])
@pytest.mark.parametrize(("d", "m"), [(5, 0), (5, 1), (5, 2), (5, 3), (7, 5), (5, 5), (15, 13)])
def test_top_m_is_exact(dtype, p, weight, d, m):
    z, lower, upper = rows_with_room((21, d), dtype, 0, m)
    x = prox.project_l0(z, m, lower, upper, p=p, weight=weight)
    assert ((lower <= x) & (x <= upper)).all()
    assert np.count_nonzero(x, axis=1).max() <= m
    least = references.least_top_m_cost(z, m, weight, p, lower, upper)
    assert_allclose(
        references.prox_cost(x, z, weight, p).sum(1), least, rtol=slack(dtype), atol=1e-9
    )


@pytest.mark.parametrize("m", [1, 3, 12, 13, 200, 499, 10**30])
def test_ties_go_to_the_first_features(dtype, m):
    z = np.random.default_rng(0).integers(-3, 4, (19, 500)).astype(dtype)
    ranks = np.argsort(np.argsort(-np.abs(z), kind="stable"))
    assert_array_equal(prox.project_l0(z, m), np.where(ranks < min(m, 500), z, 0))


@pytest.mark.parametrize("radius", [0, 1e-3, 1.5, 100])
@pytest.mark.parametrize("d", [1, 6, 40])
def test_the_l1_ball_is_exact(dtype, radius, d):
    z, lower, upper = boxes((19, d), dtype, forced=0)
    lower[::2, 0], upper[::2, 0] = radius / 4, radius
    x = prox.project_l1(z, radius, lower, upper)
    expected = [references.l1_projection(z[i], radius, lower[i], upper[i]) for i in range(len(z))]
    assert_allclose(x, expected, atol=2 * slack(dtype))
    assert references.raised(x, 1).sum(axis=1).max() <= radius * (1 + float(np.finfo(dtype).eps))


@pytest.mark.parametrize("p", [1 / 2, 2 / 3])
@pytest.mark.parametrize("radius", [0.3, 1.5, 3])
def test_other_balls_give_a_feasible_point_that_beats_plain_shrinking(dtype, p, radius):
    z, lower, upper = rows_with_room((200, 4), dtype, p, radius)
    x, clipped = prox.project_lp(z, p, radius, lower, upper), np.clip(z, lower, upper)
    assert ((lower <= x) & (x <= upper)).all()
    assert references.raised(x, p).sum(axis=1).max() <= radius
    sizes = references.raised(clipped, p).sum(axis=1)
    assert_array_equal(x[sizes < radius], clipped[sizes < radius])
    free = ((lower <= 0) & (upper >= 0)).all(axis=1)
    shrunk = clipped * (radius / np.maximum(sizes, radius))[:, None] ** (1 / p)
    assert ((x - z)[free] ** 2).sum() <= ((shrunk - z)[free] ** 2).sum()


@pytest.mark.parametrize("p", POWERS[1:])
def test_a_box_that_touches_the_ball_gives_that_point(dtype, p):
    z = np.random.default_rng(0).uniform(2, 99, (50, 2)).astype(dtype)
    assert_array_equal(prox.project_lp(z, p, 1, lower=[1, 0]), [[1, 0]] * 50)


def test_long_input_is_split_without_a_seam(dtype, monkeypatch):
    z, lower, upper = boxes((3001, 3), dtype, forced=0)
    whole = prox.project_l0(z, 1, lower, upper[0])
    assert_array_equal(prox.soft(z, 0, lower, upper), np.clip(z, lower, upper))
    monkeypatch.setattr(prox, "_ELEMENTS", 5000)
    monkeypatch.setattr(prox, "threads_for", lambda work: 2)
    assert_array_equal(prox.project_l0(z, 1, lower, upper[0]), whole)
    assert_array_equal(prox.soft(z, 0, lower, upper), np.clip(z, lower, upper))
