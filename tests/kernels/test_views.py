"""How the Cython modules take arrays, and the passes over codes that no other test isolates."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe import _cells, _codes, _starts
from scfe._solver.runs import Starts

BEST = np.arange(6.0).reshape(2, 3)
SWAPPED = BEST.astype(BEST.dtype.newbyteorder())
UNALIGNED = np.zeros(49, np.uint8)[1:].view(float).reshape(2, 3)


@pytest.mark.parametrize(
    ("array", "error"),
    [
        (BEST.astype(np.float32), TypeError),
        (BEST.astype(np.int64), TypeError),
        (SWAPPED, TypeError),
        (memoryview(BEST), TypeError),
        (np.asfortranarray(BEST), ValueError),
        (UNALIGNED, ValueError),
    ],
)
def test_an_array_that_a_pointer_would_misread_is_refused(array, error):
    with pytest.raises(error, match="A kernel"):
        _starts.moves(array, 0, np.ones(3), 0, 9, False)


def test_a_read_only_array_is_never_written():
    starts = Starts(np.arange(2), BEST[None], wanted=False)
    run = _starts.Run([starts], np.zeros((2, 3), bool), False, 1, BEST.dtype)
    best, score = BEST.copy(), np.zeros((2, 2))
    run.finish(best, score)
    best.flags.writeable = False
    with pytest.raises(ValueError, match="A kernel"):
        run.finish(best, score)


@pytest.mark.parametrize("old", [0, np.int64(0), np.zeros(3), np.zeros((2, 1), np.float32)])
def test_a_view_broadcasts(old):
    assert _codes.count_changes(old, BEST[::-1], np.zeros(3, bool)).tolist() == [3, 2]


@pytest.mark.parametrize("old", [np.zeros(2), np.zeros((1, 1, 2, 3)), SWAPPED, [0, 0, 0]])
def test_a_view_refuses_the_rest(old):
    with pytest.raises((TypeError, ValueError)):
        _codes.count_changes(old, BEST, np.zeros(3, bool))


def test_making_arrays_leaks_no_reference():
    kind = np.dtype([("own", "f4")])["own"].newbyteorder("=")  # not NumPy's shared float32
    before = sys.getrefcount(kind)
    for _ in range(100):
        _starts.side_by_side([BEST], kind)
    assert sys.getrefcount(kind) == before


def test_each_change_gets_the_value_at_its_place():
    old, new = np.zeros((3, 4)), np.array([[1.0, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]])
    is_derived = np.array([False, True, False, False])
    values = _codes.at_changes(old, new, is_derived, np.arange(6.0).reshape(3, 2))
    assert_array_equal(values, [0, np.nan, 1, np.nan, np.nan, 4])


def test_a_squared_distance_counts_numbers_levels_and_filled_cells():
    old = np.array([[1.0, 0, np.nan, 1], [1, 2, np.nan, 1], [1, 2, np.nan, 1]])
    new = np.array([[5.0, 3, np.nan, 1], [1, 2, 7, np.inf], [1, 2, np.nan, 1]])
    scales, medians, costs = np.array([[2.0, 9, 4, 1], [0, 0, -1, 0], [3, 5, 0.5, 0]])
    distances = _codes.squared_distances(old, new, scales, np.arange(4) == 1, medians, costs)
    assert distances == pytest.approx([(3 * 2) ** 2 + 5**2, 0.5**2 * (1 + 2**2), 0])


@pytest.mark.parametrize("cap", [0, 1, 2])
def test_the_last_obstacle_that_holds_is_given(cap):
    movable, forced, fillable = np.random.default_rng(0).uniform(size=(3, 500, 3)) < 0.35
    expected = np.where((movable | fillable).any(axis=1) & (cap > 0), 5, 6)
    expected[forced.sum(axis=1) > cap] = 7
    expected[(forced & ~movable).any(axis=1)] = 8
    labels = np.arange(5, 9, dtype=np.int8)
    assert_array_equal(_cells.obstacles(movable, forced, fillable, cap, labels), expected)
