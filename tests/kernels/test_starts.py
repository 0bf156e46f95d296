"""The compiled bookkeeping around runs, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scfe import _starts

STEPS = np.array([0.5, 0, 0.25, 1, 0, 2])


def boxes(rng, n):
    """Some features cannot move one way, or at all."""
    ends = rng.integers(0, 4, (2, n, len(STEPS))) * rng.uniform(0.1, 3, (2, n, len(STEPS)))
    return -ends[0], ends[1]


def test_a_box_is_measured_from_the_row_in_each_features_unit():
    own = np.array([[1.25, 3, 2, 7], [0.9, 0, -1, 5.5], [1 + 1e-9, 1, 0, -2]])
    unit, step = np.array([[2.0, 1, 4, 0.5], [1, 1, 0, 4]])
    lower, upper, start = _starts.in_deltas(own, own - 1, own + 3, unit, step, unit == 1, 1e-6)
    assert_allclose(lower, np.tile(-1 / unit, (3, 1)))
    assert_allclose(upper, np.tile(3 / unit, (3, 1)))
    # The way to the nearest grid point, a level, nothing without a grid, and a grid again.
    assert_allclose(start, [[-0.125, 3, 0, 2], [0.05, 0, 0, -3], [0, 1, 0, 4]])


@pytest.mark.parametrize("count", [1, 3, 12])
@pytest.mark.parametrize("steps", [STEPS, np.full(len(STEPS), np.inf)])
def test_single_moves_are_those_that_gain_most_margin(steps, count):
    rng = np.random.default_rng(count)
    lower, upper = boxes(rng, 30)
    centres, slopes = rng.uniform(-0.1, 0.1, lower.shape), rng.normal(size=lower.shape)
    delta, pinned, wanted = _starts.single_moves(centres, steps, lower, upper, slopes, count)
    assert_array_equal(pinned, delta != 0)
    assert_array_equal(pinned.sum(axis=2), wanted)
    for i in range(len(lower)):
        moves = [
            (j, np.clip(centres[i, j] + way * steps[j], lower[i, j], upper[i, j]))
            for j in np.flatnonzero(steps)
            for way in (-1, 1)
        ]
        best = sorted((m for m in moves if m[1]), key=lambda m: -m[1] * slopes[i, m[0]])[:count]
        assert [(j, delta[s, i, j]) for s, j in np.argwhere(pinned[:, i])] == best


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_largest_moves_on_grids_are_shifted_both_ways(count):
    rng = np.random.default_rng(count)
    best = rng.integers(-30, 30, (40, len(STEPS))) // rng.choice([1, 20], (40, len(STEPS)))
    best = (best + 1e-9 * (best != 0)) * np.where(STEPS, STEPS, 3.3)  # as rounding leaves them
    lower, upper = boxes(rng, len(best))
    lower, upper, held = lower + best, upper + best, np.arange(len(STEPS)) == 4
    starts = _starts.shifted_on_grids(best, STEPS, lower, upper, held, count, 0.1, 1e-6)
    delta, pinned, wanted = (array.reshape(2, count, *array.shape[1:]) for array in starts)
    n_back_to_zero = 0
    for i, row in enumerate(best):
        largest = sorted(np.flatnonzero(row * STEPS), key=lambda j: -abs(row[j]))[:count]
        assert not wanted[:, len(largest) :, i].any()
        for rank, j in enumerate(largest):
            shift = STEPS[j] * max(1, round(0.1 * abs(row[j]) / STEPS[j]))
            for way, sign in enumerate((-1, 1)):
                expected = row.copy()
                expected[j] = np.clip(row[j] + sign * shift, lower[i, j], upper[i, j])
                if abs(expected[j]) < 1e-7:
                    expected[j], n_back_to_zero = 0, n_back_to_zero + 1
                assert_allclose(delta[way, rank, i], expected, rtol=1e-14)
                assert set(np.flatnonzero(pinned[way, rank, i])) == {j, 4}
                assert wanted[way, rank, i] == (expected[j] != row[j])
    assert n_back_to_zero or count == 1


def test_matrices_go_side_by_side(dtype):
    rng = np.random.default_rng(0)
    huge, flags = np.full((5, 1), -1e300), rng.uniform(size=(5, 3)) < 0.5
    matrices = [rng.normal(size=(4, 5)).T, flags, np.empty((5, 0)), huge, np.ones((5, 2))]
    with np.errstate(over="ignore"):
        expected = np.hstack(matrices).astype(dtype)
    assert_array_equal(_starts.side_by_side(matrices, np.dtype(dtype)), expected, strict=True)


def test_a_row_is_within_reach_if_its_cells_forced_moves_and_box_are():
    rng = np.random.default_rng(0)
    own, lower = rng.normal(size=(2, 400, 2))
    upper, forced = lower + rng.exponential(size=own.shape), rng.uniform(size=own.shape) < 0.5
    centres, reach = np.array([0.3, -0.2]), np.array([1.2, 1.5])
    ends = np.where(forced, own.clip(lower, upper), own)
    sizes = np.abs([ends - centres, ends - own, 0.5 * (upper - lower)])
    is_within = _starts.are_within(own, lower, upper, forced, centres, reach, 0.5)
    assert_array_equal(is_within, (sizes < reach).all(axis=(0, 2)))
