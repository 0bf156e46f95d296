"""The compiled starts on grids, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scfe import _starts

STEPS = np.array([0.5, 0, 0.25, 1, 0, 2])


def boxes(rng, n):
    """Some features cannot move one way, or at all."""
    ends = rng.integers(0, 4, (2, n, len(STEPS))) * rng.uniform(0.1, 3, (2, n, len(STEPS)))
    return -ends[0], ends[1]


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
