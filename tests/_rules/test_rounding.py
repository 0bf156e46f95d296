"""The compiled rounding, against NumPy's own floats and a search through all the choices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scfe import _cells

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("direction", [-1, 0, 1])
def test_a_value_is_stored_as_numpy_stores_it(bits, direction):
    info = np.finfo(f"float{bits}")
    edges = np.array([0, 1, 2, info.max, info.tiny, info.smallest_subnormal], dtype=np.float64)
    near_edges = np.outer(edges, [0.4, 0.5, 0.9999, 1, 1.0001, 1 + 2.0**-11, 1.5, 3]).ravel()
    values = np.r_[near_edges, 10.0 ** RNG.uniform(-50, 50, 500), RNG.random(500), np.inf, np.nan]
    values = np.r_[values, -values]
    with np.errstate(over="ignore", invalid="ignore"):
        expected = values.astype(info.dtype)
        is_short = direction * (values - expected) > 0
        onward = np.nextafter(expected, info.dtype.type(direction * np.inf))
    ours = _cells.rounded(values, 0, 1, bits, direction)
    assert_array_equal(ours, np.where(is_short, onward, expected))


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_the_nearest_choice_in_each_direction(count):
    choices, values = np.sort(RNG.choice(20, count, replace=False)) / 1.0, np.arange(-2, 22, 0.5)
    above = np.array([choices[choices >= value].min(initial=np.inf) for value in values])
    below = np.array([choices[choices <= value].max(initial=-np.inf) for value in values])
    assert_array_equal(_cells.nearest_listed(choices, values, 1), above)
    assert_array_equal(_cells.nearest_listed(choices, values, -1), below)
    nearest = np.where((above - values < values - below) | np.isinf(below), above, below)
    assert_array_equal(_cells.nearest_listed(choices, values), nearest)


def test_arrays_of_the_wrong_shape_or_type_are_refused():
    with pytest.raises(ValueError, match="broadcast"):
        _cells.rounded(np.zeros((2, 3)), np.ones(2), 1, 64, 0)
    with pytest.raises(TypeError, match="format"):
        _cells.rounded(np.zeros(3, complex), 1, 1, 64, 0)
