"""Each operator against brute force. Costs are compared, since minimisers may tie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import references
from support.references import POWERS

from scfe import prox
from scfe._solver import operators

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


@pytest.mark.slow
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


@pytest.mark.parametrize("p", [1 / 2, 2 / 3])
def test_closed_forms_keep_full_precision(dtype, p):
    """From the jump to a weight too small to matter, and over most of the dtype's range."""
    jump = 1.5 if p == 1 / 2 else 2 * (2 / 3) ** 0.75
    sizes = jump * np.r_[np.linspace(1.0001, 3, 2000), np.geomspace(3, 1e14, 500)]
    for unit in (1, 2.0**-78, 2.0**60):
        z, weight = (sizes * unit).astype(dtype), float(dtype(unit ** (2 - p)))
        expected = references.local_minimiser(z, weight, p)
        for box in (), (0, np.finfo(dtype).max):
            x = THRESHOLDS[p](z, weight, *box)
            assert_allclose(x, expected, rtol=4 * np.finfo(dtype).eps)
        assert not THRESHOLDS[p](z[:1] * dtype(0.9998), weight).any()


@pytest.mark.parametrize("p", [1 / 2, 2 / 3])
def test_a_local_minimiser_is_found_from_where_it_first_exists(dtype, p):
    first = 3 * 0.25 ** (2 / 3) if p == 1 / 2 else 4 / 27**0.5 * 2**0.75
    z = np.linspace(1.01 * first, 1.5, 200).astype(dtype)
    expected = references.local_minimiser(z, 1, p)
    x = THRESHOLDS[p](z, 1, 0.9 * expected.astype(dtype))
    assert_allclose(x, expected, rtol=slack(dtype))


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


@pytest.mark.slow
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
@pytest.mark.parametrize("d", [1, 6, 40, 67])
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
    monkeypatch.setattr(operators, "MOST_WORK", 5000)
    monkeypatch.setattr(operators, "threads_for", lambda work: 2)
    assert_array_equal(prox.project_l0(z, 1, lower, upper[0]), whole)
    assert_array_equal(prox.soft(z, 0, lower, upper), np.clip(z, lower, upper))


@pytest.mark.parametrize("m", [0, 1, 5, 300])
@pytest.mark.parametrize("order", ["random", "rising", "equal"])
def test_top_m_of_a_long_row(dtype, m, order):
    z = np.random.default_rng(0).normal(size=3001).astype(dtype)
    z = {"random": z, "rising": z[np.argsort(np.abs(z))], "equal": np.sign(z)}[order]
    ranks = np.argsort(np.argsort(-np.abs(z), kind="stable"))
    assert_array_equal(prox.project_l0(z, m), np.where(ranks < m, z, 0))
    assert_array_equal(prox.project_l0(z, m, -9, 9), np.where(ranks < m, z, 0))


def test_a_small_forced_feature_late_in_a_long_row_is_kept(dtype):
    z, lower = np.linspace(9, 0, 3000, dtype=dtype), np.zeros(3000, dtype)
    lower[-1] = 0.5
    assert np.flatnonzero(prox.project_l0(z, 3, lower)).tolist() == [0, 1, 2999]


def test_top_m_tells_neighbouring_floats_apart(dtype):
    z = dtype(1.5) + np.arange(200, dtype=dtype) * np.finfo(dtype).eps
    pairs = np.column_stack([z[:-1], z[1:]])
    assert_array_equal(prox.project_l0(pairs, 1, -9, 9), pairs * [0, 1])


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("d", [3, 37, 70])
def test_a_row_alone_gets_its_answer_in_a_batch(dtype, p, d):
    z, lower, upper = rows_with_room((30, d), dtype, 0, 9)
    for operator in (
        lambda z, *box: THRESHOLDS[p](z, 0.4, *box),
        lambda z, *box: prox.project_l0(z, 9, *box, p=p, weight=0.4),
        lambda z, *box: prox.project_lp(z, p, 25, *box),
    ):
        alone = [operator(z[i], lower[i], upper[i]) for i in range(3)]
        assert_array_equal(alone, operator(z, lower, upper)[:3])


OPERATORS = [prox.half, prox.project_l0, prox.project_l1]


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("shape", [(5, 21, 7), (2, 3, 601)])
def test_bounds_broadcast(dtype, operator, shape):
    z, lower, upper = boxes(shape, dtype, forced=0)
    for part in np.s_[0], np.s_[0, 0], np.s_[0, 0, 0], np.s_[:1, :1], np.s_[0, :, :1], np.s_[:, :1]:
        box = lower[part].copy(), upper[part].copy()
        whole = [np.broadcast_to(bound, shape).copy() for bound in box]
        assert_array_equal(operator(z, 2, *box), operator(z, 2, *whole))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("shape", [(300, 5), (3, 700)])
def test_out_may_share_memory_with_any_input(dtype, operator, shape):
    z, lower, upper = boxes(shape, dtype, forced=0)
    lower[-1, -1], upper[-1, -1] = 0.5, 1
    expected = operator(z, 2, lower, upper)
    same, bound, longer = z.copy(), upper.copy(), np.vstack([z, z[:1]])
    for source, high, out in [
        (z, upper, np.full_like(z, np.nan)),
        (z, upper, np.full_like(z, np.nan, order="F")),
        (same, upper, same),
        (z, bound, bound),
        (longer[:-1], upper, longer[1:]),
    ]:
        assert operator(source, 2, lower, high, out=out) is out
        assert_array_equal(out, expected)
    out = np.tile(upper[0], (len(z), 1))
    assert_array_equal(operator(z, 2, None, out[0], out=out), operator(z, 2, None, upper[0]))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("shape", [(300, 5), (2, 701)])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ((np.nan, -1, 1), "z must be finite"),
        ((-np.inf, -1, 1), "z must be finite"),
        ((1, np.nan, 1), "lower is NaN"),
        ((1, np.inf, np.inf), "lower is NaN or inf"),
        ((1, -np.inf, -np.inf), "upper is NaN or -inf"),
        ((1, 0.5, 0.25), "lower is above upper"),
    ],
)
def test_a_fault_in_the_last_cell_is_named_in_place(dtype, operator, shape, cell, message):
    z, lower, upper = boxes(shape, dtype, forced=0)
    z[-1, -1], lower[-1, -1], upper[-1, -1] = cell
    with pytest.raises(ValueError, match=rf"{message}.*\[{shape[0] - 1}, {shape[1] - 1}\]"):
        operator(z, 2, lower, upper, out=z)


@pytest.mark.parametrize("operator", OPERATORS[1:])
@pytest.mark.parametrize("shape", [(300, 5), (2, 701)])
def test_a_box_that_forces_too_much_is_refused(dtype, operator, shape):
    z, lower = np.ones(shape, dtype), np.zeros(shape, dtype)
    lower[-1, [0, 1, -1]] = 1
    assert_array_equal(operator(z, 3, lower)[-1], lower[-1])
    with pytest.raises(ValueError, match=f"forces .* in row {shape[0] - 1}"):
        operator(z, 2, lower)


@pytest.mark.parametrize("operator", OPERATORS)
def test_ordinary_arguments_need_no_pass_in_numpy(dtype, operator, monkeypatch):
    z, lower, upper = boxes((9, 4), dtype, forced=0)
    expected = operator(np.asfortranarray(z), 2, -1, upper[0])
    monkeypatch.delattr(operators, "finite_array")
    assert_array_equal(operator(z, 2, -1, upper[0]), expected)
    assert operator(z, 2, lower, 0.5, out=z) is z
